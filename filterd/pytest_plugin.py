"""The `filterd` fixture. pytest loads this in every run, so it imports nothing until used."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from filterd.dev.testing import MailTrap


@pytest.fixture
def filterd() -> Iterator["MailTrap"]:
    """A spam filter on a free local port, with an empty inbox and no lessons."""
    from filterd.dev.testing import mail_trap

    with mail_trap() as trap:
        yield trap
