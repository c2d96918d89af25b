"""The milter's callbacks. libmilter calls them from threads of its own."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable, Coroutine
from queue import SimpleQueue
from typing import Any

from filterd import log
from filterd.frontends.milter import libmilter
from filterd.frontends.milter.conversation import Client, Transaction
from filterd.frontends.milter.edits import Edits
from filterd.frontends.milter.libmilter import CONTINUE, Callback, Context, connection_of, macro
from filterd.mail.envelope import Envelope
from filterd.mail.spool import TooLargeError
from filterd.pipeline.pipeline import Pipeline
from filterd.pipeline.reply import DEFERRAL, TOO_LARGE, Reply
from filterd.pipeline.scan import Outcome, Scan
from filterd.settings import Milter, Settings

# libmilter sends the last answer after the callback has returned.
_LAST_ANSWER_SECONDS = 0.3


class MilterServer:
    def __init__(
        self, pipeline: Pipeline, relay: Callable[[Settings, Scan], Awaitable[Reply]]
    ) -> None:
        """`relay` sends a copy by SMTP, since the MTA can keep only one."""
        self._relay = relay
        self._pipeline = pipeline
        self._in_flight: set[Transaction] = set()
        self._tasks: set[asyncio.Task[None]] = set()  # the loop itself holds them only weakly
        self._last_end = 0.0
        self._is_draining = False

    @property
    def is_idle(self) -> bool:
        return not self._in_flight and time.monotonic() - self._last_end > _LAST_ANSWER_SECONDS

    @property
    def _settings(self) -> Milter:
        assert self._pipeline.settings.milter
        return self._pipeline.settings.milter

    async def start(self, listener: socket.socket) -> None:
        self._loop = asyncio.get_running_loop()
        self._acceptor = libmilter.Acceptor(
            listener,
            connect=self._on_connect,
            helo=self._on_helo,
            mail=self._answered(self._on_mail),
            recipient=self._collecting(libmilter.RECIPIENT, Transaction.add_recipient),
            field=self._collecting(libmilter.FIELD, Transaction.add_field),
            body=self._collecting(libmilter.BODY, Transaction.add_body),
            end=self._answered(self._on_end),
            abort=self._end_transaction,
        )

    def drain(self) -> None:
        """Stopping libmilter would cut off the messages in flight, so only defer new ones."""
        self._is_draining = True
        self._acceptor.release_address()

    def _on_connect(self, context: Context, hostname: str, _: int, address: object) -> int:
        connection_of(context).client = Client.connected(hostname, address)
        return CONTINUE

    def _on_helo(self, context: Context, name: str) -> int:
        connection = connection_of(context)
        connection.client = connection.client._replace(helo=name)
        return CONTINUE

    def _on_mail(self, context: Context, *words: bytes) -> int:
        self._end_transaction(context)
        connection = connection_of(context)
        user = macro(context, "{auth_authen}")
        connection.client = connection.client._replace(user=user)
        is_own = self._pipeline.is_outgoing(Envelope(client=connection.client.address))
        connection.passes_unscored = not self._settings.score_authenticated if user else is_own
        protocol = "ESMTP" + "S" * bool(macro(context, "{tls_version}")) + "A" * bool(user)
        received = connection.client.received(macro(context, "j"), macro(context, "v"), protocol)
        message = Transaction(
            *(connection.client, words, received, self._pipeline.settings.state_dir),
            sees_spaces=connection.sees_spaces,
            server=self._pipeline.authserv_id,
        )
        self._in_flight.add(message)
        connection.message = message
        if self._is_draining:
            self._end_transaction(context)
            return _give_up(context, DEFERRAL)
        return CONTINUE

    def _on_end(self, context: Context) -> int:
        connection = connection_of(context)
        if not (
            message := connection.message
        ):  # part of it was lost to a fault, which has been logged
            return _give_up(context, DEFERRAL)
        try:
            message.add_body(b"")
            envelope, data = message.envelope(macro(context, "i")), message.spool.read()
            if message.copy_id and self._pipeline.store.receipts.is_announced(
                envelope, message.copy_id
            ):
                return CONTINUE  # our own copy, on its way back in
            edits = Edits(context, message, self._send_copy)
            outcome = self._run_on_loop(
                self._pipeline.process(
                    *(envelope, data, edits.deliver),
                    edits.hold if self._settings.hold_queue else None,
                    send_copy=self._send_copy,
                    score_outgoing=not connection.passes_unscored,
                )
            )
        except TooLargeError:
            log.warning("message-too-large", size=message.spool.size)
            return _give_up(context, TOO_LARGE)
        finally:
            self._end_transaction(context)
        if not outcome.reply.is_ok:
            return libmilter.refuse(context, outcome.reply)
        return CONTINUE if message.is_left_with_mta else libmilter.DISCARD

    async def _send_copy(self, scan: Scan) -> Reply:
        """Sendmail shows it to us again. Until then its id is a secret, so no sender has it."""
        with self._pipeline.store.receipts.announcing(scan.envelope, scan.id):
            return await self._relay(self._pipeline.settings, scan)

    def _run_on_loop(self, work: Coroutine[Any, Any, Outcome]) -> Outcome:
        """As `asyncio.run_coroutine_threadsafe` and a wait for its result, with less CPU.

        Scoring must not run in libmilter's threads. libmilter moves a connection between them, and
        pymilter moves the interpreter's thread state along, which can abort Python 3.13.
        """
        results: SimpleQueue[Outcome | Exception] = SimpleQueue()

        async def run() -> None:
            result: Outcome | Exception = Outcome("defer", DEFERRAL)  # stands if it is cancelled
            try:
                result = await work
            except Exception as error:
                result = error
            finally:
                self._tasks.discard(asyncio.current_task())
                results.put(result)

        self._loop.call_soon_threadsafe(lambda: self._tasks.add(self._loop.create_task(run())))
        if isinstance(result := results.get(), Exception):
            raise result
        return result

    def _end_transaction(self, context: Context) -> int:
        connection = connection_of(context)
        if message := connection.message:
            connection.message, self._last_end = None, time.monotonic()
            message.spool.close()
            self._in_flight.discard(message)
        return CONTINUE

    def _answered(self, step: Callback) -> Callback:
        def callback(context: Context, *arguments: object) -> int:
            try:
                return step(context, *arguments)
            except Exception as error:
                self._pipeline.fault(error)
                return _give_up(context, DEFERRAL)

        return callback

    def _collecting(self, step: int, add: Callable[..., None]) -> Callback:
        """The MTA does not wait for these steps, so a fault is answered at the message's end."""

        def callback(context: Context, *arguments: object) -> int:
            connection = connection_of(context)
            try:
                if connection.message:
                    add(connection.message, *arguments)
            except Exception as error:
                self._pipeline.fault(error)
                self._end_transaction(context)
            return libmilter.answer_at(step, connection)

        return callback


def _give_up(context: Context, reply: Reply) -> int:
    """filterd only takes note of outgoing mail, so its own troubles do not stop that."""
    if connection_of(context).passes_unscored:
        return libmilter.ACCEPT
    return libmilter.refuse(context, reply)
