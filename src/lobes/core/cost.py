"""Tokens, and what they cost in dollars."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from decimal import Context, Decimal, localcontext
from functools import reduce
from operator import add, attrgetter
from typing import Any, NamedTuple, Self

ZERO = Decimal(0)
EXACT = Context(prec=40)  # The caller's own decimal context may round to a few digits.


@dataclass(frozen=True, slots=True)
class Usage:
    """Counts in disjoint buckets. Output includes thinking."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_5m_tokens: int = 0
    cache_write_1h_tokens: int = 0
    web_searches: int = 0
    requests: int = 0

    @property
    def cache_write_tokens(self) -> int:
        return self.cache_write_5m_tokens + self.cache_write_1h_tokens

    @property
    def prompt_tokens(self) -> int:
        """All input, cached or not."""
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(add, _counts(self), _counts(other)))

    def __radd__(self, other: int) -> "Usage":
        """So that `sum`, which starts from 0, works."""
        return self if other == 0 else NotImplemented

    def to_json(self) -> dict[str, int]:
        return dict(zip(self.__slots__, _counts(self), strict=True))


_counts = attrgetter(*Usage.__slots__)


@dataclass(frozen=True, slots=True)
class Cost:
    """Dollars by bucket. `complete` is false when a price or a count is unknown; the parts are then lower bounds."""

    input: Decimal = ZERO
    output: Decimal = ZERO
    cache_read: Decimal = ZERO
    cache_write: Decimal = ZERO
    tools: Decimal = ZERO
    complete: bool = True

    @property
    def parts(self) -> tuple[Decimal, Decimal, Decimal, Decimal, Decimal]:
        return self.input, self.output, self.cache_read, self.cache_write, self.tools

    @property
    def known(self) -> Decimal:
        return reduce(EXACT.add, self.parts)

    @property
    def total(self) -> Decimal | None:
        return self.known if self.complete else None

    def __add__(self, other: "Cost") -> "Cost":
        input, output, cache_read, cache_write, tools = map(EXACT.add, self.parts, other.parts)
        return Cost(input, output, cache_read, cache_write, tools, self.complete and other.complete)

    def __radd__(self, other: int) -> "Cost":
        """So that `sum`, which starts from 0, works."""
        return self if other == 0 else NotImplemented

    def __str__(self) -> str:
        if self.complete:
            return dollars(self.known)
        return f"at least {dollars(self.known)}" if self.known else "cost unknown"

    def to_json(self) -> dict[str, str | None]:
        """Amounts are strings, so that they stay exact."""
        amounts = {name: getattr(self, name) for name in ("total", "known", *self.__slots__) if name != "complete"}
        return {name: None if amount is None else f"{amount.normalize(EXACT):f}" for name, amount in amounts.items()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        parts = {name: Decimal(data[name]) for name in cls.__slots__ if name != "complete"}
        return cls(**parts, complete=data["total"] is not None)


def dollars(amount: Decimal) -> str:
    """An amount for people: cents where they suffice, more places for small sums."""
    places = 2 if amount >= 1 or not amount else max(4, 1 - amount.adjusted())
    return f"${amount:,.{places}f}"


@dataclass(frozen=True, slots=True, init=False)
class Price:
    """Dollars per million tokens. A cache rate left out is unknown, not free."""

    input: Decimal
    output: Decimal
    cache_read: Decimal | None
    cache_write_5m: Decimal | None
    cache_write_1h: Decimal | None

    def __init__(
        self,
        input: Decimal | float | str,
        output: Decimal | float | str,
        cache_read: Decimal | float | str | None = None,
        cache_write_5m: Decimal | float | str | None = None,
        cache_write_1h: Decimal | float | str | None = None,
    ) -> None:
        for field, rate in zip(fields(self), (input, output, cache_read, cache_write_5m, cache_write_1h), strict=True):
            exact = None if rate is None else Decimal(str(rate))
            if exact is not None and not (exact.is_finite() and exact >= 0):
                raise ValueError(f"the {field.name} price must be zero or more, not {rate!r}")
            object.__setattr__(self, field.name, exact)


class Charge(NamedTuple):
    """What one model billed for one attempt."""

    model: str
    usage: Usage
    cost: Cost
    at_most: Decimal
    """What a budget counts: the cost, or the attempt's worst case where the cost is incomplete."""
    cache_saved: Decimal = ZERO
    """Against the same request uncached. Negative when it only wrote."""
    batch_saved: Decimal = ZERO

    def to_json(self) -> dict[str, Any]:
        amounts = {name: str(getattr(self, name)) for name in ("at_most", "cache_saved", "batch_saved")}
        return {"model": self.model, "usage": self.usage.to_json(), "cost": self.cost.to_json(), **amounts}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        amounts = (Decimal(data[name]) for name in ("at_most", "cache_saved", "batch_saved"))
        return cls(data["model"], Usage(**data["usage"]), Cost.from_json(data["cost"]), *amounts)


class Posting(NamedTuple):
    """One change to a stored account."""

    charge: Charge
    day: str = ""
    """In UTC. By default, the day on which it is stored."""
    sign: int = 1
    """-1 takes back a reservation, which was posted on the same day."""
    nested: bool = False
    """The work that made the request has an account of its own in the same store."""


NO_USAGE = Usage()
NO_COST = Cost()


def by_model(charges: Iterable[Charge]) -> list[Charge]:
    """One sum for each model."""
    groups: dict[str, list[Charge]] = {}
    for charge in charges:
        groups.setdefault(charge.model, []).append(charge)
    with localcontext(EXACT):
        return [_summed(model, group) for model, group in groups.items()]


def _summed(model: str, charges: list[Charge]) -> Charge:
    def column(name: str) -> Any:
        return sum(map(attrgetter(name), charges))

    usage = Usage(*(column(f"usage.{name}") for name in Usage.__slots__))
    cost = Cost(*(column(f"cost.{name}") for name in Cost.__slots__[:-1]))
    cost = replace(cost, complete=column("cost.complete") == len(charges))
    return Charge(model, usage, cost, column("at_most"), column("cache_saved"), column("batch_saved"))


def totals(charges: Iterable[Charge]) -> tuple[Usage, Cost]:
    usage, cost = NO_USAGE, NO_COST
    for charge in charges:
        usage, cost = (charge.usage, charge.cost) if usage is NO_USAGE else (usage + charge.usage, cost + charge.cost)
    return usage, cost
