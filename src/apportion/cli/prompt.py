"""`apportion prompt`: which parts of a prompt caused an answer."""

import json
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from apportion.cli.config import Config
from apportion.cli.objects import build
from apportion.cli.options import MethodArguments, with_groups
from apportion.cli.writing import OutputArguments
from apportion.errors import InputError

if TYPE_CHECKING:
    from apportion.prompts.models import Model


@with_groups
def prompt(
    model: Annotated[str, Argument(help="A Hugging Face name or folder, or a name at --url.")],
    text: Annotated[str | None, Argument(help="The prompt, unless --file gives it.")] = None,
    file: Annotated[
        Path | None,
        Option("--file", "-f", help="A .json conversation (- for stdin), or a UTF-8 text."),
    ] = None,
    attach: Annotated[
        list[Path] | None,
        Option(help="An image or a sound that goes before the text, or stands alone. Repeatable."),
    ] = None,
    response: Annotated[
        str | None, Option(help="The answer or class to explain. Default: the model's own.")
    ] = None,
    players: Annotated[
        str | None,
        Option(
            help="tokens, words, sentences (default), paragraphs or messages; for images grid "
            "(default) or superpixels; for audio windows (default) or spoken-words. Combine them "
            "as words+grid, or with parameters: words+grid(3)."
        ),
    ] = None,
    role: Annotated[
        list[str] | None, Option(help="Only messages of this role hold players. Repeatable.")
    ] = None,
    absence: Annotated[
        str | None,
        Option(
            help="delete (default), placeholder, mask, filler or attention; for images blur "
            "(default) or mean; for audio silence (default), noise or cut."
        ),
    ] = None,
    value: Annotated[
        str | None,
        Option(
            help="logprob (default), divergence, tfidf, embedding, bertscore, entailment or "
            "confidence; for a classifier also probability, log-odds or logit; or your own "
            "function of (answer, response), as module:object."
        ),
    ] = None,
    foil: Annotated[str | None, Option(help="Explain the response against this other one.")] = None,
    max_new_tokens: Annotated[
        int | None, Option(help="The longest answer to generate. Default: 64.")
    ] = None,
    *,
    method: MethodArguments,
    outputs: OutputArguments,
    revision: Annotated[str | None, Option(help="The model's hub revision.")] = None,
    device: Annotated[str | None, Option(help="Default: cuda if present, else cpu.")] = None,
    dtype: Annotated[str | None, Option(help="float32, bfloat16 or float16.")] = None,
    image_options: Annotated[
        str | None, Option(help="Settings of the model's image processor, as a JSON object.")
    ] = None,
    language: Annotated[str | None, Option(help="Whisper's language. Default: detected.")] = None,
    url: Annotated[
        str | None, Option(help="An OpenAI-compatible server, like http://localhost:8000/v1.")
    ] = None,
    api_key_env: Annotated[
        str | None, Option(help="The environment variable that holds the server's key.")
    ] = None,
    header_env: Annotated[
        list[str] | None,
        Option(help="HEADER=VARIABLE: a header whose value is in that variable. Repeatable."),
    ] = None,
    options: Annotated[
        str | None, Option(help="More fields of each request to the server, as a JSON object.")
    ] = None,
    concurrency: Annotated[int | None, Option(help="Most requests at a time. Default: 8.")] = None,
    timeout: Annotated[float | None, Option(help="Seconds for a reply. Default: 120.")] = None,
    retries: Annotated[int | None, Option(help="Retries of a failed call. Default: 5.")] = None,
    repeats: Annotated[
        int | None, Option(help="Evaluations repeated to measure noise. Default: 16.")
    ] = None,
    config: Config = None,
) -> None:
    """Show which parts of a prompt caused a language model's answer.

    Examples:

    apportion prompt google/flan-t5-small "Ann has a cat. Bo has a dog. Who has a dog?"

    apportion prompt HuggingFaceTB/SmolLM2-135M-Instruct -f chat.json --role user --json

    apportion prompt distilbert/distilgpt2 "Rome is in" --players words --response " Italy"

    apportion prompt llama3.2 -f chat.json --url http://localhost:11434/v1 --value tfidf
    """
    outputs.check([file, method.archive, config, *(attach or ())])

    from apportion.prompts import Contrast
    from apportion.prompts.conversation import Conversation
    from apportion.prompts.explain import explain_prompt
    from apportion.prompts.values import BY_NAME, as_value

    if (text is None) == (file is None) and not (attach and text is None):
        raise InputError("Give the prompt once: either as a text or with --file.")
    if text and text.lower().endswith((".json", ".txt", ".md")) and text.split() == [text]:
        raise InputError(f"{text!r} would be the prompt itself. To read it, write --file {text}.")
    if foil is not None and value not in (None, "contrast"):
        raise InputError(f"--foil sets the value to a contrast. Drop it, or drop --value {value}.")
    if foil is None and value == "contrast":
        raise InputError("A contrast needs another answer. Give it with --foil.")
    # Whatever can be refused is read before the model, which may take long to load.
    given, tools = (text, {}) if file is None else read_prompt(file)
    conversation = Conversation.of(_with_attachments(given, attach) if attach else given or "")
    named = as_value(build("--value", value, BY_NAME)) if value and foil is None else None
    chosen = named if foil is None else Contrast(foil)
    how = method.arguments()
    loading = _set(revision=revision, device=device, dtype=dtype, language=language)
    loading |= _set(image_options=image_options and _as_object(image_options, "--image-options"))
    units, rules = _with_parameters("--players", players), _with_parameters("--absence", absence)
    calling = _set(concurrency=concurrency, timeout=timeout, retries=retries, repeats=repeats)
    if url is None:
        serving = _set(api_key_env=api_key_env, header_env=header_env or None, options=options)
        _refuse(calling | serving, "needs --url")
        backend = _local(model, tools, loading)
    else:
        from apportion.prompts.served import ServedModel

        _refuse(loading, "is for a local model, and --url names a server")
        calling |= _credentials(api_key_env, header_env or [])
        backend = ServedModel(model, url=url, options=tools | _as_object(options), **calling)
    result = explain_prompt(
        backend,
        conversation.as_prompt(),
        response=response,
        players=units,
        roles=role or None,
        absence=rules,
        value=chosen,
        max_new_tokens=max_new_tokens,
        **how,
    )
    outputs.deliver(result)


def _with_parameters(option: str, text: str | None) -> Any:
    """Such as "words+grid(3)" or "baseline('grey.png')". Plain names are left to the library."""
    from apportion.prompts import Baseline, Blur, Grid, Noise, SpokenWords, Superpixels, Windows

    if text is None or "(" not in text:
        return text
    units, rules = (Grid, Superpixels, Windows, SpokenWords), (Blur, Baseline, Noise)
    makers = {kind.name: kind for kind in (units if option == "--players" else rules)}
    return [build(option, item, makers) for item in re.split(r"\+(?![^(]*\))", text)]


def _with_attachments(text: Any, paths: list[Path]) -> list[dict[str, Any]]:
    from apportion.prompts.media.reading import bare_part

    if not isinstance(text, str | None):
        raise InputError("--attach goes with a text. In messages, write image or audio parts.")
    words = [{"type": "text", "text": text}] if text else []
    return [{"role": "user", "content": [*map(bare_part, paths), *words]}]


def _local(name: str, tools: dict[str, Any], loading: dict[str, Any]) -> "Model":
    from apportion.prompts.extras import require

    if not sys.stderr.isatty():
        require("transformers").logging.disable_progress_bar()
    return require("apportion.prompts.local").LocalModel(name, template_options=tools, **loading)


def _credentials(key_variable: str | None, header_variables: list[str]) -> dict[str, Any]:
    def secret(option: str, variable: str) -> str:
        if not os.environ.get(variable):
            # Not quoted, in case the secret itself was given.
            raise InputError(f"{option} names no variable that is set. Give the variable's name.")
        return os.environ[variable]

    pairs = (text.partition("=") for text in header_variables)
    return {
        "api_key": None if key_variable is None else secret("--api-key-env", key_variable),
        "headers": {name: secret("--header-env", variable) for name, _, variable in pairs},
    }


def _set(**settings: object) -> dict[str, Any]:
    return {name: setting for name, setting in settings.items() if setting is not None}


def _refuse(settings: dict[str, Any], reason: str) -> None:
    if flags := [f"--{name.replace('_', '-')}" for name in settings]:
        raise InputError(f"{flags[0]} {reason}. Drop it.")


def _as_object(options: str | None, flag: str = "--options") -> dict[str, Any]:
    try:
        return {**json.loads(options or "{}")}
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{flag} must be a JSON object, like '{{\"name\": 1}}': {error}"
        ) from error


def read_prompt(file: Path) -> tuple[Any, dict[str, Any]]:
    """A prompt and the options of its template, from a file or from standard input.

    A `.json` file holds a list of messages, or a chat request with "messages" and maybe "tools".
    So does standard input. Any other file is the prompt's text.
    """
    piped = str(file) == "-"
    try:
        if not piped and file.suffix.lower() != ".json":
            return file.expanduser().read_text(encoding="utf-8-sig"), {}
        content = json.loads(sys.stdin.buffer.read() if piped else file.expanduser().read_bytes())
    except OSError as error:
        raise InputError(f"Could not read {str(file)!r}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{str(file)!r} is not UTF-8. Save it as UTF-8: {error}") from error
    except json.JSONDecodeError as error:
        raise InputError(f"{str(file)!r} is not valid JSON. Correct it: {error}") from error
    if isinstance(content, dict) and "messages" in content:
        if "system" in content:
            raise InputError(f'{str(file)!r} has a "system" key. Make its text the first message.')
        return content["messages"], {"tools": content["tools"]} if content.get("tools") else {}
    return content, {}
