"""What the pages say, read without a browser."""

import csv
import io
import re
from html import unescape
from html.parser import HTMLParser
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanjudge.web import charts, wording
from tests.web.traffic import MARKUP


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.pieces = [], []
        self.feed(html)
        self.text = " ".join(" ".join(self.pieces).split())
        self.links = [attributes["href"] for tag, attributes in self.tags if tag == "a"]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.pieces.append(data)


def listed(site, address="/interactions", **fields):
    return re.findall(r'href="/interactions/(\w+)"', site.get(address, **fields))


def focused(html):
    """The text of the step that the page opens on."""
    return Parsed(html.partition("data-focus>")[2].partition("</li>")[0]).text


def test_every_kind_of_link_leads_to_a_page_where_markup_stays_text(site):
    waiting, kinds, showing = ["/", f"/interactions/{site.marked}", "/sql?sql=FROM+spans"], set(), set()
    while waiting:
        address = urlsplit(waiting.pop())
        path = re.sub(r"[0-9a-f]{16,}", lambda found: str(found[0] == site.marked), address.path)
        if (kind := (path, *parse_qs(address.query), "injected" in address.query)) in kinds:
            continue
        kinds.add(kind)
        page = Parsed(site.get(address.geturl()))
        for tag, attributes in page.tags:
            assert not {"data-injected", "style"} & attributes.keys() and tag not in ("b", "style"), address
            assert attributes.get("src", "/").startswith("/") and attributes.get("href", "/").startswith("/")
        showing |= {path} if MARKUP in page.text else set()
        waiting += page.links
    marked = {f"/interactions/True{tab}" for tab in ("", "/spans", "/judge", "/scenario")}
    assert showing >= {"/", "/interactions", "/sessions", "/paths", "/sql", "/doctor", *marked}


def test_the_overview_gives_rates_with_intervals_coverage_and_causes(site):
    text = Parsed(site.get("/", service=site.service)).text
    [[passed, failed]] = site.sql(
        "SELECT count(*) FILTER (outcome = 'pass'), count(*) FILTER (outcome = 'fail') FROM scores"
        f" WHERE evaluator = 'tool_permission' AND service = '{site.service}'"
    )
    rate = re.escape(wording.percent(passed / (passed + failed)))
    assert re.search(rf"tool_permission {rate} [\d.]+% to [\d.]+% .*? {passed} passed · {failed} failed", text)
    assert re.search(r"Commonest failures .*delete_account is not", text)


def test_the_overview_says_how_many_interactions_its_tokens_leave_out(site):
    unknown = site.one("SELECT count(*) FROM interactions WHERE input_tokens + output_tokens IS NULL")
    assert unknown and f" out; unknown for {unknown} interaction" in Parsed(site.get("/")).text


def test_a_trend_breaks_where_nothing_was_decided_and_scales_to_its_band():
    trend = charts.trend(
        charts.Axis(first=10, count=4, width=60), {10: (950, 1000), 11: (0, 0), 12: (1000, 1000), 99: (0, 5)}
    )
    assert (trend.floor, trend.line) == (0.9, "M0.0 50.0L12.5 50.0L25.0 50.0M50.0 0.0L62.5 0.0L75.0 0.0")
    assert trend.marks[0].title == "Jan 01 00:10: 95.0% of 1,000 (93.5% to 96.3%)"


def test_each_count_on_the_overview_and_of_a_path_opens_that_many(site):
    for page, field in (("/", "cause="), ("/paths", "path="), ("/paths", "transition=")):
        found = re.findall(rf'href="(/interactions\?[^"]*{field}[^"]*)">(\d+)</a>', site.get(page))
        assert len(found) > 2
        # A session's failure opens each of its turns.
        for address, count in [each for each in found if "thrift" not in each[0]][:4]:
            opened = len(listed(site, unescape(address)))
            assert opened == int(count) or (field == "transition=" and 0 < opened < int(count)), address


def test_filters_search_and_order(site):
    assert listed(site, service=site.service, evaluator="tool_permission", outcome="fail", tool="delete_account") == [
        site.failing
    ]
    assert listed(site, q="check EVERY order.") == listed(site, q=site.long[:9].upper()) == [site.long]
    assert listed(site, q="check.every") == listed(site, q="%") == listed(site, page=2) == []
    assert listed(site, q=MARKUP) == [site.marked]
    assert listed(site, order="most tools")[0] == site.long
    assert site.long not in listed(site, since="2000-01-01")
    assert len(listed(site)) == site.one("SELECT count(*) FROM interactions")


def test_an_interaction_opens_on_the_offending_step_with_its_reason(site):
    html = site.get(f"/interactions/{site.failing[:10]}")
    assert re.match(
        rf"{site.step} tool delete_account .*tool_permission step {site.step} \(delete_account\)", focused(html)
    )
    assert re.search(r"Plan 1 .*? Step [\d ,]+ 2 .*? not done 3 .*? Step \d+", Parsed(html).text)
    assert focused(site.get(f"/interactions/{site.failing}", step=1)).startswith("1 model")


def test_a_long_interaction_opens_on_the_window_that_holds_the_step(site):
    html = site.get(f"/interactions/{site.long}")
    assert focused(html).startswith("398 tool delete_account") and "301 to 401 of 401 steps" in html
    assert "1 to 150 of 401 steps" in site.get(f"/interactions/{site.long}", page=1)
    span = site.one(f"SELECT span_id FROM steps WHERE interaction_id = '{site.long}' AND step = 398")
    assert "delete_account" in focused(site.get(f"/interactions/{site.long}/spans", span=span))


def test_what_the_telemetry_lacks_is_put_in_words_and_never_as_a_figure(site):
    bare = site.one("SELECT interaction_id FROM interactions WHERE list_contains(gaps, 'no_input')")
    assert re.search(r"Lacks .*the user's text", Parsed(site.get(f"/interactions/{bare}")).text)
    took = re.findall(r'class="took">([^<]*)', site.get(f"/interactions/{site.long}/spans"))
    assert set(took) == {wording.UNKNOWN}


def test_a_session_shows_its_turns_in_order(site):
    session = site.one("SELECT session_id FROM sessions ORDER BY interactions DESC")
    inputs = [
        row[0] for row in site.sql(f"SELECT input FROM interactions WHERE session_id = '{session}' ORDER BY started_at")
    ]
    text = Parsed(site.get(f"/interactions/{session}")).text
    assert len(inputs) > 1 and re.search(".*".join(map(re.escape, inputs)), text)


def test_a_sessions_score_is_counted_once_listed_on_its_turns_and_labelled(site):
    failing = site.sql("SELECT session_id, service FROM scores WHERE evaluator = 'thrift' AND outcome = 'fail'")
    assert re.search(rf"thrift [^a-z]*to .*? {len(failing)} failed", Parsed(site.get("/")).text)
    [[session, service]] = site.sql(
        "SELECT session_id, service FROM scores JOIN sessions USING (session_id, service)"
        " WHERE evaluator = 'thrift' ORDER BY interactions DESC LIMIT 1"
    )
    turns = site.one(f"SELECT interactions FROM sessions WHERE session_id = '{session}'")
    assert len(listed(site, evaluator="thrift", q=session)) == turns > 1
    assert "thrift (session)" in site.get("/interactions", evaluator="thrift", outcome="fail")
    subject = {"session_id": session, "service": service, "evaluator": "thrift", "back": f"/sessions/{session}"}
    assert "Labelled pass" in Parsed(site.post("/labels", **subject, label="pass")).text


def test_the_judges_prompt_and_reply_are_shown(site):
    [[prompt]] = site.sql(f"SELECT prompt FROM judge_calls WHERE interaction_id = '{site.failing}'")
    text = Parsed(site.get(f"/interactions/{site.failing}/judge")).text
    assert " ".join(prompt.split()) in text and re.search(r'Reply \{ "task_completion"', text)


def test_the_console_shows_the_first_rows_and_downloads_all_with_formulas_defused(site):
    assert "The first 500 rows" in site.get("/sql", sql="FROM range(10000000000)")
    assert "only a SELECT" in site.get("/sql", 400, sql="DROP VIEW scores")
    rows = list(csv.reader(io.StringIO(site.post("/sql.csv", sql="SELECT '=1+1' AS a, -range AS b FROM range(5000)"))))
    assert (len(rows), rows[0], rows[-1]) == (5001, ["a", "b"], ["'=1+1", "-4999"])


def test_the_console_shows_any_type(site):
    values = "'nan'::DOUBLE, 'inf'::DOUBLE, 1.5, 2::HUGEINT, true, NULL, '\\xff'::BLOB, [1]"
    values += ", {'a': 1}, INTERVAL 1 DAY, 'infinity'::DATE"
    assert "nan inf 1.5 2 true NULL /w== [1]" in Parsed(site.get("/sql", sql=f"SELECT {values}")).text


@pytest.mark.parametrize(
    ("address", "status", "cause"),
    [
        ("/interactions/ffffffff", 404, "no interaction"),
        ("/sessions?id=nothing", 404, "no session"),
        ("/runs/nothing", 404, "no run"),
        ("/interactions?page=0", 400, "whole number"),
        ("/interactions?path=lookup", 400, "JSON array"),
        ("/?since=lately", 400, "neither an age"),
        ("/compare?base=version=1&candidate=version=2", 400, "no interaction is in the slice"),
    ],
)
def test_a_bad_address_names_its_fault(site, address, status, cause):
    assert cause in site.get(address, status)


@settings(max_examples=25)
@given(
    st.sampled_from(["/", "/interactions", "/paths", "/sessions", "/compare", "/review/scores"]),
    st.dictionaries(
        st.sampled_from(
            ["q", "service", "since", "page", "order", "outcome", "cause", "path", "transition", "id", "base"]
        ),
        st.text(max_size=8) | st.sampled_from(["[]", "[null]", "999999999", "9999-12-31", "0001-01-01", "0s"]),
        max_size=3,
    ),
)
def test_no_address_breaks_a_page(site, address, fields):
    assert site.http.get(address, params=fields, headers=site.authorization).status_code in (200, 400, 404)


def test_two_slices_are_compared(site):
    text = Parsed(site.get("/compare", base="tool_calls <= 3", candidate="tool_calls > 3")).text
    assert re.search(r"tool_permission no clear change [\d.]+% of \d+ .*?[\d.]+% of \d+", text)


def test_an_action_is_decided_once(site):
    held = site.hold("drop_table")
    assert "approve or deny" in site.post("/review", 400, id=held)
    assert "No action is held" in site.post("/review", id=held, verdict="deny")
    assert "was already denied" in site.post("/review", 400, id=held, verdict="approve")


def test_a_random_sample_hides_every_verdict(site):
    for number in (1, 4, 999):
        assert not re.search(
            r'class="note"|badge (planned|pass)', site.get("/review/sample", page=number, evaluator="tool_permission")
        )


def test_a_label_is_stored_for_a_result_that_exists_and_reaches_calibration(site):
    [[session]] = site.sql(f"SELECT session_id FROM interactions WHERE interaction_id = '{site.marked}'")
    subject = {"interaction_id": site.marked, "session_id": session, "service": MARKUP, "evaluator": "tool_permission"}
    assert "no result of" in site.post("/labels", 400, **subject | {"evaluator": "other"}, label="pass")
    assert "pass or fail" in site.post("/labels", 400, **subject, label="maybe")
    text = Parsed(site.post("/labels", **subject, label="pass", note=MARKUP, back="/calibration")).text
    markup = re.escape(MARKUP)
    assert re.search(rf"tool_permission .* \d disagreements? .*{markup} fail .* Labelled pass : {markup}", text)


@pytest.mark.parametrize(
    ("write", "value", "text"),
    [
        (wording.percent, 0.99999, "99.9%"),
        (wording.percent, 1e-9, "0.1%"),
        (wording.percent, None, wording.UNKNOWN),
        (wording.dollars, 0.00321, "$0.0032"),
        (wording.duration, 0.9999, "1.0 s"),
        (wording.compact, 1_234_567, "1.2M"),
        (wording.indented, "[123456789012345678901234]", "[\n  123456789012345678901234\n]"),
        (wording.moment, 5, wording.UNKNOWN),
    ],
)
def test_rounding_never_hides_a_failure_or_invents_a_figure(write, value, text):
    assert write(value) == text
