"""The sessions that a chat has gone through. It begins in the session of its own name, and a fork takes over."""

from . import sessions
from .sessions import END, Head, Key
from .tx import Tx


def add(tx: Tx, chat: Key, session: str, first_turn: int) -> None:
    """Call this before the fork is made, so that erasing the chat cannot miss it."""
    insert = "INSERT INTO branches (agent, scope, chat, session, first_turn) VALUES (?, ?, ?, ?, ?)"
    tx.run(insert, *chat, session, first_turn)


def lineage(tx: Tx, chat: Key) -> list[tuple[Head, int]]:
    """The chat's present session and those that it came from, each with the first turn that is no longer the chat's."""
    query = "SELECT session, first_turn FROM branches WHERE agent = ? AND scope = ? AND chat = ? ORDER BY id DESC"
    found, stop = [], END
    for name, first_turn in [*tx.all(query, *chat), (chat.name, 1)]:
        if first_turn < stop and (head := sessions.find(tx, chat._replace(name=name))):
            found.append((head, stop))
            stop = first_turn
    return found


def turn_by_key(tx: Tx, line: list[tuple[Head, int]], idempotency_key: str) -> int | None:
    """A fork holds no keys of earlier turns, so the sessions before it are asked too."""
    for head, stop in line:
        if (found := sessions.turn_by_key(tx, head.id, idempotency_key)) and found[0] < stop:
            return int(found[0])
    return None


def keys_by_turn(tx: Tx, line: list[tuple[Head, int]]) -> dict[int, str]:
    query = "SELECT number, idempotency_key FROM turns WHERE session = ? AND number < ? AND idempotency_key != ''"
    return {number: key for head, stop in line for number, key in tx.all(query, head.id, stop)}
