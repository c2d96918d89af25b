"""What the history costs, and how fast it is searched.

python -m bench.history CORPORA proxy
python -m bench.history CORPORA sqlite|postgres [ROWS]

Needs root, and Debian's postfix and postgresql.
"""

import random
import statistics
import sys
import time

from bench.common import (
    corpora_folder,
    cpu_seconds,
    family,
    heading,
    on_the_wire,
    row,
    rows_of,
    send_all,
    smtp_sink,
    workplace,
)
from filterd.mail.reading import read_excerpt
from filterd.store.history_entry import Entry
from tests.support.postgres import Postgres
from tests.support.site import Site

ROUNDS = 7
SAVED_WITHIN = 2.3  # seconds


def new_database(folder, stack):
    (folder / "postgres").mkdir()
    server = Postgres(folder / "postgres").start()
    stack.callback(server.stop)
    return server


def proxy(folder, stack):
    """Daemons take turns at the same mail. All their processes count, until all is written."""
    sink, server = stack.enter_context(smtp_sink()), new_database(folder, stack)
    messages = [on_the_wire(path) for _, path in rows_of("sa")[::2]]
    heading("database", "CPU µs a message, without", "with history", "speed lost (range)")
    for engine in ("SQLite", "PostgreSQL"):
        sites = [Site(folder / f"{engine}-{days}", sink) for days in (0, 30)]
        for site, days in zip(sites, (0, 30), strict=True):
            stack.callback(site.kill)
            url = server.new_url() if engine == "PostgreSQL" else None
            site.configure({"history.keep_days": days, "database.url": url})
            site.run("train", "--index", corpora_folder() / "sa/index")
            send_all(site.start().port, messages[:200])
        time.sleep(SAVED_WITHIN)
        pairs = [one_round(sites, messages) for _ in range(ROUNDS)]
        lost = sorted(1 - without / with_history for without, with_history in pairs)
        costs = [
            f"{1e6 * statistics.median(x) / len(messages):.0f}" for x in zip(*pairs, strict=True)
        ]
        spread = f"{statistics.median(lost):.1%} ({lost[0]:.1%} to {lost[-1]:.1%})"
        row(engine, *costs, spread)
        assert len(sites[1].json("history")) == 200 + ROUNDS * len(messages)
        for site in sites:
            site.stop()


def one_round(sites, messages):
    families = [family(site.process.pid) for site in sites]
    before = list(map(cpu_seconds, families))
    for start in range(0, len(messages), 400):  # short turns, so that other load hits both alike
        for site in sites:
            send_all(site.port, messages[start : start + 400])
    time.sleep(SAVED_WITHIN)
    return [cpu_seconds(x) - spent for x, spent in zip(families, before, strict=True)]


def fill(history, rows):
    """Add a month of mail for 60 users, with the subjects and authors of sa. Return the first."""
    excerpts = [read_excerpt(on_the_wire(path)) for _, path in rows_of("sa")]
    fields = [(x.field("from"), x.subject.decode(), x.field("message-id")[-30:]) for x in excerpts]
    pick, start, oldest = random.Random(1), time.time() - 29 * 86400, None
    for number in range(rows):
        author, subject, message_id = pick.choice(fields)
        verdict, action = ("spam", "reject") if number % 3 == 0 else ("ham", "deliver")
        entry = Entry(
            *(f"{pick.getrandbits(48):012x}", start + number * 29 * 86400 / rows),
            ".".join(str(pick.randrange(256)) for _ in range(4)),
            f"sender{pick.randrange(100_000)}@host{pick.randrange(5000)}.example.com",
            [f"user{pick.randrange(60)}@example.org"],
            *(
                author,
                f"{subject} {pick.randrange(10**6)}",
                f"<{pick.getrandbits(60)}.{message_id}",
            ),
            *(f"{pick.getrandbits(44):X}", 5000, 0.5, verdict, action, "250 2.0.0 Ok"),
            f"{pick.getrandbits(128):032x}",
            [("text", "some words", 0.5)] * 18 * (verdict == "spam"),
        )
        history.add(entry)
        oldest = oldest or entry
        if number % 5000 == 0:
            history.save()
    history.save()
    return oldest


def search(folder, stack, engine, rows):
    site = Site(folder / "site")
    if engine == "postgres":
        site.configure({"database.url": new_database(folder, stack).new_url()})
    with site.store() as store:
        oldest = fill(store.history, rows)
        heading(f"{rows:,} rows on {engine}, a page of 50", "found", "ms, slowest of 3")
        for name, words in {
            "no words": "",
            "id": oldest.id,
            "queue id": oldest.queue_id,
            "Message-ID": oldest.message_id,
            "client": oldest.client,
            "sender": oldest.sender,
            "From": oldest.author,
            "subject": oldest.subject,
            "recipient": oldest.recipients[0],
            "recipient and verdict": f"{oldest.recipients[0]} spam",
            "sender and recipient": f"{oldest.sender} {oldest.recipients[0]}",
            "the domain of all recipients": "example.org",
            "verdict": "spam",
            "a beginning": "send",
            "a recipient who got none": "nobody@example.org",
            "two common words that seldom meet": "reject ham",
            "a rare word and a common beginning": f"{oldest.queue_id} exam",
            "two common words that are never neighbours": "example.net",
            "a word that is nowhere": "xylophones",
        }.items():
            seconds = []
            for _ in range(3):
                start = time.perf_counter()
                found = store.history.search(words, limit=50)
                seconds.append(time.perf_counter() - start)
            row(name, len(found), f"{1000 * max(seconds):.0f}")


def main():
    with workplace() as (folder, stack):
        match sys.argv[2:]:
            case ["proxy"]:
                proxy(folder, stack)
            case ["sqlite" | "postgres" as engine, *rows]:
                search(folder, stack, engine, int(rows[0]) if rows else 1_000_000)
            case _:
                sys.exit(__doc__)


if __name__ == "__main__":
    main()
