"""Value functions: the payoff of a coalition, from the record of what the model gave for it."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from apportion.errors import InputError, choose, listing
from apportion.prompts.backend import Backend
from apportion.prompts.values.base import Value
from apportion.prompts.values.calls import SameCall
from apportion.prompts.values.generated import (
    BertScore,
    Confidence,
    Embedding,
    Entailment,
    Judge,
    TfIdf,
)
from apportion.prompts.values.scored import (
    ClassScore,
    Contrast,
    Divergence,
    LogProb,
    Output,
    Similarity,
)
from apportion.prompts.values.sentences import PerSentence

ValueChoice: TypeAlias = str | Value | Callable[[str, str], Any]

BY_NAME: dict[str, Callable[..., Value]] = {
    "logprob": LogProb,
    "contrast": Contrast,
    "divergence": Divergence,
    **{scale: partial(ClassScore, scale) for scale in ("probability", "log-odds", "logit")},
    "output": Output,
    "similarity": Similarity,
    "tfidf": TfIdf,
    "embedding": Embedding,
    "bertscore": BertScore,
    "entailment": Entailment,
    "same-call": SameCall,
    "confidence": Confidence,
}


def as_value(
    value: ValueChoice, per_sentence: bool = False, language: str = "en", **parameters: Any
) -> Value:
    if per_sentence and not parameters.get("per_token"):
        return PerSentence(as_value(value, **parameters), language)
    if isinstance(value, Value):
        return value
    if isinstance(value, type):
        raise InputError(f"value must be an instance: write {value.__name__}(...).")
    return Judge(value) if callable(value) else choose("value", value, BY_NAME)(**parameters)


def check_supported(value: Value, backend: Backend) -> None:
    if (reason := backend.why_unsupported(value.request)) is not None:
        values = (make("foil") if make is Contrast else make() for make in BY_NAME.values())
        working = [other.name for other in values if backend.why_unsupported(other.request) is None]
        raise InputError(
            f"This model cannot give the value {value.name!r}{reason and ': ' + reason}. "
            f"Choose from {listing(working, 20)}."
        )
