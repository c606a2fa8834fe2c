"""How hard to work on one law of one quantity."""

from dataclasses import dataclass

MAX_SLACK = 6.0
USABLE_MCSE = 0.07  # a budget may leave one law with an error this large, and no larger
SKEWED_MCSE = 0.04  # from which skewed terms beyond the draws understate their error
BLIND_MCSE = 0.15  # from which paths beyond the draws have been seen to miss by ten errors


@dataclass(frozen=True)
class Effort:
    """Stop at the target error, or after about `work` array operations.

    With many quantities in one call, each gets `slack` above 1 and settles for less.
    """

    target_mcse: float
    work: float
    slack: float = 1.0
    turns: bool = False  # whether the quantity does, which makes every route dearer

    @property
    def min_draws(self) -> float:
        """The fewest paths that an estimate rests on."""
        return 192 / self.slack

    @property
    def rough_mcse(self) -> float:
        """The error above which accuracy comes before the budget."""
        return 0.015 * self.slack**0.25

    @property
    def poor_mcse(self) -> float:
        """The error above which a dearer method is tried."""
        return 0.03 * self.slack**0.5

    def affords_sampling(self, dimension: int) -> bool:
        """Whether new draws may be made, which in a wide model takes seconds for each quantity."""
        return (self.slack - 1) ** 2 * dimension <= 4000
