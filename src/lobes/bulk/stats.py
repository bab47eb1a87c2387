"""Intervals at 95%, and tests. A row's score is the share of its answers that was right."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, pvariance

Z = NormalDist().inv_cdf(0.975)


def accuracy_interval(scores: Sequence[float], repeat: int = 1) -> tuple[float, float]:
    """Wilson's interval.

    Repeats of one row are not new rows. They count only as far as they lower the variance, which is Kish's effective
    sample size: a model that always repeats itself gains nothing from them.
    """
    share, size = fmean(scores), float(len(scores))
    if repeat > 1 and (most := share * (1 - share)):
        size *= min(repeat, most / (pvariance(scores) or most / repeat))
    centre = share + Z**2 / (2 * size)
    spread = Z * math.sqrt(share * (1 - share) / size + Z**2 / (4 * size**2))
    low, high = ((centre + side * spread) / (1 + Z**2 / size) for side in (-1, 1))
    return 0.0 if share == 0 else low, 1.0 if share == 1 else high


def difference_interval(differences: Sequence[float]) -> tuple[float, float]:
    """Bonett and Price's interval for paired proportions: Wald's, after adding one win and one loss."""
    padded = [*differences, 1.0, -1.0]
    centre, spread = fmean(padded), Z * math.sqrt(pvariance(padded) / len(padded))
    return max(-1.0, centre - spread), min(1.0, centre + spread)


def sign_test(wins: int, losses: int) -> float:
    """The two-sided p-value of McNemar's exact test."""
    count = wins + losses
    whole = math.lgamma(count + 1) - count * math.log(2)
    tail = (whole - math.lgamma(it + 1) - math.lgamma(count - it + 1) for it in range(min(wins, losses) + 1))
    return min(1.0, 2 * math.fsum(map(math.exp, tail)))
