"""filterd beside SpamAssassin's spamd with Bayes alone: python -m bench.spamd CORPORA [COUNT]

Needs root, and `sh tests/unpack-spamd.sh spamd`. Both learn every other message of sa, and then
score COUNT of the rest. Each has a process for every core, and logs every message.
CPU time is that of the servers alone. Elapsed time includes the clients, which share their cores.
"""

import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import peers
from bench.common import CLIENTS, cpu_seconds, family, heading, row, rows_of, workplace
from tests.support.site import Site
from tests.support.spamd import ENVIRONMENT, UNPACKED, ask
from tests.support.system import eventually, free_port

ROUNDS = 3
REPEATS = 10  # of filterd's turn, which would otherwise be too short for the CPU clock


def with_socket(command):
    def send(port, paths):
        def send_share(share):
            for data in share:
                assert "Spam" in ask(port, command, data).fields

        messages = [Path(path).read_bytes() for path in paths]
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(send_share, [messages[n::CLIENTS] for n in range(CLIENTS)]))

    return send


def with_spamc(port, paths):
    """Shell loops, since Python takes longer to start a program than spamc does to run."""
    spamc = f"{UNPACKED}/usr/bin/spamc -x -d 127.0.0.1 -p {port} -s 50000000"
    loop = f'for path; do {spamc} <"$path" >/dev/null || exit; done'
    shells = [
        subprocess.Popen(["sh", "-c", loop, "sh", *paths[n::CLIENTS]], env=ENVIRONMENT)
        for n in range(CLIENTS)
    ]
    assert not any([shell.wait() for shell in shells])  # noqa: C419


def rates(send, port, pid, paths, settle=lambda: None):
    """Return the messages a second, and a CPU-second of the server's processes."""
    processes = family(pid)
    before, start = cpu_seconds(processes), time.perf_counter()
    send(port, paths)
    seconds = time.perf_counter() - start
    settle()
    return len(paths) / seconds, len(paths) / (cpu_seconds(processes) - before)


def cells(pairs):
    ratios = sorted(own / peer for own, peer in pairs)
    medians = [f"{statistics.median(rates):,.0f}" for rates in zip(*pairs, strict=True)]
    return *medians, f"{statistics.median(ratios):.1f} ({ratios[0]:.1f} to {ratios[-1]:.1f})"


def main():
    count = int(sys.argv[2]) if len(sys.argv) > 2 else 500
    with workplace() as (folder, stack):
        # Or the clients would soon spend their time looking for a free port in this namespace.
        Path("/proc/sys/net/ipv4/tcp_max_tw_buckets").write_text("1000")
        lessons, others = rows_of("sa")[::2], rows_of("sa")[1::2]
        paths = [path for _, path in others[:: max(1, len(others) // count)]][:count]
        site, port, cores = Site(folder / "site"), free_port(), os.cpu_count()
        stack.callback(site.kill)
        (folder / "index").write_text("".join(f"{label} {path}\n" for label, path in lessons))
        site.run("train", "--index", folder / "index")
        site.configure({"spamd.listen": f"127.0.0.1:{port}", "workers": cores}).start()
        (folder / "peer").mkdir()
        peer = stack.enter_context(peers.spamd(folder / "peer", lessons, cores))
        sample = Path(paths[-1]).read_bytes()
        assert b"BAYES_" in eventually(lambda: ask(peers.SPAMD_PORT, "SYMBOLS", sample).body)

        def until_history_is_saved():
            time.sleep(2.5)

        heading(
            *("client", "filterd, messages a CPU-second", "spamd", "ratio (range)"),
            *("filterd, messages a second", "spamd", "ratio (range)"),
        )
        for name, send in (
            ("CHECK, from a client that does not fork", with_socket("CHECK")),
            ("PROCESS, from the same", with_socket("PROCESS")),
            ("`spamc`, a process a message", with_spamc),
        ):
            ours, theirs = [], []
            for _ in range(ROUNDS):
                pid = site.process.pid
                ours.append(rates(send, port, pid, paths * REPEATS, until_history_is_saved))
                theirs.append(rates(send, peers.SPAMD_PORT, peer, paths))
            by_clock, by_cpu = (
                [(a[n], b[n]) for a, b in zip(ours, theirs, strict=True)] for n in (0, 1)
            )
            row(name, *cells(by_cpu), *cells(by_clock))


if __name__ == "__main__":
    main()
