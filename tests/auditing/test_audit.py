"""The audit's arguments, the tables and games that it takes, and what it says it cannot answer."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeRegressor

import apportion as ap

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(80, 3)), columns=["a", "b", "c"], index=range(100, 180))
SCORE = TABLE @ [2, 1, 0.5]
LINEAR = LinearRegression().fit(TABLE, SCORE)
TREE = DecisionTreeRegressor(max_depth=4, random_state=0).fit(TABLE, SCORE)
CLASSES = LogisticRegression().fit(TABLE, pd.cut(SCORE, 3, labels=["low", "mid", "high"]))


def audited(model=LINEAR, rows=TABLE[:6], **options):
    return ap.audit(model, rows, **{"background": TABLE, "sampler": "gaussian"} | options)


def test_every_comparison_holds_what_explain_gives():
    other, stages = TABLE[TABLE.a > 0], [["a"], ["b", "c"]]
    found = audited(backgrounds={"high a": other}, order=stages, estimand="banzhaf")
    for result, options in (
        (found.explanation, {}),
        (found.scale.comparison.results["rank"], {"scale": "rank"}),
        (found.absence.comparison.results["conditional"], {"absence": ap.Conditional("gaussian")}),
        (
            found.absence.comparison.results["causal"],
            {"absence": ap.Causal(stages, False, "gaussian")},
        ),
        (found.stability.comparison.results["high a"], {"background": other}),
    ):
        options = {"background": TABLE, "estimand": "banzhaf"} | options
        assert result.values == pytest.approx(ap.explain(LINEAR, TABLE[:6], **options).values)
    assert found.stability.tables["backgrounds"].different.tolist() == [True]
    assert found.stability.tables["rows"].row.tolist() == list(range(100, 106))
    assert found.sampling == ()
    data = json.loads(found.to_json())
    assert [a["finding"] for a in data["answers"].values()] == found.to_frame().finding.tolist()


def test_the_population_is_summarised_with_its_weights():
    weights = np.where(TABLE.a > 0, 9.0, 1.0)
    found = audited(background=ap.Background(TABLE, weights)).population
    line = found.tables["populations"].iloc[0]
    assert line.effective_rows == round(weights.sum() ** 2 / (weights**2).sum())
    assert line.mean_output == pytest.approx(np.average(SCORE, weights=weights))
    assert found.tables["columns"]["mean"].tolist() == pytest.approx(
        weights @ TABLE / weights.sum()
    )
    assert found.verdict == "caution"


def test_sampling_is_stated_and_repeats_with_the_seed():
    limits = {"max_rows": 20, "sampled_rows": 5, "max_background": 50, "sampled_background": 30}
    first, again, other = (audited(rows=TABLE, seed=seed, **limits) for seed in (0, 0, 1))
    said = " ".join(first.sampling)
    assert all(part in said for part in ("20 of the 80", "on 5 ", "50 of 80", "30 background"))
    assert first.explanation.values.shape == first.background_stderr.shape == (20, 3)
    assert first.scale.comparison.results["rank"].manifest.background == "30 rows"
    assert first.to_json() == again.to_json() != other.to_json()


@pytest.mark.parametrize("convert", [np.asarray, csr_array, pl.DataFrame])
def test_other_containers_give_the_same_audit(convert):
    def model(rows):
        return (rows.toarray() if hasattr(rows, "toarray") else np.asarray(rows)) @ [2, 1, 0]

    table = convert(TABLE.to_numpy())
    found = audited(model, table, background=table, sampled_rows=4)
    expected = audited(model, TABLE, sampled_rows=4)
    assert found.explanation.values == pytest.approx(expected.explanation.values)
    assert (found.stability.tables["rows"].row + 100).tolist() == list(expected.explanation.index)
    assert found.proxies.tables["credit"].proxy.tolist() == [False]


@pytest.mark.parametrize(
    ("purpose", "absence", "verdict"),
    [
        (None, "interventional", "unanswered"),
        ("diagnostic", "interventional", "holds"),
        ("observational", "interventional", "caution"),
        ("observational", ap.Conditional("gaussian"), "holds"),
        ("causal", ap.Local(10), "caution"),
        ("causal", ap.Causal([["a"], ["b", "c"]], method="gaussian"), "holds"),
    ],
)
def test_the_game_is_judged_against_the_purpose(purpose, absence, verdict):
    found = audited(purpose=purpose, absence=absence, scales=[])
    assert found.purpose.verdict == verdict
    assert found.background_stderr.min() > 0


def test_log_odds_do_not_communicate():
    model = LogisticRegression().fit(TABLE, SCORE > 0)
    found = audited(model, purpose="communicative")
    assert "Few readers can picture the log-odds" in found.purpose.finding
    assert found.scale.comparison.names == ("log-odds", "probability", "rank")


def test_one_class_or_the_loss_can_be_audited():
    y = CLASSES.predict(TABLE[:6])
    found = audited(CLASSES, target="high", scale="loss", y=y, scales=[ap.Decision(0.3)])
    assert found.scale.comparison.names == ("loss", "decision at 0.3")
    assert found.scale.comparison.results["decision at 0.3"].outputs == ("high",)


def test_a_known_population_has_no_sampling_noise():
    found = audited(background=ap.Gaussian(pd.Series(0.0, TABLE.columns), np.eye(3)), scales=[])
    assert not found.background_stderr.any()
    assert found.stability.verdict == "holds"


def test_what_cannot_be_answered_says_why():
    path = audited(TREE, absence="path")
    assert (path.scale.verdict, path.stability.verdict) == ("unanswered", "unanswered")
    assert "takes no background" in path.stability.finding
    assert "uses every column" in path.proxies.finding
    assert len(path.stability.tables["rows"]) == 6
    lone = audited(background=TABLE[:1], protected="a", sampler="auto")
    assert lone.background_stderr is None
    assert "takes 8 rows, and it has 1" in lone.stability.finding
    assert "30 background rows" in lone.grouping.finding
    assert 'No gap can be measured for "a"' in lone.proxies.finding
    assert "unanswered" in lone.to_html()


def test_a_models_failure_on_drawn_rows_is_not_hidden():
    def strict(rows):
        if not rows.a.isin(TABLE.a).all():
            raise ValueError("an unknown a")
        return rows.a + rows.b

    with pytest.raises(ap.ModelError, match="an unknown a"):
        audited(strict)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"purpose": "diagnosis"}, "Did you mean 'diagnostic'"),
        ({"protected": ["sex"]}, "sex"),
        ({"background": None}, "needs a background"),
        ({"backgrounds": [TABLE]}, "dict that names"),
        ({"backgrounds": {"background": TABLE}}, "Rename"),
        ({"backgrounds": {"few": TABLE[["a"]]}}, "lacks the columns"),
        ({"model": TREE, "absence": "path", "backgrounds": {"x": TABLE}}, "has no background"),
        ({"model": CLASSES}, "Pass a target"),
        ({"order": [["a"]]}, "leaves out"),
        ({"absence": ap.Conditional("copula")}, "in place of sampler"),
        ({"scales": "rank"}, "must be a list"),
        ({"scales": ["loss"]}, "audit it"),
        ({"estimand": "shapley-interactions"}, "semivalue"),
        ({"y": SCORE[:6]}, "go together"),
        ({"scale": "loss-of-mean", "y": SCORE[:6]}, 'Audit scale="loss" instead'),
        ({"max_rows": 0}, "positive integer"),
        ({"direction": "upward"}, "Choose from 'up', 'down'"),
        ({"cutoff": 0.5}, 'pass direction="up" if high scores are'),
        ({"cutoff": "0.5", "direction": "up"}, "must be a number"),
        ({"cutoff": 1, "direction": "up", "scale": "loss", "y": SCORE[:6]}, "not to its loss"),
        ({"model": CLASSES, "target": "low", "cutoff": 620, "direction": "up"}, "between 0 and 1"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(ap.InputError, match=words):
        audited(**options)
