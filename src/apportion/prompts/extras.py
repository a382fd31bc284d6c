"""Importing the libraries of an extra when they are first needed."""

from importlib import import_module
from typing import Any

from apportion.errors import ModelError


def require(module: str, extra: str = "text") -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModelError(
            f"This needs the {error.name!r} library. Install it with: "
            f"pip install 'apportion[{extra}]'"
        ) from error
