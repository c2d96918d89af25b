import json
import os
import pty
import re
import subprocess
import sys
import time

import pytest

from filterd.classify.model import Model
from filterd.mail.reading import read_excerpt
from tests.support.mail import HAM, SPAM, gtube, made_up, mbox, message, write_mbox
from tests.support.system import ROOT, need, run

THREE = [made_up("ham", 800), made_up("spam", 801), message("Hello\nFrom here on, all is well")]


def indicators(site, path):
    return [row["indicator"] for row in site.json("score", path)]


def maildir(path, messages):
    for name in ("cur", "new", "tmp"):
        (path / name).mkdir(parents=True)
    for number, data in enumerate(messages):
        (path / "cur" / f"{number}:2,S").write_bytes(data)
    return path


def separated(separator, extra=b""):
    return b"".join(separator + extra + data + b"\r\n" for data in THREE)


@pytest.mark.parametrize(
    "content",
    [
        mbox(THREE),
        mbox(THREE).replace(b"\nFrom here", b"\n>From here"),
        b"\xef\xbb\xbf" + mbox(THREE).replace(b"\n", b"\r\n"),
        b"\n" + mbox(THREE),
        mbox(THREE).decode().encode("utf-16"),
        separated(b"From - Mon Jan 04 10:00:00 2027\r\n", b"X-Mozilla-Status: 0001\r\n")
        + b"From - Mon Jan 04 10:00:00 2027\r\nX-Mozilla-Status: 0009\r\n"
        + SPAM,
        separated(b"From \r\n"),
        separated(b"From 17@xxx Mon Jan 04 10:00:00 +0000 2027\r\n", b"X-Gmail-Labels: Inbox\r\n"),
    ],
    ids=["plain", "quoted", "bom", "blank", "utf16", "thunderbird", "thunderbird-bare", "gmail"],
)
def test_an_mbox_as_people_have_it(trained, folder, content):
    (folder / "box").write_bytes(content)
    assert indicators(trained, folder / "box") == [trained.score(m)["indicator"] for m in THREE]


def test_maildirs_and_folders_skip_what_is_not_their_mail(trained, folder):
    expected = [trained.score(data)["indicator"] for data in THREE]
    box = maildir(folder / "Maildir", THREE)
    maildir(box / ".Junk", [SPAM])
    for name in ("dovecot.index.log", "dovecot-uidlist", "tmp/9", "cur/9:2,ST"):
        (box / name).write_bytes(SPAM)
    assert indicators(trained, box) == expected
    (folder / "files").mkdir()
    for name, data in zip(("a.eml", "b", "c", ".DS_Store", "Inbox.msf"), THREE * 2, strict=False):
        (folder / "files" / name).write_bytes(b"\xef\xbb\xbf" + data)
    assert indicators(trained, folder / "files") == expected


def test_an_inboxs_junk_is_not_learned_as_ham(site, folder):
    box = maildir(folder / "Maildir", [made_up("ham", 1)])
    maildir(box / ".Pourriel", [SPAM])
    (folder / "mail").mkdir()
    write_mbox(folder / "mail/Inbox", "ham", [2])
    write_mbox(folder / "mail/Junk", "spam", [2])
    (folder / "takeout").write_bytes(
        mbox([HAM, made_up("spam", 3, "X-Gmail-Labels: Spam,Unread\n")])
    )
    done = site.attempt("train", "--ham", box, folder / "mail", "--ham", folder / "takeout")
    assert done.status == 0
    assert all(name in done.err for name in (".Pourriel", "mail/Junk", "Gmail"))
    assert site.lessons() == {"ham": 3, "spam": 0}
    done = site.attempt("train", "--ham", box, "--spam", f"{box}/.Pourriel/")
    assert (done.status, done.err, site.lessons()) == (0, "", {"ham": 3, "spam": 1})


def test_unreadable_input_is_named_and_the_rest_goes_on(site, folder):
    for name, data in {
        "good": HAM,
        "empty": b"",
        "packed": b"\x1f\x8b\x08",
        "image": b"\x89PNG\0\0",
    }.items():
        (folder / name).write_bytes(data)
    (folder / "void").mkdir()
    names = ("missing", "empty", "packed", "image", "void", "good")
    done = site.attempt("train", "--ham", *(folder / name for name in names))
    assert done.status == 1
    causes = ("No such file", "empty", "gzip", "not mail", "no messages in this folder; name one")
    said = dict(line.split(": ", 2)[1:] for line in done.err.splitlines())
    for name, cause in zip(names[:-1], causes, strict=True):
        assert cause in said.pop(str(folder / name))
    assert not said
    assert site.lessons() == {"ham": 1, "spam": 0}


def test_gtube_scores_one_untrained(site):
    assert site.run("score", "-", stdin=gtube()) == "1.0000\tspam\t-\n"


def test_explain_shows_words_and_fields(trained):
    data = message("Claim your cash prize \x1b[2J", "Winner")
    (row,) = trained.json("explain", "-", stdin=data)
    assert set(row["classifiers"]) == {"ensemble", "robinson", "naive-bayes"}
    assert row["indicator"] == row["classifiers"]["ensemble"] == trained.score(data)["indicator"]
    pulls = {clue["text"]: clue["pull"] for clue in row["evidence"]}
    assert min(pulls["cash"], pulls["prize"]) > 0
    text = trained.run("explain", "-", "--top", 99, stdin=data)
    assert "from: team@example.org" in text
    assert "\x1b" not in text


def test_eval_scores_then_learns_in_a_throwaway_store(site, folder, mailboxes):
    lines = []
    for number in range(120):
        label = "spam" if number % 3 else "ham"
        (folder / f"m {number}").write_bytes(made_up("ham" if number == 100 else label, number))
        lines.append(f"{label} m {number}\r\n")
    (folder / "index").write_text("".join(lines), "utf-8-sig")
    outputs = "--scores", folder / "scores", "--report", folder / "report.html"
    (summary,) = site.json("eval", folder / "index", *outputs)
    rows = [line.split("\t") for line in (folder / "scores").read_text().splitlines()]
    assert [label for label, _ in rows] == [line.split()[0] for line in lines]
    untaught = Model().score(read_excerpt(made_up("ham", 0)), "ensemble")
    assert float(rows[0][1]) == pytest.approx(untaught.log_odds)
    assert summary["mistakes"][0]["source"].endswith("m 100")
    assert 0 < summary["roc_error"] < 5
    page = (folder / "report.html").read_text()
    assert all(title in page for title in ("ROC curve", "Indicators", "Learning curve"))
    assert not re.search(r"(src|href)=", page)
    assert "120 ham and 120 spam" in site.run("eval", *mailboxes)
    assert not site.state.exists()


def test_eval_takes_mailboxes_in_date_order(site, folder):
    for label, days in (("ham", (9, 5)), ("spam", (7, 1))):
        dated = [made_up(label, day).replace(b"Mon, 4 Jan", b"%d Jan" % day) for day in days]
        (folder / label).write_bytes(mbox(dated))
    site.run("eval", "--ham", folder / "ham", "--spam", folder / "spam", "--scores", folder / "s")
    assert (folder / "s").read_text().split()[::2] == ["spam", "ham", "spam", "ham"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "[thresholds]\nspamm = 0.9",
            "thresholds.spamm: unknown setting; did you mean thresholds.spam?",
        ),
        ("[proxy]\nworkers = 2", "proxy.workers: unknown setting; did you mean workers?"),
        ("[thresholds]\nspam = 5", "thresholds.spam: expected `float` <= 1.0"),
        ("[thresholds]\nspam = nan", "thresholds.spam: expected"),
        (
            "[thresholds]\nspam = 0.9\nquarantine = 0.8",
            "thresholds: spam (0.9) is above quarantine",
        ),
        ("[thresholds]\nreject = 0.99", 'needs proxy.placement = "before-queue"'),
        ('[proxy]\nplacement = "x"', "proxy.placement: 'x' is none of before-queue, after-queue"),
        ('classifier = "x"', "classifier: 'x' is none of ensemble, robinson, naive-bayes"),
        ('[proxy]\nlisten = "10025"', "proxy.listen: '10025' is neither"),
        ('[proxy]\nrelay = "127.0.0.1:10025"', "mail would loop"),
        ('[proxy]\nclients = ["10.0.0.1/8"]', "proxy.clients[0]: 10.0.0.1/8 has host bits set"),
        ("[milter]", "milter.listen: this setting is required"),
        ('[allow]\nfrom_domains = ["example.org"]', "from_domains needs authserv_ids"),
        ('[dns]\nresolver = "dns.example.org:53"', "dns: resolver 'dns.example.org:53' is neither"),
        ('[site]\ndomains = ["a@example.org"]', "site: 'a@example.org' is not a domain name"),
        ('[block]\nattachments = ["*.exe"]', "block: '*.exe' is not the last extension"),
        ('[block]\nsenders = ["*@example.org"]', "block: '*@example.org' is none of"),
        ('state_dir = "/dev/null/x"', "state_dir: /dev/null is not a folder"),
        ("workers = two", "not valid TOML"),
    ],
)
def test_check_names_the_key_and_the_cause(site, text, said):
    site.config.write_text(text)
    done = site.attempt("check")
    assert (done.status, done.err.count("\n")) == (78, 1)
    assert said in done.err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_as_windows_saves_them(site, encoding):
    site.config.write_bytes(
        'state_dir = "here"\r\n[thresholds]\r\nquarantine = 0.9\r\n'.encode(encoding)
    )
    status = site.run("status")
    assert "spam 0.9, quarantine 0.9" in status
    assert str(site.folder / "here") in status


@pytest.mark.parametrize("argv", [["--help"], ["check"], ["status"], ["score", "-"]])
def test_everyday_commands_load_no_large_library(site, argv):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *site.command(*argv)[1:]],
        input=HAM,
        capture_output=True,
        check=True,
    )
    assert b"argparse" in done.stderr
    assert not re.findall(rb"numpy|chardet|tinycss2|asyncio|starlette", done.stderr)


def test_long_work_shows_a_bar_on_a_terminal(site, folder):
    """The work is long on any machine, because its last input waits in a named pipe."""
    ours, theirs = pty.openpty()
    size = {"TQDM_NCOLS": "80", "TQDM_NROWS": "24"}
    os.mkfifo(folder / "late")
    command = site.command("train", "--ham", write_mbox(folder / "box", "ham", range(500)))
    with subprocess.Popen([*command, folder / "late"], stderr=theirs, env=os.environ | size) as job:
        with (folder / "late").open("wb") as late:  # returns once the command has got this far
            time.sleep(0.6)  # the bar appears after half a second
            late.write(HAM)
        assert job.wait() == 0
    os.set_blocking(ours, False)
    assert re.search(rb"reading: .* messages/s", os.read(ours, 65536))


def test_paths_in_files_work_in_an_ascii_locale(site, folder):
    site.configure({"state_dir": "état"})
    (folder / "é.eml").write_bytes(HAM)
    (folder / "index").write_bytes("ham é.eml\n".encode())
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run(*site.command("train", "--index", folder / "index"), env=os.environ | ascii_only)
    assert site.lessons() == {"ham": 1, "spam": 0}


def test_examples_are_the_shipped_files(site, folder):
    site.run("examples", folder / "out")
    assert os.access(folder / "out/config/dovecot/filterd-report", os.X_OK)
    (folder / "out/config/filterd.toml").write_text("mine")
    assert site.attempt("examples", folder / "out").status == 1
    assert (folder / "out/config/filterd.toml").read_text() == "mine"
    assert sorted(os.listdir(folder / "out/systemd")) == sorted(os.listdir(ROOT / "systemd"))


def test_the_settings_file_can_be_named_in_the_environment(trained):
    environment = os.environ | {"FILTERD_CONFIG": str(trained.config)}
    status = json.loads(run(sys.executable, "-m", "filterd", "status", "--json", env=environment))
    assert status["trained"]


@pytest.fixture(params=[{"HOME": "/nonexistent"}, {}], ids=["unwritable-home", "no-home"])
def as_homeless(request, folder):
    """Runs Python as a user who is not in /etc/passwd, and can write only to `folder`/own."""
    # The one capability lets it read an interpreter that lives in root's home.
    user = [need("setpriv", "util-linux", root=True), "--reuid=54321", "--regid=54321"]
    user += ["--clear-groups", "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    if os.path.exists("/var/lib/filterd"):
        pytest.skip("filterd is installed on this host")
    (folder / "own").mkdir()
    os.chown(folder / "own", 54321, 54321)
    for label in ("ham", "spam"):
        write_mbox(folder / label, label, range(5))
    (folder / "terms").write_text("term,occurrence\ncash,0.5\n")
    environment = request.param | {"FILTERD_CONFIG": os.devnull}

    def attempt(*argv, **more):
        command = [*user, sys.executable, *argv]
        options = {"cwd": folder, "env": environment | more, "capture_output": True, "text": True}
        return subprocess.run(command, check=False, **options)

    return attempt


def test_without_a_state_directory_each_command_names_the_fix(as_homeless):
    for command in (
        *("score ham", "explain ham", "train --ham ham", "forget ham", "rebuild", "status"),
        *("import terms --label spam --messages 9", "quarantine list", "backup own/copy"),
    ):
        done = as_homeless("-m", "filterd", *command.split())
        said = r"filterd: state_dir: this user cannot create /\S+; .*\$STATE_DIRECTORY\n"
        assert re.fullmatch(said, done.stderr), command
        assert done.returncode == 78
    done = as_homeless("-c", "import filterd.api; filterd.api.Filter()")
    assert "SettingsError: state_dir: this user cannot create" in done.stderr


def test_no_home_is_needed_besides_the_state_directory(as_homeless):
    done = as_homeless("-m", "filterd", "eval", "--ham", "ham", "--spam", "spam")
    assert (done.stderr, "5 ham and 5 spam" in done.stdout) == ("", True)
    done = as_homeless("-m", "filterd", "train", "--ham", "ham", STATE_DIRECTORY="own/state")
    assert (done.stderr, "Learned 5 ham" in done.stdout) == ("", True)
    done = as_homeless("-c", "import filterd.api as a; print(a.Filter('own/state').score('Hi'))")
    assert (done.stderr, done.stdout.startswith("Score(indicator=0.")) == ("", True)


def test_a_tagged_copy_scores_as_the_original(trained):
    trained.configure({"subject_tag": "[JUNK MAIL]"})
    data = b"Subject: lunch\n\nsee you at noon\n"
    assert trained.score(data.replace(b": ", b": [JUNK MAIL] ")) == trained.score(data)


def test_score_says_that_a_file_is_empty(trained, folder):
    (folder / "empty").touch()
    assert "empty, so its score means nothing" in trained.attempt("score", folder / "empty").err
    assert not trained.attempt("score", "-", stdin=SPAM).err
