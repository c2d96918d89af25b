"""All that depends on `milter`, pymilter's low-level binding of libmilter.

tests/frontends/test_libmilter.py fails if a release changes what is used here.
"""

import os
import signal
import socket
import stat
import threading
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import cython  # noqa: F401
import milter

from filterd import log
from filterd.address import Address
from filterd.errors import UnavailableError
from filterd.frontends.milter.conversation import Connection
from filterd.mail.envelope import from_wire
from filterd.pipeline.reply import Reply

Context: TypeAlias = Any  # pymilter's handle of one connection from the MTA; it has no types

CONTINUE: int = milter.CONTINUE
ACCEPT: int = milter.ACCEPT
DISCARD: int = milter.DISCARD
TEMPFAIL: int = milter.TEMPFAIL
# The steps at which the MTA is asked not to wait for an answer.
CONNECT: int = milter.P_NR_CONN
HELO: int = milter.P_NR_HELO
RECIPIENT: int = milter.P_NR_RCPT
FIELD: int = milter.P_NR_HDR
BODY: int = milter.P_NR_BODY

_ACTIONS = milter.ADDHDRS | milter.CHGHDRS | milter.ADDRCPT | milter.DELRCPT | milter.QUARANTINE
# The end of the header is not skipped: libmilter would never answer a message without fields.
_HEADER_END: int = milter.P_NR_EOH
_UNANSWERED = CONNECT | HELO | RECIPIENT | FIELD | _HEADER_END | BODY
_STEPS = milter.P_NOUNKNOWN | milter.P_HDR_LEADSPC | _UNANSWERED
_NO_ANSWER: int = milter.NOREPLY


def register(name: str, *, over_tcp: bool) -> None:
    """Over TCP, DATA is answered though nothing is done there: that spares a 40 ms delayed ACK."""
    if over_tcp:
        milter.register(name, data=_carry_on, negotiate=partial(_negotiate, _STEPS))
    else:
        milter.register(name, negotiate=partial(_negotiate, _STEPS | milter.P_NODATA))


def open_socket(address: Address) -> socket.socket:
    """Have libmilter listen, before the workers are forked, and return its socket."""
    family = "inet6" if ":" in address.host else "inet"
    milter.setconn(
        f"unix:{address.path}" if address.path else f"{family}:{address.port}@{address.host}"
    )
    register("filterd", over_tcp=not address.path)
    # libmilter does not tell which socket it opened, so look for the new one.
    before = _listening_sockets()
    try:
        milter.opensocket(True)
    except milter.error:
        raise UnavailableError(f"milter.listen: libmilter cannot listen on {address}") from None
    listener = socket.socket(fileno=(_listening_sockets() - before).pop())
    if not address.path:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Acceptor:
    """The thread in which libmilter accepts connections. Callbacks run in yet other threads."""

    def __init__(self, listener: socket.socket, callbacks: Any) -> None:
        # pymilter raises on a HELO name that is not UTF-8, before any code of ours runs.
        milter.set_exception_policy(milter.CONTINUE)
        milter.set_connect_callback(callbacks.connect)
        milter.set_helo_callback(callbacks.helo)
        milter.set_envfrom_callback(callbacks.mail)
        milter.set_envrcpt_callback(callbacks.recipient)
        milter.set_header_callback(callbacks.field)
        milter.set_eoh_callback(lambda context: answer_at(_HEADER_END, connection_of(context)))
        milter.set_body_callback(callbacks.body)
        milter.set_eom_callback(callbacks.end)
        milter.set_abort_callback(callbacks.abort)
        milter.set_close_callback(callbacks.abort)
        self._listener = listener
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def release_address(self) -> None:
        """Let the next daemon listen while this one finishes its messages.

        libmilter would listen again if its socket were closed, so an idle socket takes its place.
        A signal then interrupts the wait in which libmilter still holds the old one.
        """
        self._idle = socket.socketpair()
        os.dup2(self._idle[0].fileno(), self._listener.fileno(), inheritable=False)
        signal.signal(signal.SIGURG, lambda *_: None)
        assert self._thread.ident
        signal.pthread_kill(self._thread.ident, signal.SIGURG)

    def _run(self) -> None:
        try:
            milter.main()
        except milter.error as error:
            log.failure("milter-stopped", error)
        os._exit(1)  # the supervisor starts another worker


def _carry_on(*_: object) -> int:
    return CONTINUE


def _negotiate(steps: int, context: Context, options: list[int]) -> int:
    options[:] = options[0] & _ACTIONS, options[1] & steps, 0, 0
    context.setpriv(Connection(options[1], bool(options[1] & milter.P_HDR_LEADSPC)))
    return CONTINUE


def connection_of(context: Context) -> Connection:
    """The result is not kept if the MTA hung up before it negotiated."""
    connection: Connection | None = context.getpriv()
    return Connection() if connection is None else connection


def answer_at(step: int, connection: Connection) -> int:
    """Return what lets the MTA go on after a step at which it was asked not to wait."""
    return _NO_ANSWER if connection.steps & step else CONTINUE


def macro(context: Context, name: str) -> str:
    try:
        return context.getsymval(name) or ""
    except UnicodeDecodeError as error:
        return from_wire(error.object)


def refuse(context: Context, reply: Reply) -> int:
    with suppress(milter.error):  # the MTA then uses a text of its own
        context.setreply(*str(reply).split(" ", 2))
    return int(milter.REJECT if reply.code >= 500 else milter.TEMPFAIL)


# Any thread may call the next six, while the callback for the end of the message waits for it.


def prepend_field(context: Context, name: str, value: str) -> None:
    context.addheader(name, " " + value if connection_of(context).sees_spaces else value, 0)


def delete_fields(context: Context, name: str, indexes: list[int]) -> None:
    # From the last, because Postfix renumbers the others after each deletion.
    for index in reversed(indexes):
        context.chgheader(name, index, None)


def change_field(context: Context, name: str, index: int, value: str) -> None:
    """`value` starts with the space after the colon, and is folded with bare line feeds."""
    context.chgheader(name, index, value if connection_of(context).sees_spaces else value[1:])


def delete_recipient(context: Context, path: str) -> None:
    context.delrcpt(path)


def add_recipient(context: Context, path: str) -> None:
    context.addrcpt(path)


def hold(context: Context, reason: str) -> None:
    context.quarantine(reason)


def _listening_sockets() -> set[int]:
    found = set()
    for descriptor in range(3, 256):
        with suppress(OSError):
            # Given anything but a socket, `fromfd` fails and leaves its copy open.
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as copy:
                    if copy.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                        found.add(descriptor)
    return found
