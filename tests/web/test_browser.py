"""The pages as people use them, in Chromium. `signed_in` fails a test on any error in the console."""

import re
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.services.browser import chromium, signed_in
from tests.web.scene import CONTENT, EVALUATED, HOSTILE, RIVAL, SHOP

PHONE = {"width": 390, "height": 800}
PAGES = [
    "/",
    "/runs",
    "/hotspots",
    "/costs?by=run",
    "/review",
    "/review?kind=run&rubric=tone",
    "/review/rules",
    "/review/judges",
    "/privacy",
    "/privacy/retention",
    "/privacy/audit",
]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, site):
    """Opens a page for a new token with this role, or for the admin. It may fetch only from the server."""

    @contextmanager
    def opened(role=None, tenant=SHOP, **options):
        token = site.token(role, tenant=tenant)["token"] if role else None
        with signed_in(browser, site, token, **options) as page:
            asked = []
            page.on("request", lambda request: asked.append(request.url))
            yield page
            assert [url for url in asked if not url.startswith(f"{site.url}/")] == []

    return opened


def selected(page):
    return page.get_by_role("treeitem", selected=True)


def settle(page, address):
    """Open a page, and wait for the parts that it loads."""
    assert page.goto(address).ok, address
    expect(page.get_by_text("Loading…")).to_have_count(0)


def test_a_request_id_leads_to_the_failing_span(visit):
    with visit("viewer") as page:
        page.goto("/")
        page.keyboard.press("/")
        page.keyboard.type("req-3\n")
        expect(selected(page)).to_contain_text("orders.get")
        expect(page.locator("#verdict")).to_contain_text("bad_order_id")
        pane = page.get_by_label("Selected span")
        expect(pane.get_by_role("heading", name="Proposal")).to_be_visible()
        expect(pane).to_contain_text("bad_order_id")

        page.keyboard.press("k")
        page.keyboard.press("k")
        expect(pane).to_contain_text("Only the content role can read it")
        page.wait_for_url(re.compile("span="))
        page.reload()
        expect(selected(page)).to_contain_text("kb.search")
        assert CONTENT not in page.content()
        link = page.url
    with visit("content") as page:
        page.goto(link)
        page.get_by_role("button", name="Show content").click()
        expect(page.get_by_label("Selected span")).to_contain_text(CONTENT)


def test_a_hot_spot_leads_to_a_comparison_at_the_first_divergence(visit):
    with visit("viewer") as page:
        page.goto("/")
        page.get_by_label("Pages").get_by_role("link", name="Hot spots").click()
        page.get_by_role("link", name="Ran on release 2.0").click()
        compare = page.get_by_role("link", name="Compare", exact=True)
        expect(compare).to_have_count(8)
        compare.first.click()
        expect(page.locator("#verdict")).to_contain_text("First divergence")
        expect(selected(page)).to_contain_text("orders.get")
        expect(page.locator("#versions")).to_contain_text(re.compile(r"1\.0\s*→\s*2\.0"))


def test_a_reviewer_marks_a_finding_and_labels_a_run_by_keyboard(visit, site):
    with visit("reviewer") as page:
        page.goto("/review")
        expect(page.get_by_role("heading", name="Was the rule grounded right to fire?")).to_be_visible()
        page.keyboard.press("2")
        expect(page.get_by_role("heading", name="No finding waits for review")).to_be_visible()
        assert [finding["review"] for finding in site.get("findings", tenant=SHOP)] == ["wrong"]

        page.goto("/review?kind=run")
        skipped = page.locator("[data-key=o]").inner_text()
        with page.expect_navigation():
            page.keyboard.press("s")
        shown = page.locator("[data-key=o]").inner_text()
        page.keyboard.press("1")
        expect(page.get_by_role("status")).to_contain_text("Saved as yes")
    [label] = site.get("scores", tenant=SHOP, source="human")
    assert (label["run_id"], label["label"]) == (shown, "yes") and shown != skipped


def test_an_erasure_goes_from_a_dry_run_to_a_receipt(visit, site):
    with visit() as page:
        page.goto("/privacy")
        page.get_by_label("Of the tenant").select_option(SHOP)
        page.get_by_label("Ids, one a line").fill("user-14")
        page.get_by_role("button", name="Dry run").click()
        expect(page.get_by_role("heading", name="Erase 1 user?")).to_be_visible()
        assert len(site.get("runs", tenant=SHOP, subject="user-14")) == 1

        page.get_by_role("button", name="Erase for good").click()
        expect(page.get_by_text("The data is removed.")).to_be_visible(timeout=120_000)
        assert "user-14" not in page.url + page.content()
        page.goto("/runs?q=req-14")
        expect(page.get_by_role("heading", name="No run has this id")).to_be_visible()


def test_hostile_text_stays_text_and_no_page_is_wider_than_a_phone(visit, site):
    run, receipt = f"{HOSTILE}1", site.get("erasures", tenant=HOSTILE)[0]["id"]
    named = [f"/privacy/erasures/{receipt}"] + [
        f"{path}?{urlencode(query)}"
        for path, query in [
            ("/runs", {"profile": HOSTILE, "tenant": HOSTILE}),
            ("/compare", {"a": run, "b": f"{HOSTILE}0"}),
            ("/run", {"id": run}),
        ]
    ]

    def faults():
        wide = page.evaluate("document.documentElement.scrollWidth") > PHONE["width"]
        markup = page.locator("[data-planted], [href^='javascript:']").count()
        template = re.search(rf"(?<![\w.]){EVALUATED}(?!\w)", page.inner_text("body"))
        return [name for name, found in [("wide", wide), ("markup", markup), ("template", template)] if found]

    with visit(viewport=PHONE) as page:
        found = {}
        for address in PAGES + named:
            settle(page, address)
            found[address] = faults()
        page.keyboard.press("Home")
        for number in range(5):
            expect(page.get_by_label("Selected span").locator(".phase").first).to_be_attached()
            found[f"span {number}"] = faults()
            page.keyboard.press("j")
        expect(page.get_by_role("heading", level=1)).to_have_text(HOSTILE)
    assert {address: names for address, names in found.items() if names} == {}


def test_a_bound_viewer_is_offered_no_other_tenant_and_no_privacy_page(visit):
    with visit("viewer", color_scheme="dark") as page:
        for address in "/", "/runs", "/costs":
            settle(page, address)
            assert RIVAL not in page.content()
        expect(page.get_by_label("Pages").get_by_role("link", name="Privacy")).to_have_count(0)
        expect(page.get_by_role("combobox", name="Tenant")).to_have_count(0)
        page.get_by_label("Find by id").fill(RIVAL)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="No run has this id")).to_be_visible()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("button", name="Sign in")).to_be_visible()
