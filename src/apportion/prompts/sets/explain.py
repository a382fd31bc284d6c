"""The front door for many prompts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from apportion.core.archive.sets import SetRecording
from apportion.core.method import Budget, Location, Method, as_estimand
from apportion.errors import BudgetError, InputError, ModelError
from apportion.estimands import Estimand
from apportion.estimators.estimator import Estimator
from apportion.parallel.progress import ProgressOption, check_progress, showing
from apportion.parallel.progress import progress as progress_bar
from apportion.parallel.threads import run_capped
from apportion.prompts.conversation import Conversation, Prompt
from apportion.prompts.explain import GivenResponse, PromptOptions, Response, as_response
from apportion.prompts.game import PromptSetting
from apportion.prompts.mixed import AbsenceChoice
from apportion.prompts.models import Model, as_backend, as_conversation
from apportion.prompts.players import PlayerChoice
from apportion.prompts.pooling import CallPool, unpooled
from apportion.prompts.result import PromptExplanation
from apportion.prompts.run import run_game
from apportion.prompts.sets.inputs import as_prompts, one_each
from apportion.prompts.sets.result import PromptSetExplanation
from apportion.prompts.values import ValueChoice, as_value


def explain_prompts(
    model: Model,
    prompts: Iterable[Prompt],
    *,
    tools: Iterable[Any] | None = None,
    response: Response | Iterable[Response] | None = None,
    players: PlayerChoice | Sequence[Mapping[str, Any]] | None = None,
    roles: str | Iterable[str] | None = None,
    absence: AbsenceChoice | None = None,
    value: ValueChoice | None = None,
    max_new_tokens: int | None = None,
    truncate: bool = False,
    estimand: str | Estimand = "shapley",
    estimator: str | Estimator = "auto",
    budget: Budget = None,
    tolerance: float | None = None,
    seed: int = 0,
    archive: Location | None = None,
    executor: Executor | None = None,
    threads: int | None = None,
    progress: ProgressOption = "auto",
) -> PromptSetExplanation:
    """Explain each prompt of a data set, and find which words or lines matter over all of it.

    Each prompt gets what `explain_prompt` would give it, but they share the model's batches.

    Parameters
    ----------
    model : str, path, pipeline, estimator, LocalModel, ServedModel or callable
        As in `explain_prompt`.
    prompts : list, Series or other iterable of prompts
        Up to 100,000, all texts, all pairs or all lists of messages. A pandas Series keeps its
        index.
    tools : list, optional
        The tools of every prompt, as in `explain_prompt`.
    response : str, int or dict, or one for each prompt, optional
        The text, class label or tool call to explain. By default the model's own for each prompt.
        A Series is matched to a Series of prompts by its index.
    players : str, list, dict or callable, or a list of one dict for each prompt, optional
        As in `explain_prompt`. A piece of text that is named must stand once in each prompt.
    roles, absence, value, max_new_tokens, truncate
        They set each prompt's game, as in `explain_prompt`.
    estimand, estimator, budget, tolerance, seed
        As in `explain_prompt`. A budget or a tolerance holds for each prompt.
    archive : path, optional
        One file that keeps every evaluation of every prompt. The same call resumes from it, and
        so does one with prompts added, dropped or reordered. `load` opens it.
    executor, threads, progress
        As in `explain_prompt`.

    Returns
    -------
    PromptSetExplanation
        A sequence of `PromptExplanation`, with `importance()` over the set.

    Raises
    ------
    InputError, ModelError, BudgetError
        As `explain_prompt` does, with the prompt's label. All prompts are checked before any runs.

    Examples
    --------
    >>> import apportion as ap
    >>> def alarm(prompts):
    ...     return [2 * ("refund" in p.lower()) + ("now" in p) for p in prompts]
    >>> results = ap.explain_prompts(alarm, ["Refund it now", "a refund!"], players="words")
    >>> results[1].values.round(2)
    array([0., 2.])
    >>> results.importance()[["player", "importance", "prompts"]].head(2).round(2).values.tolist()
    [['refund', 2.0, 2], ['now', 1.0, 1]]
    """
    check_progress(progress)
    method = Method(
        as_estimand(estimand), estimator, budget, tolerance, seed, archive, executor, threads
    )
    given, labels = as_prompts(prompts)
    responses = one_each("response", response, prompts, len(given))
    is_each = isinstance(players, list) and players and all(isinstance(p, Mapping) for p in players)
    choices = (
        one_each("players", players, prompts, len(given)) if is_each else [players] * len(given)
    )
    roles = roles if isinstance(roles, str | None) else list(roles)
    tools = list(tools) if isinstance(tools, Iterator) else tools
    chosen = None if value is None else as_value(value)
    options = PromptOptions(roles, absence, chosen, max_new_tokens, truncate)

    # Prompts that are equal in every way are one game.
    games: dict[tuple[str, ...], _PromptJob] = {}
    jobs = []
    for label, prompt, own_response, choice in zip(labels, given, responses, choices, strict=True):
        with _naming(label):
            conversation = as_conversation(model, prompt, tools)
            job = _PromptJob(label, conversation, as_response(own_response), choice)
        key = job.conversation.as_json, repr(job.response), repr(choice) if is_each else ""
        jobs.append(games.setdefault(key, job))
    distinct = list(games.values())
    _check_forms(distinct)
    backend = as_backend(model, jobs[0].conversation, executor)

    def run() -> PromptSetExplanation:
        results = {}
        with SetRecording() as recording, progress_bar(len(distinct), "prompts") as bar:

            def play(job: _PromptJob, setting: PromptSetting, text: str | None) -> None:
                # What a model keeps of an image or a sound serves that prompt alone.
                with _naming(job.label), unpooled() if job.conversation.media else nullcontext():
                    results[job] = run_game(
                        PromptExplanation, setting, method, text, record=recording.of_game
                    )
                bar.update()

            plays = []
            for job in distinct:
                with _naming(job.label):
                    own = backend.for_prompt(job.conversation)
                    game = options.setting(own, job.conversation, job.response, job.players, method)
                plays.append(partial(play, job, *game))
            CallPool().run(plays)
            result = PromptSetExplanation([results[job] for job in jobs], labels)
            recording.finish(list(result), result._header())
        return result

    with backend.exclusive(), showing(progress):
        return run_capped(threads, run)


@dataclass(frozen=True, eq=False)
class _PromptJob:
    label: Any
    conversation: Conversation
    response: GivenResponse
    players: Any


def _check_forms(jobs: Sequence[_PromptJob]) -> None:
    """A model may read each form in another way, as a pipeline does with its chat template."""
    first = jobs[0]
    for job in jobs:
        if job.conversation.form != first.conversation.form:
            raise InputError(
                f"Prompt {first.label!r} is {first.conversation.form}, and prompt {job.label!r} is "
                f"{job.conversation.form}. Give all the prompts in one form."
            )


@contextmanager
def _naming(label: Any) -> Iterator[None]:
    try:
        yield
    except (InputError, ModelError, BudgetError) as error:
        error.prefix(f"Prompt {label!r}: ")
        raise
