"""What goes into a bulk run, and what comes out."""

from collections.abc import AsyncIterable, Iterable
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from typing import Any, Generic, TypeAlias

from ..core.result import Result, T_co
from ..loop.inputs import Attachments

CONCURRENCY = 32


@dataclass(frozen=True, slots=True)
class Prompt:
    text: str
    _: KW_ONLY
    attach: Attachments | None = None
    """Read when the row is sent."""
    key: Any = None
    """Comes back as `Row.key`, and is neither sent nor stored. By default, the row's position."""


Prompts: TypeAlias = Iterable[str | Prompt] | AsyncIterable[str | Prompt]


@dataclass(frozen=True, slots=True)
class Row(Generic[T_co]):
    """Has either a `result` or an `error`."""

    key: Any
    result: Result[T_co] | None = None
    error: Exception | None = None


@dataclass(frozen=True, slots=True)
class Estimate:
    """Amounts are `None` where the price is unknown."""

    rows: int
    requests: int
    """For the rows that are still to be asked."""
    unfit: int
    """Rows that have failed or would, without a request: an empty prompt, say, or a missing file."""
    input_tokens: int
    output_tokens: int
    """Assumed, since nothing tells how long the replies will be."""
    likely: Decimal | None
    at_most: Decimal | None
    """If every first reply runs to `max_tokens`."""
