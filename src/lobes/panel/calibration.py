"""From a panel's history to a bar that an item must clear, and to the share of those that a person checks."""

import math
from dataclasses import dataclass

import numpy as np

from .drift import Agreement, errors_rose
from .risk import Risk, bin_of
from .votes import RECENT_KEPT, Ballot, Case, History, Verdict
from .weights import Table, Weights

MIN_RULINGS = 20
MIN_IN_CATEGORY = 3
MIN_IN_AUTO = 10
"""Rulings on items that leant to a position that may be taken alone."""
HALF_LIFE = 300
"""In rulings."""
SURE_TO_START = 0.8
"""The least probability that the safest quarter of items is within `max_error`, before any is decided alone."""
SURE_TO_WIDEN = 0.65
"""The same for all the items that clear the bar, together."""
ITEM_RISK = 2.5
"""No item is decided alone at more than this many times `max_error`, however safe the others are."""
FIRST_AUDITS, LEAST_AUDITS = 0.2, 0.05
ERRORS_TO_NOTICE = 2
"""About how many wrong audits it takes before nearly everything is audited."""
ERROR_ALARM = 5.0
"""In log-odds: five wrong audits close together, at the default `max_error`."""
AGREEMENT_ALARM = 20_000
"""About how many items pass between false alarms."""


class NotYetError(Exception):
    """The history supports no automatic decision. The message says why."""

    def __init__(self, why: str, since: int) -> None:
        super().__init__(why)
        self.since = since


class Lessons:
    """What the rulings teach. It is made again only when they change."""

    def __init__(self, history: History, max_error: float, since: int) -> None:
        cases = [case for case in history.ruled if case.number >= since]
        audits = ((case.number, _wrong(case)) for case in cases if case.verdict.audit)
        self.suspicion, collapse = errors_rose(audits, max_error, ERROR_ALARM)
        self.since = max(since, collapse)
        cases = [case for case in cases if case.number >= collapse and any(case.ballot.votes.values())]
        self.count = len(cases)
        self.unchecked = sum(1 / case.verdict.audit_rate - 1 for case in cases if case.verdict.audit)
        """About how many automatic decisions the audits stand for."""
        if self.count >= MIN_RULINGS:
            self.weights = Weights(cases, history)
            held_out = self.weights.held_out
            freshness = 0.5 ** (np.arange(self.count)[::-1] / HALF_LIFE)
            self.risk = Risk(held_out.margin, self.weights.right, held_out.auto * freshness)


def _wrong(case: Case) -> bool:
    return case.ruling not in (None, case.verdict.position)


@dataclass(frozen=True, slots=True)
class Assessment:
    position: str | None
    """The leader, unless that is a position for which nobody voted."""
    risk: float
    clears: bool
    clears_without_abstainers: bool


class Policy:
    """It depends on the history alone, so no vote on the item in hand can lower the bar or dodge an audit."""

    def __init__(self, history: History, max_error: float) -> None:
        self.history = history
        self.since = since = max((case.verdict.since for case in history.recent), default=0)
        if (max_error, since) not in history.memo:
            history.memo[max_error, since] = Lessons(history, max_error, since)
        self.lessons: Lessons = history.memo[max_error, since]
        lessons, recent = self.lessons, [case for case in history.recent if case.number >= self.lessons.since]
        if lessons.count < MIN_RULINGS or not recent:
            past = "too little history" if lessons.count else "no history"
            past = "the reviewers have changed" if lessons.since else past
            raise NotYetError(f"{past}: {lessons.count} of the {MIN_RULINGS} rulings needed to decide alone", since)

        table = Table([case.ballot for case in recent], history)
        agreement = Agreement(table.picks, int(abs(lessons.weights.weight).argmax()))
        if agreement.change >= AGREEMENT_ALARM:
            why = "the reviewers no longer agree as they did, so earlier rulings are set aside"
            raise NotYetError(why, recent[agreement.row].number + 1)

        self.bar, error, doubt = self._bar(table, max_error)
        rate = max(LEAST_AUDITS, FIRST_AUDITS / (1 + lessons.unchecked / 10), 1.5 * doubt)
        if not agreement.witnessed:
            # Only audits could show a collapse: take enough that the errors spared so far cover those until it does.
            spared = lessons.unchecked * (max_error - error)
            rate = max(rate, min(0.5, ERRORS_TO_NOTICE / (ERRORS_TO_NOTICE + spared)))
        # Volunteered corrections count here, against all that nobody corrected, where they can only add audits.
        taken = (case for case in recent if case.verdict.automatic or (case.verdict.audit and case.ruling))
        overturned, _ = errors_rose(((case.number, _wrong(case)) for case in taken), max_error)
        suspicion = max(math.exp(min(max(lessons.suspicion, overturned), 10)), agreement.change / RECENT_KEPT)
        self.audit_rate = float(min(1.0, rate * suspicion))

    def _bar(self, recent: Table, max_error: float) -> tuple[int, float, float]:
        """The lowest bar that will do, the error expected above it, and the chance that even the safest items fail."""
        weights, risk = self.lessons.weights, self.lessons.risk
        lead, at_stake = weights.score(recent)
        bins, worst = bin_of(lead.margin[lead.auto]), bin_of((lead.margin - at_stake)[lead.auto])
        errors = risk.of_sets(bins, worst)
        sure, expected = (errors <= max_error).mean(0), errors.mean(0)
        safest = sure[np.sort(worst)[len(worst) * 3 // 4]] if len(worst) else 0.0
        fit = (sure >= SURE_TO_WIDEN) & (expected <= max_error) & (risk.expected <= ITEM_RISK * max_error)
        fit[: bin_of(np.zeros(1))[0] + 1] = False  # A tie, or what an abstainer could have made one.
        if safest < SURE_TO_START or not fit.any() or weights.held_out.auto.sum() < MIN_IN_AUTO:
            why = f"{self.lessons.count} rulings do not show that errors would stay within {max_error * 100:g}%"
            raise NotYetError(why, self.since)
        bar = int(fit.argmax())
        return bar, expected[bar], 1 - safest

    def assess(self, ballot: Ballot) -> Assessment:
        (slot, margin, _), at_stake = self.lessons.weights.score(Table([ballot], self.history))
        actual, worst = bin_of(margin)[0], bin_of(margin - at_stake)[0]
        position = [*ballot.encoded.names, None][slot[0]]
        return Assessment(position, float(self.lessons.risk.expected[actual]), worst >= self.bar, actual >= self.bar)


def policy_for(history: History, max_error: float) -> Policy | Verdict:
    """The policy, or the verdict that every item gets while there is none."""
    recent, found = history.memo.get(max_error, (None, None))
    if recent is not history.recent:
        try:
            found = Policy(history, max_error)
        except NotYetError as reason:
            found = Verdict(None, str(reason), since=reason.since)
        history.memo[max_error] = history.recent, found
    policy: Policy | Verdict = found
    return policy
