"""Asking one reviewer, whoever wrote it. An outage is raised, and any other failure is an abstention."""

import logging
from collections import Counter
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, Protocol

from .._util.jsonio import Json, clean
from ..core.models.pricing import Terms, worst_case
from ..errors import ApprovalRequired, ConfigError, InvalidOutputError, LobesError, RefusedError, TruncatedError
from ..loop import RunContext
from ..store import check_key
from ..tools.calling import Overdue, attempt, call
from .decision import Review
from .faults import RequestWatch
from .items import names, spelled
from .reviewer import Reviewer
from .sitting import Sitting, current
from .votes import MAX_REVIEWERS, Vote, distinct

logger = logging.getLogger("lobes")

OUTPUT_TOKENS = 300
FREE = 1e-9
"""The price of a vote that costs nothing. Strategies divide by prices."""
TYPICAL_TOKENS = 1100
"""Of a short item, the reviewer's role and the `respond` tool."""
BYTES_PER_TOKEN = 3
PRICE_MEMORY = 50
"""Reviews."""

_CAUSES: dict[type, Any] = {RefusedError: "refused", TruncatedError: "truncated", InvalidOutputError: "invalid"}


def review_cost(reviewer: Reviewer, input_tokens: int, output_tokens: int = OUTPUT_TOKENS) -> Decimal | None:
    """At list prices, for a vote in the first reply. `None` if the model's price is unknown."""
    claude = reviewer.claude
    output = min(output_tokens, claude.cap(reviewer.max_tokens))
    return worst_case(claude.model, input_tokens, output, Terms(claude.price), cached=False)


class Voter(Protocol):
    """What can sit on a panel. It may also have `name`, `avatar`, `capabilities`, `version` and `can_veto`."""

    @property
    def id(self) -> str: ...

    def review(self, item: Json, /) -> Awaitable[Vote | None] | Vote | None: ...


class Seat:
    def __init__(self, voter: Voter) -> None:
        if isinstance(voter, type) or not (hasattr(voter, "id") and callable(getattr(voter, "review", None))):
            raise ConfigError(f"a reviewer is an object with an id and a review(item) method, not {voter!r:.60}")
        self._voter = voter
        self.id = check_key(voter.id, "reviewer's id")
        self.name: str = getattr(voter, "name", None) or self.id
        self.avatar: str | None = getattr(voter, "avatar", None)
        self.capabilities = names(getattr(voter, "capabilities", None) or (), "capabilities")
        self.version = check_key(str(getattr(voter, "version", None) or 1), "reviewer's version")
        self.reviewer = voter if isinstance(voter, Reviewer) else None
        self._plain = self.reviewer if self.reviewer and type(voter).review is Reviewer.review else None
        self.can_veto = bool(getattr(voter, "can_veto", self._plain is None))
        self._observed, self._mean_cost, self._has_unknown_cost = 0, 0.0, False

    @property
    def model(self) -> str | None:
        """The model that it is sure to ask first, if it is Claude."""
        return self._plain.claude.model.id if self._plain else None

    @property
    def price(self) -> float | None:
        """Dollars for a vote: what its latest have cost or, before the first, its model's list price, if it has one."""
        if self._observed or not self.reviewer:
            return None if self._has_unknown_cost and not self._observed else max(FREE, self._mean_cost)
        listed = review_cost(self.reviewer, TYPICAL_TOKENS + len(self.reviewer.system.encode()) // BYTES_PER_TOKEN)
        return None if listed is None else max(FREE, float(listed))

    def mean_price(self, reviews: Iterable[Review]) -> float | None:
        """Of those that are its own votes, at a known cost."""
        own = (it for it in reviews if (it.reviewer, it.version) == (self.id, self.version))
        costs = [float(it.cost.known) for it in own if it.position is not None and it.cost.complete]
        return max(FREE, sum(costs) / len(costs)) if costs else None

    def observe(self, review: Review) -> None:
        self._has_unknown_cost |= not review.cost.complete
        if review.position is not None and review.cost.complete:
            self._observed = min(self._observed + 1, PRICE_MEMORY)
            self._mean_cost += (float(review.cost.known) - self._mean_cost) / self._observed

    def check(self) -> None:
        """Find missing credentials before any other reviewer is paid."""
        if self._plain:
            self._plain.claude.route.transport()

    async def ask(self, sitting: Sitting, run: RunContext, timeout: float) -> Review:
        """Raises on an outage, or when a budget runs out. The charges are on the ledger of `run` either way."""
        watch = RequestWatch(run.ledger)
        with run.user_code() as code:
            outcome = await attempt(lambda: self._review(sitting), timeout, excused=watch.waited)
        run.ledger.watcher = None
        if isinstance(outcome, Overdue):
            code.abandon()
        has_voted = isinstance(outcome, Review) and not outcome.abstained
        stop = watch.stop_behind(outcome if isinstance(outcome, BaseException) else None) or sitting.fault
        if stop and not has_voted:  # Its code may have caught or wrapped the error.
            raise stop
        if isinstance(outcome, BaseException):
            outcome = self._failure(outcome, timeout)
        usage, cost = run.ledger.totals()
        self.observe(review := replace(outcome, usage=usage, cost=cost))
        return review

    def abstention(self, cause: Any, details: str = "") -> Review:
        return Review(self.id, self.version, reasoning=clean(details), abstained=cause)

    def _failure(self, error: BaseException, timeout: float) -> Review:
        if isinstance(error, Overdue):
            return self.abstention("timeout", f"no vote within {timeout:g} seconds")
        if isinstance(error, ApprovalRequired) and self.reviewer:
            return self.abstention("failed", f"it would have repeated {error.calls[0].name}, whose outcome is unknown")
        if isinstance(error, LobesError):
            return self.abstention(_CAUSES.get(type(error), "failed"), str(error))
        logger.error("reviewer %s failed", self.id, exc_info=error)  # Its message may hold a secret.
        return self.abstention("failed", f"it raised {type(error).__name__}")

    async def _review(self, sitting: Sitting) -> Review:
        item = sitting.item
        current.set(sitting)  # This task is the review's own.
        if self._plain:
            vote = await self._plain._vote(item, sitting)
        else:
            vote = await call(self._voter.review, item.data())
        if vote is None:
            return self.abstention("declined")
        if not isinstance(vote, Vote):
            return self.abstention("invalid", f"it returned {type(vote).__name__}, not a Vote or None")
        if (position := spelled(vote.position, item.positions)) is None:
            invalid = self.abstention("invalid", f"{vote.position!r:.80} is not one of the item's positions")
            return replace(invalid, escalate=bool(vote.escalate))
        cast = (position, float(vote.confidence), clean(vote.reasoning), bool(vote.escalate))
        cited = distinct(vote.citations)
        return Review(self.id, self.version, *cast, from_text=sitting.from_text, model=sitting.model, citations=cited)


def seated(reviewers: Iterable[Voter]) -> tuple[Seat, ...]:
    if not isinstance(reviewers, Iterable):
        raise ConfigError(f"reviewers must be a list, not {type(reviewers).__name__}")
    seats = tuple(Seat(reviewer) for reviewer in reviewers)
    if not 1 <= len(seats) <= MAX_REVIEWERS:
        raise ConfigError(f"a panel needs from 1 to {MAX_REVIEWERS} reviewers, not {len(seats)}")
    id, count = Counter(seat.id for seat in seats).most_common(1)[0]
    if count > 1:
        raise ConfigError(f"two reviewers have the id {id!r}")
    return seats


def prices(seats: Iterable[Seat], stored: Sequence[Review] = ()) -> dict[str, float]:
    """By what the `stored` votes cost, if a seat has any. An unknown price counts as the highest that is known."""
    found = {seat.id: seat.mean_price(stored) or seat.price for seat in seats}
    highest = max(filter(None, found.values()), default=1.0)
    return {id: price or highest for id, price in found.items()}
