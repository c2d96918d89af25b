"""Accepting clients on a listener that is already open."""

import asyncio
import socket
from collections.abc import Callable
from typing import Any

from filterd.address import parse_ip

BACKLOG = 1024


async def accept(listener: socket.socket, new_protocol: Callable[[], Any]) -> asyncio.Server:
    loop = asyncio.get_running_loop()
    create = loop.create_unix_server if listener.family == socket.AF_UNIX else loop.create_server
    return await create(new_protocol, sock=listener, backlog=BACKLOG)


def client_of(peer: object) -> str:
    """Return the IP address for a transport's `peername`, which is None if the client has gone."""
    if isinstance(peer, tuple):
        return str(parse_ip(peer[0]) if ":" in peer[0] else peer[0])
    return "" if peer is None else "127.0.0.1"  # whoever may open a unix socket is on this host
