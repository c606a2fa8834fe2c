"""A log density that is summed early has the sums of the plain one."""

import numpy as np
import pytensor.tensor as pt
import pytest

from pymc_relbelief.adapter.graphs import BatchedGraph

DATA = np.arange(6.0).reshape(2, 3)
FORMS = {
    "normal": lambda x, s: pt.switch(s > 0, -(((DATA - x) / s) ** 2) / 2 - pt.log(s) - 1, -np.inf),
    "broadcast": lambda x, s: x + s - DATA[:, :1],
    "two wide factors": lambda x, s: -x * DATA * s,
    "wide divisor": lambda x, s: pt.sqr(s / (x + 9)),
    "wide condition": lambda x, s: pt.switch(x > 0, DATA, s),
    "cube": lambda x, s: (x / s) ** 3,
    "integers": lambda x, s: pt.cast(x > 0, "int8") * 100 + s,
}


def sums(form, early, **arrays):
    inputs = {"x": pt.vector(shape=(3,)), "s": pt.scalar()}
    graph = BatchedGraph([FORMS[form](**inputs)], inputs)
    (output,) = graph.program(sums=early)(arrays)
    assert not early or output.size == len(output)
    return output.reshape(len(output), -1).sum(axis=1)


@pytest.mark.parametrize("form", FORMS)
def test_each_form(form):
    rng = np.random.default_rng(0)
    arrays = {"x": rng.normal(size=(20, 3)), "s": rng.normal(size=20)}
    np.testing.assert_allclose(sums(form, True, **arrays), sums(form, False, **arrays), 1e-12)


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_values_whose_squares_do_not_fit_a_float(size):
    inputs = {"x": pt.vector(shape=(3,)), "s": pt.scalar()}
    program = BatchedGraph([(inputs["x"] / inputs["s"]) ** 2], inputs).program(sums=True)
    (total,) = program({"x": np.full((2, 3), 2 * size), "s": np.full(2, size)})
    np.testing.assert_allclose(total, 12)
