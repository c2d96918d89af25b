"""The quick evidence that the history keeps, against the full account of every token."""

import pytest

from filterd.classify import evidence
from filterd.classify.layout import CLASSIFIERS, PHRASES, WORDS
from filterd.classify.model import Model
from filterd.classify.tokens import locate, name_slots
from filterd.mail.reading import read_excerpt
from tests.support.mail import SPAM, made_up, message


@pytest.fixture(scope="module")
def model():
    taught = Model()
    for number in range(60):
        label = ("ham", "spam")[number % 2]
        taught.learn(read_excerpt(made_up(label, number)), number % 2, None)
    return taught


@pytest.mark.parametrize("data", [SPAM, message("Größe, 发票 https://example.net/x"), b""])
def test_tokens_are_named_and_ranked_as_in_the_full_account(model, data):
    excerpt = read_excerpt(data)
    tokens, spans = locate(excerpt)
    slots, packed = tokens.slots[: tokens.bounds[PHRASES + 1]], excerpt.pack()
    named = {slot: text for slot, _, text in name_slots(excerpt, slots)}
    texts = {slot: packed[start:end] for slot, (start, end) in zip(slots, spans, strict=False)}
    # A pair that joins the subject to the text is in neither.
    assert named.items() >= {s: x for s, x in texts.items() if b"\xff" not in x}.items()

    learner = model.learner
    shares = learner.shares(tokens)[: tokens.bounds[WORDS + 1]]
    expected = sorted(filter(None, map(abs, shares)), reverse=True)[:5]
    found = learner.strongest(tokens, WORDS, 5)
    assert list(map(abs, found.values())) == pytest.approx(expected)


@pytest.mark.parametrize("classifier", CLASSIFIERS)
def test_each_classifier_gives_words_of_the_message(model, classifier):
    excerpt = read_excerpt(SPAM)
    clues = evidence.brief(model, excerpt, model.score(excerpt, classifier), classifier)
    words = {text: pull for place, text, pull in clues if place != "view" and text[0] != "("}
    assert sum(words.values()) > 0
    assert all(word.encode() in excerpt.pack() for word in words)
