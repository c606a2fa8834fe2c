"""The evidence for a hypothesis, from the prior and posterior estimates on a grid."""

from dataclasses import replace

import numpy as np

from pymc_relbelief.core.belief import Evidence
from pymc_relbelief.core.estimates import Estimate
from pymc_relbelief.core.grid import Grid

MAX_MCSE = 0.5  # beyond this, a mean of skewed terms is not covered by its standard error
TAIL = 0.05  # posterior mass beyond the last resolved node, above which that is no tail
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
    if second < -0.3 and abs(second / first - 1) < 0.05:
        # RB falls as a power of the distance to the bound, so the data rule the bound out.
        return replace(last, log=np.array([-np.inf]), mcse=np.zeros(1))
    return None


def _bound_point(grid: Grid, ratio: Estimate, posterior: Estimate, prior: Estimate) -> Evidence:
    """Bound RB at a point beyond the resolved nodes of one law, whose density falls out there.

    RB must fall, or rise, all the way to its last nodes as well.
    """
    nodes = ratio[grid.node_columns]
    known = np.flatnonzero(nodes.trusted & (nodes.mcse < MAX_MCSE))
    level, column = grid.focus[-1], grid.limit_columns[-1]
    if len(known) < 6 or grid.node_levels[known[0]] <= level <= grid.node_levels[known[-1]]:
        return Evidence()
    side = -1 if level < grid.node_levels[known[0]] else 1
    known = known[::-side]
    outer, margin = nodes.log[known[0]], 4 * nodes.mcse[known[0]]
    # How far the other law falls between the last node and the point.
    density = np.zeros(len(prior.log))
    narrow = grid.node_columns[grid.node_columns < grid.cells]
    density[narrow] = np.log(grid.edges[narrow] - grid.edges[narrow - 1])
    ends = [grid.node_columns[known[0]], column]
    falls = [-np.diff(each.log[ends] - density[ends])[0] for each in (posterior, prior)]
    beyond = np.exp(posterior.log[: grid.cells])
    beyond = beyond[side * np.append(grid.edges, np.inf) > side * grid.node_levels[known[0]]].sum()
    if not posterior.trusted[column] and beyond < TAIL and outer + margin < nodes.log[known].max():
        falling = outer + margin / 2 < nodes.log[known[5]]
        if falling or (prior.trusted[column] and not grid.bound_side):
            ceiling = outer + margin + (0 if falling else max(falls[1], 0) + 4 * prior.mcse[column])
            return Evidence(log_rb_upper=float(ceiling))
    if (
        posterior.trusted[column]
        and outer - margin / 2 > nodes.log[known[5]]
        and not grid.bound_side
    ):
        floor = outer - margin - max(falls[0], 0) - 4 * posterior.mcse[column]
        return Evidence(log_rb_lower=float(floor))
    return Evidence()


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
