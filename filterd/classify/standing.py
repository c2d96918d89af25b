"""How far a classifier can be trusted with what it has been taught."""

from typing import Literal, NamedTuple

from filterd.classify.layout import Classifier, Totals

# The ensemble may hold and refuse mail once the share of ham lessons that it misjudged is under
# one in twenty, with three added for chance. Users report its mistakes far more often than other
# mail, so the share of all ham is much lower.
_ONE_IN, _FOR_CHANCE = 20, 3
_LEAST_SPAM = 10  # so that its idea of spam is not the starter set's alone
# The other classifiers are not measured, and wait for this many of each class.
_ENOUGH = 100


class Standing(NamedTuple):
    """`untrained` gives no verdicts, and only `trained` may hold or refuse mail."""

    stage: Literal["untrained", "starter set", "learning", "trained"] = "untrained"
    totals: Totals = Totals()  # lessons and imports
    wanted: Totals = Totals()  # how many more it takes to be `trained`, at least
    misjudged: int = 0  # ham lessons that were taken for certain spam before they were learned
    measured: int = 0  # out of this many


def standing_of(classifier: Classifier, totals: Totals, misjudged: int, measured: int) -> Standing:
    is_ensemble = classifier == "ensemble"
    if is_ensemble:
        ham, spam = _ONE_IN * (misjudged + _FOR_CHANCE) - measured, _LEAST_SPAM - totals.spam
    else:
        ham, spam = _ENOUGH - totals.ham, _ENOUGH - totals.spam
        misjudged = measured = 0
    wanted = Totals(max(ham, 0), max(spam, 0))
    if not all(totals):
        return Standing("starter set" if is_ensemble else "untrained", totals, wanted)
    return Standing("learning" if any(wanted) else "trained", totals, wanted, misjudged, measured)
