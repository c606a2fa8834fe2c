"""The draws must belong to the model, however they were made, stored or sliced."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_relbelief as rb
from tests.fitting import assess, check, check_log_rb, container, exact_fit, sample

X = np.array([-1.0, 0.2, 0.9, 1.4, 2.0])
Y = np.array([-0.2, 0.7, 0.6, 1.5, 1.1])
DESIGN = np.column_stack([np.ones(5), X])
COV = np.linalg.inv(np.eye(2) + DESIGN.T @ DESIGN)
MEAN = COV @ DESIGN.T @ Y
EXACT = stats.norm.logpdf(0, MEAN[1], COV[1, 1] ** 0.5) - stats.norm.logpdf(0)


def regression(prior_sd=1.0, y=Y):
    with pm.Model() as model:
        x = pm.Data("x", X)
        mean = pm.Normal("a") + pm.Normal("lam", 0, prior_sd) * x
        pm.Normal("y", mean, 1, observed=pm.Data("y_data", y), shape=x.shape)
    return model


@pytest.fixture(scope="module")
def idata():
    return sample(regression())


def test_changed_data_and_other_models_are_refused(idata):
    changed = regression()
    pm.set_data({"x": X + 1}, model=changed)
    with pytest.raises(ValueError, match=r"data x differ"):
        assess(idata, changed)
    with pytest.raises(ValueError, match=r"differ from those that were fitted"):
        assess(idata, regression(y=-Y))
    with pytest.raises(ValueError, match="different model"):
        assess(idata, regression(prior_sd=1.1))


def test_missing_free_variable():
    with pytest.raises(ValueError, match="variables a are missing"):
        assess(exact_fit(lam=stats.norm()), regression())


@pytest.mark.parametrize(
    "selection",
    [{"draw": slice(None, None, 3)}, {"draw": slice(400, None)}, {"chain": [2]}, {"chain": 1}],
)
def test_thinned_and_sliced_fits(idata, selection):
    check_log_rb(
        assess(
            idata.sel(selection) if hasattr(idata, "children") else idata.sel(**selection),
            regression(),
            ref_vals=0,
        ),
        EXACT,
    )


def test_reloaded_file_gives_the_same_result(idata, tmp_path):
    idata.to_netcdf(tmp_path / "fit.nc")
    reloaded = az.from_netcdf(tmp_path / "fit.nc")
    assert assess(reloaded, regression(), ref_vals=0).identical(
        assess(idata, regression(), ref_vals=0)
    )


@pytest.mark.parametrize("sampler", ["pymc", "nutpie", "numpyro", "smc", "metropolis"])
def test_other_samplers(sampler):
    with regression() as model:
        if sampler == "smc":
            fit = pm.sample_smc(1000, chains=2, cores=1, random_seed=1, progressbar=False)
        elif sampler == "metropolis":
            fit = sample(model, draws=4000, step=pm.Metropolis())
        else:
            fit = sample(model, nuts_sampler=sampler)
    check_log_rb(assess(fit, model, ref_vals=0), EXACT)
    with pytest.raises(ValueError, match="different model"):
        assess(fit, regression(prior_sd=0.2))


def test_mean_field_draws_are_corrected():
    sd = np.diag(np.linalg.inv(COV)) ** -0.5
    approximate = exact_fit(a=stats.norm(MEAN[0], sd[0]), lam=stats.norm(MEAN[1], sd[1]))
    with pytest.warns(UserWarning, match="variational or Laplace"):
        check_log_rb(assess(approximate, regression(), ref_vals=0), EXACT)


def test_a_variational_fit_is_corrected():
    with regression() as model:
        approximation = pm.fit(3000, random_seed=1, progressbar=False)
    with pytest.warns(UserWarning, match="variational or Laplace"):
        row = assess(approximation.sample(2000, random_seed=1), model, ref_vals=0)
    check_log_rb(row, EXACT)


def test_sampling_trouble_shows_in_the_status():
    rng = np.random.default_rng(0)
    draws = rng.multivariate_normal(MEAN, COV, 4000)

    def status(draws, diverging=0):
        a, lam = draws.T.reshape(2, 4, 1000)
        log_likelihood = stats.norm.logpdf(Y, draws @ DESIGN.T).sum(axis=1)
        lp = (log_likelihood + stats.norm.logpdf(draws).sum(axis=1)).reshape(4, 1000)
        sample_stats = {"lp": lp, "diverging": rng.random((4, 1000)) < diverging}
        fit = container(posterior={"a": a, "lam": lam}, sample_stats=sample_stats)
        return assess(fit, regression(), ref_vals=0)["status"]

    assert status(draws) == "ok"
    assert status(draws, diverging=0.03) == "divergences"
    assert status(draws + 0.5 * (np.arange(4000) < 1000)[:, None]) == "r_hat"
    assert status(np.tile(np.repeat(draws[:10], 50, axis=0), (8, 1))) == "low_ess"


def test_draws_that_miss_the_neck_of_a_funnel():
    """Rubin's (1981) eight schools, centred, with no draw of the scale below 1."""
    y, se = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, pm.HalfNormal("lam", 5), shape=8)
        pm.Normal("y", effects, se, observed=y)
    scales, rng = np.linspace(0, 30, 30001), np.random.default_rng(0)
    likelihood = stats.norm.pdf(y, 0, np.hypot(se, scales[:, None])).prod(axis=1)
    joint = likelihood * stats.halfnorm.pdf(scales, scale=5)
    weights = joint * (scales > 1)
    lam = rng.choice(scales, (4, 1000, 1), p=weights / weights.sum())
    kept = lam**2 / (lam**2 + se**2)
    drawn = rng.normal(kept * y, kept**0.5 * se)
    lp = np.sum(stats.norm.logpdf(drawn, 0, lam) + stats.norm.logpdf(y, drawn, se), axis=2)
    lam = lam[..., 0]
    lp += stats.halfnorm.logpdf(lam, scale=5) + np.log(lam)
    fit = container(posterior={"lam": lam, "effects": drawn}, sample_stats={"lp": lp})

    total = np.log(np.trapezoid(joint, scales))
    check_log_rb(assess(fit, model, ref_vals=0), np.log(likelihood[0]) - total)
    check_log_rb(assess(fit, model, ref_vals=5), np.log(likelihood[5000]) - total)
    found = rb.marginal_likelihood(fit, model=model, random_seed=0, extend_inferencedata=False)
    check(found, "log_ml", total)


def predictive_log_rb(x, value):
    row = np.array([1, x])
    posterior = stats.norm.logpdf(value, row @ MEAN, (row @ COV @ row + 1) ** 0.5)
    return posterior - stats.norm.logpdf(value, 0, (row @ row + 1) ** 0.5)


def test_predictive_quantities(idata):
    with regression() as model:
        new = pm.Normal.dist(model["a"] + 3 * model["lam"], 1)
        pm.Normal("future", model["a"] - 2 * model["lam"], 1)
    rows = assess(
        idata, model, {"seen": model["y"][1], "new": new, "future": model["future"]}, ref_vals=0.5
    )
    assert rows["predictive"].all()
    check_log_rb(rows, [predictive_log_rb(x, 0.5) for x in (X[1], 3, -2)])
    row = assess(idata, model, ref_vals=0)
    assert not row["predictive"]
    check_log_rb(row, EXACT)


def test_predictions_at_data_set_after_sampling(idata):
    model = regression()
    pm.set_data({"x": [3.0, -1.5]}, model=model)
    check_log_rb(
        assess(idata, model, "y", ref_vals=1), [predictive_log_rb(x, 1) for x in (3, -1.5)]
    )


def test_predicted_counts_and_a_deterministic_of_the_observations():
    with pm.Model() as model:
        y = pm.Poisson("y", pm.Gamma("rate", 2, 0.5), observed=[3, 5, 2])
        pm.Deterministic("lam", y.sum())
    fit = exact_fit(rate=stats.gamma(12, scale=1 / 3.5))
    posterior, prior = stats.nbinom(12, 3.5 / 6.5), stats.nbinom(2, 0.5 / 3.5)
    check_log_rb(assess(fit, model, ref_vals=7), posterior.logpmf(7) - prior.logpmf(7))
    check_log_rb(
        assess(fit, model, {"many": model["lam"] > 15}), posterior.logsf(15) - prior.logsf(15)
    )
