"""A private view of the user's model, and what its class and configuration allow."""

import copy
import inspect
from typing import Any

import torch

# Marks "no limit" among the lengths of configurations and tokenizers.
UNLIMITED = 1 << 40


def private_view(module: Any) -> Any:
    """A copy in evaluation mode that shares every tensor, so the original is never changed."""
    view = copy.copy(module)
    view._modules = {
        name: None if child is None else private_view(child)
        for name, child in module._modules.items()
    }
    view._buffers = dict(module._buffers)  # some rotary embeddings replace theirs as they run
    # transformers adds hooks to a model when it is first asked for attentions or hidden states.
    view._forward_hooks = module._forward_hooks.copy()
    view.training = False
    if type(view) is torch.nn.Linear and _suits_onednn(view.weight):
        view.__class__ = _OneDnnLinear
    return view


class _OneDnnLinear(torch.nn.Linear):
    """The same float32 product by oneDNN. torch's default, MKL, skips AVX-512 on AMD processors."""

    def forward(self, inputs: Any) -> Any:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")


def with_packed_convolutions(module: Any) -> Any:
    """A private view for one run: it keeps copies of weights, and would miss a later edit."""
    view = private_view(module)
    for layer in view.modules():
        is_plain = type(layer) is torch.nn.Conv2d and layer.padding_mode == "zeros"
        if is_plain and not isinstance(layer.padding, str) and _suits_onednn(layer.weight):
            layer.__class__ = _PackedConv2d
    return view


class _PackedConv2d(torch.nn.Conv2d):
    """torch puts the weights in oneDNN's order on every call, which can outlast the convolution."""

    _packed: Any = None

    def forward(self, images: Any) -> Any:
        # The packed form always answers with channels last, and other orders must be kept.
        if images.is_contiguous() or not images.is_contiguous(memory_format=torch.channels_last):
            return super().forward(images)
        onednn, geometry = torch.ops.mkldnn, (self.padding, self.stride, self.dilation, self.groups)
        if self._packed is None:
            self._packed = onednn._reorder_convolution_weight(self.weight, *geometry, images.shape)
        return onednn._convolution_pointwise(
            images, self._packed, self.bias, *geometry, "none", [], ""
        )


def _suits_onednn(weight: Any) -> bool:
    return (
        type(weight) is torch.nn.Parameter
        and weight.is_cpu
        and weight.dtype == torch.float32
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.backends.mkldnn.enabled
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )


def without_adapters(model: Any) -> Any:
    """The transformers model inside a PEFT wrapper, whose own signature says nothing."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def has_head(model: Any, head: str) -> bool:
    return any(head in kind.__name__ for kind in type(without_adapters(model)).__mro__)


def decoder_start(model: Any) -> list[int]:
    """What a decoder reads before the response: its start token and, for BART, a forced one."""
    settings = model.generation_config
    start = settings.decoder_start_token_id
    tokens = settings.bos_token_id if start is None else start, settings.forced_bos_token_id
    return [token for token in tokens if token is not None]


def takes(model: Any, argument: str) -> bool:
    return argument in inspect.signature(type(without_adapters(model)).forward).parameters


def cache_argument(model: Any, cache: Any) -> dict[str, Any]:
    """The cache under the name that this version of transformers gives it."""
    return {"cache" if takes(model, "cache") else "past_key_values": cache}


def logits_at(model: Any, columns: Any, **inputs: Any) -> Any:
    """Logits (batch, columns, vocabulary), computed for no other column if the model allows."""
    if takes(model, "logits_to_keep"):
        return model(**inputs, logits_to_keep=columns).logits
    return model(**inputs).logits[:, columns]


def context_window(model: Any, tokenizer: Any, is_causal: bool) -> int:
    """The most tokens that the model reads."""
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 0
    if is_causal and positions > 0:
        return positions
    # Encoders such as RoBERTa reserve some positions, which only the tokenizer knows.
    return min(positions if positions > 0 else UNLIMITED, int(tokenizer.model_max_length))


def steady_length(model: Any) -> int:
    """Beyond this, rotary frequencies follow the longest sequence in the batch."""
    config = model.config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") not in ("longrope", "dynamic"):
        return UNLIMITED
    return rope.get("original_max_position_embeddings") or config.max_position_embeddings


def packable_length(model: Any) -> int:
    """The longest sequence in which every token attends to all earlier ones, as in a pack."""
    config = model.config.get_text_config()
    # GPT-Neo counts its window along the pack, whatever the mask and the positions say.
    if hasattr(config, "attention_layers") or not takes(model, "position_ids"):
        return 0
    names = ("sliding_window", "attention_chunk_size", "attention_window_size", "index_topk")
    return min(steady_length(model), *(getattr(config, name, None) or UNLIMITED for name in names))


def rounding(model: Any) -> float:
    """The relative change in a model's outputs that rounding may cause."""
    return 1e-5 if model.dtype in (torch.float32, torch.float64) else 0.02
