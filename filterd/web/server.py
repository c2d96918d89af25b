"""Serving pages on a listener that is already open."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.applications import Starlette

from filterd.pipeline.pipeline import Pipeline
from filterd.web.app import build_app
from filterd.web.console import Console


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the daemon handles signals itself


class HttpServer:
    def __init__(self, app: Starlette) -> None:
        self._server = _Server(
            uvicorn.Config(
                app,
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
            )
        )

    @property
    def is_idle(self) -> bool:
        return self._task.done()

    async def start(self, listener: socket.socket) -> None:
        self._task = asyncio.create_task(self._server.serve([listener]))

    def drain(self) -> None:
        self._server.should_exit = True


class ConsoleServer(HttpServer):
    def __init__(self, pipeline: Pipeline, secret: str | None, *, may_release: bool = True) -> None:
        """Only `filterd dev` has no secret."""
        console = Console(pipeline, is_dev=not secret, may_release=may_release)
        super().__init__(build_app(console, secret))
