"""A map from the standard normal to a density, fitted to its draws and scores.

A few coordinates, such as a hierarchical scale, often set the location and spread of the rest.
These hubs are mapped first, one after another, and the rest given them. Every layer must earn
its place on draws that it was not fitted to.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pymc_relbelief.core.gaussian import Gaussian, central_range, fit_gaussian, winsorise
from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.layers import Arcsinh, Conditional, Layer, Linear, Marginal, regress

MAX_HUBS = 5
MAX_GIVEN = 48
MAX_FITTED = 4000
MIN_FITTED = 150  # fewer draws support only a Gaussian
WIDE = 64
QUICK_FITTED = 1000
QUICK_SPREAD = 0.55  # about that of a log ratio of density to proposal with unit variance
LEADING_AXES = 12
LAYER_ELEMENTS = 2**18  # the most that a layer of separate regressions is fitted to


@dataclass(frozen=True)
class _Features:
    """Functions of the coordinates already known, orthonormal over the fitted draws."""

    centre: Array
    width: Array
    limits: Array
    mixing: Array

    @classmethod
    def fit(cls, known: Array) -> _Features:
        limits = np.array([known.min(axis=0), known.max(axis=0)])
        tame = winsorise(known)
        # Trends go on for a while past the draws, into a neck that the sampler did not enter.
        limits += np.outer([-2, 2], tame.std(axis=0))
        plain = cls(tame.mean(axis=0), tame.std(axis=0) + 1e-300, limits, np.zeros(0))
        raw = plain._expand(known)
        sizes = np.abs(np.diag(np.linalg.qr(raw[:, : len(raw) // 8], mode="r")))
        kept = np.flatnonzero(sizes > 1e-3 * np.sqrt(len(raw)))
        mixing = np.zeros((raw.shape[1], len(kept)))
        mixing[kept] = np.linalg.inv(np.linalg.qr(raw[:, kept], mode="r")) * np.sqrt(len(raw))
        return replace(plain, mixing=mixing)

    def __call__(self, known: Array) -> Array:
        return self._expand(known) @ self.mixing

    def _expand(self, known: Array) -> Array:
        linear = ((np.clip(known, *self.limits) - self.centre) / self.width).T.copy()
        last = linear[-MAX_HUBS:]
        first, second = np.triu_indices(len(last), 1)
        soft = last / np.sqrt(1 + last**2 / 9)
        bends = [np.sqrt(1 + (last - knot) ** 2) for knot in (0.0, 1.2, -1.2)]
        return np.vstack([np.ones(len(known)), linear, soft[first] * soft[second], *bends]).T


@dataclass(frozen=True)
class _Block:
    """Maps `columns`, given the outside values and the columns `parents`."""

    columns: Array
    parents: Array
    features: _Features
    layers: tuple[Layer, ...]


@dataclass(frozen=True)
class Transport:
    """Both directions also return the log volume of the map from normals to points."""

    blocks: list[_Block]
    given: Array  # the columns of the outside values that are used

    @property
    def hubs(self) -> list[int]:
        """The columns that are mapped first, one at a time."""
        return [block.columns[0] for block in self.blocks[:-1]]

    def to_normals(self, points: Array, outside: Array) -> tuple[Array, Array]:
        """Map points to what should be standard normals, the hubs' first."""
        parts, volume = [], np.zeros(len(points))
        for block in self.blocks:
            values, features = points.take(block.columns, 1), self._features(block, points, outside)
            for layer in block.layers:
                values, change = layer.inward(values, features)
                volume += change
            parts.append(values)
        return np.hstack([points[:, :0], *parts]), volume

    def to_points(self, normals: Array, outside: Array, pinned: int = -1) -> tuple[Array, Array]:
        """Invert `to_normals`. The column `pinned` holds a hub's own values, not normals."""
        points, volume, start = np.empty_like(normals), np.zeros(len(normals)), 0
        for index, block in enumerate(self.blocks):
            values = normals[:, start : (start := start + len(block.columns))]
            features = self._features(block, points, outside)
            for layer in block.layers[::-1] if index != pinned else ():
                values, change = layer.outward(values, features)
                volume += change
            points[:, block.columns] = values
        return points, volume

    def _features(self, block: _Block, points: Array, outside: Array) -> Array:
        if not any(isinstance(layer, Conditional) for layer in block.layers):
            return points[:, :0]
        return block.features(np.hstack([outside[:, self.given], points[:, block.parents]]))


@dataclass(frozen=True)
class _Attempt:
    """The draws of one block after some layers. The first `fitted` rows fit, the rest judge."""

    values: Array
    scores: Array | None
    features: Array
    log: Array  # of the density, in the present coordinates
    fitted: int
    layers: tuple[Layer, ...] = ()

    @property
    def log_ratio(self) -> Array:
        return (self.log + 0.5 * np.einsum("ij,ij->i", self.values, self.values))[self.fitted :]

    @property
    def good_enough(self) -> bool:
        """Whether more proposals would now cost less than a better fit."""
        return bool(self.log_ratio.var() < min(1e-3 * self.values.shape[1], 0.1))

    def training(self, stride: int = 1) -> tuple[Array, Array | None]:
        scores = None if self.scores is None else self.scores[: self.fitted : stride]
        return self.values[: self.fitted : stride], scores

    def then(self, layer: Layer) -> _Attempt:
        values, volume = layer.inward(self.values, self.features)
        scores = self.scores
        if scores is not None:
            scores = layer.carry(scores, self.values, values, self.features)
        layers = (*self.layers, layer)
        return _Attempt(values, scores, self.features, self.log + volume, self.fitted, layers)

    def beats(self, other: _Attempt) -> bool:
        """Compare by divergence where that is clear, and else by the ratio's steadier spread."""
        mine, theirs = self.log_ratio, other.log_ratio
        if not np.isfinite(self.values).all() or not np.isfinite(mine).all():
            return False
        gain = np.clip(theirs - mine, -10, 10)
        if self.scores is None or abs(gain.mean()) > 4 * gain.std() / np.sqrt(len(gain)):
            return bool(gain.mean() > 0)
        return _spread(mine) < 0.97 * _spread(theirs)

    def refined(self) -> _Attempt:
        """Add a conditional layer and marginal ones, each if it helps."""
        best = self
        if self.features.shape[1] > 1:
            layer = Conditional.fit(*self.training(), self.features[: self.fitted])
            best = _best(best, best.then(layer))
        if self.scores is not None and best.good_enough:
            return best
        stride = min(1 + self.values.size // LAYER_ELEMENTS, 1 + self.fitted // 800)
        tails = Arcsinh.fit(*best.training(stride))
        starts = [best, best.then(tails)] if len(tails.columns) else [best]
        warps = [Marginal.fit(*start.training(stride)) for start in starts]
        pairs = zip(starts, warps, strict=True)
        return _best(*starts, *(start.then(warp) for start, warp in pairs if len(warp.columns)))

    def whitened(self, gaussian: Gaussian | None = None) -> _Attempt:
        """Add the best of several Gaussians, from no correlations to all."""
        values, scores = self.training()
        assert scores is not None
        full = gaussian or fit_gaussian(values, scores)
        options = [full.leading(0), full]
        if values.shape[1] > 2 * LEADING_AXES:
            options.insert(1, full.leading(LEADING_AXES))
        else:
            # The scores know nothing of walls, so moments may do better.
            centred = values - values.mean(axis=0)
            width = centred.std(axis=0) + 1e-300
            inverse = np.linalg.pinv((centred / width).T @ (centred / width) / len(values))
            options.append(fit_gaussian(values, -(centred / width) @ inverse / width))
        return _best(*(self.then(Linear(option)) for option in options))

    def standardised(self) -> _Attempt:
        values = self.values[: self.fitted]
        low, high = central_range(values)
        width = np.where(high > low, (high - low) / 2.56, values.std(axis=0) + 1e-100)
        empty = np.zeros((len(width), 0))
        return self.then(Linear(Gaussian((low + high) / 2, width, empty, np.zeros(0))))


def _spread(values: Array) -> float:
    return float(np.mean(np.log1p(np.abs(values - np.median(values)))))


def _best(*attempts: _Attempt) -> _Attempt:
    """Return the best, with ties to the earlier and simpler."""
    best = attempts[0]
    for attempt in attempts[1:]:
        best = attempt if attempt.beats(best) else best
    return best


def fit_transport(
    points: Array, scores: Array, log: Array, outside: Array, effort: float = 1.0
) -> Transport:
    """Fit the law of `points` given the `outside` values, where `log` is its log density."""
    given = np.argsort(_linear_influence(outside, points))[-MAX_GIVEN:]
    if not points.shape[1]:
        return Transport([], given)
    arrays = points, scores, log, outside[:, given]
    if points.shape[1] > 2 * WIDE:
        # A covariance this large is slow to fit, and given the hubs there is often none left.
        blocks, attempt = _Sample.of(*arrays, QUICK_FITTED).uncorrelated()
        if _spread(attempt.log_ratio) < QUICK_SPREAD:
            return Transport(blocks, given)
    return Transport(
        _Sample.of(*arrays, int(np.clip(effort * MAX_FITTED, QUICK_FITTED, MAX_FITTED))).thorough(),
        given,
    )


@dataclass(frozen=True)
class _Sample:
    """The draws that fit a transport, followed by those that judge it."""

    points: Array
    scores: Array
    log: Array
    known: Array
    fitted: int

    @classmethod
    def of(cls, points: Array, scores: Array, log: Array, known: Array, most: int) -> _Sample:
        rows = np.arange(0, len(points), 1 + (len(points) - 1) // most)
        judging = np.arange(len(rows)) * 20 // len(rows) % 5 == 4
        rows = rows[np.argsort(judging, kind="stable")]
        scores = np.where(np.isfinite(scores[rows]), scores[rows], 0.0)
        return cls(points[rows], scores, log[rows], known[rows], int(np.sum(~judging)))

    def uncorrelated(self) -> tuple[list[_Block], _Attempt]:
        hubs = _find_hubs(self.points, self.scores, self._gaussian(correlated=False))
        return self._around(hubs, _shaped)

    def thorough(self) -> list[_Block]:
        full, no_hubs = self._gaussian(correlated=True), np.zeros(0, int)
        blocks, plain = self._around(no_hubs, lambda start: start.whitened(full))
        if self.fitted < MIN_FITTED or plain.good_enough:
            return blocks
        if len(hubs := _find_hubs(self.points, self.scores, full)):
            blocks, attempt = self._around(hubs, _body)
            if attempt.good_enough or _spread(attempt.log_ratio) < _spread(plain.log_ratio) / 2:
                return blocks
        whole, refined = self._around(no_hubs, lambda start: _body(start, plain))
        return blocks if len(hubs) and attempt.beats(refined) else whole

    def _gaussian(self, correlated: bool) -> Gaussian:
        rows = slice(self.fitted)
        return fit_gaussian(self.points[rows], self.scores[rows], correlated=correlated)

    def _around(
        self, hubs: Array, build: Callable[[_Attempt], _Attempt]
    ) -> tuple[list[_Block], _Attempt]:
        """Map each hub given those before it, then `build` the map of the rest."""
        blocks, log = [], self.log
        for index, columns in enumerate(
            [*hubs[:, None], np.setdiff1d(range(self.points.shape[1]), hubs)]
        ):
            inputs = np.hstack([self.known, self.points[:, hubs[:index]]])
            features = _Features.fit(inputs[: self.fitted])
            start = _Attempt(self.points.take(columns, 1), None, features(inputs), log, self.fitted)
            if index < len(hubs):
                attempt = start.standardised().refined()
                log = attempt.log + 0.5 * attempt.values[:, 0] ** 2
            else:
                # A score is conditional on every other coordinate, so only the last block has any.
                attempt = build(replace(start, scores=self.scores.take(columns, 1)))
            blocks.append(_Block(columns, hubs[:index], features, attempt.layers))
        return blocks, attempt


def _shaped(start: _Attempt) -> _Attempt:
    """Remove each coordinate's own shape."""
    values, scores = start.training()
    assert scores is not None
    return start.then(Linear(fit_gaussian(values, scores, correlated=False))).refined()


def _body(start: _Attempt, whitened: _Attempt | None = None) -> _Attempt:
    """Try removing the correlations after, and before, each coordinate's own shape."""
    shaped, values = _shaped(start), start.training()[0]
    if shaped.good_enough:
        return shaped
    if whitened is None:
        # The features' effect goes first, lest it pass for correlation.
        slopes = regress(start.features[: start.fitted], values - values.mean(axis=0))
        whitened = start.then(Conditional(slopes, np.zeros_like(slopes))).whitened()
    best = _best(shaped, whitened.refined())
    if best.good_enough or len(shaped.layers) == 1:
        return best
    return _best(best, _best(shaped, shaped.whitened()).refined())


def _standard(values: Array) -> Array:
    values = winsorise(values)
    return (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-300)


def _excess_squares(causes: Array, effects: Array) -> Array:
    """Return the squared mean products of two sets of columns, less their noise."""
    count = len(causes)
    chance = max(8, 2 * np.log(causes.shape[1] * effects.shape[1]))
    noise = chance * np.outer(np.mean(causes**2, axis=0), effects.var(axis=0)) / count
    return np.maximum((causes.T @ effects / count) ** 2 - noise, 0)


def _linear_influence(outside: Array, points: Array) -> Array:
    if not outside.size:
        return np.zeros(0)
    standard = _standard(points)
    return _excess_squares(_standard(outside), np.hstack([standard, standard**2])).sum(axis=1)


def _find_hubs(points: Array, scores: Array, gaussian: Gaussian) -> Array:
    """Pick the coordinates that most bend or stretch the others, and one that shifts them."""
    normals, scores = gaussian.whiten(points), gaussian.whiten_scores(scores)
    standard = _standard(points)
    soft = np.tanh(standard / 2)
    odd, even = _standard(soft), _standard(soft**2)
    stretch = np.log((normals**2 + 0.2) / (scores**2 + 0.2))
    bend = np.clip(normals + scores, -3, 3)
    # A hub bears on many coordinates, so an even selection of them reveals it.
    watched = np.unique(np.linspace(0, points.shape[1] - 1, 2 * WIDE).round().astype(int))
    stretch, bend = stretch[:, watched], bend[:, watched]
    others = np.arange(points.shape[1])[:, None] != watched
    hubs, floor = np.zeros(0, int), 1e-4
    while len(hubs) < MAX_HUBS - 1:
        effects = _excess_squares(odd, stretch) + _excess_squares(even, bend)
        bending = np.sum((effects + _excess_squares(even, stretch) / 2) * others, axis=1)
        bending[hubs] = 0
        # Among many coordinates, a hub stands out from what chance gives them all.
        floor = max(floor, 5 * np.median(bending) * (len(bending) > WIDE))
        if not bending.max() > floor:
            break
        hub, floor = bending.argmax(), max(floor, 0.03 * bending.max())
        hubs = np.append(hubs, hub)
        others[:, watched == hub] = False
        # The next hub must explain something that this one does not.
        shapes = np.linalg.qr(np.vander(odd[:, hub], 5))[0]
        stretch, bend = (each - shapes @ (shapes.T @ each) for each in (stretch, bend))
    shifts = _excess_squares(standard, standard[:, watched]) + _excess_squares(standard, bend)
    shifting = np.sum(shifts * others, axis=1)
    shifting[hubs] = 0
    if len(hubs) and shifting.max() > 2 * np.median(shifting):
        hubs = np.append(hubs, shifting.argmax())
    return hubs[: points.shape[1] - 1]
