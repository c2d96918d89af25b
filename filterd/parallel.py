"""Spreading a command's work over the processor's cores.

The workers are forks, so they share the token table and need no start-up. Unlike those of the
standard library's pools, they end when the command is killed. The daemon has threads, and so must
not use this.
"""

import mmap
import os
import pickle
import select
import socket
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, Protocol, TypeVar

Batch = TypeVar("Batch")
Result = TypeVar("Result")

_ALONE = 3  # so few batches are not worth a fork
_MOST_WORKERS = 8  # more would only wait for the command to feed them
_ROOM = 64 * 1024 * 1024  # for a batch or its result; only what is used takes memory


class Runner(Protocol):
    def __call__(
        self, work: Callable[[Batch], Result], batches: Iterable[Batch]
    ) -> Iterator[tuple[Batch, Result]]:
        """Yield each batch with its result, in order."""


def in_turn(
    work: Callable[[Batch], Result], batches: Iterable[Batch]
) -> Iterator[tuple[Batch, Result]]:
    return ((batch, work(batch)) for batch in batches)


def in_parallel(
    work: Callable[[Batch], Result], batches: Iterable[Batch]
) -> Iterator[tuple[Batch, Result]]:
    """For work that uses no database and whose only effect is its result.

    A batch that cannot be pickled, or whose worker fails or dies, is done in this process.
    """
    left = iter(batches)
    yield from in_turn(work, islice(left, _ALONE))
    most = min(_cores(), _MOST_WORKERS)
    if most == 1:
        yield from in_turn(work, left)
        return
    with ExitStack() as stack:
        pool = _Pool(work, most, stack)
        for batch in left:
            yield from pool.submit(batch)
        yield from pool.finish()


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass
class _Job(Generic[Batch, Result]):
    batch: Batch
    results: list[Result]  # its result, once it has one


class _Channel:
    """Two processes take turns to leave an object in shared memory, and say so on a socket."""

    def __init__(self, bell: socket.socket, memory: mmap.mmap) -> None:
        self.bell, self._memory = bell, memory

    def fileno(self) -> int:
        return self.bell.fileno()

    def send(self, value: object) -> None:
        self._memory.seek(0)
        pickle.dump(value, self._memory, pickle.HIGHEST_PROTOCOL)
        self.bell.sendall(b"!")

    def receive(self) -> Any:
        if not self.bell.recv(1):
            raise ConnectionResetError
        return pickle.loads(self._memory)


class _Pool(Generic[Batch, Result]):
    """A worker has one batch at a time."""

    def __init__(self, work: Callable[[Batch], Result], size: int, stack: ExitStack) -> None:
        self._work, self._size, self._stack = work, size, stack
        self._forked = 0
        self._idle: list[_Channel] = []
        self._busy: dict[_Channel, _Job[Batch, Result]] = {}
        self._jobs: deque[_Job[Batch, Result]] = deque()

    def submit(self, batch: Batch) -> Iterator[tuple[Batch, Result]]:
        """Hand out a batch, and then yield the results that are ready, in order."""
        if not self._idle and self._forked < self._size:
            self._forked += 1
            with suppress(OSError):
                self._fork()
        # The second condition bounds the results that wait behind a slow batch.
        while self._busy and (
            not self._idle or (len(self._jobs) > 4 * self._size and not self._jobs[0].results)
        ):
            self._collect()
        job: _Job[Batch, Result] = _Job(batch, [])
        self._jobs.append(job)
        if not self._send(job):
            job.results.append(self._work(batch))
        yield from self._ready()

    def finish(self) -> Iterator[tuple[Batch, Result]]:
        while self._jobs:
            self._collect()
            yield from self._ready()

    def _ready(self) -> Iterator[tuple[Batch, Result]]:
        while self._jobs and self._jobs[0].results:
            job = self._jobs.popleft()
            yield job.batch, job.results[0]

    def _send(self, job: _Job[Batch, Result]) -> bool:
        if not self._idle:
            return False
        try:
            self._idle[-1].send(job.batch)
        except (TypeError, ValueError):  # it holds a mapped file, or is too large
            return False
        except OSError:
            pass  # `_collect` will find that the worker has died
        self._busy[self._idle.pop()] = job
        return True

    def _collect(self) -> None:
        """Take one result. A second worker would stay idle until that one had been used."""
        worker = select.select(list(self._busy), [], [])[0][0]
        job = self._busy.pop(worker)
        try:
            job.results.append(worker.receive())
            self._idle.append(worker)
        except OSError:
            job.results.append(self._work(job.batch))

    def _fork(self) -> None:
        memory = self._stack.enter_context(mmap.mmap(-1, _ROOM))
        ours, theirs = socket.socketpair()
        with theirs:
            if not (pid := os.fork()):
                try:
                    for bell in (ours, *(other.bell for other in (*self._idle, *self._busy))):
                        bell.close()
                    command = _Channel(theirs, memory)
                    while True:  # until the command closes its end
                        command.send(self._work(command.receive()))
                finally:
                    os._exit(0)
        self._stack.callback(os.waitpid, pid, 0)
        self._idle.append(_Channel(self._stack.enter_context(ours), memory))
