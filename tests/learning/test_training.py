"""Lessons, corrections and imports. tests/integration repeats some on PostgreSQL."""

import re

import pytest

from filterd.mail.reading import read_excerpt
from filterd.store.lessons import zstd
from tests.support.mail import HAM, SPAM, made_up, mbox, message, write_mbox
from tests.support.system import need, run

PROBES = mbox(made_up(label, n) for label in ("ham", "spam") for n in range(700, 705))


def scores(site):
    return [row["indicator"] for row in site.json("score", "-", stdin=PROBES)]


def test_until_both_classes_are_taught_the_starter_set_tags_but_never_holds(site):
    site.configure({"thresholds.quarantine": 0.95})
    for taught in range(2):
        assert site.lessons() == {"ham": 0, "spam": taught}
        found = [site.score(data) for data in (HAM, made_up("spam", 99))]
        assert [(x["verdict"], x["action"]) for x in found] == [
            ("ham", "deliver"),
            ("spam", "deliver"),
        ]
        assert "starter set" in site.run("status")
        site.run("train", "--spam", "-", stdin=SPAM)


def test_the_other_classifiers_have_no_starter_set(site):
    site.configure({"classifier": "robinson"})
    assert site.score(SPAM)["verdict"] == "unsure (untrained: 0 ham, 0 spam)"
    site.run("train", "--spam", "-", stdin=SPAM)
    assert site.score(HAM)["verdict"] == "unsure (untrained: 0 ham, 1 spam)"


def test_a_correction_lands_repeats_do_nothing_and_the_other_label_replaces(stored, mailboxes):
    stored.run("train", *mailboxes)
    assert stored.score(HAM)["indicator"] < 0.05
    said = stored.run("train", "--spam", "-", stdin=HAM)
    before, after = map(float, re.findall(r"\d\.\d{4}", said))
    assert before < 0.05
    assert after == pytest.approx(stored.score(HAM)["indicator"], abs=1e-4)
    assert stored.score(HAM)["verdict"] == "spam"

    settled = scores(stored)
    copy = b"Return-Path: <a@example.org>\nX-UID: 7\n" + HAM.replace(b"\r\n", b"\n")
    assert "already known" in stored.run("train", "--spam", "-", stdin=copy)
    assert scores(stored) == settled

    assert "relabelled" in stored.run("train", "--ham", "-", stdin=copy)
    assert stored.score(HAM)["verdict"] == "ham"
    assert stored.lessons() == {"ham": 121, "spam": 120}


def test_forget_leaves_the_scores_of_a_store_that_never_saw_it(new_stored, mailboxes):
    one, other = new_stored(), new_stored()
    for site in (one, other):
        site.run("train", *mailboxes)
    one.run("train", "--ham", "-", stdin=SPAM)
    one.run("train", "--spam", "-", stdin=SPAM)
    for site in (one, other):
        site.run("train", "--ham", "-", stdin=HAM)
    assert scores(one) != scores(other)
    assert "Forgot 1 of 1" in one.run("forget", "-", stdin=SPAM)
    assert scores(one) == scores(other)
    one.run("rebuild")
    assert scores(one) == scores(other)
    with one.store() as store:
        assert store.database.query("SELECT count(*) FROM excerpts") == [(241,)]


def test_forget_erases_the_excerpt_from_the_files(site):
    packed = zstd.compress(read_excerpt(HAM).pack(), level=1)

    def is_on_disk():
        return any(packed in path.read_bytes() for path in site.state.glob("filterd.*"))

    site.start()  # holds the database open, so that its log file stays
    site.run("train", "--ham", "-", stdin=HAM)
    assert is_on_disk()
    site.run("forget", "-", stdin=HAM)
    assert not is_on_disk()


def test_folder_after_folder_is_as_good_as_mixed(site, mailboxes):
    site.run("train", *mailboxes[:2])
    site.run("train", *mailboxes[2:])
    learned = scores(site)
    assert max(learned[:5]) < 0.05
    assert min(learned[5:]) > 0.95
    site.run("rebuild")
    assert scores(site) == learned


def test_only_the_newest_lessons_are_kept(stored, mailboxes):
    stored.configure({"lessons.keep": 50}).run("train", *mailboxes)
    assert stored.lessons() == {"ham": 50, "spam": 50}
    assert "already known" in stored.run("train", "--ham", "-", stdin=made_up("ham", 119))
    assert "learned" in stored.run("train", "--ham", "-", stdin=made_up("ham", 0))


def test_a_nightly_train_changes_nothing(stored, mailboxes, folder):
    stored.configure({"lessons.keep": 50}).run("train", *mailboxes)
    pushed_out, kept, unread = made_up("ham", 0), made_up("ham", 119), made_up("ham", 120)
    for corrected in (pushed_out, kept, unread):
        stored.run("train", "--spam", "-", stdin=corrected)
    inbox = write_mbox(folder / "inbox", "ham", range(121))
    for between in (["status"], ["rebuild"], ["backup", folder / "backup"]):
        stored.run(*between)
        if between[0] == "backup":
            stored.run("restore", "--replace", folder / "backup")
        before = (stored.state / "tokens.db").read_bytes()
        said = stored.run("train", "--ham", inbox, *mailboxes[2:], "--force")
        assert "Learned 0 ham and 0 spam" in said
        assert "Left 3 with the other label" in said
        assert (stored.state / "tokens.db").read_bytes() == before

    assert "2 relabelled" in stored.run("train", "--ham", "-", stdin=mbox([pushed_out, kept]))
    stored.run("forget", inbox)
    assert "Learned 121 ham" in stored.run("train", "--ham", inbox)


def test_mail_that_moves_to_junk_is_relabelled_once_though_a_copy_stays(stored, folder):
    inbox = write_mbox(folder / "a", "ham", range(8))
    stored.run("train", "--ham", inbox)
    nightly = "train", "--ham", inbox, "--spam", write_mbox(folder / "b", "ham", range(6))
    assert "6 relabelled" in stored.run(*nightly)
    assert "Learned 0 ham and 0 spam" in stored.run(*nightly)
    assert stored.lessons() == {"ham": 2, "spam": 6}


def test_a_mailbox_can_be_relabelled_again_and_again(stored, mailboxes):
    for label in ("ham", "spam", "ham", "spam"):
        stored.run("train", f"--{label}", mailboxes[1])
        assert stored.lessons() == {"ham": 0, "spam": 0, label: 120}


def test_swapped_options_are_refused(trained, folder):
    inbox, junk = write_mbox(folder / "Inbox", "ham", [1]), write_mbox(folder / "Junk", "spam", [1])
    a, b = (
        write_mbox(folder / "a", "ham", range(300, 330)),
        write_mbox(folder / "b", "spam", range(300, 330)),
    )
    for ham, spam in ((junk, inbox), (b, a)):
        done = trained.attempt("train", "--ham", ham, "--spam", spam)
        assert (done.status, "swapped" in done.err) == (65, True)
    assert trained.lessons() == {"ham": 120, "spam": 120}
    trained.run("train", "--ham", b, "--spam", a, "--force")
    assert "60 relabelled" in trained.run("train", "--ham", a, "--spam", b)


TABLES = {
    "spam": "term,frequency,occurrence\nprize,9,0.5\ncash,4,0.25\nthe,9,0.9\n",
    "ham": "term,frequency,occurrence\nmeeting,9,0.5\nreport,4,0.25\nthe,9,0.9\n",
}


def import_tables(site, change=str.encode):
    for label, table in TABLES.items():
        site.run("import", "-", "--label", label, "--messages", 200, stdin=change(table))
    return [site.score(message(text)) for text in ("the cash prize", "the meeting report")]


@pytest.mark.parametrize("classifier", ["naive-bayes", "robinson", "ensemble"])
def test_imports_classify_and_survive_a_rebuild(stored, classifier):
    untaught = stored.configure({"classifier": classifier}).score(SPAM)
    before = import_tables(stored)
    assert [row["verdict"] for row in before] == ["spam", "ham"]
    stored.run("rebuild")
    assert import_tables(stored) == before
    assert stored.json("status")[0]["imported"] == {"ham": 200, "spam": 200}
    stored.run("forget", "--imports")
    assert stored.score(SPAM) == untaught


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda t: t.replace(",", "\t").encode("utf-16"),
        lambda t: t.replace(",", ";").replace(".", ",").encode(),
        lambda t: f"Word counts,,\n\n{t.title()},,\n".encode(),
        lambda t: t.replace("0.25", "25%").replace("0.5", "5.0E-01").encode(),
    ],
)
def test_a_table_as_spreadsheets_save_it(new_site, change):
    assert import_tables(new_site(), change) == import_tables(new_site())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("term,occurrence\na,0.1\nb,many\n", "line 3: occurrence 'many'"),
        ("term,occurrence\na,0,1\n", "line 2: expected 2 columns"),
        ("word,share\na,0.1\n", "columns `term` and `occurrence`"),
    ],
)
def test_a_bad_table_is_refused_whole(site, text, cause):
    done = site.attempt("import", "-", "--label", "ham", "--messages", 9, stdin=text.encode())
    assert (done.status, cause in done.err) == (65, True), done
    assert site.json("status")[0]["imported"] == {"ham": 0, "spam": 0}


def test_import_from_a_real_bogofilter(site, mailboxes, folder):
    bogofilter = need("bogofilter", "bogofilter")
    for flag, path in (("-n", mailboxes[1]), ("-s", mailboxes[3])):
        run(bogofilter, "-C", "-d", folder, "-M", flag, "-I", path)
    site.run("import", "-", stdin=run("bogoutil", "-d", folder / "wordlist.db").encode())
    assert site.json("status")[0]["imported"] == {"ham": 120, "spam": 120}
    assert [site.score(data)["verdict"] for data in (HAM, SPAM)] == ["ham", "spam"]


def test_a_later_dump_replaces_the_earlier_and_another_wordlist_adds(stored, folder):
    bogofilter = need("bogofilter", "bogofilter")

    def teach_and_import(user, numbers, *options):
        (folder / user).mkdir(exist_ok=True)
        for flag, label in (("-n", "ham"), ("-s", "spam")):
            rare = [
                " ".join(f"{user}{label}{n // 2}x{k}" for k in range(9)) + "\r\n" for n in numbers
            ]
            box = mbox(made_up(label, n) + r.encode() for n, r in zip(numbers, rare, strict=True))
            run(bogofilter, "-C", "-d", folder / user, "-M", flag, input=box)
        dump = run("bogoutil", *options, "-d", folder / user / "wordlist.db")
        stored.run("import", "-", stdin=dump.encode())
        return stored.json("status")[0]["imported"]

    assert teach_and_import("ann", range(30)) == {"ham": 30, "spam": 30}
    assert teach_and_import("ann", range(30, 100)) == {"ham": 100, "spam": 100}
    assert teach_and_import("bob", range(200, 220)) == {"ham": 120, "spam": 120}
    assert teach_and_import("ann", range(100, 110), "-c", 1) == {"ham": 130, "spam": 130}
