"""A panel's items, and the sums that are kept beside them. Every query but the sums' reads a bounded range."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from . import panel_terms
from .checksum import checksummed, verified
from .tx import Row, Tx

OWED = 2
"""In the column `owed`: the callback has not returned. Format 1 wrote 1, and only where it had raised."""

_COUNTS = ("decided", "automatic", "waiting", "overturned", "audited", "audited_wrong", "weight", "weight_wrong")
_ITEMS = "SELECT id, state, number, changed, owed, trail, item FROM panel_items WHERE panel = ?"
_SUMMARIES = "SELECT id, state, number, summary FROM panel_items WHERE panel = ?"


class Stored(NamedTuple):
    state: str
    number: int
    changed: int
    owed: int
    trail: bytes
    item: bytes


class Mark(NamedTuple):
    """A moment in a panel's history. Within one epoch, items are only added and ruled on."""

    clock: int = 0
    epoch: int = 0


def mark(tx: Tx, panel: str) -> Mark:
    return Mark(*tx.one("SELECT clock, epoch FROM panels WHERE panel = ?", panel) or ())


def tick(tx: Tx, panel: str) -> int:
    """The next number. It locks the panel, so numbers are committed in order."""
    upsert = "INSERT INTO panels VALUES (?, 1, ?, 0) ON CONFLICT (panel) DO UPDATE SET clock = panels.clock + 1"
    clock: int = tx.value(upsert + " RETURNING clock", panel, _epoch())
    return clock


def new_epoch(tx: Tx, panel: str) -> None:
    tx.run("UPDATE panels SET epoch = ? WHERE panel = ?", _epoch(), panel)


def _epoch() -> int:
    return int.from_bytes(os.urandom(7)) + 1


def find(tx: Tx, panel: str, id: str) -> Stored | None:
    row = tx.one(_ITEMS + " AND id = ?", panel, id)
    return _stored(*row) if row else None


def page(tx: Tx, panel: str, state: str, after: int, limit: int) -> list[Stored]:
    query = _ITEMS + " AND state = ? AND number > ? ORDER BY number LIMIT ?"
    return [_stored(*row) for row in tx.all(query, panel, state, after, limit)]


def undecided(tx: Tx, panel: str, after: str, limit: int) -> list[Stored]:
    """By id. The first query sorts an expression, or the planner would walk the ids of all the decided items."""
    query = "SELECT id FROM panel_items WHERE panel = ? AND number = 0 AND id || '' > ? ORDER BY id || '' LIMIT ?"
    return [stored for (id,) in tx.all(query, panel, after, limit) if (stored := find(tx, panel, id))]


def newest(tx: Tx, panel: str, states: Sequence[str], search: str | None, before: int, limit: int) -> list[Stored]:
    """Decided items in any of these states. Each state is read from its own index, however rare it is."""
    if search:
        words, terms = panel_terms.matching(panel, search)
        among = f"state IN ({', '.join('?' * len(states))})"
        queries = [(f"{among} AND {words}", [*states, *terms])]
    else:
        queries = [("state = ?", [state]) for state in states]
    select = "SELECT number FROM panel_items WHERE panel = ? AND number < ? AND {} ORDER BY number DESC LIMIT ?"
    found = [row for where, values in queries for row in tx.all(select.format(where), panel, before, *values, limit)]
    if not (numbers := [number for (number,) in sorted(found, reverse=True)[:limit]]):
        return []
    query = f"{_ITEMS} AND number IN ({', '.join('?' * len(numbers))}) ORDER BY number DESC"
    return [_stored(*row) for row in tx.all(query, panel, *numbers)]


def _stored(id: str, state: str, number: int, changed: int, owed: int, trail: bytes, item: bytes) -> Stored:
    return Stored(state, number, changed, owed, verified(trail, f"item {id!r}"), verified(item, f"item {id!r}"))


def begin(tx: Tx, panel: str, id: str, item: bytes, trail: bytes) -> None:
    insert = "INSERT INTO panel_items VALUES (?, ?, 'reviewing', 0, 0, 0, ?, ?, ?)"
    tx.run(insert, panel, id, b"", checksummed(trail), checksummed(item))


def save_trail(tx: Tx, panel: str, id: str, trail: bytes) -> None:
    tx.run("UPDATE panel_items SET trail = ? WHERE panel = ? AND id = ?", checksummed(trail), panel, id)


def save(
    tx: Tx, panel: str, id: str, state: str, number: int, changed: int, owed: int, summary: bytes, trail: bytes
) -> None:
    update = "UPDATE panel_items SET state = ?, number = ?, changed = ?, owed = ?, summary = ?, trail = ?"
    values = (state, number, changed, owed, checksummed(summary), checksummed(trail))
    tx.run(update + " WHERE panel = ? AND id = ?", *values, panel, id)


def clear_owed(tx: Tx, panel: str, id: str, changed: int) -> None:
    """Unless the item has changed since."""
    tx.run("UPDATE panel_items SET owed = 0 WHERE panel = ? AND id = ? AND changed = ?", panel, id, changed)


def owed(tx: Tx, panel: str, after: int) -> list[Row]:
    """(id, number) of some items whose callbacks are owed, oldest first."""
    query = f"SELECT id, number FROM panel_items WHERE panel = ? AND owed = {OWED} AND number > ?"
    return tx.all(query + " ORDER BY number LIMIT 100", panel, after)


def ruled_ids(tx: Tx, panel: str, limit: int) -> list[str]:
    """The latest `limit` that a person was asked about, and as many corrections."""
    query = "SELECT id FROM panel_items WHERE panel = ? AND state = ? ORDER BY number DESC LIMIT ?"
    return [id for state in ("ruled", "checked") for (id,) in tx.all(query, panel, state, limit)]


def file(tx: Tx, panel: str) -> Row | None:
    """(path, digest) of the file that the panel is named after."""
    return tx.one("SELECT path, digest FROM panel_files WHERE panel = ?", panel)


def set_file(tx: Tx, panel: str, path: str, digest: str) -> None:
    upsert = "INSERT INTO panel_files VALUES (?, ?, ?) ON CONFLICT (panel) DO UPDATE"
    tx.run(upsert + " SET path = excluded.path, digest = excluded.digest", panel, path, digest)


def delete(tx: Tx, panel: str, id: str) -> None:
    panel_terms.remove(tx, panel, id)
    tx.run("DELETE FROM outbox WHERE event = 'item' AND owner = ? AND name = ?", panel, id)
    tx.run("DELETE FROM panel_items WHERE panel = ? AND id = ?", panel, id)


def delete_all(tx: Tx, panel: str) -> int:
    for table in ("panel_trust", "panel_days", "panel_terms", "panel_files"):
        tx.run(f"DELETE FROM {table} WHERE panel = ?", panel)
    tx.run("DELETE FROM outbox WHERE event = 'item' AND owner = ?", panel)
    return tx.run("DELETE FROM panel_items WHERE panel = ?", panel)


def changed_since(tx: Tx, panel: str, clock: int) -> list[Row]:
    """(state, number, summary), as the next one."""
    return _summaries(tx.all(_SUMMARIES + " AND changed > ?", panel, clock))


def latest(tx: Tx, panel: str, ruled: int, decided: int) -> list[Row]:
    rulings = tx.all(_SUMMARIES + " AND state = 'ruled' ORDER BY number DESC LIMIT ?", panel, ruled)
    return _summaries(rulings + tx.all(_SUMMARIES + " AND number > 0 ORDER BY number DESC LIMIT ?", panel, decided))


def _summaries(rows: list[Row]) -> list[Row]:
    return [(state, number, verified(summary, f"item {id!r}")) for id, state, number, summary in rows]


def add_trust(tx: Tx, panel: str, category: str, changes: Iterable[tuple[str, str, int, int]]) -> None:
    """Each change is (reviewer, version, agreed, ruled)."""
    upsert = (
        "INSERT INTO panel_trust VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (panel, category, reviewer, version)"
        " DO UPDATE SET agreed = panel_trust.agreed + excluded.agreed, ruled = panel_trust.ruled + excluded.ruled"
    )
    tx.many(upsert, [(panel, category, *change) for change in changes])
    tx.run("DELETE FROM panel_trust WHERE panel = ? AND category = ? AND ruled = 0", panel, category)


def trust(tx: Tx, panel: str, category: str | None) -> list[Row]:
    """(reviewer, version, category, agreed, ruled), in one category or in all."""
    query = "SELECT reviewer, version, category, agreed, ruled FROM panel_trust WHERE panel = ?"
    if category is None:
        return tx.all(query + " ORDER BY category", panel)
    return tx.all(query + " AND category = ?", panel, category)


def add_counts(tx: Tx, panel: str, day: str, counts: Sequence[int]) -> None:
    sums = ", ".join(f"{name} = panel_days.{name} + excluded.{name}" for name in _COUNTS)
    insert = f"INSERT INTO panel_days VALUES (?, ?{', ?' * len(_COUNTS)})"
    tx.run(f"{insert} ON CONFLICT (panel, day) DO UPDATE SET {sums}", panel, day, *counts)


def days(tx: Tx, panel: str) -> list[Row]:
    """The day, then its counts."""
    return tx.all(
        f"SELECT day, {', '.join(_COUNTS)} FROM panel_days WHERE panel = ? AND decided > 0 ORDER BY day", panel
    )
