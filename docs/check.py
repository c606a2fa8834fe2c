"""Run the examples of the README, the docs, the docstrings and the notebooks.

Run ``python docs/check.py [FILE ...]`` on PyMC 6. Examples run in a temporary directory, so no
file of the project changes. The exit status is 1 if any of them fails.
"""

import contextlib
import doctest
import functools
import io
import logging
import os
import re
import runpy
import sys
import tempfile
import traceback
from pathlib import Path

import matplotlib.pyplot as plt
import nbclient
import nbformat
from markdown_it import MarkdownIt

import pymc_relbelief as rb

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "pymc_relbelief"


def run_page(path: Path) -> None:
    """Run a page's Python blocks in order, in one namespace."""
    names = {"__name__": "__main__"}
    for token in MarkdownIt().parse(path.read_text(encoding="utf-8")):
        if token.type == "fence" and token.info == "python":
            # The padding makes a traceback's line numbers those of the page.
            exec(compile("\n" * (token.map[0] + 1) + token.content, path, "exec"), names)


@functools.cache
def run_docstring(name: str) -> dict:
    """Run a public function's example, after any that it continues. Return the names it made."""
    text = getattr(rb, name).__doc__
    earlier = re.search(r"Continuing the example of :func:`(\w+)`", text)
    names = run_docstring(earlier[1]) if earlier else {}
    test = doctest.DocTestParser().get_doctest(text, names, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(test, clear_globs=False)
    if failed or not attempted:
        raise AssertionError(f"The example of {name} is missing, or prints something else.")
    return test.globs


def run(path: Path) -> None:
    """Run the examples of one file, or of the package's docstrings."""
    if path == PACKAGE:
        for name in rb.__all__:
            run_docstring(name)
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
    sys.exit(not all([*map(check, paths)]))
