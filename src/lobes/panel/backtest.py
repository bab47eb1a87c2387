"""Replaying past votes through a strategy, with the known answers standing in for the person."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Literal, TypeAlias

from .._util.jsonio import Json
from .asking import next_to_ask
from .calibrated import Calibrated
from .strategies import Quorum, Unanimous, WeightedVote
from .votes import RECENT_KEPT, RULED_KEPT, Ballot, Case, History, Strategy, Verdict, judge

BOUNDS = (0.05, 0.1, 0.2)

Ask: TypeAlias = Literal["all", "as_needed"]
OnProgress: TypeAlias = Callable[[int, int], object]
"""Called with the steps done so far, and the steps in all."""


@dataclass(frozen=True, slots=True)
class Replayed(Verdict):
    """A verdict, with the price of the votes that were asked for its item."""

    spend: float = 0.0


def replay(
    strategy: Strategy,
    ballots: Sequence[Ballot],
    truth: Mapping[str, str],
    *,
    ask: Ask = "all",
    prices: Mapping[str, float] | None = None,
    progress: OnProgress | None = None,
) -> Iterator[Replayed]:
    """Each ballot's verdict, in order. The strategy is told the truth only about what it escalates.

    `prices` has the cost of one vote by each reviewer; one that it leaves out costs 1.
    """
    tallies: dict[tuple[str, str], tuple[int, int]] = {}
    history = replace(blank_history(ballots), tallies=tallies)
    prices = dict.fromkeys(history.reviewers, 1.0) | dict(prices or {})
    for number, original in enumerate(ballots, 1):
        whole = replace(original, encoded=None)
        ballot = whole if ask == "all" else as_needed(strategy, whole, history, prices)
        if late := (verdict := judge(strategy, ballot, history)).asked_afterwards:
            ballot = _with_votes(ballot, late, whole)
        spend = sum(prices[reviewer] for reviewer in ballot.votes)
        yield Replayed(**{name: getattr(verdict, name) for name in _VERDICT}, spend=spend)
        if progress:
            progress(number, len(ballots))
        case = Case(number, ballot, verdict, None if verdict.automatic else truth[ballot.id])
        history = replace(history, recent=(*history.recent, case)[-RECENT_KEPT:])
        if case.ruling is not None:
            history = replace(history, ruled=(*history.ruled, case)[-RULED_KEPT:], memo={})
            for reviewer, vote in ballot.votes.items():
                if vote:
                    agreed, ruled = tallies.get((reviewer, ballot.category), (0, 0))
                    tallies[reviewer, ballot.category] = agreed + (vote.position == case.ruling), ruled + 1


_VERDICT = [field.name for field in fields(Verdict)]


def blank_history(ballots: Sequence[Ballot]) -> History:
    """That of a new panel with these ballots' reviewers and positions."""
    reviewers = tuple(dict.fromkeys(reviewer for ballot in ballots for reviewer in ballot.votes))
    return History(reviewers, tuple(dict.fromkeys(position for ballot in ballots for position in ballot.positions)))


def as_needed(strategy: Strategy, whole: Ballot, history: History, prices: Mapping[str, float]) -> Ballot:
    """The part of a ballot that a panel would have asked for."""
    ballot = replace(whole, votes={}, unasked=tuple(whole.votes))
    while wave := next_to_ask(strategy, ballot, history, ballot.unasked, prices):
        ballot = _with_votes(ballot, wave, whole)
    return ballot


def _with_votes(ballot: Ballot, reviewers: Sequence[str], whole: Ballot) -> Ballot:
    votes = {it: vote for it, vote in whole.votes.items() if it in ballot.votes or it in reviewers}
    return replace(whole, votes=votes, unasked=tuple(it for it in whole.votes if it not in votes))


@dataclass(frozen=True, slots=True)
class Trial:
    """How one strategy would have done."""

    strategy: Strategy
    items: int
    automatic: int
    wrong: int
    spend: float = 0.0
    """The price of all the votes that were asked for."""

    @property
    def workload(self) -> float:
        """The share of items sent to a person, audits included."""
        return 1 - self.automatic / self.items

    @property
    def error(self) -> float | None:
        """The share of automatic decisions that were wrong."""
        return self.wrong / self.automatic if self.automatic else None

    def to_json(self) -> Json:
        figures = {name: getattr(self, name) for name in ("items", "automatic", "wrong", "workload", "error", "spend")}
        return {"strategy": repr(self.strategy), **figures}


def backtest(
    ballots: Sequence[Ballot],
    truth: Mapping[str, str],
    strategies: Iterable[Strategy] | None = None,
    *,
    ask: Ask = "all",
    prices: Mapping[str, float] | None = None,
    progress: OnProgress | None = None,
) -> Iterator[Trial]:
    """`replay` for each strategy: by default, each built-in one at a few settings."""
    if strategies is None:
        size = max(len(ballot.votes) for ballot in ballots)
        quorums = sorted({size // 2 + 1, math.ceil(size * 2 / 3), math.ceil(size * 5 / 6)} - {size})
        calibrated = (Calibrated(max_error, seed=0) for max_error in BOUNDS)
        strategies = (*calibrated, *map(WeightedVote, (0.6, 0.7, 0.85)), *map(Quorum, quorums), Unanimous())
    tried = list(strategies)
    for at, strategy in enumerate(tried):
        automatic, wrong, spend = 0, 0, 0.0
        verdicts = zip(ballots, replay(strategy, ballots, truth, ask=ask, prices=prices), strict=True)
        for done, (ballot, verdict) in enumerate(verdicts, at * len(ballots) + 1):
            automatic += verdict.automatic
            wrong += verdict.automatic and verdict.position != truth[ballot.id]
            spend += verdict.spend
            if progress:
                progress(done, len(tried) * len(ballots))
        yield Trial(strategy, len(ballots), automatic, wrong, spend)
