"""`apportion cite`: the sources of each sentence of an answer."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from apportion.cli.config import Config
from apportion.cli.language import LanguageModelName, ModelArguments, read_prompt
from apportion.cli.objects import build
from apportion.cli.options import MethodArguments, with_groups
from apportion.cli.writing import OutputArguments
from apportion.errors import InputError


@with_groups
def cite(
    model: LanguageModelName,
    sources: Annotated[
        list[Path],
        Argument(help="Text files, or one .json list or object of texts (- for stdin)."),
    ],
    question: Annotated[
        str | None, Option("--question", "-q", help="It follows the sources in the prompt.")
    ] = None,
    file: Annotated[
        Path | None,
        Option("--file", "-f", help="Or the whole prompt with the sources in it: .json or text."),
    ] = None,
    response: Annotated[
        str | None, Option(help="The answer to cite. Default: the model's own.")
    ] = None,
    players: Annotated[
        str, Option(help="What is cited: sentences, lines, paragraphs, words or whole sources.")
    ] = "sentences",
    absence: Annotated[
        str | None, Option(help="delete (default), placeholder, filler or attention.")
    ] = None,
    value: Annotated[
        str | None,
        Option(
            help="logprob, tfidf, embedding, bertscore, entailment or module:object. Default: "
            "logprob if the model can score an answer, else tfidf."
        ),
    ] = None,
    max_new_tokens: Annotated[
        int | None, Option(help="The longest answer to generate. Default: 256.")
    ] = None,
    *,
    method: MethodArguments,
    outputs: OutputArguments,
    loading: ModelArguments,
    config: Config = None,
) -> None:
    """Show which source sentences each sentence of an answer rests on.

    Examples:

    apportion cite HuggingFaceTB/SmolLM2-135M-Instruct a.txt b.txt -q "Who is mayor?" --out a.html

    apportion cite llama3.2 chunks.json -f request.json --url http://localhost:11434/v1 --json
    """
    outputs.check([*sources, file, method.archive, config])
    if (question is None) == (file is None):
        raise InputError("Give either --question, or the whole prompt with --file.")

    from apportion.prompts.citing.cite import cite as cite_sources
    from apportion.prompts.citing.sources import named_texts
    from apportion.prompts.values import BY_NAME

    # Whatever can be refused is read before the model, which may take long to load.
    texts = dict(named_texts(_read_sources(sources)))
    prompt, how = file and read_prompt(file), method.arguments()
    chosen = value and build("--value", value, BY_NAME)
    result = cite_sources(
        loading.load(model),
        texts,
        question,
        prompt=prompt,
        response=response,
        players=players,
        absence=absence,
        value=chosen,
        max_new_tokens=max_new_tokens,
        **how,
    )
    outputs.deliver(result)


def _read_sources(paths: list[Path]) -> Any:
    """Text files are named by their paths."""
    contents = {str(path): read_prompt(path) for path in paths}
    if len(contents) < len(paths):
        raise InputError("A source is named twice. To repeat a text, list it in a .json file.")
    first = contents[str(paths[0])]
    return contents if paths[1:] or isinstance(first, str) else first
