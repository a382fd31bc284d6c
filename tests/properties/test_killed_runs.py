"""A run that is killed resumes to the same result, and repays no more than one batch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from properties.seeds import seed_count


@pytest.mark.skipif(sys.platform != "linux", reason="needs SIGKILL, and a fork that is safe")
def test_200_kills(tmp_path):
    each = max(20, seed_count(20))
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"], "1")
    child = subprocess.run(
        [sys.executable, "-m", "properties.killing", str(tmp_path), str(each)],
        cwd=Path(__file__).parents[1],
        env=os.environ | threads,
        capture_output=True,
        text=True,
    )
    assert child.returncode == 0, child.stderr
    kills = json.loads(child.stdout)
    assert sum(kills.values()) == 10 * each
    assert min(kills["within a transaction"], kills["between transactions"]) >= 20
