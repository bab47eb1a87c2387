"""Fitting a wave of batches into a budget.

A batch's requests all reserve their worst case, which is mostly `max_tokens`. So a first wave measures the replies, a
second sends the rest with a `max_tokens` that the budget can cover, and a third asks again for the few that were cut.
"""

import itertools
import math
from decimal import Decimal

from ..core.cost import ZERO
from ..wire import Attempt
from .estimate import Survey

MIN_MEASURED = 5
"""Replies. With fewer, no `max_tokens` is lowered, since the budget could go on replies that are all cut."""
UNCUT_SHARE = 0.95
MARGIN = 1.1


class Wave:
    def __init__(self, survey: Survey, left: Decimal) -> None:
        self.fits = survey.at_most <= left
        self._cap: int | None = None
        self._share, self._credit = 1.0, 1.0
        if self.fits or not survey.requests:
            return
        if survey.measured < MIN_MEASURED:
            self._share = float(max(ZERO, left) / survey.at_most) if survey.at_most else 0
        elif output_at_most := survey.at_most - survey.input_at_most:
            affordable = (left - survey.input_at_most) / output_at_most * survey.max_tokens / survey.requests
            self._cap = max(int(affordable), math.ceil(_usual_length(survey) * MARGIN))

    def takes_next(self) -> bool:
        """A wave that measures takes its rows at even steps, so that it sees all parts of a sorted input."""
        if takes := self._credit >= 1:
            self._credit -= 1
        self._credit += self._share
        return takes

    def max_tokens(self, attempt: Attempt, cut_at: int) -> int:
        """A request that was cut before gets at least twice the room, and in the end all that it asks for."""
        full, thinking = attempt.request.max_tokens, attempt.claude.thinking
        if self._cap is None:
            return full
        return min(full, max(self._cap, 2 * cut_at, thinking + 1 if isinstance(thinking, int) else 1))


def _usual_length(survey: Survey) -> int:
    lengths = sorted(survey.lengths)
    counts = itertools.accumulate(survey.lengths[length] for length in lengths)
    return next(length for length, count in zip(lengths, counts, strict=True) if count >= UNCUT_SHARE * survey.measured)
