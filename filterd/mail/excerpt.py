"""The bounded text that stands for a message in scoring and in lessons."""

import hashlib
from typing import NamedTuple, Self

GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"
GTUBE_NOTE = "test:gtube"

# Characters kept of each section.
FIELD = 300
AUTHORED = 2500
ROUTE = 2000
LISTS = 600
TEXT = 4000
TEXT_TAIL = 1000
NOTES = 1000
MARKUP = 2000

# These lead the authored fields, after the subject, so that filler cannot push them out.
PRINCIPAL = ("from", "to", "reply-to", "message-id", "date")

SEPARATOR = b"\xff"  # never occurs in UTF-8
_GTUBE_NOTE = GTUBE_NOTE.encode()


class Excerpt(NamedTuple):
    """Each section is UTF-8; the three of header fields hold one `name: value` a line."""

    subject: bytes
    text: bytes
    authored: bytes  # fields that the sender's software wrote
    route: bytes  # Received fields
    lists: bytes  # fields that a mailing list added
    notes: bytes  # `kind:value` words for link hosts, attachments and disguises
    markup: bytes  # the start of the HTML source

    def pack(self) -> bytes:
        return SEPARATOR.join(self)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        return cls._make(packed.split(SEPARATOR))

    @property
    def is_gtube(self) -> bool:
        return self.notes.partition(b" ")[0] == _GTUBE_NOTE

    @property
    def is_headerless(self) -> bool:
        return self.authored == b"subject: " and not self.route

    def field(self, name: str) -> str:
        """Return the value of an authored field, by its lower-case name."""
        return self.authored.decode().partition(f"\n{name}: ")[2].partition("\n")[0]

    def identity(self) -> str:
        """Name the message by what no delivery step changes."""
        lines = self.authored.split(b"\n", len(PRINCIPAL) + 1)
        named = [line for line in lines if line.startswith((b"from:", b"message-id:", b"date:"))]
        attachments = [note for note in self.notes.split() if note.startswith(b"attachment:")]
        whole = b"\n".join((*named, self.subject, self.text, *attachments))
        return hashlib.sha256(whole).hexdigest()[:32]
