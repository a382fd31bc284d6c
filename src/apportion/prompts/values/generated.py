"""Values of the text that the model writes for each coalition, compared with the response."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import hypot, log
from typing import Any

import numpy as np

from apportion.errors import InputError, ModelError
from apportion.prompts import segments
from apportion.prompts.backend import Record, Request, Task
from apportion.prompts.conversation import Conversation
from apportion.prompts.extras import require
from apportion.prompts.values.base import Value


class Confidence(Value):
    """The mean log-probability of the model's own answer, its end token included."""

    name = "confidence"
    request = Request("confidence")
    reads_response = False
    fields = ("text_logprobs",)

    def payoffs(self, records: Sequence[Record], task: Task) -> list[float]:
        return [float(np.mean(record["text_logprobs"])) for record in records]


class TextComparison(Value):
    request = Request("generate")
    fields = ("text",)

    @abstractmethod
    def compare(self, text: str, task: Task) -> Any:
        """The payoff of one generated text."""

    def payoffs(self, records: Sequence[Record], task: Task) -> list[Any]:
        return [self.compare(record["text"], task) for record in records]


class TfIdf(TextComparison):
    """The cosine of TF-IDF vectors.

    The documents behind the IDF are the sentences of the prompt and of the response. Fitting it to
    the generations would let a payoff depend on which other coalitions were sampled.
    """

    name = "tfidf"

    def compare(self, text: str, task: Task) -> float:
        weight = _inverse_frequencies((*task.conversation.texts, task.answer.text))
        ours, theirs = (
            {term: count * weight(term) for term, count in Counter(segments.terms(side)).items()}
            for side in (text, task.answer.text)
        )
        if not ours or not theirs:
            return float(text.strip() == task.answer.text.strip())
        product = sum(size * theirs.get(term, 0.0) for term, size in ours.items())
        return product / hypot(*ours.values()) / hypot(*theirs.values())


@dataclass(frozen=True)
class Embedding(TextComparison):
    """The `value` that is the cosine of the generated text's and the response's embeddings.

    Parameters
    ----------
    model : str, default "sentence-transformers/all-MiniLM-L6-v2"
        The name or folder of a sentence-transformers model.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import Embedding
    >>> def echo(prompts):
    ...     return prompts
    >>> result = ap.explain_prompt(echo, "Dogs bark.", value=Embedding())
    >>> round(float(result.prediction), 3)  # the response, compared with itself
    1.0
    """

    name = "embedding"
    model: str = "sentence-transformers/all-MiniLM-L6-v2"

    def compare(self, text: str, task: Task) -> float:
        return float(self._embed(text) @ self._embed(task.answer.text))

    @cached_property
    def _embed(self) -> Callable[[str], Any]:
        try:
            encoder = require("sentence_transformers").SentenceTransformer(self.model)
        except (OSError, ValueError) as error:
            raise ModelError(f"Could not load {self.model!r}. Check the name: {error}") from error

        @lru_cache(256)
        def embed(text: str) -> Any:
            length = len(encoder.tokenizer(text, verbose=False)["input_ids"])
            if length > encoder.max_seq_length:
                raise InputError(
                    f"An answer has {length:,} tokens, and {self.model} reads at most "
                    f"{encoder.max_seq_length:,}. Lower max_new_tokens, or name another model."
                )
            vectors = self._vectors(encoder, text).cpu().double().numpy()
            return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)

        return embed

    def _vectors(self, encoder: Any, text: str) -> Any:
        return encoder.encode(text, convert_to_tensor=True, show_progress_bar=False)


class BertScore(Embedding):
    """The `value` that is the BERTScore of the generated text against the response.

    It is the F1 of matching each token's embedding with the nearest one in the other text.

    Parameters
    ----------
    model : str, default "sentence-transformers/all-MiniLM-L6-v2"
        The name or folder of a sentence-transformers model.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import BertScore
    >>> def echo(prompts):
    ...     return prompts
    >>> result = ap.explain_prompt(echo, "Dogs bark.", value=BertScore())
    >>> round(float(result.prediction), 3)  # the response, compared with itself
    1.0
    """

    name = "bertscore"

    def compare(self, text: str, task: Task) -> float:
        cosines = self._embed(text) @ self._embed(task.answer.text).T
        if not cosines.size:
            return float(text.strip() == task.answer.text.strip())
        precision, recall = (max(cosines.max(axis).mean(), 0.0) for axis in (1, 0))
        return float(2 * precision * recall / ((precision + recall) or 1.0))

    def _vectors(self, encoder: Any, text: str) -> Any:
        vectors = encoder.encode(text, output_value="token_embeddings", show_progress_bar=False)
        marks = encoder.tokenizer(text, return_special_tokens_mask=True)["special_tokens_mask"]
        return vectors[[place for place, special in enumerate(marks) if not special]]


@dataclass(frozen=True)
class Entailment(TextComparison):
    """The `value` that is the probability that the generated text entails the response.

    Parameters
    ----------
    model : str, default "facebook/bart-large-mnli"
        The name or folder of a classifier that has the class "entailment".
    mutual : bool, default False
        Multiply by the probability that the response entails the text.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import Entailment
    >>> def echo(prompts):
    ...     return prompts
    >>> value = Entailment(mutual=True)  # its model is loaded at first use
    >>> ap.explain_prompt(echo, "Dogs bark. Cats purr.", value=value)  # doctest: +SKIP
    """

    name = "entailment"
    model: str = "facebook/bart-large-mnli"
    mutual: bool = False

    def compare(self, text: str, task: Task) -> float:
        forward = self._entails(text, task.answer.text)
        return forward * self._entails(task.answer.text, text) if self.mutual else forward

    @cached_property
    def _entails(self) -> Callable[[str, str], float]:
        judge = require("apportion.prompts.local").LocalModel(self.model, chat_template=False)
        labels = judge.model.config.id2label
        found = [index for index, label in labels.items() if label.lower() == "entailment"]
        if not found or "classify" not in judge._backend.abilities:
            raise ModelError(f'{self.model!r} has no class "entailment". Name a model of NLI.')

        @lru_cache(4096)
        def entails(premise: str, claim: str) -> float:
            pair = Conversation.of([("user", premise), ("user", claim)])
            try:
                return judge._backend.probability(pair, found[0])
            except InputError as error:
                raise InputError(f"{self.model} cannot compare two answers. {error}") from error

        return entails


@dataclass(frozen=True)
class Judge(TextComparison):
    """A user's `function(text, response)`, which returns a number. Equal texts are judged once."""

    name = "judge"
    function: Callable[[str, str], Any]

    def compare(self, text: str, task: Task) -> Any:
        return self._verdict(text, task.answer.text)

    def parameters(self) -> dict[str, Any]:
        return {"function": getattr(self.function, "__name__", type(self.function).__name__)}

    @cached_property
    def _verdict(self) -> Callable[[str, str], Any]:
        return lru_cache(None)(self.function)


@lru_cache(64)  # one for each sentence of a cited answer
def _inverse_frequencies(texts: tuple[str, ...]) -> Callable[[str], float]:
    """Smoothed, so that a term in no document has a weight too."""
    split = segments.Sentences()
    documents = [set(segments.terms(text[a:b])) for text in texts for a, b in split(text)]
    counts = Counter(term for document in documents for term in document)
    return lambda term: 1 + log((1 + len(documents)) / (1 + counts[term]))
