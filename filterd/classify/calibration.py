"""From the sum of the views to log-odds that mean the same at any mix of lessons.

Two things move the sum that ham can reach. More spam lessons lift all sums, and more ham lessons
lower them. And on some sites ham is more like spam than on others, which shows in the sums that
ham lessons had just before they were learned. Both follow from the lessons alone, so every host
agrees.
"""

import math
from typing import NamedTuple

from filterd.classify.layout import HAM, Totals

# The sum that is given the log-odds _SPAM, when the classes are even and the ham is typical.
_THRESHOLD = 4.0
_SPAM = math.log(0.95 / 0.05)

_RECENT = 200  # lessons; older ones fade out of the running totals at this rate
_EVEN_LESSONS = 30  # added to each class, so that the first few lessons make no ratio
_PER_MORE_HAM = 2.4  # of the log of that ratio
_PER_MORE_SPAM = 2.2
_PER_RECENT_SPAM = 1.5
# Without a ceiling, reporting missed spam would only make filterd miss more.
_MOST_DRIFT = 4.8
_FLATTENING = 0.25
# With few ham lessons, ordinary tokens are still unknown in ham and pass for spam's alone.
_FOR_FEW_HAM = 7.0

_PER_TAIL = 0.45
_HIGHEST_HAM = 4.0  # higher sums count as this, since they may be of spam with a wrong label
_EASY_HAM = -1.5
# Between these shares of easy ham, the lessons go from reported mistakes to a fair sample.
_ALL_MISTAKES, _FAIR_SAMPLE = 0.25, 0.6
_FOR_MISTAKES = -1.3

# Confidence is measured on the newest _RECENT ham lessons, by how many reached these log-odds.
_MISJUDGED = math.log(0.99 / 0.01)


class Line(NamedTuple):
    slope: float
    offset: float

    def log_odds(self, total: float) -> float:
        return self.slope * total + self.offset


class Calibration(NamedTuple):
    """Running totals over the lessons. They begin as if ten typical hams had been taught."""

    recent_ham: float = 0.0
    recent_spam: float = 0.0
    ham: float = 10.0  # counts as the next two do, where only ham lessons make older ones fade
    easy_ham: float = 10.0
    ham_tail: float = 10.0 / math.e  # the total of exp(sum - drift), which high sums dominate
    # For each ham lesson that was misjudged lately, how many ham lessons have followed it.
    misjudged: tuple[int, ...] = ()

    def line(self, lessons: Totals) -> Line:
        """A learner that is given only its mistakes has seen none of the usual ham.

        Its ham lessons then say nothing of how rare they are, and the tail is left out.
        """
        fairness = (self.easy_ham / self.ham - _ALL_MISTAKES) / (_FAIR_SAMPLE - _ALL_MISTAKES)
        fairness = min(max(fairness, 0.0), 1.0)
        tail = _PER_TAIL * math.log(self.ham_tail / self.ham)
        drift = self._drift(lessons)
        few = _FOR_FEW_HAM / math.sqrt(lessons.ham + 1) * min(lessons) / (min(lessons) + 3)
        threshold = _THRESHOLD + drift + few + fairness * tail + (1 - fairness) * _FOR_MISTAKES
        # With less ham to go by, a wider range of sums is in doubt.
        slope = 1 / (1 + _FLATTENING * max(drift, 0.0))
        return Line(slope, _SPAM - slope * threshold)

    def after(self, total: float, label: int, lessons: Totals) -> "Calibration":
        """Take in a lesson, whose views summed to `total` when so many `lessons` were learned."""
        kept = 1 - 1 / _RECENT
        ham, spam = kept * self.recent_ham, kept * self.recent_spam
        if label != HAM:
            return self._replace(recent_ham=ham, recent_spam=spam + 1)
        excess = total - self._drift(lessons)
        misjudged = [age + 1 for age in self.misjudged if age + 1 < _RECENT]
        if self.line(lessons).log_odds(total) >= _MISJUDGED:
            misjudged.append(0)
        return Calibration(
            *(ham + 1, spam),
            kept * self.ham + 1,
            kept * self.easy_ham + (excess < _EASY_HAM),
            kept * self.ham_tail + math.exp(min(excess, _HIGHEST_HAM)),
            tuple(misjudged),
        )

    def record(self, lessons: Totals) -> tuple[int, int]:
        """Return how many ham lessons were misjudged, and out of how many."""
        return len(self.misjudged), min(lessons.ham, _RECENT)

    def _drift(self, lessons: Totals) -> float:
        """Return how far the mix of lessons has lifted the sums of ham."""
        overall, recent = _log_ratio(*lessons), _log_ratio(self.recent_ham, self.recent_spam)
        drift = overall * (_PER_MORE_SPAM if overall > 0 else _PER_MORE_HAM)
        return min(drift + _PER_RECENT_SPAM * max(recent - overall, 0.0), _MOST_DRIFT)


def _log_ratio(ham: float, spam: float) -> float:
    return math.log((spam + _EVEN_LESSONS) / (ham + _EVEN_LESSONS))
