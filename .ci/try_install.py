"""Uses an installed filterd mostly through its commands, in the current folder, as root.

With `--uncompiled`, the install is expected to be so.
"""

import email
import json
import re
import smtplib
import ssl
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import sandbox
import servers
from aiosmtpd.controller import Controller

COMPILED = "--uncompiled" not in sys.argv
FOLDER = Path(tempfile.mkdtemp(dir=".")).absolute()
FILTERD = [Path(sys.executable).with_name("filterd"), "--config", FOLDER / "filterd.toml"]
ANY = "127.0.0.1:0"
SPAM = "Subject: You have WON\r\n\r\nClick here now to claim your free cash prize\r\n"
HAM = "Subject: Notes\r\n\r\nThanks for the notes from the meeting\r\n"
STYLED = """Content-Type: text/html

<style>
@media screen { div > p.a:nth-child(2) { display: none } }
p[title^=b] { color: rgb(255 255 255); background: hsl(0, 0%, 100%) }
</style><div><p class=a>walrus</p><p class=a>narwhal</p><p title=bc>dugong</p></div>
"""
RUSSIAN = "Здравствуйте, высылаю вам протокол вчерашнего совещания и новый договор на подпись."
CLIENTS, MESSAGES_EACH = 8, 100 if COMPILED else 5


def run(*argv, data=""):
    data = data.encode() if isinstance(data, str) else data
    return subprocess.check_output([*FILTERD, *argv], input=data).decode()


@contextmanager
def running(argv, ready):
    """Yield what the command said until it was ready, and the ports that it named."""
    log = FOLDER / f"{argv[0]}.log"
    with log.open("w") as file:
        process = subprocess.Popen([*FILTERD, *argv], stdout=file, stderr=file)
    try:
        wait_for(lambda: ready in log.read_text() or process.poll() is not None)
        said = log.read_text()
        yield said, [int(port) for port in re.findall(r"127\.0\.0\.1:(\d+)", said)]
        process.terminate()
        assert process.wait(90) == 0
    except BaseException:
        process.terminate()
        print(log.read_text()[-4000:], file=sys.stderr)
        raise


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def get(port, path, secret=""):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    if secret:
        opener.addheaders = [("Authorization", f"Bearer {secret}")]
    return opener.open(f"http://127.0.0.1:{port}{path}").read().decode()


def send(port, message):
    with smtplib.SMTP("127.0.0.1", port, "client.example.test", timeout=60) as client:
        client.sendmail("a@example.org", "b@example.org", message)


def try_local_relay():
    argv = ["dev", "--smtp", ANY, "--web", ANY]
    with running(argv, "Try some spam") as (said, (inbox, console)):
        with smtplib.SMTP("127.0.0.1", inbox, "client.example.test") as client:
            authority = re.search("trust (.*)", said)[1]
            client.starttls(context=ssl.create_default_context(cafile=authority))
            client.login("any", "thing")
            client.sendmail("a@example.org", "b@example.org", f"Content-Type: text/html\r\n{SPAM}")
        (caught,) = json.loads(get(console, "/api/v1/messages"))["messages"]
        assert caught["verdict"] == "spam", caught
        assert "Why" in get(console, f"/messages/{caught['id']}")
        assert "cash prize" in get(console, f"/messages/{caught['id']}/preview")
        assert "--spam" in get(console, "/static/style.css")


def try_commands():
    assert json.loads(run("status", "--json"))["compiled"] == COMPILED
    assert ("install gcc" in run("status")) != COMPILED
    run("train", "--ham", "-", data=HAM)
    run("train", "--spam", "-", data=SPAM)
    assert json.loads(run("score", "--json", "-", data=SPAM))["indicator"] > 0.9
    run("examples", FOLDER / "examples")
    assert (FOLDER / "examples/systemd/filterd.service").exists()


def try_reader():
    """Only words that were learned are evidence, so `explain` shows what was read."""
    korean = "Content-Type: text/plain; charset=ks_c_5601-1987\nContent-Transfer-Encoding: base64"
    run("train", "--ham", "-", data=f"{korean}\n\njGM=\n")
    assert "똠" in run("explain", "-", data="똠")
    run("train", "--ham", "-", data=f"Subject: Minutes\n\n{RUSSIAN}\n".encode("koi8-r"))
    assert "протокол" in run("explain", "-", data="протокол")
    run("train", "--ham", "-", data="walrus narwhal dugong")
    evidence = run("explain", "--top", "100", "-", data=STYLED)
    assert [word for word in ("walrus", "narwhal", "dugong") if word in evidence] == ["walrus"]


SIGNED_AND_CHECKED = """
import asyncio, base64, dkim, nacl.signing
from filterd.checks.dns.signatures import SignedMessage
from filterd.checks.dns.spf import check_spf
from filterd.checks.dns.verifier import Verifier
from filterd.checks.domains import organization_of

class Lookups:
    def cached(self, question):
        return None

    async def get(self, name, kind):
        return (b"v=spf1 ip4:192.0.2.0/24 -all",)

assert asyncio.run(check_spf(Lookups(), "192.0.2.1", "a", "example.org", "")) == "pass"
assert organization_of("a.example.co.uk") == "example.co.uk"
key, data = nacl.signing.SigningKey.generate(), b"From: a@example.org\\r\\n\\r\\nHello\\r\\n"
secret, public = (base64.b64encode(bytes(x)) for x in (key, key.verify_key))
field = dkim.sign(data, b"s", b"example.org", secret, signature_algorithm=b"ed25519-sha256")
keys = {"s._domainkey.example.org": (b"k=ed25519; p=" + public,)}
assert SignedMessage(field + data, []).verify(keys)[0].result == "pass"
"""


def try_sender_checks():
    """Their libraries, with the answers at hand, so that nothing is looked up."""
    subprocess.run([sys.executable, "-c", SIGNED_AND_CHECKED], check=True)


class Sink:
    def __init__(self):
        self.messages = []

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(email.message_from_bytes(envelope.content))
        return "250 OK"


def try_daemon(database):
    sink, relay, milter = Sink(), servers.free_port(), FOLDER / "milter.sock"
    (FOLDER / "filterd.toml").write_text(f"""
        state_dir = "shared-state"
        workers = 2
        database.url = "{database}"
        proxy = {{ listen = "{ANY}", relay = "127.0.0.1:{relay}" }}
        milter = {{ listen = "unix:{milter}", group = "postfix" }}
        web.listen = "{ANY}"
    """)
    run("train", "--ham", "-", data=HAM)
    run("train", "--spam", "-", data=SPAM)
    next_hop = Controller(sink, "127.0.0.1", relay, server_hostname="sink.example.test")
    next_hop.start()
    with (
        running(["serve"], "ready ") as (said, (proxy, console)),
        servers.postfix(FOLDER / "postfix", milter, relay) as postfix,
    ):
        assert ("install gcc" in said) != COMPILED
        # pymilter gives each connection a thread, and moves Python's thread states between them.
        each = CLIENTS * MESSAGES_EACH // 2
        with ThreadPoolExecutor(CLIENTS) as clients:
            list(clients.map(send, [postfix] * 2 * each, [HAM, SPAM] * each))
        send(proxy, HAM)
        send(proxy, SPAM)
        wait_for(lambda: len(sink.messages) == 2 * each + 2)
        scored = Counter((m["Subject"], float(m["X-Spam-Indicator"]) > 0.5) for m in sink.messages)
        assert scored == {("Notes", False): each + 1, ("You have WON", True): each + 1}, scored
        metrics = get(console, "/metrics")
        assert f'filterd_actions_total{{action="deliver"}} {2 * each + 2}' in metrics, metrics
        assert not re.search(r"filterd_errors_total\S* [1-9]", metrics), metrics
        assert 'type="password"' in get(console, "/")
        secret = (FOLDER / "shared-state/console-secret").read_text().strip()
        assert json.loads(get(console, "/api/v1/messages", secret))["total"] == 0
        get(console, "/healthz")
    next_hop.stop()


FOLDER.chmod(0o755)  # for Postfix and PostgreSQL
(FOLDER / "filterd.toml").write_text('state_dir = "state"\n')
try_local_relay()
try_commands()
try_reader()
with servers.postgres(FOLDER / "postgres") as url:
    sandbox.deny_write_execute()
    try_sender_checks()
    try_daemon(url)
print(f"Python {sys.version.split()[0]}, {'compiled' if COMPILED else 'uncompiled'}: it works.")
