"""Share a budget among the elements of a quantity, and order the routes that each may take."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from itertools import starmap

import numpy as np

from pymc_relbelief.core.assess import Ground, assess
from pymc_relbelief.core.belief import Belief, Question
from pymc_relbelief.core.comparison import Comparison
from pymc_relbelief.core.crowd import Crowd, compare_counts
from pymc_relbelief.core.effort import MAX_SLACK, Effort
from pymc_relbelief.core.evidence import is_unsettled
from pymc_relbelief.core.from_draws import compare_draws
from pymc_relbelief.core.laws import Law, Pair, Samples, ScalarLaw
from pymc_relbelief.core.layout import Layout
from pymc_relbelief.core.many import compare_many
from pymc_relbelief.core.pipeline import AT_ONCE, POOR_MCSE, Problem, settle
from pymc_relbelief.core.singularity import is_singular, looks_singular
from pymc_relbelief.core.terrain import Terrain

# Each law may use a fixed amount of work, plus an amount that grows as the sampler's does.
BASE_WORK = 1.3e8
EVALUATIONS_PER_DRAW = 1.0
DEEPER = 4.0  # at which the fourth power of a scale is probed as the scale itself is
MANY = 12  # elements from which they are treated together where the model allows
SINGLED_OUT = 4  # of those, about how many are then expected to need paths of their own


@dataclass(frozen=True)
class Subject:
    """The elements of one quantity under the posterior and the prior."""

    posterior: Law
    prior: Law
    fit_status: str
    # One of those laws, 0 or 1, in coordinates in which a scale can reach zero.
    non_centred: Callable[[int], Law | None]
    redrawn_prior: Callable[[int, int], Law]  # from a seed and a number of draws


def prior_draws(kind: str, target_mcse: float | None) -> int:
    """Return how many prior draws to ask for."""
    usual = 32_000 if kind == "continuous" else 128_000
    return usual if target_mcse is None else int(np.clip(4 / target_mcse**2, usual, 2e6))


def assess_elements(
    subject: Subject,
    layouts: Sequence[Layout | None],
    questions: Sequence[Question],
    target_mcse: float | None,
    share: float,
    rng: np.random.Generator,
) -> Iterator[Belief]:
    """Assess every element, within their `share` of the call's budget or else to the target.

    A constant element has no layout.
    """
    size, laws = len(layouts), (subject.posterior, subject.prior)
    work = BASE_WORK + EVALUATIONS_PER_DRAW * len(laws[0].values) * laws[0].density.cost
    effort = Effort(questions[0].target_mcse, work * share**0.5)
    slack = min((size / share) ** 0.5, MAX_SLACK)
    if target_mcse is not None:
        # The prior's and the posterior's errors add, and skewed terms widen them.
        effort, slack = Effort(target_mcse / 1.8, np.inf), 1.0
    non_centred, redrawn = cache(subject.non_centred), lru_cache(1)(subject.redrawn_prior)

    terrains = [Terrain(law.density, law.draws, rng) for law in laws]

    @cache
    def standardised(which: int) -> tuple[Law, Terrain] | None:
        law = non_centred(which)
        return (law, Terrain(law.density, law.draws, rng)) if law else None

    def redrawn_element(index: int, seed: int, count: int) -> ScalarLaw:
        return redrawn(seed, count).element(index)

    problems: deque[Problem] = deque()
    for index, (layout, question) in enumerate(zip(layouts, questions, strict=True)):
        draws = [Samples(law.values[:, index], law.draws.chains) for law in laws]
        problem = Problem(question, draws[0], draws[1], subject.fit_status, constant=not layout)
        if layout:
            redraw = partial(redrawn_element, index)
            has_pole = partial(is_singular, draws[1].values, layout, question, redraw)
            alone = laws[0].density.is_univariate
            problem = replace(problem, singular=has_pole(), has_pole=has_pole, by_quadrature=alone)
        problems.append(problem)
    together: dict[int, Comparison] = {}
    if size >= MANY:
        asked = [problem.asked for problem in problems]
        together = compare_many(laws, non_centred, layouts, asked, effort, rng)
    each = effort.work / (SINGLED_OUT if together else size**0.75)

    def routes(index: int, layout: Layout, problem: Problem) -> Iterator[Comparison]:
        if index in together:
            yield together.pop(index)

        def other_ground(which: int) -> Ground | None:
            found = standardised(which)
            return found and (found[0].element(index), found[1])

        grounds = [
            (law.element(index), terrain) for law, terrain in zip(laws, terrains, strict=True)
        ]
        budget = Effort(effort.target_mcse * slack, each, slack)
        crowds = [
            Crowd(law, layout.atoms, rng, budget.affords_sampling(len(law.draws.scale)), redraw)
            for (law, _), redraw in zip(
                grounds, [None, partial(redrawn_element, index)], strict=True
            )
        ]
        on_paths = partial(assess, grounds, other_ground, crowds, problem.asked)
        yield (first := on_paths(layout, budget, rng))
        if is_unsettled(first.grid, first.ratio):
            yield on_paths(replace(layout, depth=DEEPER), budget, rng)
        # Where it turns under both laws, the pilots have weighed frames already.
        if layout.smooth and (slack > 1 or not all(first.turns)):
            yield on_paths(layout, Effort(effort.target_mcse, effort.work), rng, True)
        yield compare_counts(crowds, layout, problem.asked, first)

    def rows() -> Iterator[tuple[Problem, Iterator[Comparison]]]:
        for index, layout in enumerate(layouts):
            problem = problems.popleft()  # what a row has sorted and drawn is freed after it
            # Only the shared paths stop short of the target while draws are left.
            if target_mcse is not None and index in together:
                problem = replace(problem, poor_mcse=min(1.5 * target_mcse, POOR_MCSE))
            yield problem, routes(index, layout, problem) if layout else iter(())

    # A few slow rows should each show on the progress bar.
    return settle(rows(), int(np.clip(size // 6, 1, AT_ONCE)))


def assess_draws(
    draws: Sequence[Pair],
    layouts: Sequence[Layout | None],
    questions: Sequence[Question],
    fit_status: str,
    rng: np.random.Generator,
) -> Iterator[Belief]:
    """Assess quantities that have no density to evaluate."""

    def problem(index: int, layout: Layout | None) -> Problem:
        after, before = draws[index]
        singular = bool(layout and looks_singular(before, layout, questions[index]))
        # A finer grid does not make the evidence any more precise.
        return Problem(
            questions[index], after, before, fit_status, not layout, singular, poor_mcse=np.inf
        )

    problems = [*starmap(problem, enumerate(layouts))]
    varying = [each for each in problems if not each.constant]
    routes = compare_draws(
        [(each.posterior, each.prior) for each in varying],
        [layout for layout in layouts if layout],
        [each.asked for each in varying],
        rng,
    )
    return settle((each, iter(()) if each.constant else next(routes)) for each in problems)
