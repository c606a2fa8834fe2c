"""RB of continuous quantities from their prior and posterior draws alone.

The prior is smoothed first, on its own scale. The posterior's log density is then a smooth
series, or the prior's plus one: RB is an integrated likelihood, so it is often smooth where both
densities have a kink, a pole or a zero. At a bound only the second form has a limit.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, special

from pymc_relbelief.core import candidates
from pymc_relbelief.core.estimates import REPLICATES, Estimate, finite
from pymc_relbelief.core.histograms import (
    FLOAT,
    OUTER_BINS,
    Histogram,
    Sample,
    posterior_bounds,
    prior_bounds,
)
from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.series import Smooth, extend, kernel, smooth
from pymc_relbelief.core.support import Support

CHUNK_DRAWS = 400_000  # quantities are fitted together, as many as stay in the cache
HAND_OVER = (0.5, 1.6)  # the normal scores between which the fit for a limit takes over
AUDITED_WIDTHS = 0.7, 2.0  # bins, over which the fitted RB is compared with the counts'
MAX_UNFINISHED = 0.2**2  # in a tail the fit's own error is larger than this
BEYOND_CHANCE = 3.0  # errors
STEP_SHARE = 0.5  # of that departure's square; a step is twice the departure, and may lie anywhere
FINE_WINDOWS = 40, 160  # prior draws on each side of an edge, which give a density to 0.11 and 0.06
FINE_SHARE = 0.6  # of a peak: the posterior may share none of it, and a pole goes on within
# A series carries its trend on through a tail's last draws, which cannot show that it has changed.
CARRIED_ON, SPARSE_TAIL = 0.3, 30  # a share of their count's variance, and the draws where it fades
GAP_NEIGHBOURS = 16  # on each side; chance makes one of their spacings half of all once in 1e9
LARGEST_MCSE = 0.7
LARGEST_LEAP = 2.0  # in log RB, from the last draws to the bound
FEWEST_BEYOND = 10  # prior draws on each side of the posterior median
# Errors by which a count departs from the fit: a sharp limit would let a bias just under it pass.
SUSPECT, DENYING = 2.0, 3.5  # some cell of a sound fit exceeds the second in 3% of runs
FEWEST_IN_CELL = 5


@dataclass(frozen=True)
class RatioFit:
    """One quantity's fit, at its edges and over the cells that they part."""

    log_rb: Estimate
    posterior_density: Estimate  # per unit of level
    posterior_cells: Estimate
    prior_cells: Estimate
    prior_draws_needed: int  # 0 if there are enough


def fit_ratios(
    posterior: Sequence[Array],
    chains: int,
    prior: Sequence[Array],
    edges: Sequence[Array],
    supports: Sequence[Support],
    limits: Sequence[int],
    rng: np.random.Generator,
) -> list[RatioFit]:
    """Fit each row of the values `posterior` and `prior`, which hold chain after chain.

    A row's entry in `limits` is -1 or 1 for the limit of RB at that bound, and else 0.
    """
    step = max(1, CHUNK_DRAWS // (len(posterior[0]) + len(prior[0])))

    def fit_rows(rows: Sequence[int], side: int) -> Iterator[RatioFit]:
        for start in range(0, len(rows), step):
            part = list(rows[start : start + step])
            after, before = (
                Sample.sort(np.array([supports[row].level(law[row]) for row in part]))
                for law in (posterior, prior)
            )
            chosen = [edges[row] for row in part], [supports[row] for row in part]
            yield from _fit(after, before, *chosen, side, chains, rng)

    fits = list(fit_rows(range(len(posterior)), 0))
    for side, end in ((-1, 0), (1, -1)):
        rows = [row for row, wanted in enumerate(limits) if wanted == side]
        for row, limit in zip(rows, fit_rows(rows, side), strict=True):
            if limit.log_rb.trusted[end]:
                fits[row] = _hand_over(fits[row], limit, side)
    return fits


def _hand_over(bulk: RatioFit, limit: RatioFit, side: int) -> RatioFit:
    """Pass smoothly from the fit that suits the bulk to the one that reaches the bound."""
    below = np.cumsum(np.exp(bulk.posterior_cells.log))[:-1]
    scores = side * special.ndtri(np.clip(below, 1e-9, 1 - 1e-9))
    share = np.interp(scores, HAND_OVER, (0, 1))

    def blend(first: Estimate, second: Estimate) -> Estimate:
        log, mcse, noise = (
            (1 - share) * getattr(first, name) + share * getattr(second, name)
            for name in ("log", "mcse", "noise")
        )
        return Estimate(log, mcse, noise, np.where(share > 0.5, second.trusted, first.trusted))

    return replace(
        bulk,
        log_rb=blend(bulk.log_rb, limit.log_rb),
        posterior_density=blend(bulk.posterior_density, limit.posterior_density),
    )


def _fit(
    posterior: Sample,
    prior: Sample,
    ragged: list[Array],
    supports: list[Support],
    side: int,
    chains: int,
    rng: np.random.Generator,
) -> list[RatioFit]:
    """Fit quantities for the limit at the bound on one `side`, or with 0 for their bulk."""
    # Shorter rows are padded with edges that lie above every draw.
    edges = np.full((len(ragged), max(map(len, ragged))), 1e300)
    for row, given in zip(edges, ragged, strict=True):
        row[: len(given)] = given
    after = Histogram.of(posterior, posterior_bounds(posterior), chains)
    before = Histogram.of(prior, prior_bounds(prior, after.bounds), 1)
    bins = after.counts.shape[1]
    near = np.clip(edges, after.bounds[:, :1], after.bounds[:, -1:])
    extremes = (
        np.minimum(posterior.levels[:, :1], prior.levels[:, :1]),
        np.maximum(posterior.levels[:, -1:], prior.levels[:, -1:]),
    )

    choices = candidates.for_prior(prior, before.bounds, near, extremes, supports, side)
    prior_fit = smooth(before, choices, near)
    prior_noise = prior_fit.respond(before.noise)
    shared = np.r_[OUTER_BINS : OUTER_BINS + bins, -edges.shape[1] : 0]
    log_prior = prior_fit.log[:, shared]
    if side:
        choices = candidates.for_limit(
            posterior, prior, after.bounds, edges, supports, log_prior, side
        )
    else:
        choices = candidates.for_posterior(
            posterior, after.bounds, near, extremes, supports, log_prior
        )
    fit = smooth(after, choices, near)

    # The share of the fit that is built on the prior's inherits its noise, and cancels it in RB.
    share = fit.weights[:, :, 0].sum(axis=1)[:, None].astype(FLOAT)
    inherited = share[:, None] * prior_noise[:, :, shared]
    expected = fit.expected.astype(FLOAT)[:, None]
    noise = fit.respond(after.noise - expected * inherited[:, :, :bins]) + inherited
    bias = fit.bias + fit.local_bias
    # That share feels only the part of the prior's bias that the posterior's bulk has in common.
    own = prior_fit.bias[:, shared]
    common = np.average(own[:, :bins], axis=1, weights=fit.expected, keepdims=True)
    prior_bias = share * common + (1 - share) * (own + prior_fit.local_bias[:, shared])
    log_density = fit.log - np.log(posterior.size)
    log_rb = log_density - log_prior + np.log(prior.size)
    ratio_noise = noise[:, :, bins:] - prior_noise[:, :, -edges.shape[1] :]
    roughness = _roughness(log_rb[:, :bins], (after, before), (fit, prior_fit))
    (doubt,) = extend(roughness[None], after.bounds, near)
    (median,) = posterior.quantiles(0.5)
    prior_ranks = prior.ranks(np.concatenate([edges, median], axis=1))
    doubt[:, bins:] += _unresolved(prior, prior_ranks[:, :-1], log_prior[:, bins:], after, near)
    ranks = posterior.ranks(edges)
    if not side:
        further = np.minimum(ranks, posterior.size - ranks) + 1
        doubt[:, bins:] += CARRIED_ON / further / (1 + further / SPARSE_TAIL)
    ratio = _estimate(log_rb[:, bins:], ratio_noise, (bias + prior_bias + doubt)[:, bins:])
    if side:
        # Past the last draw, both densities fall as the prior's power of the gap.
        power = candidates.tail_power(prior, side)[:, None]
        power = np.where(power > 0.35, np.round(2 * power) / 2, power)
        log_density[:, bins:] -= power * np.clip(side * (edges - near), 0, 1e3)
    density = _estimate(log_density[:, bins:], noise[:, :, bins:], bias[:, bins:])

    beyond = np.minimum(prior_ranks, prior.size - prior_ranks)
    seen = after.has_draws_near(edges)
    resolved = seen & (beyond[:, :-1] > 0) & ~_in_gaps(prior, prior_ranks[:, :-1])
    if side:
        last = log_rb[:, :bins][:, ::-side][:, bins // 8, None]
        settled = (fit.rival_weight[:, None] < 0.5) & (np.abs(ratio.log - last) < LARGEST_LEAP)
        resolved |= settled & (side * (edges - median) > 0)
    lacking = beyond[:, -1] < FEWEST_BEYOND
    needed = lacking * prior.size * 2 * FEWEST_BEYOND / np.maximum(beyond[:, -1], 0.5)
    at_edges = ratio.trusted_only(resolved & ~lacking[:, None]), density.trusted_only(seen)
    cells, denial = _cells(posterior, after, fit, noise, edges, ranks, 0, rng)
    # A jump that only the posterior has the draws to show may be the prior's.
    denial = ndimage.maximum_filter1d(denial * (denial == 1), 3)
    prior_cells, _ = _cells(
        prior, before, prior_fit, prior_noise, edges, prior_ranks[:, :-1], denial, rng
    )
    return [
        RatioFit(
            _row(at_edges[0], row, size),
            _row(at_edges[1], row, size),
            _row(cells, row, size + 1),
            _row(prior_cells, row, size + 1),
            int(needed[row]),
        )
        for row, size in enumerate(map(len, ragged))
    ]


def _roughness(log_rb: Array, laws: Sequence[Histogram], fits: Sequence[Smooth]) -> Array:
    """Return the variance of log RB in each bin from a jump or a spike that no series follows."""
    after, bins = laws[0], log_rb.shape[1]
    inner = slice(OUTER_BINS, OUTER_BINS + bins)
    counts = np.array([after.counts, laws[1].counts[:, inner]])
    due = np.array([fits[0].expected, fits[1].expected[:, inner]])
    variance = np.zeros_like(log_rb)
    for width in AUDITED_WIDTHS:
        near = kernel(bins, width)
        seen, expected = counts @ near + 0.5, due @ near + 0.5
        noise = (np.maximum(counts, due) @ near**2 + 0.5) / np.minimum(seen, expected) ** 2
        misfit = np.subtract(*np.log(seen / expected))
        chance = noise[0] * after.inflation[:, None] + noise[1]
        variance = np.fmax(variance, misfit**2 * _ramp(misfit**2 / chance, BEYOND_CHANCE))
    # A series that needed its last terms knows little more than the counts nearby.
    variance += np.maximum(fits[0].unfinished, fits[1].unfinished)[:, None] ** 4 * np.fmin(
        chance, MAX_UNFINISHED
    )
    # Within a bin, RB may step by as much as it departs from its neighbours' chord.
    middles = (after.bounds[:, 1:] + after.bounds[:, :-1]) / 2
    slopes = np.diff(log_rb) / np.diff(middles)
    steps = np.diff(slopes) * np.minimum(np.diff(middles)[:, 1:], np.diff(middles)[:, :-1])
    variance[:, 1:-1] += STEP_SHARE * finite(steps) ** 2
    return ndimage.maximum_filter1d(variance, 3)


def _unresolved(
    prior: Sample, ranks: Array, log_prior: Array, after: Histogram, edges: Array
) -> Array:
    """Return the variance of log RB at edges where the prior has a shape that is finer than a bin.

    The posterior's draws are too few to tell how much of that shape they share.
    """
    widths = np.diff(after.bounds)
    room = extend(widths[None], after.bounds, edges)[0, :, widths.shape[1] :]
    around = np.subtract(*np.split(prior.ranks(np.hstack([edges + room, edges - room])), 2, 1))
    broad = np.log(around / room / 2)
    peak = np.where(around * (log_prior - broad) ** 2 > BEYOND_CHANCE**2, log_prior - broad, 0)
    for half in FINE_WINDOWS:
        fine = np.log(2 * half / (prior.at(ranks + half) - prior.at(ranks - half))) - broad
        clear = (around > 4 * half) & (2 * half * fine**2 > BEYOND_CHANCE**2)
        clear &= (ranks >= half) & (ranks + half < prior.size)
        peak = np.maximum(peak, np.where(clear, np.abs(fine), 0))
    return ndimage.maximum_filter1d(FINE_SHARE * finite(peak), 3) ** 2


def _in_gaps(prior: Sample, ranks: Array) -> Array:
    """Mark the edges between two prior draws that are further apart than their neighbours span."""
    spacing, span = (prior.at(ranks + n - 1) - prior.at(ranks - n) for n in (1, GAP_NEIGHBOURS))
    return (2 * spacing > span) & (np.minimum(ranks, prior.size - ranks) >= GAP_NEIGHBOURS)


def _estimate(log: Array, noise: Array, bias: Array) -> Estimate:
    """Return the estimates of all the quantities, stacked along a first axis."""
    mcse = np.sqrt(np.einsum("qrp,qrp->qp", noise, noise) / REPLICATES + bias)
    return Estimate(log, mcse, noise.astype(float), mcse < LARGEST_MCSE)


def _row(stacked: Estimate, row: int, size: int) -> Estimate:
    log, mcse, trusted = stacked.log[row, :size], stacked.mcse[row, :size], stacked.trusted[row]
    return Estimate(log, mcse, stacked.noise[row, :, :size], trusted[:size])


def _cells(
    sample: Sample,
    histogram: Histogram,
    fit: Smooth,
    noise: Array,
    edges: Array,
    ranks: Array,
    least_denial: Array | float,
    rng: np.random.Generator,
) -> tuple[Estimate, Array]:
    """Integrate the fit over each cell. Count the draws outside its bins, or where they deny it.

    Also return how far they do, from 0 to 1.
    """
    bins = histogram.counts.shape[1]
    masses = histogram.overlaps(fit.log[:, :bins], edges) * fit.expected.astype(FLOAT)[:, None]
    first, last = histogram.ranks[:, :1], histogram.ranks[:, -1:]
    ranks = np.pad(ranks, ((0, 0), (1, 1)), constant_values=(0, sample.size))
    counted = np.diff(ranks) - np.diff(np.clip(ranks, first, last))
    smoothed = masses.sum(axis=2, dtype=float)
    total = smoothed + counted
    signs = rng.choice([-1, 1], (REPLICATES, total.shape[1])).astype(FLOAT)
    spread = np.sqrt(counted * histogram.inflation[:, None]).astype(FLOAT)
    noise = noise[:, :, :bins] @ masses.mT + signs * spread[:, None]
    noise -= noise.sum(axis=2, keepdims=True) * (total / sample.size).astype(FLOAT)[:, None]
    bias = (masses @ np.sqrt(fit.bias + fit.local_bias).astype(FLOAT)[:, :bins, None])[..., 0]
    bias *= 1 - total / sample.size
    divisor = np.maximum(total, 1e-30)
    seen, inflation = np.diff(ranks), np.maximum(histogram.inflation, 1)[:, None]
    deviance = 2 * (special.rel_entr(seen, total) + total - seen) / inflation
    denial = np.maximum(_ramp(deviance, DENYING), least_denial)
    denied, kept = denial == 1, total + denial * (seen - total)
    # A count that denies the fit was picked for being odd, so its error is widened.
    odd = signs * finite(np.sqrt(2 * denial * inflation / kept))[:, None]
    cells = _estimate(
        np.log(kept / kept.sum(axis=1, keepdims=True)),
        finite(noise / np.maximum(kept, divisor)[:, None].astype(FLOAT)) + odd,
        np.where(kept > 0, np.where(denied, 0, (bias / divisor) ** 2), np.inf),
    )
    # Where the bins are nearly empty, or there are none, the series is only carried along.
    around = (masses @ fit.expected.astype(FLOAT)[..., None])[..., 0] / divisor
    enough = np.where(denied, seen, np.maximum(around, total)) >= FEWEST_IN_CELL
    return cells.trusted_only(enough), denial


def _ramp(squares: Array, full: float) -> Array:
    """Rise from 0 to 1 as squared departures, in errors, go from suspect to `full`."""
    return np.fmin((squares - SUSPECT**2) / (full**2 - SUSPECT**2), 1).clip(0)
