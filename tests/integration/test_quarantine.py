"""The quarantine through the daemon, the commands and the API, on both engines."""

import getpass
import json
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from filterd.frontends.smtp import release
from filterd.mail.envelope import Envelope
from filterd.mail.reading import read_excerpt
from filterd.store.quarantine import CLAIM_SECONDS, UNDO_SECONDS
from tests.support.mail import SPAM, gtube, values
from tests.support.mtas import Sendmail
from tests.support.smtp import CLOSE, HANG, send
from tests.support.system import eventually, need_milter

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


class LateAcceptance(str):
    """A reply for the sink's script, which it gives only once `go` is set."""

    def __new__(cls):
        self = super().__new__(cls, "250 Ok")
        self.reached, self.go = threading.Event(), threading.Event()
        return self

    def startswith(self, prefix):
        self.reached.set()
        self.go.wait(60)
        return super().startswith(prefix)


@pytest.fixture
def held_id(holding):
    send(holding.port, gtube())
    return holding.held()[0]["id"]


@pytest.fixture
def acceptance(sink):
    sink.script = {".": LateAcceptance()}
    yield sink.script["."]
    sink.script["."].go.set()


def end_claims(site):
    with site.store() as store:
        store.database.run("UPDATE messages SET claimed_until = claimed_until - ?", CLAIM_SECONDS)


def test_a_release_is_logged_and_outlasts_a_lock_that_comes_as_it_is_accepted(
    holding, held_id, sink, acceptance
):
    path = f"/messages/{held_id}/release"
    with ThreadPoolExecutor() as pool, holding.store() as store:
        answer = pool.submit(holding.api, path, b"")
        assert acceptance.reached.wait(60)
        with store.database.transaction():
            acceptance.go.set()
            assert eventually(lambda: holding.events("released"))[0]["id"] == held_id
            assert send(holding.port, gtube(2)).startswith("451")
            threading.Event().wait(2)  # now past the time that the daemon waits for a lock
        assert answer.result() == {"released": held_id}
    assert (holding.held(), len(sink.deliveries)) == ([], 1)


def test_a_release_that_cannot_be_recorded_is_not_repeated(holding, held_id, sink, monkeypatch):
    def fail(*_):
        raise release.UnavailableError("database is locked")

    with monkeypatch.context() as patch:
        patch.setattr(release, "_SETTLE_SECONDS", 0)
        patch.setattr("filterd.store.quarantine.Quarantine.settle", fail)
        assert "went to inbox@example.test" in holding.attempt("quarantine", "release", held_id).err
    end_claims(holding)
    assert "may have reached" in holding.attempt("quarantine", "release", held_id).err
    assert len(sink.deliveries) == 1


def test_a_release_under_way_cannot_be_deleted_and_once_killed_is_not_repeated(
    holding, held_id, sink, acceptance
):
    with subprocess.Popen(holding.command("quarantine", "release", held_id)) as command:
        assert acceptance.reached.wait(120)
        done = holding.attempt("quarantine", "delete", held_id)
        response = holding.http(f"/api/v1/messages/{held_id}", method="DELETE")
        command.kill()
    assert (done.status, "being released" in done.err, response.status) == (1, True, 400)
    acceptance.go.set()
    end_claims(holding)
    assert "may have reached" in holding.attempt("quarantine", "release", held_id).err
    holding.run("quarantine", "delete", held_id)
    assert len(sink.wait()) == 1


def test_without_a_reply_to_the_data_the_outcome_is_unknown(holding, sink):
    send(holding.port, gtube(), to=THREE)
    command = "quarantine", "release", holding.held()[0]["id"]
    sink.script = {"DATA": CLOSE}
    assert "unknown" not in holding.attempt(*command).err
    sink.script = {".": CLOSE}
    assert "outcome unknown" in holding.attempt(*command, "--to", "a@x.test").err
    assert holding.held()[0]["refusal"].startswith("outcome unknown")
    assert eventually(lambda: holding.events("release-unknown"))[0]["recipients"] == "a@x.test"
    sink.script = {}
    holding.run(*command, "--to", "b@x.test")
    assert "may have reached a@x.test already" in holding.attempt(*command).err
    holding.run(*command, "--force")
    assert [len(delivery.commands[1:]) for delivery in sink.deliveries] == [1, 2]


def test_what_commands_do_reaches_the_daemons_log(holding, held_id, monkeypatch):
    monkeypatch.delenv("SUDO_USER", raising=False)
    send(holding.port, gtube(2))
    holding.stop()
    holding.run("quarantine", "release", held_id)
    other = holding.held()[0]["id"]
    holding.run("quarantine", "delete", other)
    holding.start()
    (deleted,) = eventually(lambda: holding.events("deleted"))
    (released,) = holding.events("released")
    assert (released["id"], released["recipients"]) == (held_id, "inbox@example.test")
    assert (deleted["id"], deleted["user"]) == (other, getpass.getuser())


def test_under_sendmail_released_mail_that_would_only_be_tagged_passes_as_ham(
    trained, folder, sink
):
    need_milter()
    mta = Sendmail(folder / "sendmail", sink.port)
    trained.configure({"proxy.listen": None, "proxy.relay": None, "thresholds.quarantine": 0.95})
    trained.configure(
        {"milter.listen": mta.milter_socket, "quarantine.relay": f"127.0.0.1:{mta.port}"}
    )
    trained.start()
    mta.start()
    try:
        assert send(mta.port, SPAM).startswith("250")
        trained.stop()
        trained.configure({"thresholds.quarantine": None}).start()
        trained.run("quarantine", "release", trained.held()[0]["id"], "--no-teach")
        released = sink.wait()[0].data
        assert values(released, "X-Spam-Indicator-Verdict") == ["ham (released)"]
        assert values(released, "X-Spam-Flag") == []
        send(mta.port, SPAM)
        assert values(sink.wait(2)[1].data, "X-Spam-Flag") == ["YES"]
    finally:
        mta.stop()
    assert not list(trained.state.glob("releasing*"))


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


def test_search_by_field_and_name_and_deleting_what_matches(holding):
    people = "From: =?utf-8?q?Zo=C3=AB_Ng?= <z@x.test>\nCc: Carl Ott <c@x.test>\n"
    send(holding.port, gtube(1, subject="For Bob", headers=people), to=["<ann@x.test>"])
    send(holding.port, gtube(2, subject="For Ann and Zoë"), to=["<bob@x.test>"])
    for words, expected in {
        "ann": 2,
        "to:ann": 1,
        "TO: carl from:ZOË subject:bob": 1,
        'subject:"for ann"': 1,
        '"ann for"': 0,
        "from:bob": 0,
        "subject:x.test": 0,
        "to:": 0,
        "\u200b": 0,
    }.items():
        assert holding.api(f"/messages?q={quote(words)}")["total"] == expected, words
    assert holding.api("/messages/latest")["subject"] == "For Ann and Zoë"
    assert holding.api("/messages/latest?q=to:ann")["from"] == "Zoë Ng <z@x.test>"
    for slip in ("/", "?q=", "?query=ann"):
        assert holding.http(f"/api/v1/messages{slip}", method="DELETE").status in (400, 404)
    assert holding.http("/api/v1/messages", b'{"ids": []}', "DELETE").status == 400
    assert holding.api("/messages?q=to:bob", method="DELETE") == {"deleted": 1}
    assert [held["subject"] for held in holding.held()] == ["For Bob"]
    assert holding.api("/messages", method="DELETE") == {"deleted": 1}
    assert holding.http("/api/v1/messages/latest").status == 404


def hold(quarantine, message_id, data):
    envelope = Envelope("FROM:<>", tuple(f"TO:{rcpt}" for rcpt in THREE))
    quarantine.add(message_id, envelope, data, read_excerpt(data), 1.0, "spam")


def test_deleted_mail_is_kept_for_an_undo_until_time_or_room_runs_out(stored):
    with stored.store() as store:
        quarantine, size = store.quarantine, len(gtube())
        quarantine.capacity = 2 * size
        for name in "ab":
            hold(quarantine, name, gtube())
        some = quarantine.delete("a", only=["b@x.test"], undoable=True)
        rest = quarantine.delete_matching("", time.time(), undoable=True)
        assert (quarantine.count(), quarantine.size()) == (0, 0)
        assert list(quarantine.expire(0)) == []
        assert sorted(quarantine.restore(rest)) == ["a", "b"]
        assert quarantine.get("a").envelope.recipients == ["a@x.test", "c@x.test"]
        quarantine.restore(some)
        assert sorted(quarantine.get("a").envelope.rcpts) == [f"TO:{rcpt}" for rcpt in THREE]

        deleted = quarantine.delete("a", undoable=True)
        hold(quarantine, "c", gtube())
        assert quarantine.restore(deleted) == []
        quarantine.delete("b", undoable=True)
        store.database.run("UPDATE messages SET deleted = deleted - ? WHERE id = 'b'", UNDO_SECONDS)
        assert list(quarantine.expire(0)) == []
        assert store.database.query("SELECT id FROM chunks") == [("c",)]
        assert store.database.query("SELECT held_bytes FROM state") == [(size,)]


def test_a_restore_brings_back_mail_that_was_only_kept_for_an_undo(stored, folder):
    with stored.store() as store:
        hold(store.quarantine, "a", gtube())
        stored.run("backup", folder / "backup")
        store.quarantine.delete("a", undoable=True)
        stored.run("restore", folder / "backup")
        held = store.quarantine.get("a")
        assert (len(held.envelope.rcpts), store.quarantine.content(held)) == (3, gtube())
        assert store.quarantine.size() == len(gtube())


def test_the_daemon_indexes_mail_of_format_1_anew(stored):
    with stored.store() as store:
        hold(store.quarantine, "a", gtube(subject="Acme™"))
        store.database.run(
            "UPDATE messages SET subject = 'AcmeTM', search = '', author = '', lesson_identity = ''"
        )
        stored.start()
        (held,) = eventually(lambda: store.quarantine.search("from:team"))
        assert held.subject == "Acme™"


def test_a_command_stops_releasing_at_the_first_timeout(site, sink):
    site.configure({"proxy.relay_timeout": 0.3})
    with site.store() as store:
        for name in "abc":
            hold(store.quarantine, name, gtube())
    sink.script = {"greeting": HANG}
    errors = site.attempt("quarantine", "release", "a", "b", "c").err
    assert (errors.count("silent for"), "not tried: b c" in errors) == (1, True)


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
