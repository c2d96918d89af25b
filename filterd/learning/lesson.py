"""One message with the label that somebody gave it."""

from collections.abc import Iterable, Iterator, Sequence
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
from filterd.parallel import Runner
from filterd.store.lessons import compressed

# Only mail in bulk can be `overruled`: a correction gave it the other label, and that stands.
# Only a user's report can be `waiting`: it is past that user's allowance, or a matter of taste.
# Only a digest of held mail is `ignored`.
Outcome: TypeAlias = Literal["learned", "relabelled", "known", "overruled", "waiting", "ignored"]
# Whether others than its reporter read a newsletter: the history shows it, or does not rule it out.
Readers: TypeAlias = Literal["", "likely", "known"]
_Labelled: TypeAlias = tuple[Label, str, Data]  # with its source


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
    stored: tuple[Excerpt, bytes] | None = None  # an excerpt that was compressed ahead of time

    @classmethod
    def of(cls, label: Label, data: Data, source: str, *, user: str = "", way: str = "") -> Self:
        return cls(label, read_excerpt(data), source, identity_of(data), data, user_name(user), way)

    @classmethod
    def of_each(
        cls, batches: Iterable[list[_Labelled]], runner: Runner, user: str, way: str
    ) -> Iterator[Self]:
        """As `of` for many messages, with the costly part left to the runner."""
        user = user_name(user)
        for batch, results in runner(_read_batch, batches):
            for (label, source, data), (identity, stored) in zip(batch, results, strict=True):
                yield cls(label, stored[0], source, identity, data, user, way, stored=stored)

    @classmethod
    def read(cls, label: Label, data: Data, source: str, *, user: str = "", way: str = "") -> Self:
        """As `of`, but refuse what is not mail."""
        return cls.of(label, data, source, user=user, way=way).checked()

    def checked(self) -> Self:
        text = self.excerpt.text
        if self.excerpt.is_headerless and (not text or b"\0" in text):
            raise InputError(f"{self.source}: {'not mail' if text else 'empty'}, so not learned")
        return self

    def log(self, outcome: Outcome) -> None:
        by = {"user": self.user} if self.user else {}
        log.event("lesson", label=self.label, outcome=outcome, source=self.source, **by)


def _read_batch(batch: list[_Labelled]) -> list[tuple[str, tuple[Excerpt, bytes]]]:
    excerpts = [read_excerpt(data) for _, _, data in batch]
    identities = [identity_of(data) for _, _, data in batch]
    return list(zip(identities, zip(excerpts, compressed(excerpts), strict=True), strict=True))


def compressed_excerpts(lessons: Sequence[Lesson]) -> list[bytes]:
    """Return the excerpts as they are stored. It takes time, so call it before the transaction."""
    ready = [x.stored[1] if x.stored and x.stored[0] is x.excerpt else b"" for x in lessons]
    others = iter(compressed(x.excerpt for x, done in zip(lessons, ready, strict=True) if not done))
    return [done or next(others) for done in ready]


def user_name(given: str) -> str:
    """Return a user's address as it is stored."""
    return printable(given.strip().lower())
