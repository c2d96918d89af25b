"""The state of training and quarantine, as the commands and the console show it."""

from typing import NamedTuple

from filterd.classify.layout import Totals
from filterd.classify.standing import Standing
from filterd.policy import training
from filterd.store.store import Store

_NAMED = 3


class Status(NamedTuple):
    lessons: Totals
    imported: Totals
    held: int
    held_bytes: int
    waiting: dict[str, int]  # how many reports of each user wait
    standing: Standing

    @property
    def training(self) -> str:
        return training.describe(self.standing)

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
            "trained": self.standing.stage == "trained",
            "training": self.training,
            "waiting": {"reports": sum(self.waiting.values()), "users": self.waiting},
            "quarantine": {"messages": self.held, "bytes": self.held_bytes},
        }


def read_status(store: Store, standing: Standing) -> Status:
    held = store.quarantine.count(), store.quarantine.size()
    return Status(*store.lessons.totals(), *held, store.lessons.search.waiting(), standing)
