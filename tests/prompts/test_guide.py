"""Attention gates as a guide, and the default that stops once the leading players are settled."""

from zlib import crc32

import numpy as np
import pytest
import torch

import apportion as ap
from apportion.estimators.entries import GUIDES
from apportion.prompts.local import gates

WORDS = "a b c d e f g h i j k l"
SHORT = {"response": "xyz", "players": "words", "budget": 10}
FILLER = [f"Fact {i} is dull." for i in range(60)]


def effects(result):
    """(players, tokens), or None for a run without a guide."""
    [entry] = result._journal().at(GUIDES)
    return np.array(*entry.header.values()) if entry.header else None


@pytest.fixture(scope="module")
def local(tiny):
    return tiny()


@pytest.fixture(scope="module")
def guided(local):
    return ap.explain_prompt(local, WORDS, **SHORT)


def test_the_guide_is_the_slope_of_plain_passes_by_each_gate(local, guided):
    ids = torch.tensor([local.tokenizer.encode(WORDS + "xyz")])
    size, first = ids.shape[1], len(WORDS) - 1

    @torch.no_grad()
    def logprobs(shifts):
        mask = torch.full((size, size), -1e9).triu(1)
        mask[first:-1, : len(WORDS) : 2] += torch.tensor(shifts.T)
        table = local.model(ids, attention_mask=mask[None, None]).logits[0].log_softmax(-1)
        return table[range(first, size - 1), ids[0, first + 1 :]].numpy()

    def slopes(shifts):
        weights = 1 / (1 + gates.LEAST_DOUBT - np.exp(logprobs(shifts)))
        steps = 0.02 * np.eye(36).reshape(36, 12, 3)
        rises = [logprobs(shifts + step) - logprobs(shifts - step) for step in steps]
        return (rises @ weights).reshape(12, 3) / 0.04

    dimmed = slopes(np.full((12, 3), np.log(gates.GATE)))
    shifts = np.full((12, 3), np.log(gates.OPEN))
    shifts[dimmed.argmax(0), range(3)] = np.log(gates.SHUT)
    expected = gates._shares(dimmed) + gates.SECOND * gates._shares(slopes(shifts))
    assert effects(guided) == pytest.approx(expected, abs=2e-3)
    assert all(weight.grad is None for weight in local.model.parameters())


def test_a_token_that_many_players_could_supply_counts_for_little():
    slopes = np.zeros((12, 3))
    slopes[0, 0], slopes[:2, 1], slopes[:, 2] = 5, 5, 5
    shares = gates._shares(slopes)
    # Banzhaf values of one source, of either of two, and nearly of any of twelve.
    assert shares[0, 0] == pytest.approx(1, abs=0.01) and not shares[1:, 0].any()
    assert shares[:2, 1] == pytest.approx(0.5, abs=0.01)
    assert 0 < shares[:, 2].sum() < 0.3


def test_the_guide_only_steers(local, guided, plain):
    for record in guided.records[1::4]:
        kept = np.array(WORDS.split())[np.array(record["coalition"], dtype=bool)]
        payoff = plain.logprob(local, " ".join(kept), "xyz")
        assert record["payoff"] == pytest.approx(payoff, abs=1e-3)
    assert guided.values.sum() == pytest.approx(guided.prediction - guided.base_value)


def test_a_long_prompt_is_differentiated_in_chunks_even_in_inference_mode(local, monkeypatch):
    sizes, gradient = [], gates._gradient
    monkeypatch.setattr(gates, "MOST_PAIRS", 2 * 25)
    monkeypatch.setattr(gates, "_gradient", lambda *a: sizes.append(len(a[2])) or gradient(*a))
    with torch.inference_mode():
        result = ap.explain_prompt(local, WORDS, **SHORT)
    assert sizes == [2, 2, 1, 1] and np.abs(effects(result)).sum(0).min() > 0.5


@pytest.mark.parametrize("fault", ["detached", "not finite", "out of memory"])
def test_a_model_without_gradients_goes_on_unguided(tiny, fault):
    def spoil(module, inputs, logits):
        if not logits.requires_grad:
            return logits
        if fault == "out of memory":
            raise torch.OutOfMemoryError
        return logits.detach() if fault == "detached" else logits * torch.nan

    local = tiny()
    local.model.lm_head.register_forward_hook(spoil)
    result = ap.explain_prompt(local, WORDS, **SHORT)
    assert effects(result) is None and result.stderr.min() > 0


def test_a_guided_archive_resumes_and_reanalyses(local, guided, tmp_path, monkeypatch):
    path = tmp_path / "run.sqlite"
    ap.explain_prompt(local, WORDS, archive=path, **SHORT | {"budget": 8})
    monkeypatch.delattr(gates, "_gradient")
    result = ap.explain_prompt(local, WORDS, archive=path, **SHORT)
    assert len(result.records) == 10 and result.values == pytest.approx(guided.values, abs=1e-3)
    loaded = ap.load(path)
    assert loaded.reanalyze().values == pytest.approx(result.values, abs=1e-9)
    tokens = loaded.by_token()
    assert (np.abs(tokens.values.sum(1) - result.values) < 2 * result.stderr).all()


def test_the_default_stops_once_the_leading_players_are_settled():
    def model(prompts):
        return [4.0 * ("t 7 " in p or "t 31 " in p) - 3 * ("t 50 " in p) for p in prompts]

    result, truth = ap.explain_prompt(model, " ".join(FILLER)), np.zeros(60)
    truth[[7, 31, 50]] = 2, 2, -3
    assert result.manifest.evaluations < 60 and result.values == pytest.approx(truth, abs=0.5)
    [note] = (note for note in result.manifest.notes if "were settled" in note)
    assert "settled: 'Fact 50 is dull.' (-), " in note and note.count("(+)") == 2
    assert result.converged


def test_a_default_run_that_ends_unsettled_has_not_converged():
    def model(prompts):  # a hash has no leading players
        return [crc32(prompt.encode()) % 100 - 50 for prompt in prompts]

    result = ap.explain_prompt(model, WORDS, players="words")
    assert result.manifest.evaluations == 256 and (abs(result.values) < 3 * result.stderr).any()
    assert not result.converged and "leading players NOT settled" in result.statement()
    results = ap.explain_prompts(model, [WORDS, "a b"], players="words")
    assert not results.converged and "leading players NOT settled in 1" in results.statement()
    assert ap.explain_prompt(model, WORDS, players="words", budget=30).converged


def test_one_run_settles_every_sentence_of_an_answer():
    def model(prompts):
        return ["Bo is here. " * ("t 7 " in p) + "Ann left town." * ("t 40 " in p) for p in prompts]

    result = ap.cite(model, FILLER, "Who?")
    assert result.citations().query("cited").source.tolist() == [7, 40]
    assert result.manifest.evaluations < 60
