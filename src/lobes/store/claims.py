"""Claims: one writer for a session, an item or a job, across processes.

    async with Claim(store, "session", agent, scope, id, what=f"session {id!r}") as claim, claim.interrupting():
        await store.write(first)    # calls claim.take(tx)
        await store.write(middle)   # calls claim.check(tx) before all else
        await store.write(last)     # calls claim.release(tx), which checks too

Taking and releasing so cost no commit of their own. Leaving the block releases a claim that is still held.
"""

import asyncio
import contextlib
import functools
import os
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple, Self

from ..errors import SessionBusyError, StoreError
from .engine import Store
from .holders import LEASE_SECONDS, Process, is_live, this_process
from .pool import Operation, Pool
from .tx import Tx

BEAT_SECONDS = 1.0
RENEWALS_PER_STATEMENT = 500

_SEPARATOR, _PAST_SEPARATOR = "\x1f", "\x20"  # No key holds a control character.
_HOLDER = "SELECT token, expires, machine, pid, started FROM claims WHERE name = ?"
_DELETE = "DELETE FROM claims WHERE name = ? AND token = ?"


class ClaimLostError(SessionBusyError):
    """The claim was revoked, or lapsed and went to another writer."""


class Claim:
    """A lease on a name, whose parts are checked keys. It is taken once."""

    def __init__(self, store: Store, *name: str, what: str) -> None:
        self.store = store
        self.name = _SEPARATOR.join(name)
        self.what = what
        self.token = int.from_bytes(os.urandom(8)) >> 1
        self.held = False
        self.lost = False
        """Set within about `BEAT_SECONDS` of a revocation."""
        self._releasing = False
        self._on_loss: Callable[[], object] | None = None

    def take(self, tx: Tx) -> None:
        """Raises `SessionBusyError` if a live writer has the name."""
        mine = (self.name, self.token, _expiry(tx), *this_process())
        insert = (
            "INSERT INTO claims (name, token, expires, machine, pid, started) VALUES (?, ?, ?, ?, ?, ?) "
            "ON CONFLICT DO NOTHING"
        )
        while not tx.run(insert, *mine):
            if is_held(tx, self.name):
                raise SessionBusyError(f"{self.what} is in use by another writer: try again when it has finished")
            other = tx.locked(_HOLDER, self.name)
            if other and not _is_live(tx, *other):
                tx.run("DELETE FROM claims WHERE name = ?", self.name)
        tx.on_commit(self._taken)

    def check(self, tx: Tx) -> None:
        """Fails the write with `ClaimLostError`, or else keeps the claim ours until the write ends."""
        tx.require(self._loss, "SELECT 1 FROM claims WHERE name = ? AND token = ?", self.name, self.token)

    def release(self, tx: Tx) -> None:
        """Check the claim, and give it up with this write."""
        self._releasing = True
        if not self._delete(tx):
            raise self._loss()
        tx.on_commit(self._dropped)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, StoreError) and error.retryable:  # Even a take that failed may have committed.
            self._abandon()
        elif self.held:
            self._dropped()
            try:
                await self.store.run(self._delete, "write", shield=True)
            except StoreError:
                self._abandon()

    @contextlib.asynccontextmanager
    async def interrupting(self) -> AsyncIterator[None]:
        """Cancel the block when the claim is lost, and raise `ClaimLostError`. Do not `yield` inside it."""
        loop = asyncio.get_running_loop()
        alarm = asyncio.timeout(None)

        def interrupt() -> None:
            if self._on_loss is not None and not alarm.expired():
                alarm.reschedule(0)

        try:
            async with alarm:
                self._on_loss = functools.partial(loop.call_soon_threadsafe, interrupt)
                if self.lost:
                    interrupt()
                yield
        except TimeoutError:
            if alarm.expired():
                raise self._loss() from None
            raise
        finally:
            self._on_loss = None

    def _delete(self, tx: Tx) -> int:
        return tx.run(_DELETE, self.name, self.token)

    def _loss(self) -> ClaimLostError:
        return ClaimLostError(f"{self.what} was cancelled, erased or taken over by another writer")

    def _taken(self) -> None:
        if not self._releasing:
            self.held = True
            _renewer.add(self)

    def _dropped(self) -> None:
        self.held = False
        _renewer.remove(self)

    def _abandon(self) -> None:
        """Leave the row to be deleted when the store is back. This process need not wait for that."""
        self.held = False
        _renewer.add(self)

    def _missed(self) -> None:
        if self.held and not self._releasing:
            self.lost = True
            self._dropped()
            if on_loss := self._on_loss:
                with contextlib.suppress(RuntimeError):  # The loop has closed.
                    on_loss()


def is_held(tx: Tx, *name: str) -> bool:
    holder = tx.one(_HOLDER, _SEPARATOR.join(name))
    return holder is not None and _is_live(tx, *holder)


def revoke(tx: Tx, *name: str) -> int:
    """End the claim on this name and on all that begin with these parts. Their holders commit nothing more."""
    first = _SEPARATOR.join(name)
    return tx.run("DELETE FROM claims WHERE name >= ? AND name < ?", first, first + _PAST_SEPARATOR)


def _expiry(tx: Tx) -> int:
    return tx.now + int(LEASE_SECONDS * 1000)


def _is_live(tx: Tx, token: int, expires: int, machine: str, pid: int, started: int) -> bool:
    return not _renewer.is_abandoned(token) and is_live(tx, Process(machine, pid, started), expires, LEASE_SECONDS)


class _Lease(NamedTuple):
    pool: Pool
    name: str
    claim: weakref.ref[Claim]

    def holder(self) -> Claim | None:
        """`None` if the claim was abandoned, or its holder has forgotten it."""
        claim = self.claim()
        return claim if claim and claim.held else None


class _Renewer:
    """Renews this process's claims and deletes its abandoned ones, on one thread for each database."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.leases: dict[int, _Lease] = {}  # By token.
        self.served: set[Pool] = set()

    def add(self, claim: Claim) -> None:
        pool = claim.store.pool
        with self.lock:
            self.leases[claim.token] = _Lease(pool, claim.name, weakref.ref(claim))
            if pool not in self.served:
                threading.Thread(target=self._serve, args=(pool,), name="lobes claims", daemon=True).start()
                self.served.add(pool)

    def remove(self, claim: Claim) -> None:
        with self.lock:
            self.leases.pop(claim.token, None)

    def is_abandoned(self, token: int) -> bool:
        lease = self.leases.get(token)
        return lease is not None and lease.holder() is None

    def _serve(self, pool: Pool) -> None:
        time.sleep(BEAT_SECONDS)
        while self._beat(pool):
            time.sleep(BEAT_SECONDS)

    def _beat(self, pool: Pool) -> bool:
        with self.lock:
            leases = [(token, lease, lease.holder()) for token, lease in self.leases.items() if lease.pool is pool]
            if not leases:
                self.served.remove(pool)
                return False
        held = [claim for _, _, claim in leases if claim]
        abandoned = [(lease.name, token) for token, lease, claim in leases if not claim]

        def work(tx: Tx) -> set[int]:
            tx.many(_DELETE, abandoned)
            return _renew(tx, held)

        # A connection is a sign of life, and a server ends one that stalls in a write. This keeps a reader's open.
        pool.submit(Operation(lambda _: None, "read", threading.Event()))
        try:
            renewed = pool.wait_for(work, "write")
        except StoreError as error:  # The holder's own next write reports it.
            if error.retryable:
                return True
        else:
            for claim in held:
                if claim.token not in renewed:
                    claim._missed()
        with self.lock:
            for _, token in abandoned:
                self.leases.pop(token, None)
        return True


def _renew(tx: Tx, claims: list[Claim]) -> set[int]:
    renewed: set[int] = set()
    for start in range(0, len(claims), RENEWALS_PER_STATEMENT):
        some = claims[start : start + RENEWALS_PER_STATEMENT]
        marks = ", ".join("?" * len(some))
        update = f"UPDATE claims SET expires = ? WHERE name IN ({marks}) AND token IN ({marks}) RETURNING token"
        rows = tx.all(update, _expiry(tx), *(claim.name for claim in some), *(claim.token for claim in some))
        renewed.update(token for (token,) in rows)
    return renewed


_renewer = _Renewer()


def _in_child() -> None:
    global _renewer
    for lease in _renewer.leases.values():
        if claim := lease.claim():
            claim.held = False  # They are the parent's.
    _renewer = _Renewer()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
