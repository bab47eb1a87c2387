"""A job's run on workers: each shard's plan, the prompts that it has yet to ask, and its part of the budget."""

from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from .checksum import checksummed, verified
from .claims import Claim, is_held, revoke
from .engine import Store
from .tx import Tx

_SHARD = "job = ? AND shard = ?"


class Spending(NamedTuple):
    shard: int
    spent: Decimal
    reserved: Decimal = Decimal(0)
    if_lost: Decimal = Decimal(0)

    def plus(self, spent: Decimal, reserved: Decimal, if_lost: Decimal) -> "Spending":
        return Spending(self.shard, self.spent + spent, self.reserved + reserved, self.if_lost + if_lost)


def claim_on(store: Store, job: str, shard: int) -> Claim:
    """Its name is under the job's, so that revoking that ends it too."""
    return Claim(store, "job", job, "shard", str(shard), what=f"the job {job!r}")


def is_claimed(tx: Tx, job: str, shard: int) -> bool:
    return is_held(tx, "job", job, "shard", str(shard))


def add_prompts(tx: Tx, job: str, prompts: Iterable[tuple[int, bytes, bytes]]) -> None:
    """Each is (shard, digest, content)."""
    rows = [(job, shard, digest, checksummed(content)) for shard, digest, content in prompts]
    tx.many("INSERT INTO job_prompts VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", rows)


def prompts(tx: Tx, job: str, shard: int, after: bytes, limit: int) -> list[tuple[bytes, bytes]]:
    query = f"SELECT digest, content FROM job_prompts WHERE {_SHARD} AND digest > ? ORDER BY digest LIMIT ?"
    return [(digest, verified(it, "a prompt")) for digest, it in tx.all(query, job, shard, after, limit)]


def drop_prompts(tx: Tx, job: str, shard: int, up_to: bytes) -> None:
    tx.run(f"DELETE FROM job_prompts WHERE {_SHARD} AND digest <= ?", job, shard, up_to)


def count_prompts(tx: Tx, job: str) -> int:
    return int(tx.value("SELECT COUNT(*) FROM job_prompts WHERE job = ?", job))


def begin(tx: Tx, job: str, run: str, plans: Iterable[tuple[int, bytes]]) -> None:
    rows = [(job, shard, run, checksummed(b""), checksummed(plan)) for shard, plan in plans]
    tx.many("INSERT INTO job_shards VALUES (?, ?, ?, '0', '0', ?, ?, '0')", rows)


def has_run(tx: Tx, job: str, run: str) -> bool:
    return tx.one("SELECT 1 FROM job_shards WHERE job = ? AND run = ? LIMIT 1", job, run) is not None


def take(tx: Tx, job: str, run: str, shard: int, claim: Claim) -> bytes | None:
    """The shard's plan, with its claim, unless the run is over. What its last holder had in flight counts as spent."""
    tx.lock("shards", job)
    row = tx.one(f"SELECT spent, if_lost, plan FROM job_shards WHERE {_SHARD} AND run = ?", job, shard, run)
    if row is None:
        return None
    claim.take(tx)
    set_spending(tx, job, Spending(shard, Decimal(row[0]) + Decimal(row[1])))
    return verified(row[2], "a shard's plan")


def spending(tx: Tx, job: str, claim: Claim) -> list[Spending]:
    """Checks the claim. No other write changes them until this one ends."""
    tx.lock("shards", job)
    claim.check(tx)
    rows = tx.all("SELECT shard, spent, reserved, if_lost FROM job_shards WHERE job = ?", job)
    return [Spending(shard, *map(Decimal, amounts)) for shard, *amounts in rows]


def set_spending(tx: Tx, job: str, spending: Spending) -> None:
    update = f"UPDATE job_shards SET spent = ?, reserved = ?, if_lost = ? WHERE {_SHARD}"
    tx.run(update, *map(str, spending[1:]), job, spending.shard)


def fail(tx: Tx, job: str, shard: int, failure: bytes) -> None:
    tx.run(f"UPDATE job_shards SET failure = ? WHERE {_SHARD}", checksummed(failure), job, shard)


def failure(tx: Tx, job: str, shard: int) -> bytes:
    stored = tx.value(f"SELECT failure FROM job_shards WHERE {_SHARD}", job, shard)
    return b"" if stored is None else verified(stored, "a shard's failure")


def clear(tx: Tx, job: str) -> int:
    """End the run that the workers have, if any: its shards commit nothing more."""
    tx.lock("shards", job)
    revoke(tx, "job", job, "shard")
    return sum(tx.run(f"DELETE FROM {table} WHERE job = ?", job) for table in ("job_shards", "job_prompts"))
