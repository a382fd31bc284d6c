"""A dependence plot is coloured by the interaction that was planted, and by no other."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

import apportion as ap
from apportion.plots import partners

MODELS = {
    "product": (lambda t: np.sin(3 * t.x) + t.x * t.z + 5 * t.loud, "z"),
    "weak beside a steep effect": (lambda t: 9 * t.x**3 + 30 * (t.x > 0) + t.x * t.z, "z"),
    "not monotone": (lambda t: t.x * t.z**2, "z"),
    "category": (lambda t: t.x * (t.kind == "b") + t.twin, "kind"),
    "none": (lambda t: np.sin(3 * t.x) + (t.x > 1) + t.z * t.loud + t.twin, None),
}


def table(seed, rows=600):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["x", "z", "loud"])
    frame["twin"] = frame.x + 0.05 * rng.normal(size=rows)
    return frame.assign(kind=rng.choice(list("abc"), rows))


def colouring(result):
    ax = result.plot.dependence("x")
    caption = next(text for text in ax.texts if text.get_gid() == "caption").get_text()
    return " ".join(caption.split()).partition("Colour: ")[2]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("most", "method"), [(64, "pair value"), (0, "scatter")])
def test_the_planted_partner_is_found(name, most, method, monkeypatch):
    monkeypatch.setattr(partners, "MOST_PAIRED_PLAYERS", most)
    model, partner = MODELS[name]
    for seed in range(2):
        rows = table(seed)
        found = colouring(ap.explain(model, rows, background=rows[:4], budget="all"))
        assert (found.startswith(f"{partner},") and method in found) if partner else not found


def test_trees_give_exact_pairs_for_few_rows():
    rows = table(0).drop(columns=["kind", "twin"])
    tree = DecisionTreeRegressor(max_depth=2).fit(rows, (rows.x > 0) * (1 + (rows.z > 0)))
    assert colouring(ap.explain(tree, rows[:30], background=rows)).startswith("z, the strongest")
    folds = [ap.explain(tree, rows[k : k + 20], background=rows[k:]) for k in (0, 20)]
    assert colouring(ap.concat(folds)).startswith("z, the strongest")


def test_a_sampled_result_needs_no_further_call():
    rows, calls = table(0, 300).assign(**{f"c{k}": np.arange(300) % (k + 2) for k in range(9)}), []

    def model(t):
        calls.append(len(t))
        return np.tanh(t.x * t.z + t.iloc[:, 5:].sum(axis=1) / 50)

    result = ap.explain(model, rows, background=rows[:2], budget=60)
    before = len(calls)
    assert not result.exact and colouring(result).startswith("z, which explains")
    assert len(calls) == before
