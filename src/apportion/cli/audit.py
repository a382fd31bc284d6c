"""`apportion audit`: an explanation's assumptions, and whether its reasons survive them."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Exit

import apportion as ap
from apportion.cli import options
from apportion.cli.cluster import ClusterArguments
from apportion.cli.config import Config
from apportion.cli.objects import as_estimand, build
from apportion.cli.options import (
    GameArguments,
    ReadingArguments,
    Repeated,
    as_named,
    as_scale,
    in_panel,
    with_groups,
)
from apportion.cli.writing import NOT_CONVERGED, check_destination

_audit, _size = partial(in_panel, "Audit"), partial(in_panel, "Size")
_Purpose = Literal["observational", "causal", "diagnostic", "communicative"]
_SAMPLED = "where there is no closed form."


@dataclass(frozen=True)
class AuditArguments:
    """Those that `ap.audit` takes as they are."""

    protected: Annotated[
        Repeated, _audit("A column whose groups' scores to compare. Repeatable.")
    ] = None
    direction: Annotated[
        Literal["up", "down"] | None, _audit("The adverse way: audit the reasons that push so.")
    ] = None
    cutoff: Annotated[
        float | None, _audit("The probability or score that decides. Adds approval rates.")
    ] = None
    purpose: Annotated[_Purpose | None, _audit("What the explanation is for.")] = None
    top: Annotated[int, _audit("How many of a row's largest values are its reasons.")] = 3
    tolerance: options.Tolerance = 0.1
    seed: options.Seed = 0
    max_rows: Annotated[int | None, _size("Most rows to explain. Default: all, if exact.")] = None
    max_background: Annotated[int | None, _size("Most rows of a background to use.")] = None
    sampled_rows: Annotated[int | None, _size(f"Most rows {_SAMPLED} Default: by width.")] = None
    sampled_background: Annotated[int, _size(f"Most background rows {_SAMPLED}")] = 200


@with_groups
def audit(
    model: options.ModelName,
    rows: options.RowsPath,
    background: Annotated[str, in_panel("Game", options.POPULATION)],
    *,
    backgrounds: Annotated[Repeated, _audit("Another population: NAME=FILE. Repeatable.")] = None,
    scales: Annotated[Repeated, _audit("A scale in place of the usual ones. Repeatable.")] = None,
    game: GameArguments,
    estimand: options.EstimandName = "shapley",
    settings: AuditArguments,
    out: Annotated[Path | None, in_panel("Output", "The report (.html) or data (.json).")] = None,
    as_json: options.Json = False,
    reading: ReadingArguments,
    cluster: ClusterArguments,
    config: Config = None,
) -> None:
    """Look for gaps between groups and for proxies, and test whether the reasons are firm.

    Examples:

    apportion audit model.json new.csv --background train.csv --out report.html

    apportion audit model.skops new.csv --background train.csv --protected sex --purpose diagnostic

    apportion audit model.json new.csv --background all.csv --direction up --cutoff 0.2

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
    question |= vars(settings) | {"estimand": as_estimand(estimand)}
    with cluster.executor() as executor:
        inputs = CommandInputs(model, rows, [background, *files.values()], game, reading)
        table, y = inputs.whole()
        result = ap.audit(
            inputs.model,
            table,
            background=inputs.backgrounds[0],
            backgrounds=dict(zip(files, inputs.backgrounds[1:], strict=True)),
            target=inputs.target(game.target),
            y=y,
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
