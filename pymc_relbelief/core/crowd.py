"""Many more draws of a quantity, which are made only when counting them is worth the time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from pymc_relbelief.core.belief import Question
from pymc_relbelief.core.comparison import Comparison
from pymc_relbelief.core.counting import count_with_densities, counted_limit
from pymc_relbelief.core.estimates import Estimate, effective_size
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import Array, Samples, ScalarLaw
from pymc_relbelief.core.layout import Layout
from pymc_relbelief.core.regridding import on_finer_grids
from pymc_relbelief.core.sampler import walk

# (a seed, a number of draws) -> the law with independent draws; fewer of them if they are dear
type Redraw = Callable[[int, int], ScalarLaw]

MAX_REDRAWN = 8  # rounds of new independent draws, which give a million
REDRAWN_AT_ONCE = 2**17
MAX_MOVED = 2.6e5  # points of short chains: 64 for each of 4,000 draws
MOVING_WORK = 2.5e8  # array operations, at one evaluation for each; a move takes about ten
ENOUGH = 400  # draws, which count a mass to 0.05
CURVE_MCSE = 0.025, 0.01  # for draws by MCMC, and for cheap new ones
NULL_MCSE = 0.012  # what counts aim at for the hypothesis


@dataclass
class Crowd:
    """The quantity's values under one law: at its draws, and at any that have been added."""

    law: ScalarLaw
    atoms: Array
    rng: np.random.Generator
    grows: bool  # whether the budget allows new draws
    redraw: Redraw | None = None
    samples: Samples = field(init=False)

    def __post_init__(self) -> None:
        self.samples = Samples(self.law.values, self.law.draws.chains)

    def estimate(self, grid: Grid, columns: Array | Sequence[int], aim: float) -> Estimate:
        """Count enough draws for an error of `aim` in most of these columns, if they can be had."""
        counted = count_with_densities(self.samples, grid, self.atoms)
        error = np.quantile(np.fmin(counted.mcse[columns], 1), 0.8)
        if error < 1.5 * aim or not self.grow((error / aim) ** 2):
            return counted
        return count_with_densities(self.samples, grid, self.atoms)

    @property
    def curve_mcse(self) -> float:
        """What counts aim at along the curve."""
        return CURVE_MCSE[bool(self.redraw)]

    def is_remote(self, grid: Grid, column: int) -> bool:
        """Whether too few draws lie at a null column, or beyond it, for counts to serve."""
        levels = grid.support.level(self.samples.values)
        return grid.is_remote(levels, column, ENOUGH / len(levels))

    def grow(self, factor: float) -> bool:
        """Try to get this many times the draws, as new ones or as steps of chains from each."""
        law, size = self.law, len(self.law.values)
        wanted = factor * len(self.samples.values)
        if not self.grows:
            return False
        if self.redraw and not law.draws.chains:
            rounds = int(np.clip(wanted / REDRAWN_AT_ONCE, 1, MAX_REDRAWN))
            seeds, self.grows = self.rng.integers(2**32, size=rounds), rounds < MAX_REDRAWN / 2
            new = [self.redraw(int(seed), REDRAWN_AT_ONCE).values for seed in seeds]
            self.samples = Samples(np.concatenate([self.samples.values, *new]), 0)
            return True
        most = min(MAX_MOVED, MOVING_WORK / law.density.cost)
        self.grows = wanted < most / 2
        if (copies := int(min(wanted, most) / size)) < 2:
            return False
        steps = islice(walk(law.density, law.draws, self.rng), copies)
        values = np.column_stack([*map(law.quantity, steps)]).ravel()
        self.samples = Samples(values, max(law.draws.chains, 1))
        return True


def compare_counts(
    crowds: Sequence[Crowd], layout: Layout, question: Question, on_paths: Comparison
) -> Comparison:
    """Compare the posterior with the prior by counts alone, where paths have not served."""
    probes, power = on_paths.prior[on_paths.grid.limit_columns[-2:]], np.nan
    if on_paths.grid.bound_side and probes.trusted.all():
        power = abs(np.ptp(probes.log) / np.ptp(on_paths.grid.focus[-2:]))
    return on_finer_grids(
        lambda extra: _compare_on(layout.grid(question, extra_nodes=extra), crowds, power), layout
    )


def _compare_on(grid: Grid, crowds: Sequence[Crowd], power: float) -> Comparison:
    for crowd in crowds:
        if grid.bound_side:
            crowd.grow(np.inf)
        else:
            crowd.estimate(grid, grid.key_columns, NULL_MCSE)
    after, before = (each.estimate(grid, grid.bulk_columns, each.curve_mcse) for each in crowds)
    ratio = after.over(before)
    if grid.bound_side:
        limit = counted_limit(crowds[0].samples, crowds[1].samples, grid, power)
        ratio = limit.where(np.isin(np.arange(len(ratio.log)), grid.limit_columns), ratio)
    first, second = (effective_size(crowd.law.values, crowd.law.draws.chains) for crowd in crowds)
    # Counts answer only where there are draws, so there is nothing further out to search for.
    return Comparison(
        grid, after, before, ratio, (first, second), "counts",
        covered=True, from_draws=True, turns=(True, True),
    )  # fmt: skip
