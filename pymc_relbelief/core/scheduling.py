"""Share a budget of model evaluations among the elements of a quantity."""

from collections.abc import Callable, Sequence

import numpy as np

from pymc_relbelief.core.assess import Laws, assess
from pymc_relbelief.core.belief import Belief, Question
from pymc_relbelief.core.effort import MAX_SLACK, Effort
from pymc_relbelief.core.laws import Law
from pymc_relbelief.core.layout import Layout
from pymc_relbelief.core.many import assess_many
from pymc_relbelief.core.terrain import Terrain

# Each law may use a fixed amount of work, plus an amount that grows as the sampler's does.
BASE_WORK = 1.3e8
EVALUATIONS_PER_DRAW = 1.0
MANY = 12  # elements from which they are treated together where the model allows
MAX_SINGLED_OUT = 4  # of those, how many unresolved ones are then treated alone


def prior_draws(kind: str, target_mcse: float | None) -> int:
    """Return how many prior draws to ask for."""
    usual = 32_000 if kind == "continuous" else 128_000
    return usual if target_mcse is None else int(np.clip(4 / target_mcse**2, usual, 2e6))


def assess_elements(
    laws: tuple[Law, Law],
    non_centred: Callable[[int], Law | None],
    layouts: Sequence[Layout],
    questions: Sequence[Question],
    target_mcse: float | None,
    share: float,
    rng: np.random.Generator,
    advance: Callable[[], None],
) -> list[Belief]:
    """Assess every element, within their `share` of the call's budget or else to the target.

    `non_centred` gives one of the `laws` in coordinates in which a scale can reach zero.
    """
    size, (posterior, prior) = len(layouts), laws
    work = BASE_WORK + EVALUATIONS_PER_DRAW * len(posterior.values) * posterior.density.cost
    effort = Effort(questions[0].target_mcse, work * share**0.5)
    slack = min((size / share) ** 0.5, MAX_SLACK)
    if target_mcse is not None:
        # The prior's and the posterior's errors add.
        effort, slack = Effort(target_mcse / 1.6, np.inf), 1.0
    terrains = (
        Terrain(posterior.density, posterior.draws, rng),
        Terrain(prior.density, prior.draws, rng),
    )

    def alone(index: int, work: float) -> Belief:
        def other_laws() -> Laws | None:
            after, before = non_centred(0), non_centred(1)
            return (after.element(index), before.element(index)) if after and before else None

        pair = posterior.element(index), prior.element(index)
        budget = Effort(effort.target_mcse * slack, work, slack)
        return assess(pair, terrains, layouts[index], questions[index], budget, rng, other_laws)

    beliefs = None
    if size >= MANY:
        beliefs = assess_many(laws, non_centred, layouts, questions, effort, rng, advance)
    if beliefs is None:
        beliefs = []
        for index in range(size):
            beliefs.append(alone(index, effort.work / size**0.75))
            advance()
        return beliefs
    failed = [i for i, belief in enumerate(beliefs) if belief.status in ("bound", "unresolved")]
    if target_mcse is not None:
        failed += [i for i, b in enumerate(beliefs) if b.evidence.log_rb_mcse > 1.5 * target_mcse]
    if target_mcse is not None or len(failed) <= MAX_SINGLED_OUT or size <= 5 * MANY:
        for index in dict.fromkeys(failed):
            beliefs[index] = alone(index, effort.work / MAX_SINGLED_OUT)
    return beliefs
