"""Tell from the prior alone whether its density is infinite at a point.

The density is the mean of the conditional densities on any lines. It is finite if the terms of
some lines have a mean, which the shape of their upper tail tells.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from pymc_relbelief.core.belief import Question
from pymc_relbelief.core.conditioning import OnPaths
from pymc_relbelief.core.crowd import Redraw
from pymc_relbelief.core.frames import Survey
from pymc_relbelief.core.laws import Array, Samples, ScalarLaw
from pymc_relbelief.core.layout import Layout
from pymc_relbelief.core.paths import Paths, axis_lines, regression_lines

SEED = 0  # the verdict is a property of the model, and must not change with the user's seed
DRAWS, MORE_DRAWS = 32_000, 2**18
AMID = 0.01  # of the draws on each side; in a tail, terms are heavy for other reasons
CROWDING = 3.5  # errors by which the draws are denser near the point; a logarithmic pole has 6
NEAREST = 400, 2500  # draws whose lines are followed: the large terms are among theirs
NEAREST_VALUES = 1e5  # their coordinates; a wide model has fewer draws in all
TAIL = 120  # terms, which give the shape to a tenth
# The shape is 1 at a logarithmic pole, as that of a * b, and 1/2 at the cusp of a * b + c * d.
MAX_SHAPE = 0.72
FLAT = 0.3  # of the median slope, at a fiftieth of them
FEWEST_GAPS, MOST_GAPS = 50, 4000  # on each side; fewer show nothing, and more are less near
CUSP = 0.03  # by which a Laplace peak raises the mean of their logs; a logarithmic pole gives 0.2
UNCLEAR = 0.12  # two errors of a shape near that


def is_singular(
    values: Array, layout: Layout, question: Question, redraw: Redraw, suspected: bool = False
) -> bool:
    """Whether the hypothesis is a point amid the prior's `values`, with an infinite density.

    Unless that is `suspected`, it is tested only if the values crowd about the point.
    """
    if (gaps := _gaps(values, layout, question)) is None:
        return False
    assert question.hypothesis is not None
    if not (crowded := _crowded(gaps)) and not suspected:
        return False
    law = redraw(SEED, DRAWS)
    # A funnel makes terms heavy too. A faint pole lies where the quantity's slope vanishes.
    if not crowded and not _levels_off(law, question.hypothesis.low):
        return False
    shape = _lightest_tail(law, layout, question)
    if abs(shape - MAX_SHAPE) < UNCLEAR:  # a faint pole shows only further out in the tail
        shape = (shape + _lightest_tail(redraw(SEED, MORE_DRAWS), layout, question)) / 2
    return shape >= MAX_SHAPE


def looks_singular(prior: Samples, layout: Layout, question: Question) -> bool:
    """Whether draws get ever denser towards the hypothesis, from both sides, as far as they show.

    Where the density is flat, the logs of the nearest gaps lie 1 below their largest on average.
    """
    if (gaps := _gaps(prior.ordered, layout, question)) is None:
        return False
    inner = []
    for side in (gaps[gaps.searchsorted(0, "right") :], gaps[: gaps.searchsorted(0)][::-1]):
        count = min(len(gaps) // 20, len(side) // 2, MOST_GAPS)
        if count < FEWEST_GAPS:
            return False
        logs = np.log(np.abs(side[: count + 1]))
        # Draws by MCMC are worth about a quarter of their number.
        chance = (4 if prior.chains else 2) / np.sqrt(count)
        if logs[-1] - logs[:-1].mean() < 1 + CUSP + chance:
            return False
        inner.append(logs[count // 4] - logs[: count // 4].mean())
    return bool(np.mean(inner) > 1 + CUSP)


def _gaps(values: Array, layout: Layout, question: Question) -> Array | None:
    """Return the draws less the hypothesis, if that is a point amid their continuous part."""
    point = question.hypothesis
    if not point or not point.is_point or question.delta or layout.is_event or not layout.smooth:
        return None
    gaps = (values[~np.isin(values, layout.atoms)] if len(layout.atoms) else values) - point.low
    on_atom = (np.abs(layout.atoms - point.low) <= 1e-9 * abs(point.low)).any()
    amid = len(gaps) >= 500 and AMID < np.count_nonzero(gaps > 0) / len(gaps) < 1 - AMID
    return gaps if amid and not on_atom else None


def _levels_off(law: ScalarLaw, value: float) -> bool:
    """Whether the quantity is nearly flat at some of the draws that are nearest to a value."""
    points = law.draws.points[np.argsort(np.abs(law.values - value))[: NEAREST[0]]]
    slopes = law.slopes(points) * law.draws.scale
    # Around a saddle, no coordinate moves the quantity one way only.
    steady = (slopes > 0).any(axis=0) != (slopes < 0).any(axis=0)
    sizes = np.linalg.norm(slopes, axis=1)
    return not steady.any() and bool(np.quantile(sizes, 0.02) < FLAT * np.median(sizes))


def _lightest_tail(law: ScalarLaw, layout: Layout, question: Question) -> float:
    """Return the smallest shape of the terms' tail on any lines, or one that is clearly small."""
    assert question.hypothesis is not None
    grid, point = layout.grid(question), question.hypothesis
    survey = Survey(law, grid, layout.atoms, 0.0, np.random.default_rng(SEED))
    count = int(np.clip(NEAREST_VALUES / len(law.draws.scale), *NEAREST))
    rows = np.argsort(np.abs(law.values - point.low))[:count]

    def candidates() -> Iterator[Paths]:
        lines = map(survey.checked, chain(axis_lines(law), [regression_lines(law)]))
        yield from (each for each in lines if each.monotone)
        if survey.turns or survey.varies:
            yield from survey.frames[-1:]

    shapes = []
    for paths in candidates():
        owners, _, logs = OnPaths(law, paths, grid).landings(rows, grid.focus[0])
        terms = np.sort(np.bincount(owners, np.exp(logs - logs.max(initial=0)), len(rows)))[::-1]
        tail = np.log(terms[: min(TAIL, len(law.values) // 40)])
        if np.isfinite(tail).all():
            shapes.append(np.mean(tail - tail[-1]))  # Hill's estimate
            if shapes[-1] < MAX_SHAPE - UNCLEAR:
                break
    return float(min(shapes, default=0))


def _crowded(gaps: Array) -> bool:
    """Whether the draws get denser as their gaps to a point shrink."""
    ranks = np.array([max(len(gaps) // 200, 80), len(gaps) // 4])
    near, wide = ranks / np.sort(np.abs(gaps))[ranks]
    return bool(np.log(near / wide) > CROWDING / np.sqrt(ranks[0]))
