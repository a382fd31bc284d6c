"""Values of a fixed response or class, each from one pass of the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from apportion.errors import InputError, ModelError, argument, choose
from apportion.game import Floats, Label
from apportion.prompts.backend import Answer, Record, Request, Task, foil_field
from apportion.prompts.players import find_once
from apportion.prompts.tools import find_argument
from apportion.prompts.values.base import Value


@dataclass(frozen=True, kw_only=True)
class TokenWise(Value):
    """A sum over the response's tokens, or over those that overlap `span`.

    `span` is a piece of the response, or its (start, end) characters, and `argument` names the span
    of an argument of a tool call. `mean` divides by the number of tokens, and `per_token` makes
    each of them an output.
    """

    span: str | tuple[int, int] | None = None
    argument: str | None = None
    mean: bool = False
    per_token: bool = False

    def __post_init__(self) -> None:
        if self.span is not None and self.argument is not None:
            raise InputError("span and argument each choose a piece of the response. Drop one.")
        if self.mean and self.per_token:
            raise InputError("mean averages over tokens, and per_token keeps them apart. Drop one.")

    def payoffs(self, records: Sequence[Record], task: Task) -> Floats:
        # `take` keeps rows contiguous, so a sum rounds alike in any batch and never looks noisy.
        scores = _table(records, self.fields[0]).take(self._tokens(task.answer), 1)
        scores = _finite(scores, self.name)
        return scores if self.per_token else scores.mean(1) if self.mean else scores.sum(1)

    def outputs(self, answer: Answer) -> Sequence[Label]:
        tokens = self._tokens(answer)
        return [answer.text[slice(*answer.offsets[i])] for i in tokens] if self.per_token else ()

    def bounds(self, response: str) -> tuple[int, int]:
        """The characters of the response that count."""
        span, length = self.span, len(response)
        if self.argument is not None:
            return find_argument(response, self.argument)[1][1:]
        if span is None:
            return 0, length
        if isinstance(span, str):
            span = find_once(span, [response], "response")[1:]
        if np.shape(span) != (2,) or not 0 <= span[0] < span[1] <= length:
            raise InputError(
                f"span must be a piece of the response, or (start, end) with 0 <= start < end <= "
                f"{length}, not {span!r}."
            )
        return span[0], span[1]

    def _tokens(self, answer: Answer) -> list[int]:
        if self.span is None and self.argument is None:
            return list(range(len(answer.tokens)))
        start, end = self.bounds(answer.text)
        found = [i for i, (a, b) in enumerate(answer.offsets) if a < end and start < b]
        if not found:
            raise InputError(f"No token of the response overlaps {self.span!r}. Widen the span.")
        return found


class LogProb(TokenWise):
    """The `value` that is the log-probability of the response, in nats.

    Parameters
    ----------
    span : str or (int, int), optional
        Only the tokens that overlap this piece of the response, or these characters of it.
    argument : str, optional
        Only the tokens of this argument's value, where the response is a tool call.
    mean : bool, default False
        Divide by the number of tokens.
    per_token : bool, default False
        Make each token an output. Not with `mean`.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import LogProb
    >>> model = ap.LocalModel("distilbert/distilgpt2")
    >>> value = LogProb(per_token=True)
    >>> ap.explain_prompt(model, "Rome is in", response=" central Italy", value=value).outputs
    (' central', ' Italy')
    """

    name = "logprob"
    request = Request("score")
    fields = ("logprobs",)


@dataclass(frozen=True)
class Divergence(TokenWise):
    """The `value` that is minus the divergence from the full prompt's next-token distributions.

    It is summed along the response, in nats, and needs a local model.

    Parameters
    ----------
    kind : {"kl", "js"}, default "kl"
        Kullback-Leibler or Jensen-Shannon.
    span : str or (int, int), optional
        Only the tokens that overlap this piece of the response, or these characters of it.
    argument : str, optional
        Only the tokens of this argument's value, where the response is a tool call.
    mean : bool, default False
        Divide by the number of tokens.
    per_token : bool, default False
        Make each token an output. Not with `mean`.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import Divergence
    >>> model = ap.LocalModel("distilbert/distilgpt2")
    >>> result = ap.explain_prompt(model, "Rome is in", response=" Italy", value=Divergence("js"))
    >>> bool(result.base_value < -0.1 < result.prediction)
    True
    """

    name = "divergence"
    kind: str = "kl"

    def __post_init__(self) -> None:
        super().__post_init__()
        choose("divergence", self.kind, dict.fromkeys(("kl", "js")))

    @property
    def request(self) -> Request:
        return Request("score", divergence=self.kind)

    @property
    def fields(self) -> tuple[str, ...]:
        return (self.kind,)

    def payoffs(self, records: Sequence[Record], task: Task) -> Floats:
        return -super().payoffs(records, task)


@dataclass(frozen=True)
class Contrast(Value):
    """The `value` that asks why this response and not another.

    It is the log-probability of the response minus that of the foil.

    Parameters
    ----------
    foil : str
        The other text or class label, which cannot be empty.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import Contrast
    >>> model = ap.LocalModel("distilbert/distilgpt2")
    >>> why = Contrast(" cheese")
    >>> result = ap.explain_prompt(model, "Rome is in", response=" Italy", value=why)
    >>> bool(result.prediction > 0)
    True
    """

    name = "contrast"
    foil: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.foil, str) or not self.foil:
            raise InputError(
                f"A contrast needs a foil, not {self.foil!r}. Pass "
                "apportion.prompts.Contrast('another answer')."
            )

    @property
    def request(self) -> Request:
        return Request("score", foil=self.foil)

    @property
    def fields(self) -> tuple[str, ...]:
        return "logprobs", foil_field(self.foil)

    def payoffs(self, records: Sequence[Record], task: Task) -> Floats:
        response, foil = (_table(records, field).sum(1) for field in self.fields)
        return response - foil


@dataclass(frozen=True)
class ClassScore(Value):
    """The `value` that is a classifier's score of the response, or of every class.

    Parameters
    ----------
    scale : {"probability", "log-odds", "logit"}, default "probability"
        The log-odds are against all other classes, and the logit is the raw output.
    every_class : bool, default False
        Make each class an output.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import ClassScore
    >>> model = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    >>> ap.explain_prompt(model, "A dull plot.", value=ClassScore(every_class=True)).outputs
    ('NEGATIVE', 'POSITIVE')
    """

    scale: str = "probability"
    every_class: bool = False

    def __post_init__(self) -> None:
        choose("class score", self.scale, dict.fromkeys(("probability", "log-odds", "logit")))

    @property
    def name(self) -> str:
        return self.scale

    @property
    def request(self) -> Request:
        return Request("logits" if self.scale == "logit" else "classify")

    @property
    def fields(self) -> tuple[str, ...]:
        return ("output",) if self.scale == "logit" else ("log-odds",)

    @property
    def reads_response(self) -> bool:
        return not self.every_class

    def payoffs(self, records: Sequence[Record], task: Task) -> Floats:
        scores = _table(records, self.fields[0])
        if not task.answer.tokens:
            raise InputError(f"The value {self.name!r} is a classifier's, and this model is none.")
        scores = scores if self.every_class else scores[:, task.answer.tokens[0]]
        return expit(scores) if self.scale == "probability" else _finite(scores, self.name)

    def outputs(self, answer: Answer) -> Sequence[Label]:
        return answer.outputs if self.every_class else ()

    def parameters(self) -> dict[str, Any]:
        return {"every_class": True} if self.every_class else {}


class Output(Value):
    """The numbers that a function or a model's head returns, as they are."""

    name = "output"
    request = Request("output")
    reads_response = False
    fields = ("output",)

    def payoffs(self, records: Sequence[Record], task: Task) -> Floats:
        return _table(records, "output")

    def outputs(self, answer: Answer) -> Sequence[Label]:
        return answer.outputs if len(answer.outputs) > 1 else ()


class Similarity(Output):
    """What an embedding model's own measure, usually the cosine, gives the two texts of a pair."""

    name = "similarity"
    request = Request("similarity")


def _finite(scores: Floats, name: str) -> Floats:
    if np.isinf(scores).any():
        raise ModelError(
            f"With some players absent, the response has a probability of 0 or 1, so its {name} is "
            f"infinite. For a classifier, pass {argument('value', 'probability')}. For a piece of "
            "the prompt, you can also leave that piece outside the players."
        )
    return scores


def _table(records: Sequence[Record], field: str) -> Floats:
    return np.array([record[field] for record in records], dtype=np.float64)
