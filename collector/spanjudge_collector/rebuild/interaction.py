"""One turn's branches as a trajectory."""

from operator import attrgetter

from spanjudge_collector import dialects
from spanjudge_collector.dialects import payloads
from spanjudge_collector.dialects.values import as_json, count, mapping, text
from spanjudge_collector.rebuild import evidence
from spanjudge_collector.rebuild.act import Act
from spanjudge_collector.rebuild.delegation import adopt_sub_agents
from spanjudge_collector.rebuild.dialogue import Dialogue
from spanjudge_collector.rebuild.duplicates import fold_overlapping, plain_name
from spanjudge_collector.rebuild.gaps import INCOMPLETE
from spanjudge_collector.rebuild.node import Branch, Node
from spanjudge_collector.rebuild.plans import Plans
from spanjudge_collector.rebuild.prices import Prices
from spanjudge_collector.rebuild.settings import RebuildSettings
from spanjudge_collector.rebuild.steps import arrange, finished
from spanjudge_collector.rebuild.totals import add_totals
from spanjudge_storage.columns import Json
from spanjudge_storage.telemetry import Attributes, Span
from spanjudge_storage.trajectory import Interaction, Passage, Trajectory

_STEPS = frozenset({"model", "tool", "retrieval", "handoff"})
_START = attrgetter("span.start_ns")
_MOST_TURNS = 2**31 - 1


class Assembler:
    def __init__(self, settings: RebuildSettings) -> None:
        self.session_attributes = (*dialects.SESSION_ATTRIBUTES, *settings.session_attributes)
        self._session_names = frozenset(self.session_attributes)
        self._plan_tools = frozenset(map(plain_name, settings.plan_tools))
        self._answer_tools = frozenset(settings.answer_tools)
        self._prices = Prices(settings.prices)

    def session_of(self, branch: Branch) -> str | None:
        """The id nearest to the top. A sub-agent's own id is never the session's."""
        for node in branch.nodes:
            if node.scope is None and (found := node.reading.session or self._session_in(node.span.attributes)):
                return found
            if node is branch.nodes[0] and branch.above and (found := self._session_in(branch.above)):
                return found
        return self._session_in(branch.nodes[0].span.origin.resource)

    def trajectory(self, interaction_id: str, turn: list[Branch]) -> Trajectory:
        nodes = turn[0].nodes if len(turn) == 1 else [node for branch in turn for node in branch.nodes]
        kinds = [node.kind for node in nodes]
        main, last_run = _main_and_last(turn)
        top = main.nodes[0]
        steps = fold_overlapping(sorted([node for node in nodes if node.kind in _STEPS], key=_START))
        if kinds.count("agent") > 1:
            adopt_sub_agents(nodes)
        dialogue = Dialogue(top if last_run else None, steps)
        acts = arrange(interaction_id, steps, dialogue.told_calls(), self._answer_tools)
        plans = Plans(acts, nodes if "plan" in kinds else [], self._plan_tools)

        found = opened(interaction_id, top.span)
        found.session_id = self.session_of(main)
        if len(turn) > 1:
            self._spread(found, turn)
        found.input, found.output = turn[0].task or dialogue.request(), dialogue.answer(last_run, acts)
        if acts and (last := acts[-1].step).error and last.kind == "model" and (found.output or "") in last.error:
            found.output = None  # The run gave back the model's error in place of an answer.
        found.agent, found.error = _top_agent(main, acts), _error(last_run, acts, answered=found.output is not None)
        found.earlier_turns, found.history = dialogue.earlier()
        found.instructions, found.tools = dialogue.instructions(), _tools(nodes)
        found.plan_state = plans.state
        found.calls_known = "unread" not in kinds and evidence.calls_known(acts, nodes, found.error)
        found.dialects = sorted({node.reading.dialect for node in nodes if node.reading.dialect})
        add_totals(found, acts, nodes, self._prices)
        passages = _passages(acts) if "retrieval" in kinds else []
        _add_given_fields(found, {**main.above, **top.span.attributes} if main.above else top.span.attributes, acts)
        gaps = evidence.gaps(found, turn, acts)
        if "unread" in kinds:
            gaps.add("unread_spans")
        if last_run is None and dialogue.told_calls():
            gaps.add("missing_spans")
        found.gaps, found.complete = sorted(gaps), INCOMPLETE.isdisjoint(gaps)
        earlier_calls = dialogue.earlier_calls(interaction_id, acts)
        return Trajectory(found, finished(acts), plans.steps(), passages, earlier_calls)

    def _spread(self, found: Interaction, turn: list[Branch]) -> None:
        """Widen what the top span tells to all the branches."""
        tops = [branch.nodes[0].span for branch in turn]
        found.trace_id, found.trace_ids = tops[0].trace_id, list(dict.fromkeys(span.trace_id for span in tops))
        found.started_at, found.ended_at = tops[0].start_ns // 1000, max(span.end_ns for span in tops) // 1000 or None
        found.session_id = found.session_id or next(filter(None, map(self.session_of, turn)), None)

    def _session_in(self, attributes: Attributes) -> str | None:
        for name in () if self._session_names.isdisjoint(attributes) else self.session_attributes:
            if name in attributes and (found := text(attributes[name])):
                return found
        return None


def opened(interaction_id: str, top: Span) -> Interaction:
    """An interaction with what its top span alone tells."""
    return Interaction(
        interaction_id=interaction_id,
        trace_id=top.trace_id,
        trace_ids=[top.trace_id],
        span_id=top.span_id,
        service=top.origin.service,
        service_version=text(top.origin.resource.get("service.version")),
        started_at=top.start_ns // 1000,
        ended_at=top.end_ns // 1000 or None,
    )


def _main_and_last(turn: list[Branch]) -> tuple[Branch, Node | None]:
    """The first run, and the top of the one that ends last. A bare loop has neither, even if it calls a sub-agent."""
    if len(turn) == 1:
        return turn[0], None if turn[0].lead else turn[0].nodes[0]
    runs, first = [branch for branch in turn if branch.lead is None], turn[0].lead
    if not runs or (first and first.reply and first.reply.calls):
        return turn[0], None
    return runs[0], max((branch.nodes[0] for branch in runs), key=attrgetter("span.end_ns"))


def _top_agent(main: Branch, acts: list[Act]) -> str | None:
    for node in main.nodes:
        if node.kind in _STEPS:
            break
        if node.reading.agent:
            return node.reading.agent
    return next((act.step.agent for act in acts if not act.step.depth), None) or main.nodes[0].agent


def _error(last_run: Node | None, acts: list[Act], *, answered: bool) -> str | None:
    """A top span may end well although the run broke off. The last model call, or a run around it, then tells."""
    if last_run is None:
        last = acts[-1].step if acts else None
        return last.error or "error" if last and last.kind == "model" and last.failed else None
    node: Node | None = last_run
    if not answered and not last_run.reading.failed:
        node = next((act.node for act in reversed(acts) if act.step.kind == "model" and not act.step.depth), None)
        while node is not None and not node.reading.failed:
            node = node.up
    return node.reading.error or "error" if node is not None and node.reading.failed else None


def _tools(nodes: list[Node]) -> Json | None:
    """What any model call was offered, or else what the runs list."""
    offered: dict[str, Json] = {}
    for of_models in (True, False):
        last = None
        for node in nodes:
            sent = node.reading.tools
            if sent is not None and sent != last and (node.kind == "model") == of_models:
                last = sent
                offered |= payloads.definitions(sent)
        if offered:
            return f"[{','.join(offered.values())}]"
    return None


def _add_given_fields(found: Interaction, attributes: Attributes, acts: list[Act]) -> None:
    if dialects.METADATA_ATTRIBUTE in attributes and (given := mapping(attributes[dialects.METADATA_ATTRIBUTE])):
        found.metadata = as_json(given)
    if dialects.EARLIER_TURNS_ATTRIBUTE in attributes:
        earlier = count(attributes[dialects.EARLIER_TURNS_ATTRIBUTE])
        found.earlier_turns, found.history = earlier and min(earlier, _MOST_TURNS), None
    if attributes.get(dialects.UNTIMED_ATTRIBUTE):
        found.ended_at = None
        for act in acts:
            act.step.ended_at = None


def _passages(acts: list[Act]) -> list[Passage]:
    retrieved = [(act.step, each) for act in acts for each in act.documents or ()]
    return [
        Passage(step.interaction_id, position, step.step, each.text, each.id, each.score)
        for position, (step, each) in enumerate(retrieved, 1)
    ]
