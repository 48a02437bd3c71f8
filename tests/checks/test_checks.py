import os
import random
import subprocess
from pathlib import Path

import pytest
from pytest import approx

from spanjudge_evaluators.checks import interpreter
from spanjudge_evaluators.checks.custom import check
from spanjudge_storage.errors import SpanjudgeError
from spanjudge_storage.trajectory import Interaction, Step, Trajectory
from tests.checks.evaluating import built, judged
from tests.support import COMMAND

WORDS = ["refund", "Order", "policy", "days"]


@pytest.mark.parametrize(
    ("kind", "settings", "actual", "outcome", "score"),
    [
        ("exact", {"value": "Yes"}, " Yes ", "pass", 1),
        ("exact", {"value": "Yes"}, "yes", "fail", 0),
        ("exact", {"value": "Yes", "caseInsensitive": True}, "yes", "pass", 1),
        ("exact", {"value": {"a": [1, "é"]}}, '{"a":[1,"é"]}', "pass", 1),
        ("exact", {"value": ""}, " ", "pass", 1),
        ("exact", {}, "Yes", "abstain", None),
        ("contains", {"value": "ok"}, "OK", "fail", 0),
        ("contains", {"value": "ok", "caseInsensitive": True}, "OK", "pass", 1),
        ("contains", {"value": "STRASSE", "case_insensitive": True}, "Straße", "pass", 1),
        ("contains", {"value": 501}, "order 501", "pass", 1),
        ("contains", {"value": "sorry", "absent": True}, "so sorry", "fail", 0),
        ("regex", {"pattern": r"\d{3}"}, "a123", "pass", 1),
        ("regex", {"pattern": "^b$"}, "a\nB", "fail", 0),
        ("regex", {"pattern": "^b$", "flags": "gim"}, "a\nB", "pass", 1),
        ("regex", {"pattern": "(a+)+$"}, "a" * 99 + "!", "fail", 0),
        ("regex", {"pattern": "x", "absent": True}, "a", "pass", 1),
        ("token_f1", {"value": "Red, blue!"}, "red blue green", "pass", 0.8),
        ("token_f1", {"value": "go"}, "go go go", "pass", 0.5),
        ("token_f1", {"value": "go", "min": 0.6}, "go go go", "fail", 0.5),
        ("token_f1", {"value": ""}, "", "pass", 1),
        ("token_f1", {"value": "go"}, "", "fail", 0),
        ("token_f1", {"value": "今天下雨"}, "我爱猫", "fail", 0),
        ("token_f1", {"value": "今天下雨"}, "明天下雨", "pass", 0.75),
        ("token_f1", {"value": "किताब"}, "कुतुब", "fail", 0),
        ("token_f1", {"value": "café"}, "CAFE\u0301", "pass", 1),
        ("json_valid", {}, "7", "pass", 1),
        ("json_valid", {}, "NaN", "fail", 0),
        ("json_valid", {}, "```json\n{}\n```", "fail", 0),
        ("json_field", {"path": "a", "equals": None}, "{}", "fail", 0),
        ("json_field", {"path": "a", "equals": None}, '{"a": null}', "pass", 1),
        ("json_field", {"path": "a.1.b", "equals": 2}, '{"a": [0, {"b": 2.0}]}', "pass", 1),
        ("json_field", {"path": "a[2]", "equals": 2}, '{"a": [0, 2]}', "fail", 0),
        ("json_field", {"path": "a", "equals": 1}, '{"a": true}', "fail", 0),
        ("json_field", {"path": "[0]", "equals": {"x": [1]}}, '[{"x": [true]}]', "fail", 0),
        ("json_field", {"path": "a", "equals": 1}, "a: 1", "fail", 0),
        ("citations", {"expected": ["k1", "k2"]}, "[k1], k22", "fail", 0.5),
        ("citations", {"expected": ["k1", "k2"], "min": 0.5}, "[k1], k22", "pass", 0.5),
        ("citations", {"expected": ["k1", "a.b+", 3]}, "k1 says (a.b+) and [3]", "pass", 1),
        ("length", {}, "x" * 49, "fail", 0.5),
        ("length", {}, "x" * 50, "pass", 1),
        ("length", {}, "x" * 500, "pass", 1),
        ("length", {}, "x" * 501, "fail", 0.5),
        ("length", {"min": 0, "max": 2, "unit": "words"}, "two words", "pass", 1),
        ("keywords", {"keywords": WORDS}, "REFUNDED", "fail", 1 / 3),
        ("keywords", {"keywords": WORDS}, "order refunded", "pass", 2 / 3),
        ("keywords", {"keywords": WORDS}, " ".join(WORDS), "pass", 1),
        ("sentiment", {}, "Happy to help. Your parcel left today.", "pass", 1),
        ("sentiment", {}, "That is a stupid question and I am not happy.", "fail", 0),
        ("sentiment", {"allow": ["positive"]}, "The parcel left today.", "fail", 0),
        ("sentiment", {}, "这太糟糕了", "abstain", None),
    ],
)
def test_worked_values(kind, settings, actual, outcome, score):
    judgment = judged({"type": kind, **settings}, actual)
    assert (judgment.outcome, judgment.score) == (outcome, approx(score))
    assert judged({"type": kind, **settings}, None).outcome == "abstain"


def test_the_case_gives_what_the_check_does_not():
    assert judged({"type": "exact"}, "42", expected=42).outcome == "pass"
    assert judged({"type": "exact", "value": "7"}, "42", expected=42).outcome == "fail"
    assert judged({"type": "citations"}, "[a]", expected=["a", "b"]).score == 0.5


def test_token_f1_is_symmetric_and_ignores_order():
    rng = random.Random(0)
    for _ in range(50):
        left, right = (rng.choices(["a", "B", "é", "猫", "x_1"], k=rng.randrange(6)) for _ in range(2))
        forth = judged({"type": "token_f1", "value": " ".join(left)}, ", ".join(right)).score
        assert forth == judged({"type": "token_f1", "value": " ".join(right[::-1])}, " ".join(left)).score


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"type": "contians"}, "nearest valid name is 'contains'"),
        ({"type": "contains"}, "value: Field required"),
        ({"type": "contains", "value": ""}, "at least 1"),
        ({"type": "contains", "value": "a", "caseInsenstive": True}, "'case_insensitive'"),
        ({"type": "regex", "pattern": "(?<=a)b"}, "no lookaround"),
        ({"type": "regex", "pattern": "a", "flags": "x"}, "unknown flag 'x'"),
        ({"type": "json_field", "path": "a"}, "equals: Field required"),
        ({"type": "citations", "expected": []}, "at least 1"),
        ({"type": "length", "max": 20}, "give both"),
        ({"type": "keywords", "keywords": ["a", "A"]}, "min is 2"),
        ({"type": "expr", "expr": " "}, "empty"),
        ({"type": "expr", "expr": "actual +"}, "not an expression"),
        ({"type": "expr", "expr": "actaul"}, "nearest valid name is 'actual'"),
        ({"type": "expr", "expr": "open('x')"}, "unknown name 'open'"),
        ({"type": "expr", "expr": "actual.format(1)"}, "unknown name 'format'"),
        ({"type": "expr", "expr": "9 ** 9"}, "not allowed"),
        ({"type": "expr", "expr": "(lambda: 1)()"}, "not allowed"),
        ({"type": "expr", "expr": "f'{1:9}'"}, "not allowed"),
        ({"type": "expr", "expr": "(" * 500 + "1" + ")" * 500}, "not an expression"),
        ({"type": "expr", "expr": "1+" * 2000 + "1"}, "2000 characters"),
    ],
)
def test_bad_settings_are_refused(table, message):
    with pytest.raises(SpanjudgeError, match=message):
        built(table)


@pytest.mark.parametrize(
    ("expression", "outcome"),
    [
        ("'OK' in actual.upper() and len(actual) < 50", "pass"),
        ("json(actual).items[1] * 2 == 6 and json(actual).get('none') is null", "pass"),
        ("all(n > 2 for n in json(actual)['items'])", "fail"),
        ("actual.length > 5 && !actual.includes('&&!') && case.tier === 'gold' && input !== expected", "pass"),
        ("!actual.length === 1", "fail"),
        ("expected == '[1]' and case.expected == [1]", "pass"),
        ("matches(input, '^HI', 'i')", "pass"),
        ("actual.find('absent') + 1", "fail"),
        ("case.missing", "error"),
        ("actual.__class__", "error"),
        ("actual * 9", "error"),
        ("1 / 0", "error"),
        ("len(calls) == 0", "abstain"),
        ("true or len(context)", "pass"),
    ],
)
def test_expressions(expression, outcome):
    case = {"input": "hi", "expected": [1], "fields": {"tier": "gold"}}
    assert judged({"type": "expr", "expr": expression}, '{"ok": true, "items": [2, 3]}', **case).outcome == outcome


@pytest.mark.parametrize(("known", "outcome"), [(True, "pass"), (False, "abstain")])
def test_an_expression_reads_calls_only_when_all_are_known(known, outcome):
    call = Step("i", 1, "tool", "refund", position=1, arguments='{"amount": 40}')
    trajectory = Trajectory(Interaction(interaction_id="i", trace_id="t", calls_known=known), [call])
    table = {"type": "expr", "expr": "sum(call.arguments.amount for call in calls) == 40"}
    assert judged(table, None, trajectory=trajectory).outcome == outcome


@pytest.mark.parametrize(
    "expression",
    ["[len(actual.upper()) for each in actual]", "[[a, a] for a in " * 40 + "[1]" + "]" * 40],
    ids=["long", "doubling"],
)
def test_an_expression_is_stopped_at_the_limit(expression):
    assert interpreter.CPU_SECONDS == 0.05
    judgment = judged({"type": "expr", "expr": expression}, "x" * 1_000_000)
    assert judgment.outcome == "error"
    assert "more than 50 ms" in judgment.reason


@pytest.mark.parametrize(
    ("returned", "outcome", "score"),
    [
        (True, "pass", 1),
        ({"ok": False, "score": 0.25, "message": "short"}, "fail", 0.25),
        (None, "error", None),
        ({"ok": "no"}, "error", None),
        ({"ok": True, "score": 7}, "error", None),
    ],
)
def test_a_function_as_a_check(returned, outcome, score):
    @check("returning")
    async def returning(settings, context):
        assert (context.actual, context.expected, context.input, context.case["id"]) == ("a", "[1]", "", "case")
        return settings["returned"]

    judgment = judged({"type": "returning", "returned": returned}, "a", expected=[1])
    assert (judgment.outcome, judgment.score) == (outcome, score)


def test_a_function_that_raises_is_an_error_and_its_source_is_its_version():
    check("mine")(lambda settings, context: 1 / 0)
    assert "ZeroDivisionError" in judged({"type": "mine"}).reason
    first = built({"type": "mine"}).full_version()
    check("mine")(lambda settings, context: True)
    assert built({"type": "mine"}).full_version() != first


def test_a_function_offered_as_an_entry_point():
    Path("shouting.py").write_text(
        "import spanjudge\n@spanjudge.check('shouts')\ndef shouts(settings, context): return context.actual.isupper()"
    )
    Path("shouting-1.dist-info").mkdir()
    Path("shouting-1.dist-info/METADATA").write_text("Name: shouting\nVersion: 1\n")
    Path("shouting-1.dist-info/entry_points.txt").write_text("[spanjudge.evaluators]\nshouts = shouting:shouts\n")
    Path("cases.jsonl").write_text('{"actual": "quiet", "checks": ["shouts"]}')
    done = subprocess.run([*COMMAND, "score", "cases.jsonl"], env=os.environ | {"PYTHONPATH": "."}, capture_output=True)
    assert done.returncode == 100, done.stderr


@pytest.mark.parametrize(
    ("told", "expression", "outcome"),
    [
        ({}, "all('DROP' not in str(call.arguments) for call in calls)", "abstain"),
        ({}, "not any(call['failed'] for call in calls)", "abstain"),
        ({}, "all(call.result != 'denied' for call in calls)", "abstain"),
        ({}, "all(call.name != 'wipe' for call in calls)", "pass"),
        ({}, "all(call.nmae for call in calls)", "error"),
        ({"executed": False}, "all(call.result != 'denied' and not call.failed for call in calls)", "pass"),
        ({"failed": True}, "all(call.result for call in calls)", "fail"),
    ],
)
def test_an_expression_does_not_pass_on_what_was_not_captured_of_a_call(told, expression, outcome):
    call = Step("i", 1, "tool", "query", position=1, **told)
    trajectory = Trajectory(Interaction(interaction_id="i", trace_id="t"), [call])
    assert judged({"type": "expr", "expr": expression}, trajectory=trajectory).outcome == outcome


@pytest.mark.parametrize(
    ("table", "answer", "outcome"),
    [
        ({"type": "regex", "pattern": "sk-", "absent": True}, "Use [credential#562146df3f4a].", "abstain"),
        ({"type": "regex", "pattern": r"\[credential[:#]", "absent": True}, "Use [credential#562146df3f4a].", "fail"),
        ({"type": "contains", "value": "@", "absent": True}, "Write to __REDACTED__.", "abstain"),
        ({"type": "contains", "value": "Write"}, "Write to __REDACTED__.", "pass"),
        ({"type": "exact", "value": "Write to __REDACTED__."}, "Write to __REDACTED__.", "abstain"),
    ],
)
def test_nothing_passes_on_what_a_sanitizer_removed(table, answer, outcome):
    assert judged(table, answer).outcome == outcome


@pytest.mark.parametrize(
    ("seen", "result", "outcome"),
    [
        ({}, "{}", "pass"),
        ({"complete": False}, "{}", "abstain"),
        ({"calls_known": False}, "{}", "abstain"),
        ({"complete": False}, "{", "fail"),
    ],
)
def test_steps_that_pass_do_not_pass_a_trace_that_may_hide_others(seen, result, outcome):
    call = Step("i", 1, "tool", "lookup", position=1, result=result)
    trajectory = Trajectory(Interaction(interaction_id="i", trace_id="t", **seen), [call])
    jury = {"type": "jury", "on_not_applicable": "exclude", "seats": [{"type": "json_valid", "on": "tool_call"}]}
    assert judged(jury, trajectory=trajectory).outcome == outcome
