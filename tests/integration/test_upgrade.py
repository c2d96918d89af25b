"""A site that runs release 0.1.1 is upgraded while mail arrives, with its settings unchanged."""

import json
import re
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.mail import HAM, SPAM, body_of, gtube, made_up, values
from tests.support.smtp import send
from tests.support.system import ROOT, eventually, need, need_milter, open_folder, run

RELEASE = "4ca1dab7689361b73ecffe4741d3a817d7c6b162"  # the commit of 0.1.1
VERDICT = "X-Spam-Indicator-Verdict"

pytestmark = pytest.mark.timeout(600)  # 0.1.1 is installed, and compiles itself when it first runs


@pytest.fixture(scope="module")
def old_program():
    """Release 0.1.1 in an environment of its own, with the dependencies that it had locked."""
    need_milter()
    git = [need("git", "git"), "-C", ROOT]
    found = subprocess.run([*git, "cat-file", "-e", RELEASE], capture_output=True, check=False)
    if found.returncode:
        pytest.skip("needs a clone with the history of release 0.1.1")
    uv = Path(sys.executable).with_name("uv")
    with open_folder() as folder:
        run(*git, "archive", "--prefix=source/", "--output", folder / "source.tar", RELEASE)
        run("tar", "-xf", "source.tar", cwd=folder)
        run(uv, "venv", "--python", sys.executable, "venv", cwd=folder)
        wanted = "--constraint", "source/requirements.lock", "./source[milter,postgres]"
        run(uv, "pip", "install", "--python", "venv", *wanted, cwd=folder)
        program = folder / "venv/bin/filterd"
        assert run(program, "--version") == "filterd 0.1.1\n"
        yield program


class Traffic:
    """Sends ham and GTUBE to each port in turn, and keeps the reply to each message."""

    def __init__(self, ports):
        self.ports, self.replies = ports, {}
        self._stop = threading.Event()

    def _send(self):
        for number in range(10_000, 15_000):
            data = gtube(number) if number % 2 else made_up("ham", number)
            try:
                reply = send(self.ports[number // 2 % len(self.ports)], data)
            except OSError:
                reply = ""
            self.replies[number] = reply[:3]
            if self._stop.wait(0.05):
                return

    @contextmanager
    def flowing(self):
        thread = threading.Thread(target=self._send)
        thread.start()
        try:
            yield
        finally:
            self._stop.set()
            thread.join()

    def with_reply(self, code):
        return {number for number, reply in dict(self.replies).items() if reply == code}

    def wait_for(self, code, count):
        before = len(self.with_reply(code))
        eventually(lambda: len(self.with_reply(code)) >= before + count, 60)


def number_of(data):
    return int(re.search(rb"Message-ID: <(\d+)@", data)[1])


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def contents(command):
    """Return each held message's listing and bytes, by its id."""
    return {
        row["id"]: (row, command("quarantine", "show", "--raw", row["id"]))
        for row in json_lines(command("quarantine", "list", "--json"))
    }


def assert_still_held(before, site):
    now = contents(site.run)
    for id_, (row, data) in before.items():
        assert row.items() <= now[id_][0].items()
        assert now[id_][1] == data


def test_a_running_site_is_upgraded(
    old_program, stored, new_site, postfix, sink, mailboxes, folder
):
    site = stored.with_console().configure(
        {
            "thresholds.quarantine": 0.95,
            "milter.listen": postfix.milter_socket,
            "block.senders": ["blocked.example"],
        }
    )
    settings = site.config.read_bytes()
    old_command = [old_program, "--config", site.config]

    def old(*argv, stdin=b""):
        return run(*old_command, *argv, input=stdin)

    # Release 0.1.1, behind a Postfix that its own script has set up.
    assert postfix.script("milter", source="tests/fixtures/postfix-0.1").returncode == 0
    old("train", *mailboxes)
    old("train", "--spam", "-", stdin=made_up("ham", 500))
    old("train", "--ham", "-", stdin=made_up("ham", 500))
    site.start(command=[*old_command, "serve"])
    postfix.start()
    spam = {site.port: made_up("spam", 600), postfix.port: gtube(601)}
    for port, data in spam.items():
        assert send(port, data).startswith("250")
    held, secret = contents(old), site.secret
    assert len(held) == 2
    old("backup", folder / "backup")

    traffic = Traffic([site.port, postfix.port])
    with traffic.flowing():
        traffic.wait_for("250", 12)
        assert site.stop() == 0
        traffic.wait_for("451", 2)  # from Postfix
        site.start()
        eventually(lambda: site.http("/healthz").status == 200, 60)
        traffic.wait_for("250", 12)

    # Every message that got 250 is in exactly one place, and none was refused for good.
    assert set(traffic.replies.values()) <= {"250", "451", "421", ""}
    eventually(lambda: not postfix.queue())
    delivered = Counter(number_of(delivery.data) for delivery in sink.deliveries)
    kept = Counter(number_of(data.encode()) for _, data in contents(site.run).values())
    for number in traffic.with_reply("250"):
        assert delivered[number] + kept[number] == 1
        assert kept[number] or number % 2 == 0  # GTUBE is held

    assert (site.config.read_bytes(), site.secret) == (settings, secret)
    assert site.lessons() == {"ham": 121, "spam": 120}
    assert_still_held(held, site)
    assert site.api("/messages")["total"] == kept.total()

    # The old lessons give verdicts and are enough to hold mail, and the old lists apply.
    for port in (site.port, postfix.port):
        count = len(sink.deliveries)
        assert send(port, SPAM).startswith("250")
        assert send(port, HAM, sender="<a@blocked.example>").startswith("250")
        assert send(port, HAM).startswith("250")
        (delivery,) = sink.wait(count + 1)[count:]
        assert (number_of(delivery.data), values(delivery.data, VERDICT)) == (9001, ["ham"])
        newest = [row["verdict"] for row in site.held()[:2]]
        assert newest == ["spam (blocked: sender blocked.example)", "spam"]

    # The old lessons are still known by their messages.
    site.run("train", *mailboxes)
    site.run("forget", "-", stdin=made_up("ham", 500))
    assert site.lessons() == {"ham": 120, "spam": 120}

    # Mail that 0.1.1 held, through either front end, is released whole.
    count = len(sink.deliveries)
    site.run("quarantine", "release", *held)
    released = [body_of(delivery.data) for delivery in sink.wait(count + 2)[count:]]
    assert sorted(released) == sorted(map(body_of, spam.values()))
    assert site.lessons() == {"ham": 122, "spam": 120}

    # Its backup restores, and it refuses the upgraded database instead of harming it.
    restored = new_site()
    restored.run("restore", folder / "backup")
    assert restored.lessons() == {"ham": 121, "spam": 120}
    assert_still_held(held, restored)
    assert [restored.score(data)["verdict"] for data in (HAM, SPAM)] == ["ham", "spam"]
    refusal = subprocess.run([*old_command, "status"], capture_output=True, check=False)
    assert refusal.returncode
    assert b"format 2" in refusal.stderr
    assert site.stop() == 0
