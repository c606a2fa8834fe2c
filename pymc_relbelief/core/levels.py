"""Split panels until the quantity is smooth and monotone on each one that matters.

The density is already fitted, so only the quantity is evaluated again.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.panels import (
    CURVE_TOLERANCE,
    DEGREE,
    FOCUS_TOLERANCE,
    NEGLIGIBLE,
    NODES,
    TO_POWERS,
    Panels,
    Reach,
    chord,
    horner,
    level_error,
)

MAX_ROUNDS = 28  # each divides a width by 3 or more, which takes it down to rounding
MAX_PANELS_PER_PATH = 400  # a quantity that needs more is noise, or oscillates without end
# Shares of the density's panel within which a jump is placed: beside the hypothesis, whose cell is
# a millionth wide, and elsewhere.
JUMP_WIDTHS = 1e-9, 1e-7
POLE_WIDTH = 1e-3  # and a pole, which parts the mass of the two tails
HIDDEN_WIDTH = 1e-4  # and the narrowest stretch of another formula that is looked for
MIN_PANELS = 60_000  # for all the paths, however few: a tenth of a second
SHRINKING = 0.5  # of the level's bend in a round; at a corner a third is left, at a pole all
END_TOLERANCE = 1e-6
CURVE_EDGES = 8  # a grid with no more serves only a point or an event
ROUNDING = 1e-13  # a relative change of the level that is no change
BLIND_SPOTS = np.array([-0.67, 0.67])  # a corner there leaves the last two coefficients near 0
GAPS = np.diff(NODES)[:, None]

# (paths (m,), positions (k, m)) -> values (k, m), or several of them along a third axis
type AlongPaths = Callable[[Array, Array], Array]


def resolve_levels(
    panels: Panels, levels: AlongPaths, reach: Reach, guards: AlongPaths | None = None
) -> Panels:
    """Return panels on each of which the level is nearly linear, or may be taken as constant.

    The zeros of the `guards` show where another formula may hold between two nodes.
    """
    count = panels.path.max(initial=0) + 1
    per_path = MAX_PANELS_PER_PATH + 4 * (0 if reach.edges is None else len(reach.edges))
    done, budget = [], max(per_path * count, MIN_PANELS)
    whole, growing = panels.half_width, np.full(len(panels.path), reach.turns)
    bend = _bend(panels.level) if reach.turns else whole  # which a pole keeps and a corner loses
    relevance = _Relevance(panels, count, reach.edges) if reach.turns else None
    for step in range(MAX_ROUNDS + 1):
        level, span = panels.level, reach.possible(panels.level)
        sharp = reach.holds_focus(panels.path, *span)
        # An error in a crossing's place moves it along the density's slope.
        misfit = level_error(level, _miss(panels, levels) if reach.corners else 0.0)
        misfit *= 1 + np.minimum(np.ptp(panels.log_density, axis=0), 1e3) / 20
        bent = ~(misfit <= _tolerance(panels, sharp, reach))
        hiding = np.zeros(len(bent), bool)
        if guards is not None:
            hiding = (panels.half_width > HIDDEN_WIDTH * whole) & _hides(panels, bent, guards)
        error = np.hypot(panels.error, np.where(bent, 0, misfit / 4))
        if not bent.any() and not hiding.any():
            done.append(replace(panels, error=error))
            break
        narrow = panels.half_width <= np.where(sharp, *JUMP_WIDTHS) * whole
        slim = growing & (panels.half_width <= POLE_WIDTH * whole)
        wanted = bent & _worth_splitting(panels, span, growing, narrow, slim, reach) | hiding
        if relevance is not None:
            wanted &= relevance.of(panels, span, ~bent & ~hiding)
        budget -= 3 * wanted.sum()
        split = wanted & (budget > 0) & (step < MAX_ROUNDS)
        # What the budget leaves unresolved gets a chord, and an error that tells of it.
        level = np.where(bent, level[DEGREE // 2], level)
        level[:, wanted] = chord(panels.level[:, wanted])
        done.append(replace(panels, level=level, error=np.where(wanted, 1, error))[~split])
        if not split.any():
            break
        bend = SHRINKING * bend[split]
        panels = _thirds(panels[split], levels)
        after = np.ptp(panels.level - chord(panels.level), axis=0).reshape(3, -1)
        # A pole lies in the most bent part, or just across a cut. Noise would bend all three.
        likely = (after == after.max(axis=0)) | (after > 3 * after.min(axis=0))
        growing = (reach.turns & likely & (after > bend)).ravel()
        whole, bend = np.tile(whole[split], 3), np.tile(bend, 3)
    return done[0] if len(done) == 1 else Panels.join(done)


def _miss(panels: Panels, levels: AlongPaths) -> Array:
    """Return how far each panel's polynomial is from the level at its blind spots."""
    found = levels(panels.path, panels.middle + panels.half_width * BLIND_SPOTS[:, None])
    fitted = horner(TO_POWERS @ (panels.level - panels.level[0]), BLIND_SPOTS[:, None])
    return np.abs(found - panels.level[0] - fitted).max(axis=0)


def _tolerance(panels: Panels, sharp: Array, reach: Reach) -> Array:
    """Return the error allowed in each panel's level."""
    tolerance = np.where(sharp, FOCUS_TOLERANCE, CURVE_TOLERANCE)
    if reach.turns and sharp.any():
        # A corner very near an end barely shows, and may hide a whole window of the hypothesis.
        ends = panels.level[[0, -1]]
        margin = 0.01 * np.abs(ends[1] - ends[0])
        for end in ends:
            tolerance[reach.holds_focus(panels.path, end - margin, end + margin)] = END_TOLERANCE
    if reach.corners and reach.edges is not None and len(reach.edges) > CURVE_EDGES:
        # Under a vague prior, the whole curve may lie that near the end of one panel.
        tolerance[np.ptp(panels.level, axis=0) > 3 * np.ptp(reach.edges)] = END_TOLERANCE
    return tolerance


def _worth_splitting(
    panels: Panels,
    span: tuple[Array, Array],
    growing: Array,
    narrow: Array,
    slim: Array,
    reach: Reach,
) -> Array:
    """Mark the panels in which the level may cross an edge, other than by a leap."""
    level = panels.level
    crossing = overlapping = reach.overlaps(panels.path, *span)
    if reach.edges is not None:
        crossing = reach.edges.searchsorted(span[0]) < reach.edges.searchsorted(span[1], "right")
    rises = np.diff(level, axis=0)
    largest = np.abs(rises).max(axis=0)
    # A pole reaches every level, however little of it the nodes show.
    crossing = crossing | growing & ~_past_range(level, slim, reach)
    # At a jump one rise is all there is; at a pole the sign changes, and no node is in range.
    jump = largest > 0.99 * np.abs(rises).sum(axis=0)
    pole = overlapping & (largest > np.abs(level).max(axis=0))
    pole &= ~reach.overlaps(panels.path, level, level).any(axis=0)
    # With a whole curve's range between its two sides, a pole cannot be a steep crossing.
    # The mass beside it still matters to a hypothesis that takes in a whole tail.
    wide = reach.edges is not None and len(reach.edges) > CURVE_EDGES and not reach.tails
    return (
        crossing
        & ~((jump | pole) & narrow | pole & wide & slim)
        & (largest > ROUNDING * np.abs(level[0]))
    )


class _Relevance:
    """The density that finished panels have at each edge, beside which others may be negligible."""

    def __init__(self, panels: Panels, count: int, edges: Array | None) -> None:
        assert edges is not None  # paths on which the level may turn share their edges
        self.log_total, self.edges = np.full(count, -np.inf), edges
        np.maximum.at(self.log_total, panels.path, panels.log_mass)
        self.floor = np.full(len(edges) + 1, -np.inf)

    def of(self, panels: Panels, span: tuple[Array, Array], finished: Array) -> Array:
        """Take note of the `finished` panels, and mark those that still matter."""
        some = panels[np.flatnonzero(finished)[:: 1 + finished.sum() // 512]]
        lowest, highest = np.sort(some.level[[0, -1], :, None], axis=0)
        heights = some.log_density.min(axis=0) - self.log_total[some.path]
        found = np.where((lowest < self.edges) & (self.edges < highest), heights[:, None], -np.inf)
        self.floor[:-1] = np.maximum(self.floor[:-1], found.max(axis=0, initial=-np.inf))
        self.floor[-1] = self.floor[:-1].min()  # for a panel with no edge, which may hold a pole
        ranges = np.column_stack(
            [self.edges.searchsorted(span[0]), self.edges.searchsorted(span[1])]
        )
        floors = np.minimum.reduceat(self.floor, ranges.ravel())[::2]
        floors = np.where(ranges[:, 0] < ranges[:, 1], floors, self.floor[-1])
        return panels.log_density.max(axis=0) - self.log_total[panels.path] > floors - NEGLIGIBLE


def _hides(panels: Panels, bent: Array, guards: AlongPaths) -> Array:
    """Mark the panels in which the guards may have two zeros between a pair of nodes."""
    values = guards(panels.path, panels.middle + panels.half_width * NODES[:, None])
    changes = np.diff(values > 0, axis=0)
    # A corner between two nodes overshoots them by at most a third of their range.
    near = np.abs(values).min(axis=0) < np.ptp(values, axis=0) / 3
    curved = level_error(values.reshape(len(values), -1)).reshape(near.shape) > 1e-3
    dipping = near & curved & ~changes.any(axis=0)
    # Two formulas may also agree at a node that is alone in its stretch, as t and 0 do at t = 0.
    twice = (changes.sum(axis=2) > 1).any(axis=0) | (changes[1:] & changes[:-1]).any(axis=(0, 2))
    return dipping.any(axis=1) | ((twice | changes[[0, -1]].any(axis=(0, 2))) & ~bent)


def _past_range(level: Array, slim: Array, reach: Reach) -> Array:
    """Mark the panels that lie beyond the range, and whose bend only leads further away."""
    past = np.zeros(level.shape[1], bool)
    for side, end in ((-1, np.min(reach.low)), (1, np.max(reach.high))):
        outward = side * level
        peaked = (outward.argmin(axis=0) % DEGREE == 0) & (abs(outward.argmax(axis=0) - 3) < 2)
        # Or it curves towards a pole past its end.
        peaked |= np.diff(np.diff(outward, axis=0) / GAPS, axis=0).min(axis=0) > 0
        # From afar, a pole that changes sign looks the same. Beside a bound there is none.
        peaked &= slim | np.isfinite(reach.support.bound(side))
        past |= peaked & (outward.min(axis=0) > side * end)
    return past


def _bend(level: Array) -> Array:
    """Return the range about the chord, without the extremes, which may lie close to a pole."""
    ordered = np.sort(level - chord(level), axis=0)
    return np.fmax(ordered[-2] - ordered[1], 0)


def _thirds(panels: Panels, levels: AlongPaths) -> Panels:
    """Cut each panel in three."""
    ones = np.ones(len(panels.path))
    cuts = np.stack([-ones, *_cuts(panels.level), ones])
    centre, part = (cuts[1:] + cuts[:-1]).ravel() / 2, np.diff(cuts, axis=0).ravel() / 2
    whole = panels[np.tile(np.arange(len(ones)), 3)]
    inner = centre + part * NODES[:, None]
    level = levels(whole.path, whole.middle + whole.half_width * inner)
    return replace(
        whole,
        middle=whole.middle + whole.half_width * centre,
        half_width=whole.half_width * part,
        log_density=horner(TO_POWERS @ whole.log_density, inner),
        level=np.where(np.isnan(level), whole.level[DEGREE // 2], level),
        log_mass=whole.log_mass + np.log(part),
    )


def _cuts(level: Array) -> tuple[Array, Array]:
    """Return two places in (-1, 1) that closely enclose a corner or a jump, or else the thirds."""
    slopes = np.diff(level, axis=0) / GAPS
    bends = np.abs(np.diff(slopes, axis=0))
    across = bends[1:] + bends[:-1]
    gap, panel = across.argmax(axis=0) + 1, np.arange(level.shape[1])
    # A parabola has little over half of its bend across one gap.
    abrupt = across[gap - 1, panel] > 0.8 * bends.sum(axis=0)
    before, within, after = (slopes[gap + shift, panel] for shift in (-1, 0, 1))
    meeting = (within - after) / (before - after)  # of the two sides' lines, as a share of the gap
    corner = np.abs(meeting - 0.5) < 0.52
    first, second = (
        NODES[gap] + GAPS[gap, 0] * np.where(corner, meeting + offset, end)
        for offset, end in ((-0.01, 0), (0.01, 1))
    )
    return np.where(abrupt, first, -1 / 3), np.where(abrupt, second, 1 / 3)
