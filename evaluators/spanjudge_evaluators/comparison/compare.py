"""Comparing two slices of a store."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from spanjudge_evaluators.comparison import queries
from spanjudge_evaluators.comparison.slices import condition
from spanjudge_evaluators.statistics import Clusters, Difference, holm, independent_tallies, interval, rate_difference
from spanjudge_storage.errors import SpanjudgeError
from spanjudge_storage.tables import Tables

Verdict = Literal["regression", "improvement", "more", "less", "no clear change", "no data", "different versions"]
Rows = list[dict[str, Any]]
Sides = dict[int, dict[str, Any]]


@dataclass(frozen=True)
class Traffic:
    """One slice. An interaction without a session counts as a session of its own."""

    text: str
    interactions: int
    sessions: int
    with_calls_known: int
    median_seconds: float | None
    mean_tokens: float | None
    mean_cost: float | None


@dataclass(frozen=True)
class Rate:
    """`count` of `total`. The interval is that of `worth` independent results, which is what they amount to."""

    count: int
    total: int
    rate: float
    low: float
    high: float
    worth: float


@dataclass(frozen=True)
class Contrast:
    """One rate in both slices. The p-value is adjusted for the other contrasts of its kind; the intervals are not.

    `kind` is `pass_rate` (of an evaluator's passes and fails), `undecided` (its abstentions and errors, of the results
    that apply), `tool_use` (interactions that call a tool, of those whose calls are all known) or `tool_failure` (of
    its calls whose ending is known). `examples` are ids of the latest failures or uses, on the side that has more.
    """

    kind: str
    name: str
    verdict: Verdict
    base: Rate | None
    candidate: Rate | None
    difference: Difference | None
    examples: Sequence[str]

    @property
    def moved(self) -> bool:
        return self.verdict in ("regression", "improvement", "more", "less")


@dataclass(frozen=True)
class Coverage:
    """What one evaluator made of one slice. `unscored` counts the interactions (or sessions) without a result."""

    outcomes: Mapping[str, int]
    unscored: int
    mean_score: float | None = None
    versions: Sequence[str] = ()


@dataclass(frozen=True)
class Comparison:
    base: Traffic
    candidate: Traffic
    contrasts: Sequence[Contrast]
    coverage: Mapping[str, tuple[Coverage, Coverage]]
    """By evaluator: the base's and the candidate's."""

    @property
    def mostly_unscored(self) -> list[str]:
        """The evaluators that have no result for most of the candidate."""
        return [name for name, (_, side) in self.coverage.items() if side.unscored > sum(side.outcomes.values())]

    @property
    def outcome(self) -> Literal["pass", "fail", "abstain"]:
        """A regression fails. It is undecided if a pass rate could not be compared, or the candidate lacks evidence."""
        verdicts = {each.verdict for each in self.contrasts if each.kind == "pass_rate"}
        if "regression" in verdicts:
            return "fail"
        lost = any(each.kind == "undecided" and each.verdict == "more" for each in self.contrasts)
        lost = lost or bool(self.mostly_unscored)
        return "abstain" if lost or not verdicts or verdicts & {"no data", "different versions"} else "pass"


def compare(
    tables: Tables,
    base: str,
    candidate: str,
    where: str | None = None,
    evaluators: Collection[str] = (),
    confidence: float = 0.95,
) -> Comparison:
    """Compare two slices, written as `slices.condition` reads them. `where` narrows both. They may not overlap."""
    sql = queries.comparison(condition(base), condition(candidate), condition(where) if where else "true")
    [lists] = tables.query(sql, {"evaluators": list(evaluators)}).to_pylist()
    traffic = _traffic(lists["traffic"] or [], base, candidate)
    results = _by_name(lists["coverage"] or [], "evaluator")
    coverage = {
        name: (_coverage(results.get(name, {}), 0, traffic[0]), _coverage(results.get(name, {}), 1, traffic[1]))
        for name in sorted({*results, *evaluators})
    }
    contrasts = []
    for kind in queries.KINDS:
        found = _by_name([row for row in lists["rates"] or () if row["kind"] == kind], "name")
        if kind == "pass_rate":
            found = {name: found.get(name, {}) for name, sides in coverage.items() if _applies(sides)}
        else:
            found = {name: sides for name, sides in found.items() if any(row["sums"][1] for row in sides.values())}
        family = [_contrast(kind, name, sides, confidence) for name, sides in sorted(found.items())]
        contrasts += _decided([_like_for_like(each, coverage) for each in family], confidence)
    return Comparison(*traffic, contrasts, coverage)


def _traffic(found: Rows, *texts: str) -> tuple[Traffic, Traffic]:
    rows = {row.pop("side"): row for row in found}
    if shared := sum(row.pop("in_both") for row in rows.values()):
        raise SpanjudgeError(f"{shared:,} interactions are in both slices; narrow the slices so that none is")
    if empty := [text for side, text in enumerate(texts) if side not in rows]:
        raise SpanjudgeError(f"no interaction is in the slice {empty[0]!r}")
    return Traffic(texts[0], **rows[0]), Traffic(texts[1], **rows[1])


def _by_name(rows: Rows, column: str) -> dict[str, Sides]:
    found: dict[str, Sides] = defaultdict(dict)
    for row in rows:
        found[row[column]][row["side"]] = row
    return found


def _coverage(sides: Sides, side: int, traffic: Traffic) -> Coverage:
    subjects = traffic.sessions if any(row["of_sessions"] for row in sides.values()) else traffic.interactions
    if not (row := sides.get(side)):
        return Coverage({}, subjects)
    outcomes: Counter[str] = Counter()
    for each in row["outcomes"]:
        outcomes[each["outcome"]] += each["results"]
    versions = sorted(set(row["versions"] or ()))
    return Coverage(dict(sorted(outcomes.items())), subjects - row["subjects"], row["mean_score"], versions)


def _applies(sides: Sequence[Coverage]) -> bool:
    return any(side.outcomes.keys() != {"not_applicable"} for side in sides)


def _contrast(kind: str, name: str, sides: Sides, confidence: float) -> Contrast:
    clusters = {side: Clusters(*row["sums"]) for side, row in sides.items()}
    tallies = dict(zip(clusters, independent_tallies(*clusters.values()), strict=True))
    rates = {
        side: Rate(
            each.passed, each.total, each.passed / each.total, *interval(*tallies[side], confidence), tallies[side][1]
        )
        for side, each in clusters.items()
    }
    if len(sides) < 2:
        examples = [each for row in sides.values() for each in row["examples"] or ()]
        return Contrast(kind, name, "no data", rates.get(0), rates.get(1), None, examples)
    difference = rate_difference(tallies[0], tallies[1], confidence)
    in_base = difference.change > 0 if kind == "pass_rate" else difference.change < 0
    examples = sides[0 if in_base else 1]["examples"] or []
    return Contrast(kind, name, "no clear change", rates[0], rates[1], difference, examples)


def _like_for_like(contrast: Contrast, coverage: Mapping[str, Sequence[Coverage]]) -> Contrast:
    """A change of the evaluator says nothing about the agent."""
    if contrast.kind == "pass_rate" and len({each for side in coverage[contrast.name] for each in side.versions}) > 1:
        return replace(contrast, verdict="different versions", difference=None)
    return contrast


def _decided(family: Sequence[Contrast], confidence: float) -> list[Contrast]:
    adjusted = iter(holm([each.difference.p_value for each in family if each.difference]))
    decided = []
    for each in family:
        if each.difference:
            difference, verdict = replace(each.difference, p_value=next(adjusted)), each.verdict
            if difference.p_value <= 1 - confidence and each.kind == "pass_rate":
                verdict = "improvement" if difference.change > 0 else "regression"
            elif difference.p_value <= 1 - confidence:
                verdict = "more" if difference.change > 0 else "less"
            each = replace(each, verdict=verdict, difference=difference)
        decided.append(each)
    return decided
