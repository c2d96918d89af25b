"""How far the lessons so far can be trusted."""

import math

from filterd.classify.layout import Totals

ENOUGH = 100  # messages of each class, before mail is rejected or quarantined on its score

_FEW = 12.0
_LOPSIDED = 1.8
# Without a ceiling, reporting unsure spam would only make more spam unsure.
_MOST_LOPSIDED = 3.3


def is_trained(totals: Totals) -> bool:
    return min(totals) >= ENOUGH


def doubt_from_few(totals: Totals) -> float:
    """Return the log-odds by which `unsure` widens on both sides. It is 0 from ENOUGH on."""
    return max(0.0, _FEW / math.sqrt(min(totals)) - _FEW / math.sqrt(ENOUGH))


def doubt_from_imbalance(totals: Totals) -> float:
    """Return the log-odds by which all scores lean to spam where spam was taught more."""
    return min(max(0.0, _LOPSIDED * math.log(totals.spam / totals.ham)), _MOST_LOPSIDED)


def describe(totals: Totals) -> str:
    """Say in plain words how training stands."""
    if not min(totals):
        return (
            "Untrained: every verdict is unsure until both ham and spam have been taught,"
            " and reject and quarantine are held back."
        )
    if not is_trained(totals):
        wanted = [f"{ENOUGH - n} more {k}" for k, n in totals._asdict().items() if n < ENOUGH]
        return (
            "Learning: mail is scored and tagged, but reject and quarantine are held back"
            f" until {' and '.join(wanted)} have been taught."
        )
    if totals.spam > 2 * totals.ham:
        return "Trained, but on far more spam than ham: teach more ham to catch more spam."
    return "Trained: all thresholds are in force."
