"""A service: its first explanation, and one record among many."""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.jobs.base import scratch
from benchmarks.jobs.tables import Explain, Prepared

PROGRAM = """
import sys, numpy, pandas, xgboost
model = xgboost.Booster(model_file=sys.argv[1])
rows, background = map(pandas.read_parquet, sys.argv[2:4])
import {library}
numpy.save(sys.argv[4], {values})
"""


class Started(Explain):
    """A new process, from its imports to its values. If cold, its cache of kernels is empty."""

    def __init__(self, count, is_cold):
        super().__init__(count)
        self.is_cold = is_cold

    def in_new_process(self, library, values):
        program, out = PROGRAM.format(library=library, values=values), scratch(".npy")
        with TemporaryDirectory() as empty:
            settings = {"NUMBA_CACHE_DIR": empty} if self.is_cold else {}
            words = [sys.executable, "-c", program, *self.files(), out]
            subprocess.run(words, env=os.environ | settings, capture_output=True, check=True)
        return np.load(out)

    def load(self):
        """Fills the cache, unless the process will not read it."""
        if not self.is_cold:
            self.run()
        return self

    def run(self):
        values = "apportion.explain(model, rows, background=background).values"
        return self.in_new_process("apportion", values)

    def command(self):
        return None


class Reasons(Prepared):
    def load(self):
        super().load().run()
        return self

    def run(self):
        self.explainer(self.rows).reasons()
