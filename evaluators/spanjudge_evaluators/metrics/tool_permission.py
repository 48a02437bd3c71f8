"""Tool permission: permitted calls / calls. A call that was requested and blocked still counts."""

from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from spanjudge_evaluators.case import Case
from spanjudge_evaluators.judge import Judge
from spanjudge_evaluators.judgment import Judgment
from spanjudge_evaluators.metrics.permission_rules import Lists, Rule, Window, up_to_each, verdicts
from spanjudge_evaluators.metrics.sql_metric import CallShare, Facts
from spanjudge_evaluators.metrics.sql_text import Glob, matches, sql_file


class ToolPermission(CallShare, Lists):
    checks_calls: ClassVar[bool] = True

    agents: dict[Glob, Lists] = Field(default_factory=dict)
    """Further lists for the agents whose names match each glob."""
    rules: tuple[Rule, ...] = ()

    @model_validator(mode="after")
    def _has_a_rule(self) -> Self:
        lists: list[Lists] = [self, *self.agents.values()]
        if not self.rules and all(each.allow is None and each.deny is None for each in lists):
            raise ValueError("needs `allow`, `deny`, `agents` or `rules`")
        return self

    @property
    def asks_judge(self) -> bool:
        return any(rule.text for rule in self.rules)

    @property
    def reads_sessions(self) -> bool:
        return super().reads_sessions or any(rule.spans_turns for rule in self.rules)

    def verdicts(self, calls: str, window: Window = up_to_each) -> str:
        """A query that checks each row of `calls`, which has the columns of session_calls.sql."""
        tests = list(self.list_tests())
        tests += [test for agent, lists in self.agents.items() for test in lists.list_tests(agent)]
        tests += [test for rule in self.rules for test in rule.tests(window)]
        checked = verdicts(tests, [rule for rule in self.rules if rule.text], calls)
        return f"{checked} WHERE {matches('agent', [self.agent])} IS NOT false" if self.agent else checked

    def checked(self) -> str:
        if any(rule.looks_back for rule in self.rules):
            calls = f"({sql_file('session_calls')})"
            return f"FROM ({self.verdicts(calls)}) WHERE NOT recalled"
        return self.verdicts("tool_calls")

    def parameters(self) -> dict[str, Any]:
        return {
            "faultless": "every call was permitted",
            "unjudged": "a rule in plain language needs the judge",
            "judge_failures": True,
        }

    async def ask(self, case: Case, first: Judgment, judge: Judge) -> Facts:
        from spanjudge_evaluators.judged.passes import broken_rules

        rules = [
            f"For calls of {' or '.join(rule.tool)}"
            + (f" by {' or '.join(rule.agent)}" if rule.agent else "")
            + (f" where {rule.when}" if rule.when else "")
            + f": {rule.text}"
            for rule in self.rules
            if rule.text
        ]
        found = await broken_rules(case, judge, rules, first.details["open"])
        return [{"step": step, "why": f"breaks a rule: {why}"} for step, why in found.items()]
