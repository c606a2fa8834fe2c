import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

from benchmarks import marginal_examples
from pymc_relbelief.api.average import average
from pymc_relbelief.api.compare import compare
from pymc_relbelief.api.inclusion import inclusion
from pymc_relbelief.api.marginal_likelihood import marginal_likelihood
from pymc_relbelief.plots.compare import plot_compare
from tests.model_fits import from_draws, weighed

RNG = np.random.default_rng(3)
X = {name: RNG.normal(size=12) for name in "xz"}
Y = 1 + 0.8 * X["x"] + RNG.normal(size=12)
TERMS = {"none": "", "x": "x", "z": "z", "$x$ <b>+ z": "xz"}


def regression(terms, y=Y):
    """Return a fit with exact draws and predictions, and its exact log marginal likelihood."""
    names, design = ["a", *terms], np.column_stack([np.ones(12), *(X[term] for term in terms)])
    with pm.Model() as model:
        pm.Normal(
            "y", pm.math.dot(design, pm.math.stack([pm.Normal(n) for n in names])), observed=y
        )
    covariance = np.linalg.inv(design.T @ design + np.eye(len(names)))
    draws = np.random.default_rng(0).multivariate_normal(
        covariance @ design.T @ y, covariance, 4000
    )
    idata = weighed(model, from_draws(**dict(zip(names, draws.T, strict=True))), effort=0.1)
    idata["posterior_predictive"] = from_draws(y=draws @ design.T)["posterior"].to_dataset()
    return idata, stats.multivariate_normal.logpdf(y, cov=np.eye(12) + design @ design.T)


@pytest.fixture(scope="module")
def solved():
    return {name: regression(terms) for name, terms in TERMS.items()}


@pytest.fixture
def fits(solved):
    return {name: idata.copy(deep=True) for name, (idata, _) in solved.items()}


@pytest.fixture
def exact(solved):
    return np.array([log for _, log in solved.values()])


def assert_close(table, column, expected):
    assert np.all(np.abs(table[column] - expected) <= 4 * table[f"{column}_mcse"] + 1e-12)


@pytest.mark.parametrize(
    "example", [marginal_examples.poisson_process, marginal_examples.proportions]
)
def test_kass_and_raftery_examples(example):
    cases = example()
    table = compare({name: weighed(model) for name, (model, _) in cases.items()})
    assert_close(table, "log_ml", [cases[name][1] for name in table.index])
    assert table.index[0] == max(cases, key=lambda name: cases[name][1])


def test_probabilities_follow_the_prior_probabilities(fits, exact):
    prior = np.array([0.7, 0.01, 0.2, 0.09])
    table = compare(fits, prior_probs=dict(zip(fits, 100 * prior, strict=True)), reference="z")
    assert table["posterior_prob"].is_monotonic_decreasing
    table, posterior = table.loc[list(fits)], special.softmax(exact + np.log(prior))
    assert_close(table, "posterior_prob", posterior)
    assert_close(table, "log_rb", np.log(posterior / prior))
    assert_close(table, "log_bf", exact - exact[2])


def test_pairs_state_their_direction(fits, exact):
    table = compare(fits, pairwise=True)
    assert_close(table.loc[[("none", "x")]], "log_bf", exact[0] - exact[1])
    assert table.loc[("none", "x"), "evidence"] == table.loc[("x", "none"), "evidence"]
    assert table.loc[("none", "x"), "evidence"].endswith("for x")


@pytest.mark.parametrize(
    ("factor", "words"),
    [
        (1, "no direction"),
        (2, "bare mention for b"),
        (19, "positive for b"),
        (1 / 21, "strong for a"),
        (1e300, "very strong for b"),
    ],
)
def test_wording(fits, factor, words):
    group = fits["x"]["marginal_likelihood"].to_dataset()
    other = group.assign(log_ml=group["log_ml"] + np.log(factor))
    assert compare({"a": group, "b": other}, reference="a").loc["b", "evidence"] == words


def test_inclusion(fits, exact):
    table = inclusion(fits, prior_probs=[1, 2, 3, 4])
    weights = np.exp(exact) * [1, 2, 3, 4]
    odds = [weights[[1, 3]].sum() / weights[[0, 2]].sum(), weights[2:].sum() / weights[:2].sum()]
    assert_close(table.loc[["x", "z"]], "log_bf", np.log(odds) - np.log([6 / 4, 7 / 3]))
    del fits["z"]
    assert_close(inclusion(fits, matched=True).loc[["x"]], "log_bf", exact[1] - exact[0])


@pytest.mark.parametrize(("y", "cause"), [(Y + 1, "values differ"), (Y[::-1], "another order")])
def test_different_data_are_refused(fits, y, cause):
    pair = {"a": fits["x"], "b": regression("x", y)[0]}
    for function in (compare, average, inclusion):
        with pytest.raises(ValueError, match=cause):
            function(pair)
    assert len(compare(pair, check_data=False)) == 2


def test_data_may_be_renamed_and_split(fits):
    with pm.Model():
        pm.Normal("early", observed=Y[:5])
        pm.Normal("late", observed=Y[5:].astype("float32"))
        fits["fixed"] = marginal_likelihood()
    assert compare(fits).loc["fixed", "log_ml"] == pytest.approx(stats.norm.logpdf(Y).sum())
    mixed = average(fits, "a", absent={"a": 0}, prior_probs=[1, 1, 1, 1, 1e12])
    assert float((mixed["posterior"]["a"] == 0).mean()) > 0.99


def test_a_withheld_model_withholds_the_probabilities(fits):
    group = fits["z"]["marginal_likelihood"].to_dataset()
    fits["z"] = group.assign(log_ml=np.nan, log_ml_mcse=np.nan).assign_coords(status="overlap")
    table = compare(fits)
    assert table["posterior_prob"].isna().all()
    assert table["log_bf"].notna().tolist() == [True, True, True, False]
    assert "Take more draws" in " ".join(repr(table).split())
    plot_compare(table, backend="none")
    with pytest.raises(ValueError, match="overlap"):
        average(fits)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior_probs": [1, 1]}, "one number for each"),
        ({"prior_probs": [1, 1, 1, -1]}, "positive"),
        ({"prior_probs": {"x": 1}}, "must name"),
        ({"reference": "nome"}, "Did you mean 'none'"),
    ],
)
def test_bad_options(fits, options, message):
    with pytest.raises(ValueError, match=message):
        compare(fits, **options)


def test_missing_marginal_likelihood(fits):
    del fits["z"]["marginal_likelihood"]
    with pytest.raises(ValueError, match="'z' has no marginal likelihood"):
        compare(fits)


@pytest.mark.parametrize("engine", ["h5netcdf", "zarr"])
def test_reloaded_fits_compare_alike(fits, tmp_path, engine):
    reloaded = {}
    for index, (name, idata) in enumerate(fits.items()):
        path = tmp_path / str(index)
        idata.to_zarr(path) if engine == "zarr" else idata.to_netcdf(path, engine=engine)
        reloaded[name] = xr.open_datatree(path, engine=engine)
    assert compare(reloaded).equals(compare(fits))
    assert inclusion(reloaded).equals(inclusion(fits))


def test_average_mixes_parameters_and_predictions_together(fits, exact):
    mixed = average(fits, absent={"x": 0, "z": 0}, random_seed=0)
    posterior, weights = mixed["posterior"].to_dataset(), special.softmax(exact)
    assert float((posterior["z"] == 0).mean()) == pytest.approx(weights[:2].sum(), abs=0.002)
    means = [float(fit["posterior"]["a"].mean()) for fit in fits.values()]
    assert float(posterior["a"].mean()) == pytest.approx(weights @ means, abs=4 * 0.3 / 4000**0.5)
    line = posterior["a"] + posterior["x"] * X["x"][0] + posterior["z"] * X["z"][0]
    np.testing.assert_allclose(mixed["posterior_predictive"]["y"][..., 0], line)
    assert az.summary(posterior).notna().all(axis=None)


def test_average_never_invents_a_value(fits):
    assert list(average(fits)["posterior"].data_vars) == ["a"]
    with pytest.raises(ValueError, match="'none' lacks x"):
        average(fits, ["a", "x"])


def test_average_with_a_weight_of_nearly_zero(fits):
    mixed = average(fits, absent={"x": 0}, prior_probs=[1e-300, 1, 1e-300, 1e-300])
    np.testing.assert_array_equal(mixed["posterior"]["x"], fits["x"]["posterior"]["x"])


def test_average_aligns_labels(fits):
    pair = {name: fits[name] for name in ("x", "z")}
    for idata, values in zip(pair.values(), ({"u": 1, "v": 2}, {"w": 3, "u": 1}), strict=True):
        beta = xr.DataArray(list(values.values()), {"term": list(values)})
        posterior = idata["posterior"].to_dataset()
        idata["posterior"] = posterior.assign(beta=beta + 0 * posterior["a"])
    mixed = average(pair, "beta", absent={"beta": -1}, prior_probs=[1, 100], random_seed=0)
    rows = mixed["posterior"]["beta"].sel(term=["u", "v", "w"]).values.reshape(-1, 3)
    assert np.unique(rows, axis=0).tolist() == [[1, -1, 3], [1, 2, -1]]


def test_names_stay_text(fits):
    table = compare(fits)
    assert "<b>" not in table._repr_html_()
    figure = plot_compare(table, backend="matplotlib").viz["figure"].item()
    labels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    assert labels == [name.replace("$", r"\$") for name in table.index]
    points = figure.axes[1].collections[-1].get_offsets()
    np.testing.assert_allclose(points[:, 0], table["posterior_prob"])
    plt.close(figure)


@pytest.mark.parametrize("backend", ["plotly", "bokeh"])
def test_other_backends(fits, backend):
    assert "bf" in plot_compare(inclusion(fits), backend=backend).viz.children
