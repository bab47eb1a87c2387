"""The one retry loop: back-off, `retry-after` and fallback."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, TypeAlias, TypeVar

from ..core.models import Model
from ..errors import APIError
from .failures import is_outage


class Retried(Protocol):
    """What the loop needs of a `Claude`."""

    model: Model
    max_retries: int


R = TypeVar("R")
C = TypeVar("C", bound=Retried)

MAX_WAIT_SECONDS = 60

Patience: TypeAlias = Callable[[APIError], Awaitable[bool]]
"""Called when retries and fallbacks have run out. It may wait, and says whether to begin again."""


async def retrying(
    attempt: Callable[[C], Awaitable[R]],
    chain: Sequence[C],
    *,
    only_if: Callable[[APIError], bool] | None = None,
    progress: Callable[[], object] | None = None,
    patience: Patience | None = None,
    notice: Callable[[str], None] | None = None,
) -> R:
    """Call `attempt` until it succeeds, with each model of `chain` in turn while those before it are out of service.

    Failures are counted afresh whenever the value of `progress` has changed.
    """
    position = failures = 0
    reached = None
    while True:
        claude = chain[position]
        try:
            return await attempt(claude)
        except APIError as error:
            if only_if and not only_if(error):
                raise
            if progress and reached != (reached := progress()):
                failures = 0
            failures += 1
            if error.retryable and failures <= claude.max_retries:
                await asyncio.sleep(wait_before_retry(failures, error.retry_after))
            elif is_outage(error) and position + 1 < len(chain):
                position, failures = position + 1, 0
                if notice:
                    notice(f"fell back to {chain[position].model.id}, since {claude.model.id} failed: {error}")
            elif error.retryable and patience and await patience(error):
                position = failures = 0
            else:
                raise


def wait_before_retry(failures: int, asked: float | None) -> float:
    """The seconds that the server asked for, up to a cap; otherwise exponential back-off with jitter."""
    if asked is not None:
        return min(asked, MAX_WAIT_SECONDS)
    return min(0.5 * 2.0 ** min(failures - 1, 4), 8) * (1 - random.random() / 4)
