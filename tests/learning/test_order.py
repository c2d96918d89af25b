"""The table is a function of the lessons, however they arrived."""

from hypothesis import given, settings
from hypothesis import strategies as st

from filterd.learning import order
from filterd.learning.learning import Learning
from filterd.learning.lesson import Lesson
from filterd.learning.trainer import Trainer
from filterd.settings import Settings
from filterd.store.database import Database
from filterd.store.engines import Sqlite
from filterd.store.lessons import Lessons
from tests.support.mail import made_up
from tests.support.tables import contents

_NUMBERS = st.lists(st.integers(0, 15), min_size=1, max_size=6)


@settings(max_examples=12)
@given(
    st.lists(
        st.tuples(st.sampled_from(["ham", "ham", "spam", "spam", "forget"]), _NUMBERS),
        min_size=4,
        max_size=12,
    )
)
def test_any_history_rebuilds_to_the_same_table(monkeypatch, history):
    # Every limit is lowered to where these histories pass it.
    monkeypatch.setattr(order, "_SHUFFLE_AT_LEAST", 3)
    monkeypatch.setattr(order, "_LONG_RUN", 2)
    monkeypatch.setattr(order, "_RECENT", 3)
    monkeypatch.setattr("filterd.learning.learning.AT_ONCE", 2)
    monkeypatch.setattr("filterd.store.lessons.AT_ONCE", 2)
    monkeypatch.setattr("filterd.learning.trainer._FETCHED_AT_ONCE", 3)

    def same(one, other):
        return one.model.lessons == other.model.lessons and contents(one.model) == contents(
            other.model
        )

    def lesson(label, number):
        return Lesson.read(label, made_up("ham", number), "test")

    lessons = Lessons(Database(Sqlite(None)))
    learning = Learning(Settings(), lessons)
    follower = Trainer(lessons)
    snapshot, standing = follower.advance(None), {}
    for command, (label, numbers) in enumerate(history):
        if label == "forget":
            learning.forget(made_up("ham", number) for number in numbers)
        else:
            list(learning.teach_all(lesson(label, number) for number in numbers))
        for number in numbers:
            if standing.get(number, [None])[0] != label:
                standing.pop(number, None)
                standing |= {} if label == "forget" else {number: (label, command)}
        snapshot = (follower if command % 3 else Trainer(lessons)).advance(snapshot)
    assert same(snapshot, Trainer(lessons).advance(None))

    # After `rebuild`, it is the table of a store that was taught only what still stands.
    lessons.compact(keep=99)
    clean = Lessons(Database(Sqlite(None)))
    for command in range(len(history)):
        kept = (lesson(k, n) for n, (k, when) in standing.items() if when == command)
        list(Learning(Settings(), clean).teach_all(kept))
    assert same(follower.advance(snapshot), Trainer(clean).advance(None))


def test_lessons_are_planned_once_though_another_process_learns_some(monkeypatch):
    planned, add = [], order.TrainingOrder.add
    lessons = Lessons(Database(Sqlite(None)))
    learning, trainers = Learning(Settings(), lessons), (Trainer(lessons), Trainer(lessons))
    monkeypatch.setattr(order.TrainingOrder, "add", lambda *a: planned.append(a[1]) or add(*a))
    snapshot = None
    for number in range(20):
        learning.teach(Lesson.read("ham", made_up("ham", number), "test"))
        snapshot = trainers[number % 2].advance(snapshot)
    assert len(planned) == 19 + 20
