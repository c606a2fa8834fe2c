"""One independent repeat of a study: its own prior draws, data sets and estimates.

Everything random is drawn afresh, so the spread between replicates holds every source of error.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import interpolate, special

from pymc_relbelief.core.belief import Hypothesis
from pymc_relbelief.core.laws import Array, robust_scale
from pymc_relbelief.core.simulation import statistics
from pymc_relbelief.core.simulation.charts import Slider
from pymc_relbelief.core.simulation.conditioning import condition
from pymc_relbelief.core.simulation.experiment import DataSets, Experiment, Meter, pick, simulate
from pymc_relbelief.core.simulation.ladder import Cases, read
from pymc_relbelief.core.simulation.laplace import Laplace
from pymc_relbelief.core.simulation.refit import Refits
from pymc_relbelief.core.simulation.shared import SharedDraws
from pymc_relbelief.core.simulation.statistics import PriorTable, Readings
from pymc_relbelief.core.simulation.study import METHODS, NODES, Query, Study
from pymc_relbelief.core.simulation.tally import Fate, Outcomes
from pymc_relbelief.core.simulation.weighing import Estimator, Posteriors, Targets

PRIOR_DRAWS = 2**14
PRIOR_DRAWS_FOR_MASSES = 2**16
PATHS = 1024
PROBES = 24
NEGLIGIBLE_SHARE = 0.003  # of a query's data sets, for which a costlier method is not started
ANYWHERE = Hypothesis(-np.inf, np.inf)


def run_replicate(
    experiment: Experiment, study: Study, sizes: Sequence[int], seed: np.random.SeedSequence
) -> Outcomes:
    """Simulate `sizes[i]` data sets for the i-th query and read their statistics."""
    experiment = replace(experiment, log_prior_mass=study.log_prior_mass)
    with np.errstate(all="ignore"):
        return _Replicate(experiment, study, np.random.default_rng(seed)).run(sizes)


class _Replicate:
    def __init__(self, experiment: Experiment, study: Study, rng: np.random.Generator) -> None:
        self.experiment, self.study, self.rng, self.meter = experiment, study, rng, Meter()
        interval = study.hypothesis is not None and not study.hypothesis.is_point
        masses = interval or len(study.scale.atoms) > 1
        self.law = experiment.marginal(PRIOR_DRAWS_FOR_MASSES if masses else PRIOR_DRAWS, rng)
        strata = (np.arange(NODES) + rng.random(NODES)) / NODES
        self.nodes = np.quantile(self.law.values, strata, method="inverted_cdf").tolist()
        self.table = self._tabulate_prior() if study.statistic == "quantity_divergence" else None

    def run(self, sizes: Sequence[int]) -> Outcomes:
        study, rng = self.study, self.rng
        query = np.repeat(np.arange(len(sizes)), sizes)
        turn = rng.permutation(NODES)
        cell = np.concatenate([np.resize(turn, size) for size in sizes])
        pairs, pair = np.unique(np.stack([query, cell]), axis=1, return_inverse=True)
        sources = [self._source(study.queries[q], self.nodes[c]) for q, c in pairs.T]
        subjects = [self._subject(study.queries[q], self.nodes[c]) for q, c in pairs.T]
        asked = [study.hypothesis or ANYWHERE, *subjects, *filter(None, sources)]
        paths = PATHS if study.methods[0] == "laplace" else 4 * PATHS
        found = condition(self.law, study.scale, asked, paths, rng)
        order = {hypothesis: index for index, hypothesis in enumerate(dict.fromkeys(asked))}
        conditions = [found[hypothesis] for hypothesis in order]
        source = np.array([-1 if each is None else order[each] for each in sources])[pair]
        targets = Targets(conditions, np.array([order[each] for each in subjects])[pair])

        fate = np.full(len(query), Fate.UNRESOLVED)
        usable = np.array([each.usable for each in conditions])
        empty = np.array([not len(each.weights) and not each.has_mass for each in conditions])
        fate[~(usable[source] & usable[targets.index])] = Fate.RARE
        fate[(source < 0) | empty[source]] = Fate.IMPOSSIBLE
        outcomes = Outcomes.blank(query, cell, fate)
        rows = np.flatnonzero(fate == Fate.UNRESOLVED)
        if len(rows):
            drawn = np.empty((len(rows), self.law.draws.points.shape[1]))
            for index in np.unique(source[rows]):
                mine = source[rows] == index
                drawn[mine] = conditions[index].draw(mine.sum(), rng)
            origins = self.experiment.complete(drawn, rng)
            datasets, succeeded = simulate(self.experiment, origins, rng, self.meter)
            fate[rows[~succeeded]] = Fate.FAILED
            if succeeded.any():
                rows = rows[succeeded]
                self._weigh(datasets[succeeded], targets[rows], rows, outcomes)
        outcomes.work = self.meter.work
        return outcomes

    def _source(self, query: Query, node: float) -> Hypothesis | None:
        if query.source is None or isinstance(query.source, Hypothesis):
            return query.source or ANYWHERE
        value: float | None = node
        if query.source:
            # Where one side has no alternative, the larger of the two sides is the other one.
            sides = (self.study.scale.shifted(node, sign * query.source) for sign in (1, -1))
            value = next((side for side in sides if side is not None), None)
        return None if value is None else Hypothesis(value, value)

    def _subject(self, query: Query, node: float) -> Hypothesis:
        return Hypothesis(node, node) if query.about_node else self.study.hypothesis or ANYWHERE

    def _weigh(self, datasets: DataSets, targets: Targets, rows: Array, outcomes: Outcomes) -> None:
        """Fill in the outcomes of the simulated data sets, reading equivalent ones once."""
        study, query = self.study, outcomes.query[rows]
        at_observed = np.array([each.at_observed for each in study.queries])[query]
        marks = self._fingerprints(datasets)
        keys = np.stack([marks, targets.index, at_observed])
        _, first, copies, counts = np.unique(
            keys, axis=1, return_index=True, return_inverse=True, return_counts=True
        )
        threshold, threshold_mcse, same = 0.0, 0.0, np.zeros(len(rows), bool)
        if study.observed is not None and at_observed.any():
            start = study.observed.points[[self.rng.integers(len(study.observed.points))]]
            real = DataSets(self.experiment, study.observed.data[None], start, self.meter)
            subject = Targets(targets.conditions, np.zeros(1, int))
            case = Cases(real, subject, np.array([np.nan]), np.array([True]))
            reading, _ = self._climb(case, np.zeros(1, int), np.zeros(1, int), np.ones(1))
            threshold = reading.value[0] if reading.trusted[0] else np.nan
            outcomes.observed = threshold, (threshold_mcse := reading.mcse[0])
            if self.experiment.discrete_data:
                same = at_observed & (marks == self._fingerprints(real)) & (targets.index == 0)
        thresholds = np.where(at_observed, threshold, 0.0)
        # With no observed value there is nothing to compare with, so anything is clear of it.
        limits = np.nan_to_num(thresholds, nan=np.inf)[first]
        cases = Cases(datasets[first], targets[first], limits, counts > 1)
        readings, method = self._climb(
            cases, copies, query, 1.5 + NEGLIGIBLE_SHARE * np.bincount(query)
        )
        readings, known = readings[copies], readings.trusted[copies] & ~np.isnan(thresholds)
        outcomes.fate[rows] = np.where(known, method[copies], Fate.UNRESOLVED)
        outcomes.value[rows] = np.where(known, readings.value, np.nan)
        outcomes.margin[rows] = np.where(same, 0, readings.value - thresholds)
        mcse = np.hypot(readings.mcse, np.where(at_observed, threshold_mcse, 0))
        outcomes.mcse[rows] = np.where(same, 0, mcse)
        # A tie is possible only where data sets recur, and so does what they are asked about.
        recur = np.bincount(query, counts[copies] > 1) > 0.3 * np.bincount(query)
        fixed = ~np.array([each.about_node for each in study.queries])[query]
        lasting = recur[query] & (fixed | targets.each(lambda each: each.has_mass))
        subjects = targets.each(lambda each: each.hypothesis.low)
        outcomes.identity[rows] = np.where(lasting[:, None], np.c_[marks, subjects], np.nan)

    def _fingerprints(self, datasets: DataSets) -> Array:
        if not self.experiment.discrete_data:
            return np.arange(len(datasets), dtype=float)
        # A rare value of an integer may be all that tells two data sets apart.
        prior = self.study.prior
        integers = prior[:, ~self.experiment.continuous][:, :PROBES]
        rows = np.r_[: min(PROBES, len(prior)), integers.argmin(axis=0), integers.argmax(axis=0)]
        return datasets.fingerprints(prior[rows])

    def _climb(
        self, cases: Cases, copies: Array, query: Array, negligible: Array
    ) -> tuple[Readings, Array]:
        """Pass what one method leaves unresolved on to the next."""
        readings, method = Readings.unknown(len(cases)), np.zeros(len(cases), int)
        for name in self.study.methods:
            left = ~readings.trusted[copies]
            if name == "refit" and name != self.study.methods[0]:
                left &= (np.bincount(query, left) >= negligible)[query]
            rows = np.unique(copies[left])
            readings[rows] = read(partial(self._estimator, name), self._statistic, cases[rows])
            method[rows] = METHODS.index(name)
        return readings, method

    def _estimator(self, name: str, cases: Cases) -> Estimator:
        study, datasets = self.study, cases.datasets
        if name == "shared":
            return SharedDraws(datasets, self.law.draws, self.rng)
        if name == "refit":
            prior = self.experiment.complete(pick(self.law.draws, 4096, self.rng), self.rng)
            return Refits(datasets, prior, study.scale, self.rng)
        slider = None
        if study.direction is not None:
            slider = Slider(self.experiment, study.scale.support, study.direction)
        return Laplace(datasets, slider, robust_scale(study.prior), self.rng).aim(cases.targets)

    def _statistic(
        self, estimator: Estimator, rows: Array, posteriors: Posteriors, targets: Targets
    ) -> Readings:
        if self.study.statistic == "ratio":
            return statistics.log_ratio(posteriors, estimator.numerators(rows, posteriors, targets))
        if self.table is None:
            return statistics.divergence(posteriors)
        return statistics.quantity_divergence(posteriors, self.table)

    def _tabulate_prior(self) -> PriorTable:
        scale, values = self.study.scale, self.law.values
        atoms, counts = np.unique(values, return_counts=True)
        kept = np.isin(atoms, scale.atoms) | scale.discrete
        masses = atoms[kept], np.log(counts[kept] / len(values)), -np.log(2 * len(values))
        if scale.discrete:
            return PriorTable(scale, *masses, np.zeros_like)
        grid = scale.level(np.quantile(values, special.ndtr(np.linspace(-4, 4, 65))))
        beyond = np.ptp(grid) * np.array([0.1, 0.25, 0.5])
        grid = np.r_[grid, grid[0] - beyond, grid[-1] + beyond]
        if self.study.observed is not None:
            # A conflict puts the observed posterior where the prior's draws are not.
            seen = scale.level(self.experiment.quantity(self.study.observed.points))
            grid = np.r_[grid, np.linspace(-0.5, 1.5, 25) * np.ptp(seen) + seen.min()]
        grid = np.setdiff1d(scale.support.value(grid), atoms[kept])
        points = [Hypothesis(value, value) for value in grid[~scale.at_bound(grid)].tolist()]
        found = condition(self.law, scale, points, 4 * PATHS, self.rng).values()
        curve = {each.level: each.log_prior for each in found if np.isfinite(each.log_prior)}
        levels = sorted(curve)
        spline = interpolate.PchipInterpolator(levels, [curve[level] for level in levels])
        return PriorTable(scale, *masses, lambda at: spline(at.clip(levels[0], levels[-1])))
