"""Private servers on loopback for try_install.py. They need root."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

_SETTINGS = Path(__file__).parents[1] / "tests/fixtures/postfix"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def postfix(folder, milter, relay):
    """Yield the port of a Postfix that asks this milter and then relays to that port."""
    port = free_port()
    (folder / "queue").mkdir(parents=True)
    (folder / "conf").mkdir()
    for name, more in (("main.cf", f"smtpd_milters = unix:{milter}\n"), ("master.cf", "")):
        file, template = folder / "conf" / name, (_SETTINGS / name).read_text()
        file.write_text(template.format(folder=folder, sink=relay, port=port, chroot="n") + more)
        os.utime(file, (time.time() - 60,) * 2)  # Postfix waits for files that are very new
    command = ["/usr/sbin/postfix", "-c", folder / "conf"]
    subprocess.run([*command, "start"], check=True)
    try:
        yield port
    finally:
        subprocess.run([*command, "stop"], check=True)


@contextmanager
def postgres(folder):
    """Yield the URL of an empty database."""
    port, programs = free_port(), max(Path("/usr/lib/postgresql").glob("*/bin"))
    folder.mkdir()
    shutil.chown(folder, "postgres")

    def run(program, *argv):
        subprocess.check_output([programs / program, "-D", ".", *argv], user="postgres", cwd=folder)

    run("initdb", "--no-sync", "--auth", "trust", "--encoding", "UTF8")
    run("pg_ctl", "--log", "log", "--options", f"-p {port} -h 127.0.0.1 -k ''", "start")
    try:
        yield f"postgresql://postgres@127.0.0.1:{port}/postgres"
    finally:
        run("pg_ctl", "--mode", "immediate", "stop")
