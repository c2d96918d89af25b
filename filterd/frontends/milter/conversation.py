"""One SMTP client's messages, put together from what the MTA shows a milter."""

import re
import socket
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from email.utils import formatdate
from pathlib import Path
from typing import NamedTuple

from filterd.address import parse_ip
from filterd.checks import results
from filterd.mail.envelope import Envelope, from_wire, to_wire
from filterd.mail.spool import Spool
from filterd.mail.text import printable
from filterd.policy.decision import OUR_FIELDS

_NOT_XTEXT = re.compile(rb"[^!-*,-<>-~]")  # RFC 3461, section 4
_LONGEST_XFORWARD_VALUE = 255  # Postfix refuses the whole command over a longer one


class Client(NamedTuple):
    name: str = "unknown"
    address: str = "unknown"
    helo: str = "unknown"
    user: str = ""  # its SASL login name

    @classmethod
    def connected(cls, hostname: str, address: object) -> "Client":
        ip = parse_ip(address[0]) if isinstance(address, tuple) else None
        return cls("unknown" if hostname.startswith("[") else hostname, str(ip or "unknown"))

    def received(self, by: str, software: str, protocol: str) -> bytes:
        """The MTA hides its own Received field from milters, so write it as Postfix does.

        That way the client counts, and as it does behind the proxy and in mailboxes.
        """
        product = f" ({software.split()[0]})" if software[:1].isalpha() else ""
        lines = (
            f"Received: from {self.helo[:255]} ({self.name} [{self._literal}])",
            f"by {by or socket.gethostname()}{product} with {protocol};",
            formatdate(time.time(), localtime=True),
        )
        return ("\r\n\t".join(map(printable, lines)) + "\r\n").encode()

    def xforward(self, queue_id: str) -> tuple[str, ...]:
        """Return the attributes by which a release tells the next hop about this client."""
        values = {"NAME": self.name, "ADDR": self._literal, "HELO": self.helo, "IDENT": queue_id}
        return tuple(f"{name}={_xforward_value(value)}" for name, value in values.items())

    @property
    def _literal(self) -> str:
        return f"IPv6:{self.address}" if ":" in self.address else self.address


class Transaction:
    """One message, from MAIL to its end."""

    def __init__(
        self,
        client: Client,
        mail: tuple[bytes, ...],
        received: bytes,
        folder: Path,
        *,
        sees_spaces: bool,
        server: str = "",
    ) -> None:
        """`sees_spaces` says whether field values come with the space that follows the colon.

        `server` is the name in our Authentication-Results, if we add that field.
        """
        self._server = server
        self._sees_spaces = sees_spaces
        self.spool = Spool(folder)
        # Of each name that we add, which of the incoming fields must go, counted from 1.
        self.forged: defaultdict[str, list[int]] = defaultdict(list)
        self._seen: Counter[str] = Counter()
        self._client = client
        self._mail = "FROM:" + _argument(mail)
        self._rcpts: list[str] = []
        self.paths: dict[str, bytes] = {}  # each RCPT argument's address, as the MTA wrote it
        self.subjects: list[tuple[str, bytes]] = []  # the name and value of each Subject field
        self.copy_id = ""  # what it says its id is, as do our own copies that come back
        self.is_left_with_mta = False
        self._in_body = False
        self.spool.write(received)

    def add_recipient(self, *words: bytes) -> None:
        self._rcpts.append("TO:" + _argument(words))
        self.paths[self._rcpts[-1]] = words[0]

    def add_field(self, name: str, value: bytes) -> None:
        if not self._sees_spaces and not value.startswith((b"\t", b"\r", b"\n")):
            value = b" " + value
        key = name.rstrip().lower()
        if key in OUR_FIELDS or (self._server and key == results.FIELD):
            self._seen[key] += 1
            if key in OUR_FIELDS or results.bears_name(value, self._server):
                self.forged[key].append(self._seen[key])
        if b"\n" in value:
            value = value.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        if key == "subject":
            self.subjects.append((name, value))
        elif key == "x-spam-indicator-id":
            self.copy_id = from_wire(value[:100]).strip()
        self.spool.write(b"%b:%b\r\n" % (name.encode(), value))

    def add_body(self, chunk: bytes) -> None:
        self.spool.write(chunk if self._in_body else b"\r\n" + chunk)
        self._in_body = True

    def envelope(self, queue_id: str) -> Envelope:
        client, rcpts = self._client, tuple(self._rcpts)
        return Envelope(
            *(self._mail, rcpts, client.address, client.xforward(queue_id), queue_id),
            is_authenticated=bool(client.user),
            user=client.user,
            helo=client.helo,
        )


@dataclass
class Connection:
    """One connection from the MTA."""

    steps: int = 0  # the protocol options that it agreed to
    # Before protocol 6, the MTA removes and adds the space after a field's colon itself.
    sees_spaces: bool = False
    client: Client = field(default_factory=Client)
    message: Transaction | None = None
    passes_unscored: bool = False  # the present message does


def _xforward_value(text: str) -> str:
    xtext = _NOT_XTEXT.sub(lambda found: b"+%02X" % found[0][0], to_wire(text)).decode()
    is_usable = text != "unknown" and 0 < len(xtext) <= _LONGEST_XFORWARD_VALUE
    return xtext if is_usable else "[UNAVAILABLE]"


def _argument(words: tuple[bytes, ...]) -> str:
    path = words[0] if words[0].startswith(b"<") else b"<%b>" % words[0]
    return from_wire(b" ".join((path, *words[1:]))).replace("\r", " ").replace("\n", " ")
