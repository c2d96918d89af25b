"""Several hosts on one PostgreSQL database."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from filterd.errors import UnavailableError
from filterd.learning.lesson import Lesson
from filterd.store.database import Database
from filterd.store.engines import Postgres
from tests.support.mail import HAM, SPAM, gtube, made_up, values
from tests.support.postgres import PASSWORD
from tests.support.smtp import send
from tests.support.system import eventually
from tests.support.tables import table_of


@pytest.fixture
def new_host(postgres, new_site):
    shared = {"database.url": postgres.new_url(), "thresholds.quarantine": 1.0}
    return lambda: new_site().configure(shared)


def indicator_at(host, sink, data):
    assert send(host.port, data).startswith("250")
    return values(sink.deliveries[-1].data, "X-Spam-Indicator")[0]


def test_hosts_may_race_to_create_the_tables(new_host):
    commands = [subprocess.Popen(new_host().command("status")) for _ in range(6)]
    assert [command.wait() for command in commands] == [0] * 6


def test_lessons_from_racing_writers_give_every_host_the_same_table(new_host, sink):
    first, second, late = new_host().start(), new_host().start(), new_host()

    def teach(writer):
        with late.learning() as learning:
            for number in range(40):
                label = "spam" if (number + writer) % 2 else "ham"
                # Writers overlap, so some lessons relabel others.
                learning.teach(Lesson.read(label, made_up("ham", number + 10 * writer), "test"))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(teach, range(6)))
    late.run("train", "--spam", "-", stdin=SPAM)
    table = table_of(late)
    for host in (first, second):
        eventually(lambda host=host: table_of(host) == table)
        assert indicator_at(host, sink, SPAM) == f"{late.score(SPAM)['indicator']:.4f}"
    first.run("forget", "-", stdin=SPAM)
    assert first.score(SPAM) == late.score(SPAM)
    eventually(lambda: indicator_at(second, sink, SPAM) == f"{late.score(SPAM)['indicator']:.4f}")


def test_any_host_releases_any_message_once(new_host, sink):
    send(new_host().start().port, gtube())
    hosts = [new_host() for _ in range(4)]
    held_id = hosts[0].held()[0]["id"]
    commands = [subprocess.Popen(host.command("quarantine", "release", held_id)) for host in hosts]
    assert sorted(command.wait() for command in commands) == [0, 1, 1, 1]
    assert len(sink.deliveries) == 1


def test_mail_flows_while_postgres_is_down(new_host, postgres, sink, mailboxes):
    host = new_host().with_console()
    host.run("train", *mailboxes)
    before = indicator_at(host.start(), sink, SPAM)
    send(host.port, gtube())
    postgres.stop()
    try:
        assert send(host.port, gtube()).startswith("451")
        host.stop()
        assert (
            indicator_at(host.start(), sink, SPAM)
            == before
            == f"{host.score(SPAM)['indicator']:.4f}"
        )
        assert b"filterd_database_up 0" in host.http("/metrics").body
        failed, page = host.attempt("status"), host.http("/messages")
        assert (failed.status, page.status) == (75, 503)
    finally:
        postgres.start()
    assert send(host.port, gtube()).startswith("250")
    new_host().run("train", "--spam", "-", stdin=HAM)
    eventually(lambda: float(indicator_at(host, sink, HAM)) > 0.95)
    assert PASSWORD not in host.log + failed.err + page.body.decode() + host.run("status")


@pytest.mark.parametrize(
    "password", ["s3cret", "s3c@ret", "s3c/ret", "s3c%zzret", "s3c ret", "s3c?ret"]
)
def test_no_error_shows_the_password(site, postgres, password):
    site.configure({"database.url": f"postgresql://filterd:{password}@127.0.0.1:{postgres.port}/x"})
    done = site.attempt("status")
    assert done.status in (75, 78)
    assert "s3c" not in done.err
    assert "ret" not in done.err.replace("secret", "")


def test_a_stalled_server_defers_mail_and_shows_in_the_health_check(new_host, postgres, sink):
    host = new_host().with_console().start()
    assert send(host.port, gtube()).startswith("250")
    assert host.http("/healthz").status == 200
    with postgres.stalled(), ThreadPoolExecutor(40) as pool:
        replies = [pool.submit(send, host.port, gtube(number)) for number in range(40)]
        assert send(host.port, HAM).startswith("250")
        assert not all(reply.done() for reply in replies)
        assert host.http("/healthz").status == 503
        assert b"filterd_database_up 0" in host.http("/metrics").body
        assert {reply.result()[:3] for reply in replies} == {"451"}
        eventually(lambda: any("task" in event for event in host.events("store-failed")))
    assert max(float(event["time"]) for event in host.events("message")) < 18
    assert send(host.port, gtube()).startswith("250")
    assert host.http("/healthz").status == 200
    other = new_host()
    other.run("train", "--ham", "-", stdin=HAM)
    other.run("train", "--spam", "-", stdin=SPAM)
    eventually(lambda: float(indicator_at(host, sink, SPAM)) > 0.9)


def test_only_long_work_may_outlast_the_deadline_and_no_query_is_left_running(postgres):
    engine = Postgres(postgres.new_url())
    with closing(Database(engine, 2)) as database, closing(Database(engine)) as observer:
        with database.long_work():  # nothing that must succeed runs under the short timeout
            database.query("SELECT 1")
        with pytest.raises(UnavailableError, match="no answer in time"):
            database.query("SELECT pg_sleep(600)")
        sleeping = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        eventually(lambda: not observer.query(sleeping))
        with database.long_work(), database.transaction():
            assert database.query("SELECT 1 FROM pg_sleep(3)") == [(1,)]


def test_behind_pgbouncer_in_transaction_mode(postgres, site, sink, mailboxes, folder):
    with postgres.pgbouncer() as url:
        site.configure({"database.url": url, "thresholds.quarantine": 1.0}).start()
        site.run("train", *mailboxes[:2])
        site.run("train", *mailboxes[2:])
        assert {send(site.port, gtube(number))[:3] for number in range(12)} == {"250"}
        site.run("quarantine", "release", site.held()[0]["id"])
        site.run("forget", "-", stdin=made_up("ham", 0))
        site.run("backup", folder / "backup")
        site.run("restore", "--replace", folder / "backup")
        assert (site.lessons(), len(site.held())) == ({"ham": 120, "spam": 120}, 11)
        assert site.events("store-failed") == []
        with site.store() as store:  # no setting of ours stays in the pool's sessions
            assert store.database.query("SHOW idle_in_transaction_session_timeout") == [("0",)]
