"""The history, from the daemon to the command, the API and the pages."""

import json
import math
import re
import signal
import time

import pytest
from playwright.sync_api import expect

from filterd.learning.from_history import lesson_from
from filterd.learning.lesson import Lesson
from filterd.web import history as history_routes
from tests.support.browser import browser, log_in, page  # noqa: F401
from tests.support.mail import HAM, SPAM, gtube, made_up, message, values
from tests.support.smtp import Client, send
from tests.support.system import eventually

REJECTING = {"thresholds.reject": 0.95, "proxy.placement": "before-queue"}


@pytest.fixture
def taught(stored, mailboxes):
    stored.run("train", *mailboxes)
    return stored


def recorded(site, count):
    eventually(lambda: len(site.json("history")) == count)
    return site.json("history")


def later(site, message_id):
    events = site.json("history", message_id)[0]["later"]
    return [(event["event"], event["user"], event["detail"]) for event in events]


def test_mail_is_found_by_the_id_in_its_header_and_saved_at_shutdown(taught, sink):
    taught.start()
    sink.script["."] = "250 2.0.0 Ok: queued as 9C1D2E"
    with Client(taught.port) as client:
        client.say("XFORWARD ADDR=192.0.2.7 IDENT=4F2A81")
        to = ("<ann@example.test>", "<bob@example.test>")
        client.send(b"x-spam-indicator-ID: 000000000000\r\n" + HAM, to=to)
    taught.stop()
    (logged,) = taught.events("message")
    assert logged["recipients"] == "ann@example.test,bob@example.test"
    (found,) = taught.json("history", logged["id"])
    assert found | {"received": 0, "size": 0, "indicator": 0} == {
        "id": logged["id"],
        "received": 0,
        "size": 0,
        "indicator": 0,
        "client": "192.0.2.7",
        "sender": "team@example.org",
        "recipients": ["ann@example.test", "bob@example.test"],
        "from": "team@example.org",
        "subject": values(HAM, "Subject")[0],
        "queue_id": "4F2A81",
        "message_id": "<9001@example.org>",
        "verdict": "ham",
        "action": "deliver",
        "reply": sink.script["."],
        "other_copies": [],
        "own_verdicts": {},
        "evidence": [],
        "checks": [],
        "later": [],
        "can_teach": False,
    }
    for word in ("4f2a81", "9C1D2E", "192.0.2.7", "bob@example.test", "<9001@example.org>"):
        assert taught.json("history", word, "--since", "1h") == [found]
    assert "keeps no text" in taught.attempt("history", found["id"], "--teach", "spam").err
    assert "has no message 0123" in taught.attempt("history", "0123", "--teach", "spam").err


def test_the_header_has_the_id_and_no_text_of_ham_is_stored(trained, sink):
    send(trained.start().port, b"x-spam-indicator-ID: 0\r\n" + HAM + b"zebracrossing\r\n")
    trained.stop()
    (found,) = trained.json("history")
    assert values(sink.deliveries[0].data, "X-Spam-Indicator-Id") == [found["id"]]
    with trained.store() as store:
        assert store.database.query("SELECT * FROM history_excerpts") == []
        assert "zebracrossing" not in str(store.database.query("SELECT * FROM history"))


def test_a_rejection_keeps_its_evidence_and_can_be_taught(taught):
    reply = send(taught.configure(REJECTING).start().port, SPAM)
    rejected = re.fullmatch(r"550 5.7.1 .* quote id (\w+)", reply)[1]
    (before,) = recorded(taught, 1)
    assert (before["id"], before["action"], before["reply"]) == (rejected, "reject", reply)
    total = sum(clue["pull"] for clue in before["evidence"] if clue["place"] == "view")
    assert 1 / (1 + math.exp(-total)) == pytest.approx(before["indicator"], abs=1e-4)
    words = [clue["text"] for clue in before["evidence"] if clue["place"] == "text"]
    assert words
    assert all(word.encode() in SPAM for word in words)

    assert taught.run("history", rejected, "--teach", "ham") == f"Learned {rejected} as ham.\n"
    assert taught.score(SPAM)["verdict"] == "ham"
    assert taught.json("history")[0]["evidence"] == before["evidence"]
    assert later(taught, rejected) == [("taught", "", "as ham (history)")]
    shown = taught.run("history", rejected)
    assert "taught as ham" in shown
    assert words[0] in shown


def test_its_lesson_is_that_of_the_copy_in_a_mailbox(trained, sink, postfix):
    postfix.apply("before-queue", trained.port).start()
    trained.configure({"proxy.relay": f"127.0.0.1:{postfix.return_port}"}).start()
    send(postfix.port, SPAM)
    copy = b"Return-Path: <team@example.org>\n" + sink.wait()[0].data.replace(b"\r\n", b"\n")
    (found,) = recorded(trained, 1)
    with trained.store() as store:
        ours, theirs = lesson_from(store.history, found["id"], "ham"), Lesson.of("ham", copy, "")
    assert (ours.identity, ours.excerpt) == (theirs.identity, theirs.excerpt)
    assert trained.json("history", found["reply"].split()[-1]) == [found]


def test_the_milter_names_the_id_and_keeps_the_queue_id(trained, sink, postfix):
    pytest.importorskip("milter")
    postfix.apply("milter", trained.port).start()
    trained.configure(REJECTING | {"milter.listen": postfix.milter_socket, "milter.mode": "0666"})
    trained.start()
    accepted = send(postfix.port, b"X-Spam-Indicator-Id: 0\r\n" + HAM)
    refused = send(postfix.port, gtube())
    spam, ham = recorded(trained, 2)
    assert refused.endswith(spam["id"])
    assert accepted.endswith(ham["queue_id"])
    assert values(sink.wait()[0].data, "X-Spam-Indicator-Id") == [ham["id"]]


def test_what_became_of_a_message_and_who_did_it(taught, sink, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "admin")
    taught.with_console().configure({"thresholds.quarantine": 0.95}).start()
    ids = [send(taught.port, made_up("spam", 9000 + n)).split()[-1] for n in range(3)]
    taught.run("quarantine", "delete", ids[0])  # perhaps before its entry is written
    send(taught.port, HAM)
    taught.run("train", "--user", "ann@example.test", "--spam", "-", stdin=sink.deliveries[0].data)
    taught.api(f"/messages/{ids[1]}/release", b"")
    with taught.store() as store:
        list(store.quarantine.expire(time.time()))
    ham = recorded(taught, 4)[0]["id"]
    assert later(taught, ids[0]) == [("deleted", "admin", "")]
    assert later(taught, ids[1]) == [
        ("released", "the console", "to inbox@example.test"),
        ("taught", "", "as ham (release)"),
    ]
    assert later(taught, ids[2]) == [("expired", "", "")]
    assert later(taught, ham) == [("taught", "ann@example.test", "as spam (train)")]


def test_mail_flows_while_the_database_is_down_and_is_recorded_after(trained, postgres, mailboxes):
    trained.configure({"database.url": postgres.new_url()}).run("train", *mailboxes)
    trained.start()
    postgres.stop()
    try:
        assert [send(trained.port, data)[:3] for data in (HAM, SPAM)] == ["250", "250"]
        eventually(lambda: trained.events("history-waiting"))
    finally:
        postgres.start()
    assert [found["can_teach"] for found in recorded(trained, 2)] == [True, False]
    postgres.stop()
    try:
        send(trained.port, HAM)
        assert trained.stop() == 0
    finally:
        postgres.start()
    assert trained.events("history-lost") == [{"messages": "1"}]


def test_keep_days_0_keeps_none_and_erases_what_there_was(trained):
    send(trained.start().port, SPAM)
    recorded(trained, 1)
    trained.configure({"history.keep_days": 0}).process.send_signal(signal.SIGHUP)
    recorded(trained, 0)
    send(trained.port, SPAM)
    trained.stop()
    assert trained.attempt("history")[1:] == (
        "",
        "filterd: no history is kept, because history.keep_days is 0\n",
    )


@pytest.mark.parametrize(
    ("module", "name"),
    [("filterd.pipeline.scorer", "read_excerpt"), ("filterd.pipeline.history_writer", "identity")],
)
def test_a_fault_costs_neither_the_mail_nor_its_entry(trained, module, name):
    assert send(trained.start_broken(module, name).port, gtube(subject="Kept")).startswith("250")
    assert [(x["subject"], x["can_teach"]) for x in recorded(trained, 1)] == [("Kept", False)]


def test_a_backup_carries_it_and_a_restore_keeps_both(trained, new_stored):
    send(trained.start().port, SPAM)
    (old,) = recorded(trained, 1)
    trained.run("backup", trained.folder / "backup")
    other = new_stored().start()
    send(other.port, HAM)
    (new,) = recorded(other, 1)
    for _ in range(2):
        other.run("restore", "--replace", trained.folder / "backup")
    assert other.json("history", "example.org") == [new, old]


def test_the_api(trained):
    trained.with_console().start()
    for data in (SPAM, HAM, HAM):
        send(trained.port, data)
    everything = recorded(trained, 3)
    first = trained.api("/history?limit=2&since=1d&q=example.org")
    rest = trained.api(f"/history?limit=2&before={first['next']}")
    assert (first["messages"] + rest["messages"], rest["next"]) == (everything, None)
    path = f"/history/{everything[-1]['id']}"
    assert trained.api(path) == everything[-1]
    assert trained.api(f"{path}/train?label=ham", b"")["after"]["verdict"] == "ham"
    for query, status in {"/0": 404, "?since=x": 400, "?before=x": 400, "?q=%00": 400}.items():
        response = trained.http(f"/api/v1/history{query}")
        assert (response.status, list(json.loads(response.body))) == (status, ["error"])
    for route in history_routes.ROUTES:
        response = trained.http(route.path_format, method=min(route.methods), token=None)
        assert response.status == 401 or "/login" in response.url


def test_the_pages(trained, page):  # noqa: F811
    trained.with_console().configure(REJECTING).start()
    subject = "<b>Offer</b> \x1b[2J"
    send(trained.port, message(SPAM.decode().partition("\r\n\r\n")[2], subject))
    with Client(trained.port) as client:
        for _ in range(50):
            client.send(HAM)
    recorded(trained, 51)
    assert "\x1b" not in trained.run("history")
    log_in(page, trained)
    page.get_by_role("link", name="History").click()
    page.get_by_role("searchbox").fill("example.org")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("q=example.org"))
    page.get_by_role("link", name="Older").click()
    page.get_by_role("link", name="<b>Offer</b>").click()
    expect(page.get_by_role("heading", name="The strongest words")).to_be_visible()
    page.get_by_role("button", name="Learn as ham").click()
    expect(page.get_by_text("Taught as ham")).to_be_visible()
    expect(page.get_by_role("status")).to_contain_text("Learned as ham: the indicator was")
    page.get_by_role("link", name="Back to the list").click()
    expect(page.locator("tbody")).to_contain_text("taught as ham")
    expect(page.get_by_role("searchbox")).to_have_value("example.org")
    expect(page.locator("tbody tr")).to_have_count(1)
