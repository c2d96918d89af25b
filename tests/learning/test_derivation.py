"""New lessons are used while the table is derived afresh, and leave no mark on the final table."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from filterd import api
from filterd.classify.terms import read_terms
from filterd.errors import UnavailableError
from filterd.learning import trainer
from filterd.learning.lesson import Lesson
from filterd.learning.upkeep import TableUpkeep
from tests.support.mail import made_up, write_mbox
from tests.support.system import eventually
from tests.support.tables import table_of

EACH = 300  # of each class: together too many to derive on the spot
NEW = made_up("ham", 9000)  # only a lesson makes it spam


@pytest.fixture
def large(stored, folder):
    return train_in_bulk(stored, folder, range(EACH))


def train_in_bulk(site, folder, numbers):
    site.run(
        "train", *(x for k in ("ham", "spam") for x in (f"--{k}", mailbox(folder, k, numbers)))
    )
    return site


def mailbox(folder, label, numbers):
    return write_mbox(folder / label, label, numbers)


def lessons(label, numbers):
    return [Lesson.read(label, made_up(label, number), "test") for number in numbers]


def derived_from_nothing(site):
    (site.state / "tokens.db").unlink()
    site.score(NEW)
    return table_of(site)


def is_spam(model):
    return model.score(Lesson.read("spam", NEW, "test").excerpt, "ensemble").log_odds > 0


def teach_new(learning):
    assert learning.teach(Lesson.read("spam", NEW, "test")) == "learned"


@contextmanager
def halted_derivation(site, *, afresh=False):
    """Derive the table as another command would, but stop half way until the block ends."""
    halted, go_on = threading.Event(), threading.Event()

    def progress(steps):
        for step in steps:
            if step == len(steps) // 2:
                halted.set()
                go_on.wait()
            yield step

    def derive():
        with site.learning() as learning:
            learning.table.derive(progress, afresh=afresh)

    with ThreadPoolExecutor(1) as pool:
        derivation = pool.submit(derive)
        try:
            assert halted.wait(60)
            yield
        finally:
            go_on.set()
        derivation.result()


def forget(learning):
    assert learning.forget([made_up("ham", 3)]) == (1, 1)


def add_import(learning):
    learning.add_import(read_terms(".MSG_COUNT 50 50\nviagra 40 0\n", None, None), "test")


def reshuffle(learning):
    list(learning.teach_in_bulk(lessons("spam", range(1000, 1200))))


def pass_keep(learning):
    learning.table.keep = EACH - 30
    learning.teach(*lessons("ham", [1000]))
    assert learning.table.add_new_lessons() is None


@pytest.mark.parametrize("cause", [forget, add_import, reshuffle, pass_keep, None])
def test_a_lesson_is_used_during_a_derivation(large, cause):
    with large.learning() as learning:
        if cause:
            cause(learning)
        with halted_derivation(large, afresh=not cause):
            assert not is_spam(learning.table.latest(provisional=True))
            teach_new(learning)
            assert is_spam(learning.table.latest(provisional=True))
        assert is_spam(learning.table.current())
        assert not learning.table.is_behind()
    assert table_of(large) == derived_from_nothing(large)


def test_whole_mailboxes_wait_for_the_derivation_but_hold_up_no_other_lesson(large):
    with large.learning() as learning:
        list(learning.teach_in_bulk(lessons("spam", range(1000, 1600))))
        teach_new(learning)
        assert learning.table.add_new_lessons() is None
        assert is_spam(learning.table.current())
        assert learning.table.current().lessons == (EACH, EACH + 1)
        assert learning.table.latest().lessons == (EACH, EACH + 601)


def test_lessons_that_are_removed_during_a_derivation_are_gone_after_the_next(large):
    with large.learning() as learning:
        forget(learning)
        with halted_derivation(large):
            teach_new(learning)
            assert is_spam(learning.table.latest(provisional=True))
            learning.forget([NEW])
        assert not is_spam(learning.table.latest())
    assert table_of(large) == derived_from_nothing(large)


def test_a_killed_derivation_leaves_a_table_that_the_next_command_finishes(large):
    code = (
        "import sys; from filterd import api\n"
        "def halt(steps): print(flush=True); sys.stdin.read()\n"
        "api.Filter(config=sys.argv[1])._learning.table.derive(halt)"
    )
    with large.learning() as learning:
        forget(learning)
        argv, pipe = [sys.executable, "-c", code, large.config], subprocess.PIPE
        with subprocess.Popen(argv, stdin=pipe, stdout=pipe) as process:
            assert process.stdout.readline()
            teach_new(learning)
            learning.table.latest(provisional=True)
            process.kill()
        assert is_spam(learning.table.current())
        assert learning.table.is_behind()
        assert learning.table.latest(provisional=True).lessons == (EACH - 1, EACH + 1)
    assert table_of(large) == derived_from_nothing(large)


def test_a_daemon_derives_aside_and_commands_leave_that_to_it(large, monkeypatch):
    go_on = threading.Event()
    monkeypatch.setattr("filterd.learning.upkeep._taking_turns", lambda x: go_on.wait(60) and x)
    with large.store() as store, large.learning() as daemon, large.learning() as command:
        upkeep = TableUpkeep(daemon.table, store.lessons, large.state)
        upkeep.update("ensemble")
        forget(command)
        assert command.table.latest(provisional=True).lessons == (EACH, EACH)
        upkeep.update("ensemble")
        teach_new(command)
        upkeep.update("ensemble")
        assert is_spam(daemon.table.current())
        go_on.set()
        command.table.want_final()
        assert command.table.latest(provisional=True).lessons == (EACH - 1, EACH + 1)
    assert table_of(large) == derived_from_nothing(large)


def test_a_derivation_that_fails_is_reported_and_not_repeated_at_once(large, monkeypatch):
    attempts, said = [], []

    def broken(*_):
        attempts.append(1)
        raise MemoryError("no room")

    with large.store() as store, large.learning() as learning:
        upkeep = TableUpkeep(learning.table, store.lessons, large.state)
        forget(learning)
        monkeypatch.setattr(trainer.Trainer, "advance", broken)
        monkeypatch.setattr("filterd.learning.upkeep._FIRST_RETRY_WAIT", 300)

        def has_failed_often():
            try:
                upkeep.update("ensemble")
            except (MemoryError, UnavailableError) as error:
                said.append(str(error))
            return len(said) == 5

        eventually(has_failed_often)
    assert (len(attempts), set(said)) == (1, {"no room"})


def test_commands_score_and_teach_during_a_derivation(large):
    with large.learning() as learning:
        forget(learning)
    with halted_derivation(large):
        assert large.score(NEW)["indicator"] < 0.5
        large.run("train", "--spam", "-", stdin=NEW)
        assert large.score(NEW)["indicator"] > 0.5
        assert large.json("explain", "-", stdin=NEW)[0]["indicator"] > 0.5
        large.run("train", "--user", "a@example.org", "--ham", "-", stdin=made_up("ham", 9001))


def test_a_program_sees_its_own_changes_in_full_beside_a_daemon(large):
    with (
        large.learning() as daemon,
        daemon.table.claim_derivations(),
        api.Filter(config=large.config) as program,
    ):
        program.train(spam=[NEW, *(made_up("spam", 1000 + n) for n in range(600))])
        assert program.score(NEW).indicator > 0.5
        program.forget(NEW)
        assert program.score(NEW).indicator < 0.5
