"""Spreading a command's work over the processor's cores.

The workers are forks, so they share the token table and need no start-up. Unlike those of the
standard library's pools, they end when the command is killed. The daemon has threads, and so must
not use this.
"""

import os
import pickle
import select
import socket
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Generic, Protocol, TypeVar

Batch = TypeVar("Batch")
Result = TypeVar("Result")

_ALONE = 3  # so few batches are not worth a fork
_MOST_WORKERS = 8  # more would only wait for the command to feed them
_BUFFER = 4 * 1024 * 1024  # asked of the kernel, so that a worker can leave its result and rest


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


class _Pool(Generic[Batch, Result]):
    """A worker has one batch at a time, so neither side can block the other by writing."""

    def __init__(self, work: Callable[[Batch], Result], size: int, stack: ExitStack) -> None:
        self._work, self._size, self._stack = work, size, stack
        self._forked = 0
        self._idle: list[socket.socket] = []
        self._busy: dict[socket.socket, _Job[Batch, Result]] = {}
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
        try:
            data = pickle.dumps(job.batch, pickle.HIGHEST_PROTOCOL)
        except TypeError:  # a large message is a mapped file
            return False
        if not self._idle:
            return False
        worker = self._idle.pop()
        self._busy[worker] = job
        with suppress(OSError):  # `_collect` will find that it has died
            worker.sendall(data)
        return True

    def _collect(self) -> None:
        """Take one result. A second worker would stay idle until that one had been used."""
        worker = select.select(list(self._busy), [], [])[0][0]
        job = self._busy.pop(worker)
        try:
            with worker.makefile("rb") as file:
                job.results.append(pickle.load(file))
            self._idle.append(worker)
        except (OSError, EOFError, pickle.UnpicklingError):
            job.results.append(self._work(job.batch))

    def _fork(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            for end in (ours, theirs):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER)
            if not (pid := os.fork()):
                try:
                    for other in (ours, *self._idle, *self._busy):
                        other.close()
                    _serve(self._work, theirs)
                finally:
                    os._exit(0)
        self._stack.callback(os.waitpid, pid, 0)
        self._idle.append(self._stack.enter_context(ours))


def _serve(work: Callable[[Batch], Result], command: socket.socket) -> None:
    """Work until the command closes its end."""
    file = command.makefile("rb")
    while True:
        command.sendall(pickle.dumps(work(pickle.load(file)), pickle.HIGHEST_PROTOCOL))
