"""The indicator at uneven mixes of lessons, confidence, and facts that only some lessons have."""

import random

import pytest

from filterd.classify import evidence, odds
from filterd.classify.calibration import Calibration
from filterd.classify.layout import FACTS, HAM, SPAM, Totals
from filterd.classify.model import Model
from filterd.classify.standing import standing_of
from filterd.mail.excerpt import Excerpt

PASSED, FAILED = b"spf:pass dkim:pass dmarc:pass", b"spf:fail dkim:none dmarc:fail"


def mail(label, number, facts=b""):
    """Made-up words that the starter set lacks. Two thirds are common to both classes."""
    chance = random.Random(f"{label} {number}")
    kinds = chance.choices(("c", "c", "hs"[label]), k=40)
    words = (f"{kind}{int(3000 ** chance.random())}x" for kind in kinds)
    return Excerpt(text=" ".join(words).encode(), facts=facts)


def taught(lessons):
    model, last = Model(), [None, None]
    for excerpt, label in lessons:
        model.learn(excerpt, label, last[1 - label])
        last[label] = excerpt
    return model


def mixed(ham, spam, facts=(b"", b"")):
    lessons = [(mail(k, n, facts[k]), k) for k in (HAM, SPAM) for n in range((ham, spam)[k])]
    return random.Random(0).sample(lessons, len(lessons))


def called_spam(model, label):
    scores = (model.score(mail(label, -n), "ensemble").log_odds for n in range(1, 101))
    return sum(odds.probability(score) >= 0.95 for score in scores)


@pytest.mark.parametrize(("ham", "spam"), [(200, 200), (40, 400), (400, 40)])
def test_the_threshold_parts_the_classes_at_any_mix(ham, spam):
    model = taught(mixed(ham, spam))
    assert called_spam(model, HAM) == 0
    assert called_spam(model, SPAM) >= 35


@pytest.mark.parametrize("ham", [0, 1, 5])
def test_spam_lessons_with_next_to_no_ham_do_not_condemn_ham(ham):
    assert called_spam(taught(mixed(ham, 400)), HAM) == 0


def after(totals):
    calibration = Calibration()
    for number, total in enumerate(totals):
        calibration = calibration.after(total, HAM, calibration.line(Totals(number, number)))
        calibration = calibration.after(12, SPAM, calibration.line(Totals(number + 1, number)))
    return calibration


def test_ham_that_comes_close_to_spam_raises_the_threshold():
    easy, hard = (after([high, -6, -6, -6, -6] * 40).line(Totals(200, 200)) for high in (-6, 4))
    assert hard.log_odds(5) < easy.log_odds(5) - 0.3


def test_confidence_is_earned_by_ham_lessons_lost_by_mistakes_and_earned_again():
    def stage(totals, spam=10):
        lessons = Totals(len(totals), spam)
        return standing_of("ensemble", lessons, *after(totals).record(lessons)).stage

    assert [stage([-6] * count) for count in (59, 60)] == ["learning", "trained"]
    assert [stage([-6] * 200, spam) for spam in (0, 9)] == ["starter set", "learning"]
    mistaken = [-6] * 200 + [20] * 8
    assert (stage(mistaken[:-1]), stage(mistaken)) == ("trained", "learning")
    assert stage(mistaken + [-6] * 200) == "trained"


def pull_of(model, facts):
    return model.score(mail(HAM, -1, facts), "ensemble").margins[FACTS]


def test_facts_are_weighed_by_the_lessons():
    model = taught(mixed(30, 30, (PASSED, FAILED)))
    assert pull_of(model, PASSED) < -1 < pull_of(model, b"") < 1 < pull_of(model, FAILED)
    pieces = evidence.gather(model, mail(HAM, -1, FAILED), "ensemble").strongest()
    assert {text for place, text, pull in pieces if place == "check" and pull > 0.5} == {
        "spf:fail",
        "dkim:none",
        "dmarc:fail",
    }


def test_an_archive_without_facts_does_not_make_their_presence_a_class():
    reports = [(mail(SPAM, 1000 + n, PASSED), SPAM) for n in range(50)]
    assert pull_of(taught(mixed(100, 100) + reports), PASSED) == 0
    answered = [(mail(HAM, 1000 + n, PASSED), HAM) for n in range(3)]
    assert pull_of(taught(mixed(100, 100) + reports + answered), PASSED) == pytest.approx(0)
