"""What a run would cost, without a request."""

import contextlib
from dataclasses import replace
from decimal import Decimal
from typing import Any

from ..core.cost import NO_COST, ZERO
from ..core.models.pricing import BATCH, charges_for
from ..wire import Attempt
from .row_runner import RowRunner
from .rows import Estimate, Prompts, Row

ASSUMED_OUTPUT_TOKENS = 300
BYTES_PER_TOKEN = 3


def worst_case(attempt: Attempt, batch: bool) -> Decimal | None:
    return attempt.worst_case and attempt.worst_case * (BATCH if batch else 1)


async def estimate(run: RowRunner[Any], prompts: Prompts, batch: bool) -> Estimate:
    rows = requests = unfit = input_tokens = output_tokens = 0
    cost, at_most, seen = NO_COST, ZERO, set[bytes]()
    briefs = len(run.question.system.encode()) // BYTES_PER_TOKEN
    async with contextlib.aclosing(run.over(prompts)) as outcomes:
        async for row in outcomes:
            rows += 1
            if isinstance(row, Row):
                unfit += row.error is not None
            elif (attempt := row.attempt) and row.digest not in seen:
                if run.job:
                    seen.add(row.digest)
                request = attempt.request
                tokens = attempt.size.likely
                cached = min(briefs, tokens) if request.cached and briefs >= (request.model.min_cacheable or 0) else 0
                usage = {
                    "input_tokens": tokens - cached,
                    "cache_read_input_tokens" if requests else "cache_creation_input_tokens": cached,
                    "output_tokens": min(ASSUMED_OUTPUT_TOKENS, request.max_tokens),
                }
                cost += charges_for(request.model.id, usage, replace(attempt.terms, batch=batch))[0].cost
                at_most += worst_case(attempt, batch) or ZERO
                requests, input_tokens = requests + 1, input_tokens + tokens
                output_tokens += usage["output_tokens"]
    return Estimate(rows, requests, unfit, input_tokens, output_tokens, cost.total, at_most if cost.complete else None)
