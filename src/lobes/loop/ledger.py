"""The one ledger. Every request is reserved, sent and settled here, for its own work and all work around that."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import TYPE_CHECKING

from ..core.cost import ZERO, Charge, Cost, Posting, Usage, by_model, totals
from ..errors import LobesError
from ..wire import Attempt, Send
from ..wire.claude import unpriced
from .budget import Budget

if TYPE_CHECKING:
    from ..store.book import Book

MAX_CHARGES = 1000
"""Past so many, they are summed, so that a job's memory does not grow with its rows."""

_ONE_REQUEST, _UNKNOWN = Usage(requests=1), Cost(complete=False)
_lock = threading.Lock()  # A sync tool's nested calls come from its thread.


@dataclass(slots=True)
class Reservation:
    """What is held for a request in flight."""

    ledgers: list[Ledger]
    worst: Decimal = ZERO
    if_lost: Decimal = ZERO
    budgets: list[Budget] = field(default_factory=list)
    stored: list[tuple[Book, Posting]] = field(default_factory=list)


class Ledger:
    """The charges of one piece of work, including those of all the work that ran inside it.

    With a `book`, a reservation is stored before its request is sent, as a charge of unknown cost. So a request that
    is lost with its process still counts against a budget, and keeps the totals from being shown as exact.
    """

    __slots__ = ("_commit", "_in_flight", "book", "budget", "charges", "closed", "longest_output", "parent")

    def __init__(
        self,
        budget: Budget | None = None,
        book: Book | None = None,
        charges: Iterable[Charge] = (),
        commit: Callable[[Posting], Awaitable[None]] | None = None,
    ) -> None:
        """`charges` were made earlier. `commit` stores the work's own reservations, along with its other writes."""
        self.budget, self.book, self.charges, self._commit = budget, book, list(charges), commit
        self.parent: Ledger | None = None
        self.longest_output = 0
        self.closed = False
        self._in_flight = 0

    def chain(self) -> list[Ledger]:
        """This ledger, then those around it. Work that has ended is passed over: what outlives it is detached."""
        chain, ledger = [self], self.parent
        while ledger:
            if not ledger.closed:
                chain.append(ledger)
            ledger = ledger.parent
        return chain

    def outer_budgets(self) -> list[Budget]:
        return [ledger.budget for ledger in self.chain()[1:] if ledger.budget]

    def totals(self) -> tuple[Usage, Cost]:
        usage, cost = totals(self.charges)
        return usage, replace(cost, complete=False) if self._in_flight else cost

    def has_refused(self, error: BaseException | None) -> bool:
        """Whether the error says that this work's budget, or one around it, has run out."""
        return error is not None and any(it.budget and error in it.budget.refusals for it in self.chain())

    async def around(self, send: Send, attempt: Attempt) -> None:
        """The `Wrapper` that puts an attempt on the ledger."""
        chain, worst, if_lost = self.chain(), ZERO, ZERO
        if any(ledger.budget or ledger.book for ledger in chain):
            if attempt.worst_case is None and any(ledger.budget for ledger in chain):
                raise unpriced(attempt.request.model.id)
            worst, if_lost = attempt.worst_case or ZERO, _if_lost(attempt, chain)
        reservation = await self.reserve(attempt.request.model.id, worst, if_lost, chain)
        try:
            await send(attempt)
        finally:
            charges = attempt.charges
            if not all(charge.cost.complete for charge in charges):
                assumed = (attempt.worst_case or ZERO) if attempt.parser.counted else _if_lost(attempt, chain)
                charges[-1] = counting(charges, assumed)
            await self.settle(reservation, charges)

    async def reserve(
        self, model: str, worst: Decimal, if_lost: Decimal, chain: list[Ledger] | None = None
    ) -> Reservation:
        """Hold `worst` in each budget, and store `if_lost` in each book. `settle` must follow."""
        reservation = Reservation(chain or self.chain(), worst, if_lost)
        with _lock:
            for ledger in reservation.ledgers:
                ledger._in_flight += 1
        try:
            for ledger in reservation.ledgers:
                if ledger.budget:
                    await ledger.budget.reserve(worst, if_lost)
                    reservation.budgets.append(ledger.budget)
            for ledger in reservation.ledgers:
                if ledger.book:
                    await self._store(reservation, ledger, ledger.book, model)
        except BaseException:
            await self.settle(reservation, ())
            raise
        return reservation

    async def settle(self, reservation: Reservation, charges: Sequence[Charge]) -> None:
        """Put the charges in the reservation's place. Each book stores them with its owner's next commit."""
        for budget in reservation.budgets:
            budget.settle(reservation.worst, reservation.if_lost, sum((it.at_most for it in charges), ZERO))
        for book, posting in reservation.stored:
            book.add([posting._replace(sign=-1), *(Posting(it, posting.day, 1, posting.nested) for it in charges)])
        with _lock:
            for ledger in reservation.ledgers:
                ledger._in_flight -= 1
                ledger._add(charges)
        for ledger in reservation.ledgers:
            if ledger.closed:  # Its owner commits nothing more.
                await ledger.close()

    def record(self, charges: Sequence[Charge], booked: bool = False) -> None:
        """Enter charges that had no reservation here. With `booked`, this work's own book holds them already."""
        spent, pools = sum((charge.at_most for charge in charges), ZERO), list[object]()
        for ledger in self.chain():
            if ledger.budget:
                ledger.budget.settle(ZERO, ZERO, spent)
            if book := ledger.book:
                if not (booked and ledger is self):
                    book.add([Posting(charge, nested=book.store.pool in pools) for charge in charges])
                pools.append(book.store.pool)
            with _lock:
                ledger._add(charges)

    async def close(self) -> None:
        self.closed, self._commit = True, None
        if self.book:
            with contextlib.suppress(LobesError):  # The reservations stay, so the totals say that they are not exact.
                await self.book.flush()

    async def _store(self, reservation: Reservation, ledger: Ledger, book: Book, model: str) -> None:
        nested = any(inner.store.pool is book.store.pool for inner, _ in reservation.stored)
        with _lock:
            advance = None if nested else next((it for it in book.advances if it.charge.model == model), None)
            if advance:
                book.advances.remove(advance)
        posting = advance or Posting(Charge(model, _ONE_REQUEST, _UNKNOWN, reservation.if_lost), today(), 1, nested)
        if not advance:
            await (self._commit if ledger is self and self._commit else book.reserve)(posting)
        reservation.stored.append((book, posting))

    def _add(self, charges: Sequence[Charge]) -> None:
        self.charges += charges
        for charge in charges:
            if charge.cost.complete and charge.usage.output_tokens > self.longest_output:
                self.longest_output = charge.usage.output_tokens
        if len(self.charges) > MAX_CHARGES:
            self.charges = by_model(self.charges)


def advance(model: str) -> Posting:
    """A reservation for a request that has yet to be built; see `Book.advances`."""
    return Posting(Charge(model, _ONE_REQUEST, _UNKNOWN, ZERO), today())


def counting(charges: Sequence[Charge], amount: Decimal) -> Charge:
    """The last charge, raised so that a budget counts at least `amount` for all of them."""
    unexplained = amount - sum(charge.at_most for charge in charges)
    return replace(charges[-1], at_most=charges[-1].at_most + max(ZERO, unexplained))


def today() -> str:
    return time.strftime("%Y-%m-%d", time.gmtime())


def _if_lost(attempt: Attempt, chain: Sequence[Ledger]) -> Decimal:
    """Its input, and the longest output that the work has seen or, if that has seen none, the longest allowed."""
    longest = max(ledger.longest_output for ledger in chain)
    return attempt.cost_with(longest or attempt.request.max_tokens) or ZERO
