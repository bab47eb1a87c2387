"""Bulk jobs: each request's responses, and the batches that are under way."""

import logging
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from ..core.cost import Charge
from ..errors import StoreError
from . import spend
from .checksum import checksummed, verified
from .tx import Tx

MAX_DIGESTS = 500
"""In one statement."""

ANSWERED, FAILED, UNANSWERED = 0, 1, 2
"""The column `failed`. A row that has no whole reply has not yet been reported as failed, so its tape is kept."""

TABLES = ("job_rows", "job_submissions", "job_outputs", "job_commands", "job_sharing")

_PARTNERS = (
    "SELECT DISTINCT job FROM job_sharing "
    "WHERE job <> ? AND question IN (SELECT question FROM job_sharing WHERE job = ?)"
)


class StoredRow(NamedTuple):
    tape: bytes = b""
    sent: int = 0
    failed: bool = False


class NewResponses(NamedTuple):
    digest: bytes
    tape: bytes
    charges: Sequence[Charge] = ()
    state: int = UNANSWERED


class Submission(NamedTuple):
    id: int
    created: int
    size: int
    reserved: Decimal
    batch: str


def find(tx: Tx, job: str, digests: Sequence[bytes]) -> dict[bytes, StoredRow]:
    found: dict[bytes, StoredRow] = {}
    for start in range(0, len(digests), MAX_DIGESTS):
        some = digests[start : start + MAX_DIGESTS]
        marks = ", ".join("?" * len(some))
        query = f"SELECT digest, tape, sent, failed FROM job_rows WHERE job = ? AND digest IN ({marks})"
        for digest, tape, sent, failed in tx.all(query, job, *some):
            found[digest] = StoredRow(_tape(tape, job), sent, failed == FAILED)
    return found


def share(tx: Tx, job: str, question: str) -> None:
    tx.run("INSERT INTO job_sharing VALUES (?, ?) ON CONFLICT DO NOTHING", question, job)


def sharing(tx: Tx, question: str) -> list[str]:
    return [job for (job,) in tx.all("SELECT job FROM job_sharing WHERE question = ? ORDER BY job", question)]


def page(tx: Tx, job: str, after: bytes) -> list[tuple[bytes, bytes]]:
    """The next digests and tapes, less those of rows that have no answer or are in a batch."""
    query = "SELECT digest, tape FROM job_rows WHERE job = ? AND digest > ? AND sent = 0 AND failed = 0"
    rows = tx.all(f"{query} ORDER BY digest LIMIT {MAX_DIGESTS}", job, after)
    return [(digest, _tape(tape, job)) for digest, tape in rows]


def _tape(stored: bytes, job: str) -> bytes:
    """An error would cost the job all its other answers, since one row cannot be erased."""
    try:
        return verified(stored, "an answer")
    except StoreError:
        logging.getLogger("lobes.bulk").warning("an answer of job %r is damaged in the store, and is asked again", job)
        return b""


def save(tx: Tx, job: str, rows: Sequence[NewResponses]) -> None:
    """Replace the rows' tapes."""
    upsert = (
        "INSERT INTO job_rows VALUES (?, ?, 0, ?, ?) ON CONFLICT (job, digest) "
        "DO UPDATE SET sent = 0, failed = excluded.failed, tape = excluded.tape"
    )
    tx.many(upsert, [(job, row.digest, row.state, checksummed(row.tape)) for row in rows])


def forget_failures(tx: Tx, job: str) -> None:
    tx.run("DELETE FROM job_rows WHERE job = ? AND failed = ?", job, FAILED)


def submissions(tx: Tx, job: str) -> list[Submission]:
    rows = tx.all("SELECT id, created, size, reserved, batch FROM job_submissions WHERE job = ? ORDER BY created", job)
    return [Submission(id, created, size, Decimal(reserved), batch) for id, created, size, reserved, batch in rows]


def intend(tx: Tx, job: str, id: int, digests: Sequence[bytes], reserved: Decimal) -> None:
    tx.run("INSERT INTO job_submissions VALUES (?, ?, ?, ?, ?, '')", job, id, tx.now, len(digests), str(reserved))
    upsert = "INSERT INTO job_rows VALUES (?, ?, ?, 0, ?) ON CONFLICT (job, digest) DO UPDATE SET sent = excluded.sent"
    tx.many(upsert, [(job, digest, id, checksummed(b"")) for digest in digests])


def confirm(tx: Tx, job: str, id: int, batch: str) -> None:
    tx.run("UPDATE job_submissions SET batch = ? WHERE job = ? AND id = ?", batch, job, id)


def collect(tx: Tx, job: str, id: int, results: Iterable[NewResponses]) -> list[Charge]:
    """Append each result to its row's tape, and return the new charges. One that is already in is passed over."""
    by_digest = {result.digest: result for result in results}
    awaited = [(by_digest[digest], kept) for digest, kept in find(tx, job, list(by_digest)).items() if kept.sent == id]
    save(tx, job, [result._replace(tape=kept.tape + result.tape) for result, kept in awaited])
    charges = [charge for result, _ in awaited for charge in result.charges]
    spend.record(tx, spend.Account(job=job), charges)
    return charges


def awaited(tx: Tx, job: str, id: int) -> int:
    count: int = tx.value("SELECT COUNT(*) FROM job_rows WHERE job = ? AND sent > 0 AND sent = ?", job, id)
    return count


def close(tx: Tx, job: str, id: int) -> None:
    """Rows that got no result count as never sent."""
    tx.run("UPDATE job_rows SET sent = 0 WHERE job = ? AND sent > 0 AND sent = ?", job, id)
    tx.run("DELETE FROM job_submissions WHERE job = ? AND id = ?", job, id)


def add_output(tx: Tx, job: str, digest: bytes) -> None:
    tx.run("INSERT INTO job_outputs VALUES (?, ?) ON CONFLICT DO NOTHING", job, digest)


def is_output(tx: Tx, job: str, digest: bytes) -> bool:
    return tx.one("SELECT 1 FROM job_outputs WHERE job = ? AND digest = ?", job, digest) is not None


def exists(tx: Tx, job: str) -> bool:
    return any(tx.one(f"SELECT 1 FROM {table} WHERE job = ? LIMIT 1", job) for table in TABLES)


def erase(tx: Tx, job: str) -> bool:
    """Whether there was anything to erase. The jobs that share its answers lose their copies."""
    for (partner,) in tx.all(_PARTNERS, job, job):
        copies = "WHERE job = ? AND digest IN (SELECT digest FROM job_rows WHERE job = ?)"
        if tx.run(f"DELETE FROM job_rows {copies} AND sent = 0", partner, job):
            tx.run("UPDATE job_commands SET finished = 0 WHERE job = ?", partner)
        tx.run(f"UPDATE job_rows SET tape = ? {copies}", checksummed(b""), partner, job)  # Its batch is still awaited.
    spend.forget_job(tx, job)
    return sum(tx.run(f"DELETE FROM {table} WHERE job = ?", job) for table in TABLES) > 0
