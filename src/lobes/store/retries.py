"""What a request with an idempotency key found when it first came."""

from .tx import Row, Tx


def first(tx: Tx, name: str, body: str, state: str) -> Row:
    """The body and the state that were first stored under this name."""
    tx.run("INSERT INTO retries (name, body, state) VALUES (?, ?, ?) ON CONFLICT (name) DO NOTHING", name, body, state)
    return tx.all("SELECT body, state FROM retries WHERE name = ?", name)[0]
