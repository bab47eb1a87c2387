"""Which parts of a prompt are worth caching, and for how long. This is arithmetic alone, with no clock and no I/O.

Take a part that is sent again and again, and comes back within a lifetime with the chance p. Marked, it is read with
that chance and written otherwise, so a request pays `p * read + (1 - p) * write` for it. Unmarked, it pays 1.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ...core.cost import Price

SHORT, LONG = 300, 3600
"""The API's two lifetimes, in seconds. A lifetime of 0 stands for no mark."""
DECAY = 0.97
"""What is left of an observation's weight after each newer one."""
LEAST_KIND_WEIGHT, MOST_KIND_WEIGHT = 0.5, 4.0
"""How many of a prefix's own returns the record of its whole kind is worth."""


class Odds(NamedTuple):
    """The chances that a prefix comes again within five minutes, and within an hour."""

    short: float
    long: float

    def at_most(self, other: "Odds") -> "Odds":
        if self.short <= other.short and self.long <= other.long:
            return self
        return Odds(min(self.short, other.short), min(self.long, other.long))

    def at_least(self, other: "Odds") -> "Odds":
        return Odds(max(self.short, other.short), max(self.long, other.long))


class Tally(NamedTuple):
    """How often prefixes were sent, and how many of them came again within each lifetime."""

    sent: float = 0
    short: float = 0
    long: float = 0

    def sending(self) -> "Tally":
        return Tally(self.sent * DECAY + 1, self.short * DECAY, self.long * DECAY)

    def returning(self, gap: float) -> "Tally":
        return Tally(self.sent, self.short + (gap < SHORT), self.long + (gap < LONG))

    def in_part(self, share: float) -> "Tally":
        """As if only this share of each had come again."""
        return Tally(self.sent, self.short * share, self.long * share)

    def odds(self, prior: Odds, weight: float = 1) -> Odds:
        total = self.sent + weight
        return Odds(
            min(1, (self.short + weight * prior.short) / total), min(1, (self.long + weight * prior.long) / total)
        )


def estimate(own: Tally, kind: Tally, prior: Odds, trust: float = 1) -> Odds:
    """From a prefix's own returns, those of all prefixes of its kind, and what is assumed before there are any.

    The prior is worth `trust` observations. A kind counts a prefix as lost until it is back, and so weighs little
    until some have come back.
    """
    return own.odds(kind.odds(prior, trust), min(MOST_KIND_WEIGHT, max(LEAST_KIND_WEIGHT, kind.long / 2)))


class Rates(NamedTuple):
    """The price of a read, and of a write for each lifetime that may be used, as multiples of plain input."""

    read: float
    writes: dict[int, float]


@functools.lru_cache(64)
def rates_of(price: Price | None, lifetimes: tuple[int, ...]) -> Rates:
    """The usual multiples stand in for prices that are unknown."""
    usual = (0.1, 1.25, 2.0)
    given = (price.cache_read, price.cache_write_5m, price.cache_write_1h) if price and price.input else (None,) * 3
    read, short, long = (
        float(rate / price.input) if price and rate is not None else it for rate, it in zip(given, usual, strict=True)
    )
    # Whoever pins the hour expects returns, so it takes no more evidence than five minutes do.
    return Rates(read, {it: long if it == LONG and SHORT in lifetimes else short for it in lifetimes})


class Part(NamedTuple):
    """A stretch of the prompt that ends where a mark can go."""

    size: int
    odds: Odds
    held: int = 0
    """The lifetime of the entry that the API holds for it now. To renew that costs nothing."""


def choose(parts: Sequence[Part], rates: Rates) -> list[int]:
    """The lifetime of each part, at the least expected cost. The API lets none be longer than the one before it."""
    options = [*sorted(rates.writes, reverse=True), 0]
    best: dict[int, tuple[float, list[int]]] = {options[0]: (0, [])}
    for part in parts:
        before = best[options[0]]
        for lifetime in options:
            before = min(before, best.get(lifetime, before))
            best[lifetime] = before[0] + _cost(part, lifetime, rates), [*before[1], lifetime]
    return min(best.values())[1]


def _cost(part: Part, lifetime: int, rates: Rates) -> float:
    if lifetime < part.held and lifetime < max(rates.writes):
        return math.inf
    if not lifetime:
        return part.size
    chance = part.odds.long if lifetime == LONG else part.odds.short
    return part.size * (chance * rates.read + (1 - chance) * rates.writes[lifetime])
