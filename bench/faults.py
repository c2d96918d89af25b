"""Faults under load, with every feature in use: python -m bench.faults [SECONDS] [FAULT ...]

Each trial lasts so many seconds, 60 by default, and then accounts for every 250. Set MODEL to a
language model's folder to turn the second opinion on. Needs root, and Debian's postfix, postgresql
and nsd.
"""

import os
import random
import sys
import time

from bench.common import heading, row, workplace
from tests.support.mail import write_mbox
from tests.support.postgres import Postgres
from tests.support.trial import Trial

FAULTS = {
    "kill": ("SQLite", "PostgreSQL"),
    "full": ("SQLite", "PostgreSQL"),
    "locked": ("SQLite",),
    "stopped": ("PostgreSQL",),
    "stalled": ("PostgreSQL",),
}


def try_fault(trial, fault, seconds):
    end = time.monotonic() + seconds
    with trial.traffic():
        while time.monotonic() < end:
            trial.wait_for_more_mail(random.randrange(10, 80))
            if fault == "kill":
                trial.kill_one()
                continue
            with trial.fault(fault):  # for longer or shorter than the daemon waits for a database
                time.sleep(random.uniform(1, 14))
        trial.wait_for_more_mail()
    trial.account()


def main():
    seconds, chosen, counts = int(sys.argv[1]) if sys.argv[1:] else 60, sys.argv[2:], {}
    with workplace() as (folder, stack):
        (folder / "postgres").mkdir()
        postgres = Postgres(folder / "postgres").start()
        stack.callback(postgres.stop)
        ham, spam = (write_mbox(folder / label, label, range(120)) for label in ("ham", "spam"))
        for fault in chosen or FAULTS:
            for engine in FAULTS[fault]:
                (own := folder / f"{fault}-{engine}").mkdir()
                server = postgres if engine == "PostgreSQL" else None
                mailboxes = "--ham", ham, "--spam", spam
                with Trial(own, mailboxes, server, os.environ.get("MODEL")) as trial:
                    try_fault(trial, fault, seconds)
                for problem in trial.problems[:10]:
                    print(fault, engine, *problem, file=sys.stderr)
                trial.counts["problems"] = len(trial.problems)
                counts[f"{fault}, {engine}"] = trial.counts
    heading("", *counts)
    for name in sorted({name for each in counts.values() for name in each}):
        row(name, *(each[name] for each in counts.values()))
    sys.exit(any(each["problems"] for each in counts.values()))


if __name__ == "__main__":
    main()
