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
from filterd.checks.lists import is_among
from filterd.checks.replies import Replies
from filterd.checks.settlements import Settlements
from filterd.errors import FilterdError, RelayError
from filterd.learning.learning import Learning
from filterd.mail.envelope import Envelope
from filterd.mail.identity import identity
from filterd.mail.scan import Data
from filterd.pipeline.counters import Counters
from filterd.pipeline.dispatch import Dispatch, Exits
from filterd.pipeline.recorder import Recorder
from filterd.pipeline.scan import HandOver, Outcome, Scan
from filterd.pipeline.scorer import Scorer
from filterd.policy.decision import Decision
from filterd.policy.recipients import Policies
from filterd.policy.rules import ContentScore
from filterd.settings import Settings
from filterd.store.digests import may_be_digest
from filterd.store.store import Store

if TYPE_CHECKING:
    from filterd.checks.dns.verifier import Verifier

T = TypeVar("T")

_LARGEST_INLINE = 128 * 1024  # bytes of a message that is read on the event loop
_DIGEST_SECONDS = 2
_DIGEST = Decision(0.0, "ham", "digest", "deliver", 1.0)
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
        settlements = Settlements(self.store.settlement_file.current)
        self._checks = Checks(
            settings, partial(self._step_failed, "check"), self._replies, settlements
        )
        self._policies = Policies(settings)
        self._verifier: Verifier | None = None
        self.authserv_id = ""
        if settings.dns:
            from filterd.checks.dns import verifier

            on_failure = partial(self._step_failed, "check")
            self._verifier = verifier.Verifier(settings.dns, settings.site.domains, on_failure)
            self.authserv_id = socket.gethostname()
        table, on_failure = self.learning.table, partial(self._step_failed, "scoring")
        self._scorer = Scorer(settings, table.current, on_failure, self.learning.opinion)

    async def process(
        self,
        envelope: Envelope,
        data: Data,
        deliver: HandOver,
        hold: HandOver | None = None,
        *,
        send_copy: HandOver | None = None,
        score_outgoing: bool = False,
        may_withhold: bool = True,
    ) -> Outcome:
        """Gather facts, score, decide, act and record.

        `deliver` passes the message on, and `hold`, if given, takes the place of our quarantine.
        Where recipients differ, they are called for each copy; but with `send_copy` only for the
        last, if any, and that passes on the others. The reply is 250 only if each copy is with one
        of those or in the quarantine. Without `may_withhold` there is one copy, to be delivered.
        """
        started = time.monotonic()
        if self.settings.digest and may_be_digest(data) and await self._is_digest(data):
            # Like outgoing mail, it passes unchanged.
            scan = Scan(envelope, data, Facts(is_outgoing=True), _DIGEST, started)
            return await self._dispatch(envelope, [scan], Exits(deliver)).run()
        if self.settings.site.relays and not envelope.is_authenticated:
            envelope = await self.reading(data, self._checks.with_first_client, envelope, data)
        # Released mail may come back from an address in `site.clients`, but no user wrote it.
        is_outgoing = (
            envelope.is_authenticated or self.is_own_client(envelope.client)
        ) and not await self.reading(data, self.store.quarantine.is_release_announced, data)
        if is_outgoing and not score_outgoing:
            scan = Scan(envelope, data, Facts(is_outgoing=True), _OUTGOING, started)
            return await self._pass_unscored(scan, deliver)
        copies = await self._examine(envelope, data, started, is_outgoing, may_withhold)
        dispatch = self._dispatch(envelope, copies, Exits(deliver, hold, send_copy))
        try:
            is_for_several = len(envelope.rcpts) > 1
            outcome = await (self._run_once_each(dispatch) if is_for_several else dispatch.run())
        finally:
            self.recorder.record(dispatch.copies)
        if is_outgoing:
            for copy in dispatch.copies:
                self._remember(copy)
        return outcome

    def is_own_client(self, client: str) -> bool:
        clients = self.settings.site.clients
        return bool(clients) and is_among(client, clients)

    async def reading(self, data: Data, step: Callable[..., T], *arguments: object) -> T:
        """Run a step whose time grows with `data`, in a thread if it would hold up others."""
        if len(data) <= _LARGEST_INLINE:
            return step(*arguments)
        return await asyncio.wrap_future(self._scoring.submit(step, *arguments))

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
        self, envelope: Envelope, data: Data, started: float, is_outgoing: bool, may_withhold: bool
    ) -> list[Scan]:
        """Gather facts, score and decide."""
        gather, scorer, authserv_id = self._checks.gather, self._scorer, self.authserv_id
        excerpt = verified = None
        if self._verifier and not is_outgoing:
            verifier, run = self._verifier, partial(self.reading, data)
            excerpt = await self.reading(data, scorer.read, data)
            verified = await verifier.verify(envelope, data, excerpt.link_hosts, run)

        def assess() -> tuple[list[Facts], ContentScore]:
            facts = gather(envelope, data, verified, is_outgoing)
            return facts, scorer.score_excerpt(excerpt or scorer.read(data), facts[0].tokens)

        facts, score = await self.reading(data, assess)
        if scorer.wants_second_opinion(score):
            score = await asyncio.wrap_future(self._scoring.submit(scorer.reconsidered, score))
        groups = self._policies.decide(score, envelope.rcpts, facts, may_withhold=may_withhold)
        if len(groups) > 1 and not may_withhold:  # one answer must serve all
            if len({group.decision.verdict for group in groups}) > 1:  # so it is the site's
                common = gather(envelope._replace(rcpts=()), data, verified, is_outgoing)
                groups = self._policies.decide(score, (), common, may_withhold=False)
            groups = [groups[0]._replace(rcpts=envelope.rcpts)]
        copies, history = [], self.recorder.history
        keeps_history = self.settings.history.keep_days
        for rcpts, decision, own_verdicts in groups:
            part = envelope if len(groups) == 1 else envelope._replace(rcpts=rcpts)
            copy = Scan(part, data, facts[0], decision, started, authserv_id, own_verdicts)
            if keeps_history and decision.verdict != "ham":
                history.note_evidence(copy, score.clues)
            copies.append(copy)
        if facts[0].findings or (keeps_history and len(data) > _LARGEST_INLINE):
            for copy in copies:
                await self.reading(data, history.identify, copy)
        return copies

    def _dispatch(self, envelope: Envelope, copies: list[Scan], exits: Exits) -> Dispatch:
        return Dispatch(self.store, self._storing, self.fault, exits, envelope, copies)

    async def _run_once_each(self, dispatch: Dispatch) -> Outcome:
        """Keep a receipt if copies go separately, or did so in an earlier attempt."""
        envelope, first = dispatch.envelope, dispatch.copies[0]
        excerpt, receipts = first.decision.excerpt, self.store.receipts
        label = f"{excerpt.field('message-id')} {excerpt.subject!r}"
        if len(dispatch.copies) == 1 and not receipts.exists(envelope, label):
            return await dispatch.run()
        name = first.identity or await self.reading(first.data, identity, first.data)
        with receipts.open(envelope, label, name) as dispatch.receipt:
            return await dispatch.run()

    async def _pass_unscored(self, scan: Scan, deliver: HandOver) -> Outcome:
        outcome = await self._dispatch(scan.envelope, [scan], Exits(deliver)).run()
        self._remember(scan)
        envelope = scan.envelope
        log.event(
            "unscored",
            client=envelope.client,
            sender=envelope.sender or "<>",
            action=outcome.action,
            user=envelope.user or None,
            queue_id=envelope.queue_id or None,
            reply=outcome.note or None,
        )
        return outcome

    def _remember(self, scan: Scan) -> None:
        """Take note of outgoing mail. Never raises, since the message has gone."""
        try:
            if (
                scan.outcome
                and scan.outcome.action == "deliver"
                and scan.decision.verdict != "spam"
            ):
                self._replies.remember(scan.envelope, scan.data)
        except Exception as error:
            self.fault(error, id=scan.id)

    def _step_failed(self, step: str, error: Exception) -> None:
        self.counters.count_error("scoring")
        log.failure(f"{step}-failed", error)
