"""The lessons and imports: the truth from which every token table is derived."""

import hashlib
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple, Self, TypeAlias

import msgspec
import zstandard

from filterd import log
from filterd.classify.curriculum import Entry
from filterd.classify.layout import LABELS, Label, Totals
from filterd.classify.terms import Term, TermCounts
from filterd.errors import InputError
from filterd.mail.excerpt import Excerpt
from filterd.mail.scan import Data
from filterd.mail.text import printable
from filterd.store.database import Database, marks, new_epoch

Outcome: TypeAlias = Literal["learned", "relabelled", "known"]

AT_ONCE = 1000  # lessons in a transaction or a query
_REPLACED = "SELECT replaces FROM lessons WHERE replaces IS NOT NULL"


class Lesson(NamedTuple):
    label: Label
    excerpt: Excerpt
    source: str

    @classmethod
    def read(cls, label: Label, data: Data, source: str) -> Self:
        from filterd.mail.reading import read_excerpt  # loads the compiler

        excerpt = read_excerpt(data)
        if excerpt.is_headerless and (not excerpt.text or b"\0" in excerpt.text):
            raise InputError(f"{source}: {'not mail' if excerpt.text else 'empty'}, so not learned")
        return cls(label, excerpt, source)

    def log(self, outcome: Outcome) -> None:
        log.event("lesson", label=self.label, outcome=outcome, source=self.source)


class Position(NamedTuple):
    """A table that has learned up to `seq` in this epoch is the same on every host."""

    epoch: str
    seq: int


class Lessons:
    def __init__(self, database: Database) -> None:
        self._db = database

    def teach(self, lesson: Lesson) -> Outcome:
        """Keep a lesson, durably."""
        return next(self.teach_all([lesson]))[1]

    def teach_all(self, lessons: Iterable[Lesson]) -> Iterator[tuple[Lesson, Outcome]]:
        """Keep lessons as one batch, and yield each once it is durable."""
        batch, stream = secrets.randbits(63), iter(lessons)
        while page := list(islice(stream, AT_ONCE)):
            yield from zip(page, self._insert(page, batch), strict=True)

    def _insert(self, lessons: Sequence[Lesson], batch: int) -> list[Outcome]:
        compress = zstandard.ZstdCompressor(level=1).compress
        identities = [lesson.excerpt.identity() for lesson in lessons]
        packed = [compress(lesson.excerpt.pack()) for lesson in lessons]
        outcomes: list[Outcome] = []
        rows, excerpts = [], []
        with self._db.transaction():
            seq, now = self.position().seq, time.time()
            known = self._newest(identities)
            for lesson, identity, data in zip(lessons, identities, packed, strict=True):
                label = LABELS.index(lesson.label)
                replaces, old_label = known.get(identity, (None, None))
                if old_label == label:
                    outcomes.append("known")
                    continue
                outcomes.append("relabelled" if replaces else "learned")
                seq += 1
                known[identity] = seq, label
                rows.append((seq, label, identity, batch, replaces, now, printable(lesson.source)))
                excerpts.append((seq, data))
            if rows:
                self._db.run_many("INSERT INTO lessons VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
                self._db.run_many("INSERT INTO excerpts VALUES (?, ?)", excerpts)
                self._db.run("UPDATE state SET last_seq = ?", seq)
        return outcomes

    def label_of(self, excerpt: Excerpt) -> Label | None:
        found = self._newest([excerpt.identity()])
        return next((LABELS[label] for _, label in found.values()), None)

    def forget(self, identities: Iterable[str]) -> int:
        """Erase every lesson on these messages, and return how many of them were known."""
        wanted = list(set(identities))
        with self._db.transaction():
            known = [
                (identity,)
                for start in range(0, len(wanted), AT_ONCE)
                for identity in self._newest(wanted[start : start + AT_ONCE])
            ]
            self._db.run_many("DELETE FROM lessons WHERE identity = ?", known)
            if known:
                self._start_epoch()
        self._db.run(self._db.engine.erase_deleted)
        return len(known)

    def compact(self, keep: int) -> None:
        """Drop the lessons that were corrected, and all but the newest `keep` of each class."""
        with self._db.transaction():
            dropped = self._db.run(f"DELETE FROM lessons WHERE seq IN ({_REPLACED})")
            for label in range(len(LABELS)):
                dropped += self._db.run(
                    "DELETE FROM lessons WHERE label = ? AND seq <="
                    " (SELECT seq FROM lessons WHERE label = ? ORDER BY seq DESC LIMIT 1 OFFSET ?)",
                    *(label, label, keep),
                )
            if dropped:
                self._start_epoch()

    def add_import(self, counts: TermCounts, source: str) -> Outcome:
        """Keep imported counts. The same words with another label or total replace the old."""
        words = sorted({term.word for term in counts.terms})
        identity = hashlib.sha256("\n".join(words).encode()).hexdigest()[:32]
        terms = zstandard.compress(msgspec.msgpack.encode(sorted(counts.terms)))
        with self._db.transaction():
            old = self._db.query(
                "SELECT ham, spam, terms FROM imports WHERE identity = ?", identity
            )
            if old == [(*counts.messages, terms)]:
                return "known"
            self._db.run("DELETE FROM imports WHERE identity = ?", identity)
            row = identity, printable(source), *counts.messages, terms
            self._db.run("INSERT INTO imports VALUES (?, ?, ?, ?, ?)", *row)
            self._start_epoch()
        return "relabelled" if old else "learned"

    def forget_imports(self) -> int:
        with self._db.transaction():
            if dropped := self._db.run("DELETE FROM imports"):
                self._start_epoch()
        return dropped

    def position(self) -> Position:
        return Position(*self._db.query("SELECT epoch, last_seq FROM state")[0])

    def totals(self) -> tuple[Totals, Totals]:
        """Return how many messages were taught, and how many the imports stand for."""
        taught: dict[int, int] = dict(
            self._db.query(
                f"SELECT label, count(*) FROM lessons WHERE seq NOT IN ({_REPLACED}) GROUP BY label"
            )
        )
        ham, spam = self._db.query("SELECT sum(ham), sum(spam) FROM imports")[0]
        return Totals(taught.get(0, 0), taught.get(1, 0)), Totals(int(ham or 0), int(spam or 0))

    def entries(self, after: int, through: int) -> Iterator[Entry]:
        page = 5 * AT_ONCE
        while rows := self._db.query(
            "SELECT seq, label, identity, batch, replaces FROM lessons"
            " WHERE seq > ? AND seq <= ? ORDER BY seq LIMIT ?",
            *(after, through, page),
        ):
            yield from map(Entry._make, rows)
            after = rows[-1][0] if len(rows) == page else through

    def excerpts(self, seqs: Sequence[int]) -> dict[int, bytes]:
        """Return the packed excerpts of those of these lessons that still exist."""
        decompress = zstandard.ZstdDecompressor().decompress
        rows = self._db.query(f"SELECT seq, data FROM excerpts WHERE seq IN ({marks(seqs)})", *seqs)
        return {seq: decompress(data) for seq, data in rows}

    def imports(self) -> Iterator[TermCounts]:
        for ham, spam, data in self._db.query(
            "SELECT ham, spam, terms FROM imports ORDER BY identity"
        ):
            terms = msgspec.msgpack.decode(zstandard.decompress(data), type=list[Term])
            yield TermCounts(Totals(ham, spam), terms)

    def _newest(self, identities: Sequence[str]) -> dict[str, tuple[int, int]]:
        rows = self._db.query(
            f"SELECT identity, seq, label FROM lessons WHERE identity IN ({marks(identities)})"
            " ORDER BY seq",
            *identities,
        )
        return {identity: (seq, label) for identity, seq, label in rows}

    def _start_epoch(self) -> None:
        """Tidy up after lessons were removed, and have every host derive its table anew."""
        self._db.run(f"DELETE FROM lessons WHERE seq IN ({_REPLACED})")
        self._db.run("UPDATE lessons SET replaces = NULL WHERE replaces IS NOT NULL")
        self._db.run(
            "DELETE FROM excerpts WHERE NOT EXISTS (SELECT 1 FROM lessons WHERE seq = excerpts.seq)"
        )
        self._db.run("UPDATE state SET epoch = ?", new_epoch())
