"""Use a batched program only while it runs, and agrees with PyTensor's own evaluation."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from pytensor.graph.basic import Variable

from pymc_relbelief.adapter.kernels import Unbatchable
from pymc_relbelief.adapter.program import LoopedProgram, Program, Witness
from pymc_relbelief.adapter.space import flatten
from pymc_relbelief.core.laws import Array

logger = logging.getLogger(__name__)

# Relative, in double and in single precision: far above rounding, far below any stated error.
TOLERANCES = 1e-6, 1e-3
NUDGES = 1e-12, 1e-5  # relative changes of a point that show what its rounding can do

type Reducer = Callable[[list[Array]], list[Array]]


@dataclass
class Trust:
    """Whether the batched form of a graph has passed every comparison so far."""

    holds: bool = True
    breaches: ClassVar[int] = 0  # of any graph, so that work which met one can be done again


def verified[T](job: Callable[[], T]) -> T:
    """Run a job, and again if a batch proved wrong meanwhile: earlier ones may have been too."""
    while True:
        breaches, result = Trust.breaches, job()
        if Trust.breaches == breaches:
            return result


class SafeProgram:
    """A batched program, which gives way to the compiled loop if it fails or is wrong.

    With `verify`, calls 1, 2, 4, 8 and so on are compared with a `Witness`, and so is every call
    with a single point: that is how a caller has a place of its choice checked.
    """

    def __init__(
        self,
        inputs: Mapping[str, Variable],
        outputs: Sequence[Variable],
        batched: Callable[[], Program],
        trust: Trust,
        verify: bool,
    ) -> None:
        self._inputs, self._outputs, self._trust, self._verify = inputs, outputs, trust, verify
        self._calls, self._scale = 0, 0.0
        self._batched: Program | None = None
        try:
            self._batched = batched()
        except Exception as error:  # an error of the model itself comes again from the loop
            logger.info("Evaluating point by point: %r", error)

    @cached_property
    def _loop(self) -> Program:
        return LoopedProgram(self._inputs, self._outputs)

    @cached_property
    def _witness(self) -> Witness:
        return Witness(self._inputs, self._outputs)

    def _safely[T](self, job: Callable[[Program], T]) -> T:
        if self._batched is not None and self._trust.holds:
            try:
                return job(self._batched)
            except Unbatchable as error:
                logger.info("Evaluating point by point: %r", error.__cause__ or error)
                self._batched = None
        return job(self._loop)

    def cost(self, arrays: Mapping[str, Array]) -> float:
        """Count the array operations that one point takes."""
        return self._safely(lambda program: program.cost(arrays))

    def __call__(self, arrays: Mapping[str, Array], reducer: Reducer = list) -> list[Array]:
        """Evaluate the outputs. `reducer` shrinks each chunk's outputs before they are joined."""
        self._calls += 1

        def job(program: Program) -> list[Array]:
            results = program(arrays, reducer=reducer)
            checked = self._verify and program is self._batched and results
            due = checked and (self._calls.bit_count() == 1 or len(results[0]) == 1)
            if due and not self._agrees(arrays, results, reducer):
                self._trust.holds = False
                Trust.breaches += 1
                raise Unbatchable("a batch disagrees with its single points")
            return results

        return self._safely(job)

    def _agrees(self, arrays: Mapping[str, Array], results: list[Array], reducer: Reducer) -> bool:
        """Compare the last point, and the lowest: a far hypothesis lies at low densities."""
        first = flatten([results[0].reshape(len(results[0]), -1)[:, :1]]).ravel()
        lowest = np.where(np.isfinite(first), first, np.inf).argmin()
        typical = np.fmin(np.sort(np.abs(first[:64]))[len(first[:64]) // 2], np.inf)
        # A single point may lie where the output is 0, and says nothing of its scale.
        self._scale = self._scale or float(typical)
        typical = typical if len(first) > 1 else self._scale
        tolerance, nudge = TOLERANCES[self._witness.single], NUDGES[self._witness.single]

        def expected(row: int, change: float = 0.0) -> Array:
            point = {name: array[row] for name, array in arrays.items()}
            for name, value in point.items() if change else ():
                if value.dtype.kind == "f":
                    signs = np.random.default_rng(len(name)).choice([-1, 1], value.shape)
                    point[name] = value * (1 + change * signs)
            return flatten(reducer(self._witness(point)))

        for row in {len(first) - 1, int(lowest)}:
            right, found = expected(row), flatten([each[row, None] for each in results])
            with np.errstate(invalid="ignore"):
                gap = np.fmin(np.abs(found - right), np.inf)
                # The batch may be the more stable of the two, so only finite values testify.
                wrong = np.isfinite(right) & (gap > tolerance * (np.abs(right) + typical))
                for change in (nudge, -nudge):
                    if wrong.any():
                        wrong &= gap > 10 * np.abs(expected(row, change) - right)
            if wrong.any():
                return False
        return True
