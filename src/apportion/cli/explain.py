"""`apportion explain`: a model's output on the rows of a file, divided among the columns."""

from functools import partial
from typing import Annotated

import apportion as ap
from apportion.cli import options
from apportion.cli.cluster import ClusterArguments
from apportion.cli.config import Config
from apportion.cli.options import GameArguments, MethodArguments, ReadingArguments, with_groups
from apportion.cli.writing import STREAMED, TableOutputArguments


@with_groups
def explain(
    model: options.ModelName,
    rows: options.RowsPath,
    background: Annotated[str | None, options.in_panel("Game", options.POPULATION)] = None,
    *,
    game: GameArguments,
    method: MethodArguments,
    outputs: TableOutputArguments,
    reading: ReadingArguments,
    cluster: ClusterArguments,
    config: Config = None,
) -> None:
    """Attribute a model's output on each row of a table to the columns.

    Into .parquet or .csv, with no --archive or --json, any number of rows streams and resumes.

    Examples:

    apportion explain model.json new.csv --background train.csv --out values.csv

    apportion explain model.skops new.xlsx --background train.csv --scale probability --json

    apportion explain model.json new.csv --background train.csv --wide v.csv --reasons why.csv

    apportion explain scoring:predict new.csv --background train.csv --absence conditional

    apportion explain --config run.toml --estimand banzhaf --archive run.apportion
    """
    outputs.check([model, rows, background, method.archive, config])
    question = game.arguments() | method.arguments() | {"absence": game.rule()}

    from apportion.cli.inputs import CommandInputs

    with cluster.executor() as executor:
        inputs = CommandInputs(model, rows, [background] if background else [], game, reading)
        groups = question["groups"] or {}
        merged = {column for columns in groups.values() for column in columns}
        players = [*groups, *(name for name in inputs.players if name not in merged)]
        outputs.check_length(inputs.file.rows * len(players))
        outputs.check_players(players)
        prepare = partial(
            ap.Explainer,
            inputs.model,
            background=inputs.backgrounds[0] if background else None,
            target=inputs.target(game.target),
            threads=cluster.threads,
            **question,
        )
        kinds = {path.suffix.lower() for path in outputs.files}
        # An archive, and JSON, hold the whole result.
        if not kinds or kinds.difference(STREAMED) or method.archive or outputs.as_json:
            table, y = inputs.whole()
            outputs.deliver(prepare(executor=executor)(table, y=y))
            return

        from apportion.cli.streaming.run import FEW_ROWS, StreamedRun
        from apportion.cli.streaming.store import work_on

        explainer, count = prepare(), inputs.file.rows
        words = [game.absence, game.sampler, game.scale, method.estimand, repr((game, method))]
        with work_on(outputs.files[0]) as store:
            stream = StreamedRun(inputs, explainer, words) if count > FEW_ROWS else None
            if stream and count > stream.block_rows:
                makers = {path: outputs.line_maker(path) for path in outputs.files}
                result = stream.write(makers, store, executor, cluster.threads)
            else:
                table, y = inputs.whole()
                result = (prepare(executor=executor) if executor else explainer)(table, y=y)
                outputs.write(result, store.folder)
    outputs.present(result, count if count > len(result.values) else None)
