"""Models that are easy to misread: extreme priors, joint factors, indices, and users' own code."""

import logging

import arviz
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.tensor.random.op import RandomVariable
from scipy import integrate, stats
from scipy.stats import norm

import pymc_relbelief as rb
from pymc_relbelief.adapter import kernels, program
from pymc_relbelief.adapter.experiment import Design
from pymc_relbelief.adapter.prior import draw_prior
from pymc_relbelief.adapter.program import compiling
from pymc_relbelief.adapter.quantities import QuantityFunction
from pymc_relbelief.adapter.simulation import lacks_sampler
from pymc_relbelief.adapter.space import Space
from pymc_relbelief.adapter.view import view_model
from pymc_relbelief.core.balance import in_balance
from pymc_relbelief.core.laws import Density, Draws
from tests.fitting import assess, check, check_log_rb, container, exact_fit, normal_means, on_grid

Y = np.random.default_rng(0).normal(0.5, 1, 12)
LOOP = {"compile_kwargs": {"mode": "FAST_COMPILE"}}


def log_ratio(posterior, prior, low, high):
    return np.log(np.diff(posterior.sf([high, low])) / np.diff(prior.sf([high, low])))[0]


def log_ml(idata, model):
    return rb.marginal_likelihood(idata, model=model, random_seed=0, extend_inferencedata=False)


@pytest.mark.parametrize("shape", [0.01, 0.001])
def test_prior_draws_that_overflow_are_mass(shape):
    with pm.Model() as model:
        pm.Normal("y", 0, pm.InverseGamma("v", shape, shape) ** 0.5, observed=Y)
    prior = stats.invgamma(shape, scale=shape)
    posterior = stats.invgamma(6 + shape, scale=shape + Y @ Y / 2)
    for interval in (1, 2), (1, np.inf):
        row = assess(exact_fit(v=posterior), model, "v", ref_vals=interval)
        check_log_rb(row, log_ratio(posterior, prior, *interval))


def test_prior_draws_that_underflow_are_mass():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 0.001, 0.001), observed=[3, 5])
    prior, posterior = stats.gamma(0.001, scale=1000), stats.gamma(8.001, scale=1 / 2.001)
    idata = exact_fit(rate=posterior)
    check_log_rb(assess(idata, model, "rate", ref_vals=(2, 4)), log_ratio(posterior, prior, 2, 4))
    check_log_rb(assess(idata, model, "rate", ref_vals=3), posterior.logpdf(3) - prior.logpdf(3))


@pytest.mark.parametrize("successes", [4, 10])
def test_draws_that_round_onto_a_bound_are_mass(successes):
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("p", 0.01, 0.01), observed=successes)
    prior, posterior = stats.beta(0.01, 0.01), stats.beta(successes + 0.01, 10.01 - successes)
    row = assess(exact_fit(p=posterior), model, "p", ref_vals=0.9)
    check(row, "log_rb", posterior.logpdf(0.9) - prior.logpdf(0.9), 0.1)
    # With no failure, most of the posterior rounds to 1, where no curve can be drawn.
    assert row["status"] == ("ok" if successes < 10 else "unresolved")


def test_a_scale_whose_precision_underflows():
    with pm.Model() as model:
        tau = pm.Gamma("tau", 0.001, 0.001)
        pm.Normal("y", 0.5, tau=tau, observed=Y)
    prior = stats.gamma(0.001, scale=1000)
    posterior = stats.gamma(6.001, scale=1 / (0.001 + np.sum((Y - 0.5) ** 2) / 2))
    row = assess(exact_fit(tau=posterior), model, {"sd": tau**-0.5}, ref_vals=(0, 1))
    check_log_rb(row, posterior.logsf(1) - prior.logsf(1))


@pytest.mark.filterwarnings("error:The two definitions")
@pytest.mark.parametrize("seed", [0, 1])
def test_a_uniform_prior_passes_its_test_whatever_the_seed(seed):
    with pm.Model() as model:
        pm.Uniform("p")
    prior = draw_prior(view_model(model), ["p"], 4000, np.random.default_rng(seed), True)
    assert not prior.draws.chains


@pytest.mark.filterwarnings("error:The two definitions")
def test_a_sparse_simplex_is_not_blamed_on_its_sampler():
    with pm.Model() as model:
        pm.Multinomial("y", 12, pm.Dirichlet("p", np.full(3, 0.03)), observed=[3, 4, 5])
    idata = exact_fit(p=lambda rng, count: rng.dirichlet([3.03, 4.03, 5.03], count))
    exact = stats.beta.logpdf(0.3, 3.03, 9.06) - stats.beta.logpdf(0.3, 0.03, 0.06)
    check_log_rb(assess(idata, model, {"first": model.p[0]}, ref_vals=0.3), exact, 0.1)


def test_a_prior_too_wide_to_compute_with_is_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", tau=pm.Gamma("tau", 0.001, 0.001)), 0.01, observed=1)
    idata = exact_fit(b=norm(1, 0.01), tau=stats.gamma(0.501, scale=1 / 0.501))
    with pytest.raises(ValueError, match="of the prior draws of b overflow"):
        assess(idata, model, "b", ref_vals=1)


@pytest.mark.filterwarnings("ignore:Data in y contains missing")
def test_an_imputed_value_shares_its_factor_with_the_data():
    cov = np.array([[1, 0.8], [0.8, 1]])
    with pm.Model() as model:
        pm.MvNormal("y", np.zeros(2), cov, observed=np.array([1.5, np.nan]))
    posterior = norm([1.2], 0.6)
    row = assess(exact_fit(y_unobserved=posterior), model, "y_unobserved", ref_vals=(1, 3))
    check_log_rb(row, log_ratio(norm(1.2, 0.6), norm, 1, 3))


def test_a_marginalised_variable_joins_the_factors_of_its_children():
    extras = pytest.importorskip("pymc_extras")
    with pm.Model() as whole:
        z = pm.Bernoulli("z", 0.5)
        pm.Normal("y", pm.Normal("b", z, 1) + z, 1, observed=Y)
    model, grid = extras.marginalize(whole, ["z"]), np.linspace(-4, 4, 8001)
    joint = sum(norm.pdf(grid, z) * norm.pdf(Y[:, None], grid + z).prod(0) for z in (0, 1)) / 2
    idata, total = exact_fit(b=on_grid(grid, joint)), np.trapezoid(joint, grid)
    check(log_ml(idata, model), "log_ml", np.log(total))
    exact = np.log(joint[4500] / total / norm.pdf(0.5, [0, 1]).mean())
    check_log_rb(assess(idata, model, "b", ref_vals=0.5), exact)
    with pytest.raises(ValueError, match="shares a marginalised parent"):
        assess(idata, model, {"new": model["y"][0]}, ref_vals=0.5)


def test_a_marginalised_model_predicts_at_new_data():
    extras = pytest.importorskip("pymc_extras")
    with pm.Model() as whole:
        z, x = pm.Bernoulli("z", 0.5), pm.Data("x", [1.0])
        pm.Normal("y", pm.Normal("b", z, 1) + z, 1, observed=Y)
        pm.Normal("w", pm.Normal("c") * x, 1, observed=[2.0], shape=x.shape)
    model, grid = extras.marginalize(whole, ["z"]), np.linspace(-4, 4, 8001)
    joint = sum(norm.pdf(grid, z) * norm.pdf(Y[:, None], grid + z).prod(0) for z in (0, 1))
    idata = exact_fit(b=on_grid(grid, joint), c=norm(1, 0.5**0.5))
    idata["constant_data"] = xr.Dataset({"x": ("row", [1.0])})
    pm.set_data({"x": [2.0]}, model=model)
    row = assess(idata, model, {"new": model["w"][0]}, ref_vals=(1, 3))
    check_log_rb(row, log_ratio(norm(2, 3**0.5), norm(0, 5**0.5), 1, 3))


@pytest.mark.parametrize("wrong", ["density", "quantity"])
def test_a_batch_that_is_wrong_only_near_the_hypothesis_gives_way_to_the_loop(monkeypatch, wrong):
    sound = program.kernel_for

    def faulty(node):
        kernel = sound(node)
        return (lambda x: kernel(x) + 0.05 * (abs(x - 0.2) < 0.3)) if node.op == pt.sinh else kernel

    monkeypatch.setattr(program, "kernel_for", faulty)
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Normal("y", pt.arcsinh(pt.sinh(x) + 1e-12) if wrong == "density" else x, 0.2, observed=2)
    after = norm(2 / 1.04, 0.2 / 1.04**0.5)
    row = assess(
        exact_fit(x=lambda rng, count: after.rvs(count, rng)),
        model,
        {"q": pt.sinh(x) if wrong == "quantity" else x},
        ref_vals=np.sinh(0.2) if wrong == "quantity" else 0.2,
        compile_kwargs={"mode": "FAST_COMPILE"},
    )
    check_log_rb(row, after.logpdf(0.2) - norm.logpdf(0.2))


def test_truncated_counts_are_drawn_afresh():
    y, grid = np.array([3, 1, 2]), np.linspace(-3, 4, 30000)
    with pm.Model() as model:
        rate = pt.exp(pm.Normal("b", 0.7, 0.5))
        new = pm.Truncated("y", pm.Poisson.dist(rate), lower=1, observed=y)
    masses = stats.poisson.pmf(y[:, None], np.exp(grid)) / -np.expm1(-np.exp(grid))
    before = norm.pdf(grid, 0.7, 0.5)
    after = before * masses.prod(axis=0)
    exact = np.log(np.average(masses[2], weights=after) / np.average(masses[2], weights=before))
    row = assess(exact_fit(b=on_grid(grid, after)), model, {"new": new[0]}, ref_vals=2)
    check_log_rb(row, exact, 0.04)


def normal_logp(value, mean):
    return pm.logp(pm.Normal.dist(mean, 1), value)


def test_a_users_sampler_need_not_broadcast():
    with pm.Model() as model:
        mean = pm.Normal("m", 0, 0.5)
        x = pm.CustomDist(
            "x", mean, logp=normal_logp, random=lambda m, rng, size: m.sum() + rng.normal(size=size)
        )
        pm.Normal("y", x, 1, observed=Y)
    posterior, rng = norm(Y.sum() / 12.8, 12.8**-0.5), np.random.default_rng(0)
    draws = posterior.rvs((4, 1000), random_state=rng)
    idata = container(posterior={"x": draws, "m": rng.normal(draws / 5, 0.2**0.5)})
    row = assess(idata, model, "x", ref_vals=0)
    check_log_rb(row, posterior.logpdf(0) - norm.logpdf(0, 0, 1.25**0.5))
    assert row["note"] == ""


def wider(mean, rng, size):
    return rng.normal(mean, 1.3, size)


def test_the_density_overrules_a_sampler_that_disagrees_with_it():
    with pm.Model() as model:
        x = pm.CustomDist("x", 0.0, logp=normal_logp, random=wider)
        pm.Normal("y", x + pm.Normal("z"), 1, observed=0.0)
    cov = np.array([[2, -1], [-1, 2]]) / 3
    x, z = np.random.default_rng(0).multivariate_normal([0, 0], cov, (4, 1000)).transpose(2, 0, 1)
    with pytest.warns(UserWarning, match="two definitions of x differ"):
        row = assess(
            container(posterior={"x": x, "z": z}), model, {"q": model.x + model.z}, ref_vals=0
        )
    check_log_rb(row, np.log(3) / 2)


def test_data_whose_sampler_disagrees_with_the_likelihood_are_refused():
    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("m"), logp=normal_logp, random=wider, observed=Y)
    with pytest.raises(ValueError, match="draws of y do not follow the logp"):
        rb.bias("m", ref_val=0, model=model, progressbar=False)


def test_a_likelihood_need_not_wall_its_support():
    with pm.Model() as model:
        pm.CustomDist(
            "y",
            pm.LogNormal("rate"),
            logp=lambda value, rate: pt.log(rate) - rate * value,
            random=lambda rate, rng, size: rng.exponential(1 / rate, size),
            observed=np.ones(5),
        )
    assert Design(view_model(model), None).experiment().width == 5


@pytest.mark.parametrize("fault", ["none", "scale", "place", "shape", "dependence"])
def test_the_balance_of_moves_finds_wrong_draws_and_only_those(fault):
    density = Density(lambda x: -np.sum(x**2, axis=1) / 2, None, np.ones(3, bool), 1.0)
    passed = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = rng.normal(0.3 * (fault == "place"), 1 + 0.15 * (fault == "scale"), (4000, 3))
        if fault == "shape":
            x = rng.laplace(0, 0.5**0.5, x.shape)
        if fault == "dependence":
            x = (x + rng.normal(size=(4000, 1))) / 2**0.5
        passed.append(in_balance(density, x, slice(0, 3), rng))
    assert passed == [fault == "none"] * 20


def test_a_narrower_transform_of_the_same_class_cuts_the_prior():
    with pm.Model() as model:
        narrow = pm.distributions.transforms.Interval(0, 2)
        pm.Normal("y", pm.Uniform("m", 0, 10, initval=1.0, default_transform=narrow), 1, observed=Y)
    posterior = stats.truncnorm(*((np.array([0, 2]) - Y.mean()) * 12**0.5), Y.mean(), 12**-0.5)
    exact = np.log(integrate.quad(lambda m: norm.pdf(Y, m).prod() / 2, 0, 2, epsabs=0)[0])
    check(log_ml(exact_fit(m=posterior), model), "log_ml", exact)


@pytest.mark.parametrize(
    "total",
    [
        lambda k, a: pt.full((k,), a).cumsum()[-1],
        lambda k, a: (a * pt.ones(3))[:k].sum(),
        lambda k, a: (a + 0 * pt.arange(k)).sum(),
        lambda k, a: (a * pt.ones(3))[pt.arange(3) < k].sum(),
    ],
    ids=["full", "slice", "range", "mask"],
)
def test_a_shape_may_depend_on_a_parameter(total):
    with pm.Model() as model:
        k, a = pm.DiscreteUniform("k", 1, 2), pm.Normal("a")
    values = {"k": np.array([2, 1, 1, 2]), "a": np.array([0.1, 0.2, 0.3, 0.4])}
    view, space = view_model(model), Space.of(values)
    with compiling({"mode": "FAST_COMPILE"}):
        function = QuantityFunction(view, total(k, a))
        law = function.law(space, view.density(space), Draws(space.pack(values)), [0])
    assert law.values[:, 0] == pytest.approx(values["k"] * values["a"])


def test_an_integer_may_choose_a_priors_scale():
    sd = np.array([0.1, 1.0])
    with pm.Model() as model:
        b = pm.Normal("b", 0, pt.constant(sd)[pm.Bernoulli("z", 0.5)])
        pm.Normal("y", b, 0.3, observed=0.5)
    masses, rng = norm.pdf(0.5, 0, np.hypot(sd, 0.3)), np.random.default_rng(0)
    z = rng.choice(2, (4, 1000), p=masses / masses.sum())
    shrink = sd[z] ** 2 / (sd[z] ** 2 + 0.09)
    idata = container(posterior={"z": z, "b": rng.normal(0.5 * shrink, 0.3 * shrink**0.5)})
    exact = np.log(norm.pdf(0.5, 0, 0.3) / masses.mean())
    check_log_rb(assess(idata, model, "b", ref_vals=0), exact)


def test_an_index_is_never_probed_outside_its_support():
    means = np.linspace(0, 1, 11)
    with pm.Model() as model:
        mean = pt.constant(means)[pm.DiscreteUniform("year", 1900, 1910) - 1900]
        pm.Normal("y", mean, 1, observed=Y)
    like = norm.pdf(Y, means[:, None]).prod(1)
    idata = exact_fit(year=lambda rng, n: 1900 + rng.choice(11, n, p=like / like.sum()))
    check_log_rb(assess(idata, model, "year", ref_vals=1905), np.log(like[5] / like.mean()))
    row = assess(idata, model, {"mean": mean}, ref_vals=(0.45, 0.55))
    check_log_rb(row, np.log(like[5] / like.mean()), 0.06)


def test_an_index_that_the_prior_lets_overrun_is_named():
    with pm.Model() as model:
        count = pm.Poisson("count", 1.0)
        pm.Normal("y", count, 0.1, observed=0.5)
    idata = exact_fit(count=stats.bernoulli(0.5))
    with pytest.raises(ValueError, match=r"index is out of range .* prior of count"):
        assess(idata, model, {"q": pt.constant([0.0, 0.5, 0.7])[count]}, ref_vals=0.5, **LOOP)


def test_a_wrong_kernel_is_caught_and_replaced_by_the_loop(monkeypatch, caplog):
    monkeypatch.setitem(kernels.ELEMENTWISE, "Tanh", lambda x: np.tanh(1.01 * x))
    with pm.Model() as model:
        t = pm.Normal("t")
        pm.Normal("y", t, 1, observed=1.0)
    posterior = norm(0.5, 0.5**0.5)
    with caplog.at_level(logging.INFO, "pymc_relbelief"):
        row = assess(exact_fit(t=posterior), model, {"q": pt.tanh(t)}, ref_vals=np.tanh(2), **LOOP)
    check_log_rb(row, posterior.logpdf(2) - norm.logpdf(2))
    assert "disagrees with its single points" in caplog.text


class Faulty(Op):
    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        raise KeyError("their own")


def test_an_exception_of_the_users_own_function_reaches_them():
    with pm.Model() as model:
        t = pm.Normal("t")
        pm.Normal("y", t, 1, observed=1.0)
    with pytest.raises(KeyError, match="their own"):
        assess(exact_fit(t=norm(0.5, 0.5**0.5)), model, {"q": Faulty()(t)}, ref_vals=0, **LOOP)


@pytest.mark.parametrize("kind", ["minibatch", "simulator"])
def test_a_random_density_is_refused(kind):
    with pm.Model() as model:
        mean = pm.Normal("m")
        if kind == "minibatch":
            pm.Normal("y", mean, observed=pm.Minibatch(Y, batch_size=4), total_size=12)
        else:
            pm.Simulator("y", lambda rng, mean, size: rng.normal(mean, 1, size), mean, observed=Y)
    with pytest.raises(ValueError, match="density of y is itself random"):
        assess(exact_fit(m=norm(0.5, 0.3)), model, "m", ref_vals=0)


def test_a_scaled_likelihood_has_no_marginal_likelihood():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m"), observed=Y[:6], total_size=12)
    with pytest.raises(ValueError, match="y is scaled by total_size"):
        log_ml(exact_fit(m=norm(2 * Y[:6].sum() / 13, 13**-0.5)), model)


def test_arvizs_own_setting_chooses_the_regions():
    _, fit, _ = normal_means(0.5, 1)
    with arviz.rc_context({"stats.ci_prob": 0.8}):
        assert assess(*fit, "t")["ci_prob"].values.tolist() == [0.8]


def test_the_private_names_of_pymc_and_pytensor_do_what_they_are_used_for():
    """They have no public counterparts. A release that changes one fails here, by name."""
    from pymc.distributions.distribution import _support_point
    from pymc.distributions.transforms import _default_transform
    from pymc.logprob.abstract import _logcdf, _logprob
    from pytensor.graph.replace import _vectorize_node

    scale, unwritten = pm.HalfNormal.dist(), pm.CustomDist.dist(0.0, logp=normal_logp)
    assert _default_transform(scale.owner.op, scale).name == "log"
    assert all(
        type(scale.owner.op) in each.registry for each in (_logprob, _logcdf, _support_point)
    )
    assert RandomVariable in _vectorize_node.registry
    assert lacks_sampler(unwritten) and not lacks_sampler(scale)
