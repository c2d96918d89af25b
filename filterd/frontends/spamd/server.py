"""The listener: whom it serves, for how long, and what a client is told when a request fails."""

import asyncio
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from filterd import limits, log
from filterd.frontends.spamd.connection import Connection
from filterd.frontends.spamd.request import RequestError
from filterd.frontends.spamd.session import Session, our_fault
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
        loop = self._loop = asyncio.get_running_loop()
        create = (
            loop.create_unix_server if listener.family == socket.AF_UNIX else loop.create_server
        )
        self._listener = await create(lambda: Connection(self._open), sock=listener, backlog=1024)
        self._time_out_clients()

    def drain(self) -> None:
        """Take no new connections, and answer those that are open."""
        self._is_draining = True
        if self._listener:
            self._listener.close()

    def _time_out_clients(self) -> None:
        """One timer for all costs less than one for each."""
        now = time.monotonic()
        silence = _SILENT_SECONDS_WHEN_STOPPING if self._is_draining else SILENT_SECONDS
        for connection in self._tasks:
            connection.time_out(now, silence)
        self._loop.call_later(1, self._time_out_clients)

    def _open(self, connection: Connection) -> None:
        self._tasks[connection] = self._loop.create_task(self._serve(connection))

    async def _serve(self, connection: Connection) -> None:
        try:
            with suppress(ConnectionError, TimeoutError):  # the client has gone, or does not read
                await self._answer(connection)
                await connection.finish()
        finally:
            connection.close()
            del self._tasks[connection]

    async def _answer(self, connection: Connection) -> None:
        session = Session(connection, self._pipeline, self._teaching)
        try:
            connection.deadline = time.monotonic() + _SECONDS_WHEN_REFUSED
            self._admit(connection)
            connection.deadline = time.monotonic() + TOTAL_SECONDS
            if await connection.has_more():  # or it only checked that the port is open
                await session.run()
            return
        except RequestError as error:
            refusal = error
        except TooLargeError:
            cause = f"the message is larger than the limit of {limits.MESSAGE_SIZE >> 20} MiB"
            refusal = RequestError(cause, os.EX_DATAERR)
        except TimeoutError:
            refusal = RequestError("the client is too slow", os.EX_TEMPFAIL)
            connection.deadline = time.monotonic() + _SECONDS_WHEN_REFUSED
        except ConnectionError:
            raise
        except Exception as error:
            self._pipeline.fault(error, client=connection.client)
            refusal = our_fault()
        log.warning("request-failed", client=connection.client, cause=refusal)
        if not session.has_begun_answer:
            await connection.write(refusal.as_reply())

    def _admit(self, connection: Connection) -> None:
        clients = (self._pipeline.settings.spamd or Spamd()).clients
        if not any(connection.client in network for network in clients):
            raise RequestError("the client's address is not in spamd.clients", os.EX_NOPERM)
        if len(self._tasks) > limits.CONNECTIONS:
            raise RequestError("too many connections", os.EX_TEMPFAIL)
