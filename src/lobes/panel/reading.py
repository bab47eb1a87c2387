"""`PanelRecord`: the part of a panel that reads and erases what is stored, and asks nobody."""

import random
from collections.abc import Sequence
from datetime import UTC, date, datetime, time
from typing import Literal

from .._util.checks import whole_number
from .._util.jsonio import clean
from .._util.sync import blocking
from ..errors import ConfigError
from ..store import Store, check_key, panel_terms, panels
from . import records, seats
from .decision import Decision, Undecided
from .figures import Report, Tally, Trust
from .items import item_id, spelled
from .origin import Origin
from .recall import Recall
from .seats import PRICE_MEMORY, Seat
from .votes import Ballot, Strategy

MAX_PAGE = 1000
STATES = {
    None: ("waiting", "automatic", "checked", "ruled"),
    "escalated": ("waiting",),
    "resolved": ("automatic", "checked", "ruled"),
}


class PanelRecord:
    name: str
    store: Store
    reviewers: Sequence[Seat]
    strategy: Strategy
    _categories: Sequence[str]
    _recall: Recall
    _origin: Origin | None = None
    """The file that the panel is named after, until the store has confirmed that the name is that file's."""

    async def _open(self) -> Store:
        """The store, once the record under this name is known to be this panel's."""
        if origin := self._origin:
            if not await self.store.read(lambda tx: origin.is_recorded(tx, self.name)):
                await self.store.write(lambda tx: origin.record(tx, self.name))
            self._origin = None
        return self.store

    async def get(self, id: str | int) -> Decision:
        key = item_id(id)
        await self._open()
        return records.read(await self.store.read(lambda tx: records.find(tx, self.name, key)))

    async def queue(self, *, after: int = 0, limit: int = 100) -> list[Decision]:
        """A page of what waits for a person, oldest first. For the next, pass the last one's `number` as `after`."""
        if whole_number("limit", limit) > MAX_PAGE:
            raise ConfigError(f"a page holds at most {MAX_PAGE} decisions: use after= for the rest")
        start = min(whole_number("after", after, least=0), 2**62)
        await self._open()
        rows = await self.store.read(lambda tx: panels.page(tx, self.name, "waiting", start, limit))
        return [records.read(row) for row in rows]

    async def undecided(self, *, after: str | int | None = None, limit: int = 100) -> list[Undecided]:
        """A page of the stored items that `resume` would decide. For the next, pass the last one's `id` as `after`."""
        if whole_number("limit", limit) > MAX_PAGE:
            raise ConfigError(f"a page holds at most {MAX_PAGE} items: use after= for the rest")
        start = "" if after is None else item_id(after)
        rows = await (await self._open()).read(lambda tx: panels.undecided(tx, self.name, start, limit))
        return [records.read_undecided(row) for row in rows]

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
        await self._open()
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
        await self._open()
        for reviewer, version, kind, *counts in await self.store.read(lambda tx: panels.trust(tx, self.name, key)):
            found.setdefault((reviewer, version), {})[kind] = Trust(*counts)
        return {seat.id: Trust.over(found.get((seat.id, seat.version), {})) for seat in self.reviewers}

    async def report(self) -> Report:
        """By day and in total: how much was automatic, how much waits, and the error that audits measured."""
        await self._open()
        rows = await self.store.read(lambda tx: panels.days(tx, self.name))
        return Report(getattr(self.strategy, "max_error", None), {day: Tally(*counts) for day, *counts in rows})

    async def erase(self, *ids: str | int, everything: bool = False) -> int:
        """Remove items with their votes and rulings, and all that those taught. Returns how many."""
        if bool(ids) == everything:
            raise ConfigError("erase takes either the ids of items, or everything=True")
        keys = None if everything else sorted({item_id(id) for id in ids})
        await self._open()
        erased = await self.store.write(lambda tx: records.erase(tx, self.name, keys))
        await self.store.purge()
        return erased

    async def history(self) -> tuple[list[Ballot], dict[str, str]]:
        """The votes of today's reviewers on the latest rulings, and those rulings by id, for a backtest."""
        cases = await self._recall.use(await self._open(), "", lambda past: past.ruled)
        rulings = {it.ballot.id: it.ruling for it in cases if it.ruling and it.ballot.votes}
        ballots = [it.ballot for it in cases if it.ballot.id in rulings]
        if any(it.learnt for it in cases):  # A file of past rulings is often sorted by the answer.
            random.Random(0).shuffle(ballots)
        return ballots, rulings

    async def prices(self) -> dict[str, float]:
        """Dollars for a vote by each reviewer: the mean of its latest stored votes, or else its list price."""
        votes = [vote for it in await self.decisions(limit=2 * PRICE_MEMORY) for vote in it.votes]
        return seats.prices(self.reviewers, votes)

    get_sync = blocking(get)
    queue_sync = blocking(queue)
    undecided_sync = blocking(undecided)
    prices_sync = blocking(prices)
    decisions_sync = blocking(decisions)
    trust_sync = blocking(trust)
    report_sync = blocking(report)
    erase_sync = blocking(erase)
    history_sync = blocking(history)
