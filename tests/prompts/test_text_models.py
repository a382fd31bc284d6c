"""Models as other libraries give them, against brute force through their own calls."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from brute_force import coalitions, semivalue
from scipy.special import logit, softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import apportion as ap
from apportion.prompts import Contrast
from apportion.prompts.local.classifier import _READ_FIRST_TOKEN

WORDS = "ann bo met in paris rome who is the a good dull plot cast this example . ? ##s".split()  # noqa: SIM905
TEXTS = ["a good plot", "the dull cast", "good good cast", "a dull dull plot", "ann met bo", "bo"]
LONG = "The plot is dull, the cast is good, and Ann met Bo in a dull plot."
PAIR = {"text": "who is ann", "text_pair": "ann met bo"}


def truth(payoff, *texts):
    """Shapley values of the texts' words, for a function of as many texts."""
    words = np.array([word for text in texts for word in text.split()])
    sides = np.repeat(np.arange(len(texts)), [len(text.split()) for text in texts])
    cut = (
        [" ".join(words[S & (sides == k)]) for k in range(len(texts))]
        for S in coalitions(len(words))
    )
    return semivalue(np.array([payoff(*own) for own in cut], dtype=float))


def agrees(result, payoff, *texts):
    expected = truth(payoff, *texts)
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(result.values, expected, atol=2e-5)


@pytest.fixture(scope="module")
def bert():
    def make(head, labels=None, window=32):
        vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
        tokenizer = transformers.BertTokenizer(
            {token: index for index, token in enumerate(vocabulary)}, model_max_length=window
        )
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
        sizes |= {"num_hidden_layers": 2, "initializer_range": 0.5, "vocab_size": len(vocabulary)}
        if labels:
            sizes["id2label"] = dict(enumerate(labels))
            sizes["label2id"] = {label: index for index, label in enumerate(labels)}
        torch.manual_seed(0)
        model = getattr(transformers, f"Bert{head}")(transformers.BertConfig(**sizes))
        return {"model": model.eval(), "tokenizer": tokenizer}

    return make


@pytest.fixture(scope="module")
def nli(bert):
    return bert("ForSequenceClassification", ["contradiction", "neutral", "entailment"], 12)


def score_of(pipeline, label, given, **options):
    return {line["label"]: line["score"] for line in pipeline(given, top_k=None, **options)}[label]


@pytest.mark.parametrize("options", [{}, {"function_to_apply": "sigmoid"}])
def test_a_classification_pipeline(nli, options):
    pipeline = transformers.pipeline("text-classification", **nli, **options)
    result = ap.explain_prompt(pipeline, TEXTS[0], players="words", value="probability")
    assert result.response == pipeline(TEXTS[0])[0]["label"]
    agrees(result, partial(score_of, pipeline, result.response), TEXTS[0])


@pytest.mark.parametrize("family", sorted(_READ_FIRST_TOKEN))
def test_an_encoders_last_mlp_sees_only_the_token_that_is_read(nli, family):
    sizes = {"vocab_size": 24, "hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 2}
    sizes |= {"hidden_dim": 9, "intermediate_size": 9, "initializer_range": 0.5, "pad_token_id": 0}
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**sizes)
    model = getattr(transformers, f"{family}ForSequenceClassification")(config).eval()
    *_, last = (layer for layer in model.modules() if getattr(layer, "in_features", 0) == 9)
    shapes, local = [], ap.LocalModel(model, nli["tokenizer"])
    last.register_forward_hook(lambda _, __, states: shapes.append(states.shape))
    result = ap.explain_prompt(local, TEXTS[0], players="words", value="output")
    assert {length for batch, length, _ in shapes if batch > 1} == {1}
    ids = nli["tokenizer"](TEXTS[0], return_tensors="pt").input_ids
    np.testing.assert_allclose(result.prediction, model(ids).logits[0].detach(), atol=1e-5)
    assert shapes[-1][1] == 5  # the user's model is as it was


def test_a_pair_with_one_side_fixed_is_saved_as_a_pair(nli, tmp_path):
    pipeline = transformers.pipeline("text-classification", **nli)
    options = {"response": "entailment", "value": "probability", "players": "words"}
    ap.explain_prompt(pipeline, PAIR, roles="text_pair", archive=tmp_path / "a", **options)
    result = ap.load(tmp_path / "a")
    assert result.conversation.as_prompt() == PAIR
    assert set(result.to_frame()["role"]) == {"text_pair"}

    @torch.no_grad()
    def entailed(text):
        inputs = nli["tokenizer"]([PAIR["text"]], [text], return_tensors="pt")
        return nli["model"](**inputs).logits[0].softmax(0)[2]

    agrees(result, entailed, PAIR["text_pair"])


def test_a_function_gets_a_pair_as_it_was_given_and_a_language_model_none(shown, tiny):
    assert shown(PAIR, players="messages")["01"] == {"text": "", "text_pair": "ann met bo"}
    with pytest.raises(ap.InputError, match="reads no pairs"):
        ap.explain_prompt(tiny(), PAIR)


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_zero_shot_pipeline(nli, multi_label):
    settings = {"candidate_labels": ["good", "dull plot"], "hypothesis_template": "this is {}"}
    pipeline = transformers.pipeline("zero-shot-classification", **nli)
    model = partial(pipeline, multi_label=multi_label, **settings)

    def score(text):  # it refuses an empty text
        reply = model(text or " ")
        return reply["scores"][reply["labels"].index("good")]

    options = {"response": "good", "players": "words", "value": "probability"}
    agrees(ap.explain_prompts(model, TEXTS[:2], **options)[1], score, TEXTS[1])
    with pytest.raises(ap.InputError, match="candidate_labels"):
        ap.explain_prompt(pipeline, TEXTS[0])


def test_a_generation_pipeline_applies_its_template_only_to_messages(tiny, plain):
    local = tiny()
    local.tokenizer.chat_template = "{% for m in messages %}<{{ m.content }}>{% endfor %}"
    pipeline = transformers.pipeline(
        "text-generation", model=local.model, tokenizer=local.tokenizer, max_new_tokens=3
    )
    for prompt, read in (("Hi.", "Hi."), ([("user", "Hi.")], "<Hi.>")):
        result = ap.explain_prompt(pipeline, prompt, response="ok")
        assert result.prediction == pytest.approx(plain.logprob(local, read, "ok"), abs=1e-4)
    with pytest.raises(ap.InputError, match="'prefix'"):
        ap.explain_prompt(partial(pipeline, prefix="So: "), "Hi.", response="ok")


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("lengths", [(13,), (2, 12), (12, 2), (7, 7), (8, 6), (6, 8)])
def test_truncation_is_the_tokenizers_and_only_when_asked(bert, lengths, side):
    parts = bert("ForSequenceClassification", window=8)
    parts["tokenizer"].truncation_side = side
    texts = [" ".join(WORDS[3 * k :][:length]) for k, length in enumerate(lengths)]
    prompt = dict(zip(("text", "text_pair"), texts, strict=True)) if texts[1:] else texts[0]
    pipeline = transformers.pipeline("text-classification", **parts)
    options = {"players": "words", "value": "probability", "response": "LABEL_1"}
    with pytest.raises(ap.InputError, match="truncate=True"):
        ap.explain_prompt(pipeline, prompt, **options)
    own = score_of(pipeline, "LABEL_1", prompt, truncation=True)
    for result in (
        ap.explain_prompt(pipeline, prompt, truncate=True, **options),
        ap.explain_prompt(partial(pipeline, truncation=True), prompt, **options),
    ):
        assert result.prediction == pytest.approx(own, abs=1e-5)
        assert len(result.players) == 7 - len(lengths) == sum(lengths) - len(result.unread)
        assert [name.split()[0] for name in result.players] == list(result.texts)


def test_an_extracted_answer(bert):
    parts = bert("ForQuestionAnswering")
    model, prompt = ap.LocalModel(**parts), {"question": "who ?", "context": "ann met bo"}

    @torch.no_grad()
    def chances(question, context):
        output = parts["model"](**parts["tokenizer"]([question], [context], return_tensors="pt"))
        start = len(question.split()) + 2
        allowed = [0, *range(start, start + len(context.split()))]
        return [softmax(each[0, allowed].numpy())[1:] for each in output.to_tuple()]

    def probability(question, context):
        left = [place for place, word in enumerate(context.split()) if word != "ann"]
        starts, ends = chances(question, context)
        return starts[left[0]] * ends[left[-1]] if left else 0

    result = ap.explain_prompt(model, prompt, response="met bo", players="words")
    agrees(result, probability, *prompt.values())
    first, last = divmod(np.triu(np.outer(*chances(*prompt.values()))).argmax(), 3)
    assert ap.explain_prompt(model, prompt).response == " ".join(TEXTS[4].split()[first : last + 1])
    with pytest.raises(ap.ModelError, match='value="probability"'):
        ap.explain_prompt(model, prompt, response="bo", value="logprob")


def test_an_entity_is_followed_among_its_namesakes(bert, tmp_path):
    parts = bert("ForTokenClassification", ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"])
    pipeline, text = transformers.pipeline("ner", **parts), "paris met in Paris"

    @torch.no_grad()
    def located(text):
        if "Paris" not in text:
            return 0
        logits = parts["model"](**parts["tokenizer"](text, return_tensors="pt")).logits
        return logits[0, 1 + text.split().index("Paris")].softmax(0)[3:].sum()

    given = {"response": "in [paris](LOC)", "players": "words"}
    result = ap.explain_prompt(pipeline, text.lower(), archive=tmp_path / "a", **given)
    agrees(result, located, text)
    agrees(ap.load(tmp_path / "a").reanalyze(value="probability"), located, text)
    context = {"players": ["paris ", "met ", "in "], "response": "[Paris](LOC)"}
    odds = ap.explain_prompt(pipeline, text, value="log-odds", **context)
    agrees(odds, lambda text: logit(float(located(f"{text} Paris"))), "paris met in")
    first = pipeline(text, aggregation_strategy="first")[0]
    assert ap.explain_prompt(pipeline, text).response.lower().startswith(f"[{first['word']}]")
    with pytest.raises(ap.InputError, match="stands 2 times"):
        ap.explain_prompt(pipeline, text.lower(), response="paris")


def saved(parts, folder):
    for part in parts.values():
        part.save_pretrained(folder)
    return str(folder)


def test_a_cross_encoder_scores_or_classifies(bert, nli, tmp_path):
    from sentence_transformers import CrossEncoder

    ranker = CrossEncoder(saved(bert("ForSequenceClassification", ["score"]), tmp_path / "a"))
    result = ap.explain_prompt(ranker, list(PAIR.values()), players="words")
    agrees(result, lambda *pair: ranker.predict([pair])[0], *PAIR.values())
    judge = CrossEncoder(saved(nli, tmp_path / "b"))
    options = {"response": "entailment", "value": Contrast("neutral"), "roles": "text"}
    result = ap.explain_prompt(judge, PAIR, players="words", **options)
    agrees(result, lambda text: np.diff(judge.predict([(text, "ann met bo")])[0])[1], "who is ann")


def test_an_embedding_models_similarity(bert, tmp_path):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(saved(bert("Model", window=6), tmp_path))

    def similarity(*pair):
        return float(model.similarity(*model.encode(list(pair))))

    [result] = ap.explain_prompts(model, [tuple(PAIR.values())], players="words")
    agrees(result, partial(similarity, PAIR["text"]), PAIR["text_pair"])
    agrees(
        ap.explain_prompt(model, PAIR, players="words", roles=[*PAIR]), similarity, *PAIR.values()
    )
    long = PAIR | {"text_pair": "ann met bo in rome ."}
    with pytest.raises(ap.InputError, match="8 tokens"):
        ap.explain_prompt(model, long)
    result = ap.explain_prompt(model, long, players="words", truncate=True)
    assert result.unread == ("rome", ".")
    assert result.prediction == pytest.approx(similarity(*long.values()), abs=1e-5)
    with pytest.raises(ap.InputError, match="reads a pair"):
        ap.explain_prompt(model, "ann")


@pytest.mark.parametrize("labels", [[1, 0, 1, 0, 2, 2], ["good", "bad", "good", "bad", "x", "x"]])
@pytest.mark.parametrize("rows", [4, 6])
def test_a_scikit_learn_pipeline_by_its_class_names(labels, rows):
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=50)).fit(
        TEXTS[:rows], labels[:rows]
    )
    explain = partial(ap.explain_prompt, model, TEXTS[2], players="words")
    assert explain().response == str(labels[2])
    with ThreadPoolExecutor(2) as executor:
        result = explain(response=labels[1], value="probability", executor=executor)
    agrees(result, lambda text: model.predict_proba([text])[0, 0], TEXTS[2])
    odds = result.reanalyze(value="log-odds")
    agrees(odds, lambda text: logit(model.predict_proba([text])[0, 0]), TEXTS[2])


def test_a_set_says_which_class_its_signs_are_for():
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(TEXTS[:2], ["good", "bad"])
    own = repr(ap.explain_prompts(model, TEXTS[:2]))
    assert "2 responses" in own and "different classes" in own and "only one player" in own
    fixed = repr(ap.explain_prompts(model, TEXTS[:2], response="good", players="words"))
    assert "response 'good'" in fixed and "different classes" not in fixed


def test_explain_given_text_names_the_call_for_it(nli):
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(TEXTS[:2], [0, 1])
    for call in (
        lambda: ap.explain(model, TEXTS),
        lambda: ap.explain("gpt2", "Why so?"),
        lambda: ap.explain(lambda t: model.predict(t), np.array(TEXTS), background=TEXTS),
        lambda: ap.Explainer(model, background=TEXTS)(TEXTS[0]),
        lambda: ap.Explainer(transformers.pipeline("text-classification", **nli)),
    ):
        with pytest.raises(ap.ApportionError, match=r"^For text, call ap\.explain_prompt"):
            call()
    with pytest.raises(ap.InputError, match=r"^The interventional game needs"):
        ap.explain(len, ["red", "small"])


def test_other_kinds_of_scikit_learn_model():
    tags = np.array([[1, 0], [0, 1], [1, 1], [0, 0], [0, 1], [1, 0]])
    forest = make_pipeline(CountVectorizer(), RandomForestClassifier(20, random_state=0))
    several = make_pipeline(CountVectorizer(), OneVsRestClassifier(LogisticRegression()))
    for model in forest.fit(TEXTS, tags[:, 1]), several.fit(TEXTS, tags):
        result = ap.explain_prompt(
            model, TEXTS[1], response=1, players="words", value="probability"
        )
        agrees(result, lambda text, model=model: model.predict_proba([text])[0, 1], TEXTS[1])
    machine = make_pipeline(CountVectorizer(), LinearSVC()).fit(TEXTS, tags[:, 0])
    with pytest.raises(ap.InputError, match="Choose from 'logit', 'output'"):
        ap.explain_prompt(machine, TEXTS[0], value="probability")
    with pytest.raises(ap.ModelError, match="explain for a table"):
        ap.explain_prompt(Ridge().fit(tags, tags[:, 0]), TEXTS[0])


@pytest.mark.parametrize(
    ("vectorizer", "last", "method"),
    [
        (CountVectorizer(), LogisticRegression(), lambda model: model.decision_function),
        (TfidfVectorizer(norm=None), Ridge(), lambda model: model.predict),
        (
            CountVectorizer(analyzer="char_wb", ngram_range=(2, 3)),
            MultinomialNB(),
            lambda model: lambda texts: np.diff(model.predict_log_proba(texts))[:, 0],
        ),
    ],
)
def test_a_linear_model_on_counts_needs_no_sampling(vectorizer, last, method, tmp_path):
    model = make_pipeline(vectorizer, last).fit(TEXTS, [1, 0, 1, 0, 1, 0])
    text = " ".join(LONG.split()[:11])
    response = {} if isinstance(last, Ridge) else {"response": 1}
    ap.explain_prompt(model, text, players="words", archive=tmp_path / "a", **response)
    result, words = ap.load(tmp_path / "a"), np.array(text.split())
    assert result.exact and result.manifest.estimator == "additive"
    expected = semivalue(method(model)([" ".join(words[S]) for S in coalitions(11)]))
    np.testing.assert_allclose(result.values, expected, atol=1e-9)
    pairs = result.reanalyze(estimand="banzhaf-interactions")
    np.testing.assert_allclose(pairs.values, np.append(expected, np.zeros(55)), atol=1e-9)
    if response:
        with pytest.raises(ap.BudgetError, match="do not add up"):
            result.reanalyze(value="probability")


@pytest.mark.parametrize(
    ("vectorizer", "options"),
    [
        (TfidfVectorizer(), {}),
        (CountVectorizer(binary=True), {}),
        (CountVectorizer(ngram_range=(1, 2)), {}),
        (CountVectorizer(), {"value": "probability"}),
        (CountVectorizer(), {"players": [(0, start, start + 3) for start in range(0, 36, 3)]}),
    ],
)
def test_a_game_that_does_not_add_up_is_sampled(vectorizer, options):
    model = make_pipeline(vectorizer, LogisticRegression()).fit(TEXTS, [1, 0, 1, 0, 1, 0])
    result = ap.explain_prompt(model, LONG, budget=60, **{"players": "words"} | options)
    assert not result.exact
