"""The reference pages keep up with the code. docs/check.py runs the examples."""

import re
from pathlib import Path

import pymc_relbelief as rb
from pymc_relbelief.results import calibration, marginal, statuses

DOCS = Path(__file__).parents[1] / "docs"


def test_glossary_has_a_cause_and_a_cure_for_each_status():
    text = (DOCS / "glossary.md").read_text(encoding="utf-8")
    listed = re.findall(r"^\| `(\w+)` \| [^|]+ \| [^|]+ \|$", text, re.MULTILINE)
    known = statuses.STATUSES | marginal.MODEL_STATUSES | calibration.STATUSES
    assert set(listed) == {*known, *statuses.LRSE_STATUSES}


def test_api_page_lists_each_public_function():
    text = (DOCS / "api.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^   (\w+)$", text, re.MULTILINE)) == sorted(rb.__all__)
