"""The explanation of a prompt, and the follow-up questions that it can answer."""

from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from apportion.core.evidence import StoredEvaluations
from apportion.core.explanation import Explanation
from apportion.core.manifest import Manifest
from apportion.core.method import Budget, Location, Method, as_estimand
from apportion.errors import BudgetError, InputError
from apportion.estimands import Estimand
from apportion.estimators.entries import as_entry, stored_evaluations
from apportion.estimators.estimator import Estimator, row_payoffs
from apportion.estimators.journal import Journal
from apportion.estimators.resuming import check_same_game
from apportion.estimators.store import Store
from apportion.game import Flags, Floats
from apportion.parallel.threads import run_capped
from apportion.prompts.backend import Answer, Task
from apportion.prompts.conversation import Conversation, Patch, Place, Span
from apportion.prompts.faithfulness import Faithfulness, measure
from apportion.prompts.game import (
    DEFAULT_NEW_TOKENS,
    PromptGame,
    Rules,
    answer_entry,
    describe_value,
    output_labels,
    payoffs_of,
    stored_answer,
)
from apportion.prompts.media import report, subject
from apportion.prompts.mixed import Mixed, stored_absence
from apportion.prompts.models import Model, as_backend
from apportion.prompts.players import Players, Splitter, split_into_players
from apportion.prompts.run import play
from apportion.prompts.stored import check_stored_prompt
from apportion.prompts.values import BY_NAME, Value, ValueChoice, as_value, check_supported

if TYPE_CHECKING:
    import pandas as pd


class PromptExplanation(Explanation):
    """Each player is a span of text or a patch of a medium. `manifest.scale` names the value."""

    @cached_property
    def conversation(self) -> Conversation:
        return subject.conversation_of(self.manifest.details["prompt"], self.subject)

    @cached_property
    def spans(self) -> tuple[Place, ...]:
        """The (message, start, end) of each player. A medium's also says which piece it is."""
        places = self.manifest.details["spans"]
        return tuple(Span(*place) if len(place) == 3 else Patch(*place) for place in places)

    @property
    def modalities(self) -> tuple[str, ...]:
        """Whether each player is "text", "image" or "audio"."""
        media = self.conversation.media
        return tuple(media[s.medium].kind if isinstance(s, Patch) else "text" for s in self.spans)

    @cached_property
    def layouts(self) -> dict[int, np.ndarray]:
        """By the number of a medium: the position of the player of each pixel or sample, or -1."""
        starts = {s.medium: i - s.piece for i, s in enumerate(self.spans) if isinstance(s, Patch)}
        return {
            number: np.where(cover.layout < 0, -1, cover.layout + np.int32(starts[number]))
            for number, cover in subject.covers_of(self.subject).items()
        }

    def shares(self) -> "pd.DataFrame":
        """For each modality and output: its players' summed "value", and their "share" of the sum
        of all absolute values. "stderr_bound" holds for that value however the errors correlate.
        """
        return report.shares(self)

    @property
    def response(self) -> str:
        """The text or the class that is explained."""
        return self._answer.text

    @property
    def records(self) -> list[dict[str, Any]]:
        """Each evaluated "coalition" with its "payoff", and the model's scores or "text" for it."""
        seen = stored_evaluations(self._journal(), len(self.players))
        rows = zip(seen.coalitions.tolist(), seen.payoffs.tolist(), seen.records, strict=True)
        return [
            {"coalition": coalition, "payoff": payoff if payoff[1:] else payoff[0], **record}
            for coalition, payoff, record in rows
        ]

    def reanalyze(
        self,
        *,
        estimand: str | Estimand | None = None,
        estimator: str | Estimator | None = None,
        value: ValueChoice | None = None,
    ) -> Self:
        """Another estimand, estimator or value function, with no call to the model."""
        source = self if value is None else self._rescored(as_value(value))
        return Explanation.reanalyze(source, estimand=estimand, estimator=estimator)

    def for_span(self, span: str | tuple[int, int]) -> Self:
        """The explanation of a piece of the response, given as text or as (start, end)."""
        return self._for_tokens(span=span)

    def by_token(self) -> Self:
        """The explanation with one output for each token of the response."""
        return self._for_tokens(per_token=True, mean=False)

    def refine(
        self,
        model: Model,
        *,
        top: int = 3,
        players: str | Splitter = "sentences",
        value: ValueChoice | None = None,
        estimand: str | Estimand = "shapley",
        estimator: str | Estimator = "auto",
        budget: Budget = None,
        tolerance: float | None = None,
        seed: int = 0,
        archive: Location | None = None,
        executor: Executor | None = None,
        threads: int | None = None,
    ) -> Self:
        """Split the `top` text players by absolute value, and explain the same response again.

        This is another game, in which all else is always present. `value` defaults to this
        result's, and is needed where that is your own function.
        """
        method = Method(
            as_estimand(estimand), estimator, budget, tolerance, seed, archive, executor, threads
        )
        if not isinstance(top, int) or top < 1:
            raise InputError(f"top must be a positive integer, not {top!r}.")
        texts = [span for span in self.spans if isinstance(span, Span)]
        if not texts:
            raise InputError("Only text is refined. For a finer game, pass Masks or Stretches.")
        rules = self._rules(model, value, executor)
        if isinstance(rules.absence, Mixed):
            rules = replace(rules, absence=rules.absence.text)
        sizes = np.abs(self.as_cube(self.values)[0, : len(texts)]).sum(1)
        regions = sorted(texts[i] for i in np.argsort(-sizes, kind="stable")[:top])
        finer = split_into_players(self.conversation, players, regions, rules.backend)
        note = (
            f"Refined: the {finer.unit} of the top {len(regions)} of {len(texts)} "
            f"{rules.players.unit}, with all other text always present. These are values of that "
            "smaller game, and need not add up to the coarse values."
        )
        response, rules = self.response or None, replace(rules, players=finer)
        with rules.backend.turn():
            return run_capped(
                threads, play, type(self), rules, method, response, self._answer, (note,)
            )

    def faithfulness(
        self,
        model: Model | None = None,
        *,
        value: ValueChoice | None = None,
        steps: int = 10,
        orders: int = 8,
        seed: int = 0,
    ) -> Faithfulness:
        """Deletion and insertion curves of this ranking, against `orders` random ones.

        That takes at most 2 * steps * (orders + 1) coalitions, and no model where the result holds
        them all. `value` repeats the result's own function, if it has one.
        """
        if self.values.shape != (len(self.players),):
            raise InputError(
                f"Faithfulness needs one value per player, not the shape {self.values.shape}."
                " Reanalyze with a single output and an estimand without interactions."
            )
        if value is not None and model is None:
            raise InputError("value is used only with a model. Pass the model too, or drop value.")

        def pay(coalitions: Flags) -> Floats:
            journal = self._journal()
            if model is not None:
                rules = self._rules(model, value)
                with rules.backend.turn():
                    store = Store(PromptGame(rules, self._answer, journal), journal)
                    check_same_game(store)
                    return row_payoffs(store, 0)(coalitions)[:, 0]
            seen = stored_evaluations(journal, len(self.players))
            if (found := seen.find(coalitions)).min() < 0:
                raise BudgetError("The curves need coalitions not yet evaluated. Pass the model.")
            return seen.payoffs[found, 0]

        return measure(self.values, (self.base_value, self.prediction), pay, steps, orders, seed)

    def to_frame(self, *, complete: bool = False) -> "pd.DataFrame":
        """One line per term and output, with the place and the role of its first player."""
        frame, messages = super().to_frame(complete=complete), self.conversation.messages
        places = dict(zip(self.players, self.spans, strict=True))
        frame[list(Span._fields)] = np.array([places[player][:3] for player in frame["player"]])
        frame["role"] = [messages[number]["role"] for number in frame["message"]]
        if self.layouts:
            return frame.join(report.extents(self), on="player")
        return frame

    def __repr__(self) -> str:
        question, table = super().__repr__().split("\n", 1)
        shown = self.response if len(self.response) <= 80 else self.response[:77] + "..."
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

    def _rescored(self, value: Value) -> Self:
        """This result with other evidence. Its numbers are stale until it is reanalysed."""
        seen, answer = stored_evaluations(self._journal(), len(self.players)), self._answer
        if missing := [field for field in value.fields if field not in seen.records[0]]:
            raise BudgetError(
                f"The value {value.name!r} needs {missing[0]!r} for each coalition, and this run "
                f"kept {list(seen.records[0])}. Call explain_prompt with that value."
            )
        task = Task(self.conversation, answer, self.manifest.details["max_new_tokens"])
        payoffs = payoffs_of(value, seen.records, task)
        journal = Journal([answer_entry(answer), as_entry(seen.coalitions, payoffs, seen.records)])
        outputs = {"outputs": output_labels(value, answer, payoffs.shape[1])}
        manifest = Manifest.model_validate(dict(self.manifest) | describe_value(value) | outputs)
        return replace(self, manifest=manifest, evidence=StoredEvaluations(journal))

    def _for_tokens(self, **options: Any) -> Self:
        name = self.manifest.scale
        if name not in ("logprob", "divergence"):
            raise InputError(
                f"The value {name!r} is not a sum over the response's tokens. Use "
                'value="logprob" or "divergence".'
            )
        return self.reanalyze(value=as_value(name, **self.manifest.scale_parameters | options))

    def _rules(
        self, model: Model, value: ValueChoice | None, executor: Executor | None = None
    ) -> Rules:
        """The rules of this result's game, once `model` is known to be the same."""
        manifest, details = self.manifest, self.manifest.details
        if value is None and manifest.scale not in BY_NAME:
            raise InputError("This result was scored by your own function: pass it as value=.")
        if value is None:
            value = as_value(str(manifest.scale), **manifest.scale_parameters)
        backend, value = as_backend(model, self.conversation, executor), as_value(value)
        identity = backend.identity(self.conversation, value.request)
        same_weights = details.get("weights", identity.weights) == identity.weights
        if identity.fingerprint != manifest.model_fingerprint or not same_weights:
            raise InputError(
                f"This result explains {manifest.model!r}, and {identity.name!r} differs from that "
                "in weights, precision or template. Pass the same model."
            )
        check_supported(value, backend)
        players = Players(details["unit"], self.spans, tuple(map(str, self.players)))
        absence = stored_absence(manifest, players, subject.covers_of(self.subject), backend)
        limit = details["max_new_tokens"] or DEFAULT_NEW_TOKENS
        return Rules(backend, self.conversation, players, absence, value, limit)
