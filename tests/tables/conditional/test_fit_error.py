"""`fit_stderr` against the spread over fresh backgrounds, and what results say of a fit."""

import threading

import numpy as np
import pytest
from conditional_truth import chain_cov
from sklearn.linear_model import LinearRegression

import apportion as ap

GAUSSIAN = ap.Conditional("gaussian")


def draw(count, n, seed, r=0.7):
    return np.random.default_rng(seed).multivariate_normal(np.zeros(n), chain_cov(n, r), count)


def linear_model(n):
    X = draw(50, n, 0)
    return LinearRegression().fit(X, X @ np.resize([2.0, -2, 0, 1], n))


def size_against_spread(results):
    spread = np.std([result.values for result in results], axis=0, ddof=1)
    return np.sqrt(np.mean([r.fit_stderr**2 for r in results]) / np.mean(spread**2))


@pytest.fixture(scope="module")
def closed_forms():
    model, rows = linear_model(7), draw(3, 7, 99)
    game = {"absence": GAUSSIAN, "budget": "all"}
    return [ap.explain(model, rows, background=draw(200, 7, seed), **game) for seed in range(12)]


class FirstAlone(ap.Estimand):
    """Each player's payoff alone, less that of nobody. It has no formula for product games."""

    name = "first-alone"

    def coefficients(self, coalitions):
        sizes = coalitions.sum(1, keepdims=True)
        return 1.0 * (coalitions & (sizes == 1)) - (sizes == 0)


@pytest.mark.parametrize(
    "estimand",
    ["shapley", "banzhaf", ap.ShapleyInteractions(), ap.Owen([[0, 1, 2]]), FirstAlone()],
)
def test_it_matches_the_spread_over_backgrounds_for_any_estimand(closed_forms, estimand):
    assert 0.95 < size_against_spread([r.reanalyze(estimand=estimand) for r in closed_forms]) < 1.8


@pytest.mark.parametrize(
    "options",
    [
        {"absence": GAUSSIAN},
        {"absence": GAUSSIAN, "scale": "loss", "y": [1.0, -1.0]},
        {"absence": ap.Conditional("mixture")},
        {"absence": ap.Conditional("empirical")},
        {"absence": ap.Causal([0, 1, 2], method="copula")},
    ],
)
def test_it_matches_the_spread_for_a_model_with_interactions(options):
    def model(X):
        return X[:, 0] * X[:, 1] + np.sin(X[:, 2])

    rows = draw(2, 3, 99)
    results = [ap.explain(model, rows, background=draw(200, 3, s), **options) for s in range(10)]
    assert 0.8 < size_against_spread(results) < 2.2


def test_it_falls_with_the_background_and_is_zero_without_a_fit():
    model, rows = linear_model(4), draw(5, 4, 99)
    small, large, known = (
        ap.explain(model, rows, background=background, absence=GAUSSIAN)
        for background in (draw(200, 4, 1), draw(20_000, 4, 1), ap.Gaussian([0] * 4, chain_cov(4)))
    )
    assert 6 < small.fit_stderr.mean() / large.fit_stderr.mean() < 16
    for result in (known, ap.explain(model, rows, background=draw(20, 4, 1))):
        assert result.statement().endswith("| exact")
        assert np.array_equal(result.fit_stderr, np.zeros((5, 4)))
        assert "fit_stderr" not in result.to_frame()


def test_a_closed_form_shows_its_error_everywhere(closed_forms):
    result = closed_forms[0]
    assert result.exact
    assert "exact" not in result.statement()
    assert np.array_equal(result.total_stderr, result.fit_stderr)
    assert np.array_equal(result.to_frame().fit_stderr, result.fit_stderr.ravel())
    assert "mean fit_stderr" in str(result)
    assert "±" in result.to_html()
    variance = np.abs(result.values).var(0, ddof=1) / 3 + result.fit_stderr.mean(0) ** 2
    assert result.importance().sort_values("player").stderr.to_numpy() ** 2 == pytest.approx(
        variance
    )


def test_it_survives_an_archive_and_does_not_depend_on_other_rows(closed_forms, tmp_path):
    result = closed_forms[0]
    result.save(tmp_path / "a")
    loaded = ap.load(tmp_path / "a")
    assert np.array_equal(loaded.fit_stderr, result.fit_stderr)
    game = {"background": draw(200, 7, 0), "absence": GAUSSIAN, "estimand": "banzhaf"}
    alone = ap.explain(linear_model(7), draw(3, 7, 99)[1], **game)
    again = loaded.reanalyze(estimand="banzhaf")
    assert again.fit_stderr[1] == pytest.approx(alone.fit_stderr[0], rel=1e-4)


def test_a_method_that_fits_far_worse_says_so_on_the_first_line(tmp_path):
    x, noise = draw(800, 2, 0, r=0).T
    X = np.c_[x, x**2 + noise / 10]
    poor, good = (
        ap.explain(lambda Z: Z[:, 1], X[:1], background=X, absence=ap.Conditional(method))
        for method in ("gaussian", "mixture")
    )
    poor.save(tmp_path / "a")
    for result in (poor, ap.load(tmp_path / "a").reanalyze(estimand="banzhaf")):
        assert "WARNING: gaussian fits far worse than" in str(result).splitlines()[0]
    assert good.manifest.warnings == ()


class Independent:
    """It keeps its fit in itself, so that fitting it again would change the game."""

    name = "independent"

    def fit(self, background, weights):
        self.mean = weights @ background
        return lambda rows, present, rng: np.tile(self.mean, (len(rows), 1))


@pytest.mark.parametrize("obstacle", [{}, {"refit": False}, {"lock": threading.Lock()}])
def test_a_users_sampler_is_refitted_as_a_copy_or_not_at_all(obstacle):
    X, own = draw(400, 2, 0), Independent()
    vars(own).update(obstacle)
    result = ap.explain(lambda Z: Z[:, 0], [[1.0, 1]], background=X, absence=ap.Conditional(own))
    assert result.values[0] == pytest.approx([1 - X[:, 0].mean(), 0])
    if obstacle:
        assert "fit is not measured" in result.statement()
    else:
        assert 0.5 < result.fit_stderr[0, 0] * np.sqrt(400) < 2.5
