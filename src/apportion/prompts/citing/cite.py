"""The front door for citations."""

from concurrent.futures import Executor
from dataclasses import replace

from apportion.core.method import Budget, Location, Method, as_estimand
from apportion.errors import InputError
from apportion.estimands import Estimand
from apportion.estimators.estimator import Estimator
from apportion.parallel.progress import ProgressOption, check_progress, showing
from apportion.parallel.threads import run_capped
from apportion.prompts.absence import PromptAbsence
from apportion.prompts.backend import Request
from apportion.prompts.citing.result import CitedAnswer
from apportion.prompts.citing.sources import Sources, found_in, indent, laid_out, named_texts
from apportion.prompts.conversation import Conversation, Prompt
from apportion.prompts.explain import Response, as_response, prompt_setting
from apportion.prompts.models import Model, as_backend
from apportion.prompts.players import Splitter, split_into_players
from apportion.prompts.run import plan_prompt, run_game
from apportion.prompts.segments import Sentences
from apportion.prompts.values import ValueChoice, as_value
from apportion.prompts.values.sentences import PerSentence

# An answer that is worth citing has several sentences.
NEW_TOKENS = 256


def cite(
    model: Model,
    sources: Sources,
    question: str | None = None,
    *,
    response: Response | None = None,
    prompt: Prompt | None = None,
    players: str | Splitter = "sentences",
    absence: str | PromptAbsence | None = None,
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
    progress: ProgressOption = "auto",
) -> CitedAnswer:
    """Find the source sentences that each sentence of an answer rests on.

    The sources' sentences are the players, and all other text is always present. One run serves
    every sentence of the answer.

    Parameters
    ----------
    model : str, path, LocalModel, ServedModel or callable
        A model that writes text, as in `explain_prompt`.
    sources : list, dict or pandas.Series, or str
        The retrieved texts, which may repeat, or documents with a `page_content`, `text` or
        `content`. Keys or positions name them, and the model does not see the names.
    question : str, optional
        The model reads one user message: the sources and then this, between blank lines.
    response : str, dict or object of the openai library, optional
        The answer, the assistant's message or a chat completion. By default the model's own.
    prompt : str, list of messages or dict, optional
        In place of `question`: the whole prompt as your application sent it, with each source's
        text in it.
    players : str or callable, default "sentences"
        What is cited: "sentences", "lines", "paragraphs", "words", "tokens", "sources" for whole
        ones, `Sentences(language)`, or a function that gives the (start, end) pairs of a text.
    absence : str or object, optional
        As in `explain_prompt`. By default "delete".
    value : str, object or callable, optional
        "logprob", the default where the model can score an answer. Otherwise each coalition's
        answer is generated, and a sentence gets its best match there by "tfidf" (the default),
        "embedding", "bertscore", "entailment" or a function of (text, sentence).
    max_new_tokens : int, optional
        The longest answer that the model may write. By default 256.
    estimand, estimator, budget, tolerance, seed, archive, executor, threads, progress
        As in `explain_prompt`, with the same defaults.

    Returns
    -------
    CitedAnswer
        Its `citations()` are a table, and a notebook shows it as a page.

    Examples
    --------
    >>> import apportion as ap
    >>> def reader(prompts):
    ...     return ["Bo has a dog." if "dog" in p else "No idea." for p in prompts]
    >>> sources = {"pets": "Ann has a cat. Bo has a dog.", "town": "Velm lies by the sea."}
    >>> ap.cite(reader, sources, "What has Bo?").citations(top=1)[["source", "text"]]
      source           text
    0   pets  Bo has a dog.
    """
    check_progress(progress)
    method = Method(
        as_estimand(estimand), estimator, budget, tolerance, seed, archive, executor, threads
    )
    named = named_texts(sources)
    if question is not None and prompt is None:
        conversation, regions = laid_out(named, question)
    elif prompt is not None and question is None:
        regions = found_in(named, conversation := Conversation.of(prompt))
    else:
        raise InputError("Give either a question, or the whole prompt with the sources in it.")
    text, calls = as_response(response)
    if calls:
        raise InputError("The response is a tool call, which has no sentences. Use explain_prompt.")
    language = players.language if isinstance(players, Sentences) else "en"
    chosen = None if value is None else PerSentence(as_value(value), language)
    backend = as_backend(model, conversation, executor)
    with backend.exclusive():
        found = split_into_players(conversation, players, regions, backend, whole="sources")
        plan_prompt(found.labels, method, backend.repeats())
        if "generate" not in backend.abilities:
            raise InputError(
                "cite needs a model that writes text. For a class or a number, use explain_prompt."
            )
        if chosen is None:
            scores = backend.why_unsupported(Request("score")) is None
            chosen = PerSentence(as_value("logprob" if scores else "tfidf"), language)
        setting = prompt_setting(
            backend, conversation, found, text, absence, chosen, max_new_tokens, NEW_TOKENS
        )
        places = zip(named, regions, strict=True)
        details = {"sources": [(name, *span, indent(text)) for (name, text), span in places]}
        with showing(progress):
            setting = replace(setting, details=details)
            return run_capped(threads, run_game, CitedAnswer, setting, method, text)
