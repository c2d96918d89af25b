"""Carrying a message through the real daemon."""

import re
import signal
import socket

import pytest

from tests.support import signing
from tests.support.mail import HAM, SPAM, body_of, gtube, header_of, made_up, message, values
from tests.support.site import Site
from tests.support.smtp import CLOSE, HANG, Client, Sink, send
from tests.support.system import eventually, free_port

STRICT = {"thresholds.quarantine": 0.95, "proxy.placement": "before-queue"}


@pytest.fixture(scope="module")
def shared(tmp_path_factory, mailboxes):
    with Sink() as sink:
        site = Site(tmp_path_factory.mktemp("proxy"), sink.port)
        site.configure(
            {
                "proxy.clients": ["127.0.0.1", "127.0.0.2"],
                "proxy.xforward_clients": ["127.0.0.1"],
            }
        )
        site.run("train", *mailboxes)
        site.sink = sink
        yield site.start()
        site.kill()


@pytest.fixture
def proxy(shared):
    shared.sink.deliveries.clear()
    shared.sink.script.clear()
    return shared


def untagged(data):
    return re.sub(rb"\A(X-Spam-[^\n]*\n){4,5}", b"", data)


def test_by_default_it_only_tags(proxy):
    assert send(proxy.port, SPAM) == "250 2.0.0 Queued at the sink"
    send(proxy.port, HAM)
    spam, ham = (delivery.data for delivery in proxy.sink.deliveries)
    indicator = f"{proxy.score(SPAM)['indicator']:.4f}"
    assert (
        spam
        == (
            f"X-Spam-Indicator: {indicator}\r\nX-Spam-Indicator-Verdict: spam\r\n"
            f"X-Spam-Status: Yes, score={indicator} required=0.9500\r\nX-Spam-Flag: YES\r\n"
            f"X-Spam-Indicator-Id: {proxy.events('message')[0]['id']}\r\n"
        ).encode()
        + SPAM
    )
    assert values(ham, "X-Spam-Indicator-Verdict") == ["ham"]
    assert values(ham, "X-Spam-Flag") == []
    assert proxy.lessons() == {"ham": 120, "spam": 120}


def test_only_our_verdict_is_left(proxy):
    forged = "X-Spam-Status: No\nx-spam-indicator: 0\nX-SPAM-STATUS :\n\tNo\nX-Spam-Flag: NO\n"
    send(proxy.port, made_up("spam", 9001, forged * 9000))
    assert untagged(proxy.sink.deliveries[0].data) == SPAM


def test_a_first_line_cannot_continue_our_fields(proxy):
    send(proxy.port, b" yes\r\n" + HAM)
    assert "yes" not in header_of(proxy.sink.deliveries[0].data).lower()


def test_dkim_still_verifies(proxy):
    send(proxy.port, signing.sign(HAM))
    assert signing.verifies(proxy.sink.deliveries[0].data)


@pytest.mark.parametrize(
    "data",
    [
        message("a" * 2000 + "\n" + "b" * 100_000),
        message(".\n..\n.dot\nX-Spam-Flag: YES") + b"\0\xff\xe4\r\n",
        message(("." + "x" * 70 + "\n") * 60_000),
        b"no header at all\r\n",
        b"Subject: no body\r\n",
        b"",
    ],
    ids=["long", "dots", "spooled", "headerless", "bodyless", "empty"],
)
def test_bytes_are_relayed_unchanged(proxy, data):
    assert send(proxy.port, data).startswith("250")
    assert untagged(proxy.sink.deliveries[0].data) == data


@pytest.mark.parametrize("end", [b"\n.\r\n", b"\n.\n", b"\r.\r", b"\r\n.\n", b"\r.\r\n"])
def test_smuggled_commands_stay_in_one_message(proxy, end):
    with Client(proxy.port) as client:
        client.begin()
        inner = b"MAIL FROM:<boss@example.org>\r\nRCPT TO:<b@example.test>\r\nDATA\r\nhi\r\n"
        assert client.say(HAM + b"x" + end + inner + b".").startswith("250")
    (delivery,) = proxy.sink.deliveries
    assert delivery.data.endswith(inner)


@pytest.mark.parametrize(
    ("mail", "rcpt"),
    [
        (
            b"<a@x.test> BODY=8BITMIME SMTPUTF8 AUTH=<> RET=hdrs ENVID=Q1",
            b"<b@x.test> NOTIFY=NEVER ORCPT=rfc822;b@x.test",
        ),
        (b"<>", b'<"a..b c"@x.test>'),
        (b"a@x.test", b"<a:b@x.test.>"),
        (b"<Name <=?utf-8?q?x?=@x.test>>", "<пошта@приклад.test>".encode()),
        (b"<\xe4@x.test> ENVID=" + b"e" * 900, b"<a@b@x.test>"),
    ],
)
def test_mail_and_rcpt_reach_the_next_hop_as_sent(proxy, mail, rcpt):
    lines = [b"MAIL FROM:" + mail, b"RCPT TO:" + rcpt]
    with Client(proxy.port) as client:
        client.socket.sendall(b"\r\n".join([*lines, b"DATA", b""]))
        assert [client.reply()[:3] for _ in range(3)] == ["250", "250", "354"]
        client.socket.sendall(HAM + b".\r\nQUIT\r\n")
        assert [client.reply()[:3] for _ in range(2)] == ["250", "221"]
    assert [c.encode(errors="surrogateescape") for c in proxy.sink.deliveries[0].commands] == lines


def test_nothing_leaks_between_messages(proxy):
    with Client(proxy.port) as client:
        client.say("XFORWARD NAME=a.example ADDR=192.0.2.1 PORT=9")
        client.say("XFORWARD HELO=a.example")
        client.send(SPAM, to=["<one@x.test>"])
        client.say("MAIL FROM:<dropped@x.test>")
        client.say("RCPT TO:<dropped@x.test>")
        client.say("RSET")
        client.send(HAM, to=["<two@x.test>"])
    first, second = proxy.sink.deliveries
    forwarded = "XFORWARD NAME=a.example ADDR=192.0.2.1 HELO=a.example"
    assert first.commands == [forwarded, "MAIL FROM:<team@example.org>", "RCPT TO:<one@x.test>"]
    assert second.commands == ["MAIL FROM:<team@example.org>", "RCPT TO:<two@x.test>"]
    assert untagged(second.data) == HAM
    clients = [event["client"] for event in proxy.events("message")[-2:]]
    assert clients == ["192.0.2.1", "127.0.0.1"]


def test_xforward_allows_only_its_own_transaction(trained, sink):
    trained.configure({"allow.clients": ["192.0.2.1"], "thresholds.quarantine": 0.95}).start()
    sink.script["MAIL FROM:<refused"] = "550 5.7.1 No"
    endings = (
        ["RSET"],
        ["EHLO again.example"],
        ["HELO again.example"],
        ["MAIL FROM:<a@x.test>", "RSET"],
        ["MAIL FROM:<refused@x.test>"],
        ["MAIL FROM:<a@x.test>", "RCPT TO:<b@x.test>", "DATA", SPAM + b"."],
    )
    with Client(trained.port) as client:
        for ending in endings:
            for line in ("XFORWARD ADDR=192.0.2.1", *ending):
                client.say(line)
            assert client.send(SPAM).startswith("250")
    assert len(trained.held()) == len(endings)
    (allowed,) = sink.deliveries
    assert allowed.commands[-1] == "RCPT TO:<b@x.test>"


@pytest.mark.parametrize(
    ("attributes", "address", "queue_id"),
    [
        ("addr=IPV6:2001+3Adb8::1 ident=A+2BB", "2001:db8::1", "A+B"),
        ("ADDR=[UNAVAILABLE] IDENT=[Unavailable]", "unknown", None),
        ("HELO=a.example", "unknown", None),
    ],
)
def test_xforward_values(proxy, attributes, address, queue_id):
    with Client(proxy.port) as client:
        for invalid in ("ADDR", "ADDR=192.0.2.9 COLOUR=red"):
            assert client.say(f"XFORWARD {invalid}").startswith("501")
        assert client.say(f"XFORWARD {attributes}").startswith("250")
        client.send(HAM)
    event = proxy.events("message")[-1]
    assert (event["client"], event.get("queue_id")) == (address, queue_id)


def test_a_new_xforward_replaces_the_last_messages(proxy):
    with Client(proxy.port) as client:
        for attributes in ("NAME=a.example ADDR=192.0.2.1", "ADDR=192.0.2.2"):
            client.say(f"XFORWARD {attributes}")
            client.send(HAM)
    send(proxy.port, HAM)
    assert [d.commands[0] for d in proxy.sink.deliveries[1:]] == [
        "XFORWARD ADDR=192.0.2.2",
        "MAIL FROM:<team@example.org>",
    ]


def test_only_listed_clients_are_served_or_trusted(proxy):
    with Client(proxy.port, "127.0.0.3") as stranger:
        assert stranger.greeting.startswith("554")
        assert stranger.file.read() == b""
    with Client(proxy.port, "127.0.0.2") as client:
        assert "XFORWARD" not in client.offers
        assert client.say("XFORWARD ADDR=192.0.2.1").startswith("550")
        assert client.say("AUTH PLAIN AGEAYg==").startswith("502")


@pytest.mark.parametrize("step", ["MAIL", "RCPT", "DATA", "."])
@pytest.mark.parametrize("reply", ["451 4.7.1 Later", "550-5.1.1 No\r\n550 5.1.1 Never"])
def test_each_refusal_is_passed_back(proxy, step, reply):
    proxy.sink.script[step] = reply
    assert send(proxy.port, HAM) == reply


def test_commands_out_of_order(proxy):
    with Client(proxy.port) as client:
        lines = ("RCPT TO:<a@x.test>", "DATA", "MAIL FROM:<>", "MAIL FROM:<>", "DATA")
        assert [client.say(line)[:3] for line in lines] == ["503", "503", "250", "503", "503"]


def test_one_refused_recipient_leaves_the_others(proxy):
    proxy.sink.script["RCPT TO:<gone"] = "550 5.1.1 Unknown"
    with Client(proxy.port) as client:
        assert client.begin(to=["<a@x.test>", "<gone@x.test>"]).startswith("550")
        client.say("DATA")
        assert client.say(HAM + b".").startswith("250")
    assert proxy.sink.deliveries[0].commands[1:] == ["RCPT TO:<a@x.test>"]


STEPS = ["greeting", "EHLO", "MAIL", "RCPT", "DATA", "content", "."]


def mail_for(step):
    """To fail within the content, it must be too large for the sockets' buffers."""
    return message("filler " * 10 + "\n") * (80_000 if step == "content" else 1)


@pytest.mark.parametrize("step", STEPS)
def test_a_silent_next_hop_means_451(site, sink, step):
    """Nothing has to succeed within the short timeout: it is raised again before the retry."""
    site.configure({"proxy.relay_timeout": 0.5}).start()
    sink.script[step] = HANG
    with Client(site.port) as client:
        assert client.send(mail_for(step)).startswith("451 4.3.0")
        assert sink.deliveries == []
        assert re.search("silent for 0.5|timed out", site.events("relay-failed")[0]["cause"])
        sink.script.clear()
        site.configure({"proxy.relay_timeout": 90}).process.send_signal(signal.SIGHUP)
        eventually(lambda: client.send(HAM).startswith("250"))


@pytest.mark.parametrize("fault", [CLOSE, "nonsense"])
@pytest.mark.parametrize("step", STEPS)
def test_a_failing_next_hop_means_451(proxy, step, fault):
    proxy.sink.script["MAIL"] = CLOSE
    send(proxy.port, HAM)  # uses up the connection that the last test's delivery left open
    proxy.sink.script.clear()
    proxy.sink.script["." if (step, fault) == ("content", "nonsense") else step] = fault
    with Client(proxy.port) as client:
        assert client.send(mail_for(step)).startswith("451 4.3.0")
        proxy.sink.script.clear()
        assert client.send(HAM).startswith("250")
    assert len(proxy.sink.deliveries) == 1


@pytest.mark.parametrize(("step", "reply"), [("DATA", "250 Ok"), (".", "354 More")])
def test_a_confused_next_hop_does_not_mean_250(proxy, step, reply):
    proxy.sink.script[step] = reply
    assert send(proxy.port, HAM).startswith("451")


def test_with_the_next_hop_down_nothing_is_refused_for_good(site):
    site.configure({"proxy.relay": f"127.0.0.1:{free_port()}"}).start()
    with Client(site.port) as client:
        client.socket.sendall(b"MAIL FROM:<a@x.test>\r\nRCPT TO:<b@x.test>\r\nDATA\r\n")
        assert [client.reply()[:3] for _ in range(3)] == ["451"] * 3
    assert "cannot connect" in site.events("relay-failed")[0]["cause"]


def test_one_log_line_that_no_sender_can_forge(proxy):
    before = proxy.log.count("\n")
    with Client(proxy.port) as client:
        assert client.say(b"MAIL FROM:<a\rmessage id=1@x.test>").startswith("501")
        client.say("XFORWARD ADDR=x+0Amessage IDENT=\x1b[2J")
        client.send(message(subject="a\x1b"), sender='<"x verdict=ham \u2028\\""@x.test>')
    (line,) = proxy.log.splitlines()[before:]
    assert line.isprintable()
    assert line.count("verdict=") == 1
    assert (
        list(proxy.events("message")[-1])[:9]
        == "id client sender recipients size indicator verdict action time".split()
    )


def test_reject_and_quarantine(trained, sink):
    trained.configure(STRICT | {"thresholds.reject": 1.0}).start()
    assert re.match(r"550 5\.7\.1 .*spam", send(trained.port, gtube()))
    cyrillic = SPAM + "Привет\r\n.точка\r\n".encode("cp1251")
    envelope = {"sender": "<> BODY=8BITMIME", "to": ['<"a b"@x.test> NOTIFY=NEVER', "<c@x.test>"]}
    assert send(trained.port, cyrillic, **envelope).startswith("250")
    assert sink.deliveries == []

    (held,) = trained.held()
    assert held["id"] == trained.events("message")[-1]["id"]
    assert header_of(SPAM).split("\r\n")[2] in trained.run("quarantine", "show", held["id"])
    raw = trained.run("quarantine", "show", held["id"], "--raw")
    assert raw.encode(errors="surrogateescape") == cyrillic
    trained.run("quarantine", "release", held["id"])
    (delivery,) = sink.deliveries
    assert delivery.data == cyrillic
    assert delivery.commands == [
        f"MAIL FROM:{envelope['sender']}",
        *(f"RCPT TO:{x}" for x in envelope["to"]),
    ]
    assert trained.held() == []


def test_actions_wait_for_measured_confidence_but_gtube_does_not(site, sink, mailboxes):
    site.configure(STRICT | {"lessons.keep": 59}).run("train", *mailboxes)
    assert "held back" in site.run("status")
    site.start()
    send(site.port, SPAM)
    send(site.port, gtube())
    assert [values(d.data, "X-Spam-Flag") for d in sink.deliveries] == [["YES"]]
    assert site.events("message")[0]["held_back"] == "quarantine"
    assert "held back" in site.events("training")[0]["state"]
    assert [held["indicator"] for held in site.held()] == [1]


def test_a_running_daemon_uses_a_new_lesson(trained, sink):
    trained.start()
    trained.run("train", "--spam", "-", stdin=HAM)
    send(trained.port, HAM)
    assert values(sink.deliveries[0].data, "X-Spam-Indicator-Verdict") == ["spam"]


def test_if_scoring_fails_the_mail_is_delivered(trained, sink):
    trained.configure(STRICT).start_broken("filterd.classify.model", "Model.score")
    assert send(trained.port, SPAM).startswith("250")
    assert values(sink.deliveries[0].data, "X-Spam-Indicator-Verdict") == ["unsure (error)"]
    assert body_of(sink.deliveries[0].data) == body_of(SPAM)
    assert "private detail" in trained.events("scoring-failed")[0]["cause"]


@pytest.mark.parametrize(
    ("module", "name", "data"),
    [
        ("filterd.frontends.smtp.hop", "RelayHop.rcpt", HAM),
        ("filterd.frontends.smtp.framing", "DataDecoder.feed", HAM),
        ("filterd.pipeline.scan", "rewrite", HAM),
        ("filterd.policy.recipients", "decide", HAM),
        ("filterd.store.quarantine", "Quarantine.add", SPAM),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_other_exception_means_try_again(trained, sink, module, name, data):
    trained.configure(STRICT).start_broken(module, name)
    reply = send(trained.port, data)
    assert reply.startswith("4")
    assert "private" not in reply
    assert sink.deliveries == []
    eventually(lambda: trained.events("internal-failed"))


def test_it_can_listen_on_a_unix_socket(site):
    site.configure({"proxy.listen": f"unix:{site.folder}/smtp"}).start()
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(f"{site.folder}/smtp")
        assert client.recv(3) == b"220"


@pytest.mark.parametrize(("mail_reply", "code"), [("250 Ok", "250"), ("550 No", "550")])
def test_a_pipelining_next_hop_may_refuse_xforward(trained, sink, mail_reply, code):
    sink.script["EHLO"] = "250-sink\r\n250-PIPELINING\r\n250 XFORWARD ADDR"
    sink.script |= {"XFORWARD": "550 Not from you", "MAIL": mail_reply}
    with Client(trained.start().port) as client:
        client.say("XFORWARD ADDR=192.0.2.1")
        assert client.send(HAM).startswith(code)
    assert len(sink.deliveries) == (code == "250")
