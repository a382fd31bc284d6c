"""`apportion prompt --prompts`: reading a data set, and writing what holds over it."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from apportion.cli.language import read_prompt
from apportion.cli.options import ReadingArguments, in_panel
from apportion.cli.writing import SHEETS, check_destination
from apportion.errors import InputError
from apportion.files import atomically, write_text

if TYPE_CHECKING:
    import pandas as pd

    from apportion.prompts.sets.result import PromptSetExplanation

_set = partial(in_panel, "Many prompts")


@dataclass(frozen=True)
class PromptSetArguments:
    prompts: Annotated[
        Path | None, _set("A data set of prompts: .jsonl, .json, .csv, .tsv, .parquet or .xlsx.")
    ] = None
    column: Annotated[
        list[str] | None,
        _set("Its column of prompts; twice for a pair. Default: messages, prompt or text."),
    ] = None
    response_column: Annotated[str | None, _set("Its column of responses or classes.")] = None
    index: Annotated[str | None, _set("Its column that labels the prompts.")] = None
    system: Annotated[Path | None, _set("A text file: the system prompt of every prompt.")] = None
    encoding: Annotated[str | None, _set("Of a data set that is not UTF-8.")] = None
    sheet: Annotated[str | None, _set("The sheet of a workbook that has several.")] = None
    importance: Annotated[
        Path | None, _set(f"Write each player's importance over the set: {', '.join(SHEETS)}.")
    ] = None

    def check(self, others: list[Path | None]) -> None:
        given = [name for name, option in vars(self).items() if option]
        if given and not self.prompts:
            raise InputError(f"--{given[0].replace('_', '-')} is for --prompts FILE. Pass it too.")
        if len(self.column or ()) > 2:
            raise InputError(
                "--column names the prompts, or twice a pair's texts. Drop the others."
            )
        if self.importance:
            check_destination(self.importance, SHEETS, [self.prompts, self.system, *others])

    def read(self, response: Any) -> tuple["pd.Series", Any]:
        """The prompts, and their responses or the one for all."""
        from apportion.cli.reading.prompts import read_prompts

        assert self.prompts
        if response is not None and self.response_column:
            raise InputError("--response-column gives the responses. Drop it, or the other one.")
        options = ReadingArguments(index=self.index, encoding=self.encoding, sheet=self.sheet)
        prompts, own = read_prompts(self.prompts, self.column or (), self.response_column, options)
        if self.system:
            system = read_prompt(self.system)
            if not all(isinstance(text, str) for text in (system, *prompts)):
                raise InputError("--system takes a text file, and prompts that are texts. Drop it.")
            prompts = prompts.map(lambda text: [("system", system.strip()), ("user", text)])
        return prompts, own or response


def write_set(results: "PromptSetExplanation", path: Path) -> None:
    if (kind := path.suffix.lower()) == ".json":
        write_text(set_as_json(results), path)
    elif kind == ".html":
        write_text(results.to_html(page=True), path)
    else:
        write_frame(results.to_frame(complete=True), results, path)


def write_frame(frame: "pd.DataFrame", results: "PromptSetExplanation", path: Path) -> None:
    from apportion.cli.lines import as_arrow, question_columns, write_pieces

    lines = {name: as_arrow(column) for name, column in frame.items()}
    with atomically(path) as draft:
        write_pieces(iter([lines | question_columns(results, len(frame))]), results.manifest, draft)


def set_as_json(results: "PromptSetExplanation") -> str:
    def records(frame: "pd.DataFrame") -> list[dict[str, Any]]:
        return frame.astype(object).where(frame.notna(), None).to_dict("records")

    data = {
        "question": results.manifest.statement(),
        "exact": results.exact,
        "converged": results.converged,
        "importance": records(results.importance()),
        "values": records(results.to_frame(complete=True)),
        "manifest": results.manifest.model_dump(),
    }
    return json.dumps(data, indent=2, default=str)
