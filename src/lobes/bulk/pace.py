"""`Pace`: a `Wrapper` that keeps attempts under the rate limits that the API's headers describe."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from ..core.cost import Usage
from ..errors import APIError, ConfigError
from ..wire import Attempt, Send
from ..wire.failures import stops_all_requests
from ..wire.retry import MAX_WAIT_SECONDS, wait_before_retry

WARM_SECONDS = 20
"""How long the rest wait for a first reply. By then it has begun, and so its prefix is cached."""
RAMP = 8
"""Under a limit on tokens, the most in flight for each reply so far, since a few replies say little of the rest."""
SPARE_SHARE = 0.05
SPARE_SECONDS = 0.2
"""So much of each bucket is left alone, since requests do not arrive exactly when and as large as expected."""
LEAST_PAUSE_SECONDS = 0.02


class Halted(Exception):
    """The attempt did not go out, because of another row's error."""


@dataclass
class _Bucket:
    """Our picture of one of the API's token buckets."""

    rate: float
    at: float
    size: float = 0
    level: float = 0
    corrected: float = 0
    """The sum of all corrections to `level`."""
    heard: float = -math.inf
    """When the newest request that has been answered was sent."""

    def wait_for(self, amount: float, now: float) -> float:
        needed = min(amount, self.size) + min(self.size / 2, SPARE_SHARE * self.size + SPARE_SECONDS * self.rate)
        self.level, self.at = min(max(self.size, needed), self.level + (now - self.at) * self.rate), now
        return (needed - self.level) / self.rate

    def take(self, amount: float) -> float:
        """Returns what the headers should say, for `correct`."""
        self.level -= amount
        return self.level - self.corrected

    def correct(self, remaining: float, expected: float | None, sent: float) -> None:
        """Headers are as old as their request, so they are compared with what was expected then."""
        if sent > self.heard:
            error = remaining - (self.level if expected is None else expected + self.corrected)
            self.level, self.corrected, self.heard = self.level + error, self.corrected + error, sent


@dataclass
class _Lane:
    """One model's limits."""

    share: float
    waiting: deque[tuple[Attempt, int, asyncio.Future[None]]] = field(default_factory=deque)
    timer: asyncio.TimerHandle | None = None
    buckets: dict[str, _Bucket] = field(default_factory=dict)
    flying: dict[int, tuple[float, int, dict[str, float]]] = field(default_factory=dict)
    warm_by: float | None = None
    """Until then, or until a reply has come, attempts go one at a time."""
    paused_until: float = 0
    refusals: int = 0
    window: float = math.inf
    """The most in flight. It is used where 429s come without headers."""
    replies: int = 0
    guessed_tokens: float = 0
    """Like the next three, a running mean over the replies."""
    prompt_tokens: float = 0
    cached_tokens: float = 0
    output_tokens: float = 0

    def needs(self, guess: int) -> dict[str, float]:
        """Cache reads do not count against the limit."""
        input_tokens = max(0, guess * self.prompt_tokens / (self.guessed_tokens or 1) - self.cached_tokens)
        return {"requests": 1, "input-tokens": input_tokens, "output-tokens": self.output_tokens}

    def wait_for(self, needs: dict[str, float], now: float) -> float:
        if self.warm_by is None:
            self.warm_by = now + WARM_SECONDS
        if self.flying and not self.replies and now < self.warm_by:
            return self.warm_by - now
        unsure = self.replies and self.buckets.keys() - {"requests"} and len(self.flying) >= RAMP * self.replies
        if unsure or len(self.flying) >= self.window:
            return math.inf
        return max([self.paused_until - now, *(it.wait_for(needs[name], now) for name, it in self.buckets.items())])

    def admit(self, attempt: Attempt, guess: int) -> float:
        """Returns 0 if the attempt may go, and otherwise how long it has to wait."""
        needs, now = self.needs(guess), time.monotonic()
        if (wait := self.wait_for(needs, now)) > 0:
            return wait
        self.flying[id(attempt)] = now, guess, {name: bucket.take(needs[name]) for name, bucket in self.buckets.items()}
        return 0

    def release(self) -> None:
        """Let go all that may, in their order."""
        if self.timer:
            self.timer.cancel()
        while self.waiting:
            attempt, guess, turn = self.waiting[0]
            if not turn.done():
                if wait := self.admit(attempt, guess):
                    self.timer = turn.get_loop().call_later(min(wait, MAX_WAIT_SECONDS), self.release)
                    return
                turn.set_result(None)
            self.waiting.popleft()

    def learn(self, attempt: Attempt, error: BaseException | None) -> None:
        now = time.monotonic()
        sent, guess, expected = self.flying.pop(id(attempt))
        headers = attempt.parser.headers
        if error is None and attempt.charges:
            self.replies, self.refusals, self.window = self.replies + 1, 0, self.window + 1 / self.window
            if guess:
                self._average(guess, attempt.charges[-1].usage)
        for name, amount in self.needs(guess).items():
            limit = headers.get(f"anthropic-ratelimit-{name}-limit")
            remaining = limit and headers.get(f"anthropic-ratelimit-{name}-remaining")
            if limit and remaining and (limit + remaining).isdecimal() and int(limit):
                bucket = self.buckets.setdefault(name, _Bucket(0, now))
                ours = int(remaining) * self.share
                bucket.rate, bucket.size = int(limit) * self.share / 60, max(bucket.size, ours + amount)
                bucket.correct(ours, expected.get(name), sent)
        if isinstance(error, APIError) and error.status == 429:
            if sent >= self.paused_until:  # The others of the same burst tell nothing new.
                self.refusals += 1
                if not self.buckets:
                    self.window = max(1, min(self.window, len(self.flying) + 1) / 2)
            pause = max(wait_before_retry(max(1, self.refusals), error.retry_after), LEAST_PAUSE_SECONDS)
            self.paused_until = max(self.paused_until, now + pause)

    def _average(self, guess: int, usage: Usage) -> None:
        weight = max(0.05, 1 / self.replies)
        cached = usage.cache_read_tokens + (usage.cache_write_tokens if self.replies == 1 else 0)
        self.guessed_tokens += weight * (guess - self.guessed_tokens)
        self.prompt_tokens += weight * (usage.prompt_tokens - self.prompt_tokens)
        self.cached_tokens += weight * (cached - self.cached_tokens)
        self.output_tokens += weight * (usage.output_tokens - self.output_tokens)


class Pace:
    """The first attempt goes alone: it writes the shared briefs to the cache, and its headers give the limits."""

    def __init__(self, share: float, on_answer: Callable[[], None]) -> None:
        """Each shard of a job keeps to its `share` of the limits."""
        self._share, self._on_answer = share, on_answer
        self._lanes: dict[str, _Lane] = {}
        self.halted: Exception | None = None

    def halt(self, error: Exception) -> None:
        """Attempts that have not gone out raise `Halted`."""
        self.halted = self.halted or error
        for lane in self._lanes.values():
            for *_, turn in lane.waiting:
                if not turn.done():
                    turn.set_result(None)

    async def __call__(self, send: Send, attempt: Attempt) -> None:
        model = attempt.request.model.id
        lane = self._lanes.get(model) or self._lanes.setdefault(model, _Lane(self._share))
        guess = attempt.size.likely if lane.buckets or not lane.replies else 0
        if self.halted or lane.waiting or lane.admit(attempt, guess):
            await self._wait_for_turn(lane, attempt, guess)
        try:
            await send(attempt)
        except BaseException as error:
            lane.learn(attempt, error)
            if isinstance(error, ConfigError) or (isinstance(error, APIError) and stops_all_requests(error)):
                self.halt(error)
            raise
        else:
            lane.learn(attempt, None)
            self._on_answer()
        finally:
            lane.release()

    async def _wait_for_turn(self, lane: _Lane, attempt: Attempt, guess: int) -> None:
        try:
            if not self.halted:
                lane.waiting.append((attempt, guess, turn := asyncio.get_running_loop().create_future()))
                lane.release()
                await turn
            if self.halted:
                raise Halted
        except BaseException:
            lane.flying.pop(id(attempt), None)
            raise
