"""The token table, and the three classifiers that read it."""

from __future__ import annotations

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cython  # noqa: F401

from filterd.classify import naive_bayes, robinson, starter
from filterd.classify.calibration import Calibration
from filterd.classify.layout import (
    FACTS,
    HAM,
    LABELS,
    PHRASES,
    SPAM,
    VIEWS,
    WORD_SLOTS,
    WORDS,
    Classifier,
    Totals,
)
from filterd.classify.learner import USUAL_MARGIN, Learner
from filterd.classify.memory import floats
from filterd.classify.standing import Standing, standing_of
from filterd.classify.stretch import CONCLUSIVE, penalty, spammiest_stretch
from filterd.classify.table import Table
from filterd.classify.terms import TermCounts
from filterd.classify.tokens import Tokens, tokenize, word_slot
from filterd.mail.clean import normalize
from filterd.mail.excerpt import Excerpt

# Repeat a lesson's update with these margins until its message scores this far toward its label.
_LEARNED = 3.5
_STRETCH_LEARNED = 1.5
_WELL_KNOWN = 5.5
_RETRY_MARGINS = (4.0, 6.0, 9.0, 14.0)
# But not past this sum. Where ham lessons are lacking, that would lift ham as fast as spam.
_MOST_INSISTED = 11.0

# Imported counts add Robinson's log-odds, up to this much. Their weight halves once there are so
# many lessons of each class.
_MOST_FROM_IMPORTS = 8.0
_IMPORT_HALF_LIFE = 50

_NOTHING = Totals()
_TEXT_VIEWS = [number for number, view in enumerate(VIEWS) if view.reads_only_text]


class Taught(NamedTuple):
    """All that is known of the lessons besides the table."""

    lessons: Totals = _NOTHING
    with_facts: Totals = _NOTHING  # those of the lessons that have them
    examples: Totals = _NOTHING  # of the starter set
    calibration: Calibration = Calibration()

    def seen_by_views(self) -> dict[int, Totals]:
        seen = dict.fromkeys(range(len(VIEWS)), self.lessons)
        seen |= dict.fromkeys(_TEXT_VIEWS, self.lessons.plus(self.examples))
        seen[FACTS] = self.with_facts
        return seen


class Score(NamedTuple):
    log_odds: float
    margins: Sequence[float] = ()  # each view's part of the ensemble's sum
    # If its spammiest stretch decided the score: the message with that as its only text.
    stretch: Excerpt | None = None
    tokens: Tokens | None = None  # from which the margins came


class Model:
    def __init__(
        self,
        learned: tuple[Table, Taught] | None = None,
        imported_table: memoryview[float] | None = None,
        imported: Totals = _NOTHING,
        written: array[int] | None = None,
    ) -> None:
        """Without `learned`, it knows the starter set alone. Learning adds slots to `written`."""
        self.table, taught = learned or _learn_starter_set()
        # Counts from other filters cover words alone, so they are kept apart from the lessons'.
        self.imported_table = (
            floats("f", 2 * WORD_SLOTS) if imported_table is None else imported_table
        )
        self.imported, self.written = imported, written
        self._take(taught)

    @property
    def lessons(self) -> Totals:
        return self.taught.lessons

    @property
    def totals(self) -> Totals:
        return self.lessons.plus(self.imported)

    def standing(self, classifier: Classifier) -> Standing:
        if classifier not in self._standings:
            record = self.taught.calibration.record(self.lessons)
            self._standings[classifier] = standing_of(classifier, self.totals, *record)
        return self._standings[classifier]

    def copy(self, written: array[int] | None = None) -> Model:
        """Return a model that can learn while this one is in use."""
        return Model((self.table.copy(), self.taught), self.imported_table, self.imported, written)

    def score(self, excerpt: Excerpt, classifier: Classifier) -> Score:
        tokens = tokenize(excerpt)
        if classifier == "robinson":
            return Score(robinson.combine(self._robinson_f(tokens)))
        if classifier == "naive-bayes":
            return Score(sum(naive_bayes.pulls(*self._word_counts(tokens))))
        whole = self._ensemble(tokens)
        if whole.log_odds < CONCLUSIVE and (
            stretch := spammiest_stretch(self.learner, excerpt, tokens)
        ):
            part = self._ensemble(tokenize(stretch))
            log_odds = part.log_odds - penalty(stretch, self.lessons)
            if log_odds >= CONCLUSIVE:
                return part._replace(log_odds=log_odds, stretch=stretch)
        return whole

    def pulls(self, tokens: Tokens, classifier: Classifier) -> list[float]:
        """Return how hard each token pulls toward spam.

        The ensemble's add up to its log-odds, less the offset of `line`.
        """
        if classifier == "naive-bayes":
            pulls = naive_bayes.pulls(*self._word_counts(tokens))
        else:
            pulls = robinson.pulls(self._robinson_f(tokens))
        # Those two read only the first views.
        pulls += [0.0] * (len(tokens.slots) - len(pulls))
        if classifier != "ensemble":
            return pulls
        shares = [self.line.slope * share for share in self.learner.shares(tokens)]
        if imported := self._from_imports(tokens):
            agreeing = [pull if pull * imported > 0 else 0.0 for pull in pulls]
            scale = imported / sum(agreeing)
            return [share + scale * pull for share, pull in zip(shares, agreeing, strict=True)]
        return shares

    def learn(self, excerpt: Excerpt, label: int, rehearsed: Excerpt | None) -> None:
        """Learn a message, and go over an earlier one of the other class."""
        self.learn_tokens(excerpt, tokenize(excerpt), label, rehearsed and tokenize(rehearsed))

    def learn_tokens(
        self, excerpt: Excerpt, tokens: Tokens, label: int, rehearsed: Tokens | None
    ) -> None:
        sign = _sign(label)
        before = math.fsum(self.learner.update(tokens, sign, USUAL_MARGIN))
        calibration = self.taught.calibration.after(before, label, self.line)
        # Most lessons are known well already, and only a rehearsal that fails could change that.
        is_known = sign * self.line.log_odds(before) >= _WELL_KNOWN
        if rehearsed:
            other = math.fsum(self.learner.update(rehearsed, -sign, USUAL_MARGIN))
            is_known &= -sign * other >= USUAL_MARGIN
        self._count(tokens, label, 1, calibration)
        if not is_known:
            self._insist(tokens, sign, _LEARNED)
        # So that the advertisements in a list's footer, say, never speak for a message.
        if label == HAM and (stretch := spammiest_stretch(self.learner, excerpt, tokens)):
            self._insist(tokenize(stretch), sign, _STRETCH_LEARNED)

    def uncount(self, tokens: Tokens, label: int) -> None:
        self._count(tokens, label, -1, self.taught.calibration)

    def add_imports(self, imports: Iterable[TermCounts]) -> None:
        for counts in imports:
            cells: defaultdict[int, float] = defaultdict(float)
            for word, in_header, ham, spam in counts.terms:
                if (slot := word_slot(normalize(word.encode(), set()), in_header)) is not None:
                    cells[2 * slot + HAM] += ham
                    cells[2 * slot + SPAM] += spam
            for cell, count in cells.items():
                # "Free" and "free" are one word here, and may have been in the same messages.
                self.imported_table[cell] += min(count, counts.messages[cell % 2])
            self.imported = self.imported.plus(counts.messages)
        self._standings.clear()

    def _take(self, taught: Taught) -> None:
        self.taught = taught
        self.learner = Learner(self.table, taught.seen_by_views(), self.written)
        self.line = taught.calibration.line(taught.lessons)
        self._standings: dict[Classifier, Standing] = {}

    def _count(self, tokens: Tokens, label: int, change: int, calibration: Calibration) -> None:
        self.learner.count(tokens, label, change)
        lessons, with_facts, examples, _ = self.taught
        if tokens.of_view(FACTS):
            with_facts = with_facts.counting(label, change)
        self._take(Taught(lessons.counting(label, change), with_facts, examples, calibration))

    def _insist(self, tokens: Tokens, sign: float, wanted: float) -> None:
        for margin in _RETRY_MARGINS:
            total = math.fsum(self.learner.margins(tokens))
            if sign * self.line.log_odds(total) >= wanted or sign * total >= _MOST_INSISTED:
                return
            self.learner.update(tokens, sign, margin)

    def _ensemble(self, tokens: Tokens) -> Score:
        margins = self.learner.margins(tokens)
        log_odds = self.line.log_odds(math.fsum(margins)) + self._from_imports(tokens)
        return Score(log_odds, margins, None, tokens)

    def _from_imports(self, tokens: Tokens) -> float:
        if not any(self.imported):
            return 0.0
        weight = _IMPORT_HALF_LIFE / (_IMPORT_HALF_LIFE + min(self.lessons))
        log_odds = robinson.combine(self._robinson_f(tokens))
        return weight * min(max(log_odds, -_MOST_FROM_IMPORTS), _MOST_FROM_IMPORTS)

    def _phrase_counts(self, slots: Sequence[int]) -> tuple[list[float], list[float]]:
        """Leave out the starter set, which is for the ensemble alone."""
        both = self.learner.counts(slots)
        for label, counts in zip(LABELS, both, strict=True) if any(self.taught.examples) else ():
            examples = starter.phrase_counts(label)
            counts[:] = [n - examples.get(slot, 0) for slot, n in zip(slots, counts, strict=True)]
        return both

    def _word_counts(self, tokens: Tokens) -> tuple[list[float], list[float], int, int]:
        slots = tokens.of_view(WORDS)
        ham, spam = self.learner.counts(slots)
        if any(self.imported):
            for index, slot in enumerate(slots):
                ham[index] += self.imported_table[2 * slot + HAM]
                spam[index] += self.imported_table[2 * slot + SPAM]
        return ham, spam, self.totals.ham, self.totals.spam

    def _robinson_f(self, tokens: Tokens) -> list[float]:
        """Return f for the "words" view and then the "phrases" view."""
        phrases = *self._phrase_counts(tokens.of_view(PHRASES)), *self.lessons
        return robinson.probabilities(*self._word_counts(tokens)) + robinson.probabilities(*phrases)


def _sign(label: int) -> float:
    return 1.0 if label == SPAM else -1.0


def _learn_starter_set() -> tuple[Table, Taught]:
    table, seen = Table.empty(), _NOTHING
    for excerpt, label in starter.shuffled():
        tokens, learner = tokenize(excerpt), Learner(table, dict.fromkeys(_TEXT_VIEWS, seen))
        learner.update(tokens, _sign(label), USUAL_MARGIN)
        learner.count(tokens, label, 1)
        seen = seen.counting(label, 1)
    return table, Taught(examples=seen)
