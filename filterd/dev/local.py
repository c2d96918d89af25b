"""The whole daemon in one process, for `filterd dev` and the pytest fixture."""

import asyncio
import threading
from functools import partial
from typing import Self

from filterd.address import Address
from filterd.daemon import children, listeners
from filterd.daemon.maintenance import POLL_SECONDS, Maintenance
from filterd.dev.answers import Answer
from filterd.dev.inbox import DevProxy, ImplicitTlsProxy
from filterd.errors import SettingsError
from filterd.pipeline.counters import Counters
from filterd.pipeline.pipeline import Pipeline
from filterd.settings import Settings
from filterd.store.store import Store
from filterd.web.preview import Shown


class LocalRelay:
    """Serves from a thread while the `with` block lasts."""

    def __init__(
        self,
        settings: Settings,
        smtp: Address,
        web: Address | None = None,
        *,
        smtps: Address | None = None,
        forwards: bool = False,
    ) -> None:
        for address in filter(None, (smtp, smtps, web)):
            if not address.is_loopback:
                raise SettingsError(
                    f"{address} is not a loopback address; only `serve` may face a network"
                )
        self.answers: list[Answer] = []
        self.store = Store(settings)
        self.store.quarantine.searched_body = lambda data: Shown(data).searched()
        self.pipeline = Pipeline(settings, self.store, Counters())
        listener = listeners.listen(smtp, "--smtp")
        self.address = listeners.address_of(listener)
        self.services: list[children.Service] = [
            (partial(DevProxy, self.answers, forwards), listener)
        ]
        if smtps:
            listener = listeners.listen(smtps, "--smtps")
            self.smtps_address = listeners.address_of(listener)
            self.services.append((partial(ImplicitTlsProxy, self.answers, forwards), listener))
        if web:
            from filterd.web.server import ConsoleServer

            listener = listeners.listen(web, "--web")
            self.web_address = listeners.address_of(listener)
            self.services.append(
                (partial(ConsoleServer, secret=None, may_release=forwards), listener)
            )
        self._stopped = threading.Event()
        self._threads = [
            threading.Thread(target=run, daemon=True) for run in (self._serve, self._maintain)
        ]

    def __enter__(self) -> Self:
        self.pipeline.learning.table.catch_up()
        self._loop, self._stopping = asyncio.new_event_loop(), asyncio.Event()
        for thread in self._threads:
            thread.start()
        while not self.pipeline.counters.total("heartbeat"):
            if not self._threads[0].is_alive():
                raise RuntimeError("the local relay did not start")
            self._stopped.wait(0.002)
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._loop.call_soon_threadsafe(self._stopping.set)
        for thread in self._threads:
            thread.join()
        self.store.database.close()

    def _serve(self) -> None:
        # Not uvloop: aiosmtpd's STARTTLS is built on asyncio's own transports.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(
                children.serve(self.services, self.pipeline, self._stopping, drain_seconds=1)
            )

    def _maintain(self) -> None:
        maintenance = Maintenance(self.pipeline)
        while not self._stopped.wait(POLL_SECONDS):
            maintenance.run_due_tasks()
        self.store.database.close()
