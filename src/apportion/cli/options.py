"""The options that commands share, and what they mean. Importing this loads no heavy library."""

import csv
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from functools import partial, wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import apportion as ap
from apportion.cli.objects import as_budget, as_estimand, build
from apportion.errors import InputError, listing
from apportion.parallel.progress import showing


def in_panel(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, **settings)


_game, _method, _reading = (partial(in_panel, name) for name in ("Game", "Method", "Reading"))
Repeated = list[str] | None
POPULATION = "The population to compare with: a table, a Gaussian's .json, or module:object."
_MODELS = "A file of XGBoost, LightGBM, CatBoost or skops, or module:object."
_ABSENCES = (
    "interventional, conditional, causal, mean, missing, path, local(k=20) or module:object."
)
_SAMPLERS = "For conditional and causal: gaussian, copula, forest, ... or module:object."
_SCALES = (
    "raw, prediction, probability, log-odds, loss, loss-of-mean, rank, decision(0.5) or "
    "module:object."
)
_ESTIMANDS = "shapley, banzhaf, shapley-interactions, faith-shapley(order=3), ... or module:object."
_STAGE = "For causal: columns a,b of one stage. Repeat it, causes first."
_CONFOUNDED = "For causal: a stage's columns share a hidden cause."
_OFFSET = "The column of a base margin, init score or log exposure. Repeat it for each class."
_ARCHIVE = "Keep every evaluation in this file; running again resumes."

ModelName = Annotated[str, Argument(help=_MODELS)]
RowsPath = Annotated[Path, Argument(help="The rows to explain: .csv, .tsv, .parquet or .xlsx.")]
EstimandName = Annotated[str | None, _method(_ESTIMANDS)]
EstimatorName = Annotated[str | None, _method("auto, tree, enumeration, surrogate, ...")]
Tolerance = Annotated[float | None, _method("Stop sampling at this relative error.")]
Seed = Annotated[int, _method("Seeds the sampling.")]
Json = Annotated[bool, in_panel("Output", "Print the result as JSON.", "--json")]
_Progress = Annotated[
    bool | None, in_panel("Output", "Show a progress bar. Default: in a terminal, after 2 seconds.")
]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer sees each field of a dataclass parameter as an option, and also --progress."""
    parameters = signature(command).parameters
    groups = {
        name: signature(parameter.annotation).parameters
        for name, parameter in parameters.items()
        if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation)
    }

    @wraps(command)
    def gathered(progress: bool | None = None, **given: Any) -> None:
        for name, fields in groups.items():
            given[name] = parameters[name].annotation(**{f: given.pop(f) for f in fields})
        with showing("auto" if progress is None else progress):
            command(**given)

    flat = [
        field.replace(kind=field.KEYWORD_ONLY)
        for name, parameter in parameters.items()
        for field in groups.get(name, {name: parameter}).values()
    ]
    flat.append(Parameter("progress", Parameter.KEYWORD_ONLY, default=None, annotation=_Progress))
    gathered.__signature__ = Signature(flat)  # type: ignore[attr-defined]
    gathered.__annotations__ = {field.name: field.annotation for field in flat}
    return gathered


@dataclass(frozen=True)
class ReadingArguments:
    allow_pickle: Annotated[
        bool, _reading("Load a pickled model, which runs its code.", "--allow-pickle")
    ] = False
    trust: Annotated[Repeated, _reading("A type to accept in a skops file. Repeatable.")] = None
    index: Annotated[str | None, _reading("The column that labels the rows.")] = None
    ignore: Annotated[Repeated, _reading("A column to leave out. Repeatable.")] = None
    categorical: Annotated[Repeated, _reading("A column to read as categories. Repeatable.")] = None
    decimal: Annotated[
        Literal["point", "comma"] | None, _reading("The decimal mark, where it is unclear.")
    ] = None
    spaces: Annotated[
        Literal["strip", "keep"] | None, _reading("What to do with spaces around categories.")
    ] = None
    encoding: Annotated[str | None, _reading("Of the text files that are not UTF-8.")] = None
    sheet: Annotated[str | None, _reading("The sheet of a workbook that has several.")] = None


@dataclass(frozen=True)
class MethodArguments:
    estimand: EstimandName = "shapley"
    estimator: EstimatorName = "auto"
    budget: Annotated[str | None, _method("Most coalitions per row: 2000, 25% or all.")] = None
    tolerance: Tolerance = None
    seed: Seed = 0
    archive: Annotated[Path | None, _method(_ARCHIVE)] = None

    def arguments(self) -> dict[str, Any]:
        return vars(self) | {
            "estimand": as_estimand(self.estimand),
            "estimator": self.estimator or "auto",
            "budget": as_budget(self.budget),
        }


@dataclass(frozen=True)
class GameArguments:
    weights: Annotated[str | None, _game("The background's column of weights.")] = None
    absence: Annotated[str, _game(_ABSENCES)] = "interventional"
    sampler: Annotated[str | None, _game(_SAMPLERS)] = None
    order: Annotated[Repeated, _game(_STAGE)] = None
    confounded: Annotated[bool, _game(_CONFOUNDED, "--confounded")] = False
    scale: Annotated[str, _game(_SCALES)] = "raw"
    target: Annotated[str | None, _game("The class or output to explain.")] = None
    y: Annotated[str | None, _game("The column of true outcomes, for --scale loss.", "--y")] = None
    offset: Annotated[Repeated, _game(_OFFSET)] = None
    group: Annotated[Repeated, _game("Merge columns into one player: NAME=a,b. Repeatable.")] = None

    def arguments(self) -> dict[str, Any]:
        named = as_named("--group", self.group, "its columns, as in car=make,age")
        groups = {name: _as_columns(columns) for name, columns in named.items()} or None
        return {"scale": as_scale(self.scale), "groups": groups, "offset": self.offset or None}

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


def as_option(name: str, value: str) -> str:
    """One of the library's arguments, as it is typed here."""
    option = "--" + {"groups": "group", "executor": "scheduler"}.get(name, name).replace("_", "-")
    return f"{option} {shlex.quote(value)}" if value else option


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


def _as_columns(text: str) -> list[str]:
    """Names between commas. One that holds a comma is quoted, as in a CSV."""
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True), [])]
