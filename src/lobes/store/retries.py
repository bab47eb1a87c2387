"""What a request with an idempotency key found when it first came."""

from .tx import Row, Tx

KEPT_SECONDS = 7 * 24 * 60 * 60
EXPIRED_PER_REQUEST = 100


def first(tx: Tx, name: str, body: str, state: str) -> Row:
    """The body and the state that were first stored under this name. They are kept for at least a week."""
    insert = "INSERT INTO retries (name, body, state, created) VALUES (?, ?, ?, ?)"
    keep = "ON CONFLICT (name) DO UPDATE SET created = excluded.created RETURNING body, state"
    (found,) = tx.all(f"{insert} {keep}", name, body, state, tx.now)
    expired = tx.some_unlocked("retries", "created < ?", EXPIRED_PER_REQUEST)
    tx.run(f"DELETE FROM retries WHERE {expired}", tx.now - KEPT_SECONDS * 1000)
    return found
