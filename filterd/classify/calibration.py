"""From the sum of the views to log-odds that mean the same at any mix of lessons.

What has to stay put is how rarely ham reaches the default spam threshold. The sum that ham can
reach moves with the mix of lessons, with the number of ham lessons, and with how like spam the
site's ham is. That last shows in the sums that ham lessons had just before they were learned. All
three follow from the lessons alone, so every host agrees.

The constants were fitted to the ways of training in bench/accuracy.py and bench/habits.py together.
"""

import math
from typing import NamedTuple

import cython
import msgspec

from filterd.classify.layout import HAM, Totals

_SPAM = math.log(0.95 / 0.05)  # the log-odds of the default threshold
_THRESHOLD = 4.07  # the sum that is given those log-odds, before the corrections below

# Ham lessons lower all sums and spam lessons lift them, by the log of their ratio times a factor.
# Some lessons are added to each class, so that the first few make no ratio.
_PER_MORE_HAM, _ADDED_TO_FEW_SPAM, _LEAST_DRIFT = 3.2, 26, -7.3
_PER_MORE_SPAM, _ADDED_TO_FEW_HAM = 2.65, 8.5
_IN_TEXT_VIEWS = 0.85  # the share of that lift which is there before the other views count
_PER_RECENT_SPAM, _RECENT = 2.7, 200
_FADING = 1 - 1 / _RECENT
# Where missed spam is reported and ham never is, the learner comes to call all mail spam. So with
# next to no ham, each further spam lesson asks for more than it gives.
_PER_UNOPPOSED_SPAM, _HARMLESS_SPAM, _NEXT_TO_NO_HAM = 0.025, 150, 7
_FLATTENING = 14  # with more spam than ham to go by, a wider range of sums is in doubt

# With few ham lessons, ordinary tokens pass for spam's alone. With many, all sums spread out.
_FOR_FEW_HAM, _PER_MANY_HAM, _MOST_HAM = 8.0, 0.7, 5000
_STARTER_TRUST = 0.1  # that much of the first is asked even of the starter set alone
_FOR_FIRST_LESSONS, _FIRST_LESSONS = 2.0, 130  # more, until there are this many in all

_SAMPLE = 1000  # ham lessons
_PER_TAIL = 0.25
_HIGHEST_HAM = 4.5  # higher sums count as this, since they may be of spam with a wrong label
_EASY = math.log(0.3 / 0.7)  # ham under these log-odds is not even unsure
# Between these shares of easy ham, and of caught spam, lessons go from mistakes to a fair sample.
_FAIR_HAM, _FAIR_SPAM = (0.25, 0.6), (0.1, 0.3)
_FOR_MISTAKES = -2.0

_MISJUDGED = math.log(0.99 / 0.01)  # ham with these log-odds was taken for certain spam


class Line(msgspec.Struct, frozen=True):
    slope: float
    offset: float
    drift: float  # how far the mix of lessons has lifted the sums of ham

    def log_odds(self, total: float) -> float:
        return self.slope * total + self.offset


class Calibration(NamedTuple):
    """Running totals, in which older lessons fade."""

    recent_ham: float = 0.0
    recent_spam: float = 0.0
    caught_spam: float = 0.0  # that part of it which was called spam before it was learned
    # These three are over the _SAMPLE, which begins as if ten typical hams had been taught.
    ham: float = 10.0
    easy_ham: float = 10.0
    ham_tail: float = 10.0 / math.e  # the total of exp(sum - drift), which high sums dominate
    # For each of the _RECENT ham lessons that was misjudged, how many have followed it.
    misjudged: tuple[int, ...] = ()

    def line(self, lessons: Totals) -> Line:
        drift = self._drift(lessons)
        threshold = _THRESHOLD + drift + _for_number_of_lessons(lessons) + self._for_kind_of_ham()
        slope = 1 / _squared(1 + max(drift, 0.0) / _FLATTENING)
        return Line(slope, _SPAM - slope * threshold, drift)

    def after(self, total: float, label: int, line: Line) -> "Calibration":
        """Take in a lesson, whose views summed to `total` under the present `line`."""
        log_odds: float = line.log_odds(total)
        ham, spam = self.recent_ham * _FADING, self.recent_spam * _FADING
        caught = self.caught_spam * _FADING
        if label != HAM:
            return Calibration(ham, spam + 1, caught + (log_odds >= _SPAM), *self[3:])
        kept, excess = 1 - 1 / _SAMPLE, total - line.drift
        misjudged = [age + 1 for age in self.misjudged if age + 1 < _RECENT]
        if log_odds >= _MISJUDGED:
            misjudged.append(0)
        return Calibration(
            *(ham + 1, spam, caught),
            kept * self.ham + 1,
            kept * self.easy_ham + (log_odds < _EASY),
            kept * self.ham_tail + math.exp(min(excess, _HIGHEST_HAM)),
            tuple(misjudged),
        )

    def record(self, lessons: Totals) -> tuple[int, int]:
        """Return how many of the newest ham lessons were misjudged, and out of how many."""
        return len(self.misjudged), min(lessons.ham, _RECENT)

    def _drift(self, lessons: Totals) -> float:
        ham, spam = lessons
        if spam > ham:
            drift = _PER_MORE_SPAM * _log_ratio(ham, spam, _ADDED_TO_FEW_HAM)
            drift *= _IN_TEXT_VIEWS + (1 - _IN_TEXT_VIEWS) * trust(lessons)
        else:
            drift = max(_PER_MORE_HAM * _log_ratio(ham, spam, _ADDED_TO_FEW_SPAM), _LEAST_DRIFT)
        share = (self.recent_ham + self.recent_spam) / max(ham + spam, 1)
        usual = _log_ratio(share * ham, share * spam, _ADDED_TO_FEW_SPAM)
        recent = _log_ratio(self.recent_ham, self.recent_spam, _ADDED_TO_FEW_SPAM)
        unopposed = max(spam - _HARMLESS_SPAM, 0) / (1 + _squared(ham / _NEXT_TO_NO_HAM))
        unopposed *= 1 - _between(self.caught_spam / (self.recent_spam + 1), *_FAIR_SPAM)
        return drift + _PER_RECENT_SPAM * max(recent - usual, 0.0) + _PER_UNOPPOSED_SPAM * unopposed

    def _for_kind_of_ham(self) -> float:
        """Ask more where ham often comes close to spam.

        Where only mistakes are taught, all ham lessons come close, which says nothing of the rest.
        """
        fairness = _between(self.easy_ham / self.ham, *_FAIR_HAM)
        tail = _PER_TAIL * max(math.log(self.ham_tail / self.ham), 0.0)
        return fairness * tail + (1 - fairness) * _FOR_MISTAKES


@cython.cfunc
def _for_number_of_lessons(lessons: Totals) -> float:
    few = _FOR_FEW_HAM / math.sqrt(lessons.ham + 1) * max(trust(lessons), _STARTER_TRUST)
    few += _FOR_FIRST_LESSONS * max(1 - sum(lessons) / _FIRST_LESSONS, 0.0) * trust(lessons)
    return few + _PER_MANY_HAM * math.log((min(lessons.ham, _MOST_HAM) + 100) / 300)


def trust(seen: Totals) -> float:
    """Return how much a view counts that has seen so many messages, from 0 to 1."""
    least: float = min(seen[0], seen[1])
    return least / (least + 1)


@cython.cfunc
def _squared(value: float) -> float:
    return value * value


def _between(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0.0), 1.0)


@cython.cfunc
def _log_ratio(ham: float, spam: float, added: float) -> float:
    return math.log((spam + added) / (ham + added))
