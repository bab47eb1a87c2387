"""Finds sessions by the words of their id, their scope and the messages that they were sent.

No turn pays for the index: `catch_up` fills it from the stored logs when somebody is about to search.
"""

import contextlib
import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ..core.blocks import text_of
from ..core.log import Entry
from ..errors import StoreError
from . import sessions
from .checksum import verified
from .engine import Store
from .sessions import Head, Key
from .tx import Row, Tx, Value
from .words import spans_of, terms_of

SESSIONS_PER_STEP = 200
MESSAGE_CHARS = 10_000
"""Only the start of a longer message is searched."""
MAX_QUERY_TERMS = 12
RARE = 2_000
"""A term with fewer sessions than this is quicker to begin from than the newest sessions are."""
LATE_COMMIT_MS = 60_000
"""A write is dated when it begins, so a session can appear with a time that the index has passed."""

Position: TypeAlias = tuple[int, int]
"""When a session last changed, and its id."""

_READ = "="
"""Begins a term that no query holds: when the session had last changed, and its turns, as it was indexed."""
_MARKS = (_READ, _READ + "~")
_HAS = "EXISTS (SELECT 1 FROM session_terms t WHERE t.session = s.id AND t.term BETWEEN ? AND ?)"


class _Indexed(NamedTuple):
    updated: int
    session: int
    terms: set[str]


async def catch_up(store: Store, agent: str) -> None:
    """Index what has changed in an agent's sessions, in steps that are each a short transaction."""
    select = "SELECT updated FROM search_progress WHERE agent = ?"
    start, now = await store.read(lambda tx: (tx.value(select, agent) or 0, tx.now))
    settled, after = now - LATE_COMMIT_MS, (start, 0)
    while found := await store.read(functools.partial(_read_changed, agent=agent, after=after)):
        after = found[-1].updated, found[-1].session
        await store.write(functools.partial(_save, agent=agent, found=found, upto=min(after[0], settled)))
    if start < settled - LATE_COMMIT_MS:
        await store.write(lambda tx: _save(tx, agent, [], settled))


def find(tx: Tx, agent: str, statuses: Sequence[str], query: str, before: Position, limit: int) -> list[Head]:
    """The sessions that hold every word of the query, the latest to change first."""
    spans = spans_of(query, MAX_QUERY_TERMS)
    if not spans:
        return []
    matching = "SELECT session FROM session_terms WHERE term BETWEEN ? AND ? LIMIT ?"
    counts = {span: tx.value(f"SELECT count(*) FROM ({matching}) found", *span, RARE) for span in spans}
    spans.sort(key=counts.__getitem__)
    has_all, bounds = " AND ".join([_HAS] * len(spans)), [bound for span in spans for bound in span]
    rest = f"s.agent = ? AND (s.updated, s.id) < (?, ?) AND {has_all} ORDER BY s.updated DESC, s.id DESC LIMIT ?"
    args: list[Value] = [agent, *before, *bounds, limit]
    select = "SELECT s.updated, s.id, s.scope, s.name FROM"
    if counts[spans[0]] < RARE:
        rare = f"(SELECT DISTINCT session FROM ({matching}) found) rare CROSS JOIN sessions s WHERE s.id = rare.session"
        among = f"s.status IN ({', '.join('?' * len(statuses))})"
        rows = tx.all(f"{select} {rare} AND {among} AND {rest}", *spans[0], RARE, *statuses, *args)
    else:
        query = f"{select} sessions s WHERE s.status = ? AND {rest}"
        rows = [row for status in statuses for row in tx.all(query, status, *args)]
    newest = sorted(rows, reverse=True)[:limit]
    return [head for *_, scope, name in newest if (head := sessions.find(tx, Key(agent, scope, name)))]


def _read_changed(tx: Tx, agent: str, after: Position) -> list[_Indexed]:
    query = (
        "SELECT updated, id, scope, name FROM sessions s WHERE agent = ? AND status = ? AND (updated, id) > (?, ?) "
        "AND NOT EXISTS (SELECT 1 FROM session_terms t WHERE t.session = s.id AND t.term = "
        f"'{_READ}' || s.updated || ' ' || (SELECT coalesce(max(number), 0) FROM turns WHERE session = s.id)) "
        "ORDER BY updated, id LIMIT ?"
    )
    rows = [row for status in sessions.STATUSES for row in tx.all(query, agent, status, *after, SESSIONS_PER_STEP)]
    return [_read_terms(tx, row) for row in sorted(rows)[:SESSIONS_PER_STEP]]


def _read_terms(tx: Tx, row: Row) -> _Indexed:
    updated, session, scope, name = row
    mark = tx.value("SELECT term FROM session_terms WHERE session = ? AND term BETWEEN ? AND ?", session, *_MARKS)
    turns, terms = int(mark.split()[-1]) if mark else 0, set(terms_of(f"{scope} {name}"))
    messages = (
        "SELECT t.number, t.seq, e.entry FROM turns t JOIN entries e ON e.session = t.session AND e.seq = t.seq "
        "WHERE t.session = ? AND t.number > ? ORDER BY t.number"
    )
    for number, seq, entry in tx.each(messages, session, turns):
        turns = number
        with contextlib.suppress(StoreError, ValueError):  # A damaged message must not hide the other sessions.
            content = Entry.loads(verified(entry, "a message", seq)).content
            terms.update(terms_of(text_of(content, " ")[:MESSAGE_CHARS]))
    return _Indexed(updated, session, {*terms, f"{_READ}{updated} {turns}"})


def _save(tx: Tx, agent: str, found: Sequence[_Indexed], upto: int) -> None:
    tx.lock("search", agent)
    # A session that was erased after we read it must leave no words behind.
    kept = [it for it in found if tx.locked("SELECT 1 FROM sessions WHERE id = ?", it.session)]
    unmark = "DELETE FROM session_terms WHERE session = ? AND term BETWEEN ? AND ?"
    tx.many(unmark, [(it.session, *_MARKS) for it in kept])
    rows = sorted((term, it.session) for it in kept for term in it.terms)
    tx.many("INSERT INTO session_terms VALUES (?, ?) ON CONFLICT DO NOTHING", rows)
    upsert = "INSERT INTO search_progress VALUES (?, ?) ON CONFLICT (agent) DO UPDATE SET updated = excluded.updated"
    tx.run(upsert, agent, upto)
