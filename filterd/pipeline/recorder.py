"""The last step: what became of a message goes into the log, the metrics and the history."""

import time

from filterd import log
from filterd.errors import FilterdError
from filterd.pipeline.counters import Counters
from filterd.pipeline.history_writer import HistoryWriter
from filterd.pipeline.reply import DEFERRAL
from filterd.pipeline.scan import Outcome, Scan
from filterd.store.store import Store

_CLIENT_LEFT = Outcome("defer", DEFERRAL, "the client left")


class Recorder:
    def __init__(self, store: Store, counters: Counters) -> None:
        self._store = store
        self._counters = counters
        self.history = HistoryWriter(store.history, self._failed)
        self._is_failing = False

    def record(self, copies: list[Scan]) -> None:
        """Never waits for the database: the daemon calls `save` every few seconds."""
        for copy in copies:
            others = [x.id for x in copies if x is not copy] if len(copies) > 1 else []
            self._record(copy, copy.outcome or _CLIENT_LEFT, others)

    def _record(self, scan: Scan, outcome: Outcome, others: list[str]) -> None:
        envelope, decision, own = scan.envelope, scan.decision, scan.own_verdicts
        seconds = time.monotonic() - scan.started
        self._counters.count_message(decision.verdict, outcome.action, seconds)
        if outcome.action != "defer":  # a deferred message is tallied when it is sent again
            self._store.tallies.add(decision.verdict, decision.indicator)
        log.event(
            "message",
            id=scan.id,
            client=envelope.client,
            sender=envelope.sender or "<>",
            recipients=",".join(envelope.recipients),
            size=len(scan.data),
            indicator=f"{decision.indicator:.4f}",
            verdict=decision.verdict,
            action=outcome.action,
            time=f"{seconds:.4f}",
            reason=decision.reason or None,
            own_verdicts=",".join(map(": ".join, own.items())) if own else None,
            other_copies=",".join(others) if others else None,
            held_back=decision.held_back,
            queue_id=envelope.queue_id or None,
            reply=outcome.note or None,
        )
        if self._store.history.keep_days:
            self.history.add(scan, outcome, others)
            if scan.facts.findings and scan.identity:
                self._store.findings.add(scan.id, scan.identity, scan.facts.findings)

    def save(self, *, is_stopping: bool = False) -> None:
        """Write what waits in memory. After a fault it waits on, for the next call."""
        self.history.flush()
        try:
            self._store.tallies.save()
            self._store.correspondents.save()
            self._store.findings.save()
            self._store.history.save()
            self._is_failing = False
        except FilterdError as error:
            if not self._is_failing:  # once, not at every try
                log.warning("history-waiting", cause=error)
            self._is_failing = True
        if lost := self._store.history.take_lost(is_stopping=is_stopping):
            self._counters.count_error("store")
            log.warning("history-lost", messages=lost)

    def _failed(self, scan: Scan, error: Exception) -> None:
        self._counters.count_error("internal")
        log.failure("history-failed", error, id=scan.id)
