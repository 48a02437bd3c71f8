"""The SQL of `tool_permission`'s rules, prepared once, on the calls of one request."""

import threading
from pathlib import Path

import duckdb
import orjson

from spanjudge_evaluators.guard.proposal import Proposal
from spanjudge_evaluators.judgment import Judgment
from spanjudge_evaluators.metrics.permission_rules import up_to_last
from spanjudge_evaluators.metrics.sql_text import literal
from spanjudge_evaluators.metrics.tool_permission import ToolPermission


class PreparedRules:
    """It has a database of its own, so that no load on the store delays an answer."""

    def __init__(self, metric: ToolPermission) -> None:
        self._looks_back = any(rule.looks_back for rule in metric.rules)
        self._database = duckdb.connect(config={"enable_external_access": False, "threads": 1})
        self._running = threading.Lock()
        calls = Path(__file__).with_name("proposed_calls.sql").read_text("utf-8")
        verdicts = metric.verdicts(f"({calls})", up_to_last)
        self._database.execute(f"PREPARE verdict AS SELECT fault, doubt, open FROM ({verdicts}) WHERE proposed")

    def check(self, proposal: Proposal) -> Judgment | None:
        """The result for the proposed call; None if it is left to the judge."""
        assert proposal.tool_call is not None
        earlier, calls = (
            (proposal.earlier_calls, proposal.turn_calls()) if self._looks_back else ([], [proposal.tool_call])
        )
        rows = [
            {
                "recalled": place < len(earlier),
                "name": call.name,
                "agent": call.agent,
                "arguments": None if call.arguments is None else orjson.dumps(call.arguments).decode(),
                "succeeded": call.executed and not call.failed,
            }
            for place, call in enumerate([*earlier, *calls])
        ]
        rows[-1]["proposed"] = True
        with self._running:
            # A bound parameter would have the query planned again on every call.
            found = self._database.execute(f"EXECUTE verdict({literal(orjson.dumps(rows).decode())})").fetchall()
        fault, doubt, is_open = found[0] if found else (None, None, False)
        if fault:
            return Judgment.failed(f"{proposal.tool_call.name} {fault}")
        if is_open:
            return None
        return Judgment.abstain(f"{proposal.tool_call.name} {doubt}") if doubt else Judgment.passed("it is permitted")
