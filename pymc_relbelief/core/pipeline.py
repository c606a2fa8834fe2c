"""What every row passes through: estimates are tried in turn, audited, and given a status."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice

import numpy as np

from pymc_relbelief.core.audit import audit, differ, hold_their_content
from pymc_relbelief.core.belief import Belief, Curve, Evidence, Inferences, Question, Region
from pymc_relbelief.core.comparison import Comparison
from pymc_relbelief.core.conclusion import Conclusions, conclude_all
from pymc_relbelief.core.diagnostics import convergence
from pymc_relbelief.core.effort import BLIND_MCSE, SKEWED_MCSE
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import Array, Samples
from pymc_relbelief.core.merging import widened
from pymc_relbelief.core.verdict import Checks, statuses

POOR_MCSE = 0.08  # of log RB; above it the next route is tried too
UNSEEN_BRANCH = 0.06  # a fifth of the nats that paths have been seen to miss at the last draw
AT_ONCE = 32  # rows whose curves are interpolated together; more would overflow the cache


@dataclass(frozen=True)
class Problem:
    """One row, before any estimate."""

    question: Question
    posterior: Samples
    prior: Samples
    fit_status: str  # what the sampler and the log density tell of the draws
    constant: bool = False
    singular: bool = False
    # Tests the prior for a pole that is too faint to show in its draws, if one is suspected.
    has_pole: Callable[[bool], bool] | None = None
    # With one coordinate a line is the whole space, and the estimate owes nothing to the draws.
    by_quadrature: bool = False
    poor_mcse: float = POOR_MCSE

    @property
    def asked(self) -> Question:
        """The question without a hypothesis that has no answer."""
        return replace(self.question, hypothesis=None) if self.singular else self.question


@dataclass(frozen=True)
class _Attempt:
    comparison: Comparison
    found: Conclusions
    agrees: bool

    @cached_property
    def merit(self) -> tuple[bool, bool, bool, float]:
        """Sound estimates come first, then complete ones, then precise ones."""
        error = np.fmax(self.found.evidence.log_rb_mcse, 0)
        sound = self.agrees and self.comparison.covered
        fine = self.found.fine
        coarse = self.comparison.fixed_grid and fine and (fine.is_coarse or fine.has_summits)
        return (
            sound,
            self.found.resolved,
            (self.found.ranked or self.found.flat) and not coarse,
            -error,
        )


def settle(
    rows: Iterator[tuple[Problem, Iterator[Comparison]]], at_once: int = AT_ONCE
) -> Iterator[Belief]:
    """Settle each problem by the comparisons that its routes yield. A constant one has none."""
    while batch := list(islice(rows, at_once)):
        varying = [(problem, next(routes)) for problem, routes in batch if not problem.constant]
        firsts = _concluded(varying)
        for problem, routes in batch:
            later = (next(_concluded([(problem, each)])) for each in routes)
            yield _settle(problem, () if problem.constant else chain([next(firsts)], later))


def _concluded(rows: list[tuple[Problem, Comparison]]) -> Iterator[tuple[Comparison, Conclusions]]:
    comparisons = [
        # An event may have an RB of 1 by symmetry, though the data move its margin.
        replace(each, informed=differ(problem.posterior, problem.prior))
        if each.grid.is_event
        else _vouched(problem, each)
        for problem, each in rows
    ]
    found = conclude_all(comparisons, [problem.asked for problem, _ in rows])
    return zip(comparisons, found, strict=True)


def _settle(problem: Problem, results: Iterable[tuple[Comparison, Conclusions]]) -> Belief:
    """Take estimates until one is sound, complete and precise, and judge the best of them."""
    attempts: list[_Attempt] = []
    unvisited = False
    lacking = problem.fit_status == "disagreement"  # a search found mass that the draws lack
    draws = problem.posterior
    mixing = "ok" if problem.constant else convergence(draws.values, draws.chains)
    for comparison, found in results:
        outcomes = _audit(problem, comparison, found)
        if mixing != "ok":  # such draws can deny nothing, and the row is flagged for them
            outcomes[0] = "agrees"
        unvisited |= outcomes[0] == "unvisited"
        excused = problem.by_quadrature and outcomes == ["unvisited", "agrees"]
        if mixing == "ok" and not unvisited:
            found = _with_audited_regions(problem, comparison, found)
        attempts.append(_Attempt(comparison, found, excused or set(outcomes) == {"agrees"}))
        if unvisited:  # another route would only fail to find what the draws lack
            del attempts[:-1]
        if lacking or unvisited or attempts[-1].merit >= (True, True, True, -problem.poor_mcse):
            break
    best = max(attempts, key=lambda attempt: attempt.merit, default=None)
    agrees = not lacking and (not best or best.agrees)
    found = best.found if best and agrees else _nothing(problem.question)
    covered = not best or best.comparison.covered or found.resolved
    # A search that found more mass holds against a route that made none.
    if not found.resolved and not all(each.comparison.covered for each in attempts):
        found, covered = replace(found, evidence=Evidence()), False
    rough = any(each.comparison.turns[1] or each.comparison.rough_prior for each in attempts)
    suspected = rough and not problem.singular
    if faint_pole := suspected and problem.has_pole is not None and problem.has_pole(True):
        inferences = replace(found.inferences, strength=np.nan, strength_mcse=np.nan)
        found = replace(found, evidence=Evidence(), inferences=inferences)
    needed = best.comparison.prior_draws_needed if best and attempts[0].comparison.from_draws else 0
    status, *others = statuses(
        Checks(
            varies=not problem.constant,
            finite_prior=not (problem.singular or faint_pole),
            agrees=agrees,
            covered=covered,
            enough_prior=not needed or (found.resolved and found.ranked),
            resolved=found.resolved,
            informed=not found.flat,
            ranked=found.ranked,
            sampling=tuple(
                each for each in (mixing, problem.fit_status) if each not in ("ok", "disagreement")
            ),
        )
    )
    if best and agrees:
        others += ["rerouted"] * (not all(each.merit[0] for each in attempts))
        others += ["from_draws"] * (best.comparison.from_draws > attempts[0].comparison.from_draws)
        others += ["unvisited"] * unvisited
    return Belief(
        found.evidence, found.inferences, found.curve, found.regions, found.plausible,
        best.comparison.method if best else "", status, found.lrse_status, tuple(others),
        needed * (status == "few_prior_draws"),
    )  # fmt: skip


def _vouched(problem: Problem, comparison: Comparison) -> Comparison:
    """Doubt the noisy nodes of the curve that lie beyond the draws, where no audit reaches."""
    grid, ratio = comparison.grid, comparison.ratio
    blind = np.zeros(len(ratio.log), bool)
    blind[grid.node_columns] = blind[grid.item_columns] = not comparison.from_draws
    blind[grid.limit_columns] = blind[grid.null_columns] = False  # these had a search of their own
    if comparison.corners and not problem.by_quadrature:
        ratio = widened(ratio, blind * _unseen_branches(grid, problem.posterior, len(blind)))
    blind &= ratio.trusted & (comparison.ratio.mcse > SKEWED_MCSE)
    if not blind.any():
        return replace(comparison, ratio=ratio)
    ends = np.array([each.ordered[[0, -1]] for each in (problem.posterior, problem.prior)])
    after, before = (grid.columns_outside(*each) for each in grid.support.level(ends))
    error = np.hypot(comparison.posterior.mcse, np.where(before, comparison.prior.mcse, 0))
    error = np.where(blind & after, error, 0)
    # Terms that lack their rare large ones give a low mean and a low error together.
    ratio = widened(ratio, 2 * error * (error > SKEWED_MCSE)).trusted_only(error < BLIND_MCSE)
    return replace(comparison, ratio=ratio)


def _unseen_branches(grid: Grid, draws: Samples, columns: int) -> Array:
    """Return an error for the last nodes among the draws: a branch may have none out there."""
    below = draws.ordered.searchsorted(grid.support.value(grid.node_levels))
    beyond, doubt = np.minimum(below, len(draws.ordered) - below), np.zeros(columns)
    doubt[grid.node_columns] = UNSEEN_BRANCH / (1 + beyond / 4)
    return doubt


def _audit(problem: Problem, comparison: Comparison, found: Conclusions) -> list[str]:
    """Audit the posterior and the prior. A fit to the draws has nothing else to be checked by."""
    if comparison.from_draws:
        return ["agrees", "agrees"]
    excess = (0.0, 0.0) if found.fine is None else found.fine.log_excess
    sides = (comparison.posterior, problem.posterior), (comparison.prior, problem.prior)
    return [
        audit(estimate, log_excess, comparison.grid, draws)
        for (estimate, draws), log_excess in zip(sides, excess, strict=True)
    ]


def _with_audited_regions(
    problem: Problem, comparison: Comparison, found: Conclusions
) -> Conclusions:
    """Withdraw a ranking of the values whose regions do not hold the draws that they should."""
    regions = *found.regions, found.plausible
    if comparison.grid.is_event or hold_their_content(regions, problem.posterior):
        return found
    unranked = _nothing(problem.question)
    return replace(
        unranked, evidence=found.evidence, curve=found.curve, fine=found.fine,
        resolved=found.resolved,
    )  # fmt: skip


def _nothing(question: Question) -> Conclusions:
    empty = np.zeros(0)
    curve = Curve(empty, empty, empty, empty, empty, np.zeros(0, bool))
    regions = tuple(Region() for _ in question.ci_probs)
    return Conclusions(Evidence(), Inferences(), curve, regions, Region(), "beyond", None, False)
