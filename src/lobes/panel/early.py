"""What some of the votes on an item tell, before the others are in.

It is learnt from ballots that have every vote, against their rulings and what the whole panel made of them. Each audit
counts for all the automatic decisions that it stands for, so those ballots are a fair picture of the items.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Self

import numpy as np

from .regression import Array, Regression, softmax
from .risk import BINS, SUPPOSED_ERRORS, Risk, bin_of
from .votes import Case
from .weights import ABSTAINED, Table, Weights, lead

MIN_BALLOTS = 20
RULINGS_SHARE = 0.5
"""Of what the first votes are held against. The rest is the whole panel's view, which is steadier but may be off."""
WORTH_A_WAVE = 0.1
"""A wave ends once its reviewers could settle this share of the items."""


class Stage:
    """The votes of some reviewers, weighed and given a risk as if they were the whole panel."""

    def __init__(self, columns: list[int], table: Table, rows: Array, target: Array, risk: Risk) -> None:
        self._columns = columns
        voted, shares = table.voted[rows][:, :, columns], table.shares[rows]
        blocks = voted.sum(2, keepdims=True) / len(columns) ** 0.5, voted, shares
        fit = Regression(blocks, (2.0, 0.5, 0.3), table.offset[rows], target)
        shared, own, self._base = fit.coefficients
        self._weight = shared / len(columns) ** 0.5 + own
        slot, margin, _ = lead(fit.scores, table.auto[rows])
        weight = target.sum(1)
        # An audit stands for many items but is the evidence of one, so here it counts for something in between.
        expected = Risk(margin, target[np.arange(len(slot)), slot] / weight, np.sqrt(weight), SUPPOSED_ERRORS).expected
        self.equivalent = risk.bin_with(expected)
        """For each bin of the margin on these votes, the bin of a whole ballot that is as often wrong."""
        self._reaching = np.bincount(self.equivalent[bin_of(margin)], weight, BINS)[::-1].cumsum()[::-1] / weight.sum()

    def score(self, table: Table) -> tuple[Array, Array]:
        """As `Weights.score`."""
        scores = table.voted[:, :, self._columns] @ self._weight + table.shares @ self._base + table.offset
        return scores, (table.picks[:, self._columns] == ABSTAINED) @ abs(self._weight)

    def settles(self, bar: int) -> float:
        """The share of items that reach the bar on these votes."""
        return float(self._reaching[bar])


class EarlyVotes:
    """The stages of one group of reviewers, and the order in which to ask them."""

    def __init__(self, columns: Mapping[str, int], table: Table, rows: Array, target: Array, risk: Risk) -> None:
        self._columns, self._sample = columns, (table, rows, target, risk)
        self._stages: dict[frozenset[str], Stage] = {}
        self._orders: dict[tuple[float, ...], list[str]] = {}

    @classmethod
    def of(
        cls, seats: frozenset[str], cases: Sequence[Case], reviewers: Sequence[str], weights: Weights, risk: Risk
    ) -> Self | None:
        rows = np.flatnonzero([case.learnt != "history" and case.ballot.votes.keys() == seats for case in cases])
        if len(rows) < MIN_BALLOTS:
            return None
        # The leader has the chance that the rulings give it, and the other slots share the rest.
        scores, every = weights.score(weights.table)[0][rows], np.arange(len(rows))
        slot, margin, _ = lead(scores, weights.table.auto[rows])
        wrong = risk.expected[bin_of(margin)]
        scores[every, slot] = -np.inf
        target = softmax(scores) * wrong[:, None]
        target[every, slot] = 1 - wrong
        target *= 1 - RULINGS_SHARE
        target[every, weights.truth[rows]] += RULINGS_SHARE
        stands_for = np.array([1 / it.audit_rate if (it := cases[row].verdict).audit else 1 for row in rows.tolist()])
        columns = {reviewer: at for at, reviewer in enumerate(reviewers) if reviewer in seats}
        return cls(columns, weights.table, rows, target * stands_for[:, None], risk)

    def stage(self, asked: Collection[str]) -> Stage:
        if (key := frozenset(asked)) not in self._stages:
            self._stages[key] = Stage(sorted(self._columns[it] for it in key), *self._sample)
        return self._stages[key]

    def wave(self, asked: Collection[str], prices: Mapping[str, float], bar: int) -> list[str]:
        """The next reviewers in order, until with them enough items would reach the bar."""
        rest = [it for it in self._order(prices) if it not in asked]
        size = max(
            2 - len(asked), 1 + len(asked) // 4
        )  # Two at first, so that one would show the decline of the other.
        while size < len(rest) and self.stage([*asked, *rest[:size]]).settles(bar) < WORTH_A_WAVE:
            size += 1 + size // 4
        return rest[:size]

    def _order(self, prices: Mapping[str, float]) -> list[str]:
        """Each next is the one that explains most per dollar of what those before it leave open, by least squares."""
        if (key := tuple(prices.get(it, 1.0) for it in self._columns)) not in self._orders:
            table, rows, target, _ = self._sample
            weight = target.sum(1, keepdims=True)
            blind = softmax(table.offset[rows])
            x = np.dstack([table.voted[rows][:, :, list(self._columns.values())], target / weight])
            x = ((x - blind[:, :, None] * x.sum(1, keepdims=True)) * np.sqrt(weight)[:, :, None]).reshape(
                -1, len(key) + 1
            )
            products, left, order = x.T @ x, dict(enumerate(self._columns)), []
            while left:
                spread = products.diagonal() + 1
                best = max(left, key=lambda at: products[at, -1] ** 2 / spread[at] / max(key[at], 1e-12))
                products = products - np.outer(products[best], products[best]) / spread[best]
                order.append(left.pop(best))
            self._orders[key] = order
        return self._orders[key]
