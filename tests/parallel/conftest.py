import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 9)), columns=list("abcdefghi"))
    frame.index = frame.index * 3 + 5
    outcome = frame.a * frame.b * frame.c + np.sin(frame.d + frame.e) + frame.f * (frame.g > 0)
    return frame, outcome


@pytest.fixture(scope="session")
def cluster():
    """A scheduler and two worker processes, on this machine's loopback address."""
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="session", params=["threads", "processes", "dask"])
def executor(request):
    if request.param == "dask":
        yield request.getfixturevalue("cluster").get_executor()
        return
    spawn = multiprocessing.get_context("spawn")
    threads = request.param == "threads"
    with ThreadPoolExecutor(3) if threads else ProcessPoolExecutor(2, spawn) as pool:
        yield pool
