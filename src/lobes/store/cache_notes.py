"""What work that has no session knows of the prompt cache. A session keeps its own in its row."""

from .checksum import checksummed, verified
from .tx import Tx


def load(tx: Tx, name: str) -> bytes | None:
    stored = tx.value("SELECT notes FROM cache_notes WHERE name = ?", name)
    return stored and verified(stored, f"the cache notes of {name}")


def save(tx: Tx, name: str, notes: bytes) -> None:
    upsert = "INSERT INTO cache_notes VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET notes = excluded.notes"
    tx.run(upsert, name, checksummed(notes))
