"""Bambi models with a known noise level, for which the posterior is normal."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_relbelief as rb
from benchmarks.cases import log_integral
from tests.fitting import assess, check_log_rb

OPTIONS = {"chains": 4, "cores": 1, "tune": 500, "random_seed": 1, "progressbar": False}
STANDARD = bmb.Prior("Normal", mu=0, sigma=1)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(2, 1, 48), "g": np.tile(list("abcd"), 12)})
    return frame.assign(y=0.2 + 0.25 * frame["x"] + 0.5 * (frame["g"] == "c") + rng.normal(size=48))


def test_coefficients_intercept_contrast_and_factor(data):
    priors = {"Intercept": STANDARD, "x": STANDARD, "g": STANDARD, "sigma": 1}
    model = bmb.Model("y ~ x + g", data, priors=priors)
    idata = model.fit(**OPTIONS)
    predictors = np.column_stack([data["x"], pd.get_dummies(data["g"]).to_numpy(float)[:, 1:]])
    design = np.column_stack([np.ones(48), predictors - predictors.mean(axis=0)])
    cov = np.linalg.inv(np.eye(5) + design.T @ design)
    mean = cov @ design.T @ data["y"].to_numpy()

    def exact(*rows):
        rows, law = np.array(rows, float), stats.multivariate_normal
        return law.logpdf(0 * rows[:, 0], rows @ mean, rows @ cov @ rows.T) - law.logpdf(
            0 * rows[:, 0], cov=rows @ rows.T
        )

    rows = assess(idata, model, ["Intercept", "x", "g"], ref_vals=0)
    assert list(rows["quantity"].values) == ["Intercept", "x", "g[b]", "g[c]", "g[d]"]
    check_log_rb(rows, [exact([1, *-predictors.mean(axis=0)]), *map(exact, np.eye(5)[1:])])
    assert set(rows["note"].values) == {""}
    levels = model.backend.model["g"]
    check_log_rb(
        assess(idata, model, {"c - b": levels[1] - levels[0]}, ref_vals=0), exact([0, 0, -1, 1, 0])
    )
    v, centre = rb.variables(model), predictors.mean(axis=0)
    at_three = exact([1, *([3, 0, 0, 0] - centre)])
    line = {"mean at 3": v["Intercept"] + 3 * v["x"]}
    check_log_rb(assess(idata, model, line, ref_vals=0), at_three)
    check_log_rb(assess(idata, model, {"first": v["mu"][0]}, ref_vals=0), exact(design[0]))
    check_log_rb(assess(idata, model, "g", rb.concentration), exact(*np.eye(5)[2:]))
    with pytest.raises(ValueError, match="pass the Bambi model"):
        assess(idata, model.backend.model, "x")


def test_the_centred_intercept_is_refused_however_it_is_reached(data):
    model = bmb.Model("y ~ x", data)
    v = rb.variables(model)
    with model.backend.model as inner:
        centred = inner["Intercept"]
        pm.Deterministic("at_one", centred + inner["x"])
    for question in ({"q": centred}, {"q": v["Intercept"] - centred}, "at_one"):
        with pytest.raises(ValueError, match=r"rb.variables\(model\)"):
            rb.bias(question, ref_val=0, delta=0.1, model=model)


@pytest.mark.parametrize("noncentered", [True, False])
def test_group_level_sd_of_zero(data, noncentered):
    effect = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("LogNormal", mu=-0.5, sigma=0.5))
    priors = {"Intercept": STANDARD, "1|g": effect, "sigma": 1}
    model = bmb.Model("y ~ 1 + (1|g)", data, priors=priors, noncentered=noncentered)
    model.set_alias({"sigma": "sd"})
    idata = model.fit(target_accept=0.95, **OPTIONS)
    same = data["g"].to_numpy()[:, None] == data["g"].to_numpy()

    def log_marginal(sd):
        return stats.multivariate_normal.logpdf(data["y"], cov=np.eye(48) + 1 + sd**2 * same)

    total = log_integral(
        lambda s: np.vectorize(log_marginal)(np.exp(s)) + stats.norm.logpdf(s, -0.5, 0.5),
        np.linspace(-4, 3, 201),
    )
    check_log_rb(assess(idata, model, "1|g_sd", ref_vals=0), log_marginal(0) - total, 0.05)


def test_priors_scaled_from_the_response_are_noted(data):
    model = bmb.Model("y ~ x", data)
    row = assess(model.fit(**OPTIONS), model, "x", ref_vals=0)
    assert "scaled the priors from the response" in row["note"].item()
