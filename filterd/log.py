"""One line an event, as `name key=value ...`, whatever the values hold."""

import logging
import sys
import traceback
from typing import TextIO

import cython

from filterd.errors import FilterdError
from filterd.mail.text import printable

_logger = logging.getLogger("filterd")
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "=": "\\x3d"})
_LONGEST = 1000


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


class _Handler(logging.StreamHandler[TextIO]):
    def write(self, line: str) -> None:
        """As `emit`, without the cost of a record. A log that cannot be written stops nothing."""
        assert self.lock
        try:
            with self.lock:
                self.stream.write(line)
                self.stream.flush()
        except (OSError, ValueError):
            pass


_handler: _Handler | None = None  # none in a program that has its own logging


def start(level: int, stream: TextIO | None = None) -> None:
    """The service manager adds the time. Libraries are heard only when they fail."""
    global _handler  # noqa: PLW0603
    _handler = _Handler(stream or sys.stderr)
    _handler.setFormatter(_OneLine())
    logging.basicConfig(level=logging.ERROR, handlers=[_handler], force=True)
    _logger.setLevel(level)


def event(name: str, level: int = logging.INFO, /, **fields: object) -> None:
    """Fields that are None are left out."""
    if not _logger.isEnabledFor(level):
        return
    words = [name]
    for key, value in fields.items():
        if value is not None:
            words += " ", key, "=", _quoted(str(value))
    if _handler:
        words.append("\n")
        _handler.write("".join(words))
    else:
        _logger.log(level, "".join(words))


def warning(name: str, /, **fields: object) -> None:
    event(name, logging.WARNING, **fields)


def failure(name: str, error: BaseException, /, **fields: object) -> None:
    """Log the cause and, if it was not foreseen, where it arose."""
    if isinstance(error, FilterdError | OSError):
        fields["cause"] = str(error) or type(error).__name__
    else:
        frames = traceback.extract_tb(error.__traceback__)[-4:]
        fields["cause"] = f"{type(error).__name__}: {error}"
        fields["at"] = ",".join(f"{f.filename.rpartition('/')[2]}:{f.lineno}" for f in frames)
    event(name, logging.ERROR, **fields)


@cython.cfunc
def _quoted(value: str) -> str:
    value = value[:_LONGEST]
    for character in value:
        if not "!" <= character <= "~" or character in '"\\':
            return f'"{printable(value.translate(_ESCAPES))}"'
    return value or '""'
