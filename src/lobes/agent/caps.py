"""`ScopeBudget`: a customer's spending cap, which holds across the sessions of a scope and across processes."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from decimal import Decimal

from ..core.cost import ZERO
from ..errors import LimitError, LobesError
from ..loop import Budget, Ledger, RunContext
from ..store import Store, Tx, caps, scope_totals, spend
from ..store.spend import Account

WAIT_SECONDS = 0.2
SPENT = "the spending limit has been reached"


class ScopeBudget(Budget):
    """A request's worst case is held in the store too, where the scope's other turns see it."""

    def __init__(self, store: Store, turn: Account, limit: Decimal, spent: Decimal) -> None:
        super().__init__(limit, spent)
        self._store, self._turn = store, turn

    async def reserve(self, worst: Decimal, if_lost: Decimal) -> None:
        if self.spent + worst > self.limit:
            raise self._refusal()
        await super().reserve(worst, if_lost)
        try:
            while not (fits := await self._store.write(self._hold)):
                if fits is None:
                    raise self._refusal()
                await asyncio.sleep(WAIT_SECONDS)
        except BaseException:
            self.settle(worst, if_lost, ZERO)
            raise

    def _hold(self, tx: Tx) -> bool | None:
        """Whether what is reserved here fits now, or `None` if it never can."""
        scope_totals.catch_up(tx, self._turn.agent, self._turn.scope)
        spent, held = caps.of_others(tx, self._turn)
        fits = spent + held <= self.left
        caps.hold(tx, self._turn, self.spent, self.reserved if fits else ZERO)
        return fits if spent <= self.left else None

    def _refusal(self) -> LimitError:
        self.refusals.add(refusal := LimitError(SPENT, limit="budget"))
        return refusal


@contextlib.asynccontextmanager
async def capped(store: Store, turn: Account) -> AsyncIterator[None]:
    """Keep the runs that begin inside the block under the turn's cap, if it has one."""

    def find(tx: Tx) -> tuple[Decimal, Decimal] | None:
        return None if (limit := caps.find(tx, turn)) is None else (limit, spend.spent(tx, turn))

    if not (turn.scope and (found := await store.read(find))):
        yield
        return
    ledger = Ledger(ScopeBudget(store, turn, *found))
    try:
        with RunContext(ledger).user_code():
            yield
    finally:
        await ledger.close()
        with contextlib.suppress(LobesError):  # The hold lapses with the claim anyway.
            await store.write(lambda tx: caps.hold(tx, turn, ZERO, ZERO))
