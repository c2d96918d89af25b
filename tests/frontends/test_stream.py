"""Waiting on a stream, with no socket and on a clock that the test moves."""

import asyncio
from unittest.mock import Mock

import pytest

from filterd.frontends.stream import Stream, TooSlowError
from filterd.mail.scan import WINDOW


def run(test):
    async def main():
        clock, stream = [0.0], Stream(30)
        asyncio.get_running_loop().time = lambda: clock[0]
        stream.connection_made(Mock(asyncio.Transport, is_closing=lambda: False))
        await test(stream, clock)

    asyncio.run(main())


def test_a_peer_that_never_pauses_meets_the_deadline():
    async def test(stream, clock):
        stream.limit(total=100)
        for clock[0] in range(0, 101, 10):
            chunk = stream.read()
            stream.data_received(b"x")
            assert await chunk == b"x"
        clock[0] += 1
        assert isinstance(stream.read().exception(), TooSlowError)

    run(test)


def test_a_line_without_end_takes_little_memory():
    async def test(stream, _):
        line = stream.read_line()
        for _ in range(10):
            stream.data_received(b"x" * WINDOW)
        stream.data_received(b"\r\nQUIT\r\n")
        assert await line == b"x" * 16384 + b"\r\n"
        assert await stream.read_line() == b"QUIT\r\n"

    run(test)


def test_a_peer_that_does_not_read_is_not_read_either():
    async def test(stream, _):
        stream.pause_writing()
        line = stream.read_line()
        stream.data_received(b"NOOP\r\n" * WINDOW)
        assert not line.done()
        assert stream.transport.pause_reading.called
        stream.resume_writing()
        assert await line == b"NOOP\r\n"
        await stream.read()
        line = stream.read_line()
        assert stream.transport.resume_reading.called
        stream.connection_lost(None)
        with pytest.raises(ConnectionResetError):
            await line

    run(test)
