"""The explanation of a prompt, and the follow-up questions that it can answer."""

from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Self

import numpy as np

from apportion.core.evidence import StoredEvaluations
from apportion.core.explanation import Explanation
from apportion.core.manifest import Manifest
from apportion.core.method import Budget, Location, Method, as_estimand
from apportion.errors import BudgetError, InputError, argument
from apportion.estimands import Estimand
from apportion.estimators.entries import GUIDES, as_entry, stored_evaluations
from apportion.estimators.estimator import Estimator, RowPayoffs
from apportion.estimators.journal import Journal
from apportion.estimators.resuming import check_same_game
from apportion.estimators.store import Store
from apportion.game import Flags, Floats
from apportion.parallel.progress import ProgressOption, showing
from apportion.parallel.threads import run_capped
from apportion.prompts.additive import Additive
from apportion.prompts.backend import Task
from apportion.prompts.base_result import BasePromptExplanation
from apportion.prompts.conversation import Span, parts_of
from apportion.prompts.faithfulness import Faithfulness, measure
from apportion.prompts.game import (
    DEFAULT_NEW_TOKENS,
    PromptGame,
    PromptSetting,
    answer_entry,
    describe_value,
    output_labels,
    payoffs_of,
)
from apportion.prompts.guide import guide_line
from apportion.prompts.media import subject
from apportion.prompts.mixed import MixedAbsence, stored_absence
from apportion.prompts.models import Model, as_backend
from apportion.prompts.players import Players, Splitter, split_into_players
from apportion.prompts.run import run_game
from apportion.prompts.values import BY_NAME, Value, ValueChoice, as_value, check_supported
from apportion.prompts.values.calls import SameCall


class PromptExplanation(BasePromptExplanation):
    """The result of `explain_prompt`: an `Explanation` whose players are parts of a prompt.

    It keeps what the model gave for each coalition, so most follow-up questions need no model.

    Attributes
    ----------
    players : tuple of str
        The text of each player, numbered if it repeats, or the name of a region or stretch.
    values, stderr : numpy.ndarray
        (players,), or (players, outputs). `manifest.scale` names their unit.
    base_value, prediction : float or numpy.ndarray
        The payoff with every player absent, and that of the full prompt.
    response : str
        The text or class label that is explained.
    spans : tuple
        The place of each player.
    records : list of dict
        Every evaluation.

    Examples
    --------
    >>> import apportion as ap
    >>> def alarm(prompts):
    ...     return [("refund" in p) + 2 * ("now" in p) for p in prompts]
    >>> result = ap.explain_prompt(alarm, "refund it now", players="words")
    >>> result.values.round(2), float(result.prediction)
    (array([1., 0., 2.]), 3.0)
    """

    def reanalyze(
        self,
        *,
        estimand: str | Estimand | None = None,
        estimator: str | Estimator | None = None,
        value: ValueChoice | None = None,
    ) -> Self:
        """Another estimand, estimator or value function, with no call to the model.

        Parameters
        ----------
        estimand : str or Estimand, optional
            As in `explain_prompt`. By default this result's.
        estimator : str or Estimator, optional
            As in `explain_prompt`. By default the one that suits the stored coalitions.
        value : str, object or callable, optional
            Any value that the `records` determine: another one over generated text, a `LogProb`
            with other options, or another score of a classifier.

        Returns
        -------
        PromptExplanation
            A new result from the same evaluations.

        Examples
        --------
        >>> import apportion as ap
        >>> result = ap.explain_prompt(list, "Hi. Bye.")  # a model that repeats its prompt
        >>> result.reanalyze(value=lambda text, response: len(text)).values
        array([3.5, 4.5])
        """
        if self.manifest.estimator == Additive.name and estimator in (None, "auto", Additive.name):
            estimator = Additive()
        source = self if value is None else self._rescored(as_value(value))
        return Explanation.reanalyze(source, estimand=estimand, estimator=estimator)

    def for_span(self, span: str | tuple[int, int]) -> Self:
        """The explanation of a piece of the response, under "logprob" or "divergence".

        Parameters
        ----------
        span : str or (int, int)
            A text that occurs once in the response, or its (start, end) in characters.

        Returns
        -------
        PromptExplanation
            Of the tokens that overlap the piece, which it marks in the response. The model is not
            called.

        Examples
        --------
        >>> import apportion as ap
        >>> model = ap.LocalModel("distilbert/distilgpt2")
        >>> result = ap.explain_prompt(model, "Rome is in", response=" central Italy")
        >>> bool(result.for_span("Italy").prediction > result.prediction)
        True
        """
        return self._for_tokens(span=span, argument=None)

    def for_argument(self, name: str) -> Self:
        """The explanation of one argument, where the response is a tool call.

        Parameters
        ----------
        name : str
            An argument that one call of the response has.

        Returns
        -------
        PromptExplanation
            Of the tokens of the argument's value. Under a value of generated text, of whether the
            call is made with that value. The model is not called.

        Examples
        --------
        >>> import apportion as ap
        >>> def agent(prompts):
        ...     return [{"name": "mail", "arguments": {"to": "Bo" * ("Bo" in p)}} for p in prompts]
        >>> ap.explain_prompt(agent, "Hello. Write to Bo.").for_argument("to").values
        array([0., 1.])
        """
        if "text" in self.records[0]:
            return self.reanalyze(value=SameCall(name))
        return self._for_tokens(span=None, argument=name)

    def by_token(self) -> Self:
        """The explanation of each token of the response, under "logprob" or "divergence".

        Returns
        -------
        PromptExplanation
            Its `values` are (players, tokens). The model is not called.

        Examples
        --------
        >>> import apportion as ap
        >>> model = ap.LocalModel("distilbert/distilgpt2")
        >>> result = ap.explain_prompt(model, "Rome is in", response=" central Italy")
        >>> result.by_token().outputs
        (' central', ' Italy')
        """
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
        progress: ProgressOption = "auto",
    ) -> Self:
        """Split the most important text players, and explain the same response again.

        This is another game, in which all other text is always present.

        Parameters
        ----------
        model : str, path, LocalModel, ServedModel or callable
            The model that this result explains.
        top : int, default 3
            How many players to split, by absolute value; at least 1.
        players : str or callable, default "sentences"
            The finer unit: "tokens", "words", "sentences", "paragraphs", or a function that gives
            the (start, end) pairs of a text.
        value : str, object or callable, optional
            As in `explain_prompt`. By default this result's; needed if that is your own function.
        estimand, estimator, budget, tolerance, seed, archive, executor, threads, progress
            As in `explain_prompt`, with the same defaults.

        Returns
        -------
        PromptExplanation
            Of the finer players. Its values need not add up to the coarse ones.

        Examples
        --------
        >>> import apportion as ap
        >>> def alarm(prompts):
        ...     return [("refund" in p) + 2 * ("now" in p) for p in prompts]
        >>> coarse = ap.explain_prompt(alarm, "Hello there. I want it now.")
        >>> coarse.refine(alarm, top=1, players="words").players
        ('I', 'want', 'it', 'now.')
        """
        method = Method(
            as_estimand(estimand), estimator, budget, tolerance, seed, archive, executor, threads
        )
        if not isinstance(top, int) or top < 1:
            raise InputError(f"top must be a positive integer, not {top!r}.")
        texts = {
            player: spans
            for player, place in enumerate(self.spans)
            if (spans := [Span(*part[:3]) for part in parts_of(place) if part.start < part.end])
        }
        if not texts:
            raise InputError("Only text is refined. For a finer game, pass Masks or Stretches.")
        setting = self._setting(model, value, executor)
        if isinstance(setting.absence, MixedAbsence):
            setting = replace(setting, absence=setting.absence.text)
        sizes = np.abs(self.as_cube(self.values)[0]).sum(1)
        best = sorted(texts, key=lambda player: -sizes[player])[:top]
        regions = sorted(span for player in best for span in texts[player])
        finer = split_into_players(self.conversation, players, regions, setting.backend)
        note = (
            f"Refined: the {finer.unit} of the top {len(best)} of {len(texts)} "
            f"{setting.players.unit}, with all other text always present. These are values of that "
            "smaller game, and need not add up to the coarse values."
        )
        response, setting = self.response or None, replace(setting, players=finer)
        with setting.backend.exclusive(), showing(progress):
            return run_capped(
                threads, run_game, type(self), setting, method, response, self._answer, (note,)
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
        """Deletion and insertion curves of this ranking, against those of random ones.

        They take at most 2 * steps * (orders + 1) coalitions.

        Parameters
        ----------
        model : str, path, LocalModel, ServedModel or callable, optional
            The model that this result explains. Not needed if every coalition was evaluated.
        value : callable, optional
            This result's value function again, if that is your own.
        steps : int, default 10
            The steps of each curve; at least 2.
        orders : int, default 8
            The number of random rankings; at least 2.
        seed : int, default 0
            Of the random rankings.

        Returns
        -------
        Faithfulness
            Its `deletion` and `insertion` each have the payoffs `ranked` (points,) and `random`
            (orders, points), and their mean gap `gain` with a `stderr`. Higher gains are better.

        Examples
        --------
        >>> import apportion as ap
        >>> def alarm(prompts):
        ...     return [("refund" in p) + 2 * ("now" in p) for p in prompts]
        >>> result = ap.explain_prompt(alarm, "refund it now", players="words")
        >>> result.faithfulness().deletion.ranked
        array([3., 1., 0., 0.])
        """
        if self.values.shape != (len(self.players),):
            raise InputError(
                f"Faithfulness needs one value per player, not the shape {self.values.shape}."
                " Reanalyze with a single output and an estimand without interactions."
            )
        if value is not None and model is None:
            raise InputError("value is used only with a model. Pass the model too, or drop value.")

        def evaluate(coalitions: Flags) -> Floats:
            journal = self._journal()
            if model is not None:
                setting = self._setting(model, value)
                with setting.backend.exclusive():
                    store = Store(PromptGame(setting, self._answer, journal), journal)
                    check_same_game(store)
                    return RowPayoffs(store, 0)(coalitions)[:, 0]
            seen = stored_evaluations(journal, len(self.players))
            if (found := seen.find(coalitions)).min() < 0:
                raise BudgetError("The curves need coalitions not yet evaluated. Pass the model.")
            return seen.payoffs[found, 0]

        return measure(
            self.values, (self.base_value, self.prediction), evaluate, steps, orders, seed
        )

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
        for entry in self._journal().at(GUIDES):
            line = guide_line(value, seen.records[:2], entry.header, task, seen.n)
            journal.add(entry._replace(arrays=entry.arrays | {"payoffs": line[None]}))
        outputs = {"outputs": output_labels(value, answer, payoffs.shape[1])}
        manifest = Manifest.model_validate(dict(self.manifest) | describe_value(value) | outputs)
        evidence = StoredEvaluations(journal)
        # `reanalyze` takes the number of outputs from the prediction.
        return replace(self, manifest=manifest, evidence=evidence, prediction=payoffs[0])

    def _for_tokens(self, **options: Any) -> Self:
        name = self.manifest.scale
        if name not in ("logprob", "divergence"):
            raise InputError(
                f"The value {name!r} is not a sum over the response's tokens. Use "
                f'{argument("value", "logprob")} or "divergence".'
            )
        return self.reanalyze(value=as_value(name, **self.manifest.scale_parameters | options))

    def _setting(
        self, model: Model, value: ValueChoice | None, executor: Executor | None = None
    ) -> PromptSetting:
        """The setting of this result's game, once `model` is known to be the same."""
        manifest, details = self.manifest, self.manifest.details
        if value is None and manifest.scale not in BY_NAME:
            raise InputError(
                f"This result was scored by your own function: pass it as {argument('value')}."
            )
        if value is None:
            value = as_value(str(manifest.scale), **manifest.scale_parameters)
        backend, value = as_backend(model, self.conversation, executor), as_value(value)
        identity = backend.identity(self.conversation, value.request)
        same_weights = details.get("weights") == identity.details.get("weights")
        if identity.fingerprint != manifest.model_fingerprint or not same_weights:
            raise InputError(
                f"This result explains {manifest.model!r}, and {identity.name!r} differs from that "
                "in weights, precision or template. Pass the same model."
            )
        check_supported(value, backend)
        players = Players(details["unit"], self.spans, tuple(map(str, self.players)))
        absence = stored_absence(manifest, players, subject.occlusions_of(self.subject), backend)
        limit = details["max_new_tokens"] or DEFAULT_NEW_TOKENS
        return PromptSetting(backend, self.conversation, players, absence, value, limit)
