"""Why a message scored as it did, in the words and fields that it holds."""

import heapq
import re
from array import array
from typing import NamedTuple

import cython

from filterd.classify import odds, stretch
from filterd.classify.clue import Clue, PlainClue
from filterd.classify.layout import CLASSIFIERS, PHRASES, VIEWS, WORDS, Classifier
from filterd.classify.model import Model, Score
from filterd.classify.tokens import locate, name_slots, tokenize
from filterd.mail.excerpt import HEADER_SECTIONS, Excerpt

# A word or a run of signs, with the space after it. Unspaced scripts go two characters at a time.
_UNSPACED = "\u0e00-\u109f\u2e80-\u9fff"
_LETTERS = rf"[^\W{_UNSPACED}]+"
_WORD = rf"(?s)\s*(?:[{_UNSPACED}]{{1,2}}|{_LETTERS}(?:['.@-]{_LETTERS})*|[^\w\s]+|.)\s*"
_LINE = r"[^\n]*\n|[^\n]+"
_NOTE = r"[^ ]* |[^ ]+"
_WHOLE = r"(?s).+"
# For each section that has tokens: how it is cut into pieces, and what their place is called.
_SECTIONS = {
    "subject": (_WORD, "subject"),
    "text": (_WORD, "text"),
    **dict.fromkeys(HEADER_SECTIONS, (_LINE, "header")),
    "notes": (_NOTE, "note"),
    "markup": (_WHOLE, "html"),
    "facts": (_NOTE, "check"),
}
_STRETCH = "(only the spammiest stretch of the text is scored)"
_START = "(where every score starts, with these lessons)"
_PLACES = [_SECTIONS[name][1] if name in _SECTIONS else "" for name in Excerpt._fields]
_BRIEF_TOKENS = 6  # of each of two views


class Evidence(NamedTuple):
    indicators: dict[Classifier, float]
    pieces: list[Clue]  # the whole excerpt, in order

    def strongest(self, most: int | None = None) -> list[Clue]:
        """Return each distinct word or field once, by the size of its pull."""
        pulls: dict[tuple[str, str], float] = {}
        place: str
        text: str
        for piece in self.pieces:
            place, text, pull = piece[0], piece[1].strip(), piece[2]
            if place in ("subject", "text"):
                text = text.lower()
            key = place, "(HTML markup)" if place == "html" else text
            pulls[key] = pulls.get(key, 0.0) + pull
        sizes = {key: abs(pull) for key, pull in pulls.items() if pull}
        keys = sorted(sizes, key=sizes.__getitem__, reverse=True)[:most]
        return [Clue(key[0], key[1], pulls[key]) for key in keys]


def gather(model: Model, excerpt: Excerpt, classifier: Classifier) -> Evidence:
    scores = {name: model.score(excerpt, name) for name in CLASSIFIERS}
    part = scores[classifier].stretch
    pieces = _pieces(model, part or excerpt._replace(rest=b""), classifier)
    pieces += map(Clue._make, _besides_tokens(model, scores[classifier]))
    return Evidence({name: odds.probability(s.log_odds) for name, s in scores.items()}, pieces)


def brief(model: Model, excerpt: Excerpt, score: Score, classifier: Classifier) -> list[PlainClue]:
    """Return each view's part of a score, and the strongest words and pairs of words.

    It is quick enough for every message, unlike `gather`, which also traces runs of letters.
    """
    slope = model.line.slope
    if score.tokens and not any(model.imported):
        shares = model.learner.strongest(score.tokens, WORDS, _BRIEF_TOKENS)
        shares |= model.learner.strongest(score.tokens, PHRASES, _BRIEF_TOKENS)
        pulls = {slot: slope * share for slot, share in shares.items()}
    else:
        tokens = score.tokens or tokenize(excerpt)
        slots = tokens.slots[: tokens.bounds[PHRASES + 1]]
        every = zip(slots, model.pulls(tokens, classifier), strict=False)
        pulls = dict(heapq.nlargest(2 * _BRIEF_TOKENS, every, key=lambda pair: abs(pair[1])))
    words: dict[tuple[int, bytes], float] = {}
    for slot, section, text in name_slots(score.stretch or excerpt, pulls):
        words[section, text] = words.get((section, text), 0.0) + pulls[slot]
    clues = [
        ("view", view.name, slope * margin)
        for view, margin in zip(VIEWS, score.margins, strict=False)
        if margin
    ]
    clues += [
        (_PLACES[section], text[:100].decode(errors="ignore"), pull)
        for (section, text), pull in words.items()
        if pull
    ]
    return clues + _besides_tokens(model, score)


def _besides_tokens(model: Model, score: Score) -> list[PlainClue]:
    clues = [("note", _START, model.line.offset)] if score.margins else []
    if score.stretch:
        clues.append(("note", _STRETCH, -stretch.penalty(score.stretch, model.lessons)))
    return clues


def _pieces(model: Model, excerpt: Excerpt, classifier: Classifier) -> list[Clue]:
    tokens, spans = locate(excerpt)
    # Each token's pull is spread over the bytes that it covers.
    size: cython.long = len(excerpt.pack()) + 3
    before = cython.declare("double[::1]", array("d", bytes(8 * size)))
    pulls: list[float] = model.pulls(tokens, classifier)
    start: cython.long
    end: cython.long
    for index in range(len(pulls)):
        start, end = spans[index]
        share: cython.double = pulls[index]
        before[start + 1] += share / (end - start)
        before[end + 1] -= share / (end - start)
    # Summed once, these changes give the pull of each byte; summed again, that of all before it.
    of_byte: cython.double = 0.0
    for at in range(1, size):
        of_byte += before[at]
        before[at] = before[at - 1] + of_byte

    # What falls on the separator of an empty section goes to the next piece, or else the last.
    pieces: list[Clue] = []
    position: cython.long = 0
    given: cython.long = 0
    section: bytes
    for name, section in zip(Excerpt._fields, excerpt, strict=True):
        stop: cython.long = position + len(section) + 1
        if section:
            pattern, place = _SECTIONS[name]
            texts: list[str] = re.findall(pattern, section.decode())
            for number in range(len(texts)):
                text: str = texts[number]
                end = stop if number == len(texts) - 1 else position + len(text.encode())
                pull = _rounded(before[end] - before[given])
                pieces.append(tuple.__new__(Clue, (place, text, pull)))  # as Clue(...), but faster
                position = given = end
        position = stop
    last = pieces[-1]
    pieces[-1] = last._replace(pull=_rounded(last.pull + before[size - 1] - before[given]))
    return pieces


@cython.cfunc
def _rounded(pull: cython.double) -> cython.double:
    """To nine places, so that what the sums have left over is no pull."""
    return (pull * 1e9 + 0.5) // 1 / 1e9
