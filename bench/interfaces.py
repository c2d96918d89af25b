"""Mail unlike sa's, through each interface but the commands: python -m bench.interfaces CORPORA

Needs root, and Debian's postfix.
"""

import psutil

from bench import shapes
from bench.common import (
    corpora_folder,
    family,
    heading,
    on_the_wire,
    row,
    rows_of,
    send_all,
    smtp_sink,
    workplace,
)
from bench.speed import cost
from filterd.api import Filter
from tests.support.mtas import Postfix
from tests.support.site import Site

EACH = 400


def main():
    with workplace() as (folder, stack):
        sink = stack.enter_context(smtp_sink())
        site, mta = Site(folder / "site", sink).with_console(), Postfix(folder / "postfix", sink)
        stack.callback(site.kill)
        stack.callback(mta.stop)
        site.run("train", "--index", corpora_folder() / "sa/index")
        mta.apply("milter").start()
        daemon = family(site.configure({"milter.listen": mta.milter_socket}).start().process.pid)
        library, own = stack.enter_context(Filter(site.state)), [psutil.Process()]
        interfaces = {
            "proxy, connections reused": (daemon, lambda mail: send_all(site.port, mail)),
            "milter behind Postfix": (daemon, lambda mail: send_all(mta.port, mail, reuse=False)),
            "`POST /api/v1/score`": (daemon, lambda mail: [site.api("/score", m) for m in mail]),
            "`Filter.score`": (own, lambda mail: list(map(library.score, mail))),
        }
        kinds = {
            "2 KB": list(map(shapes.small, range(EACH))),
            "Chinese": [on_the_wire(path) for _, path in rows_of("ccert-a")[:EACH]],
            "today's mail": list(map(shapes.todays, range(EACH))),
        }
        heading("CPU ms a message", *kinds)
        for name, (processes, work) in interfaces.items():
            work([shapes.todays()])
            seconds = [cost(processes, lambda m=m, w=work: w(m))() for m in kinds.values()]
            row(name, *(f"{1000 * each / EACH:.1f}" for each in seconds))


if __name__ == "__main__":
    main()
