"""Signs that the reviewers have changed. They withdraw trust, and never grant it."""

import math
from collections.abc import Iterable, Sequence
from zlib import crc32

import numpy as np

from .regression import Array
from .votes import RECENT_KEPT, Ballot, Case, History
from .weights import NOT_ASKED, Table

COLLAPSE = 3
"""The change to look for in errors: this many times `max_error`."""
COPY = 0.98
"""A reviewer that agrees with another more often than this is a mere copy of it."""
DOMINANT = 0.4
"""The share of all the weight above which outcomes hang on one reviewer."""
WITNESS_TURNS = 12
"""A reviewer is the witness of one item in this many, so witnesses cost at most that part of what was saved."""
STEADY = 20
"""A reviewer that was asked on this many items in a row was not asked merely because they were in doubt."""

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


def witness_of(ballot: Ballot, history: History) -> str | None:
    """The reviewer, if any, whose vote on this item is wanted whatever the others say."""
    at = crc32(ballot.id.encode()) % max(WITNESS_TURNS, len(history.reviewers))
    return history.reviewers[at] if at < len(history.reviewers) else None


class Asked:
    """Who was asked on consecutive ballots. Late votes are bought only in doubt, so they are no fair sample."""

    def __init__(self, shape: tuple[int, ...], recent: Sequence[Case], history: History) -> None:
        self.skipped, self.witness = skipped, witness = np.zeros((2, *shape), bool)
        """By ballot and reviewer."""
        if any(case.verdict.unasked for case in recent):
            reviewers = np.array(history.reviewers, object)
            for at, case in enumerate(recent):
                skipped[at] = [reviewer in case.verdict.unasked for reviewer in history.reviewers]
                if (who := witness_of(case.ballot, history)) in case.ballot.unasked:
                    witness[:at] = False  # The reviewers have changed, and so have their turns.
                else:
                    witness[at] = reviewers == who
        stretch = skipped.cumsum(0) + np.arange(shape[1]) * (shape[0] + 1)
        self.run = np.bincount(stretch.ravel())[stretch] * ~skipped
        """How long the stretch around each ballot is in which a reviewer was not skipped."""
        self.steady = (self.run >= STEADY) | ~np.logical_or.accumulate(skipped[::-1])[::-1]


class Agreement:
    """How the reviewers have agreed over consecutive ballots: each with the most trusted one, and all together."""

    def __init__(self, table: Table, recent: Sequence[Case], history: History, weight: Array) -> None:
        """The table begins with the `recent` cases. Any further rows are in no order, and so cannot show a change."""
        asked = Asked(table.picks.shape, recent, history)
        picks = np.where(asked.steady | asked.witness, table.picks, NOT_ASKED)
        cast = picks >= 0
        anchor = int((abs(weight) * cast.sum(0)).argmax())
        compared = cast & cast[:, [anchor]]
        compared[:, anchor] = False
        most, count = table.voted.sum(2).max(1), cast.sum(1)
        together = asked.steady.all(1) & (count > 1)
        agreed = np.column_stack([picks == picks[:, [anchor]], 3 * most > 2 * count])
        compared = np.column_stack([compared, together])
        split = _splits(compared[: len(recent)], agreed[: len(recent)])
        odds = np.exp(split[:, :-1]).mean(1) / 2 + np.exp(split[:, -1]) / 2
        if len(history.reviewers) > 1 and asked.skipped.any():
            odds += _early_odds(table.picks[: len(recent)], asked, abs(weight))
        self.change = float(odds.sum())
        """The Shiryaev-Roberts statistic. With no change, it takes about as many ballots to reach a given value."""
        self.row = int(odds.argmax()) - 1
        """The last ballot before the likeliest change."""

        trials, hits = compared[:, :-1].sum(0), (compared & agreed)[:, :-1].sum(0)
        usual = hits / np.maximum(trials, 1)
        close = (usual >= (1 + 1 / len(history.positions)) / 2) & (usual <= COPY) & (2 * trials >= len(picks))
        weights = abs(weight) * ((table.picks >= 0) | asked.skipped)
        broad = weights.sum(0).max() < DOMINANT * weights.sum() and (most < table.voted.sum((1, 2))).mean() > 1 - COPY
        self.witnessed = bool(close.any() or broad)
        """Whether the decline of one reviewer would show in the votes of the others, or be outweighed by them."""


def _early_odds(picks: Array, asked: Asked, weight: Array) -> Array:
    """The odds of a change after each ballot, by the votes that every item gets: the first two, and the witness's."""
    rows, count = np.arange(len(picks)), picks.shape[1]
    second, first = (asked.run[rows] * (picks != NOT_ASKED) + weight / (1 + weight.max())).argsort(1)[:, -2:].T
    witness = np.where(asked.witness.any(1)[rows], asked.witness.argmax(1)[rows], second)

    def log_odds(other: Array, kind: Array) -> Array:
        """Who is asked first changes now and then, so each kind of pair has a rate of its own."""
        both = (other != first) & (picks[rows, first] >= 0) & (picks[rows, other] >= 0)
        agreed = picks[rows, first] == picks[rows, other]
        summed: Array = _splits(both[:, None] & (kind[:, None] == np.unique(kind)), agreed[:, None]).sum(1)
        return summed

    pair = log_odds(second, np.minimum(first, second) * count + np.maximum(first, second))
    others = log_odds(np.where(witness == second, first, witness), first)
    odds: Array = np.exp([pair, others, pair + others]).mean(0)
    return odds


def _splits(compared: Array, agreed: Array) -> Array:
    """For each column: the log-odds that its rate changed before the first row, after the first, and so on."""
    tried, hit = (np.vstack([np.zeros(it.shape[1], int), it.cumsum(0)]) for it in (compared, compared & agreed))
    split: Array = _fit(hit, tried) + _fit(hit[-1] - hit, tried[-1] - tried) - _fit(hit[-1], tried[-1])
    return split


def _fit(hits: Array, trials: Array) -> Array:
    """The log-probability of a run of hits and misses at one unknown rate."""
    fit: Array = _LOG_FACTORIAL[hits] + _LOG_FACTORIAL[trials - hits] - _LOG_FACTORIAL[trials + 1]
    return fit
