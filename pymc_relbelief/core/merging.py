"""Combine estimates of one law that different routes made, each of which may miss some mass."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from pymc_relbelief.core.effort import BLIND_MCSE, SKEWED_MCSE
from pymc_relbelief.core.estimates import Estimate, finite
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import Array

MAX_DISAGREEMENT = 4.0  # errors between two routes
MAX_SHORTFALL = 2.5  # and by which one route is seen to have found less mass than another
MAX_FROM_COUNTS = 3.0  # and between paths and counts, which are unbiased and so get the benefit
MAX_DENIED = 0.1  # of the columns; chance denies a hundredth of them
UNSEEN_MASS = 2e-4  # that a branch may add to a tail, unseen by a thousand paths
UNSEEN_RATE = 0.06  # for each nat that the density falls; a quarter of a nat has been seen
SPIKE = 0.02  # of the posterior's range, which holds too few draws to show a shape
SPIKE_MASS = 0.1  # of the posterior: with heavy tails, that much of the range is the whole body
TAIL = 0.01  # of the draws, which are too few for the audit to deny a short stretch of the curve
ONE_TERM = 0.4  # an error from which a single term rules a mean


def prefer(conditioned: Estimate, other: Estimate) -> Estimate:
    """Keep the conditioned estimate unless the other is clearly better.

    Taking whichever has the smaller estimated error would favour the ones that came out lucky.
    """
    return conditioned.improved_by(
        other.trusted_only(~conditioned.trusted | (other.mcse < 0.7 * conditioned.mcse))
    )


def merged(estimate: Estimate, moved: Estimate, column: int) -> Estimate:
    """Take what paths that were made for one column have found, unless the first ones deny it.

    Paths can only miss mass, so it is the lower estimate that is in doubt.
    """
    gap, own = _gap(estimate, moved), np.arange(len(estimate.log)) == column
    short = gap < -MAX_SHORTFALL
    if not (short[column] and moved.trusted[column]):
        # Nothing shows that the first miss mass, so allow for either being right.
        short &= moved.trusted
        precise = estimate.trusted & (estimate.mcse < BLIND_MCSE)
        moved = widened(moved, np.where(short & precise, (moved.log - estimate.log) / 4, 0))
    estimate = estimate.trusted_only(~short)
    denied = estimate.trusted & (own | (estimate.mcse < ONE_TERM)) & (gap > MAX_SHORTFALL)
    moved = moved.trusted_only(~denied)
    return estimate.improved_by(moved).where(own, prefer(estimate, moved))


def beside(found: Estimate, withdrawn: Estimate, searched: list[int]) -> Estimate:
    """Allow for the mass of a first mode, which draws pulled to a second may have left."""
    differs = np.abs(_gap(withdrawn, found)) > MAX_DISAGREEMENT
    doubt = np.where(differs, np.exp(np.minimum(withdrawn.log - found.log, 0)), 0)
    doubt[searched] = 0
    return widened(found, doubt)


def widened(estimate: Estimate, doubt: Array) -> Estimate:
    """Add the error from mass that may be missing. Where that may be half, nothing is known."""
    return replace(estimate, mcse=np.hypot(estimate.mcse, doubt)).trusted_only(doubt < 0.5)


def denies(first: Estimate, second: Estimate) -> bool:
    """Whether the first of two single values has found mass that the second lacks."""
    return bool(first.trusted[0] and _gap(first, second)[0] > MAX_DISAGREEMENT)


def denied_by_counts(estimate: Estimate, counted: Estimate) -> Array:
    """Mark the columns in which counts deny an estimate."""
    gap = _gap(estimate, counted)
    # Paths that found more than the counts did have missed nothing, and get no less benefit.
    beyond = (gap < -MAX_FROM_COUNTS) | (gap > MAX_DISAGREEMENT)
    return estimate.trusted & counted.trusted & beyond


def with_counts(estimate: Estimate, counted: Estimate) -> Estimate:
    """Take counts where they are clearly better or deny the estimate; all, if they often do."""
    both, denied = estimate.trusted & counted.trusted, denied_by_counts(estimate, counted)
    if denied.sum() > max(MAX_DENIED * both.sum(), 2):
        denied = np.isfinite(counted.log)
    return counted.where(denied, prefer(estimate, counted))


def up_to_first_failure(estimate: Estimate, grid: Grid, levels: Array) -> Estimate:
    """Trust no column of a tail beyond a density that rare terms rule.

    Another branch is taking over there. Further out no path meets it, and the terms look calm.
    """
    at = estimate[grid.cells : 2 * grid.cells - 1]
    failed = grid.edges[np.isfinite(at.log) & ~(at.trusted & (at.mcse < ONE_TERM))]
    low, high = np.quantile(levels[:: 1 + len(levels) // 4000], [TAIL, 1 - TAIL])
    low, high = failed[failed < low].max(initial=-np.inf), failed[failed > high].min(initial=np.inf)
    beyond = grid.columns_outside(low, high)
    beyond[grid.null_columns] = False  # a remote hypothesis gets a search of its own
    return estimate.trusted_only(~beyond)


def tail_errors(estimate: Estimate, grid: Grid) -> Array:
    """Return each column's error from a branch of its tail to which no path led."""
    masses = np.exp(estimate.log[: grid.cells])
    below, above = np.cumsum(masses), np.cumsum(masses[::-1])[::-1]
    tails = np.concatenate([np.minimum(below, above), np.minimum(below[:-1], above[1:])])
    return np.append(np.minimum(UNSEEN_MASS / tails, 1), np.zeros(len(grid.null_groups)))


def outward_errors(estimate: Estimate, grid: Grid, level: float) -> Array:
    """Return each density's error from a branch that takes over beyond a searched level."""
    errors, at = np.zeros(len(estimate.log)), slice(grid.cells, 2 * grid.cells - 1)
    falls = estimate.log[at][np.abs(grid.edges - level).argmin()] - estimate.log[at]
    beyond = (grid.edges - level) * (level - np.mean(grid.bulk)) > 0
    errors[at] = np.where(beyond, UNSEEN_RATE * np.fmax(falls, 0), 0)
    return errors


def shadow_errors(estimate: Estimate, grid: Grid) -> Array:
    """Return each density's error from a huge term such as the one that its neighbour met."""
    errors, at = np.zeros(len(estimate.log)), slice(grid.cells, 2 * grid.cells - 1)
    own = np.pad(np.minimum(finite(estimate.mcse[at]), 1), 1)
    nearby = np.maximum(own[2:], own[:-2])
    # Neighbours share the shape of their terms, so one that is noisy by itself is as noisy as they.
    share = np.where(own[1:-1] > SKEWED_MCSE, 0.6, (nearby > ONE_TERM) / 4)
    errors[at] = share * np.where(nearby > own[1:-1], nearby, 0)
    return errors


def spike_errors(posterior: Estimate, prior: Estimate, grid: Grid) -> Array:
    """Return each node's error from a spike of the prior that a noisy posterior smooths over."""
    errors, columns = np.zeros(len(prior.log)), grid.node_columns
    spans = grid.node_levels[2:] - grid.node_levels[:-2]
    crowded = spans < SPIKE * (grid.bulk[1] - grid.bulk[0])
    crowded &= spans * np.exp(posterior.log[columns[1:-1]]) < SPIKE_MASS
    if crowded.any():
        heights = np.where(
            (columns >= grid.cells) & prior.trusted[columns], prior.log[columns], np.inf
        )
        sides = (ndimage.minimum_filter1d(heights, 5, origin=side) for side in (-2, 2))
        rises = finite(heights - np.maximum(*sides))[1:-1]
        errors[columns[1:-1]] = crowded * (posterior.mcse[columns[1:-1]] > SKEWED_MCSE) * rises / 3
    return errors


def _gap(first: Estimate, second: Estimate) -> Array:
    return (first.log - second.log) / np.hypot(first.mcse, second.mcse)
