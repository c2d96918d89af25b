"""Timeouts for blocking calls. One thread watches them all, as a timer each would cost more
than most database statements do.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_POLL_SECONDS = 0.05


@dataclass(eq=False)
class _Timeout:
    deadline: float
    action: Callable[[], None]
    acting: threading.Thread | None = None


class _Watchdog:
    """Its thread runs only while there is something to watch."""

    _is_watching: bool

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    @contextmanager
    def after(self, seconds: float, action: Callable[[], None]) -> Iterator[None]:
        """Call `action` in a thread if the block lasts this long. The block's end waits for it."""
        timeout = _Timeout(time.monotonic() + seconds, action)
        with self._lock:
            if not self._is_watching:
                threading.Thread(target=self._watch, name="watchdog", daemon=True).start()
                self._is_watching = True
            self._timeouts.add(timeout)
        try:
            yield
        finally:
            with self._lock:
                self._timeouts.discard(timeout)
            if timeout.acting:
                timeout.acting.join()

    def _watch(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            with self._lock:
                if not self._timeouts:
                    self._is_watching = False
                    return
                for timeout in self._timeouts:
                    if not timeout.acting and timeout.deadline <= time.monotonic():
                        timeout.acting = threading.Thread(target=timeout.action, daemon=True)
                        timeout.acting.start()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._timeouts: set[_Timeout] = set()
        self._is_watching = False


after = _Watchdog().after
