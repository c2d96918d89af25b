"""Headless Firefox, driven by its own Marionette protocol, in a network with loopback alone."""

import ctypes
import json
import os
import signal
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.system import eventually, is_listening, need, run

_CLONE_NEWNET = 0x40000000
_PORT = 2828


@contextmanager
def only_loopback():
    """Put this thread, and whatever it starts, in a network of their own."""
    ip, libc = need("ip", "iproute2", root=True), ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as outer:
        if libc.unshare(_CLONE_NEWNET):
            pytest.skip("needs the right to make a network namespace")
        try:
            run(ip, "link", "set", "lo", "up")
            yield
        finally:
            assert libc.setns(outer.fileno(), _CLONE_NEWNET) == 0


class Firefox:
    def __init__(self, connection):
        self._file = connection.makefile("rwb")
        self._receive()  # the greeting
        self.call("NewSession", unhandledPromptBehavior="dismiss and notify")

    def call(self, command, **parameters):
        """An alert that a page has opened makes the next call fail."""
        packet = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._file.write(b"%d:%b" % (len(packet), packet))
        self._file.flush()
        _, _, error, result = self._receive()
        assert not error, error
        return result.get("value", result) if isinstance(result, dict) else result

    def find(self, selector):
        return next(iter(self.call("FindElement", using="css selector", value=selector).values()))

    def _receive(self):
        length = b"".join(iter(lambda: self._file.read(1) or b":", b":"))
        return json.loads(self._file.read(int(length)))


@contextmanager
def firefox(folder):
    """Use within `only_loopback`, since Firefox calls its maker's services unasked."""
    (folder / "profile").mkdir()
    command = [need("firefox-esr", "firefox-esr"), "--headless", "--marionette", "--no-remote"]
    with subprocess.Popen(
        [*command, "--profile", folder / "profile"],
        env={"HOME": str(folder), "PATH": os.environ["PATH"]},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        try:
            eventually(lambda: is_listening(_PORT), 120)
            with socket.create_connection(("127.0.0.1", _PORT), 120) as connection:
                yield Firefox(connection)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
