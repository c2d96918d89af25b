"""The token table, and the three classifiers that read it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from filterd.classify import learner, naive_bayes, robinson
from filterd.classify.layout import (
    COLUMNS,
    HAM,
    SLOTS,
    SPAM,
    VIEWS,
    WORD_SLOTS,
    Classifier,
    Totals,
)
from filterd.classify.learner import Floats, Table
from filterd.classify.terms import TermCounts
from filterd.classify.tokens import Tokens, word_slot

# The say of each view's learner, and of its tokens' mean lean, in the ensemble.
_VOICES = {
    "words": (1.0, 0.0),
    "phrases": (1.0, 12.0),
    "shape": (0.6, 0.0),
    "text": (1.0, 0.0),
    "opening": (1.8, 0.0),
    "header": (1.2, 0.0),
    "route": (1.25, 0.0),
    "markup": (0.4, 0.0),
}
# Turns the sum of the voices into calibrated log-odds.
_CALIBRATION = 0.27
_WEIGHTS = np.array([_VOICES[view] for view in VIEWS]) * _CALIBRATION

# Imported counts speak through Robinson's indicator, and half as loudly after this many lessons
# of each class.
_IMPORT_HALF_LIFE = 50
_IMPORT_SAY = 8.0

_NO_TOKENS = Tokens(np.empty(0, np.uint32), np.zeros(1, np.int64))


@dataclass
class Model:
    table: Table = field(default_factory=lambda: np.zeros((SLOTS, COLUMNS), np.float32))
    lessons: Totals = field(default_factory=Totals)
    # Counts from other filters cover words alone, so they are kept apart from the lessons'.
    imported_table: Table = field(default_factory=lambda: np.zeros((0, 2), np.float32))
    imported: Totals = field(default_factory=Totals)

    @property
    def totals(self) -> Totals:
        return self.lessons.plus(self.imported) if any(self.imported) else self.lessons

    def log_odds(self, tokens: Tokens, classifier: Classifier) -> float:
        if classifier == "robinson":
            return robinson.combine(self._robinson_f(tokens))
        if classifier == "naive-bayes":
            return float(naive_bayes.pulls(*self._word_counts(tokens)).sum())
        learned = learner.log_odds(self.table, tokens, self.lessons, _WEIGHTS)
        return learned + self._imported_voice(tokens)

    def pulls(self, tokens: Tokens, classifier: Classifier) -> Floats:
        """Return how hard each token pulls toward spam. The ensemble's add up to its log-odds."""
        result = np.zeros(len(tokens.slots))
        if classifier == "naive-bayes":
            result[: tokens.bounds[1]] = naive_bayes.pulls(*self._word_counts(tokens))
            return result
        f = self._robinson_f(tokens)
        result[: len(f)] = np.log(f / (1 - f)) * (abs(f - 0.5) >= robinson.MIN_DEVIATION)
        if classifier == "robinson":
            return result
        voice = self._imported_voice(tokens)
        if voice:
            # Spread over the words that agree with it.
            result *= result * voice > 0
            result *= voice / result.sum()
        shares = learner.shares(self.table, tokens, self.lessons, _WEIGHTS)
        return shares + result if voice else shares

    def learn(self, tokens: Tokens, label: int, rehearsed: Tokens | None) -> None:
        """Learn a message, and go over an earlier one of the other class."""
        learner.learn(self.table, tokens, label, rehearsed or _NO_TOKENS, self.lessons, _WEIGHTS)
        self._add_to_lessons(label, 1)

    def uncount(self, tokens: Tokens, label: int) -> None:
        learner.count(self.table, tokens.slots, label, -1.0)
        self._add_to_lessons(label, -1)

    def add_imports(self, imports: Iterable[TermCounts]) -> None:
        for counts in imports:
            table = np.zeros((WORD_SLOTS + 1, 2), np.float32)
            if counts.terms:
                slots = [word_slot(term.word, term.in_header) for term in counts.terms]
                np.add.at(table, slots, [(term.ham, term.spam) for term in counts.terms])
            # "Free" and "free" are one word here, and may have been in the same messages.
            table = np.minimum(table[:WORD_SLOTS], np.array(counts.messages, np.float32))
            self.imported_table = self.imported_table + table if any(self.imported) else table
            self.imported = self.imported.plus(counts.messages)

    def _add_to_lessons(self, label: int, change: int) -> None:
        self.lessons = self.lessons.plus(Totals(change, 0) if label == HAM else Totals(0, change))

    def _imported_voice(self, tokens: Tokens) -> float:
        if not any(self.imported):
            return 0.0
        say = _IMPORT_HALF_LIFE / (_IMPORT_HALF_LIFE + min(self.lessons))
        return say * min(max(self.log_odds(tokens, "robinson"), -_IMPORT_SAY), _IMPORT_SAY)

    def _word_counts(self, tokens: Tokens) -> tuple[Floats, Floats, float, float]:
        slots = tokens.slots[: tokens.bounds[1]]
        counts = self.table[slots, :2].astype(np.float64)
        if any(self.imported):
            counts += self.imported_table[slots]
        return counts[:, HAM], counts[:, SPAM], float(self.totals.ham), float(self.totals.spam)

    def _robinson_f(self, tokens: Tokens) -> Floats:
        """Return f for the "words" view and then the "phrases" view."""
        counts = self.table[tokens.slots[tokens.bounds[1] : tokens.bounds[2]], :2].astype(float)
        views = self._word_counts(tokens), (counts[:, HAM], counts[:, SPAM], *self.lessons)
        s = robinson.STRENGTH
        return np.concatenate([robinson.probabilities(g, b, G, B, s) for g, b, G, B in views])
