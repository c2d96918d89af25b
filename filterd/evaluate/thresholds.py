"""Choosing thresholds. Each is tried with the real rules on the recorded scores."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import msgspec

from filterd.checks.facts import NO_FACTS
from filterd.classify.layout import LABELS
from filterd.evaluate.evaluation import Result
from filterd.policy.decision import VERDICTS, Decision
from filterd.policy.rules import ContentScore, decide
from filterd.settings import Settings, Thresholds

# By label: how many messages got each verdict and each action that has a threshold, and how many
# were delivered only because their action was held back.
Outcomes: TypeAlias = dict[str, dict[str, int]]

SPAM_LOSS = 1  # the percentage of spam that may be called ham
# If none of n messages is lost, the true share is below 3/n with 95% confidence.
_RULE_OF_THREE = 3
# Ham needed for that bound to be 0.3% and 0.1%, and the lowest threshold that is suggested.
_STRICT = {"quarantine": (1000, 0.99), "reject": (3000, 0.999)}
_DEFAULT = Thresholds()

# Round numbers: 0.5, 0.55 ... 0.9, 0.91 ... 0.99, 0.991 and so on up to 0.99999.
_HIGH = [n / 20 for n in range(10, 19)] + [
    round(1 - n / 10**digits, digits) for digits in range(2, 6) for n in range(9, 0, -1)
]
_LOW = [round(1 - value, 2) for value in _HIGH if value <= 0.99]
_HIGHEST_ON_LITTLE = 0.999


class Advice(NamedTuple):
    thresholds: Thresholds
    warnings: list[str]  # why the aim may not be met
    notes: list[str]  # on what is left out


def outcomes(results: Sequence[Result], thresholds: Thresholds) -> Outcomes:
    names = [*VERDICTS, *(name for name in _STRICT if getattr(thresholds, name) is not None)]
    counts = {str(label): Counter(dict.fromkeys(names, 0)) for label in LABELS}
    for result in results:
        decision = decide(result.content, NO_FACTS, thresholds)
        counts[result.label][decision.verdict] += 1
        if decision.action != "deliver":
            counts[result.label][decision.action] += 1
        if decision.held_back:
            counts[result.label]["held back"] += 1
    return {label: dict(counter) for label, counter in counts.items()}


def advise(results: Sequence[Result], ham_loss: float, settings: Settings) -> Advice:
    """`ham_loss` is the percentage of ham that may be called spam."""
    ham, spam = ([r.content for r in results if r.label == label] for label in LABELS)
    warnings: list[str] = []
    notes: list[str] = []
    chosen = {"unsure": _unsure(spam, warnings), "spam": _spam(ham, ham_loss, warnings)}
    for action, (needed, lowest) in _STRICT.items():
        if len(ham) < needed:
            cause = f"it takes {needed:,} measured ham to show that it is safe, not {len(ham):,}"
        elif not (value := _above_all(ham, lowest, max(chosen.values()))):
            cause = (
                "some ham scores too high for it; see whether the worst mistakes are wrong labels"
            )
        elif refusal := _refusal(settings, Thresholds(**chosen, **{action: value})):
            cause = f"no ham reached {value:g}, but {refusal}"
        else:
            chosen[action] = value
            continue
        remove = ", so remove yours" if getattr(settings.thresholds, action) is not None else ""
        notes.append(f"No `{action}` is suggested{remove}: {cause}.")
    return Advice(Thresholds(**chosen), warnings, notes)


def _spam(ham: Sequence[ContentScore], loss: float, warnings: list[str]) -> float:
    allowed, candidates = _allowed(len(ham), loss), _HIGH
    if allowed < 0:
        wanted = f"that takes {math.ceil(100 / loss):,}" if loss else "no amount can"
        bound = min(100 * _RULE_OF_THREE / len(ham), 100)
        warnings.append(
            f"{len(ham):,} measured ham are too few to show a loss of {loss:g}%"
            f" ({wanted}). Even if none of them is lost, up to"
            f" {bound:.1f}% of other ham may be, so `spam` is not put below its default."
            f" This much ham supports --ham-loss {math.ceil(1000 / (len(ham) + 1)) / 10:g}."
        )
        candidates = [x for x in _HIGH if _DEFAULT.spam <= x <= _HIGHEST_ON_LITTLE]
    value = _first(
        candidates,
        lambda x: _count(ham, Thresholds(0, x), lambda d: d.verdict == "spam") <= max(allowed, 0),
    )
    if value is None:
        warnings.append(
            f"No threshold up to {candidates[-1]:g} loses as little as {loss:g}% of this ham,"
            " so `spam` is left at its default. See whether the worst mistakes are wrong labels."
        )
    return value or _DEFAULT.spam


def _unsure(spam: Sequence[ContentScore], warnings: list[str]) -> float:
    allowed = _allowed(len(spam), SPAM_LOSS)
    if allowed < 0:
        warnings.append(
            f"{len(spam):,} measured spam are too few to choose `unsure`"
            f" (that takes {100 // SPAM_LOSS}), so it is left at its default."
        )
        return _DEFAULT.unsure
    value = _first(
        _LOW, lambda x: _count(spam, Thresholds(x, 1), lambda d: d.verdict == "ham") <= allowed
    )
    if value is None:
        warnings.append(
            f"No threshold down to {_LOW[-1]:g} calls as little as {SPAM_LOSS}% of this"
            " spam ham, so `unsure` is left at its default."
        )
    return value or _DEFAULT.unsure


def _above_all(ham: Sequence[ContentScore], lowest: float, before: float) -> float | None:
    """Return a threshold that no ham reaches, and that leaves room for the one `before` it."""

    def is_due(decision: Decision) -> bool:
        # An action that is held back on this much mail will be taken one day.
        return (decision.held_back or decision.action) != "deliver"

    candidates = [x for x in _HIGH if x >= lowest and x > before]
    return _first(candidates, lambda x: not _count(ham, Thresholds(0, x, x), is_due))


def _allowed(size: int, percent: float) -> int:
    """Return how many of these messages may be misjudged, or -1 if they are too few to tell.

    A new message lies beyond all but k of n earlier ones with a chance of (k + 1) / (n + 1).
    """
    return math.floor((size + 1) * percent / 100 + 1e-9) - 1


def _count(
    scores: Sequence[ContentScore], thresholds: Thresholds, test: Callable[[Decision], bool]
) -> int:
    return sum(test(decide(score, NO_FACTS, thresholds)) for score in scores)


def _first(candidates: Sequence[float], is_safe: Callable[[float], bool]) -> float | None:
    """Each candidate is safer than the one before."""
    at = bisect_left(candidates, True, key=is_safe)
    return candidates[at] if at < len(candidates) else None


def _refusal(settings: Settings, thresholds: Thresholds) -> str:
    """Say why the site could not use these thresholds, if it could not."""
    fields: dict[str, Any] = msgspec.structs.asdict(settings) | {"thresholds": thresholds}
    try:
        Settings(**fields)
    except ValueError as error:
        return str(error)
    return ""
