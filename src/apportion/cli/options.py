"""The arguments and options that commands share. Importing this loads no heavy library."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option


def in_panel(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, **settings)


Model = Annotated[
    str, Argument(help="A file of XGBoost, LightGBM, CatBoost or skops, or module:object.")
]
Rows = Annotated[Path, Argument(help="The rows to explain: .csv, .tsv, .parquet or .xlsx.")]
Archive = Annotated[Path, Argument(help="An archive, as --archive or result.save() wrote it.")]

POPULATION = "The population to compare with: a table, a Gaussian's .json, or module:object."
Background = Annotated[str | None, in_panel("Game", POPULATION)]
Weights = Annotated[str | None, in_panel("Game", "The background's column of weights.")]
Absence = Annotated[
    str,
    in_panel(
        "Game",
        "interventional, conditional, causal, mean, missing, path, local(k=20) or module:object.",
    ),
]
Sampler = Annotated[
    str | None,
    in_panel("Game", "For conditional and causal: gaussian, copula, forest, ... or module:object."),
]
Order = Annotated[
    list[str] | None,
    in_panel("Game", "For causal: columns a,b of one stage. Repeat it, causes first."),
]
Confounded = Annotated[
    bool, in_panel("Game", "For causal: a stage's columns share a hidden cause.", "--confounded")
]
Scale = Annotated[
    str,
    in_panel(
        "Game",
        "raw, prediction, probability, log-odds, loss, rank, decision(0.5) or module:object.",
    ),
]
Target = Annotated[str | None, in_panel("Game", "The class or output to explain.")]
Y = Annotated[str | None, in_panel("Game", "The column of true outcomes, for --scale loss.", "--y")]
Group = Annotated[
    list[str] | None, in_panel("Game", "Merge columns into one player: NAME=a,b. Repeatable.")
]

_ESTIMANDS = "shapley, banzhaf, banzhaf(p=0.3), shapley-interactions, ... or module:object."
Estimand = Annotated[str | None, in_panel("Method", _ESTIMANDS)]
Estimator = Annotated[str | None, in_panel("Method", "auto, tree, enumeration, surrogate, ...")]
Budget = Annotated[str | None, in_panel("Method", "Most coalitions per row: 2000, 25% or all.")]
Tolerance = Annotated[float | None, in_panel("Method", "Stop sampling at this relative error.")]
Seed = Annotated[int, in_panel("Method", "Seeds the sampling.")]
Recording = Annotated[
    Path | None, in_panel("Method", "Keep every evaluation in this file; running again resumes.")
]

AllowPickle = Annotated[
    bool, in_panel("Reading", "Load a pickled model, which runs its code.", "--allow-pickle")
]
Trust = Annotated[
    list[str] | None, in_panel("Reading", "A type to accept in a skops file. Repeatable.")
]
Index = Annotated[str | None, in_panel("Reading", "The column that labels the rows.")]
Ignore = Annotated[list[str] | None, in_panel("Reading", "A column to leave out. Repeatable.")]
Categorical = Annotated[
    list[str] | None, in_panel("Reading", "A column to read as categories. Repeatable.")
]
Decimal = Annotated[
    Literal["point", "comma"] | None, in_panel("Reading", "The decimal mark, where it is unclear.")
]
Spaces = Annotated[
    Literal["strip", "keep"] | None,
    in_panel("Reading", "What to do with spaces around categories."),
]
Encoding = Annotated[str | None, in_panel("Reading", "Of text files. Default: UTF-8.")]
Sheet = Annotated[str | None, in_panel("Reading", "The sheet of a workbook that has several.")]

Out = Annotated[
    Path | None,
    in_panel("Output", "Write the values: .csv, .tsv, .xlsx, .parquet, .json or .html."),
]
Plot = Annotated[Path | None, in_panel("Output", "Draw the values: .png, .svg or .pdf.")]
Json = Annotated[bool, in_panel("Output", "Print the result as JSON.", "--json")]
