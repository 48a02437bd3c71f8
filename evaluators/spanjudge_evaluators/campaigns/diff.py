"""What moved between two runs."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from spanjudge_evaluators.campaigns.counting import counted
from spanjudge_evaluators.campaigns.record import Record
from spanjudge_evaluators.campaigns.repeats import Standing
from spanjudge_evaluators.campaigns.trial import Run
from spanjudge_evaluators.statistics import paired_test
from spanjudge_storage.errors import SpanjudgeError

Movement = Literal["worse", "better", "new", "gone", "evidence"]
"""`evidence` is a move that says nothing of the system: to or from no result, or between equal ranks and shares."""

_ORDER = ("worse", "better", "new", "gone", "evidence")
_RANKS = {"failed": 0, "varied": 1, "undecided": 1, "passed": 2}
_LEVEL = 0.05


@dataclass(frozen=True)
class Move:
    movement: Movement
    requirement: str
    base: Standing | None
    candidate: Standing | None


@dataclass(frozen=True)
class Diff:
    """`changes` has, for each requirement with evidence in both runs, the change in its share of passes."""

    moves: list[Move]
    unchanged: int
    changes: list[Fraction]

    def count(self, movement: Movement) -> int:
        return sum(move.movement == movement for move in self.moves)

    @property
    def p_value(self) -> float | None:
        """The chance of so large an overall change if the two systems were alike; None with nothing to pair."""
        return paired_test(map(float, self.changes)) if self.changes else None

    def conclusion(self) -> str:
        """The paired test, in words."""
        if (p_value := self.p_value) is None:
            return "No requirement has evidence in both runs, so there is no overall change to test."
        change = 100 * float(sum(self.changes)) / len(self.changes)
        reading = "more than noise would explain" if p_value < _LEVEL else "within what noise would explain"
        paired = counted(len(self.changes), "requirement")
        chance = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
        return (
            f"Over the {paired} with evidence in both runs, the pass rate moved by"
            f" {change:+.1f} points: {reading} (paired test, {chance})."
        )

    def rows(self) -> list[dict[str, str | None]]:
        return [
            {
                "movement": move.movement,
                "requirement": move.requirement,
                "base": _described(move.base),
                "candidate": _described(move.candidate),
            }
            for move in self.moves
        ]

    @property
    def exit_code(self) -> int:
        """100 if a requirement got worse, 101 if one lost its evidence or nothing could be paired, and otherwise 0."""
        if self.count("worse"):
            return 100
        lost = any(move.base and move.candidate and not move.candidate.with_evidence for move in self.moves)
        return 101 if lost or not self.changes else 0


def obstacles(base: Run, candidate: Run) -> list[str]:
    """Why the two runs cannot be compared: they were not measured alike. Empty when they can."""
    versions = {"the rules": (base.rules, candidate.rules)}
    if base.rubric and candidate.rubric:
        versions["the rubric"] = (base.rubric, candidate.rubric)
    for name in sorted(base.measures.keys() & candidate.measures.keys()):
        versions[f"the measure {name}"] = (base.measures[name], candidate.measures[name])
    return [
        f"{what} changed from {before or 'none'} to {after or 'none'}"
        for what, (before, after) in versions.items()
        if before != after
    ]


def compare(base: Record, candidate: Record) -> Diff:
    """The moves, worst first and then by id. Ids of runs, times, tokens and scores inside a band play no part."""
    if reasons := obstacles(base.run, candidate.run):
        raise SpanjudgeError(
            f"{base.path} and {candidate.path} cannot be compared: {'; '.join(reasons)}."
            " Run or rescore the base under the candidate's configuration"
        )
    before, after = ({each.requirement: each for each in record.standings} for record in (base, candidate))
    moves, changes = [], []
    for requirement in sorted(before.keys() | after.keys()):
        old, new = before.get(requirement), after.get(requirement)
        if movement := _movement(old, new):
            moves.append(Move(movement, requirement, old, new))
        if old and new and old.with_evidence and new.with_evidence:
            changes.append(Fraction(new.passed, new.with_evidence) - Fraction(old.passed, old.with_evidence))
    moves.sort(key=lambda move: _ORDER.index(move.movement))
    return Diff(moves, len(before.keys() | after.keys()) - len(moves), changes)


def _movement(old: Standing | None, new: Standing | None) -> Movement | None:
    if old is None or new is None:
        return "new" if old is None else "gone"
    if old.with_evidence and new.with_evidence and _rank(old) != _rank(new):
        return "better" if _rank(new) > _rank(old) else "worse"
    return "evidence" if old.verdict != new.verdict else None


def _rank(standing: Standing) -> tuple[int, Fraction]:
    return _RANKS[standing.verdict], Fraction(standing.passed, len(standing.marks))


def _described(standing: Standing | None) -> str | None:
    if standing is None:
        return None
    if not standing.settled:
        return standing.verdict
    unsettled = len(standing.marks) - standing.settled
    return f"{standing.verdict} {standing.tally}" + (f", {unsettled} unsettled" if unsettled else "")
