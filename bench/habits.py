"""Accuracy on a site where only a few messages are ever labelled: python -m bench.habits CORPORA

The site starts with the first 100 ham and 100 spam. The rest arrives in days of 25 messages. Each
evening, users report half of the spam that reached the inbox and 80% of the ham that went to Junk,
and answer or file a tenth of the ham in the inbox. Nothing else is labelled. The figures are the
shares of ham and of spam that were called spam, over all days, as means of the draws.

Mail is called spam by filterd's verdict, and from bogofilter's default cutoff of 0.99. Rspamd's
Bayes has no cutoff: it only adds points, and too few to mark mail alone. Here it calls mail spam
from a probability of 0.95, at which Rspamd's own rule for learning takes it to be known as spam.
`rspamd` learns every report, and `rspamd-stock` only those that this rule lets through.
"""

import argparse
import random
import statistics
from collections import Counter
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from bench import peers
from bench.common import CORPORA, heading, row
from filterd import api, settings_file
from filterd.classify.layout import LABELS
from filterd.errors import FilterdError
from filterd.mail.index import read_index

DAY = 25
# The chance that a message is labelled, by its class and whether it was called spam.
LABELLED = {("spam", False): 0.5, ("ham", True): 0.8, ("ham", False): 0.1, ("spam", True): 0}
CUTOFFS = {"bogofilter": 0.99, "rspamd": 0.95, "rspamd-stock": 0.95}


class Filter(NamedTuple):
    calls_spam: Callable[[Path], bool]
    learn: Callable[[list[tuple[str, Path]]], object]  # labels and messages


@contextmanager
def filterd(state, config=None):
    with api.Filter(state, config=config) as ours:

        def learn(rows):
            ham, spam = ([path.read_bytes() for k, path in rows if k == label] for label in LABELS)
            ours.train(ham=ham, spam=spam)

        yield Filter(lambda path: ours.score(path.read_bytes()).verdict == "spam", learn)


@contextmanager
def peer(state, name):
    with peers.PEERS[name](state) as other:
        yield Filter(
            lambda path: other.score(path) >= CUTOFFS[name],
            lambda rows: [other.learn(path, label) for label, path in rows],
        )


def replay(spam_filter, rows, start, draw):
    """Return the percentages of ham and of spam that were called spam."""
    first = [x for label in LABELS for x in [x for x in rows if x[0] == label][:start]]
    spam_filter.learn(first)
    rest = [x for x in rows if x not in first]
    chance, seen = random.Random(draw), Counter()
    for at in range(0, len(rest), DAY):
        day = [(label, spam_filter.calls_spam(path), path) for label, path in rest[at : at + DAY]]
        seen.update((label, called) for label, called, _ in day)
        spam_filter.learn([(k, p) for k, called, p in day if chance.random() < LABELLED[k, called]])
    return [100 * seen[k, True] / (seen[k, True] + seen[k, False]) for k in LABELS]


def measure(open_filter, rows, start, draws):
    """Return the means of `replay`, each draw on a new filter."""
    results = []
    for draw in range(draws):
        with TemporaryDirectory() as state, open_filter(Path(state)) as spam_filter:
            results.append(replay(spam_filter, rows, start, draw))
    return [statistics.mean(column) for column in zip(*results, strict=True)]


def arguments():
    parser = argparse.ArgumentParser(
        "python -m bench.habits", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="CORPORA", help="the folder of the corpora")
    parser.add_argument("--start", type=int, default=100, help="lessons of each class at first")
    parser.add_argument("--draws", type=int, default=3, help="replays of each corpus")
    parser.add_argument(
        "--filters",
        nargs="+",
        choices=("filterd", *CUTOFFS),
        default=("filterd", "bogofilter", "rspamd"),
    )
    parser.add_argument("--corpora", nargs="+", default=CORPORA, metavar="NAME")
    parser.add_argument("--config", type=Path, metavar="FILE", help="filterd's settings")
    given = parser.parse_args()
    if given.start < 0 or given.draws < 1:
        parser.error("--start is at least 0, and --draws at least 1")
    try:
        if settings_file.load(given.config).database.url:
            parser.error(f"{given.config} names a database, which would be taught the corpora")
        corpora = {name: read_index(given.folder / name) for name in given.corpora}
    except (FilterdError, OSError) as error:
        parser.error(str(error))
    for name, rows in corpora.items():
        if any(sum(k == label for k, _ in rows) <= given.start for label in LABELS):
            parser.error(f"{name} needs more than {given.start} messages of each class")
    return given, {name: [(k, Path(path)) for k, path in rows] for name, rows in corpora.items()}


def main():
    given, corpora = arguments()
    if set(given.filters) & set(CUTOFFS):
        peers.isolate()
    heading("Spam caught (ham lost), %", *corpora)
    for name in given.filters:
        opener = (
            partial(peer, name=name) if name in CUTOFFS else partial(filterd, config=given.config)
        )
        figures = [measure(opener, rows, given.start, given.draws) for rows in corpora.values()]
        row(name, *(f"{caught:.1f} ({lost:.2f})" for lost, caught in figures))


if __name__ == "__main__":
    main()
