"""One message with the label that somebody gave it."""

from typing import Literal, NamedTuple, Self, TypeAlias

from filterd import log
from filterd.checks.settlements import Settlement
from filterd.classify.layout import Label
from filterd.errors import InputError
from filterd.mail.excerpt import Excerpt
from filterd.mail.identity import identity as identity_of
from filterd.mail.reading import read_excerpt
from filterd.mail.scan import Data
from filterd.mail.text import printable

# Only mail in bulk can be `overruled`: a correction gave it the other label, and that stands.
# Only a user's report can be `waiting`: it is past that user's allowance, or a matter of taste.
# Only a digest of held mail is `ignored`.
Outcome: TypeAlias = Literal["learned", "relabelled", "known", "overruled", "waiting", "ignored"]
# Whether others than its reporter read a newsletter: the history shows it, or does not rule it out.
Readers: TypeAlias = Literal["", "likely", "known"]


class Lesson(NamedTuple):
    label: Label
    excerpt: Excerpt
    source: str
    identity: str
    data: Data = b""  # the whole message, by which a lesson of format 1 is found
    user: str = ""  # the address of who reported it, in lower case; empty for the administrator
    way: str = ""  # how it came in, in a word, such as `train`, `console` or `release`
    taught: float = 0  # when, if not now
    settles: bool = True  # a user's report also settles its sender or list for that user
    settlement: Settlement | None = None  # `Learning` fills in this and the next
    readers: Readers = ""

    @classmethod
    def of(cls, label: Label, data: Data, source: str, *, user: str = "", way: str = "") -> Self:
        return cls(label, read_excerpt(data), source, identity_of(data), data, user_name(user), way)

    @classmethod
    def read(cls, label: Label, data: Data, source: str, *, user: str = "", way: str = "") -> Self:
        """As `of`, but refuse what is not mail."""
        lesson = cls.of(label, data, source, user=user, way=way)
        excerpt = lesson.excerpt
        if excerpt.is_headerless and (not excerpt.text or b"\0" in excerpt.text):
            raise InputError(f"{source}: {'not mail' if excerpt.text else 'empty'}, so not learned")
        return lesson

    def log(self, outcome: Outcome) -> None:
        by = {"user": self.user} if self.user else {}
        log.event("lesson", label=self.label, outcome=outcome, source=self.source, **by)


def user_name(given: str) -> str:
    """Return a user's address as it is stored."""
    return printable(given.strip().lower())
