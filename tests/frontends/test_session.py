"""The proxy's idle timeout and pipelining, with no socket and on a clock that the test moves."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from filterd.frontends.smtp.session import Session
from filterd.pipeline.reply import OK
from filterd.pipeline.scan import Outcome
from filterd.settings import Proxy

TIMEOUT = Proxy().client_timeout
UP_TO_DATA = b"EHLO a\r\nMAIL FROM:<>\r\nRCPT TO:<b@x.test>\r\nDATA\r\n"


class Conversation:
    def __init__(self, loop):
        self.now, self.replies, self._loop = 0.0, [], loop
        loop.time = lambda: self.now
        hop = self.hop = AsyncMock(close=Mock())
        hop.mail.return_value = hop.rcpt.return_value = OK
        self.process = AsyncMock(return_value=Outcome("deliver", OK))
        self._server = Mock(
            settings=Proxy(), hostname="mx", tls=None, is_draining=False, sessions=set()
        )
        self._server.new_hop.return_value, self._server.pipeline.process = hop, self.process
        self.transport = Mock(asyncio.Transport, write=self.replies.append)
        self.transport.get_extra_info = {"peername": ("127.0.0.1", 1)}.get
        self.transport.is_closing = lambda: self.transport.close.called

    async def connect(self):
        self.session = Session(self._server)
        self.session.connection_made(self.transport)

    def send(self, data):
        self.session.data_received(data)
        self.wait(0)

    def wait(self, seconds):
        """Move the clock, and run the loop until the session has done all that it can."""
        self.now += seconds
        for _ in range(20):
            self._loop.run_until_complete(asyncio.sleep(0))


def codes(writes):
    return [line[:3] for line in b"".join(writes).splitlines()]


@pytest.fixture
def client():
    with asyncio.Runner() as runner:
        client = Conversation(runner.get_loop())
        runner.run(client.connect())
        client.wait(0)
        yield client
        client.session.connection_lost(None)


@pytest.mark.parametrize(
    "sent", [b"EHLO a\r\n", UP_TO_DATA + b"half", b"x" * 1_000_000], ids=["idle", "data", "line"]
)
def test_a_client_that_stalls_gets_421(client, sent):
    client.send(sent)
    client.wait(TIMEOUT - 1)
    assert not client.transport.close.called
    client.wait(2)
    assert client.replies[-1].startswith(b"421 4.4.2")
    assert client.transport.abort.called
    assert not client.process.called


def test_a_slow_client_that_is_never_silent_is_served(client):
    client.send(UP_TO_DATA)
    for line in (b"Subject: a", b"", b"b", b"."):
        client.wait(TIMEOUT - 1)
        client.send(line + b"\r\n")
    assert client.replies[-1].startswith(b"250")
    assert client.process.call_args.args[1] == b"Subject: a\r\n\r\nb\r\n"


def test_a_client_that_waits_for_us_is_not_idle(client):
    finished = asyncio.Event()

    async def process(*_):
        await finished.wait()
        return Outcome("deliver", OK)

    client.process.side_effect = process
    client.send(UP_TO_DATA + b".\r\n")
    client.wait(3 * TIMEOUT)
    finished.set()
    client.wait(0)
    assert codes(client.replies[-2:]) == [b"250", b"250", b"354", b"250"]


def test_replies_to_a_pipelined_envelope_come_in_one_write(client):
    client.send(UP_TO_DATA)
    assert codes(client.replies[-1:]) == [b"250", b"250", b"354"]


def test_no_reply_waits_for_half_a_command(client):
    client.send(UP_TO_DATA[:-3])
    assert codes(client.replies[-1:]) == [b"250", b"250"]


def test_no_reply_waits_for_more_than_one_slow_recipient(client):
    async def slowly(_):
        client.now += 2
        return OK

    client.hop.rcpt.side_effect = slowly
    client.send(b"EHLO a\r\nMAIL FROM:<>\r\n" + b"RCPT TO:<b@x.test>\r\n" * 5)
    assert [len(codes([write])) for write in client.replies[2:]] == [2, 2, 2]
