"""Probabilities and odds of sets of models, with the errors that they inherit."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_relbelief.core.laws import Array


@dataclass(frozen=True)
class Models:
    """Independent estimates of the log marginal likelihoods, and the prior probabilities."""

    log_ml: Array
    mcse: Array
    prior: Array

    def log_ratio(self, above: Array, below: Array) -> tuple[float, float]:
        """Divide two mixtures of the marginal likelihoods, given the weights of each.

        Over another set this is a Bayes factor, and over the prior a relative belief ratio.
        """
        logs, slopes = [], []
        for weights in (above, below):
            terms = np.where(weights > 0, self.log_ml + np.log(weights / weights.sum()), -np.inf)
            logs.append(special.logsumexp(terms))
            slopes.append(np.exp(terms - logs[-1]))
        used = (above > 0) | (below > 0)
        return float(logs[0] - logs[1]), float(
            np.linalg.norm(((slopes[0] - slopes[1]) * self.mcse)[used])
        )

    def log_beliefs(self) -> tuple[Array, Array]:
        """Return each model's log relative belief ratio, and its error."""
        logs, errors = np.transpose(
            [self.log_ratio(one, self.prior) for one in np.eye(len(self.prior))]
        )
        return logs, errors

    def probabilities(self) -> tuple[Array, Array]:
        """Return each model's posterior probability, and its error."""
        logs, errors = self.log_beliefs()
        probabilities = np.exp(logs + np.log(self.prior))
        return probabilities, probabilities * errors
