"""How often a lead of a given margin is wrong, and how sure we can be of that.

The regression's own probabilities are not believed. Held-out predictions select among curves of the form
`floor + (1 - floor) * sigmoid(-shift - slope * margin)`, where the floor is the share of items that fool everybody.
Which items get a ruling depends only on the votes and on chance, so error given the margin is estimated fairly.
"""

from functools import cache

import numpy as np

from .regression import Array

LOWEST, STEP, BINS = -1.0, 0.2, 45
PRIOR_CURVES, KEPT_CURVES = 8192, 200
SUPPOSED_ERRORS = 1.25
"""A lucky start both widens the margins and seems to confirm them, so a proof must bear more errors than were seen."""


def bin_of(margin: Array) -> Array:
    bins: Array = ((margin - LOWEST) / STEP).clip(0, BINS - 1).astype(int)
    return bins


@cache
def _prior() -> tuple[Array, Array, Array]:
    """Curves spread evenly over a wide prior (a Kronecker sequence, so no seed), with their log-likelihoods."""
    u, v, w = ((0.5 + np.arange(1, PRIOR_CURVES + 1)[:, None] / 1.2207440846**power) % 1 for power in (1, 2, 3))
    # A floor is over 10% one time in four. Slopes over 1 are rare: a regression is seldom too modest.
    floor, shift, slope = u**5 / 2, np.log(v / (1 - v)) / 4, 0.25 + 0.95 * w
    margin = LOWEST + STEP * (np.arange(BINS) + 0.5)
    error = (floor + (1 - floor) / (1 + np.exp(shift + slope * margin))).clip(1e-9, 1 - 1e-9)
    return error, np.log(error), np.log1p(-error)


class Risk:
    def __init__(self, margin: Array, right: Array, weight: Array, supposed: float) -> None:
        """`supposed` is a number of errors that are added to the safest third of the rulings."""
        error, if_wrong, if_right = _prior()
        bins = bin_of(margin)
        wrong = np.bincount(bins, weight * (1 - right), BINS)
        if len(safest := np.sort(bins[weight > 0])[2 * np.count_nonzero(weight) // 3 :]):
            wrong += np.bincount(safest, minlength=BINS) * supposed / len(safest)
        fit = if_wrong @ wrong + if_right @ np.bincount(bins, weight * right, BINS)
        mass = np.exp(fit - fit.max()).cumsum()
        self.curves = error[mass.searchsorted((np.arange(KEPT_CURVES) + 0.5) / KEPT_CURVES * mass[-1])]
        """Equally likely, given the rulings."""
        self.expected = self.curves.mean(0)

    def bin_with(self, risk: Array | float) -> Array:
        """The bin whose expected error is nearest to each risk."""
        bins: Array = abs(self.expected - np.asarray(risk)[..., None]).argmin(-1)
        return bins

    def of_sets(self, bins: Array, worst: Array) -> Array:
        """For each curve and each bar: the error among the ballots whose `worst` bin reaches that bar."""
        counts = np.bincount(bins * BINS + worst, minlength=BINS**2).reshape(BINS, BINS)
        reaching = counts[:, ::-1].cumsum(1)[:, ::-1] + np.eye(BINS) * 1e-6
        errors: Array = self.curves @ (reaching / reaching.sum(0))
        return errors
