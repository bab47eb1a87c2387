"""`Calibrated`: the strategy that keeps to an error rate."""

import hashlib
import random
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..errors import ConfigError
from .votes import Ballot, History, Verdict, check_share


@dataclass(frozen=True)
class Calibrated:
    """Decides alone as often as people's rulings show that it can, with at most `max_error` of those decisions wrong.

    With a `seed`, whether an item is audited depends on the seed and the item's id, and so can be reproduced.
    """

    max_error: float = 0.1
    seed: int | None = None

    def __post_init__(self) -> None:
        check_share("max_error", self.max_error)
        if not 0 < self.max_error <= 0.5:
            raise ConfigError(f"max_error must be above 0 and at most 0.5, not {self.max_error!r}")

    def prepare(self, history: History) -> None:
        """The work that needs no ballot, for a panel to do while its reviewers think."""
        from .calibration import policy_for  # It loads numpy.

        policy_for(history, self.max_error)

    def decide(self, ballot: Ballot, history: History) -> Verdict:
        from .drift import witness_of

        verdict, witness = self._verdict(ballot, history), witness_of(ballot, history)
        return replace(verdict, witness=witness) if witness in ballot.unasked else verdict

    def _verdict(self, ballot: Ballot, history: History) -> Verdict:
        from .calibration import policy_for

        if isinstance(policy := policy_for(history, self.max_error), Verdict):
            return policy
        if why := policy.lessons.lack(ballot):
            return Verdict(None, why, since=policy.since)
        if (found := policy.assess(ballot)) is None:
            return Verdict(None, "too few rulings to decide without all the votes", since=policy.since)
        if found.position is None:
            return Verdict(None, "the record favours a position for which no reviewer voted", since=policy.since)
        why = f"{found.position!r} leads, with an estimated {found.risk:.1%} chance of being wrong"
        if not found.clears:
            cause = (
                "those who abstained could have changed that" if found.clears_without_abstainers else "that is too high"
            )
            return Verdict(None, f"{why}, but {cause}", risk=found.risk, since=policy.since)
        rate, draw = policy.audit_rate, self._draw(ballot.id)
        return Verdict(found.position, why, risk=found.risk, audit_rate=rate, draw=draw, since=policy.since)

    def next_to_ask(self, ballot: Ballot, history: History, prices: Mapping[str, float]) -> list[str]:
        """Those who tell most per dollar, for as long as more votes are likely to change what becomes of the item."""
        from .calibration import policy_for

        if isinstance(policy := policy_for(history, self.max_error), Verdict):
            return list(ballot.unasked)
        return policy.next_to_ask(ballot, prices)

    def _draw(self, item: str) -> float:
        if self.seed is None:
            return random.SystemRandom().random()
        return int.from_bytes(hashlib.sha256(f"{self.seed}/{item}".encode()).digest()[:6]) / 2**48
