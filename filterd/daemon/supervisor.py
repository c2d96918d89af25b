"""`filterd serve`: opens the listeners, forks the children and keeps them alive.

The supervisor has no threads and no database connection, so it can fork at any time.
"""

import gc
import multiprocessing
import os
import select
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.process import BaseProcess
from pathlib import Path

from filterd import log, settings_file
from filterd.classify.tokens import IS_COMPILED
from filterd.daemon import listeners, systemd
from filterd.daemon.children import DRAIN_SECONDS, Service, run_maintenance, run_worker
from filterd.daemon.control import Receiver, Sender, open_channel
from filterd.daemon.services import open_services
from filterd.errors import UNCOMPILED, FilterdError
from filterd.mail.reading import read_excerpt
from filterd.pipeline.counters import Counters
from filterd.pipeline.pipeline import Pipeline
from filterd.settings import Settings
from filterd.store.store import Store

_FORK = multiprocessing.get_context("fork")
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD)
_STUCK_SECONDS = 60
_RESTART_SECONDS = 1.0
_FIRST_TABLE_SECONDS = 3.0
# A message with a style sheet and an undeclared charset.
_NEEDS_EVERY_LIBRARY = b"Content-Type: text/html\n\n<style>b{top:0}</style>caf\xe9 &lt;"


@dataclass
class _Child:
    name: str
    run: Callable[[Pipeline, Receiver], None]
    services: list[Service] = field(default_factory=list)
    process: BaseProcess | None = None
    control: Sender | None = None
    started: float = 0.0


class Supervisor:
    def __init__(self, given: Settings, path: Path | None) -> None:
        self._settings, self._path = given, path
        listeners.allow_many_files()
        Store(given).check()
        mail, others = open_services(given)
        self._services = [*mail, *others.values()]
        # The workers come first: /healthz reads their rows of the counters.
        self._children = [
            _Child("worker", partial(run_worker, mail), mail) for _ in range(given.workers)
        ]
        for role, service in others.items():
            self._children.append(_Child(role, partial(run_worker, [service]), [service]))
        # "keeper" is the role by which the log names the maintenance process.
        self._children.append(_Child("keeper", run_maintenance))
        self._counters = Counters(len(self._children) + 1)
        self._counters.row = len(self._children)
        self._wakeups = socket.socketpair()

    def run(self) -> None:
        self._wakeups[1].setblocking(False)
        signal.set_wakeup_fd(self._wakeups[1].fileno())
        for number in _SIGNALS:
            signal.signal(number, lambda *_: None)
        if not IS_COMPILED:
            log.warning("uncompiled", cause=UNCOMPILED)
        if self._settings.workers > 1:
            read_excerpt(_NEEDS_EVERY_LIBRARY)  # or each worker would load 30 MB for itself
        gc.set_threshold(5000)  # garbage with cycles may hold whole messages
        gc.collect()
        gc.freeze()  # keeps the loaded code in pages that all children share

        # Give the table a moment to be ready. If it takes longer, mail flows meanwhile.
        *others, maintenance = range(len(self._children))
        self._start(maintenance)
        self._await_heartbeats([maintenance], _FIRST_TABLE_SECONDS)
        for row in others:
            self._start(row)
        self._await_heartbeats(others, _STUCK_SECONDS)
        where = ",".join(str(listeners.address_of(listener)) for _, listener in self._services)
        log.event("ready", listen=where, workers=self._settings.workers, pid=os.getpid())
        systemd.notify("READY=1")
        self._supervise()
        signal.set_wakeup_fd(-1)  # a child may end after that socket has been closed
        systemd.notify("STOPPING=1")
        self._stop()
        log.event("stopped")

    def _supervise(self) -> None:
        interval = min(_RESTART_SECONDS, (systemd.watchdog_seconds() or 60) / 3)
        while True:
            systemd.notify("WATCHDOG=1")
            behind = [c.control for c in self._children if c.control and c.control.has_unsent]
            is_signalled, have_room, _ = select.select(self._wakeups[:1], behind, [], interval)
            for control in have_room:
                control.flush()
            if is_signalled:
                received = self._wakeups[0].recv(1024)
                if signal.SIGTERM in received or signal.SIGINT in received:
                    return
                if signal.SIGHUP in received:
                    self._reload()
            for row, heartbeat in enumerate(self._counters.each("heartbeat")[:-1]):
                self._restart_if_needed(row, heartbeat)

    def _restart_if_needed(self, row: int, heartbeat: float) -> None:
        child, now = self._children[row], time.monotonic()
        assert child.process
        assert child.control
        if child.process.is_alive():
            if child.services and now - max(heartbeat, child.started) > _STUCK_SECONDS:
                log.warning("process-stuck", role=child.name, pid=child.process.pid)
                child.process.kill()
        elif now - child.started >= _RESTART_SECONDS:
            status = child.process.exitcode
            log.warning("process-replaced", role=child.name, pid=child.process.pid, status=status)
            self._counters.count_error("worker")
            child.control.close()
            self._start(row)

    def _reload(self) -> None:
        systemd.notify("RELOADING=1")
        try:
            new = settings_file.load(self._path)
            self._settings, fixed = settings_file.reloaded(self._settings, new)
        except FilterdError as error:
            log.failure("reload-failed", error, kept="the old settings")
        else:
            if fixed:
                log.warning("restart-needed", settings=",".join(fixed))
            for child in self._children:
                assert child.control
                child.control.send(self._settings)
            log.event("reloaded")
        systemd.notify("READY=1")

    def _start(self, row: int) -> None:
        child = self._children[row]
        child.control, theirs = open_channel()
        child.process = _FORK.Process(target=self._as_child, args=(row, theirs))
        child.started = time.monotonic()
        # A signal that reached the child before it set its handlers would pass for our own.
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        try:
            child.process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
        theirs.close()

    def _as_child(self, row: int, control: Receiver) -> None:
        signal.set_wakeup_fd(-1)
        for number in _SIGNALS:
            is_ours = number in (signal.SIGINT, signal.SIGHUP)
            signal.signal(number, signal.SIG_IGN if is_ours else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
        # The end of the channel tells a child to stop, so only the supervisor may hold it open.
        for child in self._children:
            if child.control:
                child.control.close()
        me = self._children[row]
        for service in self._services:
            if service not in me.services:
                service[1].close()
        self._counters.row = row
        me.run(
            Pipeline(self._settings, Store(self._settings, timeout_seconds=10), self._counters),
            control,
        )

    def _await_heartbeats(self, rows: list[int], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if all(self._counters.each("heartbeat")[row] for row in rows):
                return
            time.sleep(0.01)

    def _stop(self) -> None:
        for _, listener in self._services:
            if path := listeners.address_of(listener).path:
                Path(path).unlink(missing_ok=True)
            listener.close()
        for child in self._children:
            assert child.control
            child.control.close()
        deadline = time.monotonic() + DRAIN_SECONDS + 15
        for child in self._children:
            assert child.process
            # Maintenance can be cut short at any point, and may be in a long rebuild.
            child.process.join(max(0, deadline - time.monotonic()) if child.services else 1)
            child.process.kill()
