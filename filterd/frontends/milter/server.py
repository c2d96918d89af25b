"""The milter on the event loop: from a collected message to the answer for the MTA."""

import asyncio
import socket
from collections.abc import Awaitable, Callable

from filterd import log
from filterd.frontends.milter import libmilter
from filterd.frontends.milter.callbacks import Callbacks
from filterd.frontends.milter.conversation import Connection
from filterd.frontends.milter.edits import Edits
from filterd.frontends.milter.libmilter import CONTINUE, Context, connection_of, macro
from filterd.mail.spool import TooLargeError
from filterd.pipeline.pipeline import Pipeline
from filterd.pipeline.reply import DEFERRAL, TOO_LARGE, Reply
from filterd.pipeline.scan import Scan
from filterd.settings import Milter, Settings


class MilterServer:
    def __init__(
        self, pipeline: Pipeline, relay: Callable[[Settings, Scan], Awaitable[Reply]]
    ) -> None:
        """`relay` sends a copy by SMTP, since the MTA can keep only one."""
        self.pipeline = pipeline
        self._relay = relay
        self._callbacks = Callbacks(self)
        self._tasks: dict[Context, asyncio.Task[None]] = {}  # the loop holds them only weakly

    @property
    def is_idle(self) -> bool:
        return self._callbacks.is_idle

    @property
    def _settings(self) -> Milter:
        assert self.pipeline.settings.milter
        return self.pipeline.settings.milter

    async def start(self, listener: socket.socket) -> None:
        self._loop = asyncio.get_running_loop()
        self._acceptor = libmilter.Acceptor(listener, self._callbacks)

    def drain(self) -> None:
        """Stopping libmilter would cut off the messages in flight, so only defer new ones."""
        self._callbacks.is_draining = True
        self._acceptor.release_address()

    def begin_filtering(self, context: Context, answer: Callable[[int], None]) -> None:
        """Have `answer` called once, with what the callback at the message's end is to return."""
        self._tasks[context] = self._loop.create_task(self._answer(context, answer))

    def defer(self, context: Context) -> int:
        return self._give_up(context, DEFERRAL)

    async def _answer(self, context: Context, answer: Callable[[int], None]) -> None:
        result = libmilter.TEMPFAIL  # stands if this is cancelled
        try:
            result = await self._filter(context)
        except Exception as error:
            self.pipeline.fault(error)
            result = self.defer(context)
        finally:
            del self._tasks[context]
            answer(result)

    async def _filter(self, context: Context) -> int:
        connection = connection_of(context)
        if not (message := connection.message):  # lost to a fault, which has been logged
            return self.defer(context)
        try:
            envelope, data = message.envelope(macro(context, "i")), message.read()
        except TooLargeError:
            log.warning("message-too-large", size=message.size)
            return self._give_up(context, TOO_LARGE)
        receipts = self.pipeline.store.receipts
        if message.copy_id and receipts.is_announced(envelope, message.copy_id):
            return CONTINUE  # our own copy, on its way back in
        edits = Edits(context, message, self._send_copy)
        outcome = await self.pipeline.process(
            envelope,
            data,
            edits.deliver,
            edits.hold if self._settings.hold_queue else None,
            send_copy=self._send_copy,
            score_outgoing=not self._passes_unscored(connection),
        )
        if not outcome.reply.is_ok:
            return libmilter.refuse(context, outcome.reply)
        return CONTINUE if edits.is_left_with_mta else libmilter.DISCARD

    async def _send_copy(self, scan: Scan) -> Reply:
        """Sendmail shows it to us again. Until then its id is a secret, so no sender has it."""
        with self.pipeline.store.receipts.announcing(scan.envelope, scan.id):
            return await self._relay(self.pipeline.settings, scan)

    def _passes_unscored(self, connection: Connection) -> bool:
        if connection.user:
            return not self._settings.score_authenticated
        return self.pipeline.is_own_client(connection.client().address)

    def _give_up(self, context: Context, reply: Reply) -> int:
        """filterd only takes note of outgoing mail, so its own troubles do not stop that."""
        if self._passes_unscored(connection_of(context)):
            return libmilter.ACCEPT
        return libmilter.refuse(context, reply)
