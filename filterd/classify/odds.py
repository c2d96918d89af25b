"""Between probabilities and log-odds."""

import math


def probability(log_odds: float) -> float:
    shrunk = math.exp(-abs(log_odds))
    return (1 if log_odds >= 0 else shrunk) / (1 + shrunk)


def log_odds(probability: float) -> float:
    if not 0 < probability < 1:
        return math.copysign(math.inf, probability - 0.5)
    return math.log(probability / (1 - probability))
