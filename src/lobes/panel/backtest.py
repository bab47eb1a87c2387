"""Replaying past votes through a strategy, with the known answers standing in for the person."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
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
    history = replace(_blank(ballots), tallies=tallies)
    prices = dict.fromkeys(history.reviewers, 1.0) | dict(prices or {})
    for number, original in enumerate(ballots, 1):
        whole = replace(original, encoded=None)
        ballot = whole if ask == "all" else _as_needed(strategy, whole, history, prices)
        if (verdict := judge(strategy, ballot, history)).audit:
            ballot = whole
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


def _blank(ballots: Sequence[Ballot]) -> History:
    reviewers = tuple(dict.fromkeys(reviewer for ballot in ballots for reviewer in ballot.votes))
    return History(reviewers, tuple(dict.fromkeys(position for ballot in ballots for position in ballot.positions)))


def _as_needed(strategy: Strategy, whole: Ballot, history: History, prices: Mapping[str, float]) -> Ballot:
    """The part of a ballot that a panel would have asked for."""
    ballot = replace(whole, votes={}, unasked=tuple(whole.votes))
    while wave := next_to_ask(strategy, ballot, history, ballot.unasked, prices):
        votes = {
            reviewer: vote for reviewer, vote in whole.votes.items() if reviewer in ballot.votes or reviewer in wave
        }
        ballot = replace(whole, votes=votes, unasked=tuple(it for it in whole.votes if it not in votes))
    return ballot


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
        figures = {name: getattr(self, name) for name in ("items", "automatic", "wrong", "workload", "error")}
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


@dataclass(frozen=True, slots=True)
class Forecast:
    """What to expect of `Calibrated` at one `max_error`."""

    max_error: float
    workload: float
    """The share of items sent to a person, audits included."""
    error: float | None
    """The share of automatic decisions that are wrong, if there are any."""
    cost: float
    """The price of the votes on one item."""


@dataclass(frozen=True, slots=True)
class Outlook:
    """What to expect of a panel on items like some that have been ruled on."""

    forecasts: tuple[Forecast, ...]
    redundant: tuple[str, ...]
    """Reviewers that add nothing to the others: all of them could leave together."""
    lowest_bound: float | None
    """The lowest `max_error`, in hundredths, at which items would be decided alone. `None` if 0.5 is too low."""

    def to_json(self) -> Json:
        forecasts = [asdict(it) for it in self.forecasts]
        return {"forecasts": forecasts, "redundant": list(self.redundant), "lowest_bound": self.lowest_bound}


def outlook(
    ballots: Sequence[Ballot],
    truth: Mapping[str, str],
    max_errors: Iterable[float] = BOUNDS,
    *,
    ask: Ask = "all",
    prices: Mapping[str, float] | None = None,
    progress: OnProgress | None = None,
) -> Outlook:
    """What `Calibrated` would do with more items like these, which it takes for a fair sample.

    The forecasts replay them from an empty record, so the workload includes the rulings that it takes to start.
    """
    bounds = sorted(set(max_errors))
    trials = backtest(
        ballots, truth, (Calibrated(it, seed=0) for it in bounds), ask=ask, prices=prices, progress=progress
    )
    forecasts = [
        Forecast(bound, it.workload, it.error, it.spend / it.items) for bound, it in zip(bounds, trials, strict=True)
    ]
    return Outlook(tuple(forecasts), *_review(ballots[-RULED_KEPT:], truth))


def _review(ballots: Sequence[Ballot], truth: Mapping[str, str]) -> tuple[tuple[str, ...], float | None]:
    """The redundant reviewers and the lowest bound, given every ruling."""
    from .calibration import Items, lowest_bound  # It loads numpy.
    from .lessons import MIN_RULINGS, Model
    from .weights import redundant

    voted = [replace(it, encoded=None) for it in ballots if any(it.votes.values()) and not it.unasked]
    if len(voted) < MIN_RULINGS:
        return (), None
    cases, history = [Case(0, it, Verdict(None, ""), truth[it.id], "fair_sample") for it in voted], _blank(voted)
    model = Model(cases, history)
    return redundant(cases, history), lowest_bound(model, Items(model, (), history))
