"""Recipients who differ, through each set-up of a real Postfix and through a real Sendmail."""

import socket
import socketserver
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email import message_from_bytes, policy

import pytest

from filterd.mail.envelope import address_of
from tests.support.mail import HAM, SPAM, body_of, made_up, values
from tests.support.mtas import Sendmail
from tests.support.smtp import Client, send
from tests.support.system import eventually, need_milter

USERS = "held", "imap", "pop", "postmaster"
EVERYBODY = [f"<{user}@example.test>" for user in USERS]
POLICIES = {
    "thresholds.quarantine": 0.95,
    "allow.recipients": ["postmaster@"],
    "recipients": [
        {"match": ["pop@"], "subject_tag": "[Müll]", "thresholds": {"quarantine": False}},
        {"match": ["imap@"], "thresholds": {"quarantine": False}},
    ],
}
milters = pytest.mark.parametrize("mta", ["milter", "sendmail"], indirect=True)


@pytest.fixture(params=["before-queue", "after-queue", "milter", "sendmail"])
def mta(request, trained, folder, sink):
    if request.param == "sendmail":
        server = Sendmail(folder / "sendmail", sink.port)
    else:
        server = request.getfixturevalue("postfix")
        server.apply(request.param, trained.port * ("queue" in request.param))
    server.setup = request.param
    if "queue" in request.param:
        trained.configure({"proxy.placement": request.param})
    else:
        need_milter()
        milter = {"milter.listen": server.milter_socket}
        trained.configure({"proxy.listen": None, "proxy.relay": None} | milter)
    relay_to(trained.configure(POLICIES), server.return_port)
    yield server.start()
    server.stop()


def relay_to(site, port):
    key = "proxy.relay" if "proxy.listen" in site.values else "quarantine.relay"
    site.configure({key: f"127.0.0.1:{port}"})


def mailboxes(sink):
    found = defaultdict(list)
    for commands, data in list(sink.deliveries):
        for command in commands:
            if command.startswith("RCPT"):
                found[address_of(command).partition("@")[0].lower()].append(data)
    return found


def settled(mta, sink, count):
    """Return the mailboxes once they have so many messages, and the MTA has no more."""
    eventually(lambda: sum(map(len, mailboxes(sink).values())) >= count, 60)
    if mta.setup == "sendmail":
        eventually(lambda: not list((mta.folder / "queue").glob("qf*")))
    else:
        eventually(lambda: all(entry["queue_name"] == "hold" for entry in mta.queue()))
    return mailboxes(sink)


def counts(boxes):
    return {user: len(messages) for user, messages in boxes.items()}


def subject(data):
    return str(message_from_bytes(data, policy=policy.default)["subject"])


def test_each_gets_their_own_once_and_sees_no_other(mta, trained, sink):
    # Copies that come back from this host must not pass for outgoing mail.
    trained.configure({"site.clients": ["127.0.0.1"]}).with_console().start()
    to = [f"{rcpt} NOTIFY=NEVER" for rcpt in EVERYBODY]
    assert send(mta.port, SPAM, "127.0.0.7", to=to).startswith("250")
    boxes = settled(mta, sink, 3)
    assert counts(boxes) == {"imap": 1, "pop": 1, "postmaster": 1}
    assert all("NOTIFY=NEVER" in delivery.commands[-1] for delivery in sink.deliveries)
    for user, (data,) in boxes.items():
        verdict = "ham (allowed: recipient postmaster@)" if user == "postmaster" else "spam"
        assert values(data, "X-Spam-Indicator-Verdict") == [verdict]
        assert subject(data) == "[Müll] " * (user == "pop") + subject(SPAM)
        assert body_of(data) == body_of(SPAM)
        assert [other for other in USERS if f"{other}@".encode() in data] in ([], [user])
    (held,) = trained.held()
    assert held["recipients"] == ["held@example.test"]

    eventually(lambda: len(trained.json("history")) == 4)
    events = {event["recipients"].partition("@")[0]: event for event in trained.events("message")}
    assert (len(trained.events("message")), trained.events("unscored")) == (4, [])
    for user in USERS:
        (record,) = trained.json("history", f"{user}@example.test")
        is_held = user == "held"
        own_id = held["id"] if is_held else values(boxes[user][0], "X-Spam-Indicator-Id")[0]
        expected = own_id, "quarantine" if is_held else "deliver", "127.0.0.7"
        for said in (record, events[user]):
            assert (said["id"], said["action"], said["client"]) == expected
        whole, page = trained.run("history", own_id), trained.http(f"/history/{own_id}").body
        for other in USERS:
            assert f"{other}@example.test" in whole
            assert f"{other}@example.test".encode() in page


def test_large_copies_arrive_whole(mta, trained, sink):
    trained.configure({"block.senders": ["example.org"]}).start()
    data = SPAM + b".A line that starts with a dot\r\n" * 50_000
    assert send(mta.port, data, to=EVERYBODY).startswith("250")
    boxes = settled(mta, sink, 3)
    assert [body_of(copy) == body_of(data) for (copy,) in boxes.values()] == [True] * 3
    assert trained.held()[0]["size"] > len(data)


def test_a_release_that_meets_the_filter_again_passes_whole(mta, trained, sink):
    trained.configure({"recipients": None}).start()
    assert send(mta.port, SPAM, to=EVERYBODY[:3]).startswith("250")
    (held,) = eventually(trained.held)
    trained.stop()
    back = trained.port if mta.setup == "after-queue" else mta.port
    trained.configure(POLICIES | {"quarantine.relay": f"127.0.0.1:{back}"}).start()
    trained.run("quarantine", "release", held["id"], "--no-teach")
    boxes = settled(mta, sink, 3)
    assert (counts(boxes), trained.held()) == (dict.fromkeys(USERS[:3], 1), [])
    assert values(boxes["pop"][0], "X-Spam-Indicator-Verdict") == ["ham (released)"]
    assert subject(boxes["pop"][0]) == subject(SPAM)


@milters
@pytest.mark.parametrize(
    "field", [b"", b"Subject:\r\n", b"subject:\ta\r\n b\r\n", b"Subject: caf\xe9\r\n"]
)
def test_the_milter_tags_any_subject(mta, trained, sink, field):
    trained.configure({"recipients": None, "thresholds.quarantine": None, "subject_tag": "[X]"})
    trained.start()
    data = SPAM.replace(f"Subject: {subject(SPAM)}\r\n".encode(), field)
    assert send(mta.port, data).startswith("250")
    (copy,) = settled(mta, sink, 1)["inbox"]
    assert (b"subject: [x] " + field[8:].strip()).strip() + b"\r\n" in copy.lower()
    assert (copy.lower().count(b"\nsubject:"), len(values(copy, "X-Spam-Flag"))) == (1, 1)


@milters
def test_the_mta_drops_just_that_recipient_however_it_is_written(mta, trained, sink):
    trained.start()
    odd = ["<Held@Example.TEST>", "bare@example.test", "<a+o'b@example.test>"]
    odd += '<"a b"@example.test>', "<@relay.test:routed@example.test>", "<dot@example.test.>"
    odd += ["<same-as-postmaster@example.test>"]
    for number, rcpt in enumerate(odd, 1):
        to = [rcpt, EVERYBODY[0], f"{EVERYBODY[3]} NOTIFY=NEVER"]
        assert send(mta.port, SPAM, to=to).startswith("250")
        assert counts(settled(mta, sink, number)) == {"postmaster": number}, rcpt


@milters
def test_the_mtas_own_queue_holds_it_for_those_alone(mta, trained, sink):
    trained.configure({"milter.hold_queue": True}).start()
    assert send(mta.port, SPAM, to=EVERYBODY).startswith("250")
    assert counts(settled(mta, sink, 3)) == dict.fromkeys(USERS[1:], 1)
    assert (mta.on_hold(), trained.held()) == (1, [])
    if mta.setup == "milter":
        assert [x["address"] for x in mta.queue()[0]["recipients"]] == ["held@example.test"]


@milters
def test_the_id_of_a_delivered_copy_is_no_pass(mta, trained, sink):
    trained.start()
    assert send(mta.port, SPAM, to=EVERYBODY[1::2]).startswith("250")
    (copy,) = settled(mta, sink, 2)["imap"]
    forged = copy.replace(b"Verdict: spam", b"Verdict: ham")
    assert send(mta.port, forged, to=[EVERYBODY[1]]).startswith("250")
    assert values(settled(mta, sink, 3)["imap"][1], "X-Spam-Indicator-Verdict") == ["spam"]


class Tap(socketserver.ThreadingTCPServer):
    """Stands before the next hop. At the data of the copy for `pop`, it calls `fault` once."""

    daemon_threads = True

    def __init__(self, port, fault):
        super().__init__(("127.0.0.1", 0), _Passing)
        self.port, self.faults = port, [fault]
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()


class _Passing(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.port)) as hop:
            threading.Thread(target=self.answer, args=(hop,), daemon=True).start()
            while chunk := self.request.recv(65536):
                if b"Subject: =?utf-8?" in chunk and self.server.faults:
                    hop.sendall(chunk[:100])
                    self.server.faults.pop()()
                    break
                hop.sendall(chunk)
            hop.shutdown(socket.SHUT_RDWR)

    def answer(self, hop):
        with suppress(OSError):
            while chunk := hop.recv(65536):
                self.request.sendall(chunk)


@pytest.mark.parametrize("victim", ["daemon", "next hop"])
def test_after_a_kill_between_copies_each_has_it_once(mta, trained, sink, victim):
    with Tap(mta.return_port, trained.kill if victim == "daemon" else lambda: None) as tap:
        relay_to(trained, tap.server_address[1])
        trained.start()
        reply = send(mta.port, SPAM, to=EVERYBODY)
        if mta.setup == "after-queue":
            # The log says so earlier, while a flush would still miss the message.
            eventually(lambda: any(entry["queue_name"] == "deferred" for entry in mta.queue()))
        else:
            assert reply.startswith("4")
        eventually(lambda: counts(mailboxes(sink)) == {"imap": 1})
        if victim == "daemon":
            eventually(lambda: trained.process.returncode)
            trained.start()
        if mta.setup == "after-queue":
            mta.tool("postqueue", "-f")
        else:
            assert send(mta.port, SPAM, to=EVERYBODY).startswith("250")
        assert counts(settled(mta, sink, 3)) == dict.fromkeys(USERS[1:], 1)
    assert [held["recipients"] for held in trained.held()] == [["held@example.test"]]


def test_nothing_is_lost_when_both_are_killed_under_load(mta, trained, sink):
    trained.configure({"workers": 2}).start()
    messages, accepted = [made_up("spam", 7000 + number) for number in range(40)], []

    def is_accepted(data):
        with suppress(OSError):
            reply = send(mta.port, data, to=EVERYBODY)
            assert not reply.startswith("5")
            return reply.startswith("250")

    def insist(data):
        accepted.append(eventually(lambda: is_accepted(data), 120))

    with ThreadPoolExecutor(4) as clients:
        sending = [clients.submit(insist, data) for data in messages]
        eventually(lambda: len(trained.events("message")) >= 20)
        trained.kill()
        trained.start()
        eventually(lambda: len(trained.events("message")) >= 20 or mta.retry())
        mta.kill()
        mta.start()
        for client in sending:
            client.result()

    def is_complete():
        mta.retry()
        boxes = mailboxes(sink)
        subjects = [{subject(x).removeprefix("[Müll] ") for x in boxes[user]} for user in USERS[1:]]
        subjects.append({held["subject"] for held in trained.held()})
        return subjects == [set(map(subject, messages))] * 4

    eventually(is_complete, 120)
    assert set(mailboxes(sink)) == set(USERS[1:])  # and so no bounce


def test_a_recipient_whom_the_next_hop_refuses_late_has_it_held(trained, sink):
    allowed = {"allow.recipients": ["postmaster@"], "block.senders": ["example.org"]}
    trained.configure(allowed).start()
    with Client(trained.port) as client:
        assert client.begin(to=EVERYBODY[1:]).startswith("354")
        sink.script["RCPT TO:<pop@"] = "550 5.1.1 Gone"
        assert client.say(HAM + b".").startswith("250")
    assert counts(mailboxes(sink)) == {"imap": 1, "postmaster": 1}
    assert [held["recipients"] for held in trained.held()] == [["pop@example.test"]]
    assert [x["reply"] for x in trained.events("message") if "reply" in x] == ["550 5.1.1 Gone"]


def test_a_report_reaches_another_host_and_outlasts_the_database(postgres, new_site, sink):
    url = postgres.new_url()
    here, there = (new_site().configure({"database.url": url}) for _ in range(2))
    there.start()
    here.run("train", "--user", "imap@example.test", "--spam", "-", stdin=SPAM)
    eventually((there.state / "settlements").exists)
    there.stop()
    there.configure({"database.url": f"postgresql://nobody@127.0.0.1:{here.port}/none"}).start()
    assert send(there.port, HAM, to=EVERYBODY[1:3]).startswith("250")
    verdicts = {k: values(v[0], "X-Spam-Indicator-Verdict") for k, v in mailboxes(sink).items()}
    assert verdicts["imap"] == ["spam (junked sender)"] != verdicts["pop"]
