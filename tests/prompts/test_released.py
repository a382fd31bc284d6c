"""Archives that release 0.2.0 wrote, by `WRITTEN`: their paid calls are reused."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from prompts.served.mock_server import Server
from prompts.templates import PLAIN

import apportion as ap

STORED = Path(__file__).parent / "released"
TEXT, WRITTEN = "a b c d e f", {"players": "words", "response": "x", "budget": 40}


def explain(model, path, **options):
    return ap.explain_prompt(model, TEXT, archive=path, **WRITTEN | options)


def fixed_model(tiny):
    """Its weights do not depend on torch's generator."""
    local, rng = tiny(local={"chat_template": PLAIN}), np.random.default_rng(0)
    for tensor in local.model.parameters():
        tensor.data = torch.tensor(rng.integers(-9, 10, tensor.shape) / 16, dtype=torch.float32)
    return local


def assert_reused(model, name, folder):
    stored = ap.load(shutil.copy(STORED / name, folder))
    assert stored.reanalyze().values == pytest.approx(stored.values, abs=2 * stored.stderr.max())
    resumed = explain(model, folder / name, budget="all")
    assert resumed.exact and all(record in resumed.records for record in stored.records)
    return resumed


def test_a_local_run_resumes(tiny, tmp_path):
    local, rows = fixed_model(tiny), []
    expected = explain(local, None, budget="all").values
    local.model.lm_head.register_forward_pre_hook(lambda _, given: rows.append(given[0].shape[1]))
    assert assert_reused(local, "local.sqlite", tmp_path).values == pytest.approx(
        expected, abs=1e-4
    )
    assert sum(rows) <= 64 - 40 + 6  # the rest, and the checks of the route and the archive


def test_a_served_run_resumes(tmp_path):
    with Server("vllm") as server:
        assert_reused(ap.ServedModel("mock", url=server.url, repeats=2), "served.sqlite", tmp_path)
        server.shutdown()
    assert sum(call.path == "/v1/completions" for call in server.calls) <= 64 - 38 + 5
