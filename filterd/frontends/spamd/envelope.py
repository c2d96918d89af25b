"""The protocol carries no envelope, so it is read from what the MTA wrote above the message."""

import re

from filterd.address import Network
from filterd.checks.relays import before_relays
from filterd.frontends.spamd.message import Message
from filterd.limits import RECIPIENTS
from filterd.mail.envelope import Envelope, from_wire
from filterd.mail.header import READ_WHOLE, read_header

_THIS_HOST = (Network("127.0.0.1"), Network("::1"))
# Up to the end of the next Received field, if no blank line comes before it.
_TO_NEXT_HOP = re.compile(rb"(?:[^\r\n].*+\n)*?(?i:received):.*+\n(?:[ \t].*+\n)*+")
_ADDRESS = re.compile(r'(?<![^\s,])(?:"[^"\r\n]*+"|[^\s<>@,"]++)@[^\s<>@,"]++')
_PROTOCOL = re.compile(r"with (?:(?:e|utf8)?smtps?(a?)|local)\b")  # RFC 3848
_QUEUE_ID = re.compile(r" id ([\w-]{1,40})[\s;]", re.ASCII)


def envelope_of(message: Message, user: str) -> Envelope:
    """Only the first Received field and those above it are the MTA's. A sender wrote the rest."""
    found = _TO_NEXT_HOP.match(message.data, 0, READ_WHOLE)
    header = read_header(found[0] if found else b"")
    fields = dict(zip(header.names, header.texts, strict=True))
    received = fields.get("received", "")

    sender = _sender(fields, message.from_line)
    if "@" in user and _ADDRESS.fullmatch(user):
        recipients = [user]
    else:  # Exim writes this field
        recipients = _ADDRESS.findall(fields.get("x-envelope-to", ""))[:RECIPIENTS]
    # The sender's words stand in Received too. They can add a protocol, but not remove the MTA's.
    protocols = _PROTOCOL.findall(received.lower())
    queue_id = _QUEUE_ID.search(received)
    envelope = Envelope(
        f"FROM:<{sender or ''}>",
        tuple([f"TO:<{address}>" for address in recipients]),
        "127.0.0.1",
        queue_id=queue_id[1] if queue_id else "",
        is_authenticated=bool(protocols) and all(protocols),
    )
    # SPF would take a missing sender for a bounce's, and could make honest mail look forged.
    if sender is None or not found or not received:
        return envelope._replace(client="unknown")
    # Most of a header is below the first hop from another host, and need not be read.
    end = found.end()
    while found and (b"127.0.0.1" in found[0] or b"::1" in found[0]):
        found = _TO_NEXT_HOP.match(message.data, end, READ_WHOLE)
        end = found.end() if found else end
    return before_relays(envelope, message.data[:end], _THIS_HOST)


def _sender(fields: dict[str, str], from_line: bytes) -> str | None:
    """Return nothing for a bounce, and None if the sender is not known."""
    given = fields.get("x-envelope-from") or fields.get("return-path")
    if not given and not from_line:
        return None
    sender = given.strip().strip("<>") if given else from_wire(from_line.split()[1])
    return "" if sender.upper() in ("MAILER-DAEMON", "<>") else sender[:1000]
