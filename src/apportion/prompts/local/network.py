"""What a model's class and configuration allow."""

import inspect
from typing import Any

import torch

from apportion.prompts.local.views import uncompiled

# Marks "no limit" among the lengths of configurations and tokenizers.
UNLIMITED = 1 << 40


def without_adapters(model: Any) -> Any:
    """The transformers model inside PEFT's or torch's wrapper, whose own signature says nothing."""
    model = uncompiled(model)
    return uncompiled(model.get_base_model()) if hasattr(model, "get_base_model") else model


def adapter_setting(model: Any, name: str) -> Any:
    return getattr(getattr(model, "active_peft_config", None), name, None)


def device_of(model: Any) -> Any:
    """Where inputs go. Offloaded weights have no device, and their hooks fetch the inputs."""
    return torch.device("cpu") if model.device.type == "meta" else model.device


def quantizes_per_batch(model: Any) -> bool:
    """Dynamic quantization scales each activation by the largest one in its batch."""
    return any(".quantized.dynamic" in type(module).__module__ for module in model.modules())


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


def takes_positions(model: Any) -> bool:
    """Prompt tuning puts tokens of its own first, and numbers the positions itself."""
    return takes(model, "position_ids") and not adapter_setting(model, "num_virtual_tokens")


def cache_argument(model: Any, cache: Any) -> dict[str, Any]:
    """The cache under the name that this version of transformers gives it."""
    return {"cache" if takes(model, "cache") else "past_key_values": cache}


def logits_at(model: Any, columns: Any, **inputs: Any) -> Any:
    """Logits (batch, columns, vocabulary), computed for no other column if the model allows."""
    head = model.get_output_embeddings()
    # A quantized head may round each column by the others.
    is_plain = isinstance(head, torch.nn.Linear) and type(head.weight) is torch.nn.Parameter
    if is_plain and takes(model, "logits_to_keep"):
        return model(**inputs, logits_to_keep=columns).logits
    return model(**inputs).logits[:, columns]


def context_window(model: Any, tokenizer: Any, is_causal: bool) -> int:
    """The most tokens that the model reads."""
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 0
    virtual = adapter_setting(model, "num_virtual_tokens") or 0
    if is_causal and positions > 0:
        return positions - virtual
    # Encoders such as RoBERTa reserve some positions, which only the tokenizer knows.
    return min(positions if positions > 0 else UNLIMITED, int(tokenizer.model_max_length)) - virtual


def fixed_rope_length(model: Any) -> int:
    """Beyond this, rotary frequencies follow the longest sequence in the batch."""
    config = model.config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") not in ("longrope", "dynamic"):
        return UNLIMITED
    return rope.get("original_max_position_embeddings") or config.max_position_embeddings


def packable_length(model: Any) -> int:
    """The longest sequence in which every token attends to all earlier ones, as in a pack."""
    config = model.config.get_text_config()
    # Flash attention indexes by a pack's mask, out of range, which on CUDA ends the process.
    if config._attn_implementation not in ("sdpa", "eager") or not takes_positions(model):
        return 0
    # GPT-Neo's window and the trigger of an activated LoRA go by the order in the pack.
    if hasattr(config, "attention_layers") or adapter_setting(model, "alora_invocation_tokens"):
        return 0
    names = ("sliding_window", "attention_chunk_size", "attention_window_size", "index_topk")
    return min(
        fixed_rope_length(model), *(getattr(config, name, None) or UNLIMITED for name in names)
    )


def rounding(model: Any) -> float:
    """The relative change in a model's outputs that rounding may cause."""
    return 1e-5 if model.dtype in (torch.float32, torch.float64) else 0.02
