"""Python objects from words: `module:object`, or a built-in's name with its parameters."""

import ast
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from apportion.errors import InputError, choose


def is_reference(text: str) -> bool:
    return re.fullmatch(r"[^\W\d][\w.]*:[^\W\d][\w.]*", text) is not None


def import_object(reference: str) -> Any:
    """The object, from an installed module or one in the current folder."""
    # Last, so that a file here cannot stand in for a library.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        found = resolve_name(re.sub(r"\.py:", ":", reference))
    # Importing runs the user's module, which may raise anything.
    except Exception as error:
        raise InputError(
            f"Could not import {reference!r} ({type(error).__name__}: {error}). Name a module that "
            "is installed or in this folder, then a colon and an object in it."
        ) from error
    import cloudpickle

    # A cluster's workers do not have this folder, so its code travels with the model.
    module = module_of(reference)
    if Path(getattr(module, "__file__", None) or "/").parent == Path(here):
        cloudpickle.register_pickle_by_value(module)
    return found


def module_of(reference: str) -> ModuleType | None:
    """The module of an object that has been imported."""
    return sys.modules.get(reference.partition(":")[0].removesuffix(".py"))


def build(option: str, text: str, makers: Mapping[str, Callable[..., Any]], **more: Any) -> Any:
    """What `text` names: `module:object`, `banzhaf(p=0.3)`, or a name left for the library.

    Parameters are Python literals. `more` holds those that other options gave.
    """
    name, bracket, rest = text.partition("(")
    name = name.strip().lower()
    if is_reference(text) and not more:
        if not isinstance(maker := import_object(text), type):
            return maker
    elif bracket or name in makers:
        maker = choose(f"{option} with parameters", name, makers)
    else:
        return name
    arguments, keywords = _parameters(option, text, rest) if bracket else ([], {})
    if twice := keywords.keys() & more.keys():
        raise InputError(f"{option} {text!r} sets {twice.pop()}, as does another option. Drop one.")
    try:
        return maker(*arguments, **keywords, **more)
    except TypeError as error:
        raise InputError(
            f"{option} {text!r} has the wrong parameters: {error}. Give them in brackets, as in "
            "local(k=20)."
        ) from error


def as_estimand(text: str | None) -> Any:
    from apportion.estimands import BY_NAME

    return text and build("--estimand", text, BY_NAME)


def as_budget(text: str | None) -> Any:
    from apportion.core.method import Share

    if text is None or text.lower() == "all":
        return text and "all"
    try:
        return Share(float(text[:-1]) / 100) if text.endswith("%") else int(text)
    except ValueError as error:
        raise InputError(
            f"--budget takes a count such as 2000, a share up to 100%, or all, not {text!r}."
        ) from error


def _parameters(option: str, text: str, rest: str) -> tuple[list[Any], dict[str, Any]]:
    try:
        call = ast.parse(f"f({rest}", mode="eval").body
        if not isinstance(call, ast.Call):
            raise ValueError(text)
        keywords = {str(k.arg): ast.literal_eval(k.value) for k in call.keywords}
        return [ast.literal_eval(argument) for argument in call.args], keywords
    except (SyntaxError, ValueError) as error:
        raise InputError(
            f"The parameters of {option} {text!r} must be numbers, quoted text or lists, as in "
            "banzhaf(p=0.3) or owen([['a', 'b']])."
        ) from error
