"""What the commands for language models share: the model's options, and reading a prompt."""

import json
import os
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from apportion.cli.objects import import_object, is_reference
from apportion.cli.options import in_panel
from apportion.errors import InputError

if TYPE_CHECKING:
    from apportion.prompts.models import Model

LanguageModelName = Annotated[
    str,
    Argument(
        help="A Hugging Face name or folder, a .skops file, module:object, or a name at --url."
    ),
]
_model = partial(in_panel, "Model")


@dataclass(frozen=True)
class ModelArguments:
    revision: Annotated[str | None, _model("The model's hub revision.")] = None
    device: Annotated[
        str | None, _model("A torch device, or auto for all. Default: cuda, mps or cpu.")
    ] = None
    dtype: Annotated[str | None, _model("float32, bfloat16 or float16.")] = None
    temperature: Annotated[float | None, _model("Sample the answers. Default: greedy.")] = None
    top_k: Annotated[int | None, _model("Sample among this many likeliest tokens.")] = None
    top_p: Annotated[float | None, _model("Sample among the likeliest with this mass.")] = None
    image_options: Annotated[
        str | None, _model("Settings of the model's image processor, as a JSON object.")
    ] = None
    language: Annotated[str | None, _model("Whisper's language. Default: detected.")] = None
    url: Annotated[
        str | None, _model("An OpenAI-compatible server, like http://localhost:8000/v1.")
    ] = None
    api_key_env: Annotated[
        str | None, _model("The environment variable that holds the server's key.")
    ] = None
    header_env: Annotated[
        list[str] | None,
        _model("HEADER=VARIABLE: a header whose value is in that variable. Repeatable."),
    ] = None
    options: Annotated[
        str | None, _model("More fields of each request to the server, as a JSON object.")
    ] = None
    concurrency: Annotated[int | None, _model("Most requests at a time. Default: 8.")] = None
    timeout: Annotated[float | None, _model("Seconds for a reply. Default: 120.")] = None
    retries: Annotated[int | None, _model("Retries of a failed call. Default: 5.")] = None
    reasoning_tokens: Annotated[
        int | None, _model("More tokens for a model that reasons. Default: 4096.")
    ] = None
    repeats: Annotated[
        int | None, _model("Evaluations repeated to measure noise. Default: 16.")
    ] = None

    def load(self, name: str) -> "Model":
        from apportion.prompts.extras import require

        loading = self._given(
            "revision", "device", "dtype", "language", "temperature", "top_k", "top_p"
        )
        if self.image_options:
            loading["image_options"] = as_object(self.image_options, "--image-options")
        calling = self._given("concurrency", "timeout", "retries", "repeats", "reasoning_tokens")
        if self.url is None:
            _refuse(calling | self._given("api_key_env", "header_env", "options"), "needs --url")
            path = Path(name).expanduser()
            if path.suffix.lower() == ".skops" or (is_reference(name) and not path.exists()):
                from apportion.models.files import load_model

                _refuse(loading, "is for a model that is loaded by its Hugging Face name")
                return import_object(name) if is_reference(name) else load_model(path)
            if not sys.stderr.isatty():
                require("transformers").logging.disable_progress_bar()
            return require("apportion.prompts.local").LocalModel(name, **loading)
        from apportion.prompts.served import ServedModel

        _refuse(loading, "is for a local model, and a server takes its settings from --options")
        calling |= _credentials(self.api_key_env, self.header_env or [])
        return ServedModel(name, url=self.url, options=as_object(self.options), **calling)

    def _given(self, *names: str) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in names if getattr(self, name) not in (None, [])
        }


def read_prompt(file: Path) -> Any:
    """The data in a `.json` file or on standard input, or the text of any other file."""
    piped = str(file) == "-"
    try:
        if not piped and file.suffix.lower() != ".json":
            return file.expanduser().read_text(encoding="utf-8-sig")
        return json.loads(sys.stdin.buffer.read() if piped else file.expanduser().read_bytes())
    except OSError as error:
        raise InputError(f"Could not read {str(file)!r}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{str(file)!r} is not UTF-8. Save it as UTF-8: {error}") from error
    except json.JSONDecodeError as error:
        raise InputError(f"{str(file)!r} is not valid JSON. Correct it: {error}") from error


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


def _refuse(settings: dict[str, Any], reason: str) -> None:
    if flags := [f"--{name.replace('_', '-')}" for name in settings]:
        raise InputError(f"{flags[0]} {reason}. Drop it.")


def as_object(options: str | None, flag: str = "--options") -> dict[str, Any]:
    try:
        return {**json.loads(options or "{}")}
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{flag} must be a JSON object, like '{{\"name\": 1}}': {error}"
        ) from error
