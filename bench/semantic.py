"""What the second opinion costs the proxy: python -m bench.semantic CORPORA MODEL_FOLDER

Needs root, and Debian's postfix for its sink. The mail that is sent has not been taught.
"""

import statistics
import sys
import time
from pathlib import Path

from bench import common, history
from filterd.store.files import OPINION_FILE
from tests.support.site import Site
from tests.support.system import eventually

ROUNDS = 3


def compare(folder, stack, sink, lessons, messages):
    folder.mkdir()
    index = folder / "index"
    index.write_text("".join(f"{label} {path}\n" for label, path in lessons))
    sites = [Site(folder / name, sink) for name in ("without", "with")]
    sites[1].configure({"semantic.model": str(Path(sys.argv[2]).absolute())})
    for site in sites:
        stack.callback(site.kill)
        site.run("train", "--index", index)
        site.start()
    eventually((sites[1].state / OPINION_FILE).exists, 120)
    for site in sites:
        common.send_all(site.port, messages)
    time.sleep(history.SAVED_WITHIN)
    pairs = [history.one_round(sites, messages) for _ in range(ROUNDS)]
    common.row(
        f"{len(lessons):,}",
        *(f"{1e6 * statistics.median(x) / len(messages):.0f}" for x in zip(*pairs, strict=True)),
        f"{statistics.median(without / both for without, both in pairs):.2f}",
        *(f"{common.megabytes(common.family(site.process.pid)):.0f}" for site in sites),
    )
    for site in sites:
        site.stop()


def main():
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    rows = common.rows_of("sa")
    messages = [common.on_the_wire(path) for _, path in rows[::3]]
    others = [row for number, row in enumerate(rows) if number % 3]
    with common.workplace() as (folder, stack):
        sink = stack.enter_context(common.smtp_sink())
        columns = "CPU µs a message, without", "with", "speed kept", "MB without", "with"
        common.heading("lessons", *columns)
        for step in (1, 6):
            compare(folder / str(step), stack, sink, others[::step], messages)


if __name__ == "__main__":
    main()
