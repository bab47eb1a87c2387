"""The strategies that count votes. Each takes a missing vote for the one that would have hurt most."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from ..errors import ConfigError
from .asking import FixedRule
from .votes import Ballot, History, Verdict, check_share


def _count(ballot: Ballot) -> tuple[str | None, int, int, int]:
    """The leading position, its votes, the runner-up's, and how many abstained or are yet to be asked."""
    counts = Counter(vote.position for vote in ballot.votes.values() if vote)
    (leader, most), (_, second), *_ = *counts.most_common(2), (None, 0), (None, 0)
    return leader, most, second, len(ballot.votes) + len(ballot.unasked) - counts.total()


def _undecided(ballot: Ballot, why: str) -> Verdict:
    """`why` is for a whole ballot. A panel leaves reviewers unasked only once they can no longer help."""
    if not ballot.unasked:
        return Verdict(None, why)
    counts = Counter(f"voted {vote.position!r}" if vote else "abstained" for vote in ballot.votes.values())
    tally = ", ".join(f"{count} {what}" for what, count in counts.most_common())
    return Verdict(None, f"{tally}, and no further vote could let the panel decide alone")


@dataclass(frozen=True)
class Unanimous(FixedRule):
    """Decides when every reviewer that was asked votes, and all agree."""

    def decide(self, ballot: Ballot, history: History) -> Verdict:
        leader, most, second, absent = _count(ballot)
        if second:
            return _undecided(ballot, "the reviewers disagree")
        if absent:
            return _undecided(ballot, f"{absent} of {len(ballot.votes)} reviewers abstained")
        return Verdict(leader, f"all {most} voted {leader!r}")


@dataclass(frozen=True)
class Quorum(FixedRule):
    """Decides when at least `n` agree, and no other position could have as many."""

    n: int

    def __post_init__(self) -> None:
        if type(self.n) is not int or self.n < 1:
            raise ConfigError(f"a quorum is a whole number from 1 up, not {self.n!r}")

    def decide(self, ballot: Ballot, history: History) -> Verdict:
        leader, most, second, absent = _count(ballot)
        if most == second:
            return _undecided(ballot, "the vote is tied")
        tally = f"{most} of {len(ballot.votes)} voted {leader!r}"
        if most < self.n:
            return _undecided(ballot, f"{tally}, short of the quorum of {self.n}")
        if most <= second + absent:
            return _undecided(ballot, f"{tally}, but those who abstained could have tied the vote")
        return Verdict(leader, f"{tally}, which meets the quorum of {self.n}")


@dataclass(frozen=True)
class WeightedVote(FixedRule):
    """Decides when one position has at least `threshold` of the weight, a vote's being trust x confidence."""

    threshold: float = 0.85

    def __post_init__(self) -> None:
        check_share("threshold", self.threshold)

    def decide(self, ballot: Ballot, history: History) -> Verdict:
        weights: defaultdict[str, float] = defaultdict(float)
        absent = sum(history.trust(reviewer, ballot.category) for reviewer in ballot.unasked)
        for reviewer, vote in ballot.votes.items():
            trust = history.trust(reviewer, ballot.category)
            if vote:
                weights[vote.position] += trust * vote.confidence
            else:
                absent += trust
        most, second, *_ = *sorted(weights.values(), reverse=True), 0.0, 0.0
        if most - second < _ROUNDING:
            return _undecided(ballot, "the weighted vote is tied")
        leader = max(weights, key=weights.__getitem__)
        share = most / (sum(weights.values()) + absent)
        tally = f"{leader!r} has {share:.0%} of the weight" + (", counting missing votes against it" if absent else "")
        if share < self.threshold - _ROUNDING:
            return _undecided(ballot, f"{tally}, short of {self.threshold:.0%}")
        if most - second - absent < _ROUNDING:
            return _undecided(ballot, f"{tally}, and those who abstained could have tied the vote")
        return Verdict(leader, f"{tally}, which meets {self.threshold:.0%}")


_ROUNDING = 1e-9
