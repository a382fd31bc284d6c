"""A server that answers one prompt differently each time."""

import numpy as np
import pytest

import apportion as ap
from apportion.core.method import Method
from apportion.core.planner import GameSize, plan_game
from apportion.estimators.journal import Journal
from apportion.game import Game, Outcome


def number(text, response):
    return float(text)


@pytest.fixture
def noisy(serve):
    """Pays the length of the prompt, plus noise."""
    server, model = serve(concurrency=1)
    rng = np.random.default_rng(0)
    server.write = lambda prompt: str(len(prompt) + rng.normal())
    return server, model


def explain(model, prompt="a bb ccc", **options):
    options = {"value": number, "response": "0", "players": "words"} | options
    return ap.explain_prompt(model, prompt, **options)


def test_noise_survives_saving_and_every_reanalysis(noisy, tmp_path):
    result = explain(noisy[1])
    assert not result.exact and "noisy" in repr(result)
    assert result.stderr.min() > 0.1 and result.stderr.max() < 1
    assert result.values.sum() == pytest.approx(result.prediction - result.base_value)
    result.save(tmp_path / "a")
    loaded = ap.load(tmp_path / "a")
    assert loaded.reanalyze().values == pytest.approx(result.values)
    assert loaded.reanalyze().stderr == pytest.approx(result.stderr)
    assert loaded.reanalyze(estimand="banzhaf").stderr.min() > 0.1
    doubled = loaded.reanalyze(value=lambda text, response: 2 * float(text))
    assert doubled.stderr == pytest.approx(2 * result.stderr)


def test_a_noisy_result_is_plotted_with_its_error_bars(noisy):
    result = explain(noisy[1], "a b c d e f g h i", budget=64)
    assert result.plot.bar() and result.plot.convergence()
    assert "noisy" in result.to_html()


def test_varying_answers_that_are_paid_alike_are_not_exact(noisy):
    result = explain(noisy[1], value=lambda text, response: float(text) > 100)
    assert not result.exact


@pytest.mark.parametrize(("words", "budget"), [(3, 10), (3, 60), (5, 32), (9, 48)])
def test_repeats_stay_within_the_budget(noisy, words, budget):
    server, model = noisy
    result = explain(model, " ".join("abcdefghi"[:words]), budget=budget)
    assert len(server.calls) == result.manifest.evaluations == result.manifest.budget == budget
    assert not result.exact and result.stderr.min() > 0
    assert result.reanalyze().stderr == pytest.approx(result.stderr, rel=0.5)


def test_a_budget_without_room_for_repeats_is_refused(noisy):
    for estimator in ("auto", "enumeration"):
        with pytest.raises(ap.BudgetError, match="8, less 2 to check the model for noise"):
            explain(noisy[1], budget=8, estimator=estimator)
    assert not noisy[0].calls


@pytest.mark.parametrize(("estimator", "least"), [("auto", 10), ("permutation", 26)])
def test_a_refusal_names_the_least_budget_that_works(noisy, estimator, least):
    prompt = " ".join("abcdefghij")
    for budget in (2, 5, 8, least - 1):
        with pytest.raises(ap.BudgetError, match=f"Raise the budget to {least} "):
            explain(noisy[1], prompt, budget=budget, estimator=estimator)
    explain(noisy[1], prompt, budget=least, estimator=estimator)
    assert len(noisy[0].calls) == least


def test_a_steady_server_leaves_the_spare_budget(serve):
    server, model = serve()
    assert explain(model, value="tfidf", budget=500).exact
    assert len(server.calls) == 8 + 16


def test_a_tolerance_averages_noise_away(noisy):
    result = explain(noisy[1], tolerance=0.06)
    assert result.converged and 24 < result.manifest.evaluations < 500
    assert np.linalg.norm(result.stderr) <= 0.06 * np.linalg.norm(result.values)
    assert not explain(noisy[1], tolerance=0.001, budget=40).converged


@pytest.mark.parametrize("start", [2, 6, 14])
def test_a_noisy_run_resumes(noisy, tmp_path, start):
    server, model = noisy
    server.fault = lambda call, count: (503, {}, {}) if count == start else None
    with pytest.raises(ap.ModelError):
        explain(model, archive=tmp_path / "a")
    result = explain(model, archive=tmp_path / "a")
    assert not result.exact and result.manifest.evaluations == 24
    assert explain(model, archive=tmp_path / "a").stderr == pytest.approx(result.stderr)
    server.write = lambda prompt: "50"
    with pytest.raises(ap.ArchiveError, match="another game"):
        explain(model, archive=tmp_path / "a")


class NoisyGame(Game):
    """A three-way interaction, under noise that grows with the coalition."""

    may_be_noisy = True

    def __init__(self, n, seed):
        self.n, self.rng = n, np.random.default_rng(seed)
        self.shapley = np.arange(n) + (np.arange(n) < 3)

    def evaluate(self, batch):
        coalitions = batch.coalitions
        noise = self.rng.normal(size=len(coalitions)) * (1 + coalitions.mean(1))
        payoffs = coalitions @ np.arange(self.n) + 3 * coalitions[:, :3].all(1) + noise
        yield Outcome(np.arange(len(coalitions)), payoffs[:, None])


@pytest.mark.parametrize(
    ("estimator", "n", "runs"),
    [("enumeration", 4, 100), ("surrogate", 8, 12), ("regression", 8, 40), ("permutation", 8, 40)],
)
def test_error_bars_cover_the_values_of_the_mean_payoff(estimator, n, runs):
    scores = []
    for seed in range(runs):
        method = Method(ap.Shapley(), estimator, 32 if n == 4 else 96, None, seed, None)
        game = NoisyGame(n, seed)
        plan = plan_game(GameSize.plain(n, 0, repeats=16), tuple(range(n)), method)
        solution = plan.run(game, Journal())
        scores.append((solution.values[0, :, 0] - game.shapley) / solution.stderr[0, :, 0])
    assert np.mean(np.abs(scores) < 1.96) > 0.9
    assert np.std(scores) > 0.5
