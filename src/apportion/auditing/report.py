"""An audit as one page: the findings, then each question's figures and tables."""

from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from apportion.auditing.answer import MATERIAL, Answer, in_words
from apportion.core.printing import printable
from apportion.plots import canvas
from apportion.plots.gaps import gap_parts
from apportion.plots.html import image_source, render

if TYPE_CHECKING:
    from apportion.auditing.result import Audit

# A table's further lines fold away, and past the second limit are only in the data.
OPEN_LINES, MOST_LINES = 15, 1000
MOST_GAP_FIGURES, BARS = 4, 16
_CHANGES = (
    "Changed: the share of rows with other top reasons than in the audited game. Flipped: with a "
    "top reason of the other sign. Beyond noise: with either, by more than sampling error."
)
_CAPTIONS = {
    "changes": ("How the reasons change", _CHANGES),
    "populations": (
        "Populations",
        "Effective rows: how many of equal weight would give as steady a mean.",
    ),
    "columns": (
        "The background's columns",
        "A number's mean and standard deviation, or a category's commonest level and its share.",
    ),
    "shifts": (
        "How far each population is from the background",
        "The share of its rows that would have to change level or range to match the background. "
        "A small sample shows some by chance.",
    ),
    "pairs": (
        "The most dependent pairs of columns that the model uses",
        "Association runs from 0 to 1, and is about the correlation's size for normal columns.",
    ),
    "groups": (
        "Grouped against separate",
        "Mean sizes of the group's value, of the sum of its columns' separate values, and of the "
        "largest of those; then the share of rows where the group is a top reason but no member.",
    ),
    "credit": (
        "Credit for unused columns",
        "Credit: the mean size of the value. Control: the most that a shuffled column got. "
        "P value: the chance of so strong a tie to a used column, if there were none.",
    ),
    "channels": (
        "The columns that carry each proxy",
        "Share: of the variation in mean output with the unused column. A negative share offsets "
        "the others.",
    ),
    "gaps": (
        "Gaps in mean score between protected groups",
        "A gap is over all the rows. It is split on a sample of each group, of the size under "
        "Explained; Unsplit is what that sampling leaves over.",
    ),
    "gap_parts": ("Each player's part in the gaps", "Differences in mean interventional value."),
    "purposes": ("Purposes", "Each purpose asks another question, and so needs another game."),
    "noise": (
        "Two kinds of error",
        "Means over the rows. The background's comes from its being a sample, and the estimator's "
        "from sampled coalitions.",
    ),
    "backgrounds": (
        "Other backgrounds",
        f"{_CHANGES} Times noise: the difference in values, over what two samples of one "
        "population would show.",
    ),
    "rows": (
        "Each row's reasons, doubtful rows first",
        "Settled: the margin exceeds its 95% error. Survives: the reasons and signs are the same "
        "against every named background.",
    ),
}
_SHARES = ("changed", "flipped", "beyond_noise", "share", "missing", "reason_only_together")
_LABELS = ("row", "column", "partner", "player", "through")


def report(audit: "Audit") -> str:
    reference = audit.explanation
    return render(
        "audit.html",
        audit=audit,
        manifest=reference.manifest,
        material=MATERIAL,
        overview=image_source(reference.plot.bar(top=10)),
        sections=[_section(audit, *pair) for pair in audit.answers.items()],
    )


def _section(audit: "Audit", topic: str, answer: Answer) -> dict[str, Any]:
    figures, notes = [], list(answer.notes)
    if comparison := answer.comparison:
        figures.append(
            (
                image_source(comparison.plot(top=BARS // len(comparison.names) + 2)),
                ", ".join(comparison.names),
            )
        )
        for name, result in comparison.results.items():
            notes += [f"{name}: {note}" for note in result.manifest.notes]
            notes += [f"{name}: some rows did not reach the tolerance."] * (not result.converged)
    if "gaps" in answer.tables:
        figures += _gap_figures(audit, answer)
    tables = [_table(name, table) for name, table in answer.tables.items() if len(table)]
    return {"topic": topic, "answer": answer, "figures": figures, "tables": tables, "notes": notes}


def _gap_figures(audit: "Audit", answer: Answer) -> list[tuple[str, str]]:
    gaps, parts = answer.tables["gaps"], answer.tables["gap_parts"]
    order = np.lexsort([-gaps.gap.abs(), ~gaps.beyond_noise])
    figures = []
    for _, line in gaps.iloc[order].drop_duplicates("column")[:MOST_GAP_FIGURES].iterrows():
        own = parts[(parts.column == line.column) & (parts.group == line.group)]
        title = f"{line.column}: {line.group} minus {line.against}"
        ax = gap_parts(own.player.tolist(), own.part.to_numpy(), own.stderr.to_numpy())
        canvas.name_axes(ax, f"part in the gap, {canvas.short(title, 52)}")
        canvas.caption(
            ax,
            [f"{title} = {line.gap:z.3g}", gaps.attrs["question"]],
            [canvas.ERROR_BARS, "They treat each group's rows as a sample."],
        )
        figures.append((image_source(ax), title))
    return figures


def _table(name: str, table: pd.DataFrame) -> dict[str, Any]:
    table = _arranged(name, table)
    title, caption = _CAPTIONS[name]
    # The columns of shifts bear the user's names, which say nothing of what they hold.
    kinds = ["share" if name == "shifts" and c != "column" else c for c in table]
    shown = table[:MOST_LINES]
    cells = [[_cell(kind, x) for x in shown.iloc[:, k]] for k, kind in enumerate(kinds)]
    lines = list(zip(*cells, strict=True))
    return {
        "name": name,
        "title": title,
        "caption": caption,
        "headings": [
            _heading(c) if c == kind else printable(c) for c, kind in zip(table, kinds, strict=True)
        ],
        "numeric": [pd.api.types.is_numeric_dtype(dtype) for dtype in table.dtypes],
        "open": lines[:OPEN_LINES],
        "folded": lines[OPEN_LINES:],
        "left_out": len(table) - len(shown),
    }


def _arranged(name: str, table: pd.DataFrame) -> pd.DataFrame:
    """With the lines that matter most first, as the later ones fold away."""
    match name:
        case "rows":
            return table.sort_values(list(table.select_dtypes(bool)), kind="stable")
        case "shifts":
            return table.iloc[np.argsort(-table.iloc[:, 1:].max(axis=1), kind="stable")]
        case "credit":
            return table.sort_values("credit", ascending=False)
        case "gap_parts":
            place = table.groupby(["column", "group"], sort=False).cumcount()
            return table.iloc[np.argsort(place >= OPEN_LINES // (place == 0).sum(), kind="stable")]
        case "groups":
            return table.drop(columns="group")
    return table


def _heading(column: str) -> str:
    return column.replace("_", " ").capitalize()


def _cell(column: str, entry: Any) -> str:
    if isinstance(entry, dict):
        return printable(", ".join(f"{name} {value:+.3g}" for name, value in entry.items()))
    if isinstance(entry, tuple):
        return printable(in_words(entry, 10, str))
    if pd.isna(entry):
        return ""
    if isinstance(entry, bool | np.bool_):
        return "yes" if entry else "no"
    if column in _LABELS or not isinstance(entry, Real):
        return printable(str(entry))
    number = float(entry)
    if column in _SHARES:
        return f"{number:z.1%}"
    if column == "p_value" and number < 1e-4:
        return "< 0.0001"
    return (
        f"{number:,.0f}" if isinstance(entry, Integral) or abs(number) >= 1e3 else f"{number:z.3g}"
    )
