import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from tests.support.mail import write_mbox
from tests.support.site import Site
from tests.support.system import free_port, open_folder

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


@pytest.fixture
def folder():
    """Unlike tmp_path, other users can reach it, and its large token tables go with the test."""
    with open_folder() as path:
        yield path


@pytest.fixture
def relay_port():
    """Nothing listens there. The integration tests put their sink in its place."""
    return free_port()


@pytest.fixture
def new_site(folder, relay_port):
    sites = []

    def make():
        sites.append(Site(folder / f"site{len(sites)}", relay_port))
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
    with open_folder() as folder:
        site = Site(folder)
        site.run("train", *mailboxes)
        yield site.state


@pytest.fixture
def trained(site, trained_state):
    shutil.copytree(trained_state, site.state)
    return site


@pytest.fixture
def new_stored(new_site):
    """Makes sites with a database of their own. The integration tests add PostgreSQL."""
    return new_site


@pytest.fixture
def stored(new_stored):
    return new_stored()


@pytest.fixture
def shared(stored, mailboxes, trained_state):
    """A site that its administrator has trained, on either engine."""
    if "database.url" in stored.values:
        stored.run("train", *mailboxes)
    else:
        shutil.copytree(trained_state, stored.state)
    return stored
