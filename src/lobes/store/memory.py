"""Facts that outlive sessions, and the index that finds them by their words."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, TypeAlias

from ..errors import StoreError
from .checksum import checksummed, verified
from .tx import Row, Tx
from .words import spans_of, terms_of

Author: TypeAlias = Literal["owner", "model"]

MAX_ID = 2**62
MAX_MATCHES_PER_TERM = 2_000

_SELECT = "SELECT id, body, author, created FROM facts WHERE agent = ? AND scope = ?"
_IN_SCOPE = "agent = ? AND scope = ?"


@dataclass(frozen=True, slots=True)
class Fact:
    id: int
    text: str
    author: Author
    created: datetime

    def to_json(self) -> dict[str, Any]:
        return {"id": self.id, "text": self.text, "author": self.author, "created": self.created.isoformat()}


def add(tx: Tx, agent: str, scope: str, author: Author, text: str) -> Fact:
    """A fact that its author has already stored is returned as it is."""
    tx.lock("memory", agent, scope)
    twin = tx.value(f"SELECT fact FROM fact_terms WHERE {_IN_SCOPE} AND term = ?", agent, scope, _whole(author, text))
    if twin and (fact := get(tx, agent, scope, twin)):
        return fact
    insert = "INSERT INTO facts (agent, scope, author, created, body) VALUES (?, ?, ?, ?, ?) RETURNING id"
    body = checksummed(text.encode())
    fact = _fact((tx.value(insert, agent, scope, author, tx.now, body), body, author, tx.now))
    tx.many("INSERT INTO fact_terms VALUES (?, ?, ?, ?)", _index_rows(agent, scope, fact))
    return fact


def get(tx: Tx, agent: str, scope: str, id: int) -> Fact | None:
    row = tx.one(f"{_SELECT} AND id = ?", agent, scope, id) if 0 < id < MAX_ID else None
    return _fact(row) if row else None


def newest(tx: Tx, agent: str, scope: str, authors: Iterable[Author], limit: int, before: int = MAX_ID) -> list[Fact]:
    query = f"{_SELECT} AND author = ? AND id < ? ORDER BY id DESC LIMIT ?"
    rows = [row for author in authors for row in tx.all(query, agent, scope, author, before, limit)]
    return [_fact(row) for row in sorted(rows, reverse=True)[:limit]]


def search(tx: Tx, agent: str, scope: str, query: str, limit: int) -> list[Fact]:
    """Best first: a word counts for more the rarer it is, and also matches the words that begin with it."""
    select = f"SELECT DISTINCT fact FROM fact_terms WHERE {_IN_SCOPE} AND term BETWEEN ? AND ? ORDER BY fact DESC"
    scores: Counter[Any] = Counter()
    for span in spans_of(query):
        matches = tx.all(select + " LIMIT ?", agent, scope, *span, MAX_MATCHES_PER_TERM)
        scores.update({id: math.log(1 + MAX_MATCHES_PER_TERM / len(matches)) for (id,) in matches})
    best = sorted(scores, key=lambda id: (scores[id], id), reverse=True)[:limit]
    return [fact for id in best if (fact := get(tx, agent, scope, id))]


def delete(tx: Tx, agent: str, scope: str, id: int) -> list[str] | None:
    """Returns the sessions that saw it, or `None` if there is no such fact."""
    tx.lock("memory", agent, scope)
    try:
        if (fact := get(tx, agent, scope, id)) is None:
            return None
        tx.many(f"DELETE FROM fact_terms WHERE {_IN_SCOPE} AND term = ? AND fact = ?", _index_rows(agent, scope, fact))
    except StoreError:  # Its text is damaged, so its terms have to be searched for.
        tx.run(f"DELETE FROM fact_terms WHERE {_IN_SCOPE} AND fact = ?", agent, scope, id)
    tx.run("DELETE FROM facts WHERE id = ?", id)
    seen = tx.all(f"DELETE FROM fact_sightings WHERE {_IN_SCOPE} AND fact = ? RETURNING session", agent, scope, id)
    return sorted(session for (session,) in seen)


def sight(tx: Tx, agent: str, scope: str, session: str, ids: Iterable[int]) -> None:
    insert = "INSERT INTO fact_sightings VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
    tx.many(insert, [(agent, scope, id, session) for id in ids])


def add_child(tx: Tx, agent: str, scope: str, child: str) -> None:
    """Record that `child` uses its memory of the scope within a session of `agent`."""
    tx.run("INSERT INTO child_memories VALUES (?, ?, ?) ON CONFLICT DO NOTHING", agent, scope, child)


def forget_session(tx: Tx, agent: str, scope: str, session: str) -> None:
    for name in _team(tx, agent, scope):
        tx.run(f"DELETE FROM fact_sightings WHERE {_IN_SCOPE} AND session = ?", name, scope, session)


def erase_scope(tx: Tx, agent: str, scope: str) -> None:
    """The agent's memory, and that of its children."""
    for name in _team(tx, agent, scope):
        tx.lock("memory", name, scope)
        for table in ("facts", "fact_terms", "fact_sightings"):
            tx.run(f"DELETE FROM {table} WHERE {_IN_SCOPE}", name, scope)
    tx.run(f"DELETE FROM child_memories WHERE {_IN_SCOPE}", agent, scope)


def _team(tx: Tx, agent: str, scope: str) -> list[str]:
    children = tx.all(f"SELECT child FROM child_memories WHERE {_IN_SCOPE}", agent, scope)
    return sorted({agent, *(name for (name,) in children)})


def _fact(row: Row) -> Fact:
    id, body, author, created = row
    return Fact(id, verified(body, f"fact {id}").decode(), author, datetime.fromtimestamp(created / 1000, UTC))


def _index_rows(agent: str, scope: str, fact: Fact) -> list[Row]:
    return [(agent, scope, term, fact.id) for term in (_whole(fact.author, fact.text), *terms_of(fact.text))]


def _whole(author: Author, text: str) -> str:
    """A term that only the same fact has, and that no query holds."""
    return "=" + hashlib.sha256(f"{author} {text}".encode()).hexdigest()[:32]
