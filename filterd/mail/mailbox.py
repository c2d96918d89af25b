"""Messages from the places where people keep them: files, mboxes, Maildirs and folders."""

import io
import mmap
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

import cython

from filterd.errors import InputError
from filterd.mail import file_formats
from filterd.mail.junk_names import is_junk_name
from filterd.mail.scan import Data

_FIRST_READ = 64 * 1024
_MAP_ABOVE = 4 * 1024 * 1024
# The indexes and settings that mail programs keep beside the mail, by their lower-case names.
_NOT_MAIL = frozenset(
    "subscriptions maildirsize maildirfolder table_of_contents thumbs.db desktop.ini"
    " filterlog.html junklog.html maildata".split()
)
_NOT_MAIL_STARTS = (".", "dovecot.", "dovecot-", "courier", "cyrus.")
_NOT_MAIL_ENDS = (".msf", ".dat", ".lock", ".plist", ".emlxpart", ".mozmsgs")
_NO_HEADER = (
    "not mail, since it starts with no header; to learn bare text, pass it on standard input as -"
)


class Message(NamedTuple):
    source: str
    data: Data


@cython.final
@cython.cclass
class Reader:
    """Goes on past what it cannot read or leaves out, and tells `problem` or `notice`."""

    problem: Callable[[str], None]
    notice: Callable[[str], None]
    without_junk: cython.bint
    named: Collection[str]  # all paths of the command, which need no notice if left out here
    needs_header: cython.bint  # of a file; standard input may always be bare text
    _marked_junk: int

    def __init__(
        self,
        problem: Callable[[str], None],
        notice: Callable[[str], None],
        without_junk: bool = False,
        named: Collection[str] = (),
        needs_header: bool = False,
    ) -> None:
        self.problem, self.notice, self.without_junk = problem, notice, without_junk
        self.named, self.needs_header, self._marked_junk = named, needs_header, 0

    def read(self, path: str) -> Iterator[Message]:
        self._marked_junk = 0
        if os.path.isdir(path):
            found = False
            for message in self._read_folder(path, frozenset()):
                found = True
                yield message
            if not found:
                self.problem(f"{path}: no messages in this folder; name one that holds mail")
        else:
            yield from self.read_file(path, may_be_mbox=True)
        if count := self._marked_junk:
            self.notice(
                f"{path}: left out {count} message{'s' * (count > 1)}"
                " that Gmail or Apple Mail marks as spam or trash"
            )

    def read_file(self, path: str, *, may_be_mbox: bool) -> Iterable[Message]:
        return self._read_file(path, may_be_mbox, False, False)

    def read_data(self, path: str, data: Data, *, may_be_mbox: bool) -> Iterable[Message]:
        return self._read_data(path, data, may_be_mbox, False)

    @cython.cfunc
    def _read_file(
        self, path: str, may_be_mbox: cython.bint, in_folder: cython.bint, is_regular: cython.bint
    ) -> Iterable[Message]:
        try:
            data = sys.stdin.buffer.read() if path == "-" else _contents(path, is_regular)
        except OSError as error:
            self.problem(f"{path}: {error.strerror}")
            return ()
        return self._read_data(path, data, may_be_mbox, in_folder)

    @cython.cfunc
    def _read_data(
        self, path: str, data: Data, may_be_mbox: cython.bint, in_folder: cython.bint
    ) -> Iterable[Message]:
        """An .emlx file's flags count only `in_folder`: one that is named may be a correction."""
        start: cython.long
        try:
            data, start = file_formats.as_mail(data)
        except InputError as error:
            self.problem(f"{path}: {error}")
            return ()
        first: cython.long = data[start] if start < len(data) else 0
        if may_be_mbox and first == ord("F") and file_formats.is_mbox(data, start):
            return self._read_mbox(path, data, start)
        if ord("0") <= first <= ord("9") and (emlx := file_formats.read_emlx(data, start)):
            if in_folder and emlx.is_deleted:
                return ()
            if in_folder and emlx.is_junk and self.without_junk:
                self._marked_junk += 1
                return ()
            data, start = emlx.message, 0
        data = file_formats.without_old_separators(data[start:] if start else data)
        if (path == "-" or self.needs_header) and not file_formats.has_header(data):
            if path != "-":
                self.problem(f"{path}: {_NO_HEADER if data else 'empty, so not learned'}")
                return ()
            from filterd.mail.pasted import as_message

            data = as_message(data)
        return (_message(path, data),)

    def _read_mbox(self, path: str, data: Data, start: int) -> Iterator[Message]:
        for number, (message, has_more) in enumerate(file_formats.split_mbox(data, start), 1):
            if file_formats.is_expunged(message):
                continue
            if self.without_junk and file_formats.is_gmail_junk(message):
                self._marked_junk += 1
            else:
                yield _message(f"{path}:{number}" if has_more or number > 1 else path, message)

    def _read_folder(self, path: str, above: frozenset[str]) -> Iterator[Message]:
        real = os.path.realpath(path)
        entries = [] if real in above else self._list(path)
        folders = {entry.name for entry in entries if _is_folder(entry)}
        if "cur" in folders or {"new", "tmp"} <= folders:
            yield from self._read_maildir(path, folders)
            return
        for entry in entries:
            if entry.name.startswith(".") and os.path.isdir(os.path.join(entry.path, "cur")):
                self._leave_out(entry.path, "subfolder left out")
            elif _is_not_mail(entry.name):
                continue
            elif entry.name == "Attachments" and "Messages" in folders:
                continue  # Apple Mail keeps them apart from its .emlx files
            elif self.without_junk and is_junk_name(entry.name):
                self._leave_out(entry.path, "left out of the ham")
            elif entry.name in folders:
                yield from self._read_folder(entry.path, above | {real})
            elif entry.is_file() or entry.is_symlink():
                yield from self._read_file(entry.path, True, True, entry.is_file())

    def _read_maildir(self, path: str, folders: set[str]) -> Iterator[Message]:
        # A Maildir's subfolders are other mailboxes, and Junk goes by many names.
        for name in sorted(folders - {"cur", "new", "tmp"}):
            self._leave_out(os.path.join(path, name), "subfolder left out")
        for name in sorted(folders & {"cur", "new"}):
            for entry in self._list(os.path.join(path, name)):
                file: str = entry.name
                if not file.startswith(".") and not (
                    "T" in file and "T" in file.partition(":2,")[2]
                ):
                    yield from self._read_file(entry.path, False, False, entry.is_file())

    def _leave_out(self, path: str, how: str) -> None:
        if os.path.realpath(path) not in map(os.path.realpath, self.named):
            self.notice(f"{path}: {how}; name it to read it")

    def _list(self, path: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(path) as entries:
                return sorted(entries, key=attrgetter("name"))
        except OSError as error:
            self.problem(f"{path}: {error.strerror}")
            return []


def one_message(data: Data | str) -> Data:
    """Read a message that was pasted, uploaded or passed by a program, as a file would be."""
    from filterd.mail.pasted import as_declared, as_message

    def refuse(cause: str) -> None:
        raise InputError(cause)

    raw = as_declared(data) if isinstance(data, str) else data
    found = list(islice(Reader(refuse, refuse).read_data("the message", raw, may_be_mbox=True), 2))
    if len(found) != 1:
        raise InputError("this is a mailbox, not one message; use the filterd command for those")
    return as_message(found[0].data)


@cython.cfunc
def _message(source: str, data: Data) -> Message:
    return tuple.__new__(Message, (source, data))  # its own constructor is not compiled


@cython.cfunc
def _is_not_mail(name: str) -> bool:
    name = name.lower()
    return name in _NOT_MAIL or name.startswith(_NOT_MAIL_STARTS) or name.endswith(_NOT_MAIL_ENDS)


@cython.cfunc
def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


@cython.cfunc
def _contents(path: str, is_regular: cython.bint) -> Data:
    """System calls are most of a small file's time, so one that is known as such takes three."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        data: bytes = os.read(descriptor, _FIRST_READ)
        if is_regular and len(data) < _FIRST_READ:
            return data
        size = os.fstat(descriptor).st_size
        if size > _MAP_ABOVE:
            return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        if size > len(data):
            data += os.read(descriptor, size + 1 - len(data))
        if len(data) != size:  # a pipe, or a file that is being written
            data += io.FileIO(descriptor, closefd=False).readall()
        return data
    finally:
        os.close(descriptor)
