"""Why a message scored as it did, in the words and fields that it holds."""

import heapq
import re
from collections import defaultdict
from itertools import accumulate
from typing import NamedTuple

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

    def strongest(self) -> list[Clue]:
        """Return each distinct word or field once, by the size of its pull."""
        pulls: defaultdict[tuple[str, str], float] = defaultdict(float)
        for place, text, pull in self.pieces:
            shown = text.strip().lower() if place in ("subject", "text") else text.strip()
            pulls[place, "(HTML markup)" if place == "html" else shown] += pull
        clues = [Clue(place, text, pull) for (place, text), pull in pulls.items() if pull]
        return sorted(clues, key=lambda clue: -abs(clue.pull))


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
    changes = [0.0] * (len(excerpt.pack()) + 2)
    for (start, end), pull in zip(spans, model.pulls(tokens, classifier), strict=True):
        changes[start] += pull / (end - start)
        changes[end] -= pull / (end - start)
    before = [0.0, *accumulate(accumulate(changes))]

    # What falls on the separator of an empty section goes to the next piece, or else the last.
    pieces, position, given = [], 0, 0.0
    for name, section in excerpt._asdict().items():
        stop = position + len(section) + 1
        if section:
            pattern, place = _SECTIONS[name]
            texts = re.findall(pattern, section.decode())
            for number, text in enumerate(texts, 1):
                end = stop if number == len(texts) else position + len(text.encode())
                pieces.append(Clue(place, text, round(before[end] - given, 9)))
                position, given = end, before[end]
        position = stop
    pieces[-1] = pieces[-1]._replace(pull=round(pieces[-1].pull + before[-1] - given, 9))
    return pieces
