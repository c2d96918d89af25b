"""Limits on how far one user's reports can change the token table, which all users share.

A single wrong report cannot be told from a right one. But right reports seldom keep contradicting
a confident score: the filter's mistakes are mostly close calls, and a wave of spam is learned from
its first few messages. So each contradiction adds to the user's debt, and other reports reduce it.
Once the debt passes ALLOWANCE, new reports wait for approval. The reports that built up the debt
are then set waiting too, because even five wrong lessons can halve what is caught. A contradiction
that waits keeps the debt high, so reporting slowly does not get around the limit.
"""

import time
from dataclasses import dataclass, field

from filterd.classify.layout import HAM, SPAM
from filterd.learning.judge import Judge
from filterd.learning.lesson import Lesson
from filterd.mail.excerpt import Excerpt
from filterd.store.lesson_search import LessonSearch, Record, Selection, Stance

# Each limit is for one user and one label, over DAYS.
DAYS = 30
ALLOWANCE = 8
# If other users report too, these two limits apply however low the debt is.
CONTRADICTIONS = 30
CORRECTIONS = 500  # reports that do not agree with the score

_COSTS: dict[Stance, tuple[float, float]] = {  # of a report of ham, and of spam
    "contradicts": (1, 1),
    "unsure": (-0.25, -0.25),
    # Reports of ham that agree come all day, from answering and filing, so each repays little.
    "agrees": (-0.05, -0.5),
    "confirmed": (-1, -1),
    "personal": (0, 0),
}
_DEBT_WHEN_WAITING = 1.5 * ALLOWANCE
# Limits apply once others have taught this many of each class. Before, the table is the user's own.
_SHARED_FROM = 25
_LEAD_UP = 50  # reports before a debt, which may have agreed only because scores had drifted
_HOUR, _DAY = 3600, 86400
_OPPOSITE: dict[Stance, Stance] = {"agrees": "contradicts", "contradicts": "agrees"}


@dataclass
class _Account:
    """One user's recent reports of one label."""

    is_limited: bool
    has_other_reporters: bool
    debt: float = 0
    contradictions: int = 0
    corrections: int = 0
    last_excess: float = 0  # when a contradiction last had to wait
    learned: list[Record] = field(default_factory=list)
    debt_since: int = 0  # the index in `learned` of the report that began the debt

    @property
    def _is_at_cap(self) -> bool:
        return self.has_other_reporters and self.contradictions >= CONTRADICTIONS

    def add(self, record: Record) -> None:
        cost = _COSTS[record.stance][record.label]
        if not self.debt:
            self.debt_since = len(self.learned)
        if record.state == "waiting" and record.stance == "contradicts":
            self.debt, self.last_excess = _DEBT_WHEN_WAITING, record.taught
        else:
            self.debt = max(self.debt + cost, 0)
        if record.state == "learned" and record.stance != "confirmed":
            self.learned.append(record)
            self.contradictions += record.stance == "contradicts"
            self.corrections += record.stance != "agrees"

    def is_exceeded_by(self, stance: Stance) -> bool:
        return stance == "contradicts" and (self._is_at_cap or self.debt + 1 > ALLOWANCE)

    def suspects(self) -> list[int]:
        """Return the lessons since the debt began, and those that may have led up to it."""
        start = 0 if self._is_at_cap else self.debt_since
        earlier, run = self.learned[:start], self.learned[start:]
        if not any(record.stance == "contradicts" for record in run):
            return []
        day = [record for record in earlier if record.taught > run[0].taught - _DAY]
        lately = [r for r in day[:-_LEAD_UP] if r.stance != "agrees"] + day[-_LEAD_UP:]
        return [record.seq for record in lately + run]


class Allowances:
    """Weighs reports in turn. If it finds `suspects`, set them waiting and make a new instance."""

    def __init__(self, search: LessonSearch, judge: Judge) -> None:
        self._search = search
        self._judge = judge
        self._accounts: dict[tuple[str, int], _Account] = {}
        self.suspects: list[int] = []

    def is_personal(self, lesson: Lesson) -> bool:
        """Tell whether this report, if learned, would junk a newsletter for its other readers."""
        if lesson.readers == "known":
            return self._judge.stance(lesson.excerpt, SPAM, may_have_drifted=False) != "agrees"
        return (
            lesson.readers == "likely"
            and self._account(lesson.user, SPAM).is_limited
            and self._judge.stance(lesson.excerpt, HAM, may_have_drifted=False) == "agrees"
        )

    def weigh(
        self, user: str, label: int, excerpt: Excerpt, present: Record | None
    ) -> tuple[Stance, bool]:
        """Return a report's stance and whether it must wait. It would replace `present`."""
        account = self._account(user, label)
        if not account.is_limited:
            return "confirmed", False
        if present is None and account.corrections and self._judge.leans_too_far(label):
            stance: Stance = "contradicts"
        elif present is None:
            stance = self._judge.stance(excerpt, label, may_have_drifted=account.debt > 0)
        elif present.user == user:  # a change of mind; the score only echoes the first report
            stance = _OPPOSITE.get(present.stance, "unsure")
        else:
            stance = "contradicts"
        if account.is_exceeded_by(stance):
            self.suspects = account.suspects()
            return stance, True
        if account.debt > ALLOWANCE:
            # What agrees in the midst of wrong reports is likely to be a mistake of the filter's.
            is_apart = time.time() - account.last_excess > _HOUR
            is_harmless = is_apart and self._judge.is_certain(excerpt, label)
            return stance, stance != "agrees" or not is_harmless
        is_spent = account.has_other_reporters and account.corrections >= CORRECTIONS
        return stance, is_spent and stance != "agrees"

    def add(self, record: Record, excerpt: Excerpt) -> None:
        """Count a report that is being stored."""
        account = self._account(record.user, record.label)
        account.add(record)
        if account.is_limited and record.state == "learned" and record.stance != "agrees":
            self._judge.learn(excerpt, record.label)

    def _account(self, user: str, label: int) -> _Account:
        if (user, label) not in self._accounts:
            own, totals = self._search.totals_of(user), self._judge.totals
            is_limited = min(totals.ham - own.ham, totals.spam - own.spam) >= _SHARED_FROM
            has_other_reporters = self._search.has_other_users(user)
            for each in (HAM, SPAM):
                self._accounts[user, each] = _Account(is_limited, has_other_reporters)
            for record in self._search.every(Selection(user, oldest_that_counts())):
                self._accounts[user, record.label].add(record)
        return self._accounts[user, label]


def oldest_that_counts() -> float:
    return time.time() - DAYS * _DAY
