"""An audit as one page: the findings, a look-up of rows, then each answer with its evidence."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from apportion.auditing.answer import AuditAnswer
from apportion.auditing.captions import CAPTIONS, HEADINGS
from apportion.auditing.wording import in_words
from apportion.core.explanation import Explanation
from apportion.core.printing import printable
from apportion.formatting import format_number
from apportion.game import Floats, Label
from apportion.plots.html import render
from apportion.plots.view import REACH, largest

if TYPE_CHECKING:
    from apportion.auditing.result import Audit

# A table's further lines fold away, and past the second limit are only in the data.
OPEN_LINES, MOST_LINES = 15, 1000
MOST_GAP_CHARTS, BARS = 6, 8
_SHARES = ("changed", "flipped", "beyond_noise", "share", "missing", "reason_only_together", "rate")
_LABELS = ("row", "column", "partner", "player", "through", "in_doubt", "rival")
# These columns stay in the data: on the page they would crowd out what a reader looks for.
_LEFT_OUT = {
    "populations": ["largest_weight"],
    "groups": ["group"],
    "approvals": ["approved"],
    "gaps": ["explained", "unsplit"],
    "rows": ["refused", "reasons_settled", "signs_settled", "survives"],
}


def report(audit: "Audit") -> str:
    reference = audit.explanation
    return render(
        "audit.html",
        audit=audit,
        manifest=reference.manifest,
        overview=_sizes("Mean size of the contribution", reference, 2 * BARS),
        lookup=_lookup(audit),
        sections=[_section(*pair) for pair in audit.answers.items()],
    )


def _section(topic: str, answer: AuditAnswer) -> dict[str, Any]:
    results = answer.comparison.results if answer.comparison else {}
    charts = [_sizes(name, result, BARS) for name, result in results.items()]
    caption = "The mean size of each column's contribution, in each explanation's units"
    if "gaps" in answer.tables:
        charts = _gap_charts(answer.tables["gaps"], answer.tables["gap_parts"])
        caption = f"Each column's part in the clearest gaps, ± {REACH} standard errors"
    tables = [_table(name, table) for name, table in answer.tables.items()]
    return {
        "topic": topic,
        "answer": answer,
        "charts": charts,
        "caption": caption,
        "tables": [table for table in tables if table["open"]],
        "notes": {name: result.manifest.notes for name, result in results.items()},
    }


def _sizes(heading: str, result: Explanation, most: int) -> dict[str, Any]:
    sizes = np.abs(result.values).mean(0)
    return _chart(heading, result.players, sizes, np.zeros_like(sizes), most, signed=False)


def _gap_charts(gaps: pd.DataFrame, parts: pd.DataFrame) -> list[dict[str, Any]]:
    charts, width = [], len(parts) // len(gaps)
    for k, line in gaps[gaps.beyond_noise].nsmallest(MOST_GAP_CHARTS, "p_value").iterrows():
        own = parts[k * width : (k + 1) * width]
        gap = format_number(line.gap, 3, scale=line.gap, signed=True)
        heading = f'{line.column}: "{line.group}" against "{line.against}", {gap}'
        errors = REACH * own.stderr.to_numpy()
        charts.append(_chart(heading, own.player.tolist(), own.part.to_numpy(), errors, BARS, True))
    return charts


def _chart(
    heading: str, names: Sequence[Label], values: Floats, errors: Floats, most: int, signed: bool
) -> dict[str, Any]:
    """The arguments of the `bar_chart` macro: the largest values, and the sum of the rest."""
    order = largest(values, most + (len(values) == most + 1))
    shown = [printable(str(names[k])) for k in order]
    heights, reaches = values[order].tolist(), errors[order].tolist()
    if rest := len(values) - len(order):
        shown.append(f"{rest:,} more, summed")
        heights.append(float(np.delete(values, order).sum()))
        reaches.append(0.0)
    return {
        "heading": printable(heading),
        "names": shown,
        "values": heights,
        "errors": reaches,
        "signed": signed,
    }


def _lookup(audit: "Audit") -> dict[str, Any]:
    """Every row for the page's script, by column and with names as positions, which is small."""
    table, result = audit.stability.tables["rows"], audit.explanation
    places = {player: k for k, player in enumerate(result.players)}
    scale, top_score = float(np.abs(result.values).max()), float(table.output.abs().max())
    data: dict[str, Any] = {
        "names": [printable(str(player)) for player in result.players],
        "row": [printable(str(label)) for label in table.row],
        "score": [format_number(score, scale=top_score) for score in table.output],
        "reasons": [
            [
                [places[name], format_number(x, 3, scale=scale, signed=True)]
                for name, x in own.items()
            ]
            for own in table.reasons
        ],
    }
    data |= {c: table[c].astype(int).tolist() for c in ("refused", "survives") if c in table}
    return data | {
        c: [places.get(name, -1) for name in table[c]] for c in ("in_doubt", "rival") if c in table
    }


def _table(name: str, table: pd.DataFrame) -> dict[str, Any]:
    table = _arranged(name, table).drop(columns=_LEFT_OUT.get(name, []), errors="ignore")
    title, caption = CAPTIONS[name]
    # The columns of shifts bear the user's names, which say nothing of what they hold.
    kinds = ["share" if name == "shifts" and c != "column" else c for c in table]
    shown = table[:MOST_LINES]
    # The lines of this one table each have their own units.
    cells = [_cells(kind, shown.iloc[:, k], name == "columns") for k, kind in enumerate(kinds)]
    lines = list(zip(*cells, strict=True))
    return {
        "name": name,
        "title": title,
        "caption": caption,
        "headings": [
            HEADINGS.get(c, c.replace("_", " ").capitalize()) if c == kind else printable(c)
            for c, kind in zip(table, kinds, strict=True)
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
            doubtful = table[table.in_doubt.notna()] if "in_doubt" in table else table[:0]
            return doubtful[doubtful.refused] if np.any(table.get("refused", False)) else doubtful
        case "shifts":
            return table.iloc[np.argsort(-table.iloc[:, 1:].max(axis=1), kind="stable")]
        case "credit":
            return table.sort_values(["proxy", "share"], ascending=False)
        case "gaps" | "approvals" if len(table) > OPEN_LINES:
            return table.sort_values("beyond_noise", ascending=False, kind="stable")
        case "gap_parts":
            place = table.groupby(["column", "group", "against"], sort=False).cumcount()
            return table.iloc[np.argsort(place >= OPEN_LINES // (place == 0).sum(), kind="stable")]
    return table


def _cells(kind: str, column: pd.Series, own_units: bool) -> list[str]:
    scale = column.abs().max() if column.dtype.kind == "f" and not own_units else None
    return [_cell(kind, entry, scale) for entry in column]


def _cell(kind: str, entry: Any, scale: float | None) -> str:
    if isinstance(entry, dict):
        top = max(map(abs, entry.values()), default=1)
        each = (
            f"{name} {format_number(x, 3, scale=top, signed=True)}" for name, x in entry.items()
        )
        return printable(", ".join(each))
    if isinstance(entry, tuple):
        return printable(str(entry) if kind in _LABELS else in_words(entry, 10, str))
    if pd.isna(entry):
        return ""
    if kind in _LABELS or not isinstance(entry, Real | np.bool_):
        return printable(str(entry))
    if isinstance(entry, bool | np.bool_):
        return "yes" if entry else "no"
    number = float(entry)
    if kind in _SHARES:
        return f"{number:z.1%}"
    if kind == "p_value":
        return "< 0.0001" if number < 1e-4 else format_number(number, 2)
    if isinstance(entry, Integral):
        return f"{entry:,}"
    return format_number(number, 3, scale=scale or max(abs(number), 1e-3), fixed=bool(scale))
