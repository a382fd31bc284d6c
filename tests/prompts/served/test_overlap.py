"""The surrogate plans its next batch while the server works, and no call is made twice or lost."""

import threading
import time

import numpy as np
import pytest

import apportion as ap
from apportion.estimators.surrogate import planning
from apportion.estimators.surrogate.sampler import Surrogate

PROMPT = " ".join(f"w{number}" for number in range(10, 22))


def score(text, response):
    return np.tanh(sum((i - 14) / 9 for i in range(10, 22) if f"w{i}" in text))


def explain(model, **options):
    options = {"players": "words", "response": "any", "value": score, "budget": 202} | options
    return ap.explain_prompt(model, PROMPT, **options)


def test_calls_are_in_flight_during_planning(serve, monkeypatch):
    server, model = serve(repeats=2)
    fit_pilot, ahead = planning.fit_pilot, []

    def watched(reader, seen):
        deadline = time.monotonic() + (5 if len(seen) > 100 else 0)
        while len(set(server.prompts)) <= len(seen) and time.monotonic() < deadline:
            time.sleep(0.005)
        ahead.append(len(set(server.prompts)) > len(seen))
        return fit_pilot(reader, seen)

    monkeypatch.setattr(planning, "fit_pilot", watched)
    result = explain(model)
    assert ahead[-1]
    assert len(set(server.prompts)) == 200 and len(server.prompts) == 202
    in_turn = explain(lambda texts: texts, budget=208)  # 8 calls check a function
    np.testing.assert_allclose(result.values, in_turn.values, atol=1e-9)


@pytest.mark.parametrize("estimator", ["surrogate", "regression"])
def test_the_first_batch_is_begun_beside_the_ends(serve, estimator):
    server, model = serve(concurrency=4)
    other, waits = threading.Event(), []

    def write(prompt):
        if prompt == "":
            waits.append(other.wait(5))
        elif prompt != PROMPT:
            other.set()
        return f"{prompt}."

    server.write = write
    explain(model, estimator=estimator, budget=64)
    assert waits[0]


@pytest.mark.parametrize("noisy", [False, True])
def test_repeats_run_during_the_last_fit_which_stands_only_if_they_agree(serve, monkeypatch, noisy):
    server, model = serve(repeats=4)
    fit, means = Surrogate.fit, []

    def watched(self, seen):
        deadline = time.monotonic() + 5
        while len(server.prompts) < 64 and time.monotonic() < deadline:
            time.sleep(0.005)
        assert len(server.prompts) == 64
        means.append(seen.payoffs.mean())
        return fit(self, seen)

    def drifting(text, response):
        return score(text, response) + 0.1 * text.count("!")

    server.write = lambda prompt: prompt + "." + "!" * noisy * (server.prompts.count(prompt) - 1)
    monkeypatch.setattr(Surrogate, "fit", watched)
    explain(model, value=drifting, budget=64)
    assert means[1] > means[0] if noisy else len(means) == 1


def test_calls_begun_ahead_survive_an_interrupt(serve, monkeypatch, tmp_path):
    server, model = serve(repeats=2)
    fit_pilot = planning.fit_pilot

    def interrupted(reader, seen):
        if len(seen) > 100:
            time.sleep(0.1)
            raise KeyboardInterrupt
        return fit_pilot(reader, seen)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(planning, "fit_pilot", interrupted)
        explain(model, archive=tmp_path / "run")
    explain(model, archive=tmp_path / "run")
    assert len(set(server.prompts)) == 200
    assert len(server.prompts) <= 204  # two repeats, and two checks of the resumed run


def test_a_steady_server_is_exact_in_whatever_groups_its_scores_arrive(serve):
    _, model = serve("vllm")
    result = ap.explain_prompt(model, "Ann has a cat. Bo has a dog. Cy has a long, slow fish.")
    assert result.exact and len({record["payoff"] for record in result.records}) <= 8
