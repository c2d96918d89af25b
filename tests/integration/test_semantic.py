"""The second opinion, with the real model. It is downloaded once, into Hugging Face's cache."""

import shutil
import subprocess
import time

import numpy as np
import pytest

from filterd.classify import odds, starter
from filterd.classify.layout import LABELS
from filterd.errors import FilterdError
from filterd.learning.opinion import is_in_doubt
from filterd.pipeline.scorer import SECOND_OPINION
from filterd.semantic import model_files, opinion_file, regression
from filterd.settings import Semantic
from filterd.store.files import OPINION_FILE
from tests.support.mail import mbox, message, values
from tests.support.site import FILTERD
from tests.support.smtp import send
from tests.support.system import eventually

MODEL = Semantic().model
# Lessons and probes share their topics, but few of their words.
TOPICS = {
    "ham": (
        "tomatoes beans carrots onions lettuce potatoes spinach radishes peas".split(),
        "The {} in my garden need watering and some compost before the harvest.",
        "Vegetables on the allotment are growing well, though weeds cover the soil ({}).",
    ),
    "spam": (
        "roulette poker blackjack slots baccarat bingo craps keno dice".split(),
        "Play {} at our casino and win the jackpot with a welcome bonus.",
        "Gamblers love wagering: place bets on card games for high stakes ({}).",
    ),
}


def lessons(label):
    words, text, _ = TOPICS[label]
    texts = [f"{text.format(word)} {n}" for word in words for n in range(4)]
    return mbox(message(text, "Hello", number=n) for n, text in enumerate(texts))


@pytest.fixture(scope="module")
def downloaded(tmp_path_factory):
    try:
        return model_files.fetch(MODEL, tmp_path_factory.mktemp("model"))
    except FilterdError as error:
        pytest.skip(str(error))


@pytest.fixture
def taught(site, downloaded):
    for label in LABELS:
        site.run("train", f"--{label}", "-", stdin=lessons(label))
    return site


def in_doubt(site, label):
    """Return mail on a class's topic, with enough of a pitch to leave the tokens in doubt."""
    pitch = b" ".join(x.text for x in starter.examples("spam")[:6]).decode().split()
    text = TOPICS[label][2] * 3
    mails = [message(f"{text} {' '.join(pitch[:n])}", "Hello") for n in range(len(pitch))]
    for data, row in zip(mails, site.json("score", "-", stdin=mbox(mails)), strict=True):
        if 2 < odds.log_odds(row["indicator"]) < 4:
            return data, row["indicator"]
    raise AssertionError("no mail is in doubt")


def enable(site):
    assert "Saved" in site.configure({"semantic.model": MODEL}).run("fetch-model")
    return site


def test_it_moves_doubtful_mail_by_its_meaning_and_explain_shows_its_share(taught):
    spam, before = in_doubt(taught, "spam")
    certain = message(TOPICS["ham"][1].format("beans"))
    unmoved = taught.score(certain)
    after = enable(taught).score(spam)["indicator"]
    assert after > before
    assert taught.score(certain) == unmoved
    (explained,) = taught.json("explain", "-", "--top", 1000, stdin=spam)
    (share,) = [clue["pull"] for clue in explained["evidence"] if clue["text"] == SECOND_OPINION]
    assert share == pytest.approx(odds.log_odds(after) - odds.log_odds(before))
    assert explained["indicator"] == after


def test_the_daemon_fits_it_and_agrees_with_the_commands(taught, sink):
    spam, before = in_doubt(taught, "spam")
    enable(taught).start()
    eventually((taught.state / OPINION_FILE).exists)
    send(taught.port, spam)
    (given,) = values(sink.deliveries[0].data, "X-Spam-Indicator")
    assert given == f"{taught.score(spam)['indicator']:.4f}" != f"{before:.4f}"


@pytest.mark.parametrize("fault", ["never fetched", "damaged"])
def test_without_a_usable_model_the_token_score_stands(taught, sink, fault):
    spam, before = in_doubt(taught, "spam")
    if fault == "damaged":
        enable(taught).score(spam)
        model_files.find(MODEL, taught.state).network.write_bytes(b"not a network")
    taught.configure({"semantic.model": MODEL})
    assert taught.score(spam)["indicator"] == before
    done = taught.attempt("check")
    assert (done.status, "semantic.model" in done.err) == (78, True)
    send(taught.start().port, spam)
    assert values(sink.deliveries[0].data, "X-Spam-Indicator") == [f"{before:.4f}"]
    eventually(lambda: taught.events("no-second-opinion"))
    assert not list(taught.state.glob("model-*")) or fault == "damaged"


def test_a_folder_serves_as_well_and_nothing_leaves_the_host(taught, downloaded, folder):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    spam, _ = in_doubt(taught, "spam")
    expected = enable(taught).score(spam)["indicator"]
    shutil.copy(downloaded.tokenizer, folder / "tokenizer.json")
    shutil.copy(downloaded.network, folder / "model.onnx")
    taught.configure({"semantic.model": str(folder)})
    trace = "strace", "-f", "-e", "trace=socket", "-o", folder / "trace"
    command = *trace, *FILTERD, "--config", taught.config, "score", "-"
    said = subprocess.run(command, input=spam, capture_output=True, check=True)
    assert said.stdout.startswith(f"{expected:.4f}".encode())
    assert "AF_INET" not in (folder / "trace").read_text()


def test_a_forgotten_lesson_leaves_no_vector(taught):
    def vectors():
        taught.score(message())
        stamp = model_files.find(MODEL, taught.state).stamp()
        return len(opinion_file.read(taught.state, stamp).keys)

    enable(taught)
    assert vectors() == 72
    taught.run("forget", "-", stdin=lessons("spam"))
    assert vectors() == 36


def test_a_fit_that_cannot_be_saved_is_not_repeated_at_once(taught, monkeypatch):
    attempts = []

    def write(*_):
        attempts.append(1)
        raise OSError("No space left on device")

    monkeypatch.setattr(opinion_file, "write", write)
    monkeypatch.setattr(time, "monotonic", lambda: 1.0)
    with enable(taught).learning() as learning:
        for _ in range(3):
            learning.opinion.update()
    assert attempts == [1]


def test_it_earns_no_weight_where_vectors_say_nothing_of_the_labels():
    chance = np.random.default_rng(0)
    is_spam = np.arange(200) % 2 == 1
    noise = chance.normal(size=(200, 16))
    weights = [
        regression.fit((x / np.linalg.norm(x, axis=1)[:, None]).astype("f"), is_spam).weight
        for x in (noise, noise + 2 * is_spam[:, None] - 1)
    ]
    assert weights[0] == 0
    assert weights[1] > 0.7


def test_only_close_calls_are_in_doubt():
    assert [is_in_doubt(odds.log_odds(x)) for x in (0.3, 0.95, 0.99)] == [False, True, False]
