"""Many prompts: the numbers of one at a time, in shared batches and one archive."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from brute_force import coalitions, semivalue

import apportion as ap
from apportion.prompts import ClassScore, Contrast, Divergence
from apportion.prompts.sets.importance import folded

REVIEWS = ["Awful, just awful.", "not awful", "So good", "good cast but an awful plot"]
RULES = {"kind": "Be kind.", "short": "Be short."}
CHATS = [[("system", "Be kind. Be short."), ("user", text)] for text in ("Hi", "Why so?", "Bye")]


def mood(prompts):
    texts = [prompt.lower() for prompt in prompts]
    return [(t.count("good") - 2 * t.count("awful")) * (-1 if "not" in t else 1) for t in texts]


class Counting:
    def __init__(self, fails_after=np.inf):
        self.batches, self.fails_after = [], fails_after

    def __call__(self, prompts):
        if len(self.batches) >= self.fails_after:
            raise KeyboardInterrupt
        self.batches.append(prompts)
        return mood(prompts)

    @property
    def seen(self):
        return [prompt for batch in self.batches for prompt in batch]


@pytest.fixture(scope="module")
def results():
    return ap.explain_prompts(mood, pd.Series(REVIEWS, list("wxyz")), players="words")


def test_each_prompt_gets_its_shapley_values(results):
    for text, result in zip(REVIEWS, results, strict=True):
        words = np.array(text.split())
        payoffs = np.array(mood([" ".join(words[S]) for S in coalitions(len(words))]))
        np.testing.assert_allclose(result.values, semivalue(payoffs), atol=1e-12)


def test_importance_is_by_folded_word_over_the_prompts_that_hold_it(results):
    line = results.importance().set_index("player").loc["awful"]
    sums = np.array([-4, 0, -2])  # with "not", its sign depends on the order
    assert line["prompts"] == 3
    np.testing.assert_allclose(line[["importance", "mean"]], [2, -2])
    np.testing.assert_allclose(line["mean_stderr"], sums.std(ddof=1) / np.sqrt(3))
    assert results.importance(min_prompts=2)["player"].tolist() == ["awful", "good"]
    assert np.isnan(results.importance().set_index("player").loc["not", "stderr"])
    cohorts = results.importance(by=pd.Series([1, 1, 2, 2], list("zyxw"))).set_index("player")
    assert cohorts.loc["awful", ["cohort", "mean"]].round(9).values.tolist() == [[1, -2], [2, -2]]


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        *[('"Awful!"', "awful"), ("Don\u2019t", "don't"), ("STRASSE", "strasse"), ("C#,", "c#")],
        *[("(-3)", "-3"), (":)", ":)"), ("well-known.", "well-known"), ("अच्छा।", "अच्छा")],
    ],
)
def test_folding(word, expected):
    assert folded(word) == expected


def test_selections_keep_their_labels(results):
    assert results[1:3].index.tolist() == ["x", "y"] and results[-1] is results[[3]][0]
    assert results[pd.Series([True, False, False, False], list("zyxw"))].index.tolist() == ["z"]
    assert results.to_frame()["prompt"].value_counts()["z"] == 6
    with pytest.raises(ap.InputError, match="No row is selected"):
        results[results.prediction > 9]
    assert results.loc["y"] is results[2] and results.loc["x":"y"].index.tolist() == ["x", "y"]


def test_shap_gets_ragged_values_under_the_folded_words(results):
    exported = results.to_shap()
    np.testing.assert_allclose(exported[3].values, results[3].values)
    assert "".join(exported[0].data).strip() == REVIEWS[0]
    means = exported.sum(0)
    assert dict(zip(means.feature_names, means.values, strict=True))["awful"] == pytest.approx(-6)


def test_a_function_is_given_several_prompts_variants_at_once():
    model = Counting()
    ap.explain_prompts(model, [f"good {number}" for number in range(40)], players="words")
    assert len(model.seen) / len(model.batches) > 20


def test_the_prompts_notes_on_their_leaders_become_one():
    texts = [f"{word} a b c d e f g h i" for word in ("good", "awful")]
    results = ap.explain_prompts(mood, texts, players="words")
    [note] = [note for note in results.manifest.notes if "leading players" in note]
    assert "settled in 2 of the prompts" in note


def test_equal_prompts_are_explained_once():
    once, thrice = Counting(), Counting()
    ap.explain_prompts(once, ["a good day"], players="words")
    assert len(ap.explain_prompts(thrice, ["a good day"] * 3, players="words")) == 3
    assert thrice.seen == once.seen


def test_an_async_function_keeps_one_loop_and_an_executor_changes_nothing(results):
    loops = set()

    async def model(prompts):
        loops.add(asyncio.get_running_loop())
        return mood(prompts)

    with ThreadPoolExecutor(2) as executor:
        for others in (
            ap.explain_prompts(model, REVIEWS, players="words"),
            ap.explain_prompts(mood, REVIEWS, players="words", executor=executor),
        ):
            np.testing.assert_allclose(np.hstack(others.values), np.hstack(results.values))
    assert len(loops) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"response": ["ok", "because", "no"]},
        {"response": "ok", "value": Contrast("no way"), "absence": "attention"},
        {"response": "ok", "value": Divergence()},
        {"value": "confidence", "max_new_tokens": 3},
    ],
)
def test_a_language_model_gives_what_it_does_for_each_alone(tiny, options):
    model = tiny()
    together = ap.explain_prompts(model, CHATS, players=RULES, **options)
    for number, chat in enumerate(CHATS):
        own = {k: v[number] if isinstance(v, list) else v for k, v in options.items()}
        alone = ap.explain_prompt(model, chat, players=RULES, **own)
        np.testing.assert_allclose(together[number].values, alone.values, atol=1e-4)
    assert together.importance()["prompts"].tolist() == [3, 3]


def test_a_system_prompt_is_read_once_for_all_questions(tiny, plain):
    model, tokens = tiny(), []
    embedding = model.model.get_input_embeddings()
    embedding.register_forward_hook(lambda _, ids, __: tokens.append(ids[0].numel()))
    rules = ["Always be kind to them. ", "Never say more than needed. "]
    questions = [f"Q{number}?" for number in range(30)]
    results = ap.explain_prompts(
        model, ["".join(rules) + text for text in questions], response="ok", players=rules
    )
    assert sum(tokens) < 0.4 * 30 * 2 * len("".join(rules))
    payoffs = [plain.logprob(model, "".join(own) + "Q7?", "ok") for own in plain.subsets(rules)]
    np.testing.assert_allclose(results[7].values, semivalue(np.array(payoffs)), atol=1e-4)


def test_a_classifier_shares_batches_and_samples_as_it_does_alone(tiny):
    model = tiny(head="SequenceClassification", pad_token_id=1, num_labels=3)
    options = {"players": "words", "value": ClassScore(every_class=True), "budget": 30}
    results = ap.explain_prompts(model, REVIEWS, **options)
    alone = ap.explain_prompt(model, REVIEWS[3], **options)
    np.testing.assert_allclose(results[3].values, alone.values, atol=1e-3)
    assert not results.exact and "sampled" in repr(results)
    assert set(results.importance()["output"]) == set(alone.outputs)
    with pytest.raises(ap.InputError, match="3 outputs"):
        results.plot.bar()


def test_a_judge_may_ask_the_same_model(tiny):
    model = tiny()

    def judge(text, response):
        return float(
            ap.explain_prompt(model, f"{text}!", response="a", players="messages").prediction
        )

    options = {"players": RULES, "value": judge, "max_new_tokens": 2}
    results = ap.explain_prompts(model, CHATS[:2], **options)
    np.testing.assert_allclose(
        results[1].values, ap.explain_prompt(model, CHATS[1], **options).values, atol=1e-4
    )


def test_an_interrupted_set_resumes_and_may_grow(tmp_path):
    texts = [f"not {number} good but awful plot" for number in range(6)]
    options = {"players": "words", "archive": tmp_path / "set.sqlite"}
    with pytest.raises(KeyboardInterrupt):
        ap.explain_prompts(first := Counting(fails_after=8), texts, **options)
    with pytest.raises(ap.ArchiveError, match="unfinished"):
        ap.load(options["archive"])
    resumed = ap.explain_prompts(second := Counting(), texts, **options)
    whole = ap.explain_prompts(uninterrupted := Counting(), texts, players="words")
    np.testing.assert_allclose(resumed.values, whole.values)
    # Each prompt's two probes and its full text are all that is asked twice.
    assert len(first.seen) + len(second.seen) <= len(uninterrupted.seen) + 3 * len(texts)

    grown = ap.explain_prompts(third := Counting(), ["so good", *texts[::-1]], **options)
    assert len(third.seen) <= 12 + 3 * len(texts)
    assert ap.load(options["archive"]).to_frame().equals(grown.to_frame())


def test_a_saved_set_is_reanalysed_and_resumed(results, tmp_path):
    path = tmp_path / "set.sqlite"
    results[[0, 1, 1]].save(path)
    results.save(path)
    loaded = ap.load(path)
    assert loaded.index.tolist() == list("wxyz") and repr(loaded) == repr(results)
    banzhaf = ap.explain_prompt(mood, REVIEWS[3], players="words", estimand="banzhaf")
    np.testing.assert_allclose(loaded.reanalyze(estimand="banzhaf")[3].values, banzhaf.values)
    before = path.read_bytes()
    with pytest.raises(ap.ArchiveError, match="evaluations that this result lacks"):
        results[:2].save(path)
    with pytest.raises(ap.ArchiveError, match="another game"):
        ap.explain_prompts(Counting(), REVIEWS, archive=path)
    with pytest.raises(ap.ArchiveError, match="another game"):
        ap.explain_prompt(mood, REVIEWS[0], archive=path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("topic", ["%/payoffs", "result/%/result", "%/question"])
def test_a_set_that_lost_an_entry_is_refused(results, tmp_path, topic):
    results.save(path := tmp_path / "set.sqlite")
    with closing(sqlite3.connect(path)) as file, file:
        query = "DELETE FROM entries WHERE id = (SELECT max(id) FROM entries WHERE topic LIKE ?)"
        file.execute(query, [topic])
    with pytest.raises(ap.ArchiveError, match="damaged"):
        ap.load(path)


def test_every_prompt_is_checked_before_any_runs(tiny, tmp_path):
    model = tiny(local={"context_window": 20})
    with pytest.raises(ap.InputError, match=r"Prompt 'b': The prompt has 40 tokens"):
        prompts = pd.Series(["fine", "long " * 8], ["a", "b"])
        ap.explain_prompts(model, prompts, response="x", archive=tmp_path / "set.sqlite")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("prompts", "options", "message"),
    [
        ("one text", {}, "call ap.explain_prompt"),
        ([{"role": "user", "content": "Hi"}], {}, "call ap.explain_prompt"),
        (pd.DataFrame({"text": ["a"]}), {}, "its column of prompts"),
        ([], {}, "no prompts"),
        (["a", np.nan], {}, "Prompt 1: prompt must be"),
        (["a", ""], {}, "Prompt 1: The prompt is empty"),
        (["a", CHATS[0]], {}, "one form"),
        (["a", "b"], {"response": ["x"]}, "1 entries, and there are 2"),
        (["a", "b"], {"players": {"first": "a"}}, "Prompt 1: 'a' does not occur"),
    ],
)
def test_refusals(prompts, options, message):
    with pytest.raises(ap.InputError, match=message):
        ap.explain_prompts(mood, prompts, **options)


def test_each_prompt_may_name_its_own_players():
    players = [{"verdict": "good", "rest": "a "}, {"verdict": "awful"}]
    frame = ap.explain_prompts(mood, ["a good day", "awful"], players=players).importance()
    assert frame[["player", "mean", "prompts"]].values.tolist() == [
        ["verdict", -0.5, 2],
        ["rest", 0, 1],
    ]


def test_figures_and_pages_show_the_importance():
    from matplotlib import pyplot

    results = ap.explain_prompts(mood, [*REVIEWS, "<b>good</b> $x$"], players="words")
    frame = results.importance()
    ax = results.plot.bar(top=3, signed=True)
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], frame["mean"][:3])
    dots = results.plot.beeswarm(min_prompts=3).collections[0].get_offsets()
    np.testing.assert_allclose(sorted(dots[:, 0]), [-4, -2, 0], atol=1e-12)
    pyplot.close("all")
    page = results.to_html(page=True)
    assert "&lt;b&gt;good" in page and "<b>good" not in page and "awful (3)" in page
