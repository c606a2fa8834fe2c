"""Random models, made of independent blocks whose prior and posterior can be drawn exactly.

A block has a vector `name` of `size` elements, and may have scalars. `build` adds it to the PyMC
model in context. `draw` returns arrays with the draws on the last axis, and fills only `rows` of
the vector. `law` is the marginal law of a term, and `linear` that of a weighted sum of the vector.
"""

from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

from benchmarks.generated.laws import Gridded, Normals

PRIOR, POSTERIOR = SIDES = (0, 1)


def pick(rng, options, weights=None):
    p = None if weights is None else np.divide(weights, sum(weights))
    return options[rng.choice(len(options), p=p)]


def log_uniform(rng, low, high):
    return float(f"{np.exp(rng.uniform(np.log(low), np.log(high))):.2g}")


def around(centre, scale, reach=1e6, count=4001):
    """Nodes that are close near `centre` and spread out to `reach` scales."""
    return centre + scale * np.sinh(np.linspace(-1, 1, count) * np.arcsinh(reach))


class Block:
    independent = gaussian = False
    support = "real"
    scalars = ()

    def __init__(self, rng, name, size):
        self.name, self.size, self.loc, self.unit = name, size, 0.0, 1.0
        self.law = cache(self.law)
        self.text = f"{name}[{size}]: {self.simulate(rng)}"
        if (self.loc, self.unit) != (0, 1):
            self.text += f" at {self.loc:g} in units of {self.unit:g}"

    def shift(self, rng):
        if rng.random() < 0.12:
            self.unit = 10.0 ** int(rng.integers(-4, 5))
            self.loc = self.unit * pick(rng, [0, 100, -1e3, 1e5])

    def law(self, side, key):
        return self.linear(side, np.eye(self.size)[key])


class Independent(Block):
    independent = True

    def law(self, side, key):
        return self.posterior(key) if side else self.prior

    def linear(self, side, weights):
        return None

    def draw(self, rng, count, side, rows):
        values = np.empty((self.size, count))
        for j in rows:
            values[j] = self.law(side, j).rvs(size=count, random_state=rng)
        return {self.name: values}

    def observe(self, rng, values):
        self.se = self.unit * log_uniform(rng, 0.12, 0.8) * rng.uniform(0.6, 1.6, self.size)
        self.y = rng.normal(values, self.se)


class Means(Independent):
    """Normal means under a normal, a vague or a spike-and-slab prior."""

    def simulate(self, rng):
        self.shift(rng)
        kind = pick(rng, ["normal", "vague", "spike"], [5, 1.2, 1.8])
        sd = log_uniform(rng, 10, 1000) if kind == "vague" else log_uniform(rng, 0.5, 3)
        self.gaussian = kind != "spike"
        sds = [sd] if self.gaussian else [log_uniform(rng, 0.01, 0.2), sd]
        share = pick(rng, [0.2, 0.5, 0.8])
        self.weights = [1.0] if self.gaussian else [share, 1 - share]
        self.prior = Normals(self.loc, self.unit * np.array(sds), np.log(self.weights))
        values = (self.prior.rvs(self.size, rng) - self.loc) * min(1, 2 / sd)
        self.observe(rng, self.loc + values * pick(rng, [0.3, 1]))
        return f"{kind} sd {sds}"

    def posterior(self, j):
        sd, se, gap = self.prior.sd, self.se[j], self.y[j] - self.loc
        share = sd**2 / (sd**2 + se**2)
        logs = self.prior.log_weight + stats.norm.logpdf(gap, 0, np.hypot(sd, se))
        return Normals(self.loc + share * gap, se * share**0.5, logs)

    def moments(self, side):
        laws = [self.law(side, j) for j in range(self.size)]
        return np.array([a.mean[0] for a in laws]), np.diag([a.sd[0] ** 2 for a in laws])

    def linear(self, side, weights):
        if not self.gaussian:
            return None
        mean, cov = self.moments(side)
        return Normals(weights @ mean, np.sqrt(weights @ cov @ weights))

    def build(self):
        mean, sd = self.prior.mean, self.prior.sd
        if self.gaussian:
            x = pm.Normal(self.name, mean[0], sd[0], shape=self.size)
        else:
            x = pm.NormalMixture(self.name, self.weights, mean, sigma=sd, shape=self.size)
        pm.Normal(f"{self.name}_y", x, self.se, observed=self.y)


class Shaped(Independent):
    """Normal means under a heavy-tailed or a bounded prior."""

    def simulate(self, rng):
        kind = pick(rng, ["t3", "Cauchy", "Laplace", "Uniform", "HalfNormal", "LogNormal"])
        if kind in ("HalfNormal", "LogNormal"):
            self.support = "positive"
        else:
            self.shift(rng)
        width = log_uniform(rng, 0.5, 2)
        m, s = self.loc, self.unit * width
        self.prior, self.variable, self.arguments = {
            "t3": (stats.t(3, m, s), pm.StudentT, {"nu": 3, "mu": m, "sigma": s}),
            "Cauchy": (stats.cauchy(m, s), pm.Cauchy, {"alpha": m, "beta": s}),
            "Laplace": (stats.laplace(m, s), pm.Laplace, {"mu": m, "b": s}),
            "Uniform": (stats.uniform(m - s, 2 * s), pm.Uniform, {"lower": m - s, "upper": m + s}),
            "HalfNormal": (stats.halfnorm(0, s), pm.HalfNormal, {"sigma": s}),
            "LogNormal": (stats.lognorm(s / 2), pm.LogNormal, {"mu": 0, "sigma": s / 2}),
        }[kind]
        self.observe(rng, self.prior.ppf(rng.uniform(0.08, 0.92, self.size)))
        return f"{kind} scale {width}"

    def posterior(self, j):
        y, se = self.y[j], self.se[j]
        nodes = np.r_[around(y, se, 1e3), around(self.loc, self.unit, 10, 1001)]
        if self.support == "positive":
            nodes = np.r_[nodes, np.geomspace(1e-12, 1, 1500)]
        return Gridded(
            lambda x: self.prior.logpdf(x) - ((x - y) / se) ** 2 / 2,
            np.clip(nodes, *self.prior.support()),
        )

    def build(self):
        x = self.variable(self.name, **self.arguments, shape=self.size)
        pm.Normal(f"{self.name}_y", x, self.se, observed=self.y)


class Modes(Independent):
    """A likelihood with several modes."""

    def simulate(self, rng):
        self.kind = pick(rng, ["square", "sine"])
        self.prior = Normals(0.3, 1.2)
        self.se = rng.uniform(0.25, 0.6, self.size)
        self.y = rng.normal(self.signal(np, rng.uniform(-1.4, 1.4, self.size)), self.se)
        return f"normal, seen through its {self.kind}"

    def signal(self, xp, x):
        return x**2 if self.kind == "square" else xp.sin(2.5 * x) + 0.3 * x

    def posterior(self, j):
        return Gridded(
            lambda x: (
                self.prior.logpdf(x) - ((self.signal(np, x) - self.y[j]) / self.se[j]) ** 2 / 2
            ),
            around(0, 2, 40, 8001),
        )

    def build(self):
        x = pm.Normal(self.name, 0.3, 1.2, shape=self.size)
        pm.Normal(f"{self.name}_y", self.signal(pt, x), self.se, observed=self.y)


class Proportions(Independent):
    support = "unit"

    def simulate(self, rng):
        self.a, self.b = pick(rng, [(1, 1), (0.5, 0.5), (2, 2), (2, 8), (5, 3)])
        self.prior = stats.beta(self.a, self.b)
        self.n = rng.integers(5, pick(rng, [20, 60, 300]), self.size)
        self.k = rng.binomial(self.n, self.prior.ppf(rng.uniform(0.15, 0.85, self.size)))
        return f"Beta({self.a}, {self.b}), binomial"

    def posterior(self, j):
        return stats.beta(self.a + self.k[j], self.b + self.n[j] - self.k[j])

    def build(self):
        x = pm.Beta(self.name, self.a, self.b, shape=self.size)
        pm.Binomial(f"{self.name}_y", self.n, x, observed=self.k)


class Rates(Independent):
    support = "positive"

    def simulate(self, rng):
        self.a, self.b = pick(rng, [(1, 1), (2, 1), (0.5, 0.2), (5, 2), (1, 0.05)])
        self.prior = stats.gamma(self.a, scale=1 / self.b)
        self.time = rng.uniform(2, 20, self.size)
        self.k = rng.poisson(self.time * self.prior.ppf(rng.uniform(0.15, 0.85, self.size)))
        return f"Gamma({self.a}, {self.b}), Poisson"

    def posterior(self, j):
        return stats.gamma(self.a + self.k[j], scale=1 / (self.b + self.time[j]))

    def build(self):
        x = pm.Gamma(self.name, self.a, self.b, shape=self.size)
        pm.Poisson(f"{self.name}_y", x * self.time, observed=self.k)


class Regression(Block):
    """Correlated predictors, with a known variance or a conjugate unknown one."""

    def simulate(self, rng):
        self.shift(rng)
        k, n = self.size, self.size + int(rng.integers(5, 50))
        self.gaussian = rng.random() < 0.55
        self.scalars = () if self.gaussian else (f"{self.name}_var",)
        rho, self.sd = pick(rng, [0, 0.5, 0.9]), pick(rng, [0.5, 1, 2.5, 10])
        self.x = (1 - rho) ** 0.5 * rng.normal(size=(n, k)) + rho**0.5 * rng.normal(size=(n, 1))
        y = rng.normal(self.x @ rng.normal(0, min(self.sd, 1), k))
        self.y = self.x.sum(1) * self.loc + self.unit * y
        cov = np.linalg.inv(self.x.T @ self.x + np.eye(k) / self.sd**2)
        mean = cov @ self.x.T @ y
        self.means = np.full(k, self.loc), self.loc + self.unit * mean
        self.covs = np.eye(k) * self.sd**2, cov
        self.shapes = 3, 3 + n / 2
        self.rates = self.unit**2 * np.array([2, 2 + y @ (y - self.x @ mean) / 2])
        noise = "known" if self.gaussian else "unknown"
        return f"regression, n {n}, correlation {rho}, sd {self.sd}, {noise} noise"

    def moments(self, side):
        return self.means[side], self.unit**2 * self.covs[side]

    def law(self, side, key):
        if key in self.scalars:
            return stats.invgamma(self.shapes[side], scale=self.rates[side])
        return super().law(side, key)

    def linear(self, side, weights):
        mean, sd = weights @ self.means[side], np.sqrt(weights @ self.covs[side] @ weights)
        if self.gaussian:
            return Normals(mean, self.unit * sd)
        shape = self.shapes[side]
        return stats.t(2 * shape, mean, sd * np.sqrt(self.rates[side] / shape))

    def draw(self, rng, count, side, rows):
        variance = self.unit**2
        if not self.gaussian:
            variance = self.rates[side] / rng.standard_gamma(self.shapes[side], count)
        values = np.empty((self.size, count))
        root = np.linalg.cholesky(self.covs[side][np.ix_(rows, rows)])
        noise = root @ rng.standard_normal((len(rows), count))
        values[rows] = self.means[side][rows, None] + np.sqrt(variance) * noise
        return {self.name: values, f"{self.name}_var": variance}

    def build(self):
        sigma = self.unit
        if not self.gaussian:
            sigma = pt.sqrt(pm.InverseGamma(self.scalars[0], self.shapes[0], self.rates[0]))
        x = pm.Normal(self.name, self.loc, self.sd * sigma, shape=self.size)
        pm.Normal(f"{self.name}_y", pt.dot(self.x, x), sigma, observed=self.y)


class Hierarchy(Block):
    """Normal groups about a common mean. Given their scale, all is normal."""

    def simulate(self, rng):
        self.shift(rng)
        self.scalars = f"{self.name}_mu", f"{self.name}_tau"
        self.centred, self.kind = rng.random() < 0.5, pick(rng, ["HalfNormal", "HalfCauchy"])
        self.sd = self.unit * pick(rng, [1, 2, 10])
        self.prior = (stats.halfnorm if self.kind == "HalfNormal" else stats.halfcauchy)(
            0, self.unit
        )
        self.se = self.unit * log_uniform(rng, 0.2, 1) * rng.uniform(0.6, 1.6, self.size)
        values = rng.normal(rng.normal(), rng.uniform(0.1, 1.5), self.size)
        self.gap = rng.normal(self.unit * values, self.se)
        form = "centred" if self.centred else "non-centred"
        return f"{form} hierarchy, {self.kind} scale, mean's sd {self.sd / self.unit:g}"

    def log_likelihood(self, tau):
        mean, variance = self.common(tau)
        spread = tau[..., None] ** 2 + self.se**2
        logs = (np.log(spread) + self.gap**2 / spread).sum(-1)
        return (mean**2 / variance + np.log(variance) - logs) / 2

    def law(self, side, key):
        if key == self.scalars[0]:
            return self.linear(side, np.zeros(self.size), 1)
        if key != self.scalars[1]:
            return super().law(side, key)
        if side == PRIOR:
            return self.prior
        nodes = np.r_[0, self.unit * np.geomspace(1e-5, 1e7, 7000)]
        return Gridded(lambda tau: self.prior.logpdf(tau) + self.log_likelihood(tau), nodes)

    def linear(self, side, weights, common=0):
        # The trapezoid rule in u, where tau is exp(u - exp(-u)) tenths of a unit.
        u = np.arange(-3, 18 if self.kind == "HalfCauchy" else 7, 0.07)
        tau = self.unit / 10 * np.exp(u - np.exp(-u))
        logs = self.prior.logpdf(tau) + np.log(tau * (1 + np.exp(-u)))
        mean, variance, own = 0, self.sd**2, np.zeros((len(tau), self.size))
        if side == POSTERIOR:
            mean, variance = self.common(tau)
            logs = logs + self.log_likelihood(tau)
            own = tau[:, None] ** 2 / (tau[:, None] ** 2 + self.se**2)
        within = own * self.se**2 if side else tau[:, None] ** 2 + own
        load = (1 - own) @ weights + common
        centre = self.loc * (weights.sum() + common) + load * mean + own @ (weights * self.gap)
        return Normals(centre, np.sqrt(load**2 * variance + within @ weights**2), logs)

    def draw(self, rng, count, side, rows):
        tau = self.law(side, self.scalars[1]).rvs(size=count, random_state=rng)
        mean, variance = self.common(tau) if side else (0, self.sd**2)
        mu = mean + np.sqrt(variance) * rng.standard_normal(count)
        values, square = np.empty((self.size, count)), tau**2
        for j in rows:
            own = square / (square + self.se[j] ** 2) if side else 0
            noise = (np.sqrt(own) * self.se[j] if side else tau) * rng.standard_normal(count)
            values[j] = self.loc + mu + own * (self.gap[j] - mu) + noise
        drawn = {self.name: values, self.scalars[0]: self.loc + mu, self.scalars[1]: tau}
        if len(rows) == self.size:
            drawn[f"{self.name}_z"] = (values - self.loc - mu) / tau
        return drawn

    def common(self, tau):
        """The posterior mean and variance of the common mean, given tau."""
        precision, total, square = self.sd**-2, 0, tau**2
        for gap, se in zip(self.gap, self.se, strict=True):
            weight = 1 / (square + se**2)
            precision, total = precision + weight, total + gap * weight
        return total / precision, 1 / precision

    def build(self):
        mu = pm.Normal(self.scalars[0], self.loc, self.sd)
        scale = {"sigma" if self.kind == "HalfNormal" else "beta": self.unit}
        tau = getattr(pm, self.kind)(self.scalars[1], **scale)
        if self.centred:
            x = pm.Normal(self.name, mu, tau, shape=self.size)
        else:
            x = pm.Deterministic(self.name, mu + tau * pm.Normal(f"{self.name}_z", shape=self.size))
        pm.Normal(f"{self.name}_y", x, self.se, observed=self.loc + self.gap)


def random_blocks(rng, least=1):
    """One to three blocks with at most 50 parameters; the first has at least `least` elements."""
    kinds = [Means, Shaped, Modes, Proportions, Rates, Regression, Hierarchy]
    blocks = []
    for name in "abc"[: pick(rng, [1, 2, 3], [6, 3, 1])]:
        kind = pick(rng, kinds, [6, 4, 1, 2, 1.5, 3.5, 3.5])
        size = int(log_uniform(rng, 1, 5 if blocks else pick(rng, [6, 12, 39])))
        blocks.append(kind(rng, name, max(size, 3 * (kind is Hierarchy), 0 if blocks else least)))
    return blocks
