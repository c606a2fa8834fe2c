"""The evidence for a hypothesis, from the prior and posterior estimates on a grid."""

from dataclasses import replace

import numpy as np

from pymc_relbelief.core.belief import Evidence
from pymc_relbelief.core.estimates import Estimate
from pymc_relbelief.core.grid import Grid

MAX_MCSE = 0.5  # beyond this, a mean of skewed terms is not covered by its standard error
TAIL = 0.05  # posterior mass beyond the last resolved node, above which that is no tail
STRAIGHT = 0.005  # by which two falls may differ; a finite limit's do so only by coincidence
UNSEEN_DRAWS = 12  # are due in a set that gets none once in 100,000 runs


def weigh(
    grid: Grid, ratio: Estimate, posterior: Estimate, prior: Estimate, draws: tuple[float, float]
) -> tuple[Evidence, Estimate | None]:
    """Return the evidence, and log RB as an estimate unless it is withheld.

    `draws` are the effective numbers of posterior and prior draws, which bound unseen masses.
    """
    if grid.null_cells is not None:
        return _weigh_set(posterior[grid.null_columns], prior[grid.null_columns], draws)
    if not len(grid.limit_columns):
        return Evidence(), None
    limit = _limit(ratio[grid.limit_columns])
    if limit is None:
        return _bound_point(grid, ratio, posterior, prior), None
    log_rb, mcse = float(limit.log[0]), float(limit.mcse[0])
    return Evidence(log_rb, mcse, log_rb, mcse), limit


def is_unsettled(grid: Grid, ratio: Estimate) -> bool:
    """Whether RB is known at the last probe of a bound, but has not reached its limit there."""
    probes = ratio[grid.limit_columns]
    return bool(grid.bound_side) and _limit(probes[[-1]]) is not None and _limit(probes) is None


def _limit(probes: Estimate) -> Estimate | None:
    """Return the limit of log RB over the probes, or None if they do not show one."""
    last = probes[[-1]]
    if not last.trusted[0] or last.mcse[0] > MAX_MCSE:
        return None
    if len(probes.log) == 1:
        return last
    first, second = np.diff(probes.log)
    noise = np.std(probes.noise[:, 2] - probes.noise[:, 1])
    if abs(second) < max(0.01, 3 * noise) or abs(second) < min(abs(first) / 3, 0.1):
        # What remains of a geometric approach is at most half its last step.
        return replace(last, mcse=np.hypot(last.mcse, second / 2))
    if second < -0.3 and abs(second / first - 1) < min(STRAIGHT + 5 * noise / -second, 0.05):
        # RB falls as a power of the distance to the bound, so the data rule the bound out.
        return replace(last, log=np.array([-np.inf]), mcse=np.zeros(1))
    return None


def _bound_point(grid: Grid, ratio: Estimate, posterior: Estimate, prior: Estimate) -> Evidence:
    """Bound RB at a point beyond the resolved nodes of one law, whose density falls out there."""
    nodes, level = ratio[grid.node_columns], grid.focus[-1]
    known = np.flatnonzero(nodes.trusted & (nodes.mcse < MAX_MCSE))
    if len(known) < 6 or grid.node_levels[known[0]] <= level <= grid.node_levels[known[-1]]:
        return Evidence()
    side = -1 if level < grid.node_levels[known[0]] else 1
    outer, inner = known[::-side][[0, 5]]
    margin, column = 4 * nodes.mcse[outer], grid.node_columns[outer]
    beyond = side * (np.append(grid.edges, np.inf) - grid.node_levels[outer]) > 0
    tails = [np.exp(each.log[: grid.cells][beyond]).sum() < TAIL for each in (posterior, prior)]
    if grid.bound_side:  # both densities may vanish there, so it is RB that must go on falling
        falling = tails[0] and nodes.log[outer] + margin / 2 < nodes.log[inner]
        return Evidence(log_rb_upper=float(nodes.log[outer] + margin) if falling else np.nan)
    if column < grid.cells:
        return Evidence()
    if tails[0] and np.isfinite(floor := _least_density(grid, prior, level)):
        return Evidence(log_rb_upper=float(posterior.log[column] + margin - floor))
    if tails[1] and np.isfinite(floor := _least_density(grid, posterior, level)):
        return Evidence(log_rb_lower=float(floor - prior.log[column] - margin))
    return Evidence()


def _least_density(grid: Grid, estimate: Estimate, level: float) -> float:
    """Return the lower of the log mean densities on the two sides of a level, less its error."""
    reach, cells = np.ptp(grid.bulk), np.arange(1, grid.cells - 1)
    middles, widths = (grid.edges[1:] + grid.edges[:-1]) / 2 - level, np.diff(grid.edges)
    sides = np.array([(side * middles > 0) & (side * middles < reach) for side in (-1, 1)])
    masses = estimate[cells].sums(sides)
    return float(
        np.min(masses.log - 4 * masses.mcse - np.log(sides @ widths))
        if masses.trusted.all()
        else np.nan
    )


def _probability(masses: Estimate) -> tuple[Estimate, float, float]:
    """Return the log probability of the inside, and the log odds with their error.

    The smaller of the two masses has the smaller absolute error, so it determines both.
    """
    small = int(np.argmin(masses.log))
    if masses.trusted[1 - small] and not masses.trusted[small] and masses.log[small] > -3:
        small = 1 - small
    log_small = min(masses.log[small], -1e-12)
    log_large = np.log(-np.expm1(log_small))
    odds = np.exp(log_small - log_large)
    log_odds = (log_small - log_large) * (1 if small == 0 else -1)
    odds_mcse = masses.mcse[small] * (1 + odds) if masses.trusted[small] else np.nan
    inside = masses[[small]]
    if small == 1:
        mcse = masses.mcse[1] * odds if masses.trusted[1] else np.hypot(masses.mcse[0], odds)
        trusted = masses.trusted.any(keepdims=True)
        inside = Estimate(np.array([log_large]), np.array([mcse]), -odds * inside.noise, trusted)
    return inside, float(log_odds), float(odds_mcse)


def _weigh_set(
    posterior: Estimate, prior: Estimate, draws: tuple[float, float]
) -> tuple[Evidence, Estimate | None]:
    (after, odds_after, error_after), (before, odds_before, error_before) = map(
        _probability, (posterior, prior)
    )
    fields = {}
    for name, estimate in (("posterior", after), ("prior", before)):
        if estimate.trusted[0]:
            fields[f"log_{name}_prob"] = float(estimate.log[0])
            fields[f"log_{name}_prob_mcse"] = float(estimate.mcse[0])
    ratio = after.over(before)
    if ratio.trusted[0] and ratio.mcse[0] <= MAX_MCSE:
        error = float(np.hypot(error_after, error_before))
        if error <= MAX_MCSE:
            fields.update(log_bf=odds_after - odds_before, log_bf_mcse=error)
        return Evidence(float(ratio.log[0]), float(ratio.mcse[0]), **fields), ratio
    # A mass that too few draws fell in is below what would have given enough of them.
    ceilings = [
        np.logaddexp(estimate.log[0] + np.log(3), np.log(UNSEEN_DRAWS / size))
        for estimate, size in zip((after, before), draws, strict=True)
    ]
    if before.trusted[0]:
        fields["log_rb_upper"] = float(min(ceilings[0], 0) - before.log[0] + 4 * before.mcse[0])
    elif after.trusted[0]:
        fields["log_rb_lower"] = float(after.log[0] - 4 * after.mcse[0] - min(ceilings[1], 0))
    return Evidence(**fields), None
