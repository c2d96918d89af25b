"""The spammiest stretch of a message's text, so that no padding can drown a pitch.

All text is searched, hidden or not. A mistake about what is shown therefore costs little.
"""

import math

from filterd.classify.layout import Totals
from filterd.classify.learner import Learner
from filterd.classify.tokens import Tokens, phrase_slots, word_span
from filterd.mail.excerpt import TEXT, Excerpt

# A stretch decides the score only if it reaches these log-odds and the whole message does not.
# Much ham has a stretch that is somewhat like spam, and letting those count doubles the errors.
CONCLUSIVE = 3.0

_LEAST_PULL = 10.0
_SHORTEST = 100  # bytes
_LEAST_LEFT_OUT = 300
_FOR_LENGTH = 45.0
_FOR_FEW_LESSONS = 100.0


def spammiest_stretch(learner: Learner, excerpt: Excerpt, tokens: Tokens) -> Excerpt | None:
    """Return the message as if that stretch were all its text, or None if none stands out."""
    shown = len(excerpt.text)
    if shown + len(excerpt.rest) < _SHORTEST + _LEAST_LEFT_OUT:
        return None
    pull, first, last = learner.best_run(phrase_slots(tokens, excerpt.rest))
    if pull < _LEAST_PULL:
        return None
    whole = b"%b\n%b" % (excerpt.text, excerpt.rest)
    start, end = word_span(whole, first, last)
    is_nearly_all = end <= shown + 1 and shown - (end - start) < _LEAST_LEFT_OUT
    if end - start < _SHORTEST or is_nearly_all:
        return None
    return excerpt._replace(text=whole[start:end].decode()[:TEXT].strip().encode(), rest=b"")


def penalty(stretch: Excerpt, lessons: Totals) -> float:
    """Return the log-odds to take off.

    The shorter a stretch, the more chance has picked it. And the less ham has been taught, the
    more of the ordinary footers and offers in ham are still unknown.
    """
    return _FOR_LENGTH / math.sqrt(len(stretch.text) + 1) + _FOR_FEW_LESSONS / max(lessons.ham, 1)
