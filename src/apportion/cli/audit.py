"""`apportion audit`: an explanation's assumptions, and whether its reasons survive them."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Exit

import apportion as ap
from apportion.cli import options
from apportion.cli.cluster import Cluster
from apportion.cli.config import Config
from apportion.cli.groups import GameArguments, ReadingArguments, as_named, as_scale, with_groups
from apportion.cli.objects import as_estimand, build
from apportion.cli.options import in_panel
from apportion.cli.writing import NOT_CONVERGED, check_destination

Background = Annotated[str, in_panel("Game", options.POPULATION)]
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


@with_groups
def audit(
    model: options.Model,
    rows: options.Rows,
    background: Background,
    *,
    backgrounds: Backgrounds = None,
    protected: Protected = None,
    purpose: Purpose = None,
    scales: Scales = None,
    top: Top = 3,
    game: GameArguments,
    estimand: options.Estimand = "shapley",
    tolerance: options.Tolerance = 0.1,
    seed: options.Seed = 0,
    max_rows: MaxRows = 500,
    max_background: MaxBackground = 10_000,
    sampled_rows: SampledRows = None,
    sampled_background: SampledBackground = 200,
    out: Report = None,
    as_json: options.Json = False,
    reading: ReadingArguments,
    cluster: Cluster,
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
    from apportion.cli.inputs import CommandInputs
    from apportion.core.printing import printable

    files = as_named("--backgrounds", backgrounds, "a file, as in approved=yes.csv")
    if out is not None:
        check_destination(out, REPORTS, [model, rows, background, config, *files.values()])
    question = game.arguments() | _games(game)
    question["scales"] = scales and list(map(as_scale, scales))
    question |= {"estimand": as_estimand(estimand), "tolerance": tolerance}
    with cluster.executor() as executor:
        inputs = CommandInputs(model, rows, [background, *files.values()], game, reading)
        table, y = inputs.whole()
        result = ap.audit(
            inputs.model,
            table,
            background=inputs.backgrounds[0],
            backgrounds=dict(zip(files, inputs.backgrounds[1:], strict=True)),
            protected=protected,
            purpose=purpose,
            target=inputs.target(game.target),
            y=y,
            top=top,
            max_rows=max_rows,
            max_background=max_background,
            sampled_rows=sampled_rows,
            sampled_background=sampled_background,
            seed=seed,
            executor=executor,
            threads=cluster.threads,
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


def _games(game: GameArguments) -> dict[str, Any]:
    """The audited game takes the options that it can, and the games beside it take the rest."""
    games = {"sampler": build("--sampler", game.sampler or "auto", {})}
    if game.rule_name == "causal":
        return games | {"absence": game.rule()}
    if game.order or game.confounded:
        games["order"] = replace(game, absence="causal").rule()
    unordered = replace(game, order=None, confounded=False)
    if game.rule_name == "conditional":
        return games | {"absence": unordered.rule(), "sampler": "auto"}
    return games | {"absence": replace(unordered, sampler=None).rule()}
