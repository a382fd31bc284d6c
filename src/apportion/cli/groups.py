"""Options that travel together, and what they mean. Importing this loads no heavy library."""

import csv
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from functools import wraps
from typing import Any

import apportion as ap
from apportion.cli import options
from apportion.cli.objects import as_budget, as_estimand, build
from apportion.errors import InputError, listing


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer sees each field of a dataclass parameter as an option of the command."""
    parameters = inspect.signature(command).parameters
    groups = {
        name: inspect.signature(parameter.annotation).parameters
        for name, parameter in parameters.items()
        if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation)
    }

    @wraps(command)
    def gathered(**given: Any) -> None:
        for name, fields in groups.items():
            given[name] = parameters[name].annotation(**{f: given.pop(f) for f in fields})
        command(**given)

    flat = [
        field.replace(kind=field.KEYWORD_ONLY)
        for name, parameter in parameters.items()
        for field in groups.get(name, {name: parameter}).values()
    ]
    gathered.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    gathered.__annotations__ = {field.name: field.annotation for field in flat}
    return gathered


@dataclass(frozen=True)
class ReadingArguments:
    allow_pickle: options.AllowPickle = False
    trust: options.Trust = None
    index: options.Index = None
    ignore: options.Ignore = None
    categorical: options.Categorical = None
    decimal: options.Decimal = None
    spaces: options.Spaces = None
    encoding: options.Encoding = None
    sheet: options.Sheet = None


@dataclass(frozen=True)
class MethodArguments:
    estimand: options.Estimand = "shapley"
    estimator: options.Estimator = "auto"
    budget: options.Budget = None
    tolerance: options.Tolerance = None
    seed: options.Seed = 0
    archive: options.Recording = None

    def arguments(self) -> dict[str, Any]:
        return vars(self) | {
            "estimand": as_estimand(self.estimand),
            "estimator": self.estimator or "auto",
            "budget": as_budget(self.budget),
        }


@dataclass(frozen=True)
class GameArguments:
    weights: options.Weights = None
    absence: options.Absence = "interventional"
    sampler: options.Sampler = None
    order: options.Order = None
    confounded: options.Confounded = False
    scale: options.Scale = "raw"
    target: options.Target = None
    y: options.Y = None
    group: options.Group = None

    def arguments(self) -> dict[str, Any]:
        return {"scale": as_scale(self.scale), "groups": _as_groups(self.group)}

    @property
    def rule_name(self) -> str:
        return self.absence.partition("(")[0].strip().lower()

    def rule(self) -> Any:
        """The absence rule, with the options that it takes. Any other is refused."""
        text, sampler, order, confounded = self.absence, self.sampler, self.order, self.confounded
        given: dict[str, Any] = {}
        if sampler is not None:
            given["method"] = build("--sampler", sampler, {})
        if order:
            given["order"] = [_as_columns(stage) for stage in order]
        if confounded:
            given["confounded"] = True
        name = self.rule_name
        takes = {"causal": set(given), "conditional": {"method"}}.get(name, set())
        if idle := [
            "--sampler" if option == "method" else f"--{option}" for option in given.keys() - takes
        ]:
            raise InputError(
                f"--absence {text} does not use {listing(sorted(idle))}. Drop it, or pass "
                f"--absence {'conditional or ' * (idle == ['--sampler'])}causal."
            )
        if name == "causal" and text.strip().lower() == name and not order:
            raise InputError("The causal game needs an order: --order a,b --order c, causes first.")
        # Only the rule in use is loaded.
        makers = {
            kind: getattr(ap, kind.title())
            for kind in ("local", "conditional", "causal")
            if kind == name or "(" in text
        }
        return build("--absence", text, makers, **given)


def as_scale(text: str) -> Any:
    return build("--scale", text, {"decision": ap.Decision})


def as_named(option: str, texts: Sequence[str] | None, example: str) -> dict[str, str]:
    """The entries of a repeated option of the form NAME=TEXT."""
    named: dict[str, str] = {}
    for text in texts or ():
        name, _, entry = text.partition("=")
        if not (name and entry) or name in named:
            raise InputError(f"{option} takes a new name and {example}, not {text!r}.")
        named[name] = entry
    return named


def _as_groups(texts: Sequence[str] | None) -> dict[str, list[str]] | None:
    named = as_named("--group", texts, "its columns, as in car=make,age")
    return {name: _as_columns(columns) for name, columns in named.items()} or None


def _as_columns(text: str) -> list[str]:
    """Names between commas. One that holds a comma is quoted, as in a CSV."""
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True), [])]
