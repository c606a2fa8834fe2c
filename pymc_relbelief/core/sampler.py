"""Hamiltonian Monte Carlo on many chains at once, preconditioned by the chains themselves."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from scipy import stats

from pymc_relbelief.core.estimates import REPLICATES
from pymc_relbelief.core.gaussian import Gaussian, central_range, fit_gaussian, winsorise
from pymc_relbelief.core.laws import Array, Density, Draws, robust_scale
from pymc_relbelief.core.layers import Arcsinh

TARGET_ACCEPTANCE = 0.75
MAX_LEAPS = 24
MAX_SETTLING_ROUNDS = 150
MAX_MIXING_ROUND = 64
FORGOTTEN = 0.15  # a correlation across a round, at which the next one leaves next to none
EXPLOSION = 1e13
JUMP_FREEDOM = 3.0
THROTTLED = 0.2  # a step that walls have cut to a third of the usual one
MAX_STRETCH = 30  # of a tenth of an integer's jumps
MAX_SWEPT = 100  # single moves, which cost as much as two long trajectories


class ImproperDensity(ValueError):
    """The chains spread without limit, so the density has no finite mass."""


@dataclass(frozen=True)
class State:
    """One point a chain, with the log density and its gradient there."""

    points: Array
    log: Array
    gradient: Array
    step: float

    def take(self, rows: Array) -> State:
        """Select or repeat chains."""
        return State(self.points[rows], self.log[rows], self.gradient[rows], self.step)

    def accept(self, other: State, log_ratio: Array, rng: np.random.Generator) -> State:
        """Move each chain to `other` with the Metropolis probability."""
        moved = -rng.standard_exponential(len(log_ratio)) < log_ratio
        return State(
            np.where(moved[:, None], other.points, self.points),
            np.where(moved, other.log, self.log),
            np.where(moved[:, None], other.gradient, self.gradient),
            self.step,
        )


def advance(
    density: Density,
    points: Array,
    rng: np.random.Generator,
    iterations: int,
    step: float | None = None,
) -> State:
    """Move chains that are already near `density`, tuning the step as they go."""
    state = _evaluate(density, np.asarray(points, float), step or _first_step(density))
    kernel = _Kernel(density, [state])
    for _ in range(iterations):
        state = kernel.move(state, rng, adapt=1.0)
    return state


def walk(density: Density, draws: Draws, rng: np.random.Generator) -> Iterator[Array]:
    """Yield the draws, and then each step of the chains that start from them.

    The chains need no warm-up, and each mode keeps its share of the draws.
    """
    order = rng.permutation(len(draws.points))
    state = _evaluate(density, draws.points[order], _first_step(density))
    some = state.take(np.arange(min(len(order), 512)))
    kernel = _Kernel(density, [some])
    for _ in range(4):
        some = kernel.move(some, rng, adapt=1.0)
    kernel.halves = [slice(0, len(order) // 2), slice(len(order) // 2, None)]
    state, places = replace(state, step=some.step), np.argsort(order)
    while True:
        yield state.points[places]
        state = kernel.move(state, rng, adapt=0.0)
        if len(density.landmarks[0]):
            state = _crossover(density, state, order * REPLICATES // len(order), rng)


def multiply(density: Density, draws: Draws, copies: int, rng: np.random.Generator) -> Draws:
    """Follow each draw by the points of a short chain that starts from it."""
    points = np.stack([*islice(walk(density, draws, rng), copies)], axis=1)
    return Draws(points.reshape(-1, points.shape[2]), max(draws.chains, 1))


def _crossover(density: Density, state: State, batches: Array, rng: np.random.Generator) -> State:
    """Let pairs of chains swap coordinates that have several modes, which gradients cannot leave.

    Partners come from one batch, so that the batches stay independent and tell the error.
    """
    chains, axes = len(batches), np.unique(density.landmarks[0])
    pairs = np.argsort(batches + rng.random(chains))[: chains // 2 * 2].reshape(-1, 2)
    pairs = pairs[batches[pairs[:, 0]] == batches[pairs[:, 1]]]
    rates = rng.choice([0.5, 1 / max(len(axes), 2)], (len(pairs), 1))
    pair, axis = np.nonzero(rng.random((len(pairs), len(axes))) < rates)
    points = state.points.copy()
    points[pairs[pair].T, axes[axis]] = state.points[pairs[pair, ::-1].T, axes[axis]]
    end = _evaluate(density, points, state.step)
    moved = -rng.standard_exponential(len(pairs)) < (end.log - state.log)[pairs].sum(axis=1)
    decided = np.full(chains, -np.inf)
    decided[pairs[moved]] = np.inf
    return state.accept(end, decided, rng)


def sample(
    density: Density, starts: Array, count: int, rng: np.random.Generator, hasty: bool = False
) -> tuple[Draws, bool]:
    """Warm up from `starts`, then return at least `count` draws and whether the chains mixed.

    If `hasty`, give up on chains that longer rounds do not help, as those in separate modes.
    """
    chains = 128 if density.cost < 2e4 else 64 if density.cost < 2e5 else 32
    state = _settle(density, _scatter(density, starts, chains, rng), rng)
    history, length, passes, memory = [state], 4, 0, 1.0
    warps: list[Arcsinh] = []
    # The round that first looks mixed tunes one more, which must look mixed too.
    while passes < 2 and length <= MAX_MIXING_ROUND:
        if len((warp := _heavy_tails(density, history, warps)).columns):
            warps.append(warp)
            density, step = _tamed(density, warp), _first_step(density)
            history = [_evaluate(density, warp.inward(past.points)[0], step) for past in history]
            state, passes = history[-1], 0
        kernel = _Kernel(density, history[:: 1 + len(history) // 17], lengthen=length > 8)
        history = [state]
        for iteration in range(length):
            history.append(kernel.move(history[-1], rng, adapt=(1 + iteration) ** -0.5))
        earlier, memory = memory, _memory(state, history[-1])
        if hasty and not passes and length >= 16 and memory > max(0.85 * earlier, 2 * FORGOTTEN):
            break
        if memory < FORGOTTEN and _steady(density, state, history[-1]):
            state, passes = history[-1], passes + 1
        else:
            state, length = _replace_stuck(history[-1], rng, state), 2 * length
    kept = []
    for _ in range(-(-count // chains)):
        for _ in range(min(max(length // 8, 1), 4)):
            state = kernel.move(state, rng, adapt=0.0)
        kept.append(state.points)
    points = np.stack(kept, axis=1).reshape(-1, state.points.shape[1])
    for warp in warps[::-1]:
        points = warp.outward(points)[0]
    return Draws(points, chains), passes > 0


def _heavy_tails(density: Density, history: list[State], earlier: list[Arcsinh]) -> Arcsinh:
    points = np.concatenate([state.points for state in history]) * density.continuous
    for warp in earlier:
        points[:, warp.columns] = 0
    return Arcsinh.fit(points, np.concatenate([state.gradient for state in history]))


def _tamed(density: Density, warp: Arcsinh) -> Density:
    def log(tamed: Array) -> Array:
        points, volume = warp.outward(tamed)
        return density.log(points) + volume

    def log_and_gradient(tamed: Array) -> tuple[Array, Array]:
        points, volume = warp.outward(tamed)
        value, gradient = density.log_and_gradient(points)
        return value + volume, warp.carry(gradient, points, tamed)

    return Density(log, log_and_gradient, density.continuous, density.cost, walled=density.walled)


class _Kernel:
    """Each half of the chains is tuned on the other, so that no point steers its own move."""

    def __init__(self, density: Density, history: list[State], lengthen: bool = False) -> None:
        self.density, self.free = density, density.continuous
        self.duration = 3.0 if lengthen else 1.5
        middle = len(history[0].points) // 2
        self.halves = [slice(0, middle), slice(middle, None)]
        self.fits = [
            fit_gaussian(
                np.concatenate([state.points[half][:, self.free] for state in history]),
                np.concatenate([state.gradient[half][:, self.free] for state in history]),
            )
            for half in self.halves[::-1]
        ]
        self.widths = robust_scale(history[-1].points) if density.walled else np.zeros(0)
        self.integers = np.flatnonzero(~self.free)
        self.strides = 1.0 + history[-1].points[:, self.integers].std(axis=0)

    def move(self, state: State, rng: np.random.Generator, adapt: float) -> State:
        if self.free.any():
            state = self._glide(state, rng, adapt)
            if self.free.sum() <= 16:
                state = self._jump(state, rng)
            if self.density.walled and state.step < THROTTLED:
                state = self._sweep(state, rng)
        return self._hop(state, rng) if len(self.integers) else state

    def _apply(self, method: Callable[[Gaussian, Array], Array], rows: Array) -> Array:
        pairs = zip(self.fits, self.halves, strict=True)
        return np.concatenate([method(fit, rows[half]) for fit, half in pairs])

    def _glide(self, state: State, rng: np.random.Generator, adapt: float) -> State:
        chains = len(state.points)
        # A few much shorter steps free the chains that sit where the curvature is high.
        steps = state.step * rng.uniform(0.6, 1.3, (chains, 1))
        steps *= np.where(rng.random((chains, 1)) < 0.15, 10 ** -rng.uniform(0, 2, (chains, 1)), 1)
        momentum = rng.standard_normal((chains, self.free.sum()))
        energy = 0.5 * np.sum(momentum**2, axis=1) - state.log
        end, alive = state, np.ones(chains, bool)
        force = self._apply(Gaussian.whiten_scores, state.gradient[:, self.free])
        for _ in range(min(int(np.ceil(self.duration / state.step)), MAX_LEAPS)):
            momentum += 0.5 * steps * force
            points = end.points.copy()
            points[:, self.free] += steps * self._apply(Gaussian.spread, momentum)
            alive &= np.isfinite(points).all(axis=1)
            end = _evaluate(self.density, np.where(alive[:, None], points, state.points), 0.0)
            force = self._apply(Gaussian.whiten_scores, end.gradient[:, self.free])
            momentum += 0.5 * steps * force
        gain = energy - 0.5 * np.sum(momentum**2, axis=1) + end.log
        gain = np.where(alive & ~np.isnan(gain), gain, -np.inf)
        # A shorter step does not keep a trajectory from ending beyond a wall.
        inside = np.isfinite(end.log)
        counted = gain[inside] if inside.mean() > 0.3 else gain
        miss = np.exp(np.minimum(counted, 0)).mean() - TARGET_ACCEPTANCE
        step = float(np.clip(state.step * np.exp(2 * adapt * miss), 1e-12, 1.3))
        return replace(state.accept(end, gain, rng), step=step)

    def _jump(self, state: State, rng: np.random.Generator) -> State:
        """Propose afresh from a Student t: gradients are slow to cross a heavy tail."""
        chains, dimension = len(state.points), self.free.sum()
        fresh = rng.standard_normal((chains, dimension))
        fresh /= np.sqrt(rng.chisquare(JUMP_FREEDOM, (chains, 1)) / JUMP_FREEDOM)
        present = self._apply(Gaussian.whiten, state.points[:, self.free])
        points = state.points.copy()
        points[:, self.free] += self._apply(Gaussian.spread, fresh - present)
        end = _evaluate(self.density, points, state.step)
        far, near = (np.log(JUMP_FREEDOM + np.sum(z**2, axis=1)) for z in (fresh, present))
        gain = end.log - state.log + (JUMP_FREEDOM + dimension) / 2 * (far - near)
        return state.accept(end, gain, rng)

    def _sweep(self, state: State, rng: np.random.Generator) -> State:
        """Move one coordinate at a time: a step that meets a wall then wastes only itself."""
        chains, axes = len(state.points), np.flatnonzero(self.free)
        for axis in np.resize(rng.permutation(axes), min(2 * len(axes), MAX_SWEPT)):
            points = state.points.copy()
            points[:, axis] += 2 * self.widths[axis] * rng.standard_normal(chains)
            end = State(points, _finite(self.density.log(points)), state.gradient, state.step)
            state = state.accept(end, end.log - state.log, rng)
        return _evaluate(self.density, state.points, state.step)

    def _hop(self, state: State, rng: np.random.Generator) -> State:
        chains = len(state.points)
        for _ in range(min(2 * len(self.integers), 32)):
            which = rng.integers(len(self.integers), size=chains)
            jumps = np.ceil(self.strides[which] ** rng.uniform(-0.5, 1.5, chains) - 0.9)
            # A few long ones reach a set of values that no slope leads to.
            jumps = np.ceil(jumps * MAX_STRETCH ** (10 * rng.random(chains) - 9).clip(0))
            points = state.points.copy()
            signs = rng.choice([-1, 1], chains)
            points[np.arange(chains), self.integers[which]] += signs * np.maximum(jumps, 1)
            end = State(points, _finite(self.density.log(points)), state.gradient, state.step)
            state = state.accept(end, end.log - state.log, rng)
        return _evaluate(self.density, state.points, state.step)


def _finite(log: Array) -> Array:
    return np.where(np.isfinite(log), log, -np.inf)


def _evaluate(density: Density, points: Array, step: float) -> State:
    if not density.continuous.any():
        return State(points, _finite(density.log(points)), np.zeros_like(points), step)
    log, gradient = density.log_and_gradient(points)
    usable = np.isfinite(gradient) & np.isfinite(log)[:, None]
    return State(points, _finite(log), np.where(usable, gradient, 0.0), step)


def _first_step(density: Density) -> float:
    return float(max(density.continuous.sum(), 1) ** -0.25)


def _scatter(density: Density, starts: Array, chains: int, rng: np.random.Generator) -> State:
    """Give every chain a start of its own at which the density is positive."""
    starts = np.asarray(starts, float)[rng.permutation(len(starts))[: 16 * chains]]
    starts = starts[np.isfinite(density.log(starts))]
    if not len(starts):
        raise ValueError("The density is zero at every starting point.")
    state = _evaluate(density, starts[np.arange(chains) % len(starts)], _first_step(density))
    low, high = central_range(state.points)
    tied = density.continuous & ((high == low) | (len(starts) < chains))
    width = tied * np.where(high > low, high - low, 0.1)
    for shrink in (1e-8, 1e-4, 1e-2, 0.3) if tied.any() else ():
        noise = shrink * width * rng.standard_normal(state.points.shape)
        end = _evaluate(density, state.points + noise, state.step)
        state = state.accept(end, end.log - state.log + len(width), rng)
    return state


def _settle(density: Density, state: State, rng: np.random.Generator) -> State:
    """Refit after every move, until the chains' level and spread stop drifting."""
    limit = EXPLOSION * np.maximum(_widths(density, state), 1)
    history = [state]
    memory = 3 if len(limit) < 128 else 0  # a fit's time grows as the cube of its rank
    for _ in range(MAX_SETTLING_ROUNDS):
        kernel = _Kernel(density, history[-1 - min(len(history) // 4, memory) :])
        state = _replace_stuck(kernel.move(state, rng, adapt=1.0), rng)
        if np.any(_widths(density, state) > limit):
            raise ImproperDensity("The density is improper: its draws spread without limit.")
        history.append(state)
        if len(history) > 3 and _steady(density, history[-4], state):
            break
    return state


def _widths(density: Density, state: State) -> Array:
    low, high = central_range(state.points[:, density.continuous])
    return high - low


def _steady(density: Density, before: State, after: State) -> bool:
    noise = len(after.log) ** -0.5
    low, high = central_range(after.log)
    drift = abs(np.median(after.log) - np.median(before.log))
    widths = [_widths(density, state) for state in (before, after)]
    growth = np.abs(np.log(widths[1] / widths[0]))
    if len(growth) > 16:
        # Growth along a direction that many coordinates share barely shows in any one of them.
        spreads = [winsorise(state.points[:, density.continuous]) for state in (before, after)]
        widest = [np.linalg.norm((x - x.mean(axis=0)) / (widths[1] + 1e-100), 2) for x in spreads]
        growth = np.append(growth, 3 * abs(np.log(widest[1] / widest[0])))
    return bool(drift <= 2 * noise * (high - low) + 1e-9 and np.all(growth < 9 * noise))


def _memory(before: State, after: State) -> float:
    """Return the largest rank correlation, beyond chance, of the chains with where they were."""
    # A slow direction that many coordinates share barely shows in any one of them.
    width = before.points.std(axis=0) + 1e-100
    standard = (before.points - before.points.mean(axis=0)) / width
    widest = (np.linalg.svd(standard, full_matrices=False)[2][:3] / width).T
    first, last = (
        stats.rankdata(np.column_stack([state.points, state.points @ widest, state.log]), axis=0)
        for state in (before, after)
    )
    chains, columns = first.shape
    # Over the variance of untied ranks, so that a nearly constant integer counts for little.
    memory = np.mean((first - first.mean()) * (last - last.mean()), axis=0) * 12 / chains**2
    return float(memory.max() - np.sqrt(2 * np.log(2 * columns) / chains))


def _replace_stuck(state: State, rng: np.random.Generator, before: State | None = None) -> State:
    """Restart the chains that lag far below the rest, or have not moved since `before`."""
    low, high = np.quantile(state.log, [0.4, 0.9])
    stuck = state.log < low - 12 - 4 * (high - low)
    if before is not None:
        frozen = np.all(state.points == before.points, axis=1)
        stuck |= frozen & (frozen.mean() < 0.1)
    rows = np.arange(len(stuck))
    rows[stuck] = rng.choice(rows[~stuck], stuck.sum())
    return state.take(rows)
