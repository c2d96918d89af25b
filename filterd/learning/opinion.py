"""Asking for the second opinion. The large libraries are loaded only when it is first needed."""

import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

from filterd import log
from filterd.mail.excerpt import Excerpt
from filterd.semantic import model_files
from filterd.store.files import OPINION_FILE
from filterd.store.lessons import Lessons

if TYPE_CHECKING:
    from filterd.semantic.opinion_file import Fitted

# Scores between these log-odds are in doubt. They stay between them, so the opinion alone never
# makes a message certain.
_LOWEST, _HIGHEST = 1.0, 4.5
_FAILING_CPU_SHARE = 0.1  # the most of a core that goes on fits which a full disk cannot take


def is_in_doubt(log_odds: float) -> bool:
    return _LOWEST < log_odds < _HIGHEST


class SecondOpinion:
    def __init__(self, model: str, state_dir: Path, lessons: Lessons) -> None:
        self.model = model
        self._state_dir = state_dir
        self._lessons = lessons
        self._loading = threading.Lock()
        self._loaded: tuple[object, Fitted | None] = None, None
        self._fitted_to: tuple[str, tuple[str, int]] | None = None
        self._last_failure = ""
        self._next_attempt = 0.0

    def share(self, excerpt: Excerpt, log_odds: float) -> float:
        """Return what to add to a score that is in doubt. It needs no database."""
        from filterd.semantic import opinion_file
        from filterd.semantic.encoder import encoder_of

        files = model_files.find(self.model, self._state_dir)
        stamp, path = files.stamp(), self._state_dir / OPINION_FILE
        if not path.exists():
            return 0.0
        with self._loading:
            status = path.stat()
            if (version := (stamp, status.st_ino, status.st_ctime_ns)) != self._loaded[0]:
                self._loaded = version, opinion_file.read(self._state_dir, stamp)
            fitted = self._loaded[1]
            if not fitted or not fitted.regression.weight:
                return 0.0
            encoder = encoder_of(files, stamp)
        vector, known = encoder.embed(excerpt)
        # Text that the model cannot spell all looks alike to it.
        share = fitted.regression.log_odds(vector) * max(2 * known - 1, 0.0)
        return float(min(max(share, _LOWEST - log_odds), _HIGHEST - log_odds))

    def update(self) -> None:
        """Learn from new lessons, if there are any. Never raises. The first time takes seconds."""
        if time.monotonic() < self._next_attempt:
            return
        started = time.thread_time()
        try:
            files = model_files.find(self.model, self._state_dir)
            is_current = self._fitted_to == (files.stamp(), self._lessons.position())
            if not is_current or not (self._state_dir / OPINION_FILE).exists():
                from filterd.learning.opinion_fit import refit

                fitted = refit(files, self._state_dir, self._lessons)
                self._fitted_to, self._last_failure = (fitted.model_stamp, fitted.position), ""
        except Exception as error:
            spent = time.thread_time() - started
            self._next_attempt = time.monotonic() + spent / _FAILING_CPU_SHARE
            self.failed(error)

    def failed(self, error: Exception) -> None:
        """Log a fault once, and not for every message."""
        if str(error) != self._last_failure:
            self._last_failure = str(error)
            log.warning("no-second-opinion", cause=error)
