"""A socket on the event loop. Lighter than asyncio's streams: a wait costs only a future."""

import asyncio
import math
from collections.abc import Callable
from typing import Any, TypeVar

import cython

from filterd.mail.scan import WINDOW

T = TypeVar("T")

_LONGEST_LINE = 16 * 1024
_LONGEST_DELAY = 1.0  # seconds, after which answers no longer wait for more


class TooSlowError(TimeoutError):
    pass


@cython.final
@cython.cclass
class Stream:
    """An asyncio protocol, on which one coroutine at a time may wait."""

    transport: Any = cython.declare(object, visibility="readonly")
    unread = cython.declare(bytearray, visibility="readonly")
    has_ended = cython.declare(cython.bint, visibility="readonly")  # the peer will send no more
    is_full = cython.declare(cython.bint, visibility="readonly")  # the peer is behind with reading
    _is_reading_paused: cython.bint
    _unsent: list[bytes]
    _unsent_since: cython.double
    _on_open: Any
    _on_timeout: Any
    _loop: Any
    _waiter: Any
    _step: Any
    _timer: Any
    _timeout: cython.double
    _deadline: cython.double
    _waiting_since: cython.double

    def __init__(
        self,
        timeout: float,
        on_open: Callable[["Stream"], None] | None = None,
        on_timeout: Callable[[], Exception] = TooSlowError,
    ) -> None:
        """A wait of more than `timeout` seconds raises what `on_timeout` returns."""
        self.transport = self._waiter = self._step = self._timer = None
        self.unread, self._unsent, self._unsent_since = bytearray(), [], 0.0
        self.has_ended = self.is_full = self._is_reading_paused = False
        self._on_open, self._on_timeout = on_open, on_timeout
        self._loop = asyncio.get_running_loop()
        self._timeout, self._deadline, self._waiting_since = timeout, math.inf, 0.0

    @cython.ccall
    def until(self, step: Callable[[], T | None]) -> "asyncio.Future[T]":
        """Call `step` now and after each event, until it returns something or raises."""
        waiter: asyncio.Future[T] = self._loop.create_future()
        self._waiter, self._step = waiter, step
        self._wake()
        if self._waiter is not None:
            self._read_if_there_is_room()
            self._waiting_since = self._loop.time()
            if self._waiting_since > self._deadline:  # a peer that never pauses evades the timer
                self._time_out()
            elif self._timer is None:
                self._start_timer()
        return waiter

    def read(self) -> "asyncio.Future[bytes]":
        """Return what has come, or nothing once the peer has sent all."""
        return self.until(self._take_all)

    def read_line(self) -> "asyncio.Future[bytes]":
        """A line of more than 16 KiB loses its middle. None is read while the peer is behind."""
        return self.until(self._take_line)

    def write(self, data: bytes, may_wait: cython.bint = False) -> bool:
        """Return whether the connection was still open.

        With `may_wait`, it goes with the answer to the peer's next line, if that has come already.
        """
        if self.transport.is_closing():
            return False
        if may_wait and self.unread and b"\n" in self.unread:
            now: cython.double = self._loop.time()
            self._unsent_since = self._unsent_since if self._unsent else now
            if now - self._unsent_since < _LONGEST_DELAY:
                self._unsent.append(data)
                return True
        if self._unsent:
            data, self._unsent = b"".join([*self._unsent, data]), []
        self.transport.write(data)
        return True

    def close(self) -> None:
        self.transport.close()

    def drain(self) -> "asyncio.Future[bool]":
        """Wait while the peer is behind with reading."""
        return self.until(self._has_room)

    @cython.ccall
    def take(self, size: cython.long) -> bytes:
        taken = bytes(self.unread if size >= len(self.unread) else self.unread[:size])
        del self.unread[:size]
        return taken

    def limit(self, timeout: float = math.inf, total: float = math.inf) -> None:
        """Shorten how long each wait may take, or have all waits end `total` seconds from now."""
        self._timeout = min(self._timeout, timeout)
        if total != math.inf:
            self._deadline = self._loop.time() + total
        if self._timer is not None:
            self._timer.cancel()
            self._start_timer()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport
        if self._on_open is not None:
            self._on_open(self)

    def data_received(self, data: bytes) -> None:
        self.unread.extend(data)
        self._wake()
        self._read_if_there_is_room()

    def eof_received(self) -> bool:
        self.has_ended = True
        self._wake()
        return True  # a peer may close its half, and then wait for the answer

    def connection_lost(self, error: Exception | None) -> None:
        self.has_ended, self.is_full = True, False
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        self._wake()

    def pause_writing(self) -> None:
        self.is_full = True

    def resume_writing(self) -> None:
        self.is_full = False
        self._wake()
        self._read_if_there_is_room()

    def _take_all(self) -> bytes | None:
        return self.take(len(self.unread)) if self.unread or self.has_ended else None

    def _take_line(self) -> bytes | None:
        if self.is_full:
            return None
        if self.unread and (end := self.unread.find(b"\n")) >= 0:
            return self.take(end + 1)
        if self.has_ended:
            raise ConnectionResetError
        if len(self.unread) > _LONGEST_LINE:
            del self.unread[_LONGEST_LINE:]
        return None

    def _has_room(self) -> bool | None:
        return None if self.is_full else True

    @cython.cfunc
    def _wake(self) -> None:
        waiter = self._waiter
        if waiter is None:
            return
        if not waiter.done():  # or it was cancelled
            try:
                result = self._step()
            except Exception as error:
                waiter.set_exception(error)
            else:
                if result is None:
                    return
                waiter.set_result(result)
        self._waiter = self._step = None

    @cython.cfunc
    def _read_if_there_is_room(self) -> None:
        is_too_much = len(self.unread) > WINDOW
        if is_too_much != self._is_reading_paused and not self.transport.is_closing():
            self._is_reading_paused = is_too_much
            if is_too_much:
                self.transport.pause_reading()
            else:
                self.transport.resume_reading()

    @cython.cfunc
    def _seconds_left(self) -> cython.double:
        now: cython.double = self._loop.time()
        return min(self._deadline, self._waiting_since + self._timeout) - now

    @cython.cfunc
    def _start_timer(self) -> None:
        """One timer serves many waits, since it only looks whether the present one is late."""
        self._timer = self._loop.call_later(max(self._seconds_left(), 0.01), self._check_time)

    def _check_time(self) -> None:
        self._timer = None
        if self._seconds_left() > 0:
            self._start_timer()
        elif self.transport.is_closing():  # a peer that does not read would keep it open
            self.transport.abort()
        elif self._waiter is not None:
            self._time_out()
        else:
            self._waiting_since = self._loop.time()
            self._start_timer()

    def _time_out(self) -> None:
        waiter, self._waiter, self._step = self._waiter, None, None
        if not waiter.done():
            waiter.set_exception(self._on_timeout())
