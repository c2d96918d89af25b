"""The listener: whom it serves, for how long, and what a client is told when a request fails."""

import asyncio
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from filterd import limits, log
from filterd.checks.lists import is_among
from filterd.frontends.accepting import accept
from filterd.frontends.spamd.connection import Connection
from filterd.frontends.spamd.request import RequestError
from filterd.frontends.spamd.session import Session, our_fault
from filterd.frontends.stream import Stream
from filterd.mail.spool import TooLargeError
from filterd.pipeline.pipeline import Pipeline
from filterd.settings import Spamd

# A client has the whole message before it connects, so it has no reason to pause.
SILENT_SECONDS = 30.0
TOTAL_SECONDS = 300.0
_SILENT_SECONDS_WHEN_STOPPING = 3.0
_SECONDS_WHEN_REFUSED = 1.0


class SpamdServer:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._tasks: dict[Connection, asyncio.Task[None]] = {}
        self._teaching = ThreadPoolExecutor(1, "tell")  # writers take turns anyway
        self._listener: asyncio.Server | None = None
        self._is_draining = False

    @property
    def is_idle(self) -> bool:
        return not self._tasks

    async def start(self, listener: socket.socket) -> None:
        self._loop = asyncio.get_running_loop()
        self._listener = await accept(listener, lambda: Stream(SILENT_SECONDS, self._open))

    def drain(self) -> None:
        """Take no new connections, and answer those that are open."""
        self._is_draining = True
        if self._listener:
            self._listener.close()
        for connection in self._tasks:
            connection.stream.limit(_SILENT_SECONDS_WHEN_STOPPING)

    def _open(self, stream: Stream) -> None:
        connection = Connection(stream)
        stream.limit(
            _SILENT_SECONDS_WHEN_STOPPING if self._is_draining else SILENT_SECONDS, TOTAL_SECONDS
        )
        self._tasks[connection] = self._loop.create_task(self._serve(connection))

    async def _serve(self, connection: Connection) -> None:
        try:
            with suppress(ConnectionError, TimeoutError):  # the client has gone, or does not read
                await self._answer(connection)
                await connection.finish()
        finally:
            connection.stream.transport.abort()
            del self._tasks[connection]

    async def _answer(self, connection: Connection) -> None:
        try:
            if refusal := self._why_not_admitted(connection):
                connection.stream.limit(total=_SECONDS_WHEN_REFUSED)
                raise refusal
            if await connection.has_more():  # or it only checked that the port is open
                await Session(connection, self._pipeline, self._teaching).run()
            return
        except RequestError as error:
            refusal = error
        except TooLargeError:
            cause = f"the message is larger than the limit of {limits.MESSAGE_SIZE >> 20} MiB"
            refusal = RequestError(cause, os.EX_DATAERR)
        except TimeoutError:
            refusal = RequestError("the client is too slow", os.EX_TEMPFAIL)
            connection.stream.limit(total=_SECONDS_WHEN_REFUSED)
        except ConnectionError:
            raise
        except Exception as error:
            self._pipeline.fault(error, client=connection.client)
            refusal = our_fault()
        log.warning("request-failed", client=connection.client, cause=refusal)
        if not connection.has_written:
            await connection.write(refusal.as_reply())

    def _why_not_admitted(self, connection: Connection) -> RequestError | None:
        clients = (self._pipeline.settings.spamd or Spamd()).clients
        if not is_among(connection.client, clients):
            return RequestError("the client's address is not in spamd.clients", os.EX_NOPERM)
        if len(self._tasks) > limits.CONNECTIONS:
            return RequestError("too many connections", os.EX_TEMPFAIL)
        return None
