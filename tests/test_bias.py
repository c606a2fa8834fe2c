"""The biases against exact answers, with tolerances from their stated errors."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

from benchmarks.calibration_cases import (
    CASES,
    NORMAL_TABLE,
    binomial_predictive,
    hierarchical_case,
    normal_mean,
    two_binomials,
)
from pymc_relbelief import bias

QUIET = {"random_seed": 3, "progressbar": False}
ROUGH = {"n_sims": 2000, "estimation": False, **QUIET}


def assert_within_error(result, **exact):
    for name, value in exact.items():
        assert abs(result[name] - value) <= 3.5 * result[f"{name}_mcse"], (name, value, result)


def exact_fit(**draws):
    """Wrap exact posterior draws as pm.sample would."""
    posterior = {name: (("chain", "draw"), values.reshape(4, -1)) for name, values in draws.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(posterior)})


@pytest.mark.parametrize(
    "name", [*(f"normal_{n}" for n in NORMAL_TABLE), "two_binomials", "unknown_variance"]
)
def test_defaults_are_within_a_percent_and_a_half(name):
    case = CASES[name]
    result = bias(case.var_name, ref_val=0, delta=case.delta, model=case.build(), **QUIET)
    exact = case.exact()
    assert_within_error(result, **exact)
    assert max(abs(result[key] - value) for key, value in exact.items()) < 0.015
    assert result["coverage"] == 1 - result["estimation_against"]
    assert result["status"] == "ok"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("regression_10", {"n_sims": 1000}),
        ("hierarchy_weak_tau", {"n_sims": 300}),
        ("unknown_variance", {"n_sims": 200, "method": "refit"}),
    ],
)
def test_each_method(name, options):
    case = CASES[name]
    result = bias(case.var_name, ref_val=0, delta=case.delta, model=case.build(), **ROUGH | options)
    assert_within_error(result, **case.exact(estimation=False))
    assert (result["n_refits"] > result["n_sims"] / 2) == ("method" in options)


def test_centred_scale_at_zero():
    case = hierarchical_case(6, 0.5, "tau", 0.7, centred=True)
    options = ROUGH | {"n_sims": 200, "method": "refit"}
    result = bias("tau", ref_val=0, delta=case.delta, model=case.build(), **options)
    assert_within_error(result, **case.exact(estimation=False))


def test_values_far_from_zero():
    with pm.Model():
        pm.Normal("y", pm.Normal("mu", 1e6, 1e-3), 1e-3, observed=np.zeros(20))
        result = bias("mu", ref_val=1e6, delta=5e-4, **ROUGH)
    assert_within_error(result, against=NORMAL_TABLE[20][0], in_favor=NORMAL_TABLE[20][1])


def test_errors_cover():
    model, (against, in_favor, *_) = normal_mean(10), NORMAL_TABLE[10]
    scores = []
    for seed in range(20):
        options = ROUGH | {"n_sims": 400, "random_seed": seed}
        result = bias("mu", ref_val=0, delta=0.5, model=model, **options)
        for name, exact in (("against", against), ("in_favor", in_favor)):
            scores.append(float((result[name] - exact) / result[f"{name}_mcse"]))
    assert 0.55 < np.sqrt(np.mean(np.square(scores))) < 1.35


def test_conditioning_carries_the_jacobian():
    # Given a / b = 1, the common rate is Gamma(4, 2); without the Jacobian it is Gamma(3, 2).
    with pm.Model():
        a, b = pm.Gamma("a", 2, 1), pm.Gamma("b", 2, 1)
        pm.Poisson("y", 2 * a, observed=0)
        result = bias({"ratio": a / b}, ref_val=1, delta=0.5, **ROUGH | {"n_sims": 8000})
    counts = np.arange(200)
    null, marginal = stats.nbinom(4, 1 / 2).pmf(counts), stats.nbinom(2, 1 / 3).pmf(counts)
    assert_within_error(result, against=null[null <= marginal].sum())


def test_quantity_that_is_not_monotone_at_its_bound():
    with normal_mean(20) as model:
        result = bias({"square": model["mu"] ** 2}, ref_val=0, delta=0.25, **ROUGH)
    assert_within_error(result, against=NORMAL_TABLE[20][0], in_favor=NORMAL_TABLE[20][1])


def test_atom_of_a_continuous_quantity():
    with pm.Model():
        effect = pm.Deterministic("effect", pm.Bernoulli("on", 0.5) * pm.Normal("size"))
        pm.Normal("y", effect, 5**-0.5, observed=0.0)
        result = bias("effect", ref_val=0, delta=0.5, **ROUGH)
    assert_within_error(result, against=NORMAL_TABLE[5][0], in_favor=NORMAL_TABLE[5][1])


def test_interval():
    result = bias("mu", ref_val=(0, np.inf), delta=0.2, model=normal_mean(10), **ROUGH)
    # RB exceeds 1 just where the sample mean is positive.
    against = np.arccos(np.sqrt(10 / 11)) / np.pi
    assert_within_error(result, against=against, in_favor=stats.norm.cdf(-0.2 * np.sqrt(10)))


def test_supremum_can_lie_beyond_delta():
    # Far out in the prior, the data that favor the hypothesis centre on 6, not on 3.
    result = bias("mu", ref_val=3, delta=1.2, model=normal_mean(1), **ROUGH)
    assert result["in_favor_at"] > 4.2
    assert result["in_favor"] > 0.99


def test_ties_count_in_both_biases():
    # One trial under a uniform prior gives RB(1/2) = 1, whatever it shows.
    with pm.Model():
        pm.Bernoulli("y", pm.Uniform("p"), observed=0)
        result = bias("p", ref_val=0.5, delta=0.2, **ROUGH)
    assert result["against"] == result["in_favor"] == 1


def test_ties_of_a_discrete_quantity():
    with pm.Model():
        pm.Bernoulli("y", (1 + pm.Bernoulli("high", 0.5)) / 3, observed=np.zeros(4))
        result = bias("high", ref_val=1, n_sims=2000, **QUIET)
    tail = stats.binom.cdf(2, 4, 2 / 3)
    assert_within_error(
        result, against=tail, in_favor=tail, estimation_against=tail, estimation_in_favor=tail
    )


def test_ties_of_an_event():
    with two_binomials((2, 2)) as model:
        result = bias({"order": model["diff"] > 0}, **ROUGH)
    gaps = (np.arange(400) + 0.5) / 400
    given = np.mean([2 * (1 - gap) * binomial_predictive(gap, (2, 2)) for gap in gaps], axis=0)
    assert_within_error(result, against=np.triu(given).sum(), in_favor=np.triu(given).sum())


@pytest.mark.parametrize("seed", range(4))
def test_a_priori_probabilities_are_exact_and_bounded(seed):
    rng = np.random.default_rng(seed)
    (a, b), trials, ref_val = rng.uniform(1, 4, 2), int(rng.integers(5, 30)), rng.uniform(0.2, 0.8)
    seen = rng.binomial(trials, ref_val if seed % 2 else rng.random())
    with pm.Model() as model:
        pm.Binomial("y", trials, pm.Beta("p", a, b), observed=seen)
    idata = exact_fit(p=rng.beta(a + seen, b + trials - seen, 1000))
    result = bias("p", ref_val=ref_val, delta=0.1, model=model, idata=idata, **ROUGH)

    counts, others = np.arange(trials + 1), stats.beta(a, b).ppf((np.arange(4000) + 0.5) / 4000)
    null, marginal = (
        stats.binom.pmf(counts, trials, ref_val),
        stats.betabinom.pmf(counts, trials, a, b),
    )
    ratios, elsewhere = null / marginal, stats.binom.pmf(counts, trials, others[:, None]) / marginal
    exact = {
        "smaller_rb": null[ratios <= ratios[seen]].sum(),
        "larger_rb_elsewhere": null @ (elsewhere >= ratios[seen]).mean(axis=0),
    }
    assert_within_error(result, **exact)
    assert result["log_rb"] == pytest.approx(np.log(ratios[seen]), abs=2e-3)
    for name in exact:
        assert result[name] <= result[f"{name}_bound"] + 3.5 * result[f"{name}_mcse"]


def test_second_mode_is_not_missed():
    # The sign is not identified, so a fit of one mode would halve m(x).
    with pm.Model():
        pm.Normal("y", abs(pm.Normal("mu")), 20**-0.5, observed=0.0)
        result = bias("mu", ref_val=1, delta=0.5, **ROUGH)
    y = np.linspace(-1, 3, 4001)
    null, marginal = stats.norm.pdf(y, 1, 20**-0.5), stats.skewnorm.pdf(y, 20**0.5, 0, 1.05**0.5)
    assert_within_error(result, against=null[null <= marginal].sum() / null.sum())


def test_failed_simulations_are_counted():
    def draw(mu, rng, size):
        values = rng.normal(mu, 1, size)
        return np.where(rng.random(np.shape(values)) < 0.02, np.nan, values)

    def logp(value, mu):
        return pm.logp(pm.Normal.dist(mu), value)

    with pm.Model():
        pm.CustomDist("y", pm.Normal("mu"), logp=logp, random=draw, observed=0.0)
        with pytest.warns(UserWarning, match="could not be simulated"):
            result = bias("mu", ref_val=0, delta=1, **ROUGH)
    assert result["n_failed"] / result["n_sims"] == pytest.approx(0.02, abs=0.008)
    assert_within_error(result, against=stats.chi2.sf(2 * np.log(2), 1))


def test_many_failures_withhold_the_result():
    with pm.Model():
        pm.Poisson("y", pm.math.exp(pm.Normal("a", 0, 100) + pm.Normal("b")), observed=0)
        with pytest.warns(UserWarning, match="withheld"):
            result = bias("b", ref_val=0, delta=1, **ROUGH | {"n_sims": 64})
    assert np.isnan(result["against"])
    assert result["status"] != "ok"


def test_labels_select_an_element_and_the_result_survives_a_file(tmp_path):
    with pm.Model(coords={"arm": ["a/b", "$é[1]"]}):
        pm.Normal("y", pm.Normal("mu", dims="arm"), [1, 5**-0.5], observed=np.zeros(2))
        options = {"ref_val": np.float32(0), "delta": [0.5], **ROUGH}
        result = bias("mu[$é[1]]", **options)
        xr.testing.assert_identical(result, bias("mu", coords={"arm": "$é[1]"}, **options))
    assert_within_error(result, against=NORMAL_TABLE[5][0])
    result.to_netcdf(tmp_path / "bias.nc", engine="h5netcdf")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "bias.nc", engine="h5netcdf"), result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delta": None}, "needs delta"),
        ({"delta": -1}, "positive"),
        ({"delta": 5}, "no value at least"),
        ({"ref_val": 2}, "no weight"),
        ({"ref_val": None}, "ref_val must"),
        ({"n_sims": 2.5}, "n_sims"),
        ({"method": "nuts"}, "method"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"var_name": "rate"}, "one scalar"),
        ({"var_name": "dif"}, "Did you mean"),
        ({"var_name": "y"}, "free variables alone"),
    ],
)
def test_bad_arguments(options, message):
    given = {"var_name": "diff", "ref_val": 0, "delta": 0.3, **ROUGH} | options
    with pytest.raises(ValueError, match=message):
        bias(model=two_binomials(), **given)


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda mu: None, "cannot be simulated: the model has none"),
        (lambda mu: pm.Potential("fit", -(mu**2)), "cannot be simulated: the Potential"),
        (
            lambda mu: pm.CustomDist("y", mu, logp=lambda y, mu: -((y - mu) ** 2), observed=0.0),
            "cannot be simulated: one of y has a density",
        ),
        (
            lambda mu: pm.Normal("y", mu * (x := pm.Data("x", np.ones(4)))[:-1], observed=x[1:]),
            "both observed and a predictor",
        ),
        (lambda mu: pm.Normal("y", mu + pm.Flat("a"), observed=0.0), "improper"),
        (lambda mu: pm.Normal("y", pm.Normal("a"), observed=0.0), "do not depend"),
        (
            lambda mu: pm.Normal("y", mu + pm.Normal("a", shape=400), observed=np.zeros(400)),
            "limited",
        ),
    ],
)
def test_unsuitable_models(add, message):
    with pm.Model() as model:
        add(pm.Normal("mu"))
        potentials = {potential.name: "likelihood" for potential in model.potentials}
        with pytest.raises(ValueError, match=message):
            bias("mu", ref_val=0, delta=1, potentials=potentials, **QUIET)


def test_prior_potential_is_part_of_the_prior():
    with pm.Model():
        mu = pm.Normal("mu", 0, 2**0.5)
        pm.Potential("tighter", -(mu**2) / 4)
        pm.Normal("y", mu, 5**-0.5, observed=0.0)
        result = bias("mu", ref_val=0, delta=0.5, potentials={"tighter": "prior"}, **ROUGH)
    assert_within_error(result, against=NORMAL_TABLE[5][0], in_favor=NORMAL_TABLE[5][1])


def test_bambi():
    bambi, pandas = pytest.importorskip("bambi"), pytest.importorskip("pandas")
    data = pandas.DataFrame({"x": np.resize([-1.0, 1.0], 20), "y": np.linspace(0, 1, 20)})
    normal = bambi.Prior("Normal", mu=0, sigma=1)
    model = bambi.Model("y ~ x", data, priors={"Intercept": normal, "x": normal, "sigma": 1})
    result = bias("x", ref_val=0, delta=0.5, model=model, **ROUGH)
    assert_within_error(result, against=NORMAL_TABLE[20][0], in_favor=NORMAL_TABLE[20][1])
