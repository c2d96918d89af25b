"""Users' reports in the console, the API and the metrics."""

import pytest
from playwright.sync_api import expect

from tests.learning.test_user_reports import BOB, EVE, mail, report, states
from tests.support.browser import browser, log_in, page  # noqa: F401
from tests.support.mail import message


@pytest.fixture
def console(trained):
    report(trained, BOB, "spam", [message(subject="<img src=x onerror=alert(1)>")])
    report(trained, EVE, "spam", mail("ham", 1000, 60))
    return trained.with_console().start()


def test_the_api_lists_approves_drops_and_undoes(console):
    assert b"filterd_waiting_reports 60.0" in console.http("/metrics").body
    assert console.api("/status")["waiting"]["users"] == {EVE: 60}
    found = console.api(f"/lessons?user={EVE}&since=1h&waiting=1&limit=2")
    assert found == {"lessons": console.json("lessons")[:2], "total": 60}
    ids = [lesson["id"] for lesson in found["lessons"]]
    assert console.api("/lessons", {"action": "approve", "ids": ids}) == {"approved": 2}
    assert console.api("/lessons", {"action": "undo", "ids": []})["forgotten"] == 0
    for bad in (
        b'{"action":"undo"}',
        b'{"action":"undo","user":""}',
        b'{"action":"drop","ids":[1]}',
    ):
        assert console.http("/api/v1/lessons", bad).status == 400
    assert console.api("/lessons", {"action": "drop", "user": EVE})["dropped"] == 58
    assert console.api("/lessons", {"action": "undo", "user": EVE, "since": "1d"})["forgotten"] == 2
    assert b"filterd_waiting_reports 0.0" in console.http("/metrics").body
    assert console.lessons() == {"ham": 120, "spam": 121}


def test_from_the_overview_to_undoing_a_user(console, page):  # noqa: F811
    def press(name):
        page.get_by_role("button", name=name, exact=True).first.click()

    log_in(page, console)
    page.get_by_role("link", name=f"60 reports from {EVE}").click()
    page.get_by_label("User").fill(EVE)
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Older").click()
    page.get_by_role("button", name="Approve", exact=True).first.dblclick()
    expect(page.get_by_role("status")).to_contain_text("Approved: “")
    page.reload()
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.get_by_text("Page 2 of 2")).to_be_visible()
    expect(page.get_by_label("User")).to_have_value(EVE)

    press("Drop all waiting")
    expect(page.get_by_role("heading", name=f"Drop 59 waiting reports of {EVE}?")).to_be_visible()
    assert len(states(console, EVE)) == 60
    press("Yes, drop them")
    expect(page.get_by_role("status")).to_have_text("Dropped: 59.")

    page.get_by_text("Only waiting").click()
    press("Search")
    press("Undo all")
    press("Yes, undo them")
    expect(page.get_by_text("No lesson matches")).to_be_visible()

    page.get_by_role("link", name="Lessons").click()
    expect(page.get_by_text("<img src=x onerror=alert(1)>")).to_be_visible()
    press("Undo")
    expect(page.get_by_role("status")).to_have_text("Undone: “<img src=x onerror=alert(1)>”.")
    assert console.lessons() == {"ham": 120, "spam": 120}
