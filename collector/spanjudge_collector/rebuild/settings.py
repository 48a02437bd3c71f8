"""The `[rebuild]` table."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from spanjudge_storage.settings import Settings


def _listed(value: Any) -> Any:
    return (value,) if isinstance(value, str) else value


Attribute = Annotated[tuple[str, ...], BeforeValidator(_listed)]
"""An attribute's name, or several of which the first that is present counts."""
Dollars = Annotated[float, Field(ge=0, le=1e9)]


class AttributeNames(Settings):
    """Where an in-house span keeps each fact."""

    agent: Attribute = ()
    input: Attribute = ()
    output: Attribute = ()
    error: Attribute = ()
    tool: Attribute = ()
    call_id: Attribute = ()
    source: Attribute = ()
    model: Attribute = ()
    provider: Attribute = ()
    instructions: Attribute = ()
    tools: Attribute = ()
    finish_reason: Attribute = ()
    input_tokens: Attribute = ()
    output_tokens: Attribute = ()
    cache_read_tokens: Attribute = ()
    cache_write_tokens: Attribute = ()
    reasoning_tokens: Attribute = ()


class Convention(Settings):
    """One kind of in-house span. `span` is a glob on its name, and `when` has globs on its attributes."""

    name: str = "in_house"
    kind: Literal["agent", "workflow", "model", "tool", "handoff", "retrieval", "plan", "other"]
    span: str = "*"
    when: dict[str, str] = Field(default_factory=dict)
    attributes: AttributeNames = AttributeNames()

    @model_validator(mode="after")
    def _selects_some_spans(self) -> Self:
        if self.span == "*" and not self.when:
            raise ValueError("give `span` or `when`, or this convention would claim every span")
        return self


class Price(Settings):
    """US dollars for a million tokens. Cached tokens cost the same as other input unless they have a price."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


class RebuildSettings(Settings):
    session_attributes: Attribute = (
        "ai.settings.context.sessionId",
        "ai.telemetry.metadata.sessionId",
        "ai.telemetry.metadata.session_id",
        "ai.telemetry.metadata.threadId",
        "session_id",
        "sessionId",
        "conversation_id",
        "thread_id",
    )
    """Tried on spans that have no session attribute of their framework's own."""
    plan_tools: Attribute = (
        "write_todos",
        "todo_write",
        "update_todos",
        "update_todo_list",
        "manage_todo_list",
        "update_plan",
        "write_plan",
        "exit_plan_mode",
        "TaskCreate",
        "TaskUpdate",
    )
    """Tools that only write the plan. Letter case, punctuation and an MCP server's prefix are ignored."""
    answer_tools: Attribute = ()
    """Made-up tools through which the model gives a structured answer. A call that has a span still counts."""
    conventions: tuple[Convention, ...] = ()
    prices: dict[str, Price] = Field(default_factory=dict)
    """By model name or glob. An exact name wins, and then the first glob that matches."""
