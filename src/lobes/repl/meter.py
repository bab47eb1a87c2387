"""`Meter`: puts the requests of one Claude Code process on the ledger, and traces them."""

from dataclasses import replace
from typing import Any

from .._util.jsonio import Json
from ..core.cost import ZERO, Charge, Cost, Usage, totals
from ..core.log import drop_odd_fields
from ..core.models import find
from ..core.models.pricing import Terms, charges_for, unfinished, worst_case
from ..loop import Journal, Ledger
from ..loop.ledger import Reservation, counting
from ..wire import Claude
from ..wire.claude import unpriced
from ..wire.tracing import end_span, start_span

OWN_PROMPT_TOKENS = 10_000
"""About what Claude Code's own prompt and tools add to a first request."""


class Meter:
    def __init__(self, claude: Claude, max_tokens: int, ledger: Ledger, journal: Journal) -> None:
        self._ledger, self._journal = ledger, journal
        self._reservation: Reservation | None = None
        self._claude = claude
        self._max_tokens = max_tokens
        self._span: Any = None
        self._seen: list[Charge] = []
        self.in_flight = False
        """Whether a request may be under way that nothing has been heard of."""
        self.unseen_requests = 0
        """Made for compaction, whose usage shows only in the totals at the end."""

    async def reserve(self) -> None:
        """Claude Code may now make a request. lobes does not see that before it goes, so its size is a guess.

        Nothing is held in a budget, since tools run meanwhile, and their own requests would wait for it in vain.
        """
        if self._reservation is None:
            last = self._seen[-1].usage if self._seen else None
            unsent = 0 if last else sum(len(entry.dumps()) for entry in self._journal.log) // 3
            tokens = last.prompt_tokens + last.output_tokens if last else OWN_PROMPT_TOKENS + unsent
            longest = max(ledger.longest_output for ledger in self._ledger.chain())
            worst, if_lost = (
                worst_case(self._claude.model, tokens, output, Terms(self._claude.price), cached=True)
                for output in (self._max_tokens, longest or self._max_tokens)
            )
            for budget in self._ledger.outer_budgets():
                if worst is None:
                    raise unpriced(self._claude.model.id)
                budget.require(worst)
            self._reservation = await self._ledger.reserve(self._claude.model.id, if_lost or ZERO)

    async def _settle(self, charges: list[Charge]) -> None:
        reservation, self._reservation = self._reservation, None
        if reservation and not all(charge.cost.complete for charge in charges):
            charges[-1] = counting(charges, reservation.if_lost)
        if reservation:
            await self._ledger.settle(reservation, charges)
        else:
            self._ledger.record(charges)

    def requesting(self) -> None:
        self.in_flight = True
        self._span = self._span or start_span(self._claude.model.id, self._max_tokens)

    def failed(self, error: BaseException) -> None:
        """The request in hand was not answered, and costs nothing."""
        self.in_flight = False
        self._trace({}, [], error)

    async def reply(self, message: Json, is_whole: bool) -> None:
        await self._settle(self._priced(message, is_whole))

    def _priced(self, message: Json, is_whole: bool, error: BaseException | None = None) -> list[Charge]:
        drop_odd_fields(message)
        charges = self._charge(message.get("model") or self._claude.model.id, message.get("usage"))
        return self._trace(message, charges if is_whole else [unfinished(charge) for charge in charges], error)

    async def remainder(self, by_model: Json) -> None:
        """Charge what Claude Code's running totals hold beyond what is charged already."""
        charges = []
        for model, total in by_model.items():
            seen, _ = totals(charge for charge in self._seen if _same_model(charge.model, model))
            rest = {
                name: max(0, total.get(theirs, 0) - ours)
                for name, theirs, ours in (
                    ("input_tokens", "inputTokens", seen.input_tokens),
                    ("output_tokens", "outputTokens", seen.output_tokens),
                    ("cache_read_input_tokens", "cacheReadInputTokens", seen.cache_read_tokens),
                    ("cache_creation_input_tokens", "cacheCreationInputTokens", seen.cache_write_tokens),
                )
            }
            if self.unseen_requests and any(rest.values()):
                hour = total.get("cacheCreationEphemeral1hInputTokens", 0) - seen.cache_write_1h_tokens
                split = {"cache_creation": {"ephemeral_1h_input_tokens": max(0, hour)}}
                [charge] = self._charge(model, rest | split)
                charges.append(charge._replace(usage=replace(charge.usage, requests=self.unseen_requests)))
                self.requesting()
                self._trace({"model": model}, charges[-1:], None)
        self.unseen_requests, self.in_flight = 0, False
        await self._settle(charges)

    async def close(self, cut: Json | None, error: BaseException | None) -> None:
        """Charge what is left once the process has ended: a reply that was `cut` off, and requests unheard of."""
        charges = [] if cut is None else self._priced(cut, is_whole=False, error=error)
        usage, cost = Usage(requests=self.unseen_requests), Cost(complete=False)
        is_unknown = self.unseen_requests or self.in_flight
        unknown = [Charge(self._claude.model.id, usage, cost, cost.known)] if is_unknown else []
        await self._settle(charges + self._trace({}, unknown, error))

    def _trace(self, message: Json, charges: list[Charge], error: BaseException | None) -> list[Charge]:
        span, self._span = self._span, None
        if span:
            end_span(span, message, charges, error)
        return charges

    def _charge(self, model: str, usage: Json | None) -> list[Charge]:
        price = next((member.price for member in self._claude.chain if _same_model(member.model.id, model)), None)
        charges = charges_for(model, usage, Terms(price))
        self._seen += charges
        return charges


def _same_model(one: str, other: str) -> bool:
    return (find(one).slug or one) == (find(other).slug or other)
