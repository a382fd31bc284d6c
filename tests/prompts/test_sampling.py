"""Sampled generation, and where a model that is given by name is loaded."""

import numpy as np
import pytest
import torch

import apportion as ap
from apportion.prompts.local import checkpoints


def is_ascii(text, response):
    return float(text.isascii())


def explain(model, **options):
    options = {"value": is_ascii, "max_new_tokens": 1, "budget": 1500} | options
    return ap.explain_prompt(model, "a b", players="words", response="x", **options)


@pytest.mark.parametrize("options", [{"temperature": 2.0}, {"top_k": 9}, {"top_p": 0.6}])
def test_sampled_values_cover_those_of_the_mean_payoff(tiny, plain, options):
    model = tiny(local=options)
    tokens = [model.tokenizer.decode([i], skip_special_tokens=True) for i in range(258)]

    def mean_payoff(text):
        logits = plain.distributions(model, plain.ids(model, text), [0])[0]
        chances, order = (logits / options.get("temperature", 1)).softmax(0).sort(descending=True)
        kept = chances.cumsum(0) - chances < options.get("top_p", 2)
        kept[options.get("top_k", 258) :] = False
        return np.average([tokens[i].isascii() for i in order[kept]], weights=chances[kept])

    none, a, b, both = map(mean_payoff, ["", "a", "b", "a b"])
    state = torch.get_rng_state()
    result = explain(model)
    truth = np.array([a - none + both - b, b - none + both - a]) / 2
    assert (np.abs(result.values - truth) < 3 * result.stderr).all()
    assert result.stderr.max() < 0.04 and not result.exact
    assert torch.equal(state, torch.get_rng_state())


def test_the_seed_sets_the_samples_and_an_archive_resumes(tiny, tmp_path):
    model, options = tiny(local={"temperature": 1}), {"budget": 60, "archive": tmp_path / "a"}
    first, again = explain(model, **options), explain(model, **options)
    np.testing.assert_allclose(again.values, first.values, atol=0.2)
    assert np.array_equal(explain(model, budget=60).values, first.values)
    assert not np.array_equal(explain(model, budget=60, seed=1).values, first.values)
    with pytest.raises(ap.ArchiveError):
        explain(tiny(local={"temperature": 2}), **options)


def test_sampling_is_refused_where_it_would_do_nothing(tiny):
    with pytest.raises(ap.InputError, match="not sampled"):
        explain(tiny(local={"top_k": 3}), value="logprob")
    with pytest.raises(ap.InputError, match="top_k does not apply"):
        tiny(head="SequenceClassification", local={"top_k": 3})
    with pytest.raises(ap.InputError, match="above 0"):
        tiny(local={"temperature": 0})


def test_a_model_that_is_too_large_for_one_gpu_is_spread(tiny, tmp_path, monkeypatch):
    """The GPU is simulated, so "auto" finds only the CPU."""
    own = tiny()
    own.model.save_pretrained(tmp_path)
    own.tokenizer.save_pretrained(tmp_path)
    size, moved = own.model.get_memory_footprint(), []
    monkeypatch.setattr(checkpoints, "default_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(type(own.model), "to", lambda self, place: moved.append(place) or self)
    for free, is_moved in ((2 * size, True), (size, False)):
        moved.clear()
        monkeypatch.setattr(checkpoints, "free_bytes", lambda device, free=free: free)
        loaded = ap.LocalModel(tmp_path)
        assert (torch.device("cuda") in moved) == is_moved
    values = [ap.explain_prompt(m, "a b", response="c").values for m in (own, loaded)]
    np.testing.assert_allclose(*values, atol=1e-5)


def test_mps_is_used_where_present(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert checkpoints.default_device().type == "mps"
