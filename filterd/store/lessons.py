"""The lessons and imports: the truth from which every token table is derived."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

import msgspec

from filterd.classify.layout import LABELS, Totals
from filterd.classify.terms import Term, TermCounts
from filterd.mail.excerpt import Excerpt
from filterd.mail.text import printable
from filterd.store.database import Database, marks, new_epoch
from filterd.store.digests import Digests
from filterd.store.findings import KeptFindings
from filterd.store.history import History
from filterd.store.lesson_search import AT_ONCE as AT_ONCE
from filterd.store.lesson_search import IN_USE, REPLACED, LessonSearch, Record
from filterd.store.settlements import SettlementRows

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_SET_ASIDE = f"UPDATE lessons SET state = 'spare' WHERE seq IN ({REPLACED})"


class Entry(NamedTuple):
    seq: int
    label: int
    identity: str
    batch: int  # shared by the lessons of one command
    replaces: int | None  # the lesson that gave this message the other label


class NewLesson(NamedTuple):
    record: Record
    batch: int
    replaces: int | None
    excerpt: bytes  # from `compressed`
    fingerprint: str


class Position(NamedTuple):
    """A table that has learned up to `seq` in this epoch is the same on every host."""

    epoch: str
    seq: int


def compressed(excerpts: Iterable[Excerpt]) -> list[bytes]:
    packer = zstd.ZstdCompressor(level=1)
    return [packer.compress(excerpt.pack(), packer.FLUSH_FRAME) for excerpt in excerpts]


def decompressed(data: bytes) -> Excerpt:
    return Excerpt.unpack(zstd.decompress(data))


class Lessons:
    """The rows. Only `filterd.learning` changes them, and it has the rules."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self.search = LessonSearch(database)
        self.digests = Digests(database)
        self.findings = KeptFindings(database)
        self.history = History(database, keep_days=0)  # to be searched only
        self.settlements = SettlementRows(database)

    def transaction(self) -> AbstractContextManager[None]:
        return self._db.transaction()

    @contextmanager
    def erasing(self) -> Iterator[None]:
        """A transaction after which no trace of the deleted excerpts is left."""
        with self._db.transaction(), self._db.long_work():
            yield
        with self._db.long_work():
            self._db.run(self._db.engine.erase_deleted)

    def append(self, lessons: Sequence[NewLesson]) -> None:
        """Call in the transaction that read the position from which they are numbered."""
        if not lessons:
            return
        rows = [
            (
                *(r.seq, r.label, r.identity, batch, replaces, r.taught),
                *(printable(r.source), r.user, printable(r.way), r.state, r.stance),
                fingerprint,
            )
            for r, batch, replaces, _, fingerprint in lessons
        ]
        self._db.run_many(f"INSERT INTO lessons VALUES ({marks(rows[0])})", rows)
        excerpts = [(x.record.seq, x.excerpt) for x in lessons]
        self._db.run_many("INSERT INTO excerpts VALUES (?, ?)", excerpts)
        self._db.run("UPDATE state SET last_seq = ?", lessons[-1].record.seq)

    def confirm_as_spare(self, seqs: Sequence[int]) -> None:
        self._each("UPDATE lessons SET state = 'spare', stance = 'confirmed' WHERE seq = ?", seqs)

    def set_waiting(self, seqs: Sequence[int]) -> None:
        """Call in a transaction that has started an epoch."""
        self._each("UPDATE lessons SET state = 'waiting' WHERE seq = ?", seqs)

    def delete(self, seqs: Sequence[int]) -> None:
        """If any of these is learned, the transaction must also start an epoch."""
        for table in ("lessons", "excerpts"):
            self._each(f"DELETE FROM {table} WHERE seq = ?", seqs)

    def restore(self, seqs: Sequence[int], unretired: Sequence[tuple[str, int]]) -> None:
        """Put spare lessons back in their places, in a transaction that starts an epoch."""
        self._each("UPDATE lessons SET state = 'learned' WHERE seq = ?", seqs)
        self._db.run_many("DELETE FROM retired WHERE identity = ? AND label = ?", unretired)

    def expire_waiting(self, before: float) -> None:
        query = "SELECT seq FROM lessons WHERE state = 'waiting' AND taught < ?"
        if seqs := [seq for (seq,) in self._db.query(query, before)]:
            with self._db.transaction():
                self.delete(seqs)

    def retire(self, pairs: Sequence[tuple[str, int]]) -> None:
        """Note identities, each with a label that teaching in bulk may no longer give it."""
        if pairs:
            self._db.run_many("INSERT INTO retired VALUES (?, ?) ON CONFLICT DO NOTHING", pairs)

    def remove(self, identities: Iterable[str]) -> int:
        """Erase every lesson on these messages, and return how many of them were known."""
        wanted = list(set(identities))
        known = 0
        with self.erasing():
            self.settlements.remove_on(wanted)
            for start in range(0, len(wanted), AT_ONCE):
                page = wanted[start : start + AT_ONCE]
                known += sum(map(bool, self.search.on(page).values()))
                for table in ("lessons", "retired"):
                    self._db.run(f"DELETE FROM {table} WHERE identity IN ({marks(page)})", *page)
            if known:
                self.start_epoch()
        return known

    def compact(self, keep: int) -> None:
        """Set corrected lessons aside, and drop all but the newest `keep` of each class."""
        learned = "FROM lessons WHERE label = ? AND state = 'learned'"
        oldest = f"{learned} AND seq <= (SELECT seq {learned} ORDER BY seq DESC LIMIT 1 OFFSET ?)"
        with self._db.transaction(), self._db.long_work():
            dropped = self._db.run(_SET_ASIDE)
            for label in range(len(LABELS)):
                self._db.run(
                    f"INSERT INTO retired SELECT identity, label {oldest} ON CONFLICT DO NOTHING",
                    *(label, label, keep),
                )
                dropped += self._db.run(f"DELETE {oldest}", label, label, keep)
            if dropped:
                self.start_epoch()

    def replace_imports(
        self, old: Iterable[str], identity: str, source: str, counts: TermCounts
    ) -> None:
        terms = zstd.compress(msgspec.msgpack.encode(counts.terms))
        with self._db.transaction(), self._db.long_work():
            keys = [(key,) for key in {*old, identity}]
            self._db.run_many("DELETE FROM imports WHERE identity = ?", keys)
            row = identity, printable(source), *counts.messages, terms
            self._db.run("INSERT INTO imports VALUES (?, ?, ?, ?, ?)", *row)
            self.start_epoch()

    def remove_imports(self) -> int:
        with self._db.transaction(), self._db.long_work():
            if dropped := self._db.run("DELETE FROM imports"):
                self.start_epoch()
        return dropped

    def position(self) -> Position:
        return Position(*self._db.query("SELECT epoch, last_seq FROM state")[0])

    def totals(self) -> tuple[Totals, Totals]:
        """Return how many messages were taught, and how many the imports stand for."""
        taught: dict[int, int] = dict(
            self._db.query(f"SELECT label, count(*) FROM lessons WHERE {IN_USE} GROUP BY label")
        )
        ham, spam = self._db.query("SELECT sum(ham), sum(spam) FROM imports")[0]
        return Totals(taught.get(0, 0), taught.get(1, 0)), Totals(int(ham or 0), int(spam or 0))

    def entries(self, after: int, through: int) -> Iterator[Entry]:
        page = 5 * AT_ONCE
        while rows := self._db.query(
            "SELECT seq, label, identity, batch, replaces FROM lessons"
            " WHERE seq > ? AND seq <= ? AND state = 'learned' ORDER BY seq LIMIT ?",
            *(after, through, page),
        ):
            yield from map(Entry._make, rows)
            after = rows[-1][0] if len(rows) == page else through

    def excerpts(self, seqs: Sequence[int]) -> dict[int, Excerpt]:
        """Return the excerpts of those of these lessons that still exist."""
        return {seq: decompressed(data) for seq, data in self.stored_excerpts(seqs).items()}

    def stored_excerpts(self, seqs: Sequence[int]) -> dict[int, bytes]:
        if not seqs:
            return {}
        rows = self._db.query(f"SELECT seq, data FROM excerpts WHERE seq IN ({marks(seqs)})", *seqs)
        return dict(rows)

    def imports(self) -> Iterator[tuple[str, TermCounts]]:
        """Yield the identity and the counts of each import."""
        for identity, ham, spam, data in self._db.query(
            "SELECT identity, ham, spam, terms FROM imports ORDER BY identity"
        ):
            terms = msgspec.msgpack.decode(zstd.decompress(data), type=list[Term])
            yield identity, TermCounts(Totals(ham, spam), terms)

    def has_format_1(self) -> bool:
        """Tell whether some lessons may be stored under an identity of format 1."""
        return bool(self._db.query("SELECT 1 FROM format_1"))

    def retired(self, identities: Sequence[str]) -> set[tuple[str, int]]:
        query = f"SELECT identity, label FROM retired WHERE identity IN ({marks(identities)})"
        return set(self._db.query(query, *identities))

    def newest(self, identities: Sequence[str]) -> dict[str, tuple[int, int]]:
        """Return the sequence number and label of the last lesson on each known message."""
        rows = self._db.query(
            f"SELECT identity, seq, label FROM lessons WHERE identity IN ({marks(identities)})"
            " AND state = 'learned' ORDER BY seq",
            *identities,
        )
        return {identity: (seq, label) for identity, seq, label in rows}

    def start_epoch(self) -> None:
        """Tidy up after lessons were removed, and have every host derive its table anew."""
        self._db.run(_SET_ASIDE)
        self._db.run(
            "DELETE FROM lessons WHERE state = 'spare' AND NOT EXISTS"
            " (SELECT 1 FROM lessons AS used"
            " WHERE used.identity = lessons.identity AND used.state = 'learned')"
        )
        self._db.run("UPDATE lessons SET replaces = NULL WHERE replaces IS NOT NULL")
        self._db.run(
            "DELETE FROM excerpts WHERE NOT EXISTS (SELECT 1 FROM lessons WHERE seq = excerpts.seq)"
        )
        self._db.run("UPDATE state SET epoch = ?", new_epoch())

    def _each(self, statement: str, seqs: Sequence[int]) -> None:
        if seqs:
            self._db.run_many(statement, [(seq,) for seq in seqs])
