"""Every distribution that PyMC exports is read rightly, or is refused in words that name it."""

import inspect
import warnings

import numpy as np
import pymc as pm
import pytest
from packaging.version import Version
from scipy.stats import norm

import pymc_relbelief as rb
from pymc_relbelief.adapter.experiment import Design
from pymc_relbelief.adapter.prior import draw_prior
from pymc_relbelief.adapter.view import view_model
from tests.fitting import assess, container

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

RING = np.array([[0, 1, 0, 1], [1, 0, 1, 0], [0, 1, 0, 1], [1, 0, 1, 0]])
COV, GRID = np.array([[1.0, 0.6], [0.6, 2.0]]), np.linspace(0, 3, 40)
SHARES, CUTS, START = np.array([0.2, 0.3, 0.5]), np.array([-1.0, 1.0]), pm.Normal.dist()
WALK = {"init_dist": pm.MvNormal.dist(np.zeros(2), COV), "steps": 2}

# Each takes a number near 1, which is a parameter when the distribution is a likelihood.
FAMILIES = {
    "AR": lambda s: {"rho": [0.5], "sigma": s, "init_dist": START, "steps": 2},
    "AsymmetricLaplace": lambda s: {"kappa": 2.0, "mu": 0, "b": s},
    "Bernoulli": lambda s: {"p": s / 3},
    "Beta": lambda s: {"alpha": 2, "beta": s},
    "BetaBinomial": lambda s: {"alpha": 2, "beta": s, "n": 6},
    "Binomial": lambda s: {"n": 6, "p": s / 3},
    "CAR": lambda s: {"mu": np.zeros(4), "W": RING, "alpha": 0.5, "tau": 2 * s},
    "Categorical": lambda s: {"logit_p": SHARES * s},
    "Cauchy": lambda s: {"alpha": 0, "beta": s},
    "Censored": lambda s: {"dist": pm.Normal.dist(0, s), "lower": -1, "upper": 2},
    "ChiSquared": lambda s: {"nu": 3 * s},
    "DiracDelta": lambda s: {"c": s},
    "Dirichlet": lambda s: {"a": 10 * SHARES * s},
    "DirichletMultinomial": lambda s: {"n": 5, "a": 10 * SHARES * s},
    "DiscreteUniform": lambda s: {"lower": 3, "upper": 8 + (s > 1)},
    "DiscreteWeibull": lambda s: {"q": 0.7, "beta": s},
    "EulerMaruyama": lambda s: {
        "dt": 0.5,
        "sde_fn": lambda x, k: (-x, k),
        "sde_pars": (s,),
        "init_dist": START,
        "steps": 2,
    },
    "ExGaussian": lambda s: {"mu": 0, "sigma": 1, "nu": s},
    "Exponential": lambda s: {"lam": s},
    "Flat": lambda s: {},
    "GARCH11": lambda s: {
        "omega": s,
        "alpha_1": 0.2,
        "beta_1": 0.3,
        "initial_vol": 1.0,
        "steps": 2,
    },
    "Gamma": lambda s: {"alpha": 2, "beta": s},
    "GaussianRandomWalk": lambda s: {"sigma": s, "init_dist": START, "steps": 2},
    "Geometric": lambda s: {"p": s / 3},
    "Gumbel": lambda s: {"mu": 0, "beta": s},
    "HalfCauchy": lambda s: {"beta": s},
    "HalfFlat": lambda s: {},
    "HalfNormal": lambda s: {"sigma": s},
    "HalfStudentT": lambda s: {"nu": 3, "sigma": 60 * s},
    "HurdleGamma": lambda s: {"psi": 0.7, "alpha": 2, "beta": s},
    "HurdleLogNormal": lambda s: {"psi": 0.7, "mu": 0, "sigma": s},
    "HurdleNegativeBinomial": lambda s: {"psi": 0.7, "mu": 3 * s, "alpha": 2},
    "HurdlePoisson": lambda s: {"psi": 0.7, "mu": 3 * s},
    "HyperGeometric": lambda s: {"N": 20, "k": 8 + (s > 1), "n": 6},
    "ICAR": lambda s: {"W": RING, "sigma": s, "zero_sum_stdev": 0.1},
    "Interpolated": lambda s: {"x_points": GRID, "pdf_points": np.exp(-GRID)},
    "InverseGamma": lambda s: {"alpha": 3, "beta": s},
    "KroneckerNormal": lambda s: {"mu": np.zeros(4), "covs": [COV, COV], "sigma": s},
    "Kumaraswamy": lambda s: {"a": 2, "b": s},
    "LKJCholeskyCov": lambda s: {
        "n": 3,
        "eta": 2,
        "sd_dist": pm.Gamma.dist(5, 5 * s),
        "compute_corr": False,
    },
    "LKJCorr": lambda s: {"n": 3, "eta": 2},
    "Laplace": lambda s: {"mu": 0, "b": s},
    "LogNormal": lambda s: {"sigma": s},
    "Logistic": lambda s: {"s": s},
    "LogitNormal": lambda s: {"mu": 0, "sigma": s},
    "MatrixNormal": lambda s: {"mu": np.zeros((2, 2)), "rowcov": COV * s, "colcov": COV},
    "Mixture": lambda s: {"w": [0.3, 0.7], "comp_dists": [START, pm.Laplace.dist(1, s)]},
    "Moyal": lambda s: {"sigma": s},
    "Multinomial": lambda s: {"n": 5, "p": SHARES * (2 - s) + (s - 1) / 3},
    "MvGaussianRandomWalk": lambda s: dict(mu=np.zeros(2), cov=COV * s, **WALK),
    "MvNormal": lambda s: {"mu": np.zeros(2), "cov": COV * s},
    "MvStudentT": lambda s: {"nu": 5, "mu": np.zeros(2), "scale": COV * s},
    "MvStudentTRandomWalk": lambda s: dict(nu=5, mu=np.zeros(2), scale=COV * s, **WALK),
    "NegativeBinomial": lambda s: {"mu": 3 * s, "alpha": 2},
    "Normal": lambda s: {"sigma": s},
    "NormalMixture": lambda s: {"w": [0.3, 0.7], "mu": [0, 1], "sigma": s},
    "OrderedLogistic": lambda s: {"eta": s, "cutpoints": CUTS},
    "OrderedMultinomial": lambda s: {"eta": s, "cutpoints": CUTS, "n": 5},
    "OrderedProbit": lambda s: {"eta": s, "cutpoints": CUTS},
    "Pareto": lambda s: {"alpha": 3 * s, "m": 1},
    "Poisson": lambda s: {"mu": 3 * s},
    "RandomWalk": lambda s: {
        "init_dist": START,
        "innovation_dist": pm.Laplace.dist(0, s),
        "steps": 2,
    },
    "Rice": lambda s: {"nu": 2, "sigma": s},
    "SkewNormal": lambda s: {"sigma": s, "alpha": 2},
    "SkewStudentT": lambda s: {"a": 3, "b": 4, "sigma": s},
    "StickBreakingWeights": lambda s: {"alpha": 2 * s, "K": 2},
    "StudentT": lambda s: {"nu": 4, "sigma": s},
    "Triangular": lambda s: {"lower": 0, "c": s, "upper": 3},
    "Truncated": lambda s: {"dist": pm.Laplace.dist(0, s), "lower": -1, "upper": 3},
    "TruncatedNormal": lambda s: {"mu": 0, "sigma": s, "lower": -1, "upper": 3},
    "Uniform": lambda s: {"lower": -1, "upper": s},
    "VonMises": lambda s: {"mu": 0, "kappa": s},
    "Wald": lambda s: {"mu": 1, "lam": 2 * s},
    "Weibull": lambda s: {"alpha": 2, "beta": s},
    "Wishart": lambda s: {"nu": 4, "V": COV * s},
    "ZeroInflatedBinomial": lambda s: {"psi": 0.7, "n": 6, "p": s / 3},
    "ZeroInflatedNegativeBinomial": lambda s: {"psi": 0.7, "mu": 3 * s, "alpha": 2},
    "ZeroInflatedPoisson": lambda s: {"psi": 0.7, "mu": 3 * s},
    "ZeroSumNormal": lambda s: {"sigma": s, "shape": 3},
}
BASES = {"Continuous", "Discrete", "Distribution", "SymbolicRandomVariable"}
ALIASES = {"DensityDist", "Lognormal"}
# The first two are the user's own code, and have tests of their own. The last needs a package.
APART = {"CustomDist", "Simulator", "PolyaGamma"}
READ = sorted(FAMILIES.keys() - {"Flat", "HalfFlat", "DiracDelta"})
# PyMC's sampler of the first is wrong, and the others have atoms that no sampler of a fit sees.
MISDRAWN = {"CAR", "Censored", "HurdleGamma", "HurdleLogNormal"}
if Version(pm.__version__) < Version("6.5"):
    MISDRAWN.add("HalfStudentT")  # whose logp overflows with small integers


def test_no_distribution_is_left_out():
    exported = {name for name in pm.distributions.__all__ if inspect.isclass(getattr(pm, name))}
    assert exported == {*FAMILIES, *BASES, *ALIASES, *APART}


def check_density(view, space, points):
    """The batched density is PyMC's own."""
    logp = view.model.compile_logp(mode="FAST_COMPILE")
    arrays = space.unpack(points[:3])
    own = [logp({view.value_vars[n].name: a[row] for n, a in arrays.items()}) for row in range(3)]
    assert view.density(space).log(points[:3]) == pytest.approx(np.array(own), rel=1e-6)


@pytest.mark.parametrize("name", READ)
def test_as_a_prior(name):
    """One element is seen with noise. The prior's draws give the exact evidence for it."""
    rng = np.random.default_rng(0)
    with pm.Model() as model, warnings.catch_warnings(record=True, action="always") as caught:
        x = getattr(pm, name)("x", **FAMILIES[name](1))
        last = pm.Deterministic("last", x.ravel()[-2:][0] if x.ndim else x)
        view = view_model(model)
        prior = draw_prior(view, ["x"], 16000, rng)
    assert any("two definitions of x" in str(w.message) for w in caught) == (name in MISDRAWN)
    draws = view.constrain(prior.space, prior.draws.points)["x"]
    values = draws.reshape(len(draws), -1)[:, -2:][:, 0]
    low, ref, seen, high = np.quantile(values, [0.1, 0.45, 0.7, 0.9], method="lower")
    with model:
        pm.Normal("y", last, noise := (high - low) / 2, observed=float(seen))
    check_density(view_model(model), prior.space, prior.draws.points)

    weights = norm.pdf(seen, values, noise)
    rows = rng.choice(len(values), (4, 500), p=weights / weights.sum())
    idata, log_ml = container(posterior={"x": draws[rows]}), np.log(weights.mean())
    # Draws by MCMC are worth fewer.
    error = (
        weights.std() / weights.mean() / np.sqrt(len(weights) / (1 + 3 * bool(prior.draws.chains)))
    )
    with warnings.catch_warnings(action="ignore"):
        row = assess(idata, model, "last", ref_vals=ref)
        mass = rb.marginal_likelihood(idata, model=model, random_seed=0, extend_inferencedata=False)
    assert (row["status"], mass["status"]) == ("ok", "ok")
    exact = norm.logpdf(seen, ref, noise) - log_ml
    assert abs(row["log_rb"] - exact) < 4 * np.hypot(row["log_rb_mcse"], error)
    assert abs(mass["log_ml"] - log_ml) < 4 * np.hypot(mass["log_ml_mcse"], error)


@pytest.mark.parametrize("name", READ)
def test_as_a_likelihood(name):
    """Its density is PyMC's, and its simulated data pass the test against that density."""
    family = getattr(pm, name)
    with pm.Model() as model:
        family("x", **FAMILIES[name](1))
    with warnings.catch_warnings(action="ignore"):
        view = view_model(model)
        prior = draw_prior(view, ["x"], 16, np.random.default_rng(0), exact_count=True)
    observed = view.constrain(prior.space, prior.draws.points)["x"][0]
    with pm.Model() as model:
        family("x", **FAMILIES[name](pm.Uniform("s", 0.8, 1.2)), observed=observed)
    view = view_model(model)
    prior = draw_prior(view, ["s"], 16, np.random.default_rng(0), exact_count=True)
    check_density(view, prior.space, prior.draws.points)
    if name in ("CAR", "ICAR"):
        with pytest.raises(ValueError, match=r"cannot be simulated: .* of x"):
            Design(view, None).experiment()
    else:
        Design(view, None).experiment()


@pytest.mark.parametrize(
    ("name", "cause"),
    [("Flat", "x is improper"), ("HalfFlat", "x is improper"), ("DiracDelta", "x: it is constant")],
)
def test_a_prior_without_evidence_is_refused(name, cause):
    with pm.Model() as model:
        x = getattr(pm, name)("x", **FAMILIES[name](1))
        pm.Normal("y", x, 0.1, observed=1)
    draws = np.random.default_rng(0).normal(1, 0.1 * (name != "DiracDelta"), (4, 500))
    with pytest.raises(ValueError, match=cause):
        assess(container(posterior={"x": draws}), model, "x", ref_vals=1)
