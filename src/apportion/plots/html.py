"""Results as HTML, for notebooks and for pages that stand alone. Templates escape all text."""

import base64
import hashlib
import io
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from apportion.core.explanation import Explanation
from apportion.core.printing import ranked_outputs
from apportion.errors import InputError, argument
from apportion.formatting import format_number, scale_of
from apportion.plots import colours, lookup
from apportion.plots.direction import direction
from apportion.plots.entries import shortened
from apportion.plots.lookup import LONGEST_TEXT, MOST_LINES, MOST_OUTPUTS
from apportion.plots.passages import as_prompt, passages
from apportion.plots.view import (
    GAP,
    REACH,
    View,
    all_terms,
    largest,
    left_out,
    other_players,
    spread_over,
)
from apportion.tables.result import TableExplanation

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_MAP_CELLS = 10_000


def render(template: str, **context: Any) -> str:
    """One of the files in templates/. A whole page extends page.html."""
    return _environment().get_template(template).render(context)


def image_source(ax: "Axes") -> str:
    """The figure of `ax` as the `src` of an image, with nothing to fetch. The figure is closed."""
    from matplotlib import pyplot

    figure, buffer = ax.get_figure(root=True), io.BytesIO()
    assert figure is not None
    figure.savefig(buffer, format="png", dpi=160)
    pyplot.close(figure)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def bar_table(views: Mapping[str, View]) -> dict[str, Any]:
    """The argument of the `bars` macro in parts.html: a column of small bars for each view."""
    members = list(views.values())
    first, terms = members[0], all_terms(members)
    heights = np.array([spread_over(terms, view, view.heights) for view in members])
    errors = np.array([spread_over(terms, view, view.errors) for view in members])
    scales = {v.unit: max(w.scale for w in members if w.unit == v.unit) or 1.0 for v in members}
    limits = np.array([[scales[view.unit]] for view in members])
    order = largest(np.nanmax(np.abs(heights) / limits, axis=0), MOST_LINES)
    names = [first.name_and_entry(terms[term]) for term in order]
    hidden = np.setdiff1d([k for k, term in enumerate(terms) if len(term) == 1], order)
    shown, errors = heights[:, order], errors[:, order]
    notes = left_out(len(order), len(terms))
    if first.is_one_row and len(hidden):
        names.append((other_players(len(hidden)), None))
        shown = np.column_stack([shown, np.nansum(heights[:, hidden], axis=1)])
        errors = np.column_stack([errors, np.zeros(len(members))])
        notes *= len(order) + len(hidden) < len(terms)
    shares = shown / np.fmax(limits, np.abs(shown[:, -1:]))
    cells = np.stack([shown, errors, shares], axis=-1).swapaxes(0, 1)
    names = [
        (shortened(name, LONGEST_TEXT), entry and shortened(entry, LONGEST_TEXT))
        for name, entry in names
    ]
    notes += [f"± gives {REACH} standard errors."] * any(v.result.has_error_bars for v in members)
    lines = list(zip(names, cells, strict=True))
    return {
        "views": views,
        "lines": lines,
        "notes": notes,
        "scales": scales,
        "row": first.label,
        "gap": GAP,
    }


def result_html(result: Explanation, *, page: bool = False, rows: int | None = None) -> str:
    """The question and the largest values; then a table's rows, or a prompt's text and map."""
    if rows is not None and not (isinstance(rows, Integral) and rows >= 0):
        raise InputError(f"{argument('rows')} takes a number of rows, 0 or more, not {rows!r}.")
    if "per_sentence" in result.manifest.scale_parameters:
        from apportion.plots.citations import citation_context

        return render(
            "citations_page.html" if page else "citations.html", **citation_context(result)
        )
    outputs, labels = ranked_outputs(result), result.outputs or (None,)
    views = [View.of(result, labels[k]) for k in outputs[:MOST_OUTPUTS]]
    context: dict[str, Any] = {"passages": None, "map": None, "figures": [], "lookup": None}
    if result.manifest.kind == "prompt":
        context |= {"passages": passages(views[0]), "map": _token_map(result, outputs)}
        context["figures"] = _media_figures(views[0])
    elif isinstance(result, TableExplanation) and views[0].rows > 1 and rows != 0:
        context |= _lookup(result, rows, page)
    named = {"" if view.output is None else f"output: {view.output}": view for view in views}
    return render(
        "result_page.html" if page else "result.html",
        result=result,
        view=views[0],
        table=bar_table(named),
        hidden_outputs=max(0, len(outputs) - MOST_OUTPUTS),
        **context,
    )


def _lookup(table: TableExplanation, rows: int | None, page: bool) -> dict[str, Any]:
    most_rows, most_bytes = lookup.ON_PAGE if page or rows else lookup.IN_NOTEBOOK
    data, count = lookup.lookup_data(table, rows or most_rows, most_bytes)
    script = (files(__package__) / "templates" / "lookup.js").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return {"lookup": {"json": data, "count": count}, "script": script, "script_hash": digest}


def _media_figures(view: View) -> list[str]:
    if not as_prompt(view.result).layouts:
        return []
    from apportion.plots.media import figures

    return [image_source(ax) for ax in figures(view.result, view.output)]


def _token_map(result: Explanation, outputs: list[int]) -> dict[str, Any] | None:
    """Only of a result that has several outputs: showing a result must not fit it again."""
    if not 1 < len(outputs) <= MOST_MAP_CELLS // len(result.players):
        return None
    arrays = result.values, result.stderr
    values, stderr = (result.by_player(array[None, :, outputs])[0] for array in arrays)
    scale = scale_of(values, result.prediction) or 1.0
    cells = np.stack([values, REACH * stderr, values / scale], axis=-1)
    return {
        "tokens": [result.outputs[k] for k in outputs],
        "lines": list(zip(result.players, cells, strict=True)),
        "predictions": result.prediction[outputs],
        "scale": scale,
    }


def _isolated(name: object) -> Markup:
    """A user's text, which keeps its own writing direction and leaves its neighbours' alone."""
    breakable = Markup("_<wbr>").join(str(name).split("_"))
    return Markup('<bdi dir="{}">{}</bdi>').format(direction(str(name)), breakable)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("apportion.plots"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"colours": colours, "reach": REACH}
    environment.filters["number"] = format_number
    environment.filters["text"] = _isolated
    return environment
