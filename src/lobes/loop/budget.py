"""`Budget`: a limit in dollars, which any number of requests share."""

import asyncio
import contextlib
import threading
import weakref
from collections import deque
from decimal import Decimal

from ..core.cost import ZERO, dollars
from ..errors import LimitError


class Budget:
    """Each request reserves its worst case, and waits for those in flight if that does not fit."""

    def __init__(self, limit: Decimal, spent: Decimal = ZERO, reserved: Decimal = ZERO) -> None:
        self.limit, self.spent, self.reserved = limit, spent, reserved
        self.refusals: weakref.WeakSet[BaseException] = weakref.WeakSet()
        """The errors that it has raised."""
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._lock = threading.RLock()  # A sync tool's nested calls come from its thread.

    @property
    def left(self) -> Decimal:
        return self.limit - self.spent - self.reserved

    async def reserve(self, worst: Decimal, if_lost: Decimal) -> None:
        """`if_lost` is for a budget that outlives this process: what the request counts for if it is never settled."""
        try:
            while True:
                with self._lock:
                    if self.take(worst):
                        return
                    self._waiting.append(turn := asyncio.get_running_loop().create_future())
                await turn
        finally:
            if worst <= self.left or not self.reserved:
                self._wake_next()

    def take(self, amount: Decimal) -> bool:
        """Reserve it if it fits now. Raises if it never can."""
        with self._lock:
            self.require(amount)
            if fits := amount <= self.left:
                self.reserved += amount
            return fits

    def require(self, amount: Decimal) -> None:
        """Raises `LimitError` if the amount would not fit even with nothing in flight."""
        if self.spent + amount > self.limit:
            refusal = LimitError(
                f"the budget of {dollars(self.limit)} has {dollars(max(ZERO, self.limit - self.spent))} left, and the "
                f"next request could cost {dollars(amount)}: raise the budget, or lower max_tokens",
                limit="budget",
            )
            self.refusals.add(refusal)
            raise refusal

    def settle(self, worst: Decimal, if_lost: Decimal, spent: Decimal) -> None:
        """Put what was spent in the place of what `reserve` was given."""
        with self._lock:
            self.reserved -= worst
            self.spent += spent
        self._wake_next()

    def _wake_next(self) -> None:
        with self._lock:
            while self._waiting:
                if not (turn := self._waiting.popleft()).done():
                    with contextlib.suppress(RuntimeError):  # Its loop has closed.
                        turn.get_loop().call_soon_threadsafe(_wake, turn)
                        return


def _wake(turn: asyncio.Future[None]) -> None:
    if not turn.done():
        turn.set_result(None)
