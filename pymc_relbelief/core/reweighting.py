"""The ratio of two masses from importance weights, where the weights can be trusted."""

import numpy as np

from pymc_relbelief.core.estimates import effective_size, pareto_k
from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.marginal import Mass

MAX_PARETO_K = 0.5  # beyond this the weights have no variance, and so no honest error
MAX_RELATIVE_VARIANCE = 4.0
MAX_MCSE = 0.03


def mean_weight(log_weights: Array, chains: int) -> Mass:
    """Average the weights. The status is "reweighting" if a few of them rule the mean."""
    weights = np.exp(log_weights - log_weights.max())
    if not np.isfinite(weights).all():
        return Mass(np.nan, np.nan, status="reweighting")
    spread, shape = weights.var() / weights.mean() ** 2, pareto_k(weights)
    mcse = float(np.sqrt(spread / effective_size(weights, chains)))
    trusted = shape < MAX_PARETO_K and spread < MAX_RELATIVE_VARIANCE and mcse < MAX_MCSE
    log = float(np.log(weights.mean()) + log_weights.max())
    return Mass(log, mcse, shape, status="ok" if trusted else "reweighting")
