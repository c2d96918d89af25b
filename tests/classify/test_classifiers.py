import math
import zlib

import numpy as np
import pytest
from scipy import stats

from filterd.classify import evidence, measures, naive_bayes, odds, robinson, starter
from filterd.classify.layout import CLASSIFIERS, TOKENIZER_VERSION, Totals
from filterd.classify.layout import SPAM as SPAM_COLUMN
from filterd.classify.model import Model, Taught
from filterd.classify.table import Table
from filterd.classify.terms import Term, TermCounts
from filterd.classify.tokens import tokenize
from filterd.mail.excerpt import Excerpt
from filterd.mail.reading import read_excerpt
from tests.support.mail import HAM, SPAM, message


def test_robinsons_worked_example():
    f = robinson.probabilities([5.0, 6.0, 2.0, 1.0], [1.0, 2.0, 1.0, 5.0], 10.0, 10.0, 1.0)
    assert f == pytest.approx([0.214286, 0.277778, 0.375, 0.785714], abs=1e-6)
    assert odds.probability(robinson.combine(f)) == pytest.approx(0.342027, abs=1e-6)


@pytest.mark.parametrize("k", [1, 2, 4, 50, 3000, 20_000])
@pytest.mark.parametrize("ratio", [0.01, 0.5, 0.9, 0.99, 1, 1.01, 1.1, 3])
def test_chi_square_agrees_with_scipy(k, ratio):
    x = 2 * k * ratio
    for ours, theirs in zip(
        robinson.log_chi_square(x, k), (stats.chi2.sf, stats.chi2.cdf), strict=True
    ):
        assert math.isfinite(ours)
        assert math.exp(ours) == pytest.approx(theirs(x, 2 * k), rel=1e-8, abs=1e-300)


def test_thousands_of_tokens_neither_underflow_nor_tie():
    more, fewer = (robinson.combine([0.99] * n) for n in (5000, 4000))
    assert math.inf > more > fewer > 100
    assert robinson.combine([0.01] * 5000) == pytest.approx(-more)


def test_unseen_tokens_and_empty_classes_are_neutral():
    assert robinson.probabilities([0.0], [0.0], 0.0, 0.0, 1.0) == [0.5]
    assert robinson.combine([0.5]) == 0


def test_naive_bayes_counts_an_unseen_word_against_its_class():
    pulls = naive_bayes.pulls([0.0, 5.0, 0.0], [2.0, 1.0, 0.0], 10, 10)
    assert pulls == pytest.approx([math.log(0.2 / 0.0001), math.log(0.2), 0])


@pytest.mark.parametrize("classifier", CLASSIFIERS)
def test_each_classifier_ranks_mail_that_it_has_not_seen(classifier):
    """Each example is written on its own, so the two halves share only ordinary words."""
    examples = starter.shuffled()
    model, scores = Model((Table.empty(), Taught())), ([], [])
    for excerpt, label in examples[::2]:
        model.learn(excerpt, label, None)
    for excerpt, label in examples[1::2]:
        scores[label].append(model.score(excerpt, classifier).log_odds)
    assert measures.roc_error(*map(np.array, scores)) < 10  # chance gives 50


def test_tokens_change_only_with_the_tokenizer_version():
    """If this fails, raise TOKENIZER_VERSION, or old tables would be read with the new slots."""
    text = "Größe 5€ 特別 Скидка 😀 it's a-b " * 30
    sections = ("Hi there", text, "from: A <a1@b.example>", "received: x", "list-id: y", "a:b c:d")
    excerpt = Excerpt(*(section.encode() for section in (*sections, "<p class=x>")))
    model = Model()
    model.learn(excerpt, SPAM_COLUMN, excerpt._replace(text=b"other words"))
    pinned = zlib.crc32(tokenize(excerpt).slots), zlib.crc32(model.table.rows)
    assert (TOKENIZER_VERSION, *pinned) == (4, 547692299, 702830870)


def test_evidence_adds_up_to_the_score(trained):
    with trained.learning() as learning:
        model = learning.table.catch_up()
    for data in (HAM, SPAM, message("特別な ご案内 café", subject=""), b""):
        excerpt = read_excerpt(data)
        pieces = evidence.gather(model, excerpt, "ensemble").pieces
        score = model.score(excerpt, "ensemble").log_odds
        assert sum(piece.pull for piece in pieces) == pytest.approx(score, abs=1e-4)


def test_roc_error_counts_ties_as_half():
    assert measures.roc_error(np.array([0.0, 1]), np.array([1.0, 2])) == 12.5
    random = np.random.default_rng(1)
    ham, spam = random.normal(0, 1, 400).round(1), random.normal(2, 1, 300).round(1)
    expected = 100 * stats.mannwhitneyu(ham, spam).statistic / (400 * 300)
    assert measures.roc_error(ham, spam) == pytest.approx(expected)
    low, high = measures.roc_error_interval(ham, spam)
    assert expected / 2 < low < expected < high < expected * 2


def test_spam_missed_at_a_rate_of_lost_ham():
    ham, spam = np.arange(1000.0), np.array([989.0, 989.5, 998.0, 998.5])
    assert measures.spam_missed(ham, spam, 1) == 25
    assert measures.spam_missed(ham, spam, 0.1) == 75


def test_an_imported_word_counts_however_its_accents_are_written():
    scores = []
    for word in ("caf\u00e9", "cafe\u0301", "other"):
        model = Model()
        model.add_imports([TermCounts(Totals(50, 50), [Term(word, False, 0, 40)])])
        scores.append(model.score(Excerpt(text="café".encode()), "robinson").log_odds)
    assert scores[0] == scores[1] > scores[2]
