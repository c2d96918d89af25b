"""The bounded text that stands for a message in scoring and in lessons."""

from typing import NamedTuple, Self

GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"
GTUBE_NOTE = "test:gtube"

# Characters kept of each section.
FIELD = 300
AUTHORED = 2500
ROUTE = 2000
LISTS = 600
TEXT = 4000
NOTES = 1000
MARKUP = 2000
MARKUP_TAGS = 1200  # of those; the first text follows them
REST = 32_000
LONGEST = 256 * 1024  # bytes of a packed excerpt; a character takes at most four

HEADER_SECTIONS = ("authored", "route", "lists")

SEPARATOR = b"\xff"  # never occurs in UTF-8
_GTUBE_NOTE = GTUBE_NOTE.encode()


class Excerpt(NamedTuple):
    """Each section is UTF-8. Lessons store the sections in this order, so new ones go last.

    The header sections hold one `name: value` a line, and `text` and `rest` one passage a line.
    """

    subject: bytes = b""
    text: bytes = b""  # what the recipient sees first
    authored: bytes = b""  # fields that the sender's software wrote
    route: bytes = b""  # Received fields
    lists: bytes = b""  # fields that a mailing list added
    notes: bytes = b""  # `kind:value` words for link hosts, attachments and disguises
    markup: bytes = b""  # the first tags of HTML, and its first text
    rest: bytes = b""  # all other text: hidden, in another alternative, or further down
    # What the checks found on arrival, as words such as `spf:pass dmarc:fail auth:example.com`.
    # Empty if nothing was checked. The reader never fills it, so no sender can write it.
    facts: bytes = b""

    def pack(self) -> bytes:
        return SEPARATOR.join(self)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        return cls(*packed.split(SEPARATOR))

    @property
    def is_gtube(self) -> bool:
        return self.notes.partition(b" ")[0] == _GTUBE_NOTE

    @property
    def is_headerless(self) -> bool:
        return self.authored == b"subject: " and not self.route

    @property
    def link_hosts(self) -> list[str]:
        notes = self.notes.decode()
        whole = notes.split(" ")[: -1 if len(notes) >= NOTES else None]
        return [note.removeprefix("link:") for note in whole if note.startswith("link:")]

    def field(self, name: str) -> str:
        """Return the value of an authored field, by its lower-case name."""
        return self.authored.decode().partition(f"\n{name}: ")[2].partition("\n")[0]
