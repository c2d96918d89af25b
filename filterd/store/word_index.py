"""Finding history rows by their words: with FTS5 on SQLite, and a GIN index on PostgreSQL.

Words are split here, not by the engines, so that both find the same rows.
"""

import re
from typing import NamedTuple, Self

from filterd.mail.legible import folded
from filterd.store.database import Database, Row

# A shorter beginning stands for so many words that merging their rows would take too long.
_SHORTEST_PREFIX = 4
_MOST_WORDS = 100
# PostgreSQL refuses a word of 2 KiB, and a row whose words take 1 MiB.
_LONGEST_TEXT = 50_000
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff"  # scripts in which a character is a word
_WORD = rf"[{_UNSPACED}](?<=\w)|[^\W_{_UNSPACED}]{{1,400}}"  # compiled at first use
_ASCII_WORDS = bytes(c if bytes([c]).isalnum() else ord(" ") for c in range(256)).lower()
_READ_PER_RESULT = 100  # rows
_READ_ON = 10  # times as many
_SAMPLE = 1000  # rows, from which to tell how common a word is
_COMMON = 0.02
# With less memory, the index notes only pages, and every row on them is split into words again.
_GIN_SETTINGS = "SET LOCAL work_mem = '64MB'; SET LOCAL jit = off; SET LOCAL enable_seqscan = off"
_HAS = " AND ' ' || history.words || ' ' LIKE ?"


def words_of(text: str) -> str:
    """Return the runs of letters and digits, in lower case, with a space between them.

    No field in the text may be longer than 2,000 characters.
    """
    if text.isascii():
        return b" ".join(text[:_LONGEST_TEXT].encode().translate(_ASCII_WORDS).split()).decode()
    return " ".join(re.findall(_WORD, folded(text[:_LONGEST_TEXT])[:_LONGEST_TEXT]))


class Query(NamedTuple):
    """Each phrase, such as an address, must be in a row. Its last word may be a beginning."""

    phrases: list[list[str]]

    @classmethod
    def parse(cls, text: str) -> Self:
        phrases = [words_of(part[:1000]).split()[:_MOST_WORDS] for part in text.split()]
        return cls([phrase for phrase in phrases if phrase][:_MOST_WORDS])

    def terms(self) -> dict[str, bool]:
        """Return each word, and whether it may be a beginning."""
        last = {phrase[-1]: len(phrase[-1]) >= _SHORTEST_PREFIX for phrase in self.phrases}
        return last | {word: False for phrase in self.phrases for word in phrase[:-1]}

    def patterns(self) -> list[str]:
        """Return a LIKE pattern for each phrase. The indexes do not know the order of words."""
        return [
            f"% {' '.join(phrase)}{' ' * (len(phrase[-1]) < _SHORTEST_PREFIX)}%"
            for phrase in self.phrases
        ]


def find(database: Database, query: Query, start: int, end: int, limit: int) -> list[Row]:
    """Return the key and entry of the newest matching rows with start <= key < end.

    An index is slow for common words, so the newest rows are simply read first.
    """
    if not query.phrases:
        return _read(database, query, start, end, limit)
    first = max(start, _key_before(database, end, _READ_PER_RESULT * limit))
    rows = _read(database, query, first, end, limit)
    if limit / _READ_ON <= len(rows) < limit and first > start:  # at this rate, the rest are near
        end = first
        first = max(start, _key_before(database, end, _READ_ON * _READ_PER_RESULT * limit))
        rows += _read(database, query, first, end, limit - len(rows))
    if len(rows) == limit or first == start:
        return rows
    look_up = _look_up_fts5 if database.engine.dialect == "sqlite" else _look_up_gin
    terms = _selective_terms(database, query, first)
    return rows + look_up(database, query, terms, start, first, limit - len(rows))


def _read(database: Database, query: Query, start: int, end: int, limit: int) -> list[Row]:
    return database.query(
        f"SELECT key, entry FROM history WHERE key >= ? AND key < ?{_HAS * len(query.phrases)}"
        " ORDER BY key DESC LIMIT ?",
        *(start, end, *query.patterns(), limit),
    )


def _selective_terms(database: Database, query: Query, end: int) -> dict[str, bool]:
    """Leave out common beginnings if a rare word will do, as an index merges all their rows."""
    rows = database.query(
        "SELECT words FROM history WHERE key < ? ORDER BY key DESC LIMIT ?", end, _SAMPLE
    )
    sample, terms = f" {' '.join([words for (words,) in rows])} ", query.terms()
    is_rare = {
        word: sample.count(f" {word}" if is_prefix else f" {word} ") < _COMMON * _SAMPLE
        for word, is_prefix in terms.items()
    }
    if not any(is_rare.values()):
        return terms
    return {word: is_prefix for word, is_prefix in terms.items() if is_rare[word] or not is_prefix}


def _look_up_fts5(
    database: Database, query: Query, terms: dict[str, bool], start: int, end: int, limit: int
) -> list[Row]:
    return database.query(
        "SELECT key, entry FROM history_words(?) AS found CROSS JOIN history ON key = found.rowid"
        f" WHERE found.rowid >= ? AND found.rowid < ?{_HAS * len(query.phrases)}"
        " ORDER BY found.rowid DESC LIMIT ?",
        " ".join(f'"{word}"{"*" * is_prefix}' for word, is_prefix in terms.items()),
        *(start, end, *query.patterns(), limit),
    )


def _look_up_gin(
    database: Database, query: Query, terms: dict[str, bool], start: int, end: int, limit: int
) -> list[Row]:
    with database.transaction(write=False):
        database.run(_GIN_SETTINGS)
        # `+ 0` keeps the planner from walking all rows by time in the hope of an early match.
        return database.query(
            "SELECT key, entry FROM history"
            " WHERE array_to_tsvector(string_to_array(words, ' ')) @@ ?::tsquery"
            f" AND key + 0 >= ? AND key + 0 < ?{_HAS * len(query.phrases)}"
            " ORDER BY key + 0 DESC LIMIT ?",
            " & ".join(f"'{word}'{':*' * is_prefix}" for word, is_prefix in terms.items()),
            *(start, end, *query.patterns(), limit),
        )


def _key_before(database: Database, end: int, rows: int) -> int:
    query = "SELECT key FROM history WHERE key < ? ORDER BY key DESC LIMIT 1 OFFSET ?"
    return next((key for (key,) in database.query(query, end, rows)), 0)
