"""Options from a TOML file. They become the defaults, so the command line overrides them."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from apportion.cli.objects import is_reference
from apportion.errors import InputError, choose

# These name files, and so are relative to the TOML file.
_FILES = (
    "model",
    "rows",
    "background",
    "backgrounds",
    "archive",
    "out",
    "wide",
    "reasons",
    "codes",
    "plot",
    "save",
    "file",
    "attach",
    "sources",
)


def _apply(context: Context, path: Path | None) -> Path | None:
    if path is None:
        return None
    try:
        content = tomllib.loads(path.expanduser().read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Could not read the options in {str(path)!r}: {cause}.") from error
    commands = getattr(context.find_root().command, "commands", {})
    shared = {name: value for name, value in content.items() if name not in commands}
    parameters = {p.opts[0].lstrip("-").lower(): p for p in context.command.params}
    del parameters["config"]
    defaults = {}
    for name, value in (shared | content.get(context.info_name or "", {})).items():
        parameter = choose(f"option in {str(path)!r}:", name.lower().replace("_", "-"), parameters)
        several = parameter.multiple or parameter.nargs == -1
        texts = _as_texts(value, several)
        # A prompt's model is a hub's or a server's name, which is no path.
        is_name = parameter.name == "model" and context.info_name in ("prompt", "cite")
        if parameter.name in _FILES and not is_name:
            texts = [_beside(path, text, named=isinstance(value, dict)) for text in texts]
        if len(texts) != 1 and not several:
            raise InputError(f"{name} in {str(path)!r} takes one value, not {value!r}.")
        defaults[str(parameter.name)] = texts if several else texts[0]
    context.default_map = defaults
    return path


def _as_texts(value: Any, repeatable: bool) -> list[str]:
    """A value as it would be typed, once for each time that the option is given."""
    if isinstance(value, dict):
        return [f"{name}={_joined(entry)}" for name, entry in value.items()] if repeatable else []
    return [_joined(entry) for entry in value] if isinstance(value, list) else [str(value)]


def _joined(value: Any) -> str:
    if not isinstance(value, list):
        return str(value)
    return ",".join('"{}"'.format(str(entry).replace('"', '""')) for entry in value)


def _beside(config: Path, text: str, named: bool) -> str:
    name, mark, file = text.partition("=") if named else ("", "", text)
    if is_reference(file):
        return text
    return f"{name}{mark}{config.expanduser().parent / Path(file).expanduser()}"


Config = Annotated[
    Path | None,
    Option(
        help="A TOML file of these options. The command line overrides it.",
        callback=_apply,
        is_eager=True,
    ),
]
