"""One local model among threads, and among edits of its weights."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier, BrokenBarrierError

import numpy as np
import pytest
import torch

import apportion as ap


def explain(model, text="a b c", **options):
    return ap.explain_prompt(model, text, players="words", **{"response": "d"} | options)


def test_threads_take_turns_on_a_local_model(tiny):
    local, texts, meeting, met = tiny(), ["a b c", "d e"], Barrier(2), []
    alone = [explain(local, text).values for text in texts]

    def meet(*_):
        with suppress(BrokenBarrierError):
            met.append(meeting.wait(0.5))

    local.model.register_forward_pre_hook(meet)
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(lambda text: explain(local, text).values, texts))
    np.testing.assert_array_equal(np.concatenate(together), np.concatenate(alone))
    assert not met


def test_a_judge_may_ask_the_same_model(tiny):
    local = tiny()
    result = explain(local, "a", value=lambda *_: explain(local).prediction, max_new_tokens=1)
    assert result.prediction == explain(local).prediction


def test_an_edit_of_one_weight_makes_another_model(tiny, tmp_path):
    local = tiny()
    result = explain(local, archive=tmp_path / "run")
    weight = local.model.model.layers[0].mlp.up_proj.weight.data
    weight[1, 1] = torch.nextafter(weight[1, 1], torch.tensor(9.0))
    with pytest.raises(ap.ArchiveError, match="another game"):
        explain(local, archive=tmp_path / "run")
    with pytest.raises(ap.InputError, match="same model"):
        result.refine(local)
