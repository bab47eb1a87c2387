"""The keys that sign tokens and notifications, and the tokens that have been revoked."""

import secrets
from collections.abc import Sequence

from .tx import Tx


def find_key(tx: Tx, name: str) -> str | None:
    key: str | None = tx.value("SELECT secret FROM signing_keys WHERE name = ?", name)
    return key


def make_key(tx: Tx, name: str) -> str:
    """The key of that name, which is made if there is none."""
    tx.run("INSERT INTO signing_keys VALUES (?, ?) ON CONFLICT (name) DO NOTHING", name, secrets.token_urlsafe(32))
    return str(find_key(tx, name))


def last_revocation(tx: Tx) -> int:
    return int(tx.value("SELECT max(id) FROM revocations") or 0)


def revoke(tx: Tx, subject: str) -> None:
    tx.lock("revocations")  # So that ids are committed in their order.
    tx.run("DELETE FROM revocations WHERE subject = ?", subject)
    tx.run("INSERT INTO revocations (subject) VALUES (?)", subject)


def is_revoked(tx: Tx, subjects: Sequence[str], after: int) -> bool:
    """Whether any of the subjects was revoked later than the revocation `after`."""
    query = f"SELECT 1 FROM revocations WHERE subject IN ({', '.join('?' * len(subjects))}) AND id > ? LIMIT 1"
    return tx.one(query, *subjects, after) is not None
