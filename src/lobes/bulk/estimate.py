"""What a run would cost, without a request."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple, Self

from ..core.cost import NO_COST, NO_USAGE, ZERO, Charge, Cost, totals
from ..core.models.pricing import BATCH, Terms, charges_for
from ..wire import Attempt
from .row_runner import Missing, RowRunner
from .rows import Estimate, Prompts, Row

ASSUMED_OUTPUT_TOKENS = 300
BYTES_PER_TOKEN = 3


def batch_worst_case(attempt: Attempt, max_tokens: int) -> Decimal:
    """The most that the request can cost in a batch, with this `max_tokens`."""
    if attempt.worst_case is None:
        return ZERO
    saved = (attempt.cost_with(attempt.request.max_tokens) or ZERO) - (attempt.cost_with(max_tokens) or ZERO)
    return (attempt.worst_case - saved) * BATCH


class _Kind(NamedTuple):
    """Requests that are expected to cost the same."""

    model: str
    terms: Terms
    tokens: int
    cached: int
    max_tokens: int


class Survey:
    """One pass over the rows: the requests that are missing, and what the rows that have been answered used."""

    def __init__(self, batch: bool, briefs: int) -> None:
        self._batch, self._briefs = batch, briefs
        self.rows = self.unfit = self.requests = 0
        self.at_most = ZERO
        self.input_at_most = ZERO
        """The part of `at_most` that is the same under any `max_tokens`."""
        self.max_tokens = 0
        """Summed over the requests."""
        self.lengths: Counter[int] = Counter()
        """How many answered rows had each number of output tokens."""
        self._kinds: Counter[_Kind] = Counter()
        self._used, self._guessed_tokens = NO_USAGE, 0

    @classmethod
    async def of(cls, run: RowRunner[Any], prompts: Prompts, batch: bool) -> Self:
        survey, seen = cls(batch, len(run.question.system.encode()) // BYTES_PER_TOKEN), set[bytes]()
        async with contextlib.aclosing(run.over(prompts, on_replay=survey._measure)) as outcomes:
            async for row in outcomes:
                survey.rows += 1
                if isinstance(row, Row):
                    survey.unfit += row.error is not None
                elif row.digest not in seen:
                    if run.job:
                        seen.add(row.digest)
                    survey._count(row)
        return survey

    @property
    def measured(self) -> int:
        """How many answered rows the estimate goes by. With none, it assumes the replies' length."""
        return self.lengths.total()

    def estimate(self) -> Estimate:
        cost, input_tokens, output_tokens = NO_COST, 0, 0
        is_cached = self.measured > 0
        for kind, count in self._kinds.items():
            tokens, cached, output = self._expected(kind)
            for is_first, times in ((True, 1), (False, count - 1)):
                bucket = "cache_creation_input_tokens" if is_first and not is_cached else "cache_read_input_tokens"
                usage = {"input_tokens": tokens - cached, bucket: cached, "output_tokens": output}
                each = charges_for(kind.model, usage, kind.terms._replace(batch=self._batch))[0].cost
                input, output_cost, read, write, tools = (part * times for part in each.parts)
                cost += Cost(input, output_cost, read, write, tools, each.complete)
            is_cached = True
            input_tokens, output_tokens = input_tokens + tokens * count, output_tokens + output * count
        at_most = self.at_most if cost.complete else None
        return Estimate(self.rows, self.requests, self.unfit, input_tokens, output_tokens, cost.total, at_most)

    def _expected(self, kind: _Kind) -> tuple[int, int, int]:
        """Its input tokens, those of them that are cached, and its output tokens."""
        if not self.measured:
            return kind.tokens, kind.cached, min(ASSUMED_OUTPUT_TOKENS, kind.max_tokens)
        used = self._used
        tokens = round(kind.tokens * used.prompt_tokens / max(1, self._guessed_tokens))
        cached = round((used.cache_read_tokens + used.cache_write_tokens) / self.measured)
        return tokens, min(cached, tokens), round(used.output_tokens / self.measured)

    def _measure(self, first: Attempt, charges: Sequence[Charge]) -> None:
        usage, _ = totals(charges)
        if usage.prompt_tokens and usage.output_tokens:  # An endpoint may give no counts.
            self._used += usage
            self._guessed_tokens += first.size.likely
            self.lengths[usage.output_tokens] += 1

    def _count(self, row: Missing) -> None:
        if (attempt := row.attempt) is None:
            return
        request, tokens = attempt.request, attempt.size.likely
        is_cached = request.cached and self._briefs >= (request.model.min_cacheable or 0)
        cached = min(self._briefs, tokens) if is_cached else 0
        self._kinds[_Kind(request.model.id, attempt.terms, tokens, cached, request.max_tokens)] += 1
        self.requests += 1
        self.max_tokens += request.max_tokens
        self.at_most += (attempt.worst_case or ZERO) * (BATCH if self._batch else 1)
        if self._batch:
            self.input_at_most += batch_worst_case(attempt, 0)
