"""Random quantities. Each is a formula in text, which NumPy and PyTensor both evaluate."""

import re
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from scipy import special, stats

from benchmarks.generated.laws import Extreme, Folded, Mapped
from benchmarks.generated.models import POSTERIOR, PRIOR, SIDES, Hierarchy, pick

SHARED = (
    "abs", "arcsinh", "arctan", "arctan2", "clip", "cos", "exp", "log", "log1p", "logaddexp",
    "maximum", "minimum", "sin", "sort", "sqrt", "stack", "tanh", "where",
)  # fmt: skip
NUMPY = {name: getattr(np, name) for name in SHARED}
NUMPY |= {"sigmoid": special.expit, "softplus": lambda x: np.logaddexp(0, x)}
PYTENSOR = {name: getattr(pt, name) for name in NUMPY}
# Increasing maps: the formula, the inverse, and the log of the inverse's slope.
MAPS = {
    "exp": ("exp({})", lambda y: np.log(np.maximum(y, 0)), lambda y: -np.log(y)),
    "log": ("log({})", np.exp, lambda y: y),
    "sqrt": ("sqrt({})", lambda y: y * abs(y), lambda y: np.log(2 * y)),
    "square": ("({}) ** 2", lambda y: np.sign(y) * abs(y) ** 0.5, lambda y: -np.log(4 * y) / 2),
    "arcsinh": ("arcsinh({})", np.sinh, lambda y: np.logaddexp(y, -y) - np.log(2)),
    "logit": ("log({0} / (1 - {0}))", special.expit, stats.logistic.logpdf),
    "sigmoid": (
        "sigmoid({})",
        lambda y: special.logit(np.clip(y, 0, 1)),
        lambda y: -np.log(y - y * y),
    ),
}


def evaluate(formula, variables, functions=NUMPY):
    return eval(formula, dict(functions), dict(variables))


def draw(blocks, formula, rng, count, side):
    """Draw the quantity, and of the model only what it needs."""
    variables = {}
    for block in blocks:
        if re.search(rf"\b{block.name}[\[_]", formula):
            variables |= block.draw(rng, count, side, rows_used(block, formula))
    return evaluate(formula, variables)


def rows_used(block, formula):
    spans = re.findall(rf"\b{block.name}\[(\d+):?(\d*)\]", formula)
    return sorted({j for low, high in spans for j in range(int(low), int(high or int(low) + 1))})


@dataclass
class Quantity:
    formula: str
    turns: bool = True
    laws: list | None = None  # the prior's and the posterior's, where they are known
    atoms: bool = False
    singular: bool = False  # both densities are infinite at 0
    at_zero: float | None = None  # log RB at the bound of a distance
    concentration: bool = False
    window: tuple | None = None  # the interval of `laws` that an event stands for
    rows: list | None = None  # the elements of a vector


def mapped(name, inner):
    text, *inverse = MAPS[name]
    laws = inner.laws and [Mapped(law, *inverse) for law in inner.laws]
    return Quantity(text.format(inner.formula), inner.turns, laws)


def folded(inner, centre):
    laws = inner.laws and [Folded(law, centre) for law in inner.laws]
    return Quantity(f"abs({minus(inner.formula, centre)})", laws=laws)


def minus(formula, value):
    return f"{formula} {'+' if value < 0 else '-'} {abs(value)!r}" if value else formula


class Writer:
    """Writes quantities for a model, with constants placed by pilot draws. One method a family."""

    def __init__(self, rng, blocks):
        self.rng, self.blocks, self.first = rng, blocks, blocks[0]
        self.pilot = [{}, {}]
        for side in SIDES:
            for block in blocks:
                self.pilot[side] |= block.draw(rng, 4000, side, list(range(block.size)))
        self.keys = [(b, key) for b in blocks for key in (*range(b.size), *b.scalars)]

    def values(self, formula, side=POSTERIOR):
        return evaluate(formula, self.pilot[side])

    def spread(self, formula):
        return float(f"{stats.iqr(self.values(formula)) or 1:.1g}")

    def inside(self, formula, low=0.1, high=0.9):
        """A round value in the posterior's bulk."""
        value = np.quantile(self.values(formula), self.rng.uniform(low, high))
        return round(float(value), 2 - int(np.floor(np.log10(self.spread(formula)))))

    def centred(self, formula):
        return f"({minus(formula, self.inside(formula))})"

    def term(self, block, key):
        text = key if key in block.scalars else f"{block.name}[{key}]"
        return Quantity(text, False, [block.law(side, key) for side in SIDES])

    def terms(self, count):
        """Parameters, all different if there are enough, in their blocks' units."""
        texts = []
        for i in np.resize(self.rng.permutation(len(self.keys)), count):
            block, key = self.keys[i]
            text = key if key in block.scalars else f"{block.name}[{key}]"
            if (block.loc, block.unit) != (0, 1):
                loc = 0 if text.endswith(("tau", "var")) else block.loc
                text = f"(({minus(text, loc)}) / {block.unit ** (1 + text.endswith('var')):g})"
            texts.append(text)
        return texts

    def span(self, least=2, most=8):
        """A slice of the first block: its formula and its rows."""
        count = int(self.rng.integers(least, min(most, self.first.size) + 1))
        low = int(self.rng.integers(self.first.size - count + 1))
        return f"a[{low}:{low + count}]", range(low, low + count)

    def combination(self, weights):
        laws = [self.first.linear(side, weights) for side in SIDES]
        parts = [f"{w:g} * a[{j}]".removeprefix("1 * ") for j, w in enumerate(weights) if w]
        text = " + ".join(parts).replace("+ -1 * ", "- ").replace("+ -", "- ")
        return Quantity(text, False, laws if laws[0] else None)

    def linear(self):
        if self.first.size == 1 or self.rng.random() < 0.4:
            return self.term(*pick(self.rng, self.keys))
        weights, (_, rows) = np.zeros(self.first.size), self.span(most=pick(self.rng, [2, 6]))
        contrast = len(rows) == 2 and self.rng.random() < 0.6
        weights[rows] = [1, -1] if contrast else self.rng.choice([-2, -1, 0.5, 1, 3], len(rows))
        return self.combination(weights)

    def smooth(self):
        if self.rng.random() < 0.2:
            x, y, z = self.terms(3)
            forms = [f"{x} + 2 * {y}", f"logaddexp({x}, {y})", f"softplus({x}) + {y} + tanh({z})"]
            return Quantity(pick(self.rng, forms), False)
        inner = self.linear()
        prior, names = self.values(inner.formula, PRIOR), ["arcsinh"]
        if re.fullmatch(r"\w+(\[\d+\])?", inner.formula) and 0 < prior.min() < prior.std():
            unit = any(b.support == "unit" and b.name == inner.formula[0] for b in self.blocks)
            names += ["log", "logit" if unit else "log", "sqrt", "square"]
        if abs(prior).max() < 12:
            names += ["exp", "sigmoid"]
        return inner if self.rng.random() < 0.5 else mapped(pick(self.rng, names), inner)

    def order(self):
        v, rows = self.span(most=pick(self.rng, [4, 12]))
        kind = pick(self.rng, ["max", "min", "median", "range", "lead"], [3, 2, 2, 2, 1])
        if kind in ("max", "min"):
            laws = None
            if self.first.independent:
                laws = [Extreme([self.first.law(s, j) for j in rows], kind == "max") for s in SIDES]
            return Quantity(f"{v}.{kind}(0)", laws=laws)
        forms = {
            "median": f"sort({v}, 0)[{len(rows) // 2}]",
            "range": f"{v}.max(0) - {v}.min(0)",
            "lead": f"a[{rows[0]}] - a[{rows[1]}:{rows.stop}].max(0)",
        }
        return Quantity(forms[kind])

    def dispersion(self):
        if self.first.size == 1 or self.rng.random() < 0.4:
            inner = self.linear()
            distance = folded(inner, self.inside(inner.formula, 0.02, 0.98))
            if self.rng.random() < 0.5:
                return distance
            square = mapped("square", distance)
            square.formula = square.formula[4:].replace(")) **", ") **")
            return square
        v, (x, y) = self.span()[0], self.terms(2)
        forms = [
            f"{v}.std(0)", f"{v}.var(0)", f"abs({v} - {v}.mean(0)).mean(0)",
            f"(({minus(v, self.first.loc)}) ** 2).sum(0)", f"sqrt({x} ** 2 + {y} ** 2)",
            f"abs({x}) - abs({y})", f"{x} ** 2 / ({x} ** 2 + {y} ** 2)",
        ]  # fmt: skip
        return Quantity(pick(self.rng, forms))

    def ratio(self):
        x, y, z = self.terms(3)
        if self.rng.random() < 0.12:
            return Quantity(f"{self.centred(x)} * {self.centred(y)}", singular=True)
        forms = [
            f"{x} / {y}", f"{x} / {self.centred(y)}", f"{x} * {y}", f"{x} * {y} + {z}",
            f"({x} - {y}) / {z}", f"{x} / ({x} + {y})", f"{x} * {y} * {z}", f"1 / {x}",
        ]  # fmt: skip
        return Quantity(pick(self.rng, forms))

    def angle(self):
        x, y = self.terms(2)
        forms = [
            f"arctan2({x}, {y})", f"arctan2({self.centred(x)}, -{y})", f"arctan({x} / {y})",
            f"{x} / sqrt({x} ** 2 + {y} ** 2)", f"sin({x})", f"{x} * cos({y})",
        ]  # fmt: skip
        return Quantity(pick(self.rng, forms, [3, 3, 1, 1, 1, 1]))

    def piecewise(self):
        x, y, z = self.terms(3)
        cut, low, high = self.inside(x), self.inside(x, 0.05, 0.4), self.inside(x, 0.6, 0.95)
        forms = [
            (f"where({x} > {cut}, {y}, {z})", False),
            (f"{x} + {self.spread(x)} * ({x} > {cut})", False),
            (f"{y} + {self.spread(y)} * ({x} > {cut})", False),
            (f"where({x} > {cut}, 3 * ({minus(x, cut)}), {minus(x, cut)})", False),
            (f"{y} + maximum({minus(x, cut)}, 0)", False),
            (f"clip({x}, {low}, {high})", True),
            (f"maximum({x}, {cut})", True),
            (f"where(abs({x}) > {self.inside(f'abs({x})', 0.1, 0.7)}, {x}, 0)", True),
            (f"({x} > {cut}) * {y}", True),
        ]
        formula, atoms = pick(self.rng, forms)
        return Quantity(formula, atoms=atoms)

    def tree(self):
        leaves, turns = iter(self.terms(16)), []
        monotone = [
            "tanh({} / 3)",
            "arcsinh({})",
            "softplus({})",
            "arctan({})",
            "({} + {})",
            "({} - {})",
        ]
        turning = [
            "abs({})", "({} ** 2)", "sin({})", "log1p({} ** 2)", "sqrt(abs({}))", "({} * {})",
            "({} / {})", "maximum({}, {})", "minimum({}, {})", "({} / (1 + {} ** 2))",
        ]  # fmt: skip

        def grow(depth, root=False):
            if depth == 0 or (not root and self.rng.random() < 0.25):
                return next(leaves)
            form = pick(self.rng, monotone if self.rng.random() < 0.45 else turning)
            turns.append(form in turning)
            return form.format(*(grow(depth - 1) for _ in range(form.count("{}"))))

        formula = grow(int(self.rng.integers(2, 4)), True)
        used = re.findall(r"\b[abc](?:\[\d+\]|_\w+)", formula)
        return Quantity(formula, any(turns) or len(set(used)) < len(used))

    def comparison(self):
        inner = pick(self.rng, [self.linear, self.linear, self.tree])().formula
        return f"({inner} {pick(self.rng, '<>')} {self.inside(inner, 0.03, 0.97)})"

    def event(self):
        kind = self.rng.integers(3 if self.first.size == 1 else 5)
        if kind == 0:
            inner = self.linear()
            x, centre = inner.formula, self.inside(inner.formula, 0.002, 0.998)
            half = self.spread(x) * pick(self.rng, [0.02, 0.25, 1])
            low, high = centre - half, centre + half
            forms = [f"abs({minus(x, centre)}) < {half}", f"({x} > {low}) & ({x} < {high})"]
            return Quantity(pick(self.rng, forms), laws=inner.laws, window=(low, high))
        if kind < 3:
            p, q, r = (self.comparison() for _ in range(3))
            forms = [
                p,
                f"{p} & {q}",
                f"{p} | {q}",
                f"{p} & ~{q}",
                f"({p} | {q}) & {r}",
                f"~({p} & {q})",
            ]
            return Quantity(pick(self.rng, forms))
        v, rows = self.span(most=6)
        gaps = f"abs({minus(v, self.first.loc)})"
        forms = [
            " & ".join(f"(a[{j}] < a[{j + 1}])" for j in rows[:-1][:3]),
            f"(a[{rows[0]}] > a[{rows[1]}:{rows.stop}]).all(0)",
            f"({v} > {self.inside(f'{v}.min(0)', 0.05, 0.995)}).all(0)",
            f"({v} > {self.inside(f'{v}.max(0)', 0.05, 0.995)}).any(0)",
            f"({gaps} < {self.inside(f'{gaps}.max(0)', 0.005, 0.9)}).all(0)",
        ]
        return Quantity(pick(self.rng, forms))

    def distance(self):
        block, rng = self.first, self.rng
        if isinstance(block, Hierarchy) and rng.random() < 0.6:
            tau = self.term(block, "a_tau")
            tau.at_zero = log_ratio([[law.logpdf(1e-9 * block.unit)] for law in tau.laws])
            if rng.random() < 0.6:
                return tau
            # The groups are equal exactly where their scale is 0.
            v = f"a[0:{block.size}]"
            return Quantity(f"{v} - {v}.mean(0)", at_zero=tau.at_zero, concentration=True)
        if block.size > 1 and block.gaussian and rng.random() < 0.6:
            v, rows = self.span()
            contrasts = np.diff(np.eye(block.size)[rows], axis=0)
            logs = [
                [
                    stats.multivariate_normal.logpdf(
                        contrasts @ mean, cov=contrasts @ cov @ contrasts.T
                    )
                ]
                for mean, cov in map(block.moments, SIDES)
            ]
            forms = [f"{v} - {v}.mean(0)", f"{v}.std(0)", f"{v}.max(0) - {v}.min(0)"]
            form = pick(rng, [0, 1, 2], [4, 1, 1])
            return Quantity(forms[form], at_zero=log_ratio(logs), concentration=form == 0)
        if block.size > 1 and block.independent and rng.random() < 0.75:
            _, rows = self.span(most=5)
            centres = {j: self.inside(f"a[{j}]", 0.01, 0.99) for j in rows}
            logs = [[block.law(s, j).logpdf(c) for j, c in centres.items()] for s in SIDES]
            v = f"stack([{', '.join(minus(f'a[{j}]', c) for j, c in centres.items())}])"
            if rng.random() < 0.3:
                return Quantity(f"abs({v}).min(0)", at_zero=log_ratio(logs))
            whole = rng.random() < 0.75
            at_zero = float(np.sum(logs[POSTERIOR]) - np.sum(logs[PRIOR]))
            return Quantity(
                v if whole else f"abs({v}).max(0)", at_zero=at_zero, concentration=whole
            )
        inner = self.term(*pick(rng, self.keys))
        x = inner.formula
        roots = [self.inside(x, 0.005, 0.45), self.inside(x, 0.55, 0.995)]
        roots = roots if rng.random() < 0.5 else [pick(rng, roots)]
        # The slope has the same size at both roots, so it cancels.
        at_zero = log_ratio([[law.logpdf(root) for root in roots] for law in inner.laws])
        product = " * ".join(f"({minus(x, root)})" for root in roots)
        whole = rng.random() < 0.6
        formula = f"stack([{product}])" if whole else f"abs({product})"
        laws = folded(inner, roots[0]).laws if len(roots) == 1 else None
        return Quantity(formula, laws=laws, at_zero=at_zero, concentration=whole)

    def vector(self):
        block, (v, rows) = self.first, self.span(13, 16)
        kind, unit = (
            pick(self.rng, ["plain", "contrast", "abs", "arcsinh"], [3, 2, 1, 1]),
            np.eye(block.size),
        )
        if kind == "contrast" and block.linear(PRIOR, unit[0]):
            parts = [self.combination(unit[j] - unit[rows[0]]) for j in rows[1:]]
            return Quantity(f"a[{rows[1]}:{rows.stop}] - a[{rows[0]}]", False, rows=parts)
        parts = [self.term(block, j) for j in rows]
        if kind == "abs":
            centre = self.inside(v)
            return Quantity(f"abs({minus(v, centre)})", rows=[folded(p, centre) for p in parts])
        if kind == "arcsinh":
            return Quantity(f"arcsinh({v})", False, rows=[mapped(kind, p) for p in parts])
        return Quantity(v, False, rows=parts)


def log_ratio(logs):
    """Log RB from each side's log densities at the branches of a level set."""
    return float(special.logsumexp(logs[POSTERIOR]) - special.logsumexp(logs[PRIOR]))


# Each family's writer, its share of the problems, and the least size of the first block.
FAMILIES = {
    "smooth": (Writer.smooth, 16, 1),
    "order": (Writer.order, 11, 2),
    "spread": (Writer.dispersion, 11, 1),
    "ratio": (Writer.ratio, 11, 2),
    "angle": (Writer.angle, 6, 2),
    "piecewise": (Writer.piecewise, 10, 1),
    "tree": (Writer.tree, 13, 1),
    "event": (Writer.event, 11, 1),
    "distance": (Writer.distance, 8, 1),
    "vector": (Writer.vector, 3, 13),
}
