"""Having reviewers vote on items that people have already ruled on. No callback fires, and no writing tool runs."""

from collections import Counter
from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, TypeAlias

from .._util.jsonio import Json
from .._util.ordered import NOT_PROMPTS, each
from ..core.cost import NO_COST, Cost
from ..errors import ConfigError, NotFoundError
from ..loop import Budget, Ledger, RunContext
from ..store import Claim, Store, Tx, panels, spend
from ..store.book import Book
from . import records
from .decision import Decision, Progress, Ruling
from .items import Item, spelled
from .outlook import Outlook
from .round import ReviewRound, claim_on, when_free
from .seats import Seat
from .votes import RULED_KEPT, Verdict

Rulings: TypeAlias = Iterable[tuple[Mapping[str, Any], str]] | AsyncIterable[tuple[Mapping[str, Any], str]]


@dataclass(frozen=True, slots=True)
class Learnt:
    """What `Panel.learn` did, and what to expect of the panel from here on."""

    new: int
    """Rulings that were taken in."""
    known: int
    """Items that the panel already had. Reviewers that had not voted on their rulings have now."""
    cost: Cost
    """Of this call."""
    outlook: Outlook | None
    """From all the latest rulings, taken as typical of what is to come. `None` if there are none."""

    def to_json(self) -> Json:
        outlook = self.outlook and self.outlook.to_json()
        return {"new": self.new, "known": self.known, "cost": self.cost.to_json(), "outlook": outlook}


async def checked(rulings: Rulings, item_of: Callable[[Mapping[str, Any]], Item]) -> list[tuple[Item, str]]:
    """All of them, so that a bad one is found before any money is spent."""
    if isinstance(rulings, NOT_PROMPTS) or not isinstance(rulings, Iterable | AsyncIterable):
        raise ConfigError(f"learn takes a list of (item, position) pairs, not {type(rulings).__name__}")
    found: dict[str, tuple[Item, str]] = {}
    async for pair in each(rulings):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ConfigError(f"a past ruling is an (item, position) pair, not {pair!r:.60}")
        item = item_of(pair[0])
        if (position := spelled(pair[1], item.positions)) is None:
            raise ConfigError(f"{pair[1]!r:.80} is no position of item {item.id!r}: use one of {list(item.positions)}")
        first, ruled = found.setdefault(item.id, (item, position))
        if ruled != position or not item.is_same(first.encoded):
            raise ConfigError(f"item {item.id!r} is given twice, with other content or another ruling")
    return list(found.values())


@dataclass(slots=True)
class Learner:
    """The work of one call of `learn`."""

    store: Store
    panel: str
    seats: Callable[[Item], Sequence[Seat]]
    timeout: float
    budget: Budget | None
    counts: Counter[str] = field(default_factory=Counter)
    cost: Cost = NO_COST

    async def stored_ids(self) -> list[str]:
        """Of the rulings that a strategy can still learn from."""
        return await self.store.read(lambda tx: panels.ruled_ids(tx, self.panel, RULED_KEPT))

    async def take_in(self, item: Item, position: str, kind: Literal["history", "fair_sample"]) -> None:
        async with claim_on(self.store, self.panel, item.id) as claim, self._run() as run:
            found, _ = await when_free(self.store, lambda tx: records.begin(tx, self.panel, item, claim))
            if isinstance(found, Progress):
                round = ReviewRound(run, self.panel, item, self.seats(item), found, claim, self.timeout, False)
                async with round.salvaging():
                    async with claim.interrupting():
                        await round.ask(round.seats)
                    vetoed = round.objection(reviews := round.reviews()) is not None
                    facts = (item.id, item.data(), item.category, item.positions, vetoed)
                    verdict, now = Verdict(None, "learnt from a past ruling"), datetime.now(UTC)
                    rulings = (Ruling(position, None, "", now),)
                    decision = Decision(*facts, reviews, verdict, found.usage, found.cost, now, 0, rulings, kind)
                    await round.commit(lambda tx: records.decide(tx, self.panel, decision, claim, owed=False))
                self.counts["new"] += 1
                self.cost += run.ledger.totals()[1]
                return
        if found.learnt:
            await self.store.write(lambda tx: records.relearn(tx, self.panel, item.id, position, kind))
        await self.sit_again(item.id)

    async def sit_again(self, id: str) -> None:
        """Have the reviewers vote that have changed or joined since the item was decided."""
        self.counts["known"] += 1
        async with claim_on(self.store, self.panel, id) as claim, self._run() as run:

            def take(tx: Tx) -> tuple[Item, list[Seat]] | None:
                claim.take(tx)
                if (work := self._missing(tx, id)) is None:
                    claim.release(tx)
                return work

            if not (await self.missing(id) and (work := await when_free(self.store, take))):
                return
            round = _LaterRound(run, self.panel, *work, Progress(), claim, self.timeout, False)
            async with round.salvaging():
                async with claim.interrupting():
                    await round.ask(round.seats)
                await round.commit(round.storing(round.progress, claim))
            self.cost += run.ledger.totals()[1]

    async def missing(self, id: str) -> tuple[Item, list[Seat]] | None:
        """A ruled item and the reviewers that have yet to vote on it, if there are any."""
        return await self.store.read(lambda tx: self._missing(tx, id))

    def _missing(self, tx: Tx, id: str) -> tuple[Item, list[Seat]] | None:
        try:
            decision = records.read(stored := records.find(tx, self.panel, id))
        except NotFoundError:  # It was erased meanwhile.
            return None
        item = Item(id, decision.category, decision.positions, stored.item)
        cast = {(it.reviewer, it.version): it for it in decision.votes}
        missing = []
        for seat in self.seats(item):
            if review := cast.get((seat.id, seat.version)):
                seat.observe(review)
            else:
                missing.append(seat)
        return (item, missing) if missing and decision.rulings else None

    def _run(self) -> RunContext:
        return RunContext(Ledger(self.budget, Book(self.store, spend.Account(panel=self.panel))), name=self.panel)


class _LaterRound(ReviewRound):
    """Its reviews go beside those on which the item was decided."""

    def storing(self, progress: Progress, claim: Claim) -> Callable[[Tx], None]:
        reviews = tuple(progress.reviews.values())

        def work(tx: Tx) -> None:
            records.add_votes(tx, self.panel, self.item.id, reviews)
            claim.check(tx)  # The panel's lock comes before the claim's, as in `erase`.

        return work
