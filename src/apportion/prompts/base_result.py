"""What the result of a prompt shows: its players' places, its response and its records."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from apportion.core.explanation import Explanation
from apportion.core.to_shap import to_shap
from apportion.estimators.entries import stored_evaluations
from apportion.estimators.journal import Journal
from apportion.prompts.backend import Answer
from apportion.prompts.conversation import Conversation, Patch, Place, Span, stored_place
from apportion.prompts.elements import text_of
from apportion.prompts.game import (
    stored_answer,
)
from apportion.prompts.media import report, subject
from apportion.prompts.stored import check_stored_prompt
from apportion.prompts.values.scored import LogProb

if TYPE_CHECKING:
    import pandas as pd


class BasePromptExplanation(Explanation):
    """Reads the manifest, the subject and the evidence, and plays no game."""

    @cached_property
    def conversation(self) -> Conversation:
        """The prompt: its `messages`, their `texts`, and its images and sounds as `media`.

        Examples
        --------
        >>> import apportion as ap
        >>> ap.explain_prompt(list, "Hi. Bye.").conversation.texts
        ('Hi. Bye.',)
        """
        return subject.conversation_of(self.manifest.details["prompt"], self.subject)

    @cached_property
    def spans(self) -> tuple[Place, ...]:
        """The (message, start, end) of each player, in characters.

        A piece of an image or a sound has no length, and also gives its `medium` and `piece`. A
        turn, tool, call or field gives its `kind`, and a player of several parts its `parts`.

        Examples
        --------
        >>> import apportion as ap
        >>> ap.explain_prompt(list, "Hi. Bye.").spans[1]
        Span(message=0, start=4, end=8)
        """
        return tuple(map(stored_place, self.manifest.details["spans"]))

    @cached_property
    def texts(self) -> tuple[str, ...]:
        """The text of each player, whatever its name. It is empty for an image or a sound.

        Examples
        --------
        >>> import apportion as ap
        >>> ap.explain_prompt(list, "Hi. Bye.", players={"farewell": "Bye."}).texts
        ('Bye.',)
        """
        return tuple(text_of(self.conversation, place) for place in self.spans)

    @cached_property
    def given_names(self) -> tuple[str, ...]:
        """Each player's name if that does not show its text, and else ""."""
        pairs = zip(map(str, self.players), self.texts, strict=True)
        return tuple("" if text.strip() in name else name for name, text in pairs)

    @cached_property
    def response_parts(self) -> tuple[str, str, str]:
        """The response before, in and after the span that is explained, if there is one."""
        options, text = self.manifest.scale_parameters, self.response
        if not (chosen := {name: options[name] for name in options.keys() & {"span", "argument"}}):
            return text, "", ""
        start, end = LogProb(**chosen).bounds(text)
        return text[:start], text[start:end], text[end:]

    @property
    def modalities(self) -> tuple[str, ...]:
        """Whether each player is "text", "image" or "audio".

        Examples
        --------
        >>> import apportion as ap
        >>> ap.explain_prompt(list, "Hi. Bye.").modalities
        ('text', 'text')
        """
        media = self.conversation.media
        return tuple(media[s.medium].kind if isinstance(s, Patch) else "text" for s in self.spans)

    @cached_property
    def layouts(self) -> dict[int, np.ndarray]:
        """By the number of a medium: the position of the player of each pixel or sample.

        An array is (height, width) or (samples,), with -1 for what is always present.

        Examples
        --------
        >>> import apportion as ap
        >>> from apportion.prompts import Grid
        >>> import numpy as np
        >>> def brightness(images):
        ...     return [image.mean() for image in images]
        >>> result = ap.explain_prompt(brightness, np.ones((1, 4, 3)), players=Grid(1, 2))
        >>> result.layouts[0].tolist()
        [[0, 0, 1, 1]]
        """
        starts = {s.medium: i - s.piece for i, s in enumerate(self.spans) if isinstance(s, Patch)}
        return {
            number: np.where(occlusion.layout < 0, -1, occlusion.layout + np.int32(starts[number]))
            for number, occlusion in subject.occlusions_of(self.subject).items()
        }

    def shares(self) -> "pd.DataFrame":
        """How the values divide among text, images and audio.

        Returns
        -------
        pandas.DataFrame
            For each modality and output: the number of "players", their summed "value", a
            "stderr_bound" for that sum, and their "share" of all absolute values.

        Examples
        --------
        >>> import apportion as ap
        >>> def alarm(prompts):
        ...     return [("refund" in p) + 2 * ("now" in p) for p in prompts]
        >>> result = ap.explain_prompt(alarm, "refund it now", players="words")
        >>> result.shares()["value"].round(2).to_dict()
        {'text': 3.0}
        """
        return report.shares(self)

    @property
    def response(self) -> str:
        """The text or class label that is explained; empty for a function of numbers.

        Examples
        --------
        >>> import apportion as ap
        >>> ap.explain_prompt(lambda prompts: [p.upper() for p in prompts], "Hi.").response
        'HI.'
        """
        return self._answer.text

    @property
    def records(self) -> list[dict[str, Any]]:
        """A dict for each evaluation, with its "coalition" and its "payoff".

        The other keys hold what the model gave, such as "logprobs", "text" or "output".

        Examples
        --------
        >>> import apportion as ap
        >>> def alarm(prompts):
        ...     return [("refund" in p) + 2 * ("now" in p) for p in prompts]
        >>> result = ap.explain_prompt(alarm, "refund it now", players="words")
        >>> result.records[0]
        {'coalition': [False, False, False], 'payoff': 0.0, 'output': [0.0]}
        """
        seen = stored_evaluations(self._journal(), len(self.players))
        rows = zip(seen.coalitions.tolist(), seen.payoffs.tolist(), seen.records, strict=True)
        return [
            {"coalition": coalition, "payoff": payoff if payoff[1:] else payoff[0], **record}
            for coalition, payoff, record in rows
        ]

    def to_frame(self, *, complete: bool = False) -> "pd.DataFrame":
        """The values as a table, with the place of each player.

        Parameters
        ----------
        complete : bool, default False
            Also give each line's base value and prediction.

        Returns
        -------
        pandas.DataFrame
            One line per term and output, with the "message", "start", "end", "role" and "text" of
            its first player. Media add "modality", "medium", and a box in pixels or times in
            seconds.

        Examples
        --------
        >>> import apportion as ap
        >>> def alarm(prompts):
        ...     return [("refund" in p) + 2 * ("now" in p) for p in prompts]
        >>> result = ap.explain_prompt(alarm, "refund it now", players="words")
        >>> result.to_frame()["start"].tolist()
        [0, 7, 10]
        """
        frame, messages = super().to_frame(complete=complete), self.conversation.messages
        places = dict(zip(self.players, self.spans, strict=True))
        frame[list(Span._fields)] = np.array([places[player][:3] for player in frame["player"]])
        frame["role"] = [messages[n]["role"] if n >= 0 else "tools" for n in frame["message"]]
        frame["text"] = frame["player"].map(dict(zip(self.players, self.texts, strict=True)))
        if self.layouts:
            return frame.join(report.extents(self), on="player")
        return frame

    def to_shap(self, *, relabel: bool = False) -> Any:
        # shap.plots.text writes the `data` end to end, so a space follows where others do not.
        starts = {span[:2] for span in self.spans if span.start < span.end}
        data = [
            f"{text or player}{' ' * ((span.message, span.end) not in starts)}"
            for text, player, span in zip(self.texts, self.players, self.spans, strict=True)
        ]
        return to_shap(self, relabel, data=np.array(data, dtype=object))

    def __repr__(self) -> str:
        question, table = super().__repr__().split("\n", 1)
        before, marked, after = self.response_parts
        if marked:
            before = before if len(before) <= 30 else "..." + before[-27:]
            before += f"[[{marked if len(marked) <= 40 else marked[:37] + '...'}]]{after}"
        shown = before if len(before) <= 80 else before[:77] + "..."
        lines = [question, *[f"response: {shown!r}"] * bool(shown), table]
        return "\n".join(lines + report.share_lines(self))

    @cached_property
    def _answer(self) -> Answer:
        return stored_answer(self._journal()) or Answer()

    def _check_stored(self) -> None:
        check_stored_prompt(self.manifest, self.subject, self._journal())

    def _journal(self) -> Journal:
        """A copy, so that a follow-up never changes this result's evidence."""
        return Journal(self.evidence.entries())
