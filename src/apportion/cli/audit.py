"""`apportion audit`: an explanation's assumptions, and whether its reasons survive them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Exit

import apportion as ap
from apportion.cli import options
from apportion.cli.config import Config
from apportion.cli.objects import as_estimand, build
from apportion.cli.options import in_panel
from apportion.cli.writing import NOT_CONVERGED, check_destination
from apportion.errors import InputError

Background = Annotated[
    str,
    in_panel("Game", "The population to compare with: a table, a Gaussian's .json, module:object."),
]
Backgrounds = Annotated[
    list[str] | None, in_panel("Audit", "Another population to try: NAME=FILE. Repeatable.")
]
Protected = Annotated[
    list[str] | None, in_panel("Audit", "A column whose groups' scores to compare. Repeatable.")
]
Purpose = Annotated[
    Literal["observational", "causal", "diagnostic", "communicative"] | None,
    in_panel("Audit", "What the explanation is for."),
]
Scales = Annotated[
    list[str] | None, in_panel("Audit", "A scale to try in place of the usual ones. Repeatable.")
]
Top = Annotated[int, in_panel("Audit", "How many of a row's largest values are its reasons.")]
MaxRows = Annotated[int, in_panel("Size", "Most rows to explain.")]
MaxBackground = Annotated[int, in_panel("Size", "Most rows of a background to use.")]
SampledRows = Annotated[
    int | None, in_panel("Size", "Most rows where there is no closed form. Default: by width.")
]
SampledBackground = Annotated[
    int, in_panel("Size", "Most background rows where there is no closed form.")
]
Report = Annotated[Path | None, in_panel("Output", "Write the report (.html) or its data (.json).")]


def audit(
    model: options.Model,
    rows: options.Rows,
    background: Background,
    backgrounds: Backgrounds = None,
    protected: Protected = None,
    purpose: Purpose = None,
    scales: Scales = None,
    top: Top = 3,
    weights: options.Weights = None,
    absence: options.Absence = "interventional",
    sampler: options.Sampler = None,
    order: options.Order = None,
    confounded: options.Confounded = False,
    scale: options.Scale = "raw",
    target: options.Target = None,
    y: options.Y = None,
    group: options.Group = None,
    estimand: options.Estimand = "shapley",
    tolerance: options.Tolerance = 0.1,
    seed: options.Seed = 0,
    max_rows: MaxRows = 500,
    max_background: MaxBackground = 10_000,
    sampled_rows: SampledRows = None,
    sampled_background: SampledBackground = 200,
    out: Report = None,
    as_json: options.Json = False,
    allow_pickle: options.AllowPickle = False,
    trust: options.Trust = None,
    index: options.Index = None,
    ignore: options.Ignore = None,
    categorical: options.Categorical = None,
    decimal: options.Decimal = None,
    spaces: options.Spaces = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    config: Config = None,
) -> None:
    """Show an explanation's assumptions, and test whether its reasons survive them.

    Examples:

    apportion audit model.json new.csv --background train.csv --out report.html

    apportion audit model.skops new.csv --background train.csv --protected sex --purpose diagnostic

    apportion audit model.json new.csv --background all.csv --backgrounds approved=approved.csv

    apportion audit --config run.toml --order age,sex --order income --json
    """
    from apportion.auditing.result import REPORTS
    from apportion.cli.inputs import Inputs, as_groups, as_scale
    from apportion.solving.printing import printable

    files = _named_files(backgrounds or ())
    if out is not None:
        check_destination(out, REPORTS, [model, rows, background, config, *files.values()])
    question: dict[str, Any] = _games(absence, sampler, order, confounded) | {
        "scale": as_scale(scale),
        "scales": scales and list(map(as_scale, scales)),
        "groups": as_groups(group),
        "estimand": as_estimand(estimand),
        "tolerance": tolerance,
    }
    inputs = Inputs(
        model,
        rows,
        [background, *files.values()],
        allow_pickle=allow_pickle,
        trust=trust,
        index=index,
        ignore=ignore,
        categorical=categorical,
        y=y,
        weights=weights,
        decimal=decimal,
        spaces=spaces,
        encoding=encoding,
        sheet=sheet,
    )
    result = ap.audit(
        inputs.model,
        inputs.rows,
        background=inputs.backgrounds[0],
        backgrounds=dict(zip(files, inputs.backgrounds[1:], strict=True)),
        protected=protected,
        purpose=purpose,
        target=inputs.target(target),
        y=inputs.y,
        top=top,
        max_rows=max_rows,
        max_background=max_background,
        sampled_rows=sampled_rows,
        sampled_background=sampled_background,
        seed=seed,
        **question,
    )
    if out is not None:
        result.save(out)
    if as_json:
        print(result.to_json())
    else:
        where = f"Wrote {out}." if out else "For the evidence, pass --out report.html."
        print(f"{result}\n\n{printable(where)}")
    if not result.explanation.converged:
        raise Exit(NOT_CONVERGED)


def _named_files(texts: Sequence[str]) -> dict[str, str]:
    files: dict[str, str] = {}
    for text in texts:
        name, _, file = text.partition("=")
        if not (name and file) or name in files:
            raise InputError(
                f"--backgrounds takes a new name and a file, as in approved=yes.csv, not {text!r}."
            )
        files[name] = file
    return files


def _games(
    absence: str, sampler: str | None, order: Sequence[str] | None, confounded: bool
) -> dict[str, Any]:
    """The audited game takes the options that it can, and the games beside it take the rest."""
    from apportion.cli.inputs import as_absence, rule_name

    name = rule_name(absence)
    games = {"sampler": build("--sampler", sampler or "auto", {})}
    if name == "causal":
        return games | {"absence": as_absence(absence, sampler, order, confounded)}
    if order or confounded:
        games["order"] = as_absence("causal", sampler, order, confounded)
    if name == "conditional":
        return games | {"absence": as_absence(absence, sampler, None, False), "sampler": "auto"}
    return games | {"absence": as_absence(absence, None, None, False)}
