"""Whom to believe: a Bayesian softmax regression from votes to rulings.

Reviewers are weighed together, so five that err alike share the weight of one. Each has a weight, a slope on its own
confidence and an adjustment for each common category; each of the panel's positions has a base rate.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .votes import Ballot, Case, History

Array: TypeAlias = NDArray[Any]

ABSTAINED, NOT_ASKED = -1, -2
IMPOSSIBLE = -50.0
MAX_CATEGORIES, MAX_ADJUSTMENTS = 8, 128
MAX_BASE_RATES = 16
# Prior standard deviations, in log-odds.
WEIGHT_SD, CONFIDENCE_SD, CATEGORY_SD, BASE_RATE_SD = 0.5, 2.0, 0.3, 0.5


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


class Lead(NamedTuple):
    """For each ballot: the leading slot, its log-odds against all others, and whether it may be taken."""

    slot: Array
    margin: Array
    auto: Array


def lead(scores: Array, table: Table) -> Lead:
    rows, slot = np.arange(len(scores)), scores.argmax(1)
    odds = np.exp(scores - scores[rows, slot][:, None])
    odds[rows, slot] = 0
    return Lead(slot, -np.log(odds.sum(1) + 1e-12), table.auto[rows, slot])


class Weights:
    def __init__(self, cases: Sequence[Case], history: History) -> None:
        table = Table([case.ballot for case in cases], history)
        cast = table.picks >= 0
        self.seen = Counter(table.categories)
        room = min(MAX_CATEGORIES, MAX_ADJUSTMENTS // len(history.reviewers))
        common = self.seen.most_common(room) if len(self.seen) > 1 else []
        self.categories = {category: index for index, (category, _) in enumerate(common)}
        self.usual = table.confidence.sum(0) / np.maximum(cast.sum(0), 1)
        self.lowest = np.where(cast, table.confidence, self.usual).min(0)
        self.highest = table.confidence.max(0)

        voted, count = table.voted, len(history.reviewers)
        by_category = voted[:, :, None, :] * self._membership(table)[:, None, :, None]
        by_confidence = voted * self._boldness(table)[:, None, :]
        blocks = (voted, by_confidence, by_category.reshape(*voted.shape[:2], -1), table.shares)
        spread = np.repeat((WEIGHT_SD, CONFIDENCE_SD, CATEGORY_SD, BASE_RATE_SD), [block.shape[2] for block in blocks])
        named = ((case.ruling, case.ballot.encoded.names) for case in cases)
        truth = np.array([names.index(ruling) if ruling in names else len(names) for ruling, names in named])
        fitted, held_out = _regress(np.concatenate(blocks, axis=2), table.offset, truth, spread)

        self.weight, self.slope, adjustment, self.base = np.split(
            fitted, np.cumsum([count, count, count * len(common)])
        )
        self.adjustment = adjustment.reshape(len(common), count)
        self.held_out = lead(held_out, table)
        """What each ruled ballot would have been given, had its own ruling not been seen."""
        self.right = self.held_out.slot == truth

    def _membership(self, table: Table) -> Array:
        indexes = np.array([self.categories.get(category, -1) for category in table.categories])
        member: Array = indexes[:, None] == np.arange(len(self.categories))
        return member

    def _boldness(self, table: Table) -> Array:
        boldness: Array = table.confidence.clip(self.lowest, self.highest) - self.usual
        return boldness

    def score(self, table: Table) -> tuple[Lead, Array]:
        """The lead on each ballot, and the most that its abstainers could have taken from the margin."""
        weight = self.weight + self._membership(table) @ self.adjustment
        cast = weight + self.slope * self._boldness(table)
        scores = np.einsum("nsr,nr->ns", table.voted, cast) + table.shares @ self.base + table.offset
        timid, bold = (abs(weight + self.slope * (end - self.usual)) for end in (self.lowest, self.highest))
        return lead(scores, table), (np.maximum(timid, bold) * (table.picks == ABSTAINED)).sum(1)


def _regress(features: Array, offset: Array, truth: Array, spread: Array) -> tuple[Array, Array]:
    """The most probable coefficients, by Newton's method, and each case's scores with that case left out."""
    used = np.ptp(features, axis=1).any(0)
    x, precision = features[:, :, used], spread[used] ** -2.0
    flat, target = x.reshape(offset.size, len(precision)), np.eye(offset.shape[1])[truth]

    def evaluate(theta: Array) -> tuple[float, Array, Array]:
        scores = (flat @ theta).reshape(offset.shape) + offset
        logs = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
        return precision @ theta**2 / 2 - (logs * target).sum(), scores, np.exp(logs)

    theta = np.zeros(len(precision))
    loss, scores, chance = evaluate(theta)
    for _ in range(30):
        mean = np.einsum("ns,nsd->nd", chance, x)
        curvature = (flat.T * chance.ravel()) @ flat - mean.T @ mean + np.diag(precision)
        gradient = (chance - target).ravel() @ flat + precision * theta
        step = np.linalg.solve(curvature, gradient)
        if gradient @ step < 1e-3:
            break
        while (trial := evaluate(theta - step))[0] > loss + 1e-9:
            step /= 2
        theta, (loss, scores, chance) = theta - step, trial

    # One Newton step away from each case (Rad and Maleki's approximate leave-one-out), in place of a fit for each.
    leverage = (flat @ np.linalg.inv(curvature)).reshape(x.shape) @ x.transpose(0, 2, 1)
    identity = np.eye(offset.shape[1])
    variance = chance[:, :, None] * (identity - chance[:, None, :])
    shift = leverage @ np.linalg.solve(identity - variance @ leverage, (chance - target)[:, :, None])
    fitted = np.zeros(len(used))
    fitted[used] = theta
    return fitted, scores + shift[:, :, 0]
