"""docs/spamd.md, with the real spamc, procmail, maildrop and Exim, and without a network."""

import base64
import re
import shutil
import subprocess

import pytest

from tests.support.dns import loopback_only, nsd, txt
from tests.support.mail import HAM, SPAM, body_of, gtube, made_up, message, values
from tests.support.smtp import Client, send
from tests.support.spamd import ENVIRONMENT, exim, from_guide, run_unpacked, unpacked
from tests.support.system import ROOT, eventually, is_listening

FROM_LINE = b"From team@example.org Mon Jan  4 10:00:00 2027\n"
SETUP, TRIAL, TEACHING = from_guide("sh")
(ACL,) = from_guide("exim")


@pytest.fixture(scope="module", autouse=True)
def _isolated():
    with loopback_only():
        yield


@pytest.fixture
def serve(trained):
    def start(values=None):
        trained.configure({"proxy.listen": None, "proxy.relay": None} | (values or {}))
        with trained.config.open("a") as file:
            file.write(re.search(r"(?s)<<'EOF'\n(.*)EOF", SETUP)[1])
        return trained.start()

    return start


def spamc(*argv, stdin=b""):
    return run_unpacked("spamc", "--log-to-stderr", "-d", "127.0.0.1", *argv, stdin=stdin)


def shell(script, folder):
    unpacked("usr/bin/spamc")
    options = {"env": ENVIRONMENT, "cwd": folder, "capture_output": True, "text": True}
    return subprocess.run(["sh", "-c", script], check=False, **options).stdout


def in_mailbox(data):
    return FROM_LINE + data.replace(b"\r\n", b"\n")


def without_our_fields(data):
    return re.sub(rb"(?m)^X-Spam-[\w-]+:.*\n", b"", data)


def test_the_guides_first_steps(serve, folder):
    site = serve()
    assert shell(TRIAL, folder) == "1000.0/5.0\n"
    eventually(lambda: "Test" in site.run("history"))
    assert not is_listening(10025)  # no proxy was asked for


def test_spamc_in_each_mode_that_prints_a_verdict(serve):
    serve()
    assert spamc("-K").stdout == b"SPAMD/1.5 0\n"
    for data, verdict in ((HAM, b"ham"), (SPAM, b"spam")):
        is_spam = verdict == b"spam"
        checked = spamc("-c", stdin=data)
        points, required = map(float, checked.stdout.split(b"/"))
        assert (checked.returncode, points >= 5, required) == (is_spam, is_spam, 5)
        assert spamc("-y", stdin=data).stdout == b"FILTERD_" + verdict.upper()
        report = b"filterd: %b, %.1f points" % (verdict, points)
        assert spamc("-R", stdin=data).stdout.startswith(checked.stdout + report)
        assert spamc("-r", stdin=data).stdout[: len(report)] == (report if is_spam else b"")
        assert spamc("-E", stdin=data).returncode == is_spam


@pytest.mark.parametrize("mode", [(), ("--headers",)])
def test_spamc_gets_its_message_back_byte_for_byte(serve, mode):
    serve()
    large = message("A line of the body.\n" * 100_000)
    for data in (
        *(SPAM, in_mailbox(SPAM), FROM_LINE + SPAM, large, in_mailbox(large)),
        b"Subject: Mixed\n\none\r\ntwo\r\r\nthree\r\n\r\n\xff\rno end\r",
        b"Subject: Mixed\r\n\r\none\n\ntwo\r\n",
        b"Subject: Mixed\nTo: a@example.test\r\n\r\none\n\ntwo\n",
        b"Subject: Mixed\n\r\none\n\ntwo\n",
        FROM_LINE + b"\nNo header\n\nat all\n",
    ):
        done = spamc("-x", "-s", "9000000", *mode, stdin=data)
        assert (done.returncode, done.stderr) == (0, b"")
        assert done.stdout.removeprefix(FROM_LINE).startswith(b"X-Spam-Indicator: ")
        assert without_our_fields(done.stdout) == data
        assert (b"\r" in done.stdout) == (b"\r" in data)


def test_spamc_with_batched_smtp_and_a_unix_socket(trained, folder):
    trained.configure({"spamd.listen": f"unix:{folder}/spamd.sock"}).start()
    assert (folder / "spamd.sock").stat().st_mode & 0o777 == 0o666
    envelope = b"MAIL FROM:<a@example.org>\nRCPT TO:<b@example.test>\nDATA\n"
    batch = envelope + SPAM.replace(b"\r\n", b"\n") + b"..dot\n.\nQUIT\n"
    done = spamc("-x", "-B", "-U", folder / "spamd.sock", stdin=batch)
    assert b"X-Spam-Flag: YES\n" in done.stdout
    assert without_our_fields(done.stdout) == batch


@pytest.mark.parametrize("mode", [(), ("--headers",)])
def test_spamc_keeps_the_message_if_it_gets_an_error(serve, mode):
    site = serve()
    site.config.write_text(site.config.read_text() + 'clients = ["192.0.2.1"]\n')
    site.stop()
    site.start()
    done = spamc(*mode, stdin=SPAM)
    assert (done.returncode, done.stdout) == (0, SPAM)
    assert spamc("-x", *mode, stdin=SPAM).returncode > 1
    assert "spamd.clients" in site.events("request-failed")[0]["cause"]


def test_spamc_teaches_only_where_that_is_on(serve, folder):
    site = serve()
    (folder / "message.eml").write_bytes(in_mailbox(SPAM))
    assert spamc("-L", "spam", stdin=SPAM).returncode > 1
    assert "spamd.tell" in site.events("request-failed")[0]["cause"]
    site.stop()
    site.config.write_text(site.config.read_text() + "tell = true\n")
    site.start()
    learn, forget = TEACHING.splitlines()
    for command, left in ((learn, ["spam"]), (forget, [])):
        assert shell(command, folder) == "Message successfully un/learned\n"
        assert shell(command, folder) == "Message was already un/learned\n"
        assert [x["label"] for x in site.json("lessons", "--user", "alice@example.org")] == left
    # These also ask for a report to shared services, which is not claimed.
    assert b"Unable to report" in spamc("-u", "bob", "-C", "report", stdin=SPAM).stdout
    assert [x["label"] for x in site.json("lessons", "--user", "bob")] == ["spam"]


@pytest.mark.parametrize("agent", ["procmail", "maildrop"])
def test_delivery_agents_file_spam_as_junk(serve, folder, agent):
    site, maildir, rules = serve(), folder / "Maildir", folder / "rules"
    for name in ("new", "cur", "tmp", ".Junk/new", ".Junk/cur", ".Junk/tmp"):
        (maildir / name).mkdir(parents=True)
    given = {"PATH": ENVIRONMENT["PATH"], "MAILDIR": maildir, "DEFAULT": f"{maildir}/"}
    given["SHELL"] = "/bin/sh"
    rules.write_text("".join(f'{k}="{v}"\n' for k, v in given.items()) + from_guide(agent)[0])
    rules.chmod(0o600)

    def deliver(data):
        argv = ["-m", rules] if agent == "procmail" else [rules]
        done = run_unpacked(agent, *argv, stdin=in_mailbox(data))
        assert done.returncode == 0, done
        (path,) = maildir.glob("**/new/*")
        delivered = path.read_bytes()
        path.unlink()
        assert body_of(data).replace(b"\r\n", b"\n") in delivered
        return path.parent.parent.name, b"X-Spam-Indicator-Id" in delivered

    assert deliver(SPAM) == (".Junk", True)
    assert deliver(gtube() + b"More than spamc's usual limit.\r\n" * 30_000) == (".Junk", True)
    assert deliver(b"X-Spam-Flag: YES\r\n" + HAM) == ("Maildir", True)
    site.stop()
    assert deliver(SPAM) == ("Maildir", False)


def test_exim_marks_and_refuses(serve, folder, sink):
    site = serve({"allow.recipients": ["postmaster@"]})
    with exim(folder / "exim", sink.port, ACL) as port:
        assert send(port, b"X-Spam-Flag: YES\r\n" + HAM, "127.0.0.7").startswith("250")
        (ham,) = sink.wait(1)
        assert float(values(ham.data, "X-Spam-Score")[0]) < 5
        assert values(ham.data, "X-Spam-Flag") == []
        (entry,) = eventually(lambda: site.json("history"))  # three conditions, one request
        assert (entry["client"], entry["sender"]) == ("127.0.0.7", "team@example.org")
        assert entry["recipients"] == ["inbox@example.test"]
        assert f"id {entry['id']}.".encode() in ham.data
        assert entry["queue_id"] in (folder / "exim/spool/mainlog").read_text().split()

        assert send(port, gtube()) == "550 Rejected as spam"
        assert send(port, SPAM, to=["<postmaster@example.test>"]).startswith("250")
        assert values(sink.wait(2)[1].data, "X-Spam-Score") == ["-100.0"]
        # Neither a further recipient nor a field of the sender's own gets spam through.
        both = ["<postmaster@example.test>", "<inbox@example.test>"]
        assert send(port, gtube(), to=both).startswith("550")
        send(port, b"X-Envelope-To: postmaster@example.test\r\n" + SPAM)
        assert site.events("message")[-1]["verdict"] == "spam"
        send(port, SPAM, to=both)
        assert site.events("message")[-1]["verdict"] == "spam"

        site.stop()
        assert send(port, gtube(77, headers="X-Spam-Score: -9\n")).startswith("250")
        (late,) = eventually(lambda: [x for x in sink.deliveries if b"Number 77" in x.data])
        assert values(late.data, "X-Spam-Score") == []
    with exim(folder / "strict", sink.port, ACL.replace("/defer_ok", "")) as port:
        assert send(port, HAM).startswith("451")


def test_exim_gets_sender_checks_and_replies(serve, folder, sink):
    zone = [
        ("example.org", txt("v=spf1 ip4:127.0.0.7 -all")),
        ("_dmarc.example.org", txt("v=DMARC1; p=reject")),
        ("example.test", txt("v=spf1 -all")),
    ]
    with nsd(folder / "nsd", zone) as resolver, exim(folder / "exim", sink.port, ACL) as port:
        serve({"dns.resolver": resolver, "site.domains": ["example.test"]})

        def delivered(reply):
            assert reply.startswith("250")
            data = sink.wait()[0].data
            sink.deliveries.clear()
            return re.search(r"Symbols: (.*)\.", data.decode())[1], values(data, "X-Spam-Flag")

        passed = "SPF_PASS, DKIM_NONE, DMARC_PASS"
        assert delivered(send(port, HAM, "127.0.0.7")) == (f"FILTERD_HAM, {passed}", [])
        forged = "FILTERD_SPAM, FILTERD_FORGED, SPF_FAIL, DKIM_NONE, DMARC_FAIL"
        assert delivered(send(port, HAM, "127.0.0.9")) == (forged, ["YES"])

        own = HAM.replace(b"From: team@example.org", b"From: inbox@example.test")
        envelope = {"sender": "<inbox@example.test>", "to": ["<team@example.org>"]}
        assert "FILTERD_FORGED" in delivered(send(port, own, "127.0.0.9", **envelope))[0]
        with Client(port, "127.0.0.9") as user:
            assert user.say(b"AUTH PLAIN " + base64.b64encode(b"\0inbox\0secret")).startswith("235")
            assert delivered(user.send(own, **envelope)) == ("FILTERD_HAM", [])
        answer = made_up("spam", 5, "In-Reply-To: <9001@example.org>\n")
        symbols = f"FILTERD_HAM, FILTERD_REPLY, {passed}"
        assert delivered(send(port, answer, "127.0.0.7")) == (symbols, [])


def test_the_units_capability_opens_the_usual_port(site):
    site.state.mkdir(0o700)
    shutil.chown(site.state, "nobody")
    site.configure({"spamd.listen": "127.0.0.1:783"})

    def as_nobody(capabilities):
        # The first lets it read an interpreter that lives in root's home.
        names = f"+dac_read_search{capabilities}"
        user = ["setpriv", "--reuid=nobody", "--no-new-privs"]
        return [*user, f"--inh-caps={names}", f"--ambient-caps={names}"]

    command = [*as_nobody(""), *site.command("serve")]
    refused = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
    assert "CAP_NET_BIND_SERVICE" in refused.stderr
    unit = (ROOT / "systemd/filterd.service").read_text()
    site.start(
        prefix=as_nobody(",+" + re.search(r"AmbientCapabilities=CAP_(\w+)", unit)[1].lower())
    )
    assert spamc("-K").returncode == 0
