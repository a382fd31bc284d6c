"""An answer with the sources of each of its sentences."""

from bisect import bisect_right
from concurrent.futures import Executor
from dataclasses import fields, replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt

from apportion.core.printing import printable
from apportion.errors import InputError, argument
from apportion.estimators.schema import DamageError, validated
from apportion.formatting import format_number
from apportion.game import Flags, Floats, Ints, Label
from apportion.prompts.conversation import Span
from apportion.prompts.game import PromptSetting
from apportion.prompts.models import Model
from apportion.prompts.result import PromptExplanation
from apportion.prompts.values import Value, ValueChoice, as_value
from apportion.prompts.values.sentences import PerSentence

if TYPE_CHECKING:
    import pandas as pd

# A sentence is flagged below this support.
LEAST_SUPPORT = 0.2
# Any long context adds a little to any sentence, so a player counts only from this share of the
# sentence's surprise or from one nat, and only if it is this many standard errors above 0.
LEAST_PART, LEAST_ERRORS = 0.05, 2
# A piece of a source is cited from this share of the strongest one's value.
LEAST_SHARE = 0.25
MOST_SHOWN = 5


class SourcePlace(NamedTuple):
    name: Label
    message: NonNegativeInt
    start: NonNegativeInt
    end: NonNegativeInt
    indent: NonNegativeInt  # the white space that the source, as it was given, has before `start`


class _StoredSources(BaseModel):
    sources: list[SourcePlace] = Field(min_length=1)
    supported: list[str] = []  # the sentences that were, in the result that this one refines


class CitedAnswer(PromptExplanation):
    """The result of `cite`: a `PromptExplanation` with an output for each sentence of the answer.

    Attributes
    ----------
    outputs : tuple of str
        The sentences of the answer.
    values, stderr : numpy.ndarray
        (players, sentences), or (players,) for an answer of one sentence.
    support : numpy.ndarray
        (sentences,). The share of a sentence's surprise, in nats and at least 1, that the players
        which stand out remove. Under a value of generated text, the similarity that they add.
    unsupported : tuple of str
        The sentences whose support is below 0.2, and after `refine` was so before. The model made
        them up, knew them already, or took them from the question.

    Examples
    --------
    >>> import apportion as ap
    >>> def reader(prompts):
    ...     return ["Hello. " + "Bo has a dog." * ("dog" in p) for p in prompts]
    >>> ap.cite(reader, ["Ann has a cat.", "Bo has a dog."], "What has Bo?").unsupported
    ('Hello.',)
    """

    @cached_property
    def support(self) -> Floats:
        """How far particular sources account for each sentence, up to 1."""
        gain = np.minimum(self.singles.sum(0, where=self._stands_out), self._gain)
        return gain / self._surprise

    @property
    def unsupported(self) -> tuple[str, ...]:
        """The sentences that no source supports."""
        return tuple(str(self.outputs[k]) for k in np.flatnonzero(~self.is_supported))

    def citations(self, top: int | None = None) -> "pd.DataFrame":
        """The sources of each sentence of the answer, strongest first.

        Parameters
        ----------
        top : int, optional
            How many lines each sentence of the answer gets. By default one for every player.

        Returns
        -------
        pandas.DataFrame
            The "answer" sentence, the "source"'s name, its "text", and their "value" and "stderr".
            "supported" is False for a sentence in `unsupported`. "cited" is True where the value
            counts towards a supported sentence, and is at least a quarter of its largest.
            "sentence" counts the answer's sentences, and "start" and "end" place the text in its
            source.

        Examples
        --------
        >>> import apportion as ap
        >>> def reader(prompts):
        ...     return ["Bo has a dog." if "dog" in p else "No idea." for p in prompts]
        >>> result = ap.cite(reader, ["Ann has a cat.", "Bo has a dog."], "What has Bo?")
        >>> result.citations().query("cited")["source"].tolist()
        [1]
        """
        import pandas as pd

        if not (top is None or (isinstance(top, Integral) and top > 0)):
            raise InputError(f"{argument('top')} must be a positive integer, not {top!r}.")
        ranked = self.ranking[:top]
        player, sentence = ranked.T.ravel(), np.arange(ranked.shape[1]).repeat(len(ranked))
        places = [self.source_places[number] for number in self.source_numbers]
        shifts = [[place.start - place.indent] for place in places]
        start, end = (np.array([span[1:3] for span in self.spans]) - shifts)[player].T
        frame = pd.DataFrame(
            {
                "answer": [self.outputs[k] for k in sentence],
                "source": [places[i].name for i in player],
                "text": [self.texts[i] for i in player],
                "value": self.singles[player, sentence],
                "stderr": self.errors[player, sentence],
                "cited": self.is_cited[player, sentence],
                "supported": self.is_supported[sentence],
                "sentence": sentence,
                "start": start,
                "end": end,
            }
        )
        frame.attrs["question"] = self.manifest.statement()
        return frame

    def to_frame(self, *, complete: bool = False) -> "pd.DataFrame":
        frame = super().to_frame(complete=complete)
        player = frame["player"].map({name: i for i, name in enumerate(self.players)})
        sentence = np.arange(len(frame)) % len(self.outputs)
        return frame.assign(
            source=[self.source_places[number].name for number in self.source_numbers[player]],
            cited=self.is_cited[player, sentence],
            supported=self.is_supported[sentence],
        )

    @property
    def source_places(self) -> list[SourcePlace]:
        return self._stored.sources

    @cached_property
    def source_numbers(self) -> Ints:
        """The position in `source_places` of each player's source."""
        starts = sorted((p.message, p.start, k) for k, p in enumerate(self.source_places))
        found = (bisect_right(starts, span[:2], key=lambda s: s[:2]) - 1 for span in self.spans)
        return np.array([starts[place][2] for place in found])

    @cached_property
    def singles(self) -> Floats:
        """(players, sentences), as in `by_player`."""
        return self.by_player(self.as_cube(self.values))[0]

    @cached_property
    def errors(self) -> Floats:
        """The standard errors of `singles`."""
        return self.by_player(self.as_cube(self.stderr))[0]

    @cached_property
    def ranking(self) -> Ints:
        """(players, sentences): each sentence's players, strongest first."""
        return np.argsort(-self.singles, axis=0, kind="stable")

    @cached_property
    def is_supported(self) -> Flags:
        """(sentences,). A refined game cannot see the sources that it keeps present."""
        earlier = [any(str(s) in text for text in self._stored.supported) for s in self.outputs]
        return (self.support >= LEAST_SUPPORT) | np.array(earlier)

    @cached_property
    def is_cited(self) -> Flags:
        """(players, sentences)"""
        strong = self.singles >= LEAST_SHARE * self.singles.max(0)
        return strong & self._stands_out & (self.support >= LEAST_SUPPORT)

    def cited_by(self, sentence: int) -> list[int]:
        return [int(i) for i in self.ranking[:, sentence] if self.is_cited[i, sentence]]

    def __repr__(self) -> str:
        lines, stderr = [self.statement()], self.errors
        for k, sentence in enumerate(self.outputs):
            lines += ["", str(sentence)]
            cited = self.cited_by(k)
            for i in cited[:MOST_SHOWN]:
                value, name = self.singles[i, k], self.source_places[self.source_numbers[i]].name
                error = "" if self.exact else f" (stderr {format_number(stderr[i, k], 2)})"
                text = " ".join(self.texts[i].split())
                lines.append(f"  {format_number(value, 3)}{error}  [{name}] {text}")
            lines += [f"  ... and {len(cited) - MOST_SHOWN} more"] * (len(cited) > MOST_SHOWN)
            lines += [f"  {self.why_uncited(k)}"] * (not cited)
        notes = [*self.manifest.notes, *(f"Not read by the model: {p}" for p in self.unread[:3])]
        return "\n".join(map(printable, [*lines, *[""] * bool(notes), *notes]))

    def why_uncited(self, sentence: int) -> str:
        if self.is_supported[sentence]:
            return "Supported by a source that was not refined."
        unshared = (self._gain - self.singles.sum(0)) / self._surprise
        if unshared[sentence] >= LEAST_SUPPORT:
            return "UNSUPPORTED by any one source. Shapley values find those that repeat a fact."
        most = (self.singles + LEAST_ERRORS * self.errors).max(0)
        if (np.minimum(most, self._gain) / self._surprise)[sentence] >= LEAST_SUPPORT:
            return "UNSUPPORTED so far: a larger budget may find this sentence's source."
        return "UNSUPPORTED: no source makes this sentence much likelier."

    @cached_property
    def _stored(self) -> _StoredSources:
        return validated(_StoredSources, self.manifest.details, "its question")

    @property
    def _gain(self) -> Floats:
        return np.atleast_1d(self.prediction - self.base_value)

    @property
    def _surprise(self) -> Floats:
        """Without any source, in nats. It is 1 for a similarity."""
        return np.maximum(-np.atleast_1d(self.base_value), 1)

    @property
    def _stands_out(self) -> Flags:
        least = np.minimum(LEAST_PART * self._surprise, 1)
        return self.singles >= np.maximum(least, LEAST_ERRORS * self.errors)

    def _check_stored(self) -> None:
        super()._check_stored()
        places, spans = self.source_places, self.spans
        for span, number in zip(spans, self.source_numbers, strict=True):
            place = places[number]
            if not (isinstance(span, Span) and place[1:3] <= span[:2] and span.end <= place.end):
                raise DamageError("a player lies in no source")

    def _rescored(self, value: Value) -> Any:
        if isinstance(value, PerSentence):
            return super()._rescored(value)
        if value.parameters().get("per_token"):
            whole = {field.name: getattr(self, field.name) for field in fields(self)}
            return PromptExplanation(**whole)._rescored(value)
        return super()._rescored(self._per_sentence(value))

    def _setting(
        self, model: Model, value: ValueChoice | None, executor: Executor | None = None
    ) -> PromptSetting:
        value = None if value is None else self._per_sentence(as_value(value))
        setting = super()._setting(model, value, executor)
        supported = [text for text in self.outputs if text not in self.unsupported]
        details = {"sources": self.manifest.details["sources"], "supported": supported}
        return replace(setting, details=details)

    def _per_sentence(self, value: Value) -> PerSentence:
        return PerSentence(value, self.manifest.scale_parameters.get("language", "en"))
