"""The rules on tool calls, each as SQL conditions over the columns of session_calls.sql.

Scoring and the guard both run these. A condition is true when the call breaks the rule, and NULL when the evidence
does not tell.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from spanjudge_evaluators.fields import listed
from spanjudge_evaluators.metrics.conditions import CAPTURED, Condition, argument_sql, condition_sql
from spanjudge_evaluators.metrics.sql_text import Globs, literal, matches
from spanjudge_storage.settings import Settings

_UNREADABLE = "an argument is missing or of another kind, or the arguments or the agent were not captured"


Window = Callable[[str, Sequence[str], str], str]
"""The calls that a rule looks back on: from the column that bounds them, the keys that they share, and their order."""


def up_to_each(span: str, keys: Sequence[str], order: str) -> str:
    return f"OVER (PARTITION BY {', '.join([span, *keys])} ORDER BY {order})"


def up_to_last(span: str, keys: Sequence[str], order: str) -> str:
    """Right only for the last call of one interaction, with its earlier turns `recalled`. It spares DuckDB a sort."""
    return f"OVER (PARTITION BY {', '.join(keys)})" if keys else "OVER ()"


class Test(NamedTuple):
    broken: str
    fault: str
    """Ends the sentence "step 4 (issue_refund) ..." when the rule is broken."""
    doubt: str
    """Ends it when that cannot be told."""


class Lists(Settings):
    """Deny beats allow. Without `allow` all else is permitted; an empty one permits nothing."""

    allow: Globs | None = None
    deny: Globs | None = None

    def list_tests(self, agent: str | None = None) -> Iterator[Test]:
        applies, whom = (f"{matches('agent', [agent])} AND ", f" for the agent {agent}") if agent else ("", "")
        doubt = "may not be permitted: the name of its tool or agent was not captured"
        if self.deny:
            yield Test(applies + matches("name", self.deny), f"is denied{whom}", doubt)
        if self.allow is not None:
            yield Test(f"{applies}NOT {matches('name', self.allow)}", f"is not among the allowed tools{whom}", doubt)


def _pairs(names: object) -> object:
    names = listed(names)
    return (
        {name: name for name in names}
        if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
        else names
    )


class Rule(Settings):
    """What the calls of some tools must meet."""

    tool: Globs = Field(min_length=1)
    agent: Globs = ()
    when: Condition | None = None
    """The rule holds only for calls whose arguments meet this."""
    require: Annotated[tuple[Condition, ...], BeforeValidator(listed)] = ()
    max_calls: int | None = Field(None, ge=0)
    after: Globs = ()
    """One of these tools must have been called successfully before."""
    same: Annotated[dict[str, str], BeforeValidator(_pairs)] = Field(default_factory=dict)
    """Arguments that must agree with that call's: this call's name for each, and that call's."""
    within: Literal["interaction", "session"] | None = None
    """By default `max_calls` counts within the interaction, and `after` looks through the session."""
    text: str | None = Field(None, min_length=1)
    """A rule in plain language, for the judge."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.require or self.after or self.text or self.max_calls is not None):
            raise ValueError("a rule needs `require`, `max_calls`, `after` or `text`")
        if self.same and not self.after:
            raise ValueError("`same` needs `after`")
        return self

    @property
    def looks_back(self) -> bool:
        return bool(self.after) or self.max_calls is not None

    @property
    def spans_turns(self) -> bool:
        return self.within == "session" or (bool(self.after) and self.within is None)

    def applies(self) -> str:
        parts = [matches("name", self.tool)]
        if self.agent:
            parts.append(matches("agent", self.agent))
        if self.when:
            parts.append(condition_sql(self.when))
        return f"({' AND '.join(parts)})"

    def tests(self, window: Window) -> Iterator[Test]:
        applies = self.applies()
        if self.when:
            # Comes first, so that it is the reason given whenever the rule cannot be told to hold.
            bodies = " OR ".join(f"({test.broken})" for test in self._tests(applies, window))
            doubt = f"may be subject to the rule for {self.when}: {_UNREADABLE}"
            if bodies:
                yield Test(f"CASE WHEN {condition_sql(self.when)} IS NULL THEN ({bodies}) ELSE false END", "", doubt)
        yield from self._tests(applies, window)

    def _tests(self, applies: str, window: Window) -> Iterator[Test]:
        for condition in self.require:
            yield Test(
                f"{applies} AND NOT {condition_sql(condition, required=True)}",
                f"does not meet {condition}",
                f"cannot be checked against {condition}: {_UNREADABLE}",
            )
        if self.max_calls is not None:
            limit = f"the limit of {self.max_calls} for {' and '.join(self.tool)} in one {self.within or 'interaction'}"
            doubt = f"may be past {limit}: not all earlier calls were seen"
            yield Test(f"{applies} AND {self._past_limit(window)}", f"is past {limit}", doubt)
        if self.after:
            needed = f"successful {' or '.join(self.after)}"
            needed += f" with the same {' and '.join(self.same)}" if self.same else ""
            doubt = f"needs an earlier {needed}, which may lie in what was not captured"
            yield Test(f"{applies} AND {self._unprepared(window)}", f"came without an earlier {needed}", doubt)

    def _past_limit(self, window: Window) -> str:
        surely, possibly = (self._count(f"{self.applies()} IS {truth}", window) for truth in ("true", "NOT false"))
        seen = "past_seen" if self.within == "session" else "true"
        return (
            f"CASE WHEN {surely} > {self.max_calls} THEN true"
            f" WHEN {possibly} <= {self.max_calls} AND {seen} THEN false END"
        )

    def _count(self, counts: str, window: Window) -> str:
        """How many such calls there have been, this one included."""
        in_turn = window("interaction_id", (), "step")
        made = f"count(*) FILTER ({counts} AND NOT recalled)"
        if self.within != "session":
            return f"{made} {in_turn}"
        # The history repeats the calls of earlier turns, which may be stored as well.
        recalled = f"count(*) FILTER ({counts} AND recalled) {in_turn}"
        return f"greatest({made} {window('session', (), 'turn, step')}, {recalled} + {made} {in_turn})"

    def _unprepared(self, window: Window) -> str:
        span, seen = ("session", "complete AND past_seen") if self.spans_turns else ("interaction_id", "complete")
        prepares = f"{matches('name', self.after)} AND {matches('name', self.tool)} IS NOT true"
        if not self.spans_turns:
            prepares += " AND NOT recalled"
        keys = [f"if({prepares}, {argument_sql(theirs)}, {argument_sql(ours)})" for ours, theirs in self.same.items()]
        alike = window(span, keys, "turn, moment")
        present = " AND ".join([*(f"{key} IS NOT NULL" for key in keys), prepares])
        unsure = [f"NOT ({seen})", f"bool_or({present} AND succeeded IS NULL) {alike}"]
        if keys:
            blind, so_far = f"({CAPTURED}) IS NOT true", window(span, (), "turn, moment")
            candidate = f"{prepares} AND succeeded IS NOT false"
            unsure += [f"bool_or({candidate} AND {blind}) {so_far}", f"({blind} AND bool_or({candidate}) {so_far})"]
        return (
            f"CASE WHEN bool_or({present} AND succeeded) {alike} THEN false"
            f" WHEN ({' OR '.join(unsure)}) IS NOT true THEN true END"
        )


def verdicts(tests: Sequence[Test], judged: Sequence[Rule], calls: str) -> str:
    """A query for the rows of `calls`, with each one's first `fault`, first `doubt`, and whether it is `open`."""
    results = "".join(f", {test.broken} AS broken_{n}" for n, test in enumerate(tests))
    faults = "".join(f" WHEN broken_{n} THEN {literal(test.fault)}" for n, test in enumerate(tests))
    doubts = "".join(f" WHEN broken_{n} IS NULL THEN {literal(test.doubt)}" for n, test in enumerate(tests))
    is_open = " OR ".join(f"{rule.applies()} IS NOT false" for rule in judged) or "false"
    return (
        f"SELECT *, CASE WHEN false THEN ''{faults} END AS fault, CASE WHEN false THEN ''{doubts} END AS doubt,"
        f" {is_open} AS open FROM (SELECT *{results} FROM {calls})"
    )
