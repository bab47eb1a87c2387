"""`Panel`: reviewers vote, a strategy decides or asks a person, and rulings teach it."""

import asyncio
import contextlib
import math
import os
import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Self

from .._util.checks import seconds, whole_number
from .._util.jsonio import clean, encode
from .._util.ordered import ClosedInOrder, each, fed, fed_iter, in_order
from .._util.sync import blocking
from .._util.threads import in_thread
from ..errors import APIError, ConfigError, LobesError, NotFoundError
from ..loop import Budget, Ledger, RunContext
from ..loop.ledger import reserved
from ..loop.recording import CacheNotes
from ..store import Claim, StoreSpec, Tx, check_key, need_store, open_store, panel_terms, panels, spend
from ..store.book import Book
from ..tools.calling import call
from ..wire import Claude
from ..wire.claude import as_dollars
from . import learning, records
from .asking import next_to_ask
from .backtest import BOUNDS, Ask, OnProgress
from .calibrated import Calibrated
from .callbacks import Callback, Callbacks
from .decision import Decision, Progress
from .estimate import Estimate
from .faults import Failed, FailedItems, or_failed
from .items import DEFAULT_POSITIONS, Item, check_positions, item_id, names, spelled
from .learning import Learner, Learnt, Rulings
from .outlook import Outlook, outlook
from .reading import PanelRecord
from .recall import Recall
from .round import ReviewRound, claim_on, in_flight, objection, unasked, when_free
from .seats import Seat, Voter, prices, seated
from .votes import Ballot, History, Strategy, Verdict, judge

INDEX_EVERY = 127
"""Decisions. It is prime, since rulings take numbers too, and often in a fixed rhythm."""
SWEEP_SECONDS = 60
"""How often a panel that is in use looks for callbacks that are still owed."""

Items = Iterable[Mapping[str, Any]] | AsyncIterable[Mapping[str, Any]]
OnError = Callable[[str, APIError], object]
"""Sync or async."""


class Panel(PanelRecord):
    def __init__(
        self,
        reviewers: Iterable[Voter],
        *,
        store: StoreSpec = None,
        strategy: Strategy | None = None,
        name: str = "panel",
        positions: Iterable[str] = DEFAULT_POSITIONS,
        auto: Iterable[str] | None = None,
        timeout: float = 600,
        ask: Ask = "all",
        budget: Decimal | float | str | None = None,
        on_escalate: Callback | None = None,
        on_resolve: Callback | None = None,
    ) -> None:
        """`auto` lists the positions that may be taken without a person. `timeout` is each reviewer's, in seconds.

        With `ask="as_needed"`, reviewers are asked only while an item is in doubt. `budget` is in dollars, for each
        call of `process`, `map` or `learn` as a whole.
        """
        self.name = check_key(name, "panel's name")
        self.reviewers = seated(reviewers)
        self.store = need_store(open_store(store), "a panel")
        self.strategy = Calibrated() if strategy is None else strategy
        if isinstance(strategy, type) or not callable(getattr(self.strategy, "decide", None)):
            raise ConfigError(f"strategy must be an object such as lobes.Calibrated(), not {strategy!r:.60}")
        self.positions = check_positions(positions)
        self.auto = None if auto is None else names(auto, "auto")
        if unknown := set(self.auto or ()) - set(self.positions):
            raise ConfigError(f"auto names {min(unknown)!r}, which is not among the positions {list(self.positions)}")
        self.timeout = seconds("timeout", timeout)
        if ask not in ("all", "as_needed"):
            raise ConfigError(f'ask must be "all" or "as_needed", not {ask!r:.40}')
        self.ask = ask
        self.budget = None if budget is None else as_dollars(budget)
        if not all(callback is None or callable(callback) for callback in (on_escalate, on_resolve)):
            raise ConfigError("on_escalate and on_resolve must be functions of a decision")
        self.on_escalate, self.on_resolve = on_escalate, on_resolve
        self._next_sweep = -math.inf
        self._cache_notes = CacheNotes(self.store, f"lobes panel {self.name}")
        self._categories = tuple(dict.fromkeys(it for seat in self.reviewers for it in seat.capabilities))
        self._recall = Recall(self.name, {seat.id: seat.version for seat in self.reviewers}, self.positions, self.auto)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        store: StoreSpec = None,
        claude: Claude | None = None,
        ask: Ask | None = None,
        budget: Decimal | float | str | None = None,
        on_escalate: Callback | None = None,
        on_resolve: Callback | None = None,
    ) -> Self:
        """From a TOML file. `claude` gives its reviewers their credentials, settings and default model.

        `ask` and `budget` take the place of the file's.
        """
        from .files import blaming, read_panel

        opened = need_store(open_store(store), "a panel")
        settings, origin = read_panel(path, claude or Claude())
        settings |= ({"ask": ask} if ask else {}) | ({} if budget is None else {"budget": as_dollars(budget)})
        with blaming(os.fspath(path)):
            panel = cls(**settings, store=opened, on_escalate=on_escalate, on_resolve=on_resolve)
        panel._origin = origin
        return panel

    async def process(self, item: Mapping[str, Any], *, record: bool = True) -> Decision:
        """Decide an item, or return its stored decision. With `record=False`, ask afresh and store nothing.

        An outage or the end of the budget is raised. The votes that came are kept, and the same call goes on later.
        """
        return await self._process(self._item(item), record)

    async def submit(self, item: Mapping[str, Any]) -> str:
        """Store an item, for `resume` in any process. Returns its id."""
        checked = self._item(item)
        async with claim_on(await self._open(), self.name, checked.id) as claim:
            found, owed = await when_free(self.store, lambda tx: records.begin(tx, self.name, checked, claim))
        if isinstance(found, Decision):
            await self._announce(found, owed)
        return checked.id

    async def resume(self, id: str | int) -> Decision:
        """`process` an item that is stored, as after `submit`, an outage or a crash. One from `learn` is learnt."""
        key, store = item_id(id), await self._open()
        if (stored := await store.read(lambda tx: panels.find(tx, self.name, key))) is None:
            raise NotFoundError(f"panel {self.name!r} has no item {key!r}")
        return await self._process(Item.stored(stored.item, self.positions, self._categories))

    async def map(
        self, items: Items, *, concurrency: int = 8, record: bool = True, on_error: OnError | None = None
    ) -> AsyncGenerator[Decision, None]:
        """`process` several items at a time, under one budget. Decisions come in the items' order.

        An item that keeps meeting a server error stops it, unless there is an `on_error` to take its id and the error.
        """

        async def work(_: int, given: Mapping[str, Any]) -> Decision | Failed:
            return await or_failed((item := self._item(given)).id, self._process(item, record, whole))

        whole_number("concurrency", concurrency)
        whole, failed = RunContext(Ledger(self._new_budget())), FailedItems()
        outcomes = in_order(items, work, concurrency)
        async with whole, ClosedInOrder(outcomes):
            async for outcome in outcomes:
                failed.follow(outcome)
                if not isinstance(outcome, Failed):
                    yield outcome
                elif on_error:
                    await call(on_error, *outcome)
                else:  # A gap would pair later decisions with the wrong items.
                    failed.raise_first()

    async def estimate(self, items: Items, *, record: bool = True) -> Estimate:
        """What `map` would cost if it asked every reviewer. Nothing is asked, and no item is stored."""
        total, seen = Estimate(), set[str]()
        async for given in each(items):
            item = self._item(given)
            progress: Progress | None = None if record and item.id in seen else Progress()
            total.items += 1
            seen.add(item.id)
            if record and progress and (stored := await self._stored(item.id)):
                records.check_same(self.name, item, stored)
                progress = records.unfinished(stored, item)
            if progress:
                total.add(self.name, item, unasked(self._seats(item), progress))
        return total

    async def estimate_learning(self, rulings: Rulings | None = None) -> Estimate:
        """What `learn` would cost. Nothing is asked, and no item is stored."""
        learner = Learner(await self._open(), self.name, self._seats, self.timeout)
        if rulings is None:
            steps = (learner.missing(id) for id in await learner.stored_ids())
        else:
            steps = (learner.to_ask(item) for item, _ in await learning.checked(rulings, self._item))
        total = Estimate()
        for step in steps:
            total.items += 1
            if work := await step:
                total.add(self.name, *work)
        return total

    async def resolve(
        self, id: str | int, position: str, *, by: str | None = None, note: str = "", if_version: str | None = None
    ) -> Decision:
        """Record a person's ruling. It overturns whatever stood before, and repeating it changes nothing.

        With `if_version`, the `version` of the decision that the person saw, any other is a `ConflictError`.
        """
        key, by = item_id(id), None if by is None else check_key(by, "name of the person who rules")
        if not isinstance(note, str):
            raise ConfigError(f"the note must be text, not {type(note).__name__}")
        ruling, store = (position, by, clean(note), if_version), await self._open()
        decision, owed = await store.write(lambda tx: records.rule(tx, self.name, key, *ruling, bool(self.on_resolve)))
        await self._announce(decision, owed)
        return decision

    async def learn(
        self,
        rulings: Rulings | None = None,
        *,
        fair_sample: bool = False,
        concurrency: int = 8,
        progress: OnProgress | None = None,
    ) -> Learnt:
        """Have the reviewers vote on past `(item, position)` pairs, without seeing the position, and learn from them.

        They set the weights, and prove `max_error` only with `fair_sample`: your word that they were not picked by
        how hard they were, or by their answer. With no rulings, reviewers that are new, changed or were spared vote
        on the stored ones. No callback fires, and no writing tool runs. `progress` is told the items done, and in all.
        """
        whole_number("concurrency", concurrency)
        if fair_sample and rulings is None:
            raise ConfigError("only rulings that are given can be declared a fair sample")
        whole = RunContext(Ledger(self._new_budget()))
        learner = Learner(await self._open(), self.name, self._seats, self.timeout, whole)
        if rulings is None:
            pending: Sequence[Any] = await learner.stored_ids()
            steps = in_order(pending, lambda _, id: or_failed(id, learner.sit_again(id)), concurrency)
        else:
            pending = await learning.checked(rulings, self._item)
            for item, _ in pending:  # A clash with a stored item is found before any money is spent.
                await learner.stored_as(item)
            kind: Any = "fair_sample" if fair_sample else "history"
            steps = in_order(
                pending, lambda _, it: or_failed(it[0].id, learner.take_in(it[0], it[1], kind)), concurrency
            )
        done, failed = 0, FailedItems()
        async with whole, contextlib.aclosing(steps):
            async for outcome in steps:
                failed.follow(outcome)
                done += 1
                if progress:
                    progress(done - failed.count, len(pending))
        failed.raise_first()
        counts, cost = (learner.counts["new"], learner.counts["known"]), whole.ledger.totals()[1]
        unpriced = tuple(seat.id for seat in self.reviewers if seat.price is None)
        not_taken = tuple(sorted(learner.not_taken))
        return Learnt(*counts, cost, await self._outlook(), tuple(learner.failures), unpriced, not_taken)

    async def deliver(self) -> int:
        """Call the callbacks that are still owed, as after a crash. Returns how many. One that fails is logged."""
        await self._open()
        self._next_sweep = time.monotonic() + SWEEP_SECONDS
        return await self._callbacks().deliver_all()

    process_sync = blocking(process)
    submit_sync = blocking(submit)
    resume_sync = blocking(resume)
    map_sync = fed_iter(map)
    estimate_sync = fed(estimate)
    estimate_learning_sync = fed(estimate_learning)
    resolve_sync = blocking(resolve)
    learn_sync = fed(learn)
    deliver_sync = blocking(deliver)

    def _item(self, item: Mapping[str, Any]) -> Item:
        return Item.of(item, self.positions, self._categories)

    def _seats(self, item: Item) -> Sequence[Seat]:
        return [seat for seat in self.reviewers if spelled(item.category, seat.capabilities)] or self.reviewers

    def _new_budget(self) -> Budget | None:
        return None if self.budget is None else Budget(self.budget)

    def _callbacks(self) -> Callbacks:
        return Callbacks(self.store, self.name, self.on_escalate, self.on_resolve)

    async def _stored(self, id: str) -> panels.Stored | None:
        return await (await self._open()).read(lambda tx: panels.find(tx, self.name, id))

    async def _process(self, item: Item, record: bool = True, whole: RunContext | None = None) -> Decision:
        """`whole` holds the budget and the bill of a call for many items."""
        store, seats, budget = await self._open(), self._seats(item), None if whole else self._new_budget()
        if not record:
            async with RunContext(Ledger(budget), parent=whole, name=self.name) as run:
                return await self._review(ReviewRound(run, self.name, item, seats, Progress(), None, self.timeout))
        book, claim = Book(store, spend.Account(panel=self.name)), claim_on(store, self.name, item.id)
        run = RunContext(Ledger(budget, book), parent=whole, name=self.name)
        async with self._cache_notes.kept_for(run), claim, run:
            found, owed = await self._begin(item, claim, book)
            if isinstance(found, Decision):
                decision = found
            elif found.past_ruling and found.past_ruling[0] in item.positions:
                decision = await Learner(store, self.name, self._seats, self.timeout).finish(run, item, found, claim)
            else:
                round = ReviewRound(run, self.name, item, seats, found, claim, self.timeout)
                async with round.salvaging():
                    async with claim.interrupting():
                        reached = await self._review(round)
                    is_news = reached.position is not None or not found.escalated
                    owed = is_news and self._callbacks().function(reached) is not None
                    decision = await round.commit(lambda tx: records.decide(tx, self.name, reached, claim, owed))
        await self._announce(decision, owed)
        if decision is not found and decision.number % INDEX_EVERY == 0:
            with contextlib.suppress(LobesError):  # The decision stands, and a search catches up by itself.
                await store.write(lambda tx: panel_terms.advance(tx, self.name, 2 * INDEX_EVERY))
        return decision

    async def _begin(self, item: Item, claim: Claim, book: Book) -> tuple[Decision | Progress, bool]:
        """If all the reviewers are about to be asked, the same commit stores their reservations."""

        def work(tx: Tx) -> tuple[Decision | Progress, bool]:
            found, owed = records.begin(tx, self.name, item, claim, reopen=True)
            if self.ask == "all" and isinstance(found, Progress):
                advances = [reserved(seat.model) for seat in unasked(self._seats(item), found) if seat.model]
                if advances:
                    book.write(tx, advances)
                    panels.save_trail(tx, self.name, item.id, encode(in_flight(found).to_json()))
                    tx.on_commit(lambda: book.advances.extend(advances))
            return found, owed

        return await when_free(self.store, work)

    async def _review(self, round: ReviewRound) -> Decision:
        item, progress = round.item, round.progress
        prepare = getattr(self.strategy, "prepare", lambda history: None)
        preparing = asyncio.create_task(self._recall.use(self.store, item.category, prepare))
        try:
            if self.ask == "all":
                await round.ask(round.seats)
            else:
                await round.ask([seat for seat in round.seats if seat.can_veto], save_first=True)
            await preparing
        except BaseException:
            preparing.cancel()
            await asyncio.gather(preparing, return_exceptions=True)
            raise
        while isinstance(step := progress.verdict or await self._next_step(round), list):
            await round.ask([seat for seat in round.seats if seat.id in step], save_first=True)
        if late := (verdict := step).asked_afterwards:
            progress.verdict = verdict  # It is stored with the votes, so that a stop cannot undo an audit's draw.
            await round.ask([seat for seat in round.seats if seat.id in late], save_first=True)
        if veto := objection(round.seats, reviews := round.reviews()):
            verdict = Verdict(None, veto, risk=verdict.risk, since=verdict.since, unasked=verdict.unasked)
        facts = (item.id, item.data(), item.category, item.positions, veto is not None)
        return Decision(*facts, reviews, verdict, progress.usage, progress.cost, datetime.now(UTC))

    async def _next_step(self, round: ReviewRound) -> list[str] | Verdict:
        """The reviewers to ask next, or else the verdict on the votes so far."""
        item, reviews = round.item, round.reviews()
        vetoed = objection(round.seats, reviews) is not None
        left = tuple(it.reviewer for it in reviews if it.abstained == "not_asked")
        votes = {it.reviewer: it.vote for it in reviews if it.abstained != "not_asked"}
        auto = self._recall.auto(item.positions, vetoed)
        ballot = Ballot(item.id, item.positions, votes, auto, item.category, unasked=left)

        def step(past: History) -> list[str] | Verdict:
            wave = next_to_ask(self.strategy, ballot, past, left, prices(self.reviewers)) if left and not vetoed else []
            return [it for it in wave if it in left] or judge(self.strategy, ballot, past)

        return await self._recall.use(self.store, item.category, step)

    async def _outlook(self) -> Outlook | None:
        ballots, truth = await self.history()
        bounds = {*BOUNDS, getattr(self.strategy, "max_error", BOUNDS[0])}
        if not ballots:
            return None
        found = await in_thread(outlook, ballots, truth, bounds, ask=self.ask, prices=await self.prices())
        # A veto is of use however little its votes predict. A ballot shows only that nothing could be taken.
        held = [it.id for it in ballots if not it.auto and found.redundant]
        vetoing = await self.store.read(lambda tx: records.vetoing(tx, self.name, held))
        return replace(found, redundant=tuple(it for it in found.redundant if it not in vetoing))

    async def _announce(self, decision: Decision, owed: bool) -> None:
        """Deliver its callback and, now and then, any that a crash has left."""
        if not (self.on_escalate or self.on_resolve):
            return
        if sweeps := time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + SWEEP_SECONDS
        if owed:
            await self._callbacks().deliver(decision)
        if sweeps:
            await self.deliver()

    def __repr__(self) -> str:
        return f"Panel({self.name!r}, {[seat.id for seat in self.reviewers]}, {self.strategy!r})"
