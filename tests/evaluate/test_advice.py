"""What `eval` suggests is accepted, and does what it said."""

import random
import re
import tomllib

import pytest

from filterd.classify import odds
from filterd.classify.layout import LABELS
from filterd.classify.standing import Standing
from filterd.evaluate.evaluation import Evaluation, Result
from filterd.evaluate.summary import summarize, total
from filterd.evaluate.thresholds import advise
from filterd.learning.lesson import Lesson
from filterd.settings import Proxy, Settings, Thresholds
from tests.support.mail import made_up, message

BEFORE_QUEUE = Settings(proxy=Proxy(placement="before-queue"))


def blurred(label, number):
    """A message with a random share of the other class's words, so that scores overlap."""
    chance = random.Random(f"{label}{number}")
    own, other = (
        made_up(k, number).partition(b"\r\n\r\n")[2].decode().split()
        for k in (label, LABELS[label == "ham"])
    )
    cut = chance.randrange(28)
    return message(" ".join(other[:cut] + own[cut:]), "Hello", number=number)


def write_index(folder, labels):
    for number, label in enumerate(labels):
        (folder / str(number)).write_bytes(blurred(label, number))
    (folder / "index").write_text("".join(f"{k} {n}\n" for n, k in enumerate(labels)))
    return folder / "index"


def mixed(ham, spam):
    return random.Random(0).sample(LABELS, ham + spam, counts=(ham, spam))


@pytest.mark.parametrize(
    ("ham", "spam", "options", "names"),
    [
        (270, 770, (), "unsure spam"),
        (270, 770, ("--ham-loss", "2"), "unsure spam"),
        (12, 9, (), "unsure spam"),
        pytest.param(4100, 900, (), "unsure spam quarantine reject", marks=pytest.mark.slow),
    ],
)
def test_the_suggestion_gives_the_figures_that_it_promised(site, folder, ham, spam, options, names):
    command = "eval", write_index(folder, mixed(ham, spam)), *options
    site.configure({"proxy.placement": "before-queue"})
    said = site.run(*command)
    section = re.search(r"  \[thresholds\]\n(  .*\n)+", said)[0]
    assert list(tomllib.loads(section)["thresholds"]) == names.split()
    assert not re.search(r"\.\d{6}", section)
    assert ("too few to show a loss" in said) == (ham < 1000 and not options)

    site.config.write_text(site.config.read_text() + section)
    assert "OK" in site.run("check")
    again = site.run(*command)
    promised = re.search(r"At the suggested thresholds:\n(.*\n.*\n)", said)[1]
    assert re.search(r"At the configured thresholds.*\n(.*\n.*\n)", again)[1] == promised
    assert section in again
    lost = float(re.search(r"ham: .* spam \d+ \((.*?)%", promised)[1])
    assert lost <= (2 if options else 0.1)


@pytest.fixture(scope="module")
def scored():
    """Makes results of a filter that was taught plenty, with any indicators."""
    evaluation = Evaluation(Settings())
    lessons = [Lesson.of(k, made_up(k, n), "test") for n in range(400) for k in LABELS]
    content = evaluation.run(lessons)[-1].content

    def results(label, indicators):
        scores = map(odds.log_odds, indicators)
        return [
            Result(label, "", "", x, "unsure", "deliver", content._replace(log_odds=x))
            for x in scores
        ]

    return results


@pytest.mark.parametrize(
    ("ham", "expected"),
    [
        ([0.1] * 998, (0.95, None, None)),
        ([0.1] * 997 + [0.975], (0.98, None, None)),
        ([0.1] * 997 + [0.99995], (0.95, None, None)),
        ([0.1] * 999 + [0.72], (0.75, 0.99, None)),
        ([0.1] * 2997 + [0.62, 0.72, 0.82], (0.65, 0.99, 0.999)),
        ([0.1] * 2999 + [0.99925], (0.5, 0.9993, 0.9994)),
        ([0.1] * 2999 + [0.9999999], (0.5, None, None)),
    ],
    ids=range(7),
)
def test_thresholds_go_only_as_far_as_the_ham_supports(scored, ham, expected):
    results = scored("ham", ham) + scored("spam", [0.22, 0.42] + [0.9999] * 198)
    assert advise(results, 0.1, BEFORE_QUEUE).thresholds == Thresholds(0.4, *expected)


def test_reject_is_not_suggested_where_it_would_bounce(scored):
    advice = advise(scored("ham", [0.1] * 3000) + scored("spam", [0.9999] * 100), 0.1, Settings())
    assert (advice.thresholds.quarantine, advice.thresholds.reject) == (0.99, None)
    assert "no ham reached 0.999, but thresholds.reject needs proxy.placement" in advice.notes[0]


def test_an_action_that_is_held_back_counts_as_taken(scored):
    (early,) = scored("ham", [0.5])
    early = early._replace(
        content=early.content._replace(log_odds=40, standing=Standing("learning"))
    )
    results = [early, *scored("ham", [0.1] * 3000), *scored("spam", [0.9999] * 100)]
    assert advise(results, 0.1, BEFORE_QUEUE).thresholds.quarantine is None


@pytest.mark.parametrize(
    ("labels", "warm_up"),
    [
        (list(LABELS) * 3000, 1000),
        (list(LABELS) * 200, 100),
        (["spam"] * 2000 + list(LABELS) * 1000, 2199),
        (["spam"] * 500 + list(LABELS) * 40, 519),
        (["ham"] * 100 + ["spam"] * 100, 0),
    ],
    ids=range(5),
)
def test_the_warm_up_lasts_until_both_classes_are_known(scored, labels, warm_up):
    one = {"ham": scored("ham", [0.1])[0], "spam": scored("spam", [0.99])[0]}
    summary = summarize([one[label] for label in labels], 0.1, Settings())
    assert summary.warm_up == warm_up
    assert [total(summary.outcomes[k]) for k in LABELS] == [
        labels[warm_up:].count(k) for k in LABELS
    ]
    assert any("one class ends" in text for text in summary.warnings) == (not warm_up)


def test_the_charts_cover_the_messages_of_the_figures(site, folder):
    site.configure({"thresholds.quarantine": 0.9999})
    (summary,) = site.json("eval", write_index(folder, mixed(80, 120)), "--report", folder / "r")
    configured, suggested, *_ = (folder / "r").read_text().split("<figure")[1:]
    for chart, key in ((configured, "configured"), (suggested, "suggested")):
        for label in LABELS:
            drawn = re.findall(rf": (\d+) {label}</title>", chart)
            assert sum(map(int, drawn)) == total(summary["outcomes"][label])
        marks = [float(x) for x in re.findall(r'<line class="mark" x1="(.*?)%', chart)]
        log_odds = [odds.log_odds(value) for value in summary[key].values()]
        assert marks == pytest.approx([50 + x * 50 / 13 for x in log_odds], abs=0.01)
    assert "so remove yours" in summary["notes"][0]


def test_a_failed_run_leaves_old_files_alone_and_makes_no_new_ones(site, folder):
    out = folder / "out"
    out.mkdir()
    (out / "report").write_text("old")
    (out / "report").chmod(0o640)
    outputs = "--report", out / "report", "--scores", out / "scores"
    index = write_index(folder, ["ham"] * 3)
    for argv in ((index,), (folder / "missing",), (index, "--scores", out / "no" / "s")):
        assert site.attempt("eval", *outputs, *argv).status
        assert {path.name: path.read_text() for path in out.iterdir()} == {"report": "old"}
    index = write_index(folder, mixed(3, 3))
    assert "named twice" in site.attempt("eval", index, "--scores", index).err
    site.run("eval", index, *outputs)
    assert "ROC curve" in (out / "report").read_text()
    assert (out / "report").stat().st_mode & 0o777 == 0o640
    assert len((out / "scores").read_text().splitlines()) == 6
