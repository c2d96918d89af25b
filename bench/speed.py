"""filterd beside bogofilter and Rspamd: python -m bench.speed CORPORA

Needs root, and Debian's postfix, bogofilter, rspamd and redis-server.
"""

import http.client
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import psutil

from bench import peers
from bench.common import (
    CLIENTS,
    CORPORA,
    corpora_folder,
    cpu_seconds,
    family,
    heading,
    megabytes,
    on_the_wire,
    row,
    rows_of,
    send_all,
    smtp_sink,
    timed,
    workplace,
)
from filterd.learning.lesson import Lesson
from tests.support.mail import made_up, write_mbox
from tests.support.mtas import Postfix
from tests.support.site import Site
from tests.support.system import eventually, free_port

ROUNDS = 3
SENT = 1500
MORE_LESSONS = 90_000
_RSPAMD_MILTER = """
worker "rspamd_proxy" {
  bind_socket = "%s mode=0666"; count = 1; milter = yes; timeout = 120s;
  upstream "local" { default = yes; self_scan = yes; }
}
"""


def ratio(pairs):
    ratios = sorted(peer / own for own, peer in pairs)
    return f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"


def rates(count, pairs):
    return [f"{count / statistics.median(seconds):,.0f}" for seconds in zip(*pairs, strict=True)]


def compare(work, count, ours, theirs):
    """Each function does the work once and returns its CPU seconds. They take turns."""
    pairs = [(ours(), theirs()) for _ in range(ROUNDS)]
    row(work, *rates(count, pairs), ratio(pairs))


def commands_heading():
    heading("work", "filterd, messages a second", "bogofilter", "ratio (range)", "by CPU time")


def compare_commands(work, count, ours, theirs):
    """As `compare`, for functions that return CPU seconds and elapsed seconds."""
    rounds = [(ours(), theirs()) for _ in range(ROUNDS)]
    cpu, elapsed = ([(own[n], peer[n]) for own, peer in rounds] for n in (0, 1))
    row(work, *rates(count, elapsed), ratio(elapsed), ratio(cpu))


def bogofilter(state, option, paths):
    return timed(["bogofilter", "-C", "-d", state, option, "-b"], "\n".join([*paths, ""]).encode())


def train_bogofilter(state, rows):
    shutil.rmtree(state, ignore_errors=True)
    state.mkdir()
    times = [
        bogofilter(state, option, [path for k, path in rows if k == label])
        for label, option in (("ham", "-n"), ("spam", "-s"))
    ]
    return [sum(seconds) for seconds in zip(*times, strict=True)]


def commands(folder):
    site, peer = Site(folder / "commands"), folder / "bogofilter"

    def train(rows):
        (folder / "index").write_text("".join(f"{label} {path}\n" for label, path in rows))
        shutil.rmtree(site.state, ignore_errors=True)
        return timed(site.command("train", "--index", folder / "index"))

    commands_heading()
    for names in (["sa"], ["inbox-a"], CORPORA[:3]):
        rows = [x for name in names for x in rows_of(name)]
        ours, theirs = partial(train, rows), partial(train_bogofilter, peer, rows)
        compare_commands(f"`train`, {', '.join(names)}", len(rows), ours, theirs)
        for name, times in product(names, (1, 5)) if len(names) == 1 else ():
            paths = [path for _, path in rows] * times
            ours = partial(
                timed, site.command("score", *[corpora_folder() / name / "data"] * times)
            )
            work = f"`score`, {name}" + f", {times} times" * (times > 1)
            compare_commands(work, len(paths), ours, partial(bogofilter, peer, "-t", paths))


def cost(processes, work):
    def measure():
        before = cpu_seconds(processes)
        work()
        return cpu_seconds(processes) - before

    return measure


def post_all(messages):
    def post(data):
        connection = http.client.HTTPConnection("127.0.0.1", peers.SCAN_PORT)
        connection.request("POST", "/checkv2", data)
        assert b"PROBABILITY" in connection.getresponse().read()
        connection.close()

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(post, messages))


def main():
    with workplace() as (folder, stack):
        sink = stack.enter_context(smtp_sink())
        site = Site(folder / "site", sink)
        stack.callback(site.kill)
        site.run("train", "--index", corpora_folder() / "sa/index")
        messages = [on_the_wire(path) for _, path in rows_of("sa")[::4]][:SENT]
        commands(folder)
        heading("work", "filterd, messages a CPU-second", "Rspamd", "ratio (range)")

        mtas = {
            name: Postfix(folder / name, sink)
            for name in ("none", "milter", "before-queue", "after-queue", "rspamd")
        }
        socket_path = folder / "rspamd/queue/rspamd.sock"
        mtas["rspamd"].tool("postconf", "-e", "smtpd_milters=unix:rspamd.sock")
        for name, mta in mtas.items():
            stack.callback(mta.stop)
            (mta if name in ("none", "rspamd") else mta.apply(name, site.port)).start()
        (folder / "peer").mkdir()
        peer = stack.enter_context(
            peers.rspamd(folder / "peer", level="info", extra=_RSPAMD_MILTER % socket_path)
        )
        for label, path in rows_of("sa"):
            peer.learn(Path(path), label)
        theirs = family(
            *(p.pid for p in psutil.Process().children() if p.name() in ("rspamd", "redis-server"))
        )

        over_http = cost(theirs, lambda: post_all(messages))
        ours = family(site.start().process.pid)
        send_all(site.port, messages)
        for work, reuse in (("connections reused", True), ("a connection a message", False)):
            own = cost(ours, lambda reuse=reuse: send_all(site.port, messages, reuse=reuse))
            compare(f"proxy, {work}, against Rspamd over HTTP", SENT, own, over_http)
        their_memory = megabytes(p for p in theirs if "proxy" not in " ".join(p.cmdline()))
        memory(folder, site, messages, their_memory)
        site.stop()
        milters(site, mtas, theirs, messages)
        behind_postfix(site, mtas, sink, messages)


def memory(folder, site, messages, theirs):
    def report(lessons):
        own = megabytes(family(site.process.pid))
        work = f"memory (PSS) in MB with {lessons:,} lessons, against Rspamd and Redis on sa"
        row(work, f"{own:.0f}", f"{theirs:.0f}", f"{own / theirs:.2f}")

    def run(*argv):
        timed(site.command(*argv))

    report(len(rows_of("sa")))
    run("backup", folder / "backup")
    ham, spam = (write_mbox(folder / k, k, range(MORE_LESSONS // 2)) for k in ("ham", "spam"))
    run("train", "--ham", ham, "--spam", spam)
    # The daemon learns this one itself, so it holds its plan of all the others.
    with site.learning() as learning:
        learning.teach(Lesson.read("ham", made_up("ham", MORE_LESSONS), "bench"))
        eventually(lambda: not learning.table.is_behind(), 120)
    send_all(site.port, messages)
    report(len(rows_of("sa")) + MORE_LESSONS + 1)
    run("restore", "--replace", folder / "backup")


def milters(site, mtas, theirs, messages):
    def through(name, processes):
        return cost(processes, lambda: send_all(mtas[name].port, messages, reuse=False))

    address, rspamd = mtas["milter"].milter_socket, through("rspamd", theirs)
    ours = family(site.configure({"milter.listen": address}).start().process.pid)
    compare("milter behind Postfix, against Rspamd's", SENT, through("milter", ours), rspamd)
    site.stop()
    with subprocess.Popen([sys.executable, "-m", "bench.empty_milter", address]) as empty:
        try:
            eventually(Path(address.removeprefix("unix:")).exists)
            own = through("milter", family(empty.pid))
            compare("a pymilter that does nothing, against the same", SENT, own, rspamd)
        finally:
            empty.kill()


def behind_postfix(site, mtas, sink, messages):
    heading("path", "messages a second", "p50, ms", "p99, ms")

    def measure(name, port, mta=None):
        start = time.perf_counter()
        delays = statistics.quantiles(send_all(port, messages, reuse=False), n=100)
        eventually(lambda: not mta or not mta.queue(), 120)
        row(
            name,
            f"{SENT / (time.perf_counter() - start):,.0f}",
            *(f"{1000 * delays[n]:.1f}" for n in (49, 98)),
        )

    for name, mta in mtas.items():
        site.configure({"proxy.relay": f"127.0.0.1:{mta.return_port}"}).start()
        measure(f"Postfix, filter: {name}", mta.port, mta)
        site.stop()
    tcp, mta = f"127.0.0.1:{free_port()}", mtas["none"]
    mta.stop()
    mta.tool("postconf", "-e", f"smtpd_milters=inet:{tcp}")
    site.configure({"milter.listen": tcp}).start()
    measure("Postfix, filter: milter over TCP", mta.start().port, mta)
    site.stop()
    for workers in (1, 2):
        site.configure({"proxy.relay": f"127.0.0.1:{sink}", "workers": workers}).start()
        measure(f"the proxy alone, workers = {workers}", site.port)
        site.stop()


if __name__ == "__main__":
    main()
