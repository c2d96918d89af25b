"""Uses an installed filterd through its commands alone, in the current folder."""

import json
import re
import smtplib
import ssl
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import contextmanager
from pathlib import Path

FOLDER = Path(tempfile.mkdtemp(dir=".")).absolute()
FILTERD = [Path(sys.executable).with_name("filterd"), "--config", FOLDER / "filterd.toml"]
SPAM = "Subject: You have WON\r\n\r\nClick here now to claim your free cash prize\r\n"
HAM = "Subject: Notes\r\n\r\nThanks for the notes from the meeting\r\n"


def run(*argv, text=""):
    return subprocess.check_output([*FILTERD, *argv], input=text, text=True)


@contextmanager
def running(argv, ready):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*FILTERD, *argv], text=True, **pipes) as process:
        try:
            output = ""
            while ready not in output:
                line = process.stdout.readline()
                assert line, output
                output += line
            yield output, [int(port) for port in re.findall(r"127\.0\.0\.1:(\d+)", output)]
        finally:
            process.terminate()
            process.communicate()
    assert process.returncode == 0


def get(port, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return opener.open(f"http://127.0.0.1:{port}{path}").read().decode()


ANY = "127.0.0.1:0"
(FOLDER / "filterd.toml").write_text('state_dir = "state"\n')
with running(["dev", "--smtp", ANY, "--web", ANY], "Try some spam") as (said, (inbox, console)):
    with smtplib.SMTP("127.0.0.1", inbox) as client:
        client.starttls(context=ssl.create_default_context(cafile=re.search("trust (.*)", said)[1]))
        client.login("any", "thing")
        client.sendmail("a@example.org", "b@example.org", f"Content-Type: text/html\r\n{SPAM}")
    (caught,) = json.loads(get(console, "/api/v1/messages"))["messages"]
    assert caught["verdict"] == "spam", caught
    assert "Why" in get(console, f"/messages/{caught['id']}")
    assert "cash prize" in get(console, f"/messages/{caught['id']}/preview")
    assert "--spam" in get(console, "/static/style.css")

    (FOLDER / "filterd.toml").write_text(
        f'state_dir = "state"\nproxy.listen = "{ANY}"\nproxy.relay = "127.0.0.1:{inbox}"\n'
        f'web.listen = "{ANY}"\n'
    )
    run("train", "--ham", "-", text=HAM)
    run("train", "--spam", "-", text=SPAM)
    assert json.loads(run("score", "--json", "-", text=SPAM))["indicator"] > 0.9
    korean = "Content-Type: text/plain; charset=ks_c_5601-1987\nContent-Transfer-Encoding: base64"
    run("train", "--ham", "-", text=f"{korean}\n\njGM=\n")
    assert "똠" in run("explain", "-", text="똠")
    with running(["serve"], "ready ") as (_, (proxy, monitoring)):
        with smtplib.SMTP("127.0.0.1", proxy) as client:
            client.sendmail("a@example.org", "b@example.org", HAM)
        assert 'filterd_actions_total{action="deliver"} 1' in get(monitoring, "/metrics")
    assert json.loads(get(console, "/api/v1/messages"))["total"] == 2

run("examples", FOLDER / "examples")
assert (FOLDER / "examples/systemd/filterd.service").exists()
print(f"The install on Python {sys.version.split()[0]} works.")
