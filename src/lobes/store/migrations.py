"""The parts of each migration that SQL cannot do. A step runs after its format's scripts, in their transaction.

A step keeps only a few rows in memory, and passes over damaged ones: the rest of the store must still open.
"""

import itertools
import json
from collections.abc import Callable, Iterator
from operator import itemgetter

from ..errors import ConfigError, StoreError
from . import totals
from .checksum import verified
from .keys import check_key
from .tx import Connection, Row

ROWS_PER_STEP = 2000
ENTRIES_PER_READ = 200
SMALL_ENTRY_BYTES = 64 * 1024

_USER = b'{"kind":"user"'  # Format 1 wrote an entry's kind first.


def fill_turns(db: Connection) -> None:
    turns = _turns(db)
    while rows := list(itertools.islice(turns, ROWS_PER_STEP)):
        db.many("INSERT INTO turns (session, number, seq, idempotency_key) VALUES (?, ?, ?, ?)", rows)


def _turns(db: Connection) -> Iterator[Row]:
    for session, messages in itertools.groupby(_messages(db), itemgetter(0)):
        for number, (_, seq, key) in enumerate(messages, 1):
            yield session, number, seq, key


def _messages(db: Connection) -> Iterator[Row]:
    """The session, position and idempotency key of each user entry, in order."""
    between = (
        f"SELECT session, seq, CASE WHEN length(entry) <= {SMALL_ENTRY_BYTES} THEN entry END FROM entries "
        f"WHERE (session, seq) >= (?, ?) AND (session, seq) <= (?, ?) AND substr(entry, 1, {len(_USER)}) = ? "
        "ORDER BY session, seq"
    )
    positions = db.each("SELECT session, seq FROM entries ORDER BY session, seq")
    with db.salvaging() as read:
        while some := list(itertools.islice(positions, ENTRIES_PER_READ)):
            rows = read(between, *some[0], *some[-1], _USER)
            if rows is None:
                rows = [row for one in some for row in read(between, *one, *one, _USER) or ()]
            for session, seq, entry in rows:
                if entry is None:  # A large one is read by itself.
                    entry = db.value("SELECT entry FROM entries WHERE session = ? AND seq = ?", session, seq)
                yield session, seq, _idempotency_key(entry, seq)


def _idempotency_key(entry: bytes, seq: int) -> str:
    try:
        return check_key(json.loads(verified(entry, "an entry", seq)).get("key"), "key")
    except (ConfigError, StoreError, ValueError, RecursionError):
        return ""


def date_retries(db: Connection) -> None:
    db.run("UPDATE retries SET created = ?", db.now)


def total_spend(db: Connection) -> None:
    while totals.fold(db, ROWS_PER_STEP):
        pass


STEPS: dict[int, list[Callable[[Connection], None]]] = {2: [fill_turns, date_retries, total_spend]}
"""By the format that they lead to."""
