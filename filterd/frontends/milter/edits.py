"""Having the MTA turn the message that it has into one copy."""

import asyncio
import re
from collections.abc import Callable
from functools import partial

from filterd.frontends.milter import libmilter
from filterd.frontends.milter.conversation import Transaction
from filterd.frontends.milter.libmilter import Context
from filterd.mail.subject_tag import tagged_value
from filterd.pipeline.reply import OK, Reply
from filterd.pipeline.scan import HandOver, Scan

# So many edits fit into the socket's buffer, and cannot make the event loop wait.
_MOST_INLINE_EDITS = 10
# Asked to delete an address in a rarer form, as with a source route, Postfix may silently keep it.
_PLAIN_PATH = re.compile(rb"<?[\w+='-]+(?:\.[\w+='-]+)*(?:@[\w-]+(?:\.[\w-]+)*)?>?")


class Edits:
    """For use at the end of a message. A copy that edits cannot make goes by SMTP."""

    def __init__(self, context: Context, message: Transaction, send_copy: HandOver) -> None:
        self._context = context
        self._message = message
        self._send_copy = send_copy
        self.is_left_with_mta = False

    async def deliver(self, scan: Scan) -> Reply:
        if scan.facts.is_outgoing:
            self.is_left_with_mta = True
            return OK
        paths = self._message.paths
        is_for_all = len(paths) == len(set(scan.envelope.rcpts))
        if not is_for_all and not all(map(_PLAIN_PATH.fullmatch, paths.values())):
            return await self._send_copy(scan)
        try:
            edits = self._for_subject(scan) + ([] if is_for_all else self._for_recipients(scan))
        except UnicodeDecodeError:  # pymilter passes only UTF-8 to the MTA
            return await self._send_copy(scan)
        return await self._apply(scan, edits)

    async def hold(self, scan: Scan) -> Reply:
        """Held mail gets no subject tag, since it is delivered only if somebody wants it."""
        libmilter.hold(self._context, f"spam indicator {scan.decision.indicator:.4f}")
        return await self._apply(scan, self._for_recipients(scan))

    def _for_recipients(self, scan: Scan) -> list[Callable[[], None]]:
        context, paths = self._context, self._message.paths
        kept = {paths[rcpt].decode(errors="replace") for rcpt in scan.envelope.rcpts}
        others = {path.decode(errors="replace") for path in paths.values()} - kept
        edits = [partial(libmilter.delete_recipient, context, path) for path in others]
        # Postfix names itself in this macro. Sendmail gives a bare version, if anything.
        if others and not libmilter.macro(context, "v")[:1].isalpha():
            # Sendmail deletes the mailbox that an address leads to, which a kept one may share.
            edits += [partial(libmilter.add_recipient, context, x) for x in kept if x.isascii()]
        return [*edits]

    def _for_subject(self, scan: Scan) -> list[Callable[[], None]]:
        if not (tag := scan.decision.subject_tag):
            return []
        edits: list[Callable[[], None]] = []
        for index, (name, value) in enumerate(self._message.subjects or [("Subject", b"")], 1):
            if (tagged := tagged_value(value, tag)) != value:
                text = tagged.decode().replace("\r\n", "\n")
                # A field that is not there is added.
                edits.append(partial(libmilter.change_field, self._context, name, index, text))
        return edits

    async def _apply(self, scan: Scan, edits: list[Callable[[], None]]) -> Reply:
        """Make these edits, and replace incoming copies of our fields with ours."""
        context, forged = self._context, self._message.forged

        def apply() -> None:
            for edit in edits:
                edit()
            for name, indexes in forged.items():
                libmilter.delete_fields(context, name, indexes)
            for name, value in reversed(scan.headers()):
                libmilter.prepend_field(context, name, value)

        if len(edits) + sum(map(len, forged.values())) > _MOST_INLINE_EDITS:
            await asyncio.to_thread(apply)
        else:
            apply()
        self.is_left_with_mta = True
        return OK
