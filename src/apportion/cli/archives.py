"""`apportion show` and `apportion reanalyze`: results from an archive, with no model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import apportion as ap
from apportion.cli import options
from apportion.cli.config import Config
from apportion.cli.objects import as_estimand, build
from apportion.cli.options import with_groups
from apportion.cli.writing import TableOutputArguments
from apportion.errors import InputError

ArchivePath = Annotated[Path, Argument(help="An archive, as --archive or result.save() wrote it.")]


@with_groups
def show(archive: ArchivePath, *, outputs: TableOutputArguments, config: Config = None) -> None:
    """Print or export the result in an archive.

    Examples:

    apportion show run.apportion

    apportion show run.apportion --out values.xlsx --plot values.png

    apportion show run.apportion --reasons notices.csv --top 4 --codes codes.csv
    """
    outputs.check([archive, config])
    outputs.deliver(ap.load(archive))


@with_groups
def reanalyze(
    archive: ArchivePath,
    estimand: options.EstimandName = None,
    estimator: options.EstimatorName = None,
    value: Annotated[
        str | None,
        Option(help="For a prompt: another value function, by name or as module:object."),
    ] = None,
    save: Annotated[Path | None, Option(help="Write the new result as an archive.")] = None,
    *,
    outputs: TableOutputArguments,
    config: Config = None,
) -> None:
    """Compute another estimand from an archive, with no call to the model.

    Examples:

    apportion reanalyze run.apportion --estimand banzhaf --out banzhaf.csv

    apportion reanalyze run.apportion --estimand "beta-shapley(4, 1)" --save beta.apportion

    apportion reanalyze chat.apportion --value judges:politeness
    """
    outputs.check([archive, save, config])
    if not (estimand or estimator or value):
        raise InputError("Say what to change: --estimand, --estimator or --value. Or use show.")
    result, changes = ap.load(archive), {}
    if value is not None:
        if result.manifest.kind not in ("prompt", "prompts"):
            raise InputError(
                f"--value is for prompts, and this is a {result.manifest.kind}. Drop it."
            )
        from apportion.prompts.values import BY_NAME

        changes["value"] = build("--value", value, BY_NAME)
    result = result.reanalyze(estimand=as_estimand(estimand), estimator=estimator, **changes)
    if save is not None:
        result.save(save)
    outputs.deliver(result)
