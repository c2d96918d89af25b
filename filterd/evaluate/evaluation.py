"""Scoring and then learning each message of a corpus, in a throwaway store."""

import sys
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from filterd.checks.facts import NO_FACTS
from filterd.classify.layout import Label
from filterd.classify.measures import Scores
from filterd.learning.learning import Learning
from filterd.learning.lesson import Lesson
from filterd.learning.trainer import Trainer
from filterd.mail.excerpt import Excerpt
from filterd.parallel import Runner, in_turn
from filterd.pipeline.scorer import Scorer
from filterd.policy.decision import NO_EXCERPT, Action, Verdict
from filterd.policy.rules import ContentScore, decide
from filterd.settings import Settings
from filterd.store.database import Database
from filterd.store.engines import Sqlite
from filterd.store.lessons import Lessons


class Result(NamedTuple):
    label: Label
    source: str
    subject: str
    score: float  # log-odds
    verdict: Verdict
    action: Action
    content: ContentScore = ContentScore(NO_EXCERPT)  # to decide again, at other thresholds


class Evaluation:
    """Teaches and scores as the daemon does, with the lessons and the table in memory."""

    def __init__(self, settings: Settings, runner: Runner = in_turn) -> None:
        lessons = Lessons(Database(Sqlite(None)))
        self.learning = Learning(settings, lessons)
        # This takes the place of `learning.table`, which is the site's file.
        self._trainer = Trainer(lessons, runner)
        self._snapshot = self._trainer.advance(None)
        self._thresholds = settings.thresholds
        self._scorer = Scorer(settings, lambda: self._snapshot.model)

    def test(self, lesson: Lesson) -> Result:
        label, excerpt, source, *_ = lesson
        self._snapshot = self._trainer.advance(self._snapshot)
        content = self._scorer.score_or_raise(excerpt)
        # A result must not keep the message's text alive, nor the table through the clues.
        content = content._replace(excerpt=Excerpt(notes=excerpt.notes), clues=list)
        decision = decide(content, NO_FACTS, self._thresholds)
        score = min(decision.log_odds, sys.float_info.max)
        subject = excerpt.subject.decode()
        return Result(label, source, subject, score, decision.verdict, decision.action, content)

    def run(self, lessons: Iterable[Lesson]) -> list[Result]:
        results = []
        for lesson in lessons:
            results.append(self.test(lesson))
            self.learning.teach(lesson)
        return results


def by_label(results: list[Result]) -> tuple[Scores, Scores]:
    ham, spam = (np.array([r.score for r in results if r.label == k]) for k in ("ham", "spam"))
    return ham, spam
