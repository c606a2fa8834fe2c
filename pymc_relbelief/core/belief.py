"""The result of assessing one scalar quantity."""

from dataclasses import dataclass, field

import numpy as np

from pymc_relbelief.core.laws import Array


@dataclass(frozen=True)
class Hypothesis:
    """The set `low <= value <= high`; a point where the two are equal."""

    low: float
    high: float

    @property
    def is_point(self) -> bool:
        """Whether the set is a single value."""
        return self.low == self.high


@dataclass(frozen=True)
class Question:
    """What the user asks of one quantity."""

    hypothesis: Hypothesis | None
    delta: float | None
    ci_probs: tuple[float, ...]
    target_mcse: float


@dataclass(frozen=True)
class Evidence:
    """The evidence for the hypothesis. A number that is withheld or undefined is NaN."""

    log_rb: float = np.nan
    log_rb_mcse: float = np.nan
    log_bf: float = np.nan
    log_bf_mcse: float = np.nan
    # Set only where log_rb is withheld.
    log_rb_lower: float = np.nan
    log_rb_upper: float = np.nan
    # Set only where the hypothesis has prior mass.
    log_prior_prob: float = np.nan
    log_prior_prob_mcse: float = np.nan
    log_posterior_prob: float = np.nan
    log_posterior_prob_mcse: float = np.nan


@dataclass(frozen=True)
class Inferences:
    """What follows from ranking the values by their RB."""

    strength: float = np.nan
    strength_mcse: float = np.nan
    lrse: float = np.nan
    lrse_mcse: float = np.nan
    log_rb_max: float = np.nan
    log_rb_max_mcse: float = np.nan
    plausible_prob: float = np.nan
    plausible_prob_mcse: float = np.nan


@dataclass(frozen=True)
class Curve:
    """RB over a grid. At a `discrete` point, `prior` and `posterior` are probabilities."""

    grid: Array
    log_rb: Array
    log_rb_mcse: Array
    prior: Array
    posterior: Array
    discrete: Array


@dataclass(frozen=True)
class Region:
    """A union of intervals, one a row. An end beyond what the draws resolve is NaN."""

    pieces: Array = field(default_factory=lambda: np.zeros((0, 2)))
    content: float = np.nan


@dataclass(frozen=True)
class Belief:
    """Everything that is stored for one quantity."""

    evidence: Evidence
    inferences: Inferences
    curve: Curve
    regions: tuple[Region, ...]  # one for each of the question's ci_probs
    plausible: Region
    method: str
    status: str
    lrse_status: str  # "ok", "edge", "beyond" or "flat"
    remarks: tuple[str, ...] = ()  # further statuses, and what was done about a failed audit
    prior_draws_needed: int = 0
