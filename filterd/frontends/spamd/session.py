"""One request, from its first line to its answer."""

import asyncio
import os
from collections.abc import Iterator
from concurrent.futures import Executor

from msgspec.structs import replace

from filterd.frontends.spamd import verdict
from filterd.frontends.spamd.connection import BLANK_LINE, LINE_END, Connection
from filterd.frontends.spamd.envelope import envelope_of
from filterd.frontends.spamd.message import Message, receive
from filterd.frontends.spamd.request import Request, RequestError, read_fields, read_first_line
from filterd.frontends.spamd.tell import Tell, read_tell
from filterd.mail.scan import in_pieces
from filterd.pipeline.pipeline import Pipeline
from filterd.pipeline.reply import Reply
from filterd.pipeline.scan import Scan

_OK = b"SPAMD/1.1 0 EX_OK\r\n"


def our_fault() -> RequestError:
    return RequestError("the filter cannot do this now; its log has the cause", os.EX_TEMPFAIL)


class Session:
    def __init__(self, connection: Connection, pipeline: Pipeline, teaching: Executor) -> None:
        self._connection = connection
        self._pipeline = pipeline
        self._teaching = teaching
        self._scored: tuple[Scan, float] | None = None

    async def run(self) -> None:
        connection, settings = self._connection, self._pipeline.settings
        command, version = read_first_line(await connection.read_until(LINE_END))
        if command == "SKIP":  # the client has changed its mind
            return
        if command == "PING":
            await self._connection.write(b"SPAMD/1.5 0 PONG\r\n")
            return
        request = Request(command, version, read_fields(await connection.read_until(BLANK_LINE)))
        if command == "TELL" and not (settings.spamd and settings.spamd.tell):
            raise RequestError("TELL is off; set spamd.tell = true", os.EX_NOPERM)
        tell = read_tell(request) if command == "TELL" else None
        sent = await receive(connection.stream, request, settings.state_dir)
        message = await self._pipeline.reading(sent, Message.of, sent, settings.state_dir)
        await (self._teach(tell, message) if tell else self._score(request, message))

    async def _teach(self, tell: Tell, message: Message) -> None:
        job = self._teaching.submit(tell.carry_out, message.data, self._pipeline.learning)
        await self._connection.write(_OK + await asyncio.wrap_future(job) + b"\r\n")

    async def _score(self, request: Request, message: Message) -> None:
        envelope = envelope_of(message, request.user)
        await self._pipeline.process(
            envelope, message.data, self._take, score_outgoing=True, may_withhold=False
        )
        if not self._scored:
            raise our_fault()
        scan, score = self._scored
        if request.command in ("HEADERS", "PROCESS"):
            await self._return_message(request, message, scan, score)
            return
        text = ""
        if request.command == "SYMBOLS":
            text = ",".join(verdict.symbols(scan)) + ("\r\n" if request.version < 1.3 else "")
        elif request.command == "REPORT" or (
            request.command == "REPORT_IFSPAM" and score >= verdict.REQUIRED
        ):
            text = "".join(f"{line}\n" for line in verdict.report(scan, score))
        body = text.encode()
        await self._connection.write(_answer_header(request, score, len(body)) + body)

    async def _take(self, scan: Scan) -> Reply:
        """Stands in for delivery. The reply goes only to the history."""
        model = self._pipeline.learning.table.current() if scan.decision.verdict == "spam" else None
        classifier = self._pipeline.settings.classifier
        is_trained = model is not None and model.standing(classifier).stage == "trained"
        score = verdict.points(scan.decision, is_trained=is_trained)
        self._scored = scan, score
        return Reply.of(250, f"2.0.0 Gave {score:.1f} points to a spamd client, which acts itself")

    async def _return_message(
        self, request: Request, message: Message, scan: Scan, score: float
    ) -> None:
        fields = verdict.header_fields(scan, score)

        def tag(header: bytes) -> Iterator[bytes]:
            return replace(scan, data=header).tagged(fields, also_drop=("x-spam-level",))

        sent = message.sent
        header, start = await self._pipeline.reading(sent, message.new_header, tag)
        if request.command == "HEADERS":
            start = len(sent)
        body = in_pieces(sent, start)
        length = len(header) + len(sent) - start
        await self._connection.write(
            _answer_header(request, score, length) + header + next(body, b"")
        )
        for piece in body:
            await self._connection.write(piece)
            await asyncio.sleep(0)


def _answer_header(request: Request, score: float, length: int) -> bytes:
    """Clients of version 1.2, such as Exim, expect exactly one field."""
    words = ("No", "Yes") if request.command == "REPORT_IFSPAM" else ("False", "True")
    spam = f"Spam: {words[score >= verdict.REQUIRED]} ; {score:.1f} / {verdict.REQUIRED}\r\n"
    size = f"Content-length: {length}\r\n"
    if request.command == "CHECK":
        fields = spam
    elif request.version >= 1.3:
        fields = size + spam
    else:
        fields = size if request.command in ("HEADERS", "PROCESS") else spam
    return b"%b%b\r\n" % (_OK, fields.encode())
