"""The starter set: short examples that every token table learns before its first lesson.

A language model wrote them, and none is taken from real mail. They have no header, so they teach
only the views that read text. Nothing rehearses them, and lessons soon outweigh them.
"""

import zlib
from collections import Counter
from functools import cache
from importlib.resources import files

from filterd.classify.layout import LABELS, PHRASES, Label
from filterd.classify.tokens import tokenize
from filterd.mail.excerpt import Excerpt


def examples(label: Label) -> list[Excerpt]:
    """Each paragraph of a file is a subject line and a body."""
    text = files(__name__).joinpath(f"{label}.txt").read_bytes()
    return [Excerpt(*example.split(b"\n", 1)) for example in text.strip().split(b"\n\n")]


@cache
def phrase_counts(label: Label) -> Counter[int]:
    """Return what the examples add to each slot of the "phrases" view."""
    return Counter(slot for x in examples(label) for slot in tokenize(x).of_view(PHRASES))


def shuffled() -> list[tuple[Excerpt, int]]:
    """Return all examples with their labels, in the same order on every host."""
    labelled = [(x, number) for number, label in enumerate(LABELS) for x in examples(label)]
    return sorted(labelled, key=lambda pair: zlib.crc32(pair[0].subject))
