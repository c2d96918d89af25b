"""Time `filterd digest` for many recipients, on PostgreSQL and into a real Postfix. Needs root."""

import argparse
import os
import subprocess
import time

from filterd.mail.envelope import Envelope
from filterd.mail.reading import read_excerpt
from filterd.store.quarantine import new_id
from tests.support.digests import with_digests
from tests.support.mail import made_up
from tests.support.mtas import Postfix
from tests.support.postgres import Postgres
from tests.support.site import Site
from tests.support.smtp import Sink
from tests.support.system import open_folder

MESSAGES_EACH = 10
SHARED_BY = 10  # recipients of each message


def fill(site, recipients):
    with site.store() as store:
        for number in range(MESSAGES_EACH):
            data = made_up("spam", number)
            excerpt = read_excerpt(data)
            for start in range(0, recipients, SHARED_BY):
                numbers = range(start, min(start + SHARED_BY, recipients))
                envelope = Envelope(rcpts=tuple(f"TO:<user{n}@example.test>" for n in numbers))
                store.quarantine.add(new_id(), envelope, data, excerpt, 0.99, "spam")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipients", type=int, default=10_000)
    recipients = parser.parse_args().recipients
    with open_folder() as folder, open_folder() as database, Sink() as sink:
        postgres, postfix = Postgres(database).start(), Postfix(folder / "postfix", sink.port)
        try:
            site = with_digests(Site(folder / "site", postfix.start().port))
            fill(site.configure({"database.url": postgres.new_url()}), recipients)
            started = time.monotonic()
            command = subprocess.Popen(site.command("digest"))
            usage = os.wait4(command.pid, 0)[2]
            seconds, cpu = time.monotonic() - started, usage.ru_utime + usage.ru_stime
            arrived = len(sink.wait(recipients, 600))
            print(f"{seconds:.0f} s, {cpu:.0f} s of CPU, {usage.ru_maxrss // 1024} MB at most")
            print(f"{arrived} arrived; load average {os.getloadavg()[0]:.1f}")
        finally:
            postfix.stop()
            postgres.stop()


if __name__ == "__main__":
    main()
