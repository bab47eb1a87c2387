"""Reading what sessions have learned about the prompt cache. Each keeps that in its own row, which an erase removes."""

import contextlib

from .._util import clock
from .._util.jsonio import decode
from ..errors import StoreError
from ..store import sessions
from ..wire.caching.memory import MAX_SENDERS, MEMORY, Owner, put
from ..wire.caching.policy import SHORT
from .journal import SessionJournal

OTHER_SESSIONS = 16


async def recall(journal: SessionJournal) -> None:
    """This session's notes and, every few minutes, those of its agent's latest others."""
    store, agent, now = journal.claim.store, journal.key.agent, clock.now()
    MEMORY.recall(journal.about.get("cache", {}), journal.trail.owner)
    if abs(now - MEMORY.recalled.get((store.name, agent), 0)) < SHORT:
        return
    put(MEMORY.recalled, (store.name, agent), now, MAX_SENDERS)
    with contextlib.suppress(StoreError):  # Another session's damage is no reason for this one to fail.
        ended = ("done", "waiting")
        for head in await store.read(
            lambda tx: sessions.with_status(tx, agent, ended, sessions.NEWEST, OTHER_SESSIONS)
        ):
            MEMORY.recall(decode(head.about).get("cache", {}), Owner(head.scope, head.name))
