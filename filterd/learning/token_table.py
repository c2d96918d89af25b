"""One host's token table: read by every process, and kept in step by one at a time.

A few new lessons are simply added. Deriving the table afresh takes long, so it is done aside.
Meanwhile new lessons are learned on top of the old table, which is then provisional: it is good for
scoring, but no later table is built on it. Three lock files order this, and die with their holders:

    tokens.lock           held briefly, to add lessons to the file
    tokens.deriving.lock  held for a whole derivation, so that the host does one at a time
    tokens.daemon.lock    held by a running daemon, which starts any derivation that is due
"""

import fcntl
import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from filterd import log
from filterd.classify.model import Model
from filterd.errors import UnavailableError
from filterd.learning.trainer import Progress, Trainer
from filterd.parallel import Runner
from filterd.store import table_file
from filterd.store.files import open_private
from filterd.store.lessons import Lessons
from filterd.store.table_file import DamagedTableError, Snapshot, TableFile

# Old lessons are dropped a tenth at a time, because each time costs a rebuild.
_MOST_OVER_KEEP = 1.1
_WRITING, _DERIVING, _DAEMON = ".lock", ".deriving.lock", ".daemon.lock"


class TokenTable:
    def __init__(
        self, state_dir: Path, lessons: Lessons, keep: int, progress: Progress, runner: Runner
    ) -> None:
        self._path = state_dir / "tokens.db"
        self._name = os.fsencode(self._path)
        self._lessons = lessons
        self.keep = keep
        self._progress, self._runner = progress, runner
        self._trainer = Trainer(lessons)
        self._loading = threading.Lock()
        self._stamp: tuple[int, ...] = ()
        self._file: TableFile | None = None
        self._wants_final = False

    def current(self) -> Model | None:
        """Return the newest table on disk, without asking the database. None if there is none."""
        snapshot = self._load()
        return snapshot.model if snapshot else None

    def latest(self, *, provisional: bool = False) -> Model:
        """As `catch_up`, but with the database down, make do with the table on disk."""
        try:
            return self.catch_up(provisional=provisional)
        except UnavailableError as error:
            model = self.current()
            if model is None:
                raise
            log.warning("using-local-table", cause=error)
            return model

    def catch_up(self, *, provisional: bool = False) -> Model:
        """Return a model that knows every lesson so far, and publish it if that is possible.

        With `provisional`, do not wait for a derivation that is left to another process or thread.
        """
        wants_final, self._wants_final = self._wants_final or not provisional, False
        snapshot = self._load()
        if snapshot and snapshot.position == self._lessons.position():
            return snapshot.model
        try:
            if snapshot and not wants_final and any(map(self._is_locked, (_DERIVING, _DAEMON))):
                self.add_new_lessons()
                return self.current() or self.publish()
            return self.publish()
        except CannotPublishError as error:
            log.warning("table-not-saved", cause=error)
            return error.model or Trainer(self._lessons).advance(self._copy(), self._progress).model

    def want_final(self) -> None:
        """Make the next `catch_up` wait for any derivation, so that it shows a change in full."""
        self._wants_final = True

    def is_behind(self) -> bool:
        snapshot = self._load()
        return not snapshot or snapshot.position != self._lessons.position()

    def publish(self, *, afresh: bool = False) -> Model:
        """Learn the lessons that the table lacks, or all of them afresh, and save it."""
        if not afresh and (model := self.add_new_lessons(provisional=False)):
            return model
        return self.derive(self._progress, afresh=afresh)

    def add_new_lessons(self, *, provisional: bool = True) -> Model | None:
        """Do what can be done at once. Return the final model, or None if it must be derived."""
        with self._lock(_WRITING):
            file = self._read()
            before = file.to_learn() if file else None
            final = self._trainer.advance_briefly(before)
            if final:
                self._write(final, file, is_final=True)
            elif before and provisional:
                self._write(self._trainer.advance_provisionally(before), file, is_final=False)
        return final.model if final and not self._drop_oldest(final.model) else None

    def derive(self, progress: Progress, *, afresh: bool = False) -> Model:
        """Do the long work, while others go on adding new lessons to the old table."""
        with self._lock(_DERIVING):
            if afresh:
                self._lessons.compact(self.keep)
            trainer = Trainer(self._lessons, self._runner)
            # Whoever had the lock before may have left little or nothing to do.
            before = None if afresh else self._copy()
            derived = trainer.advance(before, progress)
            if derived is before:
                return derived.model
            if self._drop_oldest(derived.model):
                derived = trainer.advance(None, progress)
            with self._lock(_WRITING):
                self._trainer = trainer  # it has the order planned so far
                final = trainer.advance_briefly(derived)
                snapshot = final or trainer.advance_provisionally(derived)
                self._write(snapshot, None, is_final=bool(final))
            return snapshot.model

    def claim_derivations(self) -> BinaryIO | None:
        """Tell commands to leave derivations to this process, while the returned file is open."""
        with suppress(BlockingIOError, CannotPublishError):
            return self._lock(_DAEMON, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return None

    def _drop_oldest(self, model: Model) -> bool:
        if is_over := max(model.lessons) > self.keep * _MOST_OVER_KEEP:
            self._lessons.compact(self.keep)
        return is_over

    def _write(self, snapshot: Snapshot, file: TableFile | None, *, is_final: bool) -> None:
        if file and file.snapshot.position == snapshot.position:
            return
        try:
            for leftover in self._path.parent.glob(f"{self._path.name}.part-*"):
                leftover.unlink()
            if not file or not file.append(snapshot):
                table_file.write(self._path, snapshot)
        except OSError as error:
            model = snapshot.model if is_final else None
            raise CannotPublishError(f"{self._path}: {error.strerror}", model) from None

    def _lock(self, suffix: str, mode: int = fcntl.LOCK_EX) -> BinaryIO:
        """Return a file that holds the lock until it is closed."""
        try:
            file = os.fdopen(open_private(self._path.with_suffix(suffix)), "rb")
        except OSError as error:
            raise CannotPublishError(f"{self._path.parent}: {error.strerror}", None) from None
        try:
            fcntl.flock(file, mode)
        except BaseException:
            file.close()
            raise
        return file

    def _is_locked(self, suffix: str) -> bool:
        try:
            with self._lock(suffix, fcntl.LOCK_SH | fcntl.LOCK_NB):
                return False
        except BlockingIOError:
            return True

    def _read(self) -> TableFile | None:
        try:
            return TableFile(self._path)
        except (OSError, DamagedTableError):
            return None

    def _copy(self) -> Snapshot | None:
        file = self._read()
        return file.snapshot._replace(model=file.snapshot.model.copy()) if file else None

    def _load(self) -> Snapshot | None:
        try:
            status = os.stat(self._name)
            stamp: tuple[int, ...] = (status.st_ino, status.st_size, status.st_ctime_ns)
        except OSError:
            stamp = ()
        if stamp != self._stamp:
            with self._loading:
                if stamp != self._stamp:
                    self._file, self._stamp = self._reload(stamp), stamp
        file = self._file
        return file.snapshot if file else None

    def _reload(self, stamp: tuple[int, ...]) -> TableFile | None:
        if not stamp:
            return None
        try:
            return TableFile(self._path, self._file)
        except (OSError, DamagedTableError) as error:
            log.warning("table-unusable", path=self._path, cause=error)
            return None


class CannotPublishError(UnavailableError):
    def __init__(self, cause: str, model: Model | None) -> None:
        super().__init__(cause)
        self.model = model
