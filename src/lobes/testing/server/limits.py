"""Rate limits: token buckets for each model, and the headers that describe them."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime

from .script import Failure
from .settings import RateLimit


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


@dataclass
class Bucket:
    per_minute: int
    size: float
    full_at: float = 0

    def level(self, now: float) -> float:
        return self.size - max(0, self.full_at - now) * self.per_minute / 60

    def wait_for(self, amount: int, now: float) -> float:
        """A full bucket lets anything through, or a large request could never be made."""
        return (min(amount, self.size) - self.level(now)) * 60 / self.per_minute

    def take(self, amount: int, now: float) -> None:
        self.full_at = max(now, self.full_at) + amount * 60 / self.per_minute


class Limiter:
    def __init__(self, limit: RateLimit) -> None:
        rates = {"requests": limit.requests, "input-tokens": limit.input_tokens, "output-tokens": limit.output_tokens}
        self.buckets = {name: Bucket(rate, max(1, rate * limit.burst / 60)) for name, rate in rates.items() if rate}

    def admit(self, input_tokens: int, now: float) -> None:
        """Output is not reserved: there only has to be some left."""
        needs = {"requests": 1, "input-tokens": input_tokens, "output-tokens": 1}
        waits = {name: bucket.wait_for(needs[name], now) for name, bucket in self.buckets.items()}
        if (wait := max(waits.values(), default=0)) > 1e-6:
            name = max(waits, key=waits.__getitem__)
            rate = f"{self.buckets[name].per_minute:,} {name.replace('-', ' ')} per minute"
            message = f"This request would exceed your organization's rate limit of {rate}."
            raise Failure(429, message, retry_after=math.ceil(wait), headers=self.headers(now))
        self.take("requests", 1, now)
        self.take("input-tokens", input_tokens, now)

    def take(self, name: str, amount: int, now: float) -> None:
        if name in self.buckets:
            self.buckets[name].take(amount, now)

    def headers(self, now: float) -> dict[str, str]:
        buckets = dict(self.buckets)
        if tokens := [bucket for name, bucket in buckets.items() if name != "requests"]:
            buckets["tokens"] = min(tokens, key=lambda bucket: bucket.level(now))
        headers = {}
        for name, bucket in buckets.items():
            headers[f"anthropic-ratelimit-{name}-limit"] = str(bucket.per_minute)
            left = max(0, int(bucket.level(now) + 1e-3))
            headers[f"anthropic-ratelimit-{name}-remaining"] = str(left if name == "requests" else round(left, -3))
            headers[f"anthropic-ratelimit-{name}-reset"] = timestamp(math.ceil(max(now, bucket.full_at)))
        return headers
