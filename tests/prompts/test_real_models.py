"""Four real models against their plain forward passes."""

import numpy as np
import pytest
import torch
from brute_force import semivalue

import apportion as ap
from apportion.prompts import ClassScore, Contrast

FACTS = ["Ann has a cat. ", "Bo has a dog. ", "It rains. "]
QUESTION = "Who has a dog?"
REVIEW = ["not", "a", "good", "film"]


def talk(kept):
    return [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "".join(kept) + QUESTION},
    ]


@torch.inference_mode()
def class_logits(local, text, **inputs):
    ids = local.tokenizer(text, return_tensors="pt")["input_ids"]
    return local.model(ids, **inputs).logits[0].double().numpy()


def test_a_chat_model(chat, plain):
    result = ap.explain_prompt(
        chat, talk(FACTS), response="Bo does.", players=plain.spans(FACTS, 1)
    )
    truth = np.array([plain.token_scores(chat, talk(k), "Bo does.") for k in plain.subsets(FACTS)])
    assert chat.packs() and result.exact and result.values.argmax() == 1
    np.testing.assert_allclose(result.values, semivalue(truth.sum(1)), atol=5e-4)
    np.testing.assert_allclose(result.by_token().values, semivalue(truth), atol=5e-4)
    assert len(result.manifest.versions["model_revision"]) == 40
    assert result.manifest.details["template_fingerprint"]


@pytest.mark.parametrize("name", ["gpt2", "t5"])
def test_a_contrast_with_a_one_token_answer(name, request, plain):
    local = request.getfixturevalue(name)
    assert len(local.tokenizer.encode(" Bo", add_special_tokens=False)) == 1
    result = ap.explain_prompt(
        local, "".join(FACTS) + QUESTION, response=" Bo", players=FACTS, value=Contrast(" Ann does")
    )
    prompts = ["".join(kept) + QUESTION for kept in plain.subsets(FACTS)]
    answer, foil = (
        np.array([plain.logprob(local, prompt, text) for prompt in prompts])
        for text in (" Bo", " Ann does")
    )
    np.testing.assert_allclose(result.values, semivalue(answer - foil), atol=5e-4)
    np.testing.assert_allclose(
        result.reanalyze(value="logprob").values, semivalue(answer), atol=5e-4
    )


@pytest.mark.parametrize("name", ["gpt2", "t5"])
def test_batched_generation_equals_one_at_a_time(name, request, plain):
    local, pieces = request.getfixturevalue(name), FACTS[1:]
    text = "".join(FACTS) + QUESTION
    result = ap.explain_prompt(local, text, players=pieces, value="tfidf", max_new_tokens=4)
    for record in result.records:
        kept = "".join(np.array(pieces)[record["coalition"]])
        ids = plain.greedy(local, plain.ids(local, FACTS[0] + kept + QUESTION), 4)
        assert record["text"] == local.tokenizer.decode(ids, skip_special_tokens=True)
    assert result.prediction == pytest.approx(1)


def test_the_default_response_is_the_greedy_answer(chat, plain):
    question = "Name the capital of France."
    result = ap.explain_prompt(chat, question, max_new_tokens=3)
    messages = [{"role": "user", "content": question}]
    assert result.response == chat.tokenizer.decode(
        plain.greedy(chat, plain.ids(chat, messages), 3)
    )
    assert result.prediction == pytest.approx(
        plain.logprob(chat, messages, result.response), abs=5e-4
    )
    assert f"response: {result.response!r}" in str(result)
    assert "cut at max_new_tokens=3" in str(result)


def test_the_empty_coalition_keeps_an_empty_message(chat, gpt2, t5, plain):
    empty = [{"role": "user", "content": ""}]
    for local, prompt in ((chat, empty), (gpt2, ""), (t5, "")):
        result = ap.explain_prompt(local, "Hi.", response="Hello")
        assert result.base_value == pytest.approx(plain.logprob(local, prompt, "Hello"), abs=5e-4)


def test_text_that_does_not_survive_decoding(gpt2, plain):
    text = "Hello . This is"
    ids = gpt2.tokenizer.encode(text)
    assert gpt2.tokenizer.clean_up_tokenization(gpt2.tokenizer.decode(ids)) != text
    result = ap.explain_prompt(gpt2, text, response=" it , no", players="tokens")
    assert result.players == ("Hello", ".", "This", "is")
    assert result.prediction == pytest.approx(plain.logprob(gpt2, text, " it , no"), abs=5e-4)


def test_a_character_split_across_tokens(gpt2, plain):
    assert len(gpt2.tokenizer.encode("🦊")) > 1
    result = ap.explain_prompt(gpt2, "A 🦊 ran", response=" to🦊", players="tokens")
    assert result.players == ("A", "🦊", "ran")
    fox = plain.token_scores(gpt2, "A 🦊 ran", " to🦊")[1:].sum()
    assert result.for_span("🦊").prediction == pytest.approx(fox, abs=5e-4)


def test_class_scores(sentiment, plain):
    logits = torch.tensor(
        np.array([class_logits(sentiment, " ".join(k)) for k in plain.subsets(REVIEW)])
    )
    result = ap.explain_prompt(sentiment, " ".join(REVIEW), players="words")
    assert result.response == "NEGATIVE"
    logprobs = logits.log_softmax(1)
    for value, truth in [
        ("logprob", logprobs[:, 0]),
        ("probability", logprobs[:, 0].exp()),
        ("log-odds", logits[:, 0] - logits[:, 1]),
        ("logit", logits[:, 0]),
        ("output", logits),
        (ClassScore(every_class=True), logprobs.exp()),
    ]:
        values = result.reanalyze(value=value).values
        np.testing.assert_allclose(values, semivalue(truth.numpy()), atol=1e-4)
    assert result.reanalyze(value="output").outputs == ("NEGATIVE", "POSITIVE")
    options = {"players": "words", "response": "POSITIVE", "value": Contrast("NEGATIVE")}
    contrast = ap.explain_prompt(sentiment, " ".join(REVIEW), **options)
    np.testing.assert_allclose(contrast.values, semivalue(logits.diff()[:, 0].numpy()), atol=1e-4)
    shift = ap.explain_prompt(sentiment, " ".join(REVIEW), value="divergence")
    kl = (logprobs[-1].exp() * (logprobs[-1] - logprobs[0])).sum()
    assert shift.base_value == pytest.approx(-float(kl), abs=1e-4)


def test_a_classifier_with_mask_tokens_and_with_masked_attention(sentiment):
    options = {"players": ["not"], "value": "logit"}
    masked = ap.explain_prompt(sentiment, "not good", absence="mask", **options)
    assert masked.manifest.absence_parameters == {"text": "[MASK]"}
    assert masked.base_value == pytest.approx(class_logits(sentiment, "[MASK] good")[0], abs=1e-4)
    hidden = ap.explain_prompt(sentiment, "not good", absence="attention", **options)
    truth = class_logits(sentiment, "not good", attention_mask=torch.tensor([[1, 0, 1, 1]]))
    assert hidden.base_value == pytest.approx(truth[0], abs=1e-4)


@pytest.mark.parametrize("name", ["chat", "t5"])
def test_masked_attention_keeps_positions(name, request, plain):
    local = request.getfixturevalue(name)
    prompt = talk(FACTS) if name == "chat" else "".join(FACTS) + QUESTION
    result = ap.explain_prompt(
        local, prompt, response="Bo", players=FACTS[1:2], absence="attention"
    )
    ids = plain.ids(local, prompt)
    texts = [local.tokenizer.decode(token).strip() for token in ids]
    start = texts.index("Bo")
    mask = torch.ones(1, len(ids) + (name == "chat"), dtype=torch.long)
    mask[0, start : texts.index(".", start) + 1] = 0
    truth = plain.logprob(local, prompt, "Bo", attention_mask=mask)
    assert result.base_value == pytest.approx(truth, abs=5e-4)


@pytest.mark.parametrize(("name", "window"), [("gpt2", 1024), ("t5", 512), ("sentiment", 512)])
def test_a_long_prompt_is_refused_with_both_lengths(name, window, request, tmp_path):
    local, text = request.getfixturevalue(name), "word " * 1100
    length = len(local.tokenizer.encode(text, verbose=False))
    with pytest.raises(ap.InputError, match=f"{length} tokens.*holds {window}"):
        ap.explain_prompt(local, text, players="messages", archive=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_what_is_not_a_usable_model(gpt2, tmp_path):
    with pytest.raises(ap.InputError, match=r"ap\.LocalModel"):
        ap.explain_prompt(gpt2.model, "Hi")
    with pytest.raises(ap.InputError, match="needs its tokenizer"):
        ap.LocalModel(gpt2.model)
    with pytest.raises(ap.InputError, match="with its head"):
        ap.LocalModel(gpt2.model.transformer, gpt2.tokenizer)
    with pytest.raises(ap.ModelError, match="Could not load"):
        ap.explain_prompt(tmp_path, "Hi")
