"""Planted objects on real models, and each route against passes that share no code with it."""

import copy

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import apportion as ap
from apportion.prompts import Baseline, Contrast, Grid, Masks
from apportion.prompts.local import spliced

TEMPLATE = (
    "{% for m in messages %}{% for p in m.content %}{{ p.text if p.type == 'text' else 'MARK' }}"
    "{% endfor %}{% endfor %}:"
)
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
PICTURES = np.random.default_rng(0).integers(0, 256, (2, 16, 24, 3), dtype=np.uint8)


def chat(*items):
    parts = [
        {"type": "text", "text": item}
        if isinstance(item, str)
        else {"type": "image", "image": item}
        for item in items
    ]
    return [{"role": "user", "content": parts}]


def inputs_of(processor, messages, response="", **options):
    text = processor.apply_chat_template(messages, add_generation_prompt=True) + response
    images = [part["image"] for part in messages[0]["content"] if part["type"] == "image"]
    return processor(text=[text], images=[images], return_tensors="pt", **options)


@torch.inference_mode()
def plain_logprob(model, processor, messages, response, **options):
    ids = processor.tokenizer.encode(response, add_special_tokens=False)
    table = model(**inputs_of(processor, messages, response, **options)).logits[0].log_softmax(-1)
    return float(table[-len(ids) - 1 : -1][range(len(ids)), ids].sum())


@pytest.fixture(scope="module", params=["llava", "gemma3", "idefics3"])
def small(request, tiny):
    """A random model with its processor. Gemma's image tokens attend both ways."""
    tokenizer, family = tiny().tokenizer, request.param
    marks = {"image_token": "<image>", "boi_token": "<boi>", "eoi_token": "<eoi>"}
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend_tokenizer, eos_token="</s>", extra_special_tokens=marks
    )
    text = SIZES | {"vocab_size": 300, "num_key_value_heads": 2, "initializer_range": 0.3}
    vision = SIZES | {"image_size": 16, "patch_size": 4, "initializer_range": 0.3}
    template = TEMPLATE.replace("MARK", "<boi>" if family == "gemma3" else "<image>")
    square, more = {"height": 16, "width": 16}, {}
    if family == "llava":
        images = transformers.CLIPImageProcessorPil(size=square, crop_size=square)
        processor = transformers.LlavaProcessor(
            images, tokenizer, 4, "default", template, num_additional_image_tokens=1
        )
    elif family == "gemma3":
        images = transformers.Gemma3ImageProcessorPil(size=square)
        processor = transformers.Gemma3Processor(images, tokenizer, template, image_seq_length=4)
        more = {"mm_tokens_per_image": 4}
    else:
        images = transformers.Idefics3ImageProcessorPil(
            size={"longest_edge": 32}, max_image_size={"longest_edge": 16}
        )
        processor = transformers.Idefics3Processor(images, tokenizer, 4, template)
    more["image_token_id" if family == "idefics3" else "image_token_index"] = (
        tokenizer.image_token_id
    )
    config = transformers.AutoConfig.for_model(
        family, text_config=text, vision_config=vision, **more
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    if family == "gemma3":  # its projection starts at zero
        torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight)
    return model, processor


def count_images(model):
    """A list that grows each time the vision tower runs, and the handle that ends that."""
    tower = getattr(model.model, "vision_tower", None) or model.model.vision_model
    runs = []
    return runs, tower.register_forward_hook(lambda *_: runs.append(1))


@pytest.mark.parametrize("kept_bytes", [0, 1 << 20])
def test_every_coalition_matches_a_plain_pass(small, monkeypatch, kept_bytes):
    monkeypatch.setattr(spliced, "KEPT_BYTES", kept_bytes)
    prompt = chat("See", PICTURES[0], "and", PICTURES[1], "now")
    game = {"players": {"text": ["See", "now"], "image": [Grid(1, 2), None]}, "absence": "mean"}
    ours = ap.explain_prompt(
        ap.LocalModel(*small), prompt, response="ab", value=Contrast("xyz"), **game
    )

    def plain(chats):
        return [plain_logprob(*small, c, "ab") - plain_logprob(*small, c, "xyz") for c in chats]

    theirs = ap.explain_prompt(plain, prompt, **game)
    assert np.abs(theirs.values).min() > 1e-3
    np.testing.assert_allclose(ours.values, theirs.values, atol=2e-4)
    assert "one prompt at a time" not in str(ours)


@pytest.mark.parametrize("small", ["llava"], indirect=True)
def test_an_offloaded_model_in_training_mode_is_its_own_self(small):
    accelerate = pytest.importorskip("accelerate")
    prompt, model = chat(PICTURES[0], "What is it"), copy.deepcopy(small[0])
    expected = plain_logprob(*small, prompt, "ab")
    local = ap.LocalModel(accelerate.cpu_offload(model, "cpu").train(), small[1])
    result = ap.explain_prompt(local, prompt, response="ab", players="words+images")
    assert result.prediction == pytest.approx(expected, abs=2e-4)


def test_the_processor_adds_a_start_token_that_the_template_lacks(small):
    from tokenizers.processors import TemplateProcessing

    model, processor = small[0], copy.deepcopy(small[1])
    processor.tokenizer.bos_token = "<s>"
    starting = TemplateProcessing("<s> $A", None, [("<s>", 0)])
    processor.tokenizer.backend_tokenizer.post_processor = starting
    prompt = chat(PICTURES[0], "What is it")
    assert inputs_of(processor, prompt)["input_ids"][0, 0] == 0
    result = ap.explain_prompt(
        ap.LocalModel(model, processor), prompt, response="ab", players="words"
    )
    assert result.prediction == pytest.approx(
        plain_logprob(model, processor, prompt, "ab"), abs=2e-4
    )


def test_a_classifier_that_reads_its_batch_is_called_on_one_image():
    config = transformers.ViTConfig(**SIZES, image_size=32, patch_size=8, initializer_range=0.3)
    model = transformers.ViTForImageClassification(config).eval()
    # `view` needs the usual memory order, which the fast route changes.
    model.vit.register_forward_pre_hook(lambda _, given: (given[0] - given[0].view(-1).mean(),))
    processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    game = {"players": Grid(2), "value": "output"}

    @torch.no_grad()
    def plain(images):
        return [model(**processor(i, return_tensors="pt")).logits[0].numpy() for i in images]

    ours = ap.explain_prompt(ap.LocalModel(model, processor), PICTURES[0], **game)
    assert ours.values == pytest.approx(
        ap.explain_prompt(plain, PICTURES[0], **game).values, abs=1e-5
    )


def test_generations_match_the_models_own(small):
    model, processor = small
    prompt, game = chat(PICTURES[0], "What is it"), {"players": "words+images", "response": "a"}

    def plain(chats):
        written = [model.generate(**inputs_of(processor, c), max_new_tokens=3) for c in chats]
        return [processor.decode(ids[0, -3:], skip_special_tokens=True) for ids in written]

    ours = ap.explain_prompt(ap.LocalModel(*small), prompt, value="tfidf", max_new_tokens=3, **game)
    texts = [
        {str(record["coalition"]): record["text"] for record in result.records}
        for result in (ours, ap.explain_prompt(plain, prompt, **game))
    ]
    assert texts[0] == texts[1]


@pytest.mark.parametrize(("players", "images"), [("words", 1), ("words+images", 3)])
def test_an_unchanged_image_is_encoded_once(small, players, images):
    runs, hook = count_images(small[0])
    with hook:
        prompt = chat("What is", PICTURES[0], "here")
        result = ap.explain_prompt(
            ap.LocalModel(*small), prompt, players=players, value="divergence", max_new_tokens=2
        )
    assert 1 <= len(runs) - 2 <= images  # two plain calls: for the answer, and for the check
    assert result.prediction == pytest.approx(0, abs=1e-4)


def test_text_alone_is_scored_as_by_a_language_model(small):
    model, processor = small
    result = ap.explain_prompt(ap.LocalModel(*small), "A dog", response="ab", players="words")
    ids = processor.tokenizer("A dog:ab", return_tensors="pt")["input_ids"]
    with torch.inference_mode():
        table = model(input_ids=ids).logits[0, -3:-1].log_softmax(-1)
    assert result.prediction == pytest.approx(float(table[[0, 1], ids[0, -2:]].sum()), abs=1e-4)


def test_an_image_token_in_the_text_is_refused(small):
    prompt = chat(PICTURES[0], f"A {small[1].image_token} tag")
    with pytest.raises(ap.InputError, match="out of the text"):
        ap.explain_prompt(ap.LocalModel(*small), prompt, players="words", response="a")


def test_the_classifier_credits_the_cell_with_the_object(resnet, planted):
    image = planted("coffee", 1, 0)
    result = ap.explain_prompt(resnet, image, players=Grid(2), value="log-odds")
    assert result.response == "espresso"
    assert np.sort(result.values)[-2] < result.values[2] / 4
    inputs = transformers.AutoImageProcessor.from_pretrained("microsoft/resnet-50")(
        image, return_tensors="pt"
    )
    with torch.inference_mode():
        top = resnet.model(**inputs).logits.double().softmax(-1).max()
    assert result.prediction == pytest.approx(float(top.logit()), abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("ResNet", {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}),
        ("ConvNext", {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}),
        ("MobileNetV2", {"depth_multiplier": 0.35, "output_stride": 16}),
        ("ViT", SIZES | {"image_size": 32, "patch_size": 8}),
    ],
)
def test_a_classifier_gives_its_own_logits_even_after_an_edit(kind, sizes):
    torch.manual_seed(0)
    config = getattr(transformers, f"{kind}Config")(**sizes)
    model = transformers.AutoModelForImageClassification.from_config(config).eval()
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    local, image = ap.LocalModel(model, processor), Image.fromarray(PICTURES[0])
    inputs = processor([image, Image.new("RGB", image.size)], return_tensors="pt")
    for _ in range(2):
        for layer in model.modules():
            if isinstance(layer, torch.nn.Conv2d):
                torch.nn.init.kaiming_normal_(layer.weight.data)
        game = {"players": Grid(2), "absence": Baseline((0, 0, 0)), "value": "output"}
        result = ap.explain_prompt(local, image, **game)
        with torch.inference_mode():
            whole, black = model(**inputs).logits.numpy()
        assert result.prediction == pytest.approx(whole, abs=1e-4)
        assert result.base_value == pytest.approx(black, abs=1e-4)
        assert np.abs(whole - black).max() > 1e-3


def test_the_vision_language_model_credits_the_region_with_the_object(smolvlm, planted):
    image, question = planted("chelsea", 1, 0), "Which animal is this? Answer with one word."
    regions = np.zeros((320, 320), int)
    regions[160:, :160] = 1
    players = {"text": ["Which animal is this?"], "image": Masks(regions)}
    result = ap.explain_prompt(smolvlm, chat(image, question), players=players, max_new_tokens=4)
    assert "cat" in result.response.lower()
    grass, cat = result.values[1:]
    assert cat > 5 * abs(grass)
    assert result.shares()["share"].min() > 0.1
    processor = transformers.AutoProcessor.from_pretrained("HuggingFaceTB/SmolVLM-256M-Instruct")
    plain = plain_logprob(
        smolvlm.model, processor, chat(image, question), result.response, do_image_splitting=False
    )
    assert result.prediction == pytest.approx(plain, abs=1e-3)


def test_a_classifier_lists_text_as_unread_and_its_options_set_the_game(resnet):
    prompt, game = chat(PICTURES[0], "Hello."), {"players": "sentences+images"}
    result = ap.explain_prompt(resnet, prompt, absence=Baseline((0, 0, 0)), **game)
    assert (result.unread, result.values[0]) == (("Hello.",), 0)
    processor = transformers.AutoImageProcessor.from_pretrained("microsoft/resnet-50")
    other = ap.LocalModel(resnet.model, processor, image_options={"crop_pct": 1.0})
    with pytest.raises(ap.InputError, match="same model"):
        result.faithfulness(other)
    with pytest.raises(ap.InputError, match="Did you mean 'crop_pct'"):
        ap.LocalModel(resnet.model, processor, image_options={"crop_pc": 1.0})
    with pytest.raises(ap.InputError, match="language does not apply"):
        ap.LocalModel(resnet.model, processor, language="en")


def test_media_that_a_model_cannot_read_are_refused(resnet, tiny):
    with pytest.raises(ap.InputError, match="reads only text"):
        ap.explain_prompt(tiny(), chat(Image.new("RGB", (9, 9)), "Hello"))
    with pytest.raises(ap.InputError, match="reads one image part"):
        ap.explain_prompt(resnet, "cat.png")
