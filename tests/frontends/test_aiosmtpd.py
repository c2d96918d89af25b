"""The private names of aiosmtpd that the proxy relies on."""

import inspect
import re

import aiosmtpd
import pytest
from aiosmtpd.smtp import SMTP

from filterd.frontends.smtp import protocol, session
from tests.support.system import ROOT

FIX = f"; adapt filterd/frontends/smtp/protocol.py to aiosmtpd {aiosmtpd.__version__}"
OVERRIDDEN = {
    "_handle_client": ["self"],
    "_set_rset_state": ["self"],
    "_reset_timeout": ["self", "duration"],
    "_cb_client_connected": ["self", "reader", "writer"],
}
# Each attribute, with a method of aiosmtpd that must still use it.
ATTRIBUTES = {
    "_reader": "_handle_client",
    "_writer": "push",
    "_smtp_methods": "_handle_client",
    "_timeout_handle": "connection_lost",
}


def private_names(source):
    return set(re.findall(r"(?:self\.|def )(_[a-z]\w*)", inspect.getsource(source)))


@pytest.mark.parametrize("name", OVERRIDDEN)
def test_overridden_methods_are_still_called(name):
    assert f"self.{name}" in inspect.getsource(SMTP), f"SMTP no longer calls {name}{FIX}"
    parameters = list(inspect.signature(getattr(SMTP, name)).parameters)
    assert parameters == OVERRIDDEN[name], f"SMTP.{name} takes other arguments{FIX}"


@pytest.mark.parametrize(("name", "user"), ATTRIBUTES.items())
def test_attributes_are_still_used(name, user):
    assert name in private_names(getattr(SMTP, user)), f"SMTP.{user} no longer uses {name}{FIX}"


def test_our_reader_has_all_that_is_asked_of_it():
    used = set(re.findall(r"self\._reader\.(\w+)", inspect.getsource(SMTP)))
    # `read` follows only an error that ours never raises, and `_transport` is only assigned.
    assert used == {"readuntil", "readline", "_buffer", "read", "_transport"}, FIX


def test_our_writer_has_all_that_is_asked_of_it():
    source = inspect.getsource(SMTP).replace(inspect.getsource(SMTP.push), "")  # ours replaces it
    assert set(re.findall(r"self\._writer\.(\w+)", source)) == {"close", "_transport"}, FIX


def test_commands_are_still_logged_by_the_function_that_we_replace():
    assert " sanitized_log(" in inspect.getsource(SMTP._handle_client), FIX


def test_no_other_private_name_is_shared():
    theirs = private_names(SMTP)
    shared = private_names(protocol) & theirs
    assert shared == {*OVERRIDDEN, *ATTRIBUTES}, f"the shared names have changed{FIX}"
    assert not private_names(session) & theirs, "session.py uses a private name of aiosmtpd"
    importers = [x.name for x in ROOT.glob("filterd/**/*.py") if "from aiosmtpd" in x.read_text()]
    assert sorted(importers) == ["protocol.py", "session.py"]
