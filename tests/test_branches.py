"""Tails and bounds whose mass lies on a branch that the draws hardly lead to."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats
from scipy.stats import norm

import pymc_relbelief as rb
from benchmarks import generated
from tests.fitting import assess, check, check_log_rb, container, exact_fit, normal_means, on_grid


def ratio_log_rb(at, law):
    """Of t[0] / t[1], by quadrature over the denominator."""
    below = np.linspace(-9, 9, 36_000)[:, None]
    points = np.stack([at * below, below + 0 * at], axis=-1)
    after, before = (
        special.logsumexp(each.logpdf(points).sum(axis=-1), axis=0, b=abs(below))
        for each in (law, norm)
    )
    return after - before


@pytest.mark.parametrize(
    ("y", "se", "at"),
    [([2, -1.5], 0.2, 1), ([2.5, -1.5], 0.4, 1), ([1, -0.8], 0.3, 1), ([1, 0.3], 0.3, 900)],
)
def test_a_ratio_beyond_its_pole(y, se, at):
    t, fit, law = normal_means(y, se)
    row = assess(*fit, {"q": t[0] / t[1]}, ref_vals=at)
    check_log_rb(row, ratio_log_rb(np.array([at]), law)[0], 0.04)
    errors = abs(row["curve_log_rb"] - ratio_log_rb(row["grid"].values, law))
    near = abs(row["grid"]) < 100  # further out the quadrature above is too coarse
    assert not np.any(near & (errors > 5 * row["curve_log_rb_mcse"] + 0.003))


def test_a_far_tail_of_a_fold_lies_on_both_sides():
    """With an unknown noise the posterior is a Student t, whose two far tails are nearly equal."""
    y = np.random.default_rng(0).normal(0.3, 1, 12)
    with pm.Model() as model:
        variance = pm.InverseGamma("variance", 3, 3)
        mean = pm.Normal("mean", 0, variance**0.5)
        pm.Normal("y", mean, variance**0.5, observed=y)
    centre, shape, rate = y.sum() / 13, 9, 3 + (y @ y - y.sum() ** 2 / 13) / 2
    rng = np.random.default_rng(1)
    variances = rate / rng.gamma(shape, size=(4, 1000))
    draws = {"variance": variances, "mean": rng.normal(centre, np.sqrt(variances / 13))}
    row = assess(container(posterior=draws), model, {"q": abs(mean)}, ref_vals=40)
    posterior = stats.t(2 * shape, centre, np.sqrt(rate / shape / 13))
    check_log_rb(row, np.log(posterior.pdf([-40, 40]).mean() / stats.t.pdf(40, 6)), 0.06)


def test_the_largest_gap_has_a_bound_behind_its_corners():
    at = np.array([0.6, 0.3, 0.7])
    with pm.Model() as model:
        rate = pm.Beta("rate", 2, 2, shape=3)
        pm.Binomial("y", 20, rate, observed=[11, 8, 15])
    posterior = stats.beta([13, 10, 17], [11, 14, 7])
    row = assess(exact_fit(rate=posterior), model, {"q": abs(rate - at).max()}, ref_vals=0)
    check_log_rb(row, np.sum(posterior.logpdf(at) - stats.beta.logpdf(at, 2, 2)), 0.04)


def test_a_distance_whose_elements_differ_in_scale():
    t, fit, law = normal_means([0.5, -0.2, 0.9], 0.5)
    row = assess(*fit, {"q": t * np.array([1, 0.03, 30])}, rb.concentration)
    check_log_rb(row, np.sum(law.logpdf(0) - norm.logpdf(0)), 0.04)
    with pytest.raises(ValueError, match="differ in posterior spread"):
        assess(*fit, {"q": t * np.array([1, 1e-3, 1e3])}, rb.concentration)


def test_draws_alone_cannot_reach_the_limit_of_such_a_distance():
    rng, scales = np.random.default_rng(0), np.array([1, 100])
    after, before = rng.normal(size=(2, 4, 1000, 2)) * scales
    idata = container(posterior={"lam": after / 2}, prior={"lam": before})
    with pytest.raises(ValueError, match="differ in posterior spread"):
        assess(idata, None, function=rb.concentration)
    assert assess(idata, None, function=rb.concentration, delta=20)["status"] == "ok"


def test_the_far_tail_of_a_ratio_as_an_event():
    t, fit, law = normal_means([1, 0.3], 0.3)
    row = assess(*fit, {"q": t[0] / t[1] > 2000})
    # So near the pole, the denominator's density is constant.
    mean, sd = law.mean(), law.std()
    size = stats.foldnorm(mean[0] / sd[0], scale=sd[0]).mean()
    check_log_rb(row, np.log(size * norm.pdf(0, mean[1], sd[1]) * np.pi), 0.05)


def test_a_minimum_whose_tail_lies_past_a_corner():
    """An eighth of the mass is where the second element is the smaller, and no draw leads there."""
    t, fit, law = normal_means([-2.0, 0.4, 3.0], [0.25, 0.5, 0.5])
    after = special.logsumexp(law.logpdf(0.5) - law.logsf(0.5)) + law.logsf(0.5).sum()
    before = np.log(3 * norm.pdf(0.5) * norm.sf(0.5) ** 2)
    check_log_rb(assess(*fit, {"q": t.min()}, ref_vals=0.5), after - before, 0.06)


def test_a_rival_summit_beyond_the_draws():
    with pm.Model() as model:
        t = pm.Normal("t", 0, 1.2)
        pm.Normal("y", pm.math.stack([pm.math.sin(t), t]), [0.2, 20], observed=[0.3, -12])
    grid = np.linspace(-12, 12, 240_001)
    log_likelihood = norm.logpdf(0.3, np.sin(grid), 0.2) + norm.logpdf(-12, grid, 20)
    fit = exact_fit(t=on_grid(grid, np.exp(log_likelihood) * norm.pdf(grid, 0, 1.2)))
    row = assess(fit, model, "t", ref_vals=0)
    # The draws reach -4, and the summits go on rising to the left.
    assert row["lrse"] < -5 or row["lrse_status"] == "beyond"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("centres", [(0.712, -0.83), (2.275, 0.198)])
def test_a_faint_pole_is_singular(centres, seed):
    t, fit, _ = normal_means([-0.6, 0.5], 0.4, prior_sd=0.67 if centres[0] < 1 else 1)
    row = assess(*fit, {"q": (t + np.array(centres)).prod()}, ref_vals=0, random_seed=seed)
    assert row["status"] == "singular" and np.isnan(row["log_rb"]) and np.isnan(row["strength"])


def test_a_point_beside_a_bound_is_no_wall():
    t, fit, law = normal_means([0.1], 0.05, prior_sd=100)
    row = assess(*fit, {"q": abs(t[0] - 0.11)}, ref_vals=1e-7)
    check_log_rb(row, law.logpdf(0.11)[0] - norm.logpdf(0.11, 0, 100))
    assert np.nanmin(row["grid"]) < 1e-7


def test_an_event_whose_rb_is_one_by_symmetry_is_informed():
    t, fit, _ = normal_means([1.0, 1.0, 0.0], [0.1, 0.1, 1e4])
    rows = assess(*fit, {"even": t[0] < t[1], "unseen": t[2] > 0}, random_seed=1)
    assert list(rows["status"].values) == ["ok", "uninformed"]
    check(rows, "log_rb", 0)


def six_means():
    """The means that lead at the draws are not those with the widest posteriors."""
    return normal_means(np.random.default_rng(7).normal(0, 0.5, 6), np.linspace(0.15, 0.35, 6))


def test_the_far_tail_of_a_range_is_led_by_other_elements():
    t, fit, law = six_means()

    def log_density(each):
        low = np.linspace(-6, 2, 4001)[:, None]
        within = np.log(np.maximum(each.cdf(low + 4) - each.cdf(low), 1e-300))
        ends = (each.logpdf(low) - within)[:, :, None] + (each.logpdf(low + 4) - within)[:, None]
        return special.logsumexp(ends + within.sum(axis=1)[:, None, None], b=1 - np.eye(6))

    exact = log_density(law) - log_density(norm(np.zeros(6)))
    check_log_rb(assess(*fit, {"q": t.max() - t.min()}, ref_vals=4), exact)


def test_the_far_tail_of_the_second_largest():
    t, fit, law = six_means()

    def log_density(each):
        below = each.logcdf(1.5)
        pairs = (each.logpdf(1.5) - below)[:, None] + each.logsf(1.5) - below
        return special.logsumexp(pairs, b=1 - np.eye(6)) + below.sum()

    exact = log_density(law) - log_density(norm(np.zeros(6)))
    check_log_rb(assess(*fit, {"q": t.sort()[-2]}, ref_vals=1.5), exact)


def test_a_slight_branch_of_the_largest_size():
    t, fit, law = six_means()

    def log_density(each):
        within = np.log(each.cdf(3) - each.cdf(-3))
        return special.logsumexp(each.logpdf([[3], [-3]]) - within) + within.sum()

    exact = log_density(law) - log_density(norm(np.zeros(6)))
    check_log_rb(assess(*fit, {"q": abs(t).max()}, ref_vals=3), exact)


@pytest.mark.parametrize(
    ("size", "quantity", "at"),
    [
        (4, lambda x: x.max(), 1 / 4),
        (4, lambda x: -(x * pm.math.log(x)).sum(), np.log(4)),
        (12, lambda x: -(x * pm.math.log(x)).sum(), np.log(12)),
        (12, lambda x: abs(x - 1 / 12).sum(), 0),
    ],
)
def test_equal_shares_lie_on_a_bound(size, quantity, at):
    counts = np.array([12, 7, 8, 9, 31, 2, 20, 5, 16, 40, 11, 3])[:size]
    equal = np.ones(size) / size
    with pm.Model() as model:
        x = pm.Dirichlet("x", np.ones(size))
        pm.Multinomial("y", counts.sum(), x, observed=counts)
    fit = exact_fit(x=lambda rng, count: rng.dirichlet(1 + counts, count))
    exact = stats.dirichlet.logpdf(equal, 1 + counts) - special.gammaln(size)
    check_log_rb(assess(fit, model, {"q": quantity(x)}, ref_vals=at), exact, 0.1)


def test_a_corner_within_a_sliver_of_a_vague_prior():
    t, fit, law = normal_means([-2.4], 1, prior_sd=270)
    row = assess(*fit, {"q": t[0] + pm.math.maximum(t[0] + 1.39, 0)}, ref_vals=(-np.inf, -2.14))
    values = row["grid"].values
    at = np.minimum(values, (values - 1.39) / 2)
    errors = abs(row["curve_log_rb"] - law.logpdf(at) + norm.logpdf(at, 0, 270))
    assert not np.any(errors > 5 * row["curve_log_rb_mcse"] + 0.003) and errors.count() > 50


def test_a_range_at_zero_far_from_the_origin():
    y = np.array([0.3, -0.2, 0.5, 0.1])
    with pm.Model() as model:
        t = pm.Normal("t", 100, 1, shape=4)
        pm.Normal("y", t, 1, observed=100 + y)
    fit = exact_fit(t=norm(100 + y / 2, 0.5**0.5))
    # The density of the three contrasts at 0.
    exact = 1.5 * np.log(2) - np.sum((y - y.mean()) ** 2) / 4
    check_log_rb(assess(fit, model, {"q": t.max() - t.min()}, ref_vals=0), exact)


def test_a_count_beyond_the_draws_is_not_refused_as_impossible():
    t, fit, _ = normal_means(np.linspace(-0.8, 1.2, 12), 0.7)
    assert assess(*fit, {"q": (t > 1).sum()}, ref_vals=12)["status"] == "bound"
    with pytest.raises(ValueError, match="outside its support"):
        assess(*fit, {"q": 2 * (t > 1).sum()}, ref_vals=3)


def test_a_staircase_with_thousands_of_steps():
    t, fit, law = normal_means([0.6], 0.3)
    row = assess(*fit, {"q": pm.math.floor(1000 * t[0])}, ref_vals=200)
    edges = np.arange(-2000, 3000) / 1000
    mass = np.diff(law.cdf(edges))
    log_rb = np.log(mass / np.diff(norm.cdf(edges)) + 1e-300)
    check(row, "plausible_prob", mass[log_rb > 0].sum())
    check(row, "log_rb_max", log_rb.max(), 0.25)


def test_the_other_side_of_a_square_in_a_hierarchy():
    y, se = np.array([-1.9, -1.6, -1.4]), np.array([1.4, 1.3, 0.95])
    with pm.Model() as model:
        mu, tau = pm.Normal("mu"), pm.HalfNormal("tau")
        pm.Normal("y", mu + tau * pm.Normal("z", shape=3), se, observed=y)
    taus, mus = np.linspace(0.005, 15, 1500), np.linspace(-5, 5, 1001)

    def log_joint(at):
        """Of the data and the scale, given the mean: (means, scales)."""
        each = norm.logpdf(y, at[:, None, None], np.hypot(se, taus[:, None]))
        return each.sum(axis=2) + norm.logpdf(taus)

    weights = np.exp(log_joint(mus)) * norm.pdf(mus)[:, None]
    rng = np.random.default_rng(0)
    cells = rng.choice(weights.size, 4000, p=weights.ravel() / weights.sum())
    jitter = rng.uniform(-0.005, 0.005, (2, 4000, 1))
    m, t = jitter + np.array([mus[cells // 1500], taus[cells % 1500]])[..., None]
    z = rng.normal(t * (y - m) / (t**2 + se**2), se / np.hypot(t, se))
    draws = {"mu": m.reshape(4, -1), "tau": t.reshape(4, -1), "z": z.reshape(4, -1, 3)}
    roots = np.array([-22.2, 21.2])
    after = special.logsumexp(log_joint(roots) + norm.logpdf(roots)[:, None])
    exact = after - np.log(0.01 * weights.sum()) - special.logsumexp(norm.logpdf(roots))
    row = assess(container(posterior=draws), model, {"q": (mu + 0.5) ** 2}, ref_vals=21.7**2)
    check_log_rb(row, exact, 0.05)


@pytest.mark.parametrize(
    ("seed", "index"),
    [(3002, 194), (3001, 1842), (3001, 2076), (2040, 362), (2043, 383), (2048, 290)],
)
def test_generated_problems_with_a_funnel_a_branch_or_waves_beyond_the_draws(seed, index):
    (verdict,), _ = generated.assess(generated.problem(seed, index))
    assert not verdict.faults and not verdict.withheld


@pytest.mark.parametrize(
    "index", [156, 692, 100], ids=["a near second branch", "a spike in a tail", "a ratio's body"]
)
def test_generated_tails_beside_the_last_draws(index):
    (verdict,), _ = generated.assess(generated.problem(2049, index))
    assert not verdict.faults and not verdict.withheld


def test_a_count_that_is_high_by_chance_in_a_heavy_tail():
    (verdict,), _ = generated.assess(generated.problem(2050, 838))
    assert not verdict.faults and not verdict.withheld


def test_a_range_of_elements_that_each_have_several_modes_is_right_or_withheld():
    (verdict,), _ = generated.assess(generated.problem(2048, 67))
    assert verdict.withheld or (verdict.scores and not verdict.faults)


@pytest.mark.parametrize(
    ("quantity", "bound"), [(lambda tau: tau**4, 0), (lambda tau: 0.01 / (0.01 + tau**2), 1)]
)
def test_a_power_of_a_scale_has_the_limit_of_the_scale(quantity, bound):
    y, se = np.array([-0.9, 0.6, 1.2, -0.3, 0.8]), 0.1
    with pm.Model() as model:
        tau = pm.HalfNormal("tau")
        pm.Normal("y", 0, (se**2 + tau**2) ** 0.5, observed=y)
    taus = np.linspace(0.0005, 6, 12_000)
    weights = norm.pdf(y, 0, np.hypot(se, taus[:, None])).prod(axis=1) * 2 * norm.pdf(taus)
    exact = norm.logpdf(y, 0, se).sum() - np.log(np.trapezoid(weights, taus))
    fit = exact_fit(tau=on_grid(taus, weights))
    check_log_rb(assess(fit, model, {"q": quantity(tau)}, ref_vals=bound), exact)


@pytest.mark.parametrize("least", [71, 101])
def test_a_far_tail_of_an_integer_that_is_tied_to_a_rate(least):
    y, sizes, rng = np.array([20, 22, 17]), np.arange(22, 400), np.random.default_rng(3)
    with pm.Model() as model:
        k = pm.Poisson("k", 40)
        pm.Binomial("y", k, pm.Beta("p", 2, 2), observed=y)
    logs = stats.poisson.logpmf(sizes, 40) + np.log(special.comb(sizes[:, None], y)).sum(axis=1)
    masses = special.softmax(logs + special.betaln(61, 3 * sizes - 57))
    drawn = rng.choice(sizes, (4, 1000), p=masses)
    idata = container(posterior={"k": drawn, "p": rng.beta(61, 3 * drawn - 57)})
    row = assess(idata, model, {"large": k >= least})
    check_log_rb(row, np.log(masses[sizes >= least].sum() / stats.poisson.sf(least - 1, 40)))
    assert not row["lrse"]
