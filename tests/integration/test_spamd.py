"""SpamAssassin's protocol, byte by byte."""

import math
import socket
import sys
import time
import zlib

import pytest

from filterd import limits
from tests.support.mail import HAM, SPAM, gtube, made_up, message, values
from tests.support.postgres import Postgres
from tests.support.spamd import ask, exchange, read_answer, request
from tests.support.system import eventually, free_port, open_folder

OK = "SPAMD/1.1 0 EX_OK"


@pytest.fixture
def port(site):
    port = free_port()
    site.configure({"spamd.listen": f"127.0.0.1:{port}"})
    return port


def start_with(site, assignment):
    code = (
        "import filterd.cli.main, filterd.limits as limits\n"
        "import filterd.frontends.spamd.server as server\n"
        f"{assignment}\nfilterd.cli.main.run()"
    )
    return site.start(command=[sys.executable, "-c", code, *site.command("serve")[3:]])


def connect(port):
    return socket.create_connection(("127.0.0.1", port), 60)


def tell(port, data, label, user="alice@example.test"):
    action = {"Set": "local", "Message_class": label} if label else {"Remove": "local"}
    return ask(port, "TELL", data, User=user, **action)


def test_spam_is_recorded_but_never_held_or_refused(trained, port):
    thresholds = {"thresholds.quarantine": 0.96, "thresholds.reject": 0.9999}
    trained.configure(thresholds | {"proxy.placement": "before-queue"}).with_console().start()
    for data in (SPAM, gtube()):
        answer = ask(port, "PROCESS", data, User="inbox@example.test")
        assert values(answer.body, "X-Spam-Flag") == ["YES"]
    assert trained.held() == []
    eventually(lambda: len(trained.json("history")) == 2)
    newest, _ = entries = trained.json("history")
    assert [newest["id"]] == values(answer.body, "X-Spam-Indicator-Id")
    assert [(x["action"], x["recipients"]) for x in entries] == [
        ("deliver", ["inbox@example.test"])
    ] * 2
    assert b'{verdict="spam"} 2.0' in trained.http("/metrics").body


def test_points_follow_the_indicator_in_any_form_of_the_message(trained, port):
    trained.configure({"classifier": "robinson"}).start()
    data = message("Please see the offer before the meeting.")
    indicator = trained.score(data)["indicator"]
    expected = 5 + math.log(indicator / (1 - indicator)) - math.log(19)
    for form in (data, b"From a@example.org Mon\n" + data.replace(b"\r\n", b"\n")):
        assert ask(port, "CHECK", form).points == pytest.approx(expected, abs=0.06)


def test_fields_are_in_points_and_replace_a_senders(trained, port):
    trained.start()
    forged = b"X-Spam-Level: ********\r\nX-Spam-Status: No,\r\n score=-9\r\n"
    answer = ask(port, "PROCESS", forged + SPAM)
    assert values(answer.body, "X-Spam-Status") == [f"Yes, score={answer.points} required=5.0"]
    assert values(answer.body, "X-Spam-Level") == ["*" * int(answer.points)]
    assert answer.body.endswith(b"\r\n" + SPAM)
    assert values(ask(port, "HEADERS", forged + HAM).body, "X-Spam-Level") == [""]


def test_the_user_has_their_own_thresholds_and_tag(trained, port):
    own = 'match = ["sales@"]\nthresholds = { spam = false }'
    trained.configure({"subject_tag": "[SPAM]"})
    trained.config.write_text(f"{trained.config.read_text()}[[recipients]]\n{own}\n")
    trained.start()
    data = SPAM.replace(b"\r\n", b"\n")
    for command in ("PROCESS", "HEADERS"):
        for user in ("sales", "inbox@example.test"):
            body = ask(port, command, data, User=user).body
            assert b"\nSubject: [SPAM] " in body
            assert b"\r" not in body
        answer = ask(port, command, data, User="sales@example.test")
        assert answer.points < 5
        assert b"[SPAM]" not in answer.body


def test_spam_stays_at_the_threshold_until_training_is_done(site, port, mailboxes):
    site.configure({"thresholds.unsure": 0.01, "thresholds.spam": 0.01}).start()
    assert ask(port, "CHECK", SPAM).fields == {"Spam": "True ; 5.0 / 5.0"}
    site.run("train", *mailboxes)
    eventually(lambda: ask(port, "CHECK", SPAM).points > 10)


def test_requests_may_come_in_any_pieces_and_forms(trained, port):
    trained.start()
    expected = ask(port, "CHECK", SPAM)
    with connect(port) as client:  # which does not close its half either
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in request("CHECK", SPAM):
            client.send(bytes([byte]))
        assert read_answer(client) == expected
    for raw in (
        request("CHECK", SPAM, Content_length=None),
        request("CHECK", SPAM, Content_length=None, User=None),
        request("CHECK", SPAM, X_Other="unknown") + b"\r\n",
        request("CHECK", zlib.compress(SPAM), Compress="zlib"),
        request("CHECK", zlib.compress(SPAM), Compress="zlib", Content_length=None),
        b"CHECK SPAMC/1.2\ncontent-LENGTH:%d\n\n%b" % (len(SPAM), SPAM),
    ):
        assert exchange(port, raw) == expected
    large = message("A line.\n" * 500_000)
    assert ask(port, "PROCESS", zlib.compress(large), Compress="zlib").body.endswith(large)
    assert ask(port, "PROCESS", b"").body.startswith(b"X-Spam-Indicator: ")
    assert exchange(port, b"SKIP SPAMC/1.5\r\n\r\n").status == exchange(port, b"").status == ""
    assert trained.events("request-failed") == []


def test_bad_requests_are_told_the_cause(trained, port):
    trained.configure({"spamd.tell": True}).start()
    packed, before = zlib.compress(SPAM), trained.lessons()
    for raw, status, cause in (
        (b"GET / HTTP/1.1\r\n\r\n", 76, "such as CHECK SPAMC/1.5"),
        (b"LEARN SPAMC/1.5\r\n\r\n", 76, "LEARN is none of CHECK"),
        (b"CHECK SPAMC/1.0\r\n" + HAM, 76, "oldest version"),
        (b"CHECK SPAMC/1.5\r\nUser: a\r\n", 76, "ended before the blank line"),
        (b"CHECK SPAMC/1.5\r\nUser\r\n\r\n", 76, "Name: value"),
        (b"CHECK SPAMC/1.5\r\nUser: a\r\nuser: b\r\n\r\n", 76, "twice"),
        (b"x" * 5_000_000, 76, "over 4096 bytes"),
        (request("CHECK", HAM, User="x" * 5000), 76, "over 4096 bytes"),
        *((request("CHECK", HAM, Content_length=n), 76, "number") for n in ("-1", "", "²")),
        (request("PROCESS", HAM)[:-9], 76, "9 bytes short"),
        (request("PROCESS", HAM, Content_length=99), 76, "longer than its Content-length"),
        (request("CHECK", b"x" * 5_000_000, Content_length="9" * 999), 65, "150 MiB"),
        (request("CHECK", packed, Compress="gzip"), 76, "only be zlib"),
        (request("CHECK", SPAM, Compress="zlib"), 65, "not valid zlib"),
        (request("CHECK", packed[:-9], Compress="zlib"), 65, "cut short"),
        (request("CHECK", packed * 2, Compress="zlib"), 65, "data follows"),
        (request("TELL", SPAM, Set="local"), 76, "ham or spam"),
        (request("TELL", SPAM, Set="local", Remove="local"), 76, "one of Set"),
        (request("TELL", SPAM, Set="remote", Message_class="spam"), 76, "one of Set"),
        (request("TELL", SPAM, Set="local", Message_class="spam", User=" "), 76, "needs a User"),
        (request("TELL", b"\0\1", Set="local", Message_class="spam"), 65, "so not learned"),
    ):
        answer = exchange(port, raw).status
        assert answer.startswith(f"SPAMD/1.5 {status} EX_"), (raw[:80], answer)
        assert cause in answer
        assert cause in trained.events("request-failed")[-1]["cause"]
    assert exchange(port, request("CHECK", HAM), "127.0.0.9").status == OK
    assert len(trained.events("message")) == 1
    assert trained.lessons() == before


def test_the_size_limit_holds_without_a_length_and_once_inflated(trained, port):
    trained.start()
    data = bytes(limits.MESSAGE_SIZE + 1)
    for raw in (
        request("CHECK", data, Content_length=None),
        request("CHECK", zlib.compress(data, 1), Compress="zlib"),
    ):
        assert "65 EX_DATAERR: the message is larger" in exchange(port, raw).status


def test_only_the_named_clients_are_served(trained, port):
    trained.configure({"spamd.clients": ["127.0.0.7"]}).start()
    assert exchange(port, request("CHECK", HAM), "127.0.0.7").status == OK
    assert "77 EX_NOPERM" in exchange(port, request("CHECK", HAM), "127.0.0.9").status


def test_a_silent_client_is_told_and_holds_up_nobody(trained, port):
    start_with(trained, "server.SILENT_SECONDS = 2")
    with connect(port) as mute, connect(port) as halted:
        halted.sendall(request("CHECK", HAM)[:-9])
        assert ask(port, "CHECK", HAM).status == OK
        for client in (mute, halted):
            assert "75 EX_TEMPFAIL: the client is too slow" in read_answer(client).status


def test_clients_that_trickle_or_never_read_are_cut_off(trained, port):
    start_with(trained, "server.TOTAL_SECONDS = 2")
    with connect(port) as deaf, connect(port) as slow:
        deaf.sendall(request("PROCESS", message("A line.\n" * 3_000_000)))
        slow.sendall(request("CHECK", b"", Content_length=1_000_000))
        eventually(lambda: slow.send(b"x") and len(trained.events("request-failed")) == 2)
        assert b"too slow" in slow.recv(100)


def test_too_many_connections(trained, port):
    start_with(trained, "limits.CONNECTIONS = 2")
    with connect(port), connect(port):
        assert "75 EX_TEMPFAIL: too many" in ask(port, "CHECK", HAM).status
    eventually(lambda: ask(port, "CHECK", HAM).status == OK)


def test_our_own_fault_is_temporary(trained, port):
    trained.start_broken("filterd.frontends.spamd.verdict", "points")
    answer = ask(port, "PROCESS", HAM)
    assert "75 EX_TEMPFAIL" in answer.status
    assert "private detail" not in answer.status
    assert "private detail" in trained.log


def test_a_request_under_way_is_answered_before_stopping(trained, port):
    trained.start()
    raw = request("CHECK", HAM)
    with connect(port) as client, connect(port):
        client.sendall(raw[:50])
        assert exchange(port, b"PING SPAMC/1.5\r\n\r\n").status == "SPAMD/1.5 0 PONG"
        trained.process.terminate()
        time.sleep(0.5)
        client.sendall(raw[50:])
        assert read_answer(client).status == OK
        assert trained.process.wait(90) == 0
    assert len(trained.json("history")) == 1


def test_tell_is_under_the_users_allowance(shared):
    port = free_port()
    shared.configure({"spamd.listen": f"127.0.0.1:{port}", "spamd.tell": True}).start()
    for number in range(1000, 1030):
        assert tell(port, made_up("ham", number), "spam").fields == {"DidSet": "local"}
    reports = shared.json("lessons", "--user", "alice@example.test")
    assert len(reports) == 30
    assert {(x["state"], x["way"]) for x in reports} == {("waiting", "spamd")}
    eventually(lambda: ask(port, "CHECK", HAM).points < 5)


def test_a_user_forgets_only_their_own_report(shared):
    port = free_port()
    shared.configure({"spamd.listen": f"127.0.0.1:{port}", "spamd.tell": True}).start()
    before = shared.lessons()
    assert tell(port, made_up("spam", 1), None).fields == {}  # the administrator taught it
    assert shared.lessons() == before
    tell(port, HAM, "ham")
    tell(port, SPAM, "spam")
    tell(port, SPAM, "spam", "bob@example.test")
    delivered = ask(port, "PROCESS", SPAM.replace(b"\r\n", b"\n")).body
    assert tell(port, delivered, None, "Alice@example.test").fields == {"DidRemove": "local"}
    for user, labels in (("alice", ["ham"]), ("bob", ["spam"])):
        left = shared.json("lessons", "--user", f"{user}@example.test")
        assert [lesson["label"] for lesson in left] == labels


def test_a_report_settles_the_sender_for_that_user_alone(trained, port):
    trained.configure({"spamd.tell": True}).start()
    tell(port, made_up("ham", 5000), "spam")

    def symbols(user):
        return ask(port, "SYMBOLS", HAM, User=user).body

    eventually(lambda: symbols("alice@example.test").startswith(b"FILTERD_SPAM,FILTERD_"))
    assert ask(port, "CHECK", HAM, User="alice@example.test").points == 5
    assert b"SPAM" not in symbols("bob@example.test")


def test_with_the_database_down_mail_is_scored_and_tell_can_be_repeated(site, port, mailboxes):
    with open_folder() as data_folder:
        database = Postgres(data_folder).start()
        try:
            site.configure({"database.url": database.new_url(), "spamd.tell": True})
            site.run("train", *mailboxes)
            site.start()
            database.stop()
            assert ask(port, "CHECK", SPAM).points > 5
            assert "75 EX_TEMPFAIL" in tell(port, SPAM, "spam").status
            database.start()
            eventually(lambda: tell(port, SPAM, "spam").fields == {"DidSet": "local"})
        finally:
            database.stop()


def test_a_full_disk_fails_only_large_mail_and_only_for_now(trained, port):
    code = "import tempfile; tempfile.TemporaryFile = lambda **_: open('/dev/full', 'wb')"
    start_with(trained, code)
    assert "75 EX_TEMPFAIL" in ask(port, "PROCESS", message("A line.\n" * 200_000)).status
    assert "No space left" in trained.log
    assert ask(port, "PROCESS", HAM).body.endswith(HAM)
