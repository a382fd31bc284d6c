"""`apportion prompt`: which parts of a prompt caused an answer."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from apportion.cli.config import Config
from apportion.cli.language import LanguageModelName, ModelArguments, as_object, read_prompt
from apportion.cli.objects import build
from apportion.cli.options import MethodArguments, with_groups
from apportion.cli.prompt_sets import PromptSetArguments, write_frame
from apportion.cli.writing import OutputArguments
from apportion.errors import InputError

# The option that reads each kind of file.
_READERS = dict.fromkeys((".json", ".txt", ".md"), "--file") | dict.fromkeys(
    (".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".xlsx"), "--prompts"
)


@with_groups
def prompt(
    model: LanguageModelName,
    text: Annotated[str | None, Argument(help="The prompt, unless --file gives it.")] = None,
    file: Annotated[
        Path | None,
        Option("--file", "-f", help="A .json conversation or request (- for stdin), or a text."),
    ] = None,
    attach: Annotated[
        list[Path] | None,
        Option(help="An image or a sound that goes before the text, or stands alone. Repeatable."),
    ] = None,
    response: Annotated[
        str | None, Option(help="The answer or class to explain. Default: the model's own.")
    ] = None,
    call: Annotated[
        str | None,
        Option(help='A tool call as the response, in JSON: {"name": ..., "arguments": {...}}.'),
    ] = None,
    argument: Annotated[
        str | None, Option(help="Show only this argument of the response's tool call.")
    ] = None,
    players: Annotated[
        str | None,
        Option(
            help="tokens, words, sentences (default), lines, paragraphs or messages; whole turns, "
            "tools, calls or JSON fields; for images grid (default) or superpixels; for audio "
            "windows (default) or spoken-words. Combine them as tools+sentences or words+grid(3)."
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
            help="logprob, divergence, tfidf, embedding, bertscore, entailment, "
            "same-call or confidence; for a classifier probability, log-odds or logit; or your own "
            "function of (answer, response), as module:object. Default: logprob if the model can "
            "score a response, else tfidf."
        ),
    ] = None,
    foil: Annotated[str | None, Option(help="Explain the response against this other one.")] = None,
    max_new_tokens: Annotated[
        int | None, Option(help="The longest answer to generate. Default: 64.")
    ] = None,
    truncate: Annotated[
        bool, Option("--truncate", help="Cut a text or a pair that the model cannot read whole.")
    ] = False,
    *,
    many: PromptSetArguments,
    method: MethodArguments,
    outputs: OutputArguments,
    loading: ModelArguments,
    config: Config = None,
) -> None:
    """Show which parts of a prompt caused a language model's answer.

    Examples:

    apportion prompt google/flan-t5-small "Ann has a cat. Bo has a dog. Who has a dog?"

    apportion prompt HuggingFaceTB/SmolLM2-135M-Instruct -f chat.json --role user --json

    apportion prompt distilbert/distilgpt2 "Rome is in" --players words --response " Italy"

    apportion prompt llama3.2 -f chat.json --url http://localhost:11434/v1 --value tfidf

    apportion prompt reviews.skops --prompts reviews.csv --players words --importance words.csv
    """
    inputs = [file, method.archive, config, Path(model), *(attach or ())]
    outputs.check([*inputs, many.prompts, many.system])
    many.check([*inputs, outputs.out])

    from apportion.prompts import Contrast
    from apportion.prompts.conversation import Conversation
    from apportion.prompts.explain import explain_prompt
    from apportion.prompts.sets.explain import explain_prompts
    from apportion.prompts.tools import find_argument, read_reply, reply_text
    from apportion.prompts.values import BY_NAME, as_value

    sources = sum(source is not None for source in (text, file, many.prompts))
    if sources != 1 and not (attach and not sources):
        raise InputError("Give the prompt once: as a text, with --file, or with --prompts.")
    if text and text.split() == [text] and (flag := _READERS.get(Path(text).suffix.lower())):
        raise InputError(f"{text!r} would be the prompt itself. To read it, write {flag} {text}.")
    if many.prompts and (attach or argument):
        raise InputError("--attach and --argument are for a single prompt. Drop them or --prompts.")
    if foil is not None and value not in (None, "contrast"):
        raise InputError(f"--foil sets the value to a contrast. Drop it, or drop --value {value}.")
    if foil is None and value == "contrast":
        raise InputError("A contrast needs another answer. Give it with --foil.")
    if call is not None and response is not None:
        raise InputError("--call and --response each give the response. Drop one.")
    reply = response if call is None else as_object(call, "--call")
    # Whatever can be refused is read before the model, which may take long to load.
    if argument is not None and reply:
        message = read_reply(reply)
        find_argument(reply_text(message) if message else str(reply), argument)
    if many.prompts:
        given, reply = many.read(reply)
    else:
        given = text if file is None else read_prompt(file)
        given = _with_attachments(given, attach) if attach else given or ""
        given = Conversation.of(given).as_prompt()
    named = as_value(build("--value", value, BY_NAME)) if value and foil is None else None
    chosen = named if foil is None else Contrast(foil)
    how = method.arguments()
    units, rules = _with_parameters("--players", players), _with_parameters("--absence", absence)
    explain: Any = explain_prompts if many.prompts else explain_prompt
    result = explain(
        loading.load(model),
        given,
        response=reply,
        players=units,
        roles=role or None,
        absence=rules,
        value=chosen,
        max_new_tokens=max_new_tokens,
        truncate=truncate,
        **how,
    )
    if many.importance:
        write_frame(result.importance(), result, many.importance)
    outputs.deliver(result if argument is None else result.for_argument(argument))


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
