"""A site with every feature in use at once, under faults, and an account of all that it accepted.

It needs root, and a network namespace with loopback alone.
"""

import http.client
import json
import os
import random
import re
import sqlite3
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count

import psutil

from tests.support import spamd
from tests.support.digests import Digest, at_hour, digests_in, fetch, recipients_of, with_digests
from tests.support.dns import nsd, txt
from tests.support.mail import body_of, gtube, made_up, message, values
from tests.support.mtas import Postfix
from tests.support.site import Site, is_alive
from tests.support.smtp import Client, Sink
from tests.support.system import eventually, fill_disk, free_port, run

_ZONE = [
    ("example.test", "MX 10 mx.example.test."),
    ("example.org", txt("v=spf1 ip4:192.0.2.0/24 ip4:127.0.0.0/8 -all")),
    ("_dmarc.example.org", txt("v=DMARC1; p=reject")),
]
# Spam has another fate for each of these than for the other users, who have it held.
_SPECIAL = ["tagged@example.test", "strict@example.test", "postmaster@example.test"]
_SETTINGS = {
    "workers": 2,
    "proxy.placement": "before-queue",
    "site.clients": ["10.0.0.0/8"],
    "spamd.tell": True,
    "lessons.reports": "reports",
    "allow.recipients": ["postmaster@"],
    "recipients": [
        {"match": ["tagged@"], "subject_tag": "[SPAM]", "thresholds": {"quarantine": False}},
        {"match": ["postmaster@"], "thresholds": {"quarantine": False}},
        {"match": ["strict@"], "thresholds": {"reject": 0.95}},
    ],
}
_BROKEN_CONNECTION = (OSError, http.client.HTTPException)


class Trial(ExitStack):
    def __init__(self, folder, mailboxes, postgres=None, model=None):
        super().__init__()
        self.postgres, self.counts, self.problems = postgres, Counter(), []
        self._numbers, self._ending = count(1), threading.Event()
        self._accepted, self._deleted, self._reported = set(), set(), set()
        self.sink = self.enter_context(Sink())
        self.postfix = Postfix(folder / "postfix", self.sink.port).apply("milter")
        self.callback(self.postfix.stop)
        self.postfix.start()
        site = self.site = with_digests(Site(folder / "site", self.sink.port)).with_console()
        site.state.mkdir()
        (site.folder / "reports").mkdir()
        run("mount", "-t", "tmpfs", "-o", "size=400m", "none", site.state)
        self.callback(run, "umount", "--lazy", site.state)
        self.callback(site.kill)
        self._spamd_port, self._log = free_port(), ""
        addresses = {
            "database.url": postgres and postgres.new_url(),
            "dns.resolver": self.enter_context(nsd(folder / "nsd", _ZONE)),
            "milter.listen": self.postfix.milter_socket,
            "quarantine.relay": f"127.0.0.1:{self.postfix.return_port}",
            "spamd.listen": f"127.0.0.1:{self._spamd_port}",
            "semantic.model": model,
        }
        site.configure(_SETTINGS | addresses).run("train", *mailboxes)
        site.start(env=at_hour(3))

    @contextmanager
    def traffic(self):
        steps = [self._to_proxy, self._to_proxy, self._to_milter, self._write_and_answer]
        steps += [self._never_held]
        steps += [self._use_spamd, self._report, self._use_console, self._digest, self._use_page]
        with ThreadPoolExecutor(len(steps)) as threads:
            running = [threads.submit(self._repeat, step) for step in steps]
            try:
                yield
            finally:
                self._ending.set()
        for finished in running:
            finished.result()

    def wait_for_more_mail(self, messages=20):
        wanted = self.counts["messages accepted"] + messages
        eventually(lambda: self.counts["messages accepted"] >= wanted, 90)

    def kill_one(self):
        """Kill a child, the supervisor, or all at once."""
        site = self.site
        victim = random.choice([*site.children(), "supervisor", "all"])
        self.counts["faults"] += 1
        if victim not in ("supervisor", "all"):
            with suppress(psutil.NoSuchProcess):
                victim.kill()
            return
        if victim == "supervisor":  # its children stop by themselves
            children = site.children()
            site.process.kill()
            site.process.wait()
            eventually(lambda: not any(map(is_alive, children)), 90)
        site.kill()
        self._log += site.log
        site.start(env=at_hour(3))

    @contextmanager
    def fault(self, kind):
        self.counts["faults"] += 1
        with ExitStack() as stack:
            if kind == "full":
                stack.callback(fill_disk(self.site.state).unlink)
            elif kind == "locked":
                other = sqlite3.connect(self.site.state / "filterd.sqlite", timeout=60)
                stack.enter_context(closing(other)).execute("BEGIN EXCLUSIVE")
            elif kind == "stalled":
                stack.enter_context(self.postgres.stalled())
            else:
                self.postgres.stop()
                stack.callback(self.postgres.start)
            yield

    def account(self):
        """Fill in `counts`, and list in `problems` whatever was lost, bounced or broken."""
        site = self.site
        self.postfix.retry()
        eventually(lambda: not self.postfix.queue() and not self.postfix.queue(), 90)
        eventually(lambda: not os.listdir(site.folder / "reports"), 90)
        eventually(lambda: site.http("/healthz").status == 200, 90)
        assert site.stop() == 0
        delivered = Counter(
            (_number(values(delivery.data, "Subject")[0]), address)
            for delivery in self.sink.deliveries
            for address in recipients_of(delivery)
        )
        held = Counter((_number(x["subject"]), to) for x in site.held() for to in x["recipients"])
        taught = {_number(lesson["subject"]) for lesson in site.json("lessons")}
        digests = Counter(digest.to[0] for digest in digests_in(self.sink))
        for copy in self._accepted:
            fate = "delivered" if copy in delivered else "held" if copy in held else "deleted"
            self.counts[f"copies {fate}"] += 1
            self.counts["copies twice"] += delivered[copy] + held[copy] > 1
        self.counts["reports confirmed"], self.counts["digests"] = len(self._reported), len(digests)
        self.counts["in the history"] = len(site.json("history"))
        unforeseen = r"(?m)^.*(?:Traceback.*(?:\n .*)*\n?|internal-failed| at=\S+\.py:).*"
        for name, found in {
            "lost": self._accepted - {*delivered, *held, *self._deleted},
            "report lost": self._reported - taught,
            "second digest": [address for address in digests if digests[address] > 1],
            "bounced": re.findall(r".*status=bounced.*", self.postfix.log),
            "log": re.findall(unforeseen, self._log + site.log),
        }.items():
            self.problems += [(name, each) for each in found]

    def _repeat(self, step):
        while not self._ending.wait(random.uniform(0, 0.05)):
            with suppress(*_BROKEN_CONNECTION):
                step()

    def _mail(self, headers="", may_be_large=True):
        """Return a number, and GTUBE or some mixture of ham and spam that has it as its subject."""
        number = next(self._numbers)
        fields = {"number": number, "subject": f"n{number}", "headers": headers}
        if number % 3 == 0:
            is_spooled = may_be_large and number % 60 == 0
            return number, gtube(**fields) + b"A line of filler.\r\n" * 20_000 * is_spooled
        ham, spam = (body_of(made_up(label, number)).decode().split() for label in ("ham", "spam"))
        cut = random.randrange(len(ham) + 1)
        return number, message(" ".join(ham[:cut] + spam[cut:]), **fields)

    def _send(self, port, number, data, to, client=None, sender="team@example.org"):
        """Try again after a 4xx or a broken connection, as an MTA does."""
        while not self._ending.is_set():
            reply = ""
            with suppress(OSError), Client(port) as mta:
                if not client or mta.say(f"XFORWARD ADDR={client}").startswith("250"):
                    reply = mta.send(data, sender=f"<{sender}>", to=[f"<{x}>" for x in to])
            if reply.startswith("250"):
                self._accepted.update((number, address) for address in to)
                self.counts["messages accepted"] += 1
                return
            if reply.startswith("5"):
                self.problems.append(("refused", number, reply))
                return
            self.counts["attempts deferred"] += 1
            time.sleep(0.2)

    def _to_proxy(self):
        client = random.choice(["192.0.2.1", "192.0.2.1", "203.0.113.9"])  # the last is a forger
        self._send(self.site.port, *self._mail(), _some_recipients(), client)

    def _never_held(self):
        """This client goes on while the others wait for the quarantine."""
        port, client = random.choice([(self.site.port, "192.0.2.1"), (self.postfix.port, None)])
        to = ["tagged@example.test", "postmaster@example.test"]
        self._send(port, *self._mail(may_be_large=False), to, client)

    def _to_milter(self):
        self._send(self.postfix.port, *self._mail(), _some_recipients())

    def _write_and_answer(self):
        user, (number, data) = _some_recipients()[0], self._mail()
        self._send(self.site.port, number, data, ["team@example.org"], "10.0.0.1", user)
        answer = self._mail(f"In-Reply-To: <{number}@example.org>\n")
        self._send(self.site.port, *answer, [user], "192.0.2.1")

    def _use_spamd(self):
        number, data = self._mail()
        raw = spamd.request("PROCESS", data)
        with suppress(AssertionError):  # cut short by a kill, which the client can tell
            answer = spamd.exchange(self._spamd_port, raw)
            if "EX_OK" in answer.status and body_of(answer.body) != body_of(data):
                self.problems.append(("spamd changed", number))
            self.counts["spamd answers"] += "EX_OK" in answer.status
        fields = {"User": _some_recipients()[0], "Message_class": "spam", "Set": "local"}
        if "DidSet" in spamd.ask(self._spamd_port, "TELL", data, **fields).fields:
            self._reported.add(number)
        self._ending.wait(0.5)

    def _report(self):
        (number, data), folder = self._mail(), self.site.folder
        head = f"ham\0{_some_recipients()[0]}\0INBOX\0Junk\0".encode()
        (folder / "draft").write_bytes(head + data)
        (folder / "draft").rename(folder / f"reports/report.{number}")
        self._reported.add(number)
        self._ending.wait(0.5)

    def _use_console(self):
        for path in ("/overview", "/history", "/lessons", "/metrics"):
            self._check_page(path, self.site.http(path).status)
        listing = self.site.http("/api/v1/messages?limit=1")
        for held in json.loads(listing.body).get("messages", ()):
            action = random.choice(["release", "delete", "spam"])
            if action == "delete":
                self._deleted.update((_number(held["subject"]), to) for to in held["recipients"])
            form = f"action={action}&id={held['id']}".encode()
            self._check_page(action, self.site.http("/messages", form).status)
            self.counts["console actions"] += 1
        self._ending.wait(0.3)

    def _digest(self):
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with subprocess.Popen(self.site.command("digest"), **pipes) as command:
            with suppress(subprocess.TimeoutExpired):
                command.wait(random.uniform(0.3, 3))
            command.kill()
            if b"Traceback" in (said := command.stderr.read()):
                self.problems.append(("digest", said))
        self._ending.wait(1)

    def _use_page(self):
        digests = [x for x in self.sink.deliveries if b"X-Filterd-Digest" in x.data]
        for digest in map(Digest, random.sample(digests, min(len(digests), 1))):
            status, text = fetch(digest.link)
            for held_id, subject in re.findall(r'value="(\w+)" aria-label="Tick (.*?)"', text)[:1]:
                action = random.choice(["release", "delete"])
                if action == "delete":
                    self._deleted.add((_number(subject), digest.to[0]))
                status = fetch(digest.link, action=action, id=held_id)[0]
                self.counts["recipients' actions"] += 1
            self._check_page("a recipient's page", status)
        self._ending.wait(0.5)

    def _check_page(self, name, status):
        if status not in (200, 503):
            self.problems.append((name, status))


def _some_recipients():
    users = (f"user{number}@example.test" for number in random.sample(range(1000), 2))
    return [next(users), *random.sample([*users, *_SPECIAL], random.randrange(5))]


def _number(subject):
    found = re.search(r"\bn(\d+)$", subject)
    return int(found[1]) if found else None
