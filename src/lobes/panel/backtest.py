"""Replaying past votes through a strategy, with the known answers standing in for the person."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from .._util.jsonio import Json
from .calibrated import Calibrated
from .strategies import Quorum, Unanimous, WeightedVote
from .votes import RECENT_KEPT, RULED_KEPT, Ballot, Case, History, Strategy, Verdict, judge


def replay(strategy: Strategy, ballots: Sequence[Ballot], truth: Mapping[str, str]) -> Iterator[Verdict]:
    """Each ballot's verdict, in order. The strategy is told the truth only about what it escalates."""
    reviewers = tuple(dict.fromkeys(reviewer for ballot in ballots for reviewer in ballot.votes))
    positions = tuple(dict.fromkeys(position for ballot in ballots for position in ballot.positions))
    tallies: dict[tuple[str, str], tuple[int, int]] = {}
    history = History(reviewers, positions, tallies=tallies)
    for number, original in enumerate(ballots, 1):
        ballot = replace(original, encoded=None)
        yield (verdict := judge(strategy, ballot, history))
        case = Case(number, ballot, verdict, None if verdict.automatic else truth[ballot.id])
        history = replace(history, recent=(*history.recent, case)[-RECENT_KEPT:])
        if case.ruling is not None:
            history = replace(history, ruled=(*history.ruled, case)[-RULED_KEPT:], memo={})
            for reviewer, vote in ballot.votes.items():
                if vote:
                    agreed, ruled = tallies.get((reviewer, ballot.category), (0, 0))
                    tallies[reviewer, ballot.category] = agreed + (vote.position == case.ruling), ruled + 1


@dataclass(frozen=True, slots=True)
class Trial:
    """How one strategy would have done."""

    strategy: Strategy
    items: int
    automatic: int
    wrong: int

    @property
    def workload(self) -> float:
        """The share of items sent to a person, audits included."""
        return 1 - self.automatic / self.items

    @property
    def error(self) -> float | None:
        """The share of automatic decisions that were wrong."""
        return self.wrong / self.automatic if self.automatic else None

    def to_json(self) -> Json:
        figures = {name: getattr(self, name) for name in ("items", "automatic", "wrong", "workload", "error")}
        return {"strategy": repr(self.strategy), **figures}


def backtest(
    ballots: Sequence[Ballot], truth: Mapping[str, str], strategies: Iterable[Strategy] | None = None
) -> Iterator[Trial]:
    """By default, each built-in strategy at a few settings."""
    if strategies is None:
        size = max(len(ballot.votes) for ballot in ballots)
        quorums = sorted({size // 2 + 1, math.ceil(size * 2 / 3), math.ceil(size * 5 / 6)} - {size})
        calibrated = (Calibrated(max_error, seed=0) for max_error in (0.05, 0.1, 0.2))
        strategies = (*calibrated, *map(WeightedVote, (0.6, 0.7, 0.85)), *map(Quorum, quorums), Unanimous())
    for strategy in strategies:
        verdicts = zip(ballots, replay(strategy, ballots, truth), strict=True)
        wrong = [verdict.position != truth[ballot.id] for ballot, verdict in verdicts if verdict.automatic]
        yield Trial(strategy, len(ballots), len(wrong), sum(wrong))
