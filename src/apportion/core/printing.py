"""A result as text: its question, then a short table."""

from typing import TYPE_CHECKING

import numpy as np

from apportion.formatting import format_number, leading_outputs, scale_of

if TYPE_CHECKING:
    from apportion.core.explanation import Explanation

MOST_LINES = 12
MOST_OUTPUTS = 4
LONGEST_NAME = 48


def as_text(result: "Explanation", stands_for: int | None = None) -> str:
    """`stands_for` is the number of rows whose means the result's own rows hold."""
    manifest = result.manifest
    lines = [result.statement(), *_table(result, stands_for)]
    if result.unread:
        shown = ", ".join(map(str, result.unread[:MOST_LINES]))
        lines.append(f"Not read by the model: {shown}{', ...' * (len(result.unread) > MOST_LINES)}")
    return "\n".join(map(printable, [*lines, *manifest.notes]))


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a name cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def aligned(cells: list[list[str]]) -> list[str]:
    """Lines of a table: names to the left, numbers to the right."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip()
        for line in cells
    ]


def term_name(term: tuple[object, ...]) -> str:
    name = printable(" x ".join(map(str, term)))
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 3] + "..."


def ranked_outputs(result: "Explanation") -> list[int]:
    """The outputs' positions, the highest mean prediction first. Tokens keep their order."""
    count = max(1, len(result.outputs))
    if result.manifest.scale_parameters.get("per_token"):
        return list(range(count))
    return leading_outputs(np.reshape(result.prediction, (-1, count)).mean(0), count).tolist()


def precision(result: "Explanation") -> str:
    if result.exact:
        return "exact" if result.refits is None else "closed form of a fitted model, see fit_stderr"
    sampled = f"sampled, {result.manifest.evaluations:,} evaluations"
    if draws := result.manifest.background_draws:
        sampled = f"sampled, up to {draws:,} draws from the background for a row"
    if result.manifest.tolerance:
        sampled += f", tolerance {result.manifest.tolerance:g}"
        return sampled + ("" if result.converged else " NOT reached")
    return sampled + ("" if result.converged else ", leading players NOT settled")


def _table(result: "Explanation", stands_for: int | None) -> list[str]:
    values = result.as_cube(result.values)
    error_names = ["stderr"] * (not result.exact) + ["fit_stderr"] * (result.refits is not None)
    rows, terms, outputs = values.shape
    sizes = np.abs(values).mean(0)
    ends = [
        np.reshape(end, (rows, outputs)).mean(0) for end in (result.base_value, result.prediction)
    ]
    kept = sorted(ranked_outputs(result)[:MOST_OUTPUTS])
    order = np.argsort(-sizes[:, kept].sum(1), kind="stable")[:MOST_LINES]
    mean = "mean " * (rows > 1)
    heading = f"mean |value| of {stands_for or rows:,} rows" if rows > 1 else "value"

    names = ["", *(term_name(result.terms[term]) for term in order)]
    columns = [[*names, f"{mean}base value", f"{mean}prediction"]]
    for output in kept:
        title = f"{heading} ({result.outputs[output]})" if result.outputs else heading
        shown = sizes[order, output] if rows > 1 else values[0, order, output]
        scale = scale_of(shown, ends[1][output])
        numbers = [*shown, ends[0][output], ends[1][output]]
        columns.append([title, *(format_number(x, scale=scale, fixed=True) for x in numbers)])
        for name in error_names:
            errors = result.as_cube(getattr(result, name))[:, order, output].mean(0)
            texts = [format_number(error, 2, scale=scale) for error in errors]
            columns.append([f"{mean}{name}", *texts, "", ""])
    lines = aligned([list(line) for line in zip(*columns, strict=True)])
    if terms > len(order):
        lines.insert(-2, f"... and {terms - len(order):,} smaller terms")
    if outputs > MOST_OUTPUTS:
        lines.append(f"... and {outputs - MOST_OUTPUTS:,} more outputs")
    return lines
