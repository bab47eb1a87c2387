"""Whom to believe: a Bayesian softmax regression from votes to rulings.

It starts from the plain majority: every vote has one shared weight. Reviewers, positions, categories and stated
confidence each adjust that weight, as far as the rulings show that such adjustments help. Reviewers are weighed
together, so five that err alike share the weight of one.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from .regression import Array, Regression, softmax
from .votes import Ballot, Case, History

ABSTAINED, NOT_ASKED = -1, -2
IMPOSSIBLE = -50.0
MAX_BASE_RATES, MAX_CATEGORIES = 16, 8
MAX_OWN_WEIGHTS, MAX_PAIRS = 200, 48
"""How many reviewers get terms of their own, and how many terms pair a reviewer with a position or a category."""
MAX_TRIED, NEGLIGIBLE = 24, 0.005
"""How many reviewers are tried for redundancy, and the rise in log-loss that counts as none."""
MIN_VOTES = 3
"""A newcomer among regular reviewers has no weight until this many of its votes have been ruled on."""


class Encoded(NamedTuple):
    """A ballot by slots: one for each position voted for, and a last one for all the others together."""

    names: list[str]
    width: int
    reviewers: bytes
    """For each reviewer: its slot, then its confidence."""
    slots: bytes
    """For each slot: the log of how many positions it holds, whether it is `auto`, then its share of each position."""


def encode(ballot: Ballot, history: History) -> Encoded:
    if ballot.encoded is None:
        names = list(dict.fromkeys(vote.position for vote in ballot.votes.values() if vote))
        rest = [position for position in ballot.positions if position not in names]
        reviewers: list[float] = []
        for reviewer in history.reviewers:
            if vote := ballot.votes.get(reviewer):
                reviewers += names.index(vote.position), vote.confidence
            else:
                reviewers += ABSTAINED if reviewer in ballot.votes else NOT_ASKED, 0
        common = history.positions[:MAX_BASE_RATES]
        slots: list[list[float]] = [
            [0, name in ballot.auto, *(name == position for position in common)] for name in names
        ]
        if rest:
            slots.append([np.log(len(rest)), 0, *((position in rest) / len(rest) for position in common)])
        packed = (np.array(values, float).tobytes() for values in (reviewers, slots))
        ballot.encoded = Encoded(names, len(slots), *packed)
    encoded: Encoded = ballot.encoded
    return encoded


class Table:
    """Ballots as arrays, indexed by ballot and then by reviewer or slot."""

    def __init__(self, ballots: Sequence[Ballot], history: History) -> None:
        rows = [ballot.encoded or encode(ballot, history) for ballot in ballots]
        reviewers = np.frombuffer(b"".join([row.reviewers for row in rows])).reshape(len(rows), -1, 2)
        widths = np.array([row.width for row in rows])
        filled = np.arange(widths.max()) < widths[:, None]
        slots = np.zeros((*filled.shape, 2 + len(history.positions[:MAX_BASE_RATES])))
        slots[filled] = np.frombuffer(b"".join([row.slots for row in rows])).reshape(-1, slots.shape[2])
        self.picks, self.confidence = reviewers[..., 0], reviewers[..., 1]
        self.offset = np.where(filled, slots[..., 0], IMPOSSIBLE)
        self.auto, self.shares = slots[..., 1] > 0, slots[..., 2:]
        self.voted = self.picks[:, None, :] == np.arange(filled.shape[1])[:, None]
        self.categories = [ballot.category for ballot in ballots]


def slots_of(cases: Sequence[Case]) -> Array:
    """The slot of each ruling, once the ballots are in a `Table`."""
    named = ((case.ruling, case.ballot.encoded.names) for case in cases)
    return np.array([names.index(ruling) if ruling in names else len(names) for ruling, names in named])


class Lead(NamedTuple):
    """For each ballot: the leading slot, its log-odds against all others, and whether it may be taken."""

    slot: Array
    margin: Array
    auto: Array


def lead(scores: Array, auto: Array) -> Lead:
    rows, slot = np.arange(len(scores)), scores.argmax(1)
    odds = np.exp(scores - scores[rows, slot][:, None])
    odds[rows, slot] = 0
    return Lead(slot, -np.log(odds.sum(1) + 1e-12), auto[rows, slot])


class Term(NamedTuple):
    """One kind of coefficient in the weight of a vote."""

    spread: float
    """The prior standard deviation, in log-odds. The rulings narrow or widen it."""
    own: bool
    """Whether each reviewer has its own, or all share one."""
    by: Literal["", "confidence", "position", "category"] = ""


TERMS = (
    Term(2.0, False),
    Term(0.5, True),
    Term(2.0, False, "confidence"),
    Term(1.0, True, "confidence"),
    Term(0.3, False, "position"),
    Term(0.3, True, "position"),
    Term(0.3, False, "category"),
    Term(0.3, True, "category"),
)
BASE_RATE_SPREAD = 0.7


class Weights:
    """The regression, fitted to some ruled cases."""

    def __init__(self, cases: Sequence[Case], history: History) -> None:
        self.table = table = Table([case.ballot for case in cases], history)
        cast = table.picks >= 0
        votes = cast.sum(0)
        seen = Counter(table.categories)
        common = seen.most_common(MAX_CATEGORIES) if len(seen) > 1 else []
        self.categories = {category: index for index, (category, _) in enumerate(common)}
        self.usual = table.confidence.sum(0) / np.maximum(votes, 1)
        self.lowest = np.where(cast, table.confidence, self.usual).min(0)
        self.highest = table.confidence.max(0)
        is_crowd = 2 * cast.sum(1).mean() < np.count_nonzero(votes)
        self.counted = (votes >= MIN_VOTES) | is_crowd
        own = np.argsort(-votes, kind="stable")[: min(MAX_OWN_WEIGHTS, np.count_nonzero(votes >= MIN_VOTES))]

        kinds = {"position": table.shares.shape[2], "category": len(common)}
        terms = [it for it in TERMS if not it.own or it.by not in kinds or kinds[it.by] * len(own) <= MAX_PAIRS]
        terms = [it for it in terms if it.by != "confidence" or (self.highest - self.lowest > 1e-6).any()]
        blocks = [*(self._features(table, term, own) for term in terms), table.shares]
        truth = slots_of(cases)
        target = np.eye(table.offset.shape[1])[truth]
        fit = Regression(blocks, [*(it.spread for it in terms), BASE_RATE_SPREAD], table.offset, target)

        # Index 0 is what all reviewers share, and index 1 each one's own.
        count = len(history.reviewers)
        self.terms = {by: np.zeros((2, kinds.get(by, 1), count)) for by in ("", "confidence", *kinds)}
        *fitted, self.base = fit.coefficients
        for term, values in zip(terms, fitted, strict=True):
            if term.own:
                self.terms[term.by][1][:, own] = values.reshape(kinds.get(term.by, 1), len(own))
            else:
                self.terms[term.by][0] = values[:, None] * self.counted
        self.weight = self.terms[""][1, 0] + self.terms[""][0, 0] * _share(table).mean()
        """What each reviewer's vote usually weighs."""
        self.held_out = lead(scores := fit.held_out(), table.auto)
        """What each ruled ballot would have been given, had its own ruling not been seen."""
        self.right = self.held_out.slot == truth
        self.loss = float(-np.log((softmax(scores) * target).sum(1) + 1e-12).mean())
        """The mean log-loss of those predictions."""

    def _features(self, table: Table, term: Term, own: Array) -> Array:
        voted = table.voted * self._boldness(table)[:, None, :] if term.by == "confidence" else table.voted
        votes: Array = voted[:, :, own] if term.own else (voted @ (1.0 * self.counted) * _share(table))[:, :, None]
        if term.by in ("position", "category"):
            kinds = table.shares if term.by == "position" else self._membership(table)[:, None, :]
            votes = (kinds[:, :, :, None] * votes[:, :, None, :]).reshape(*votes.shape[:2], -1)
        return votes

    def _membership(self, table: Table) -> Array:
        indexes = np.array([self.categories.get(category, -1) for category in table.categories])
        member: Array = indexes[:, None] == np.arange(len(self.categories))
        return member

    def _boldness(self, table: Table) -> Array:
        boldness: Array = np.minimum(np.maximum(table.confidence, self.lowest), self.highest) - self.usual
        return boldness

    def score(self, table: Table) -> tuple[Array, Array]:
        """The score of each slot on each ballot, and the most that its abstainers could have taken from the margin."""
        share = _share(table)[:, :, None]
        plain, slope, position, category = (share * shared + own for shared, own in self.terms.values())
        weight = plain + self._membership(table)[:, None, :] @ category
        cast = weight + slope * self._boldness(table)[:, None, :] + table.shares @ position
        scores = (table.voted * cast).sum(2) + table.shares @ self.base + table.offset
        if not (abstained := table.picks == ABSTAINED).any():
            return scores, np.zeros(len(scores))
        timid, bold = (abs(weight + position + slope * (end - self.usual)) for end in (self.lowest, self.highest))
        return scores, (np.maximum(timid, bold).max(1) * abstained).sum(1)


def redundant(cases: Sequence[Case], history: History) -> tuple[str, ...]:
    """Reviewers without all of whom the rulings are predicted as well, tried from the lightest up."""

    def without(gone: Sequence[str]) -> Weights:
        fresh = [replace(case, ballot=replace(case.ballot, encoded=None)) for case in cases]
        return Weights(fresh, replace(history, reviewers=tuple(it for it in history.reviewers if it not in gone)))

    gone: list[str] = []
    whole = without(gone)
    for at in abs(whole.weight).argsort()[:-1][:MAX_TRIED]:
        if without([*gone, history.reviewers[at]]).loss <= whole.loss * (1 + NEGLIGIBLE):
            gone.append(history.reviewers[at])
    return tuple(gone)


def _share(table: Table) -> Array:
    """How much of the shared weight each vote on a ballot has: less in a larger group, whose errors overlap."""
    share: Array = np.maximum((table.picks != NOT_ASKED).sum(1, keepdims=True), 1) ** -0.5
    return share
