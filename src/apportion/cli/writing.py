"""Results into files and onto the terminal. A file appears whole, or not at all."""

import json
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Exit

from apportion.errors import InputError
from apportion.files import atomically, write_text

if TYPE_CHECKING:
    import pandas as pd

    from apportion.solving.explanation import Explanation

TABLES = (".csv", ".tsv", ".xlsx", ".parquet", ".json", ".html")
PICTURES = (".png", ".svg", ".pdf")
NOT_CONVERGED = 3
MOST_SHEET_LINES = 1_048_575
# A spreadsheet runs a cell that starts with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


@dataclass(frozen=True)
class Outputs:
    """Where a result goes."""

    out: Path | None
    plot: Path | None
    as_json: bool

    def check(self, others: Iterable[str | Path | None]) -> None:
        """Refuse, before any work, a file that cannot be written or is one of `others`."""
        files = list(others)
        for path, kinds in ((self.out, TABLES), (self.plot, PICTURES)):
            if path is not None:
                check_destination(path, kinds, files)

    def deliver(self, result: "Explanation") -> None:
        if self.out is not None:
            write_result(result, self.out)
        if self.plot is not None:
            with atomically(self.plot) as draft:
                figure: Any = result.plot.bar().figure
                figure.savefig(draft, dpi=160)
        if self.as_json:
            print(as_json(result))
        else:
            _show(result)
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


def write_result(result: "Explanation", path: Path) -> None:
    from apportion.plots.html import result_html

    kind = path.suffix.lower()
    if kind in (".json", ".html"):
        write_text(as_json(result) if kind == ".json" else result_html(result, page=True), path)
        return
    frame, manifest = _with_ends(result), result.manifest
    frame.attrs["manifest"] = manifest.model_dump(mode="json")
    # A CSV has no other place to say which question its numbers answer.
    for name in ("estimand", "absence", "scale", "background"):
        if (setting := getattr(manifest, name)) is not None:
            frame[name] = setting
    write_table(frame, path)


def write_table(frame: "pd.DataFrame", path: Path) -> None:
    """As .csv, .tsv, .xlsx or .parquet. No text cell is a formula to a spreadsheet."""
    kind, texts = path.suffix.lower(), frame.select_dtypes(exclude=["number", "bool", "datetime"])
    with atomically(path) as draft:
        if kind == ".parquet":
            frame.astype(dict.fromkeys(texts, "string")).to_parquet(draft, index=False)
        elif kind == ".xlsx":
            _write_workbook(frame, draft)
        else:
            inert = frame.assign(**{name: texts[name].map(_inert) for name in texts})
            inert.to_csv(draft, sep="\t" if kind == ".tsv" else ",", index=False)


def as_json(result: "Explanation") -> str:
    frame = _with_ends(result)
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


def _with_ends(result: "Explanation") -> "pd.DataFrame":
    """The result's frame, with each line's base value and prediction."""
    import numpy as np

    frame, shape = result.to_frame(), result.as_cube(result.values).shape
    for name in ("base_value", "prediction"):
        ends = np.reshape(getattr(result, name), (shape[0], 1, shape[2]))
        frame[name] = np.broadcast_to(ends, shape).ravel()
    return frame


def _show(result: "Explanation") -> None:
    if result.manifest.kind == "prompt":
        from rich.console import Console

        from apportion.plots.passages import as_prompt
        from apportion.prompts.terminal import coloured

        Console().print(coloured(as_prompt(result)), "", sep="\n", soft_wrap=True)
    print(result)


def _inert(cell: object) -> object:
    return (
        f"'{cell}"
        if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
        else cell
    )


def _write_workbook(frame: "pd.DataFrame", path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    from apportion.solving.printing import printable

    if len(frame) > MOST_SHEET_LINES:
        raise InputError(
            f"A sheet holds {MOST_SHEET_LINES:,} lines, and the result has {len(frame):,}. Write "
            ".parquet or .csv."
        )
    book = Workbook(write_only=True)
    sheet = book.create_sheet("values")

    def as_cell(entry: object) -> object:
        if entry is None or isinstance(entry, int | float):
            return entry
        cell = WriteOnlyCell(sheet, printable(str(entry)))
        cell.data_type = "s"  # openpyxl would take a leading "=" for a formula
        return cell

    for line in [list(frame), *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()]:
        sheet.append([as_cell(entry) for entry in line])
    book.save(path)
