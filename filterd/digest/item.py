"""What a recipient is told about a held message."""

from typing import NamedTuple, Self

from filterd.mail.legible import legible
from filterd.store.held import Held


class Item(NamedTuple):
    """It leaves out the envelope, the verdict and any refusal, which can name other recipients."""

    id: str
    received: float
    subject: str
    author: str
    is_forged: bool
    is_blocked: bool

    @classmethod
    def of(cls, held: Held) -> Self:
        author = held.author or legible(held.envelope.sender) or "(no sender)"
        is_forged, is_blocked = (f"({word}:" in held.verdict for word in ("forged", "blocked"))
        return cls(held.id, held.received, held.subject, author, is_forged, is_blocked)
