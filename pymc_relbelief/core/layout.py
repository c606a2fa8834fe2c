"""Tell what sort of quantity the draws show, and lay out the grid that suits it."""

from dataclasses import dataclass, field, replace

import numpy as np

from pymc_relbelief.core.belief import Question
from pymc_relbelief.core.estimates import Estimate
from pymc_relbelief.core.grid import Grid, event_grid, make_grid, null_set
from pymc_relbelief.core.laws import Array, Samples
from pymc_relbelief.core.support import ROUNDING, Support

MAX_ATOMS = 2000
MAX_UNVISITED_ATOMS = 200
NEAR_BOUND = 1e-4  # of the draws' range: how far short the search for a bound may stop
SPIKE_RANKS = np.array([-16, -4, -1, 0, 1, 4, 16])  # in four hundredths of the prior's draws
WALL_RANKS = np.array([0, 200, 800])  # draws from the extreme one, whose spans are good to 7%
SPIKE_FLANKS = 16, 64  # ranks to each side, over which the density is compared with the inner one
SHARP = 1.5, 2.0  # the inner over those; chance gives 1.3, and a logarithmic pole 1.7 and 2.8
REMOTE = 1e15  # times the posterior's values, which rounding then loses in a sum
MAX_TIED = 1e-3  # of the prior's draws, which moves a probability of a half by its error


@dataclass(frozen=True)
class Layout:
    """A quantity's atoms and its continuous part."""

    support: Support
    atoms: Array
    continuous: Array  # posterior draws that are on no atom, sorted
    is_event: bool = False  # the quantity is a margin, positive where the event holds
    spike: Array = field(default_factory=lambda: np.zeros(0))  # levels about one of the prior
    depth: float = 1.0  # of the probes of a bound, over the usual one

    @property
    def smooth(self) -> bool:
        """Whether there is a continuous part."""
        return len(self.continuous) > 0

    @property
    def has_masses(self) -> bool:
        """Whether summing over integer coordinates may help."""
        return len(self.atoms) > 0 or self.is_event

    def grid(
        self,
        question: Question,
        widen: tuple[float, float] = (1, 1),
        narrow_cell: bool = True,
        extra_nodes: Array | None = None,
    ) -> Grid:
        """Return the grid for a question."""
        if self.is_event:
            return event_grid(self.continuous, self.support)
        nodes = self.spike if extra_nodes is None else np.append(self.spike, extra_nodes)
        return make_grid(
            self.continuous, self.support, question, self.atoms, widen, narrow_cell, nodes,
            self.depth,
        )  # fmt: skip


def is_constant(posterior: Samples, prior: Samples) -> bool:
    """Whether all the draws have one value, up to rounding."""
    low = np.minimum(posterior.ordered[0], prior.ordered[0])
    high = np.maximum(posterior.ordered[-1], prior.ordered[-1])
    return bool(high - low <= ROUNDING * max(-low, high) < np.inf)


def find_layout(
    after: Samples, before: Samples, kind: str, support: Support, question: Question
) -> Layout:
    """Classify a quantity whose type is "continuous", "discrete", "boolean" or "margin"."""
    posterior, prior = after.ordered, before.ordered
    _check_rounding(posterior, prior, kind, question)
    for name, values in (("posterior", posterior), ("prior", prior)):
        if np.isnan(values[-1]):
            raise ValueError(f"it is NaN at some of the {name} draws")
    if np.isinf(posterior[0]) or np.isinf(posterior[-1]):
        raise ValueError(
            "it is infinite at some of the posterior draws. If it overflows, ask about its log; "
            "otherwise about its reciprocal, or whether it exceeds a value"
        )
    if kind == "margin":
        return Layout(Support(), np.zeros(0), posterior, is_event=True)
    if posterior[0] < support.low or posterior[-1] > support.high:
        support = Support()  # the search for its bounds stopped short
    support = _snapped(support, question, posterior)
    if kind == "continuous":
        ordered = _sorted_moves(before)
        atoms, loose = _find_atoms(ordered, posterior)
        if not len(atoms):
            support = _walled(support, question, ordered, posterior)
            _check_reference(question, support)
            return Layout(support, atoms, posterior, spike=_spike(ordered, posterior, support))
        rest = posterior[~np.isin(posterior, atoms)]
        pooled = np.concatenate([rest, prior[~np.isin(prior, atoms)]])
        if len(np.unique(pooled)) > max(len(atoms), 20) or loose > 0.2:
            # A log or a logit would put an atom on a bound at infinity.
            _check_reference(question, support)
            rest = rest if len(np.unique(rest)) > 50 else np.sort(pooled)
            return Layout(Support(), _merge(atoms), rest)
    return Layout(Support(), _discrete_values(posterior, prior, kind, question), np.zeros(0))


def _check_rounding(posterior: Array, prior: Array, kind: str, question: Question) -> None:
    """Refuse a set on whose edge rounding piles up prior draws from both sides."""
    ends, interval = [0.0] * (kind == "margin"), question.hypothesis
    if kind == "continuous" and interval and not interval.is_point and not question.delta:
        ends = [end for end in (interval.low, interval.high) if np.isfinite(end)]
    for end in ends:
        # Of two sides that both overflow, the margin is NaN.
        overflows = np.isnan(prior) & np.isinf(prior).any()
        tied, gaps = np.sum((prior == end) | overflows), prior - end
        near = gaps[np.abs(gaps) < 1e-13 * max(abs(end), np.std(posterior))]
        crowded = min(np.sum(near < 0), np.sum(near > 0)) >= 3
        if overflows.any() or (crowded and tied > MAX_TIED * len(prior)):
            raise ValueError(
                f"under so wide a prior, rounding hides whether it holds at {tied:,} of its "
                f"{len(prior):,} draws. Ask about logs or logits, or narrow the prior"
            )


def _snapped(support: Support, question: Question, posterior: Array) -> Support:
    """Take a reference value just beyond a bound, as π is for an angle, to be the true bound.

    So is one that is inside it by rounding alone.
    """
    if question.hypothesis is None or not question.hypothesis.is_point:
        return support
    value = question.hypothesis.low
    for side, name in ((-1, "low"), (1, "high")):
        gap = side * (value - support.bound(side))
        if -ROUNDING * abs(value) <= gap < NEAR_BOUND * (posterior[-1] - posterior[0]):
            return replace(support, **{name: value})
    return support


def _walled(support: Support, question: Question, prior: Array, posterior: Array) -> Support:
    """Take a point as a bound if the sorted prior draws stop dead at it, as those of `x % 1` do."""
    point = question.hypothesis
    if not point or not point.is_point or not support.low < point.low < support.high:
        return support
    for side in (-1, 1) if len(prior) > 4 * WALL_RANKS[-1] else ():
        first, near, far = side * (point.low - prior[::-side][WALL_RANKS])
        if abs(point.low - support.bound(side)) < near:  # it is that bound which stops them
            continue
        # In a tail the draws would thin out, and four times as many take under twice the room.
        if 0 <= first < near / 10 < far / 30 and np.all(side * posterior < side * point.low):
            return replace(support, **{"low" if side < 0 else "high": point.low})
    return support


def _sorted_moves(prior: Samples) -> Array:
    """Sort the prior's draws. A rejected move repeats a value without making it an atom."""
    if prior.chains:
        moved = np.r_[True, prior.values[1:] != prior.values[:-1]]
        if moved.sum() > prior.chains:
            return np.sort(prior.values[moved])
    return prior.ordered


def _spike(ordered: Array, posterior: Array, support: Support) -> Array:
    """Return nodes about the prior's densest spot, if it is sharp and the posterior is there too.

    A pole, as that of `a * b` at 0, holds too little mass to show between the usual nodes.
    """
    step = max(len(ordered) // 400, 40)
    levels = support.level(ordered[::step])
    if len(levels) <= 2 * SPIKE_RANKS[-1]:
        return np.zeros(0)
    ends = slice(SPIKE_RANKS[-1] - 1, 1 - SPIKE_RANKS[-1])
    densest = SPIKE_RANKS[-1] + np.argmin((levels[2:] - levels[:-2])[ends])
    nodes = levels[densest + SPIKE_RANKS]
    flanks = [(max(densest - n, 0), min(densest + n, len(levels) - 1)) for n in SPIKE_FLANKS]
    spacings = [(levels[last] - levels[first]) / (last - first) for first, last in flanks]
    if all(2 * s < sharp * (nodes[4] - nodes[2]) for s, sharp in zip(spacings, SHARP, strict=True)):
        return np.zeros(0)
    low, high = support.level(posterior[[0, -1]])
    return nodes[(nodes > low) & (nodes < high)]


def _find_atoms(ordered: Array, posterior: Array) -> tuple[Array, float]:
    """Return the values that have prior mass, and the share of prior draws that equal none."""
    if not np.any(ordered[3:] == ordered[:-3]):
        return np.zeros(0), 1.0
    values, counts = np.unique(ordered, return_counts=True)
    atoms, singles = values[counts > 3], values[counts == 1]
    # Draws that crowd up to a repeated value show that it is only rounding, as at 1 - 1e-17.
    slack = 1e-13 * np.maximum(np.abs(atoms), np.std(posterior))
    crowd = np.searchsorted(singles, atoms + slack) - np.searchsorted(singles, atoms - slack)
    # So is one among draws that are out of all proportion, as where a precision underflows.
    remote = REMOTE * np.abs(posterior[[0, -1]]).max()
    overflows = (np.abs(atoms) > remote) & (
        np.abs(singles[np.isfinite(singles)]).max(initial=0) > remote
    )
    atoms = atoms[(crowd < 3) & ~overflows]
    return atoms, 1 - np.isin(ordered, atoms).mean()


def _merge(values: Array) -> Array:
    """Treat values that differ only by rounding, as 0.1 + 0.2 and 0.3 do, as one."""
    values = np.unique(values)
    return values[np.r_[True, np.diff(values) > 1e-12 * np.abs(values).max()]]


def _discrete_values(posterior: Array, prior: Array, kind: str, question: Question) -> Array:
    if kind == "boolean":
        return np.array([0.0, 1.0])
    visited, possible = _merge(posterior), _merge(np.concatenate([prior, posterior]))
    if len(visited) > MAX_ATOMS and not question.delta:
        raise ValueError(
            f"it takes {len(visited)} distinct values, and the limit is {MAX_ATOMS}. "
            "Group them with delta"
        )
    first, last = np.searchsorted(possible, visited[[0, -1]])
    margin = MAX_UNVISITED_ATOMS // 2
    values = possible[max(first - margin, 0) : last + margin + 1]
    values = values if len(values) <= 2 * MAX_ATOMS else visited
    hypothesis = null_set(question)
    if hypothesis and hypothesis.is_point:
        if kind == "discrete" and hypothesis.low != round(hypothesis.low):
            raise ValueError(
                f"the reference value {hypothesis.low:g} is outside its integer support"
            )
        values = _merge(np.append(values, hypothesis.low))
    return values


def _check_reference(question: Question, support: Support) -> None:
    """Refuse a hypothesis that the support makes impossible or certain."""
    if question.hypothesis is None:
        return
    low, high = question.hypothesis.low, question.hypothesis.high
    bounds = f"its support ({support.low:g}, {support.high:g})"
    if question.hypothesis.is_point and not support.low <= low <= support.high:
        raise ValueError(f"the reference value {low:g} is outside {bounds}")
    if low < high and (high <= support.low or low >= support.high):
        raise ValueError(f"the interval ({low:g}, {high:g}) is outside {bounds}")
    widened = null_set(question)
    if widened and widened.low <= support.low and widened.high >= support.high:
        raise ValueError(f"the interval ({widened.low:g}, {widened.high:g}) covers all of {bounds}")


def check_prior_mass(grid: Grid, prior: Estimate, posterior: Estimate) -> None:
    """Refuse a hypothesis to which the prior, followed as far as it goes, gives nothing."""
    if not grid.null_columns or grid.bound_side:
        return
    empty = np.isneginf(prior.log[grid.null_columns]) & np.isneginf(
        posterior.log[grid.null_columns]
    )
    if empty[0]:
        raise ValueError("the hypothesis is outside its support: no prior mass was found there")
    if empty[-1]:
        raise ValueError("the hypothesis is constant: no prior mass was found outside it")
