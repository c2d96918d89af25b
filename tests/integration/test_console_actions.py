"""Acting on held mail in Chromium, under `serve`. The tests share one daemon."""
# ruff: noqa: F811

import os
import re
import select
import shutil
import socket
from datetime import datetime, timedelta, timezone
from itertools import count

import pytest
from playwright.sync_api import expect

from filterd.store.tallies import this_hour
from tests.integration.test_quarantine import LateAcceptance
from tests.support.browser import browser, faint_texts, log_in, page, press, search  # noqa: F401
from tests.support.composed import hostile
from tests.support.mail import HAM, SPAM, gtube, made_up
from tests.support.site import Site
from tests.support.smtp import CLOSE, HANG, Client, Sink, send
from tests.support.system import eventually, open_folder

THREE = ["<a@x.test>", "<b@x.test>", "<c@x.test>"]
ZONE = timezone(timedelta(hours=13))
_numbers = count()


@pytest.fixture(scope="module")
def daemon(trained_state):
    with open_folder() as folder, Sink() as sink:
        site = Site(folder, sink.port).with_console()
        shutil.copytree(trained_state, site.state)
        site.configure({"thresholds.quarantine": 0.97, "block.senders": ["held.test"]})
        site.configure({"proxy.relay_timeout": 3}).start(env=os.environ | {"TZ": "TEST-13"})
        yield site, sink
        site.kill()


@pytest.fixture
def site(daemon):
    daemon[0].api("/messages", method="DELETE")
    return daemon[0]


@pytest.fixture
def sink(daemon):
    daemon[1].script, daemon[1].deliveries = {}, []
    return daemon[1]


def hold(site, *subjects, to=THREE[:1]):
    """Return the address of the last one's page."""
    with Client(site.port) as client:
        for subject in subjects:
            reply = client.send(
                gtube(next(_numbers), subject=subject), sender="<s@held.test>", to=to
            )
    return f"/messages/{reply.rpartition(' ')[2]}"


def ticked(page):
    boxes = page.locator("td input:checked, dd input:checked")
    return boxes.evaluate_all("boxes => boxes.map(box => box.ariaLabel ?? box.value)")


def recipients(sink):
    return [[line[8:] for line in delivery.commands[1:]] for delivery in sink.deliveries]


def test_login_keeps_the_link_and_logout_ends_the_session(site, page):
    address = hold(site, "Wanted") + "?view=headers"
    page.goto(address)
    page.get_by_label("The secret").fill("wrong")
    press(page, "Log in")
    page.get_by_label("The secret").fill(site.secret)
    press(page, "Log in")
    expect(page).to_have_url(address)
    for elsewhere in ("//other.test/", "/%5Cother.test/", "http://other.test/", "/%09/other.test"):
        assert (
            page.request.get(f"/login?next={elsewhere}", max_redirects=0).headers["location"] == "/"
        )

    cookie = "{name}={value}".format(**page.context.cookies()[0])
    assert site.http("/api/v1/messages", token=None, Cookie=cookie).status == 200
    press(page, "Log out")
    assert site.http("/api/v1/messages", token=None, Cookie=cookie).status == 401


def test_from_login_to_release_by_keyboard(site, page, sink):
    data = made_up("spam", 77)
    send(site.port, data, to=THREE[:2])
    log_in(page, site)

    def press_on(name, key="Enter"):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate(
                "document.activeElement.value || document.activeElement.innerText"
            ).startswith(name):
                page.keyboard.press(key)
                return
        raise AssertionError(f"the Tab key never reaches {name}")

    press_on("Quarantine")
    page.wait_for_url("**/messages")
    press_on(site.held()[0]["subject"])
    expect(page.locator(".words mark.spam3").first).to_be_visible()
    expect(page.get_by_text("naive-bayes")).to_be_visible()
    press_on("b@x.test", "Space")
    press_on("release")
    expect(page.get_by_role("status")).to_have_text(
        "Released only to a@x.test, and learned as ham. It stays for b@x.test."
    )
    assert (recipients(sink), ticked(page)) == ([THREE[:1]], [])
    assert site.score(data)["verdict"] == "ham"


def test_enter_on_a_checkbox_does_nothing(site, page, sink):
    address, posts = hold(site, "One", "Two", to=THREE), []
    log_in(page, site, "/messages")
    page.on("request", lambda request: posts.append(request.method == "POST"))
    page.get_by_text("Tick all").click()
    for label in ("Tick all", "Tick One"):
        page.get_by_label(label).press("Enter")
    assert ticked(page) == ["Tick Two", "Tick One"]
    page.goto(address)
    page.get_by_label("b@x.test").press("Enter")
    page.goto("/messages")
    assert (any(posts), sink.deliveries, len(site.held())) == (False, [], 2)


@pytest.mark.parametrize("has_scripts", [True, False])
def test_recipients_stay_unticked_through_a_failure(site, browser, sink, has_scripts):
    base = f"http://127.0.0.1:{site.web_port}"
    with browser.new_context(base_url=base, java_script_enabled=has_scripts) as context:
        page = context.new_page()
        log_in(page, site, hold(site, "Offer", to=THREE))
        for name in ("a@x.test", "c@x.test"):
            page.locator("label", has_text=name).click()
        sink.script = {"greeting": CLOSE}
        press(page, "Release")
        expect(page.get_by_role("alert")).to_contain_text("“Offer” stays in quarantine: next hop")
        press(page, "Spam")
        if has_scripts:
            page.get_by_role("link", name="Headers").click()
            page.wait_for_url("**view=headers")
        sink.script = {}
        press(page, "Release")
    assert recipients(sink) == [["<b@x.test>"]]


def test_delete_heeds_the_ticks_and_can_be_undone(site, page):
    address = hold(site, "Offer", to=THREE)
    log_in(page, site, address)
    page.get_by_label("b@x.test").uncheck()
    press(page, "Delete")
    expect(page.get_by_role("status")).to_have_text(
        "Deleted only for a@x.test, c@x.test. It stays for b@x.test."
    )
    assert site.held()[0]["recipients"] == ["b@x.test"]
    press(page, "Undo")
    page.get_by_label("b@x.test").check()
    press(page, "Delete")
    expect(page.get_by_role("status")).to_have_text("Deleted: “Offer”.")
    assert (site.held(), site.http(f"/api/v1{address}/raw").status) == ([], 404)
    press(page, "Undo")
    expect(page.get_by_role("status")).to_have_text("Restored: 1 message.")
    assert sorted(site.held()[0]["recipients"]) == ["a@x.test", "b@x.test", "c@x.test"]
    page.go_back()
    expect(page.get_by_role("button", name="Undo")).to_have_count(0)

    page.goto(address)
    site.api(address, method="DELETE")
    press(page, "Spam")
    expect(page.get_by_role("alert")).to_have_text("That message was already released or deleted.")
    page.go_back()
    expect(page.get_by_role("heading", name="No longer held")).to_be_visible()


def test_a_bulk_action_tells_what_was_done_and_what_stays(site, page, sink):
    hold(site, "Refused", to=["<full@x.test>"])
    gone = hold(site, "First", "Second", "Gone")
    log_in(page, site, "/messages")
    site.api(gone, method="DELETE")
    sink.script = {"RCPT TO:<full": "552 5.2.2 <b>Full</b>"}
    page.get_by_label("Tick all").check()
    press(page, "Release")
    expect(page.get_by_role("status")).to_have_text(
        "Released and learned as ham: 2 messages, “Second”, “First”."
    )
    expect(page.get_by_role("alert").locator("p")).to_have_text(
        [
            "“Refused” stays in quarantine: full@x.test: 552 5.2.2 <b>Full</b>",
            "Already released or deleted: 1 message.",
        ]
    )
    assert ticked(page) == ["Tick Refused"]


def test_a_bulk_release_stops_at_the_first_timeout(site, page, sink):
    hold(site, "One", "Two", "Three")
    log_in(page, site, "/messages")
    sink.script = {"greeting": HANG}
    page.get_by_label("Tick all").check()
    press(page, "Release")
    expect(page.get_by_role("alert").locator("p")).to_have_text(
        [re.compile("“Three” stays.*silent"), "Not tried after that, and still held: “Two”, “One”."]
    )
    assert [bool(held["refusal"]) for held in site.held()] == [True, False, False]
    assert len(ticked(page)) == 3


def test_a_double_click_acts_once_and_shows_no_error(site, page, sink):
    hold(site, "One", "Two")
    log_in(page, site, "/messages")
    page.get_by_label("Tick all").check()
    # The next hop answers only once the second click has sent the form again.
    sink.script, posts = {".": (acceptance := LateAcceptance())}, count(1)
    page.on("request", lambda x: x.method == "POST" and next(posts) == 2 and acceptance.go.set())
    page.get_by_role("button", name="Release").evaluate(
        "button => [0, 200].forEach(delay => setTimeout(() => button.click(), delay))"
    )
    expect(page.get_by_role("status")).to_contain_text("2 messages")
    expect(page.get_by_role("alert")).to_have_count(0)
    assert len(sink.deliveries) == 2


def test_actions_keep_the_search_and_page_and_rows_show_what_was_taught(site, page):
    hold(site, "Other", *(f"Offer {number}" for number in range(53)))
    log_in(page, site, "/messages")
    search(page, "offer")
    page.get_by_role("link", name="Older").click()
    page.get_by_label("Tick Offer 0").check()
    press(page, "Spam")
    expect(page.get_by_role("row", name="Offer 0")).to_contain_text("taught as spam")
    page.get_by_role("link", name="Offer 1").click()
    page.get_by_role("link", name="Source").click()
    press(page, "Ham")
    expect(page.get_by_role("link", name="Source")).to_have_attribute("aria-current", "true")
    press(page, "Delete")
    expect(page.locator("tbody a")).to_have_text(["Offer 2", "Offer 0"])

    hold(site, "Offer that came later")
    page.get_by_text("Delete all 52 messages found…").click()
    press(page, "Yes, delete all 52 messages found")
    assert [held["subject"] for held in site.held()] == ["Offer that came later", "Other"]
    press(page, "Undo")
    assert len(site.held()) == 54


def upload(page, name, data):
    file = {"name": name, "mimeType": "message/rfc822", "buffer": data}
    page.get_by_label("message file").set_input_files(file)


def test_what_was_scored_last_is_taught_and_only_once(site, page):
    uploaded = made_up("ham", 78)
    log_in(page, site, "/try")
    page.get_by_label("Paste").fill(SPAM.decode())
    press(page, "Score")
    expect(page.locator(".badge")).to_contain_text(f"spam {site.score(SPAM)['indicator']:.4f}")
    upload(page, "a.eml", uploaded)
    press(page, "Score")
    expect(page.get_by_text("act on a.eml")).to_be_visible()
    before = len(site.events("lesson"))
    press(page, "Teach as spam")
    expect(page.get_by_role("status")).to_contain_text("Learned as spam")
    assert site.json("lessons")[0]["subject"].encode() in uploaded
    page.reload()
    page.go_back()
    page.go_forward()
    assert len(site.events("lesson")) == before + 1
    page.get_by_label("Paste").fill(HAM.decode())
    press(page, "Teach as ham")
    assert site.json("lessons")[0]["subject"].encode() in HAM


def test_pasted_text_is_read_as_it_was_meant(site, page):
    log_in(page, site, "/try")
    for charset, words in (("iso-8859-1", "Grüße für Käufer"), ("koi8-r", "Привет, дорогой друг")):
        text = f"Subject: {words}\nContent-Type: text/plain; charset={charset}\n\n{words}\n"
        site.run("train", "--ham", "-", stdin=text.encode(charset))
        page.get_by_label("Paste").fill(text)
        press(page, "Teach as ham")
        expect(page.get_by_role("status")).to_contain_text("Already known")
        expect(page.locator(".words p")).to_have_text([words, words])
    for text in ("URGENT: send money", "https://example.org/win is waiting"):
        page.get_by_label("Paste").fill(text)
        press(page, "Score")
        expect(page.locator(".words")).to_have_text(text)


def test_links_look_like_links_and_lead_nowhere(site, page):
    with socket.create_server(("127.0.0.1", 0)) as beacon:
        data = hostile(f"http://127.0.0.1:{beacon.getsockname()[1]}/x")[1]
        log_in(page, site, f"/messages/{send(site.port, data, sender='<s@held.test>')[-12:]}")
        link = page.frame_locator("iframe").get_by_role("link", name="link")
        expect(link).to_have_css("text-decoration-line", "underline")
        link.click()
        expect(link).to_be_visible()
        page.get_by_role("link", name="Text", exact=True).click()
        expect(page.locator("pre.text")).to_contain_text("http://127.0.0.1")
        expect(page.locator("main a[href^=http]")).to_have_count(0)
        assert (len(page.context.pages), select.select([beacon], [], [], 0.3)[0]) == (1, [])


def test_the_overview_counts_by_local_days_and_shows_the_thresholds(site, page):
    midnight = (datetime.now(ZONE) - timedelta(10)).replace(hour=0, minute=0, second=0)
    hour = int(midnight.timestamp() // 3600)
    with site.store() as store:
        for row in ((hour - 1, 3), (hour, 5), (this_hour() - 5, 7)):
            store.database.run("INSERT INTO tallies VALUES (?, 'unsure', 10, ?)", *row)
    log_in(page, site, "/?period=month")
    chart = page.get_by_role("img", name="Verdicts over time")
    expect(chart).to_contain_text(f"{midnight - timedelta(1):%d %b}: 3 unsure")
    expect(chart).to_contain_text(f"{midnight:%d %b}: 5 unsure")
    expect(page.get_by_role("img", name="Indicators")).to_contain_text("quarantine 0.97")
    expect(page.locator("section", has_text="Thresholds").locator("dd")).to_have_text(
        ["from 0.3", "from 0.95", "from 0.97", "off"]
    )
    expect(page.get_by_text(site.json("status")[0]["training"])).to_be_visible()


def test_a_new_site_is_told_what_to_do_and_no_session_outlives_a_restart(new_site, page):
    site = new_site().with_console().start()
    log_in(page, site, f"http://127.0.0.1:{site.web_port}/")
    steps = page.locator("section", has_text="What to do next").get_by_role("listitem")
    expect(steps).to_contain_text(["filterd train", f"127.0.0.1:{site.port}"])
    site.stop()
    site.start()
    page.reload()
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()


def test_every_page_fits_a_phone_and_can_be_read(site, page, sink):
    hold(site, *(f"Offer {number}" for number in range(20)))
    send(site.port, HAM)
    address = f"/messages/{send(site.port, made_up('spam', 79), to=THREE)[-12:]}"
    record = address.replace("messages", "history")
    eventually(lambda: site.http(record).status == 200)
    page.set_viewport_size({"width": 360, "height": 700})
    log_in(page, site)
    for path in (
        "/",
        "/?period=month",
        "/history",
        record,
        "/lessons",
        "/try",
        address,
        "/messages",
    ):
        assert page.goto(path).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        assert faint_texts(page) == [], path
        for box in page.get_by_role("checkbox").all()[:3]:
            assert box.bounding_box()["width"] >= 24, path
    for name in ("Tick Offer 19", "Tick Offer 0"):
        page.get_by_label(name, exact=True).locator("..").click(position={"x": 2, "y": 2})
        expect(page.get_by_role("button", name="Release")).to_be_in_viewport()
    assert ticked(page) == ["Tick Offer 19", "Tick Offer 0"]
