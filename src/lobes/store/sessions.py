"""Sessions: a row for each, and a row for each entry of its log."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from . import memory, outbox, scope_totals, spend
from .checksum import checksummed, verified
from .claims import Claim, is_held, revoke
from .engine import Store
from .tx import Row, Tx

STATUSES = ("queued", "running", "waiting", "done", "failed", "stopped", "cancelled")
UNFINISHED = ("queued", "running")
END = 2**62
NEWEST = (END, 0)

_SELECT = "SELECT id, scope, name, status, created, updated, about FROM sessions"
_NAMED = "agent = ? AND scope = ? AND name = ?"


class Key(NamedTuple):
    agent: str
    scope: str
    name: str


class Head(NamedTuple):
    id: int
    scope: str
    name: str
    status: str
    created: int
    updated: int
    about: bytes


def child_key(root: int, path: str) -> Key:
    """The session of a child, under the session `root`. It has no agent, so no list of sessions shows it."""
    return Key("", "", f"{root}/{path}")


def claim_on(store: Store, key: Key) -> Claim:
    return Claim(store, "session", *key, what=f"session {key.name!r}")


def is_claimed(tx: Tx, key: Key) -> bool:
    return is_held(tx, "session", *key)


def find(tx: Tx, key: Key) -> Head | None:
    row = tx.one(f"{_SELECT} WHERE {_NAMED}", *key)
    return _head(row) if row else None


def _head(row: Row) -> Head:
    return Head(*row)._replace(about=verified(row[-1], f"session {row[2]!r}"))


def take(tx: Tx, key: Key, claim: Claim, by_force: bool = False) -> Head | None:
    """Become the session's one writer, whether or not it exists yet."""
    tx.lock("session", *key)
    if by_force:
        revoke(tx, "session", *key)
    claim.take(tx)
    row = tx.locked(f"{_SELECT} WHERE {_NAMED}", *key)
    return _head(row) if row else None


def entries(tx: Tx, head: Head, start: int = 0, stop: int = END) -> list[bytes]:
    """The entries from the position `start` up to `stop`."""
    return verified_entries(head.name, entry_rows(tx, head, start, stop), itertools.count(start))


def entry_rows(tx: Tx, head: Head, start: int = 0, stop: int = END, also: Sequence[int] = ()) -> list[bytes]:
    """The rows at the positions `also`, and then those from `start` up to `stop`, with their checksums unchecked."""
    select = "SELECT entry FROM entries WHERE session = ? AND seq"
    asked = [tx.send(select + " = ?", head.id, seq) for seq in also]
    rows = tx.all(select + " >= ? AND seq < ? ORDER BY seq", head.id, start, stop)
    return [found[0][0] if (found := answer()) else b"" for answer in asked] + [row for (row,) in rows]


def verified_entries(session: str, rows: Sequence[bytes], positions: Iterable[int]) -> list[bytes]:
    what = f"session {session!r}"
    return [verified(row, what, seq) for row, seq in zip(rows, positions, strict=False)]


def last_entry(tx: Tx, session: int) -> int:
    return int(tx.value("SELECT max(seq) FROM entries WHERE session = ?", session) or 0)


def add_turns(tx: Tx, session: int, turns: Sequence[tuple[int, int, str]]) -> None:
    """Each is its number, the position of its message, and its idempotency key or ""."""
    tx.many("INSERT INTO turns VALUES (?, ?, ?, ?)", [(session, *turn) for turn in turns])


def count_turns(tx: Tx, key: Key) -> int:
    query = f"SELECT max(number) FROM turns WHERE session = (SELECT id FROM sessions WHERE {_NAMED})"
    return int(tx.value(query, *key) or 0)


def turn_span(tx: Tx, session: int, number: int) -> tuple[int, int] | None:
    """Where a turn begins in the log, and where the next one does."""
    query = "SELECT number, seq FROM turns WHERE session = ? AND number IN (?, ?)"
    starts: dict[int, int] = dict(tx.all(query, session, number, number + 1))
    return (starts[number], starts.get(number + 1, END)) if number in starts else None


def turn_by_key(tx: Tx, session: int, idempotency_key: str) -> Row | None:
    """The number of the turn that a message with this key began, and the position of that message."""
    query = "SELECT number, seq FROM turns WHERE session = ? AND idempotency_key = ? AND idempotency_key != ''"
    return min(tx.all(query, session, idempotency_key), default=None)


def append(tx: Tx, session: int, first: int, encoded: Sequence[bytes]) -> list[bytes]:
    """Returns the new rows, as `entry_rows` will."""
    rows = [checksummed(entry, seq) for seq, entry in enumerate(encoded, first)]
    tx.many("INSERT INTO entries VALUES (?, ?, ?)", [(session, seq, row) for seq, row in enumerate(rows, first)])
    return rows


def save(tx: Tx, key: Key, status: str, about: bytes, id: int | None = None) -> int:
    """Update the session's row or, with no `id`, create it. Returns its id."""
    if key.agent and status in ("waiting", "failed"):
        outbox.add_session(tx, *key, status)
    changed = status, tx.now, checksummed(about)
    if id is not None:
        tx.send("UPDATE sessions SET status = ?, updated = ?, about = ? WHERE id = ?", *changed, id)
        return id
    insert = "INSERT INTO sessions (agent, scope, name, created, status, updated, about) VALUES (?, ?, ?, ?, ?, ?, ?)"
    return int(tx.value(insert + " RETURNING id", *key, tx.now, *changed))


def exists(tx: Tx, key: Key) -> bool:
    """If so, it is not erased before this write ends."""
    return tx.locked(f"SELECT 1 FROM sessions WHERE {_NAMED}", *key) is not None


def in_scope(tx: Tx, agent: str, scope: str, before: tuple[int, int], limit: int) -> list[Head]:
    return _page(tx, agent, "scope", scope, before, limit)


def with_status(tx: Tx, agent: str, statuses: Sequence[str], before: tuple[int, int], limit: int) -> list[Head]:
    """In any scope."""
    heads = [head for status in statuses for head in _page(tx, agent, "status", status, before, limit)]
    return sorted(heads, key=lambda head: (head.updated, head.id), reverse=True)[:limit]


def unattended(tx: Tx, agent: str, before: tuple[int, int], limit: int) -> list[Head]:
    """In any scope, those with an unfinished turn and no live writer."""
    found: list[Head] = []
    while len(found) < limit and (heads := with_status(tx, agent, UNFINISHED, before, limit)):
        found += [head for head in heads if not is_claimed(tx, Key(agent, head.scope, head.name))]
        before = heads[-1].updated, heads[-1].id
    return found[:limit]


def _page(tx: Tx, agent: str, column: str, value: str, before: tuple[int, int], limit: int) -> list[Head]:
    query = f"{_SELECT} WHERE agent = ? AND {column} = ? AND (updated, id) < (?, ?) ORDER BY updated DESC, id DESC"
    return [_head(row) for row in tx.all(query + " LIMIT ?", agent, value, *before, limit)]


def agents(tx: Tx) -> list[str]:
    return sorted(name for (name,) in tx.all("SELECT agent FROM sessions UNION SELECT agent FROM facts") if name)


def erase_session(tx: Tx, key: Key) -> int:
    """The forks that took a chat over go with it."""
    tx.lock("session", *key)
    erased = _erase(tx, _NAMED, *key)
    tx.run("DELETE FROM caps WHERE agent = ? AND scope = ? AND session = ?", *key)
    tx.run("DELETE FROM outbox WHERE event != 'item' AND owner = ? AND scope = ? AND name = ?", *key)
    forks = tx.all("DELETE FROM branches WHERE agent = ? AND scope = ? AND chat = ? RETURNING session", *key)
    erased += sum(erase_session(tx, key._replace(name=name)) for (name,) in forks)
    spend.forget_session(tx, *key)
    memory.forget_session(tx, *key)
    return erased


def erase_scope(tx: Tx, agent: str, scope: str) -> int:
    scope_totals.lock(tx, agent, scope)
    erased = _erase(tx, "agent = ? AND scope = ?", agent, scope)
    for table, owned in (("caps", "agent"), ("branches", "agent"), ("outbox", "event != 'item' AND owner")):
        tx.run(f"DELETE FROM {table} WHERE {owned} = ? AND scope = ?", agent, scope)
    spend.forget_scope(tx, agent, scope)
    memory.erase_scope(tx, agent, scope)
    return erased


def _erase(tx: Tx, where: str, *name: str) -> int:
    revoke(tx, "session", *name)
    erased = tx.all(f"DELETE FROM sessions WHERE {where} RETURNING id", *name)
    revoke(tx, "session", *name)  # On PostgreSQL, a writer may have come in between.
    children = "DELETE FROM sessions WHERE agent = '' AND scope = '' AND name >= ? AND name < ? RETURNING id"
    ids = erased + [row for (root,) in erased for row in tx.all(children, f"{root}/", f"{root}0")]
    for table in ("entries", "turns", "session_terms"):
        tx.many(f"DELETE FROM {table} WHERE session = ?", ids)
    return len(erased)
