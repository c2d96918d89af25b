"""What each kind of child process does, until the supervisor tells it to stop or dies."""

import asyncio
import select
import signal
import socket
import time
from collections.abc import Callable
from typing import Protocol

import uvloop

from filterd.daemon.control import Receiver
from filterd.daemon.maintenance import POLL_SECONDS, Maintenance
from filterd.pipeline.pipeline import Pipeline

DRAIN_SECONDS = 60
_SAVE_SECONDS = 2
_SAVE_AT = 256  # entries of the history, which are then saved sooner


class FrontEnd(Protocol):
    @property
    def is_idle(self) -> bool: ...

    async def start(self, listener: socket.socket) -> None: ...

    def drain(self) -> None: ...


Service = tuple[Callable[[Pipeline], FrontEnd], socket.socket]


def apply_new_settings(control: Receiver, pipeline: Pipeline) -> bool:
    """Take new settings from the supervisor, and return whether to go on."""
    try:
        settings = control.receive()
    except (EOFError, OSError):
        return False
    if settings:
        pipeline.configure(settings)
    return True


def run_maintenance(pipeline: Pipeline, control: Receiver) -> None:
    maintenance = Maintenance(pipeline)
    while True:
        maintenance.run_due_tasks()
        pipeline.counters.beat(pipeline.counters.row, time.monotonic())
        if select.select([control], [], [], POLL_SECONDS)[0] and not apply_new_settings(
            control, pipeline
        ):
            return


def run_worker(services: list[Service], pipeline: Pipeline, control: Receiver) -> None:
    async def main() -> None:
        loop, stopping = asyncio.get_running_loop(), asyncio.Event()

        def on_control() -> None:
            if not apply_new_settings(control, pipeline):
                loop.remove_reader(control.fileno())
                stopping.set()

        loop.add_reader(control.fileno(), on_control)
        loop.add_signal_handler(signal.SIGTERM, stopping.set)
        await serve(services, pipeline, stopping)

    uvloop.run(main())


async def serve(
    services: list[Service],
    pipeline: Pipeline,
    stopping: asyncio.Event,
    drain_seconds: float = DRAIN_SECONDS,
) -> None:
    """Serve until told to stop, and then finish the messages in flight."""
    front_ends = []
    for make, listener in services:
        front_ends.append(make(pipeline))
        await front_ends[-1].start(listener)
    tasks = [
        asyncio.create_task(_send_heartbeats(pipeline)),
        asyncio.create_task(_save_regularly(pipeline)),
    ]
    await stopping.wait()
    for front_end in front_ends:
        front_end.drain()
    deadline = time.monotonic() + drain_seconds
    while not all(front_end.is_idle for front_end in front_ends) and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    for task in tasks:
        task.cancel()
    await asyncio.to_thread(pipeline.recorder.save, is_stopping=True)


async def _send_heartbeats(pipeline: Pipeline) -> None:
    while True:
        pipeline.counters.beat(pipeline.counters.row, time.monotonic())
        await asyncio.sleep(1)


async def _save_regularly(pipeline: Pipeline) -> None:
    while True:
        for _ in range(8):
            await asyncio.sleep(_SAVE_SECONDS / 8)
            if pipeline.store.history.waiting >= _SAVE_AT:
                break
        try:
            await asyncio.to_thread(pipeline.recorder.save)
        except Exception as error:  # or nothing would ever be saved again
            pipeline.fault(error, task="save")
