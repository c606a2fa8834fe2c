import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from scipy import stats

from pymc_relbelief.api.nested_null import nested_null
from pymc_relbelief.api.prior_sensitivity import prior_sensitivity
from pymc_relbelief.plots.prior_sensitivity import plot_prior_sensitivity
from tests.model_fits import quick_fit, weighed

DESIGN = np.array([[1.0, 0.5], [1, 1.5], [1, -0.5], [1, 2]])
Y = np.array([1.4, 2.0, 0.1, 2.2])
QUIET = {"random_seed": 0, "progressbar": False}


def log_ml(intercept_sd, slope_sd, slope_mean=0.0):
    covariance = np.eye(4) + DESIGN * [intercept_sd**2, slope_sd**2] @ DESIGN.T
    return stats.multivariate_normal.logpdf(Y, slope_mean * DESIGN[:, 1], covariance)


def line(intercept_sd=1.0, slope=True):
    with pm.Model() as model:
        mean = pm.Normal("a", 0, intercept_sd, initval=0.1)
        if slope:
            mean += pm.Normal("b", 0, pm.Data("scale", 1)) * DESIGN[:, 1]
        pm.Normal("y", mean, 1, observed=pm.Data("response", Y))
    return model


@pytest.fixture(scope="module")
def full():
    model = line()
    return model, quick_fit(model)


def assert_close(table, column, expected):
    assert (table["status"] == "ok").all()
    assert np.all(table[f"{column}_mcse"] < 0.05)
    assert np.all(np.abs(table[column] - expected) < 4 * table[f"{column}_mcse"] + 1e-4)


@pytest.mark.parametrize(("null_sd", "verdict"), [(1.0, "none"), (0.2, "priors differ")])
def test_nested_null(full, null_sd, verdict):
    model, idata = full
    null = weighed(line(null_sd, slope=False))
    table = nested_null(idata, null, "b", prior_prob=0.2, model=model, **QUIET)
    jeffreys, belief = log_ml(null_sd, 0) - log_ml(1, 1), log_ml(1, 0) - log_ml(1, 1)
    spike = jeffreys - np.log(0.8 + 0.2 * np.exp(jeffreys))
    assert_close(table, "log_ratio", [jeffreys, belief, jeffreys - belief, spike])
    assert table.loc["verdinelli_wasserman", "direction"] == verdict
    assert "marginal_likelihood" not in idata.children


def test_nested_null_of_a_vector(full):
    model, idata = full
    with pm.Model() as fixed:
        pm.Normal("y", observed=Y)
    null = weighed(fixed, idata, extend_inferencedata=False)
    both = {"both": pm.math.stack([model["a"], model["b"]])}
    table = nested_null(idata, null, both, model=model, **QUIET)
    assert_close(table.iloc[:2], "log_ratio", log_ml(0, 0) - log_ml(1, 1))


def test_hyperparameter_is_reweighted_near_and_refitted_far(full):
    model, idata = full
    scales = [0.01, 0.6, 1, 1.2, 100]
    priors = {scale: {"scale": scale} for scale in scales}
    table = prior_sensitivity(idata, priors, "b", ref_val=0, model=model, **QUIET)
    exact = np.array([log_ml(1, scale) for scale in scales])
    assert_close(table, "log_ml", exact)
    assert_close(table, "log_rb", log_ml(1, 0) - exact)
    assert table["method"].tolist()[:4] == ["refitted", *["reweighted"] * 3]
    assert model["scale"].get_value() == 1

    figure = plot_prior_sensitivity(table, backend="matplotlib").viz["figure"].item()
    np.testing.assert_allclose(figure.axes[0].collections[0].get_offsets()[:, 0], np.log10(scales))
    plt.close(figure)
    for backend in ("plotly", "bokeh"):
        assert "curve" in plot_prior_sensitivity(table, backend=backend).viz.children


def test_nuisance_prior_changes_rb_and_the_bayes_factor_differently(full):
    model, idata = full
    priors = {"dist": {"a": pm.Normal.dist(0, 0.7)}, "model": line(0.7)}
    null = weighed(line(slope=False))
    table = prior_sensitivity(idata, priors, "b", ref_val=0, null=null, model=model, **QUIET)
    assert_close(table, "log_rb", log_ml(0.7, 0) - log_ml(0.7, 1))
    assert_close(table, "log_bf", log_ml(1, 0) - log_ml(0.7, 1))


def test_new_prior_may_depend_on_an_earlier_variable(full):
    model, idata = full
    table = prior_sensitivity(
        idata, {"tied": {"b": pm.Normal.dist(model["a"])}}, model=model, **QUIET
    )
    covariance = np.eye(4) + DESIGN @ [[1, 1], [1, 2]] @ DESIGN.T
    assert_close(table, "log_ml", stats.multivariate_normal.logpdf(Y, cov=covariance))


def test_wider_support_is_never_reweighted():
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("mu", 0, 1, default_transform=None), 1, observed=1.0)
    priors = {
        "walled": {"mu": pm.Uniform.dist(0, 2)},
        "open": {"mu": pm.Normal.dist(0, 1)},
    }
    idata = quick_fit(model)
    table = prior_sensitivity(idata, priors, model=model, **QUIET)
    exact = [np.log(stats.norm.cdf(1) - 0.5), stats.norm.logpdf(1, 0, np.sqrt(2))]
    assert_close(table, "log_ml", exact)
    withheld = prior_sensitivity(idata, priors, model=model, refit=False, **QUIET)
    assert withheld["log_ml"].isna().all()
    assert (withheld["status"] == "reweighting").all()


def test_interval_hypothesis(full):
    model, idata = full
    priors = {"shifted": {"b": pm.Normal.dist(-1, 1)}}
    table = prior_sensitivity(idata, priors, "b", ref_val=(0, np.inf), model=model, **QUIET)
    covariance = np.linalg.inv(DESIGN.T @ DESIGN + np.eye(2))
    z = (covariance @ (DESIGN.T @ Y - [0, 1]))[1] / np.sqrt(covariance[1, 1])
    odds = stats.norm.logcdf([z, -1]) - stats.norm.logsf([z, -1])
    assert_close(table, "log_bf", odds[0] - odds[1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"c": 1}, "neither a free variable"),
        ({"response": 0}, "changes the observed data"),
        ({"b": pm.Flat.dist()}, "improper"),
        ({"b": pm.Poisson.dist(1)}, "discrete and continuous"),
        ({"scale": "wide"}, "must be a number"),
    ],
)
def test_bad_priors_are_named(full, change, message):
    model, idata = full
    with pytest.raises(ValueError, match=rf"priors\['bad'\].*{message}"):
        prior_sensitivity(idata, {"bad": change}, model=model, **QUIET)
