"""A literal SMTP client, and a next hop that records what it gets and misbehaves on request."""

import re
import socket
import socketserver
import threading
from contextlib import suppress
from typing import NamedTuple

from tests.support.system import eventually

CLOSE, HANG = "close", "hang"


class Delivery(NamedTuple):
    commands: list
    data: bytes


class Client:
    def __init__(self, port, source="127.0.0.1", hello=b"EHLO client.example.org"):
        self.socket = socket.create_connection(("127.0.0.1", port), 60, (source, 0))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file = self.socket.makefile("rb")
        self.greeting = self.reply()
        self.offers = self.say(hello) if hello and self.greeting.startswith("220") else ""

    def reply(self):
        lines = [self.file.readline()]
        while lines[-1][3:4] == b"-":
            lines.append(self.file.readline())
        return b"".join(lines).decode(errors="replace").strip()

    def say(self, line):
        self.socket.sendall((line if isinstance(line, bytes) else line.encode()) + b"\r\n")
        return self.reply()

    def begin(self, sender="<team@example.org>", to=("<inbox@example.test>",)):
        """Return the reply to DATA, or the refusal that came before."""
        for line in (f"MAIL FROM:{sender}", *(f"RCPT TO:{rcpt}" for rcpt in to), "DATA"):
            reply = self.say(line)
            if not reply.startswith(("2", "3")):
                break
        return reply

    def send(self, data, **envelope):
        reply = self.begin(**envelope)
        if not reply.startswith("354"):
            return reply
        return self.say((b"\n" + data).replace(b"\n.", b"\n..")[1:] + b".")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.file.close()
        self.socket.close()


def send(port, data, source="127.0.0.1", **envelope):
    with Client(port, source) as client:
        return client.send(data, **envelope)


class Sink(socketserver.ThreadingTCPServer):
    """`script` maps the start of a command, "greeting" or "." to a reply, CLOSE or HANG."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = 512

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.port = self.server_address[1]
        self.deliveries, self.script = [], {}
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def wait(self, count=1, seconds=20):
        eventually(lambda: len(self.deliveries) >= count, seconds)
        return self.deliveries

    def server_close(self):
        self.closing.set()
        self.shutdown()
        super().server_close()


class _Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            self.converse()

    def answer(self, step, default):
        scripted = [v for k, v in list(self.server.script.items()) if step.startswith(k)]
        reply = scripted[0] if scripted else default
        if reply == HANG:
            self.server.closing.wait()
        if reply in (CLOSE, HANG):
            raise OSError
        return reply

    def say(self, step, default):
        reply = self.answer(step, default)
        self.wfile.write(reply.encode() + b"\r\n")
        return reply[0] in "23"

    def converse(self):
        self.say("greeting", "220 sink")
        commands = []
        for raw in self.rfile:
            line = raw.rstrip(b"\r\n").decode(errors="surrogateescape")
            if line.startswith("EHLO"):
                offers = ("sink", "XFORWARD NAME ADDR PROTO HELO IDENT", "8BITMIME", "DSN")
                self.say(line, "".join(f"250-{offer}\r\n" for offer in offers) + "250 SMTPUTF8")
            elif line == "QUIT":
                self.say(line, "221 Bye")
                return
            elif line == "DATA":
                if self.say(line, "354 Go on"):
                    self.take(commands)
                    commands = []
            elif self.say(line, "250 Ok"):
                commands = [] if line == "RSET" else [*commands, line]

    def take(self, commands):
        self.answer("content", "")
        lines = []
        # Lenient on purpose: a dot ends the data whatever line ends stand around it.
        while (line := self.rfile.readline()).rstrip(b"\r\n") != b".":
            if not line:
                raise OSError
            lines.append(re.sub(rb"^\.", b"", line))
        reply = self.answer(".", "250 2.0.0 Queued at the sink")
        if reply.startswith("2"):
            self.server.deliveries.append(Delivery(commands, b"".join(lines)))
        self.wfile.write(reply.encode() + b"\r\n")
