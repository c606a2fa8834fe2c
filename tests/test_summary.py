import html
import pickle
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pymc_relbelief as rb
from pymc_relbelief.core.belief import Evidence, Inferences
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
        assert shown.count(label) == 4  # two blocks, the note's subject and the note
        assert rb.summary(to_dataset(rows), label).index.tolist() == [label]


def test_the_table_behaves_as_a_dataframe():
    table = rb.summary(GROUP)
    assert "3.43e-400" in repr(table.sort_values("log_rb").head(1))
    assert repr(pickle.loads(pickle.dumps(table))) == repr(table)
    for derived in (table[["log_rb"]], table.isna(), table.T, table[["rb"]].describe()):
        assert repr(derived) == repr(pd.DataFrame(derived))
    table.loc["mu", "log_rb"] = 7.0
    assert "7.00" in repr(table)


def test_the_printout_fits_a_terminal_in_blocks():
    lines = repr(rb.summary(GROUP, ["no hypothesis", "far", "count"])).splitlines()
    assert max(map(len, lines)) <= 80
    headers = [line.split() for line in lines if line.startswith(("hypothesis", "quantity"))]
    assert [" ".join(header[1:]) for header in headers] == [
        "rb log_rb log_rb_mcse evidence strength status",
        "prior_prob posterior_prob bf",
        "lrse rb_max region_95% plausible_region plausible_prob",
    ]
    labels = ("no hypothesis", "far", "count")
    assert [sum(line.startswith(label) for line in lines) for label in labels] == [1, 2, 3]


def test_a_row_with_no_hypothesis_shows_a_status_that_is_not_ok():
    row = changed(normal_row(ref=None), status="r_hat")
    assert "0.936 r_hat" in printed(rb.summary(to_dataset([row])))


def test_negligible_errors_and_lost_strengths_are_bounds():
    exact = changed(normal_row(), evidence=Evidence(1e-10, 1e-10))
    assert "mu = 0 1.000 0.000 < 0.0001 none" in printed(rb.summary(to_dataset([exact])))
    lost = changed(
        normal_row(), evidence=Evidence(-66.594, 0.005), inferences=Inferences(3e-32, 6e-30)
    )
    assert "against < 1.2e-29 ok" in printed(rb.summary(to_dataset([lost])))


@pytest.mark.parametrize("count", [60, 61, 500])
def test_a_long_table_is_cut_as_pandas_cuts_it(count):
    one = normal_row()
    table = rb.summary(to_dataset([replace(one, label=f"x[{i}]") for i in range(count)]))
    shown = list(range(count)) if count <= 60 else [*range(5), *range(count - 5, count)]
    for text in (repr(table), table._repr_html_()):
        assert list(map(int, re.findall(r"x\[(\d+)\] = 0", text))) == shown
        assert ("..." in text) == (f"[{count} rows]" in text) == (count > 60)


def test_round_to():
    exact = GROUP["rb"].sel(quantity="mu").item()
    for round_to, value in ((np.int64(1), 3.2), ("3g", 3.15), ("none", exact), (None, exact)):
        assert rb.summary(GROUP, round_to=round_to).loc["mu", "rb"] == value
        assert "e-400" in repr(rb.summary(GROUP, round_to=round_to))
    # The exp of the rounded log would be 3.0.
    assert "mu = 0 3.2 1.1" in printed(rb.summary(GROUP, round_to=1))
    assert "mu = 0 3.2 1.1" in printed(rb.summary(GROUP, round_to="2g"))
    assert "far = 0 3.4e-400 -919.8" in printed(rb.summary(GROUP, round_to=1))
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
