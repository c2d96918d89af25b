"""Scoring and training from Python, without a daemon."""

import os
from collections.abc import Iterable
from email.message import Message
from pathlib import Path
from typing import NamedTuple, Self, TypeAlias

import msgspec

from filterd import settings_file
from filterd.classify.layout import LABELS, Label
from filterd.learning.learning import Learning
from filterd.learning.lesson import Lesson
from filterd.mail.mailbox import one_message
from filterd.mail.scan import Data
from filterd.pipeline.on_demand import OnDemand
from filterd.policy.decision import Decision
from filterd.store.store import Store

Mail: TypeAlias = bytes | str | Message


class Score(NamedTuple):
    indicator: float
    verdict: str  # ham, unsure or spam
    reason: str  # such as "untrained: 0 ham, 0 spam"; mostly empty

    @classmethod
    def of(cls, decision: Decision) -> Self:
        return cls(decision.indicator, decision.verdict, decision.reason)


class Filter:
    """A filter on `state_dir` with default settings, or on the settings that the commands use."""

    def __init__(
        self,
        state_dir: str | os.PathLike[str] | None = None,
        *,
        config: str | os.PathLike[str] | None = None,
    ) -> None:
        path = Path(config) if config else None
        given = settings_file.load(path if state_dir else settings_file.find_file(path))
        if state_dir:
            given = msgspec.structs.replace(given, state_dir=Path(state_dir))
        settings_file.check_state_dir(given)
        self._store = Store(given)
        self._learning = Learning(given, self._store.lessons)
        self._on_demand = OnDemand(given, self._learning)

    def score(self, message: Mail) -> Score:
        return Score.of(self._on_demand.scorer().decide(as_data(message)))

    def explain(self, message: Mail, most: int = 20) -> dict[str, object]:
        """Return what `filterd explain --json` prints."""
        return self._on_demand.explain_message(as_data(message)).as_json(most)

    def train(self, *, ham: Iterable[Mail] = (), spam: Iterable[Mail] = ()) -> int:
        """Learn messages, durably, and return how many were not known with that label."""
        return teach(self._learning, ham, spam)

    def forget(self, message: Mail) -> bool:
        """Erase what a message taught, and return whether it was known."""
        known, _ = self._learning.forget([as_data(message)])
        self._learning.table.want_final()
        return bool(known)

    def close(self) -> None:
        self._store.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def as_data(message: Mail) -> Data:
    return one_message(message.as_bytes() if isinstance(message, Message) else message)


def teach(learning: Learning, ham: Iterable[Mail], spam: Iterable[Mail]) -> int:
    def lessons(label: Label, messages: Iterable[Mail]) -> Iterable[Lesson]:
        for message in [messages] if isinstance(messages, Mail) else messages:
            yield Lesson.read(label, as_data(message), "python", way="python")

    taught = learning.teach_in_bulk(
        x for k, v in zip(LABELS, (ham, spam), strict=True) for x in lessons(k, v)
    )
    learned = sum(outcome in ("learned", "relabelled") for _, outcome in taught)
    if learned > 1:
        learning.table.want_final()
    return learned
