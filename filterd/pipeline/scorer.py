"""Reading and scoring a message. Commands import this, so it must not import asyncio."""

from collections.abc import Callable, Sequence
from functools import partial

import cython  # noqa: F401

from filterd import log
from filterd.checks.facts import NO_FACTS, Facts
from filterd.classify import evidence
from filterd.classify.model import Model
from filterd.learning.opinion import SecondOpinion, is_in_doubt
from filterd.mail.excerpt import Excerpt
from filterd.mail.reading import read_excerpt
from filterd.mail.scan import Data
from filterd.mail.subject_tag import without_tags
from filterd.policy.decision import NO_EXCERPT, Decision
from filterd.policy.rules import ContentScore, decide
from filterd.settings import Settings

SECOND_OPINION = "(the language model's second opinion)"


def _log_failure(error: Exception) -> None:
    log.failure("scoring-failed", error)


class Scorer:
    """The `decide` methods are for mail without an envelope, about which there are no facts."""

    def __init__(
        self,
        settings: Settings,
        model: Callable[[], Model | None],
        on_failure: Callable[[Exception], None] = _log_failure,
        opinion: SecondOpinion | None = None,
    ) -> None:
        """`model` gives the current table, or None while it is being derived."""
        self._classifier = settings.classifier
        self._thresholds = settings.thresholds
        self._tags = settings.subject_tags
        self._model = model
        self._on_failure = on_failure
        self._opinion = opinion

    def read(self, data: Data) -> Excerpt:
        """Never raises: mail that cannot be read gives NO_EXCERPT."""
        try:
            return self.read_or_raise(data)
        except Exception as error:
            self._on_failure(error)
            return NO_EXCERPT

    def read_or_raise(self, data: Data) -> Excerpt:
        """Our own subject tag is left out, so that a delivered copy scores as the original did."""
        excerpt = read_excerpt(data)
        return without_tags(excerpt, self._tags) if self._tags else excerpt

    def score_excerpt(self, excerpt: Excerpt, facts: bytes = b"") -> ContentScore:
        """Never raises: mail that cannot be read or scored has no score."""
        if excerpt is NO_EXCERPT:
            return ContentScore(excerpt, missing="error")
        if facts:
            excerpt = excerpt._replace(facts=facts)
        try:
            return self.score_or_raise(excerpt)
        except Exception as error:
            self._on_failure(error)
            return ContentScore(excerpt, missing="error")

    def wants_second_opinion(self, score: ContentScore) -> bool:
        return self._opinion is not None and not score.missing and is_in_doubt(score.log_odds)

    def reconsidered(self, score: ContentScore) -> ContentScore:
        """Add the second opinion, if it is wanted. If it fails, the score stands."""
        if not self._opinion or not self.wants_second_opinion(score):
            return score
        try:
            share = self._opinion.share(score.excerpt, score.log_odds)
        except Exception as error:
            self._opinion.failed(error)
            return score
        if not share:
            return score
        clue = "note", SECOND_OPINION, share
        return score._replace(log_odds=score.log_odds + share, clues=lambda: [*score.clues(), clue])

    def decide(self, data: Data) -> Decision:
        return self.decide_all([data])[0]

    def decide_all(self, messages: Sequence[Data]) -> list[Decision]:
        """Read all and then score all, so that each stage's code stays in the processor's cache."""
        scores = [self.score_excerpt(excerpt) for excerpt in [self.read(x) for x in messages]]
        return [decide(self.reconsidered(score), NO_FACTS, self._thresholds) for score in scores]

    def decide_excerpt(self, excerpt: Excerpt, facts: Facts = NO_FACTS) -> Decision:
        return decide(self.reconsidered(self.score_or_raise(excerpt)), facts, self._thresholds)

    def score_or_raise(self, excerpt: Excerpt) -> ContentScore:
        model = self._model()
        if model is None:
            return ContentScore(excerpt, missing="rebuilding")
        score = model.score(excerpt, self._classifier)
        clues = partial(evidence.brief, model, excerpt, score, self._classifier)
        return ContentScore(excerpt, score.log_odds, model.standing(self._classifier), None, clues)
