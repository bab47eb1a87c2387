"""What a panel's rulings teach, and when that is worked out again."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, TypeVar
from zlib import crc32

import numpy as np

from .drift import errors_rose
from .early import EarlyVotes
from .risk import SUPPOSED_ERRORS, Risk
from .votes import RULED_KEPT, Ballot, Case, History
from .weights import Weights

T = TypeVar("T")

MIN_RULINGS = 20
MIN_IN_CATEGORY = 3
HALF_LIFE = 1000
"""In rulings."""
ERROR_ALARM = 6.0
"""In log-odds: six wrong audits close together, at the default `max_error`."""
SMALL_PANEL, LARGE_PANEL = 7, 12
"""The more votes, the less likely that all are fooled at once: between these, `SUPPOSED_ERRORS` falls to none."""
MAX_LAG = 100
"""The most rulings that a fit may be behind."""


def checkpoint(cases: Sequence[Case], lag: int, size: int) -> tuple[Case, ...]:
    """Up to `size` cases that end within `lag` of the last, and change only about twice in `lag` new cases.

    They end at the id with the lowest checksum, so every process picks the same ones, whatever it has seen before.
    """
    ends = range(max(1, len(cases) - lag), len(cases) + 1)
    end = min(ends, key=lambda end: crc32(cases[end - 1].ballot.id.encode())) if cases else 0
    return tuple(cases[max(0, end - size) : end])


def cached(history: History, name: object, inputs: object, make: Callable[[], T]) -> T:
    """What `make` returned the last time under this name, unless the inputs have changed."""
    known: tuple[Any, T] | None = history.cache.get(name)
    if known is None or known[0] != inputs:
        known = history.cache[name] = inputs, make()
    return known[1]


def is_wrong(case: Case) -> bool:
    return case.ruling not in (None, case.verdict.position)


class Model:
    """The weights, and the risk of a lead of each size, as fitted to some rulings."""

    def __init__(self, cases: Sequence[Case], history: History) -> None:
        self._ruled, self._history = [case for case in cases if any(case.ballot.votes.values())], history
        whole = [case for case in cases if not case.ballot.unasked]
        self.cases = cases = [case for case in whole if any(case.ballot.votes.values())] or whole or cases
        self.weights = Weights(cases, history)
        held_out = self.weights.held_out
        proving = np.array([case.learnt != "history" for case in cases]) & held_out.auto
        self.evidence = int(proving.sum())
        """How many fairly drawn rulings are on items that leant to a position that may be taken alone."""
        freshness = 0.5 ** (np.arange(len(cases))[::-1] / HALF_LIFE)
        votes = (self.weights.table.picks >= 0).sum(1).mean()
        supposed = np.interp(votes, (SMALL_PANEL, LARGE_PANEL), (SUPPOSED_ERRORS, 0))
        self.risk = Risk(held_out.margin, self.weights.right, proving * freshness, float(supposed))
        self._early: dict[frozenset[str], EarlyVotes | None] = {}

    def early(self, ballot: Ballot) -> EarlyVotes | None:
        """What the first votes tell on items that go to this one's reviewers, if enough of those have been ruled on."""
        if (seats := frozenset((*ballot.votes, *ballot.unasked))) not in self._early:
            self._early[seats] = EarlyVotes.of(seats, self._ruled, self._history, self.weights, self.risk)
        return self._early[seats]


class Lessons:
    """The rulings that still describe the reviewers. It is made again only when they change."""

    def __init__(self, history: History, max_error: float, since: int) -> None:
        self._history = history
        audits = [it for it in history.ruled if it.verdict.audit_rate and it.number >= since and it.verdict.audit]
        self.suspicion, collapse = errors_rose(((it.number, is_wrong(it)) for it in audits), max_error, ERROR_ALARM)
        self.since = since = max(since, collapse)
        self._cases = [it for it in history.ruled if it.number >= since and it.ballot.votes]
        self.count = len([it for it in self._cases if it.learnt != "history" and not it.ballot.unasked])
        """How many of them are a fair sample, and have every vote."""
        self.unchecked = sum(1 / it.verdict.audit_rate - 1 for it in audits if it.number >= since and it.ballot.votes)
        """About how many automatic decisions the audits stand for."""

    @cached_property
    def model(self) -> Model:
        cases = checkpoint(self._cases, min(MAX_LAG, (self.count - MIN_RULINGS) // 6), RULED_KEPT - MAX_LAG)
        return cached(self._history, Model, cases, lambda: Model(cases, self._history))

    def lack(self, ballot: Ballot) -> str | None:
        """Why the rulings say too little about items of this one's kind, if they do."""
        if (seen := self._categories[ballot.category]) < MIN_IN_CATEGORY:
            return f"too few rulings in this category: {seen} of the {MIN_IN_CATEGORY} needed"
        # Positions that come with an item may be new each time. If the panel's own are new, its question has changed.
        if self._with_own_positions < MIN_RULINGS and set(ballot.positions) == set(self._history.positions):
            return f"too few rulings with these positions: {self._with_own_positions} of the {MIN_RULINGS} needed"
        return None

    @cached_property
    def _categories(self) -> Counter[str]:
        return Counter(it.ballot.category for it in self._cases)

    @cached_property
    def _with_own_positions(self) -> int:
        own = set(self._history.positions)
        return len([*islice((it for it in reversed(self._cases) if set(it.ballot.positions) == own), MIN_RULINGS)])
