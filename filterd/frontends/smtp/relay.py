"""A small SMTP client that sends commands as they came and hands back replies as they are.

General clients rewrite addresses and parameters, which a proxy must not do.
"""

import asyncio
import re
from collections.abc import Awaitable, Iterable
from functools import lru_cache
from typing import Any, Self

from filterd.address import Address
from filterd.errors import RelayError
from filterd.frontends.smtp.framing import encode_data
from filterd.frontends.stream import Stream
from filterd.mail.envelope import Envelope
from filterd.pipeline.reply import Reply

_REPLY = re.compile(rb"(?:[2-5]\d\d-[^\n]*\n)*([2-5]\d\d)(?: [^\n]*|\r?)\n")
_UNFINISHED = re.compile(rb"(?:[2-5]\d\d-[^\n]*\n)*[^\n]*")
_LONGEST_REPLY = 64 * 1024
_LONGEST_COMMAND = 500


class Connection:
    """One command at a time. Any fault closes it and raises RelayError."""

    def __init__(self, address: Address, timeout: float) -> None:
        self.address = address
        self.timeout = timeout
        # From the end of the data until its reply, the next hop may or may not have the message.
        self.is_outcome_unknown = False
        self._stream = Stream(timeout, on_timeout=self._silence)
        self._has_sent_data_command = False
        self._xforward: set[str] = set()
        self._takes_pipelining = False

    @classmethod
    async def open(cls, address: Address, timeout: float, hostname: str) -> Self:
        self, loop = cls(address, timeout), asyncio.get_running_loop()
        protocol: Any = self._stream
        try:
            async with asyncio.timeout(timeout):
                if address.path:
                    await loop.create_unix_connection(lambda: protocol, address.path)
                else:
                    await loop.create_connection(lambda: protocol, address.host, address.port)
        except OSError as error:
            raise self._failure(f"cannot connect: {error.strerror or 'timed out'}") from None
        try:
            await self._greet(hostname)
        except BaseException:
            self.abort()
            raise
        return self

    @property
    def is_usable(self) -> bool:
        stream = self._stream
        return not (stream.unread or stream.has_ended or stream.transport.is_closing())

    def mail(self, envelope: Envelope) -> Awaitable[Reply]:
        if envelope.xforward and self._xforward:
            return self._send_in_order(
                [*self._xforward_commands(envelope), f"MAIL {envelope.mail}"]
            )
        return self._command(f"MAIL {envelope.mail}")

    def rcpt(self, argument: str) -> Awaitable[Reply]:
        return self._command(f"RCPT {argument}")

    def noop(self) -> Awaitable[Reply]:
        return self._command("NOOP")

    async def data(self, pieces: Iterable[bytes]) -> Reply:
        stream, self._has_sent_data_command = self._stream, True
        try:
            reply = await self._command("DATA")
            self._has_sent_data_command = False
            if reply.code >= 400:
                return reply
            if reply.code != 354:
                raise self._failure(f"answered DATA with {reply}")
            for number, piece in enumerate(encode_data(pieces)):
                if number:
                    await asyncio.sleep(0)  # lets the other connections run
                    await stream.drain()
                if stream.unread:
                    return await self._early_refusal()
                self._write(piece)
            self.is_outcome_unknown = True
            reply = await stream.until(self._take_reply)
            self.is_outcome_unknown = False
            return reply
        except BaseException:
            self.abort()
            raise

    def quit(self) -> None:
        """Leave between commands."""
        if self._stream.write(b"QUIT\r\n"):
            self._stream.close()

    def abort(self) -> None:
        """Leave at once. A next hop drops a message that it has not seen the end of."""
        if self._stream.transport:
            self._stream.transport.abort()

    async def _greet(self, hostname: str) -> None:
        reply = await self._stream.until(self._take_reply)
        if reply.is_ok:
            reply = await self._command(f"EHLO {hostname}")
            if reply.code >= 500:
                reply = await self._command(f"HELO {hostname}")
        if not reply.is_ok:
            raise self._failure(f"turned us away: {reply}")
        if offer := re.search(rb"(?mi)^250[- ]XFORWARD ([ -~]*)", reply.text):
            self._xforward = set(offer[1].decode().upper().split())
        self._takes_pipelining = bool(re.search(rb"(?mi)^250[- ]PIPELINING\r?$", reply.text))

    def _xforward_commands(self, envelope: Envelope) -> list[str]:
        commands: list[str] = []
        for attribute in envelope.xforward:
            if attribute.partition("=")[0].upper() in self._xforward:
                if not commands or len(commands[-1]) + len(attribute) > _LONGEST_COMMAND:
                    commands.append("XFORWARD")
                commands[-1] += f" {attribute}"
        return commands

    async def _send_in_order(self, commands: list[str]) -> Reply:
        """Return the last reply. XFORWARD is only a hint, so its refusal does not stop the mail."""
        if self._takes_pipelining:
            reply = await self._command("\r\n".join(commands))
            for _ in commands[1:]:
                reply = await self._stream.until(self._take_reply)
        else:
            for command in commands:
                reply = await self._command(command)
        return reply

    async def _early_refusal(self) -> Reply:
        reply = await self._stream.until(self._take_reply)
        if reply.is_ok:
            raise self._failure(f"answered {reply} before the end of the data")
        self.abort()
        return reply

    def _command(self, line: str) -> Awaitable[Reply]:
        if self._stream.unread:
            raise self._failure("spoke out of turn")
        self._write(f"{line}\r\n".encode("utf-8", "surrogateescape"))
        return self._stream.until(self._take_reply)

    def _write(self, data: bytes) -> None:
        if not self._stream.write(data):
            raise self._failure("closed the connection")

    def _take_reply(self) -> Reply | None:
        unread = self._stream.unread
        if unread:
            if found := _first_reply(bytes(unread)):
                reply, size = found
                del unread[:size]
                if 300 <= reply.code < 400 and not self._has_sent_data_command:
                    raise self._failure(f"answered out of turn: {reply}")
                return reply
            if len(unread) > _LONGEST_REPLY or not _UNFINISHED.fullmatch(unread):
                raise self._failure("does not speak SMTP")
        if self._stream.has_ended:
            raise self._failure("closed the connection")
        return None

    def _silence(self) -> RelayError:
        return self._failure(f"silent for {self.timeout:g} seconds")

    def _failure(self, cause: str) -> RelayError:
        self.abort()
        if self.is_outcome_unknown:
            cause += " after the end of the data, so it may have the message"
        return RelayError(f"next hop {self.address}: {cause}")


@lru_cache(maxsize=16)  # most replies are the same for every message
def _first_reply(received: bytes) -> tuple[Reply, int] | None:
    """Return it with its size, if it is whole."""
    found = _REPLY.match(received, 0, _LONGEST_REPLY)
    return found and (Reply(int(found[1]), b"\r\n".join(found[0].splitlines())), found.end())
