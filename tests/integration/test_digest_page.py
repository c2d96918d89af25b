"""A recipient's page, in Chromium and as a link scanner or a curious user would ask for it."""
# ruff: noqa: F811

import re
import signal

import pytest
from playwright.sync_api import expect

from filterd.learning.allowance import ALLOWANCE
from tests.support.browser import browser, faint_texts, page, press  # noqa: F401
from tests.support.composed import hostile
from tests.support.digests import (
    ANN,
    BOB,
    at_hour,
    digests_in,
    fetch,
    hold,
    recipients_of,
    run_aside,
    send_digests,
    with_digests,
)
from tests.support.mail import HAM, SPAM, gtube, made_up, values
from tests.support.smtp import CLOSE, send
from tests.support.system import eventually, need_milter

PHONE = {"width": 360, "height": 740}


@pytest.fixture
def own(trained):
    return with_digests(trained).with_console().start(env=at_hour(3))


def lessons_of(site, user):
    return [(x["label"], x["way"]) for x in site.json("lessons", "--user", user)]


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_from_the_digest_to_release_delete_and_undo(own, sink, page):
    hold(own, "Wanted", [ANN, BOB], 0.96)
    for subject in ("Junk 1", "Junk 2"):
        hold(own, subject)
    page.set_content(send_digests(own, sink)[ANN].html)
    page.get_by_role("link", name="Read").first.click()
    expect(page.get_by_role("heading")).to_have_text("Wanted")
    with page.expect_navigation():
        page.get_by_role("button", name="Release", exact=True).dblclick()
    expect(page.get_by_role("status")).to_have_text(f"Released to {ANN}: “Wanted”.")
    expect(page.get_by_role("alert")).to_have_count(0)
    page.reload()
    assert [recipients_of(delivery) for delivery in sink.deliveries] == [[ANN]]
    assert own.held()[-1]["recipients"] == [BOB]

    press(page, "Delete")
    expect(page.get_by_role("alert")).to_have_text("Tick some messages first.")
    page.get_by_label("Tick all").check()
    page.keyboard.press("Enter")
    press(page, "Delete")
    expect(page.get_by_role("heading")).to_have_text("No mail is held")
    assert lessons_of(own, ANN) == [("spam", "digest"), ("spam", "digest"), ("ham", "digest")]
    press(page, "Undo")
    expect(page.locator("tbody tr")).to_have_count(2)
    assert lessons_of(own, ANN) == [("ham", "digest")]
    page.go_back()
    expect(page.get_by_role("button", name="Undo")).to_have_count(0)
    eventually(lambda: len(own.events("restored")) == 2)
    assert [(x["user"], x["recipients"]) for x in own.events("released")] == [(ANN, ANN)]


def test_on_a_phone_all_fits_and_hostile_mail_does_nothing(own, sink, page):
    hold(own, "W" * 300, verdict="spam (forged: DMARC policy reject)")
    held_id = hold(own, data=hostile(f"http://127.0.0.1:{sink.port}")[1])
    digest = send_digests(own, sink)[ANN]
    answered, dialogs = [], []
    page.on("response", lambda response: answered.append(response.url))
    page.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))
    page.set_viewport_size(PHONE)
    page.set_content(digest.html)
    assert (fits(page), faint_texts(page), answered) == (True, [], [])
    for path in ("", f"/{held_id}", f"/{held_id}?view=text", "/gone", "x"):
        page.goto(digest.link + path)
        assert (fits(page), faint_texts(page)) == (True, [])
    page.goto(digest.link)
    expect(page.get_by_text("The sender looks forged")).to_have_count(1)
    assert page.locator("td input").first.bounding_box()["width"] >= 24
    assert dialogs == []
    assert all(url.startswith(f"http://127.0.0.1:{own.digest_port}/held/") for url in answered)


def test_a_failed_release_keeps_the_ticks_and_tells_nothing_of_the_site(own, sink, page):
    for subject in ("One", "Two"):
        hold(own, subject, [ANN, BOB])
    page.goto(send_digests(own, sink)[ANN].link)
    page.get_by_label("Tick all").check()
    for script in ({"greeting": CLOSE}, {"RCPT": f"550 {BOB} is full"}, {".": CLOSE}):
        sink.script = script
        press(page, "Release")
        expect(page.get_by_role("alert")).to_contain_text("“Two” ")
        expect(page.get_by_role("alert")).not_to_contain_text(re.compile(f"{BOB}|127.0.0.1"))
        expect(page.locator("td input:checked")).to_have_count(2)
    assert lessons_of(own, ANN) == []
    sink.script = {}
    press(page, "Release")
    expect(page.get_by_role("alert")).to_contain_text("“Two” may have been delivered already")
    expect(page.get_by_role("status")).to_contain_text("“One”")


def test_a_link_opens_nobody_elses_mail_and_opening_changes_nothing(own, sink):
    shared = hold(own, to=[ANN, BOB], data=gtube(headers=f"To: {BOB}\nCc: {BOB}\n"))
    private = hold(own, "Private", [BOB])
    sink.script = {"RCPT": f"550 no {BOB}"}
    run_aside(own, "quarantine", "release", shared, "--to", BOB)
    sink.script = {}
    digests, before = send_digests(own, sink), own.held()
    link = digests[ANN].link
    for path in ("", f"/{shared}", f"/{shared}/preview", f"/{shared}?view=source&action=release"):
        assert fetch(link + path, "HEAD")[0] == 200
        status, text = fetch(link + path)
        assert (status, BOB in text, "Private" in text) == (200, False, False)
    assert fetch(f"{link}/{private}") == fetch(f"{link}/000000000000")
    assert [fetch(f"{link}/{x}")[0] for x in (private, f"{private}/preview", "%00")] == [404] * 3
    for action in ("release", "delete", "allow"):
        for _, text in (
            fetch(link, action=action, id=[private, "\0"], to=BOB),
            fetch(f"{link}/{private}", action=action),
        ):
            assert ('role="alert"' in text, "Private" in text) == (True, False)
    assert (own.held(), sink.deliveries, lessons_of(own, ANN)) == (before, [], [])

    text = fetch(digests[BOB].link, action="delete", id=private)[1]
    notice = re.search('name="notice" value="(.*?)"', text)[1]
    assert "Private" not in fetch(f"{link}?notice={notice}")[1]
    assert "Too late" in fetch(link, action="undo", notice=notice)[1]
    assert len(own.held()) == 1


def test_an_undo_leaves_another_users_equal_lesson(own, sink):
    held_id = hold(own, to=[ANN, BOB], data=SPAM)
    digests = send_digests(own, sink)
    texts = [fetch(digests[name].link, action="delete", id=held_id)[1] for name in (ANN, BOB)]
    notice = re.search('name="notice" value="(.*?)"', texts[0])[1]
    assert "Restored: 1" in fetch(digests[ANN].link, action="undo", notice=notice)[1]
    assert [held["recipients"] for held in own.held()] == [[ANN]]
    assert (lessons_of(own, ANN), lessons_of(own, BOB)) == ([], [("spam", "digest")])


def test_altered_revoked_and_expired_links_open_nothing(own, sink):
    held_id = hold(own, "Private", [ANN, BOB])
    digests = send_digests(own, sink)
    base, _, token = digests[ANN].link.rpartition("/")
    name, signature, issued = token.split(".")
    bobs_name = digests[BOB].link.rpartition("/")[2].split(".")[0]
    own.run("digest", "--revoke", BOB.upper())
    altered = f"{bobs_name}.{signature}.{issued}", f"{token}0", f"{name}..{issued}", name, "a.%ff.b"
    for link in (digests[BOB].link, *(f"{base}/{x}" for x in altered)):
        for status, text in (fetch(link), fetch(link, action="delete", id=held_id)):
            assert (status, "Private" in text) == (403, False)
    assert own.held()[0]["recipients"] == [ANN, BOB]
    assert fetch(digests[ANN].link + "/")[0] == 200
    assert fetch(digests[ANN].link, id="x" * 20_000)[0] == 413
    own.configure({"quarantine.keep_days": 1e-6}).process.send_signal(signal.SIGHUP)
    eventually(lambda: "link has expired" in fetch(digests[ANN].link)[1])


def test_its_listener_has_none_of_the_console(own):
    for path in ("/", "/login", "/messages", "/api/v1/messages", "/metrics", "/healthz", "/held"):
        assert fetch(f"http://127.0.0.1:{own.digest_port}{path}")[0] == 404


def test_it_can_live_under_a_path(trained, sink, page):
    site = with_digests(trained, "/spam/").start(env=at_hour(3))
    for number in range(52):
        hold(site, f"Number {number}")
    link = send_digests(site, sink)[ANN].link
    assert fetch(link.replace("/spam/", "/"))[0] == 200
    page.goto(link)
    page.get_by_role("link", name="Next").click()
    page.get_by_role("link", name="Number 0").click()
    press(page, "Release")
    assert page.url.startswith(f"{link}?page=2")
    page.get_by_label("Tick all").check()  # which shows that the script was found
    expect(page.locator("td input:checked")).to_have_count(1)


def test_releases_are_lessons_under_the_users_allowance(own, sink):
    address = "ann+shop@example.test"
    spam = [made_up("spam", 9000 + number) for number in range(2 * ALLOWANCE)]
    ids = [hold(own, to=[address], data=data) for data in spam]
    before = own.lessons()
    fetch(send_digests(own, sink)[address].link, action="release", id=ids)
    assert len(sink.deliveries) == len(ids)
    assert len(own.json("lessons", "--user", ANN, "--waiting")) == len(ids)
    assert own.lessons() == before


def test_always_allow_counts_for_one_recipient_and_an_authenticated_sender(trained, sink, page):
    site = with_digests(trained).configure({"allow.authserv_ids": ["mx.example.test"]})
    site.start(env=at_hour(3))
    proof = "Authentication-Results: mx.example.test; dmarc=pass header.from=example.org\n"

    def arrive(number, headers=proof, to=(ANN, BOB)):
        reply = send(site.port, made_up("spam", number, headers), to=[f"<{x}>" for x in to])
        return reply.rpartition(" ")[2]

    plain, allowed, unproven = arrive(9001), arrive(9002), arrive(9003, "")
    link = send_digests(site, sink)[ANN].link
    assert "nothing proves" in fetch(f"{link}/{unproven}")[1]
    assert "nothing was done" in fetch(f"{link}/{unproven}", action="allow")[1]
    fetch(f"{link}/{plain}", action="release")
    arrive(9004)
    assert len(sink.deliveries) == 1

    page.set_viewport_size(PHONE)
    page.goto(f"{link}/{allowed}")
    assert fits(page)
    press(page, "Release and always allow this sender")
    expect(page.get_by_role("status")).to_contain_text("will be delivered to you")
    arrive(9005)
    arrive(9006, "")
    assert [recipients_of(delivery) for delivery in sink.deliveries] == [[ANN]] * 3
    assert values(sink.deliveries[-1].data, "X-Spam-Flag") == []
    assert [held["recipients"] for held in site.held()[:2]] == [[ANN, BOB], [BOB]]
    site.run("backup", site.folder / "backup")
    site.run("forget", "--user", ANN)
    arrive(9007)
    assert len(sink.deliveries) == 3
    site.run("restore", "--replace", site.folder / "backup")
    eventually(lambda: arrive(9008, to=[ANN]) and len(sink.deliveries) == 4)


def test_only_the_administrator_releases_a_blocked_attachment(trained, sink):
    site = with_digests(trained).configure({"block.attachments": ["exe"]}).start(env=at_hour(3))
    data = b'Content-Disposition: attachment; filename="run.exe"\r\n' + HAM
    held_id = send(site.port, data, to=[f"<{ANN}>"]).rpartition(" ")[2]
    link = send_digests(site, sink)[ANN].link
    assert 'value="release"' not in fetch(f"{link}/{held_id}")[1]
    assert "ask your mail administrator" in fetch(link, action="release", id=held_id)[1]
    assert (len(site.held()), sink.deliveries) == (1, [])


def test_with_the_database_down_the_page_says_only_that(postgres, site, sink):
    with_digests(site).configure({"database.url": postgres.new_url()}).start(env=at_hour(3))
    hold(site)
    link = send_digests(site, sink)[ANN].link
    postgres.stop()
    try:
        status, text = fetch(link)
    finally:
        postgres.start()
    assert (status, "Try again later" in text, "postgres" in text.lower()) == (503, True, False)
    assert fetch(link)[0] == 200


@pytest.mark.parametrize("setup", ["before-queue", "after-queue", "milter"])
def test_an_aliases_mail_is_released_through_postfix_and_postgresql(
    site, postgres, postfix, mailboxes, sink, page, setup
):
    alias, members = "sales@example.test", [ANN, BOB]
    postfix.add(main=f"virtual_alias_maps = inline:{{ {{{alias} = {ANN} {BOB}}} }}")
    with_digests(site).configure({"database.url": postgres.new_url()})
    if setup == "milter":
        need_milter()
        postfix.apply(setup)
        site.configure({"proxy.listen": None, "proxy.relay": None})
        site.configure({"milter.listen": postfix.milter_socket})
        site.configure({"quarantine.relay": f"127.0.0.1:{postfix.return_port}"})
    else:
        postfix.apply(setup, site.port)
        site.configure({"proxy.relay": f"127.0.0.1:{postfix.return_port}"})
    postfix.start()
    site.run("train", *mailboxes)
    site.start(env=at_hour(3))
    assert send(postfix.port, SPAM, to=[f"<{alias}>", "<cy@other.test>"]).startswith("250")
    eventually(site.held)

    assert run_aside(site, "digest").out == "Sent 1 digest.\n"
    sink.wait()
    (digest,) = digests_in(sink)
    assert (sorted(digest.to), values(digest.data, "X-Spam-Flag")) == (members, [])
    assert "never learned" in site.run("train", "--spam", "-", stdin=digest.data)
    page.goto(digest.link)
    page.get_by_label("Tick all").check()
    press(page, "Release")
    released = sink.wait(2)[1]
    assert (sorted(recipients_of(released)), released.data.endswith(SPAM)) == (members, True)
    assert values(released.data, "X-Spam-Flag") == []
    assert [held["recipients"] for held in site.held()] == [["cy@other.test"]]
    assert [x["user"] for x in site.json("lessons", "--user", alias)] == [alias]
