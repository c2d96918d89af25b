"""What a forwarding server says about the original client, by Postfix's XFORWARD."""

import re

from filterd.address import parse_ip
from filterd.mail.envelope import Envelope

NAMES = ("NAME", "ADDR", "PORT", "PROTO", "HELO", "IDENT", "SOURCE")

_XTEXT_ESCAPE = re.compile(r"\+([0-9A-Fa-f]{2})")  # RFC 3461, section 4


class Forwarded:
    """The attributes of one mail transaction, which may come in several commands."""

    def __init__(self) -> None:
        self._attributes: dict[str, str] = {}

    def add(self, argument: str) -> bool:
        """Take the `NAME=value` words of one command, if they are valid."""
        given = {}
        for word in filter(None, argument.split(" ")):
            name, equals, _ = word.partition("=")
            if not equals or (name := name.upper()) not in NAMES:
                return False
            given[name] = word
        self._attributes |= given
        return bool(given)

    def clear(self) -> None:
        self._attributes = {}

    def envelope(self, mail: str, peer: str) -> Envelope:
        if not self._attributes:
            return Envelope(mail, client=peer)
        # An unknown client must not pass for the forwarding server, which may be on a list.
        client = str(parse_ip(self._value("ADDR")) or "unknown")
        xforward = tuple(self._attributes.values())
        return Envelope(mail, (), client, xforward, self._value("IDENT"), helo=self._value("HELO"))

    def _value(self, name: str) -> str:
        xtext = self._attributes.get(name, "").partition("=")[2]
        value = _XTEXT_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), xtext)
        return value if value.isprintable() and value.upper() != "[UNAVAILABLE]" else ""
