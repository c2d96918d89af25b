"""What a forwarding server says about the original client, by Postfix's XFORWARD."""

from filterd.address import parse_ip
from filterd.mail.envelope import Envelope

NAMES = ("NAME", "ADDR", "PORT", "PROTO", "HELO", "IDENT", "SOURCE")


class Forwarded:
    """The details stay until the first XFORWARD after a message starts new ones."""

    def __init__(self) -> None:
        self.is_used = False
        self._attributes: dict[str, str] = {}

    def add(self, argument: str) -> bool:
        """Take the `NAME=value` words of one command, if they are valid."""
        given = {word.partition("=")[0].upper(): word for word in argument.split(" ") if word}
        if not given or given.keys() - NAMES:
            return False
        self._attributes = ({} if self.is_used else self._attributes) | given
        self.is_used = False
        return True

    def envelope(self, mail: str, peer: str) -> Envelope:
        if not self._attributes:
            return Envelope(mail, client=peer)
        values = {name: word.partition("=")[2] for name, word in self._attributes.items()}
        # An unknown client must not pass for the forwarding server, which may be on a list.
        client = str(parse_ip(values.get("ADDR", "")) or "unknown")
        queue_id = values.get("IDENT", "").replace("[UNAVAILABLE]", "")
        return Envelope(mail, (), client, tuple(self._attributes.values()), queue_id)
