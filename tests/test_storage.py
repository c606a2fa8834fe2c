"""The stored group in files. Run this module to write this stack's file of the current format."""

from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import pymc_relbelief as rb
from pymc_relbelief.results.belief import FORMAT_VERSION, GROUP, merge, to_dataset
from pymc_relbelief.results.containers import find_group, set_group
from tests.fitting import PYMC_6, container
from tests.stored_rows import HOSTILE, every_shape, normal_row

DATA = Path(__file__).parent / "data"
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:Glyph")


def stored_fit(draws=100):
    mu = np.random.default_rng(0).normal(0.2, 0.2, (2, draws))
    log_likelihood = stats.norm.logpdf(np.linspace(-1, 1, 8), mu[..., None])
    idata = container(posterior={"mu": mu}, log_likelihood={"y": log_likelihood})
    rows = every_shape() + [normal_row(label, points=20) for label in HOSTILE]
    set_group(idata, GROUP, to_dataset(rows))
    return idata


def reloaded(idata, path):
    if path.suffix == ".nc":
        idata.to_netcdf(str(path))
        return az.from_netcdf(str(path))
    # InferenceData.to_zarr does not support zarr 3.
    (idata if PYMC_6 else idata.to_datatree()).to_zarr(str(path))
    tree = xr.open_datatree(path, engine="zarr")
    return tree if PYMC_6 else az.from_datatree(tree)


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_a_file_holds_the_whole_group_and_takes_more_rows(tmp_path, suffix):
    idata = stored_fit()
    back = reloaded(idata, tmp_path / f"first{suffix}")
    xr.testing.assert_identical(find_group(back, GROUP).compute(), find_group(idata, GROUP))
    assert repr(rb.summary(back)) == repr(rb.summary(idata))

    new = to_dataset([normal_row("a label longer than all before it", ci_probs=(0.8,), points=300)])
    set_group(back, GROUP, merge(find_group(back, GROUP), new))
    again = reloaded(back, tmp_path / f"second{suffix}")
    expected = merge(find_group(idata, GROUP), new)
    xr.testing.assert_identical(find_group(again, GROUP).compute(), expected)


@pytest.mark.parametrize("writer", ["arviz0", "arviz1"])
def test_files_of_both_generations_open(writer):
    idata = az.from_netcdf(str(DATA / f"format1_{writer}.nc"))
    table = rb.summary(idata)
    exact = stats.norm.logpdf(0.2, 0, 0.2) - stats.norm.logpdf(0.2, 0, np.hypot(1, 0.2))
    assert table.loc["mu", "log_rb"] == pytest.approx(exact)
    assert table.index[-len(HOSTILE) :].tolist() == HOSTILE
    assert table.loc["gappy", ["status", "predictive"]].tolist() == ["bound", True]
    assert set(find_group(idata, GROUP).variables) == set(to_dataset([normal_row()]).variables)
    assert rb.plot_rb(idata, ["bimodal", "count"]).viz["plot"].size == 2
    plt.close("all")


@pytest.mark.filterwarnings("ignore")
def test_arviz_still_works():
    idata = stored_fit()
    assert az.summary(idata).index.tolist() == ["mu"]
    assert np.isfinite(az.loo(idata, pointwise=True).pareto_k).all()
    az.plot_trace(idata)
    plt.close("all")
    assert float(idata.mean()["posterior"]["mu"]) == pytest.approx(0.2, abs=0.05)
    assert repr(rb.summary(idata.sel(draw=slice(10)))) == repr(rb.summary(idata))


def test_merging_equals_storing_together():
    rows = every_shape()
    better = normal_row("far", ci_probs=(0.8, 0.95), points=200)
    for split in (1, 3, len(rows) - 1):
        merged = merge(merge(None, to_dataset(rows[:split])), to_dataset(rows[split:]))
        xr.testing.assert_identical(merged, to_dataset(rows))
    replaced = merge(merged, to_dataset([better]))
    xr.testing.assert_identical(replaced, to_dataset([rows[0], better, *rows[2:]]))


def test_rows_keep_their_own_curves_and_regions():
    rows = every_shape()
    group = to_dataset(rows)
    for row in rows:
        stored, curve = group.sel(quantity=row.label), row.belief.curve
        np.testing.assert_array_equal(stored["curve_log_rb"][: len(curve.grid)], curve.log_rb)
        assert stored["grid"].count() == len(curve.grid)
        for prob, region in zip(row.question.ci_probs, row.belief.regions, strict=False):
            at = stored.sel(ci_prob=prob)
            np.testing.assert_array_equal(at["region"][: int(at["region_pieces"])], region.pieces)
    np.testing.assert_array_equal(group["bf"], np.exp(group["log_bf"]))


def test_bad_groups_are_refused():
    group = to_dataset([normal_row()])
    newer = group.assign_attrs(format_version=FORMAT_VERSION + 1)
    with pytest.raises(ValueError, match="Upgrade"):
        merge(newer, group)
    with pytest.raises(ValueError, match="Upgrade"):
        rb.summary(newer)
    with pytest.raises(ValueError, match="not a relative_belief group"):
        rb.summary(xr.Dataset({"x": 1}))
    with pytest.raises(ValueError, match="label 'mu'"):
        to_dataset([normal_row(), normal_row()])


if __name__ == "__main__":
    stored_fit(10).to_netcdf(str(DATA / f"format{FORMAT_VERSION}_arviz{int(PYMC_6)}.nc"))
