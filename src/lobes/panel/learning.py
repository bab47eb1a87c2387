"""Having reviewers vote on items that people have already ruled on. No callback fires, and no writing tool runs."""

import random
from collections import Counter
from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, TypeAlias

from .._util.jsonio import Json, encode
from .._util.ordered import NOT_PROMPTS, each
from ..core.cost import Cost
from ..errors import ConfigError, NotFoundError
from ..loop import Ledger, RunContext
from ..store import Claim, Store, Tx, panels, spend
from ..store.book import Book
from . import records
from .decision import Decision, Progress, Review, Ruling
from .items import Item, spelled
from .outlook import Outlook
from .round import ReviewRound, claim_on, objection, unasked, when_free
from .seats import Seat
from .votes import RULED_KEPT, Verdict

_MENDABLE = ("failed", "timeout", "truncated", "invalid")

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
    failures: tuple[Review, ...] = ()
    """The reviews of this call that gave no vote, but for those that declined."""
    unpriced: tuple[str, ...] = ()
    """Reviewers whose price is unknown. If there are any, the cost in a forecast is a guess."""
    not_taken: tuple[str, ...] = ()
    """Known items that do not have the position given, since the panel or `resolve` has dealt with them."""

    def to_json(self) -> Json:
        outlook = self.outlook and self.outlook.to_json()
        counts = {"new": self.new, "known": self.known, "failures": len(self.failures)}
        names = {"unpriced": list(self.unpriced), "not_taken": list(self.not_taken)}
        return counts | {"cost": self.cost.to_json(), "outlook": outlook} | names


async def checked(rulings: Rulings, item_of: Callable[[Mapping[str, Any]], Item]) -> list[tuple[Item, str]]:
    """All of them, so that a bad one is found before any money is spent.

    They are shuffled. A file is often sorted by the answer, and then neither the part that was learnt before a stop nor
    the latest rulings, which count most, would be a fair sample.
    """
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
    return random.Random(0).sample(list(found.values()), len(found))


@dataclass(slots=True)
class Learner:
    """The work of one call of `learn`."""

    store: Store
    panel: str
    seats: Callable[[Item], Sequence[Seat]]
    timeout: float
    run: RunContext | None = None
    counts: Counter[str] = field(default_factory=Counter)
    failures: list[Review] = field(default_factory=list)
    not_taken: list[str] = field(default_factory=list)

    async def stored_ids(self) -> list[str]:
        """Of the rulings that a strategy can still learn from."""
        return await self.store.read(lambda tx: panels.ruled_ids(tx, self.panel, RULED_KEPT))

    async def stored_as(self, item: Item) -> panels.Stored | None:
        """Raises if the id is that of other content."""
        if stored := await self.store.read(lambda tx: panels.find(tx, self.panel, item.id)):
            records.check_same(self.panel, item, stored)
        return stored

    async def to_ask(self, item: Item) -> tuple[Item, list[Seat]] | None:
        """As `missing`, for whatever `take_in` would ask."""
        stored = await self.stored_as(item)
        if stored and not stored.number:
            return item, unasked(self.seats(item), records.progress(stored, item))
        if stored and not records.is_outdated(records.read(stored), item):
            return await self.missing(item.id)
        return item, list(self.seats(item))

    async def take_in(self, item: Item, position: str, kind: Literal["history", "fair_sample"]) -> None:
        def begin(tx: Tx) -> Decision | Progress:
            found, _ = records.begin(tx, self.panel, item, claim)
            if isinstance(found, Decision) and records.is_outdated(found, item):
                records.drop_outdated(tx, self.panel, item)
                found, _ = records.begin(tx, self.panel, item, claim)
            if isinstance(found, Progress):  # If this is cut short, `process` must not take the item for a new one.
                found.past_ruling = position, kind
                panels.save_trail(tx, self.panel, item.id, encode(found.to_json()))
            return found

        async with claim_on(self.store, self.panel, item.id) as claim, self._run() as run:
            found = await when_free(self.store, begin)
            if isinstance(found, Progress):
                decision = await self.finish(run, item, found, claim)
                self.counts["new"] += 1
                self._note(decision.votes)
                return
        if found.learnt:
            await self.store.write(lambda tx: records.relearn(tx, self.panel, item.id, position, kind))
        if found.position != position and not (found.learnt and len(found.rulings) == 1):
            self.not_taken.append(item.id)
        await self.sit_again(item.id)

    async def finish(self, run: RunContext, item: Item, progress: Progress, claim: Claim) -> Decision:
        """Ask the missing reviewers about a claimed item, and store it with its past ruling."""
        assert progress.past_ruling
        position, kind = progress.past_ruling
        round = ReviewRound(run, self.panel, item, self.seats(item), progress, claim, self.timeout, False)
        async with round.salvaging():
            async with claim.interrupting():
                await round.ask(round.seats)
            vetoed = objection(round.seats, reviews := round.reviews()) is not None
            facts = (item.id, item.data(), item.category, item.positions, vetoed)
            verdict, now = Verdict(None, "learnt from a past ruling"), datetime.now(UTC)
            rulings = (Ruling(position, None, "", now),)
            decision = Decision(*facts, reviews, verdict, progress.usage, progress.cost, now, 0, rulings, kind)
            return await round.commit(lambda tx: records.decide(tx, self.panel, decision, claim, owed=False))

    async def sit_again(self, id: str) -> None:
        """Have the reviewers vote whose votes a ruled item lacks."""
        self.counts["known"] += 1
        if await self.missing(id):
            await self._ask_missing(id)
        if await self.store.read(lambda tx: self._new_veto(tx, id)) is not None:

            def amend(tx: Tx) -> None:
                if (vetoed := self._new_veto(tx, id)) is not None:
                    records.set_vetoed(tx, self.panel, id, vetoed)

            await self.store.write(amend)

    async def missing(self, id: str) -> tuple[Item, list[Seat]] | None:
        """A ruled item and the reviewers that have yet to vote on it, if there are any."""
        return await self.store.read(lambda tx: self._missing(tx, id))

    async def _ask_missing(self, id: str) -> None:
        async with claim_on(self.store, self.panel, id) as claim, self._run() as run:

            def take(tx: Tx) -> tuple[Item, list[Seat]] | None:
                claim.take(tx)
                if (work := self._missing(tx, id)) is None:
                    claim.release(tx)
                return work

            if not (work := await when_free(self.store, take)):
                return
            round = _LaterRound(run, self.panel, *work, Progress(), claim, self.timeout, False)
            async with round.salvaging():
                async with claim.interrupting():
                    await round.ask(round.seats)
                await round.commit(round.storing(round.progress, claim))
            self._note(round.reviews())

    def _missing(self, tx: Tx, id: str) -> tuple[Item, list[Seat]] | None:
        if not (found := self._read(tx, id)):
            return None
        decision, item, cast = found
        # A failure stands in a real decision. In a learnt one it is tried again, since its cause may have been mended.
        gaps = ("not_asked", *(_MENDABLE if decision.learnt else ()))
        missing = []
        for seat, review in cast.items():
            if review and review.abstained not in gaps:
                seat.observe(review)
            else:
                missing.append(seat)
        return (item, missing) if missing and decision.rulings else None

    def _new_veto(self, tx: Tx, id: str) -> bool | None:
        """Whether today's reviewers veto a learnt item, if that differs from what is stored."""
        if not (found := self._read(tx, id)):
            return None
        decision, _, cast = found
        reviews = [review or seat.abstention("not_asked") for seat, review in cast.items()]
        vetoed = objection(list(cast), reviews) is not None
        return vetoed if decision.learnt and vetoed != decision.vetoed else None

    def _read(self, tx: Tx, id: str) -> tuple[Decision, Item, dict[Seat, Review | None]] | None:
        """A decision, its item, and the review by each of today's reviewers."""
        try:
            decision = records.read(stored := records.find(tx, self.panel, id))
        except NotFoundError:  # It was erased meanwhile.
            return None
        item = Item(id, decision.category, decision.positions, stored.item)
        cast = {(it.reviewer, it.version): it for it in decision.votes}
        return decision, item, {seat: cast.get((seat.id, seat.version)) for seat in self.seats(item)}

    def _note(self, reviews: Iterable[Review]) -> None:
        self.failures += [it for it in reviews if it.abstained not in (None, "declined")]

    def _run(self) -> RunContext:
        book = Book(self.store, spend.Account(panel=self.panel))
        return RunContext(Ledger(book=book), parent=self.run, name=self.panel)


class _LaterRound(ReviewRound):
    """Its reviews go beside those on which the item was decided."""

    def storing(self, progress: Progress, claim: Claim) -> Callable[[Tx], None]:
        reviews = tuple(progress.reviews.values())

        def work(tx: Tx) -> None:
            records.add_votes(tx, self.panel, self.item.id, reviews)
            claim.check(tx)  # The panel's lock comes before the claim's, as in `erase`.

        return work
