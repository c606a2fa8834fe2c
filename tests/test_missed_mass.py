"""Draws that lack part of the posterior are completed, or every number is withheld."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special
from scipy.stats import norm

import pymc_relbelief as rb
from benchmarks import generated, missed
from pymc_relbelief.adapter import missed as searching
from pymc_relbelief.adapter import non_centring
from pymc_relbelief.adapter.fit import load_fit
from pymc_relbelief.adapter.view import view_model
from pymc_relbelief.core import marginal
from pymc_relbelief.core.gaussian import fit_gaussian
from pymc_relbelief.results.containers import fit_groups
from tests.fitting import assess, check, check_log_rb, container, exact_fit, normal_means, on_grid

QUIET = {"random_seed": 0, "progressbar": False, "extend_inferencedata": False}


@pytest.mark.parametrize("index", range(1, 6))
def test_generated_posteriors_are_completed_only_if_they_lack_a_mode(index):
    model, core, (lacking, sound), _ = missed.problem(1, index)
    assert missed.judge(model, core, lacking) == ("right", True)
    assert missed.judge(model, core, sound) == ("right", False)


def test_many_coordinates_that_follow_the_modes_hide_none_of_them():
    model, core, (_, sound), _ = missed.problem(4, 94)
    assert missed.judge(model, core, sound) == ("right", False)


def test_a_failed_bridge_does_not_lose_the_mass_of_its_draws(monkeypatch):
    model, core, (_, sound), _ = missed.problem(5, 34)
    options = {"model": model, "potentials": {"data": "likelihood"}, **QUIET}
    check(rb.marginal_likelihood(sound, **options), "log_ml", core.log_ml)
    monkeypatch.setattr(marginal, "LEAST_BLOCK", 40)  # which leaves two small modes in one cell
    check(rb.marginal_likelihood(sound, **options), "log_ml", core.log_ml)


@pytest.mark.filterwarnings("ignore:Marginal likelihood")
def test_modes_of_unlike_widths_may_hide_a_narrower_one():
    model, core, (lacking, _), _ = missed.problem(4, 72)
    assert missed.judge(model, core, lacking) == ("withheld", False)


def squares(size):
    """Each element's sign is free, and the draws have only positive ones."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0.3, shape=size) ** 2, 0.2, observed=np.full(size, 2.0))
    grid = np.linspace(-3, 3, 6001)
    joint = norm.pdf(grid, 0.3) * norm.pdf(2, grid**2, 0.2)
    positive = on_grid(grid, joint * (grid > 0))
    idata = exact_fit(x=lambda rng, count: positive(rng, count * size).reshape(count, size))
    return idata, model, np.trapezoid(joint, grid)


def test_a_repair_says_so_and_leaves_the_draws_alone(monkeypatch):
    idata, model, total = squares(2)
    before = idata["posterior"]["x"].values.copy()
    with pytest.warns(UserWarning, match="missed one or more modes"):
        row = assess(idata, model, {"first": model.x[0]}, ref_vals=-1.4)
    check_log_rb(row, np.log(norm.pdf(2, 1.96, 0.2) / total))
    assert "added to the draws" in row["note"].item()
    assert np.array_equal(before, idata["posterior"]["x"].values)

    monkeypatch.delattr(searching, "find_missed")  # the same fit is not searched again
    with pytest.warns(UserWarning, match="missed one or more modes"):
        rb.marginal_likelihood(idata, model=model, random_seed=0)
    check(idata["marginal_likelihood"], "log_ml", 2 * np.log(total))
    with pytest.raises(ValueError, match="draws of 'one' miss part of its posterior"):
        rb.average({"one": idata, "other": idata})


@pytest.mark.filterwarnings("ignore:Marginal likelihood")
def test_too_many_modes_withhold_every_number():
    idata, model, _ = squares(8)
    row = assess(idata, model, {"first": model.x[0]}, ref_vals=1.4)
    mass = rb.marginal_likelihood(idata, model=model, **QUIET)
    assert (row["status"], mass["status"]) == ("disagreement", "disagreement")
    assert np.isnan([row["log_rb"], row["strength"], row["lrse"], mass["log_ml"]]).all()
    predicted = assess(idata, model, {"new": model.y[0]}, ref_vals=(1, 3))
    assert predicted["status"] == "disagreement" and np.isnan(predicted["log_rb"])
    with pytest.raises(ValueError, match="mass where the chains never went"):
        rb.prior_conflict(idata, model=model, **QUIET)


def test_a_mode_that_only_another_prior_allows_is_found():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 1.4, 0.2) ** 2, 0.2, observed=2.0)
    grid = np.linspace(-3, 3, 6001)
    like = norm.pdf(2, grid**2, 0.2)
    idata = exact_fit(x=on_grid(grid, like * norm.pdf(grid, 1.4, 0.2)))
    priors = {"wide": {"x": pm.Normal.dist(0, 2)}}
    row = rb.prior_sensitivity(idata, priors, model=model, random_seed=0, progressbar=False).loc[
        "wide"
    ]
    exact = np.log(np.trapezoid(like * norm.pdf(grid, 0, 2), grid))
    assert abs(row["log_ml"] - exact) < 4 * row["log_ml_mcse"] < 0.1


def test_one_labelling_stands_for_all_of_them():
    y, grid = np.array([-3.2, -2.9, -2.5, 2.4, 3.1, 3.3]), np.linspace(-8, 8, 801)
    with pm.Model() as model:
        pm.NormalMixture("y", [0.5, 0.5], pm.Normal("mu", 0, 3, shape=2), 1, observed=y)
    a, b = np.meshgrid(grid, grid, indexing="ij")
    joint = sum(np.log(norm.pdf(each, a) / 2 + norm.pdf(each, b) / 2) for each in y)
    joint += norm.logpdf(a, 0, 3) + norm.logpdf(b, 0, 3)
    rng = np.random.default_rng(0)
    cells = rng.choice(joint.size, (4, 1000), p=special.softmax(joint).ravel())
    draws = np.sort(
        np.stack([a.flat[cells], b.flat[cells]], -1) + rng.uniform(-0.01, 0.01, (4, 1000, 2))
    )
    row = assess(container(posterior={"mu": draws}), model, {"first": model.mu[0]}, ref_vals=3)
    density = special.softmax(joint)[550].sum() / 0.02
    check_log_rb(row, np.log(density / norm.pdf(3, 0, 3)))
    assert "every order" in row["note"].item()


@pytest.mark.filterwarnings("ignore:The chains missed")
@pytest.mark.parametrize("width", [1e-2, 1e-4])
def test_a_spike_on_the_flank_of_the_known_mode(width):
    with pm.Model() as model:
        pm.Normal("y", pm.NormalMixture("b", [0.5, 0.5], [0, 0], [width, 1]), 0.2, observed=0.5)
    slab = exact_fit(b=norm(0.5 / 1.04, (0.04 / 1.04) ** 0.5))
    exact = np.log(norm.pdf(0.5, 0, np.hypot([width, 1], 0.2)).mean())
    check(rb.marginal_likelihood(slab, model=model, **QUIET), "log_ml", exact)


@pytest.mark.filterwarnings("ignore:The chains missed", "ignore:Marginal likelihood")
@pytest.mark.filterwarnings("ignore:The chains missed")
def test_a_thin_ridge_that_attracts_no_climb():
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 10), pm.Normal("b")
        parts = [pm.Normal.dist(a, 0.001), pm.Normal.dist(a + b - 6)]
        pm.Mixture("y", [0.5, 0.5], parts, observed=[1.0])
    cov = np.linalg.inv(np.diag([0.01, 1]) + 1)
    wide = np.random.default_rng(0).multivariate_normal(cov @ [7, 7], cov, (4, 1000))
    idata = container(posterior={"a": wide[..., 0], "b": wide[..., 1]})
    exact = np.log(norm.pdf([1, 7], 0, [10, 102**0.5]).mean())
    check(rb.marginal_likelihood(idata, model=model, **QUIET), "log_ml", exact)


def test_many_values_of_an_integer_that_each_hold_little():
    y, n = np.array([16, 18, 22, 25, 27]), np.arange(27, 501)
    with pm.Model() as model:
        pm.Binomial("y", pm.DiscreteUniform("n", 1, 500), pm.Beta("p", 1, 1), observed=y)
    logs = np.log(special.comb(n[:, None], y)).sum(1) + special.betaln(109, 5 * n - 107)
    rng = np.random.default_rng(0)
    draws = rng.choice(n[n <= 120], (4, 1000), p=special.softmax(logs[n <= 120]))
    idata = container(posterior={"n": draws, "p": rng.beta(109, 5 * draws - 107)})
    mass = rb.marginal_likelihood(idata, model=model, **QUIET)
    # Chains on this ridge converge only now and then, and either outcome keeps the promise.
    if mass["status"] == "disagreement":
        assert np.isnan(mass["log_ml"])
    else:
        check(mass, "log_ml", special.logsumexp(logs) - np.log(500))


@pytest.mark.filterwarnings("ignore:The chains missed", "ignore:The draws do not follow")
@pytest.mark.parametrize("power", [1, -1], ids=["scale", "precision"])
def test_a_neck_at_either_end_of_a_variable_without_a_transform(power):
    y, grid, rng = (
        np.array([0.5, -1, 0.2, 1.4]),
        np.linspace(-10, 6, 8001),
        np.random.default_rng(0),
    )
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, pt.exp(power * pm.Normal("t", 0, 2)), shape=4)
        pm.Normal("y", effects, 1, observed=y)
    like = norm.pdf(y[:, None], 0, np.hypot(1, np.exp(grid))).prod(0)
    joint = like * norm.pdf(grid, 0, 2)
    t = on_grid(grid, joint * (grid > -1.5))(rng, 4000).reshape(4, 1000)
    shrink = special.expit(2 * t)[..., None]
    idata = container(posterior={"t": power * t, "effects": rng.normal(shrink * y, shrink**0.5)})
    row = assess(idata, model, "t", ref_vals=0)
    check_log_rb(row, np.log(like[5000] / np.trapezoid(joint, grid)), 0.05)


def neckless(extra):
    """Draws of the eight schools that never go below tau = 1, beside unrelated parameters."""
    y, se = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("effects", 0, pm.HalfNormal("tau", 5), shape=8), se, observed=y)
        pm.Normal("extra", shape=extra)
    grid, rng = np.linspace(0, 30, 30001), np.random.default_rng(0)
    like = norm.pdf(y, 0, np.hypot(se, grid[:, None])).prod(1)
    joint = like * 2 * norm.pdf(grid, 0, 5)
    tau = on_grid(grid, joint * (grid > 1))(rng, 4000).reshape(4, 1000)
    shrink = tau[..., None] ** 2 / (tau[..., None] ** 2 + se**2)
    effects, rest = rng.normal(shrink * y, shrink**0.5 * se), rng.normal(size=(4, 1000, extra))
    lp = np.sum(norm.logpdf(effects, 0, tau[..., None]) + norm.logpdf(y, effects, se), axis=2)
    lp += norm.logpdf(rest).sum(axis=2) + np.log(2 * tau) + norm.logpdf(tau, 0, 5)
    draws = {"tau": tau, "effects": effects, "extra": rest}
    exact = joint[grid < 1].sum() / joint.sum()
    return container(posterior=draws, sample_stats={"lp": lp}), model, exact


def test_a_funnels_neck_is_found_in_a_wide_model():
    idata, model, in_neck = neckless(300)
    with pytest.warns(UserWarning, match="missed the neck of a funnel"), np.errstate(all="ignore"):
        fit = load_fit(view_model(model), fit_groups(idata), np.random.default_rng(0))
    shares = (fit.draws.points[:, 0] < 0).reshape(fit.draws.chains, -1).mean(axis=1)
    assert abs(shares.mean() - in_neck) < 4 * shares.std() / len(shares) ** 0.5 < in_neck / 2


def test_a_repair_that_fails_is_not_ok(monkeypatch):
    idata, model, _ = neckless(1)
    monkeypatch.setattr(non_centring, "sample", lambda *_: (None, False))
    row = assess(idata, model, "tau", ref_vals=5)
    assert row["status"] == "disagreement" and np.isnan(row["log_rb"])


def test_sound_draws_of_many_spikes_and_slabs_are_kept():
    model, idata = generated.problem(2048, 272).fit()
    with np.errstate(all="ignore"):
        fit = load_fit(view_model(model), fit_groups(idata), np.random.default_rng(0))
    assert (fit.status, fit.remarks) == ("ok", ())


def test_probes_far_up_a_funnels_wall_still_give_a_frame():
    points = np.random.default_rng(0).normal(size=(48, 3)) * [150, 1, 1]
    frame = fit_gaussian(points, -points * np.exp(2 * points[:, :1].clip(max=300)))
    assert np.isfinite(frame.whiten(points)).all()


def test_a_ridge_is_not_taken_for_many_modes():
    grid, rng = np.linspace(0.5, 3.5, 3001), np.random.default_rng(0)
    with pm.Model() as model:
        length = pm.Deterministic("length", pt.sqrt(pt.sum(pm.Normal("x", shape=5) ** 2)))
        pm.Normal("y", length, 0.05, observed=2.0)
    prior = grid**4 * norm.pdf(grid) / 1.5
    like, directions = norm.pdf(2, grid, 0.05), rng.normal(size=(4000, 5))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    idata = exact_fit(x=lambda rng, n: on_grid(grid, prior * like)(rng, n)[:, None] * directions)
    row = assess(idata, model, "length", ref_vals=2)
    check_log_rb(row, np.log(like[1500] / np.trapezoid(prior * like, grid)))
    assert row["note"] == ""


def test_draws_that_say_they_are_approximate_are_corrected_however_close():
    _, (_, model), posterior = normal_means([1.0, 0.5], 0.5)
    idata = exact_fit(t=norm(posterior.mean(), 0.96 * posterior.std()))
    marked = xr.DataTree.from_dict(
        {"posterior": idata["posterior"], "pathfinder": xr.Dataset({"paths": 4})}
    )
    with pytest.warns(UserWarning, match="starting points for MCMC"):
        rows = assess(marked, model, "t", ref_vals=0)
    check_log_rb(rows, posterior.logpdf(0) - norm.logpdf(0))
    assert "were approximate" in rows["note"].values[0]
