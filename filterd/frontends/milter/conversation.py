"""One SMTP client's messages, put together from what the MTA shows a milter."""

import re
import socket
import time
from email.utils import formatdate
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cython

from filterd.address import parse_ip
from filterd.checks import results
from filterd.mail.envelope import Envelope, from_wire, to_wire
from filterd.mail.scan import Data
from filterd.mail.spool import Spool
from filterd.mail.text import printable
from filterd.policy.decision import OUR_FIELDS

_NOT_XTEXT = re.compile(rb"[^!-*,-<>-~]")  # RFC 3461, section 4
_LONGEST_XFORWARD_VALUE = 255  # Postfix refuses the whole command over a longer one
_OURS = frozenset(OUR_FIELDS)
_BATCH = cython.declare(cython.long, 64 * 1024)  # bytes that go to the spool at once


class Client(NamedTuple):
    name: str = "unknown"
    address: str = "unknown"
    helo: str = "unknown"
    user: str = ""  # its SASL login name

    def received(self, by: str, software: str, protocol: str) -> bytes:
        """The MTA hides its own Received field from milters, so write it as Postfix does.

        That way the client counts, and as it does behind the proxy and in mailboxes.
        """
        product = f" ({software.split()[0]})" if software[:1].isalpha() else ""
        lines = (
            f"Received: from {self.helo[:255]} ({self.name} [{self._literal}])",
            f"by {by or socket.gethostname()}{product} with {protocol};",
            _date(int(time.time())),
        )
        return ("\r\n\t".join(map(printable, lines)) + "\r\n").encode()

    def xforward(self, queue_id: str) -> tuple[str, ...]:
        """Return the attributes by which a release tells the next hop about this client."""
        values = {"NAME": self.name, "ADDR": self._literal, "HELO": self.helo, "IDENT": queue_id}
        return tuple([f"{name}={_xforward_value(value)}" for name, value in values.items()])

    @property
    def _literal(self) -> str:
        return f"IPv6:{self.address}" if ":" in self.address else self.address


@cython.final
@cython.cclass
class Connection:
    """One connection from the MTA, with what it has said of its client and of itself."""

    steps = cython.declare(cython.long, visibility="readonly")  # the options that it agreed to
    # Before protocol 6, the MTA removes and adds the space after a field's colon itself.
    sees_spaces = cython.declare(cython.bint, visibility="readonly")
    hostname = cython.declare(str, visibility="public")
    address = cython.declare(object, visibility="public")  # as that of a socket
    helo = cython.declare(str, visibility="public")
    user = cython.declare(str, visibility="public")
    uses_tls = cython.declare(cython.bint, visibility="public")
    server = cython.declare(str, visibility="public")  # the MTA's host name
    software = cython.declare(str, visibility="public")
    message: "Transaction | None" = cython.declare(object, visibility="public")  # type: ignore[assignment]

    def __init__(self, steps: int = 0, sees_spaces: bool = False) -> None:
        self.steps, self.sees_spaces, self.uses_tls = steps, sees_spaces, False
        self.hostname = self.helo = "unknown"
        self.user = self.server = self.software = ""
        self.address = self.message = None

    def client(self) -> Client:
        name = "unknown" if self.hostname.startswith("[") else self.hostname
        address = _plain_address(self.address[0]) if isinstance(self.address, tuple) else "unknown"
        return Client(name, address, self.helo, self.user)

    def received(self) -> bytes:
        protocol = "ESMTP" + "S" * self.uses_tls + "A" * bool(self.user)
        return self.client().received(self.server, self.software, protocol)


@cython.final
@cython.cclass
class Transaction:
    """One message, from MAIL to its end."""

    # Of each name that we add, which of the incoming fields must go, counted from 1.
    forged = cython.declare(dict[str, list[int]], visibility="readonly")
    # Each RCPT argument's address, as the MTA wrote it. `envelope` fills it.
    paths = cython.declare(dict[str, bytes], visibility="readonly")
    # The name and value of each Subject field.
    subjects = cython.declare(list[tuple[str, bytes]], visibility="readonly")
    # What it says its id is, as do our own copies that come back.
    copy_id = cython.declare(str, visibility="readonly")
    size = cython.declare(cython.long, visibility="readonly")
    _connection: Connection
    _folder: Path
    _server: str
    _mail: tuple[bytes, ...]
    _rcpts: list[tuple[bytes, ...]]
    _seen: dict[str, int]
    _pieces: list[bytes]
    _spooled: cython.long
    _spool: Spool | None
    _in_body: cython.bint

    def __init__(
        self, connection: Connection, mail: tuple[bytes, ...], folder: Path, server: str
    ) -> None:
        """`server` is the name in our Authentication-Results, if we add that field."""
        self._connection, self._mail, self._folder, self._server = connection, mail, folder, server
        self.forged, self.paths, self.subjects, self.copy_id = {}, {}, [], ""
        self._rcpts, self._seen, self._pieces, self._spool = [], {}, [], None
        self.size, self._spooled, self._in_body = 0, 0, False

    def add_recipient(self, words: tuple[bytes, ...]) -> None:
        self._rcpts.append(words)

    def add_field(self, name: str, value: bytes) -> None:
        if not self._connection.sees_spaces and not value.startswith((b"\t", b"\r", b"\n")):
            value = b" " + value
        if b"\n" in value:
            value = value.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        key = name.rstrip().lower()
        if key in _OURS or (self._server and key == results.FIELD):
            self._seen[key] = self._seen.get(key, 0) + 1
            if key in _OURS or results.bears_name(value, self._server):
                self.forged.setdefault(key, []).append(self._seen[key])
            if key == "x-spam-indicator-id":
                self.copy_id = from_wire(value[:100]).strip()
        elif key == "subject":
            self.subjects.append((name, value))
        self._add(b"".join((name.encode(), b":", value, b"\r\n")))

    def add_body(self, chunk: bytes) -> None:
        if not self._in_body:
            self._in_body = True
            self._add(b"\r\n")
        self._add(chunk)

    def envelope(self, queue_id: str) -> Envelope:
        client, rcpts = self._connection.client(), []
        for words in self._rcpts:
            rcpts.append("TO:" + _argument(words))
            self.paths[rcpts[-1]] = words[0]
        return Envelope(
            "FROM:" + _argument(self._mail),
            tuple(rcpts),
            client.address,
            client.xforward(queue_id),
            queue_id,
            bool(client.user),
            client.user,
            client.helo,
        )

    def read(self) -> Data:
        """Return the whole message, or raise why it could not be kept."""
        self.add_body(b"")
        spool = self._flush()
        try:
            return spool.read()
        finally:
            self.close()

    def close(self) -> None:
        if self._spool is not None:
            spool, self._spool = self._spool, None
            spool.close()

    @cython.cfunc
    def _add(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self.size += len(piece)
        if self.size - self._spooled > _BATCH:
            self._flush()

    @cython.cfunc
    def _flush(self) -> Spool:
        if self._spool is None:
            self._spool = Spool(self._folder)
            self._pieces.insert(0, self._connection.received())
        self._spool.write(b"".join(self._pieces))
        self._pieces, self._spooled = [], self.size
        return self._spool


@lru_cache(maxsize=1)
def _date(seconds: int) -> str:
    return formatdate(seconds, localtime=True)


@lru_cache(maxsize=16)
def _plain_address(host: str) -> str:
    return str(parse_ip(host) or "unknown")


@lru_cache(maxsize=16)
def _xforward_value(text: str) -> str:
    xtext = _NOT_XTEXT.sub(lambda found: b"+%02X" % found[0][0], to_wire(text)).decode()
    is_usable = text != "unknown" and 0 < len(xtext) <= _LONGEST_XFORWARD_VALUE
    return xtext if is_usable else "[UNAVAILABLE]"


def _argument(words: tuple[bytes, ...]) -> str:
    path = words[0] if words[0].startswith(b"<") else b"<%b>" % words[0]
    return from_wire(b" ".join((path, *words[1:]))).replace("\r", " ").replace("\n", " ")
