"""The operator's stories in Chromium, under a strict Content-Security-Policy."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright
from pytest_django.live_server_helper import LiveServer

from tests.admin.stories import (
    EVERYTHING,
    INBOX,
    PARCELS,
    misaddressed,
    page_of,
    parcel,
    staff,
    states,
)
from tests.apps.console.models import Parcel
from tests.support.binaries import chromium
from tests.support.runs import fresh
from workflows.testing import advance, drain

pytestmark = [pytest.mark.browser, pytest.mark.django_db(transaction=True)]
QUIET = ("background-networking", "component-update", "gpu", "quic", "sync")
PATIENCE = 60_000


@pytest.fixture(scope="module")
def browser():
    program = chromium()
    # Playwright keeps an event loop in this thread, which Django would take for async code.
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")
        expect.set_options(timeout=PATIENCE)
        flags = ["--no-first-run", *(f"--disable-{name}" for name in QUIET)]
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def server(transactional_db, settings):
    """Not the session's `live_server`, which has loaded its middleware for good."""
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "tests.admin.policy.strict"]
    started = LiveServer("127.0.0.1")
    yield started
    started.stop()


@pytest.fixture
def operator(server, browser):
    """`operator("ann", *permissions)` gives a page on which that new user has signed in."""
    contexts, complaints = [], []

    def note(message):
        if "Content Security Policy" in message.text:
            complaints.append(message.text)

    def operator(name, *codenames):
        staff(name, *codenames)
        contexts.append(browser.new_context(base_url=server.url))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE)
        page.on("console", note)
        page.on("pageerror", complaints.append)
        assert "'none'" in page.goto("/admin/").headers["content-security-policy"]
        page.get_by_label("Username").fill(name)
        page.get_by_label("Password").fill("secret")
        press(page, "Log in")
        page.wait_for_url("**/admin/")
        return page

    yield operator
    for context in contexts:
        context.close()
    assert complaints == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("main").get_by_role("link", name=name).first.click()


def test_find_a_group_read_its_error_retry_all_and_watch_it_empty(operator, cluster):
    misaddressed(130)
    page = operator("ann", *EVERYTHING)
    follow(page, "Failures (130)")
    page.get_by_label("Select all on this page").check()
    expect(page.locator("#wf-aim")).to_have_text("Selected: 130")
    follow(page, "No such postcode")
    page.get_by_text("Traceback", exact=True).click()
    expect(page.get_by_text("in check_address")).to_be_visible()

    Parcel.objects.update(postcode="N1")
    press(page, "Retry…")
    page.get_by_label("Reason").fill("addresses mended")
    press(page, "Retry 130 failures")
    follow(page, "Back to the failures")
    expect(page.get_by_text("0 of 130")).to_be_visible()

    cluster()
    expect(page.get_by_text("No open failures")).to_be_visible()
    expect(page.get_by_role("link", name="Failures (0)")).to_be_visible()


def test_correct_a_field_and_retry_by_keyboard(operator):
    record = parcel(postcode="1", trouble="")
    page = operator("ann", *EVERYTHING)
    page.goto(page_of(record))
    page.get_by_label("Reason", exact=True).press("Enter")
    page.get_by_role("link", name="Correct a field").press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.type("E2")
    expect(page.get_by_role("button", name="Retry", exact=True)).to_be_disabled()
    assert states() == ["failed"]
    page.get_by_label("Reason for saving").fill("a typo")
    page.keyboard.press("Enter")
    expect(page.get_by_text("is being retried")).to_be_visible()
    drain()
    page.reload()
    expect(page.locator(".wf-current")).to_have_attribute("data-state", "held")
    expect(page.locator("#wf-timeline")).to_contain_text("ann: a typo")
    assert fresh(record).postcode == "E2"


def test_abandon_with_a_reason(operator):
    record = parcel()
    page = operator("ann", *EVERYTHING)
    page.goto(page_of(record))
    follow(page, "Abandon")
    expect(page.get_by_text("book, by cancel_booking")).to_be_visible()
    page.get_by_label("Reason").fill("the customer cancelled")
    press(page, "Abandon")
    expect(page.locator("#wf-timeline")).to_contain_text("ann: the customer cancelled")
    drain()
    assert (states(), fresh(record).label) == (["abandoned"], "cancelled")


def test_of_two_operators_on_one_record_the_second_is_told(operator):
    record = parcel(postcode="1")
    ann, bob = operator("ann", *EVERYTHING), operator("bob", *EVERYTHING)
    for page in (ann, bob):
        page.goto(page_of(record))
    follow(bob, "Abandon")
    bob.get_by_label("Reason").fill("hopeless")
    press(ann, "Retry")
    expect(ann.get_by_text("Retry: done")).to_be_visible()
    press(bob, "Abandon")
    expect(bob.locator(".messagelist")).to_contain_text(re.compile("Nothing was done.*was ann"))
    assert states() == ["check_address"]


def test_a_viewer_reads_every_page_on_a_narrow_screen_and_has_no_buttons(operator):
    record = parcel(trouble="<script>alert(1)</script>" + "x" * 300)
    advance(600)
    page = operator("vic", "view_parcel")
    page.set_viewport_size({"width": 380, "height": 700})
    rest = ("", "?view=records", "batches/", "overview/", "overview/console.parcel/")
    for url in (*(INBOX + one for one in rest), PARCELS, page_of(record)):
        assert page.goto(url).ok
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 380, url
        assert not page.locator(".wf-button", has_text=re.compile("Retry|Abandon|Pause")).count()
    expect(page.locator(".wf-message")).to_contain_text("<script>alert(1)</script>")
