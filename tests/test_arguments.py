"""Bad input is refused by name, and untidy input gives the clean result."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_relbelief as rb
from pymc_relbelief.results.containers import find_group, set_group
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
        ("scale", {"ref_vals": pd.Series([1, 2])}, "matched by label"),
        ("scale", {"ref_vals": xr.DataArray([1, 2])}, "matched by label"),
        ("effect", {"ref_vals": pd.Series({"a/b": 0, "x": 1})}, r"labels \['x'\] match no row"),
        ("effect", {"ref_vals": pd.Series({3: np.nan})}, "ref_vals at 3: .* must be a number"),
        ("effect", {"ref_vals": pd.Series([0, 1], [3, 3])}, "must be unique"),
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


def test_labelled_values_are_matched_by_label(fit):
    values = {3: 2.0, "a/b": -1.0, "$x$": 0.5}
    clean = assess(*fit, "effect", ref_vals={f"effect[{k}]": v for k, v in values.items()})
    at = np.array([-1, 0.5, 2])
    check_log_rb(clean, stats.norm.logpdf(at, [0, 0.5, 1], 0.5**0.5) - stats.norm.logpdf(at))
    series = pd.Series(values)
    array = xr.DataArray(series, dims="site")
    for given in (series, array, {"effect": series}, array.to_dataset(name="effect")):
        assert assess(*fit, "effect", ref_vals=given).identical(clean)
    two = assess(*fit, "effect", ref_vals=array, coords={"site": array["site"][:2]})
    assert list(two["ref_low"].values) == list(two["ref_high"].values) == [2, -1]
    one = assess(*fit, "effect", ref_vals=array[0], coords={"site": array["site"][0]})
    assert (one["quantity"], one["ref_low"]) == ("effect[3]", 2)


def test_a_table_follows_the_names_of_its_dimensions():
    with pm.Model(coords={"row": [0, 1], "column": [0, 1]}) as model:
        pm.Normal("y", pm.Normal("t", dims=("row", "column")), observed=np.zeros((2, 2)))
    idata = exact_fit(t=stats.norm(np.zeros((2, 2)), 0.5**0.5))
    table = xr.DataArray([[0.0, 0.1], [0.2, 0.3]], dims=("column", "row"))
    assert list(assess(idata, model, "t", ref_vals=table)["ref_low"]) == [0, 0.2, 0.1, 0.3]
    assert list(assess(idata, model, "t", ref_vals=table[0])["ref_low"]) == [0, 0, 0.1, 0.1]
    with pytest.raises(ValueError, match="matched by label"):
        assess(idata, model, "t", ref_vals=table.rename(row="other"))


@pytest.mark.parametrize("part", [0, [0, 1]])
@pytest.mark.parametrize("function", [rb.relative_belief, rb.marginal_likelihood])
def test_a_fit_that_is_sliced_along_a_dimension_is_refused(fit, part, function):
    idata, model = fit
    whole = find_group(idata, "posterior").rename(effect_dim_0="site")
    set_group(idata, "posterior", whole.assign_coords(site=["a/b", "$x$", "3"]).isel(site=part))
    with pytest.raises(ValueError, match="of the 3 coordinates of site"):
        function(idata, *["effect"] * (function is rb.relative_belief), model=model)
