"""Lessons that other users leave as files in a folder that they can write but not read.

A file `report.*` holds an action, a user, a folder and the folder of origin, each ended by a NUL,
and then the message. A file `ham.*` or `spam.*` holds only a message.
"""

import os
import stat
from pathlib import Path

from filterd import limits, log
from filterd.classify.layout import LABELS, Label
from filterd.errors import InputError
from filterd.learning.actions import ACTIONS, FILING, label_for
from filterd.learning.learning import Learning
from filterd.learning.lesson import Lesson
from filterd.mail.folders import role_of
from filterd.store.lessons import AT_ONCE

_FIELDS = 4
_LONGEST_FIELD = 1024  # as in Dovecot's arguments to a program


def collect(folder: Path, learning: Learning) -> None:
    """Teach the reports, oldest first. Remove each once it is stored."""
    found = sorted(
        (entry.stat(follow_symlinks=False).st_mtime_ns, entry.name) for entry in _reports(folder)
    )
    taught = []
    labels: dict[str, Label] = {}
    paths = [folder / name for _, name in found[:AT_ONCE]]
    for path in list(paths):
        try:
            action, lesson = _parse(path.name, _read(path))
        except Exception as error:  # whatever it is, one file must not hold up all later ones
            log.warning("report-unreadable", file=path, cause=error)
            path.rename(path.with_name(f"unreadable.{path.name[:200]}"))
            paths.remove(path)
            continue
        if not lesson:
            continue
        # Filing a message says too little to undo a report of it as spam.
        if action == "filed" and (
            (labels.get(lesson.identity) or learning.label_of(lesson.data)) == "spam"
        ):
            continue
        labels[lesson.identity] = lesson.label
        taught.append(lesson)
    for lesson, outcome in learning.teach_all(taught):
        lesson.log(outcome)
    for path in paths:
        path.unlink()


def _reports(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        files = [entry for entry in entries if not entry.is_dir(follow_symlinks=False)]
    return [entry for entry in files if entry.name.partition(".")[0] in ("report", *LABELS)]


def _read(path: Path) -> bytes:
    # The writer must not be able to make us read our own files, or wait on a pipe.
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
            raise InputError("not a plain file")
        return file.read(min(status.st_size, limits.MESSAGE_SIZE))


def _parse(name: str, data: bytes) -> tuple[str, Lesson | None]:
    """Return what the user did, and the lesson in it if there is one."""
    fields = [name.partition(".")[0], "", "", ""]
    if fields[0] == "report":
        *head, data = data.split(b"\0", _FIELDS)
        fields = [field[:_LONGEST_FIELD].decode(errors="replace") for field in head]
    if len(fields) < _FIELDS or fields[0] not in ACTIONS:
        raise InputError("not written by filterd-report")
    action, user, folder, origin = fields
    roles = role_of(folder), role_of(origin)
    label = label_for(action, *roles, data)
    if not label:
        return action, None
    if action in FILING:
        action = "moved" if "junk" in roles else "filed"
    source = f"{'moved' if action in LABELS else action}: {folder}" if folder else name
    lesson = Lesson.read(label, data, source, user=user, way="dovecot")
    # Answering, flagging and filing are no reports on the sender.
    return action, lesson._replace(settles=action in (*LABELS, "moved"))
