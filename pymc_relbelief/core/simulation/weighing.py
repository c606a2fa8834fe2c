"""What the estimators share: weighted posterior draws for many data sets, and their errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.simulation.conditioning import Condition, contains

MIN_EFFECTIVE_DRAWS = 16
GROUPS = 8


@dataclass(frozen=True)
class Weights:
    """Importance weights, one row a data set. Columns form `groups` independent runs."""

    log: Array
    groups: int

    @cached_property
    def _scaled(self) -> tuple[Array, Array]:
        top = np.maximum(self.log.max(axis=1), -1e300)
        scaled = np.exp(self.log - top[:, None])
        mean = scaled.mean(axis=1)
        scaled /= np.maximum(mean, 1e-300)[:, None]
        return top + np.log(mean), scaled

    @property
    def log_mean(self) -> Array:
        """The log of each row's mean."""
        return self._scaled[0]

    @property
    def relative(self) -> Array:
        """The weights over their mean."""
        return self._scaled[1]

    @cached_property
    def effective(self) -> Array:
        """The number of equal weights that each row is worth."""
        squares = np.einsum("ij,ij->i", self.relative, self.relative)
        return np.where(squares > 0, self.log.shape[1] ** 2 / squares, 0.0)

    def error(self, influence: Array) -> Array:
        """Return the standard error of each row's mean."""
        means = influence
        if self.groups < influence.shape[1]:
            means = influence.reshape(len(influence), self.groups, -1).mean(axis=2)
        squares = np.einsum("ij,ij->i", means, means) / self.groups - means.mean(axis=1) ** 2
        return np.asarray(np.sqrt(np.maximum(squares, 0) / (self.groups - 1)))


@dataclass(frozen=True)
class Posteriors:
    """Weighted draws from many posteriors. What is costly is computed on demand."""

    weights: Weights
    effective: Array  # 0 where the method has failed for good
    sound: Array  # False where the draws are known to miss some of the mass
    values: Callable[[], Array]
    log_likelihood: Callable[[], Array]
    log_marginal: Callable[[], tuple[Array, Array]]  # with any error beyond that of the weights

    @property
    def trusted(self) -> Array:
        """Whether means under these weights can be believed."""
        return np.asarray(self.sound & (self.effective >= MIN_EFFECTIVE_DRAWS))


@dataclass(frozen=True)
class Numerators:
    """Terms whose mean, over the mean posterior weight, is the relative belief ratio."""

    log: Array
    mcse: Array  # of what all the terms of a row share
    unseen: Array  # the ratio that so many draws could have missed altogether
    repeats: Array | int = 1  # how often each term stands in a row


@dataclass(frozen=True)
class Targets:
    """The hypothesis that each data set is asked about."""

    conditions: Sequence[Condition]
    index: Array

    def __getitem__(self, rows: Array | slice) -> Targets:
        return Targets(self.conditions, self.index[rows])

    def each(self, attribute: Callable[[Condition], float]) -> Array:
        """Return one attribute for each data set."""
        return np.array([attribute(condition) for condition in self.conditions])[self.index]


class Estimator(Protocol):
    """A way to the posteriors of a batch of data sets."""

    efforts: tuple[int, ...]  # numbers of draws, tried in turn; the last is only for ties
    precision: float  # an error, in spreads of the statistic, that more draws need not reduce
    own_points: bool  # whether each data set has draws of its own, which adapt to it

    def posteriors(self, rows: Array, count: int) -> Posteriors:
        """Draw `count` weighted points for each of the data sets."""

    def numerators(self, rows: Array, posteriors: Posteriors, targets: Targets) -> Numerators:
        """Return the terms of the relative belief ratio of each data set's target."""


def count_inside(posteriors: Posteriors, targets: Targets) -> Numerators:
    """Return the terms for hypotheses with prior mass: the weights of the draws inside."""
    low = targets.each(lambda condition: condition.hypothesis.low)[:, None]
    high = targets.each(lambda condition: condition.hypothesis.high)[:, None]
    log_prior = targets.each(lambda condition: condition.log_prior)
    inside = contains(low, high, posteriors.values())
    return Numerators(
        np.where(inside, posteriors.weights.log - log_prior[:, None], -np.inf),
        targets.each(lambda condition: condition.mcse),
        5 * np.exp(-log_prior) / posteriors.effective,
    )


def either(where: Array, first: Numerators, second: Numerators) -> Numerators:
    """Take each data set's terms from `first` where marked, and else from `second`."""
    return Numerators(
        np.where(where[:, None], first.log, second.log),
        np.where(where, first.mcse, second.mcse),
        np.where(where, first.unseen, second.unseen),
        np.where(where, first.repeats, second.repeats),
    )
