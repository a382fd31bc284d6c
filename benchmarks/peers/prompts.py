"""Explainers of language and image models. Their time is linear in their model calls."""

from functools import cache

import numpy as np

from benchmarks.jobs.prompts import ANSWER, FACTS, MODEL, QUESTION, padded, render
from benchmarks.timing.case import peer

BATCH = 20  # captum is much slower with fewer


@peer("captum", "captum.attr", least=3)
def captum_text(job):
    from captum.attr import KernelShap, LLMAttribution, TextTemplateInput

    text = render(job.tokenizer, job.system, ["{}" * len(FACTS)])
    template = TextTemplateInput(text.replace(QUESTION, "{}"), values=[*FACTS, QUESTION])
    method = LLMAttribution(KernelShap(job.model), job.tokenizer)
    # One pass for the whole answer: captum's default of one per token is slower.
    options = {"target": ANSWER, "forward_in_tokens": False}
    return lambda calls: (
        method.attribute(template, n_samples=calls, **options).seq_attr[None].numpy()
    )


@peer("captum", "captum.attr", least=BATCH)
def captum_image(job):
    import torch
    from captum.attr import KernelShap
    from PIL import Image

    image = job.processor(Image.open(job.file()), do_resize=False, return_tensors="pt").pixel_values
    places = torch.arange(job.side) * job.cells // job.side

    @torch.no_grad()
    def logprobs(images):
        images = images.contiguous(memory_format=torch.channels_last)
        return job.model(images).logits.log_softmax(-1)

    options = {
        "baselines": image.mean((2, 3), keepdim=True).expand_as(image),
        "target": int(logprobs(image).argmax()),
        "feature_mask": (places[:, None] * job.cells + places)[None, None],
        "perturbations_per_eval": BATCH,
        "return_input_shape": False,
    }
    return lambda calls: KernelShap(logprobs).attribute(image, n_samples=calls, **options).numpy()


@peer("shap", "shap", least=4)
def shap_text(job):
    import shap

    explainer = shap.Explainer(job.pipeline)

    def explain(count):
        found = explainer(job.texts[:count], silent=True)[:, :, "POSITIVE"]
        return padded(values[1:-1] for values in found.values)  # without the two special tokens

    return explain


def mllm_config(budget, new_tokens):
    from mllm_shap import ExplainConfig

    explanation = {
        "estimator": "leverage",
        "value_fn": "tf_logprob",
        "plugin_options": {"tf_logprob": {"reduce": "sum"}, "tokens": {"roles": ["user"]}},
        "budget": {"evaluations": budget},
        "archive": {"path": ""},
    }
    backend = {"kind": "transformers", "model_id": MODEL, "options": {"dtype": "float32"}}
    generation = {"max_new_tokens": new_tokens}
    return ExplainConfig.model_validate(
        {"backend": backend, "generation": generation, "explanation": explanation}
    )


@cache
def mllm_backend(new_tokens):
    """Kept between runs, as our loaded model is."""
    from mllm_shap.backends.transformers.text import TransformersTextBackend
    from mllm_shap.plugins.context import PluginContext
    from mllm_shap.plugins.registry import PluginRegistry

    context = PluginContext(config=mllm_config(100, new_tokens), registry=PluginRegistry())
    return TransformersTextBackend(context)


@peer("mllm-shap", "mllm_shap", least=26)
def mllm_shap(job):
    from mllm_shap import ConversationSnapshot, ExplainRunner, Message, Role, Turn

    turn = Turn(messages=(Message(role=Role("user"), text=job.text),))

    def explain(calls):
        config, backend = mllm_config(calls, job.new_tokens), mllm_backend(job.new_tokens)
        runner = ExplainRunner(config, backend=backend)
        return np.array(
            [runner.explain_sync(ConversationSnapshot.from_turns((turn,))).result.values]
        )

    return explain
