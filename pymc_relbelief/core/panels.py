"""Adaptive polynomial fits of the log density along many paths at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields

import numpy as np
from numpy.polynomial import chebyshev, legendre, polynomial

from pymc_relbelief.core.laws import Array, PointFunction
from pymc_relbelief.core.support import Support

# (paths (m,), positions (k, m)) -> log density and level of the quantity, both (k, m)
type PathFunction = Callable[[Array, Array], tuple[Array, Array]]

DEGREE = 6
NODES = -np.cos(np.pi * np.arange(DEGREE + 1) / DEGREE)
TO_POWERS = np.linalg.inv(polynomial.polyvander(NODES, DEGREE))
TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(NODES, DEGREE))
GAUSS_NODES, GAUSS_WEIGHTS = legendre.leggauss(24)
TO_GAUSS = polynomial.polyvander(GAUSS_NODES, DEGREE) @ TO_POWERS
LOG_GAPS = np.log(np.diff(NODES))[:, None]

GOLDEN = (np.sqrt(5) - 1) / 2
HAIR = 1e-9  # of a panel: a cut right on a level would let rounding give it to both sides
JITTER = 0.12  # of the room beside a cut; the blind spots of a panel are a tenth as wide
MASS_TOLERANCE = 4e-3  # interpolation error in a panel, times its share of the path's mass
CURVE_TOLERANCE = 2e-2
FOCUS_TOLERANCE = 3e-3
KINK_TOLERANCE = 1e-3
TAIL_TOLERANCE = 1e-4
SMOOTH_SHARE = 0.3  # of the last coefficients; nine smooth panels in ten miss by under twice this
SPIKE = 0.15  # nats above a normal peak; a spike that is lower holds under a hundredth of the mass
MAX_RISE = 40  # nats across a panel that the Gauss rule integrates well
FIRST_WIDTH = 5.5  # conditional standard deviations
MAX_SPLITS = 12  # for accuracy at a level: a jump of the density is then placed to 1e-3
MAX_MASS_SPLITS = 26  # for a path's mass, which may lie in a spike a millionth of its length
MAX_GROWTH = 30
MAX_PANELS_PER_PATH = 80
PANELS_PER_LANDMARK = 16
NEGLIGIBLE = 16.0  # nats below what else there is: a ten millionth
MAX_TURNING_GROWTH = 12  # to 20,000 standard deviations; a level that oscillates never arrives


@dataclass(frozen=True)
class Panels:
    """Pieces of paths. Node values run down the first axis."""

    path: Array
    middle: Array
    half_width: Array
    log_density: Array
    level: Array
    log_mass: Array  # of the density that the draws follow; only a path's total is exact
    error: Array  # of the interpolated log density

    def __getitem__(self, index: Array | slice) -> Panels:
        columns = [getattr(self, each.name) for each in fields(self)]
        if isinstance(index, slice):
            return Panels(*(each[..., index] for each in columns))
        chosen = index.nonzero()[0] if index.dtype == bool else index
        return Panels(*(each.take(chosen, axis=-1) for each in columns))

    @classmethod
    def join(cls, parts: Sequence[Panels]) -> Panels:
        """Put sets of panels end to end."""
        columns = ([getattr(part, each.name) for part in parts] for each in fields(cls))
        return cls(*(np.concatenate(column, axis=-1) for column in columns))


@dataclass(frozen=True)
class Reach:
    """The levels that each path must resolve: a range, and sharply the `focus` levels."""

    low: Array | float
    high: Array | float
    focus: Array  # (k, paths) or (k, 1)
    tails: bool = False  # whether the mass beyond a focus level matters, however small
    edges: Array | None = None  # the only levels in the range that matter, if all paths share them
    turns: bool = True  # whether the level may turn between a panel's nodes
    support: Support = field(default_factory=Support)
    patience: float = 0.0  # nats of density at which a far level may lie
    corners: bool = False  # whether the level's formula has branches
    mass_tolerance: float = MASS_TOLERANCE

    def overlaps(self, path: Array, lowest: Array, highest: Array) -> Array:
        """Tell which of these ranges of levels meet the range of their path."""
        return (highest >= _of(self.low, path)) & (lowest <= _of(self.high, path))

    def holds_focus(self, path: Array, lowest: Array, highest: Array) -> Array:
        """Tell which of them hold a focus level."""
        focus = _of(self.focus, path)
        return np.any((highest >= focus) & (lowest <= focus), axis=0)

    def possible(self, level: Array) -> tuple[Array, Array]:
        """Return the range that a level with these node values may have between the nodes."""
        lowest, highest = level.min(axis=0), level.max(axis=0)
        if not self.turns:
            return lowest, highest
        # A corner between two nodes overshoots them by at most a third of their range. That
        # holds for the values: where they touch a bound, the level is infinite.
        low, high = self.support.value(lowest), self.support.value(highest)
        margin = np.nan_to_num(high - low) / 3
        return (
            np.fmin(self.support.level(low - margin), lowest),
            np.fmax(self.support.level(high + margin), highest),
        )


def _of(values: Array | float, path: Array) -> Array | float:
    """Select the entries of these paths, unless one entry serves them all."""
    return np.asarray(values)[..., path] if np.shape(values)[-1:] > (1,) else values


def fit_panels(
    evaluate: PathFunction,
    count: int,
    reach: Reach,
    tilt: PointFunction | None = None,
    landmarks: Array | None = None,
) -> Panels:
    """Cover each path with panels, splitting the poorly fitted and extending into the tails.

    Position 0 of each path is a draw. With a `tilt`, the draws follow the density times
    `exp(tilt(level))`. `landmarks` holds positions, (k, paths) and padded with NaN, at which the
    density may have a peak that the nodes would step over. The levels are left as evaluated.
    """

    def tilted(log_density: Array, level: Array) -> Array:
        return log_density if tilt is None else log_density + tilt(level)

    low, high = np.broadcast_to(reach.low, count), np.broadcast_to(reach.high, count)
    focus = np.broadcast_to(reach.focus, (len(reach.focus), count))
    path = np.arange(count)
    probe, probe_level = evaluate(path, np.broadcast_to([[-1.0], [0.0], [1.0]], (3, count)))
    peak, half = _first_guess(tilted(probe, probe_level))
    # Priors often have a kink at the hypothesis, and a fit is exact there only at a panel's end.
    # But a corner of the level would not show so close to the end.
    target = focus[0] if len(focus) == 1 and not reach.turns else np.full(count, np.nan)
    shift = 2 * (target - probe_level[1]) / (probe_level[2] - probe_level[0]) - peak
    shift = np.where(np.abs(shift) < half, shift + HAIR * half, 0)
    cuts = np.stack([peak - 2 * half, peak + shift, peak + 2 * half])
    if landmarks is not None:
        heights, level = evaluate(path, np.nan_to_num(landmarks))
        matters = tilted(heights, level) > tilted(probe, probe_level)[1] - NEGLIGIBLE
        matters |= (level >= low) & (level <= high) & (heights > -np.inf)
        cuts = np.sort(np.concatenate([cuts, np.where(matters, landmarks, np.nan)]), axis=0)
    cuts = _jittered(cuts, np.where(shift, peak + shift, np.nan))
    (summit,) = tilted(*evaluate(path, peak[None]))
    cuts = np.sort(np.vstack([cuts, _spike(tilted(probe, probe_level), peak, summit)]), axis=0)
    place, path = np.nonzero(cuts[1:] > cuts[:-1])
    start, stop = cuts[place, path], cuts[place + 1, path]
    middle, half = (start + stop) / 2, (stop - start) / 2
    # 0 once a panel is no longer at the end of its path
    outward = (stop == np.nanmax(cuts, axis=0)[path]).astype(int) - (start == cuts[0, path])
    splits = np.zeros(len(path), dtype=int)
    log_total = np.full(count, -np.inf)  # a lower bound of each path's mass
    log_beyond = np.full(count, np.inf)  # roughly the mass beyond the focus
    log_met = np.full((2, 1), -np.inf)  # the best density so far at the two ends of the range
    accepted: list[Panels] = []
    budget = MAX_PANELS_PER_PATH * count + PANELS_PER_LANDMARK * (len(path) - 2 * count)

    for step in range(MAX_GROWTH + MAX_MASS_SPLITS + 1):
        log_density, level = evaluate(path, middle + half * NODES[:, None])
        drawn = tilted(log_density, level)
        log_half = np.log(half)
        steps = np.minimum(drawn[1:], drawn[:-1]) + LOG_GAPS
        np.maximum.at(log_total, path, steps.max(axis=0) + log_half)
        baseline = log_total[path] - log_half
        top = drawn.max(axis=0)
        share = np.exp(np.minimum(top - baseline, 0))
        # The panel holds the draw, however narrow its peak.
        share[(np.abs(middle) <= half) & (splits < MAX_SPLITS)] = 1
        mass_error = _fit_error(drawn)
        capped = np.minimum(mass_error, np.where(splits < MAX_SPLITS, 1e3, 10))
        rough = capped * share > reach.mass_tolerance
        rough |= (top - drawn.min(axis=0) > MAX_RISE) & (share > TAIL_TOLERANCE)

        error = mass_error if tilt is None else _fit_error(log_density)
        depth = np.maximum(baseline - (top if tilt is None else log_density.max(axis=0)), 0)
        span = reach.possible(level)
        wanted, sharp = reach.overlaps(path, *span), reach.holds_focus(path, *span)
        tolerance = np.where(sharp, FOCUS_TOLERANCE, CURVE_TOLERANCE * (1 + depth / 8))
        kink = _kink_error(np.abs(TO_CHEBYSHEV[-4:] @ log_density))
        poor = (error > tolerance) | (kink > np.where(sharp, KINK_TOLERANCE, tolerance))
        budget -= len(path)
        split = wanted & poor & (depth < 1e9) & (splits < MAX_SPLITS)
        split |= rough & (splits < MAX_MASS_SPLITS)
        split &= np.isfinite(top) & (budget > 0) & (step < MAX_GROWTH + MAX_MASS_SPLITS)

        (keep,) = (~split & np.isfinite(top)).nonzero()
        columns = path, middle, half, log_density, level, drawn
        accepted.append(_finish(*(each.take(keep, axis=-1) for each in columns)))

        ends = np.flatnonzero(outward) if step < MAX_GROWTH else np.zeros(0, dtype=int)
        last, inner = np.where(outward[ends] > 0, [[-1], [-3]], [[0], [2]])
        end_depth = baseline[ends] - drawn[last, ends]
        fall = np.maximum(drawn[inner, ends] - drawn[last, ends], 0)
        heavy = np.exp(-end_depth) > TAIL_TOLERANCE * np.clip(fall, 0.5, 10)
        if reach.tails:
            smallest = np.maximum(log_density.min(axis=0), log_density.max(axis=0) - 1e4) + log_half
            np.minimum.at(log_beyond, path[sharp], smallest[sharp])
            remaining = log_density[last, ends] + log_half[ends] - fall
            heavy |= remaining > log_beyond[path[ends]] + np.log(TAIL_TOLERANCE)
        travel = level[last, ends] - level[inner, ends]
        short = np.where(
            travel > 0, high[path[ends]] - level[last, ends], level[last, ends] - low[path[ends]]
        )
        approaching = (short > 0) & (short < 1e4 * np.abs(travel)) & (end_depth < 1e9)
        if reach.turns:
            # Another branch matters until it lies far below those that have met the range's ends.
            limits = np.stack([low[path], high[path]])
            met = (level.min(axis=0) <= limits) & (limits <= level.max(axis=0))
            floors = np.where(met, log_density.min(axis=0) - log_total[path], -np.inf)
            log_met = np.fmax(log_met, np.fmax.reduce(floors, axis=1, keepdims=True))
            approaching |= (travel == 0) & (end_depth < reach.patience)
            # A level that runs off towards a bound may come back from it, as a distance does.
            bounded = np.isfinite(np.where(travel > 0, reach.support.high, reach.support.low))
            approaching |= bounded & (end_depth < 3 * NEGLIGIBLE + reach.patience)
            approaching &= (
                log_density[last, ends] - log_total[path[ends]] > log_met.min() - NEGLIGIBLE
            )
            approaching &= step < MAX_TURNING_GROWTH
        grow = ends[heavy | approaching]

        halves = np.flatnonzero(split)
        if not len(halves) and not len(grow):
            break
        cut = (target[path] - level[0])[halves] / (level[-1] - level[0])[halves]
        cut = np.where(
            (np.abs(cut - 0.5) < 0.499) & (level_error(level[:, halves]) < 1e-3), cut + HAIR, 0.5
        )
        left, right = half[halves] * cut, half[halves] * (1 - cut)
        grown = np.maximum(np.abs(middle[grow] - peak[path[grow]]) + half[grow], half[grow])
        middle = np.concatenate(
            [
                middle[halves] - right,
                middle[halves] + left,
                middle[grow] + outward[grow] * (half[grow] + grown),
            ]
        )
        half = np.concatenate([left, right, grown])
        path = np.concatenate([path[halves], path[halves], path[grow]])
        splits = np.concatenate([splits[halves] + 1, splits[halves] + 1, np.zeros_like(grow)])
        outward = np.concatenate([np.zeros(2 * len(halves), dtype=int), outward[grow]])

    return Panels.join(accepted)


def horner(powers: Array, x: Array) -> Array:
    """Evaluate polynomials whose coefficients run down the first axis, lowest first."""
    value = powers[-1] * x
    for coefficient in powers[-2:0:-1]:
        value += coefficient
        value *= x
    return value + powers[0]


def _jittered(cuts: Array, fixed: Array) -> Array:
    """Move each path's cuts a little, except a `fixed` one.

    Paths may all be alike. An error that the coefficients hide would then be a bias, not noise.
    """
    gaps, none = np.diff(cuts, axis=0), np.full((1, cuts.shape[1]), np.nan)
    room = np.fmin(np.vstack([none, gaps]), np.vstack([gaps, none]))
    turns = (np.arange(cuts.shape[1]) + np.arange(len(cuts))[:, None] ** 2) * GOLDEN % 1
    # An end that moved inwards would often call for one more panel.
    outward = (cuts == np.nanmax(cuts, axis=0)).astype(int) - (cuts == cuts[0])
    shares = np.where(outward, outward * turns, 2 * turns - 1)
    return np.where(cuts == fixed, cuts, cuts + JITTER * shares * room)


def _first_guess(probe: Array) -> tuple[Array, Array]:
    """Fit a normal curve to three points; return its peak and the first panels' half width."""
    curvature = 2 * probe[1] - probe[0] - probe[2]
    usable = np.isfinite(curvature) & (curvature > 1e-4)
    scale = np.where(usable, np.maximum(curvature, 1e-4) ** -0.5, 1.0).clip(1e-4, 30)
    peak = np.where(usable, (probe[2] - probe[0]) / 2 * scale**2, 0.0)
    return peak.clip(-3 * scale, 3 * scale), FIRST_WIDTH / 2 * scale


def _spike(probe: Array, peak: Array, summit: Array) -> Array:
    """Return where a path may have a spike, which shows only at a node; NaN if it has none.

    A spike amid a slab lies at the slab's peak, unless a probe on its flank misled that guess.
    """
    bend = probe[0] + probe[2] - 2 * probe[1]
    excess = summit - probe[1] - peak * (probe[2] - probe[0] + peak * bend) / 2
    misled = (bend > 0) | (excess < -SPIKE)
    return np.where(excess > SPIKE, peak, np.where(misled, probe.argmax(axis=0) - 1.0, np.nan))


def _fit_error(values: Array) -> Array:
    """Estimate the interpolation error from the last two Chebyshev coefficients."""
    last = np.abs(TO_CHEBYSHEV[-2:] @ values)
    return np.fmin(0.1 * last[0] + last[1], np.inf)


def _decay(size: Array) -> Array:
    """Return the size of the last two Chebyshev coefficients over that of the two before."""
    return (size[-2] + size[-1]) / (size[-4] + size[-3] + 1e-300)


def _kink_error(size: Array) -> Array:
    """Estimate what slowly falling coefficients leave out, as at a Laplace prior's peak."""
    return (size[-2] + size[-1]) * np.minimum(15 * _decay(size) ** 2, 5)


def level_error(level: Array, miss: Array | float = 0.0) -> Array:
    """Return the relative error of the interpolated slope: infinite unless plainly monotone.

    `miss` is how far the polynomial was seen to be from the level between two nodes.
    """
    size = np.abs(TO_CHEBYSHEV[1:] @ (level - level[0]))
    monotone = np.arange(2, DEGREE + 1) ** 2 @ size[1:] <= 0.9 * size[0]
    # A corner's slope is off by half its change, which is some forty times these coefficients.
    error = 4 * (0.1 * size[-2] + size[-1]) + 10 * _kink_error(size)
    error = np.fmax(error, 16 * miss)
    # Rounding alone leaves this much, as at a large offset.
    error = np.maximum(error - 100 * np.spacing(np.abs(level[0])), 0)
    return np.where(size.any(axis=0), np.where(monotone, error / size[0], np.inf), 0)


def _finish(
    path: Array, middle: Array, half: Array, log_density: Array, level: Array, drawn: Array
) -> Panels:
    """Integrate accepted panels. Those with a jump or a wall in them get low-order fits."""
    error = _fit_error(log_density)
    for values, unfit in ((log_density, error > 1), (drawn, _fit_error(drawn) > 1)):
        if unfit.any():
            values[:, unfit] = _straighten(values[:, unfit])
    at_gauss = TO_GAUSS @ drawn
    top = at_gauss.max(axis=0)
    at_gauss -= top
    log_mass = np.log(half * (GAUSS_WEIGHTS @ np.exp(at_gauss, out=at_gauss))) + top
    size = np.abs(TO_CHEBYSHEV[-4:] @ log_density)
    # What a polynomial leaves out is smaller than its last terms, if those fall fast.
    share = np.where(error > 1, 1, np.clip(3 * _decay(size), SMOOTH_SHARE, 1))
    error = share * error + _kink_error(size) / 2
    return Panels(path, middle, half, log_density, level, log_mass, np.fmin(error, 1))


def chord(values: Array) -> Array:
    """Return the straight line between the end nodes."""
    return values[0] + (values[-1] - values[0]) * (NODES[:, None] + 1) / 2


def _straighten(log_density: Array) -> Array:
    """Replace a polynomial that would overshoot by a chord, or by half the height at a wall."""
    top = log_density.max(axis=0)
    walled = ~np.isfinite(log_density).all(axis=0)
    return np.where(walled, top - np.log(2), chord(np.maximum(log_density, top - 1e6)))
