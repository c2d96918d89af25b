"""`filterd dev`, the pytest fixture and the Python API."""

import base64
import re
import smtplib
import ssl
import subprocess
import sys
from email.message import EmailMessage

import pytest

from filterd.api import Filter
from filterd.dev.testing import mail_trap
from filterd.errors import InputError
from tests.support.composed import wire
from tests.support.mail import HAM, SPAM, made_up, message
from tests.support.smtp import Client, send
from tests.support.system import free_port, run


@pytest.fixture(scope="module")
def shared_trap():
    with mail_trap() as trap:
        yield trap


@pytest.fixture
def trap(shared_trap):
    shared_trap.clear()
    return shared_trap


def test_the_printed_commands_show_both_verdicts(site, sink):
    site.start_dev()
    for code in re.findall(r"python3 -c '(.*)'", site.log):
        run(sys.executable, "-c", code)
    assert [event["verdict"] for event in site.events("message")] == ["ham", "spam"]
    newest = site.api("/messages")["messages"][0]
    assert (newest["subject"], newest["verdict"]) == ("You have WON", "spam")
    assert site.http(f"/api/v1/messages/{newest['id']}/release", b"").status == 400
    assert sink.deliveries == []
    assert site.stop() == 0
    assert len(site.json("--dev", "quarantine", "list")) == 2
    assert site.held() == []


def test_it_forwards_and_makes_trouble_when_told(site, sink):
    rules = "--answer", "busy@*=451", "--answer", "gone@*=550"
    site.start_dev("--relay", f"127.0.0.1:{sink.port}", *rules)
    replies = [send(site.port, HAM, to=[f"<{name}@x.test>"])[:3] for name in ("busy", "GONE", "a")]
    assert replies == ["451", "550", "250"]
    assert len(sink.deliveries) == len(site.api("/messages")["messages"]) == 1


def test_it_forwards_into_postfix_once(site, postfix, sink):
    postfix.start()
    site.configure({"thresholds.quarantine": 1.0, "block.senders": ["held@x.test"]})
    site.start_dev("--relay", f"127.0.0.1:{postfix.port}")
    assert "queued as" in send(site.port, HAM)
    (forwarded,) = site.api("/messages")["messages"]
    assert sink.wait()[0].data.endswith(site.http("/api/v1/messages/latest/raw").body)
    refusal = site.http(f"/api/v1/messages/{forwarded['id']}/release", b"")
    assert (refusal.status, b"not sent again" in refusal.body) == (400, True)
    assert b'value="release"' not in site.http(f"/messages/{forwarded['id']}").body

    send(site.port, message("Held back"), sender="<held@x.test>")
    site.api(f"/messages/{site.api('/messages/latest')['id']}/release", b"")
    assert sink.wait(2)[1].data.endswith(b"Held back\r\n")
    assert postfix.log.count("(queue active)") == 2


@pytest.mark.parametrize("option", ["--smtp", "--smtps", "--web"])
def test_it_binds_to_loopback_only(site, option):
    done = site.attempt("dev", option, "0.0.0.0:0")
    assert (done.status, "not a loopback address" in done.err) == (78, True)


def test_the_fixture_takes_real_mail_settings(filterd):
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = "app@example.org", "you@example.org", "Your order"
    mail.set_content("Thanks for your order. The receipt is attached.")
    with smtplib.SMTP(*filterd.address) as client:
        client.starttls(context=ssl.create_default_context(cafile=filterd.ca_file))
        client.login("anyone", "anything")
        client.send_message(mail)
    (caught,) = filterd.wait()
    assert (caught.verdict, caught.recipients, caught.subject) == (
        "ham",
        ["you@example.org"],
        "Your order",
    )
    assert caught.message["X-Spam-Indicator"] == f"{caught.indicator:.4f}"

    filterd.train(spam=[mail])
    send(filterd.port, caught.data)
    assert filterd.wait(2)[1].verdict == "spam"
    with pytest.raises(TimeoutError, match="2 of 3"):
        filterd.wait(3, timeout=0.05)


@pytest.mark.parametrize(
    "lines",
    [
        ["auth plain AGEAYg=="],
        ["AUTH PLAIN", "AGEAYg=="],
        ["AUTH login", "YQ==", "Yg=="],
        ["AUTH LOGIN YQ==", ""],
        ["AUTH CRAM-MD5", "YSAwMA=="],
        [f"AUTH XOAUTH2 {base64.b64encode(bytes(6000)).decode()}"],
        ["AUTH OAUTHBEARER", "YQ=="],
        ["AUTH X-OWN ="],
    ],
    ids=lambda lines: lines[0][:14],
)
def test_any_auth_is_accepted(trap, lines):
    with Client(trap.port) as client:
        assert "AUTH PLAIN LOGIN CRAM-MD5 XOAUTH2" in client.offers
        assert [client.say(x)[:3] for x in ("AUTH", "AUTH PLAIN", "*")] == ["501", "334", "501"]
        assert [client.say(x)[:3] for x in lines] == ["334"] * (len(lines) - 1) + ["235"]
        assert client.send(HAM).startswith("250")
    assert len(trap.wait()) == 1


def send_with_implicit_tls(port, ca_file):
    context = ssl.create_default_context(cafile=ca_file)
    with smtplib.SMTP_SSL("127.0.0.1", port, "client.test", context=context) as client:
        client.login("anyone", "anything")
        assert not client.has_extn("starttls")
        client.sendmail("app@example.org", "you@example.org", HAM)


def test_implicit_tls(site, trap):
    port = free_port()
    site.start_dev("--smtps", f"127.0.0.1:{port}")
    send_with_implicit_tls(port, re.search(r"trust (\S+)", site.log)[1])
    assert site.api("/messages")["total"] == 1
    assert (site.stop(), "Traceback" in site.log) == (0, False)
    send_with_implicit_tls(trap.smtps_port, trap.ca_file)
    assert len(trap.wait()) == 1


def test_a_caught_message_is_taken_apart(trap):
    mail = EmailMessage()
    mail["Subject"] = "Acme™ 20 m²"
    mail.set_content("Grüße.\nOpen acme://verify?t=1, or https://example.org/v?t=1&u=2.")
    html = '<a href="https://example.org/v?t=1&amp;u=2">Verify</a><img src="https://example.org/i">'
    mail.add_alternative(html, subtype="html")
    mail.add_attachment(b"%PDF\xff", "application", "pdf", filename="Größe.pdf")
    send(trap.port, wire(mail))
    (caught,) = trap.wait()
    assert (caught.subject, caught.html) == ("Acme™ 20 m²", f"{html}\n")
    assert caught.text.startswith("Grüße.\nOpen")
    assert caught.links == ["https://example.org/v?t=1&u=2", "acme://verify?t=1"]
    assert [link.text for link in caught.links] == ["Verify", ""]
    (file,) = caught.attachments
    assert (file.name, file.type, file.data) == ("Größe.pdf", "application/pdf", b"%PDF\xff")


def test_the_fixture_waits_for_certain_mail_and_clears(trap):
    for name, subject in (("ann", "Welcome"), ("joann", "Welcome"), ("ann", "Reset your password")):
        send(trap.port, message(subject=subject), to=[f"<{name}@x.test>"])
    assert [x.subject for x in trap.wait(to="Ann@x.test")] == ["Welcome", "Reset your password"]
    assert [x.recipients for x in trap.wait(to="j*", subject="welc")] == [["joann@x.test"]]
    with pytest.raises(TimeoutError, match=r"(?s)0 of 1.*'Welcome' to joann@x\.test"):
        trap.wait(timeout=0, to="joann@x.test", subject="Reset")
    trap.clear()
    assert trap.messages == []


def test_the_fixture_can_fail_once_or_be_slow(filterd):
    filterd.answer("inbox@*", 451, times=1)
    assert [send(filterd.port, HAM)[:3] for _ in range(2)] == ["451", "250"]
    filterd.answer("*", delay=30)
    with Client(filterd.port) as client:
        client.socket.settimeout(0.5)
        with pytest.raises(TimeoutError):
            client.begin()


def test_the_plugin_loads_nothing_in_runs_that_do_not_use_it(folder):
    (folder / "test_it.py").write_text(
        "import sys\ndef test_it():\n"
        "    assert {m for m in sys.modules if m.startswith('filterd')}"
        " == {'filterd', 'filterd.pytest_plugin'}\n"
    )
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=folder, check=True)


def test_the_python_api(site):
    with Filter(site.state) as spam_filter:
        assert spam_filter.score(SPAM)[1:] == ("spam", "")
        ham, spam = ([made_up(label, n) for n in range(100)] for label in ("ham", "spam"))
        assert spam_filter.train(ham=ham, spam=spam) == 200
        assert spam_filter.train(ham=ham[0]) == 0
        assert spam_filter.score(SPAM.decode()).indicator == site.score(SPAM)["indicator"] > 0.95
        assert spam_filter.explain(message("cash prize"))["evidence"]
        assert (spam_filter.forget(ham[0]), spam_filter.forget(ham[0])) == (True, False)
        with pytest.raises(InputError, match="empty"):
            spam_filter.train(ham=[b""])
    assert site.lessons() == {"ham": 99, "spam": 100}
