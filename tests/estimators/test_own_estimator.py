"""A user's estimator gets the budget, the archive and the executor, and its mistakes are named."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import brute_force as bf
import numpy as np
import pytest
from archived_runs import Counted, X, assert_same, curved, lengths

import apportion as ap


@dataclass(frozen=True)
class Orderings(ap.Estimator):
    name = "orderings"
    each: int = 1

    def supports(self, estimand, n):
        return estimand == ap.Shapley()

    def propose(self, seen):
        rng = np.random.default_rng(self.seed)
        while True:
            places = rng.random((self.each, 1, self.n)).argsort(2)
            yield (places < np.arange(self.n + 1)[:, None]).reshape(-1, self.n)

    def fit(self, seen):
        gains = []
        for batch in self.propose(seen):
            if (found := seen.find(batch)).min() < 0:
                break
            for chain, lines in zip(*(np.split(a, self.each) for a in (batch, found)), strict=True):
                gains.append(np.diff(1.0 * chain, axis=0).T @ np.diff(seen.payoffs[lines], axis=0))
        return ap.Estimate(np.mean(gains, 0), np.std(gains, 0) / len(gains) ** 0.5, ("Mine.",))


def test_a_game_resumes_and_is_reanalysed(tmp_path):
    game, options = Counted(bf.rough_game), {"estimator": Orderings(2), "archive": tmp_path / "run"}
    ap.solve(game, 12, budget=200, **options)
    result = ap.solve(game, 12, budget=600, **options)
    assert game.rows == 604 and result.manifest.estimator == "orderings" and "Mine." in repr(result)
    truth = bf.semivalue(bf.rough_game(bf.coalitions(12)))
    assert (np.abs(result.values - truth) <= 4 * result.stderr + 1e-9).all()
    loaded = ap.load(tmp_path / "run")
    assert_same(loaded.reanalyze(estimator=Orderings(2)), result)
    assert (
        loaded.reanalyze(estimand="banzhaf", estimator="surrogate").manifest.estimand == "banzhaf"
    )
    with pytest.raises(ap.InputError, match="your own estimator"):
        loaded.reanalyze()
    with pytest.raises(ap.InputError, match="cannot estimate banzhaf"):
        loaded.reanalyze(estimand="banzhaf", estimator=Orderings())


def test_tables_and_prompts():
    options = {"background": X[30:35], "estimator": Orderings(), "budget": 150}
    result, exact = (
        ap.explain(curved, X[:20], **options),
        ap.explain(curved, X[:20], background=X[30:35]),
    )
    assert np.mean(np.abs(result.values - exact.values) <= 2.5 * result.stderr) > 0.9
    with ThreadPoolExecutor(2) as pool:
        assert_same(ap.explain(curved, X[:20], executor=pool, **options), result)
    words = {"prompt": "a bb ccc d e f g h i j", "players": "words"}
    prompt = ap.explain_prompt(lengths, **words, estimator=Orderings(), budget=99)
    assert prompt.values.sum() == pytest.approx(prompt.prediction - prompt.base_value)
    assert prompt.manifest.estimator == "orderings"


def variant(**members):
    return type("Variant", (Orderings,), members)()


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (Orderings, "must be an instance"),
        (variant(name="surrogate"), "name of its own"),
        (variant(name=None), "name of its own"),
        (variant(propose=lambda self, seen: iter([np.ones((2, 3), bool)])), r"shape \(k, 9\)"),
        (variant(propose=lambda self, seen: np.eye(9, dtype=bool)), r"shape \(k, 9\)"),
        (variant(propose=lambda self, seen: iter([np.eye(9) / 2])), "boolean array"),
        (variant(fit=lambda self, seen: (np.zeros(9), np.zeros(9))), r"shape \(9, 1\)"),
        (variant(fit=lambda self, seen: (np.full((9, 1), np.nan),) * 2), "finite"),
    ],
)
def test_mistakes_are_named(estimator, message):
    with pytest.raises(ap.InputError, match=message):
        ap.solve(bf.rough_game, 9, estimator=estimator, budget=60)


def test_an_estimator_that_proposes_nothing_new_ends():
    def propose(self, seen):
        while True:
            yield np.eye(self.n, dtype=bool)

    stuck = variant(propose=propose, fit=lambda self, seen: (seen.payoffs[2:], seen.payoffs[2:]))
    assert ap.solve(bf.rough_game, 9, estimator=stuck, budget=60).manifest.evaluations == 11
