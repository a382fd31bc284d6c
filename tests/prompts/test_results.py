"""Functions as models, values over generated text, archives, and follow-up questions."""

import asyncio

import numpy as np
import pytest
from brute_force import banzhaf_weight, semivalue
from sklearn.feature_extraction.text import TfidfVectorizer

import apportion as ap
from apportion.prompts import Entailment, LogProb
from apportion.prompts.determinism import CHECKS

WORDS = ["cats", "purr", "dogs", "bark"]
TEXT = " ".join(WORDS)


def echo(prompts):
    return list(prompts)


def score(prompts):
    return [3 * ("cats" in p) + 2 * ("cats" in p and "purr" in p and "bark" in p) for p in prompts]


def test_a_function_of_prompts(plain):
    result = ap.explain_prompt(score, TEXT, players="words")
    truth = np.array(score([" ".join(kept) for kept in plain.subsets(WORDS)]))
    np.testing.assert_allclose(result.values, semivalue(truth), atol=1e-12)
    assert result.manifest.scale == "output"


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_call_from_a_running_event_loop(tiny, asynchronous):
    async def remote(prompts):
        await asyncio.sleep(0)
        return score(prompts)

    model = remote if asynchronous else tiny()

    async def cell():
        return ap.explain_prompt(model, TEXT, players="words")

    expected = ap.explain_prompt(score if asynchronous else model, TEXT, players="words")
    np.testing.assert_allclose(asyncio.run(cell()).values, expected.values)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda prompts: "one text", "list with one text"),
        (lambda prompts: ["one text"], "list with one text"),
        (lambda prompts: [None] * len(prompts), "finite"),
        (lambda prompts: [[0] * len(prompts)] * len(prompts), "one form"),
    ],
)
def test_unusable_replies_are_refused(function, message):
    with pytest.raises(ap.ModelError, match=message):
        ap.explain_prompt(function, TEXT, players="words")


def test_tfidf_is_fitted_to_the_prompt_and_not_to_the_sample():
    sentences, response = ["Cats purr.", "Dogs bark and cats run."], "cats bark"
    result = ap.explain_prompt(echo, " ".join(sentences), response=response, players="words")
    vectors = TfidfVectorizer().fit([*sentences, response])
    for record in result.records:
        cosine = (vectors.transform([record["text"]]) @ vectors.transform([response]).T)[0, 0]
        assert record["payoff"] == pytest.approx(cosine)


def test_embeddings_and_bertscore_know_a_paraphrase():
    replies = {
        "": "Interest rates rose.",
        "a": "A puppy is barking.",
        "b": "",
        "a b": "The dog barks.",
    }
    result = ap.explain_prompt(lambda ps: [replies[p] for p in ps], "a b", players="words")
    for value in ("embedding", "bertscore"):
        paid = {r["text"]: r["payoff"] for r in result.reanalyze(value=value).records}
        assert paid["The dog barks."] == pytest.approx(1)
        assert 0.9 > paid["A puppy is barking."] > 0.3 + max(paid["Interest rates rose."], paid[""])
    with pytest.raises(ap.InputError, match="at most 256"):
        ap.explain_prompt(echo, "word " * 300, players="messages", value="embedding")


def test_entailment_reads_the_text_as_the_premise(tiny, tmp_path):
    import torch

    labels = {0: "neutral", 1: "ENTAILMENT", 2: "contradiction"}
    judge = tiny(head="SequenceClassification", id2label=labels)
    judge.model.save_pretrained(tmp_path)
    judge.tokenizer.save_pretrained(tmp_path)

    @torch.inference_mode()
    def entails(premise, claim):
        ids = torch.tensor([judge.tokenizer.encode(premise + claim)])
        return float(judge.model(ids).logits.softmax(1)[0, 1])

    result = ap.explain_prompt(echo, "ab", response="c", value=Entailment(str(tmp_path)))
    assert result.prediction == pytest.approx(entails("ab", "c"), abs=1e-4)
    mutual = result.reanalyze(value=Entailment(str(tmp_path), mutual=True))
    assert mutual.prediction == pytest.approx(entails("ab", "c") * entails("c", "ab"), abs=1e-4)


def test_an_archive_is_rescored_without_the_model(tmp_path):
    ap.explain_prompt(echo, TEXT, players="words", archive=tmp_path / "run")
    loaded = ap.load(tmp_path / "run")
    assert loaded.response == TEXT == loaded.conversation.texts[0]
    judged = loaded.reanalyze(value=lambda text, response: score([text])[0], estimand="banzhaf")
    direct = ap.explain_prompt(score, TEXT, players="words", estimand="banzhaf")
    np.testing.assert_allclose(judged.values, direct.values)
    judged.save(tmp_path / "judged")
    again = ap.load(tmp_path / "judged")
    assert again.manifest.scale == "judge"
    np.testing.assert_allclose(
        again.reanalyze(value="tfidf", estimand="shapley").values, loaded.values
    )
    with pytest.raises(ap.BudgetError, match="needs 'logprobs'"):
        loaded.reanalyze(value="logprob")
    with pytest.raises(ap.InputError, match="not a sum over"):
        loaded.for_span("cats")


def test_a_failing_judge_loses_no_generation(tmp_path):
    calls, broken = [], True

    def model(prompts):
        calls.extend(prompts)
        return prompts

    def judge(text, response):
        if broken and text == "cats":
            raise KeyboardInterrupt
        return len(text)

    options = {"players": "words", "value": judge, "archive": tmp_path / "run"}
    with pytest.raises(KeyboardInterrupt):
        ap.explain_prompt(model, TEXT, **options)
    assert len(calls) == 16 + CHECKS
    broken = False
    assert ap.explain_prompt(model, TEXT, **options).prediction == len(TEXT)
    assert calls[16 + CHECKS :] == [TEXT, ""]  # to recognise the game


def test_an_archive_is_not_resumed_by_another_function(tmp_path):
    ap.explain_prompt(lambda ps: score(ps), TEXT, players="words", archive=tmp_path / "run")
    with pytest.raises(ap.ArchiveError, match="another game"):
        ap.explain_prompt(lambda ps: [0] * len(ps), TEXT, players="words", archive=tmp_path / "run")


def test_spans_of_the_answer_from_an_archive(tiny, plain, tmp_path):
    local = tiny()
    ap.explain_prompt(local, TEXT, response="ab cd", players="words", archive=tmp_path / "run")
    result = ap.load(tmp_path / "run")
    truth = np.array(
        [plain.token_scores(local, " ".join(k), "ab cd") for k in plain.subsets(WORDS)]
    )
    np.testing.assert_allclose(
        result.for_span("cd").values, semivalue(truth[:, 3:].sum(1)), atol=2e-4
    )
    assert result.for_span((0, 2)).by_token().outputs == ("a", "b")
    mean = result.reanalyze(value=LogProb(mean=True), estimand="banzhaf")
    np.testing.assert_allclose(mean.values, semivalue(truth.mean(1), banzhaf_weight()), atol=2e-4)
    with pytest.raises(ap.InputError, match="does not occur"):
        result.for_span("ef")


def test_refining_plays_the_sentences_of_the_top_paragraphs():
    text = "Hello there. Nice day.\n\nAll cats purr. Dogs bark.\n\nGood bye. See you."
    coarse = ap.explain_prompt(score, text, players="paragraphs")
    fine = coarse.refine(score, top=1)
    assert fine.players == ("All cats purr.", "Dogs bark.")
    assert [text[a:b] for _, a, b in fine.spans] == list(fine.players)
    np.testing.assert_allclose(fine.values, [4, 1])
    assert "all other text always present" in str(fine)


def test_follow_ups_need_the_same_model(tiny, plain):
    local = tiny()
    result = ap.explain_prompt(local, TEXT, max_new_tokens=4, absence="filler")
    fine = result.refine(local, players="words")
    assert fine.response == result.response and fine.manifest.absence == "filler"
    assert [fine.base_value, fine.prediction] == pytest.approx(
        [result.base_value, result.prediction], abs=2e-4
    )
    with pytest.raises(ap.InputError, match="same model"):
        result.refine(tiny(initializer_range=0.2))


def test_faithfulness_curves():
    weights = {f"w{i:02}": float(i * 7 % 12) for i in range(12)}

    def model(prompts):
        return [sum(weights[word] for word in prompt.split()) for prompt in prompts]

    result = ap.explain_prompt(model, " ".join(weights), players="words", budget=60)
    with pytest.raises(ap.BudgetError, match="Pass the model"):
        result.faithfulness()
    curves = result.faithfulness(model, steps=12, orders=200)
    best_first = np.cumsum([0, *range(11, -1, -1)])
    np.testing.assert_allclose(curves.insertion.ranked, best_first)
    np.testing.assert_allclose(curves.to_frame()["deletion"], 66 - best_first)
    expected = np.trapezoid(best_first, dx=1 / 12) - 33
    for curve in (curves.deletion, curves.insertion):
        assert abs(curve.gain - expected) < 4 * curve.stderr < 2
    assert len(result.records) == result.manifest.evaluations
    assert ap.explain_prompt(score, TEXT, players="words").faithfulness().deletion.gain > 0
