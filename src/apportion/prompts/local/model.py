"""The backend of a Hugging Face model."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike, fspath
from os.path import expanduser
from typing import Any

from apportion.errors import InputError, ModelError
from apportion.prompts.backend import Answer, Backend, Identity, Observer, Request, Task
from apportion.prompts.conversation import Conversation, Span, Variant
from apportion.prompts.local import checkpoints, network
from apportion.prompts.local.classifier import Classifier, is_classifier
from apportion.prompts.local.encoding import Encoder
from apportion.prompts.local.generation import Generation
from apportion.prompts.local.packed import packs_faithfully
from apportion.prompts.local.scoring import Scoring
from apportion.solving.manifest import fingerprint


class LocalModel(Backend):
    """A causal or sequence-to-sequence language model, or a text classifier.

    model: a transformers model, which is used where and as it is, or a name or folder to load.
    tokenizer: needed beside a model object.
    revision: the hub revision to load, or the one that a model object came from.
    device, dtype: for loading. By default CUDA with the stored precision, else CPU and float32.
    chat_template: True for the tokenizer's own, False for none, or a Jinja template.
    template_options: more arguments of the template, such as `tools`.
    context_window: the most tokens allowed; by default what the model states.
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
        context_window: int | None = None,
    ) -> None:
        if by_name := isinstance(model, str | PathLike):
            model, own = checkpoints.load(expanduser(fspath(model)), revision, device, dtype)
            tokenizer = own if tokenizer is None else tokenizer
        elif device or dtype:
            raise InputError("device and dtype are for loading by name. Move your model yourself.")
        if not hasattr(model, "can_generate") or not (model.can_generate() or is_classifier(model)):
            raise InputError(
                f"A {type(model).__name__} is not a transformers language model or text "
                "classifier. Load it with its head, or pass a function of a list of prompts."
            )
        if tokenizer is None:
            raise InputError("A model object needs its tokenizer: ap.LocalModel(model, tokenizer).")
        if not (context_window is None or (isinstance(context_window, int) and context_window > 0)):
            raise InputError(f"context_window must be a positive integer, not {context_window!r}.")
        self.model, self.tokenizer = model, tokenizer
        self._revision = checkpoints.commit_of(model.name_or_path, revision, by_name)
        self._classifies = is_classifier(model)
        self._is_causal = not (self._classifies or model.config.is_encoder_decoder)
        window = context_window or network.context_window(model, tokenizer, self._is_causal)
        options = {"add_generation_prompt": not self._classifies, **(template_options or {})}
        self._encoder = Encoder(tokenizer, chat_template, options, window)
        if template_options and not self._encoder.template:
            raise InputError(
                f"The template options {list(template_options)} need a chat template, and this "
                "model has none. Drop them, or use a chat model."
            )

    @property
    def abilities(self) -> frozenset[str]:
        if not self._classifies:
            masks = not self._is_causal or network.takes(self.model, "position_ids")
            return frozenset({"score", "generate", "confide", *["attention"] * masks})
        if self.model.config.problem_type == "regression":
            return frozenset({"output", "attention"})
        return frozenset({"score", "classify", "output", "attention"})

    @property
    def default_value(self) -> str:
        return "logprob" if "score" in self.abilities else "output"

    def packs(self, length: int = 1) -> bool:
        """Whether sequences of this many tokens share their beginnings, or go in plain batches."""
        return self._is_causal and length <= network.packable_length(self.model) and self._faithful

    def identity(self, conversation: Conversation) -> Identity:
        template = self._encoder.template_fingerprint()
        joined = template is None and len(conversation.messages) > 1
        note = "There is no chat template, so the messages were joined by blank lines."
        return Identity(
            self.model.name_or_path or type(self.model).__name__,
            fingerprint(checkpoints.weights_fingerprint(self.model), template or ""),
            {"template_fingerprint": template},
            self._revision,
            (note,) * joined,
        )

    def answer(
        self, conversation: Conversation, response: str | None, max_new_tokens: int
    ) -> Answer:
        if self._classifies:
            return Classifier(self.model, self._encoder, conversation).answer(response)
        if response is not None:
            answer = self._encoder.given_answer(response)
            extra = max(len(answer.tokens), max_new_tokens) * self._is_causal
            self._encoder.encode([Variant(conversation)], extra)  # refuses what does not fit
            return answer
        [(_, [written])] = self._generation(max_new_tokens).write([Variant(conversation)])
        if not written.ids:
            raise ModelError("The model answers this prompt with nothing. Pass a response.")
        return self._encoder.generated_answer(written.ids, len(written.ids) == max_new_tokens)

    def observer(self, request: Request, task: Task) -> Observer:
        if self._classifies:
            classifier = Classifier(self.model, self._encoder, task.conversation)
            return classifier.observer(request, task.answer)
        if request.ability == "score":
            return Scoring(self.model, self._encoder, self.packs, request, task)
        return self._generation(task.max_new_tokens)

    def rounding(self) -> float:
        return network.rounding(self.model)

    def unread(self, conversation: Conversation, spans: Sequence[Span]) -> list[int]:
        messages = {span.message for span in spans}
        dropped = {message for message in messages if self._encoder.drops(conversation, message)}
        return [place for place, span in enumerate(spans) if span.message in dropped]

    def token_offsets(self, text: str) -> list[tuple[int, int]]:
        return self._encoder.offsets(text)

    def mask_token(self) -> str:
        return self.tokenizer.mask_token or super().mask_token()

    def _generation(self, limit: int) -> Generation:
        return Generation(self.model, self._encoder, self.packs, limit)

    @cached_property
    def _faithful(self) -> bool:
        return packs_faithfully(self.model)
