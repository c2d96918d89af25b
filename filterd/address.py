"""Socket addresses as they are written in settings."""

from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Self


class Address:
    """`host:port`, `[::1]:port` or `unix:/path`. Postfix's `inet:` prefix is understood."""

    def __init__(self, host: str = "", port: int = 0, path: str = "") -> None:
        self.host, self.port, self.path = host, port, path

    @classmethod
    def parse(cls, text: str) -> Self:
        text = text.strip().removeprefix("inet:")
        if text.startswith("unix:/"):
            return cls(path=text.removeprefix("unix:"))
        host, _, port = text.rpartition(":")
        if not host or host == "unix" or not port.isdecimal() or int(port) > 65535:
            raise ValueError(f'{text!r} is neither "host:port" nor "unix:/absolute/path"')
        return cls(host.strip("[]"), int(port))

    @property
    def is_loopback(self) -> bool:
        ip = parse_ip(self.host)
        return self.host == "localhost" or bool(ip and ip.is_loopback)

    def __str__(self) -> str:
        if self.path:
            return f"unix:{self.path}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Address) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


@lru_cache(maxsize=1024)
def parse_ip(text: str) -> IPv4Address | IPv6Address | None:
    try:
        ip = ip_address(text.lower().removeprefix("ipv6:"))
    except ValueError:
        return None
    return (isinstance(ip, IPv6Address) and ip.ipv4_mapped) or ip


class Network:
    """An address or a CIDR block."""

    def __init__(self, text: str) -> None:
        self._network = ip_network(text.strip().replace("[", "").replace("]", ""))

    def __contains__(self, client: str) -> bool:
        ip = parse_ip(client)
        return ip is not None and ip in self._network

    def __str__(self) -> str:
        return str(self._network)
