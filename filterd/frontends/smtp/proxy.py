"""The SMTP proxy: its listener, its sessions and its connections to the next hop."""

import asyncio
import socket
import ssl

from filterd.address import Address
from filterd.frontends.accepting import accept
from filterd.frontends.smtp.hop import Hop, RelayHop
from filterd.frontends.smtp.pool import Pool
from filterd.frontends.smtp.session import SHUTTING_DOWN, Session
from filterd.pipeline.pipeline import Pipeline
from filterd.settings import Proxy


class ProxyServer:
    tls: ssl.SSLContext | None = None
    accepts_auth = False

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.hostname = socket.gethostname()
        self.sessions: set[Session] = set()
        self.is_draining = False
        self.pool = Pool(self.hostname)
        self._listener: asyncio.Server | None = None

    @property
    def settings(self) -> Proxy:
        return self.pipeline.settings.proxy or Proxy()

    @property
    def is_idle(self) -> bool:
        return not self.sessions

    async def start(self, listener: socket.socket) -> None:
        self._listener = await accept(listener, lambda: Session(self))

    def drain(self) -> None:
        """Take no new messages. Each session ends once its message is answered."""
        self.is_draining = True
        if self._listener:
            self._listener.close()
        for session in list(self.sessions):
            if not session.is_in_transaction:
                session.hang_up(SHUTTING_DOWN)
        self.pool.close()

    def new_hop(self, relay: Address) -> Hop:
        return RelayHop(self.pool, relay, self.settings.relay_timeout)
