"""The real servers. Only the tests in this folder can ask for them."""

import pytest

from tests.support.mtas import Postfix
from tests.support.postgres import Postgres
from tests.support.smtp import Sink
from tests.support.system import need, open_folder, run


@pytest.fixture
def sink():
    with Sink() as server:
        yield server


@pytest.fixture
def relay_port(sink):
    return sink.port


@pytest.fixture
def postfix(folder, sink):
    server = Postfix(folder / "postfix", sink.port)
    yield server
    server.stop()


@pytest.fixture(scope="session")
def postgres():
    with open_folder() as folder:
        server = Postgres(folder).start()
        yield server
        server.stop()


@pytest.fixture(params=["sqlite", "postgres"])
def new_stored(request, new_site):
    """Makes sites with a database of their own, on each engine in turn."""
    if request.param == "sqlite":
        return new_site
    server = request.getfixturevalue("postgres")
    return lambda: new_site().configure({"database.url": server.new_url()})


@pytest.fixture
def small_disk(site, mailboxes):
    need("mount", "mount", root=True)
    site.state.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=120m", "none", site.state)
    site.configure({"thresholds.quarantine": 1.0}).run("train", *mailboxes)
    yield site
    site.kill()
    run("umount", "--lazy", site.state)
