"""Loading a model by name, and telling one model from another."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError

from apportion.core.manifest import fingerprint
from apportion.errors import ModelError
from apportion.prompts.local.batching import free_bytes
from apportion.prompts.local.views import uncompiled

# The share of a GPU's free memory that weights may take. The rest is for the batches.
WEIGHTS_SHARE = 0.8
_TEXT_CLASSES = (
    transformers.AutoModelForSequenceClassification,
    transformers.AutoModelForQuestionAnswering,
    transformers.AutoModelForTokenClassification,
    transformers.AutoModelForSeq2SeqLM,
    transformers.AutoModelForCausalLM,
)
# torch asserts when it was built without the device, and looks a dtype up as an attribute.
_LOADING_ERRORS = OSError, ValueError, RuntimeError, AssertionError, AttributeError, ImportError


def load(name: str, revision: str | None, device: str | None, dtype: str | None) -> tuple[Any, Any]:
    """A model and its tokenizer or processor: on a GPU if there is one, and in float32 on a CPU."""
    source: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
    try:
        place = default_device() if device in (None, "auto") else torch.device(device)
        config = transformers.AutoConfig.from_pretrained(name, **source)
        kind, dtype = _auto_class(config), dtype or ("float32" if place.type == "cpu" else "auto")
        on_gpu = device is None and place.type == "cuda"
        if on_gpu and _size(kind, config, dtype) > WEIGHTS_SHARE * free_bytes(place):
            device = "auto"
        if device == "auto":
            model = kind.from_pretrained(name, dtype=dtype, device_map="auto", **source)
        else:
            model = kind.from_pretrained(name, dtype=dtype, **source).to(place)
        reader = transformers.AutoTokenizer if kind in _TEXT_CLASSES else transformers.AutoProcessor
        return model, reader.from_pretrained(name, **source)
    except _LOADING_ERRORS as error:
        raise ModelError(
            f"Could not load {name!r}. Check the Hugging Face name or folder, the device and the "
            f"dtype: {error}"
        ) from error


def default_device() -> Any:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def _size(kind: Any, config: Any, dtype: str) -> int:
    """The bytes of the weights, found without reading them."""
    with torch.device("meta"):
        empty = kind.from_config(deepcopy(config), **({} if dtype == "auto" else {"dtype": dtype}))
    return empty.get_memory_footprint()


def commit_of(name: str, revision: str | None, loaded_here: bool) -> str | None:
    """The hub commit that a model came from, where the download cache shows it."""
    try:
        config = try_to_load_from_cache(name, "config.json", revision=revision)
    except HFValidationError:  # a folder, or a model that has no name
        return revision
    if not isinstance(config, str):
        return revision
    snapshot = Path(config).parent
    # A model object does not say which revision it is, unless only one was ever downloaded.
    certain = loaded_here or revision or len(list(snapshot.parent.iterdir())) == 1
    return snapshot.name if certain else None


def weights_fingerprint(model: Any) -> str:
    """A hash of the class, the precision and some numbers from every tensor."""
    tensors = [numbers for tensor in model.parameters() for numbers in _numbers(tensor)]
    samples = [t.reshape(-1)[:: t.numel() // 16 + 1].float().cpu() for t in tensors]
    numbers = torch.cat([torch.empty(0), *samples]).numpy()
    return fingerprint(type(uncompiled(model)).__name__, str(model.dtype), numbers)


def weights_checksum(model: Any) -> str:
    """A hash that an edit of one weight or running mean changes.

    It takes the sums of each tensor's bits along rows and columns, which are exact in any order
    and are found where the tensor lies.
    """
    if all(type(tensor) is torch.nn.Parameter for tensor in model.parameters()):
        state = list(model.state_dict().values())
    else:  # bitsandbytes repacks its weights when it is asked for them
        state = list(model.parameters())
    sums = []
    for tensor in _numbers(state):
        rows = torch.atleast_2d(tensor).flatten(1)
        bits = rows.view(getattr(torch, f"int{8 * tensor.element_size()}"))
        sums += [bits.sum(axis, dtype=bits.dtype).cpu().numpy() for axis in (0, 1)]
    return fingerprint(*sums)


def _numbers(item: Any) -> list[Any]:
    """The plain tensors in which weights, quantized or not, are held in memory."""
    if isinstance(item, list | tuple):
        return [tensor for each in item for tensor in _numbers(each)]
    if not isinstance(item, torch.Tensor) or item.is_meta or not item.numel():
        return []
    if hasattr(item, "__tensor_flatten__"):  # torchao
        return _numbers([getattr(item, name) for name in item.__tensor_flatten__()[0]])
    if getattr(item, "quant_state", None) is not None:
        # On some CPUs, the first pass of bitsandbytes puts the 4-bit codes in another order.
        counts = item.data.view(torch.uint8).flatten().bincount(minlength=256).view(16, 16)
        return [counts.sum(0) + counts.sum(1)]
    return [item.int_repr() if item.is_quantized else item.detach()]


def _auto_class(config: Any) -> Any:
    architecture = (config.architectures or [""])[0]
    for head in ("ForSequenceClassification", "ForQuestionAnswering", "ForTokenClassification"):
        if architecture.endswith(head):
            return getattr(transformers, f"AutoModel{head}")
    if "ForImageClassification" in architecture:
        return transformers.AutoModelForImageClassification
    if architecture == "WhisperForConditionalGeneration":
        return transformers.AutoModelForSpeechSeq2Seq
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    if architecture.endswith("ForConditionalGeneration") and hasattr(config, "vision_config"):
        return transformers.AutoModelForImageTextToText
    # For any other head, transformers would make up the missing weights at random.
    if architecture.endswith(("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")):
        return transformers.AutoModelForCausalLM
    raise ModelError(
        f"{config.name_or_path!r} is a {architecture or 'model without a named head'}. Name a "
        "causal or sequence-to-sequence language model, a vision-language model, Whisper, a text "
        "or image classifier, an entity tagger or an extractor of answers. For embeddings, pass a "
        "SentenceTransformer."
    )
