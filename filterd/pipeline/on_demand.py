"""Scoring for commands, the console and programs, which may wait for the newest lessons."""

from typing import NamedTuple

from filterd.checks.facts import Facts
from filterd.checks.findings import Findings
from filterd.classify import evidence
from filterd.classify.clue import Clue
from filterd.classify.evidence import Evidence
from filterd.classify.model import Model
from filterd.classify.standing import Standing
from filterd.learning.learning import Learning
from filterd.learning.lesson import Lesson, Outcome
from filterd.mail.excerpt import Excerpt
from filterd.mail.scan import Data
from filterd.pipeline.scorer import SECOND_OPINION, Scorer
from filterd.policy.decision import Decision
from filterd.policy.rules import decide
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
    checks: list[str]  # what was found about the sender when the message arrived, in words

    def as_json(self, most: int) -> dict[str, object]:
        return self.decision.as_json() | {
            "classifiers": self.evidence.indicators,
            "checks": self.checks,
            "evidence": [clue._asdict() for clue in self.evidence.strongest(most)],
        }


class OnDemand:
    def __init__(self, settings: Settings, learning: Learning) -> None:
        self._settings = settings
        self._learning = learning

    def scorer(self) -> Scorer:
        """Return a scorer that knows every lesson so far."""
        return self._scorer(self._learning.table.latest(provisional=True))

    def standing(self) -> Standing:
        return self._learning.table.latest(provisional=True).standing(self._settings.classifier)

    def correct(self, lesson: Lesson) -> Correction:
        """Teach one message, and show what that changed."""
        lesson = self._learning.with_facts(lesson)
        before = self.scorer().decide_excerpt(lesson.excerpt)
        outcome = self._learning.teach(lesson)
        return Correction(outcome, before, self.scorer().decide_excerpt(lesson.excerpt))

    def explain_message(self, data: Data, message_id: str = "") -> Explanation:
        """Nothing is looked up: what the checks found when the message arrived here counts."""
        excerpt = Scorer(self._settings, self._learning.table.current).read_or_raise(data)
        return self.explain(excerpt, self._learning.findings_on(data, "", message_id))

    def explain(self, excerpt: Excerpt, findings: Findings | None = None) -> Explanation:
        model, facts = self._learning.table.latest(provisional=True), Facts(findings=findings)
        excerpt = excerpt._replace(facts=facts.tokens)
        scorer = self._scorer(model)
        first = scorer.score_or_raise(excerpt)
        final = scorer.reconsidered(first)
        decision = decide(final, facts, self._settings.thresholds)
        found = evidence.gather(model, excerpt, self._settings.classifier)
        if share := final.log_odds - first.log_odds:
            found.pieces.append(Clue("note", SECOND_OPINION, share))
        return Explanation(decision, found, findings.in_words() if findings else [])

    def _scorer(self, model: Model) -> Scorer:
        if opinion := self._learning.opinion:
            opinion.update()
        return Scorer(self._settings, lambda: model, opinion=opinion)
