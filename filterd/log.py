"""One line an event, as `name key=value ...`, whatever the values hold."""

import logging
import re
import traceback
from typing import TextIO

from filterd.errors import FilterdError
from filterd.mail.text import printable

_logger = logging.getLogger("filterd")
_BARE = re.compile(r"[!#-\[\]-~]+")
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "=": "\\x3d"})
_LONGEST = 1000


def event(name: str, level: int = logging.INFO, /, **fields: object) -> None:
    if _logger.isEnabledFor(level):
        line = " ".join([name, *[f"{key}={_quoted(str(value))}" for key, value in fields.items()]])
        _logger.handle(_logger.makeRecord(_logger.name, level, "", 0, line, (), None))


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


def _quoted(value: str) -> str:
    value = value[:_LONGEST]
    return value if _BARE.fullmatch(value) else f'"{printable(value.translate(_ESCAPES))}"'


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def start(level: int, stream: TextIO | None = None) -> None:
    """The service manager adds the time. Libraries are heard only when they fail."""
    logging.logProcesses = logging.logMultiprocessing = logging.logThreads = False
    handler = logging.StreamHandler(stream)
    handler.setFormatter(_OneLine())
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    _logger.setLevel(level)
