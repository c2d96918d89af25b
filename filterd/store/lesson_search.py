"""Who taught what, and when. These queries change nothing."""

from typing import Literal, NamedTuple, TypeAlias

from filterd.classify.layout import Totals
from filterd.store.database import Database, marks

# A `spare` lesson was replaced, or repeats another. It takes over if that other is undone.
State: TypeAlias = Literal["learned", "waiting", "spare"]
# How a user's report stood to the score when it came. It is `confirmed` if the administrator or
# another user vouched for it, or if its user has no limits. The administrator's have none.
# A `personal` report junks a newsletter that others read.
Stance: TypeAlias = Literal["", "agrees", "unsure", "contradicts", "confirmed", "personal"]

# A replaced lesson stays `learned` until the next epoch, because token tables have learned it.
REPLACED = "SELECT replaces FROM lessons WHERE replaces IS NOT NULL"
IN_USE = f"state = 'learned' AND seq NOT IN ({REPLACED})"

AT_ONCE = 1000  # lessons in a transaction or a query
_COLUMNS = "seq, label, identity, taught, source, reporter, way, state, stance"


class Record(NamedTuple):
    seq: int
    label: int
    identity: str
    taught: float
    source: str
    user: str
    way: str
    state: State
    stance: Stance


class Selection(NamedTuple):
    """The lessons that meet every condition given."""

    user: str | None = None
    since: float = 0
    only_waiting: bool = False
    ids: tuple[int, ...] | None = None
    identity: str | None = None

    def where(self) -> tuple[str, list[object]]:
        conditions, values = ["taught >= ?"], list[object]([self.since])
        if self.user is not None:
            conditions.append("reporter = ?")
            values.append(self.user)
        if self.identity is not None:
            conditions.append("identity = ?")
            values.append(self.identity)
        if self.only_waiting:
            conditions.append("state = 'waiting'")
        if self.ids is not None:
            conditions.append(f"seq IN ({marks(self.ids) or 'NULL'})")
            values += self.ids
        return " AND ".join(conditions), values


class LessonSearch:
    def __init__(self, database: Database) -> None:
        self._db = database

    def find(
        self, selection: Selection, limit: int, offset: int = 0, before: int = 2**62
    ) -> list[Record]:
        """Return lessons that are in use or wait, newest first."""
        where, values = _listed(selection)
        return self._records(
            f"{where} AND seq < ? ORDER BY seq DESC LIMIT ? OFFSET ?",
            *values,
            before,
            limit,
            offset,
        )

    def count(self, selection: Selection) -> int:
        where, values = _listed(selection)
        return int(self._db.query(f"SELECT count(*) FROM lessons WHERE {where}", *values)[0][0])

    def every(self, selection: Selection) -> list[Record]:
        """Return the lessons in any state, oldest first."""
        where, values = selection.where()
        return self._records(f"{where} ORDER BY seq", *values)

    def on(self, identities: list[str]) -> dict[str, list[Record]]:
        """Return the lessons in any state on each of these messages, oldest first."""
        found: dict[str, list[Record]] = {identity: [] for identity in identities}
        wanted = list(found)
        for start in range(0, len(wanted), AT_ONCE):
            page = wanted[start : start + AT_ONCE]
            for record in self._records(f"identity IN ({marks(page)}) ORDER BY seq", *page):
                found[record.identity].append(record)
        return found

    def waiting(self) -> dict[str, int]:
        """Return how many reports of each user wait, the most first."""
        return dict(
            self._db.query(
                "SELECT reporter, count(*) FROM lessons WHERE state = 'waiting'"
                " GROUP BY reporter ORDER BY count(*) DESC, reporter"
            )
        )

    def totals_of(self, user: str) -> Totals:
        query = (
            f"SELECT label, count(*) FROM lessons WHERE reporter = ? AND {IN_USE} GROUP BY label"
        )
        counts: dict[int, int] = dict(self._db.query(query, user))
        return Totals(counts.get(0, 0), counts.get(1, 0))

    def undoubted(self, label: int, size: int, *, newest: bool) -> list[int]:
        """Pick the newest such lessons, or else an even sample, since identities are hashes."""
        query = (
            "SELECT seq FROM lessons WHERE label = ? AND stance IN ('', 'agrees', 'confirmed')"
            f" AND {IN_USE} ORDER BY {'seq DESC' if newest else 'identity'} LIMIT ?"
        )
        return [seq for (seq,) in self._db.query(query, label, size)]

    def newest(self, label: int, size: int) -> list[int]:
        query = f"SELECT seq FROM lessons WHERE label = ? AND {IN_USE} ORDER BY seq DESC LIMIT ?"
        return [seq for (seq,) in self._db.query(query, label, size)]

    def has_other_users(self, user: str) -> bool:
        query = "SELECT min(reporter) FROM lessons WHERE reporter > ?"
        first, after = (self._db.query(query, start)[0][0] for start in ("", user))
        return first not in (None, user) or after is not None

    def _records(self, where: str, *values: object) -> list[Record]:
        rows = self._db.query(f"SELECT {_COLUMNS} FROM lessons WHERE {where}", *values)
        return list(map(Record._make, rows))


def _listed(selection: Selection) -> tuple[str, list[object]]:
    where, values = selection.where()
    return f"{where} AND (state = 'waiting' OR {IN_USE})", values
