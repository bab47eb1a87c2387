"""Signs that the reviewers have changed. They withdraw trust, and never grant it."""

import math
from collections.abc import Iterable

import numpy as np

from .votes import RECENT_KEPT
from .weights import Array

COLLAPSE = 3
"""The change to look for in errors: this many times `max_error`."""
WITNESS = (0.75, 0.98)
"""A reviewer that agrees with another this often would show that one's decline, and is no mere copy of it."""

_LOG_FACTORIAL = np.array([math.lgamma(n + 1) for n in range(RECENT_KEPT + 2)])


def errors_rose(outcomes: Iterable[tuple[int, bool]], max_error: float, alarm: float = math.inf) -> tuple[float, int]:
    """Page's CUSUM over (number, wrong): the log-odds for a collapse now, and where the last `alarm` began to build."""
    bad = min(COLLAPSE * max_error, (1 + max_error) / 2)
    up, down = math.log(bad / max_error), math.log((1 - bad) / (1 - max_error))
    evidence, start, since = 0.0, 0, 0
    for number, wrong in outcomes:
        if not evidence:
            start = number
        evidence = max(0.0, evidence + (up if wrong else down))
        if evidence >= alarm:
            evidence, since = 0.0, start
    return evidence, since


class Agreement:
    """How the other reviewers have agreed with the most trusted one, over consecutive ballots."""

    def __init__(self, picks: Array, anchor: int) -> None:
        compared = (picks >= 0) & (picks[:, [anchor]] >= 0)
        compared[:, anchor] = False
        trials, hits = compared.cumsum(0), (compared & (picks == picks[:, [anchor]])).cumsum(0)
        split = _fit(hits, trials) + _fit(hits[-1] - hits, trials[-1] - trials) - _fit(hits[-1], trials[-1])
        odds = np.exp(split).mean(1)
        self.change = float(odds.sum())
        """The Shiryaev-Roberts statistic. With no change, it takes about as many ballots to reach a given value."""
        self.row = int(odds.argmax())
        """The last ballot before the likeliest change."""
        usual = hits[-1] / np.maximum(trials[-1], 1)
        self.witnessed = bool(((usual >= WITNESS[0]) & (usual <= WITNESS[1]) & (2 * trials[-1] >= len(picks))).any())


def _fit(hits: Array, trials: Array) -> Array:
    """The log-probability of a run of hits and misses at one unknown rate."""
    fit: Array = _LOG_FACTORIAL[hits] + _LOG_FACTORIAL[trials - hits] - _LOG_FACTORIAL[trials + 1]
    return fit
