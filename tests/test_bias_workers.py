"""The result for a seed is the same on any workers, even when one is lost."""

import os
import tracemalloc

import joblib
import numpy as np
import pymc as pm
import pytest
import xarray as xr

from benchmarks.calibration_cases import normal_mean
from pymc_relbelief import bias

OPTIONS = {"ref_val": 0, "delta": 0.5, "n_sims": 256, "random_seed": 5, "progressbar": False}


def fragile_model(marker):
    """Return a model that ends the first worker process to simulate from it."""
    parent = os.getpid()

    def draw(mu, sigma, rng, size):
        if os.getpid() != parent:
            try:
                marker.touch(exist_ok=False)
            except FileExistsError:
                pass
            else:
                os._exit(1)
        return rng.normal(mu, sigma, size)

    def logp(value, mu, sigma):
        return pm.logp(pm.Normal.dist(mu, sigma), value)

    with pm.Model() as model:
        mu, sigma = pm.Normal("mu"), pm.LogNormal("sigma", 0, 0.3)
        pm.CustomDist("y", mu, sigma, logp=logp, random=draw, observed=np.zeros(8))
    return model


def test_processes_agree_with_one_job_and_survive_a_lost_worker(tmp_path):
    model = fragile_model(tmp_path / "died")
    alone = bias("mu", model=model, **OPTIONS)
    xr.testing.assert_identical(bias("mu", model=model, n_jobs=2, **OPTIONS), alone)
    assert (tmp_path / "died").exists()


def test_a_backend_that_cannot_stream_results_works_too():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=np.zeros(8))
    with joblib.parallel_config(backend="multiprocessing"):
        shared = bias("mu", model=model, n_jobs=2, **OPTIONS)
    xr.testing.assert_identical(shared, bias("mu", model=model, **OPTIONS))


def test_dask_agrees_with_one_job_and_survives_a_lost_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    model = fragile_model(tmp_path / "died")
    alone = bias("mu", model=model, **OPTIONS)
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
    }
    # The scheduler starts its HTTP server even without a dashboard.
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        result = bias("mu", model=model, n_jobs=-1, **OPTIONS)
    xr.testing.assert_identical(result, alone)
    assert (tmp_path / "died").exists()


def test_threads_agree_with_one_job():
    model = normal_mean(5)
    with joblib.parallel_config(backend="threading"):
        threaded = bias("mu", model=model, n_jobs=2, **OPTIONS)
    xr.testing.assert_identical(threaded, bias("mu", model=model, **OPTIONS))


def test_memory_does_not_grow_with_the_number_of_data_sets():
    peaks = []
    for n_sims in (16_000, 48_000):
        tracemalloc.start()
        bias("mu", model=normal_mean(1), estimation=False, **OPTIONS | {"n_sims": n_sims})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]
