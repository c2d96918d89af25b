"""All that one set of settings has stored."""

from contextlib import closing, suppress

from filterd.errors import UnavailableError
from filterd.settings import Settings
from filterd.store.correspondents import Correspondents
from filterd.store.database import Database
from filterd.store.engines import Engine, Postgres, Sqlite
from filterd.store.files import OPINION_FILE, remove_old
from filterd.store.history import History
from filterd.store.lessons import Lessons
from filterd.store.quarantine import Quarantine
from filterd.store.receipts import Receipts
from filterd.store.settlements import SettlementFile
from filterd.store.tallies import Tallies

_LONGEST_WRITE_SECONDS = 3600


def engine_for(settings: Settings) -> Engine:
    url = settings.database.url
    return Postgres(url) if url else Sqlite(settings.state_dir / "filterd.sqlite")


class Store:
    """Nothing is opened until it is used."""

    def __init__(self, settings: Settings, timeout_seconds: float = 60) -> None:
        self._settings = settings
        self.database = Database(engine_for(settings), timeout_seconds)
        self.correspondents = Correspondents(self.database, settings.state_dir)
        self.lessons = Lessons(self.database)
        self.digests, self.findings = self.lessons.digests, self.lessons.findings
        self.history = History(self.database, settings.history.keep_days)
        self.quarantine = Quarantine(
            self.database, settings.quarantine.capacity, settings.state_dir, self.history
        )
        self.receipts = Receipts(settings.state_dir)
        self.settlement_file = SettlementFile(settings.state_dir)
        self.tallies = Tallies(self.database)

    def check(self) -> None:
        """Refuse a database of a newer format. One that is merely down is waited for later."""
        with closing(Database(self.database.engine, 2)) as probe, suppress(UnavailableError):
            Lessons(probe).position()

    def expire_files(self) -> None:
        """Remove old receipts, files that a killed process left, and any that has lost its use."""
        self.receipts.expire()
        remove_old(self._settings.state_dir.glob("*.part-" + "?" * 8), _LONGEST_WRITE_SECONDS)
        if not self._settings.semantic:  # its vectors come from lessons, and would outlast `forget`
            remove_old([self._settings.state_dir / OPINION_FILE], 0)

    def configure(self, settings: Settings) -> None:
        """Take on new limits."""
        self._settings = settings
        self.quarantine.capacity = settings.quarantine.capacity
        self.history.keep_days = settings.history.keep_days
