"""Budgets, seeds, archives and reanalysis, where the draws are random."""

import brute_force as bf
import numpy as np
import pytest
from conditional_truth import Wavy, chain_cov, normal_table

import apportion as ap

N = 8
POPULATION = ap.Gaussian(np.zeros(N), chain_cov(N))
ROWS = np.random.default_rng(0).multivariate_normal(np.zeros(N), chain_cov(N), 3)


class Counted(Wavy):
    def __init__(self, limit=np.inf):
        super().__init__(N)
        self.rows, self.limit = 0, limit

    def __call__(self, X):
        if self.rows + len(X) > self.limit:
            raise KeyboardInterrupt
        self.rows += len(X)
        return super().__call__(X)


def explain(model, rows=ROWS, **options):
    return ap.explain(
        model, rows, **({"background": POPULATION, "absence": "conditional"} | options)
    )


@pytest.mark.parametrize("budget", [5, 40, 256])
def test_a_budget_bounds_the_model_rows(budget):
    model, background = Counted(), np.random.default_rng(1).normal(size=(50, N))
    result = explain(
        model, ROWS[0], background=background, absence=ap.Conditional("gaussian"), budget=budget
    )
    checks = 2 + 3 * 8  # against the own call, and for dependence on the batch
    assert 0.7 * 50 * (budget - 2) < model.rows - checks <= 50 * budget
    assert result.manifest.evaluations <= budget


def test_a_tolerance_is_met_or_reported():
    met = explain(Wavy(N), tolerance=0.05)
    assert met.converged
    assert (np.linalg.norm(met.stderr, axis=1) <= 0.05 * np.linalg.norm(met.values, axis=1)).all()
    short = explain(Wavy(N), tolerance=1e-4, budget=8)
    assert not short.converged
    assert not short.reanalyze().converged


def test_a_row_does_not_depend_on_its_batch_but_on_the_seed():
    together = explain(Wavy(N), tolerance=0.05).values[1]
    assert explain(Wavy(N), ROWS[1], tolerance=0.05).values[0] == pytest.approx(together)
    assert explain(Wavy(N), ROWS[1], tolerance=0.05, seed=1).values[0] != pytest.approx(together)


def test_several_outputs_are_explained_together():
    model = Wavy(N)
    both = explain(lambda X: np.c_[model(X), -2 * model(X)], budget=8)
    assert both.values[..., 0] == pytest.approx(explain(model, budget=8).values)
    assert both.values[..., 1] == pytest.approx(-2 * both.values[..., 0])


def test_an_archive_resumes_and_extends(tmp_path):
    path, whole, resumed, extended = tmp_path / "run", Counted(), Counted(), Counted()
    expected = explain(whole, budget=20)
    broken = Counted(limit=whole.rows - 10_000)
    with pytest.raises(KeyboardInterrupt):
        explain(broken, budget=20, archive=path)
    assert np.array_equal(explain(resumed, budget=20, archive=path).values, expected.values)
    # Only the checks of the model, and of a few stored payoffs, are made again.
    overhead = broken.rows + resumed.rows - whole.rows
    assert 0 < overhead < 400
    longer = Counted()
    assert explain(extended, budget=30, archive=path).values == pytest.approx(
        explain(longer, budget=30).values
    )
    assert extended.rows == longer.rows - whole.rows + overhead


def test_an_archive_refuses_another_game(tmp_path):
    model, path = Wavy(N), tmp_path / "run"

    def shifted(by):
        return lambda X: model(X) + by * ~np.isin(X, ROWS).all(1)

    explain(shifted(0), budget=8, archive=path)
    with pytest.raises(ap.ArchiveError, match="holds the payoffs"):
        explain(shifted(1), budget=8, archive=path)
    with pytest.raises(ap.ArchiveError, match="absence"):
        explain(shifted(0), budget=8, archive=path, absence="interventional")


@pytest.mark.parametrize("estimator", ["per-draw", "enumeration"])
def test_a_saved_run_is_reanalysed(tmp_path, estimator):
    model = Wavy(N)
    result = explain(model, estimator=estimator, tolerance=0.03)
    result.save(tmp_path / "run")
    loaded = ap.load(tmp_path / "run")
    assert loaded.reanalyze().values == pytest.approx(result.values)
    banzhaf = loaded.reanalyze(estimand="banzhaf")
    tables = [normal_table(model.expectation, np.zeros(N), chain_cov(N), x) for x in ROWS]
    truth = [bf.semivalue(table, bf.banzhaf_weight()) for table in tables]
    assert (np.abs(banzhaf.values - truth) < 4 * banzhaf.stderr).all()
    assert not banzhaf.exact


def test_what_cannot_be_answered_is_refused():
    model = Wavy(N)
    with pytest.raises(ap.BudgetError, match="do not determine"):
        explain(model, budget=8).reanalyze(estimand=ap.ShapleyInteractions())
    with pytest.raises(ap.InputError, match="leave out of stderr"):
        explain(model, estimator="regression")
    with pytest.raises(ap.InputError, match="draws from a distribution"):
        explain(model, estimator="tree")
    with pytest.raises(ap.BudgetError, match="at least 3"):
        explain(model, budget=2)


def test_a_loose_tolerance_stops_early_and_is_still_met():
    model, truth = Counted(), Wavy(N).expectation
    result = explain(model, tolerance=0.3)
    # A replicate has 8 pairs of orderings, at 2 draws for each coalition.
    assert model.rows <= 1024 + len(ROWS) * 5 * 8 * 2 * 2 * N
    tables = [normal_table(truth, np.zeros(N), chain_cov(N), x) for x in ROWS]
    errors = np.linalg.norm(result.values - [bf.semivalue(table) for table in tables], axis=1)
    assert (errors < 0.3 * np.linalg.norm(result.values, axis=1)).all()


def test_the_base_value_follows_the_seed_and_its_error_is_covered():
    game = {"background": ap.Gaussian([0], [[1]]), "budget": 2}
    runs = [ap.explain(lambda X: np.cos(3 * X[:, 0]), [0.0], **game, seed=s) for s in range(60)]
    errors = np.array([run.values[0, 0] - (1 - np.exp(-4.5)) for run in runs])
    assert len(set(errors)) == len(runs)
    assert np.mean(np.abs(errors) <= [1.96 * run.stderr[0, 0] for run in runs]) > 0.88


def test_a_refused_archive_still_serves_its_own_game(tmp_path):
    model, path = Wavy(N), tmp_path / "run"
    explain(model, budget=20, archive=path)
    with pytest.raises(ap.ArchiveError):
        explain(lambda X: model(X) + ~np.isin(X, ROWS).all(1), budget=80, archive=path)
    extended = explain(model, budget=80, archive=path)
    assert extended.values == pytest.approx(explain(model, budget=80).values)


@pytest.mark.parametrize("estimator", ["per-draw", "enumeration"])
def test_a_column_that_changes_nothing_gets_exactly_nothing(estimator):
    model = Wavy(N - 1)
    result = explain(
        lambda X: model(X[:, 1:]), absence="interventional", estimator=estimator, tolerance=0.1
    )
    assert result.values[:, 0] == pytest.approx(0, abs=1e-12)
    assert result.values.sum(1) == pytest.approx(result.prediction - result.base_value)
