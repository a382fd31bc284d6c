"""`LocalModel`, and the choice of a backend for it."""

from collections.abc import Mapping
from os import PathLike, fspath
from os.path import expanduser
from typing import Any

from apportion.errors import InputError, choose
from apportion.prompts.local import checkpoints, network
from apportion.prompts.local.backend import LocalBackend
from apportion.prompts.local.classifier import ImageClassifier, TextClassifier
from apportion.prompts.local.encoding import Encoder
from apportion.prompts.local.language import LanguageBackend
from apportion.prompts.local.spans import AnswerExtractor, EntityTagger
from apportion.prompts.local.template import ChatTemplate
from apportion.prompts.local.vision import VisionBackend, VisionEncoder
from apportion.prompts.local.whisper import WhisperBackend
from apportion.prompts.reasoning import closes_reasoning
from apportion.prompts.sampling import Sampling

IMAGE_HEAD = "ForImageClassification"
# The backends of the heads that score a text, or a piece of one.
_TEXT_HEADS = {
    "ForSequenceClassification": TextClassifier,
    "ForQuestionAnswering": AnswerExtractor,
    "ForTokenClassification": EntityTagger,
}


class LocalModel:
    """A transformers model that runs in this process, for `explain_prompt`.

    It may be a causal or sequence-to-sequence language model, a vision-language model, Whisper, a
    classifier of text or images, an entity tagger, or a model that extracts answers. The model is
    never changed. Faster routes are used only where they reproduce a plain call of it.

    Parameters
    ----------
    model : transformers model, str or path
        A model with its head, used where and as it is: also with PEFT adapters, a device map,
        quantization or `torch.compile`. Or a Hugging Face name or folder to load.
    tokenizer : tokenizer or processor, optional
        Needed beside a model object: a fast tokenizer or, for images and speech, the processor.
    revision : str, optional
        The hub revision to load, or the one that a model object came from.
    device : str, optional
        For loading by name, such as "cpu", "cuda:1", or "auto" to spread it over all devices. By
        default CUDA or Apple's MPS if there is one, and "auto" if one GPU is too small.
    dtype : str, optional
        For loading by name, such as "bfloat16". By default float32 on a CPU, else as stored.
    chat_template : bool or str, default True
        True for the tokenizer's own, False for none, or a Jinja template.
    template_options : dict, optional
        More arguments of the template, such as `tools`.
    reasoning : {"closed", "open"}, default "closed"
        For a thinking model. "closed" ends its reasoning, empty, before any answer is scored or
        generated, and drops any that the model still writes. With "open", the response begins
        where the reasoning does, and includes it.
    context_window : int, optional
        The most tokens allowed. By default what the model states.
    image_options : dict, optional
        Other settings of the image processor, such as `do_image_splitting`.
    language : str, optional
        The code of the language that Whisper hears, such as "de". By default the one that the
        model stores, or else the one detected in the whole sound.
    temperature, top_k, top_p : number, optional
        With any of these, each coalition's answer is sampled and not greedy, and `stderr` includes
        that noise. They mean what they do in transformers, but top_k has no default. The value
        must then be one of generated text, by default "tfidf". The response stays the greedy one.

    Attributes
    ----------
    model : transformers model
        The model, as it was given or loaded.
    tokenizer : tokenizer or image processor
        Its tokenizer.

    Examples
    --------
    >>> import apportion as ap
    >>> model = ap.LocalModel("distilbert/distilgpt2")
    >>> result = ap.explain_prompt(model, "Rome is in", response=" Italy", players="words")
    >>> result.players, result.exact
    (('Rome', 'is', 'in'), True)
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        revision: str | None = None,
        device: str | None = None,
        dtype: str | None = None,
        chat_template: str | bool = True,
        template_options: Mapping[str, Any] | None = None,
        reasoning: str = "closed",
        context_window: int | None = None,
        image_options: Mapping[str, Any] | None = None,
        language: str | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
    ) -> None:
        drawing: dict[str, Any] = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
        drawing = {name: option for name, option in drawing.items() if option is not None}
        sampling = Sampling(**drawing) if drawing else None
        if by_name := isinstance(model, str | PathLike):
            model, own = checkpoints.load(expanduser(fspath(model)), revision, device, dtype)
            tokenizer = own if tokenizer is None else tokenizer
        elif device or dtype:
            raise InputError("device and dtype are for loading by name. Move your model yourself.")
        classifies = any(network.has_head(model, head) for head in (*_TEXT_HEADS, IMAGE_HEAD))
        if not hasattr(model, "can_generate") or not (model.can_generate() or classifies):
            raise InputError(
                f"A {type(model).__name__} is not a transformers language model or classifier. "
                "Load it with its head, or pass a function of a list of prompts."
            )
        if tokenizer is None:
            raise InputError(
                "A model object needs its tokenizer or processor: ap.LocalModel(model, tokenizer)."
            )
        if not (context_window is None or (isinstance(context_window, int) and context_window > 0)):
            raise InputError(f"context_window must be a positive integer, not {context_window!r}.")
        self.model, self.tokenizer = model, getattr(tokenizer, "tokenizer", tokenizer)
        options = {
            "chat_template": None if chat_template is True else chat_template,
            "template_options": template_options or None,
            "reasoning": None if reasoning == "closed" else reasoning,
            "context_window": context_window,
            "image_options": image_options or None,
            "language": language,
        }
        given = {name: option for name, option in options.items() if option is not None}
        self._backend = _backend_of(model, tokenizer, given)
        self._backend.revision = checkpoints.commit_of(model.name_or_path, revision, by_name)
        if sampling and "generate" in self._backend.abilities:
            self._backend.sample(sampling)
        else:
            given |= drawing
        if given:
            raise InputError(f"{min(given)} does not apply to a {type(model).__name__}. Drop it.")

    def packs(self, length: int = 1) -> bool:
        """Whether prompts that begin alike share that work, which is several times faster.

        Parameters
        ----------
        length : int, default 1
            The tokens of a prompt and its response. Beyond a sliding window, nothing is shared.

        Returns
        -------
        bool
            False if such prompts go in plain batches.

        Examples
        --------
        >>> import apportion as ap
        >>> ap.LocalModel("distilbert/distilgpt2").packs(500)
        True
        """
        return self._backend.packs(length)


def _backend_of(model: Any, processor: Any, options: dict[str, Any]) -> LocalBackend:
    """The backend for this kind of model. The options that it uses are removed from `options`."""
    if network.has_head(model, IMAGE_HEAD):
        images = getattr(processor, "image_processor", processor)
        return ImageClassifier(model, images, _image_options(images, options))
    if model.config.model_type == "whisper":
        if not (hasattr(processor, "feature_extractor") and model.config.is_encoder_decoder):
            raise InputError("Pass a WhisperForConditionalGeneration with its WhisperProcessor.")
        return WhisperBackend(model, processor, options.pop("language", None))
    tokenizer = getattr(processor, "tokenizer", processor)
    scorers = [kind for head, kind in _TEXT_HEADS.items() if network.has_head(model, head)]
    classifies = bool(scorers)
    is_causal = not (classifies or model.config.is_encoder_decoder)
    window = options.pop("context_window", 0) or network.context_window(model, tokenizer, is_causal)
    sees = is_causal and hasattr(processor, "image_processor")
    source = options.pop("chat_template", scorers in ([], [TextClassifier]))
    given = options.pop("template_options", {})
    if source is True and sees and processor.chat_template:
        source = processor.chat_template
    elif source is True:
        source = tokenizer.chat_template and tokenizer.get_chat_template(tools=given.get("tools"))
    if given and not source:
        raise InputError(
            f"The template options {list(given)} need a chat template, and this model has none. "
            "Drop them, or use a chat model."
        )
    closes = not classifies and closes_reasoning(options.pop("reasoning", "closed"))
    given = {"add_generation_prompt": not classifies, **given}
    template = ChatTemplate(tokenizer, source or None, given, closes, takes_parts=sees)
    if sees:
        image_options = _image_options(processor.image_processor, options)
        return VisionBackend(model, VisionEncoder(processor, image_options, template, window))
    encoder = Encoder(tokenizer, template, window, classifies)
    return scorers[0](model, encoder) if classifies else LanguageBackend(model, encoder)


def _image_options(image_processor: Any, options: dict[str, Any]) -> dict[str, Any]:
    """transformers would only warn of a setting that it does not know."""
    if not hasattr(image_processor, "valid_kwargs"):
        raise InputError(
            f"A {type(image_processor).__name__} is not an image processor. Pass the model's own."
        )
    given = dict(options.pop("image_options", {}))
    for name in given:
        choose("image option", name, image_processor.valid_kwargs.__annotations__)
    return given
