"""Archives of format 2 are reanalysed by every later version.

A sample is read by laying out its coalitions again from the seed, so each design is part of the
format, and so are NumPy's random streams. If a change fails here, give the new design a new name
in the archive and keep the old one. Never write a stored file again. To add the files of new
routes, run `python tests/test_stored_formats.py`.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from archived_runs import RUNS, X, curved
from brute_force import rough_game
from sklearn.ensemble import GradientBoostingClassifier, VotingRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVR, LinearSVC
from sklearn.tree import DecisionTreeRegressor

import apportion as ap
from apportion.prompts import Fields, Tools, Turns

STORED = Path(__file__).parent / "fixtures" / "format-2"
ESTIMANDS = {
    "banzhaf": "banzhaf",
    "weighted banzhaf": ap.Banzhaf(0.3),
    "interactions": "shapley-interactions",
    "owen": ap.Owen([[0, 1, 2], [3, 4]]),
    "leave-one-out": "leave-one-out",
}


def wavy(rows):
    return np.sin(rows @ np.arange(rows.shape[1])).astype(np.float32)


def game(n=10, budget=200, **arguments):
    return ap.solve(rough_game, n, budget=budget, **arguments)


def table(n=10, budget=160, **arguments):
    rows = np.random.default_rng(0).normal(size=(5, n))
    return ap.explain(wavy, rows[:2], background=rows[2:], budget=budget, **arguments)


def drawn(n=6, budget=6, **arguments):
    normal = ap.Gaussian(np.zeros(n), np.eye(n) + 0.5)
    rows = np.linspace(-1, 1, n)[None]
    game = {"background": normal, "absence": "conditional", "estimator": "per-draw"}
    return ap.explain(wavy, rows, budget=budget, **game, **arguments)


def vote(*members):
    model = VotingRegressor([(str(i), member) for i, member in enumerate(members)])
    return ap.explain(model.fit(X[:9], curved(X[:9])), X[:2], background=X[9:12])


def guided(**arguments):
    import torch

    rows = torch.tensor(np.random.default_rng(0).normal(size=(8, 12)))
    options = {"background": rows[2:], "estimator": "guided", "tolerance": 0.15} | arguments
    return ap.explain(lambda x: torch.tanh(x.cumsum(1)[:, 5::6] / 2), rows[:2], **options)


def noisy_prompt():
    rng = np.random.default_rng(0)

    def model(prompts):
        return [len(prompt) + rng.normal() for prompt in prompts]

    return ap.explain_prompt(model, "Ann has a cat.", players="words")


def long_background(is_parsed=False, **arguments):
    rows = np.random.default_rng(0).normal(size=(1200, 5))
    model = GradientBoostingClassifier(n_estimators=3, random_state=0).fit(rows, wavy(rows) > 0)
    game = {"background": rows, "scale": "probability"} if is_parsed else {"background": rows}
    return ap.explain(model if is_parsed else wavy, rows[:2], tolerance=0.2, **game, **arguments)


def interleaved():
    rows = np.random.default_rng(0).normal(size=(200, 18))
    model = GradientBoostingClassifier(n_estimators=9, max_features=3, random_state=0)
    model.fit(rows, rows.sum(1) > 0)
    return ap.explain(model, rows[:1], background=rows[-20:], scale="probability", tolerance=0.05)


def wide_tree():
    rows = np.random.default_rng(0).integers(2, size=(20, 80))
    tree = DecisionTreeRegressor(max_depth=3, random_state=0).fit(rows, rows[:, :4].sum(1))
    return ap.explain(tree, rows[:1], absence="path", estimand=ap.KShapley(order=3))


def cited():
    def model(prompts):
        return ["Hello. " + "Bo has a dog." * ("dog" in prompt) for prompt in prompts]

    return ap.cite(model, {"pets": "Ann has a cat. Bo has a dog."}, "Who?")


def guided_prompt():
    prompt, options = (
        "Ann has a cat and Bo has a dog, so Bo has",
        {"players": "words", "budget": 12},
    )
    return ap.explain_prompt("distilbert/distilgpt2", prompt, response=" a dog", **options)


def agent():
    call = {"id": "1", "function": {"name": "look", "arguments": "{}"}}
    chat = [("user", "Go."), {"role": "assistant", "tool_calls": [call]}, ("tool", '{"a": 1}')]
    players = {"look": [Tools("look"), Turns(1)], "a": Fields("a"), "go": "Go."}
    request = {"messages": chat, "tools": [{"function": {"name": "look"}}]}
    return ap.explain_prompt(lambda sent: [len(str(s)) for s in sent], request, players=players)


def series(**arguments):
    history = np.random.default_rng(0).normal(size=(12, 4, 2)).cumsum(1)
    rows, background = ({"history": x, "id": np.arange(len(x))} for x in (history[:2], history))
    game = {"background": background, "groups": {"history": ap.Lags() * ap.Along(2, "ab")}}
    return ap.explain(lambda history, id: history.max(1) * id[:, None], rows, **game, **arguments)


def prompt_set():
    model = make_pipeline(CountVectorizer(), LinearSVC()).fit(["good", "dull"], ["yes", "no"])
    texts = ["Good, good plot", "A dull cast in a dull plot that is no good", "Good, good plot"]
    return ap.explain_prompts(model, pd.Series(texts, list("abc")), players="words")


def route(function, **arguments):
    return lambda: function(**arguments)


ROUTES = RUNS | {
    "noisy prompt": noisy_prompt,
    "rbf": lambda: vote(SVR()),
    "sum": lambda: vote(SVR(), Ridge(), DecisionTreeRegressor(max_depth=2)),
    "cited": cited,
    "few calls": route(game, n=14, budget=12),
    "guided prompt": guided_prompt,
    "agent": agent,
    "prompt set": prompt_set,
    "rows taken": lambda: table()[[1, 0, 1]],
    "joined": lambda: ap.concat([table(), table(seed=1)]),
    "enumerated table": route(
        ap.explain, model=curved, rows=X.iloc[:2, :4], background=X.iloc[9:12, :4]
    ),
    # Beyond 24 players orderings are balanced in another way, and beyond 64 they take two words.
    "per-draw of 70 players": route(table, n=70, budget=300),
    "direct": route(game, estimand="leave-one-out"),
    "drawn": drawn,
    "guided": guided,
    "guided banzhaf": route(guided, estimand="banzhaf", tolerance=None, budget=60),
    "arrays": route(series, budget=40),
    "autoregressive": route(series, absence=ap.Autoregressive(), budget=12, estimator="per-draw"),
    "per-draw triples": route(table, n=9, budget=300, estimand=ap.FaithShapley(order=3)),
    "sampled draws": long_background,
    "sampled draws of pairs": route(
        long_background, estimand="shapley-interactions", estimator="per-draw"
    ),
    "walks": route(long_background, is_parsed=True),
    "walks banzhaf": route(long_background, is_parsed=True, estimand="banzhaf"),
    "walks interleaved": interleaved,
    "kept terms": wide_tree,
    "stratified banzhaf": route(game, estimator="stratified", estimand="banzhaf"),
    "regression banzhaf": route(game, estimator="regression", estimand="banzhaf"),
    "permutation owen": route(game, estimator="permutation", estimand=ESTIMANDS["owen"]),
}
for name in ("permutation", "regression", "complementary", "stratified"):
    ROUTES[name] = route(game, estimator=name)
for name, estimand in ESTIMANDS.items():
    ROUTES[f"per-draw {name}"] = route(table, estimand=estimand)
    ROUTES[f"drawn {name}"] = route(drawn, estimand=estimand)


def stored(name):
    return STORED / f"{name.replace(' ', '-')}.sqlite"


@pytest.mark.parametrize("name", ROUTES)
def test_a_stored_run_gives_its_values_again_and_is_unchanged(name, tmp_path):
    path = Path(shutil.copy(stored(name), tmp_path))
    loaded = ap.load(path)
    again = loaded.reanalyze()
    for member in ("values", "base_value", "prediction"):
        found, expected = getattr(again, member), getattr(loaded, member)
        if isinstance(found, list):  # of a set's prompts
            found, expected = np.hstack(found), np.hstack(expected)
        # A surrogate is fitted anew to the stored payoffs, and its model may have improved.
        refitted = "sampled game", "table by a sampler", "guided prompt"
        is_refitted = member == "values" and name in refitted
        slack = 3 * np.max(loaded.stderr) if is_refitted else 0
        np.testing.assert_allclose(found, expected, atol=1e-6 + slack)
    assert again.exact == loaded.exact
    if name == "arrays":
        assert loaded.to_array()["history"].shape == (2, 4, 2, 2)
    assert path.read_bytes() == stored(name).read_bytes()


if __name__ == "__main__":
    for name, run in ROUTES.items():
        if not stored(name).exists():
            run().save(stored(name))
