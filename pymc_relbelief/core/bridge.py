"""The mass of a density, by bridge sampling between its draws and many cheap proposals."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special
from scipy.stats import qmc

from pymc_relbelief.core.estimates import FEW_CHAINS, MAX_PARETO_K, effective_size, pareto_k
from pymc_relbelief.core.gaussian import winsorise
from pymc_relbelief.core.integers import Histograms
from pymc_relbelief.core.laws import Array, Density, Draws, PointFunction
from pymc_relbelief.core.proposal import fit_transport

REPLICATES = 16  # independent shifts of the quasi-random points, for each half of the draws
MAX_ROUNDS = 4  # of proposals, which go on until their error is down to ENOUGH
ENOUGH = 0.005  # for every hundred coordinates
QUASI_DIMENSIONS = 32
WORK = 1e8  # array operations for all the proposals, at an effort of 1
COORDINATE_COST = 60  # of drawing and mapping one coordinate of a proposal
BLOCK_ELEMENTS = 2**17
PROBES = 24, 256  # the fewest and the most, at each place
USUAL_GAP = 4  # draws' worth of mass that lies past the extremes of a sound sample
MAX_UNSEEN = 0.015  # share of the mass; the estimate of it is too rough to allow more
MIN_OVERLAP = 20  # effective terms on each side of the bridge
MAX_MCSE = 0.3  # beyond this the error of a log is no longer near normal


@dataclass(frozen=True)
class Normalizer:
    """The log of a density's mass. `pareto_k` is that of the bridge's heavier-tailed terms."""

    log: float
    mcse: float
    pareto_k: float
    trusted: bool


@dataclass(frozen=True)
class _Span:
    """The bridge on one half of the draws, with its error split by source."""

    log: float
    proposal_error: float
    draw_error: float
    overlap: float
    pareto_k: float


def log_normalizer(
    density: Density,
    draws: Draws,
    rng: np.random.Generator,
    effort: float = 1.0,
    region: PointFunction | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> Normalizer:
    """Estimate the log mass of `density`, or of its part in the boolean `region`.

    Each half of the draws fits the proposal for the other half. `effort` scales the number of
    proposals, and `progress` is told each share of the work as it is done.
    """
    points = np.asarray(draws.points, float)
    if density.continuous.any():
        log, scores = density.log_and_gradient(points)
    else:
        log, scores = density.log(points), np.zeros_like(points)
    inside = np.isfinite(log) & (region(points) if region else True)
    first = _first_half(draws, inside)
    if min(np.sum(inside & first), np.sum(inside & ~first)) < 8:
        return Normalizer(np.nan, np.inf, np.inf, False)

    def log_density(at: Array) -> Array:
        values = density.log(at)
        return np.where(np.isfinite(values) & (region(at) if region else True), values, -np.inf)

    per_point = density.cost + COORDINATE_COST * points.shape[1]
    pairs = (
        effort
        * np.clip(WORK / per_point, min(8192, 2**20 / points.shape[1]), 2**16)
        / (4 * REPLICATES)
    )
    power = max(round(np.log2(pairs)), 3)
    spans, unseen = [], []
    integers = points[inside][:, ~density.continuous]
    lowest, highest = integers.min(axis=0), integers.max(axis=0)
    for fitted, held in ((inside & first, inside & ~first), (inside & ~first, inside & first)):
        ratio = _Ratio(density, log_density, points[fitted], scores[fitted], log[fitted], effort)
        at_draws, proposed, visited = ratio.at_points(points[held], log[held]), [], []
        for round_number in range(int(np.clip(MAX_ROUNDS * effort, 1, MAX_ROUNDS))):
            for block in _uniform_blocks(points.shape[1], power, rng):
                proposed.append(ratio.at_uniforms(block))
                drawn = ratio.histograms.draw(block[:, : len(lowest)])
                visited.append(np.all((drawn >= lowest) & (drawn <= highest), axis=1))
                progress(0 if round_number else len(block) / (2 * REPLICATES * 2**power))
            logs, within = (np.concatenate(e).reshape(-1, 2**power) for e in (proposed, visited))
            span = _span(np.where(within, logs, -np.inf), at_draws, held, draws.chains)
            span = _with_unvisited(span, np.where(within, -np.inf, logs))
            if not span.proposal_error > ENOUGH * max(1, points.shape[1] / 100):
                break
        spans.append(span)
        if ratio.transport.hubs:
            unseen.append(ratio.mass_beyond(points[inside], span.log, rng))
    return _join(spans, int(inside.sum()), sum(unseen) / max(len(unseen), 1))


def _with_unvisited(span: _Span, logs: Array) -> _Span:
    """Add the mass at integers beyond every draw, by importance sampling.

    A bridge would discount it, since it takes the draws to stand for the whole density.
    """
    shares = np.exp(logs - span.log).mean(axis=1)
    error = shares.std(ddof=1) / np.sqrt(len(shares)) / (1 + shares.mean())
    log, error = span.log + np.log1p(shares.mean()), np.hypot(span.proposal_error, error)
    return replace(span, log=log, proposal_error=error)


class _Ratio:
    """The log of density over proposal, averaged with its mirror image (Warp-III)."""

    def __init__(
        self,
        density: Density,
        log_density: PointFunction,
        points: Array,
        scores: Array,
        log: Array,
        effort: float,
    ) -> None:
        self.log_density, self.free = log_density, density.continuous
        integers, reals = points[:, ~self.free], points[:, self.free]
        self.histograms = Histograms.fit(integers)
        conditional = log - self.histograms.log(integers)
        self.transport = fit_transport(reals, scores[:, self.free], conditional, integers, effort)

    def at_uniforms(self, uniforms: Array) -> Array:
        count = np.sum(~self.free)
        integers = self.histograms.draw(uniforms[:, :count])
        normals = special.ndtri(uniforms[:, count:])
        both = self._pulled_back(normals, integers), self._pulled_back(-normals, integers)
        return self._ratio(*both, normals, integers)

    def at_points(self, points: Array, log: Array) -> Array:
        integers = points[:, ~self.free]
        normals, volume = self.transport.to_normals(points[:, self.free], integers)
        return self._ratio(log + volume, self._pulled_back(-normals, integers), normals, integers)

    def mass_beyond(self, points: Array, log_total: float, rng: np.random.Generator) -> float:
        """Estimate the share of the mass past each hub's last draw that the proposal lacks.

        A sampler that cannot enter a funnel's neck stops where the density is still high.
        """
        share, count = 0.0, int(np.clip(2**13 // points.shape[1], *PROBES))
        for index, values in enumerate(points[:, self.free].T[self.transport.hubs]):
            step = winsorise(values).std() / 2
            inwards = step * np.array([-0.1, 0, 1])
            probes = np.r_[values.min() + inwards, values.max() - inwards]
            normals = rng.standard_normal((count, self.free.sum()))
            normals[:, index] = 0
            integers = self.histograms.draw(rng.random((count, np.sum(~self.free))))
            normals, integers = np.tile(normals, (6, 1)), np.tile(integers, (6, 1))
            weights = -self._log_proposal(normals, integers) - np.log(2 * np.pi) / 2 - log_total
            normals[:, index] = np.repeat(probes, count)
            weights += self._pulled_back(normals, integers, index)
            weights = weights.reshape(2, 3, count)
            # A median of means, so that one large weight raises no alarm.
            groups = np.array_split(np.exp(weights), 8, axis=2)
            beyond, edge, inner = np.median([group.mean(axis=2) for group in groups], axis=0).T
            decay = np.maximum(np.log(inner / edge), 0.2) / step
            # At a wall, hard or steep, the density falls within the first tenth of a step.
            decay = np.where(beyond < edge / 2, np.log(edge / beyond) / (0.1 * step), decay)
            # The proposal covers its own tail only as far as it fits the other coordinates there.
            outer = np.exp(weights[:, 0])
            fit = np.nan_to_num(outer.mean(axis=1) ** 2 / np.mean(outer**2, axis=1))
            ends = points[[values.argmin(), values.argmax()]]
            reached = self.transport.to_normals(ends[:, self.free], ends[:, ~self.free])[0][
                :, index
            ]
            share += np.nansum(
                np.maximum(edge / decay - 1.5 * fit**2 * special.ndtr(reached * [1, -1]), 0)
            )
        return float(share)

    def _pulled_back(self, normals: Array, integers: Array, pinned: int = -1) -> Array:
        points, volume = self.transport.to_points(normals, integers, pinned)
        if integers.size:
            reals, points = points, np.empty((len(points), len(self.free)))
            points[:, self.free], points[:, ~self.free] = reals, integers
        valid = np.isfinite(points).all(axis=1) & np.isfinite(volume)
        log = np.full(len(points), -np.inf)
        if valid.any():
            log[valid] = self.log_density(points if valid.all() else points[valid]) + volume[valid]
        return log

    def _ratio(self, log: Array, mirrored: Array, normals: Array, integers: Array) -> Array:
        return np.logaddexp(log, mirrored) - np.log(2) - self._log_proposal(normals, integers)

    def _log_proposal(self, normals: Array, integers: Array) -> Array:
        squares = np.einsum("ij,ij->i", normals, normals) + normals.shape[1] * np.log(2 * np.pi)
        return self.histograms.log(integers) - squares / 2


def _first_half(draws: Draws, inside: Array) -> Array:
    """Halve each long chain, or else the set of chains, so the halves are nearly independent."""
    rows = inside.reshape(draws.chains if 0 < draws.chains <= FEW_CHAINS else 1, -1)
    return (2 * np.cumsum(rows, axis=1) <= rows.sum(axis=1, keepdims=True)).ravel()


def _uniform_blocks(dimension: int, power: int, rng: np.random.Generator) -> Iterator[Array]:
    """Yield REPLICATES randomly shifted Sobol nets of 2**power points, in blocks."""
    quasi = min(dimension, QUASI_DIMENSIONS)
    net = (qmc.Sobol(quasi, scramble=False).random_base2(power) * 2**52).astype(np.int64)
    shifts = rng.integers(2**52, size=(REPLICATES, quasi))
    total, size = REPLICATES * len(net), max(BLOCK_ELEMENTS // dimension, 64)
    for start in range(0, total, size):
        replicate, row = np.divmod(np.arange(start, min(start + size, total)), len(net))
        leading = ((net[row] ^ shifts[replicate]) + 0.5) / 2**52
        yield np.hstack([leading, rng.random((len(row), dimension - quasi))])


def _span(proposed: Array, drawn: Array, held: Array, chains: int) -> _Span:
    """Solve Meng and Wong's equation, given the log ratios at the proposals and at the draws.

    Each row of `proposed` is one replicate.
    """
    drawn = np.where(np.isnan(drawn), np.inf, drawn)
    if not np.isfinite(proposed).any() or not np.isfinite(drawn).any():
        return _Span(np.nan, np.inf, np.inf, 0.0, np.inf)
    centre = float(np.median(drawn[np.isfinite(drawn)]))
    proposed, drawn = proposed - centre, drawn - centre
    bounded = np.tanh(drawn / 2)
    size = min(bounded.var() / (_mean_error(bounded, held, chains) ** 2 + 1e-300), len(drawn))
    odds = np.log(max(size, 1.0) / proposed.size)

    def terms(log: float) -> tuple[Array, Array]:
        return special.expit(proposed + (odds - log)), special.expit(log - odds - drawn)

    def imbalance(log: float) -> float:
        upper, lower = terms(log)
        return float(np.log(upper.mean() + 1e-300) - np.log(lower.mean() + 1e-300) - odds)

    if not imbalance(-200) > 0 > imbalance(200):
        return _Span(np.nan, np.inf, np.inf, 0.0, np.inf)
    log = optimize.brentq(imbalance, -200, 200, xtol=1e-8)
    upper, lower = (values / values.mean() for values in terms(log))
    # The equation's slope turns an error in either mean into an error in the root.
    slope = max((imbalance(log - 0.01) - imbalance(log + 0.01)) / 0.02, 1e-6)
    replicates = upper.mean(axis=1)
    return _Span(
        centre + log,
        replicates.std(ddof=1) / np.sqrt(len(replicates)) / slope,
        _mean_error(lower, held, chains) / slope,
        min(values.size / np.mean(values**2) for values in (upper, lower)),
        # Terms that vary less than their mean cannot be ruled by their tail.
        max(pareto_k(values.ravel()) if values.var() > 1 else 0.0 for values in (upper, lower)),
    )


def _mean_error(values: Array, held: Array, chains: int) -> float:
    """Return the standard error of the mean of `values`, which belong to the draws `held`."""
    influence = np.zeros(len(held))
    influence[held] = (values - values.mean()) / len(values)
    if chains > FEW_CHAINS:
        return float(np.linalg.norm(influence.reshape(chains, -1).sum(axis=1)))
    return float(np.linalg.norm(influence) * np.sqrt(len(held) / effective_size(influence, chains)))


def _join(spans: list[_Span], draws: int, unseen: float) -> Normalizer:
    first, second = spans
    # Each half shapes the other's proposal, so their errors from the draws may be correlated.
    from_draws = (first.draw_error + second.draw_error) / 2
    from_proposals = np.hypot(first.proposal_error, second.proposal_error) / 2
    # Both samples may miss a region with one draw's share of the mass. Chains that stop short
    # of a neck also thin out before it, so they miss a multiple of the mass beyond their end.
    missed = max(1 / draws, 3 * (unseen - USUAL_GAP / draws))
    mcse = float(np.linalg.norm([from_draws, from_proposals, missed]))
    gap = abs(first.log - second.log) / 2
    shape = max(first.pareto_k, second.pareto_k)
    overlap = min(first.overlap, second.overlap)
    trusted = gap < 5 * mcse and mcse < MAX_MCSE and overlap >= MIN_OVERLAP
    trusted &= unseen < MAX_UNSEEN
    # The terms are bounded, so a heavy tail matters only while few of them carry the mean.
    trusted &= shape < MAX_PARETO_K or overlap >= 10 * MIN_OVERLAP
    return Normalizer((first.log + second.log) / 2, max(mcse, gap / 2), shape, bool(trusted))
