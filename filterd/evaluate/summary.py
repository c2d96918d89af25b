"""The figures of an evaluation."""

from typing import NamedTuple

import msgspec

from filterd.classify import measures, odds
from filterd.classify.layout import LABELS
from filterd.errors import InputError
from filterd.evaluate.evaluation import Result, by_label
from filterd.evaluate.thresholds import SPAM_LOSS, Outcomes, advise, outcomes
from filterd.mail.text import printable
from filterd.policy.decision import VERDICTS
from filterd.settings import Settings, Thresholds

# A filter in use is past its first lessons, so thresholds are judged without them. The warm-up
# takes this many messages and this many of each class, but a quarter where there is less mail.
WARM_UP = 1000
_WARM_UP_OF_EACH = 100
_MISTAKES = 10


class Summary(NamedTuple):
    ham: int
    spam: int
    roc_error: float
    roc_error_interval: tuple[float, float]
    warm_up: int  # the figures below are of the messages after these
    roc_error_after_warm_up: float
    spam_missed_at_ham_lost: dict[str, float]
    configured: dict[str, float]
    outcomes: Outcomes
    ham_loss: float
    suggested: dict[str, float]
    suggested_outcomes: Outcomes
    warnings: list[str]
    notes: list[str]
    mistakes: list[dict[str, object]]

    def lines(self) -> list[str]:
        low, high = self.roc_error_interval
        ham, spam = (total(self.outcomes[label]) for label in LABELS)
        configured = ", ".join(f"{name} {value:g}" for name, value in self.configured.items())
        return [
            f"{self.ham} ham and {self.spam} spam, each scored and then learned",
            f"(1-ROCA)%: {self.roc_error:.4f} (95% interval {low:.4f} to {high:.4f})",
            "",
            f"The rest is measured on the {ham} ham and {spam} spam"
            + (f" after the first {self.warm_up} messages." if self.warm_up else "."),
            f"(1-ROCA)% of these: {self.roc_error_after_warm_up:.4f}",
            "",
            f"At the configured thresholds ({configured}):",
            *_table(self.outcomes),
            "",
            f"Aiming to call at most {self.ham_loss:g}% of ham spam, and {SPAM_LOSS}% of spam ham,"
            " make this the whole section:",
            "  [thresholds]",
            *(f"  {name} = {value}" for name, value in self.suggested.items()),
            "",
            "At the suggested thresholds:",
            *_table(self.suggested_outcomes),
            *([""] if self.notes or self.warnings else []),
            *self.notes,
            *(f"Warning: {warning}" for warning in self.warnings),
        ]


def total(counts: dict[str, int]) -> int:
    return sum(counts[verdict] for verdict in VERDICTS)


def _table(by_label: Outcomes) -> list[str]:
    return [
        f"  {label + ':':6}"
        + ", ".join(f"{name} {n} ({n / total(counts):.2%})" for name, n in counts.items())
        for label, counts in by_label.items()
    ]


def summarize(results: list[Result], ham_loss: float, settings: Settings) -> Summary:
    ham, spam = by_label(results)
    if not len(ham) or not len(spam):
        raise InputError(f"found {len(ham)} ham and {len(spam)} spam; measuring needs both")
    warm_up = _warm_up(results)
    measured = results[warm_up:]
    later_ham, later_spam = by_label(measured)
    suggested, warnings, notes = advise(measured, ham_loss, settings)
    if not warm_up:
        # Most of these scores are of a filter that knew one class at most.
        suggested, notes = Thresholds(), []
        warnings = [
            "one class ends before the other is known, so these figures say nothing about a"
            " trained filter, and the suggestion is the defaults. Give ham and spam of one period."
        ]
    elif settings.classifier != "ensemble":
        notes.append(f'These thresholds are for classifier = "{settings.classifier}" alone.')
    return Summary(
        len(ham),
        len(spam),
        measures.roc_error(ham, spam),
        measures.roc_error_interval(ham, spam),
        warm_up,
        measures.roc_error(later_ham, later_spam),
        {f"{lost:g}": measures.spam_missed(later_ham, later_spam, lost) for lost in (0.1, 1)},
        _given(settings.thresholds),
        outcomes(measured, settings.thresholds),
        ham_loss,
        _given(suggested),
        outcomes(measured, suggested),
        warnings,
        notes,
        _mistakes(measured),
    )


def _warm_up(results: list[Result]) -> int:
    """Return how many messages only teach, or 0 if that would leave a class with none to judge."""
    places = [[at for at, r in enumerate(results) if r.label == label] for label in LABELS]
    of_each = min(_WARM_UP_OF_EACH, max(min(map(len, places)) // 4, 1))
    both_known = max(own[of_each - 1] for own in places) + 1
    first_to_end = min(own[-1] for own in places)
    ends = max(both_known, min(WARM_UP, len(results) // 4)), both_known
    return next((end for end in ends if end <= first_to_end), 0)


def _given(thresholds: Thresholds) -> dict[str, float]:
    return {k: v for k, v in msgspec.structs.asdict(thresholds).items() if v is not None}


def _mistakes(results: list[Result]) -> list[dict[str, object]]:
    wrong = [r for r in results if (r.score > 0 if r.label == "ham" else r.score < 0)]
    return [
        {
            "label": r.label,
            "indicator": odds.probability(r.score),
            "source": printable(r.source),
            "subject": printable(r.subject),
        }
        for r in sorted(wrong, key=lambda r: -abs(r.score))[:_MISTAKES]
    ]
