"""A problem: a model, a quantity and a hypothesis, all fixed by a seed and an index."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
from arviz_base import from_dict
from scipy import special, stats

from benchmarks.generated.laws import quantile
from benchmarks.generated.models import POSTERIOR, PRIOR, pick, random_blocks
from benchmarks.generated.quantities import FAMILIES, PYTENSOR, Quantity, Writer, draw, evaluate

CI_PROBS = (0.5, 0.9)
PILOT = 100_000
PRIOR_DRAWS = 40_000


@dataclass
class Problem:
    seed: int
    index: int
    family: str
    blocks: list
    quantity: Quantity
    refs: list  # for each row a value, an interval, or None for an event
    delta: float | None = None
    alone: bool = False  # whether the library gets the quantity's draws in place of the model

    @property
    def rows(self):
        return self.quantity.rows or [self.quantity]

    def rng(self, stream):
        return np.random.default_rng([self.seed, self.index, stream])

    def describe(self):
        formula, ref = self.quantity.formula, self.refs[0]
        if self.quantity.concentration:
            formula = f"concentration({formula})"
        hypothesis = "true" if ref is None else f"at {ref}"
        if len(set(self.refs)) > 1:
            hypothesis += " and so on"
        if self.delta:
            hypothesis += f" delta {self.delta}"
        model = "; ".join(block.text for block in self.blocks)
        return f"{self.index} {self.family} | {model} | {formula} | {hypothesis}"

    def fit(self):
        """Return the PyMC model and 4 x 1,000 exact draws of its free variables."""
        rng, drawn = self.rng(2), {}
        if self.alone:
            after, before = (
                draw(self.blocks, self.quantity.formula, rng, count, side).T
                for count, side in ((4000, POSTERIOR), (PRIOR_DRAWS, PRIOR))
            )
            after = after.reshape(4, 1000, *after.shape[1:])
            return None, from_dict({"posterior": {"q": after}, "prior": {"q": before[None]}})
        with pm.Model() as model:
            for block in self.blocks:
                block.build()
                drawn |= block.draw(rng, 4000, POSTERIOR, list(range(block.size)))
        free = {rv.name: drawn[rv.name].T for rv in model.free_RVs}
        draws = {name: a.reshape(4, 1000, *a.shape[1:]) for name, a in free.items()}
        return model, from_dict({"posterior": draws})

    def run(self, fit=None, **options):
        """Call the library, and return its rows. `options` are passed on."""
        import pymc_relbelief as rb

        model, idata = fit or self.fit()
        asked = "q"
        if model:
            asked = {"q": evaluate(self.quantity.formula, model.named_vars, PYTENSOR)}
        options = {
            "model": model, "delta": self.delta, "ci_prob": CI_PROBS, "random_seed": self.index,
            "progressbar": False, "extend_inferencedata": False,
        } | options  # fmt: skip
        if self.quantity.concentration:
            return rb.concentration(idata, asked, **options)
        refs = self.refs[0]
        if len(set(self.refs)) > 1:
            refs = {f"q[{i}]": ref for i, ref in enumerate(self.refs)}
        return rb.relative_belief(idata, asked, ref_vals=refs, **options)


def family(seed, index):
    shares = [share for _, share, _ in FAMILIES.values()]
    return pick(np.random.default_rng([seed, index, 0]), list(FAMILIES), shares)


@np.errstate(all="ignore")
def problem(seed, index):
    name, rng = family(seed, index), np.random.default_rng([seed, index, 1])
    write, _, least = FAMILIES[name]
    while True:
        blocks = random_blocks(rng, least)
        try:
            quantity = write(Writer(rng, blocks))
        except ValueError:  # a formula that is NaN at the draws has no round value in its bulk
            continue
        if hypothesis := choose_hypothesis(rng, blocks, quantity):
            return Problem(seed, index, name, blocks, quantity, *hypothesis)


def choose_hypothesis(rng, blocks, quantity):
    """Return the reference values and delta, or None if the quantity is degenerate."""
    if quantity.rows:
        if rng.random() < 0.5:
            return [score_value(rng, row, None) for row in quantity.rows], None
        return [float(quantile(quantity.rows[0].laws[POSTERIOR], rng.normal())[0])] * len(
            quantity.rows
        ), None
    prior, values = (
        draw(blocks, quantity.formula, rng, PILOT, side) for side in (PRIOR, POSTERIOR)
    )
    if values.dtype == bool:
        usable = all(1e-4 < side.mean() < 1 - 1e-4 for side in (prior, values))
        return ([None], None) if usable else None
    if quantity.concentration:
        prior, values = (np.linalg.norm(side, axis=0) for side in (prior, values))
    values = np.sort(values)
    width, ties = stats.iqr(values, rng=(2, 98)), np.mean(np.diff(values) == 0)
    if not (np.isfinite(prior).all() and np.isfinite(values).all()):
        return None
    if (
        width <= 1e-8 * abs(np.median(values))
        or width < 1e-12
        or ties > (0.95 if quantity.atoms else 1e-3)
    ):
        return None
    if quantity.singular:
        return [0.0], None
    delta = float(f"{width * rng.uniform(0.02, 0.2):.2g}")
    has_cells = np.ptp(values) < 200 * delta
    if quantity.at_zero is not None:
        if not np.isfinite(quantity.at_zero):
            return None
        wide = quantity.concentration and rng.random() < 0.15
        return [0.0], float(f"{np.quantile(values, rng.uniform(0.02, 0.5)):.2g}") if wide else None
    kind = pick(rng, ["point", "interval", "tail", "delta"], [66, 12, 12, 10])
    ref = score_value(rng, quantity, values)
    if kind == "point" or (kind == "delta" and not has_cells):
        return [ref], None
    if kind == "delta":
        return [ref], delta
    if quantity.atoms:
        ref += 1e-3 * width * pick(rng, [-1, 1])
    if kind == "interval":
        interval = ref - delta * rng.uniform(0.1, 3), ref + delta * rng.uniform(0.1, 3)
    else:
        upper = (ref > np.median(values)) == (rng.random() < 0.8)
        interval = (ref, np.inf) if upper else (-np.inf, ref)
    share = np.mean((prior >= interval[0]) & (prior <= interval[1]))
    if share == 1 or (share == 0 and quantity.atoms):
        return None
    return [tuple(map(float, interval))], None


def score_value(rng, quantity, values):
    """A value at a random normal score of the posterior; far out only where a law is known."""
    sign = pick(rng, [-1, 1])
    z = sign * (rng.uniform(0, 2) if rng.random() < 0.6 else rng.uniform(2, 3.7))
    if not quantity.laws:
        return float(values[int(special.ndtr(z) * len(values))])
    if rng.random() < 0.3:
        z = sign * 5 * 6 ** rng.random()
    scores = z * 0.8 ** np.arange(16)
    x = quantile(quantity.laws[POSTERIOR], np.r_[-1, 1, scores, 1.02 * scores])
    width, here, further = x[1] - x[0], x[2:18], x[18:]
    # Step back from values that floats cannot tell from a bound, and from absurdly large ones.
    usable = (abs(further - here) > 1e-8 * (abs(here) + width)) & (abs(here - x[0]) < 1e4 * width)
    return float(here[usable.argmax()])
