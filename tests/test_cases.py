"""Sampled fits of benchmark cases that take each route through the estimator."""

import pytest

import benchmarks.more_cases  # noqa: F401
import pymc_relbelief as rb
from benchmarks.cases import CASES
from tests.fitting import assess, check_log_rb, sample

TARGETS = {"bulk": 0.02, "boundary": 0.05, "tail": 0.1, "concentration": 0.1}
NAMES = [
    "vague_prior", "regression_50", "group_sd_zero_density", "group_sd_centred", "anova_distance",
    "certain_success", "slope_unknown_noise", "slope_40_sd", "risk_difference_tail",
    "anova_20_dims", "curved_null_2_dims",
]  # fmt: skip


@pytest.mark.parametrize("name", NAMES)
def test_case(name):
    case = CASES[name]()
    idata = sample(case.model, target_accept=0.95)
    if case.kind == "concentration":
        row = assess(idata, case.model, "lam", rb.concentration)
    else:
        row = assess(idata, case.model, ref_vals=case.ref_val)
    check_log_rb(row, case.log_rb, TARGETS[case.kind])
    assert row["strength"] <= row["rb"]
