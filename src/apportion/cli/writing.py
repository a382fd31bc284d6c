"""Results into files and onto the terminal. A file appears whole, or not at all."""

import json
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

from typer import Exit

from apportion.cli.options import Json, in_panel
from apportion.errors import InputError
from apportion.files import atomically, write_text

if TYPE_CHECKING:
    from apportion.cli.codes import ReasonCodes
    from apportion.cli.lines import LineMaker
    from apportion.core.explanation import Explanation

STREAMED = (".csv", ".tsv", ".parquet")
SHEETS = (*STREAMED, ".xlsx")
TABLES = (*SHEETS, ".json", ".html")
PICTURES = (".png", ".svg", ".pdf")
NOT_CONVERGED = 3
MOST_SHEET_LINES, MOST_SHEET_COLUMNS = 1_048_575, 16_384
_output = partial(in_panel, "Output")


@dataclass(frozen=True)
class OutputArguments:
    out: Annotated[Path | None, _output(f"Write the values: {', '.join(TABLES)}.")] = None
    plot: Annotated[Path | None, _output("Draw the values: .png, .svg or .pdf.")] = None
    as_json: Json = False

    def check(self, others: Iterable[str | Path | None]) -> None:
        """Refuse, before any work, a file that cannot be written or is one of `others`."""
        files = list(others)
        for path, kinds in ((self.out, TABLES), (self.plot, PICTURES)):
            if path is not None:
                check_destination(path, kinds, files)

    def check_length(self, lines: int) -> None:
        if self.out and self.out.suffix.lower() == ".xlsx":
            check_sheet(lines)

    def deliver(self, result: Any) -> None:
        """Of an `Explanation`, or of a set of prompts."""
        self.write(result)
        self.present(result)

    def write(self, result: "Explanation", scratch: Path | None = None) -> None:
        """`scratch` is a folder beside --out, for its draft."""
        if self.out is not None and result.manifest.kind == "prompts":
            from apportion.cli.prompt_sets import write_set

            write_set(cast(Any, result), self.out)
        elif self.out is not None:
            self.check_length(result.values.size)
            write_result(result, self.out, scratch)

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


@dataclass(frozen=True)
class TableOutputArguments(OutputArguments):
    """With the files that only a table's result has."""

    wide: Annotated[
        Path | None, _output(f"Write a column for each player: {', '.join(SHEETS)}.")
    ] = None
    reasons: Annotated[Path | None, _output("Write each row's top reasons, likewise.")] = None
    top: Annotated[int | None, _output("Most reasons for a row. Default: 4.", min=1)] = None
    direction: Annotated[
        Literal["up", "down"] | None, _output("How a reason moves the score. Default: up.")
    ] = None
    codes: Annotated[
        Path | None, _output("A table of reason codes, with columns player, code and text.")
    ] = None

    def check(self, others: Iterable[str | Path | None]) -> None:
        files = [*others, self.codes]
        super().check(files)
        files.append(self.out)
        for path in filter(None, (self.wide, self.reasons)):
            check_destination(path, SHEETS, files)
            files.append(path)
        if (self.top or self.direction or self.codes) and not self.reasons:
            raise InputError("--top, --direction and --codes are for --reasons FILE. Pass it too.")

    def check_players(self, players: Sequence[str]) -> None:
        if self._codes:
            self._codes.of(players)

    @property
    def files(self) -> list[Path]:
        return list(filter(None, (self.out, self.wide, self.reasons)))

    def line_maker(self, path: Path) -> "LineMaker":
        from apportion.cli.layouts import reason_lines, wide_lines
        from apportion.cli.lines import lines_of

        if path != self.reasons:
            return wide_lines if path == self.wide else lines_of
        top, direction = self.top or 4, self.direction or "up"
        return partial(reason_lines, top=top, direction=direction, codes=self._codes)

    def write(self, result: "Explanation", scratch: Path | None = None) -> None:
        if (self.wide or self.reasons) and result.manifest.kind != "table":
            raise InputError(
                f"--wide and --reasons are for tables, and this is a {result.manifest.kind}. "
                "Use --out."
            )
        super().write(result, scratch)
        for path in filter(None, (self.wide, self.reasons)):
            write_result(result, path, make_lines=self.line_maker(path))

    @cached_property
    def _codes(self) -> "ReasonCodes | None":
        from apportion.cli.codes import ReasonCodes

        return ReasonCodes(self.codes) if self.codes else None


def check_sheet(lines: int, columns: int = 0) -> None:
    for count, most, unit in (
        (lines, MOST_SHEET_LINES, "lines"),
        (columns, MOST_SHEET_COLUMNS, "columns"),
    ):
        if count > most:
            raise InputError(
                f"A sheet holds {most:,} {unit}, and the result has at least {count:,}. Write "
                ".parquet or .csv."
            )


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


def write_result(
    result: "Explanation",
    path: Path,
    scratch: Path | None = None,
    make_lines: "LineMaker | None" = None,
) -> None:
    if (kind := path.suffix.lower()) == ".json":
        write_text(as_json(result), path)
    elif kind == ".html":
        write_text(result.to_html(page=True), path)
    else:
        from apportion.cli.lines import RowValues, label_type, lines_of, write_lines

        numbers = RowValues.of(result)
        labels = label_type(numbers.labels, path)
        with atomically(path, scratch) as draft:
            write_lines(result, [numbers], labels, make_lines or lines_of, draft)


def as_json(result: "Explanation") -> str:
    if result.manifest.kind == "prompts":
        from apportion.cli.prompt_sets import set_as_json

        return set_as_json(cast(Any, result))
    frame = result.to_frame(complete=True)
    response = {"response": result.response} if hasattr(result, "response") else {}
    if hasattr(result, "citations") and hasattr(result, "unsupported"):
        cited = result.citations().query("cited").drop(columns=["cited", "supported"])
        response |= {"citations": cited.to_dict("records"), "unsupported": result.unsupported}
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

    if result.manifest.kind == "prompt" and not hasattr(result, "citations"):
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
    if result.manifest.outputs:
        outputs = result.manifest.outputs
        lone = outputs[result.prediction.reshape(-1, len(outputs)).mean(0).argmax()]
    layouts = getattr(result, "layouts", {})
    if len(layouts) == 1 and all(hasattr(span, "piece") for span in getattr(result, "spans", ())):
        from apportion.plots.media import figures

        ax: Any = next(figures(result, lone))
    elif result.manifest.kind == "prompts":
        ax = result.plot.bar(output=lone)
    else:
        ax = result.plot.bar(output=lone if len(result.outputs) > len(SERIES) else None)
    if rows is not None:
        ax.set_xlabel(ax.get_xlabel().replace(f"{len(result.values)} rows", f"{rows:,} rows", 1))
    with atomically(path) as draft:
        ax.get_figure(root=True).savefig(draft, dpi=160)
