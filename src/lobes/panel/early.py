"""What some of the votes on an item tell, and whether the others are worth their price.

It is learnt from ruled ballots, against their rulings and what the whole panel made of them. Each audit counts for all
the automatic decisions that it stands for, so those ballots are a fair picture of the items.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from .regression import Array, Regression, softmax
from .risk import BINS, SUPPOSED_ERRORS, Risk, bin_of
from .votes import Case, History
from .weights import ABSTAINED, NOT_ASKED, Table, Weights, lead, slots_of

MIN_BALLOTS = 20
RULINGS_SHARE = 0.5
"""Of what the first votes are held against. The rest is the whole panel's view, which is steadier but may be off."""
PANEL_PRICE = 0.08
"""All the votes on an item are worth buying if they spare a person this share of an item."""
WORTH_A_WAVE = 0.05
"""A wave ends once its reviewers could settle this share of the items."""
WHOLE_BALLOTS = 40
"""Only ballots with every vote teach the weights, so past this many, a falling share is still completed for that."""

_NEARNESS = np.exp(-(((np.arange(2 * BINS)[:, None] - np.arange(2 * BINS)) / 3) ** 2))


class Sample(NamedTuple):
    """Ruled ballots, by row. Those that went to a person early lack some votes."""

    table: Table
    view: Array
    """Each slot's chance of being right, as the whole panel saw it. Where votes are lacking, it is the ruling."""
    target: Array
    weight: Array
    """How many items each stands for."""


class Stage:
    """The votes of some reviewers, weighed and given a risk as if they were the whole panel."""

    def __init__(self, columns: list[int], sample: Sample, risk: Risk) -> None:
        self._columns, table = columns, sample.table
        self.covered = (table.picks[:, columns] != NOT_ASKED).all(1)
        """Which rows of the sample have these votes."""
        rows = np.flatnonzero(self.covered)
        voted, target, weight = table.voted[rows][:, :, columns], sample.target[rows], sample.weight[rows]
        blocks = voted.sum(2, keepdims=True) / len(columns) ** 0.5, voted, table.shares[rows]
        fit = Regression(blocks, (2.0, 0.5, 0.3), table.offset[rows], target * weight[:, None])
        shared, own, self._base = fit.coefficients
        self._weight = shared / len(columns) ** 0.5 + own
        slot, margin, _ = lead(fit.scores, table.auto[rows])
        # An audit stands for many items but is the evidence of one, so here it counts for something in between.
        expected = Risk(margin, target[np.arange(len(slot)), slot], weight**0.75, SUPPOSED_ERRORS).expected
        self.equivalent = risk.bin_with(expected)
        """For each bin of the margin on these votes, the bin of a whole ballot that is as often wrong."""

    def score(self, table: Table) -> tuple[Array, Array]:
        """As `Weights.score`."""
        scores = table.voted[:, :, self._columns] @ self._weight + table.shares @ self._base + table.offset
        return scores, (table.picks[:, self._columns] == ABSTAINED) @ abs(self._weight)


def standing(margin: Array, auto: Array) -> Array:
    """One scale for how items stand: from a wide lead that only a person may take, to a wide one that the panel may."""
    return np.where(auto, BINS + bin_of(margin), BINS - 1 - bin_of(margin))


class Plan(NamedTuple):
    """What to do once some reviewers have voted."""

    stops: Array
    """For each standing: whether to ask no more."""
    wave: list[str]
    """Whom to ask otherwise."""
    loss: Array
    """What each row of the sample then comes to, where an item for a person is 1."""
    covered: Array
    """Which rows have the votes so far."""
    settles: float
    """The share of the items that stop."""


class EarlyVotes:
    """The stages of one group of reviewers, the order in which to ask them, and when to stop."""

    def __init__(self, columns: Mapping[str, int], sample: Sample, weights: Weights, risk: Risk) -> None:
        self._columns, self._sample, self._weights, self._risk = columns, sample, weights, risk
        self._whole = (sample.table.picks[:, list(columns.values())] != NOT_ASKED).all(1)
        self.completed = WHOLE_BALLOTS / self._whole.sum()
        """The share of the items bound for a person that get every vote all the same."""
        self._stages: dict[frozenset[str], Stage] = {}
        self._orders: dict[tuple[float, ...], list[str]] = {}
        self._plans: dict[tuple[frozenset[str], tuple[float, ...], int], Plan] = {}

    @classmethod
    def of(
        cls, seats: frozenset[str], cases: Sequence[Case], history: History, weights: Weights, risk: Risk
    ) -> Self | None:
        cases = [it for it in cases if it.learnt != "history" and {*it.ballot.votes, *it.ballot.unasked} == seats]
        whole = np.array([not it.ballot.unasked for it in cases])
        if whole.sum() < MIN_BALLOTS:
            return None
        table = Table([case.ballot for case in cases], history)
        ruling = np.eye(table.offset.shape[1])[slots_of(cases)]
        # The leader has the chance that the rulings give it, and the other slots share the rest.
        scores, every = weights.score(table)[0], np.arange(len(cases))
        slot, margin, _ = lead(scores, table.auto)
        wrong = risk.expected[bin_of(margin)]
        scores[every, slot] = -np.inf
        view = softmax(scores) * wrong[:, None]
        view[every, slot] = 1 - wrong
        view[~whole] = ruling[~whole]
        stands_for = np.array([1 / it.verdict.audit_rate if it.verdict.audit else 1 for it in cases])
        sample = Sample(table, view, view + RULINGS_SHARE * (ruling - view), stands_for)
        return cls({it: at for at, it in enumerate(history.reviewers) if it in seats}, sample, weights, risk)

    def stage(self, asked: Collection[str]) -> Stage:
        if (key := frozenset(asked)) not in self._stages:
            self._stages[key] = Stage(sorted(self._columns[it] for it in key), self._sample, self._risk)
        return self._stages[key]

    def plan(self, asked: Collection[str], prices: Mapping[str, float], bar: int) -> Plan:
        key = frozenset(asked), tuple(prices.get(it, 1.0) for it in self._columns), bar
        if key not in self._plans:
            self._plans[key] = self._plan(key[0], dict(zip(self._columns, key[1], strict=True)), bar)
        return self._plans[key]

    def _plan(self, asked: frozenset[str], prices: Mapping[str, float], bar: int) -> Plan:
        """Works back from the whole panel, and stops where like items gained too little (Longstaff and Schwartz)."""
        rest, never = [it for it in self._order(prices) if it not in asked], np.zeros(2 * BINS, bool)
        if not rest:
            loss, _ = self._outcome(self._weights, np.arange(BINS), bar)
            return Plan(~never, [], np.where(self._whole, loss, 1), self._whole, 1)
        # Two at first, so that one would show the decline of the other.
        wave = rest[: max(2 - len(asked), 1 + len(asked) // 6)]
        if (onward := self.plan({*asked, *wave}, prices, bar)).settles < WORTH_A_WAVE:
            wave += onward.wave
            onward = self.plan({*asked, *wave}, prices, bar)
        price = PANEL_PRICE * sum(prices[it] for it in wave) / (sum(prices.values()) or 1)
        further = np.where(onward.covered, onward.loss + price, 1)
        if len(asked) < 2:
            return Plan(never, wave, further, onward.covered, 0)
        stage, weight = self.stage(asked), self._sample.weight
        loss, standings = self._outcome(stage, stage.equivalent, bar)
        stops = _NEARNESS @ np.bincount(standings, weight * onward.covered * (further - loss), 2 * BINS) > 0
        settles = np.average(stops[standings], weights=weight * stage.covered)
        return Plan(stops, wave, np.where(stops[standings], loss, further), stage.covered, float(settles))

    def _outcome(self, weights: Weights | Stage, equivalent: Array, bar: int) -> tuple[Array, Array]:
        """Each row's loss and standing if asking ended here. A decision at the bar loses as much as asking a person."""
        table, view, _, _ = self._sample
        scores, at_stake = weights.score(table)
        slot, margin, auto = lead(scores, table.auto)
        taken = auto & (equivalent[bin_of(margin - at_stake)] >= bar)
        wrong = 1 - view[np.arange(len(slot)), slot]
        return np.where(taken, wrong / self._risk.expected[bar], 1), standing(margin - at_stake, auto)

    def _order(self, prices: Mapping[str, float]) -> list[str]:
        """Each next is the one that explains most per dollar of what those before it leave open, by least squares."""
        if (key := tuple(prices.values())) not in self._orders:
            table, _, target, weight = self._sample
            rows = self._whole
            blind = softmax(table.offset[rows])
            x = np.dstack([table.voted[rows][:, :, list(self._columns.values())], target[rows]])
            x = (x - blind[:, :, None] * x.sum(1, keepdims=True)) * np.sqrt(weight[rows])[:, None, None]
            x = x.reshape(-1, len(key) + 1)
            products, left, order = x.T @ x, dict(enumerate(self._columns)), []
            while left:
                spread = products.diagonal() + 1
                best = max(left, key=lambda at: products[at, -1] ** 2 / spread[at] / max(key[at], 1e-12))
                products = products - np.outer(products[best], products[best]) / spread[best]
                order.append(left.pop(best))
            self._orders[key] = order
        return self._orders[key]
