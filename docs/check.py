"""Run the examples of the README, the docs, the docstrings and the notebooks.

Run ``python docs/check.py [FILE ...]`` on PyMC 6. Examples run in a temporary directory, so no
file of the project changes. The exit status is 1 if any of them fails.
"""

import contextlib
import doctest
import io
import logging
import os
import runpy
import sys
import tempfile
import traceback
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import nbclient
import nbformat
import numpy as np
import pymc as pm
from joblib import Parallel, delayed
from markdown_it import MarkdownIt

import pymc_relbelief as rb

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "pymc_relbelief"
# These pages show calls on a fit that the reader already has.
FRAGMENT_PAGES = ("format.md", "plots.md")
# These docstrings assume a surrounding `with model:`.
IN_CONTEXT = ("prior_sensitivity", "plot_prior_sensitivity")


def make_model(n: int) -> pm.Model:
    """Build the model of a normal mean with n observations."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=np.zeros(n))
    return model


def assumed_names() -> dict:
    """Define what a fragment takes for granted: two nested models, and their fits."""
    x = np.linspace(-1, 1, 12)
    fits, models = [], []
    for has_slope in (False, True):
        with pm.Model() as model:
            theta = pm.Normal("theta", shape=2)
            pm.Deterministic("diff", theta[0] - theta[1])
            mean = pm.Normal("effect") + theta[np.arange(12) % 2]
            pm.Normal("y", mean + (pm.Normal("slope") * x if has_slope else 0), observed=x**3)
            fit = pm.sample(chains=4, random_seed=1, progressbar=False)
            rb.marginal_likelihood(fit, random_seed=1)
            rb.relative_belief(fit, ["diff", "theta"], ref_vals=0, random_seed=1)
        fits.append(fit)
        models.append(model)
    return {
        "az": az, "np": np, "pm": pm, "rb": rb, "null": models[0], "full": model, "model": model,
        "idata0": fits[0], "idata1": fit, "idata": fit, "make_model": make_model,
        "fit0": fits[0], "fit1": fit, "fit2": fits[0], "fit3": fit, "priors": {"fitted": {}},
    }  # fmt: skip


def run_page(path: Path) -> None:
    """Run a page's Python blocks in order, in one namespace."""
    names = {"__name__": "__main__"} | (assumed_names() if path.name in FRAGMENT_PAGES else {})
    for token in MarkdownIt().parse(path.read_text(encoding="utf-8")):
        if token.type == "fence" and token.info == "python":
            # The padding makes a traceback's line numbers those of the page.
            exec(compile("\n" * (token.map[0] + 1) + token.content, path, "exec"), names)


def run_docstrings() -> None:
    """Run each public function's example. One marked SKIP is a fragment: it must not raise."""
    assumed = assumed_names()
    for name in rb.__all__:
        for test in doctest.DocTestFinder().find(getattr(rb, name), globs=dict(assumed)):
            with assumed["model"] if name in IN_CONTEXT else contextlib.nullcontext():
                if any(doctest.SKIP in example.options for example in test.examples):
                    source = "".join(example.source for example in test.examples)
                    exec(compile(source, f"<example of {name}>", "exec"), test.globs)
                elif doctest.DocTestRunner().run(test).failed:
                    raise AssertionError(f"The example of {name} prints something else.")


def run(path: Path) -> None:
    """Run the examples of one file, or of the package's docstrings."""
    if path == PACKAGE:
        run_docstrings()
    elif path.suffix == ".ipynb":
        nbclient.execute(nbformat.read(path, as_version=4), timeout=300)
    elif path.suffix == ".py":
        runpy.run_path(str(path), run_name="__main__")
    else:
        run_page(path)


def check(path: Path) -> bool:
    """Report whether a file's examples run, with their output if they do not."""
    plt.switch_backend("agg")
    logging.getLogger("pymc").setLevel(logging.WARNING)
    output, passed = io.StringIO(), True
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        try:
            with contextlib.redirect_stdout(output):
                run(path)
        except Exception:
            passed = False
            print(output.getvalue(), traceback.format_exc())
    plt.close("all")
    print("ok    " if passed else "FAILED", os.path.relpath(path, ROOT), flush=True)
    return passed


if __name__ == "__main__":
    patterns = ("notebooks/*.ipynb", "README.md", "docs/*.md", "docs/methods/*.md", "examples/*.py")
    everything = [PACKAGE, *(path for pattern in patterns for path in sorted(ROOT.glob(pattern)))]
    paths = [Path(argument).resolve() for argument in sys.argv[1:]] or everything
    sys.exit(not all(Parallel(n_jobs=2, batch_size=1)(map(delayed(check), paths))))
