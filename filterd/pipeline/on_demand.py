"""Scoring for commands, the console and programs, which may wait for the newest lessons."""

from typing import NamedTuple

from filterd.classify import evidence
from filterd.classify.evidence import Evidence
from filterd.learning.learning import Learning
from filterd.learning.lesson import Lesson, Outcome
from filterd.mail.excerpt import Excerpt
from filterd.pipeline.scorer import Scorer
from filterd.policy.decision import Decision
from filterd.settings import Settings


class Correction(NamedTuple):
    outcome: Outcome
    before: Decision
    after: Decision

    def as_json(self) -> dict[str, object]:
        before, after = self.before.as_json(), self.after.as_json()
        return {"outcome": self.outcome, "before": before, "after": after}


class Explanation(NamedTuple):
    decision: Decision
    evidence: Evidence

    def as_json(self, most: int) -> dict[str, object]:
        return self.decision.as_json() | {
            "classifiers": self.evidence.indicators,
            "evidence": [clue._asdict() for clue in self.evidence.strongest()[:most]],
        }


class OnDemand:
    def __init__(self, settings: Settings, learning: Learning) -> None:
        self._settings = settings
        self._learning = learning

    def scorer(self) -> Scorer:
        """Return a scorer that knows every lesson so far."""
        model = self._learning.table.latest(provisional=True)
        return Scorer(self._settings, lambda: model)

    def correct(self, lesson: Lesson) -> Correction:
        """Teach one message, and show what that changed."""
        before = self.scorer().decide_excerpt(lesson.excerpt)
        outcome = self._learning.teach(lesson)
        return Correction(outcome, before, self.scorer().decide_excerpt(lesson.excerpt))

    def explain(self, excerpt: Excerpt) -> Explanation:
        model = self._learning.table.latest(provisional=True)
        decision = Scorer(self._settings, lambda: model).decide_excerpt(excerpt)
        return Explanation(decision, evidence.gather(model, excerpt, self._settings.classifier))
