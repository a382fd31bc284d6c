"""A large background is sampled: the game stays the whole background's, and so does the truth."""

from concurrent.futures import ThreadPoolExecutor

import brute_force as bf
import numpy as np
import pytest

import apportion as ap
from apportion.errors import BudgetError

N = 6
RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, N)) * (RNG.random((3000, N)) > 0.2)
ROWS = RNG.normal(size=(20, N))
LOOSE = {"background": X, "tolerance": 0.1}


def curved(rows):
    return np.tanh(rows.sum(1) / 2) + rows[:, 0] * rows[:, 1] * (rows[:, 2] > 0)


def rare(rows):
    return 1.0 * (rows[:, :3] > 0.7).all(1)


def tables(function, rows, weights=None):
    """(2^N, rows)"""
    payoffs = [[function(np.where(S, row, X)) for row in rows] for S in bf.coalitions(N)]
    return np.average(payoffs, axis=2, weights=weights)


class Counted:
    def __init__(self):
        self.rows = 0

    def __call__(self, rows):
        self.rows += len(rows)
        return curved(rows)


@pytest.mark.parametrize(
    ("function", "weights", "estimand", "definition"),
    [
        (curved, None, "shapley", bf.semivalue),
        (rare, None, "shapley", bf.semivalue),
        (curved, np.r_[2000, 0, RNG.lognormal(0, 2, 2998)], "shapley", bf.semivalue),
        (curved, None, "banzhaf", lambda table: bf.semivalue(table, bf.banzhaf_weight())),
        (curved, None, "shapley-interactions", bf.interactions),
    ],
)
def test_samples_centre_on_the_whole_background(function, weights, estimand, definition):
    table = tables(function, ROWS, weights)
    game = {"background": ap.Background(X, weights), "estimand": estimand, "tolerance": 0.1}
    results = [ap.explain(function, ROWS, **game, seed=seed) for seed in range(8)]
    errors = np.array([result.values for result in results]) - definition(table).T
    bars = np.array([result.stderr for result in results])
    assert (np.abs(errors) <= 1.96 * bars).mean() > 0.935
    assert (bars**2).mean() < 3 * (errors**2).mean()
    assert (errors.mean(0) ** 2).mean() < 0.25 * (errors**2).mean()  # an eighth, without bias
    result = results[0]
    assert (result.evidence.kind, result.converged) == ("sampled-draws", True)
    np.testing.assert_allclose(result.base_value, table[0])
    if estimand != "banzhaf":
        np.testing.assert_allclose(result.values[:, :N].sum(1), table[-1] - table[0], atol=1e-12)


def test_bars_allow_for_a_rare_flag_that_the_sample_missed():
    table, rows = X.copy(), ROWS.copy()
    table[:, 5], rows[:, 5] = np.arange(len(X)) % 300 == 0, 0

    def score(rows):
        return np.tanh(rows[:, 0] + 4 * rows[:, 5])

    game = {"background": table, "tolerance": 0.1}
    truth = ap.explain(score, rows, background=table, budget="all").values[:, 5]
    results = [ap.explain(score, rows, **game, seed=seed) for seed in range(5)]
    distances = np.array([abs(r.values[:, 5] - truth) / r.stderr[:, 5] for r in results])
    assert (distances < 1.96).mean() > 0.9


def test_each_row_of_a_loss_has_its_own_base_value():
    y = np.array([0.0, 2.0, 0.0])
    result = ap.explain(curved, ROWS[:3], scale="loss", y=y, **LOOSE)
    for row, truth in enumerate(y):
        table = tables(lambda rows, truth=truth: (curved(rows) - truth) ** 2, ROWS[[row]])[:, 0]
        assert result.base_value[row] == pytest.approx(table[0])
        assert (np.abs(result.values[row] - bf.semivalue(table)) < 4 * result.stderr[row]).all()


def test_beyond_scoring_it_once_a_larger_background_costs_no_more():
    small, large = Counted(), Counted()
    ap.explain(small, ROWS, **LOOSE)
    background = np.random.default_rng(1).normal(size=(30_000, N))
    ap.explain(large, ROWS, background=background, tolerance=0.1)
    assert large.rows - 30_000 < 2 * (small.rows - 3000) < 20 * 3000 * 2


def test_the_route_follows_the_background_and_tolerance_but_not_the_rows():
    def kind(rows=1, size=3000, columns=N, **method):
        table = np.tile(X, 2)[:, :columns]
        explainer = ap.Explainer(lambda t: t.prod(1), background=table[:size], **method)
        return explainer(table[:rows]).evidence.kind

    assert kind() == kind(rows=3) == kind(columns=4) == "sampled-draws"
    assert kind(columns=2) == kind(size=200) == kind(budget="all") == "tables"
    assert kind(size=1000) == kind(budget=20) == kind(size=100, columns=10) == "per-draw"
    assert kind(size=1000, tolerance=0.05) == "sampled-draws"
    assert ap.explain(curved, ROWS[:1], background=X, estimand="leave-one-out").exact


def test_a_row_does_not_depend_on_the_others_or_on_an_executor():
    whole = ap.explain(curved, ROWS, **LOOSE)
    with ThreadPoolExecutor(2) as executor:
        spread = ap.explain(curved, ROWS, executor=executor, **LOOSE)
    for part, rows in ((ap.explain(curved, ROWS[[7, 2]], **LOOSE), [7, 2]), (spread, slice(None))):
        np.testing.assert_array_equal(part.values, whole.values[rows])
        np.testing.assert_array_equal(part.stderr, whole.stderr[rows])


def test_a_run_resumes_and_is_reanalysed_for_any_of_its_rows(tmp_path):
    model, path = Counted(), tmp_path / "run.sqlite"
    first = ap.explain(model, ROWS[:4], archive=path, **LOOSE)
    before = model.rows
    again = ap.explain(model, ROWS[:4], archive=path, **LOOSE)
    assert model.rows - before < len(X) + 500 < before - 2000
    np.testing.assert_array_equal(again.values, first.values)
    taken = ap.load(path)[[3, 1, 3]]
    np.testing.assert_allclose(taken.reanalyze().values, first.values[[3, 1, 3]])
    np.testing.assert_allclose(taken.reanalyze().stderr, first.stderr[[3, 1, 3]])
    banzhaf = taken.reanalyze(estimand="banzhaf")
    truth = bf.semivalue(tables(curved, ROWS[[3, 1, 3]]), bf.banzhaf_weight()).T
    assert (np.abs(banzhaf.values - truth) < 4 * banzhaf.stderr).all()
    with pytest.raises(BudgetError, match="Explain again"):
        taken.reanalyze(estimand="shapley-interactions")


def test_the_plan_and_the_statement_say_that_the_background_is_sampled():
    model = Counted()
    explainer = ap.Explainer(model, background=X)
    plan, before = explainer.plan(ROWS[:2]), model.rows
    result = explainer(ROWS[:2])
    assert "a sample of the 3,000 background rows" in plan.reason
    assert plan.min_model_rows <= model.rows - before - len(X) <= plan.max_model_rows
    (entry,) = result.evidence.journal.entries("sampled-draws")
    words = f"up to {np.bincount(entry.arrays['row']).max():,} draws from the background"
    for each in (result, result.reanalyze(), ap.concat([result, result])):
        assert "background: 3,000 rows" in each.statement() and words in each.statement()


def test_a_run_that_failed_part_way_keeps_its_payoffs(tmp_path):
    model, whole, limit = Counted(), Counted(), len(X) + 6000

    def failing(rows):
        return model(rows) if model.rows < limit else 1 / 0

    game = {"background": X, "tolerance": 0.04}
    with pytest.raises(ap.ModelError):
        ap.explain(failing, ROWS[:4], archive=tmp_path / "run", **game)
    limit = np.inf
    resumed = ap.explain(failing, ROWS[:4], archive=tmp_path / "run", **game)
    np.testing.assert_array_equal(resumed.values, ap.explain(whole, ROWS[:4], **game).values)
    assert model.rows < whole.rows + len(X) + 500


def test_a_budget_or_a_constant_model_ends_a_run_that_cannot_converge():
    model = Counted()
    result = ap.explain(model, ROWS[:1], background=X[:400], tolerance=0.05, budget=12)
    assert model.rows < 400 * 12 + 500
    assert result.manifest.evaluations <= 12
    constant = ap.explain(lambda rows: np.ones(len(rows)), ROWS[:1], **LOOSE)
    assert not constant.converged
    np.testing.assert_allclose(constant.values, 0, atol=1e-12)
