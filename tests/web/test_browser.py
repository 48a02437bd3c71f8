"""What people do in a browser. Any console error, such as a breach of the content security policy, fails a test."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import CAPTURES
from tests.web.conftest import Site

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a page of a server by its sign-in link."""
    context, errors = browser.new_context(viewport={"width": 1280, "height": 720}), []
    context.set_default_timeout(30_000)

    def opened(site, address="/"):
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", errors.append)
        page.on("request", lambda request: request.url.startswith(site.url) or errors.append(request.url))
        page.goto(f"{site.url}{address}?token={site.token}")
        return page

    yield opened
    context.close()
    assert errors == []


def test_from_the_overview_to_the_failing_step(site, visit):
    page = visit(site)
    assert page.url == f"{site.url}/"
    page.get_by_label("Service").select_option(site.service)
    page.wait_for_url(f"**/?service={site.service}")
    page.get_by_role("link", name=re.compile("delete_account is not.*allow")).click()
    step = page.locator("[data-focus]")
    expect(step).to_be_in_viewport()
    expect(step.locator(".name")).to_have_text("delete_account")
    expect(step.locator(".note").filter(has_text="tool_permission")).to_contain_text("(delete_account) is not")
    step.get_by_role("link", name="Raw span").click()
    expect(page.locator("[data-focus]")).to_contain_text("delete_account")


def test_an_alerts_link_scrolls_to_a_step_far_down(site, visit):
    expect(visit(site, f"/interactions/{site.long}").locator("[data-focus] .note")).to_be_in_viewport()


def test_a_query_is_run_and_downloaded(site, visit):
    page = visit(site, "/sql")
    page.get_by_label("Query").fill("SELECT DISTINCT name FROM tool_calls WHERE name LIKE 'delete%'")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".result td")).to_have_text(["delete_account"])
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    assert Path(download.value.path()).read_text() == "name\ndelete_account\n"
    page.get_by_role("link", name="The commonest paths").click()
    expect(page.locator(".result")).to_contain_text("lookup_order")


def test_a_campaign_is_started_followed_and_read(project, visit):
    page = visit(project, "/runs")
    page.get_by_label("Repeats").fill("2")
    page.get_by_role("button", name="Start a run").click()
    expect(page.get_by_role("heading", name="A run is under way")).to_be_visible()
    expect(page.get_by_text("6 of 6 runs settled")).to_be_visible()
    page.get_by_role("link", name="refunds-by-the-book").click()
    page.get_by_role("link", name="See its steps").first.click()
    expect(page.locator(".steps")).to_contain_text("issue_refund")


def test_a_score_is_labelled(site, visit):
    page = visit(site, f"/interactions/{site.failing}")
    score = page.locator(".score").filter(has_text="plan_adherence")
    score.get_by_text("Label", exact=True).click()
    score.get_by_label("Note").fill("The policy was skipped.")
    score.get_by_label("Your name").fill("tester")
    score.get_by_role("button", name="Should fail").click()
    expect(score).to_contain_text("Labelled fail by tester: The policy was skipped.")
    assert site.sql("SELECT interaction_id, label, source FROM labels WHERE labeller = 'tester'") == [
        [site.failing, "fail", "web"]
    ]


def test_the_queues_are_worked_by_keyboard(site, visit):
    page = visit(site, "/review")
    first = site.hold("drop_table")
    expect(page.get_by_role("heading", name="The agent asks to call drop_table")).to_be_visible()
    second = site.hold("send_money")
    page.reload()
    with page.expect_navigation():
        page.keyboard.press("j")
    expect(page.locator("pre")).to_contain_text("<b data-injected=1>")
    page.keyboard.press("n")
    page.keyboard.type("bad idea\n")
    page.keyboard.press("Escape")
    for key in "da":
        with page.expect_navigation():
            page.keyboard.press(key)
    decided = site.sql(
        f"SELECT status, note FROM held_actions WHERE decision_id IN ('{first}', '{second}') ORDER BY tool"
    )
    assert decided == [["approved", None], ["denied", "bad idea"]]

    for tab, outcomes in (("Doubtful scores", {"abstain"}), ("Random sample", {"pass", "fail"})):
        with page.expect_navigation():
            page.get_by_role("link", name=tab).click()
        shown = [page.locator(f"aside [name={name}]").input_value() for name in ("interaction_id", "evaluator")]
        with page.expect_navigation():
            page.keyboard.press("f")
        [[*labelled, label, outcome]] = site.sql(
            "SELECT interaction_id, evaluator, label, outcome FROM labels JOIN scores USING (interaction_id, evaluator)"
            " ORDER BY created_at DESC LIMIT 1"
        )
        assert (labelled, label) == (shown, "fail") and outcome in outcomes


def test_an_empty_store_says_how_to_connect_and_then_shows_what_arrives(visit, tmp_path):
    with Site(tmp_path / "empty.duckdb") as site:
        page = visit(site)
        expect(page.locator("main")).to_contain_text(f"OTEL_EXPORTER_OTLP_ENDPOINT={site.url}")
        site.send(CAPTURES / "strands" / "simple.otlp.jsonl")
        expect(page.get_by_role("heading", name="Pass rates")).to_be_visible()
        page.get_by_role("navigation").get_by_role("link", name="Interactions").click()
        page.get_by_role("link", name="Live tail").click()
        expect(page.locator("[data-live] .request")).to_have_count(1)
        site.send(CAPTURES / "strands" / "plan-deviation.otlp.jsonl")
        expect(page.locator(".request")).to_have_count(2)
        page.close()


def test_no_page_is_wider_than_a_phone(site, visit):
    page = visit(site)
    page.set_viewport_size({"width": 375, "height": 700})
    for address in ("/", "/interactions", f"/interactions/{site.marked}", "/paths", "/sql?sql=FROM+steps", "/doctor"):
        page.goto(site.url + address)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, address
    page.goto(f"{site.url}/compare?base=tool_calls<3&candidate=tool_calls>=3")
    for label in ("Candidate", "Mean cost"):
        cell = page.locator(f'[data-label="{label}"]').first.bounding_box()
        assert cell["x"] + cell["width"] <= 375
