"""The front door for prompts."""

from collections.abc import Iterable
from concurrent.futures import Executor
from numbers import Integral

from apportion.core.method import Budget, Location, Method, as_estimand
from apportion.errors import InputError
from apportion.estimands import Estimand
from apportion.estimators.estimator import Estimator
from apportion.parallel.threads import run_capped
from apportion.prompts.backend import Backend
from apportion.prompts.conversation import Conversation, Prompt
from apportion.prompts.function import FunctionModel
from apportion.prompts.game import DEFAULT_NEW_TOKENS, Rules
from apportion.prompts.mixed import AbsenceChoice, find_absence
from apportion.prompts.models import Model, as_backend
from apportion.prompts.players import PlayerChoice, find_players
from apportion.prompts.result import PromptExplanation
from apportion.prompts.run import plan_prompt, play
from apportion.prompts.values import Value, ValueChoice, as_value, check_supported


def explain_prompt(
    model: Model,
    prompt: Prompt,
    *,
    response: str | None = None,
    players: PlayerChoice | None = None,
    roles: str | Iterable[str] | None = None,
    absence: AbsenceChoice | None = None,
    value: ValueChoice | None = None,
    max_new_tokens: int | None = None,
    estimand: str | Estimand = "shapley",
    estimator: str | Estimator = "auto",
    budget: Budget = None,
    tolerance: float | None = None,
    seed: int = 0,
    archive: Location | None = None,
    executor: Executor | None = None,
    threads: int | None = None,
) -> PromptExplanation:
    """Divide a model's response among the parts of its prompt.

    model: a Hugging Face name or folder, a `LocalModel`, or a function of a list of prompts.
    prompt: a string, or OpenAI-style messages of text, images and audio; or just an image, a sound
        as (samples, rate), or the Path of either.
    response: the text or class label to explain; by default the model's own, greedy one.
    players: "tokens", "words", "sentences", "paragraphs", "messages", or a list or dict of spans,
        each (message index, start, end) or a piece of the prompt. For images "grid",
        "superpixels" or "images", and for audio "windows", "spoken-words" or "sounds". Combine them
        as "words+grid" or {"text": "words", "image": Grid(3)}; other modalities stay present.
        By default the text's sentences, each image's grid and each sound's windows.
    roles: only messages of these roles hold players.
    absence: "delete" (the default), "placeholder", "mask", "filler" or "attention"; for images
        "blur" (default), "mean" or a `Baseline`; for audio "silence" (default), "noise" or "cut".
        They combine as players do.
    value: what a coalition is paid. By default "logprob"; for a function, its "output" if that is
        numbers and "tfidf" if it is text.
    max_new_tokens: the longest answer that the model may write; by default 64.

    With neither `budget` nor `tolerance`, up to 8 players are enumerated. More are sampled, with
    256 coalitions or 4 per player, whichever is more.
    """
    method = Method(
        as_estimand(estimand), estimator, budget, tolerance, seed, archive, executor, threads
    )
    conversation = Conversation.of(prompt)
    if response is not None and not (isinstance(response, str) and response):
        raise InputError(f"response must be a text or a class label, or None, not {response!r}.")
    chosen = None if value is None else as_value(value)
    backend = as_backend(model, conversation, executor)
    with backend.turn():
        found = find_players(conversation, players, roles, backend)
        plan_prompt(found.labels, method)  # refuses what cannot finish, before a function is tried
        chosen = chosen or as_value(backend.default_value)
        check_supported(chosen, backend)
        if response is not None and not chosen.reads_response:
            raise InputError(f"The value {chosen.name!r} reads no response. Drop one of the two.")
        limit = _new_token_limit(max_new_tokens, backend, chosen, response)
        hiding = find_absence(absence, conversation, found, backend)
        rules = Rules(backend, conversation, found, hiding, chosen, limit)
        return run_capped(threads, play, PromptExplanation, rules, method, response)


def _new_token_limit(
    limit: int | None, backend: Backend, value: Value, response: str | None
) -> int:
    """Zero where apportion asks for no generation."""
    writes = "generate" in backend.abilities and not isinstance(backend, FunctionModel)
    writes &= response is None or value.request.ability != "score"
    if limit is None:
        return DEFAULT_NEW_TOKENS * writes
    if not writes:
        raise InputError("max_new_tokens has no effect: this call generates no tokens. Drop it.")
    if not isinstance(limit, Integral) or limit < 1:
        raise InputError(f"max_new_tokens must be a positive integer, not {limit!r}.")
    return int(limit)
