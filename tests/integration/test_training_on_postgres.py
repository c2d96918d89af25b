"""The tests of training that take a database, once more on PostgreSQL."""

import inspect

import pytest

from tests.learning import test_training, test_user_reports
from tests.pipeline import test_recipients

start, checked = test_recipients.start, test_recipients.checked


@pytest.fixture
def new_stored(postgres, new_site):
    return lambda: new_site().configure({"database.url": postgres.new_url()})


globals().update(
    (name, test)
    for module in (test_training, test_user_reports, test_recipients)
    for name, test in vars(module).items()
    if name.startswith("test_")
    and {"stored", "new_stored", "shared", "checked"} & {*inspect.signature(test).parameters}
)
