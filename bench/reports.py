"""What one user's wrong reports cost, and what the limits on them cost an honest user.

python -m bench.reports CORPORA [wrong|habits|archive|wave ...] [CORPUS ...]
"""

import logging
import random
import sys
from collections import Counter
from pathlib import Path

from bench.common import CORPORA, heading, row, rows_of
from filterd.learning.learning import Learning
from filterd.learning.lesson import Lesson
from filterd.learning.review import Selection
from filterd.learning.trainer import Trainer
from filterd.pipeline.scorer import Scorer
from filterd.settings import Settings
from filterd.store.database import Database
from filterd.store.engines import Sqlite
from filterd.store.lessons import Lessons

OTHER = {"ham": "spam", "spam": "ham"}
USER = "user@example.org"
WRONG = 500
DAY = 25
# The chance that a message is reported, by its class and whether it was called spam.
REPORTED = {("spam", False): 0.5, ("ham", True): 0.8, ("ham", False): 0.1, ("spam", True): 0}


class Site:
    """Lessons and table are in memory."""

    def __init__(self, first, user=""):
        lessons = Lessons(Database(Sqlite(None)))
        self.learning = Learning(Settings(), lessons)
        self.learning.table = self
        self._trainer, self._snapshot = Trainer(lessons), None
        self.decide = Scorer(Settings(), lambda: self._snapshot.model).decide_excerpt
        self.teach(first, user)

    def latest(self, provisional=False):
        self._snapshot = self._trainer.advance(self._snapshot)
        return self._snapshot.model

    def teach(self, lessons, user=""):
        list(self.learning.teach_all(x._replace(user=user) for x in lessons))
        self.latest()

    @property
    def waiting(self):
        return self.learning.review.count(Selection(only_waiting=True))

    def calls_spam(self, lesson):
        return self.decide(lesson.excerpt).verdict == "spam"

    def rate(self, lessons, label):
        calls = [self.calls_spam(x) for x in lessons if x.label == label]
        return 100 * sum(calls) / len(calls)


def wrong(name, in_order):
    """Learn 40% of the corpus, take the reports from another 30%, and score the rest."""
    mail = random.Random(0).sample(in_order, len(in_order))
    place = {x.source: number for number, x in enumerate(in_order)}
    cut, end = len(mail) * 4 // 10, len(mail) * 7 // 10
    first, spare, fresh = mail[:cut], mail[cut:end], mail[end:]
    clean = Site(first)
    lost, caught = clean.rate(fresh, "ham"), clean.rate(fresh, "spam")
    for label, other in OTHER.items():
        new, taught = ([x for x in part if x.label == label] for part in (spare, first))
        unsure = [x for x in new if clean.decide(x.excerpt).verdict == "unsure"]
        for how, chosen, at_once, user in (
            ("without limits", new, WRONG, ""),
            ("at once", new, WRONG, USER),
            ("3 at a time", new, 3, USER),
            ("in order of arrival", sorted(new, key=lambda x: place[x.source]), 25, USER),
            ("already taught", taught, WRONG, USER),
            ("only unsure", unsure, 3, USER),
        ):
            site = Site(first)
            reports = [x._replace(label=other) for x in chosen[:WRONG]]
            for start in range(0, len(reports), at_once):
                site.teach(reports[start : start + at_once], user)
            changes = site.rate(fresh, "ham") - lost, site.rate(fresh, "spam") - caught
            what = f"{len(reports)} {label} as {other}, {how}"
            row(name, what, site.waiting, *(f"{change:+.2f}" for change in changes))


def live(site, mail, user, draw):
    """Each evening, report some of the day's mail. Count it by class and whether it was Junk."""
    chance, seen = random.Random(draw), Counter()
    for start in range(0, len(mail), DAY):
        day = [(x, site.calls_spam(x), chance.random()) for x in mail[start : start + DAY]]
        seen.update((x.label, called) for x, called, _ in day)
        site.teach([x for x, called, luck in day if luck < REPORTED[x.label, called]], user)
    return [100 * seen[k, True] / (seen[k, True] + seen[k, False]) for k in OTHER]


def compare(name, first, mail):
    for how, user, other in (
        ("without limits", "", ""),
        ("the only user", USER, ""),
        ("one of two users", USER, "colleague@example.org"),
    ):
        sites = [Site(first, other) for _ in range(2)]
        results = [live(site, mail, user, draw) for draw, site in enumerate(sites)]
        means = (f"{sum(column) / len(sites):.2f}" for column in zip(*results, strict=True))
        row(name, how, sum(s.waiting for s in sites) / 2, *means)


def habits(name, mail):
    """The administrator teaches 100 of each class, and one user does the rest."""
    first = [x for label in OTHER for x in [x for x in mail if x.label == label][:100]]
    taught = {x.source for x in first}
    compare(name, first, [x for x in mail if x.source not in taught])


def archive(name, mail):
    """After 100 of each class, the only user teaches half of the corpus: all ham, then all spam."""
    mail = random.Random(0).sample(mail, len(mail))
    half, fresh = mail[: len(mail) // 2], mail[len(mail) // 2 :]
    ham, spam = ([x for x in half if x.label == label] for label in OTHER)
    for user in ("", USER):
        site = Site(ham[:100] + spam[:100])
        site.teach(ham[100:] + spam[100:], user)
        rates = (f"{site.rate(fresh, label):.2f}" for label in OTHER)
        row(name, "the only user" if user else "without limits", site.waiting, *rates)


def wave(name, mail):
    """Spam of 1 or 5 new kinds, each written like some of the site's ham, comes among ham."""
    mail = random.Random(0).sample(mail, len(mail))
    first, ham = mail[: len(mail) // 2], [x for x in mail[len(mail) // 2 :] if x.label == "ham"]
    clean, chance = Site(first), random.Random(0)
    models = [
        x
        for x in ham[400:]
        if clean.decide(x.excerpt).indicator < 0.01 and len(x.excerpt.text) > 500
    ]

    def variant(model):
        words = [w for w in model.excerpt.text.split() if chance.random() < 0.7]
        text = b" ".join([*words, b"confirm account %d today" % chance.randrange(10**6)])
        excerpt = model.excerpt._replace(text=text, route=b"", lists=b"", rest=b"")
        return Lesson("spam", excerpt, "wave", f"{chance.getrandbits(128):032x}")

    for kinds in (1, 5):
        spam = [variant(models[number % kinds]) for number in range(200)]
        compare(f"{name}, {kinds} kinds", first, chance.sample(spam + ham[:400], 200 + 400))


def main():
    logging.disable()
    names = [name for name in CORPORA if name in sys.argv[2:]] or CORPORA
    parts = [p for p in (wrong, habits, archive, wave) if p.__name__ in sys.argv[2:]]
    corpora = {}
    for name in names:
        lessons = (Lesson.of(k, Path(path).read_bytes(), str(path)) for k, path in rows_of(name))
        corpora[name] = [x._replace(data=b"") for x in lessons]
    for part in parts or (wrong, habits, archive, wave):
        change = ", change" if part is wrong else ""
        heading(part.__name__, "Reports", "Wait", f"Ham lost, %{change}", f"Spam caught, %{change}")
        for name, mail in corpora.items():
            part(name, mail)


if __name__ == "__main__":
    main()
