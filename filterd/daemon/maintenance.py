"""The tasks that run beside the mail: new lessons, users' reports and expiry."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from filterd import log
from filterd.learning import reports
from filterd.learning.upkeep import TableUpkeep
from filterd.pipeline.pipeline import Pipeline

POLL_SECONDS = 0.2
_RETRY_SECONDS = 1.0
_EXPIRY_SECONDS = 60
_HISTORY_SECONDS = 10
_EVENT_SECONDS = 1.0
_OPINION_SECONDS = 0.5
_CORRESPONDENT_SECONDS = 1.0
_FAILING_CPU_SHARE = 0.1  # the most of a core that a task may spend on attempts that fail


class Maintenance:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._due: dict[str, float] = {}
        self._failing: dict[str, str] = {}
        self._history_due = 0.0
        self._aside = ThreadPoolExecutor(1, "opinion")
        self._opinion_update: Future[None] | None = None
        self._upkeep = TableUpkeep(
            pipeline.learning.table, pipeline.store.lessons, pipeline.settings.state_dir
        )

    def run_due_tasks(self) -> None:
        """Call every POLL_SECONDS. Never raises."""
        self._attempt("reserve", self._refill_reserve, _EXPIRY_SECONDS)
        self._attempt("reports", self._collect_reports, 0)
        self._attempt("learning", self._update_table, 0)
        self._attempt("opinion", self._update_opinion, _OPINION_SECONDS)
        self._attempt("events", self._log_events, _EVENT_SECONDS)
        self._attempt("reindex", self._pipeline.store.quarantine.reindex, _EVENT_SECONDS)
        self._attempt("correspondents", self._update_correspondents, _CORRESPONDENT_SECONDS)
        self._attempt("settlements", self._pipeline.learning.settling.publish, _EVENT_SECONDS)
        self._attempt("files", self._pipeline.store.expire_files, _EXPIRY_SECONDS)
        self._attempt("expiry", self._expire, _EXPIRY_SECONDS)
        self._attempt("history", self._expire_history, 0)
        self._attempt("report-expiry", self._pipeline.learning.expire_waiting, _EXPIRY_SECONDS)

    def _attempt(self, task: str, work: Callable[[], object], interval: float) -> None:
        if time.monotonic() < self._due.get(task, 0):
            return
        started = time.thread_time()
        try:
            work()
        except Exception as error:
            spent = time.thread_time() - started
            interval = max(interval, _RETRY_SECONDS, spent / _FAILING_CPU_SHARE)
            if self._failing.get(task) != str(error):  # once, not every second
                self._pipeline.fault(error, task=task)
            self._failing[task] = str(error)
        else:
            if self._failing.pop(task, None) is not None:
                log.event("recovered", task=task)
        self._due[task] = time.monotonic() + interval

    def _update_table(self) -> None:
        self._upkeep.update(self._pipeline.settings.classifier)

    def _update_opinion(self) -> None:
        """In a thread, because many new lessons keep the language model busy for seconds."""
        opinion = self._pipeline.learning.opinion
        if opinion and (not self._opinion_update or self._opinion_update.done()):
            self._opinion_update = self._aside.submit(opinion.update)

    def _collect_reports(self) -> None:
        if folder := self._pipeline.settings.lessons.reports:
            reports.collect(folder, self._pipeline.learning)

    def _refill_reserve(self) -> None:
        if reserve := self._pipeline.store.database.engine.reserve:
            reserve.refill()

    def _update_correspondents(self) -> None:
        self._pipeline.store.correspondents.fetch()
        self._pipeline.store.correspondents.expire()

    def _log_events(self) -> None:
        for name, fields in self._pipeline.store.quarantine.events.take():
            log.event(name, **fields)

    def _expire_history(self) -> None:
        """A batch at a time, so that a long backlog holds up neither lessons nor other writers."""
        if time.monotonic() < self._history_due:
            return
        store, settings = self._pipeline.store, self._pipeline.settings
        keep_days = max(settings.history.keep_days, settings.quarantine.keep_days)
        if not any([store.history.expire(), store.findings.expire(keep_days)]):
            self._history_due = time.monotonic() + _HISTORY_SECONDS

    def _expire(self) -> None:
        days = self._pipeline.settings.quarantine.keep_days
        for held in self._pipeline.store.quarantine.expire(time.time() - days * 86400):
            log.event("expired", id=held.id, sender=held.envelope.sender, days=f"{days:g}")
