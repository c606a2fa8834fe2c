"""The prior-data conflict check of Nott, Wang, Evans and Englert (2020)."""

from dataclasses import dataclass

import numpy as np

from pymc_relbelief.core.bridge import log_normalizer
from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.simulation.conditioning import Scale
from pymc_relbelief.core.simulation.engine import Settings, run_study
from pymc_relbelief.core.simulation.experiment import Experiment
from pymc_relbelief.core.simulation.replicate import PRIOR_DRAWS
from pymc_relbelief.core.simulation.study import Observed, Query, Study
from pymc_relbelief.core.simulation.tally import Probability
from pymc_relbelief.core.support import Support


@dataclass(frozen=True)
class Conflict:
    """How often the prior's own data would move it at least as far as the real data did."""

    p_value: Probability
    divergence: float
    divergence_mcse: float
    simulated: Array  # some of the simulated divergences


def assess_conflict(
    experiment: Experiment,
    observed: Observed,
    whole: bool,
    settings: Settings,
    rng: np.random.Generator,
) -> Conflict:
    """Check the whole parameter, or else the experiment's quantity."""
    law = experiment.marginal(PRIOR_DRAWS, rng)
    if not whole and not np.ptp(law.values) > 0:
        raise ValueError("The quantity is constant or NaN under the prior.")
    queries = (Query(None, 1, at_observed=True),)
    if whole:
        # A constraint or a Potential leaves the prior's density unnormalised.
        mass = log_normalizer(law.density, law.draws, rng, effort=0.1)
        log_mass = mass.log if abs(mass.log) > 5 * mass.mcse else 0.0
        scale = Scale(Support(), np.zeros(1), True, 0.0)
        study = Study("divergence", queries, scale, observed=observed, log_prior_mass=log_mass)
    else:
        study = Study("quantity_divergence", queries, Scale.of(law, np.inf, rng), observed=observed)
    tally = run_study(experiment, law, study, settings, rng)
    return Conflict(tally.probability(0), *tally.observed(), tally.values)
