"""The right answers with their own errors: from a law where one is known, else from many draws."""

import hashlib
import pickle
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy import ndimage, special

from benchmarks.generated.laws import log_mass, quantile
from benchmarks.generated.models import POSTERIOR, PRIOR, SIDES
from benchmarks.generated.quantities import draw, rows_used
from benchmarks.generated.smoothing import smooth

VERSION = 4  # part of the cache's key
CHUNK = 50_000
REPLICATES = 40
PARTS = 16
QUADRATURE = 2e-5
UNKNOWN = (np.nan, np.inf)


@dataclass
class Table:
    """Log RB over cells of the quantity's range. An atom is a cell whose ends are equal."""

    low: np.ndarray
    high: np.ndarray
    mass: np.ndarray  # under the posterior
    log_rb: np.ndarray
    error: np.ndarray
    known: np.ndarray
    stepped: bool = False  # the cells are those of `delta`
    gaps: tuple = ()  # intervals with no draw of either side

    @property
    def middle(self):
        return (self.low + self.high) / 2

    def at(self, x, discrete=False):
        """Log RB and its error at each value; NaN where it is not resolved."""
        x = np.atleast_1d(x)
        value, error = np.full((2, len(x)), np.nan)
        if (wide := np.flatnonzero(self.high > self.low)).size:
            i = wide[np.clip(np.searchsorted(self.low[wide], x, "right") - 1, 0, len(wide) - 1)]
            known = self.known[i] & (x >= self.low[i]) & (x <= self.high[i])
            value, error = self.log_rb[i], self.error[i]
            if not self.stepped:
                value = np.interp(x, self.middle[wide], self.log_rb[wide])
                # The value takes in a share of the neighbour's, and so of its error.
                error = np.maximum(error, np.interp(x, self.middle[wide], self.error[wide]))
                known &= ~np.asarray(discrete)
            value = np.where(known, value, np.nan)
        for i in np.flatnonzero(self.high == self.low):
            here = np.isclose(x, self.low[i], rtol=1e-7, atol=0)
            value[here], error[here] = np.nan, self.error[i]
            value[here & discrete] = self.log_rb[i] if self.known[i] else np.nan
        return value, error


@dataclass
class Truth:
    """One row's answers. `numbers` maps a stored name to its value and error."""

    source: str
    numbers: dict = field(default_factory=dict)
    table: Table | None = None
    sd: float = 1.0  # the posterior's, from its quantiles
    peak: tuple = UNKNOWN  # the largest log RB that is resolved, even if RB goes on rising


def truth(problem, cache=None, use_laws=True):
    """Return a Truth for each row. Without `use_laws`, draws stand in for the known laws."""
    if cache:
        text = f"{VERSION} {use_laws} {problem.describe()}"
        key = hashlib.sha256(text.encode()).hexdigest()[:10]
        path = Path(cache) / f"{problem.seed}-{problem.index}-{key}.pickle"
        if path.exists():
            return pickle.loads(path.read_bytes())
    with np.errstate(all="ignore"):
        rows = zip(problem.rows, problem.refs, strict=True)
        truths = [solve(problem, row, ref, use_laws) for row, ref in rows]
    if cache:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_bytes(pickle.dumps(truths))
        partial.replace(path)
    return truths


def solve(problem, row, ref, use_laws):
    if row.singular:
        return Truth("singular")
    rng, delta = problem.rng(3), problem.delta
    exact = bool(row.laws and use_laws)
    source = Laws(row.laws) if exact else Draws(problem, row, rng)
    result = Truth("law" if exact else "draws")
    if ref is None:
        result.numbers = set_numbers(source, *(row.window if exact else (1, 1)))
        return result
    result.sd = source.sd
    table, replicates = source.cells(ref, delta, rng) if delta else source.table(rng)
    if isinstance(ref, tuple):
        numbers = set_numbers(source, *ref)
    elif delta or ref in table.low[table.low == table.high]:
        numbers = set_numbers(source, ref - (delta or 0), ref + (delta or 0))
        numbers["strength"] = UNKNOWN
        own = (table.low <= ref) & (ref <= table.high) & (bool(delta) | (table.low == table.high))
        if own.any() and np.isfinite(numbers["log_rb"][0]):
            i = own.argmax()
            numbers["strength"] = content(table, replicates, table.log_rb[i], replicates[:, i])
        elif exact:
            numbers["strength"] = content(table, replicates, numbers["log_rb"][0])
    else:
        if row.at_zero is not None or exact:
            value = row.at_zero if row.at_zero is not None else float(log_rb(row.laws, ref))
            error, levels = QUADRATURE, None
        else:
            value, error = (float(a[0]) for a in table.at(ref))
            wide = table.high > table.low
            levels = np.array([np.interp(ref, table.middle[wide], r[wide]) for r in replicates])
        numbers = {"log_rb": (value, error), "log_bf": (value, error)}
        numbers["strength"] = content(table, replicates, value, levels)
    below, error = content(table, replicates, 0.0)
    numbers["plausible_prob"] = 1 - below, error
    result.numbers, result.table = numbers, table
    add_estimate(result, replicates, row.laws if exact else None)
    return result


def log_rb(laws, x):
    x = np.asarray(x, float)
    return laws[POSTERIOR].logpdf(x) - laws[PRIOR].logpdf(x)


def set_numbers(source, low, high):
    """The numbers of a hypothesis that has prior probability."""
    (prior, prior_odds), (posterior, odds) = (source.probability(s, low, high) for s in SIDES)
    value, error = posterior[0] - prior[0], np.hypot(posterior[1], prior[1])
    share = np.exp(posterior[0])
    strength = (1.0, 0.0) if value >= 0 else (share, share * posterior[1])
    return {
        "log_rb": (value, error),
        "log_bf": (odds[0] - prior_odds[0], np.hypot(odds[1], prior_odds[1])),
        "log_prior_prob": prior,
        "log_posterior_prob": posterior,
        "strength": strength if abs(value) > 4 * error else UNKNOWN,
    }


def content(table, replicates, level, levels=None):
    """The posterior probability that log RB is at most `level`, and its error."""
    if np.isnan(level):
        return UNKNOWN
    wide = (table.high > table.low) & (not table.stepped)

    def below(curve, level):
        # Within a cell log RB is taken as linear, with the gentler of its two slopes.
        rise = np.zeros(len(curve))
        if wide.sum() > 1:
            steps = np.pad(abs(np.diff(curve[wide])), 1, "edge")
            rise[wide] = np.fmin(steps[1:], steps[:-1])
        share = np.where(rise > 0, np.clip(0.5 + (level - curve) / rise, 0, 1), curve <= level)
        return table.mass @ np.nan_to_num(share)

    value = below(table.log_rb, level)
    levels = np.full(len(replicates), level) if levels is None else levels
    others = np.array([below(*pair) for pair in zip(replicates, levels, strict=True)])
    error = np.sqrt(np.mean((others - value) ** 2)) + abs(1 - table.mass.sum())
    if len(replicates) == 1:
        return value, error + 1e-6 + 4e-4 * np.sqrt(max(value * (1 - value), 0))
    error += (
        0.1 * table.mass[wide & ~table.known & (abs(table.log_rb - level) < 3 * table.error)].sum()
    )
    # With no prior draw near it, a cell's log RB is only a lower bound, and may be above any level.
    error += table.mass[wide & (table.error > 1) & (table.log_rb < level)].sum()
    return value, np.hypot(error, np.sqrt(max(value * (1 - value), 1e-5) / 1e6))


def add_estimate(result, replicates, laws):
    """Add lrse and log_rb_max, if the largest RB lies where the table resolves it."""
    table, known = result.table, np.flatnonzero(result.table.known)
    if not known.size:
        return
    sure = known[np.argmax((table.log_rb - 3 * table.error)[known])]
    result.peak = value, error = table.log_rb[sure], table.error[sure]
    # A cell that is not resolved, or the end of the range, may hide a larger value.
    wide = np.flatnonzero(table.high > table.low)
    doubtful = ~table.known & (table.log_rb + 2 * table.error > value - 2 * error)
    ends = np.intersect1d(wide, known)
    ends = ends[[0, -1]] if ends.size else ends
    if doubtful.any() or np.any((table.log_rb + 3 * table.error)[ends] > value - 3 * error - 1e-4):
        return
    if laws and not table.stepped:
        x = np.linspace(table.low[max(sure - 1, 0)], table.high[min(sure + 1, wide[-1])], 401)
        curve = log_rb(laws, x)
        best = np.nanargmax(curve)
        rivals = table.middle[table.log_rb > curve[best] - 1e-6]
        result.peak = curve[best], QUADRATURE
        place = x[best], x[1] - x[0] + np.max(abs(rivals - x[best]), initial=0)
    else:
        near = known[table.log_rb[known] + 3 * table.error[known] >= value - 3 * error]
        best = near[np.argmax((table.log_rb - table.error)[near])]
        places = table.middle[near[replicates[:, near].argmax(1)]]
        width = 0 if table.stepped else table.high[best] - table.low[best]
        place = (
            table.middle[best],
            np.hypot(np.sqrt(np.mean((places - table.middle[best]) ** 2)), width),
        )
        tops = replicates[:, near].max(1) - table.log_rb[best]
        result.peak = table.log_rb[best], max(table.error[best], np.sqrt(np.mean(tops**2)))
    result.numbers |= {"lrse": place, "log_rb_max": result.peak}


def within(ordered, low, high):
    return np.searchsorted(ordered, high, "right") - np.searchsorted(ordered, low)


def cell_edges(ref, delta, low, high):
    first, last = (np.clip(np.round((x - ref) / (2 * delta)), -1e9, 1e9) for x in (low, high))
    centre = np.clip(0, first, last)
    steps = np.arange(max(first, centre - 3000), min(last, centre + 3000) + 2)
    return ref + delta * (2 * steps - 1)


class Laws:
    """The truth from the quantity's two laws."""

    def __init__(self, laws):
        self.laws, self.nodes = laws, quantile(laws[POSTERIOR], np.linspace(-6, 6, 49))
        self.sd = (self.nodes[28] - self.nodes[20]) / 2

    def probability(self, side, low, high):
        law = self.laws[side]
        inside = float(log_mass(law, low, high))
        outside = float(np.logaddexp(law.logcdf(low), law.logsf(high)))
        return (inside, QUADRATURE), (inside - outside, QUADRATURE)

    def _finish(self, edges, mass, curve, stepped):
        error, known = np.full(len(mass), QUADRATURE), np.isfinite(curve)
        return Table(edges[:-1], edges[1:], mass, curve, error, known, stepped), curve[None]

    def cells(self, ref, delta, rng):
        edges = cell_edges(ref, delta, *self.nodes[[0, -1]])
        prior, posterior = (log_mass(law, edges[:-1], edges[1:]) for law in self.laws)
        return self._finish(edges, np.exp(posterior), posterior - prior, True)

    def table(self, rng):
        def split(edges, parts):
            steps = np.r_[0, np.cumsum(parts)]
            return np.unique(np.interp(np.arange(steps[-1] + 1), steps, edges))

        edges = split(self.nodes, np.full(48, 12))
        mass = np.diff(np.exp(self.laws[POSTERIOR].logcdf(edges)))
        edges = split(edges, 1 + (np.maximum(mass, 0) / 7e-4).astype(int))
        mass = np.maximum(np.diff(np.exp(self.laws[POSTERIOR].logcdf(edges))), 0)
        return self._finish(edges, mass, log_rb(self.laws, (edges[1:] + edges[:-1]) / 2), False)


class Draws:
    """The truth from millions of exact draws, with more of the prior's where it is vague."""

    def __init__(self, problem, row, rng):
        def sample(side, chunks):
            parts = (draw(problem.blocks, row.formula, rng, CHUNK, side) for _ in range(chunks))
            if row.concentration:
                parts = (np.linalg.norm(part, axis=0) for part in parts)
            return np.concatenate(list(parts), dtype=float)

        cost = 1 + sum(len(rows_used(block, row.formula)) for block in problem.blocks)
        chunks = int(np.clip(240 / cost, 24, 70))
        posterior, prior = np.sort(sample(POSTERIOR, chunks)), sample(PRIOR, chunks)
        low, lower, upper, high = posterior[
            (len(posterior) * special.ndtr([-2, -1, 1, 2])).astype(int)
        ]
        share = np.mean((prior >= low) & (prior <= high))
        if extra := chunks * int(share < 0.4) * (1 + int(share < 0.1)):
            prior = np.r_[prior, sample(PRIOR, extra)]
        prior.sort()
        self.sides, self.sd = (prior, posterior), (upper - lower) / 2 or (high - low) / 4
        self.offset = np.log(len(prior) / len(posterior))

    def count(self, side, low, high):
        return within(self.sides[side], low, high)

    def probability(self, side, low, high):
        inside, total = self.count(side, low, high), len(self.sides[side])
        outside = total - inside
        if inside < 40:
            return UNKNOWN, UNKNOWN
        odds = np.log(inside / outside), np.sqrt(1 / inside + 1 / outside)
        error = np.sqrt((outside + 3) / inside / total)
        return (np.log(inside / total), error), odds if outside >= 40 else UNKNOWN

    def _counted(self, low, high, rng, sides=None):
        """The columns of a table whose cells are each counted alone, and replicates."""
        before, after = (within(side, low, high) for side in sides or self.sides)
        curve = np.log((after + 0.5) / (before + 0.5)) + self.offset
        error = np.sqrt(1 / (after + 0.5) + 1 / (before + 0.5))
        mass, known = after / len(self.sides[POSTERIOR]), np.minimum(after, before) >= 40
        replicates = curve + error * rng.normal(size=(REPLICATES, len(curve)))
        return low, high, mass, curve, error, known, replicates

    def cells(self, ref, delta, rng):
        edges = cell_edges(ref, delta, *self.sides[POSTERIOR][[0, -1]])
        *columns, replicates = self._counted(edges[:-1], edges[1:], rng)
        return Table(*columns, stepped=True), replicates

    def table(self, rng):
        prior, values = self.sides
        total = len(values)
        atoms = np.unique(values[30:][values[30:] == values[:-30]])
        if atoms.size:
            prior, values = (side[~np.isin(side, atoms)] for side in self.sides)
        reach = -special.ndtri(20 / len(values))
        ranks = (special.ndtr(np.arange(-reach, reach, 0.025)) * len(values)).astype(int)
        edges = np.unique(values[ranks])
        before, after = (np.diff(np.searchsorted(side, edges)) for side in (prior, values))
        curve, error, known, replicates = smooth(after, before, rng, REPLICATES)
        # Jumps, poles and valleys of the posterior density can hide structure within a bin.
        bend = abs(np.diff(np.log(np.diff(edges) / after), 2))
        rough = np.pad(bend > 0.06 + 4.5 * np.sqrt(6 / after[1:-1]), 1)
        known &= ~ndimage.binary_dilation(rough, iterations=3)
        curve, replicates = curve + self.offset, replicates + self.offset
        columns = edges[:-1], edges[1:], after / total, curve, error, known, replicates
        # Such a bin may span a gap, with high RB on both of its sides, so it is counted in parts.
        cut = ndimage.binary_dilation(rough) & (after > 100 * PARTS)
        starts = np.searchsorted(values, edges)
        walls = values[np.linspace(starts[:-1][cut], starts[1:][cut], PARTS + 1).astype(int)]
        low, high = walls[:-1].ravel(), walls[1:].ravel()
        parts = [*self._counted(low[low < high], high[low < high], rng, (prior, values))]
        parts[5][:] = False  # they serve for ranking only
        columns = [
            np.concatenate([a[..., ~cut], b], -1) for a, b in zip(columns, parts, strict=True)
        ]
        *columns, replicates = (
            np.concatenate([column[..., np.argsort(columns[0])], at_atoms], -1)
            for column, at_atoms in zip(columns, self._counted(atoms, atoms, rng), strict=True)
        )
        steps = np.diff(values)
        wide = np.flatnonzero(steps[200:-200] > 0.9 * (values[401:] - values[:-401])) + 200
        gaps = [values[i : i + 2] + np.array([0.02, -0.02]) * steps[i] for i in wide]
        gaps = tuple(tuple(gap) for gap in gaps if self.count(PRIOR, *gap) == 0)
        return Table(*columns, gaps=gaps), replicates
