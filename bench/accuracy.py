"""Accuracy, calibration and ways of training: python -m bench.accuracy CORPORA

Needs Debian's bogofilter. Writes docs/training.svg.
"""

import random
import statistics
import subprocess
from collections import defaultdict
from itertools import pairwise, product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench import peers
from bench.common import CORPORA, heading, row, rows_of
from bench.plot import write_training_plot
from filterd.classify import measures, odds
from filterd.classify.layout import CLASSIFIERS
from filterd.evaluate.evaluation import Evaluation, Result, by_label
from filterd.evaluate.summary import WARM_UP
from filterd.learning.lesson import Lesson
from filterd.settings import Settings

SPLITS = 3
OTHER = {"ham": "spam", "spam": "ham"}
REPORTED = {
    "only mistakes and unsure mail": lambda label, verdict: verdict != label,
    "only missed spam": lambda label, verdict: label == "spam" != verdict,
}
# bogofilter takes no notice of order, and has no starter set.
OURS_ALONE = ("all ham, then all spam", "all spam, then all ham", "no lessons")
BANDS = (0, 0.05, 0.3, 0.7, 0.95, 0.99, 1)


def called(results, label, verdict):
    own = [result for result in results if result.label == label]
    return 100 * sum(result.verdict == verdict for result in own) / len(own)


def figures(results):
    return called(results, "ham", "spam"), called(results, "spam", "spam")


class Ours:
    name = "filterd"

    def __init__(self, _):
        self.evaluation = Evaluation(Settings())

    def learn(self, lessons):
        list(self.evaluation.learning.teach_all(lessons))

    def test(self, lessons):
        return [self.evaluation.test(lesson) for lesson in lessons]


class Bogofilter:
    name = "bogofilter"

    def __init__(self, folder):
        self.words = Path(folder, "wordlist.db")
        self.argv = ["bogofilter", "-C", "-d", folder, "--db-transaction=no", "-b"]

    def run(self, option, lessons):
        paths = "".join(f"{lesson.source}\n" for lesson in lessons)
        return subprocess.run(
            [*self.argv, *option], input=paths, capture_output=True, text=True, check=False
        ).stdout

    def learn(self, lessons):
        for label, option in (("ham", "-n"), ("spam", "-s")):
            if own := [lesson for lesson in lessons if lesson.label == label]:
                self.run([option], own)

    def test(self, lessons):
        lines = (
            self.run(["-TT"], lessons).splitlines()
            if self.words.exists()
            else ["0.5"] * len(lessons)
        )
        scores = [float(line.split()[-1]) for line in lines]
        verdicts = [
            "spam" if s >= 0.99 else "ham" if s <= 0.45 else "unsure" for s in scores
        ]  # its defaults
        return [
            Result(x.label, x.source, "", s, v, "deliver")
            for x, s, v in zip(lessons, scores, verdicts, strict=True)
        ]


def ways_of_training(taught, chance):
    """Return each way's commands, given the lessons in order of delivery."""
    mixed = chance.sample(taught, len(taught))
    ham, spam = ([x for x in taught if x.label == label] for label in OTHER)
    some_ham, some_spam = ([x for x in mixed if x.label == label] for label in OTHER)
    ways = {
        "all mail, shuffled": [mixed],
        "all ham, then all spam": [ham, spam],
        "all spam, then all ham": [spam, ham],
        "the first 1,000, then only spam": [
            taught[:1000],
            *([x] for x in taught[1000:] if x.label == "spam"),
        ],
        "ten times as much spam": [spam + some_ham[: len(spam) // 10]],
        "ten times as much ham": [ham + some_spam[: len(ham) // 10]],
        "all mail, 5% mislabelled": [
            [x._replace(label=OTHER[x.label]) if chance.random() < 0.05 else x for x in mixed]
        ],
    }
    ways |= {f"{n} of each": [some_ham[:n] + some_spam[:n]] for n in (100, 25, 10)}
    return ways | {"only spam": [spam], "no lessons": []}


def after_training(kind, commands, held_out):
    with TemporaryDirectory() as folder:
        learner = kind(folder)
        # bogofilter only counts, so order and grouping make no difference to it.
        for lessons in commands if kind is Ours else [[x for c in commands for x in c]]:
            learner.learn(lessons)
        return figures(learner.test(held_out))


def on_reports(kind, is_reported, taught, held_out):
    """Mail is reported after every 20 messages."""
    with TemporaryDirectory() as folder:
        learner = kind(folder)
        for start in range(0, len(taught), 20):
            day = taught[start : start + 20]
            for lesson, result in zip(day, learner.test(day), strict=True):
                if is_reported(lesson.label, result.verdict):
                    learner.learn([lesson])
        return figures(learner.test(held_out))


def robustness(lessons):
    """Return the mean percentages of ham lost and spam caught, by way of training and filter."""
    table = defaultdict(lambda: defaultdict(list))
    for split in range(SPLITS):
        chance = random.Random(split)
        chosen = set(chance.sample(range(len(lessons)), len(lessons) // 3))
        held_out, taught = (
            [x for n, x in enumerate(lessons) if (n in chosen) == side] for side in (True, False)
        )
        for way, commands in ways_of_training(taught, chance).items():
            for kind in (Ours,) if way in OURS_ALONE else (Ours, Bogofilter):
                table[way][kind.name].append(after_training(kind, commands, held_out))
        for (way, is_reported), kind in product(REPORTED.items(), (Ours, Bogofilter)):
            table[way][kind.name].append(on_reports(kind, is_reported, taught, held_out))
    return {
        way: {name: np.mean(runs, axis=0) for name, runs in by_filter.items()}
        for way, by_filter in table.items()
    }


def bogofilter_online(lessons):
    scores = {"ham": [], "spam": []}
    with TemporaryDirectory() as folder, peers.bogofilter(Path(folder)) as peer:
        for label, _, path, *_ in lessons:
            scores[label].append(peer.score(Path(path)))
            peer.learn(Path(path), label)
    return np.array(scores["ham"]), np.array(scores["spam"])


def main():
    corpora = {
        name: [Lesson.of(label, Path(path).read_bytes(), path) for label, path in rows_of(name)]
        for name in CORPORA
    }
    runs = {
        c: {k: Evaluation(Settings(classifier=k)).run(lessons) for k in CLASSIFIERS}
        for c, lessons in corpora.items()
    }
    scores = {
        c: {k: by_label(r) for k, r in runs[c].items()}
        | {"bogofilter": bogofilter_online(corpora[c])}
        for c in CORPORA
    }
    heading("(1-ROCA)%", *CORPORA)
    for name in (*CLASSIFIERS, "bogofilter"):
        row(name, *(f"{measures.roc_error(*scores[c][name]):.4f}" for c in CORPORA))
    row(
        "ensemble, 95% interval",
        *(
            "{:.3f} to {:.3f}".format(*measures.roc_error_interval(*scores[c]["ensemble"]))
            for c in CORPORA
        ),
    )

    settled = [runs[c]["ensemble"][WARM_UP:] for c in CORPORA]
    heading("after the first 1,000", *CORPORA)
    row("(1-ROCA)%", *(f"{measures.roc_error(*by_label(results)):.4f}" for results in settled))
    for label in OTHER:
        row(
            f"{label} called spam",
            *(f"{called(results, label, 'spam'):.2f}%" for results in settled),
        )
    heading("indicator", "messages", "mean indicator", "share that is spam")
    pooled = [
        (odds.probability(r.score), r.label == "spam") for results in settled for r in results
    ]
    for low, high in pairwise(BANDS):
        band = [pair for pair in pooled if low < pair[0] <= high]
        row(
            f"{low} to {high}",
            f"{len(band):,}",
            *(f"{statistics.mean(x):.4f}" for x in zip(*band, strict=True)),
        )
    means = {name: robustness(lessons) for name, lessons in corpora.items()}
    write_training_plot(Path("docs/training.svg"), means)


if __name__ == "__main__":
    main()
