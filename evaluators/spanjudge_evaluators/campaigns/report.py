"""What a report says, in up to eight sections. `layout` turns it into text, Markdown or HTML."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from spanjudge_evaluators.campaigns.counting import counted
from spanjudge_evaluators.campaigns.diff import compare, obstacles
from spanjudge_evaluators.campaigns.record import Record
from spanjudge_evaluators.campaigns.repeats import VERDICTS
from spanjudge_evaluators.campaigns.summary import NEAR_MISS, Summary
from spanjudge_evaluators.statistics import lower_bound, pass_at_k, pass_hat_k

_LONGEST_LUCKY_SWEEP = 23
_BANDS = (("passed (8-10)", range(8, 11)), ("undecided (4-7)", range(4, 8)), ("failed (1-3)", range(1, 4)))
_NO_EVIDENCE = {
    "setup_failed": "the setup failed",
    "no_reply": "no reply came",
    "inconclusive": "evidence was missing or the judge declined",
    "scorer_failed": "a scorer failed, which is not the agent's fault",
}
_SYMBOLS = {"passed": "#", "failed": "x", "varied": "~", "undecided": "?", "no result": "?"}


@dataclass(frozen=True)
class Items:
    """Named statements, such as a requirement and why it failed."""

    items: list[tuple[str, str]]


@dataclass(frozen=True)
class Table:
    """Short cells only."""

    columns: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Bars:
    """Each row is a label and its counts by symbol: `#` passed, `x` failed, `~` varied, `?` neither, `=` neutral."""

    rows: list[tuple[str, dict[str, int]]]


Block = str | Items | Table | Bars


@dataclass(frozen=True)
class Report:
    header: list[tuple[str, str]]
    sections: list[tuple[str, list[Block]]]


def report_of(summary: Summary, record: Record, last: Record | None = None) -> Report:
    """Sections with nothing to say are left out. `last` is the run to compare with."""
    run = summary.run
    scope = f"{run.scope}: {counted(len(summary.standings), 'requirement')}, {counted(run.repeats, 'run')} each"
    header = [
        ("Run", run.id + (f" ({run.origin})" if run.origin else "")),
        ("System", run.system),
        ("Rules", run.rules or "none"),
        ("Rubric", run.rubric or "none"),
        ("Scope", scope),
        ("Record", str(record.path)),
    ]
    sections = {
        "What was found": _found(summary),
        "What failed": _failed(summary),
        "What varied": _varied(summary),
        "How it was measured": _measures(summary),
        "Judge scores": _judge_scores(summary),
        "What this run cannot tell": _cannot_tell(summary),
        "What it cost": _cost(summary),
        "Against the last run": _against(last, record),
    }
    return Report(header, [(title, blocks) for title, found in sections.items() if (blocks := list(found))])


def _found(summary: Summary) -> Iterator[Block]:
    if summary.run.status == "partial":
        rest = " If it was stopped, `spanjudge run --resume` finishes it." if summary.run.inputs else ""
        yield f"PARTIAL RUN: {summary.outcomes.total():,} of {summary.planned:,} runs have been scored.{rest}"
    verdicts = summary.verdicts
    yield Bars([(verdict, {_SYMBOLS[verdict]: verdicts[verdict]}) for verdict in VERDICTS])
    outcomes = summary.outcomes
    settled = f"{outcomes['pass'] + outcomes['fail']:,} of {counted(summary.planned, 'run')} settled."
    if summary.pass_rate is None:
        yield f"{settled} None gave evidence, so there is no pass rate."
        return
    yield (
        f"{settled} The pass rate is {summary.pass_rate:.1%}: {outcomes['pass']:,} of the"
        f" {summary.with_evidence:,} with evidence."
    )
    if doubts := summary.doubts:
        yield f"Do not trust that rate: {', and '.join(doubts)}."
    if verdicts["passed"]:
        yield _sweep(summary.run.repeats)
    if summary.run.repeats > 1:
        yield from _reliability(summary)


def _sweep(runs: int) -> str:
    bound = (
        f"With 95% confidence, a requirement that passed {runs:,} of {runs:,} holds at least"
        f" {_percent(lower_bound(runs, runs))} of the time."
    )
    if runs > _LONGEST_LUCKY_SWEEP:
        return bound
    return f"{bound} One that holds only 80% of the time would do as well in {0.8**runs:.0%} of campaigns."


def _reliability(summary: Summary) -> Iterator[Block]:
    tallies = [(each.passed, each.with_evidence) for each in summary.standings]
    most = max(runs for _, runs in tallies)
    rows = [
        [
            str(k),
            f"{pass_hat_k(tallies, k):.3f}",
            f"{pass_at_k(tallies, k):.3f}",
            f"{sum(n >= k for _, n in tallies):,}",
        ]
        for k in sorted({1, 2, 3, 4, 5, 8, 10, 20, 50, min(most, 100)})
        if k <= most
    ]
    yield Table(["k", "pass^k", "pass@k", "requirements"], rows)
    yield "pass^k is the chance that k runs of a requirement all pass, and pass@k that at least one does."


def _failed(summary: Summary) -> Iterator[Block]:
    if failed := [each.requirement for each in summary.standings if each.verdict == "failed"]:
        yield Items([(requirement, summary.reason(requirement)) for requirement in failed])
    if summary.near_misses:
        yield f"These passed, but within {NEAR_MISS} of the threshold:"
        yield Items(
            [
                (requirement, f"{finding.measure} scored {finding.score:.2f} against {finding.threshold:.2f}")
                for requirement, finding in sorted(summary.near_misses.items())
            ]
        )


def _varied(summary: Summary) -> Iterator[Block]:
    if varied := [each for each in summary.standings if each.verdict == "varied"]:
        yield "Runs in order of start: + passed, - failed, ? undecided, . no evidence. Bounds are at 95% confidence."
        yield Items(
            [
                (
                    each.requirement,
                    f"{each.short_marks} {each.measure}, {each.tally}, holds at least"
                    f" {_percent(lower_bound(each.passed, each.settled))} of the time."
                    f" First failure: {summary.reason(each.requirement)}",
                )
                for each in varied
            ]
        )


def _measures(summary: Summary) -> Iterator[Block]:
    rows: list[tuple[str, dict[str, int]]] = []
    for measure, verdicts in summary.measures.items():
        symbols: Counter[str] = Counter()
        for verdict in VERDICTS:
            symbols[_SYMBOLS[verdict]] += verdicts[verdict]
        rows.append((measure, symbols))
    yield Bars(rows)
    yield "Requirements by measure: # passed, x failed, ~ varied, ? undecided or no result."


def _judge_scores(summary: Summary) -> Iterator[Block]:
    if ratings := summary.ratings:
        yield Bars([(str(n), {"#" if n >= 8 else "?" if n >= 4 else "x": ratings[n]}) for n in range(10, 0, -1)])
        yield "Runs by band: " + ", ".join(f"{sum(ratings[n] for n in band):,} {name}" for name, band in _BANDS) + "."
        if summary.run.agreement:
            yield summary.run.agreement


def _cannot_tell(summary: Summary) -> Iterator[Block]:
    items = [
        (counted(count, "run"), f"{cause}. The first was {summary.examples[outcome]}")
        for outcome, cause in _NO_EVIDENCE.items()
        if (count := summary.outcomes[outcome])
    ]
    if otherwise_counted := summary.errors.total() - summary.outcomes["scorer_failed"]:
        items.append((counted(otherwise_counted, "run"), "counted as failed or inconclusive, but a scorer also broke"))
    if missing := summary.planned - summary.outcomes.total():
        items.append((counted(missing, "run"), "not made"))
    if items:
        yield Items(items)
    if unsettled := [each for each in summary.standings if each.verdict in ("undecided", "no result")]:
        yield "Requirements without a verdict:"
        yield Items(
            [(each.requirement, f"{each.short_marks} {summary.reason(each.requirement)}") for each in unsettled]
        )
    if summary.run.excluded:
        yield "Requirements that were excluded:"
        yield Items(sorted(summary.run.excluded.items()))
    if summary.run.replayed is False:
        yield "No scenario replays earlier turns, so nothing shows that a user can reach the states that were tested."


def _cost(summary: Summary) -> Iterator[Block]:
    run, unmetered = summary.run, summary.outcomes.total() - summary.with_usage
    system = f"{summary.input_tokens:,} tokens in, {summary.output_tokens:,} out"
    judge = f"{run.judge_input_tokens:,} tokens in, {run.judge_output_tokens:,} out"
    yield Items(
        [
            ("System", system + (f" (a floor: {counted(unmetered, 'run')} reported no usage)" if unmetered else "")),
            ("Judge", judge + ("" if run.judge_usage_known else " (a floor: some calls reported no usage)")),
        ]
    )
    if not summary.latencies:
        return
    lanes = f", on {counted(run.lanes, 'lane')}" if run.lanes else ""
    yield f"Time to reply{lanes}: median {median(summary.latencies):.2f} s, longest {max(summary.latencies):.2f} s."
    if run.timeout:
        edges = [run.timeout / 9, run.timeout / 3, 2 * run.timeout / 3, run.timeout]
        counts = Counter(bisect_left(edges, latency) for latency in summary.latencies)
        labels = [*(f"up to {round(edge, 2):g} s" for edge in edges), "timed out"]
        yield Bars([(label, {"=": counts[index]}) for index, label in enumerate(labels)])


def _against(last: Record | None, record: Record) -> Iterator[Block]:
    if last is None or obstacles(last.run, record.run):
        return
    diff = compare(last, record)
    counts = {
        "improved": {"#": diff.count("better")},
        "regressed": {"x": diff.count("worse")},
        "unchanged": {"=": diff.unchanged},
        "new": {"=": diff.count("new")},
    }
    if diff.count("evidence"):
        counts["other evidence"] = {"?": diff.count("evidence")}
    yield f"Compared with {last.run.id}:"
    yield Bars(list(counts.items()))
    if worse := [row for row in diff.rows() if row["movement"] == "worse"]:
        yield Items([(str(row["requirement"]), f"was {row['base']}, is {row['candidate']}") for row in worse])
    yield diff.conclusion()


def _percent(bound: float) -> str:
    """A lower bound is never rounded up to certainty."""
    return f"{bound:.0%}" if bound < 0.995 else f"{int(bound * 1000) / 10}%"
