"""What to expect of `Calibrated`, once it has learnt from some rulings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean

from .._util.jsonio import Json
from .backtest import BOUNDS, Ask, as_needed, blank_history
from .calibrated import Calibrated
from .votes import RECENT_KEPT, RULED_KEPT, Ballot, Case, History, Verdict, judge


@dataclass(frozen=True, slots=True)
class Forecast:
    """What to expect of `Calibrated` at one `max_error`."""

    max_error: float
    workload: float
    """The share of items sent to a person, audits included."""
    error: float | None
    """The estimated share of automatic decisions that are wrong, if there are any."""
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
) -> Outlook:
    """What a panel that has learnt these rulings as a fair sample would do with a few hundred more items like them."""
    from .calibration import Items, lowest_bound  # It loads numpy.
    from .lessons import MIN_RULINGS, Model
    from .weights import redundant

    ballots = [replace(it, encoded=None) for it in ballots[-RULED_KEPT:]]
    cases = tuple(Case(0, it, Verdict(None, ""), truth[it.id], "fair_sample") for it in ballots)
    history = replace(blank_history(ballots), ruled=cases)
    prices = dict.fromkeys(history.reviewers, 1.0) | dict(prices or {})
    forecasts = tuple(_forecast(Calibrated(it), history, ask, prices) for it in sorted(set(max_errors)))
    voted = [it for it in cases if any(it.ballot.votes.values()) and not it.ballot.unasked]
    if len(voted) < MIN_RULINGS:
        return Outlook(forecasts, (), None)
    model = Model(voted, history)
    return Outlook(forecasts, redundant(voted, history), lowest_bound(model, Items(model, (), history)))


def _forecast(strategy: Calibrated, history: History, ask: Ask, prices: Mapping[str, float]) -> Forecast:
    """The error is the strategy's own estimate, which is from held-out predictions. A count would flatter it."""
    from .calibration import policy_for

    policy = policy_for(history, strategy.max_error)
    unchecked = 0.0 if isinstance(policy, Verdict) else 1 - fmean(map(policy.audit_rate_after, range(RECENT_KEPT)))
    automatic = wrong = spend = 0.0
    for case in history.ruled:
        ballot = whole = case.ballot
        if ask == "as_needed":
            ballot = as_needed(strategy, whole, history, prices)
        verdict = judge(strategy, ballot, history)
        alone = unchecked if verdict.position else 0.0
        automatic += alone
        wrong += alone * (verdict.risk or 0)
        audited = 1 - unchecked if verdict.position else 0.0
        spend += sum(prices[it] * (1 if it in ballot.votes or it == verdict.witness else audited) for it in whole.votes)
    count = len(history.ruled)
    return Forecast(strategy.max_error, 1 - automatic / count, wrong / automatic if automatic else None, spend / count)
