"""Each feature's time, on small and large inputs: python -m bench.wide CORPORA

Needs root, and Debian's bogofilter.
"""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from bench import shapes
from bench.common import corpora_folder, heading, row, rows_of, timed, workplace
from bench.speed import bogofilter, commands_heading, compare_commands, train_bogofilter
from filterd.mail.envelope import Envelope
from filterd.mail.reading import read_excerpt
from tests.support.mail import made_up, mbox
from tests.support.site import Site
from tests.support.system import shipped

MANY = 100_000


def maildir(path, messages):
    (path / "cur").mkdir(parents=True)
    for number, data in enumerate(messages):
        (path / "cur" / str(number)).write_bytes(data)
    return path


def scoring(site, folder):
    state = folder / "bogofilter"
    train_bogofilter(state, rows_of("sa"))
    inputs = {
        "one of 2 KB": [shapes.small()],
        "one of 25 MB, an attachment": [shapes.filled("attachment", 25 * 10**6)],
        "one of 25 MB, text": [shapes.filled("text", 25 * 10**6)],
        "2,000 of today's mail": map(shapes.todays, range(2000)),
        "4,513 in Chinese": (Path(path).read_bytes() for _, path in rows_of("ccert-a")),
        "100,000 of 2 KB in a Maildir": map(shapes.small, range(MANY)),
        "the Chinese ten times": (Path(x).read_bytes() for _, x in rows_of("ccert-a") * 10),
    }
    commands_heading()
    for number, (name, messages) in enumerate(inputs.items()):
        box = maildir(folder / f"box{number}", messages)
        paths = sorted(map(str, box.glob("cur/*")))
        ours = partial(timed, site.command("score", box))
        compare_commands(
            f"`score`, {name}", len(paths), ours, partial(bogofilter, state, "-t", paths)
        )


def commands(site, folder):
    one, box = folder / "box0/cur/0", folder / "mbox"
    box.write_bytes(mbox(made_up("spam" if n % 2 else "ham", n) for n in range(MANY)))
    large = Site(folder / "large")
    (folder / "dump").write_bytes(
        subprocess.check_output(["bogoutil", "-d", folder / "bogofilter/wordlist.db"])
    )
    (folder / "report").write_text(
        shipped("config/dovecot/filterd-report", {"/var/spool/filterd": folder})
    )
    (folder / "test_it.py").write_text(
        "import pytest\n@pytest.mark.parametrize('n', range(10))\n"
        "def test_it(filterd, n):\n    assert not filterd.messages\n"
    )
    heading("command", "seconds")
    for name, argv in {
        "`--help`": site.command("--help"),
        "`check`": site.command("check"),
        "`status`": site.command("status"),
        "a report from Dovecot": ["sh", folder / "report", "spam"],
        "`explain`, 2 KB": site.command("explain", one),
        "`explain`, 25 MB": site.command("explain", folder / "box2/cur/0"),
        "`train`, one message": site.command("train", "--spam", one),
        "`forget`, one of sa's lessons": site.command("forget", one),
        "`rebuild`, sa": site.command("rebuild"),
        "`eval`, sa": site.command("eval", corpora_folder() / "sa/index"),
        "`score`, an mbox of 100,000": site.command("score", box),
        "`import`, bogofilter's words for sa": site.command("import", folder / "dump"),
        "`train`, an mbox of 100,000, keeping 50,000": large.command("train", "--ham", box),
        "`train`, one message on top": large.command("train", "--ham", folder / "box3/cur/0"),
        "`backup`, 50,000 lessons": large.command("backup", folder / "backup"),
        "`restore`, the same": large.command("restore", "--replace", folder / "backup"),
        "ten tests with the pytest fixture": [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            folder / "test_it.py",
        ],
    }.items():
        row(name, f"{timed(argv, shapes.small())[1]:.2f}")
    start = time.perf_counter()
    site.start()
    row("`serve` until ready", f"{time.perf_counter() - start:.2f}")


def console(site):
    with site.store() as store:
        store.database.run("PRAGMA synchronous = OFF")
        for number in range(MANY):
            data = shapes.todays() if number == MANY - 1 else made_up("spam", number)
            envelope = Envelope(
                f"FROM:<s{number}@example.net>", (f"TO:<r{number % 50}@example.org>",)
            )
            store.quarantine.add(f"m{number}", envelope, data, read_excerpt(data), 0.99, "spam")
    heading("with 100,000 in quarantine", "ms")
    last = f"/messages/m{MANY - 1}"
    for path in (
        "/",
        "/messages",
        "/messages?page=2000",
        "/messages?q=s777@",
        "/messages?q=cash",
        last,
        f"{last}/preview",
        "/api/v1/messages",
        "/metrics",
    ):
        site.http(path)
        start = time.perf_counter()
        assert site.http(path).status == 200
        row(f"`{path}`", f"{1000 * (time.perf_counter() - start):.0f}")
    row(
        "`quarantine list s777@`",
        f"{1000 * timed(site.command('quarantine', 'list', 's777@'))[1]:.0f}",
    )


def main():
    with workplace() as (folder, stack):
        site = Site(folder / "site").with_console()
        stack.callback(site.kill)
        site.run("train", "--index", corpora_folder() / "sa/index")
        scoring(site, folder)
        commands(site, folder)
        console(site)


if __name__ == "__main__":
    main()
