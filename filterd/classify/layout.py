"""Labels, classifiers, and the shape of the token table."""

from typing import Literal, NamedTuple, TypeAlias, get_args

Label: TypeAlias = Literal["ham", "spam"]
Classifier: TypeAlias = Literal["ensemble", "robinson", "naive-bayes"]
LABELS: tuple[Label, Label] = ("ham", "spam")
CLASSIFIERS: tuple[Classifier, ...] = get_args(Classifier)

# Raise this with any change to tokens, layout or learning: tables are then derived afresh.
TOKENIZER_VERSION = 4


class View(NamedTuple):
    """One way to look at a message, with a learner and a range of table slots of its own."""

    name: str
    kind: Literal["words", "phrases", "shapes", "grams", "notes"]
    first: str  # the sections of the excerpt that it reads, from first to last
    last: str
    bits: int  # it has 2**bits slots
    weight: float  # of its learner's margin in the ensemble
    lean_weight: float = 0.0  # of its tokens' mean lean toward spam
    opening: int = 0  # if set, it reads only this many bytes of the last section
    spam_only_weight: float = 3.4  # of the share of its tokens that spam has had and ham has not

    @property
    def reads_only_text(self) -> bool:
        return self.last == "text"


VIEWS = (
    View("words", "words", "subject", "notes", 20, 0.27),
    View("phrases", "phrases", "subject", "text", 19, 0.27, lean_weight=7.0),
    View("shape", "shapes", "authored", "lists", 17, 0.16),
    View("text", "grams", "subject", "text", 19, 0.21),
    View("opening", "grams", "subject", "text", 18, 0.3, opening=499),
    View("header", "grams", "authored", "authored", 18, 0.32),
    View("route", "grams", "route", "route", 17, 0.14),
    View("markup", "grams", "markup", "markup", 18, 0.05),
    # Only some lessons have facts, and perhaps those of one class. A lean is counted among those
    # lessons alone, whereas a learner would take the facts' very presence for that class.
    View("facts", "notes", "facts", "facts", 16, 0.0, lean_weight=12.0, spam_only_weight=0.0),
)
WORDS, PHRASES, FACTS = map([view.name for view in VIEWS].index, ("words", "phrases", "facts"))
FIRST_SLOTS = tuple(sum(1 << view.bits for view in VIEWS[:n]) for n in range(len(VIEWS)))
SLOTS = sum(1 << view.bits for view in VIEWS)
WORD_SLOTS = 1 << VIEWS[WORDS].bits

HAM, SPAM = range(len(LABELS))


class Totals(NamedTuple):
    """A number of messages of each class."""

    ham: int = 0
    spam: int = 0

    def plus(self, other: "Totals") -> "Totals":
        return Totals(self.ham + other.ham, self.spam + other.spam)

    def counting(self, label: int, change: int) -> "Totals":
        return Totals(self.ham + change * (label == HAM), self.spam + change * (label == SPAM))

    def __str__(self) -> str:
        return f"{self.ham} ham, {self.spam} spam"
