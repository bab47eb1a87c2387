"""The one ledger. Every request is reserved, sent and settled here, for its own work and all work around that."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import TYPE_CHECKING, Protocol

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
    budgets: list[Budget]
    stored: list[tuple[Book, Posting]]
    worst: Decimal = ZERO
    if_lost: Decimal = ZERO


class Watcher(Protocol):
    """Is told of each attempt on a ledger: when it asks for its reservation, when it has it, and how it ends."""

    def waits(self, attempt: Attempt) -> None: ...

    def sends(self, attempt: Attempt) -> None: ...

    def ended(self, attempt: Attempt, error: BaseException | None) -> None: ...


class Ledger:
    """The charges of one piece of work, including those of all the work that ran inside it.

    With a `book`, a reservation is stored before its request is sent, as a charge of unknown cost. So a request that
    is lost with its process still counts against a budget, and keeps the totals from being shown as exact.
    """

    __slots__ = (
        "_commit",
        "_in_flight",
        "book",
        "budget",
        "charges",
        "closed",
        "is_in_tool",
        "longest_output",
        "parent",
        "watcher",
    )

    def __init__(
        self,
        budget: Budget | None = None,
        book: Book | None = None,
        charges: Iterable[Charge] = (),
        commit: Callable[[Posting], Awaitable[None]] | None = None,
    ) -> None:
        """`charges` were made earlier. `commit` stores its reservations in the nearest book, with its other writes."""
        self.budget, self.book, self.charges, self._commit = budget, book, list(charges), commit
        self.parent: Ledger | None = None
        self.watcher: Watcher | None = None
        self.longest_output = 0
        self.closed = self.is_in_tool = False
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
        reservation, model = self._open(), attempt.request.model.id
        chain = reservation.ledgers
        watchers = [ledger.watcher for ledger in chain if ledger.watcher]
        try:
            for watcher in watchers:
                watcher.waits(attempt)
            if any(ledger.budget for ledger in chain):
                if attempt.worst_case is None:
                    raise unpriced(model)
                reservation.worst, reservation.if_lost = attempt.worst_case, _if_lost(attempt, chain)
                await self._hold(reservation, model)
            elif books := [ledger.book for ledger in chain if ledger.book]:
                # With no budget to keep, any stored reservation will do, and the request need not be measured.
                if len(books) == 1 and (advance := books[0].take_advance(model, None)):
                    reservation.stored.append((books[0], advance))
                else:
                    reservation.if_lost = _if_lost(attempt, chain)
                    await self._hold(reservation, model)
            for watcher in watchers:
                watcher.sends(attempt)
            await send(attempt)
        except BaseException as error:
            for watcher in watchers:
                watcher.ended(attempt, error)
            raise
        else:
            for watcher in watchers:
                watcher.ended(attempt, None)
        finally:
            if (charges := attempt.charges) and not all(charge.cost.complete for charge in charges):
                assumed = (attempt.worst_case or ZERO) if attempt.parser.counted else _if_lost(attempt, chain)
                charges[-1] = counting(charges, assumed)
            for ended in self._settle(reservation, charges):
                await ended.close()

    async def reserve(self, model: str, if_lost: Decimal) -> Reservation:
        """For a request that another program sends. It holds nothing in a budget, and `settle` must follow."""
        reservation = self._open()
        reservation.if_lost = if_lost
        try:
            await self._hold(reservation, model)
        except BaseException:
            await self.settle(reservation, ())
            raise
        return reservation

    async def settle(self, reservation: Reservation, charges: Sequence[Charge]) -> None:
        for ended in self._settle(reservation, charges):
            await ended.close()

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

    def _open(self) -> Reservation:
        reservation = Reservation(self.chain(), [], [])
        with _lock:
            for ledger in reservation.ledgers:
                ledger._in_flight += 1
        return reservation

    async def _hold(self, reservation: Reservation, model: str) -> None:
        """Reserve the worst case in each budget, and then store what the request counts for if it is lost."""
        for ledger in reservation.ledgers:
            if ledger.budget:
                await ledger.budget.reserve(reservation.worst, reservation.if_lost)
                reservation.budgets.append(ledger.budget)
        for ledger in reservation.ledgers:
            if book := ledger.book:
                nested = any(inner.store.pool is book.store.pool for inner, _ in reservation.stored)
                if nested or not (posting := book.take_advance(model, reservation.if_lost)):
                    posting = reserved(model, reservation.if_lost, nested)
                    reserve = book.reserve_patiently if ledger._commit else book.reserve
                    await (self._commit if self._commit and not reservation.stored else reserve)(posting)
                reservation.stored.append((book, posting))

    def _settle(self, reservation: Reservation, charges: Sequence[Charge]) -> list[Ledger]:
        """Put the charges in the reservation's place. Each book stores them with its owner's next commit.

        Returns the ledgers whose work has ended meanwhile, and so commits nothing more.
        """
        for budget in reservation.budgets:
            budget.settle(reservation.worst, reservation.if_lost, sum((it.at_most for it in charges), ZERO))
        for book, posting in reservation.stored:
            book.settle(posting, [Posting(charge, posting.day, 1, posting.nested) for charge in charges])
        with _lock:
            for ledger in reservation.ledgers:
                ledger._in_flight -= 1
                ledger._add(charges)
        return [ledger for ledger in reservation.ledgers if ledger.closed]

    def _add(self, charges: Sequence[Charge]) -> None:
        self.charges += charges
        for charge in charges:
            if charge.cost.complete and charge.usage.output_tokens > self.longest_output:
                self.longest_output = charge.usage.output_tokens
        if len(self.charges) > MAX_CHARGES:
            self.charges = by_model(self.charges)


def reserved(model: str, if_lost: Decimal = ZERO, nested: bool = False) -> Posting:
    """A reservation as it is stored: one request of unknown cost."""
    return Posting(Charge(model, _ONE_REQUEST, _UNKNOWN, if_lost), today(), 1, nested)


def today() -> str:
    return time.strftime("%Y-%m-%d", time.gmtime())


def counting(charges: Sequence[Charge], amount: Decimal) -> Charge:
    """The last charge, raised so that a budget counts at least `amount` for all of them."""
    unexplained = amount - sum(charge.at_most for charge in charges)
    return charges[-1]._replace(at_most=charges[-1].at_most + max(ZERO, unexplained))


def _if_lost(attempt: Attempt, chain: Sequence[Ledger]) -> Decimal:
    """Its input, and the longest output that the work has seen or, if that has seen none, the longest allowed."""
    longest = 0
    for ledger in chain:
        longest = max(longest, ledger.longest_output)
        if ledger.is_in_tool:  # The short reply that called a tool says nothing of the replies inside it.
            break
    return attempt.cost_with(longest or attempt.request.max_tokens) or ZERO
