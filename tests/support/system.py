"""Ports, waiting, and the programs that a test needs."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
_given_out = set()


def free_port():
    while True:
        # Below the ports that the kernel gives to clients, one of which could take it meanwhile.
        port = 10_000 + secrets.randbelow(20_000)
        if port not in _given_out:
            _given_out.add(port)
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return port


@contextmanager
def open_folder():
    """A temporary folder that other users can reach."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} seconds"
        time.sleep(0.02)
    return result


def fill_disk(folder):
    """Return the file that takes up all the room. Only for a small file system of a test's own."""
    assert folder.is_mount()
    with suppress(OSError), (folder / "filler").open("ab", 0) as filler:
        while filler.write(bytes(1 << 20)):
            pass
    return folder / "filler"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def need(program, package, *, root=False):
    found = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    if not found:
        pytest.skip(f"needs the package {package}")
    if root and os.geteuid():
        pytest.skip(f"needs root, to run {package}")
    return found


def need_milter():
    pytest.importorskip("milter", reason="needs the package libmilter-dev, and pymilter")


def run(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, check=False, **options)
    assert done.returncode == 0, (argv, done.stdout, done.stderr)
    return done.stdout.decode()


def shipped(name, replacements):
    """A file of the project as it is shipped, but for these ports and paths."""
    text = (ROOT / name).read_text()
    for old, new in replacements.items():
        text = text.replace(old, str(new))
    return text
