"""`Panel`: reviewers vote, a strategy decides or asks a person, and rulings teach it."""

import asyncio
import os
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, time
from typing import Any, Literal, Self, TypeAlias

from .._util.checks import seconds, whole_number
from .._util.jsonio import clean, decode
from .._util.ordered import ClosedInOrder, fed_iter, in_order
from .._util.sync import blocking
from ..errors import ConfigError, NotFoundError, SessionBusyError
from ..loop import Ledger, RunContext
from ..loop.ledger import reserved
from ..store import Claim, StoreSpec, Tx, check_key, need_store, open_store, panel_terms, panels, spend
from ..store.book import Book
from ..tools.calling import call
from ..wire import Claude
from . import records
from .calibrated import Calibrated
from .decision import Decision, Progress, Review
from .figures import Report, Tally, Trust
from .items import DEFAULT_POSITIONS, Item, check_positions, item_id, names, spelled
from .recall import Recall
from .round import ReviewRound, in_flight, unasked
from .seats import Seat, Voter
from .votes import MAX_REVIEWERS, Ballot, Strategy, judge

MAX_PAGE = 1000
POLL_SECONDS = 0.05
INDEX_EVERY = 127
"""Decisions. It is prime, since rulings take numbers too, and often in a fixed rhythm."""
STATES = {
    None: ("waiting", "automatic", "checked", "ruled"),
    "escalated": ("waiting",),
    "resolved": ("automatic", "checked", "ruled"),
}

Callback: TypeAlias = Callable[[Decision], Any]
"""Sync or async."""


class Panel:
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
        on_escalate: Callback | None = None,
        on_resolve: Callback | None = None,
    ) -> None:
        """`auto` lists the positions that may be taken without a person. `timeout` is each reviewer's, in seconds."""
        self.name = check_key(name, "panel's name")
        self.reviewers = _seated(reviewers)
        self.store = need_store(open_store(store), "a panel")
        self.strategy = Calibrated() if strategy is None else strategy
        if isinstance(strategy, type) or not callable(getattr(self.strategy, "decide", None)):
            raise ConfigError(f"strategy must be an object such as lobes.Calibrated(), not {strategy!r:.60}")
        self.positions = check_positions(positions)
        self.auto = None if auto is None else names(auto, "auto")
        if unknown := set(self.auto or ()) - set(self.positions):
            raise ConfigError(f"auto names {min(unknown)!r}, which is not among the positions {list(self.positions)}")
        self.timeout = seconds("timeout", timeout)
        if not all(callback is None or callable(callback) for callback in (on_escalate, on_resolve)):
            raise ConfigError("on_escalate and on_resolve must be functions of a decision")
        self.on_escalate, self.on_resolve = on_escalate, on_resolve
        self._categories = tuple(dict.fromkeys(it for seat in self.reviewers for it in seat.capabilities))
        self._recall = Recall(self.name, {seat.id: seat.version for seat in self.reviewers}, self.positions, self.auto)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        store: StoreSpec = None,
        claude: Claude | None = None,
        on_escalate: Callback | None = None,
        on_resolve: Callback | None = None,
    ) -> Self:
        """From a TOML file. `claude` gives its reviewers their credentials, settings and default model."""
        from .files import blaming, read_panel

        opened = need_store(open_store(store), "a panel")
        settings = read_panel(path, claude or Claude())
        with blaming(os.fspath(path)):
            return cls(**settings, store=opened, on_escalate=on_escalate, on_resolve=on_resolve)

    async def process(self, item: Mapping[str, Any], *, record: bool = True) -> Decision:
        """Decide an item, or return its stored decision. With `record=False`, ask afresh and store nothing."""
        checked = Item.of(item, self.positions, self._categories)
        if not record:
            async with RunContext() as run:
                return await self._review(ReviewRound(run, self.name, checked, self._seats(checked), Progress(), None))
        book = Book(self.store, spend.Account(panel=self.name))
        async with self._claim(checked) as claim, RunContext(Ledger(book=book)) as run:
            found, news = await self._begin(checked, claim, book)
            decision = found if isinstance(found, Decision) else await self._decide(run, checked, found, claim)
        if news or decision is not found:
            await self._announce(decision)
        if decision is not found and decision.number % INDEX_EVERY == 0:
            await self.store.write(lambda tx: panel_terms.advance(tx, self.name))
        return decision

    async def submit(self, item: Mapping[str, Any]) -> str:
        """Store an item, for `resume` in any process. Returns its id."""
        checked = Item.of(item, self.positions)
        async with self._claim(checked) as claim:
            found, news = await self._begin(checked, claim)
        if news and isinstance(found, Decision):
            await self._announce(found)
        return checked.id

    async def resume(self, id: str | int) -> Decision:
        """`process` an item that is stored, as after `submit` or a crash."""
        key = item_id(id)
        if (stored := await self.store.read(lambda tx: panels.find(tx, self.name, key))) is None:
            raise NotFoundError(f"panel {self.name!r} has no item {key!r}")
        return await self.process(decode(stored.item))

    async def map(
        self, items: Iterable[Mapping[str, Any]], *, concurrency: int = 8, record: bool = True
    ) -> AsyncGenerator[Decision, None]:
        """`process` several items at a time. Decisions come in the items' order."""
        whole_number("concurrency", concurrency)
        decisions = in_order(items, lambda _, item: self.process(item, record=record), concurrency)
        async with ClosedInOrder(decisions):
            async for decision in decisions:
                yield decision

    async def resolve(
        self, id: str | int, position: str, *, by: str | None = None, note: str = "", if_version: str | None = None
    ) -> Decision:
        """Record a person's ruling. It overturns whatever stood before, and repeating it changes nothing.

        With `if_version`, the `version` of the decision that the person saw, any other is a `ConflictError`.
        """
        key, by = item_id(id), None if by is None else check_key(by, "name of the person who rules")
        if not isinstance(note, str):
            raise ConfigError(f"the note must be text, not {type(note).__name__}")
        ruling = position, by, clean(note), if_version
        decision, news = await self.store.write(lambda tx: records.rule(tx, self.name, key, *ruling))
        if news:
            await self._announce(decision)
        return decision

    async def get(self, id: str | int) -> Decision:
        key = item_id(id)
        return records.read(await self.store.read(lambda tx: records.find(tx, self.name, key)))

    async def queue(self, *, after: int = 0, limit: int = 100) -> list[Decision]:
        """A page of what waits for a person, oldest first. For the next, pass the last one's `number` as `after`."""
        if whole_number("limit", limit) > MAX_PAGE:
            raise ConfigError(f"a page holds at most {MAX_PAGE} decisions: use after= for the rest")
        start = min(whole_number("after", after, least=0), 2**62)
        rows = await self.store.read(lambda tx: panels.page(tx, self.name, "waiting", start, limit))
        return [records.read(row) for row in rows]

    async def decisions(
        self,
        *,
        status: Literal["resolved", "escalated"] | None = None,
        search: str | None = None,
        since: date | None = None,
        limit: int = 100,
        before: int | None = None,
    ) -> list[Decision]:
        """A page of decisions, newest first. For the next, pass the last one's `number` as `before`.

        Each word of `search` must be in the item or in a ruling on it. `since` is a day in UTC, or a time.
        """
        if whole_number("limit", limit) > MAX_PAGE:
            raise ConfigError(f"a page holds at most {MAX_PAGE} decisions: use before= for the rest")
        if status not in tuple(STATES):
            raise ConfigError(f'status must be "resolved" or "escalated", not {status!r:.40}')
        if not isinstance(search, str | None):
            raise ConfigError(f"search must be text, not {type(search).__name__}")
        if not isinstance(since, date | None):
            raise ConfigError(f"since must be a date or a datetime, not {type(since).__name__}")
        end = 2**62 if before is None else min(whole_number("before", before, least=0), 2**62)
        words = clean((search or "").strip())
        behind = words and await self.store.read(lambda tx: panel_terms.is_behind(tx, self.name))
        while behind:
            behind = await self.store.write(lambda tx: panel_terms.advance(tx, self.name))
        rows = await self.store.read(lambda tx: panels.newest(tx, self.name, STATES[status], words, end, limit))
        if since is None:
            return [records.read(row) for row in rows]
        start = since if isinstance(since, datetime) else datetime.combine(since, time(), UTC)
        start = start if start.tzinfo else start.astimezone()
        return [it for it in map(records.read, rows) if it.at >= start]  # Numbers rise with time.

    async def trust(self, category: str | None = None) -> dict[str, Trust]:
        """Each reviewer's record, in all categories or in one."""
        key = category and (spelled(category, self._categories) or check_key(category, "category"))
        found: dict[tuple[str, str], dict[str, Trust]] = {}
        for reviewer, version, kind, *counts in await self.store.read(lambda tx: panels.trust(tx, self.name, key)):
            found.setdefault((reviewer, version), {})[kind] = Trust(*counts)
        return {seat.id: Trust.over(found.get((seat.id, seat.version), {})) for seat in self.reviewers}

    async def report(self) -> Report:
        """By day and in total: how much was automatic, how much waits, and the error that audits measured."""
        rows = await self.store.read(lambda tx: panels.days(tx, self.name))
        return Report(getattr(self.strategy, "max_error", None), {day: Tally(*counts) for day, *counts in rows})

    async def erase(self, *ids: str | int, everything: bool = False) -> int:
        """Remove items with their votes and rulings, and all that those taught. Returns how many."""
        if bool(ids) == everything:
            raise ConfigError("erase takes either the ids of items, or everything=True")
        keys = None if everything else sorted({item_id(id) for id in ids})
        erased = await self.store.write(lambda tx: records.erase(tx, self.name, keys))
        await self.store.purge()
        return erased

    process_sync = blocking(process)
    submit_sync = blocking(submit)
    resume_sync = blocking(resume)
    map_sync = fed_iter(map)
    resolve_sync = blocking(resolve)
    get_sync = blocking(get)
    queue_sync = blocking(queue)
    decisions_sync = blocking(decisions)
    trust_sync = blocking(trust)
    report_sync = blocking(report)
    erase_sync = blocking(erase)

    def _claim(self, item: Item) -> Claim:
        return Claim(self.store, "panel", self.name, item.id, what=f"item {item.id!r}")

    async def _begin(self, item: Item, claim: Claim, book: Book | None = None) -> tuple[Decision | Progress, bool]:
        """With a `book`, the reviewers are about to be asked, and the same commit stores their reservations."""

        def work(tx: Tx) -> tuple[Decision | Progress, bool]:
            found, news = records.begin(tx, self.name, item, claim)
            if book and isinstance(found, Progress):
                advances = [reserved(seat.model) for seat in unasked(self._seats(item), found) if seat.model]
                if advances:
                    book.write(tx, advances)
                    panels.save_trail(tx, self.name, item.id, in_flight(found))
                    tx.on_commit(lambda: book.advances.extend(advances))
            return found, news

        while True:
            try:
                return await self.store.write(work)
            except SessionBusyError:  # Another caller has this item, and its decision will be ours.
                await asyncio.sleep(POLL_SECONDS)

    def _seats(self, item: Item) -> Sequence[Seat]:
        return [seat for seat in self.reviewers if spelled(item.category, seat.capabilities)] or self.reviewers

    async def _decide(self, run: RunContext, item: Item, progress: Progress, claim: Claim) -> Decision:
        round = ReviewRound(run, self.name, item, self._seats(item), progress, claim)
        try:
            async with claim.interrupting():
                decision = await self._review(round)
            return await round.commit(lambda tx: records.decide(tx, self.name, decision, claim))
        except (Exception, asyncio.CancelledError):
            await round.salvage()
            raise

    async def _review(self, round: ReviewRound) -> Decision:
        item, prepare = round.item, getattr(self.strategy, "prepare", lambda history: None)
        preparing = asyncio.create_task(self._recall.use(self.store, item.category, prepare))
        try:
            reviews = await round.reviews(self.timeout)
            await preparing
        finally:
            preparing.cancel()
            await asyncio.gather(preparing, return_exceptions=True)
        objection = _objection(round.seats, reviews)
        auto = self._recall.auto(item.positions, vetoed := objection is not None)
        ballot = Ballot(item.id, item.positions, {it.reviewer: it.vote for it in reviews}, auto, item.category)
        verdict = await self._recall.use(self.store, item.category, lambda past: judge(self.strategy, ballot, past))
        if objection:
            verdict = replace(verdict, why=objection)
        bill, now = (round.progress.usage, round.progress.cost), datetime.now(UTC)
        return Decision(item.id, item.data(), item.category, item.positions, vetoed, reviews, verdict, *bill, now)

    async def _announce(self, decision: Decision) -> None:
        if callback := self.on_escalate if decision.position is None else self.on_resolve:
            try:
                await call(callback, decision)
            except (Exception, asyncio.CancelledError):
                await self.store.write(lambda tx: panels.set_owed(tx, self.name, decision.id, True))
                raise

    def __repr__(self) -> str:
        return f"Panel({self.name!r}, {[seat.id for seat in self.reviewers]}, {self.strategy!r})"


def _seated(reviewers: Iterable[Voter]) -> tuple[Seat, ...]:
    if not isinstance(reviewers, Iterable):
        raise ConfigError(f"reviewers must be a list, not {type(reviewers).__name__}")
    seats = tuple(Seat(reviewer) for reviewer in reviewers)
    if not 1 <= len(seats) <= MAX_REVIEWERS:
        raise ConfigError(f"a panel needs from 1 to {MAX_REVIEWERS} reviewers, not {len(seats)}")
    id, count = Counter(seat.id for seat in seats).most_common(1)[0]
    if count > 1:
        raise ConfigError(f"two reviewers have the id {id!r}")
    return seats


def _objection(seats: Sequence[Seat], reviews: Sequence[Review]) -> str | None:
    """Why no strategy may decide."""
    for seat, review in zip(seats, reviews, strict=True):
        if review.escalate:
            return f"{seat.id} asked for a person" + (f": {review.reasoning}" if review.reasoning else "")
        if seat.can_veto and review.abstained not in (None, "declined"):
            return f"{seat.id} could have vetoed, and did not vote: {review.reasoning}"
    return None
