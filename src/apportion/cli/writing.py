"""Results into files and onto the terminal. A file appears whole, or not at all."""

import json
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit

from apportion.cli.options import Json, in_panel
from apportion.errors import InputError
from apportion.files import atomically, write_text

if TYPE_CHECKING:
    from apportion.core.explanation import Explanation

STREAMED = (".csv", ".tsv", ".parquet")
TABLES = (*STREAMED, ".xlsx", ".json", ".html")
PICTURES = (".png", ".svg", ".pdf")
NOT_CONVERGED = 3
MOST_SHEET_LINES = 1_048_575


@dataclass(frozen=True)
class OutputArguments:
    out: Annotated[Path | None, in_panel("Output", f"Write the values: {', '.join(TABLES)}.")] = (
        None
    )
    plot: Annotated[Path | None, in_panel("Output", "Draw the values: .png, .svg or .pdf.")] = None
    as_json: Json = False

    def check(self, others: Iterable[str | Path | None]) -> None:
        """Refuse, before any work, a file that cannot be written or is one of `others`."""
        files = list(others)
        for path, kinds in ((self.out, TABLES), (self.plot, PICTURES)):
            if path is not None:
                check_destination(path, kinds, files)

    def check_length(self, lines: int) -> None:
        if self.out and self.out.suffix.lower() == ".xlsx" and lines > MOST_SHEET_LINES:
            raise InputError(
                f"A sheet holds {MOST_SHEET_LINES:,} lines, and the result has at least "
                f"{lines:,}. Write .parquet or .csv."
            )

    def deliver(self, result: "Explanation") -> None:
        if self.out is not None:
            self.check_length(result.values.size)
            write_result(result, self.out)
        self.present(result)

    def present(self, result: "Explanation", rows: int | None = None) -> None:
        """Draw and print. With `rows`, the result's few rows stand for that many."""
        if self.as_json:
            print(as_json(result))
        else:
            _show(result, rows)
        if self.plot is not None:
            _draw(result, rows, self.plot)
        if not result.converged:
            raise Exit(NOT_CONVERGED)


def check_destination(
    path: Path, kinds: Collection[str], others: Iterable[str | Path | None] = ()
) -> None:
    name, target = repr(str(path)), path.expanduser().resolve()
    if path.suffix.lower() not in kinds:
        raise InputError(f"Cannot write {name}. Give it one of the endings {', '.join(kinds)}.")
    if target.is_dir() or not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise InputError(
            f"Cannot write {name}. Name a file in a folder that exists and is writable."
        )
    if any(other and Path(other).expanduser().resolve() == target for other in others):
        raise InputError(f"Writing {name} would replace a file that this command uses. Rename it.")


def write_result(result: "Explanation", path: Path, scratch: Path | None = None) -> None:
    if (kind := path.suffix.lower()) == ".json":
        write_text(as_json(result), path)
    elif kind == ".html":
        from apportion.plots.html import result_html

        write_text(result_html(result, page=True), path)
    else:
        from apportion.cli.lines import RowValues, label_type, lines_of, write_lines

        numbers = RowValues.of(result)
        lines = lines_of(result, [numbers], label_type(numbers.labels, path))
        with atomically(path, scratch) as draft:
            write_lines(lines, result.manifest, draft)


def as_json(result: "Explanation") -> str:
    frame = result.to_frame(complete=True)
    response = {"response": result.response} if hasattr(result, "response") else {}
    data = {
        "question": result.manifest.statement(),
        **response,
        "base_value": result.base_value.tolist(),
        "prediction": result.prediction.tolist(),
        "exact": result.exact,
        "converged": result.converged,
        "values": frame.astype(object).where(frame.notna(), None).to_dict("records"),
        "manifest": result.manifest.model_dump(),
    }
    return json.dumps(data, indent=2, default=str)


def _show(result: "Explanation", rows: int | None) -> None:
    from apportion.core.printing import as_text

    if result.manifest.kind == "prompt":
        from rich.console import Console

        from apportion.plots.passages import as_prompt
        from apportion.prompts.terminal import coloured

        Console().print(coloured(as_prompt(result)), "", sep="\n", soft_wrap=True)
    print(result if rows is None else as_text(result, rows))


def _draw(result: "Explanation", rows: int | None, path: Path) -> None:
    """Over the image or along the sound, where that holds all the players. Otherwise as bars."""
    from apportion.plots.colours import SERIES

    # Of many outputs, such as classes, the one with the largest prediction.
    lone = None
    if result.outputs:
        lone = result.outputs[result.prediction.reshape(-1, len(result.outputs)).mean(0).argmax()]
    layouts = getattr(result, "layouts", {})
    if len(layouts) == 1 and all(hasattr(span, "piece") for span in getattr(result, "spans", ())):
        from apportion.plots.media import figures

        ax: Any = next(figures(result, lone))
    else:
        ax = result.plot.bar(output=lone if len(result.outputs) > len(SERIES) else None)
    if rows is not None:
        ax.set_xlabel(ax.get_xlabel().replace(f"{len(result.values)} rows", f"{rows:,} rows", 1))
    with atomically(path) as draft:
        ax.get_figure(root=True).savefig(draft, dpi=160)
