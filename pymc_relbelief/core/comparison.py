"""What a route hands over: its estimates, and what it learnt on the way."""

from dataclasses import dataclass

from pymc_relbelief.core.estimates import Estimate
from pymc_relbelief.core.grid import Grid


@dataclass(frozen=True)
class Comparison:
    """The prior and the posterior on one grid."""

    grid: Grid
    posterior: Estimate
    prior: Estimate
    ratio: Estimate
    effective_draws: tuple[float, float]  # of the posterior and the prior
    method: str
    covered: bool  # whether every search for mass that the paths miss ran, and left none
    from_draws: bool = False  # whether it rests on no density
    prior_draws_needed: int = 0
    fixed_grid: bool = False  # whether another route would refine its grid
    pilot: bool = False  # whether it rests on the first few paths
    # Whether the quantity was seen to turn or branch, under the posterior and under the prior.
    turns: tuple[bool, bool] = (False, False)
    corners: bool = False  # whether its formula has branches, even if it is monotone
    rough_prior: bool = False  # whether the prior's terms vary as they would at a pole
    informed: bool = False  # whether the data are known to bear on it, even if RB is 1
