"""The front door for prompts."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from pydantic import BaseModel

from apportion.core.method import Budget, Location, Method, as_estimand
from apportion.errors import InputError, listing
from apportion.estimands import Estimand
from apportion.estimators.estimator import Estimator
from apportion.parallel.progress import ProgressOption, check_progress, showing
from apportion.parallel.threads import run_capped
from apportion.prompts.backend import Backend, Request
from apportion.prompts.conversation import Conversation, Prompt
from apportion.prompts.function import FunctionModel
from apportion.prompts.game import DEFAULT_NEW_TOKENS, PromptSetting
from apportion.prompts.mixed import AbsenceChoice, find_absence
from apportion.prompts.models import Model, as_backend, as_conversation
from apportion.prompts.players import PlayerChoice, Players, find_players
from apportion.prompts.result import PromptExplanation
from apportion.prompts.run import plan_prompt, run_game
from apportion.prompts.tools import read_reply, reply_text
from apportion.prompts.truncation import truncated
from apportion.prompts.values import Value, ValueChoice, as_value, check_supported
from apportion.prompts.values.calls import SameCall

Response: TypeAlias = str | int | Mapping[str, Any] | BaseModel | Sequence[Any]


def explain_prompt(
    model: Model,
    prompt: Prompt,
    *,
    tools: Iterable[Any] | None = None,
    response: Response | None = None,
    players: PlayerChoice | None = None,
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
) -> PromptExplanation:
    """Divide a model's response among the parts of its prompt.

    Parameters
    ----------
    model : str, path, pipeline, estimator, LocalModel, ServedModel or callable
        A Hugging Face name, folder or `pipeline`; a `SentenceTransformer` or `CrossEncoder`; a
        scikit-learn pipeline that takes texts; a wrapped model; or a function (plain or async)
        that maps a list of prompts to a number, a row of numbers, a text or an assistant's message
        for each.
    prompt : str, list of messages, dict, image, sound or pathlib.Path
        A text, or OpenAI-style messages of text, images and audio, or a whole chat request with
        "messages" and maybe "tools". Or just a PIL image, an array of pixels, a sound as (samples,
        rate), or the Path of an image or a sound. A pair of texts is {"text": ..., "text_pair":
        ...}, or has the keys "question" and "context" or "premise" and "hypothesis". The models of
        sentence-transformers also take a tuple of two.
    tools : list, optional
        OpenAI-style tool definitions, or Python functions with type hints and docstrings. A
        function then gets each prompt as a request: a dict of "messages" and "tools".
    response : str, int, dict, list or object of the openai library, optional
        The text or class label to explain. Or a tool call, such as {"name": ..., "arguments":
        {...}}, a list of calls, or an assistant's message. By default the model's own, greedy one.
        For a model that extracts answers or tags entities it is a piece of the prompt: "Paris", or
        "to [Paris]" if that repeats, or "[Paris](LOC)" with its label.
    players : str, list, dict or callable, optional
        For text: "tokens", "words", "sentences", "lines", "paragraphs" or "messages", or a function
        that gives the (start, end) pairs of a text. Removed whole: "turns", "tools", "calls" or the
        "fields" of JSON, which also combine with those, as "tools+sentences". Or a list or dict of
        players, each (message index, start, end), a piece of the prompt, such as `Turns(1, 2)`, or
        a list of those. For images: "grid", "superpixels" or "images". For audio:
        "windows", "spoken-words" or "sounds". Objects from `apportion.prompts` set their options.
        Combine them as "words+grid" or {"text": "words", "image": Grid(3)}; other modalities stay
        present. By default the text's sentences, each image's grid and each sound's windows.
    roles : str or iterable of str, optional
        Only messages of these roles hold players: "system", "developer", "user", "assistant" or
        "tool", or a key of a pair. By default all, but for an embedding model the second text.
    absence : str, object, list or dict, optional
        What replaces an absent player. For text: "delete" (the default), "placeholder", "mask",
        "filler" or "attention". For images: "blur" (default), "mean" or a `Baseline`. For audio:
        "silence" (default), "noise" or "cut". They combine as players do.
    value : str, object or callable, optional
        The number that is explained. Of the fixed response: "logprob", "divergence" or a
        `Contrast`. Of a classifier: also "probability", "log-odds", "logit" or "output". Of the
        text generated for each coalition: "tfidf", "embedding", "bertscore", "entailment",
        "same-call", "confidence", or a function of (text, response). By default "logprob"; "tfidf"
        for a server that cannot score, or a function that returns text; "output" for one that
        returns numbers; and "same-call" for a tool call that the model cannot score. An embedding
        model gives "similarity". Other libraries' models have defaults of their own. The result
        names the value.
    max_new_tokens : int, optional
        The longest answer that the model may write. By default 64.
    truncate : bool, default False
        Cut a text or a pair that the model cannot read whole, which is otherwise refused. The
        players that are cut off get no value, and are listed in the result's `unread`.
    estimand : str or Estimand, default "shapley"
        "shapley", "banzhaf", "leave-one-out", "shapley-interactions", "banzhaf-interactions",
        or an object such as `Owen`.
    estimator : str or Estimator, default "auto"
        "auto", "enumeration", or any estimator that `solve` takes.
    budget : int, "all" or Share, optional
        The most coalitions to evaluate. With neither this nor `tolerance`, up to 8 players are
        enumerated. More are sampled until the leading players and their signs are settled, with at
        most 256 coalitions or 4 per player, whichever is more. Interactions, and the pieces of an
        image or a sound, take all of those. The least budget is 8, or 10 for a noisy model.
    tolerance : float, optional
        Sampling stops once norm(stderr) is at most this share of norm(values).
    seed : int, default 0
        From 0 to 2**63 - 1. Equal seeds give equal samples.
    archive : path, optional
        A file that keeps every evaluation. The same call resumes from it, and `load` opens it.
    executor : concurrent.futures.Executor, optional
        Threads, processes or a cluster that a plain function's batches are sent to.
    threads : int, optional
        The most threads that the call and the model's libraries use. By default, all cores.
    progress : "auto" or bool, default "auto"
        Whether stderr shows a bar with the time left. With "auto", a terminal or a notebook shows
        it after two seconds.

    Returns
    -------
    PromptExplanation
        `values` and `stderr` are (players,), and `base_value` and `prediction` are numbers.
        Several outputs add a last axis.

    Raises
    ------
    InputError
        If an argument is malformed, or the model cannot read the whole prompt.
    ModelError
        If the model fails, or a server shortens the prompt.
    BudgetError
        If the request cannot finish within the budget or the limits.

    Examples
    --------
    >>> import apportion as ap
    >>> def alarm(prompts):
    ...     return [("refund" in p) + 2 * ("now" in p) for p in prompts]
    >>> result = ap.explain_prompt(alarm, "refund it now", players="words")
    >>> result.players, result.values.round(2), result.exact
    (('refund', 'it', 'now'), array([1., 0., 2.]), True)
    """
    check_progress(progress)
    method = Method(
        as_estimand(estimand), estimator, budget, tolerance, seed, archive, executor, threads
    )
    conversation = as_conversation(model, prompt, tools)
    wanted = as_response(response)
    options = PromptOptions(
        roles, absence, None if value is None else as_value(value), max_new_tokens, truncate
    )
    backend = as_backend(model, conversation, executor)
    with backend.exclusive():
        setting, text = options.setting(backend, conversation, wanted, players, method)
        with showing(progress):
            return run_capped(threads, run_game, PromptExplanation, setting, method, text)


class GivenResponse(NamedTuple):
    text: str | None
    calls: dict[str, Any] | None  # the reply, if it calls tools


def as_response(response: Any) -> GivenResponse:
    """A class that is a number or a truth value goes by its text."""
    if isinstance(response, str | Integral | np.bool_):
        return GivenResponse(check_response(str(response)), None)
    reply = read_reply(response)
    text = check_response(reply_text(reply) if reply else response)
    return GivenResponse(text, reply if reply and "tool_calls" in reply else None)


class PromptOptions(NamedTuple):
    """The arguments that set a prompt's game, but for its response and its players."""

    roles: str | Iterable[str] | None
    absence: AbsenceChoice | None
    value: Value | None
    max_new_tokens: int | None
    truncate: bool

    def setting(
        self,
        backend: Backend,
        conversation: Conversation,
        response: GivenResponse,
        players: PlayerChoice | None,
        method: Method,
    ) -> tuple[PromptSetting, str | None]:
        """The game, and the response as the model would write it."""
        if not isinstance(self.truncate, bool):
            raise InputError(f"truncate must be True or False, not {self.truncate!r}.")
        (text, calls), value = response, self.value
        truncates = self.truncate or backend.truncates
        roles = self.roles
        # With both texts absent, a similarity would be at its highest.
        is_divided = roles is None and (isinstance(players, str | None) or callable(players))
        if is_divided and conversation.is_pair and "similarity" in backend.abilities:
            roles = conversation.messages[1]["role"]
        found = find_players(conversation, players, roles, backend)
        if not truncates:
            # Refuses what cannot finish, before any call.
            plan_prompt(found.labels, method, backend.repeats())
        if calls and not value and backend.why_unsupported(Request("score")) is not None:
            value = SameCall()
        value, notes = (value, ()) if value else _default_value(backend)
        setting = prompt_setting(
            backend, conversation, found, text, self.absence, value, self.max_new_tokens
        )
        setting = replace(setting, notes=setting.notes + notes)
        if calls:
            text = backend.reply_text(setting.conversation, calls, value.request)
        if truncates:
            setting = truncated(setting, text)
            plan_prompt(setting.players.labels, method, backend.repeats())
        backend.check_prompt(setting.conversation, text, setting.max_new_tokens)
        return setting, text


def _default_value(backend: Backend) -> tuple[Value, tuple[str, ...]]:
    """The value, and a note if it is not the usual one. Every server can generate."""
    usual = as_value(backend.default_value)
    if reason := backend.why_unsupported(usual.request):
        return as_value("tfidf"), (f"The value is 'tfidf', not {usual.name!r}: {reason}.",)
    return usual, ()


def check_response(response: object) -> str | None:
    if response is None or (isinstance(response, str) and response):
        return response
    raise InputError(
        f"response must be a text, a class label, a tool call or None, not {response!r:.200}."
    )


def prompt_setting(
    backend: Backend,
    conversation: Conversation,
    players: Players,
    response: str | None,
    absence: AbsenceChoice | None,
    value: Value,
    max_new_tokens: int | None,
    usual_new_tokens: int = DEFAULT_NEW_TOKENS,
) -> PromptSetting:
    """The game of these arguments, once the model is known to support them."""
    if conversation.is_pair and not backend.reads_pairs:
        raise InputError(
            "The prompt is a pair of texts, and this model reads no pairs. Write it as one text or "
            "as messages. For a classifier with a chat template, pass chat_template=False."
        )
    check_supported(value, backend)
    if response is not None and not value.reads_response:
        raise InputError(f"The value {value.name!r} reads no response. Drop one of the two.")
    limit = _new_token_limit(max_new_tokens, usual_new_tokens, backend, value, response)
    hiding = find_absence(absence, conversation, players, backend)
    notes: tuple[str, ...] = ()
    if backend.request_fields is not None:
        conversation, unused = conversation.with_only(backend.request_fields)
        note = f"Of the request, {listing(unused)} had no effect: the model's own settings apply."
        notes = (note,) * bool(unused)
    return PromptSetting(backend, conversation, players, hiding, value, limit, notes=notes)


def _new_token_limit(
    limit: int | None, usual: int, backend: Backend, value: Value, response: str | None
) -> int:
    """Zero where apportion asks for no generation."""
    writes = "generate" in backend.abilities and not isinstance(backend, FunctionModel)
    writes &= response is None or value.request.ability != "score"
    if limit is None:
        return usual * writes
    if not writes:
        raise InputError("max_new_tokens has no effect: this call generates no tokens. Drop it.")
    if not isinstance(limit, Integral) or limit < 1:
        raise InputError(f"max_new_tokens must be a positive integer, not {limit!r}.")
    return int(limit)
