"""The step that acts: each copy of a message is passed on, held or refused, under one reply."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from filterd import log
from filterd.errors import FilterdError
from filterd.mail.envelope import Envelope, address_of
from filterd.pipeline.reply import DEFERRAL, OK, Reply, rejection
from filterd.pipeline.scan import HandOver, Outcome, RecipientsRefusedError, Scan
from filterd.policy.decision import Action
from filterd.store.quarantine import new_id
from filterd.store.receipts import Receipt
from filterd.store.store import Store

# So that the client has its reply within 10 seconds, however many messages wait with it.
_STORE_SECONDS = 9
_NOBODY_LEFT = Outcome("deliver", OK)  # all recipients have it from an earlier attempt


class Exits(Struct, frozen=True):
    """The ways out that a front end offers. `Pipeline.process` describes them."""

    deliver: HandOver
    hold: HandOver | None = None
    send_copy: HandOver | None = None


class Dispatch(Struct):
    """One message. `copies` has any held copy first; afterwards, it has those to be recorded."""

    store: Store
    storing: Executor
    fault: Callable[..., None]
    exits: Exits
    envelope: Envelope
    copies: list[Scan]
    receipt: Receipt | None = None
    _is_retry: bool = False  # some recipients have it from an earlier attempt

    async def run(self) -> Outcome:
        """Return the outcome whose reply the client gets, and give each copy its own."""
        first_id = self.copies[0].id
        try:
            outcome = await self._act()
        except Exception as error:
            self.fault(error, id=first_id)
            outcome = Outcome("defer", DEFERRAL)
        if outcome.action == "defer" and self.exits.send_copy:
            self.copies[-1].outcome = None  # the MTA drops the message that it was to keep
        for copy in self.copies:
            copy.outcome = copy.outcome or outcome
        if self.receipt:
            self.receipt.is_finished = outcome.action != "defer"
        return outcome

    async def _act(self) -> Outcome:
        if self.receipt:
            self._leave_out_served(self.receipt)
        if any(map(self._needs_store, self.copies)):
            await self._in_store(self._hold_unless_released)
        if self.copies and self.copies[0].decision.action == "reject":
            return Outcome("reject", rejection(self.copies[0].id))
        outcome, refusals = _NOBODY_LEFT, {}
        if self.exits.hold:  # the MTA can hold only the message that it keeps, which goes last
            self.copies.sort(key=lambda copy: copy.decision.action != "deliver")
        for copy in self.copies:  # which may grow meanwhile
            outcome = copy.outcome or await self._hand_over(copy)
            if outcome.action == "defer":
                return outcome
            copy.outcome = outcome
            if outcome.action == "refused":
                refusals[copy] = outcome.note
        if refusals and (self._is_retry or len(refusals) < len(self.copies)):
            # A 5xx would tell the sender that nobody has it, and bounce after the queue.
            for copy in refusals:
                copy.outcome = None
            await self._in_store(partial(self._hold_refused, refusals))
            return self.copies[-1].outcome or outcome
        return outcome

    def _leave_out_served(self, receipt: Receipt) -> None:
        if not (served := {x for x in self.envelope.rcpts if receipt.has(address_of(x))}):
            return
        self._is_retry = True
        log.event("sent-again", left_out=",".join(sorted(map(address_of, served))))
        for copy in self.copies:
            copy.keep_only([x for x in copy.envelope.rcpts if x not in served])
            if copy.decision.action == "reject":
                copy.decision = copy.decision._replace(action="quarantine")
        self.copies = [copy for copy in self.copies if copy.envelope.rcpts]

    async def _hand_over(self, copy: Scan) -> Outcome:
        deliver, hold, send_copy = self.exits.deliver, self.exits.hold, self.exits.send_copy
        action, is_last = copy.decision.action, copy is self.copies[-1]
        way = hold if hold and action == "quarantine" else deliver
        try:
            reply = await (send_copy if send_copy and not is_last else way)(copy)
        except RecipientsRefusedError as error:
            if others := [x for x in copy.envelope.rcpts if x not in error.rcpts]:
                rest = replace(copy, id=new_id())
                rest.keep_only(others)
                copy.keep_only(error.rcpts)
                self.copies.insert(self.copies.index(copy) + 1, rest)
            reply = error.reply
        # What a milter leaves with its MTA is safe only with the reply, which ends the receipt.
        if self.receipt and reply.is_ok and not (send_copy and is_last):
            self.receipt.add(copy.envelope.recipients)
        return _outcome_of(action, reply)

    def _needs_store(self, copy: Scan) -> bool:
        """Mail that is to be delivered waits for the database only if it may be a release."""
        decision = copy.decision
        return decision.action != "deliver" or (
            decision.verdict != "ham" and self.store.quarantine.is_release_announced(copy.data)
        )

    async def _in_store(self, work: Callable[[], object]) -> None:
        deadline = time.monotonic() + _STORE_SECONDS

        def run() -> None:
            with self.store.database.until(deadline):
                work()

        await asyncio.wrap_future(self.storing.submit(run))

    def _hold_unless_released(self) -> None:
        """A message that is being released passes whole, as ham."""
        first = self.copies[0]
        with suppress(FilterdError):  # with the database down, nothing is being released
            if self.store.quarantine.is_being_released(self.envelope, first.data):
                first.decision = first.decision.overruled("ham", "released", "deliver")
                rcpts = tuple(x for copy in self.copies for x in copy.envelope.rcpts)
                first.envelope, first.own_verdicts = self.envelope._replace(rcpts=rcpts), {}
                self.copies = [first]
        if first.decision.action == "quarantine" and not self.exits.hold:
            self._hold(first)

    def _hold_refused(self, refusals: dict[Scan, str]) -> None:
        for copy, refusal in refusals.items():
            self._hold(copy, refusal)

    def _hold(self, copy: Scan, note: str = "") -> None:
        decision = copy.decision
        if copy.facts.findings and copy.identity:  # at once, and even if no history is kept
            self.store.findings.add_now(copy.id, copy.identity, copy.facts.findings)
        self.store.quarantine.add(
            *(copy.id, copy.envelope, copy.without_false_results()),
            *(decision.excerpt, decision.indicator, decision.verdict_text),
        )
        if self.receipt:
            self.receipt.add(copy.envelope.recipients)
        reply = Reply.of(250, f"2.0.0 Ok: accepted as {copy.id}")
        copy.outcome = Outcome("quarantine", reply, note)


def _outcome_of(action: Action, reply: Reply) -> Outcome:
    if reply.is_ok:
        return Outcome(action, reply)
    return Outcome("defer" if reply.code < 500 else "refused", reply, str(reply))
