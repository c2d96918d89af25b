"""The daemon's morning run."""

import threading
import time
from datetime import date

from filterd import log
from filterd.digest import links
from filterd.digest.sending import Mailing, Result, today_at
from filterd.pipeline.pipeline import Pipeline

HOUR = 7
_RETRY_SECONDS = 600


class Schedule:
    """From HOUR on, it sends what was due at that hour. So it makes up for any outage."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._refused: dict[str, date] = {}  # for good, so not worth another try on that day
        self.stop = threading.Event()

    def run(self) -> None:
        """Return once `stop` is set."""
        while not self.stop.is_set():
            try:
                self.send_due()
            except Exception as error:
                self._pipeline.fault(error, task="digest")
            self.stop.wait(_RETRY_SECONDS - time.time() % _RETRY_SECONDS)

    def send_due(self) -> None:
        store, settings, start = self._pipeline.store, self._pipeline.settings, today_at(HOUR)
        if not settings.digest or time.time() < start:
            return
        self._refused = {name: day for name, day in self._refused.items() if day == date.today()}
        mailing = Mailing(store, settings, self._log)
        mailing.send([name for name in mailing.due(start) if name not in self._refused], self.stop)
        store.digests.expire(time.time() - links.MOST_SECONDS)

    def _log(self, result: Result) -> None:
        recipient, messages, reply = result
        if reply.is_ok:
            log.event("digest-sent", recipient=recipient, messages=messages)
            return
        log.warning("digest-refused", recipient=recipient, reply=reply)
        if reply.code >= 500:
            self._refused[recipient] = date.today()
