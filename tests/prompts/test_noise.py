"""Functions that sample, and models whose rounding shows."""

import numpy as np
import pytest

import apportion as ap

WEIGHTS = {"cats": 3.0, "purr": -1.0, "dogs": 0.5, "bark": 0.0}
TEXT = " ".join(WEIGHTS)


class Noisy:
    def __init__(self, seed, size=1.0, limit=np.inf):
        self.rng, self.size, self.limit, self.calls = np.random.default_rng(seed), size, limit, 0

    def __call__(self, prompts):
        if self.calls >= self.limit:
            raise KeyboardInterrupt
        self.calls += len(prompts)
        means = [sum(WEIGHTS[word] for word in prompt.split()) for prompt in prompts]
        return means + self.size * self.rng.normal(size=len(prompts))


def explain(model, text=TEXT, **options):
    return ap.explain_prompt(model, text, players="words", **options)


def test_the_noise_of_a_function_is_in_its_error_bars():
    results = [explain(Noisy(seed)) for seed in range(40)]
    assert not any(result.exact for result in results)
    scores = np.array([(r.values - list(WEIGHTS.values())) / r.stderr for r in results])
    assert 0.7 < np.sqrt(np.mean(scores**2)) < 1.25


def test_rounding_is_not_noise():
    assert explain(Noisy(0, size=1e-7)).exact


def test_a_sampled_answer_is_not_compared_with_itself():
    words = iter(range(1000))
    result = explain(lambda prompts: [f"w{next(words)}" for _ in prompts])
    assert result.prediction == 0


@pytest.mark.parametrize("size", [0, 1])
@pytest.mark.parametrize(("copies", "budget"), [(1, 16), (1, 20), (1, 40), (3, 40), (3, 130)])
def test_looking_for_noise_stays_within_the_budget(size, copies, budget):
    model = Noisy(0, size)
    result = explain(model, " ".join([TEXT] * copies), budget=budget)
    assert model.calls <= budget
    assert ("no room to check" in str(result)) == (budget == 16)
    assert ("is noisy" in str(result)) == (size == 1 and budget > 16)


def test_a_noisy_function_resumes_and_has_a_deletion_curve(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        explain(Noisy(0, limit=5), archive=tmp_path / "run")
    result = explain(Noisy(1), archive=tmp_path / "run")
    assert np.allclose(result.values, list(WEIGHTS.values()), atol=4 * result.stderr.max())
    assert result.faithfulness(Noisy(2)).deletion.ranked[0] == result.prediction


def test_the_rounding_of_half_precision_is_in_the_error_bars(tiny):
    import torch

    local, passes = tiny(initializer_range=0.1), iter(range(1000))
    assert explain(local, response="ab").exact
    local.model.to(torch.bfloat16)
    local.packs()

    def another_batch(module, inputs, logits):
        """A CPU may round alike in every batch, which a GPU does not."""
        return logits * (1 + next(passes) % 3 / 128)

    local.model.lm_head.register_forward_hook(another_batch)
    result = explain(local, response="ab")
    assert not result.exact and (result.stderr > 0).all()
