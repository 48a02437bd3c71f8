"""What each gap means to a user. `docs/frameworks.md` has the same settings in full."""

from collections.abc import Sequence
from typing import NamedTuple

from spanjudge_collector.rebuild.gaps import Gap


class Advice(NamedTuple):
    """Without a `fix` of its own, the gap closes when the framework captures content."""

    lacks: str
    blocks: tuple[str, ...] = ()
    fix: str | None = None


_EVERY_TRAJECTORY = ("tool_permission", "step_efficiency", "plan_adherence", "tool_correctness")
_MAP_IT = "Describe the spans under [[rebuild.conventions]], then run `spanjudge rebuild`."

ADVICE: dict[Gap, Advice] = {
    "no_root": Advice(
        "the root span",
        _EVERY_TRAJECTORY,
        "End the outermost span and flush the exporter before the process exits. Sample whole traces, not spans.",
    ),
    "missing_spans": Advice(
        "some spans of the run",
        _EVERY_TRAJECTORY,
        "Send every service's spans here, unfiltered. Under load, raise OTEL_BSP_MAX_QUEUE_SIZE.",
    ),
    "dropped_attributes": Advice(
        "attributes or events that the SDK dropped",
        _EVERY_TRAJECTORY,
        "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT and OTEL_SPAN_EVENT_COUNT_LIMIT from their default of 128.",
    ),
    "cut_content": Advice(
        "the end of replies that were cut",
        _EVERY_TRAJECTORY,
        "Raise or unset OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT, and any limit on length under [sanitize].",
    ),
    "unread_spans": Advice("a known convention for spans that look like an agent's", _EVERY_TRAJECTORY, _MAP_IT),
    "unreadable": Advice(
        "content in a shape that can be read",
        _EVERY_TRAJECTORY,
        "This is a defect in spanjudge. Please report it with the example's spans.",
    ),
    "no_calls": Advice("tool spans, or replies that show which tools were called", _EVERY_TRAJECTORY),
    "no_arguments": Advice(
        "tools' arguments",
        ("tool_permission (conditions)", "step_efficiency", "argument_correctness", "tool_correctness (arguments)"),
    ),
    "no_results": Advice("tools' results", ("step_efficiency", "turn_faithfulness")),
    "no_plan_text": Advice("the text in which a plan is or may be written", ("plan_adherence", "plan_quality")),
    "no_input": Advice("the user's text", ("task_completion", "turn_relevancy", "argument_correctness", "rubric")),
    "no_output": Advice("the final answer's text", ("task_completion", "turn_faithfulness", "rubric", "output checks")),
    "no_passages": Advice("retrieved passages", ("faithfulness", "citation_faithfulness", "context_relevance")),
    "no_history": Advice("the history that the model was sent", ("tool_permission (prerequisites)",)),
    "no_session": Advice(
        "a session id",
        ("metrics on sessions",),
        "Set gen_ai.conversation.id or session.id on the top span, or name your attribute in "
        "rebuild.session_attributes.",
    ),
    "no_usage": Advice(
        "token counts for some model calls",
        ("cost",),
        "When streaming, ask the provider for usage (OpenAI: stream_options.include_usage).",
    ),
    "no_price": Advice(
        "a price for some model", ("cost",), "Add the model under [rebuild.prices], then run `spanjudge rebuild`."
    ),
}
"""In order of how much each gap matters."""

NO_AGENT = Advice(
    "any span of an agent, a model or a tool",
    ("every evaluator",),
    f"If this service runs an agent, instrument its framework. For your own spans: {_MAP_IT}",
)
IN_A_RECORD = (
    "A recorded conversation holds only what was saved in it, so this has to come from whatever wrote the file."
)
NO_SPANS = Advice("spans: it sends only log records", ("every evaluator",), "Turn on its trace exporter too.")

# By a word in the name of an instrumentation scope or of a dialect. The first that matches counts.
_CONTENT_SETTINGS = {
    "pydantic-ai": "Use InstrumentationSettings(include_content=True).",
    "openinference.instrumentation.haystack": "Add openinference-instrumentation-openai, or use Haystack's own tracer.",
    "openinference": "Unset the OPENINFERENCE_HIDE_* variables, and instrument the model's client as well.",
    "adk": "Set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true and export logs as well as traces. "
    "For the first schema, set ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true.",
    "openllmetry": "Set TRACELOOP_TRACE_CONTENT=true.",
    "vercel": "Leave recordInputs and recordOutputs on in the telemetry settings.",
    "langsmith": "Unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS.",
    "strands": "If OTEL_SEMCONV_STABILITY_OPT_IN has gen_ai_unredacted_attributes, take it out.",
    "mastra": "Leave hideInput and hideOutput off in tracingOptions, and raise serializationOptions' limits.",
    "agent_framework": "Set ENABLE_SENSITIVE_DATA=true.",
    "semantic_kernel": "Set SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE=true, and export logs.",
    "semantickernel": "Set SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE=true.",
    "microsoft.": "Set EnableSensitiveData = true in UseOpenTelemetry.",
    "autogen": "AutoGen's own spans hold no content. Add openinference-instrumentation-openai.",
    "koog": "Call setVerbose(true) where the OpenTelemetry feature is installed.",
    "spring_ai": "Set spring.ai.tools.observations.include-content=true. Prompts and replies never reach its spans.",
    "langchain4j": "Set quarkus.langchain4j.tracing.include-prompt, -completion, -tool-arguments and -tool-result.",
    "claude_code": "Set OTEL_LOG_USER_PROMPTS=1, OTEL_LOG_TOOL_DETAILS=1 and OTEL_LOG_TOOL_CONTENT=1, and export logs.",
    "codex": "Under [otel], set log_user_prompt = true and point `exporter` here as well as `trace_exporter`.",
    "haystack": "Set HAYSTACK_CONTENT_TRACING_ENABLED=true before Haystack is imported.",
    "logfire.openai_agents": "Leave trace_include_sensitive_data on in the RunConfig.",
    "openlit": "Pass capture_message_content=True to openlit.init().",
    "genai.openai_agents": "Instrument the model's client as well, and set "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only.",
    "com.anthropic.sdk": "Set ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content.",
    "in_house": "Name the attributes that hold it under [[rebuild.conventions]].",
}
_STANDARD_SETTING = (
    "Turn on content capture. OpenTelemetry's instrumentations read "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT (span_only; true in older ones, which also need logs exported)."
)


def content_setting(sources: Sequence[str]) -> str:
    """`sources` are the names of the dialects and instrumentation scopes of an interaction."""
    names = " ".join(sources).lower()
    return next((setting for word, setting in _CONTENT_SETTINGS.items() if word in names), _STANDARD_SETTING)
