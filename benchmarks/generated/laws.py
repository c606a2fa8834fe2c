"""Laws on the line, by closed form or quadrature, with the methods of a frozen SciPy law."""

from functools import cached_property

import numpy as np
from scipy import special

NODES, WEIGHTS = np.polynomial.legendre.leggauss(5)


def log_sum(logs):
    """The log of the sum over the last axis."""
    top = np.nan_to_num(logs.max(-1), neginf=0)
    return top + np.log(np.exp(logs - top[..., None]).sum(-1))


def log_difference(large, small):
    return np.where(large > small, large + np.log(-np.expm1(small - large)), -np.inf)


def log_mass(law, low, high):
    """The log probability of an interval, from whichever tail keeps its digits."""
    left, right = law.logcdf(high), law.logsf(low)
    return np.where(
        left < right, log_difference(left, law.logcdf(low)), log_difference(right, law.logsf(high))
    )


def quantile(law, z):
    """The values at normal scores `z`, by bisection over all floats."""
    z = np.atleast_1d(np.asarray(z, float))
    target, left = special.log_ndtr(-abs(z)), z < 0
    high = np.full(z.shape, np.float64(1e100).view(np.int64))
    low, below = -high, np.empty(z.shape, bool)
    for _ in range(64):
        middle = low // 2 + high // 2
        x = np.sign(middle) * abs(middle).view(np.float64)
        if left.any():
            below[left] = law.logcdf(x[left]) < target[left]
        if not left.all():
            below[~left] = law.logsf(x[~left]) > target[~left]
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return x


class Normals:
    """A mixture of normal laws."""

    def __init__(self, mean, sd, log_weight=0.0):
        self.mean, self.sd, logs = np.broadcast_arrays(*np.atleast_1d(mean, sd, log_weight))
        self.log_weight = logs - log_sum(logs)

    def _scores(self, x):
        return (np.asarray(x, float)[..., None] - self.mean) / self.sd

    def logpdf(self, x):
        scale = self.log_weight - np.log(self.sd * np.sqrt(2 * np.pi))
        return log_sum(scale - self._scores(x) ** 2 / 2)

    def logcdf(self, x):
        return log_sum(self.log_weight + special.log_ndtr(self._scores(x)))

    def logsf(self, x):
        return log_sum(self.log_weight + special.log_ndtr(-self._scores(x)))

    def rvs(self, size, random_state):
        part = 0
        if len(self.mean) > 1:
            part = np.searchsorted(np.exp(self.log_weight).cumsum()[:-1], random_state.random(size))
        return self.mean[part] + self.sd[part] * random_state.standard_normal(size)


class Gridded:
    """A density known up to a constant, integrated by Gauss's rule between close nodes."""

    CELLS = 2**16

    def __init__(self, log_density, nodes):
        self.log_density, self.x = log_density, np.unique(nodes)
        cells = self._integral(self.x[:-1], self.x[1:])
        self.total = log_sum(cells)
        self.below = np.r_[-np.inf, np.logaddexp.accumulate(cells)]
        self.above = np.r_[np.logaddexp.accumulate(cells[::-1])[::-1], -np.inf]

    def _integral(self, low, high):
        half = np.asarray((high - low) / 2)[..., None]
        logs = self.log_density(np.asarray(low)[..., None] + half * (1 + NODES))
        return log_sum(np.where(half > 0, logs + np.log(half * WEIGHTS), -np.inf))

    def _locate(self, x):
        x = np.clip(x, self.x[0], self.x[-1])
        return x, np.clip(np.searchsorted(self.x, x) - 1, 0, len(self.x) - 2)

    def logpdf(self, x):
        return self.log_density(np.asarray(x, float)) - self.total

    def logcdf(self, x):
        x, i = self._locate(x)
        return np.logaddexp(self.below[i], self._integral(self.x[i], x)) - self.total

    def logsf(self, x):
        x, i = self._locate(x)
        return np.logaddexp(self.above[i + 1], self._integral(x, self.x[i + 1])) - self.total

    @cached_property
    def _inverse(self):
        cdf, even = np.exp(self.below - self.total), np.linspace(0, 1, self.CELLS + 1)
        return cdf, np.interp(even, cdf, self.x), np.diff(np.searchsorted(cdf, even)) > 1

    def rvs(self, size, random_state):
        # An even table spares the search, except where one of its cells spans several nodes.
        cdf, table, coarse = self._inverse
        u = random_state.random(size) * self.CELLS
        i = u.astype(np.intp)
        x, slow = table[i] + (u - i) * np.diff(table)[i], coarse[i]
        x[slow] = np.interp(u[slow] / self.CELLS, cdf, self.x)
        return x


class Mapped:
    """The law of an increasing function, from its inverse and the log of the inverse's slope."""

    def __init__(self, base, inverse, log_slope):
        self.base, self.inverse, self.log_slope = base, inverse, log_slope

    def logpdf(self, y):
        return self.base.logpdf(self.inverse(y)) + self.log_slope(y)

    def logcdf(self, y):
        return self.base.logcdf(self.inverse(y))

    def logsf(self, y):
        return self.base.logsf(self.inverse(y))


class Folded:
    """The law of the distance from `centre`."""

    def __init__(self, base, centre):
        self.base, self.centre = base, centre

    def _ends(self, y):
        return self.centre - np.maximum(y, 0), self.centre + np.maximum(y, 0)

    def logpdf(self, y):
        return np.where(y < 0, -np.inf, np.logaddexp(*map(self.base.logpdf, self._ends(y))))

    def logcdf(self, y):
        return log_mass(self.base, *self._ends(y))

    def logsf(self, y):
        low, high = self._ends(y)
        return np.logaddexp(self.base.logcdf(low), self.base.logsf(high))


class Extreme:
    """The law of the largest or the smallest of independent variables."""

    def __init__(self, laws, largest):
        self.laws = laws
        self.inner, self.outer = ("logcdf", "logsf") if largest else ("logsf", "logcdf")
        self.logcdf, self.logsf = (self._all, self._any) if largest else (self._any, self._all)

    def _each(self, method, x):
        return np.stack([getattr(law, method)(x) for law in self.laws], -1)

    def _all(self, x):
        return self._each(self.inner, x).sum(-1)

    def _any(self, x):
        inner = self._each(self.inner, x).cumsum(-1)
        earlier = np.concatenate([np.zeros_like(inner[..., :1]), inner[..., :-1]], -1)
        return log_sum(self._each(self.outer, x) + earlier)

    def logpdf(self, x):
        inner = self._each(self.inner, x)
        others = np.stack([np.delete(inner, i, -1).sum(-1) for i in range(len(self.laws))], -1)
        return log_sum(self._each("logpdf", x) + others)
