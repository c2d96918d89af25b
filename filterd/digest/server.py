"""What the daemon's digest process runs: the page, and the schedule."""

import asyncio
import socket

from filterd.digest.app import build_app
from filterd.digest.schedule import Schedule
from filterd.pipeline.pipeline import Pipeline
from filterd.web.server import HttpServer


class DigestServer(HttpServer):
    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(build_app(pipeline))
        self._schedule = Schedule(pipeline)

    @property
    def is_idle(self) -> bool:
        return super().is_idle and self._sending.done()

    async def start(self, listener: socket.socket) -> None:
        await super().start(listener)
        self._sending = asyncio.create_task(asyncio.to_thread(self._schedule.run))

    def drain(self) -> None:
        super().drain()
        self._schedule.stop.set()
