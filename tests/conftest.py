import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.mail import write_mbox
from tests.support.mtas import Postfix
from tests.support.postgres import Postgres
from tests.support.site import Site
from tests.support.smtp import Sink

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("FILTERD_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"a skip is a failure here: {report.longrepr}"
    return report


@contextmanager
def _open_folder():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture
def folder():
    """Unlike tmp_path, other users can reach it, and its large token tables go with the test."""
    with _open_folder() as path:
        yield path


@pytest.fixture
def sink():
    with Sink() as server:
        yield server


@pytest.fixture
def new_site(folder, sink):
    sites = []

    def make():
        sites.append(Site(folder / f"site{len(sites)}", sink.port))
        return sites[-1]

    yield make
    for site in sites:
        site.kill()


@pytest.fixture
def site(new_site):
    return new_site()


@pytest.fixture(scope="session")
def mailboxes(tmp_path_factory):
    """Arguments of `train` for 120 messages of each class."""
    folder = tmp_path_factory.mktemp("mail")
    ham, spam = (write_mbox(folder / label, label, range(120)) for label in ("ham", "spam"))
    return "--ham", ham, "--spam", spam


@pytest.fixture(scope="session")
def trained_state(mailboxes):
    with _open_folder() as folder:
        site = Site(folder)
        site.run("train", *mailboxes)
        yield site.state


@pytest.fixture
def trained(site, trained_state):
    shutil.copytree(trained_state, site.state)
    return site


@pytest.fixture
def postfix(folder, sink):
    server = Postfix(folder / "postfix", sink.port)
    yield server
    server.stop()


@pytest.fixture(scope="session")
def postgres():
    with _open_folder() as folder:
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
def stored(new_stored):
    return new_stored()
