"""The cells and nodes at which a quantity's prior and posterior are compared.

Estimates on a grid have these columns: the mass of each cell, the density at each edge, and for
a hypothesis with prior mass, the masses inside and outside it.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import special

from pymc_relbelief.core.belief import Hypothesis, Question
from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.support import Support

QUANTILES = special.ndtr(np.arange(-2.75, 2.8, 0.25))
OVERHANG = np.array([0.6, 1.4, 2.5])  # standard deviations beyond the outermost quantile
VALLEY = np.array([0.04, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.96])  # shares of a gap
HEAVY_TAIL = np.array([0.3, 0.7])
GRADING = np.array([-3, -1, -0.3, -0.1, 0.1, 0.3, 1, 3])  # nodes around a far reference value
PROBE_DEPTHS = np.array([6.0, 9.0, 12.0])  # levels from the posterior median towards a bound
MAX_DELTA_CELLS = 600
GAP = 300  # spreads over the number of draws; a normal law's 95% has spacings of up to 17
REMOTE = 0.005  # of the draws: about 20, too few to show that an estimate is half of the truth


def _nothing() -> Array:
    return np.zeros(0, dtype=int)


@dataclass(frozen=True)
class Grid:
    """Sorted `edges`, on the level scale, and what their columns stand for."""

    support: Support
    edges: Array
    bulk: tuple[float, float]  # the levels between which most of the posterior lies
    # The continuous part of the curve.
    node_levels: Array = field(default_factory=_nothing)
    node_columns: Array = field(default_factory=_nothing)
    # Its discrete part: atoms, the cells of width 2 * delta, or the two outcomes of an event.
    item_values: Array = field(default_factory=_nothing)
    item_columns: Array = field(default_factory=_nothing)
    item_half_width: float = 0.0
    # The hypothesis: a set of cells, or columns whose RB tends to that of a point.
    null_cells: Array | None = None
    limit_columns: Array = field(default_factory=_nothing)
    focus: Array = field(default_factory=_nothing)  # the levels that the hypothesis hinges on
    bound_side: int = 0  # -1 or +1 for a point hypothesis on a bound
    gap_columns: Array = field(default_factory=_nothing)  # of the curve, with no draws near them

    @cached_property
    def cells(self) -> int:
        """The number of cells."""
        return len(self.edges) + 1

    @cached_property
    def continuous_cells(self) -> Array:
        """A mask of the cells that are none of the items."""
        cells = np.ones(self.cells, bool)
        cells[self.item_columns[self.item_columns < self.cells]] = False
        return cells

    @property
    def is_event(self) -> bool:
        """Whether the levels are those of an event's margin."""
        return self.bulk == (-np.inf, np.inf)

    @property
    def null_columns(self) -> list[int]:
        """The columns that the evidence is computed from."""
        if self.null_cells is None:
            return self.limit_columns[-1:].tolist()
        return [2 * self.cells - 1, 2 * self.cells]

    @cached_property
    def null_groups(self) -> Array:
        """Masks of the columns that sum to the inside and the outside of the hypothesis."""
        groups = np.zeros((0 if self.null_cells is None else 2, 2 * self.cells - 1), dtype=bool)
        if self.null_cells is not None:
            groups[:, : self.cells] = self.null_cells, ~self.null_cells
        return groups

    @cached_property
    def bulk_columns(self) -> Array:
        """The columns of the curve where most of the posterior lies."""
        levels = np.concatenate([self.node_levels, self.support.level(self.item_values)])
        columns = np.concatenate([self.node_columns, self.item_columns])
        distance = np.maximum(self.bulk[0] - levels, levels - self.bulk[1])
        distance[(columns[:, None] == self.gap_columns).any(axis=1)] = np.inf
        return columns[distance <= max(distance.min(), 0)]

    @property
    def key_columns(self) -> list[int]:
        """The columns whose error says how good an estimate is."""
        return self.null_columns or self.bulk_columns[[0, -1]].tolist()

    def intervals(self, column: int) -> tuple[Array, Array]:
        """Return the starts and the stops of the levels that one of the null columns stands for."""
        if self.null_cells is None:
            return self.focus[-1:], self.focus[-1:]
        cells = self.null_cells if column == self.null_columns[0] else ~self.null_cells
        lower, upper = np.r_[-np.inf, self.edges][cells], np.r_[self.edges, np.inf][cells]
        return np.setdiff1d(lower, upper), np.setdiff1d(upper, lower)

    def nearest(self, column: int, levels: Array) -> float:
        """Return the level of a null column that is nearest to the middle of these draws."""
        if self.null_cells is None:
            return float(self.focus[-1])
        candidates = np.clip(middle := np.median(levels), *self.intervals(column))
        return float(candidates[np.argmin(np.abs(candidates - middle))])

    def is_remote(self, levels: Array, column: int, least: float = REMOTE) -> bool:
        """Whether too few of these draws lie at a null column, or beyond it, to vouch for it."""
        starts, stops = self.intervals(column)
        beyond = sum(
            min(np.count_nonzero(levels >= start), np.count_nonzero(levels <= stop))
            for start, stop in zip(starts, stops, strict=True)
        )
        return bool(beyond < least * len(levels))

    def is_beyond(self, levels: Array, column: int) -> bool:
        """Whether none of these draws lies at a null column, or further out."""
        return self.is_remote(levels, column, 0.5 / len(levels))

    @cached_property
    def _column_ranges(self) -> tuple[Array, Array]:
        sums = np.full(len(self.null_groups), np.nan)
        return (
            np.concatenate([[-np.inf], self.edges, self.edges, sums]),
            np.concatenate([self.edges, [np.inf], self.edges, sums]),
        )

    def columns_within(self, low: float, high: float) -> Array:
        """Mark the cells and the densities that lie wholly between two levels."""
        return (self._column_ranges[0] >= low) & (self._column_ranges[1] <= high)

    def columns_outside(self, low: float, high: float) -> Array:
        """Mark those that lie wholly below the first level or above the second."""
        return (self._column_ranges[1] <= low) | (self._column_ranges[0] >= high)

    def groups_of(self, coarser: Grid) -> Array:
        """Return masks of the columns that sum to each one of a grid with some of these edges."""
        (low, high), (lows, highs) = self._column_ranges, coarser._column_ranges
        alike = (low == high) == (lows == highs)[:, None]
        return alike & (low >= lows[:, None]) & (high <= highs[:, None])

    def columns_towards(self, levels: Array, level: float, column: int) -> Array:
        """Mark a null column, and the columns in that tail of these draws where `level` lies."""
        side = np.sign(level - np.median(levels))
        start = side * np.quantile(side * levels, 1 - REMOTE)
        columns = self.columns_within(*sorted([start, np.copysign(np.inf, side)]))
        columns[column] = True
        return columns

    def on_nodes(self, nodes: Array, bulk: tuple[float, float]) -> Grid:
        """Return a continuous grid for the same hypothesis, with other nodes."""
        kept = self.focus
        if len(self.limit_columns):
            kept = self.edges[self.limit_columns[0] - 1 : self.limit_columns[0] + 1]
            nodes = nodes[(nodes < kept[0]) | (nodes > kept[1])]
        edges = np.union1d(nodes, kept)
        starts = np.searchsorted(self.edges, np.r_[-np.inf, edges], side="right")
        return replace(
            self,
            edges=edges,
            bulk=bulk,
            node_levels=nodes,
            node_columns=len(edges) + 1 + np.searchsorted(edges, nodes),
            null_cells=None if self.null_cells is None else self.null_cells[starts],
            limit_columns=np.searchsorted(edges, self.focus)[: len(self.limit_columns)],
            gap_columns=_nothing(),
        )


def null_set(question: Question) -> Hypothesis | None:
    """Return the hypothesis, widened by `delta`."""
    point, delta = question.hypothesis, question.delta
    return Hypothesis(point.low - delta, point.high + delta) if point and delta else point


def make_grid(
    values: Array,
    support: Support,
    question: Question,
    atoms: Array | None = None,
    widen: tuple[float, float] = (1, 1),
    narrow_cell: bool = True,
    extra_nodes: Array | None = None,
    depth: float = 1.0,
) -> Grid:
    """Lay a grid over the posterior's sorted continuous `values`, the `atoms` and the hypothesis.

    A point hypothesis is a cell a millionth of a standard deviation wide. That gives the limit
    which defines RB even where the densities jump or are infinite. At a bound it is approached by
    probes, at `depth` times their usual distances.
    """
    atoms = np.zeros(0) if atoms is None else atoms
    hypothesis = null_set(question)
    levels = support.level(values)
    nodes, spread = _nodes(levels, widen) if len(levels) else (np.zeros(0), 1.0)
    core = levels if len(levels) else atoms
    bulk = float(core[len(core) // 40]), float(core[-1 - len(core) // 40])
    slack = 1e-9 * np.maximum(np.abs(atoms), np.diff(atoms).min() if len(atoms) > 1 else spread)
    focus, side, point = np.zeros(0), 0, None

    if hypothesis is not None:
        ends = np.array(sorted({hypothesis.low, hypothesis.high}))
        on_atom = hypothesis.is_point and np.any(np.abs(atoms - ends[0]) <= slack)
        if hypothesis.is_point and not on_atom:
            side = int(ends[0] >= support.high) - int(ends[0] <= support.low)
            point = None if side else float(support.level(ends[0]))
        else:
            # The set is closed, which matters where an atom lies on its end.
            pad = slack.max(initial=0)
            ends = np.array([hypothesis.low - pad, hypothesis.high + pad])
        focus = support.level(ends[(ends > support.low) & (ends < support.high)])
        if side:
            focus = _probes(levels, spread, support, side, depth)
            nodes = np.append(nodes, nodes[min(-side, 0)] + side * _ramp(spread))
            nodes = np.concatenate([nodes[side * (focus[0] - nodes) > 1], focus])
        elif len(levels):
            nodes = _reach_out(nodes, focus, spread)

    extra_nodes = np.zeros(0) if extra_nodes is None else extra_nodes
    nodes = np.concatenate([nodes, extra_nodes])
    item_values, item_half_width = atoms, 0.0
    fixed = np.concatenate([atoms - slack, atoms + slack, focus])
    if (
        question.delta
        and (lattice := _lattice(question, support, values, atoms, widen)) is not None
    ):
        item_values, item_half_width = lattice, question.delta
        last = np.append(np.diff(lattice) > 3 * question.delta, True)
        walls = np.r_[lattice - question.delta, lattice[last] + question.delta]
        walls = support.level(walls[(walls > support.low) & (walls < support.high)])
        walls = walls + slack.max(initial=0)
        gaps = np.abs(walls[:, None] - focus).min(axis=1, initial=np.inf)
        fixed = np.concatenate([walls[gaps > 1e-7 * spread], focus])
    elif len(atoms) and len(nodes):
        nodes = nodes[np.abs(nodes[:, None] - atoms).min(axis=1) > 1e-4 * spread]
    if point is not None:
        # Far out, the density may fall by nats within a millionth of a standard deviation.
        far = len(levels) and not levels[0] <= point <= levels[-1]
        half = max((1e-8 if far else 1e-6) * spread, 1e-12 * abs(point))
        # Only the nearest node gives way. Others that are as close lie in a spike.
        gaps = np.abs(nodes - point)
        apart = gaps > max(min(0.04 * spread, np.sort(gaps)[:2].max(initial=0) / 2), 2 * half)
        nodes = np.concatenate(
            [nodes[apart], extra_nodes[np.abs(extra_nodes - point) > 2 * half], [point]]
        )
        fixed = np.append(
            fixed[fixed != point], [point - half, point + half] if narrow_cell else []
        )
    nodes = np.unique(nodes)
    own_edge = (nodes != point) | (not narrow_cell)
    if item_half_width:
        edges, nodes, own_edge = np.unique(fixed), nodes[:0], own_edge[:0]
    else:
        edges = np.union1d(fixed, nodes[own_edge]) if len(fixed) else nodes
    node_columns = np.searchsorted(edges, nodes) + own_edge * (len(edges) + 1)

    null_cells, limit_columns = None, _nothing()
    if side or point is not None:
        limit_columns = node_columns[np.searchsorted(nodes, focus)]
    elif hypothesis is not None:
        lower, upper = np.r_[-np.inf, edges], np.r_[edges, np.inf]
        start = support.level(ends[0]) if ends[0] > support.low else -np.inf
        stop = support.level(ends[1]) if ends[1] < support.high else np.inf
        null_cells = (lower >= start) & (upper <= stop)
    item_columns = np.searchsorted(edges, support.level(item_values), side="right")
    if item_half_width and hypothesis is not None:
        item_columns[np.argmin(np.abs(item_values - ends.mean()))] = 2 * len(edges) + 1
    return Grid(
        support, edges, bulk, nodes, node_columns, item_values, item_columns, item_half_width,
        null_cells, limit_columns, focus, side, node_columns[_in_gaps(nodes, levels, spread)],
    )  # fmt: skip


def event_grid(margins: Array, support: Support) -> Grid:
    """Return the grid for the event that a margin is positive."""
    levels = support.level(margins)
    zero = float(support.level(0.0))
    spread = float(np.subtract(*np.quantile(levels, [0.84, 0.16]))) / 2 or 1.0
    far = not 0.02 < np.mean(levels > zero) < 0.98
    # A margin of exactly 0 is outside, and any that is positive inside, however small.
    edges = np.unique(zero + np.append(spread * GRADING if far else [], np.finfo(float).tiny))
    inside = 2 * len(edges) + 1
    return Grid(
        support, edges, (-np.inf, np.inf),
        item_values=np.array([0.0, 1.0]), item_columns=np.array([inside + 1, inside]),
        null_cells=np.r_[-np.inf, edges] >= zero, focus=np.array([zero]),
    )  # fmt: skip


def _nodes(levels: Array, widen: tuple[float, float]) -> tuple[Array, float]:
    """Return nodes at the quantiles of sorted levels and a little beyond, and their spread."""
    nodes = levels[(QUANTILES * len(levels)).astype(int)]
    spread = float(nodes[15] - nodes[7]) / 2 or float(np.std(levels)) or 1.0
    overhangs = [
        OVERHANG if width == 1 else np.r_[OVERHANG, np.geomspace(2.5, 2.5 * width, 9)[1:]]
        for width in widen
    ]
    steps = np.maximum([nodes[4] - nodes[0], nodes[-1] - nodes[-5]], 0.05 * spread)
    outer = [nodes[0] - steps[0] * overhangs[0], nodes[-1] + steps[1] * overhangs[1]]
    # Fill the gaps between modes, and less densely those of a heavy tail, which only grow.
    gaps = nodes[1:] - nodes[:-1]
    wide = gaps > 3.5 * np.sort(gaps)[len(gaps) // 2]
    fill = []
    for i in wide.nonzero()[0]:
        between = gaps[i] > max(gaps[: i + 1].min(), gaps[i:].min())
        fill.append(nodes[i] + gaps[i] * (VALLEY if between else HEAVY_TAIL))
    nodes = np.sort(np.concatenate([nodes, *outer, *fill, levels[:1], levels[-1:]]))
    return nodes[np.append(True, nodes[1:] - nodes[:-1] > 1e-3 * spread)], spread


def _in_gaps(nodes: Array, levels: Array, spread: float) -> Array:
    """Mark the nodes that lie between two sorted draws which are far apart."""
    if not len(levels):
        return np.zeros(0, bool)
    above = levels[1:-1].searchsorted(nodes) + 1
    return levels[above] - levels[above - 1] > GAP * spread / len(levels)


def _reach_out(nodes: Array, focus: Array, spread: float) -> Array:
    """Add nodes on the way to each far focus level, around it, and as far on the other side."""
    centre = nodes[len(nodes) // 2]
    for level in focus:
        if nodes[3] <= level <= nodes[-4] and np.abs(nodes - level).min() < spread / 2:
            continue
        steps = np.linspace(0.2, 1, 5) * (level - centre)
        extra = np.concatenate([centre + steps[:-1], centre - 1.15 * steps])
        extra = extra[(extra < nodes[0] - spread) | (extra > nodes[-1] + spread)]
        nodes = np.sort(np.concatenate([nodes, extra]))
        apart = np.abs(nodes[:, None] - (level + spread * GRADING)).min(axis=1) > 0.05 * spread
        nodes = np.sort(np.concatenate([nodes[apart], level + spread * GRADING]))
    return nodes


def _ramp(spread: float) -> Array:
    """Return ever longer steps towards a bound, where log RB flattens as the gap to it shrinks."""
    return np.cumsum(np.minimum(2 * spread * 1.6 ** np.arange(30), np.geomspace(0.4, 10, 30)))


def _probes(levels: Array, spread: float, support: Support, side: int, depth: float) -> Array:
    """Return levels ever closer to a bound, but far enough from it to survive rounding."""
    bound = support.bound(side)
    closest = float(support.level(bound - side * max(1e-11 * abs(bound), 1e-280)))
    # A posterior that is z deviations from the bound makes log RB fall by about z**2 on the way.
    middle, distances = levels[len(levels) // 2], PROBE_DEPTHS + max(-2 * np.log(2 * spread), 0)
    depth = np.clip(side * (closest - middle) / distances[-1], 1, depth)
    probes = middle + side * depth * distances
    return probes - side * max(side * (probes[-1] - closest), 0)


def _lattice(
    question: Question, support: Support, values: Array, atoms: Array, widen: tuple[float, float]
) -> Array | None:
    """Return the centres of the cells of width 2 * delta, unless they are too fine to matter."""
    assert question.delta is not None
    origin, width = question.hypothesis.low if question.hypothesis else 0.0, 2 * question.delta
    seen = np.concatenate([values, atoms])
    core = np.quantile(seen, [0.01, 0.99])
    ends = np.array([seen.min(), seen.max()]) + (0.3 * np.ptp(core) + width) * np.multiply(
        widen, [-1, 1]
    )
    ends = np.clip(ends, support.low, support.high)
    (first, last), (low, high) = np.round((np.array([ends, core]) - origin) / width + [1e-9, -1e-9])
    if high - low > MAX_DELTA_CELLS:
        return None
    # Heavy tails are cut short, and what they hold counts as unranked.
    spare = max((MAX_DELTA_CELLS - (high - low)) // 2, MAX_DELTA_CELLS // 10)
    if question.hypothesis:
        first, last = min(first, 0), max(last, 0)
    steps = np.arange(max(first, low - spare), min(last, high + spare) + 1)
    return origin + width * (np.union1d(steps, 0) if question.hypothesis else steps)
