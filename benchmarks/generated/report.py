"""Sum up the verdicts."""

from collections import Counter

import numpy as np
import pandas as pd

from benchmarks.generated.judge import OUTPUTS, Score

FLOOR = 1e-3


def line(description, verdicts, seconds):
    """One problem, with what is wrong in it."""
    methods, statuses = (
        "/".join(sorted({getattr(v, name) for v in verdicts})) for name in ("method", "status")
    )
    notes = []
    for verdict in verdicts:
        label = f"{verdict.label} " if len(verdicts) > 1 else ""
        notes += [label + note for note in verdict.faults + ["WITHHELD"] * verdict.withheld]
    return f"{description} | {methods} {statuses} {seconds:.1f}s | {'; '.join(notes) or 'right'}"


def scores(verdicts):
    """A table of every judged number."""
    rows = [(v.index, v.family, v.turns, *score) for v in verdicts for score in v.scores]
    return pd.DataFrame(rows, columns=["problem", "family", "turns", *Score._fields])


def coverage(table):
    """The share within 2 MCSE and the count, of the numbers whose truth is the more precise."""
    table = table[table.error < table.mcse]
    if table.empty:
        return "-"
    covered = table.miss.abs() <= 2 * np.hypot(table.mcse, table.error)
    return f"{np.average(covered, weights=table.weight):.3f} ({table.weight.sum():.0f})"


def rmse(table):
    """Of log RB: raw, then less the truth's variance, where the truth is within 0.05."""
    table = table[(table.output == "log_rb") & (table.error < 0.05)]
    square = (table.miss**2).mean()
    net = np.maximum(square - (table.error**2).mean(), 0)
    return f"{square**0.5:.4f} raw, {net**0.5:.4f} net ({len(table)})"


def summary(verdicts, seconds):
    table = scores(verdicts)
    above = table[table.mcse >= FLOOR * table.unit]
    faulty = sorted({v.index for v in verdicts if v.faults})
    kinds = Counter(fault.split()[0] for v in verdicts for fault in v.faults)
    regular = [v for v in verdicts if not v.singular]
    withheld = Counter(v.status for v in regular if v.withheld)
    unjudged = Counter(name for v in verdicts for name in v.unjudged)
    turning = table[table.turns.astype(bool)]
    families = sorted(set(table.family))

    def split(column, names):
        parts = {"all": table, f"MCSE above {FLOOR}": above}
        return pd.DataFrame(
            {title: {n: coverage(t[t[column] == n]) for n in names} for title, t in parts.items()}
        )

    both = {
        f: {n: coverage(table[(table.family == f) & (table.output == n)]) for n in OUTPUTS}
        for f in families
    }
    by_family = split("family", families)
    by_family["RMSE of log RB"] = [rmse(table[table.family == f]) for f in families]
    return "\n".join([
        f"{len(seconds)} problems, {len(verdicts)} rows",
        f"Faults (target none): {kinds.total()} in {len(faulty)} problems {dict(kinds)}",
        f"  {' '.join(map(str, faulty))}",
        f"Coverage of 2 MCSE (target 0.92 to 0.99): {coverage(table)}",
        f"  without MCSEs at the quadrature's floor: {coverage(above)}",
        f"Withheld (target 1%): {withheld.total() / max(len(regular), 1):.1%} {dict(withheld)}",
        f"RMSE of log RB that turns or branches (target 0.02): {rmse(turning)}",
        f"Not given or not judged: {dict(unjudged)}",
        "", split("output", OUTPUTS).to_string(),
        "", by_family.to_string(),
        "", pd.DataFrame(both).to_string(),
        "", f"Seconds in the library: median {np.median(seconds):.2f}, largest {max(seconds):.1f}",
    ])  # fmt: skip
