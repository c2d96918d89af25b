"""What happens to every message, whichever front end received it."""

import asyncio
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from filterd import log
from filterd.checks.checks import Checks
from filterd.checks.facts import Facts
from filterd.checks.replies import Replies
from filterd.errors import FilterdError, RelayError
from filterd.learning.learning import Learning
from filterd.mail.envelope import Envelope
from filterd.mail.scan import Data
from filterd.pipeline.counters import Counters
from filterd.pipeline.recorder import Recorder
from filterd.pipeline.reply import DEFERRAL, Reply, rejection
from filterd.pipeline.scan import HandOver, Outcome, Scan
from filterd.pipeline.scorer import Scorer
from filterd.policy.decision import Action, Decision
from filterd.policy.rules import decide
from filterd.settings import Settings
from filterd.store.digests import may_be_digest
from filterd.store.store import Store

if TYPE_CHECKING:
    from filterd.checks.dns.verifier import Verifier

T = TypeVar("T")

# A larger message is read in a thread, so that the other connections go on.
_LARGEST_INLINE = 128 * 1024
# So that the client has its reply within 10 seconds, however many messages wait with it.
_STORE_SECONDS = 9
_DIGEST_SECONDS = 2
_DIGEST = Decision(0.0, "ham", "digest", "deliver", 1.0)
_CLIENT_LEFT = Outcome("defer", DEFERRAL, "the client left")
_OUTGOING = Decision(0.0, "ham", "outgoing", "deliver", 1.0)


class Pipeline:
    """Each process has one. `process` runs on that process's event loop."""

    def __init__(self, settings: Settings, store: Store, counters: Counters) -> None:
        self.store = store
        self.counters = counters
        self.learning = Learning(settings, store.lessons)
        self.recorder = Recorder(store, counters)
        self._scoring = ThreadPoolExecutor(4, "score")
        # Threads of their own, so that a slow database holds up no mail that can do without it.
        self._storing = ThreadPoolExecutor(8, "store")
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self.store.configure(settings)
        self.learning.configure(settings)
        self.settings = settings
        self._replies = Replies(self.store.correspondents, notes_posts=settings.checks_senders)
        self._checks = Checks(settings, partial(self._step_failed, "check"), self._replies)
        self._verifier: Verifier | None = None
        self.authserv_id = ""
        if settings.dns:
            from filterd.checks.dns import verifier

            on_failure = partial(self._step_failed, "check")
            self._verifier = verifier.Verifier(settings.dns, settings.site.domains, on_failure)
            self.authserv_id = socket.gethostname()
        self._scorer = Scorer(
            settings, self.learning.table.current, partial(self._step_failed, "scoring")
        )

    async def process(
        self,
        envelope: Envelope,
        data: Data,
        deliver: HandOver,
        hold: HandOver | None = None,
        *,
        score_outgoing: bool = False,
    ) -> Outcome:
        """Gather facts, score, decide, act and record.

        `deliver` passes the message on, and `hold`, if given, takes the place of our quarantine.
        The reply is 250 only if one of those, or the quarantine, has the message.
        """
        started = time.monotonic()
        if self.settings.digest and may_be_digest(data) and await self._is_digest(data):
            # Like outgoing mail, it passes unchanged.
            scan = Scan(envelope, data, Facts(is_outgoing=True), _DIGEST, started)
            return await self._act_or_defer(scan, deliver, None)
        if self.settings.site.relays and not envelope.is_authenticated:
            envelope = await self._reading(data, self._checks.with_first_client, envelope, data)
        # Released mail may come back from an address in `site.clients`, but no user wrote it.
        is_outgoing = self.is_outgoing(envelope) and not await self._reading(
            data, self.store.quarantine.is_release_announced, data
        )
        if is_outgoing and not score_outgoing:
            scan = Scan(envelope, data, Facts(is_outgoing=True), _OUTGOING, started)
            return await self._pass_unscored(scan, deliver)
        scan = await self._examine(envelope, data, started, is_outgoing=is_outgoing)
        outcome = _CLIENT_LEFT  # stands if this task is cancelled
        try:
            outcome = await self._act_or_defer(scan, deliver, hold)
        finally:
            self.recorder.record(scan, outcome)
        if is_outgoing and outcome.action == "deliver" and scan.decision.verdict != "spam":
            self._remember(scan)
        return outcome

    def is_outgoing(self, envelope: Envelope) -> bool:
        clients = self.settings.site.clients
        return envelope.is_authenticated or any(envelope.client in net for net in clients)

    def fault(self, error: BaseException, **details: object) -> None:
        """Count and log an error."""
        if isinstance(error, RelayError):
            kind = "relay"
        else:
            kind = "store" if isinstance(error, FilterdError | OSError) else "internal"
        self.counters.count_error(kind)
        log.failure(f"{kind}-failed", error, **details)

    async def _is_digest(self, data: Data) -> bool:
        """While the database is down, a digest is filtered like any other mail."""
        deadline = time.monotonic() + _DIGEST_SECONDS

        def ask() -> bool:
            with suppress(FilterdError), self.store.database.until(deadline):
                return self.store.digests.is_own(data)
            return False

        return await asyncio.wrap_future(self._storing.submit(ask))

    async def _examine(
        self, envelope: Envelope, data: Data, started: float, *, is_outgoing: bool
    ) -> Scan:
        """Gather facts, score and decide."""
        excerpt = await self._reading(data, self._scorer.read, data)
        verified, authserv_id = None, self.authserv_id
        if self._verifier and not is_outgoing:
            run = partial(self._reading, data)
            verified = await self._verifier.verify(envelope, data, excerpt.link_hosts, run)
        facts = await self._reading(
            data, self._checks.gather, envelope, data, verified, is_outgoing
        )
        score = await self._reading(data, self._scorer.score_excerpt, excerpt, facts.tokens)
        decision = decide(score, facts, self.settings.thresholds)
        scan = Scan(envelope, data, facts, decision, started, authserv_id=authserv_id)
        keeps_history = self.settings.history.keep_days
        if keeps_history:
            self.recorder.history.note_evidence(scan, score.clues)
        if facts.findings or (keeps_history and len(data) > _LARGEST_INLINE):
            await self._reading(data, self.recorder.history.identify, scan)
        return scan

    async def _pass_unscored(self, scan: Scan, deliver: HandOver) -> Outcome:
        outcome = await self._act_or_defer(scan, deliver, None)
        if outcome.action == "deliver":
            self._remember(scan)
        envelope = scan.envelope
        optional = {"user": envelope.user, "queue_id": envelope.queue_id, "reply": outcome.note}
        log.event(
            "unscored",
            client=envelope.client,
            sender=envelope.sender or "<>",
            action=outcome.action,
            **{key: value for key, value in optional.items() if value},
        )
        return outcome

    def _remember(self, scan: Scan) -> None:
        """Never raises, since the message has gone."""
        try:
            self._replies.remember(scan.envelope, scan.data)
        except Exception as error:
            self.fault(error, id=scan.id)

    async def _act_or_defer(self, scan: Scan, deliver: HandOver, hold: HandOver | None) -> Outcome:
        try:
            return await self._act(scan, deliver, hold)
        except Exception as error:
            self.fault(error, id=scan.id)
            return Outcome("defer", DEFERRAL)

    async def _act(self, scan: Scan, deliver: HandOver, hold: HandOver | None) -> Outcome:
        if self._needs_store(scan):
            deadline = time.monotonic() + _STORE_SECONDS
            job = self._storing.submit(self._act_in_store, scan, deadline, may_keep=not hold)
            await asyncio.wrap_future(job)
        action = scan.decision.action
        if action == "reject":
            return Outcome(action, rejection(scan.id))
        if action == "deliver":
            reply = await deliver(scan)
        elif hold:
            reply = await hold(scan)
        else:
            reply = Reply.of(250, f"2.0.0 Ok: accepted as {scan.id}")
        return _outcome_of(action, reply)

    def _needs_store(self, scan: Scan) -> bool:
        """Mail that is to be delivered waits for the database only if it may be a release."""
        decision = scan.decision
        return decision.action != "deliver" or (
            decision.verdict != "ham" and self.store.quarantine.is_release_announced(scan.data)
        )

    def _act_in_store(self, scan: Scan, deadline: float, *, may_keep: bool) -> None:
        """Let a message that is being released pass as ham. Keep one that is to be quarantined."""
        with self.store.database.until(deadline):
            with suppress(FilterdError):  # with the database down, nothing is being released
                if self.store.quarantine.is_being_released(scan.envelope, scan.data):
                    scan.decision = scan.decision.overruled("ham", "released", "deliver")
            if scan.decision.action == "quarantine" and may_keep:
                self._quarantine(scan)

    def _quarantine(self, scan: Scan) -> None:
        decision = scan.decision
        if scan.facts.findings and scan.identity:  # at once, and even if no history is kept
            self.store.findings.add_now(scan.id, scan.identity, scan.facts.findings)
        self.store.quarantine.add(
            *(scan.id, scan.envelope, scan.without_false_results()),
            *(decision.excerpt, decision.indicator, decision.verdict_text),
        )

    async def _reading(self, data: Data, step: Callable[..., T], *arguments: object) -> T:
        """Run a step whose time grows with `data`."""
        if len(data) <= _LARGEST_INLINE:
            return step(*arguments)
        return await asyncio.wrap_future(self._scoring.submit(step, *arguments))

    def _step_failed(self, step: str, error: Exception) -> None:
        self.counters.count_error("scoring")
        log.failure(f"{step}-failed", error)


def _outcome_of(action: Action, reply: Reply) -> Outcome:
    if reply.is_ok:
        return Outcome(action, reply)
    return Outcome("defer" if reply.code < 500 else "refused", reply, str(reply))
