"""Which branches make up one interaction, when a trace has several or several traces are linked."""

from collections import deque
from collections.abc import Callable

from spanjudge_collector.dialects.messages import spoken
from spanjudge_collector.rebuild import links
from spanjudge_collector.rebuild.duplicates import is_echo, source_of
from spanjudge_collector.rebuild.node import Branch, Node
from spanjudge_collector.rebuild.steps import is_transfer

_ACTIVE = frozenset({"model", "tool", "handoff", "agent", "unread"})
Turn = list[Branch]


def turns(branches: list[Branch], session_of: Callable[[Branch], str | None]) -> list[Turn]:
    """`branches` are in order of start. Those without an agent's activity belong to no interaction of their own."""
    if len(branches) == 1:
        return [branches] if _is_active(branches[0]) else []
    found: list[_Open] = []
    latest: dict[str, _Open] = {}
    offered: dict[tuple[links.Key, str | None], tuple[_Open, Branch]] = {}
    shown: dict[links.Key, tuple[_Open, Node]] = {}
    streaming: dict[tuple[str, str | None], deque[_Open]] = {}
    teams: dict[str | None, _Open] = {}
    may_echo = len({source_of(node) for branch in branches for node in branch.nodes if node.kind == "model"}) > 1
    for branch in branches:
        if not _is_active(branch) and all(node.kind != "retrieval" for node in branch.nodes):
            continue
        trace_id, session = branch.nodes[0].span.trace_id, session_of(branch)
        lead = branch.lead.reading if branch.lead else None
        streams = streaming.setdefault((lead.stream, session), deque()) if lead and lead.stream else None
        turn = streams.popleft() if streams and lead and lead.ends_stream else None
        turn = turn or teams.get(branch.team) or (_echoed_turn(branch, shown) if shown else None)
        turn = turn or _needed_turn(branch, session, offered)
        if turn is None and trace_id in latest and latest[trace_id].goes_on_with(branch, session):
            turn = latest[trace_id]
        if turn is None:
            found.append(turn := _Open())
        turn.add(branch, session)
        latest[trace_id] = turn
        if branch.team is not None:
            teams[branch.team] = turn
        if streams is not None and lead and not (lead.ends_stream or lead.failed):
            streams.append(turn)
        for key in links.offers(branch.lead) if branch.lead else ():
            offered[key, session] = turn, branch
        for node in branch.nodes if may_echo else ():
            for key in links.echoes(node, loose=node is branch.lead)[0] if node.kind == "model" else ():
                shown[key] = turn, node
    return [turn.branches for turn in found if any(map(_is_active, turn.branches))]


class _Open:
    """An interaction that later branches may still join."""

    def __init__(self) -> None:
        self.branches: Turn = []
        self._session: str | None = None
        self._run: Branch | None = None
        self._opening: dict[str | None, Node] = {}
        self._last_model: Node | None = None
        self._run_end_ns = 0

    def add(self, branch: Branch, session: str | None) -> None:
        self.branches.append(branch)
        self._session = self._session or session
        models = _models(branch)
        self._last_model = models[-1] if models else self._last_model
        if branch.lead is None:
            if branch.nodes[0].span.end_ns >= self._run_end_ns:
                self._run, self._run_end_ns = branch, branch.nodes[0].span.end_ns
        elif models:
            self._opening.setdefault(models[0].instructions(), models[0])

    def goes_on_with(self, branch: Branch, session: str | None) -> bool:
        """For a branch of the same trace that no reply is waiting for."""
        top = branch.nodes[0]
        run = self._run.nodes[0] if self._run else None
        inside = run is not None and top.span.start_ns < run.span.end_ns
        if branch.team is not None and self.branches[-1].team is not None:
            return False
        if branch.orphan and run and run.span.parent_span_id != top.span.parent_span_id and inside:
            return True
        if session and self._session and session != self._session and not self._is_waiting():
            return False
        if branch.lead is not None:
            return self._run is not None or branch.lead.kind != "model" or not self._is_asked_anew(branch.lead)
        if self._run is None or run is None or ("no_root" in branch.gaps and top.kind != "agent"):
            return True
        if _label(top) == _label(run):
            return False
        return inside or self._has_handed_off() or self._is_same_request(self._run, branch)

    def _is_waiting(self) -> bool:
        return bool(self._last_model and self._last_model.reply and self._last_model.reply.calls)

    def _has_handed_off(self) -> bool:
        last = self._last_model.reply if self._last_model else None
        return last is not None and any(is_transfer(call.name) for call in last.calls)

    def _is_asked_anew(self, model: Node) -> bool:
        """A call under other instructions is a helper or a sub-agent. Under the same, a new user message is a turn."""
        prompt = model.prompt()
        if not prompt or prompt[-1].role != "user" or model.instructions() not in self._opening:
            return False
        last = self._last_model
        if last is not None and model.instructions() is None and last.instructions() is not None:
            return False
        if last is not None and last.reading.failed and last.asked() == model.asked():
            return False
        return not (self._is_waiting() and any(message.results for message in prompt[-2:]))

    def _is_same_request(self, run: Branch, branch: Branch) -> bool:
        """Another agent goes on with the request when it gets the same text, the last answer, or none that is seen."""
        asked = _request(branch)
        if asked is None or asked in (_request(run), _request(self.branches[0])):
            return True
        last = self._last_model.reply if self._last_model else None
        answer = spoken(run.nodes[0].reading.output, "assistant") or (last.text if last else None)
        return answer is None or answer.strip() in asked


def _echoed_turn(branch: Branch, shown: dict[links.Key, tuple[_Open, Node]]) -> _Open | None:
    """The interaction that has the branch's first model call already, from another instrumentation."""
    node = next((node for node in branch.nodes if node.kind == "model"), None)
    for key in links.echoes(node, loose=node is branch.lead)[1] if node else ():
        if node and key in shown and (is_echo(shown[key][1], node) or is_echo(node, shown[key][1])):
            return shown[key][0]
    return None


def _needed_turn(
    branch: Branch, session: str | None, offered: dict[tuple[links.Key, str | None], tuple[_Open, Branch]]
) -> _Open | None:
    if (lead := branch.lead) is None:
        return None
    for key in links.needs(lead):
        turn, asker = offered.get((key, session), (None, None))
        if asker is None or asker.lead is None:
            continue
        if key[0] == "answer":
            asker.answered = True
            return turn
        repeats = key[0] == "delegate" and (lead.asked(), lead.instructions()) == (
            asker.lead.asked(),
            asker.lead.instructions(),
        )
        if not asker.answered and not repeats:
            return turn
    return None


def _is_active(branch: Branch) -> bool:
    kinds = {node.kind for node in branch.nodes}
    return not kinds.isdisjoint(("model", "tool") if "judge" in kinds else _ACTIVE)


def _models(branch: Branch) -> list[Node]:
    return [node for node in branch.nodes if node.kind == "model" and node.scope is None]


def _label(top: Node) -> str:
    return top.agent or top.span.name


def _request(branch: Branch) -> str | None:
    models = (node for node in branch.nodes if node.kind == "model" and node.scope is None)
    return spoken(branch.nodes[0].reading.input, "user") or next((node.asked() for node in models), None)
