"""Opening the sockets that the daemon serves, with errors that say what to do."""

import errno
import os
import resource
import shutil
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filterd import limits
from filterd.address import Address
from filterd.errors import NoSuchGroupError, SettingsError, UnavailableError
from filterd.frontends.accepting import BACKLOG

_NOT_UP_YET = (
    *(errno.EADDRNOTAVAIL, errno.ENODEV),
    *(socket.EAI_AGAIN, socket.EAI_FAIL, socket.EAI_NODATA, socket.EAI_NONAME),
)


def listen(address: Address, key: str) -> socket.socket:
    """`key` is the setting or option that gave the address."""
    with _explained(address, key):
        if address.path:
            _clear_stale(address.path)
            listener = socket.create_server(address.path, family=socket.AF_UNIX, backlog=BACKLOG)
            os.chmod(address.path, 0o660)
            return listener
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        listener = socket.create_server(
            (address.host, address.port), family=family, backlog=BACKLOG
        )
        # Accepted sockets inherit this. Without it, each message waits 40 ms for a delayed ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener


def address_of(listener: socket.socket) -> Address:
    name = listener.getsockname()
    return Address(path=name) if isinstance(name, str) else Address(*name[:2])


def _clear_stale(path: str) -> None:
    """Remove a socket that a dead daemon left, but not one that is in use."""
    with suppress(FileNotFoundError):
        if stat.S_ISSOCK(os.lstat(path).st_mode):
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(path) == errno.ECONNREFUSED:
                    os.unlink(path)


def set_access(path: str, mode: str, group: str | None) -> None:
    if group:
        try:
            shutil.chown(path, group=group)
        except LookupError:
            raise NoSuchGroupError(group) from None
        except PermissionError:
            raise SettingsError(
                f"milter.group: filterd's user is not in the group {group!r}; add it there,"
                " or leave this out and make the socket's folder set-group-ID"
            ) from None
    os.chmod(path, int(mode, 8))


def allow_many_files() -> None:
    """A connection may need three descriptors: client, next hop and spool file."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 4 * limits.CONNECTIONS
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, allowed), hard))


@contextmanager
def _explained(address: Address, key: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UnavailableError(
                f"{address} is in use; stop what listens there, or change {key}"
            ) from None
        cause = str(error.strerror or error).partition(" (while")[0]
        failure = f"{key}: cannot listen on {address}: {cause}"
        # At boot, an address or the lookup of a name may be only seconds away.
        if error.errno in _NOT_UP_YET:
            raise UnavailableError(
                f"{failure}; wait until the network is up, or name an address of this host"
            ) from None
        fixes = {
            errno.ENOENT: "; create its folder",
            errno.EACCES: "; let filterd's user write to its folder"
            if address.path
            else "; use a port above 1023, or give filterd the capability CAP_NET_BIND_SERVICE",
        }
        raise SettingsError(failure + fixes.get(error.errno or 0, "")) from None
