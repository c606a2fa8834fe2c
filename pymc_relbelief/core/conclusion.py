"""Draw every conclusion from one pair of estimates, so that they agree with one another."""

from dataclasses import dataclass, fields, replace

import numpy as np

from pymc_relbelief.core.belief import Belief, Curve, Evidence, Inferences, Question, Region
from pymc_relbelief.core.curve import SUBCELLS, FineCurve, interpolate, peak, replicates, spread
from pymc_relbelief.core.estimates import Estimate
from pymc_relbelief.core.evidence import weigh
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.ranking import TIE, Ranking, curve_pieces, join, runs

MAX_UNRESOLVED = 0.05  # posterior mass without an RB, beyond which nothing is ranked
FLAT_ERRORS = 3.5


@dataclass(frozen=True)
class Comparison:
    """The prior and the posterior on one grid."""

    grid: Grid
    posterior: Estimate
    prior: Estimate
    ratio: Estimate
    effective_draws: tuple[float, float]  # of the posterior and the prior
    method: str


def conclude(comparison: Comparison, question: Question) -> Belief:
    """Return the evidence, the curve, and what follows from ranking values by their RB."""
    grid, ratio, posterior = comparison.grid, comparison.ratio, comparison.posterior
    evidence, null = weigh(grid, ratio, posterior, comparison.prior, comparison.effective_draws)
    fine = interpolate(grid, ratio, posterior) if len(grid.node_levels) else None
    items = ratio[grid.item_columns]
    status = "bound" if question.hypothesis and np.isnan(evidence.log_bf) else "ok"
    regions = tuple(Region() for _ in question.ci_probs)
    belief = Belief(
        evidence,
        Inferences(),
        _curve(comparison, fine),
        regions,
        Region(),
        comparison.method,
        status,
    )

    bulk = ratio[grid.bulk_columns]
    known = bulk[bulk.trusted]
    if len(known.log) > len(bulk.log) / 2 and np.all(abs(known.log) <= FLAT_ERRORS * known.mcse):
        outlier = null is not None and abs(null.log[0]) > FLAT_ERRORS * null.mcse[0]
        if not outlier and (len(known.log) > 1 or items.trusted.all()):
            status = "uninformed" if status == "ok" else status
            return replace(belief, status=status, lrse_status="flat")

    ranking, unresolved = _rank(comparison, fine)
    if ranking is None or unresolved.sum() > MAX_UNRESOLVED:
        status = "unresolved" if status == "ok" else status
        strength = _strength(comparison, question, evidence, null, None, unresolved)
        return replace(
            belief, inferences=Inferences(*strength), status=status, lrse_status="beyond"
        )

    def region(threshold: float, content: float) -> Region:
        intervals = np.zeros((0, 2))
        if fine is not None:
            levels = curve_pieces(fine.levels, fine.log_rb[0], threshold)
            intervals = np.where(np.isinf(levels), fine.ends, grid.support.value(levels))
        if not len(items.log):
            return Region(intervals, content)
        return join(intervals, _item_pieces(grid, items.log > threshold + TIE, fine), content)

    plausible = 1 - ranking.mass_below(np.zeros(len(ranking.mass)))
    found = _estimate(grid, items, fine)
    estimate, lrse_status = found[:4], found[4]
    strength = _strength(comparison, question, evidence, null, ranking, unresolved)
    if null is not None and grid.bound_side and estimate[0] == grid.support.bound(grid.bound_side):
        # The hypothesis is the estimate. Values that rank above it do so by noise alone.
        strength = 1.0, float(np.hypot(strength[1], 1 - strength[0]))
    inferences = Inferences(
        *strength,
        *estimate,
        min(max(float(plausible[0]), 0.0), 1.0),
        float(np.hypot(spread(plausible), unresolved.sum() / 2 + 1e-10)),
    )
    return replace(
        belief,
        inferences=inferences,
        regions=tuple(region(*ranking.threshold(prob)) for prob in question.ci_probs),
        plausible=region(0.0, inferences.plausible_prob),
        lrse_status=lrse_status,
    )


def _curve(comparison: Comparison, fine: FineCurve | None) -> Curve:
    grid = comparison.grid
    if fine is not None and not len(grid.item_columns):
        return fine.stored(grid)
    items = comparison.ratio[grid.item_columns]
    log_rb, mcse = (np.where(items.trusted, values, np.nan) for values in (items.log, items.mcse))
    before, after = np.exp([comparison.prior.log, comparison.posterior.log])[:, grid.item_columns]
    values = grid.item_values.astype(float)
    discrete = Curve(values, log_rb, mcse, before, after, np.ones(len(values), bool))
    if fine is None:
        return discrete
    continuous = fine.stored(grid)
    order = np.argsort(np.concatenate([continuous.grid, discrete.grid]))
    columns = ([getattr(part, f.name) for part in (continuous, discrete)] for f in fields(Curve))
    return Curve(*(np.concatenate(column)[order] for column in columns))


def _rank(comparison: Comparison, fine: FineCurve | None) -> tuple[Ranking | None, Array]:
    """Also return the posterior masses whose RB is not known: below, above and among the rest."""
    grid = comparison.grid
    unresolved, parts = np.zeros(3), []
    if len(grid.item_columns):
        log_rb = replicates(comparison.ratio[grid.item_columns])
        mass = np.exp(replicates(comparison.posterior[grid.item_columns]))
        parts.append((log_rb, np.zeros_like(log_rb), mass))
        # A value that is rare under the posterior alone has a low RB, however rough.
        unresolved[2] = mass[0, ~comparison.prior.trusted[grid.item_columns]].sum()
        if fine is None and len(grid.node_levels):
            unresolved[2] += max(1 - mass[0].sum(), 0)
    if fine is not None:
        padded = np.concatenate([fine.log_rb[:, :1], fine.log_rb, fine.log_rb[:, -1:]], axis=1)
        left, right = padded[:, :-1], padded[:, 1:]
        parts.append((np.minimum(left, right), np.abs(right - left), fine.mass))
        unresolved[:2] = np.isnan(fine.ends) * fine.mass[0, [0, -1]]
    if not sum(mass[0].sum() for *_, mass in parts) > 0.5:
        return None, unresolved
    low, rise, mass = (np.concatenate(part, axis=1) for part in zip(*parts, strict=True))
    return Ranking(low, rise + TIE / 1000, mass / mass.sum(axis=1)[:, None]), unresolved


def _strength(
    comparison: Comparison,
    question: Question,
    evidence: Evidence,
    null: Estimate | None,
    ranking: Ranking | None,
    unresolved: Array,
) -> tuple[float, float]:
    """Return the posterior probability of an RB no larger than the hypothesis's, and its error."""
    if null is None:
        return np.nan, np.nan
    if np.isneginf(evidence.log_rb):
        return 0.0, 0.0
    thresholds = replicates(null)[:, 0]
    ceiling = np.exp(min(evidence.log_rb, 0))  # inequality (15)
    assert question.hypothesis is not None
    if not question.hypothesis.is_point:
        # An interval is compared with its complement, as the event that it is.
        inside = np.exp(evidence.log_posterior_prob)
        rows = np.where(thresholds >= 0, 1, inside)
        return rows[0], float(np.hypot(spread(rows), inside * evidence.log_posterior_prob_mcse))
    if ranking is None:
        return np.nan, np.nan
    values = comparison.grid.item_values
    if comparison.grid.null_cells is not None and len(values):
        # The hypothesis is one of the ranked values, and must tie with itself in each replicate.
        thresholds = ranking.low[:, np.argmin(np.abs(values - question.hypothesis.low))]
    rows = ranking.mass_below(thresholds)
    unknown = min(unresolved.sum(), ceiling) / 2
    relative = null.mcse[0] * rows[0] if rows[0] < 0.01 else 0
    error = np.hypot(max(spread(rows), relative), unknown)
    return float(min(rows[0], ceiling)), float(max(error, 1e-9 * rows[0]))


def _estimate(
    grid: Grid, items: Estimate, fine: FineCurve | None
) -> tuple[float, float, float, float, str]:
    """Return the value with the largest RB, log RB there, their errors, and a status."""
    best = (np.nan, np.nan, -np.inf, np.nan, "beyond")
    if items.trusted.any():
        rows = np.where(items.trusted, replicates(items), -np.inf)
        values = np.clip(grid.item_values, *_item_range(grid))[rows.argmax(axis=1)]
        top = rows[0].argmax()
        best = (float(values[0]), spread(values), float(rows[0, top]), float(items.mcse[top]), "ok")
    if fine is None or fine.log_rb[0].max() < best[2]:
        return best if best[4] == "ok" else (np.nan, np.nan, np.nan, np.nan, "beyond")
    levels, heights = peak(fine)
    top = int(fine.log_rb[0].argmax())
    end = 0 if fine.log_rb[0, 0] > fine.log_rb[0, -1] else -1
    drop = heights - fine.log_rb[:, end]
    values = grid.support.value(levels)
    if drop[0] > 2 * spread(drop) + 1e-4:
        error = np.hypot(fine.mcse[top], heights[-1] - heights[0])
        blur = max(spread(values), _rivals(grid, fine, top) / 4)
        return float(values[0]), blur, float(heights[0]), float(error), "ok"
    if np.isnan(fine.ends[end]):
        return np.nan, np.nan, np.nan, np.nan, "beyond"
    # The curve stops short of the edge, so allow for what RB may still gain.
    inner = SUBCELLS if end == 0 else -1 - SUBCELLS
    gain = fine.log_rb[0, end] - fine.log_rb[0, inner]
    error = np.sqrt(fine.mcse[end] ** 2 + gain**2 + drop[0] ** 2)
    shift = np.sqrt(np.mean((values - fine.ends[end]) ** 2))
    if fine.ends[end] not in (grid.support.low, grid.support.high):  # a wall of the likelihood
        shift = np.hypot(shift, grid.support.value(fine.levels[inner]) - fine.ends[end])
    return fine.ends[end], float(shift), float(heights[0]), float(error), "edge"


def _rivals(grid: Grid, fine: FineCurve, top: int) -> float:
    """Return how far from its peak the curve stays within two errors of it.

    Replicates of a rough curve cling to the bump that noise made, and understate this.
    """
    drops = fine.log_rb[:-1, [top]] - fine.log_rb[:-1]
    noise = drops[1:] - drops[0]
    close = drops[0] ** 2 * len(noise) <= 4 * np.vecdot(noise.T, noise.T)
    return float(
        np.abs(grid.support.value(fine.levels[close]) - grid.support.value(fine.levels[top])).max()
    )


def _item_range(grid: Grid) -> tuple[float, float]:
    return (grid.support.low, grid.support.high) if grid.item_half_width else (-np.inf, np.inf)


def _item_pieces(grid: Grid, inside: Array, fine: FineCurve | None) -> Array:
    """Join neighbouring discrete values into intervals."""
    values = grid.item_values
    first, last = runs(inside)
    whole = not grid.item_half_width and np.array_equal(values, np.round(values))
    if fine is not None or whole:
        # Atoms amid a curve stand alone, and so do integers with a gap between them.
        adjacent = inside[1:] & inside[:-1] & (np.diff(values) == 1) & (fine is None)
        first = np.flatnonzero(inside & ~np.r_[False, adjacent][: len(values)])
        last = np.flatnonzero(inside & ~np.r_[adjacent, False][: len(values)])
    pieces = (
        np.column_stack([values[first], values[last]]) + np.array([-1, 1]) * grid.item_half_width
    )
    return np.clip(pieces, *_item_range(grid))
