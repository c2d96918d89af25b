"""Naive Bayes as in Conway and White, "Machine Learning for Hackers", chapter 3."""

import numpy as np

from filterd.classify.learner import Floats

# The occurrence of a word that a class never saw. Skipping such words instead would let the
# class that knows fewer of them win.
UNSEEN = 0.0001


def pulls(ham: Floats, spam: Floats, hams: float, spams: float) -> Floats:
    """Return each word's log-odds. The priors are equal, so the message's are their sum."""
    in_ham = np.maximum(ham / max(hams, 1), UNSEEN)
    in_spam = np.maximum(spam / max(spams, 1), UNSEEN)
    result: Floats = np.log(in_spam / in_ham)
    return result
