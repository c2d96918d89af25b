"""Finding the client behind the site's own relays."""

import re
from collections.abc import Sequence

from filterd.address import Network, parse_ip
from filterd.mail.envelope import Envelope
from filterd.mail.header import read_header
from filterd.mail.scan import Data

# The first word is mostly the client's HELO name, so it may look like anything, even `by`.
_FROM = re.compile(r"from\s+(\S+)(.*?)(?:\sby\s|$)", re.IGNORECASE)
_HELO = re.compile(r"\bhelo=([^\s)]*)|\((?:helo|ehlo) ([^)]*)\)", re.IGNORECASE)  # Exim, qmail
_LITERAL = re.compile(r"[\[(]((?:ipv6:)?[\da-f:.]{3,45})[\])](?![@\w])", re.IGNORECASE)


def before_relays(envelope: Envelope, data: Data, relays: Sequence[Network]) -> Envelope:
    """Each Received field is believed if a relay wrote it, which the one above it tells."""

    def is_relay(client: str) -> bool:
        return any(client in network for network in relays)

    if not is_relay(envelope.client):
        return envelope
    for value in read_header(data).values("received"):
        if not (hop := _client_of(value[:2000])):
            break
        # A relay's content filter hands mail back over loopback.
        if not is_relay(hop[0]) and hop[0] not in ("127.0.0.1", "::1"):
            return envelope._replace(client=hop[0], helo=hop[1])
    return envelope._replace(client="unknown", helo="")


def _client_of(received: str) -> tuple[str, str] | None:
    """Return the address and the HELO name."""
    if not (clause := _FROM.match(received)):
        return None
    first, rest = clause.groups()
    helo = _HELO.search(rest)
    for literal in _LITERAL.findall(_HELO.sub("", rest)) or _LITERAL.findall(first):
        if ip := parse_ip(literal):
            return str(ip), (helo[1] or helo[2] or "") if helo else first
    return None
