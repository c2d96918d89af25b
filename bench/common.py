"""What the benchmarks share: corpora, load, and measures of processes."""

import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from bench import peers
from filterd.frontends.smtp.framing import with_crlf
from filterd.mail.index import read_index
from tests.support.smtp import Client
from tests.support.system import free_port

CORPORA = ("sa", "enron-a", "ccert-a", "inbox-a")
CLIENTS = 8


def corpora_folder():
    if len(sys.argv) < 2 or not Path(sys.argv[1]).is_dir():
        sys.exit(f"name the folder that holds the corpora {', '.join(CORPORA)}")
    return Path(sys.argv[1]).absolute()


def rows_of(name):
    return read_index(corpora_folder() / name / "index")


def on_the_wire(path):
    """A corpus file as an SMTP client would send it."""
    data = Path(path).read_bytes()
    data = with_crlf(data.partition(b"\n")[2] if data.startswith(b"From ") else data)
    return data if data.endswith(b"\r\n") else data + b"\r\n"


@contextmanager
def workplace():
    """A folder and an ExitStack, in a network namespace that has only loopback."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed program has its bytecode
    peers.isolate()
    with TemporaryDirectory() as folder, ExitStack() as stack:
        os.chmod(folder, 0o755)
        yield Path(folder), stack


@contextmanager
def smtp_sink():
    port = free_port()
    with peers.daemon(
        ["/usr/sbin/smtp-sink", "-u", "nobody", "-m", "2000", f"127.0.0.1:{port}", "1024"], port
    ):
        yield port


def timed(argv, stdin=b"", **options):
    """Return a command's CPU seconds and wall seconds."""
    before, start = _used_by_children(), time.perf_counter()
    done = subprocess.run(argv, input=stdin, stdout=subprocess.DEVNULL, check=False, **options)
    assert done.returncode == 0 or argv[0] == "bogofilter", argv  # its status is the last verdict
    return _used_by_children() - before, time.perf_counter() - start


def _used_by_children():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def family(*pids):
    parents = [psutil.Process(pid) for pid in pids]
    return [p for parent in parents for p in (parent, *parent.children(recursive=True))]


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def megabytes(processes):
    return sum(process.memory_full_info().pss for process in processes) / 1e6


def send_all(port, messages, *, reuse=True):
    """Send from CLIENTS clients at once, and return the seconds that each message took."""

    def send_share(share):
        delays, client = [], None
        for data in share:
            start = time.perf_counter()
            client = client or Client(port)
            reply = client.send(data)
            assert reply.startswith("250"), reply
            delays.append(time.perf_counter() - start)
            if not reuse or len(delays) == len(share):
                client.say("QUIT")
                client = client.__exit__()
        return delays

    with ThreadPoolExecutor(CLIENTS) as pool:
        shares = pool.map(send_share, [messages[n::CLIENTS] for n in range(CLIENTS)])
        return [delay for share in shares for delay in share]


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")
