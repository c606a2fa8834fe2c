"""The mass of a density from draws that may sit in several modes, with a verdict on them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy import special

from pymc_relbelief.core.bridge import Normalizer, log_normalizer
from pymc_relbelief.core.diagnostics import convergence
from pymc_relbelief.core.estimates import FEW_CHAINS, finite
from pymc_relbelief.core.gaussian import winsorise
from pymc_relbelief.core.laws import Array, Density, Draws
from pymc_relbelief.core.modes import Cell, find_cells

MAX_COORDINATE_R_HAT = 1.2  # looser than usual, as the proposals carry most of the estimate
LEAST_BLOCK = 12  # draws; chance spreads the spans of such blocks over half a valley's depth
MAX_DOUBT = 0.02  # the share of the mass in cells with failed bridges that may count as an error


@dataclass(frozen=True)
class Mass:
    """A log mass. `status` is "ok", "overlap", "r_hat" or "low_ess"."""

    log: float
    mcse: float
    pareto_k: float = np.nan
    modes: int = 1
    status: str = "ok"


def log_mass(
    density: Density,
    draws: Draws,
    rng: np.random.Generator,
    effort: float = 1.0,
    progress: Callable[[float], None] = lambda share: None,
) -> Mass:
    """Bridge each mode on its own, so that the time the chains spent in each does not matter."""
    cells = find_cells(draws, density.continuous, LEAST_BLOCK)
    mass = _sum_cells(density, draws, cells, rng, effort, progress)
    if mass.status == "overlap" and len(cells) > 1:
        whole = Cell(cells[0].normals[:, :0], np.zeros(0))
        joined = _sum_cells(density, draws, [whole], rng, effort, lambda share: None)
        return joined if joined.status == "ok" else mass
    return mass


def _sum_cells(
    density: Density,
    draws: Draws,
    cells: list[Cell],
    rng: np.random.Generator,
    effort: float,
    progress: Callable[[float], None],
) -> Mass:
    count = len(cells)
    parts: list[Normalizer] = [
        log_normalizer(
            density,
            draws,
            rng,
            effort / np.sqrt(count),
            cell if count > 1 else None,
            lambda share: progress(share / count),
        )
        for cell in cells
    ]
    logs = np.array([part.log for part in parts])
    log = float(special.logsumexp(logs[~np.isnan(logs)]))
    shares, trusted = finite(np.exp(logs - log)), np.array([part.trusted for part in parts])
    mcse = float(np.linalg.norm(finite(shares * [part.mcse for part in parts])))
    status, doubt = _agreement(density, draws, cells), 0.0
    # A bridge that fails may put a cell's mass anywhere, however many draws the cell holds.
    for cell, share in zip(compress(cells, ~trusted), shares[~trusted], strict=True):
        inside = cell(draws.points)
        most = np.exp(min(_log_ceiling(density, draws.points[inside]) - log, 0))
        doubt += max(share, min(inside.mean(), most))
    if status != "r_hat" and not doubt < MAX_DOUBT:
        status = "overlap"
    mcse = float(np.hypot(mcse, doubt * (doubt < MAX_DOUBT)))
    return Mass(log, mcse, max(part.pareto_k for part in parts), count, status)


def _log_ceiling(density: Density, points: Array) -> float:
    """Bound the log mass behind some draws, by the entropy of independent normal coordinates."""
    widths = points.std(axis=0) + ~density.continuous / 2
    return float(density.log(points).mean() + np.log(widths * (2 * np.pi * np.e) ** 0.5).sum())


def _agreement(density: Density, draws: Draws, cells: list[Cell]) -> str:
    """Check convergence within the modes."""
    series: Array = np.column_stack([density.log(draws.points), draws.points])
    series = np.nan_to_num(series, neginf=-1e100)
    for cell in cells:
        inside = cell(draws.points)
        values = winsorise(series[inside])
        series[inside] = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-100)
    length = len(series) // max(draws.chains, 1) // 2
    if 0 < draws.chains <= FEW_CHAINS and length >= 16:
        halves = series.reshape(draws.chains, -1, series.shape[1])[:, : 2 * length]
        halves = halves.reshape(2 * draws.chains, length, -1)
        between, within = halves.mean(axis=1).var(axis=0), halves.var(axis=1).mean(axis=0)
        if np.any(between > (MAX_COORDINATE_R_HAT**2 - 1) * within + 1e-6):
            return "r_hat"
    return convergence(series[:, 0], draws.chains)
