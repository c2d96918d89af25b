"""The tables, as the steps from an empty database to each format.

A released step never changes: a new format is a new step at the end.
"""

from collections.abc import Iterator

# Statements for both engines, and for some the statements that each engine needs.
Step = tuple[str | dict[str, tuple[str, ...]], ...]

# The first format. {blob} is the engine's type for bytes.
_FORMAT_1 = (
    # One row. Writers take turns, so sequence numbers commit in order on PostgreSQL too.
    # The epoch changes when lessons are removed, which tells each host to derive its table anew.
    """CREATE TABLE state (
        format INTEGER NOT NULL, epoch TEXT NOT NULL,
        last_seq BIGINT NOT NULL, held_bytes BIGINT NOT NULL)""",
    "INSERT INTO state VALUES (1, '{epoch}', 0, 0)",
    # Labels are 0 for ham and 1 for spam. The newest lesson of an identity is the one that holds.
    """CREATE TABLE lessons (
        seq BIGINT PRIMARY KEY, label INTEGER NOT NULL, identity TEXT NOT NULL,
        batch BIGINT NOT NULL, replaces BIGINT, taught DOUBLE PRECISION NOT NULL,
        source TEXT NOT NULL)""",
    "CREATE INDEX lessons_by_identity ON lessons (identity)",
    "CREATE TABLE excerpts (seq BIGINT PRIMARY KEY, data {blob} NOT NULL)",
    """CREATE TABLE imports (
        identity TEXT PRIMARY KEY, source TEXT NOT NULL,
        ham BIGINT NOT NULL, spam BIGINT NOT NULL, terms {blob} NOT NULL)""",
    """CREATE TABLE messages (
        id TEXT PRIMARY KEY, received DOUBLE PRECISION NOT NULL, size BIGINT NOT NULL,
        indicator DOUBLE PRECISION NOT NULL, verdict TEXT NOT NULL, subject TEXT NOT NULL,
        search TEXT NOT NULL, identity TEXT NOT NULL, refusal TEXT NOT NULL,
        claimed_until DOUBLE PRECISION NOT NULL, envelope TEXT NOT NULL)""",
    "CREATE INDEX messages_by_time ON messages (received)",
    "CREATE INDEX messages_by_claim ON messages (claimed_until)",
    """CREATE TABLE chunks (
        id TEXT NOT NULL, number INTEGER NOT NULL, data {blob} NOT NULL,
        PRIMARY KEY (id, number))""",
    """CREATE TABLE tallies (
        hour BIGINT NOT NULL, verdict TEXT NOT NULL, bin INTEGER NOT NULL, count BIGINT NOT NULL,
        PRIMARY KEY (hour, verdict, bin))""",
)

_HISTORY: Step = (
    # `key` grows with the time of arrival. `entry` is MessagePack, and `words` what it is found by.
    {
        "sqlite": (
            """CREATE TABLE history (
                key INTEGER PRIMARY KEY, words TEXT NOT NULL, entry BLOB NOT NULL)""",
            """CREATE VIRTUAL TABLE history_words USING fts5 (
                words, content = '', tokenize = ascii, detail = none, columnsize = 0)""",
            """CREATE TRIGGER history_added AFTER INSERT ON history BEGIN
                INSERT INTO history_words (rowid, words) VALUES (new.key, new.words); END""",
            """CREATE TRIGGER history_removed AFTER DELETE ON history BEGIN
                INSERT INTO history_words (history_words, rowid, words)
                VALUES ('delete', old.key, old.words); END""",
            "CREATE TABLE history_excerpts (key INTEGER PRIMARY KEY, data BLOB NOT NULL)",
        ),
        "postgres": (
            """CREATE TABLE history (
                key BIGINT PRIMARY KEY, words TEXT NOT NULL, entry BYTEA NOT NULL)""",
            """CREATE INDEX history_by_words ON history
                USING gin (array_to_tsvector(string_to_array(words, ' ')))
                WITH (gin_pending_list_limit = 512)""",
            "CREATE TABLE history_excerpts (key BIGINT PRIMARY KEY, data BYTEA NOT NULL)",
        ),
    },
    # What happened to a message in the quarantine.
    """CREATE TABLE history_events (
        id TEXT PRIMARY KEY, message TEXT NOT NULL, happened DOUBLE PRECISION NOT NULL,
        name TEXT NOT NULL, who TEXT NOT NULL, detail TEXT NOT NULL)""",
    "CREATE INDEX history_events_by_message ON history_events (message)",
    "CREATE INDEX history_events_by_time ON history_events (happened)",
    # What the checks found about a message, as MessagePack. `identity` is that of a lesson on it.
    """CREATE TABLE findings (
        id TEXT PRIMARY KEY, identity TEXT NOT NULL, received DOUBLE PRECISION NOT NULL,
        data {blob} NOT NULL)""",
    "CREATE INDEX findings_by_identity ON findings (identity)",
    "CREATE INDEX findings_by_time ON findings (received)",
)

_FORMAT_2 = (
    *_HISTORY,
    # Labels that teaching in bulk must not give a message again: that of a lesson that was dropped
    # or corrected, and the opposite of one that was taught singly.
    """CREATE TABLE retired (
        identity TEXT NOT NULL, label INTEGER NOT NULL, PRIMARY KEY (identity, label))""",
    """INSERT INTO retired SELECT DISTINCT identity, 1 - label FROM lessons
        WHERE replaces IS NOT NULL
        OR batch IN (SELECT batch FROM lessons GROUP BY batch HAVING count(*) = 1)""",
    # A JSON list of the RCPT arguments that a release may have reached without our learning so.
    "ALTER TABLE messages ADD COLUMN unconfirmed TEXT NOT NULL DEFAULT '[]'",
    # When the console deleted a message, which can be undone for a while; 0 for one that is held.
    "ALTER TABLE messages ADD COLUMN deleted DOUBLE PRECISION NOT NULL DEFAULT 0",
    "CREATE INDEX messages_by_deletion ON messages (deleted, received)",
    # 1 for the copy that `filterd dev` keeps of mail that it has relayed.
    "ALTER TABLE messages ADD COLUMN forwarded INTEGER NOT NULL DEFAULT 0",
    # The From field, and the identity of a lesson on it. `Quarantine.reindex` fills them in.
    "ALTER TABLE messages ADD COLUMN author TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE messages ADD COLUMN lesson_identity TEXT NOT NULL DEFAULT ''",
    "CREATE INDEX messages_to_reindex ON messages (id) WHERE lesson_identity = ''",
    # What commands did to the quarantine, until a daemon has logged it. `fields` is JSON.
    """CREATE TABLE events (
        id TEXT PRIMARY KEY, happened DOUBLE PRECISION NOT NULL,
        name TEXT NOT NULL, fields TEXT NOT NULL)""",
    # Has a row if format 1 stored lessons here. They keep the identities that it gave them.
    "CREATE TABLE format_1 (last_seq BIGINT PRIMARY KEY)",
    "INSERT INTO format_1 SELECT last_seq FROM state WHERE last_seq > 0",
    # Who taught a lesson and how. `lesson_search` describes the states and stances.
    "ALTER TABLE lessons ADD COLUMN reporter TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE lessons ADD COLUMN way TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE lessons ADD COLUMN state TEXT NOT NULL DEFAULT 'learned'",
    "ALTER TABLE lessons ADD COLUMN stance TEXT NOT NULL DEFAULT ''",
    # By which the history finds the lessons on its ham: see `history_entry.fingerprint`.
    "ALTER TABLE lessons ADD COLUMN fingerprint TEXT",
    "CREATE INDEX lessons_by_fingerprint ON lessons (fingerprint) WHERE fingerprint IS NOT NULL",
    "CREATE INDEX lessons_replacing ON lessons (replaces) WHERE replaces IS NOT NULL",
    "CREATE INDEX lessons_by_reporter ON lessons (reporter, taught)",
    "CREATE INDEX lessons_waiting ON lessons (reporter) WHERE state = 'waiting'",
    # Hashes of whom users have written to. `written` is in microseconds, and never repeats.
    "CREATE TABLE correspondents (hash BIGINT PRIMARY KEY, written BIGINT NOT NULL)",
    "CREATE INDEX correspondents_by_time ON correspondents (written)",
    # What each user's report says of a sender or list: see `checks/settlements.py`.
    """CREATE TABLE settlements (
        reporter TEXT NOT NULL, identity TEXT NOT NULL, party TEXT NOT NULL, kind TEXT NOT NULL,
        author TEXT NOT NULL, taught DOUBLE PRECISION NOT NULL, mailbox TEXT NOT NULL,
        PRIMARY KEY (reporter, identity))""",
    "CREATE INDEX settlements_by_mailbox ON settlements (mailbox)",
    "CREATE INDEX settlements_by_party ON settlements (party)",
    "CREATE INDEX settlements_by_identity ON settlements (identity)",
    # What each mailbox's settlements come to, as the hashes that scoring looks up.
    "CREATE TABLE settlement_hashes (mailbox_hash BIGINT PRIMARY KEY, hashes {blob} NOT NULL)",
    # Rises with each change to them, which tells each host to copy them anew.
    "ALTER TABLE state ADD COLUMN settled BIGINT NOT NULL DEFAULT 0",
    # Whom each held message was addressed to, in lower case. `held_for` has the meaning.
    """CREATE TABLE held_for (
        id TEXT NOT NULL, recipient TEXT NOT NULL, is_held INTEGER NOT NULL,
        is_announced INTEGER NOT NULL, PRIMARY KEY (id, recipient))""",
    "CREATE INDEX held_for_by_recipient ON held_for (recipient)",
    # When each address last got a digest, and when its links were last revoked.
    """CREATE TABLE digests (
        recipient TEXT PRIMARY KEY, sent DOUBLE PRECISION NOT NULL DEFAULT 0,
        revoked DOUBLE PRECISION NOT NULL DEFAULT 0)""",
    "CREATE TABLE digest_keys (secret TEXT PRIMARY KEY)",
)

MIGRATIONS: tuple[Step, ...] = (_FORMAT_1, _FORMAT_2)

# What a backup holds: each table with its key, which is its first columns.
HISTORY_TABLES = {
    "history": ("key",),
    "history_excerpts": ("key",),
    "history_events": ("id",),
    "findings": ("id",),
}
TABLES = {
    **HISTORY_TABLES,
    "lessons": ("seq",),
    "excerpts": ("seq",),
    "retired": ("identity", "label"),
    "format_1": ("last_seq",),
    "correspondents": ("hash",),
    "settlements": ("reporter", "identity"),
    "settlement_hashes": ("mailbox_hash",),
    "held_for": ("id", "recipient"),
    "digests": ("recipient",),
    "digest_keys": ("secret",),
    "imports": ("identity",),
    "messages": ("id",),
    "chunks": ("id", "number"),
    "tallies": ("hour", "verdict", "bin"),
}


def statements(step: Step, dialect: str) -> Iterator[str]:
    for item in step:
        yield from [item] if isinstance(item, str) else item[dialect]
