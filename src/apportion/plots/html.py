"""Results as HTML, for notebooks and for pages that stand alone. Templates escape all text."""

import base64
import io
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from apportion.core.explanation import Explanation
from apportion.formatting import format_number
from apportion.plots import colours
from apportion.plots.direction import direction
from apportion.plots.passages import as_prompt, by_token, passages
from apportion.plots.view import REACH, View, all_terms, joined, largest, left_out, spread_over

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_LINES, MOST_OUTPUTS = 15, 4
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
    terms = all_terms(members)
    heights = np.array([spread_over(terms, view, view.heights) for view in members])
    errors = np.array([spread_over(terms, view, view.errors) for view in members])
    limits = np.nanmax(np.abs(heights), axis=1, keepdims=True)
    if len({view.unit for view in members}) == 1:
        limits[:] = limits.max()
    shares = heights / np.where(limits, limits, 1)
    order = largest(np.nanmax(np.abs(shares), axis=0), MOST_LINES)
    lines = [
        (joined(terms[t]), list(zip(heights[:, t], errors[:, t], shares[:, t], strict=True)))
        for t in order
    ]
    sampled = any(view.result.has_error_bars for view in members)
    notes = left_out(len(order), len(terms)) + [f"± gives {REACH} standard errors."] * sampled
    return {"views": views, "lines": lines, "notes": notes}


def result_html(result: Explanation, *, page: bool = False) -> str:
    """The question and the largest values; for a prompt, also its text and its token map."""
    views = [View.of(result, output) for output in result.outputs[:MOST_OUTPUTS] or (None,)]
    context: dict[str, Any] = {"result": result, "passages": None, "map": None, "figures": []}
    if result.manifest.kind == "prompt":
        context |= {"passages": passages(views[0]), "map": _token_map(result)}
        context["figures"] = _media_figures(views[0])
    named = {"" if view.output is None else f"output: {view.output}": view for view in views}
    return render(
        "result_page.html" if page else "result.html",
        table=bar_table(named),
        hidden_outputs=max(0, len(result.outputs) - MOST_OUTPUTS),
        **context,
    )


def _media_figures(view: View) -> list[str]:
    if not as_prompt(view.result).layouts:
        return []
    from apportion.plots.media import figures

    return [image_source(ax) for ax in figures(view.result, view.output)]


def _token_map(result: Explanation) -> dict[str, Any] | None:
    """Only of a result that has an output per token: showing a result must not fit it again."""
    if not 1 < len(result.outputs) <= MOST_MAP_CELLS // len(result.players):
        return None
    tokens, n = by_token(result), len(result.players)
    values, stderr = tokens.values[:n], tokens.stderr[:n]
    cells = np.stack([values, REACH * stderr, values / (np.abs(values).max() or 1.0)], axis=-1)
    return {"tokens": tokens.outputs, "lines": list(zip(tokens.players, cells, strict=True))}


def _isolated(name: object) -> Markup:
    """A user's text, which keeps its own writing direction and leaves its neighbours' alone."""
    return Markup('<bdi dir="{}">{}</bdi>').format(direction(str(name)), str(name))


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
