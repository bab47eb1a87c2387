"""Asking one reviewer, whoever wrote it. Whatever goes wrong becomes a recorded abstention."""

import logging
from collections.abc import Awaitable
from dataclasses import replace
from typing import Any, Protocol

from .._util.jsonio import Json, clean
from ..errors import ConfigError, InvalidOutputError, LobesError, RefusedError, TruncatedError
from ..loop import RunContext
from ..store import check_key
from ..tools.calling import Overdue, attempt, call
from .decision import Review
from .items import Item, names, spelled
from .reviewer import Reviewer
from .votes import Vote

logger = logging.getLogger("lobes")

_CAUSES: dict[type, Any] = {RefusedError: "refused", TruncatedError: "truncated", InvalidOutputError: "invalid"}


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
        self._claude = voter if isinstance(voter, Reviewer) and type(voter).review is Reviewer.review else None
        self.can_veto = bool(getattr(voter, "can_veto", self._claude is None))

    @property
    def model(self) -> str | None:
        """The model that it asks first, if it is Claude."""
        return self._claude.claude.model.id if self._claude else None

    def check(self) -> None:
        """Missing credentials are the caller's mistake, and must not fill the queue with abstentions."""
        if self._claude:
            self._claude.claude.route.transport()

    async def ask(self, item: Item, panel: str, run: RunContext, timeout: float) -> Review:
        """Raises only on cancellation, or when a budget runs out. The charges are on the ledger of `run` either way."""
        with run.user_code() as code:
            outcome = await attempt(lambda: self._review(item, panel), timeout)
        if isinstance(outcome, BaseException) and run.ledger.has_refused(outcome):
            raise outcome
        if isinstance(outcome, Overdue):
            code.abandon()
            outcome = self._abstention("timeout", f"no vote within {timeout:g} seconds")
        elif isinstance(outcome, LobesError):
            outcome = self._abstention(_CAUSES.get(type(outcome), "failed"), str(outcome))
        elif isinstance(outcome, BaseException):  # Its message may hold a secret, so only the log gets that.
            logger.error("reviewer %s failed", self.id, exc_info=outcome)
            outcome = self._abstention("failed", f"it raised {type(outcome).__name__}")
        usage, cost = run.ledger.totals()
        return replace(outcome, usage=usage, cost=cost)

    async def _review(self, item: Item, panel: str) -> Review:
        if self._claude:
            vote, from_text, model = await self._claude._vote(item, panel)
        else:
            vote, from_text, model = await call(self._voter.review, item.data()), False, None
        if vote is None:
            return self._abstention("declined", "")
        if not isinstance(vote, Vote):
            return self._abstention("invalid", f"it returned {type(vote).__name__}, not a Vote or None")
        if (position := spelled(vote.position, item.positions)) is None:
            invalid = self._abstention("invalid", f"{vote.position!r:.80} is not one of the item's positions")
            return replace(invalid, escalate=bool(vote.escalate))
        cast = (position, float(vote.confidence), clean(vote.reasoning), bool(vote.escalate))
        return Review(self.id, self.version, *cast, from_text=from_text, model=model)

    def _abstention(self, cause: Any, details: str) -> Review:
        return Review(self.id, self.version, reasoning=clean(details), abstained=cause)
