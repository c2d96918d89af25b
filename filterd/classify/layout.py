"""Labels, classifiers and the shape of the token table. Does not load the compiler."""

from typing import Literal, NamedTuple, TypeAlias, get_args

Label: TypeAlias = Literal["ham", "spam"]
Classifier: TypeAlias = Literal["ensemble", "robinson", "naive-bayes"]
LABELS: tuple[Label, Label] = ("ham", "spam")
CLASSIFIERS: tuple[Classifier, ...] = get_args(Classifier)

# Raise this with any change to tokens, layout or learning: tables are then derived afresh.
TOKENIZER_VERSION = 1

# A view is one way to look at a message, with a learner and 2**bits slots of its own.
VIEWS = {
    "words": 20,  # words of the header and the text, link hosts, attachments, disguises
    "phrases": 19,  # words and word pairs of the subject and the text
    "shape": 17,  # the pattern of letters, digits and signs in the header
    "text": 19,  # this and the rest: byte 4-grams
    "opening": 18,
    "header": 18,
    "route": 17,
    "markup": 18,
}
SLOTS = sum(1 << bits for bits in VIEWS.values())
WORD_SLOTS = 1 << VIEWS["words"]

# The columns of a slot, each a float32. Counts are of messages, and a label is its own column.
HAM, SPAM, WEIGHT, CERTAINTY = range(4)
COLUMNS = 4


class Totals(NamedTuple):
    """A number of messages of each class."""

    ham: int = 0
    spam: int = 0

    def plus(self, other: "Totals") -> "Totals":
        return Totals(self.ham + other.ham, self.spam + other.spam)

    def __str__(self) -> str:
        return f"{self.ham} ham, {self.spam} spam"
