"""History, lessons, digests and sender checks through each interface, at a small and a large site.

python -m bench.features CORPORA [--postgres] [--history ROWS] [--lessons N] [--recipients N]

The small site has a hundredth of the large one's data. Needs root, and Debian's postfix and nsd.
"""

import argparse
import re
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from urllib.parse import urlencode

from bench import history
from bench.common import cpu_seconds, family, heading, row, smtp_sink, timed, workplace
from filterd import settings_file
from filterd.checks.settlements import Settlement
from filterd.digest import links
from filterd.mail.envelope import Envelope
from filterd.mail.reading import read_excerpt
from filterd.store.quarantine import new_id
from tests.support import signing, spamd
from tests.support.digests import at_hour, fetch, with_digests
from tests.support.dns import nsd, txt
from tests.support.mail import made_up, mbox
from tests.support.site import Site
from tests.support.smtp import Client
from tests.support.system import eventually, free_port

SMALLER = 100
HELD_EACH = 10  # messages for each recipient, each of them shared by as many
SENDERS = 200  # domains, each with SPF, a DKIM key and a DMARC policy
USER = "user1@example.test"
_numbers = count(10**6)


def user(number):
    return f"user{number}@example.test"


def fill_history(site, rows):
    with site.store() as store:
        oldest = history.fill(store.history, rows)
    return oldest.id, oldest.sender


def fill_lessons(site, lessons, users):
    """A fifth of the lessons are users' reports, and there are as many settlements as lessons."""
    for label in ("ham", "spam"):
        (site.folder / label).write_bytes(mbox(made_up(label, n) for n in range(lessons // 2)))
    site.run("train", "--ham", site.folder / "ham", "--spam", site.folder / "spam")
    with site.store() as store, store.database.transaction():
        store.database.run_many(
            "UPDATE lessons SET reporter = ?, stance = 'agrees' WHERE seq = ?",
            [(user(seq // 5 % max(users // 100, 2)), seq) for seq in range(5, lessons, 5)],
        )
        parties = (Settlement(f"sender s{n}@example.net", "junked", "") for n in range(lessons))
        store.lessons.settlements.add(
            [(user(n % users), f"{n:032x}", party, True) for n, party in enumerate(parties)]
        )


def fill_quarantine(site, recipients):
    with site.store() as store:
        if store.database.engine.dialect == "sqlite":
            store.database.run("PRAGMA synchronous = OFF")
        for number in range(recipients):
            data, first = made_up("spam", next(_numbers)), number - number % HELD_EACH
            rcpts = tuple(f"TO:<{user(n)}>" for n in range(first, first + HELD_EACH))
            envelope = Envelope("FROM:<team@example.org>", rcpts)
            store.quarantine.add(new_id(), envelope, data, read_excerpt(data), 0.99, "spam")


def zone():
    yield "example.test", "MX 10 mx.example.test."
    yield "provider.org", txt("v=spf1 ip4:44.0.0.0/8 ~all")
    yield "2.0.0.127.list.test", "A 127.0.0.2"
    for number in range(SENDERS):
        yield f"d{number}.org", txt("v=spf1 include:provider.org -all")
        yield f"_dmarc.d{number}.org", txt("v=DMARC1; p=reject")
        yield f"test._domainkey.d{number}.org", txt(signing.KEY_RECORD.decode())


class Timings:
    """Each figure is in ms, as elapsed time and as CPU time of filterd's own processes."""

    def __init__(self, site):
        self.site, self.figures = site, {}

    def command(self, name, *argv, stdin=b""):
        cpu, elapsed = timed(self.site.command(*argv), stdin)
        self.figures[name] = 1000 * elapsed, 1000 * cpu

    def daemon(self, name, work, times=1, each=1):
        processes = family(self.site.process.pid)
        cpu, start = cpu_seconds(processes), time.perf_counter()
        for _ in range(times):
            work()
        seconds = time.perf_counter() - start, cpu_seconds(processes) - cpu
        self.figures[name] = tuple(1000 * x / times / each for x in seconds)

    def get(self, name, path, **query):
        def request():
            assert self.site.http(f"{path}?{urlencode(query)}").status == 200, path

        request()
        self.daemon(name, request, 5)


def time_history(timings, oldest_id, sender):
    timings.command("`history`, the newest 50", "history", "--limit", 50)
    timings.command("`history`, one sender", "history", sender)
    timings.command("`history --json`, 10,000", "history", "--json", "--limit", 10_000)
    timings.get("History page", "/history")
    timings.get("History page, one sender", "/history", q=sender)
    timings.get("History page, a recipient's spam", "/history", q="user7@example.org spam")
    timings.get("History page, the oldest record", f"/history/{oldest_id}")
    timings.get("`GET history`, 1,000", "/api/v1/history", limit=1000)


def time_lessons(timings):
    site = timings.site

    def report(name):
        data = made_up("spam", next(_numbers))
        fields = {"User": name, "Message_class": "spam", "Set": "local"}
        assert "DidSet" in spamd.ask(site.spamd_port, "TELL", data, **fields).fields

    def reports_from_dovecot():
        for number in range(100):
            head = f"spam\0{user(number)}\0Junk\0INBOX\0".encode()
            (site.folder / "draft").write_bytes(head + made_up("spam", next(_numbers)))
            (site.folder / "draft").rename(site.folder / f"reports/report.{number}")
        eventually(lambda: not any((site.folder / "reports").iterdir()), 300)

    timings.command("`status`", "status")
    timings.command("`lessons`, all", "lessons")
    timings.command("`lessons --user`", "lessons", "--user", USER)
    timings.command("`lessons --waiting`", "lessons", "--waiting")
    timings.get("Overview page", "/overview")
    timings.get("Lessons page", "/lessons")
    timings.get("Lessons page, the last", "/lessons", page=10**6)
    timings.get("Lessons page, one user", "/lessons", user=USER)
    timings.get("`GET lessons`, 1,000", "/api/v1/lessons", limit=1000)
    timings.get("`/metrics`", "/metrics")
    argv, data = ("train", "--user", USER, "--spam", "-"), made_up("spam", next(_numbers))
    timings.command("A report by `train --user`", *argv, stdin=data)
    timings.daemon("A report by TELL, each of a worker's first 3", lambda: report(USER), 3)
    timings.daemon("A report by TELL, later", lambda: report(USER), 5)
    timings.daemon("A report from Dovecot, each of 100", reports_from_dovecot, each=100)


def time_digests(timings, recipients):
    site = timings.site
    timings.command("`digest`, to all recipients", "digest")
    with site.store() as store:
        assert len(store.digests.sent_since(1)) == recipients
        settings = settings_file.load(site.config).digest
        link = links.new_link(settings, store.digests.signing_key(), USER)
    ids = re.findall(r'name="id" value="(\w+)"', fetch(link)[1])
    assert "Release" in fetch(f"{link}/{ids[0]}")[1]

    def act(action, told):
        assert told in fetch(link, action=action, id=ids.pop())[1]

    timings.daemon("A recipient's page", lambda: fetch(link), 5)
    timings.daemon("A recipient's page, one message", lambda: fetch(f"{link}/{ids[0]}"), 5)
    timings.daemon("A recipient releases one", lambda: act("release", "Released"), 3)
    timings.daemon("A recipient deletes one", lambda: act("delete", "Deleted"), 3)


def time_checks(timings, signed):
    def send(to, client="44.0.0.{}"):
        with Client(timings.site.port) as mta:
            for number, data in enumerate(signed[: SENDERS // len(to) + 10]):
                mta.say(f"XFORWARD ADDR={client.format(number + 1)} HELO=mail.provider.org")
                assert mta.send(data, sender=f"<team@d{number}.org>", to=to).startswith("250")

    one, many = [f"<{USER}>"], [f"<{user(number)}>" for number in range(100)]
    with Client(timings.site.port) as mta:  # a worker's first message loads libraries
        mta.send(made_up("ham", 0))
    for name, work, messages in (
        ("Proxy, a message, DNS answers not cached", lambda: send(one), SENDERS),
        ("Proxy, a message, DNS answers cached", lambda: send(one), SENDERS),
        ("Proxy, a message to 100 who have settlements", lambda: send(many), 12),
        ("Proxy, an outgoing message", lambda: send(one, "10.0.0.{}"), SENDERS),
        ("Proxy, an outgoing message to 100", lambda: send(many, "10.0.0.{}"), 12),
    ):
        timings.daemon(name, work, each=messages)


def measure(site, rows, lessons, recipients, signed):
    with site.store() as store:
        store.lessons.position()  # makes the tables
    with ProcessPoolExecutor(1) as other_core:
        filling = other_core.submit(fill_history, site, rows)
        fill_lessons(site, lessons, recipients)
        fill_quarantine(site, recipients)
        oldest = filling.result()
    timings = Timings(site.start(env=at_hour(3)))  # before the daemon would send the digests
    time_history(timings, *oldest)
    time_checks(timings, signed)
    time_lessons(timings)
    time_digests(timings, recipients)
    undo = {"action": "undo", "user": user(0)}
    timings.daemon("`POST lessons`, undoing a user's", lambda: site.api("/lessons", undo))
    site.stop()
    timings.command("`forget --user`, and the new table", "forget", "--user", USER)
    return timings.figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora")
    parser.add_argument("--postgres", action="store_true")
    sizes = {"history": 1_000_000, "lessons": 100_000, "recipients": 10_000}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    large = [getattr(arguments, name) for name in sizes]
    signed = [
        signing.sign(
            made_up("ham", n).replace(b"example.org", b"d%d.org" % n), f"d{n}.org", "relaxed"
        )
        for n in range(SENDERS)
    ]
    with workplace() as (folder, stack):
        sink = stack.enter_context(smtp_sink())
        resolver = stack.enter_context(nsd(folder / "nsd", list(zone())))
        server = arguments.postgres and history.new_database(folder, stack)
        columns = []
        for divisor in (SMALLER, 1):
            site = with_digests(Site(folder / str(divisor), sink)).with_console()
            stack.callback(site.kill)
            site.spamd_port = free_port()
            (site.folder / "reports").mkdir()
            site.configure(
                {
                    "database.url": server.new_url() if server else None,
                    "dns.resolver": resolver,
                    "dns.client_lists": ["list.test"],
                    "site.clients": ["10.0.0.0/8"],
                    "lessons.keep": arguments.lessons,
                    "lessons.reports": "reports",
                    "spamd.listen": f"127.0.0.1:{site.spamd_port}",
                    "spamd.tell": True,
                }
            )
            columns.append(measure(site, *(size // divisor for size in large), signed))
    print("The large site has {:,} rows of history, {:,} lessons and {:,} users.".format(*large))
    heading("ms", "small site", "its CPU", "large site", "its CPU")
    for name in columns[0]:
        row(name, *(f"{x:,.{int(x < 10)}f}" for column in columns for x in column[name]))


if __name__ == "__main__":
    main()
