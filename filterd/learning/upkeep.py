"""Keeping a daemon's token table in step with the lessons."""

import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from filterd import log
from filterd.classify.layout import Classifier, Totals
from filterd.errors import UnavailableError
from filterd.learning.token_table import CannotPublishError, TokenTable
from filterd.policy import training
from filterd.store.lessons import AT_ONCE, Lessons

_LONGEST_BULK_WAIT = 5.0
_FIRST_RETRY_WAIT = 2.0
_LONGEST_RETRY_WAIT = 300.0
_STEPS_A_TURN = 4


class _Failure(NamedTuple):
    cause: str
    when: float
    wait: float
    free_bytes: int


class _Derivation(threading.Thread):
    def __init__(self, table: TokenTable) -> None:
        super().__init__(name="derivation", daemon=True)  # it can be cut short at any point
        self._table = table
        self.error: Exception | None = None

    def run(self) -> None:
        try:
            self._table.derive(_taking_turns)
        except Exception as error:
            self.error = error


def _taking_turns(steps: range) -> Iterator[int]:
    """Hand over the interpreter lock, or other threads wait 5 ms after each of their queries."""
    for step in steps:
        if not step % _STEPS_A_TURN:
            time.sleep(0)
        yield step


class TableUpkeep:
    def __init__(self, table: TokenTable, lessons: Lessons, state_dir: Path) -> None:
        self._table = table
        self._lessons = lessons
        self._state_dir = state_dir
        self._last_seq: int | None = None
        self._updated = 0.0
        self._totals: Totals | None = None
        self._failure: _Failure | None = None
        self._derivation: _Derivation | None = None
        self._claim: BinaryIO | None = None

    def update(self, classifier: Classifier) -> None:
        """Publish a new table if there are new lessons. Call it several times a second."""
        self._claim = self._claim or self._table.claim_derivations()
        seq, before = self._lessons.position().seq, self._last_seq
        self._last_seq = seq
        # A command that is adding lessons in bulk derives the table itself when it has finished.
        is_bulk = before is not None and seq - before >= AT_ONCE
        may_derive = not is_bulk or time.monotonic() - self._updated >= _LONGEST_BULK_WAIT
        if self._table.is_behind():
            self._publish_unless_failing(may_derive)
        elif self._derivation and not self._derivation.is_alive():
            self._derivation = None
        self._failure = None
        if not may_derive:
            return
        self._updated = time.monotonic()
        model = self._table.current()
        if model and model.totals != self._totals:
            totals = self._totals = model.totals
            state = training.describe(model.standing(classifier))
            log.event("training", ham=totals.ham, spam=totals.spam, state=state)

    def _publish_unless_failing(self, may_derive: bool) -> None:
        """After a failure, wait twice as long each time, or until the disk has more room."""
        last = self._failure
        is_waiting = last and time.monotonic() < last.when + last.wait
        if last and is_waiting and self._free_bytes() <= 2 * last.free_bytes:
            raise CannotPublishError(last.cause, None)
        try:
            self._publish(may_derive)
        except Exception as error:
            # A database that is down costs nothing to ask again.
            if isinstance(error, CannotPublishError) or not isinstance(error, UnavailableError):
                wait = min(2 * last.wait, _LONGEST_RETRY_WAIT) if last else _FIRST_RETRY_WAIT
                self._failure = _Failure(str(error), time.monotonic(), wait, self._free_bytes())
            raise

    def _publish(self, may_derive: bool) -> None:
        if self._derivation and not self._derivation.is_alive():
            self._finish_derivation()
        if self._table.add_new_lessons() or not may_derive:
            return
        if not self._derivation:
            self._derivation = _Derivation(self._table)
            self._derivation.start()
        # There is no table to add lessons to, or it is not yet known whether one can be made.
        if self._failure or not self._table.current():
            self._finish_derivation()

    def _finish_derivation(self) -> None:
        derivation, self._derivation = self._derivation, None
        assert derivation
        derivation.join()
        if derivation.error:
            raise derivation.error

    def _free_bytes(self) -> int:
        try:
            return shutil.disk_usage(self._state_dir).free
        except OSError:
            return 0
