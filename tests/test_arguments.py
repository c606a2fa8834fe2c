"""Bad input is refused by name, and untidy input gives the clean result."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_relbelief as rb
from pymc_relbelief.results.containers import find_group
from tests.fitting import assess, check_log_rb, container, exact_fit


@pytest.fixture
def fit():
    with pm.Model(coords={"site": ["a/b", "$x$", 3]}) as model:
        effect = pm.Normal("effect", dims="site")
        scale = pm.Gamma("scale", 2, 1)
        pm.Deterministic("fixed", 0 * scale + 1)
        pm.Deterministic("broken", pm.math.log(effect[0]))
        pm.Normal("y", effect, 1, observed=[0.0, 1.0, 2.0])
        pm.Poisson("n", scale, observed=3)
    posterior = stats.norm([0, 0.5, 1], 0.5**0.5)
    return exact_fit(effect=posterior, scale=stats.gamma(5, scale=0.5)), model


@pytest.mark.parametrize(
    ("var_names", "arguments", "message"),
    [
        ("efect", {}, "Did you mean 'effect'"),
        ("scale", {"ref_vals": -1}, r"-1 is outside its support \(0, inf\)"),
        ("scale", {"ref_vals": (-2, 0)}, "outside its support"),
        ("scale", {"ref_vals": (0, np.inf)}, "covers all"),
        ("scale", {"ref_vals": (2, 1)}, "low < high"),
        ("scale", {"ref_vals": np.nan}, "must be a number"),
        ("scale", {"ref_vals": "1"}, "must be a number"),
        ("scale", {"ref_vals": {"scal": 1}}, "Did you mean 'scale'"),
        ("scale", {"ref_vals": (1, 2), "delta": 0.1}, "both an interval and delta"),
        ("scale", {"delta": 0}, "delta must be positive"),
        ("scale", {"ci_prob": 95}, "between 0 and 1"),
        ("effect", {"coords": {"site": ["z"]}}, "'z' is not in the coordinates of site"),
        ("effect", {"coords": {"place": [1]}}, "not a dimension"),
        (["scale", "fixed"], {}, "fixed: it is constant"),
        ("broken", {}, "broken.*NaN"),
        ({"text": "effect[0] - 1"}, {}, "never evaluated"),
        ([], {}, "selects nothing"),
    ],
)
def test_bad_input_leaves_idata_alone(fit, var_names, arguments, message):
    idata, model = fit
    with pytest.raises((ValueError, TypeError), match=message):
        rb.relative_belief(idata, var_names, model=model, progressbar=False, **arguments)
    assert find_group(idata, "relative_belief") is None


def test_missing_groups_and_nan_draws(fit):
    idata, model = fit
    with pytest.raises(ValueError, match="no 'prior' group"):
        assess(idata, None, "scale")
    with pytest.raises(ValueError, match="no 'posterior' group"):
        assess(container(prior={"scale": np.ones((1, 100))}), model, "scale")
    idata["posterior"]["scale"].values[0, 0] = np.nan
    with pytest.raises(ValueError, match="draws of scale include NaN"):
        assess(idata, model, "scale")


def test_size_limits(fit):
    idata, model = fit
    huge = {"huge": model["scale"] * np.arange(30_000)}
    with pytest.raises(ValueError, match="limit is 20,000"):
        assess(idata, model, huge)
    with pytest.raises(ValueError, match="at most 200"):
        assess(idata, model, huge, rb.concentration)


def test_untidy_input_gives_the_same_result(fit):
    clean = assess(*fit, "scale", ref_vals=(0.1, 2.0), ci_prob=[0.5, 0.9])
    untidy = assess(
        *fit, np.array(["scale"]), ref_vals={"scale": [np.float32(0.1), np.int8(2)]},
        ci_prob=np.array([0.9, 0.5]), random_seed=np.int64(0),
    )  # fmt: skip
    assert untidy.identical(clean)


def test_labels_selection_and_a_hypothesis_for_each_row(fit):
    ref_vals = {"effect": 0, "effect[3]": 1}
    rows = assess(*fit, "effect", coords={"site": pd.Index([3, "$x$"])}, ref_vals=ref_vals)
    assert list(rows["quantity"].values) == ["effect[3]", "effect[$x$]"]
    check_log_rb(rows, stats.norm.logpdf([1, 0], [1, 0.5], 0.5**0.5) - stats.norm.logpdf([1, 0]))


def test_later_calls_add_and_replace_rows(fit):
    idata, model = fit
    before = idata["posterior"].copy(deep=True)
    with model:
        assert rb.relative_belief(idata, ["scale", "effect"], ref_vals=1) is idata
        rb.relative_belief(idata, "scale", ref_vals=2, progressbar=False)
        rb.concentration(idata, {"all zero": model["effect"]}, progressbar=False)
    rows = find_group(idata, "relative_belief")
    assert list(rows["ref_low"].values) == [2, 1, 1, 1, 0]
    assert idata["posterior"].identical(before)


def test_target_mcse_buys_a_smaller_error(fit):
    idata, model = fit
    product = {"p": model["scale"] * (model["effect"][2] + 4)}
    rough, fine = (assess(idata, model, product, ref_vals=9, target_mcse=t) for t in (0.05, 0.004))
    assert fine["log_rb_mcse"] <= 0.005 < rough["log_rb_mcse"] <= 0.05
