"""Headless Firefox, driven by its own Marionette protocol, in a network with loopback alone."""

import json
import os
import signal
import socket
import subprocess
from contextlib import contextmanager

from tests.support.system import eventually, is_listening, need

_PORT = 2828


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
    """Use within `loopback_only`, since Firefox calls its maker's services unasked."""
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
