"""What the transport says about a message."""

import re
from functools import lru_cache
from typing import NamedTuple

_QUOTED = r'"(?:[^"\\]|\\.)*"'
# The last of nested brackets, as Postfix reads `<Name <a@example.org>>`; or a bare address.
_PATH = re.compile(rf'(?:[^<>":]*<)+((?:{_QUOTED}|[^<>"])*)>|\s*((?:{_QUOTED}|\S)*)')


class Envelope(NamedTuple):
    """`mail` and `rcpts` are the arguments as sent, such as `FROM:<a@example.org> RET=HDRS`.

    Bytes that are not UTF-8 are kept as surrogate escapes.
    """

    mail: str = "FROM:<>"
    rcpts: tuple[str, ...] = ()
    client: str = ""  # the IP address that handed the message to this site
    xforward: tuple[str, ...] = ()  # NAME=value, as sent
    queue_id: str = ""
    is_authenticated: bool = False  # the client logged in with SASL
    user: str = ""  # its login name, which only the milter is told
    helo: str = ""  # the name that the client gave

    @property
    def sender(self) -> str:
        return address_of(self.mail)

    @property
    def recipients(self) -> list[str]:
        return list(map(address_of, self.rcpts))


@lru_cache(maxsize=64)  # checks, log and history each ask for a message's addresses
def address_of(argument: str) -> str:
    """Return the address in the argument of MAIL or RCPT."""
    path = argument.partition(":")[2].lstrip()
    found = _PATH.match(path)
    return (found[1] or found[2] or "") if found else ""


def to_wire(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def from_wire(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
