"""Users' reports: who taught what, their limits, and undoing them. Also run on PostgreSQL."""

import random
import time

import pytest

from filterd import period
from filterd.errors import InputError
from filterd.learning import reports
from filterd.learning.allowance import CORRECTIONS, DAYS
from filterd.learning.lesson import Lesson
from tests.learning.test_training import scores
from tests.support.mail import HAM, SPAM, body_of, made_up, mbox, message

pytestmark = pytest.mark.slow

EVE, BOB = "eve@example.org", "bob@example.org"
OTHER = {"ham": "spam", "spam": "ham"}


def report(site, user, label, messages):
    return site.run("train", "--user", user, f"--{label}", "-", stdin=mbox(messages))


def mail(label, start, count):
    return [made_up(label, number) for number in range(start, start + count)]


def states(site, user):
    return [row["state"] for row in site.json("lessons", "--user", user)]


def wave(start, count):
    words = body_of(HAM).decode().split()
    return [
        message(" ".join(w for w in words if random.Random(f"{n}{w}").random() < 0.9), number=n)
        for n in range(start, start + count)
    ]


def go_back(site, days):
    with site.store() as store:
        store.database.run("UPDATE lessons SET taught = taught - ?", days * 86400)


def test_a_lesson_shows_its_user_time_subject_and_way(stored):
    stored.run("train", "--ham", "-", stdin=HAM)
    report(stored, "Eve@Example.org", "spam", [message(subject="Win \x1b[2J big")])
    new, old = stored.json("lessons")
    assert (new["user"], new["label"], new["way"], old["user"]) == (EVE, "spam", "train", "")
    assert period.since(new["time"]) == pytest.approx(time.time(), abs=600)
    (line,) = stored.run("lessons", "--user", EVE.upper(), "--since", "1h").splitlines()
    assert EVE in line
    assert "Win" in line
    assert "\x1b" not in line


@pytest.mark.parametrize(
    ("label", "start", "at_once"),
    [("ham", 1000, 60), ("ham", 0, 3), ("spam", 1000, 3), ("spam", 0, 60)],
)
def test_wrong_reports_wait_and_leave_every_score_as_it_was(shared, label, start, at_once):
    """From 0, the mail is what the administrator taught."""
    before = scores(shared)
    for first in range(start, start + 60, at_once):
        report(shared, EVE, OTHER[label], mail(label, first, at_once))
    assert states(shared, EVE) == ["waiting"] * 60
    assert scores(shared) == before
    assert shared.json("status")[0]["waiting"] == {"reports": 60, "users": {EVE: 60}}
    assert f"60 reports from {EVE}" in shared.run("status")
    shared.run("rebuild")
    assert scores(shared) == before


def test_going_slowly_gains_nothing_and_waiting_reports_expire(shared):
    for number in range(25):
        report(shared, EVE, "spam", mail("ham", 1000 + number, 1))
        go_back(shared, 2)
    assert set(states(shared, EVE)) == {"waiting"}
    go_back(shared, DAYS)
    with shared.learning() as learning:
        learning.expire_waiting()
    assert states(shared, EVE) == []


def test_ordinary_ham_is_never_held_up_and_buys_nothing(shared):
    report(shared, EVE, "ham", mail("ham", 1000, 300))
    go_back(shared, 2)
    report(shared, EVE, "ham", mail("spam", 1000, 30))
    go_back(shared, 0.1)
    report(shared, EVE, "ham", mail("ham", 2000, 5))
    assert states(shared, EVE) == ["learned"] * 5 + ["waiting"] * 30 + ["learned"] * 300


def test_a_change_of_mind_is_no_way_round_the_allowance(shared):
    report(shared, EVE, "spam", mail("spam", 1000, 30))
    report(shared, EVE, "ham", mail("spam", 1000, 30))
    assert shared.lessons() == {"ham": 120, "spam": 150}


def test_moving_mail_back_withdraws_its_waiting_report(shared):
    report(shared, EVE, "spam", mail("ham", 1000, 30))
    report(shared, EVE, "ham", mail("ham", 1000, 30))
    assert states(shared, EVE) == ["learned"] * 30
    assert shared.lessons() == {"ham": 150, "spam": 120}


@pytest.mark.parametrize("at_once", [1, 30])
def test_a_wave_that_scores_as_confident_ham_is_learned(shared, at_once):
    assert shared.score(wave(99, 1)[0])["indicator"] < 0.05
    for first in range(0, 30, at_once):
        report(shared, EVE, "spam", wave(5000 + first, at_once))
    assert states(shared, EVE) == ["learned"] * 30
    assert shared.score(wave(99, 1)[0])["verdict"] == "spam"


def test_a_table_that_misjudges_known_mail_vouches_for_no_report(shared, monkeypatch):
    """As when the first wrong reports have made the rest look like close calls."""
    monkeypatch.setattr("filterd.learning.judge.Judge.stance", lambda *_, **__: "unsure")
    before = scores(shared)
    report(shared, EVE, "spam", mail("ham", 1000, 60))
    assert states(shared, EVE) == ["waiting"] * 60
    assert scores(shared) == before


def test_the_only_teacher_has_no_limits(new_stored, mailboxes):
    plain, single = new_stored(), new_stored()
    for site, user in ((plain, ()), (single, ("--user", EVE))):
        site.run("train", *user, *mailboxes)
        site.run("train", *user, "--spam", "-", stdin=mbox(mail("ham", 1000, 30)))
    assert scores(single) == scores(plain)


def test_beside_other_users_even_close_calls_are_bounded(shared, monkeypatch):
    monkeypatch.setattr("filterd.learning.judge.Judge.stance", lambda *_, **__: "unsure")
    report(shared, BOB, "spam", [SPAM])
    report(shared, EVE, "spam", mail("spam", 1000, CORRECTIONS + 5))
    assert states(shared, EVE) == ["waiting"] * 5 + ["learned"] * CORRECTIONS


def test_the_administrator_approves_and_drops(shared):
    assert "30 in all" in report(shared, EVE, "spam", mail("ham", 1000, 30))
    first, second, *_ = shared.json("lessons", "--waiting")
    assert "Dropped 1 " in shared.run("lessons", "--drop", "--id", first["id"])
    assert "Approved 1 " in shared.run("lessons", "--approve", "--id", second["id"])
    approved = shared.json("lessons")[0]
    assert approved == second | {"id": approved["id"], "state": "learned", "stance": "confirmed"}
    assert "no waiting report" in shared.attempt("lessons", "--drop", "--id", approved["id"]).err
    assert "Approved 28 " in shared.run("lessons", "--approve", "--user", EVE)
    assert shared.lessons() == {"ham": 120, "spam": 149}
    report(shared, EVE, "spam", mail("ham", 2000, 1))
    assert states(shared, EVE) == ["learned"] * 30


def test_another_users_report_of_the_same_message_releases_it(shared):
    report(shared, EVE, "spam", mail("ham", 1000, 30))
    report(shared, BOB, "spam", mail("ham", 2000, 30))
    assert "waiting" in report(shared, EVE, "spam", mail("ham", 1000, 1))
    assert "learned as spam" in report(shared, BOB, "spam", mail("ham", 1000, 1))
    assert shared.json("status")[0]["waiting"]["users"] == {BOB: 30, EVE: 29}


def test_another_users_reports_of_like_mail_release_it(shared):
    report(shared, EVE, "spam", mail("ham", 1000, 30) + wave(5000, 5))
    report(shared, BOB, "spam", wave(6000, 10))
    assert states(shared, EVE) == ["learned"] * 5 + ["waiting"] * 30


@pytest.mark.parametrize("between", [(), ("rebuild",)])
def test_forgetting_a_user_restores_what_was_replaced(shared, between):
    before = scores(shared)
    report(shared, EVE, "spam", mail("ham", 0, 3) + mail("ham", 1000, 2))
    assert shared.lessons() == {"ham": 117, "spam": 125}
    if between:
        shared.run(*between)
    said = shared.run("forget", "--user", EVE)
    assert said == "Forgot 5 lessons and 0 waiting reports, and restored 3 other lessons.\n"
    assert scores(shared) == before
    assert "Learned 2 ham" in shared.run("train", "--ham", "-", stdin=mbox(mail("ham", 1000, 2)))


def test_forget_since_and_by_id(shared):
    report(shared, EVE, "spam", mail("spam", 1000, 2))
    go_back(shared, 3)
    before = scores(shared)
    report(shared, EVE, "ham", mail("spam", 1000, 1))
    report(shared, EVE, "spam", mail("ham", 1000, 30))
    assert "Forgot 1 lessons and 30 " in shared.run("forget", "--user", EVE, "--since", "2d")
    assert scores(shared) == before
    report(shared, BOB, "spam", mail("ham", 0, 1))
    report(shared, EVE, "spam", mail("ham", 0, 1))
    shared.run("forget", "--id", shared.json("lessons")[0]["id"])
    assert scores(shared) == before


def test_what_somebody_else_taught_too_outlasts_its_first_user(shared):
    report(shared, EVE, "spam", mail("spam", 1000, 3))
    report(shared, BOB, "spam", mail("spam", 1000, 1))
    shared.run("train", "--spam", "-", stdin=made_up("spam", 1001))
    shared.run("forget", "--user", EVE)
    assert shared.lessons()["spam"] == 122
    assert states(shared, BOB) == ["learned"]


def test_a_backup_keeps_users_waiting_reports_and_replaced_lessons(shared, new_stored, folder):
    before = scores(shared)
    report(shared, BOB, "spam", mail("ham", 0, 1))
    report(shared, EVE, "spam", mail("ham", 1, 30))
    shared.run("backup", folder / "backup")
    copy = new_stored()
    copy.run("restore", folder / "backup")
    assert copy.json("lessons") == shared.json("lessons")
    copy.run("forget", "--user", BOB)
    assert scores(copy) == before


def test_one_users_excess_leaves_the_others_in_the_same_batch_alone(shared):
    wrong = [Lesson.of("spam", data, "test", user=EVE) for data in mail("ham", 1000, 30)]
    right = [Lesson.of("spam", data, "test", user=BOB) for data in mail("spam", 1000, 30)]
    with shared.learning() as learning:
        taught = list(
            learning.teach_all(x for pair in zip(wrong, right, strict=True) for x in pair)
        )
    assert {(x.user, outcome) for x, outcome in taught} == {(EVE, "waiting"), (BOB, "learned")}


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        (("forget", "--since", "2d"), "--since needs --user"),
        (("forget", "--user", ""), "address is empty"),
        (("forget", "--user", EVE, "--since", ""), "not a time"),
        (("forget", "--user", EVE, "--imports"), "without messages"),
        (("forget", "--id", "1", "999"), "no lesson 999"),
        (("lessons", "--approve"), "name the reports"),
        (("train", "--user", " ", "--ham", "-"), "needs an address"),
    ],
)
def test_bad_requests_change_nothing(trained, argv, cause):
    done = trained.attempt(*argv, stdin=HAM)
    assert done.status
    assert cause in done.err
    assert trained.lessons() == {"ham": 120, "spam": 120}


def test_times_are_ages_or_dates():
    assert period.since("1.5h") == pytest.approx(time.time() - 5400, abs=60)
    assert period.since("1970-01-02T00:00Z") == 86400
    with pytest.raises(InputError, match="not a time"):
        period.since("2")


def test_a_report_that_breaks_the_reader_holds_up_no_other(site, tmp_path, monkeypatch):
    read = Lesson.read
    monkeypatch.setattr(
        Lesson, "read", lambda label, *a, **k: read(label, *a, **k) if label == "ham" else 1 / 0
    )
    (tmp_path / "spam.1").write_bytes(SPAM)
    (tmp_path / "ham.2").write_bytes(HAM)
    with site.learning() as learning:
        reports.collect(tmp_path, learning)
    assert site.lessons() == {"ham": 1, "spam": 0}
    assert [path.name for path in tmp_path.iterdir()] == ["unreadable.spam.1"]
