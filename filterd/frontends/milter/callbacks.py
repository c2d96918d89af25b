"""What runs in libmilter's threads: collecting a message, and waiting for the answer to it.

This is kept short and compiled, since these threads and the event loop take turns at the
interpreter lock. Scoring must not run here in any case. libmilter moves a connection between its
threads, and pymilter moves the interpreter's thread state along, which can abort Python 3.13.
"""

import asyncio
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Protocol

import cython  # noqa: F401

from filterd.frontends.milter import libmilter
from filterd.frontends.milter.conversation import Connection, Transaction
from filterd.frontends.milter.libmilter import CONTINUE, Context, connection_of, macro
from filterd.pipeline.pipeline import Pipeline

# libmilter sends the last answer after the callback has returned.
_LAST_ANSWER_SECONDS = 0.3


class Server(Protocol):
    pipeline: Pipeline

    def begin_filtering(self, context: Context, answer: Callable[[int], None]) -> None: ...

    def defer(self, context: Context) -> int: ...


class Callbacks:
    def __init__(self, server: Server) -> None:
        self.is_draining = False
        self._server = server
        self._loop = asyncio.get_running_loop()
        self._in_flight: set[Transaction] = set()
        self._last_end = 0.0

    @property
    def is_idle(self) -> bool:
        return not self._in_flight and time.monotonic() - self._last_end > _LAST_ANSWER_SECONDS

    def connect(self, context: Context, hostname: str, family: object, address: object) -> int:
        connection = connection_of(context)
        connection.hostname, connection.address = hostname, address
        return libmilter.answer_at(libmilter.CONNECT, connection)

    def helo(self, context: Context, name: str) -> int:
        connection = connection_of(context)
        connection.helo = name
        return libmilter.answer_at(libmilter.HELO, connection)

    def mail(self, context: Context, *words: bytes) -> int:
        self.abort(context)
        connection, pipeline = connection_of(context), self._server.pipeline
        try:
            connection.user = macro(context, "{auth_authen}")
            connection.uses_tls = bool(macro(context, "{tls_version}"))
            connection.server, connection.software = macro(context, "j"), macro(context, "v")
            message = Transaction(
                connection, words, pipeline.settings.state_dir, pipeline.authserv_id
            )
        except Exception as error:
            pipeline.fault(error)
            return self._server.defer(context)
        self._in_flight.add(message)
        connection.message = message
        if self.is_draining:
            self.abort(context)
            return self._server.defer(context)
        return CONTINUE

    def recipient(self, context: Context, *words: bytes) -> int:
        return self._collect(context, libmilter.RECIPIENT, Transaction.add_recipient, (words,))

    def field(self, context: Context, name: str, value: bytes) -> int:
        return self._collect(context, libmilter.FIELD, Transaction.add_field, (name, value))

    def body(self, context: Context, chunk: bytes) -> int:
        return self._collect(context, libmilter.BODY, Transaction.add_body, (chunk,))

    def end(self, context: Context) -> int:
        answers: SimpleQueue[int] = SimpleQueue()
        try:
            self._loop.call_soon_threadsafe(self._server.begin_filtering, context, answers.put)
        except RuntimeError:  # the loop has closed
            return self._server.defer(context)
        answer = answers.get()
        self.abort(context)
        return answer

    def abort(self, context: Context) -> int:
        connection = connection_of(context)
        if message := connection.message:
            connection.message, self._last_end = None, time.monotonic()
            message.close()
            self._in_flight.discard(message)
        return CONTINUE

    def _collect(
        self, context: Context, step: int, add: Callable[..., None], arguments: tuple[object, ...]
    ) -> int:
        """The MTA does not wait for these steps, so a fault is answered at the message's end."""
        connection: Connection = connection_of(context)
        try:
            if (message := connection.message) is not None:
                add(message, *arguments)
        except Exception as error:
            self._server.pipeline.fault(error)
            self.abort(context)
        return libmilter.answer_at(step, connection)
