"""An audit's answers: as text, as data and as a report."""

import json
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from apportion.auditing.answer import Answer
from apportion.core.method import Location
from apportion.core.printing import printable
from apportion.errors import InputError
from apportion.files import write_text
from apportion.game import Floats
from apportion.tables.result import TableExplanation

TOPICS = ("scale", "population", "absence", "grouping", "proxies", "purpose", "stability")
REPORTS = (".html", ".htm", ".json")


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """An `Answer` to each of seven questions about `explanation`.

    `background_stderr` (rows, players) is each value's standard error from the background's being
    a sample, or None where that cannot be measured. `sampling` says what was left out to save time.
    """

    scale: Answer
    population: Answer
    absence: Answer
    grouping: Answer
    proxies: Answer
    purpose: Answer
    stability: Answer
    explanation: TableExplanation = field(kw_only=True)
    background_stderr: Floats | None = field(kw_only=True)
    top: int = field(kw_only=True)
    sampling: tuple[str, ...] = field(kw_only=True)

    @property
    def answers(self) -> dict[str, Answer]:
        return {topic: getattr(self, topic) for topic in TOPICS}

    def to_frame(self) -> pd.DataFrame:
        """A line for each question, with its verdict and finding."""
        lines = [(topic, a.question, a.verdict, a.finding) for topic, a in self.answers.items()]
        return pd.DataFrame(lines, columns=["topic", "question", "verdict", "finding"])

    def to_json(self) -> str:
        """The findings, all their tables, and the manifest of every explanation compared."""
        data = {
            "question": self.explanation.statement(),
            "top": self.top,
            "sampling": self.sampling,
            "answers": {topic: _as_data(answer) for topic, answer in self.answers.items()},
            "manifest": self.explanation.manifest.model_dump(),
        }
        return json.dumps(data, indent=2)

    def to_html(self) -> str:
        """The report: a whole page, with no scripts and nothing to fetch."""
        from apportion.auditing.report import report

        return report(self)

    def save(self, path: Location) -> None:
        """Write the report to an .html file, or the data to a .json file."""
        file = Path(path)
        if file.suffix.lower() not in REPORTS:
            raise InputError(f"Cannot write {str(file)!r}. Give it the ending .html or .json.")
        write_text(self.to_json() if file.suffix.lower() == ".json" else self.to_html(), file)

    def __repr__(self) -> str:
        lines = [printable(f"Audit of: {self.explanation.statement()}")]
        for number, answer in enumerate(self.answers.values(), 1):
            lines += ["", f"{number}. {answer.question} [{answer.verdict}]"]
            lines += [f"   {line}" for line in textwrap.wrap(printable(answer.finding), 96)]
        if self.sampling:
            lines += ["", *textwrap.wrap(printable(" ".join(self.sampling)), 99)]
        return "\n".join(lines)


def _as_data(answer: Answer) -> dict[str, Any]:
    results = answer.comparison.results if answer.comparison else {}
    return {
        "question": answer.question,
        "verdict": answer.verdict,
        "finding": answer.finding,
        "notes": answer.notes,
        "tables": {
            name: json.loads(
                table.to_json(
                    orient="records", double_precision=15, date_format="iso", default_handler=str
                )
            )
            for name, table in answer.tables.items()
        },
        "compared": {name: result.manifest.model_dump() for name, result in results.items()},
    }
