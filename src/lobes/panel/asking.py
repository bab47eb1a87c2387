"""Whom to ask next, for a panel that asks its reviewers only as they are needed.

The panel first asks those that can veto. It then asks each wave that `next_to_ask` names, and calls `judge` on a ballot
whose `unasked` lists whoever is left. It then asks the verdict's witness, or in an audit all of those, and keeps the
verdict as it is, so that an audit scores the early decision. `Verdict.unasked` tells late votes from early ones.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle

from .votes import Ballot, History, Strategy, Verdict, Vote


def next_to_ask(
    strategy: Strategy, ballot: Ballot, history: History, unasked: Sequence[str], prices: Mapping[str, float]
) -> list[str]:
    """The reviewers to ask in the next wave, or none to stop. A strategy without a `next_to_ask` method asks everyone.

    `ballot` has the votes so far, if any. `prices` has the cost of one vote by each reviewer, asked or not.
    """
    choose = getattr(strategy, "next_to_ask", None)
    if not unasked or choose is None:
        return list(unasked)
    if ballot.unasked != tuple(unasked):
        ballot = replace(ballot, unasked=tuple(unasked), encoded=None)
    wave: list[str] = choose(ballot, history, prices)
    return wave


class FixedRule:
    """A strategy that counts votes, and so can tell when no remaining vote could change its outcome."""

    def decide(self, ballot: Ballot, history: History) -> Verdict:
        raise NotImplementedError

    def next_to_ask(self, ballot: Ballot, history: History, prices: Mapping[str, float]) -> list[str]:
        """The fewest that might settle the item, by agreeing or by splitting, with the most trust per dollar first."""
        if ballot.votes and self._is_settled(ballot, history):
            return []
        order = sorted(ballot.unasked, key=lambda it: prices.get(it, 1.0) / history.trust(it, ballot.category))
        backed = list(dict.fromkeys(vote.position for vote in ballot.votes.values() if vote)) or ballot.positions[:1]
        patterns = [*([position] for position in backed), ballot.positions, ballot.positions[::-1]]

        def might_settle(size: int) -> bool:
            return any(self._is_settled(_supposing(ballot, order[:size], it), history) for it in patterns)

        return order[: 1 + bisect_left(range(1, len(order)), True, key=might_settle)]

    def _is_settled(self, ballot: Ballot, history: History) -> bool:
        """Whether a position wins whatever the rest say, or none that may be taken wins even with all their votes."""
        return self.decide(ballot, history).position is not None or not any(
            self.decide(_supposing(ballot, ballot.unasked, [position]), history).position == position
            for position in ballot.auto
        )


def _supposing(ballot: Ballot, reviewers: Sequence[str], positions: Sequence[str]) -> Ballot:
    """The ballot, had these reviewers voted for these positions in turn."""
    votes = {**ballot.votes, **dict(zip(reviewers, cycle(map(Vote, positions))))}
    return replace(ballot, votes=votes, unasked=tuple(it for it in ballot.unasked if it not in votes))
