"""Sample each data set's posterior, and read the quantity's density off paths through the draws."""

import numpy as np
from scipy import stats

from pymc_relbelief.core.bridge import log_normalizer
from pymc_relbelief.core.laws import Array, Density, Draws, ScalarLaw
from pymc_relbelief.core.paths import Paths, regression_lines
from pymc_relbelief.core.simulation.chains import CHAINS, Chains
from pymc_relbelief.core.simulation.conditioning import Scale, cross, other_paths, path_spread
from pymc_relbelief.core.simulation.experiment import DataSets
from pymc_relbelief.core.simulation.weighing import (
    GROUPS,
    Numerators,
    Posteriors,
    Targets,
    Weights,
    count_inside,
    either,
)

REFIT_EVALUATIONS = 30_000  # of the joint density, for a typical data set
MAX_DIVERGENT_SHARE = 0.03
THINNING = 4  # draws for each path
TRIAL_DATA_SETS = 12
FAR = 3.0  # nats below the threshold at which a rough numerator decides
UNREACHED = -1e4
BRIDGE_EFFORT = 0.02


class Refits:
    """The costliest estimator: MCMC for every data set, all of them in one batch."""

    efforts: tuple[int, ...] = (192, 768, 1536)
    precision = 0.2
    own_points = True

    def __init__(
        self, datasets: DataSets, prior: Array, scale: Scale, rng: np.random.Generator
    ) -> None:
        self._datasets, self._scale, self._rng = datasets, scale, rng
        self._chains = Chains(datasets, prior, rng)
        self._drawn = np.zeros(len(datasets))

    def posteriors(self, rows: Array, count: int) -> Posteriors:
        """Continue the chains for `count` more draws."""
        datasets = self._datasets
        self._points = points = self._chains.draw(rows, count // CHAINS).reshape(
            len(rows), count, -1
        )
        self._drawn[rows] += count
        flat, owners = points.reshape(len(rows) * count, -1), np.repeat(rows, count)
        weights = Weights(np.zeros((len(rows), count)), GROUPS)
        self._values = values = datasets.experiment.quantity(flat).reshape(-1, count)
        log_likelihood = datasets.log_likelihood(owners, flat).reshape(-1, count)
        # Chains that disagree or move slowly leave their halves far apart.
        sizes = [
            rank.var(axis=1) / weights.error(rank) ** 2
            for rank in map(_ranks, (values, log_likelihood))
        ]
        return Posteriors(
            weights,
            np.nan_to_num(np.fmin(np.fmin(*sizes), count), nan=count),
            self._chains.divergences[rows] <= MAX_DIVERGENT_SHARE * self._drawn[rows],
            lambda: values,
            lambda: log_likelihood,
            lambda: self._bridge(rows, points),
        )

    def numerators(self, rows: Array, posteriors: Posteriors, targets: Targets) -> Numerators:
        """Return the posterior density of the level on each path, over its prior density."""
        inside = count_inside(posteriors, targets)
        levels = targets.each(lambda condition: condition.level)
        wanted = targets.each(lambda condition: condition.hypothesis.low)
        on_level, at_bound = ~np.isnan(levels), self._scale.at_bound(wanted)
        log = np.full(inside.log.shape, -np.inf)
        for group in (on_level & at_bound, on_level & ~at_bound):
            if group.any():
                densities = self._densities(rows, np.flatnonzero(group), wanted, levels)
                log[group] = np.repeat(densities, THINNING, axis=1)
        log -= targets.each(lambda condition: condition.log_prior)[:, None]
        log_ratio = Weights(log, GROUPS).log_mean
        # A path cannot reach a bound that other coordinates must move with, as in a funnel.
        unseen = np.where(at_bound & (log_ratio < UNREACHED), np.inf, np.exp(log_ratio + FAR))
        mcse = targets.each(lambda condition: condition.mcse)
        return either(on_level, Numerators(log, mcse, unseen, THINNING), inside)

    def _densities(self, rows: Array, group: Array, wanted: Array, levels: Array) -> Array:
        """Treat the posteriors as one law, whose last coordinate names the data set."""
        experiment, support = self._datasets.experiment, self._scale.support
        count, paths = self._points.shape[1], self._points.shape[1] // THINNING
        owners = np.repeat(rows[group], count)[:, None]
        points = np.hstack([self._points[group].reshape(len(owners), -1), owners])

        def quantity_gradient(points: Array) -> tuple[Array, Array]:
            value, gradient = experiment.quantity_gradient(points[:, :-1])
            return value, np.pad(gradient, ((0, 0), (0, 1)))

        def law_of(part: slice) -> ScalarLaw:
            return ScalarLaw(
                self._density(None),
                Draws(points[part], CHAINS),
                lambda points: experiment.quantity(points[:, :-1]),
                quantity_gradient,
                values[part],
            )

        values = self._values[group].ravel()
        law = law_of(slice(None))
        each = [law_of(slice(start, start + count)) for start in range(0, len(points), count)]
        rows = np.arange(count)
        steps = np.concatenate(
            [regression_lines(one).steps(rows, one.draws.points) for one in each]
        )
        families = [Paths(lambda draws, _: steps[draws])]
        families += other_paths(law, self._scale, wanted[group], self._rng)

        def table(family: Paths, data_sets: int, stride: int) -> Array:
            draws = np.arange(0, data_sets * count, stride)
            evaluate, offsets = family.through(law, draws, support), levels[group][draws // count]

            def from_target(path: Array, positions: Array) -> tuple[Array, Array]:
                log_density, level = evaluate(path, positions)
                return log_density, level - offsets[path]

            crossings = cross(from_target, len(draws), np.zeros(1))
            return crossings.by_path(len(draws), 1).reshape(data_sets, -1)

        trial = min(TRIAL_DATA_SETS, len(group))
        spreads = [path_spread(table(family, trial, count // 24)).mean() for family in families]
        return table(families[int(np.argmin(spreads))], len(group), count // paths)

    def _density(self, row: int | None) -> Density:
        """Return one data set's posterior, or with None, that of the last coordinate's."""
        datasets, continuous = self._datasets, self._datasets.experiment.continuous

        def pairs(points: Array) -> tuple[Array, Array]:
            if row is None:
                return points[:, -1].astype(int), points[:, :-1]
            return np.full(len(points), row), points

        return Density(
            lambda points: datasets.log_joint(*pairs(points)),
            lambda points: datasets.log_joint_and_gradient(*pairs(points)),
            np.append(continuous, False) if row is None else continuous,
            datasets.experiment.cost,
        )

    def _bridge(self, rows: Array, points: Array) -> tuple[Array, Array]:
        masses = [
            log_normalizer(self._density(row), Draws(drawn, CHAINS), self._rng, BRIDGE_EFFORT)
            for row, drawn in zip(rows, points, strict=True)
        ]
        logs, errors = np.array(
            [(mass.log if mass.trusted else np.nan, mass.mcse) for mass in masses]
        ).T
        return logs - self._datasets.experiment.log_prior_mass, errors


def _ranks(values: Array) -> Array:
    return np.asarray(stats.rankdata(values, axis=1))
