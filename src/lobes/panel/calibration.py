"""From a panel's history to a bar that an item must clear, and to the share of those that a person checks."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from zlib import crc32

import numpy as np

from .drift import Agreement, errors_rose
from .early import standing
from .lessons import MIN_RULINGS, Lessons, Model, cached, checkpoint, is_wrong
from .regression import Array
from .risk import bin_of
from .votes import RECENT_KEPT, Ballot, Case, History, Verdict
from .weights import Table, lead

MIN_IN_AUTO = 10
"""Rulings on items that leant to a position that may be taken alone."""
DOUBT_TO_START = 0.25
"""The highest chance that the safest items pass `max_error`, if any is to be decided alone."""
SAFEST = 0.1
"""The share of the items that this is asked of."""
SURE_TO_WIDEN = 0.62
"""The least chance that all the items that clear the bar are within `max_error`, together."""
MANY_RULINGS, SURE_WITH_MANY = 400, 0.85
"""With many rulings the curves agree closely, though all may be a little off, and being surer costs few items."""
ITEM_RISK = 2.5
"""No item is decided alone at more than this many times `max_error`, however safe the others are."""
FIRST_AUDITS, LEAST_AUDITS = 0.2, 0.05
ERRORS_TO_NOTICE = 4
"""About how many errors it takes, with half of the items audited, before nearly all of them are."""
AGREEMENT_ALARM = 200_000
"""About how many items pass between false alarms."""
AGREEMENT_DOUBT = 600
"""From this much evidence of a change, everyone is asked, since whole ballots soon confirm or dispel it."""
MAX_LAG = 10
"""The most decisions that the bar may be behind."""


class NotYetError(Exception):
    """The history supports no automatic decision. The message says why."""

    def __init__(self, why: str, since: int) -> None:
        super().__init__(why)
        self.since = since


class Bar:
    """The lowest margin at which items like these may be decided alone."""

    def __init__(self, model: Model, bins: Array, worst: Array, max_error: float) -> None:
        """`bins` has the margin of each item that leans to an `auto` position, and `worst` the same less abstainers."""
        risk = model.risk
        errors = risk.of_sets(bins, worst)
        sure, expected = (errors <= max_error).mean(0), errors.mean(0)
        safest = sure[np.sort(worst)[int(len(worst) * (1 - SAFEST))]] if len(worst) else 0.0
        needed = np.interp(model.evidence, (0, MANY_RULINGS), (SURE_TO_WIDEN, SURE_WITH_MANY))
        fit = (sure >= needed) & (expected <= max_error) & (risk.expected <= ITEM_RISK * max_error)
        fit[: bin_of(np.zeros(1))[0] + 1] = False  # A tie, or what an abstainer could have made one.
        self.exists = bool(1 - safest <= DOUBT_TO_START and fit.any() and model.evidence >= MIN_IN_AUTO)
        self.bin = int(fit.argmax())
        self.error = float(expected[self.bin])
        self.doubt = 1 - float(safest)
        """The chance that even the safest items are wrong too often."""


class Items:
    """What recent items look like to a model. Those of a fair sample fill in while there are few."""

    def __init__(self, model: Model, recent: Sequence[Case], history: History) -> None:
        fair = [case for case in model.cases if case.learnt == "fair_sample"]
        cases = [*recent, *fair[:: 1 + len(fair) // (RECENT_KEPT - len(recent))]]
        table = Table([case.ballot for case in cases], history)
        scores, at_stake = model.weights.score(table)
        _, margin, auto = lead(scores, table.auto)
        bins, worst = bin_of(margin), bin_of(margin - at_stake)
        for at, case in enumerate(recent):
            if case.verdict.unasked and case.verdict.risk is not None:
                bins[at] = worst[at] = model.risk.bin_with(case.verdict.risk)
        self.bins, self.worst, self.count = bins[auto], worst[auto], len(cases)
        self.agreement = Agreement(table, recent, history, model.weights.weight)


@dataclass(frozen=True, slots=True)
class Assessment:
    position: str | None
    """The leader, unless that is a position for which nobody voted."""
    risk: float
    clears: bool
    clears_without_abstainers: bool
    standing: int


class Policy:
    """It depends on the history alone, so no vote on the item in hand can lower the bar or dodge an audit."""

    def __init__(self, history: History, max_error: float) -> None:
        self.history = history
        self.since = since = max([case.verdict.since for case in history.recent], default=0)
        if (max_error, since) not in history.memo:
            history.memo[max_error, since] = Lessons(history, max_error, since)
        self.lessons: Lessons = history.memo[max_error, since]
        lessons = self.lessons
        if lessons.count < MIN_RULINGS:
            past = "too little history" if lessons.count else "no history"
            past = "the reviewers have changed" if lessons.since else past
            raise NotYetError(f"{past}: {lessons.count} of the {MIN_RULINGS} rulings needed to decide alone", since)

        model = lessons.model
        self.model: Model = model
        live = [case for case in history.recent if case.number >= lessons.since and not case.learnt]
        recent = checkpoint(live, min(MAX_LAG, len(live) // 10), RECENT_KEPT - MAX_LAG)
        items = cached(history, Items, (model, recent), lambda: Items(model, recent, history))
        if (agreement := items.agreement).change >= AGREEMENT_ALARM:
            why = "the reviewers no longer agree as they did, so earlier rulings are set aside"
            raise NotYetError(why, recent[agreement.row].number + 1)
        self.may_have_changed = agreement.change >= AGREEMENT_DOUBT

        self.bar = bar = cached(
            history, Bar, (items, max_error), lambda: Bar(model, items.bins, items.worst, max_error)
        )
        if not bar.exists:
            why = f"{lessons.count} rulings do not show that errors would stay within {max_error * 100:g}%"
            if lowest := cached(history, lowest_bound, model, lambda: lowest_bound(model, items)):
                why += f"; a max_error of {max(lowest, round(max_error + 0.01, 2)):g} could be met"
            raise NotYetError(why, since)
        # Volunteered corrections count here, against all that nobody corrected, where they can only add audits.
        taken = (it for it in live if it.verdict.position and (it.ruling or it.verdict.automatic))
        overturned, _ = errors_rose(((case.number, is_wrong(case)) for case in taken), max_error)
        self.audit_rate = audit_rate(bar, agreement, max_error, lessons.unchecked, lessons.suspicion, overturned)
        self.audit_rate_after = partial(audit_rate, bar, agreement, max_error)
        """What it will be after so many automatic decisions, if nothing goes wrong."""

    def assess(self, ballot: Ballot) -> Assessment | None:
        """`None` if some reviewers were not asked, and the rulings do not tell what the others are worth alone."""
        table, stage = Table([ballot], self.history), None
        if ballot.unasked:
            if not ballot.votes or not (early := self.model.early(ballot)):
                return None
            stage = early.stage(ballot.votes)
        scores, at_stake = (stage or self.model.weights).score(table)
        (slot,), margin, auto = lead(scores, table.auto)
        bins = bin_of(np.append(margin, margin - at_stake))
        actual, worst = (stage.equivalent[bins] if stage else bins).tolist()
        position, risk, bar = [*ballot.encoded.names, None][slot], float(self.model.risk.expected[actual]), self.bar
        return Assessment(position, risk, worst >= bar.bin, actual >= bar.bin, standing(margin - at_stake, auto)[0])

    def next_to_ask(self, ballot: Ballot, prices: Mapping[str, float]) -> list[str]:
        early = self.model.early(ballot)
        if not early or not ballot.auto or self.may_have_changed or self.lessons.lack(ballot):
            return list(ballot.unasked)
        plan = early.plan(ballot.votes, prices, self.bar.bin)
        if plan.settles and (found := self.assess(ballot)) and plan.stops[found.standing]:
            is_taken = found.clears and found.position in ballot.auto
            if is_taken or crc32(ballot.id.encode()) / 2**32 >= early.completed:
                return []
        return plan.wave


def audit_rate(
    bar: Bar, agreement: Agreement, max_error: float, unchecked: float, suspicion: float = 0, overturned: float = 0
) -> float:
    """The share to check of what clears the bar. `suspicion` and `overturned` are log-odds that errors have risen."""
    rate = max(LEAST_AUDITS, FIRST_AUDITS / (1 + unchecked / 10), bar.doubt)
    if agreement.witnessed:
        suspicion -= 2  # Wrong audits are to be expected near the bound, and a collapse would show in the votes too.
    else:
        # Only audits could show a collapse: take enough that the errors spared so far cover those until it does.
        spared = unchecked * (max_error - bar.error)
        rate = max(rate, min(0.5, ERRORS_TO_NOTICE / (ERRORS_TO_NOTICE + spared)))
    return min(1.0, rate * max(math.exp(min(max(suspicion, overturned), 10)), agreement.change / RECENT_KEPT / 3))


def lowest_bound(model: Model, items: Items) -> float | None:
    """The lowest `max_error`, in hundredths, at which some of these items could be decided alone."""
    at = bisect_left(range(1, 51), True, key=lambda percent: Bar(model, items.bins, items.worst, percent / 100).exists)
    return (at + 1) / 100 if at < 50 else None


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
