"""The quarantine through the daemon, the commands and the API, on both engines."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.mail import gtube
from tests.support.smtp import send
from tests.support.system import eventually

THREE = ["<a@x.test>", "<b@x.test>", "<c@x.test>"]


@pytest.fixture
def holding(stored):
    return stored.with_console().configure({"thresholds.quarantine": 0.99}).start()


def test_release_to_some_and_a_refusal_keeps_the_rest(holding, sink):
    send(holding.port, gtube(), to=THREE)
    held_id = holding.held()[0]["id"]
    assert (
        "not held for z@x.test"
        in holding.attempt("quarantine", "release", held_id, "--to", "z@x.test").err
    )
    holding.api(f"/messages/{held_id}/release", {"recipients": ["A@x.test"]})
    assert holding.held()[0]["recipients"] == ["b@x.test", "c@x.test"]
    assert holding.lessons() == {"ham": 1, "spam": 0}

    for step, remaining in ((".", ["b@x.test", "c@x.test"]), ("RCPT TO:<c", ["c@x.test"])):
        sink.script = {step: "552 5.2.2 Mailbox full"}
        done = holding.attempt("quarantine", "release", held_id)
        assert (done.status, "Mailbox full" in done.err) == (1, True)
        (held,) = holding.held()
        assert (held["recipients"], "Mailbox full" in held["refusal"]) == (remaining, True)
    sink.script = {}
    holding.run("quarantine", "release", held_id)
    assert [delivery.commands[1:] for delivery in sink.deliveries] == [
        [f"RCPT TO:{x}"] for x in THREE
    ]
    assert holding.json("status")[0]["quarantine"] == {"messages": 0, "bytes": 0}


def test_releasing_many_times_at_once_delivers_once(holding, sink):
    send(holding.port, gtube())
    path = f"/api/v1/messages/{holding.held()[0]['id']}/release"
    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(lambda _: holding.http(path, b"").status, range(8)))
    assert statuses.count(200) == len(sink.deliveries) == 1


def test_search_paging_and_bulk(holding):
    for number in range(7):
        subject = f"Größe {number}" if number % 2 else "100%_sure"
        send(
            holding.port,
            gtube(number, subject=subject),
            sender=f"<s{number}@x.test>",
            to=[f"<r{number}@y.test>"],
        )
    totals = {
        q: holding.api(f"/messages?q={q}")["total"]
        for q in ("GR%C3%96SSE", "%25_", "s1@+r1@y", "'--", "%00")
    }
    assert list(totals.values()) == [3, 4, 1, 0, 0]
    page = holding.api("/messages?limit=2&offset=1")["messages"]
    assert [row["sender"] for row in page] == ["s5@x.test", "s4@x.test"]
    ids = [row["id"] for row in page]
    assert holding.api("/messages", {"action": "spam", "ids": ids})["done"] == ids
    assert holding.lessons() == {"ham": 0, "spam": 2}
    assert list(
        holding.api("/messages", {"action": "delete", "ids": [*ids, "nope"]})["failed"]
    ) == ["nope"]
    holding.run("quarantine", "delete", holding.held()[0]["id"])
    assert len(holding.held()) == 4
    response = holding.http(f"/api/v1/messages/{ids[0]}")
    assert (response.status, list(json.loads(response.body))) == (404, ["error"])


def test_when_full_new_mail_gets_451_and_old_mail_stays(stored):
    stored.configure({"thresholds.quarantine": 0.99, "quarantine.max_megabytes": 3}).start()
    large = gtube() + (b"x" * 98 + b"\r\n") * 25_000
    assert [send(stored.port, large)[:3] for _ in range(2)] == ["250", "451"]
    (held,) = stored.held()
    assert stored.run("quarantine", "show", "--raw", held["id"]).encode() == large
    assert "full" in stored.events("store-failed")[0]["cause"]


def test_messages_expire_after_30_days_with_a_log_line(holding):
    for number in (29, 31):
        send(holding.port, gtube(number, subject=str(number)))
    holding.stop()
    with holding.store() as store:
        store.database.run("UPDATE messages SET received = received - 86400 * CAST(subject AS INT)")
    old = holding.held()[1]["id"]
    holding.start()
    assert eventually(lambda: holding.events("expired"))[0]["id"] == old
    assert [held["subject"] for held in holding.held()] == ["29"]


def test_hostile_text_stays_text_in_the_terminal(holding):
    send(
        holding.port,
        gtube(subject="=?utf-8?q?a=1B[2J=0Ab=00=C2=9B?=") + b"\x1b]0;x\x07\r\n",
        sender="<\x1b@x.test>",
    )
    for command in (["list"], ["list", "--json"], ["show", holding.held()[0]["id"]]):
        assert holding.run("quarantine", *command).replace("\n", "").isprintable()
    assert holding.run("quarantine", "list").count("\n") == 1
