"""`Budget`: one ledger of dollars, shared by any number of attempts."""

import asyncio
from collections import deque
from collections.abc import Iterable
from decimal import Decimal

from ..core.cost import ZERO, Charge, dollars
from ..errors import ConfigError, LimitError
from .claude import Claude
from .source import Attempt


class Budget:
    """A `Gate`. Each attempt reserves its worst case, and waits for those in flight if that does not fit."""

    def __init__(self, limit: Decimal | float | str, spent: Decimal = ZERO) -> None:
        self.limit = as_dollars(limit)
        self.spent = spent
        self.reserved = ZERO
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def enter(self, attempt: Attempt) -> None:
        if attempt.worst_case is None:
            raise _unpriced(attempt.request.model.id)
        await self.reserve(attempt.worst_case)

    async def leave(self, attempt: Attempt) -> None:
        self.settle(attempt.worst_case or ZERO, attempt.charges)

    async def reserve(self, amount: Decimal) -> None:
        try:
            while not self.take(amount):
                self._waiting.append(turn := asyncio.get_running_loop().create_future())
                await turn
        finally:
            if self.spent + self.reserved + amount <= self.limit or not self.reserved:
                self._wake_next()

    def take(self, amount: Decimal) -> bool:
        """Reserve it if it fits now. Raises if it never can."""
        if self.spent + amount > self.limit:
            raise self.exhausted(amount)
        if fits := self.spent + self.reserved + amount <= self.limit:
            self.reserved += amount
        return fits

    def settle(self, reserved: Decimal, charges: Iterable[Charge]) -> None:
        self.reserved -= reserved
        self.spent += sum((charge.at_most for charge in charges), ZERO)
        self._wake_next()

    def exhausted(self, amount: Decimal) -> LimitError:
        return LimitError(
            f"the budget of {dollars(self.limit)} has {dollars(max(ZERO, self.limit - self.spent))} left, and the next "
            f"request could cost {dollars(amount)}: raise the budget, or lower max_tokens",
            limit="budget",
        )

    def _wake_next(self) -> None:
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                turn.set_result(None)
                return


def as_dollars(amount: Decimal | float | str) -> Decimal:
    try:
        exact = Decimal(str(amount))
        if exact.is_finite() and exact >= 0:
            return exact
    except ArithmeticError:
        pass
    raise ConfigError(f"a budget is a number of dollars, not {amount!r}")


def require_prices(claude: Claude) -> None:
    """A budget cannot be kept without the price of every model that may answer."""
    for member in claude.chain:
        if member.price is None and member.model.price is None:
            raise _unpriced(member.model.id)


def _unpriced(model_id: str) -> ConfigError:
    return ConfigError(f"a budget needs the price of {model_id}: pass Claude(price=lobes.Price(input=..., output=...))")
