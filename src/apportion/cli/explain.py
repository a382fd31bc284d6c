"""`apportion explain`: a model's output on the rows of a file, divided among the columns."""

import apportion as ap
from apportion.cli import options
from apportion.cli.config import Config
from apportion.cli.objects import as_budget, as_estimand
from apportion.cli.writing import Outputs


def explain(
    model: options.Model,
    rows: options.Rows,
    background: options.Background = None,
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
    estimator: options.Estimator = "auto",
    budget: options.Budget = None,
    tolerance: options.Tolerance = None,
    seed: options.Seed = 0,
    archive: options.Recording = None,
    out: options.Out = None,
    plot: options.Plot = None,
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
    """Attribute a model's output on each row of a table to the columns.

    Examples:

    apportion explain model.json new.csv --background train.csv --out values.csv

    apportion explain model.skops new.xlsx --background train.csv --scale probability --json

    apportion explain scoring:predict new.csv --background train.csv --absence conditional

    apportion explain --config run.toml --estimand banzhaf --archive run.apportion
    """
    outputs = Outputs(out, plot, as_json)
    outputs.check([model, rows, background, archive, config])

    from apportion.cli.inputs import Inputs, as_absence, as_groups, as_scale

    question = {
        "absence": as_absence(absence, sampler, order, confounded),
        "scale": as_scale(scale),
        "groups": as_groups(group),
        "estimand": as_estimand(estimand),
        "budget": as_budget(budget),
    }
    inputs = Inputs(
        model,
        rows,
        [background] if background else [],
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
    result = ap.explain(
        inputs.model,
        inputs.rows,
        background=inputs.backgrounds[0] if background else None,
        target=inputs.target(target),
        y=inputs.y,
        estimator=estimator or "auto",
        tolerance=tolerance,
        seed=seed,
        archive=archive,
        **question,
    )
    outputs.deliver(result)
