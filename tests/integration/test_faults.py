"""Every fault turns into a retry. Each test is against real processes."""

import os
import re
import shutil
import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count

import psutil
import pytest
import xxhash

from filterd import limits, settings_file
from filterd.daemon.listeners import allow_many_files
from filterd.daemon.maintenance import Maintenance
from filterd.errors import UnavailableError
from filterd.learning.lesson import Lesson
from filterd.pipeline.counters import Counters
from filterd.pipeline.pipeline import Pipeline
from filterd.store import reserve
from filterd.store.table_file import TableFile
from tests.support.digests import hold
from tests.support.mail import HAM, SPAM, gtube, made_up, message, values, write_mbox
from tests.support.smtp import Client, send
from tests.support.system import eventually, fill_disk, is_listening, run

HOLDING = {"thresholds.quarantine": 1.0}
LINE = b"x" * 98 + b"\r\n"


@contextmanager
def load(site):
    """Send ham and mail for the quarantine from four clients; collect the reply to each."""
    replies, done = {}, threading.Event()

    def client(first):
        for number in range(first, first + 20_000):
            if done.is_set():
                return
            data = (gtube if number % 2 else message)(number=number, subject=f"n{number}")
            try:
                replies[number] = send(site.port, data)
            except OSError:
                time.sleep(0.02)

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(client, first) for first in range(0, 80_000, 20_000)]
        try:
            yield replies
        finally:
            done.set()
    for finished in clients:
        finished.result()


def assert_none_lost(site, sink, replies):
    subjects = {held["subject"] for held in site.held()}
    subjects |= {values(delivery.data, "Subject")[0] for delivery in sink.deliveries}
    assert {f"n{n}" for n, reply in replies.items() if reply.startswith("250")} <= subjects
    assert not [reply for reply in replies.values() if reply.startswith("5")]


def more_accepted(replies, count=40):
    def accepted():
        return sum(reply.startswith("250") for reply in list(replies.values()))

    wanted = accepted() + count
    eventually(lambda: accepted() >= wanted, 60)


def verdict_for(site, sink, data):
    assert send(site.port, data).startswith("250")
    return values(sink.deliveries[-1].data, "X-Spam-Indicator-Verdict")[0]


def test_kill_9_under_load_while_training_and_rebuilding(stored, sink, mailboxes, folder):
    stored.configure(HOLDING | {"workers": 2}).run("train", *mailboxes)
    stored.start()
    with load(stored) as replies:
        for round_ in range(4):
            box = write_mbox(
                folder / "more", "ham", range(1000 + 3000 * round_, 4000 + 3000 * round_)
            )
            before = stored.lessons()["ham"]
            commands = [
                subprocess.Popen(stored.command(*argv))
                for argv in (["train", "--ham", box], ["rebuild"])
            ]
            stored.run("train", "--spam", "-", stdin=made_up("spam", 1000 + round_))
            eventually(lambda before=before: stored.lessons()["ham"] > before, 60)
            more_accepted(replies)
            for victim in (*commands, *stored.children()[1:][: round_ % 2 * 9]):
                with suppress(psutil.NoSuchProcess):
                    victim.kill()
            for command in commands:
                command.wait()
            if not round_ % 2:
                stored.kill()
                stored.start()
            more_accepted(replies)
    assert_none_lost(stored, sink, replies)
    assert stored.lessons()["spam"] == 124
    with stored.learning() as learning:
        eventually(lambda: not learning.table.is_behind(), 60)
    indicator = stored.score(SPAM)["indicator"]
    stored.run("rebuild")
    assert stored.score(SPAM)["indicator"] == indicator
    assert not list(stored.state.glob("*.part-*"))


def test_workers_leave_when_the_supervisor_is_killed(site):
    site.start().process.kill()
    site.process.wait()
    eventually(lambda: not is_listening(site.port))
    assert send(site.start().port, HAM).startswith("250")


def test_many_train_commands_beside_a_busy_daemon(stored, sink, folder):
    stored.configure(HOLDING).start()
    with load(stored) as replies:
        commands = []
        for number, label in enumerate(["ham", "spam"] * 4):
            box = write_mbox(
                folder / f"box{number}", label, range(number // 2 * 30, number // 2 * 30 + 60)
            )
            commands.append(subprocess.Popen(stored.command("train", f"--{label}", box, "--force")))
        assert [command.wait() for command in commands] == [0] * 8
    assert all(reply.startswith("250") for reply in replies.values())
    assert_none_lost(stored, sink, replies)
    assert stored.lessons() == {"ham": 150, "spam": 150}
    assert verdict_for(stored, sink, SPAM) == "spam"


def another_version(path):
    data = re.sub(rb'"tokenizer":\d', b'"tokenizer":0', path.read_bytes(), count=1)
    path.write_bytes(xxhash.xxh3_64_digest(data[16:])[::-1] + data[8:])


def scribble(path):
    with path.open("r+b") as file:
        file.seek(9_000_000)
        file.write(b"\xff" * 1_000_000)


@pytest.mark.parametrize("when", ["stopped", "running"])
@pytest.mark.parametrize(
    "harm",
    [os.unlink, lambda path: os.truncate(path, 1_000_000), scribble, another_version],
    ids=["missing", "cut", "damaged", "other-version"],
)
def test_a_bad_token_table_is_rebuilt_while_mail_flows(trained, sink, harm, when):
    path, whole = trained.state / "tokens.db", (trained.state / "tokens.db").read_bytes()
    if when == "running":
        assert verdict_for(trained.start(), sink, SPAM) == "spam"
    harm(path)
    if when == "stopped":
        trained.start()
    while (verdict := verdict_for(trained, sink, SPAM)) != "spam":
        assert verdict == "unsure (rebuilding)"
    assert eventually(lambda: path.exists() and path.read_bytes() == whole)


def test_a_full_disk(small_disk, sink):
    site = small_disk.start()
    fill_disk(site.state)
    assert verdict_for(site, sink, SPAM) == "spam"
    assert [send(site.port, data)[:3] for data in (gtube(), HAM + LINE * 9000)] == ["451", "451"]
    done = site.attempt("train", "--ham", "-", stdin=HAM)
    assert (done.status, "full" in done.err) == (75, True)

    # There is room for a lesson. But forgetting takes a whole new table, which has to wait.
    os.truncate(site.state / "filler", (site.state / "filler").stat().st_size - 5_000_000)
    site.run("train", "--ham", "-", stdin=SPAM)
    eventually(lambda: verdict_for(site, sink, SPAM) == "ham")
    assert "No space left" in site.attempt("forget", "-", stdin=SPAM).err
    assert verdict_for(site, sink, SPAM) == "ham"
    (site.state / "filler").unlink()
    eventually(lambda: verdict_for(site, sink, SPAM) == "spam")
    assert send(site.port, gtube()).startswith("250")


@pytest.mark.parametrize("daemon", ["running", "stopped"])
def test_on_a_full_disk_mail_can_be_released_and_deleted_to_make_room(small_disk, sink, daemon):
    site = small_disk.start()
    for data in (gtube(1) + LINE * 200_000, gtube(2), gtube(3)):
        assert send(site.port, data).startswith("250")
    eventually(lambda: (site.state / "reserve").stat().st_size == reserve.SIZE)
    if daemon == "stopped":
        site.stop()
    for command in ("release", "delete", "delete"):
        fill_disk(site.state)
        held_id = site.held()[0]["id"]
        fill_disk(site.state)
        site.run("quarantine", command, held_id)
    assert (site.held(), len(sink.deliveries)) == ([], 1)
    # The daemon may be using the room, in an attempt to save the lesson from the release.
    eventually(lambda: shutil.disk_usage(site.state).free > 15_000_000)
    if daemon == "stopped":
        site.start()
    assert send(site.port, gtube()).startswith("250")


def test_deleting_a_message_that_is_still_in_sqlites_log_makes_room(small_disk):
    site = small_disk.start()
    eventually(lambda: (site.state / "reserve").stat().st_size == reserve.SIZE)
    fill_disk(site.state)
    # Room for the message in the log, but not for its copy in the database as well.
    os.truncate(site.state / "filler", (site.state / "filler").stat().st_size - 45_000_000)
    with site.store() as store:
        store.database.query("SELECT 1")  # the last connection to close would empty the log
        held_id = hold(site, data=gtube() + LINE * 400_000)
        fill_disk(site.state)
        site.run("quarantine", "delete", held_id)
        assert shutil.disk_usage(site.state).free > 35_000_000


def test_the_console_offers_no_undo_of_what_a_full_disk_made_it_erase(small_disk):
    site = small_disk.with_console().start()
    ids = [send(site.port, gtube(number)).rpartition(" ")[2] for number in range(3)]
    eventually(lambda: (site.state / "reserve").stat().st_size == reserve.SIZE)

    def delete(held_id):
        return site.http("/messages", f"action=delete&id={held_id}".encode()).body.decode()

    assert ">Undo<" in delete(ids[0])
    fill_disk(site.state)
    with site.store() as store, suppress(UnavailableError):
        for number in count():  # uses up the room that is left in SQLite's own files
            with store.database.transaction():
                store.database.run("INSERT INTO tallies VALUES (?, 'ham', 0, 1)", number)
    page = delete(ids[1])
    assert ("Deleted: " in page, ">Undo<" in page) == (True, False)
    with site.store() as store:
        assert store.database.query("SELECT id FROM messages WHERE id = ?", ids[1]) == []


def test_a_table_that_cannot_be_saved_is_tried_ever_less_often(small_disk, monkeypatch):
    writes, append, now = [], TableFile.append, [time.monotonic()]
    with small_disk.store() as store:
        pipeline = Pipeline(settings_file.load(small_disk.config), store, Counters())
        pipeline.learning.teach(Lesson.read("ham", HAM, "test"))
        maintenance = Maintenance(pipeline)
        maintenance.run_due_tasks()
        pipeline.learning.teach(Lesson.read("spam", SPAM, "test"))
        fill_disk(small_disk.state)
        monkeypatch.setattr(TableFile, "append", lambda *a: writes.append(1) or append(*a))
        monkeypatch.setattr(time, "monotonic", lambda: now[0])
        for _ in range(600):
            now[0] += 1
            maintenance.run_due_tasks()
        assert 2 <= len(writes) <= 10
        (small_disk.state / "filler").unlink()
        now[0] += 5
        maintenance.run_due_tasks()
        assert not pipeline.learning.table.is_behind()


def test_a_read_only_state_directory(small_disk, sink):
    site = small_disk
    run("mount", "-o", "remount,ro", site.state)
    site.start()
    assert verdict_for(site, sink, SPAM) == site.score(SPAM)["verdict"] == "spam"
    assert send(site.port, gtube()).startswith("451")
    assert site.attempt("train", "--ham", "-", stdin=HAM).status == 75
    run("mount", "-o", "remount,rw", site.state)
    assert send(site.port, gtube()).startswith("250")


def test_a_locked_database(trained, sink):
    trained.configure(HOLDING).with_console().start()
    with (
        closing(sqlite3.connect(trained.state / "filterd.sqlite")) as other,
        ThreadPoolExecutor(40) as pool,
    ):
        other.execute("BEGIN EXCLUSIVE")
        held = [pool.submit(send, trained.port, gtube(number)) for number in range(40)]
        assert [verdict_for(trained, sink, SPAM) for _ in range(20)] == ["spam"] * 20
        assert trained.http("/healthz").status == 503
        assert {reply.result()[:3] for reply in held} == {"451"}
    assert send(trained.port, gtube()).startswith("250")


def test_a_client_that_vanishes_delivers_nothing(site, sink):
    with Client(site.start().port) as vanishing:
        vanishing.begin()
        vanishing.socket.sendall(SPAM)
    assert send(site.port, HAM).startswith("250")
    assert site.stop() == 0
    assert [delivery.data.endswith(HAM) for delivery in sink.deliveries] == [True]


def test_a_silent_client_gets_421(site):
    """tests/frontends/test_session.py has the other cases, on a clock of its own."""
    site.configure({"proxy.client_timeout": 0.2}).start()
    with Client(site.port, hello=None) as idle:
        assert "421 4.4.2 Idle for too long" in (idle.greeting, idle.reply())


def test_limits_get_the_right_reply_and_the_connection_goes_on(site, sink):
    site.start()
    with Client(site.port) as client:
        assert client.say(f"MAIL FROM:<a@x.test> SIZE={limits.MESSAGE_SIZE + 1}").startswith("552")
        assert client.say("NOOP " + "x" * limits.COMMAND_LENGTH).startswith("500")
        many = [f"<{number}@x.test>" for number in range(limits.RECIPIENTS + 1)]
        assert client.begin(to=many).startswith("452")
        client.say("DATA")
        for _ in range(limits.MESSAGE_SIZE // 1_000_000 + 1):
            client.socket.sendall(LINE * 10_000)
        assert client.say(".").startswith("552 5.3.4")
        assert client.send(HAM).startswith("250")
    assert len(sink.deliveries) == 1


def test_past_the_most_connections_the_next_gets_421(site):
    allow_many_files()
    site.start()
    with ExitStack() as stack:
        clients = [
            stack.enter_context(Client(site.port, hello=None))
            for _ in range(limits.CONNECTIONS + 1)
        ]
        assert [client.greeting[:3] for client in clients[-2:]] == ["220", "421"]
        clients[0].say("EHLO a")
        assert clients[0].send(HAM).startswith("250")
