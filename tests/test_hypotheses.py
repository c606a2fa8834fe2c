"""Each kind of quantity and hypothesis, against closed forms."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, special, stats

import pymc_relbelief as rb
from tests.fitting import assess, check, check_log_rb, container, exact_fit


def normal_means(observed, se=0.3):
    """Independent means with standard normal priors. `lam` is the sum of the first two."""
    observed = np.asarray(observed, float)
    with pm.Model() as model:
        mu = pm.Normal("mu", shape=len(observed))
        pm.Deterministic("lam", mu[0] + mu[1])
        pm.Normal("y", mu, se, observed=observed)
    means, sd = observed / (1 + se**2), se / np.hypot(1, se)
    laws = stats.norm(means[:2].sum(), sd * 2**0.5), stats.norm(0, 2**0.5)
    return exact_fit(mu=stats.norm(means, sd)), model, *laws


def log_mass(law, low, high):
    if low > law.mean():
        return law.logsf(low) + np.log1p(-np.exp(law.logsf(high) - law.logsf(low)))
    return law.logcdf(high) + np.log1p(-np.exp(law.logcdf(low) - law.logcdf(high)))


@pytest.mark.parametrize(
    "interval", [(-0.2, 0.3), (0, np.inf), (-np.inf, 1.5), (6, np.inf), (-9, -8.5), (-7, np.inf)]
)
def test_intervals_near_and_far(interval):
    idata, model, posterior, prior = normal_means([0.5, 0.2])
    row = assess(idata, model, ref_vals=interval)
    low, high = interval
    inside = [log_mass(law, low, high) for law in (posterior, prior)]
    outside = [np.logaddexp(law.logcdf(low), law.logsf(high)) for law in (posterior, prior)]
    check_log_rb(row, inside[0] - inside[1])
    check(row, "log_bf", inside[0] - outside[0] - inside[1] + outside[1])
    check(row, "log_posterior_prob", inside[0])
    check(row, "log_prior_prob", inside[1])
    assert row["strength"] <= max(row["rb"], 0) * (1 + 1e-9)


@pytest.mark.parametrize("ref_val", [0.0, 5.0])
def test_delta_discretises_the_analysis(ref_val):
    idata, model, posterior, prior = normal_means([0.5, 0.2])
    row = assess(idata, model, ref_vals=ref_val, delta=0.125)
    centres = ref_val + 0.25 * np.arange(-40, 41)
    after, before = (
        np.array([log_mass(law, c - 0.125, c + 0.125) for c in centres])
        for law in (posterior, prior)
    )
    log_rb = after - before
    check_log_rb(row, log_rb[40])
    check(row, "strength", np.exp(after[log_rb <= log_rb[40]]).sum())
    check(row, "plausible_prob", np.exp(after[log_rb > 0]).sum())
    assert row["lrse"] == centres[np.argmax(log_rb)]
    plausible = centres[log_rb > 0][[0, -1]] + [-0.125, 0.125]
    np.testing.assert_allclose(row["plausible_region"], [plausible])


@pytest.mark.parametrize("observed", [[0.1, 0.3, 0.4], [3.0, 0.0, -3.0]])
def test_order_hypothesis_whether_or_not_a_draw_obeys_it(observed):
    idata, model, *_ = normal_means(observed)
    mu = model["mu"]
    laws = [stats.norm(y / 1.09, 0.3 / 1.09**0.5) for y in observed]
    x = np.linspace(-6, 6, 20001)
    logs = laws[0].logcdf(x) + laws[1].logpdf(x) + laws[2].logsf(x)
    exact = special.logsumexp(logs) + np.log(x[1] - x[0]) + np.log(6)
    events = {"and": (mu[0] < mu[1]) & (mu[1] < mu[2]), "all": (mu[:-1] < mu[1:]).all()}
    rows = assess(idata, model, events)
    check_log_rb(rows, exact, 0.05)
    check(rows, "log_prior_prob", -np.log(6))


def test_event_that_no_prior_draw_obeys():
    observed = np.linspace(-2, 2, 10)
    idata, model, *_ = normal_means(observed, se=0.02)
    mu = model["mu"]
    row = assess(idata, model, {"rising": (mu[:-1] < mu[1:]).all()})
    check(row, "log_rb", special.gammaln(11), 0.1)


def test_change_point_is_summed_over_exactly():
    counts = np.random.default_rng(0).poisson(np.repeat([4, 2], 15))
    with pm.Model() as model:
        lam = pm.DiscreteUniform("lam", 1, 29)
        rate = pm.Gamma("rate", 2, 1, shape=2)
        pm.Poisson("y", pm.math.where(np.arange(30) < lam, rate[0], rate[1]), observed=counts)
    places, early = np.arange(1, 30), np.cumsum(counts)[:-1]
    shapes = 2 + np.column_stack([early, counts.sum() - early])
    rates = 1 + np.column_stack([places, 30 - places])
    mass = special.softmax((special.gammaln(shapes) - shapes * np.log(rates)).sum(axis=1))
    rng = np.random.default_rng(1)
    index = rng.choice(29, (4, 1000), p=mass)
    idata = container(
        posterior={"lam": places[index], "rate": rng.gamma(shapes[index]) / rates[index]}
    )
    row = assess(idata, model, ref_vals=10)
    check_log_rb(row, np.log(29 * mass[9]))
    check(row, "strength", mass[mass <= mass[9]].sum())
    assert row["lrse"] == places[mass.argmax()]
    pieces = row["plausible_region"].values[: int(row["plausible_pieces"])].astype(int)
    assert [k for a, b in pieces for k in range(a, b + 1)] == list(places[29 * mass > 1])
    with pytest.raises(ValueError, match="outside its support"):
        assess(idata, model, ref_vals=45)


@pytest.mark.parametrize("y", [0.5, 3.0])
def test_spike_and_slab(y):
    with pm.Model() as model:
        lam = pm.Deterministic("lam", pm.Bernoulli("on", 0.4) * pm.Normal("slab"))
        pm.Normal("y", lam, 0.3, observed=y)
    spike, wide = stats.norm.logpdf(y, 0, [0.3, 1.09**0.5])
    total = np.logaddexp(np.log(0.6) + spike, np.log(0.4) + wide)
    rng = np.random.default_rng(0)
    on = rng.random((4, 1000)) < 0.4 * np.exp(wide - total)
    slab = np.where(on, rng.normal(y / 1.09, 0.3 / 1.09**0.5, on.shape), rng.normal(size=on.shape))
    idata = container(posterior={"on": on.astype(int), "slab": slab})
    row = assess(idata, model, ref_vals=0)
    check_log_rb(row, spike - total, 0.05)
    check(row, "log_bf", spike - wide, 0.05)
    check(row, "lrse", y)
    check_log_rb(assess(idata, model, ref_vals=0.8), stats.norm.logpdf(y, 0.8, 0.3) - total, 0.05)


def test_estimate_outside_the_posterior_under_prior_data_conflict():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("lam"), 1, observed=10.0)
    row = assess(exact_fit(lam=stats.norm(5, 0.5**0.5)), model)
    check(row, "lrse", 10.0)
    half_width = np.sqrt(50 + np.log(2))
    np.testing.assert_allclose(
        row["plausible_region"], [[10 - half_width, 10 + half_width]], atol=0.01
    )


def test_estimate_on_the_edge_and_a_bound_that_the_data_rule_out():
    with pm.Model() as model:
        pm.Binomial("y", 8, pm.Beta("lam", 2, 2), observed=8)
    idata = exact_fit(lam=stats.beta(10, 2))
    row = assess(idata, model)
    assert (row["lrse"], row["lrse_status"]) == (1, "edge")
    check(row, "log_rb_max", special.betaln(2, 2) - special.betaln(10, 2))
    assert row["plausible_region"][0, 1] == 1
    row = assess(idata, model, ref_vals=0)
    assert (row["rb"], row["strength"], row["status"]) == (0, 0, "ok")


@pytest.mark.filterwarnings("error:The draws do not follow")
def test_estimate_at_a_wall_of_the_likelihood():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Pareto("lam", 2, 1), observed=[1.2, 2.0, 0.7, 1.5])
    row = assess(exact_fit(lam=stats.pareto(6, scale=2)), model, ref_vals=2.5)
    check_log_rb(row, stats.pareto.logpdf(2.5, 6, scale=2) - stats.pareto.logpdf(2.5, 2))
    check(row, "strength", stats.pareto.sf(2.5, 6, scale=2))
    assert abs(row["lrse"] - 2) < 0.01


def test_kink_of_the_prior_at_the_reference_value():
    with pm.Model() as model:
        pm.Normal("y", pm.Laplace("lam", 0, 1), 0.3, observed=0.4)
    x = np.linspace(-4, 4, 80001)
    mass = stats.norm.pdf(0.4, x, 0.3) * stats.laplace.pdf(x)
    idata = exact_fit(lam=lambda rng, n: rng.choice(x, n, p=mass / mass.sum()))
    exact = stats.norm.logpdf(0.4, 0, 0.3) - np.log(integrate.trapezoid(mass, x))
    check_log_rb(assess(idata, model, ref_vals=0), exact, 0.002)


def test_regions_in_two_pieces():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("lam") ** 2, 0.3, observed=1.5)
    x = np.linspace(-4, 4, 40001)
    likelihood = stats.norm.pdf(1.5, x**2, 0.3)
    mass = likelihood * stats.norm.pdf(x)
    row = assess(exact_fit(lam=lambda rng, n: rng.choice(x, n, p=mass / mass.sum())), model)
    inside = x[(likelihood > integrate.trapezoid(mass, x)) & (x > 0)][[0, -1]]
    np.testing.assert_allclose(row["plausible_region"], [-inside[::-1], inside], atol=0.002)


def test_quantities_that_the_data_do_not_inform():
    with pm.Model() as model:
        a = pm.Normal("a", shape=2)
        pm.Normal("y", a.sum(), 1, observed=1.0)
        free = pm.Gamma("free", 2, 1)
    cov = np.linalg.inv(np.eye(2) + 1)
    idata = exact_fit(
        a=lambda rng, n: rng.multivariate_normal(cov.sum(1), cov, n), free=stats.gamma(2)
    )
    rows = assess(idata, model, {"unidentified": a[0] - a[1], "unused": free}, ref_vals=1)
    assert list(rows["status"].values) == ["uninformed"] * 2
    assert np.isnan(rows["lrse"]).all()
    check(rows, "log_rb", 0)


def test_infinite_density_at_an_interior_point_is_withheld_and_delta_cures_it():
    idata, model, *_ = normal_means([0.9, 0.6])
    product = {"product": model["mu"][0] * model["mu"][1]}
    row = assess(idata, model, product, ref_vals=0)
    assert row["status"] == "singular"
    assert np.isnan(row["log_rb"])

    def mass(a, b):
        x = np.linspace(-7, 7, 200_000)
        return integrate.trapezoid(a.pdf(x) * (b.cdf(0.05 / abs(x)) - b.cdf(-0.05 / abs(x))), x)

    posterior = mass(*(stats.norm(y / 1.09, 0.3 / 1.09**0.5) for y in (0.9, 0.6)))
    exact = np.log(posterior / mass(stats.norm(), stats.norm()))
    check_log_rb(assess(idata, model, product, ref_vals=0, delta=0.05), exact, 0.05)


def test_a_vector_of_deficient_rank_with_delta():
    idata, model, *_ = normal_means([0.3, -0.2, 0.1, 0.4])
    mu, variance = model["mu"], 0.09 / 1.09
    row = assess(idata, model, {"equal": mu - mu.mean()}, rb.concentration, delta=0.4)
    centred = (np.array([0.3, -0.2, 0.1, 0.4]) - 0.15) / 1.09
    posterior = stats.ncx2.logcdf(0.16 / variance, 3, centred @ centred / variance)
    check_log_rb(row, posterior - stats.chi2.logcdf(0.16, 3))


@pytest.mark.parametrize("hypothesis", [0.0, (0, np.inf)])
def test_many_group_effects_together(hypothesis):
    """The group means share a random centre, so they are dependent in both laws."""
    y = np.random.default_rng(0).normal(0.3, 1.0, size=80)
    with pm.Model() as model:
        centre = pm.Normal("centre")
        pm.Normal("y", pm.Deterministic("lam", centre + pm.Normal("z", shape=80)), 0.6, observed=y)
    design = np.column_stack([np.ones(80), np.eye(80)])
    cov = np.linalg.inv(np.eye(81) + design.T @ design / 0.36)
    mean = cov @ design.T @ y / 0.36
    draws = np.random.default_rng(1).multivariate_normal(mean, cov, (4, 1000))
    rows = assess(
        container(posterior={"centre": draws[..., 0], "z": draws[..., 1:]}),
        model,
        ref_vals=hypothesis,
    )
    posterior, prior = (
        stats.norm(design @ mean, np.diag(design @ cov @ design.T) ** 0.5),
        stats.norm(0, 2**0.5),
    )
    exact = (
        posterior.logpdf(0) - prior.logpdf(0) if hypothesis == 0 else posterior.logsf(0) + np.log(2)
    )
    check_log_rb(rows, exact, 0.15)
    assert np.median(rows["log_rb_mcse"]) < 0.03
