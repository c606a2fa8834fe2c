import html
import pickle
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pymc_relbelief as rb
from pymc_relbelief.core.belief import Evidence
from pymc_relbelief.results.belief import to_dataset
from pymc_relbelief.results.digits import Digits
from pymc_relbelief.results.statuses import STATUSES
from tests.fitting import container
from tests.stored_rows import HOSTILE, changed, every_shape, normal_row

GROUP = to_dataset(every_shape())


def printed(table):
    return " ".join(repr(table).split())


@pytest.mark.parametrize(
    ("value", "mcse", "text"),
    [
        (1.428571, 0.02, "1.43"),
        (1.428571, 0.3, "1.4"),
        (1.428571, 0.0, "1.429"),
        (-912.3456, 0.05, "-912.35"),
        (1234.5, 30, "1230"),
        (-0.001, 0.02, "0.00"),
        (3.217e-9, 2e-11, "3.22e-09"),
        (np.inf, 0.1, "inf"),
        (np.nan, np.nan, ""),
    ],
)
def test_the_error_leads_the_digits(value, mcse, text):
    assert Digits().number(value, mcse) == text


def test_printed_numbers_are_within_their_error():
    rng = np.random.default_rng(0)
    for log, mcse in zip(
        rng.normal(size=500) * 10.0 ** rng.integers(-2, 4, 500), rng.random(500) ** 3, strict=True
    ):
        mantissa, _, exponent = Digits().ratio(log, mcse).partition("e")
        read = np.log(float(mantissa)) + int(exponent or 0) * np.log(10)
        assert abs(read - log) <= max(mcse, 1e-3)
        mantissa, _, exponent = Digits().bounds(np.nan, log, as_ratio=True)[2:].partition("e")
        assert 0 <= np.log(float(mantissa)) + int(exponent or 0) * np.log(10) - log + 1e-9 < 0.1


def test_ratios_beyond_floats_and_bounds_are_printed():
    assert Digits().ratio(-396 * np.log(10) + np.log(2.5), 0.1) == "2.5e-396"
    assert Digits().ratio(400 * np.log(10) - 1e-6, 0.1) == "1.0e+400"
    text = printed(rb.summary(GROUP))
    assert "3.43e-400" in text
    assert "< 0.014" in text
    assert "above 1 is evidence in favor" in text


def test_values_stay_numeric_under_their_stored_names():
    table = rb.summary(GROUP)
    assert isinstance(table, pd.DataFrame)
    for name in ("rb", "log_rb", "log_rb_mcse", "bf", "strength", "lrse", "plausible_prob"):
        np.testing.assert_array_equal(table[name], GROUP[name])
    assert table.loc["gappy", "status"] == "bound"
    assert len(table.loc["bimodal", "region_95%"]) == 2
    assert table.loc["count", "plausible_region"] == ((3, 9),)


@pytest.mark.parametrize(
    ("evidence", "words"),
    [
        (Evidence(0.05, 0.02), "in favor"),
        (Evidence(-0.05, 0.02), "against"),
        (Evidence(0.03, 0.02), "none"),
        (Evidence(-np.inf, 0.0), "against"),
        (Evidence(log_rb_upper=-3.0), "against"),
        (Evidence(log_rb_lower=3.0), "in favor"),
        (Evidence(log_rb_upper=3.0), ""),
    ],
)
def test_the_direction_needs_more_than_the_error(evidence, words):
    table = rb.summary(to_dataset([changed(normal_row(), evidence=evidence)]))
    assert table["evidence"].item() == words
    assert words in printed(table)


@pytest.mark.parametrize("status", STATUSES)
def test_each_status_is_explained_once(status):
    rows = [changed(normal_row(f"x[{i}]"), status=status) for i in range(5)]
    text = printed(rb.summary(to_dataset([*rows, replace(normal_row(), note="A remark.")])))
    assert text.count(STATUSES[status].cause) == text.count(STATUSES[status].cure) == 1
    assert "x[2] and 2 more" in text
    assert "mu: A remark." in text


def test_labels_and_notes_stay_text():
    rows = [replace(normal_row(label), note=f"<script>{label}") for label in HOSTILE]
    table = rb.summary(to_dataset(rows))
    markup = table._repr_html_()
    assert not re.search("<(b|script|y)", markup)
    shown = html.unescape(re.sub("<[^>]*>", "", markup))
    for label in HOSTILE:
        assert label in repr(table)
        assert shown.count(label) == 3  # the row, the note's subject and the note
        assert rb.summary(to_dataset(rows), label).index.tolist() == [label]


def test_the_table_behaves_as_a_dataframe():
    table = rb.summary(GROUP)
    assert "3.43e-400" in repr(table.sort_values("log_rb").head(1))
    assert repr(pickle.loads(pickle.dumps(table))) == repr(table)
    for derived in (table[["log_rb"]], table.isna(), table.T, table[["rb"]].describe()):
        assert repr(derived) == repr(pd.DataFrame(derived))
    table.loc["mu", "log_rb"] = 7.0
    assert "7.00" in repr(table)


def test_round_to():
    exact = GROUP["rb"].sel(quantity="mu").item()
    for round_to, value in ((np.int64(1), 3.2), ("3g", 3.15), ("none", exact), (None, exact)):
        assert rb.summary(GROUP, round_to=round_to).loc["mu", "rb"] == value
        assert "e-400" in repr(rb.summary(GROUP, round_to=round_to))
    with pytest.raises(ValueError, match="round_to"):
        rb.summary(GROUP, round_to="two")


def test_rows_are_selected_as_in_arviz():
    group = to_dataset([normal_row(label) for label in ("mu", "theta[a]", "theta[b]", "theta_sd")])

    def labels(*arguments):
        return rb.summary(group, *arguments).index.tolist()

    assert labels("theta") == ["theta[a]", "theta[b]"]
    assert labels(["theta[b]", "mu"]) == ["theta[b]", "mu"]
    assert labels("~theta") == ["mu", "theta_sd"]
    assert labels(["theta", "~[a"], "like") == ["theta[b]", "theta_sd"]
    assert labels("^m|d$", "regex") == ["mu", "theta_sd"]
    assert rb.summary(group.sel(quantity="mu")).index.tolist() == ["mu"]
    with pytest.raises(KeyError, match="'theta'"):
        labels("thetta")


def test_a_missing_group_names_the_cure():
    with pytest.raises(ValueError, match="Call relative_belief"):
        rb.summary(container(posterior={"x": np.zeros((1, 5))}))
