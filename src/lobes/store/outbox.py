"""Notifications on their way out. One is stored with what it tells of, and deleted once it has been delivered."""

from collections.abc import Collection
from typing import NamedTuple

from .tx import Tx

WATCHED_SECONDS = 7 * 24 * 60 * 60
"""After so long without a server that notifies, no more is stored for an agent."""
ITEMS_PER_LOOK = 500

_COLUMNS = "event, owner, scope, name, created, due, attempts"


class Notification(NamedTuple):
    id: int
    event: str
    owner: str
    scope: str
    name: str
    created: int
    attempts: int


def watch(tx: Tx, agents: Collection[str], panels: Collection[str]) -> None:
    """From now on, what happens to these is to be told."""
    upsert = "INSERT INTO watched VALUES (?, ?, ?, ?) ON CONFLICT (kind, name) DO UPDATE SET seen = excluded.seen"
    clocks: dict[str, int] = dict(tx.all("SELECT panel, clock FROM panels"))
    tx.many(upsert, [("agent", name, tx.now, 0) for name in sorted(agents)])
    tx.many(upsert, [("panel", name, tx.now, clocks.get(name, 0)) for name in sorted(panels)])


def add_session(tx: Tx, agent: str, scope: str, name: str, status: str) -> None:
    """Call this before the session's row gets the status. Nothing is added if it has it already."""
    query = "SELECT 1 FROM watched WHERE kind = 'agent' AND name = ? AND seen > ?"
    if tx.one(query, agent, tx.now - WATCHED_SECONDS * 1000):
        before = tx.value("SELECT status FROM sessions WHERE agent = ? AND scope = ? AND name = ?", agent, scope, name)
        if before != status:
            _add(tx, status, agent, scope, name)


def add_items(tx: Tx, panel: str) -> None:
    """Add the items that have come to wait since the last look. A panel's numbers are committed in their order."""
    (clock,) = tx.locked("SELECT clock FROM watched WHERE kind = 'panel' AND name = ?", panel) or (0,)
    query = "SELECT id, number FROM panel_items WHERE panel = ? AND state = 'waiting' AND number > ? ORDER BY number"
    for id, clock in tx.all(query + " LIMIT ?", panel, clock, ITEMS_PER_LOOK):  # noqa: B020
        _add(tx, "item", panel, "", id)
        tx.run("UPDATE watched SET clock = ? WHERE kind = 'panel' AND name = ?", clock, panel)


def has_new_items(tx: Tx, panel: str) -> bool:
    clock = "SELECT clock FROM watched WHERE kind = 'panel' AND name = ?"
    query = f"SELECT 1 FROM panel_items WHERE panel = ? AND state = 'waiting' AND number > ({clock}) LIMIT 1"
    return tx.one(query, panel, panel) is not None


def due(tx: Tx, agents: Collection[str], panels: Collection[str], limit: int) -> list[Notification]:
    owners = [("event != 'item' AND owner = ?", it) for it in agents]
    owners += [("event = 'item' AND owner = ?", it) for it in panels]
    ours = " OR ".join(f"({condition})" for condition, _ in owners)
    query = f"SELECT id, event, owner, scope, name, created, attempts FROM outbox WHERE due <= ? AND ({ours})"
    rows = tx.all(query + " ORDER BY due, id LIMIT ?", tx.now, *(name for _, name in owners), limit)
    return [Notification(*row) for row in rows]


def take(tx: Tx, it: Notification, seconds: float) -> bool:
    """Keep other servers from it for that long. False if one of them has taken it."""
    update = "UPDATE outbox SET due = ?, attempts = attempts + 1 WHERE id = ? AND attempts = ?"
    return bool(tx.run(update, tx.now + round(seconds * 1000), it.id, it.attempts))


def put_off(tx: Tx, it: Notification, seconds: float) -> None:
    tx.run("UPDATE outbox SET due = ? WHERE id = ?", tx.now + round(seconds * 1000), it.id)


def delete(tx: Tx, it: Notification) -> None:
    tx.run("DELETE FROM outbox WHERE id = ?", it.id)


def _add(tx: Tx, event: str, owner: str, scope: str, name: str) -> None:
    tx.run(f"INSERT INTO outbox ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, 0)", event, owner, scope, name, tx.now, tx.now)
