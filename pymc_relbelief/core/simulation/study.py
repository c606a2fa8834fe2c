"""What is to be simulated. These records hold no functions, so they travel to workers."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from pymc_relbelief.core.belief import Hypothesis
from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.simulation.conditioning import Scale

NODES = 32  # values drawn from the quantity's prior in each replicate, one from each stratum
METHODS = ("laplace", "shared", "refit")


@dataclass(frozen=True)
class Query:
    """The probability that the statistic is at least (`sign` +1) or at most (-1) a threshold.

    The data come from the prior given `source`. A number there is an offset from a node, and
    None is the whole prior. The statistic concerns the study's hypothesis, or else the node.
    The threshold is 0, or the statistic of the observed data.
    """

    source: Hypothesis | float | None
    sign: int
    about_node: bool = False
    at_observed: bool = False


@dataclass(frozen=True)
class Observed:
    """The real data, with draws from their posterior."""

    data: Array
    points: Array


@dataclass(frozen=True)
class Study:
    """Some queries, and what a pilot found out about how to answer them."""

    statistic: Literal["ratio", "divergence", "quantity_divergence"]
    queries: tuple[Query, ...]
    scale: Scale
    hypothesis: Hypothesis | None = None
    observed: Observed | None = None
    methods: tuple[str, ...] = METHODS
    prior: Array = field(
        default_factory=lambda: np.zeros((0, 0))
    )  # some draws of all the parameters
    direction: Array | None = None  # in which the quantity rises everywhere
    log_prior_mass: float = 0.0
