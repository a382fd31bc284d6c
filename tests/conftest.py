"""Settings that save the suite time. Its workers and their children inherit the environment."""

import gc
import os

# Inputs are small and each core has a worker, so a library's further threads would only wait.
# The tests of threads ask for their own.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(name, "1")

# The libraries under test hold about a million objects, which each search for cycles would visit.
gc.set_threshold(10_000)


def pytest_collection_finish():
    gc.freeze()


def pytest_sessionfinish():
    gc.freeze()
