"""What reviews would cost, without a request."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

from ..core.cost import ZERO
from .items import Item
from .seats import Seat, review_cost


@dataclass(slots=True)
class Estimate:
    """Amounts are `None` where a price is unknown."""

    items: int = 0
    reviews: int = 0
    """Those by Claude that are still to be asked for, if everyone is asked."""
    likely: Decimal | None = ZERO
    at_most: Decimal | None = ZERO
    """If every first reply runs to `max_tokens`."""

    def add(self, panel: str, item: Item, seats: Iterable[Seat]) -> None:
        for reviewer in filter(None, (seat.reviewer for seat in seats)):
            size, cap = reviewer._size(item, panel), reviewer.claude.cap(reviewer.max_tokens)
            self.reviews += 1
            self.likely = _plus(self.likely, review_cost(reviewer, size.likely))
            self.at_most = _plus(self.at_most, review_cost(reviewer, size.most, cap))


def _plus(total: Decimal | None, amount: Decimal | None) -> Decimal | None:
    return None if total is None or amount is None else total + amount
