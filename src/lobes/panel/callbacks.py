"""Delivering `on_escalate` and `on_resolve` at least once.

The commit that stores a decision marks its callback as owed, and the mark stays until the callback has returned. A
claim keeps two live processes from both calling it.
"""

import contextlib
import logging
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from ..errors import SessionBusyError
from ..store import Claim, Store, Tx, panels
from ..tools.calling import call
from . import records
from .decision import Decision

logger = logging.getLogger("lobes")

Callback: TypeAlias = Callable[[Decision], Any]
"""Sync or async."""


class Callbacks(NamedTuple):
    store: Store
    panel: str
    on_escalate: Callback | None
    on_resolve: Callback | None

    def function(self, decision: Decision) -> Callback | None:
        return self.on_escalate if decision.position is None else self.on_resolve

    async def deliver(self, decision: Decision) -> bool:
        """Call its callback, unless that has returned, is running, or a newer ruling has taken its place."""
        if not (callback := self.function(decision)):
            return False
        claim = Claim(self.store, "panel", self.panel, decision.id, decision.version, what="the callback")

        def take(tx: Tx) -> int | None:
            claim.take(tx)
            stored = panels.find(tx, self.panel, decision.id)
            if stored and stored.owed and stored.number and records.read(stored).version == decision.version:
                return stored.changed
            claim.release(tx)
            return None

        def finish(tx: Tx, changed: int) -> None:
            claim.release(tx)
            panels.clear_owed(tx, self.panel, decision.id, changed)

        async with claim:
            try:
                changed = await self.store.write(take)
            except SessionBusyError:
                return False
            if changed is None:
                return False
            await call(callback, decision)
            with contextlib.suppress(SessionBusyError):  # The item was erased meanwhile.
                await self.store.write(lambda tx: finish(tx, changed), shield=True)
        return True

    async def deliver_all(self) -> int:
        """Call each that is owed, oldest first. One that fails is logged, and stays owed."""
        delivered = after = 0
        while owed := await self._owed(after):
            for id, after in owed:  # noqa: B007
                try:
                    delivered += await self.deliver(await self._decision(id))
                except Exception:
                    logger.exception("the callback for item %r of panel %r failed", id, self.panel)
        return delivered

    async def _owed(self, after: int) -> list[tuple[str, int]]:
        return await self.store.read(lambda tx: panels.owed(tx, self.panel, after))

    async def _decision(self, id: str) -> Decision:
        return records.read(await self.store.read(lambda tx: records.find(tx, self.panel, id)))
