"""A row earns its status: the audit, the routes after it, and what is said of them."""

from dataclasses import fields, replace

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.stats import norm

from benchmarks import generated
from pymc_relbelief.adapter import missed
from pymc_relbelief.core import conditioning, scheduling, side
from pymc_relbelief.core.diagnostics import convergence
from pymc_relbelief.core.verdict import Checks, statuses
from pymc_relbelief.results.statuses import STATUSES
from tests.fitting import assess, check_log_rb, container, exact_fit, normal_means

FLAGS = [field.name for field in fields(Checks) if field.name != "sampling"]
PASSED = Checks(**dict.fromkeys(FLAGS, True), sampling=())


@pytest.mark.parametrize("name", FLAGS)
def test_every_check_can_deny_ok(name):
    assert statuses(PASSED) == ["ok"]
    (status,) = statuses(replace(PASSED, **{name: False}))
    assert status in STATUSES


def spoil(monkeypatch, frames_too):
    """Make paths lose a third of every density, as flat lines do."""
    call = conditioning.OnPaths.__call__

    def spoilt(source, rows):
        terms, evaluations = call(source, rows)
        if len(source.law.values) == 4000 and (frames_too or source.paths.kind != "frame"):
            terms.values[:, source.grid.node_columns] *= 2 / 3
            terms.values[:, source.grid.limit_columns] *= 2 / 3
        return terms, evaluations

    monkeypatch.setattr(conditioning.OnPaths, "__call__", spoilt)


@pytest.mark.parametrize(("frames_too", "method"), [(False, "lines"), (True, "counts")])
def test_a_failed_audit_leads_to_another_route(monkeypatch, frames_too, method):
    t, fit, law = normal_means([0.5, 0.2], 0.3)
    spoil(monkeypatch, frames_too)
    # Or the frames would mend themselves by counts, and the last route would not be reached.
    monkeypatch.setattr(side.Side, "_with_counted_null", lambda _, estimate, *a, **k: estimate)
    row = assess(*fit, {"sum": t.sum()}, ref_vals=0.5)
    exact = norm.logpdf(0.5, law.mean().sum(), law.var().sum() ** 0.5) - norm.logpdf(0.5, 0, 2**0.5)
    check_log_rb(row, exact, 0.05)
    assert row["method"] == method and "failed its audit" in row["note"].item()
    assert ("draws alone" in row["note"].item()) == frames_too


def test_shared_paths_are_audited_too(monkeypatch):
    compare_many = scheduling.compare_many

    def spoilt(*arguments):
        found = compare_many(*arguments)
        found[3].posterior.log[:] += 0.3
        found[3].ratio.log[:] += 0.3
        return found

    monkeypatch.setattr(scheduling, "compare_many", spoilt)
    _, fit, law = normal_means(np.linspace(-1, 1, 12), 0.3)
    rows = assess(*fit, "t", ref_vals=0)
    check_log_rb(rows, law.logpdf(0) - norm.logpdf(0))
    assert list(np.flatnonzero(rows["note"] != "")) == [3]


@pytest.mark.parametrize(("others", "status"), [(0, "ok"), (1, "disagreement")])
def test_the_audit_shows_mass_that_the_chains_and_the_search_missed(others, status, monkeypatch):
    monkeypatch.setattr(missed, "find_missed", lambda *_: [])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("lam") ** 2, 0.35, observed=1.5)
        if others:
            pm.Normal("other")
    grid = np.linspace(0, 4, 40001)
    weights = norm.pdf(1.5, grid**2, 0.35) * norm.pdf(grid)
    laws = {"lam": lambda rng, n: rng.choice(grid, n, p=weights / weights.sum()), "other": norm()}
    row = assess(exact_fit(**laws), model, ref_vals=1)
    assert row["status"] == status
    if others:
        assert np.isnan(row["log_rb"])
    else:
        check_log_rb(row, norm.logpdf(1.5, 1, 0.35) - np.log(2 * weights.sum() * 1e-4))
        assert "missed" in row["note"].item()


def test_a_samplers_flag_does_not_hide_why_a_number_is_missing():
    t, (idata, model), _ = normal_means([0.36, 0.435], [0.18, 0.085], 0.5)
    diverging = np.arange(4000).reshape(4, 1000) % 20 == 0
    draws = idata["posterior"]["t"].values
    idata = container(posterior={"t": draws}, sample_stats={"diverging": diverging})
    rows = assess(idata, model, {"product": t.prod(), "first": t[0]}, ref_vals=0)
    assert list(rows["status"].values) == ["singular", "divergences"]
    assert "divergences" in rows["note"].values[0]


def test_chains_that_differ_in_spread_are_flagged():
    draws = np.random.default_rng(0).normal(size=(4, 1000))
    assert convergence(draws.ravel(), 4) == "ok"
    assert convergence((draws * [[0.2], [1], [1], [1]]).ravel(), 4) == "r_hat"


def test_a_large_error_is_no_evidence_of_a_flat_curve():
    rng = np.random.default_rng(0)
    posterior, prior = rng.normal(0.05, 1, (4, 30)), rng.normal(size=(1, 120))
    row = assess(container(posterior={"lam": posterior}, prior={"lam": prior}), None, ref_vals=0)
    assert row["status"] != "uninformed" and "uninformed" not in row["note"].item()


@pytest.mark.parametrize("seed", range(20))
def test_a_printed_bound_is_true(seed):
    rng = np.random.default_rng(seed)
    posterior = stats.t(rng.choice([3, 30]), rng.normal(), rng.uniform(0.1, 0.6))
    prior, at = stats.t(rng.choice([3, 30]), 0, 2), posterior.isf(10 ** -rng.uniform(4, 7))
    after, before = (
        law.rvs(size, random_state=rng)
        for law, size in ((posterior, (4, 1000)), (prior, (1, 4000)))
    )
    idata = container(posterior={"lam": after}, prior={"lam": before})
    row = assess(idata, None, ref_vals=(at, np.inf))
    assert row["status"] == "bound"
    assert not row["log_rb_upper"] < posterior.logsf(at) - prior.logsf(at)


@pytest.mark.parametrize(("at", "bounded"), [(1.5, True), (6.0, False)])
def test_a_point_gets_a_bound_only_where_the_prior_is_known(at, bounded):
    rng, posterior = np.random.default_rng(0), stats.t(5, 0, 0.1)
    draws = posterior.rvs((4, 1000), random_state=rng), rng.normal(size=(1, 40_000))
    row = assess(container(posterior={"lam": draws[0]}, prior={"lam": draws[1]}), None, ref_vals=at)
    assert row["status"] == "bound" and np.isfinite(row["log_rb_upper"]) == bounded
    assert not row["log_rb_upper"] < posterior.logpdf(at) - norm.logpdf(at)


@pytest.mark.parametrize("index", range(12))
def test_generated_problems(index):
    verdicts, _ = generated.assess(generated.problem(7, index))
    assert [(each.faults, each.withheld) for each in verdicts] == [([], False)] * len(verdicts)
