"""Softmax regression with normal priors whose widths are learnt from the data."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

PRIOR_COEFFICIENTS = 2
"""A block's given spread counts for as much as this many well-measured coefficients."""
SPREAD_UPDATES = range(1, 5)
"""The Newton steps after which the spreads are estimated again."""


def softmax(scores: Array) -> Array:
    odds = np.exp(scores - scores.max(1, keepdims=True))
    chances: Array = odds / odds.sum(1, keepdims=True)
    return chances


class Regression:
    """The most probable coefficients, by Newton's method.

    Each block of features is indexed by case, slot and feature, and has one prior standard deviation, which MacKay's
    rule narrows if the block explains nothing. `target` has each slot's chance of being right, times the case's weight.
    """

    def __init__(self, blocks: Sequence[Array], spreads: Sequence[float], offset: Array, target: Array) -> None:
        sizes = [block.shape[2] for block in blocks]
        self._x = x = np.concatenate(blocks, axis=2, dtype=float)
        self._target = target
        group, given = np.repeat(np.arange(len(sizes)), sizes), np.square(spreads)
        possible = np.flatnonzero(offset > offset.min() if offset.min() < 0 else offset >= 0)  # Skips the padding.
        flat, weight = x.reshape(offset.size, -1)[possible], target.sum(1, keepdims=True)

        def evaluate(theta: Array) -> tuple[float, Array, Array]:
            scores = offset.astype(float)
            scores.ravel()[possible] += flat @ theta
            chance = softmax(scores)
            return -float((np.log(chance + 1e-300) * target).sum()), scores, chance

        theta, precision = np.zeros(len(group)), 1 / given[group]
        misfit, self.scores, self._chance = evaluate(theta)
        for round in range(30):
            chance = self._chance
            mean = (chance[:, None, :] @ x)[:, 0] * np.sqrt(weight)
            scaled = flat * np.sqrt(chance * weight).ravel()[possible, None]
            curvature = scaled.T @ scaled - mean.T @ mean
            gradient = (chance * weight - target).ravel()[possible] @ flat
            self._covariance = np.linalg.inv(curvature + np.diag(precision))
            if round in SPREAD_UPDATES:
                ahead = theta - self._covariance @ (gradient + precision * theta)
                measured = np.bincount(group, 1 - precision * self._covariance.diagonal(), len(sizes))
                squares = np.bincount(group, ahead**2, len(sizes))
                precision = ((measured + PRIOR_COEFFICIENTS) / (squares + PRIOR_COEFFICIENTS * given))[group]
                self._covariance = np.linalg.inv(curvature + np.diag(precision))
            gradient += precision * theta
            step = self._covariance @ gradient
            if round and gradient @ step < 0.01:
                break
            loss = misfit + precision @ theta**2 / 2
            while (trial := evaluate(theta - step))[0] + precision @ (theta - step) ** 2 / 2 > loss + 1e-9:
                step /= 2
            theta, (misfit, self.scores, self._chance) = theta - step, trial
        self.coefficients = np.split(theta, np.cumsum(sizes)[:-1])

    def held_out(self) -> Array:
        """Each case's scores with that case left out: one Newton step away from it (Rad and Maleki), not a new fit."""
        x, chance = self._x, self._chance
        leverage = (x.reshape(chance.size, -1) @ self._covariance).reshape(x.shape) @ x.transpose(0, 2, 1)
        identity = np.eye(chance.shape[1])
        variance = chance[:, :, None] * (identity - chance[:, None, :])
        shift = leverage @ np.linalg.solve(identity - variance @ leverage, (chance - self._target)[:, :, None])
        scores: Array = self.scores + shift[:, :, 0]
        return scores
