"""`Outage`: tells a fault of the API from that of one row, and has a job's rows wait the first kind out."""

import asyncio
import contextlib
import logging
import time
from dataclasses import dataclass

from ..errors import APIError

OUTAGE_SECONDS = 15 * 60
"""How long a job waits for the API to come back."""
MIN_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 0.5, 30
REPORT_SECONDS = 60
ROUNDS = 5
"""Each of `max_retries`, for a row that keeps failing while others are answered."""
MAX_FAILED_ROWS = 50
"""When so many rows in succession have run out of retries, the fault is not theirs."""

log = logging.getLogger("lobes.bulk")


@dataclass(slots=True, eq=False)
class RowFailures:
    answers_seen: int
    """How many requests of the job had been answered when the row began, or last ran out of retries."""
    rounds: int = 0


class Outage:
    def __init__(self, waits: bool) -> None:
        """Rows wait only in a named job."""
        self._waits = waits
        self.answers = self._failed_rows = 0
        self._failing: set[RowFailures] = set()
        self._since: float | None = None
        self._next_try = self._next_report = 0.0
        self._over = asyncio.Event()
        self._given_up = False

    def answered(self) -> None:
        self.answers, self._failed_rows = self.answers + 1, 0
        if self._failing:
            self._failing.clear()
        if self._since is not None:
            log.warning("the API answers again, after %.0f seconds", time.monotonic() - self._since)
            self._since = None
            self._over.set()
            self._over = asyncio.Event()

    def give_up(self) -> None:
        self._given_up = True
        self._over.set()

    def stops_the_job(self, error: APIError) -> bool:
        """Call it with the error that a row ends in."""
        self._failed_rows = self._failed_rows + 1 if error.retryable else 0
        return error.retryable and (self._given_up or self._failed_rows >= MAX_FAILED_ROWS)

    async def goes_on(self, row: RowFailures, error: APIError) -> bool:
        """The `Patience` of one row."""
        self._failing.add(row)
        # A server error or a time-out that only one row meets may come from its input.
        may_be_own = error.status == 500 or (error.status is None and bool(error.request_id or error.type))
        is_own = may_be_own and len(self._failing) == 1 and self.answers > 0
        others_answered, row.answers_seen = self.answers > row.answers_seen, self.answers
        if self._waits and not (others_answered or is_own):
            return await self._wait(error)
        row.rounds += 1
        return row.rounds < ROUNDS and (error.status == 429 or (self._waits and (others_answered or row.rounds < 2)))

    async def _wait(self, error: APIError) -> bool:
        """The rows take turns to try, ever more seldom, and all go on as soon as one is answered."""
        now = time.monotonic()
        if self._since is None:
            self._since = self._next_try = self._next_report = now
        if now - self._since > OUTAGE_SECONDS:
            self.give_up()
        if self._given_up:
            return False
        if now >= self._next_report:
            self._next_report = now + REPORT_SECONDS
            minutes = round((self._since + OUTAGE_SECONDS - now) / 60)
            log.warning("waiting for the API, for up to %d more minutes: %s", minutes, error)
        turn = max(now, self._next_try)
        self._next_try = turn + min(MAX_PAUSE_SECONDS, max(MIN_PAUSE_SECONDS, (turn - self._since) / 4))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._over.wait(), self._next_try - now)
        return not self._given_up
