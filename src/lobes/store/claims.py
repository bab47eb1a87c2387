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
from collections import deque
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Self

from ..errors import SessionBusyError, StoreError
from .engine import Store
from .pool import Pool
from .tx import Tx

LEASE_SECONDS = 10.0
BEAT_SECONDS = 1.0
RENEWALS_PER_STATEMENT = 500

_JOINT, _PAST_JOINT = "\x1f", "\x20"  # No key holds a control character.
_forsaken: deque[int] = deque(maxlen=1000)


class ClaimLostError(SessionBusyError):
    """The claim was revoked, or lapsed and went to another writer."""


class Claim:
    """A lease on a name, whose parts are checked keys. It is taken once."""

    def __init__(self, store: Store, *name: str, what: str) -> None:
        self.store = store
        self.name = _JOINT.join(name)
        self.what = what
        self.token = int.from_bytes(os.urandom(8)) >> 1
        self.held = False
        self.lost = False
        """Set within about `BEAT_SECONDS` of a revocation."""
        self._releasing = False
        self._on_loss: Callable[[], object] | None = None

    def take(self, tx: Tx) -> None:
        """Raises `SessionBusyError` if a live writer has the name."""
        mine = (self.token, _expiry(tx), _machine(), os.getpid(), self.name)
        insert = "INSERT INTO claims (token, expires, machine, pid, name) VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
        while not tx.run(insert, *mine):
            if is_held(tx, self.name):
                raise SessionBusyError(f"{self.what} is in use by another writer: try again when it has finished")
            other = tx.locked("SELECT token, expires, machine, pid FROM claims WHERE name = ?", self.name)
            if other and not _is_live(tx, *other):
                tx.run("DELETE FROM claims WHERE name = ?", self.name)
        tx.on_commit(self._taken)

    def check(self, tx: Tx) -> None:
        """Raises `ClaimLostError`, or else keeps the claim ours until this write ends."""
        if not tx.locked("SELECT 1 FROM claims WHERE name = ? AND token = ?", self.name, self.token):
            raise self._loss()

    def release(self, tx: Tx) -> None:
        """Check the claim, and give it up with this write."""
        self._releasing = True
        if not self._delete(tx):
            raise self._loss()
        tx.on_commit(self._dropped)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self.held:
            self._dropped()
            try:
                await self.store.write(self._delete, shield=True)
            except StoreError:  # It lapses by itself, and this process need not wait for that.
                _forsaken.append(self.token)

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
        return tx.run("DELETE FROM claims WHERE name = ? AND token = ?", self.name, self.token)

    def _loss(self) -> ClaimLostError:
        return ClaimLostError(f"{self.what} was cancelled, erased or taken over by another writer")

    def _taken(self) -> None:
        if not self._releasing:
            self.held = True
            _heart.add(self)

    def _dropped(self) -> None:
        self.held = False

    def _missed(self) -> None:
        if self.held and not self._releasing:
            self.held, self.lost = False, True
            if on_loss := self._on_loss:
                with contextlib.suppress(RuntimeError):  # The loop has closed.
                    on_loss()


def is_held(tx: Tx, *name: str) -> bool:
    holder = tx.one("SELECT token, expires, machine, pid FROM claims WHERE name = ?", _JOINT.join(name))
    return holder is not None and _is_live(tx, *holder)


def revoke(tx: Tx, *name: str) -> int:
    """End the claim on this name and on all that begin with these parts. Their holders commit nothing more."""
    first = _JOINT.join(name)
    return tx.run("DELETE FROM claims WHERE name >= ? AND name < ?", first, first + _PAST_JOINT)


def _expiry(tx: Tx) -> int:
    return tx.now + int(LEASE_SECONDS * 1000)


def _is_live(tx: Tx, token: int, expires: int, machine: str, pid: int) -> bool:
    if expires <= tx.now or token in _forsaken:
        return False
    if machine and machine == _machine():
        try:
            os.kill(pid, 0)
        except OSError as error:
            return not isinstance(error, ProcessLookupError)
    return True


@functools.cache
def _machine() -> str:
    """Names this boot and this set of process ids, on Linux. Elsewhere a dead holder's lease has to run out."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.stat('/proc/self/ns/pid').st_ino} {os.uname().nodename}"
    except OSError:
        return ""


class _Heart:
    """Renews this process's claims, on one thread for each database, whatever the event loop is doing."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.claims: dict[Pool, weakref.WeakSet[Claim]] = {}  # A claim that its holder has forgotten lapses.

    def add(self, claim: Claim) -> None:
        pool = claim.store.pool
        with self.lock:
            if pool not in self.claims:
                self.claims[pool] = weakref.WeakSet()
                threading.Thread(target=self._keep, args=(pool,), name="lobes claims", daemon=True).start()
            self.claims[pool].add(claim)

    def _keep(self, pool: Pool) -> None:
        time.sleep(BEAT_SECONDS)
        while self._beat(pool):
            time.sleep(BEAT_SECONDS)

    def _beat(self, pool: Pool) -> bool:
        with self.lock:
            held = [claim for claim in self.claims[pool] if claim.held]
            if not held:
                del self.claims[pool]
                return False
        with contextlib.suppress(StoreError):  # The holder's own next write reports it.
            renewed = pool.wait_for(lambda tx: _renew(tx, held), "write")
            for claim in held:
                if claim.token not in renewed:
                    claim._missed()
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


_heart = _Heart()


def _in_child() -> None:
    global _heart
    for claims in _heart.claims.values():
        for claim in claims:
            claim.held = False  # They are the parent's.
    _heart = _Heart()
    _machine.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
