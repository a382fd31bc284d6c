"""Models as users hold them: every payoff is that of a plain call of the user's own object."""

import copy
from functools import cache

import numpy as np
import pytest
import torch
import transformers

import apportion as ap
from apportion.prompts.local import views

PIECES = ["Red fox. ", "Owl. ", "A blue jay. "]
TEXT = "".join(PIECES) + "Who?"
UNBATCHED = "one prompt at a time"
BART = {"encoder_layers": 1, "decoder_layers": 1, "decoder_attention_heads": 4, "init_std": 0.3}
BART |= {"encoder_attention_heads": 4, "num_key_value_heads": 4, "pad_token_id": 2}


def explain(local, **options):
    return ap.explain_prompt(local, TEXT, **{"players": PIECES, "response": "Fox"} | options)


def prompts_of(result):
    for record in result.records:
        yield record, "".join(np.array(PIECES)[record["coalition"]]) + "Who?"


@torch.no_grad()
def own_logits(model, tokenizer, prompt, target):
    ids = tokenizer.encode(prompt)
    if model.config.is_encoder_decoder:
        read = torch.tensor([[model.config.decoder_start_token_id, *target[:-1]]])
        return model(input_ids=torch.tensor([ids]), decoder_input_ids=read).logits[0]
    return model(input_ids=torch.tensor([ids + target])).logits[0, -len(target) - 1 : -1]


def assert_scores_are_own(model, tokenizer, reference=None):
    result, target = explain(ap.LocalModel(model, tokenizer)), tokenizer.encode("Fox")
    for record, prompt in prompts_of(result):
        table = own_logits(reference or model, tokenizer, prompt, target).log_softmax(-1)
        assert record["payoff"] == pytest.approx(float(table[range(3), target].sum()), abs=3e-4)
    return result


def assert_generations_are_own(model, tokenizer):
    result = explain(ap.LocalModel(model, tokenizer), value="tfidf", max_new_tokens=3)
    for record, prompt in prompts_of(result):
        ids = []
        while len(ids) < 3 and tokenizer.eos_token_id not in ids:
            ids.append(int(own_logits(model, tokenizer, prompt, [*ids, 0])[-1].argmax()))
        assert record["text"] == tokenizer.decode(ids, skip_special_tokens=True)


def adapted(model, method, task="CAUSAL_LM"):
    peft = pytest.importorskip("peft")
    virtual = {"task_type": task, "num_virtual_tokens": 4}
    lora = {"task_type": task, "target_modules": ["q_proj", "v_proj"], "init_lora_weights": False}
    configs = {
        "prompt tuning": lambda: peft.PromptTuningConfig(**virtual),
        "p-tuning": lambda: peft.PromptEncoderConfig(encoder_hidden_size=8, **virtual),
        "prefix tuning": lambda: peft.PrefixTuningConfig(**virtual),
        "lora": lambda: peft.LoraConfig(lora_dropout=0.5, **lora),
        "activated lora": lambda: peft.LoraConfig(alora_invocation_tokens=[56], **lora),  # "W"
    }
    return peft.get_peft_model(model, configs[method]())


def state_of(model):
    tensors = [*model.parameters(), *model.buffers()]
    modules = [(type(m), m.training, sorted(vars(m))) for m in model.modules()]
    return modules, [(t.device, t.is_inference(), t.shape) for t in tensors]


@pytest.mark.filterwarnings("error:Position ids")
@pytest.mark.parametrize(
    "method", ["prompt tuning", "p-tuning", "prefix tuning", "lora", "activated lora"]
)
def test_adapters_are_scored_in_training_mode_and_left_in_it(tiny, method):
    local = tiny()
    model = adapted(local.model, method).train()
    reference, before = copy.deepcopy(model).eval(), state_of(model)
    result = assert_scores_are_own(model, local.tokenizer, reference)
    assert result.exact and UNBATCHED not in str(result) and state_of(model) == before
    assert ap.LocalModel(model, local.tokenizer).packs() == (method == "lora")


@pytest.mark.filterwarnings("ignore:Position ids")
@pytest.mark.parametrize("method", ["prompt tuning", "prefix tuning", "lora"])
def test_adapters_generate_their_own_answers(tiny, method):
    local = tiny()
    assert_generations_are_own(adapted(local.model, method).eval(), local.tokenizer)


@pytest.mark.parametrize("method", ["prompt tuning", "prefix tuning"])
def test_adapters_of_an_encoder_decoder(tiny, method):
    local = tiny("bart", head="Seq2SeqLM", **BART)
    assert_scores_are_own(adapted(local.model, method, "SEQ_2_SEQ_LM").eval(), local.tokenizer)


def test_virtual_tokens_count_against_the_context_window(tiny):
    local = tiny(max_position_embeddings=len(TEXT) + 5)
    with pytest.raises(ap.InputError, match=f"holds {len(TEXT) + 1}"):
        explain(ap.LocalModel(adapted(local.model, "prompt tuning"), local.tokenizer))


@pytest.mark.parametrize("place", ["cpu", "disk"])
def test_a_device_map_in_training_mode(tiny, tmp_path, place):
    accelerate = pytest.importorskip("accelerate")
    local = tiny(attention_dropout=0.5)
    model, reference = local.model, copy.deepcopy(local.model)
    places = {"model.embed_tokens": place, "model.layers.0": "cpu", "model.layers.1": place}
    places |= dict.fromkeys(["model.norm", "model.rotary_emb", "lm_head"], "cpu")
    accelerate.dispatch_model(model, places, offload_dir=tmp_path, force_hooks=True)
    before = state_of(model.train())
    result = assert_scores_are_own(model, local.tokenizer, reference)
    assert UNBATCHED not in str(result) and state_of(model) == before
    assert_generations_are_own(model.eval(), local.tokenizer)


@pytest.mark.parametrize("how", ["model", "forward", "in place"])
def test_a_compiled_model(tiny, how):
    local, graphs = tiny(num_hidden_layers=1), []
    model, reference = local.model, copy.deepcopy(local.model)

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    if how == "model":
        model = torch.compile(model, backend=backend)
    elif how == "forward":
        model.forward = torch.compile(model.forward, backend=backend)
    else:
        model.compile(backend=backend)
    assert UNBATCHED not in str(assert_scores_are_own(model, local.tokenizer, reference))
    assert graphs  # the reference was the compiled object


@pytest.mark.filterwarnings("ignore")
def test_dynamic_quantization_is_exact_for_each_prompt_alone(tiny, tmp_path):
    local = tiny()
    model = torch.ao.quantization.quantize_dynamic(local.model, {torch.nn.Linear})
    result = assert_scores_are_own(model, local.tokenizer)
    assert result.exact and UNBATCHED in str(result)
    local.model.lm_head.weight.data[0] *= -1
    other = torch.ao.quantization.quantize_dynamic(local.model, {torch.nn.Linear})
    with pytest.raises(ap.InputError, match="same model"):
        result.refine(ap.LocalModel(other, local.tokenizer))


@pytest.mark.parametrize("kind", ["Int8WeightOnlyConfig", "Int8DynamicActivationInt8WeightConfig"])
def test_torchao(tiny, kind):
    quantization, local = pytest.importorskip("torchao.quantization"), tiny()
    quantization.quantize_(local.model, getattr(quantization, kind)())
    assert_scores_are_own(local.model, local.tokenizer)


@pytest.mark.parametrize("bits", ["load_in_4bit", "load_in_8bit"])
def test_bitsandbytes_is_unchanged_and_resumes(tiny, tmp_path, bits):
    pytest.importorskip("bitsandbytes")
    local = tiny(hidden_size=64, intermediate_size=64)
    local.model.save_pretrained(tmp_path)
    config = transformers.BitsAndBytesConfig(**{bits: True})
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, quantization_config=config, device_map="cpu"
    )
    for module in model.modules():  # which repacks the weights on CPUs with AVX-512
        module.register_state_dict_pre_hook(lambda *_: pytest.fail("state_dict was called"))
    quantized = ap.LocalModel(model, local.tokenizer)
    first = explain(quantized, archive=tmp_path / "run")
    assert_scores_are_own(model, local.tokenizer)
    assert explain(quantized, archive=tmp_path / "run").records == first.records


def test_a_parametrized_weight(tiny):
    local = tiny()
    torch.nn.utils.parametrizations.weight_norm(local.model.model.layers[0].mlp.up_proj)
    assert UNBATCHED not in str(assert_scores_are_own(local.model, local.tokenizer))


def test_a_forward_that_a_copy_cannot_follow(tiny):
    local = tiny(attention_dropout=0.5)
    model, forward = local.model, local.model.forward
    model.forward = lambda **inputs: forward(**inputs)
    assert_scores_are_own(model, local.tokenizer)
    with pytest.raises(ap.ModelError, match=r"Call model\.eval\(\)"):
        explain(ap.LocalModel(model.train(), local.tokenizer))


@pytest.mark.parametrize("seed", range(4))
def test_a_hook_that_knows_its_own_module_or_reads_its_batch(tiny, seed):
    local, rng = tiny(), np.random.default_rng(seed)
    layer = local.model.model.layers[rng.integers(2)].get_submodule(
        rng.choice(["mlp", "mlp.up_proj"])
    )
    factors = {layer: float(rng.uniform(1.5, 3))}
    hooks = [
        lambda module, _, output: output * factors.get(module, 1),
        lambda module, _, output: output - output.mean((0, 1)),
    ]
    layer.register_forward_hook(hooks[seed % 2])
    assert UNBATCHED in str(assert_scores_are_own(local.model, local.tokenizer))
    if seed == 0:
        assert_generations_are_own(local.model, local.tokenizer)


def test_a_random_model_is_refused(tiny):
    local = tiny()
    local.model.lm_head.register_forward_hook(lambda *call: torch.dropout(call[2], 0.5, True))
    with pytest.raises(ap.ModelError, match="other numbers each time"):
        explain(local)


def test_stored_generation_settings_are_neither_used_nor_changed(tiny):
    local = tiny()
    stored = {"do_sample": True, "num_beams": 2, "repetition_penalty": 9.0, "min_new_tokens": 9}
    local.model.generation_config.update(**stored, return_dict_in_generate=True, max_length=5)
    before = local.model.generation_config.to_dict()
    assert_generations_are_own(local.model, local.tokenizer)
    assert local.model.generation_config.to_dict() == before


def test_other_attention_kernels_never_see_a_pack(tiny):
    masks = []

    def kernel(module, query, key, value, mask, **options):
        masks.append(mask)
        return transformers.AttentionInterface()["sdpa"](module, query, key, value, None, **options)

    transformers.AttentionInterface.register("unmasked", kernel)
    local = tiny(attn_implementation="unmasked")
    assert_scores_are_own(local.model, local.tokenizer)
    assert masks and all(mask is None for mask in masks) and not local.packs()


@pytest.mark.parametrize("family", ["fnet", "bert"])
def test_a_classifier_that_reads_its_padding(tiny, family):
    local = tiny(family, head="SequenceClassification", pad_token_id=1)
    result = explain(local, response=None, value="output")
    for record, prompt in prompts_of(result):
        with torch.no_grad():
            logits = local.model(torch.tensor([local.tokenizer.encode(prompt)])).logits
        assert record["payoff"] == pytest.approx(logits[0].tolist(), abs=1e-4)
    assert (UNBATCHED in str(result)) == (family == "fnet")


def test_two_messages_to_a_cross_encoder_are_a_pair():
    local = ap.LocalModel("cross-encoder/ms-marco-MiniLM-L6-v2", device="cpu")
    words, pair = np.array(["Peru", "capital", "Lima", "Peru"]), [("user", "Peru capital")]
    pair.append(("user", "Lima Peru"))

    @torch.no_grad()
    def score(first, second, **more):
        return local.model(**local.tokenizer([first], [second], return_tensors="pt") | more).logits

    result = ap.explain_prompt(local, pair, players="words", value="output")
    for record in result.records:
        kept = np.where(record["coalition"], words, "")
        texts = (" ".join(filter(None, side)) for side in (kept[:2], kept[2:]))
        assert record["payoff"] == pytest.approx(float(score(*texts)), abs=1e-3)
    assert "joined" not in str(result) and UNBATCHED not in str(result)
    hidden = ap.explain_prompt(local, pair, players=["Lima"], value="output", absence="attention")
    mask = torch.tensor([[1, 1, 1, 1, 0, 1, 1]])
    expected = score("Peru capital", "Lima Peru", attention_mask=mask)
    assert hidden.base_value == pytest.approx(float(expected), abs=1e-3)


@pytest.mark.parametrize("fault", [None, "missing", "wrong"])
@pytest.mark.parametrize("name", ["_linear_pointwise", "_convolution_pointwise"])
def test_private_operations_are_probed_before_use(tiny, monkeypatch, name, fault):
    if not torch.backends.mkldnn.is_available():
        pytest.skip("torch was built without oneDNN")
    real = getattr(torch.ops.mkldnn, name)
    stand_ins = {None: real, "missing": None, "wrong": lambda *given: -real(*given)}
    monkeypatch.setattr(torch.ops.mkldnn, name, stand_ins[fault])
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(views, "_onednn_works", cache(views._onednn_works.__wrapped__))
    local = tiny()
    assert (type(views.fast_view(local.model).lm_head) is torch.nn.Linear) == bool(fault)
    assert UNBATCHED not in str(assert_scores_are_own(local.model, local.tokenizer))


@pytest.mark.parametrize(("name", "public"), [("LocalModel", "packs"), ("ServedModel", "spent")])
def test_help_shows_no_internals(name, public):
    assert [member for member in dir(getattr(ap, name)) if member[:2] != "__"] == [public]
