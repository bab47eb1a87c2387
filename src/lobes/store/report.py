"""`lobes.costs`: what a store's agents, panels and jobs have spent."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from .._util.sync import blocking
from ..core.cost import NO_COST, NO_USAGE, ZERO, Cost, Usage
from ..errors import ConfigError
from . import spend, totals
from .engine import StoreSpec, need_store, open_store
from .tx import Row, Tx

GROUPS = ("day", "model", "agent", "scope", "panel", "job")
_ROWS_PER_SUM = 64


@dataclass(frozen=True, slots=True)
class Spend:
    """Where `cost.total` is `None`, the savings too cover only what could be priced."""

    key: dict[str, str | None]
    """A value for each name in `by`. `None` stands for spend that has no such name, or whose name was erased."""
    usage: Usage = NO_USAGE
    cost: Cost = NO_COST
    cache_saved: Decimal = ZERO
    """Negative while the cache has been written more than read."""
    batch_saved: Decimal = ZERO

    def to_json(self) -> dict[str, Any]:
        saved = {name: f"{getattr(self, name).normalize(totals.EXACT):f}" for name in ("cache_saved", "batch_saved")}
        return {**self.key, "usage": self.usage.to_json(), "cost": self.cost.to_json(), **saved}


@dataclass(frozen=True, slots=True)
class CostReport:
    by: tuple[str, ...]
    rows: list[Spend]
    """In order of key."""
    total: Spend

    def to_json(self) -> dict[str, Any]:
        return {"by": list(self.by), "rows": [row.to_json() for row in self.rows], "total": self.total.to_json()}


async def costs(
    store: StoreSpec = None,
    *,
    by: str | Sequence[str] = "day",
    since: date | str | None = None,
    until: date | str | None = None,
) -> CostReport:
    """Spend by one or more of day, model, agent, scope, panel and job. Days are in UTC, and both ends count."""
    names = (by,) if isinstance(by, str) else tuple(dict.fromkeys(by))
    for name in names:
        if name not in GROUPS:
            raise ConfigError(f"costs cannot be grouped by {name!r}: choose from {', '.join(GROUPS)}")
    first, last = _day(since, "since", date.min), _day(until, "until", date.max)
    if first > last:
        raise ConfigError(f"since ({first}) is after until ({last})")

    def work(tx: Tx) -> CostReport:
        groups: dict[Row, list[bytes]] = {}
        for row in _rows(tx, names, first, last):
            group = groups.setdefault(row[:-1], [])
            group.append(row[-1])
            if len(group) == _ROWS_PER_SUM:
                group[:] = [totals.encode(totals.add_stored(group))]
        sums = {key: totals.add_stored(groups[key]) for key in sorted(groups)}
        rows = [_spend(names, key, numbers) for key, numbers in sums.items()]
        rows = [row for row in rows if (row.usage, row.cost) != (NO_USAGE, NO_COST)]  # Reserved, and never reported.
        return CostReport(names, rows, _spend((), (), totals.add(sums.values())) if sums else Spend({}))

    return await need_store(open_store(store), "a report of costs").run(work, "long read")


costs_sync = blocking(costs)


def _rows(tx: Tx, names: Sequence[str], first: str, last: str) -> Iterator[Row]:
    """The names and figures of rows that add up to the spend of those days."""
    select, days = f"SELECT {', '.join((*names, 'figures'))} FROM", "day BETWEEN ? AND ?"
    if set(names) <= set(totals.NAMES):
        yield from tx.each(f"{select} spend_totals WHERE {days}", first, last)
        yield from tx.each(f"{select} spend WHERE {totals.UNTOTALLED} AND {days}", first, last)
    else:
        yield from tx.each(f"{select} spend WHERE nested = 0 AND {days}", first, last)


def _spend(names: Sequence[str], values: Row, numbers: Sequence[Decimal]) -> Spend:
    charge = spend.charge_of("", numbers)
    key = {name: value or None for name, value in zip(names, values, strict=True)}
    return Spend(key, charge.usage, charge.cost, charge.cache_saved, charge.batch_saved)


def _day(value: date | str | None, what: str, default: date) -> str:
    if isinstance(value, datetime):
        raise ConfigError(f"spend is kept by day, so {what} takes a date without a time")
    try:
        return (default if value is None else date.fromisoformat(str(value))).isoformat()
    except ValueError:
        raise ConfigError(f"{what} must be a date such as 2027-01-31, not {value!r}") from None
