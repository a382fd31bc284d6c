"""The surrogate with fewer than two calls per player, against values known in closed form."""

import brute_force as brute
import numpy as np
import pytest

import apportion as ap
from apportion.estimators.base import Evaluations
from apportion.estimators.surrogate.few.literals import literal_table, values_of_terms
from apportion.estimators.surrogate.few.sampler import SparseSurrogate
from apportion.estimators.surrogate.reader import Reader


def needles(n, seed=0):
    """Two players add, one is needed with another, and two are copies of one fact."""
    rng = np.random.default_rng(seed)
    (a, b, c, d, e), faint = rng.choice(n, 5, replace=False), rng.normal(0, 0.03, n)

    def game(S):
        added = S @ faint + 6 * S[:, a] - 2 * S[:, b]
        return added + 3 * (S[:, a] & S[:, c]) + 5 * (S[:, d] | S[:, e])

    truth = faint.copy()
    truth[[a, b, c, d, e]] += [7.5, -2, 1.5, 2.5, 2.5]
    return game, truth


def coverage(result, truth):
    return np.mean(np.abs(result.values - truth) <= 1.96 * result.stderr)


@pytest.mark.parametrize(
    "estimand",
    [
        ap.Banzhaf(0.3),
        ap.ShapleyInteractions(),
        ap.Owen([[0, 3], [1, 2, 4]]),
        ap.BanzhafInteractions(order=3),
    ],
)
def test_a_term_has_the_values_of_its_table(estimand):
    estimand, table = estimand.bind(range(5)), literal_table(brute.coalitions(5))
    terms = np.random.default_rng(0).integers(len(table), size=(60, 4))
    expected = estimand.of_table(table[terms].prod(1).T).T
    assert values_of_terms(Reader(estimand, 5), terms) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("estimand", ["shapley", "banzhaf"])
def test_five_players_among_many_are_found(estimand):
    game, truth = needles(150)
    result = ap.solve(game, 150, estimand=estimand, budget=56)
    assert (result.manifest.estimator, result.manifest.evaluations) == ("surrogate", 56)
    assert np.abs(result.values - truth).max() < 0.3
    assert coverage(result, truth) > 0.88 and 0 < result.stderr.min() < result.stderr.max() < 0.5


def test_a_dozen_calls_leave_wide_bars_add_up_and_follow_the_seed():
    game, truth = needles(100)
    asked = [], []
    for seed, own in enumerate(asked):
        result = ap.solve(lambda S, own=own: own.append(S) or game(S), 100, budget=12, seed=seed)
        assert result.values.sum() == pytest.approx(truth.sum())
        assert result.stderr.min() > 0.1 and coverage(result, truth) > 0.9
        assert "few players matter" in " ".join(result.manifest.notes)
    assert not np.array_equal(np.vstack(asked[0])[2:], np.vstack(asked[1])[2:])


def test_bars_widen_where_every_player_matters():
    weights = np.random.default_rng(1).normal(size=60)
    result = ap.solve(lambda S: S @ weights, 60, estimand="banzhaf", budget=30)
    assert coverage(result, weights) > 0.88
    assert 0.7 < np.linalg.norm(result.stderr) / np.linalg.norm(result.values - weights) < 1.6


def test_outputs_share_the_calls_and_each_has_its_own_players():
    def game(S):
        return np.column_stack([1e6 * S[:, 3] + 7, 1e-6 * (S[:, 20] | S[:, 41]), np.ones(len(S))])

    result, truth = ap.solve(game, 50, budget=32), np.zeros((50, 3))
    truth[3, 0], truth[[20, 41], 1] = 1, 0.5
    assert result.values / [1e6, 1e-6, 1] == pytest.approx(truth, abs=0.05)


def test_a_pair_is_found_among_more_pairs_than_calls():
    def game(S):
        return 3.0 * (S[:, 4] & S[:, 9]) + S[:, 1]

    result = ap.solve(game, 24, estimand="shapley-interactions", budget=36)
    truth = {(4,): 1.5, (9,): 1.5, (1,): 1, (4, 9): 3}
    assert result.values == pytest.approx([truth.get(term, 0) for term in result.terms], abs=0.15)


def test_an_archive_resumes_and_reanalyses(tmp_path):
    (game, truth), asked, path = needles(40), [], tmp_path / "run.sqlite"
    ap.solve(game, 40, budget=20, archive=path)
    result = ap.solve(lambda S: asked.extend(S) or game(S), 40, budget=44, archive=path)
    assert len(asked) <= 24 + 4
    loaded = ap.load(path)
    assert loaded.reanalyze().values == pytest.approx(result.values, abs=1e-9)
    assert loaded.reanalyze(estimand="banzhaf").values == pytest.approx(truth, abs=0.4)


def test_leaving_one_out_says_nothing_of_other_coalitions():
    result = ap.solve(needles(40)[0], 40, estimand="leave-one-out")
    with pytest.raises(ap.BudgetError, match="does not determine shapley"):
        result.reanalyze(estimand="shapley", estimator="surrogate")


@pytest.mark.parametrize("seed", range(2))
def test_a_copy_that_the_guide_misses_gets_a_wide_bar_and_is_then_found(seed):
    n, ends = 80, np.repeat([[False], [True]], 80, axis=1)

    def game(S):
        return (10.0 * (S[:, 3] | S[:, 50]) + 0.2 * np.sin(S @ np.arange(n)))[:, None]

    estimator, seen = SparseSurrogate().bind(n, ap.Shapley(), seed), Evaluations(n)
    estimator._guide = np.random.default_rng(0).normal(0, 0.05, (n, 1)) + 8 * np.eye(n, 1, -3)
    estimator._guide[50] = 0
    seen.add(ends, game(ends))
    batches = estimator.propose(seen)
    for calls in (20, 34):
        while len(seen) < calls:
            seen.add(batch := next(batches), game(batch))
        values, stderr, _ = estimator.fit(seen)
        assert values[50, 0] > 3 or stderr[50, 0] > 0.3
    assert values[[3, 50], 0] == pytest.approx([5, 5], abs=1)
    # Most coalitions are short, which is what saves a language model's time.
    assert np.median(seen.coalitions.mean(1)) < 0.25


@pytest.mark.parametrize(("calls", "share"), [(8, 2 / 3), (16, 1 / 3), (24, 0)])
def test_a_guide_yields_to_the_payoffs_as_they_come_in(calls, share, monkeypatch):
    n, rng = 30, np.random.default_rng(0)
    seen = Evaluations(n)
    coalitions = np.vstack([[False] * n, [True] * n, rng.random((calls - 2, n)) < 0.5])
    seen.add(coalitions, 6.0 * coalitions[:, [4]])
    estimator = SparseSurrogate().bind(n, ap.Shapley(), 0)
    estimator._guide = 6 * np.eye(n, 1, -9)  # the wrong player
    values, stderr, _ = estimator.fit(seen)
    monkeypatch.setattr("apportion.estimators.surrogate.few.values.THIN", 1)
    alone = estimator.fit(seen)
    expected = share * estimator._guide + (1 - share) * alone.values
    assert values == pytest.approx(expected, abs=0.05) and values.sum() == pytest.approx(6)
    assert calls == 8 or abs(values[4, 0] - 6) < 2 * stderr[4, 0] + 0.01
