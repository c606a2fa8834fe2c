"""Compare the library's rows with the truth."""

import time
import warnings
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from benchmarks.generated.models import PRIOR
from benchmarks.generated.quantities import Quantity, minus
from benchmarks.generated.truth import QUADRATURE, UNKNOWN, log_rb, truth

ERRORS, SLACK = 5, 0.003
OUTPUTS = (
    "log_rb", "log_bf", "log_prior_prob", "log_posterior_prob", "strength", "plausible_prob",
    "lrse", "log_rb_max", "curve_log_rb",
)  # fmt: skip
# A region's ends are read off a grid, so this much posterior mass may be on the wrong side.
MISPLACED = 0.01


class Score(NamedTuple):
    """One judged number; `weight` is below 1 for a point of a curve."""

    output: str
    miss: float
    mcse: float
    error: float
    weight: float = 1.0
    unit: float = 1.0


@dataclass
class Verdict:
    """What was found in one row. `faults` is empty if nothing is wrong."""

    index: int
    family: str
    turns: bool
    label: str = "q"
    method: str = ""
    status: str = "exception"
    withheld: bool = False
    singular: bool = False
    faults: list = field(default_factory=list)
    scores: list = field(default_factory=list)
    unjudged: list = field(default_factory=list)


def assess(problem, cache=None):
    """Run and judge a problem. Return the verdicts and the library's seconds."""
    truths, fit = truth(problem, cache), problem.fit()
    start = time.perf_counter()
    try:
        with warnings.catch_warnings(action="ignore"):
            result = problem.run(fit)
    except Exception as error:
        verdict = Verdict(problem.index, problem.family, problem.quantity.turns)
        verdict.faults.append(f"exception {type(error).__name__}: {error}")
        return [verdict], time.perf_counter() - start
    seconds = time.perf_counter() - start
    verdicts = judge(problem, truths, result)
    check_identity(problem, truths[0], result, verdicts[0], fit)
    return verdicts, seconds


@np.errstate(all="ignore")
def judge(problem, truths, result):
    """Return a Verdict for each row of the library's `result`."""
    return [
        judge_row(problem, quantity, right, result.isel(quantity=i))
        for i, (quantity, right) in enumerate(zip(problem.rows, truths, strict=True))
    ]


def judge_row(problem, quantity, right, row):
    label, method, status = (str(row[name].item()) for name in ("quantity", "method", "status"))
    verdict = Verdict(problem.index, problem.family, quantity.turns, label, method, status)
    if quantity.singular:
        verdict.singular = True
        if status != "singular":
            verdict.faults.append(f"singularity has the status {status}")
        return verdict
    table, (value, error) = right.table, right.numbers["log_rb"]
    flat = table and np.all((abs(table.log_rb) < ERRORS * table.error + SLACK)[table.known])
    excused = bool(status == "uninformed" and flat)
    verdict.withheld = not excused and bool(status != "ok" or np.isnan(row["log_rb"]))
    for name, sign in (("log_rb_lower", 1), ("log_rb_upper", -1)):
        if sign * (float(row[name]) - value) > ERRORS * error + SLACK:
            verdict.faults.append(f"{name} {float(row[name]):.5g} vs {value:.5g} ± {error:.2g}")
    if status != "ok":
        return verdict
    names = ["log_rb", "log_bf", "log_prior_prob", "log_posterior_prob"]
    # With many cells the curve is continuous, and the table of cells says nothing about it.
    comparable = not problem.delta or row["curve_discrete"].values.any()
    indicator = not table or isinstance(problem.refs[0], tuple)
    # An indicator's strength jumps where RB passes 1.
    if comparable and not (indicator and abs(value) < ERRORS * float(row["log_rb_mcse"])):
        names.append("strength")
    if table and comparable:
        names.append("plausible_prob")
    for name in names:
        if name in right.numbers:
            compare(verdict, row, name, *right.numbers[name])
    if table and comparable:

        def curve(x, discrete=False):
            if right.source != "law" or table.stepped:
                return table.at(x, discrete)
            x = np.atleast_1d(x)
            values = log_rb(quantity.laws, x)
            # At a bound, and within rounding of one, the law's ratio is not its limit.
            step = 1e-9 * right.sd + 1e-13 * abs(x)
            steady = abs(log_rb(quantity.laws, x + step) - log_rb(quantity.laws, x - step)) < 1e-3
            return np.where(steady, values, np.nan), np.full(len(x), QUADRATURE)

        judge_curve(verdict, row, curve)
        judge_estimate(verdict, row, right, curve, quantity)
        judge_regions(verdict, row, table)
    return verdict


def compare(verdict, row, name, right, error, unit=1.0, excused=False):
    value, mcse = float(row[name]), float(row[f"{name}_mcse"])
    if np.isnan(value) or not np.isfinite(right):
        verdict.unjudged.append(name)
        return
    verdict.scores.append(Score(name, value - right, mcse, error, unit=unit))
    if not (excused or abs(value - right) <= ERRORS * np.hypot(mcse, error) + SLACK * unit):
        verdict.faults.append(f"{name} {value:.6g} ± {mcse:.2g} vs {right:.6g} ± {error:.2g}")


def judge_curve(verdict, row, curve):
    grid, value, mcse = (row[name].values for name in ("grid", "curve_log_rb", "curve_log_rb_mcse"))
    right, error = curve(grid, row["curve_discrete"].values.astype(bool))
    judged = np.flatnonzero(np.isfinite(grid) & ~np.isnan(value) & np.isfinite(right))
    if not judged.size:
        verdict.unjudged.append("curve_log_rb")
        return
    miss = value - right
    verdict.scores += [
        Score("curve_log_rb", miss[i], mcse[i], error[i], 1 / len(judged)) for i in judged
    ]
    excess = (abs(miss) / (ERRORS * np.hypot(np.nan_to_num(mcse), error) + SLACK))[judged]
    if excess.max() > 1:
        i = judged[excess.argmax()]
        verdict.faults.append(
            f"curve_log_rb {value[i]:.5g} ± {mcse[i]:.2g} vs {right[i]:.5g} ± {error[i]:.2g} "
            f"at {grid[i]:.8g} ({(excess > 1).sum()} of {len(judged)} points)"
        )


def judge_estimate(verdict, row, right, curve, quantity):
    place, top, top_mcse = (float(row[name]) for name in ("lrse", "log_rb_max", "log_rb_max_mcse"))
    status, table = row["lrse_status"].item(), right.table
    if np.isnan(place) or status == "beyond":
        verdict.unjudged += ["lrse", "log_rb_max"]
        return
    empty = any(low < place < high for low, high in table.gaps)
    if right.source == "law" and not table.stepped:
        near = place + SLACK * right.sd * np.array([-1, 0, 1])
        empty = not np.any(quantity.laws[PRIOR].logpdf(near) > -np.inf)
    if empty:
        verdict.faults.append(f"lrse {place:.6g} is where the prior has no mass")
    atom = np.isclose(place, table.low[table.low == table.high], rtol=1e-7, atol=0).any()
    (there,), (error,) = curve(place, atom)
    peak, peak_error = right.peak
    allowed = ERRORS * np.linalg.norm([np.nan_to_num(top_mcse), error, peak_error]) + SLACK
    lower = peak - there > allowed
    if "lrse" in right.numbers and status == "ok":
        compare(verdict, row, "lrse", *right.numbers["lrse"], right.sd, peak - there <= allowed)
    elif lower and status != "ok":
        verdict.faults.append(
            f"lrse {place:.6g} ({status}) has log RB {there:.4g}, below {peak:.4g}"
        )
    else:
        verdict.unjudged.append("lrse")
    compare(verdict, row, "log_rb_max", *right.numbers.get("log_rb_max", UNKNOWN))
    too_low = peak - top > ERRORS * np.hypot(top_mcse, peak_error) + SLACK
    if too_low and "log_rb_max" not in right.numbers:
        verdict.faults.append(
            f"log_rb_max {top:.5g} ± {top_mcse:.2g} vs at least {peak:.5g} ± {peak_error:.2g}"
        )


def judge_regions(verdict, row, table):
    """Check each region's content, and that one threshold of RB separates it from the rest."""
    grid, mcse = row["grid"].values, row["curve_log_rb_mcse"].values
    stated = np.flatnonzero(np.isfinite(grid) & np.isfinite(mcse))
    if not stated.size:
        return
    stated = stated[np.argsort(grid[stated])]
    band = np.interp(table.middle, grid[stated], mcse[stated])
    band = ERRORS * np.hypot(band, table.error) + SLACK
    regions = [("plausible_region", row["plausible_region"], row["plausible_pieces"], None)]
    for prob in row["ci_prob"].values:
        one = row.sel(ci_prob=prob)
        regions.append(
            (f"region {prob:g}", one["region"], one["region_pieces"], float(one["region_prob"]))
        )
    for name, ends, pieces, prob in regions:
        if not pieces > 0:
            verdict.unjudged.append(name.split()[0])
            continue
        ends = ends.values[: int(pieces)]
        inside = share_inside(table, ends)
        levels = np.zeros(1) if prob is None else np.unique(table.log_rb[table.known])[:, None]
        too_low = (table.log_rb + band < levels) @ (table.mass * inside * table.known)
        too_high = (table.log_rb - band > levels) @ (table.mass * (1 - inside) * table.known)
        text = f"{name} {np.array2string(ends, precision=5, threshold=12)}".replace("\n", "")
        if levels.size and (wrong := np.min(too_low + too_high)) > MISPLACED:
            verdict.faults.append(f"{text} misplaces {wrong:.3f} of the posterior")
        # The content may be counted from the 4,000 draws.
        held = table.mass @ inside
        if (
            prob
            and abs(held - prob) > ERRORS * np.sqrt(max(prob * (1 - prob), 1e-3) / 4000) + SLACK
        ):
            verdict.faults.append(f"{text} holds {held:.3f}, not {prob:.3f}")


def share_inside(table, ends):
    """The share of each cell that lies in a region."""
    inside, width = np.zeros(len(table.mass)), table.high - table.low
    for low, high in np.where(np.isnan(ends), [-np.inf, np.inf], ends):
        overlap = np.maximum(np.minimum(table.high, high) - np.maximum(table.low, low), 0) / width
        slack = 1e-9 * (abs(table.middle) + width)
        whole = (table.middle >= low - slack) & (table.middle <= high + slack)
        # A cell that a bound cuts short may have its middle outside the support.
        whole |= overlap > 1e-6
        inside += np.where(table.stepped | (width == 0), whole, overlap)
    return np.minimum(inside, 1)


def check_identity(problem, right, result, verdict, fit):
    """Ask the same question another way: often where the truth is poor, and seldom elsewhere."""
    quantity, ref, rng = problem.quantity, problem.refs[0], problem.rng(4)
    plain = not (quantity.rows or quantity.singular or quantity.concentration or problem.delta)
    if not plain or ref is None or verdict.withheld or problem.alone:
        return
    value, error = right.numbers["log_rb"]
    if rng.random() > (0.03 if np.isfinite(value) and error < 0.05 else 0.5):
        return
    formula = f"({quantity.formula})"
    if isinstance(ref, tuple):
        sides = [
            f"({formula} {op} {end})"
            for op, end in zip((">=", "<="), ref, strict=True)
            if np.isfinite(end)
        ]
        name, twin, ref = "event", Quantity(" & ".join(sides)), None
    elif quantity.atoms or rng.random() < 0.5:
        name, twin, ref = (
            "transform",
            Quantity(f"arcsinh(({minus(formula, ref)}) / {right.sd})"),
            0.0,
        )
    else:
        name, twin = (
            "concentration",
            Quantity(f"stack([{minus(formula, ref)}])", concentration=True),
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            other = replace(problem, quantity=twin, refs=[ref]).run(fit)
    except Exception as error:
        verdict.faults.append(f"exception as {name}, {type(error).__name__}: {error}")
        return
    (a, a_mcse), (b, b_mcse) = (
        (r["log_rb"].item(), r["log_rb_mcse"].item()) for r in (result, other)
    )
    if other["status"].item() == "ok" and abs(a - b) > ERRORS * np.hypot(a_mcse, b_mcse) + SLACK:
        verdict.faults.append(
            f"identity {a:.5g} ± {a_mcse:.2g} vs {b:.5g} ± {b_mcse:.2g} as {name}"
        )
