"""Why a message scored as it did, in the words and fields that it holds."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from filterd.classify import odds
from filterd.classify.layout import CLASSIFIERS, Classifier
from filterd.classify.learner import Floats
from filterd.classify.model import Model
from filterd.classify.tokens import locate
from filterd.mail.excerpt import Excerpt

# A word or a run of signs, with the space after it. Unspaced scripts go two characters at a time.
_UNSPACED = "\u0e00-\u109f\u2e80-\u9fff"
_WORD = re.compile(
    rf"\s*(?:[{_UNSPACED}]{{1,2}}|[^\W{_UNSPACED}]+(?:['.@-][^\W{_UNSPACED}]+)*|[^\w\s]+|.)\s*",
    re.S,
)
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_NOTE = re.compile(r"[^ ]* |[^ ]+")
_WHOLE = re.compile(r".+", re.S)
_PATTERNS = (_WORD, _WORD, _LINE, _LINE, _LINE, _NOTE, _WHOLE)
_PLACES = ("subject", "text", "header", "header", "header", "note", "html")


class Clue(NamedTuple):
    place: str  # subject, text, header, note or html
    text: str
    pull: float  # log-odds toward spam


class Evidence(NamedTuple):
    indicators: dict[Classifier, float]
    pieces: list[Clue]  # the whole excerpt, in order

    def strongest(self) -> list[Clue]:
        """Return each distinct word or field once, by the size of its pull."""
        pulls: defaultdict[tuple[str, str], float] = defaultdict(float)
        for place, text, pull in self.pieces:
            shown = text.strip().lower() if place in ("subject", "text") else text.strip()
            pulls[place, "(HTML markup)" if place == "html" else shown] += pull
        clues = [Clue(place, text, pull) for (place, text), pull in pulls.items() if pull]
        return sorted(clues, key=lambda clue: -abs(clue.pull))


def gather(model: Model, excerpt: Excerpt, classifier: Classifier) -> Evidence:
    packed = excerpt.pack()
    tokens, starts, ends = locate(packed)
    # Each token's pull is spread over the bytes that it covers.
    each = model.pulls(tokens, classifier) / (ends - starts)
    changes = np.bincount(starts, each, len(packed) + 2) - np.bincount(ends, each, len(packed) + 2)
    before: Floats = np.concatenate(([0.0], np.cumsum(np.cumsum(changes))))

    # What falls on the separator of an empty section goes to the next piece, or else the last.
    pieces, position, given = [], 0, 0.0
    for section, pattern, place in zip(excerpt, _PATTERNS, _PLACES, strict=True):
        stop = position + len(section) + 1
        texts = pattern.findall(section.decode())
        for number, text in enumerate(texts, 1):
            end = stop if number == len(texts) else position + len(text.encode())
            pieces.append(Clue(place, text, round(float(before[end]) - given, 9)))
            position, given = end, float(before[end])
        position = stop
    pieces[-1] = pieces[-1]._replace(pull=round(pieces[-1].pull + float(before[-1]) - given, 9))
    indicators = {name: odds.probability(model.log_odds(tokens, name)) for name in CLASSIFIERS}
    return Evidence(indicators, pieces)
