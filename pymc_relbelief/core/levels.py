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
    NODES,
    TO_POWERS,
    Panels,
    Reach,
    horner,
    nearly_linear,
)

MAX_ROUNDS = 28  # each divides a width by 3 or more, which takes it down to rounding
MAX_PANELS_PER_PATH = 400  # a quantity that needs more is noise, or oscillates without end
# Shares of the density's panel within which a jump is placed: beside the hypothesis, whose cell is
# a millionth wide, and elsewhere.
JUMP_WIDTHS = 1e-9, 3e-6
HIDDEN_WIDTH = 1e-4  # and the narrowest stretch of another formula that is looked for
ROUNDING = 1e-13  # a relative change of the level that is no change
GAPS = np.diff(NODES)[:, None]

# (paths (m,), positions (k, m)) -> values (k, m), or several of them along a third axis
AlongPaths = Callable[[Array, Array], Array]


def resolve_levels(
    panels: Panels, levels: AlongPaths, reach: Reach, guards: AlongPaths | None = None
) -> Panels:
    """Return panels on each of which the level is nearly linear, or may be taken as constant.

    The zeros of the `guards` show where another formula may hold between two nodes.
    """
    done, budget = [], MAX_PANELS_PER_PATH * (panels.path.max(initial=0) + 1)
    whole = panels.half_width
    growing = np.full(len(panels.path), reach.turns)
    for step in range(MAX_ROUNDS + 1):
        level = panels.level
        lowest, highest = reach.possible(level)
        sharp = reach.holds_focus(panels.path, lowest, highest)
        bent = ~nearly_linear(level, np.where(sharp, FOCUS_TOLERANCE, CURVE_TOLERANCE))
        hiding = np.zeros(len(bent), bool)
        if guards is not None:
            hiding = (panels.half_width > HIDDEN_WIDTH * whole) & _hides(panels, guards)
        if not bent.any() and not hiding.any():
            done.append(panels)
            break
        wanted = spans = reach.overlaps(panels.path, lowest, highest)
        if reach.edges is not None:
            wanted = reach.edges.searchsorted(lowest) < reach.edges.searchsorted(highest, "right")
        rises = np.diff(level, axis=0)
        sizes = np.abs(rises)
        # A pole reaches every level, however little of it the nodes show.
        wanted = wanted | growing & (rises.min(axis=0) < 0) & (rises.max(axis=0) > 0)
        # At a jump one rise is all there is; at a pole the sign changes, and no node is in range.
        leaps = sizes.max(axis=0) > 0.99 * sizes.sum(axis=0)
        leaps |= spans & ~reach.overlaps(panels.path, level, level).any(axis=0) & (sizes.max(axis=0) > np.abs(level).max(axis=0))
        wanted &= ~leaps | (panels.half_width > np.where(sharp, *JUMP_WIDTHS) * whole)
        wanted &= bent & (sizes.max(axis=0) > ROUNDING * np.abs(level[0]))
        wanted |= hiding
        budget -= 3 * wanted.sum()
        split = wanted & (budget > 0) & (step < MAX_ROUNDS)
        flattened = np.where(bent, level[DEGREE // 2], level)
        error = np.where(wanted, 1.0, panels.error)
        done.append(replace(panels, level=flattened, error=error)[~split])
        if not split.any():
            break
        before = _width(level[:, split])
        panels = _thirds(panels[split], levels)
        after = _width(panels.level).reshape(3, -1)
        # Only the widest part is followed for a pole, or noise would multiply the panels.
        growing = (reach.turns & (after == after.max(axis=0)) & (after > 0.7 * before)).ravel()
        whole = np.tile(whole[split], 3)
    return done[0] if len(done) == 1 else Panels.join(done)


def _hides(panels: Panels, guards: AlongPaths) -> Array:
    """Mark the panels in which the guards may have two zeros between a pair of nodes."""
    values = guards(panels.path, panels.middle + panels.half_width * NODES[:, None])
    changes = np.diff(values > 0, axis=0)
    # A corner between two nodes overshoots them by at most a third of their range.
    near = np.abs(values).min(axis=0) < np.ptp(values, axis=0) / 3
    bent = ~nearly_linear(values.reshape(len(values), -1), 1.0).reshape(near.shape)
    dipping = near & bent & ~changes.any(axis=0)
    return dipping.any(axis=1) | np.any(changes.sum(axis=2) > 1, axis=0)


def _width(level: Array) -> Array:
    """Return the range of the nodes without the extremes, which may lie close to a pole."""
    ordered = np.sort(level, axis=0)
    return ordered[-2] - ordered[1]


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
