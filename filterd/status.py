"""The state of training and quarantine, as the commands and the console show it."""

from typing import NamedTuple

from filterd.classify.layout import Classifier, Totals
from filterd.classify.standing import Standing
from filterd.learning.token_table import TokenTable
from filterd.policy import training
from filterd.store.store import Store

_NAMED = 3
_DERIVED_AT_ONCE = 1000  # lessons, which take less than a second
_NO_TABLE = (
    "Rebuilding: there is no token table yet, so mail is unsure. The daemon derives it from the"
    " lessons, as does any command that scores."
)


class Status(NamedTuple):
    lessons: Totals
    imported: Totals
    held: int
    held_bytes: int
    waiting: dict[str, int]  # how many reports of each user wait
    standing: Standing | None  # None while there is no token table

    @property
    def training(self) -> str:
        return training.describe(self.standing) if self.standing else _NO_TABLE

    @property
    def who_waits(self) -> str:
        """Say how many reports wait, and whose they mostly are."""
        total, users = sum(self.waiting.values()), list(self.waiting.items())
        named = ", ".join(f"{user} ({count})" for user, count in users[:_NAMED])
        more = f" and {len(users) - _NAMED} more" if len(users) > _NAMED else ""
        return f"{total} report{'s' * (total != 1)} from {named}{more}"

    def as_json(self) -> dict[str, object]:
        return {
            "lessons": self.lessons._asdict(),
            "imported": self.imported._asdict(),
            "trained": bool(self.standing and self.standing.stage == "trained"),
            "training": self.training,
            "waiting": {"reports": sum(self.waiting.values()), "users": self.waiting},
            "quarantine": {"messages": self.held, "bytes": self.held_bytes},
        }


def read_status(store: Store, table: TokenTable, classifier: Classifier) -> Status:
    """Never waits for a long derivation of a table that is missing."""
    taught, imported = store.lessons.totals()
    standing = None
    if sum(taught) <= _DERIVED_AT_ONCE or table.current():
        standing = table.latest(provisional=True).standing(classifier)
    held = store.quarantine.count(), store.quarantine.size()
    return Status(taught, imported, *held, store.lessons.search.waiting(), standing)
