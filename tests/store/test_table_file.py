"""A lesson is published by appending to the token table's file."""

import os

import pytest

from filterd.classify.layout import HAM, SPAM
from filterd.classify.model import Model
from filterd.classify.tokens import tokenize
from filterd.learning.lesson import Lesson
from filterd.mail.reading import read_excerpt
from filterd.store import table_file
from filterd.store.table_file import TableFile
from tests.support.mail import made_up
from tests.support.tables import table_of

UNSEEN = [read_excerpt(made_up(label, 9000)) for label in ("ham", "spam")]


def teach(learning, *numbers):
    for number in numbers:
        label = ("ham", "spam")[number % 2]
        learning.teach(Lesson.read(label, made_up(label, 5000 + number), "test"))
        learning.table.catch_up()


def scores(model):
    return [model.score(x, name).log_odds for x in UNSEEN for name in ("ensemble", "robinson")]


def derived_afresh(site):
    (site.state / "tokens.db").unlink()
    with site.learning() as learning:
        model = learning.table.catch_up()
    return table_of(site), scores(model)


def test_lessons_are_appended_and_readers_score_as_if_the_table_were_whole(trained):
    path = trained.state / "tokens.db"
    before = path.stat()
    with trained.learning() as writer, trained.learning() as reader:
        first = reader.table.current()
        first_scores = scores(first)
        for number in range(5):
            teach(writer, number)
            assert sum(reader.table.current().lessons) == sum(first.lessons) + number + 1
        appended = table_of(trained), scores(reader.table.current())
    assert path.stat().st_ino == before.st_ino
    assert 0 < path.stat().st_size - before.st_size < 5 * 100_000
    assert scores(first) == first_scores != appended[1]
    assert appended == derived_afresh(trained)


def test_the_file_is_replaced_once_the_records_are_large(trained, monkeypatch):
    monkeypatch.setattr(table_file, "_MOST_APPENDED", 100_000)
    path = trained.state / "tokens.db"
    whole, sizes = path.stat().st_size, []
    with trained.learning() as learning:
        for number in range(12):
            teach(learning, number)
            sizes.append(path.stat().st_size - whole)
    assert 0 in sizes
    assert 0 < max(sizes) < 110_000
    assert table_of(trained) == derived_afresh(trained)[0]


def cut(path):
    os.truncate(path, path.stat().st_size - 100)


def scribble(path):
    with path.open("r+b") as file:
        file.seek(-100, os.SEEK_END)
        file.write(b"\xff" * 100)


@pytest.mark.parametrize("harm", [cut, scribble])
def test_a_damaged_record_costs_only_its_lesson_which_is_learned_again(trained, harm):
    with trained.learning() as learning:
        teach(learning, 0)
        good = table_of(trained)
        teach(learning, 1)
        harm(trained.state / "tokens.db")
        assert table_of(trained) == good
        teach(learning, 2, 3)
    assert table_of(trained) == derived_afresh(trained)[0]


def test_a_forgotten_lesson_leaves_nothing_in_the_file(trained):
    path = trained.state / "tokens.db"
    with trained.learning() as learning:
        teach(learning, 0)
        learning.forget([made_up("ham", 5000)])
        learning.table.catch_up()
    forgotten = path.read_bytes()
    derived_afresh(trained)
    assert path.read_bytes() == forgotten


def test_a_shared_table_refuses_to_learn(trained):
    with trained.learning() as learning:
        teach(learning, 0)
    with pytest.raises(TypeError, match="only a copy"):
        TableFile(trained.state / "tokens.db").snapshot.model.learn(UNSEEN[0], HAM, None)


def test_counts_and_weights_stop_at_the_ends_of_their_ranges():
    model, tokens = Model(), tokenize(UNSEEN[0])
    slot, most = tokens.slots[0], (1 << 20) - 1
    model.table.rows[slot] = most
    model.learner.count(tokens, HAM, 1)
    model.learner.count(tokens, SPAM, -1)
    assert model.table.rows[slot] == most
    for sign, steps in ((1, (1 << 23) - 1), (-1, 1 - (1 << 23))):
        model.table.rows[slot], model.table.certainties[slot] = 5, 0
        model.learner.update(tokens, sign, 1e8)
        assert model.table.rows[slot] == steps << 40 | 5
