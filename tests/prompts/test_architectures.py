"""Small random models: every route gives what plain passes give, whatever the batch."""

import numpy as np
import pytest
import torch
from brute_force import semivalue

import apportion as ap
from apportion.prompts import Divergence
from apportion.prompts.local import batching, packed
from apportion.prompts.local.encoding import Tokens
from apportion.prompts.local.padded import Job

PIECES = ["Red fox. ", "Red hen runs. ", "Owl. ", "A blue jay. "]
TEXT = "Story: " + "".join(PIECES) + "Who?"
LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 19}
LONG_ROPE |= {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "factor": 2.0}
FAMILIES = {
    "llama": ("llama", {}, True),
    "eager": ("llama", {"attn_implementation": "eager"}, True),
    "qwen3": ("qwen3", {"head_dim": 8}, True),
    "neox": ("gpt_neox", {}, True),
    "opt": ("opt", {"ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.3}, True),
    "experts": ("mixtral", {"num_local_experts": 3}, True),
    "wide window": ("gemma2", {"head_dim": 8, "sliding_window": 128}, True),
    "narrow window": ("mistral", {"sliding_window": 24}, False),
    "long rope": (
        "phi3",
        {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 19},
        False,
    ),
    "alibi": ("bloom", {}, False),
    "recurrent": ("mamba", {"state_size": 4}, False),
    "hybrid": ("lfm2", {"layer_types": ["conv", "full_attention"]}, False),
}


def prompt_of(kept):
    return "Story: " + "".join(kept) + "Who?"


def truth_of(local, plain):
    return semivalue(
        np.array([plain.logprob(local, prompt_of(k), "Fox") for k in plain.subsets(PIECES)])
    )


def explain(local, **options):
    return ap.explain_prompt(local, TEXT, **{"players": PIECES, "response": "Fox"} | options)


@pytest.mark.parametrize(("family", "settings", "packs"), FAMILIES.values(), ids=FAMILIES)
def test_scores_and_generations_equal_plain_passes(tiny, plain, family, settings, packs):
    local = tiny(family, **settings)
    assert local.packs(len(TEXT)) == packs
    np.testing.assert_allclose(explain(local).values, truth_of(local, plain), atol=2e-4)
    for record in explain(local, value="tfidf", max_new_tokens=3).records:
        ids = plain.ids(local, prompt_of(np.array(PIECES)[record["coalition"]]))
        expected = local.tokenizer.decode(plain.greedy(local, ids, 3), skip_special_tokens=True)
        assert record["text"] == expected


def test_a_model_that_misreads_a_pack_is_batched_plainly(tiny, plain):
    local = tiny()

    def forget_positions(module, arguments, options):
        return arguments, options | {"position_ids": None}

    local.model.model.register_forward_pre_hook(forget_positions, with_kwargs=True)
    assert not local.packs()
    np.testing.assert_allclose(explain(local).values, truth_of(local, plain), atol=2e-4)


def test_each_node_of_the_prefix_tree_is_computed_once(tiny, plain):
    local, counts = tiny(), {"tokens": 0, "last mlp": 0, "logits": 0}
    assert local.packs()
    body = local.model.model
    modules = body.embed_tokens, body.layers[-1].mlp, local.model.lm_head
    for name, module in zip(counts, modules, strict=True):
        module.register_forward_pre_hook(
            lambda _, inputs, name=name: counts.update({name: counts[name] + inputs[0].shape[1]})
        )
    explain(local)
    texts = [prompt_of(kept) + "Fo" for kept in plain.subsets(PIECES)]
    nodes = {text[:end] for text in texts for end in range(1, len(text) + 1)}
    # The check adds a plain pass of the full prompt and a packed one, whose nodes may be reused.
    whole = len(TEXT + "Fox")
    assert len(nodes) + whole <= counts.pop("tokens") <= len(nodes) + 2 * whole - len("Story: ")
    assert counts == {"last mlp": 17 * 3 + whole, "logits": 18 * 3}


def test_the_path_is_kept_from_one_batch_to_the_next():
    job = Job(Tokens.of([5, 6, 7, 8]), np.array([9, 10]))
    path = packed.tree_nodes([job], np.array([], dtype=int)).keys
    later = packed.tree_nodes([Job(Tokens.of([5, 6, 3, 8]), np.array([9]))], path)
    assert later.depths.tolist() == [2, 3] and later.steps.tolist() == [-1, 0]


def test_a_sampled_run_pays_what_plain_passes_pay(tiny, plain):
    local, words = tiny(), [f"w{i}" for i in range(12)]
    options = {"response": "x", "players": "words", "budget": 80}
    result = ap.explain_prompt(local, " ".join(words), **options)
    assert not result.exact and len(result.records) == 80
    for record in result.records:
        truth = plain.logprob(local, " ".join(np.array(words)[record["coalition"]]), "x")
        assert record["payoff"] == pytest.approx(truth, abs=2e-4)


@pytest.mark.parametrize("settings", [{}, {"sliding_window": 24}], ids=["packed", "padded"])
@pytest.mark.parametrize("value", ["logprob", "confidence"])
def test_running_out_of_memory_shrinks_the_batch(tiny, settings, value):
    local, failures = tiny("mistral", **settings), []
    options = {"value": value} | ({"response": None} if value == "confidence" else {})
    options |= {"max_new_tokens": 3} if value == "confidence" else {}
    expected = explain(local, **options).values

    def small_memory(module, inputs):
        if inputs[0].shape[:2].numel() > limit:
            failures.append(True)
            raise torch.OutOfMemoryError

    # In the second layer, so that the first has already written to the cache.
    local.model.model.layers[1].input_layernorm.register_forward_pre_hook(small_memory)
    limit = 60
    np.testing.assert_allclose(explain(local, **options).values, expected, atol=2e-4)
    assert failures
    limit = 0
    with pytest.raises(ap.ModelError, match="Memory ran out"):
        explain(local, **options)


def test_the_pack_follows_free_memory(tiny, plain, monkeypatch):
    local, sizes = tiny(), []
    truth = truth_of(local, plain)
    assert local.packs()
    monkeypatch.setattr(batching, "free_bytes", lambda device: 100_000)
    embedding = local.model.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].numel()))
    np.testing.assert_allclose(explain(local).values, truth, atol=2e-4)
    assert sizes[0] == len(TEXT + "Fox") and 1 < max(sizes[1:]) < 10  # first, the plain call


@pytest.mark.parametrize("kind", ["kl", "js"])
def test_divergence(tiny, plain, kind):
    from scipy.spatial.distance import jensenshannon
    from scipy.stats import entropy

    local = tiny()
    target = local.tokenizer.encode("Fox")
    tables = [
        plain.distributions(local, plain.ids(local, prompt_of(kept)), target).double().exp().numpy()
        for kept in plain.subsets(PIECES)
    ]
    if kind == "kl":
        gaps = [entropy(tables[-1], table, axis=1).sum() for table in tables]
    else:
        gaps = [(jensenshannon(tables[-1], table, axis=1) ** 2).sum() for table in tables]
    result = explain(local, value=Divergence(kind))
    np.testing.assert_allclose(result.values, -semivalue(np.array(gaps)), atol=2e-4)


@pytest.mark.parametrize("window", [None, 24], ids=["packed", "padded"])
def test_masked_attention_in_scores_and_generations(tiny, plain, window):
    local = tiny("mistral", sliding_window=window)
    scored = explain(local, absence="attention").records
    written = explain(local, absence="attention", value="tfidf", max_new_tokens=1).records
    texts = {tuple(record["coalition"]): record["text"] for record in written}
    for record in scored:
        seen = np.repeat([True, *record["coalition"], True], [7, *map(len, PIECES), 7])
        inputs = {"attention_mask": torch.tensor(seen[None]).long()}
        assert record["payoff"] == pytest.approx(
            plain.logprob(local, TEXT, "Fox", **inputs), abs=2e-4
        )
        first = plain.distributions(local, plain.ids(local, TEXT), [0, 0, 0], **inputs)[0].argmax()
        assert texts[tuple(record["coalition"])] == local.tokenizer.decode(first, True)


def test_masking_every_token_leaves_the_start_token(tiny, plain):
    local = tiny()
    result = ap.explain_prompt(local, "ab", response="c", absence="attention")
    assert result.base_value == pytest.approx(plain.logprob(local, "", "c"), abs=2e-4)


@pytest.mark.parametrize(
    ("prompt", "template"),
    [("Hi", False), ("<s>Hi", False), ("Hi", "{{ bos_token }}{{ messages[0].content }}")],
)
def test_the_start_token_is_neither_doubled_nor_dropped(tiny, plain, prompt, template):
    local = tiny(adds_bos=True, local={"chat_template": template})
    result = ap.explain_prompt(local, prompt, response="yo", players=["Hi"])
    assert plain.ids(local, "Hi").count(0) == 1
    ends = [plain.logprob(local, text, "yo") for text in ("", "Hi")]
    assert [result.base_value, result.prediction] == pytest.approx(ends, abs=2e-4)


def test_templates_that_trim_drop_or_refuse_messages(tiny, plain):
    template = "{% for m in messages if m.role != 'tool' %}[{{ m.content | trim }}]{% endfor %}"
    local = tiny(local={"chat_template": template})
    talk = [{"role": "user", "content": "  a b "}, {"role": "tool", "content": "lost"}]
    result = ap.explain_prompt(
        local, talk, response="c", players=["b", "lost"], absence="attention"
    )
    mask = torch.tensor([[1, 1, 1, 0, 1, 1]])
    assert result.base_value == pytest.approx(
        plain.logprob(local, "[a b]", "c", attention_mask=mask), abs=2e-4
    )
    assert result.unread == ("lost",)
    strict = tiny(local={"chat_template": "{{ raise_exception('Roles must alternate') }}"})
    with pytest.raises(ap.InputError, match="Roles must alternate"):
        ap.explain_prompt(strict, talk, response="c")
    joined = ap.explain_prompt(tiny(), talk, response="c")
    assert joined.prediction == pytest.approx(plain.logprob(local, "  a b \n\nlost", "c"), abs=2e-4)
    assert "joined by blank lines" in str(joined)


def test_a_generated_answer_is_scored_as_its_own_tokens(tiny, plain):
    local = tiny()
    ids = plain.greedy(local, plain.ids(local, TEXT), 8)
    result = explain(local, response=None, max_new_tokens=8)
    assert local.tokenizer.encode(result.response) != ids  # the bytes are not valid UTF-8
    truth = plain.distributions(local, plain.ids(local, TEXT), ids).amax(1).sum()
    assert result.prediction == pytest.approx(float(truth), abs=2e-4)
    confident = explain(local, response=None, max_new_tokens=8, value="confidence")
    assert confident.prediction == pytest.approx(float(truth) / 8, abs=2e-4)


def test_the_model_and_the_tokenizer_are_left_as_they_were(tiny, plain):
    local = tiny(attention_dropout=0.5)
    truth = truth_of(local, plain)
    model, tokenizer = local.model.train(), local.tokenizer
    model.generation_config.repetition_penalty = 3.0

    def state():
        modules = [(type(m), m.training, len(m._forward_hooks)) for m in model.modules()]
        configs = model.config.to_dict(), model.generation_config.to_dict()
        return modules, configs, tokenizer.pad_token, tokenizer.padding_side, len(tokenizer)

    before = state()
    np.testing.assert_allclose(explain(local).values, truth, atol=2e-4)
    explain(local, value="tfidf", max_new_tokens=2)
    assert state() == before and tokenizer.pad_token is None


@pytest.mark.parametrize("problem", [None, "multi_label_classification", "regression"])
def test_classifiers_without_a_pad_token(tiny, plain, problem):
    local = tiny(head="SequenceClassification", num_labels=3, problem_type=problem)
    with torch.inference_mode():
        rows = [torch.tensor([plain.ids(local, prompt_of(kept))]) for kept in plain.subsets(PIECES)]
        logits = torch.cat([local.model(row).logits for row in rows])
    if problem == "regression":
        result, truth = explain(local, response=None), logits
    else:
        result = explain(local, response="LABEL_2", value="probability")
        truth = (logits.sigmoid() if problem else logits.softmax(1))[:, 2]
    np.testing.assert_allclose(result.values, semivalue(truth.numpy()), atol=2e-4)


def test_a_half_precision_run_is_packed_and_resumes(tiny, tmp_path):
    local = tiny(initializer_range=0.1)
    local.model.to(torch.bfloat16)
    assert local.packs()
    first = explain(local, archive=tmp_path / "run")
    np.testing.assert_array_equal(explain(local, archive=tmp_path / "run").values, first.values)
    with pytest.raises(ap.ArchiveError, match="model_fingerprint"):
        explain(tiny(), archive=tmp_path / "run")


def test_half_precision_generations_are_not_written_twice(tiny, tmp_path):
    local, passes = tiny(), []
    local.model.to(torch.bfloat16)
    options = {"value": "tfidf", "max_new_tokens": 3, "archive": tmp_path / "run"}
    first = explain(local, **options)
    local.model.register_forward_pre_hook(lambda *_: passes.append(1))
    assert explain(local, **options).records == first.records and not passes


def test_a_decoder_that_is_forced_to_begin_with_a_start_token(tiny, plain):
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "decoder_attention_heads": 4}
    local = tiny("bart", head="Seq2SeqLM", pad_token_id=2, init_std=0.3, **sizes)
    local.model.generation_config.forced_bos_token_id = 0
    target = local.tokenizer.encode("Fox")
    table = plain.distributions(local, plain.ids(local, TEXT), [0, *target])[1:]
    assert explain(local).prediction == pytest.approx(
        float(table[range(3), target].sum()), abs=2e-4
    )
    first = explain(local, response=None, max_new_tokens=1)
    assert first.prediction == pytest.approx(float(table[0].max()), abs=2e-4)
