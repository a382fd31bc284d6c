"""`CrossEncoder` and `SentenceTransformer`, through their own `predict` and `encode`.

Both cut a long text without a word, so its length is checked here first.
"""

from concurrent.futures import Executor
from functools import partial
from typing import Any

import torch

from apportion.core.manifest import fingerprint
from apportion.prompts.adapters.base import MethodBackend
from apportion.prompts.backend import Identity, Request
from apportion.prompts.classes import Classes
from apportion.prompts.conversation import Conversation, Span, Variant
from apportion.prompts.local import checkpoints, network
from apportion.prompts.local.encoding import Encoder
from apportion.prompts.local.template import ChatTemplate
from apportion.prompts.pooling import shared

# The library sorts so many by length, and divides them into its own batches.
BATCH = 512


class PairBackend(MethodBackend):
    reads_pairs = True

    def __init__(self, model: Any, method: Any, executor: Executor | None) -> None:
        super().__init__(partial(method, model), executor, BATCH)
        self._model, self._encoder = model, None
        self._prefix = model.prompts.get(model.default_prompt_name) or ""
        # A model of static embeddings has a tokenizer of another kind, and no window.
        tokenizer: Any = getattr(model, "tokenizer", None)
        if getattr(tokenizer, "is_fast", False):
            window = model.max_seq_length or network.UNLIMITED
            window -= len(tokenizer.encode(self._prefix, add_special_tokens=False))
            self._encoder = Encoder(tokenizer, ChatTemplate(None), window, classifies=True)

    def identity(self, conversation: Conversation, request: Request) -> Identity:
        model = self._model
        weights = shared((self, "weights"), partial(checkpoints.weights_checksum, model))
        name = getattr(model.transformers_model, "name_or_path", "") or type(model).__name__
        return Identity(name, fingerprint(weights, self._prefix), {"weights": weights})

    def check_prompt(self, conversation: Conversation, response: str | None, limit: int) -> None:
        self._input(conversation)
        super().check_prompt(conversation, response, limit)

    def fitting(self, conversation: Conversation, response: str | None, limit: int) -> list[Span]:
        super()._input(conversation)
        if not self._encoder:
            return [Span(number, 0, len(text)) for number, text in enumerate(conversation.texts)]
        kept = [span for part in self._parts(conversation) for span in self._encoder.fitting(part)]
        return [span._replace(message=number) for number, span in enumerate(kept)]

    def rounding(self) -> float:
        return network.rounding(self._model)

    def token_offsets(self, text: str) -> list[tuple[int, int]]:
        return self._encoder.offsets(text) if self._encoder else super().token_offsets(text)

    def mask_token(self) -> str:
        return (self._encoder and self._encoder.tokenizer.mask_token) or super().mask_token()

    def _input(self, conversation: Conversation) -> Any:
        pair = super()._input(conversation)
        if self._encoder:
            self._encoder.encode([Variant(part) for part in self._parts(conversation)])
        return pair

    def _parts(self, conversation: Conversation) -> list[Conversation]:
        """What must each fit in the window."""
        return [conversation]


class CrossEncoderBackend(PairBackend):
    def __init__(self, model: Any, executor: Executor | None) -> None:
        super().__init__(model, _scores, executor)
        if model.num_labels > 1 and isinstance(model.activation_fn, torch.nn.Identity):
            config = model.config
            labels = [str(config.id2label.get(i, i)) for i in range(model.num_labels)]
            self.classes = Classes(labels, config.problem_type != "multi_label_classification")
            self.abilities |= {"score", "classify", "logits"}
            self.default_value = "logprob"


class EmbeddingBackend(PairBackend):
    abilities, default_value = frozenset({"similarity"}), "similarity"

    def __init__(self, model: Any, executor: Executor | None) -> None:
        super().__init__(model, _similarities, executor)

    def _parts(self, conversation: Conversation) -> list[Conversation]:
        return [Conversation.of([("user", text)]) for text in conversation.texts]


def _scores(model: Any, pairs: list[tuple[str, str]]) -> Any:
    return model.predict(pairs, show_progress_bar=False)


def _similarities(model: Any, pairs: list[tuple[str, str]]) -> Any:
    """Each distinct text is embedded once."""
    places = {text: place for place, text in enumerate({t: 0 for pair in pairs for t in pair})}
    vectors = model.encode(list(places), convert_to_tensor=True, show_progress_bar=False)
    sides = (vectors[[places[text] for text in side]] for side in zip(*pairs, strict=True))
    return model.similarity_pairwise(*sides).float().cpu().numpy()
