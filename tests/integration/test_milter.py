"""The milter behind a real Postfix and a real Sendmail, set up by the shipped snippets."""

import grp
import os
import re
import shutil
import socket
import stat
import subprocess
import sys

import pytest

from tests.support import signing
from tests.support.mail import HAM, SPAM, body_of, gtube, made_up, message, values
from tests.support.mtas import Sendmail
from tests.support.site import is_alive
from tests.support.smtp import Client, send
from tests.support.system import eventually, free_port, is_listening, need_milter

ONLY_MILTER = {"proxy.listen": None, "proxy.relay": None}


@pytest.fixture(params=["postfix", "sendmail"])
def mta(request, trained, folder, sink):
    need_milter()
    if request.param == "postfix":
        server = request.getfixturevalue("postfix").apply("milter").apply("milter")
    else:
        server = Sendmail(folder / "sendmail", sink.port)
    # Released mail goes to the public port, so that it meets the milter again.
    relay = {"quarantine.relay": f"127.0.0.1:{server.port}"}
    trained.configure(ONLY_MILTER | relay | {"milter.listen": server.milter_socket})
    yield server.start()
    server.stop()


only_postfix = pytest.mark.parametrize("mta", ["postfix"], indirect=True)


def test_several_messages_a_connection_are_tagged(mta, trained, sink):
    trained.start()
    forged = "X-Spam-Status: No\nx-spam-flag: NO\nX-SPAM-STATUS: No,\n\tfolded\nX-Spam-Status: No\n"
    eight_bit = b"X-Note: caf\xe9\r\n" + message("caf\u00e9")
    with Client(mta.port) as client:
        for number, data in enumerate(
            (made_up("spam", 1, forged), signing.sign(HAM), eight_bit), 1
        ):
            client.say("MAIL FROM:<dropped@example.org>")
            client.say("RSET")
            assert client.send(data, sender="<team@example.org> BODY=8BITMIME").startswith("250")
            sink.wait(number)
    spam, ham, other = (delivery.data for delivery in sink.deliveries)
    names = [line.partition(b":")[0].decode() for line in spam.split(b"\r\n")]
    ours = ["X-Spam-Indicator", "X-Spam-Indicator-Verdict", "X-Spam-Status", "X-Spam-Flag"]
    ours.append("X-Spam-Indicator-Id")
    assert [name for name in names if name.lower().startswith("x-spam")] == ours == names[:5]
    assert values(spam, "X-Spam-Status")[0].startswith("Yes")
    assert b"\r\nX-Spam-Indicator-Verdict: ham\r\n" in ham
    assert signing.verifies(ham)
    assert b"X-Note: caf\xe9\r\n" in other
    assert len(trained.events("message")) == 3


@only_postfix
def test_it_starts_with_a_file_already_open(mta, trained, sink):
    """libffi keeps one open under MemoryDenyWriteExecute."""
    trained.start(prefix=["sh", "-c", 'exec "$@" 3</dev/null', "sh"])
    assert send(mta.port, HAM).startswith("250")
    assert values(sink.wait()[0].data, "X-Spam-Indicator-Verdict") == ["ham"]


def test_reject_quarantine_and_release(mta, trained, sink):
    trained.configure({"thresholds.quarantine": 0.95, "thresholds.reject": 1.0}).start()
    assert send(mta.port, gtube()).startswith("550 5.7.1 Message rejected as spam")
    signed = signing.sign(SPAM + "Привет\r\n".encode("cp1251"))
    envelope = {
        "sender": "<team@example.org> BODY=8BITMIME",
        "to": ["<a@example.test>", "<b@example.test>"],
    }
    assert send(mta.port, signed, **envelope).startswith("250")
    (held,) = trained.held()
    assert held["recipients"] == ["a@example.test", "b@example.test"]
    assert sink.deliveries == []

    trained.run("quarantine", "release", held["id"], "--no-teach")
    (delivery,) = sink.wait()
    assert values(delivery.data, "X-Spam-Indicator-Verdict") == ["ham (released)"]
    assert delivery.data.endswith(signed)
    assert trained.held() == []
    # A sender who copies all of the released message gets no pass.
    send(mta.port, delivery.data, **envelope)
    assert len(trained.held()) == 1


def test_a_release_names_the_original_client(mta, trained, sink):
    relay = {"quarantine.relay": f"127.0.0.1:{sink.port}"}
    trained.configure(relay | {"thresholds.quarantine": 0.95}).start()
    with Client(mta.port, source="127.0.0.2") as client:
        assert client.send(SPAM).startswith("250")
    trained.run("quarantine", "release", trained.held()[0]["id"])
    command, *attributes = sink.deliveries[0].commands[0].split()
    assert command == "XFORWARD"
    queue_id = trained.events("message")[0]["queue_id"]
    assert {"ADDR=127.0.0.2", "HELO=client.example.org", f"IDENT={queue_id}"} <= {*attributes}


def test_many_forged_fields_are_all_removed(mta, trained, sink):
    trained.start()
    assert send(mta.port, b"X-Spam-Flag: YES\r\n" * 200 + HAM).startswith("250")
    assert b"X-Spam-Flag" not in sink.wait()[0].data


@only_postfix
@pytest.mark.parametrize("protocol", [2, 3, 4, 6])
def test_every_milter_protocol_keeps_the_bytes(mta, trained, sink, protocol):
    mta.stop()
    mta.tool("postconf", "-e", f"milter_protocol={protocol}")
    mta.start()
    trained.configure({"thresholds.quarantine": 0.95}).start()
    fields = "X-Wide:   a\nX-Folded: a\n\tb\nX-Below:\n b\nX-Tab:\ta\n"
    signed = signing.sign(made_up("spam", 1, fields))
    assert send(mta.port, signed).startswith("250")
    trained.run("quarantine", "release", trained.held()[0]["id"], "--no-teach")
    assert sink.wait()[0].data.endswith(signed)
    assert b"\r\nX-Spam-Indicator-Verdict: ham (released)\r\n" in sink.deliveries[0].data


@pytest.mark.parametrize("kind", ["inet", "unix"])
def test_a_new_daemon_can_listen_while_orphans_finish(trained, postfix, sink, kind):
    need_milter()
    address = f"inet:127.0.0.1:{free_port()}" if kind == "inet" else postfix.milter_socket
    if kind == "inet":
        postfix.tool("postconf", "-e", f"smtpd_milters={address}")
    else:
        postfix.apply("milter")
    postfix.start()
    trained.configure(ONLY_MILTER | {"milter.listen": address, "workers": 2}).start()
    with Client(postfix.port) as idle:
        idle.begin()
        orphans = trained.children()
        trained.process.kill()
        trained.process.wait()
        eventually(lambda: not accepts(address))
        trained.start()
        assert send(postfix.port, HAM).startswith("250")
        assert idle.say(SPAM + b".").startswith("250")
    assert sorted(values(x.data, "X-Spam-Indicator-Verdict")[0] for x in sink.wait(2)) == [
        "ham",
        "spam",
    ]
    eventually(lambda: not any(map(is_alive, orphans)))


def accepts(address):
    if address.startswith("inet:"):
        return is_listening(int(address.rpartition(":")[2]))
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(address.removeprefix("unix:")) == 0


@only_postfix
def test_a_release_passes_though_postfix_fills_in_fields(mta, trained, sink):
    mta.stop()
    mta.tool(
        "postconf", "-e", "local_header_rewrite_clients=check_address_map,inline:{127.0.0.1=yes}"
    )
    trained.configure({"thresholds.quarantine": 0.95}).start()
    send(mta.start().port, b"Subject: Bare\r\n\r\n" + body_of(gtube()), source="127.0.0.2")
    trained.run("quarantine", "release", trained.held()[0]["id"])
    assert values(sink.wait()[0].data, "Message-Id")
    assert trained.held() == []


def test_the_hold_queue_is_an_option(mta, trained):
    trained.configure({"thresholds.quarantine": 0.95, "milter.hold_queue": True}).start()
    assert send(mta.port, SPAM).startswith("250")
    assert (mta.on_hold(), trained.held()) == (1, [])


def test_the_mta_keeps_what_the_quarantine_cannot(mta, trained, sink):
    assert send(mta.port, HAM).startswith("4")  # filterd is down
    trained.configure({"thresholds.quarantine": 0.95, "quarantine.max_megabytes": 1}).start()
    large = gtube() + (b"x" * 70 + b"\r\n") * 20_000
    assert send(mta.port, large).startswith("451")
    assert sink.deliveries == []


def test_sigterm_lets_the_message_in_flight_finish(mta, trained, sink):
    trained.configure({"workers": 2}).start()
    with Client(mta.port) as client:
        client.begin()
        trained.process.terminate()
        eventually(lambda: not os.path.exists(mta.milter_socket.removeprefix("unix:")))
        with pytest.raises(subprocess.TimeoutExpired):
            trained.process.wait(1)
        assert client.say(SPAM + b".").startswith("250")
    assert trained.process.wait(20) == 0
    assert values(sink.wait()[0].data, "X-Spam-Flag") == ["YES"]


@only_postfix
def test_the_client_counts_as_it_does_behind_the_proxy(mta, trained, sink):
    clients = {
        "ham": "NAME=mail.example.org ADDR=192.0.2.10",
        "spam": "NAME=dsl7.example.net ADDR=198.51.100.77",
    }

    def send_from(label, data):
        with Client(mta.port) as client:
            client.say(f"XCLIENT {clients[label]}")
            client.say(f"EHLO {label}.example")
            client.send(data)
        return sink.wait(len(trained.events("message")))[-1].data

    trained.start()
    for number in range(5):
        for label in clients:
            trained.run(
                "train", f"--{label}", "-", stdin=send_from(label, message(label, number=number))
            )
    neutral = message("Nothing that tells", number=99)
    by_milter = {label: send_from(label, neutral) for label in clients}
    indicators = {k: float(values(v, "X-Spam-Indicator")[0]) for k, v in by_milter.items()}
    assert indicators["spam"] > indicators["ham"] + 0.2

    trained.stop()
    trained.configure(
        {
            "milter.listen": None,
            "proxy.listen": f"127.0.0.1:{trained.port}",
            "proxy.relay": f"127.0.0.1:{mta.return_port}",
        }
    )
    mta.stop()
    mta.tool("postconf", "-e", "smtpd_milters=")
    mta.apply("before-queue", trained.port).start()
    trained.start()
    sink.deliveries.clear()
    for label in clients:
        assert float(values(send_from(label, neutral), "X-Spam-Indicator")[0]) == indicators[label]


@only_postfix
@pytest.mark.parametrize("scored", [False, True])
def test_only_authenticated_mail_passes_unscored(mta, trained, sink, scored):
    trained.configure({"milter.score_authenticated": scored}).start()
    with Client(mta.port) as client:
        client.say("XCLIENT LOGIN=staff")
        client.say("EHLO laptop.example")
        client.send(SPAM)
    assert bool(values(sink.wait()[0].data, "X-Spam-Flag")) == scored
    with Client(mta.port, hello=b"EHLO caf\xe9") as client:
        assert client.send(SPAM, sender="<a@example.org>").startswith("250")
    assert values(sink.wait(2)[1].data, "X-Spam-Flag") == ["YES"]


@only_postfix
def test_the_socket_has_its_mode_and_group(mta, trained):
    path = mta.milter_socket.removeprefix("unix:")
    shutil.chown(os.path.dirname(path), group="root")
    os.chmod(os.path.dirname(path), 0o755)
    trained.configure({"milter.group": "no-such-group"})
    assert "there is no group 'no-such-group'; name the MTA's" in trained.attempt("check").err
    trained.configure({"milter.group": "postfix", "milter.mode": "0620"}).start()
    status = os.stat(path)
    assert (stat.S_IMODE(status.st_mode), grp.getgrgid(status.st_gid).gr_name) == (0o620, "postfix")
    trained.kill()
    trained.configure({"milter.mode": None}).start()  # over the socket that was left
    assert send(mta.port, HAM).startswith("250")


def test_over_tcp(trained, postfix, sink):
    need_milter()
    address = f"127.0.0.1:{free_port()}"
    postfix.tool("postconf", "-e", f"smtpd_milters=inet:{address}")
    postfix.start()
    trained.configure({"milter.listen": address, "workers": 2}).start()
    large = SPAM + (b"x" * 70 + b"\r\n") * 20_000
    assert send(postfix.port, large).startswith("250")
    assert body_of(sink.wait()[0].data) == body_of(large)
    assert values(sink.deliveries[0].data, "X-Spam-Indicator")


@only_postfix
@pytest.mark.parametrize("name", ["from_wire", "Envelope", "Client.received"])
def test_an_exception_means_try_again(mta, trained, sink, name):
    trained.start_broken("filterd.frontends.milter.conversation", name)
    assert send(mta.port, b"X-Spam-Indicator-Id: 1\r\n" + HAM).startswith(
        "451 4.3.0 The mail filter"
    )
    assert sink.deliveries == []


@only_postfix
def test_scoring_does_not_run_in_libmilters_threads(mta, trained, sink):
    """There it aborts Python 3.13, once a connection has moved to another thread."""
    code = """
import threading, filterd.cli.main, filterd.classify.model as model
tokenize = model.tokenize
def watched(packed):
    print("tokenized in", threading.current_thread().name, flush=True)
    return tokenize(packed)
model.tokenize = watched
filterd.cli.main.run()
"""
    trained.start(command=[sys.executable, "-c", code, *trained.command("serve")[3:]])
    for data in (HAM, HAM + b"word\r\n" * 50_000):
        assert send(mta.port, data).startswith("250")
    assert set(re.findall("tokenized in ([A-Za-z]+)", trained.log)) == {"MainThread", "score"}


def test_without_the_extra_it_says_what_to_install(site):
    site.configure({"milter.listen": "127.0.0.1:0"})
    (site.folder / "milter.py").write_text("raise ImportError")
    code = f"import sys, filterd.cli.main as m; sys.path.insert(0, '{site.folder}'); m.run()"
    done = subprocess.run(
        [sys.executable, "-c", code, *site.command("serve")[3:]], capture_output=True, check=False
    )
    assert (done.returncode, done.stderr.count(b"\n")) == (78, 1)
    assert b'".[milter]"' in done.stderr
