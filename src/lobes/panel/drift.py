"""Signs that the reviewers have changed. They withdraw trust, and never grant it."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from .regression import Array
from .votes import RECENT_KEPT, Case, History
from .weights import NOT_ASKED, Table

COLLAPSE = 3
"""The change to look for in errors: this many times `max_error`."""
COPY = 0.98
"""A reviewer that agrees with another more often than this is a mere copy of it."""
DOMINANT = 0.4
"""The share of all the weight above which outcomes hang on one reviewer."""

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
    """How the reviewers have agreed over consecutive ballots: each with the most trusted one, and all together."""

    def __init__(self, table: Table, recent: Sequence[Case], history: History, weight: Array) -> None:
        """The table begins with the `recent` cases. Any further rows are in no order, and so cannot show a change."""
        skipped = np.zeros(table.picks.shape, bool)
        for at, case in enumerate(recent):
            if case.verdict.unasked:
                skipped[at] = [reviewer in case.verdict.unasked for reviewer in history.reviewers]
        # Who is asked late depends on the early votes, so a reviewer counts only since it was last skipped.
        steady = ~np.logical_or.accumulate(skipped[::-1])[::-1]
        picks = np.where(steady, table.picks, NOT_ASKED)
        cast = picks >= 0
        anchor = int((abs(weight) * cast.sum(0)).argmax())
        compared = cast & cast[:, [anchor]]
        compared[:, anchor] = False
        most, count = table.voted.sum(2).max(1), cast.sum(1)
        together = steady.all(1) & (count > 1)
        agreed = np.column_stack([picks == picks[:, [anchor]], 3 * most > 2 * count])
        compared = np.column_stack([compared, together])
        trials, hits = compared.cumsum(0), (compared & agreed).cumsum(0)
        tried, hit = (np.vstack([0 * it[:1], it[: len(recent)]]) for it in (trials, hits))
        split = _fit(hit, tried) + _fit(hit[-1] - hit, tried[-1] - tried) - _fit(hit[-1], tried[-1])
        odds = np.exp(split[:, :-1]).mean(1) / 2 + np.exp(split[:, -1]) / 2
        self.change = float(odds.sum())
        """The Shiryaev-Roberts statistic. With no change, it takes about as many ballots to reach a given value."""
        self.row = int(odds.argmax()) - 1
        """The last ballot before the likeliest change."""

        usual = hits[-1, :-1] / np.maximum(trials[-1, :-1], 1)
        close = (usual >= (1 + 1 / len(history.positions)) / 2) & (usual <= COPY) & (2 * trials[-1, :-1] >= len(picks))
        weights = abs(weight) * ((table.picks >= 0) | skipped)
        broad = weights.sum(0).max() < DOMINANT * weights.sum() and (most < table.voted.sum((1, 2))).mean() > 1 - COPY
        self.witnessed = bool(close.any() or broad)
        """Whether the decline of one reviewer would show in the votes of the others, or be outweighed by them."""


def _fit(hits: Array, trials: Array) -> Array:
    """The log-probability of a run of hits and misses at one unknown rate."""
    fit: Array = _LOG_FACTORIAL[hits] + _LOG_FACTORIAL[trials - hits] - _LOG_FACTORIAL[trials + 1]
    return fit
