"""No padding drowns a pitch, and teaching ham still corrects the score."""

import pytest

from filterd.classify import evidence, starter
from filterd.classify.layout import HAM, LABELS
from filterd.classify.model import Model
from filterd.mail.reading import read_excerpt

SAMPLES = [starter.examples(label)[:40] for label in LABELS]
FILLER, PITCH = (" ".join(x.text.decode() for x in own) for own in SAMPLES)
PITCH = PITCH[:900]


@pytest.fixture
def model():
    model = Model()
    for pair in zip(*SAMPLES, strict=True):
        for label, excerpt in enumerate(pair):
            model.learn(excerpt, label, None)
    return model


def page(html):
    return read_excerpt(f"Content-Type: text/html\n\n{html}".encode())


@pytest.mark.parametrize(
    "html",
    [
        f"{FILLER}{PITCH}{FILLER}",
        f"{FILLER * 3}{PITCH}{FILLER}",
        f"<p style='--a:none;display:var(--a)'>{FILLER}</p>{PITCH}",
        f"{FILLER}<p hidden>{FILLER * 50}</p>x<p hidden>{PITCH}</p>",
        f"{FILLER}<!--[if mso]><p>{PITCH}</p><![endif]-->",
    ],
    ids=["between", "far down", "hidden unseen", "hidden beside filler", "for Outlook"],
)
def test_the_pitch_speaks_for_the_message(model, html):
    excerpt = page(html)
    score = model.score(excerpt, "ensemble")
    assert score.log_odds > 3
    assert PITCH[100:800].encode() in score.stretch.text
    pieces = evidence.gather(model, excerpt, "ensemble").pieces
    assert sum(piece.pull for piece in pieces) == pytest.approx(score.log_odds, abs=1e-4)


def test_filler_alone_is_ham(model):
    assert model.score(page(FILLER), "ensemble").log_odds < -2


def test_teaching_ham_overrules_the_stretch(model):
    excerpt = page(f"{FILLER}{PITCH}")
    model.learn(excerpt, HAM, None)
    assert model.score(excerpt, "ensemble").log_odds < -2
