"""How the estimates settle as the budget grows."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from apportion.errors import InputError
from apportion.estimands import BY_NAME
from apportion.estimators.base import Evaluations
from apportion.estimators.journal import Journal
from apportion.estimators.ledger import stored_evaluations
from apportion.estimators.samplers import SAMPLERS, make_sampler
from apportion.game import Floats, Label
from apportion.plots import canvas
from apportion.plots.colours import SERIES
from apportion.plots.view import REACH, View, largest, left_out
from apportion.solving.explanation import Explanation

STAGES = 7
Stage = tuple[int, Floats, Floats]  # evaluations, then each term's value and standard error


def convergence(
    result: Explanation,
    others: Sequence[Explanation] = (),
    *,
    row: int | None = None,
    output: Label | None = None,
    top: int = 5,
    ax: Axes | None = None,
) -> Axes:
    """The largest values against the number of evaluations, with their error bands.

    The earlier points are fits to the first of the result's own evaluations, with no call to the
    model, or else `others`: results of the same question at other budgets.
    """
    view = View.of_one_row(result, output, row)
    order = largest(view.heights, top)
    if len(order) > len(SERIES):
        raise InputError(f"A plot tells at most {len(SERIES)} lines apart. Lower top={top}.")
    earlier = [_stage_of(other, view, row) for other in others] or _refitted(view)
    stages = sorted([*earlier, _stage_of(result, view, row)], key=lambda stage: stage[0])
    counts, values, stderr = (np.array(part) for part in zip(*stages, strict=True))

    ax, handles = canvas.prepared(ax, 3.6), []
    for term, colour in zip(order, SERIES, strict=False):
        line, reach = values[:, term], REACH * stderr[:, term]
        handles += ax.plot(counts, line, "o-", color=colour, markersize=3.5)
        ax.fill_between(counts, line - reach, line + reach, color=colour, alpha=0.18, linewidth=0)
    ax.set_xscale("log")
    ax.set_xticks(counts, [f"{count:,}" for count in counts])
    ax.minorticks_off()
    canvas.legend(ax, handles, view.names(order))
    canvas.name_axes(ax, "evaluations", f"value ({view.unit})")
    notes = [*left_out(len(order), len(result.terms)), f"Bands: ±{REACH} standard errors."]
    return canvas.caption(ax, [view.caption()], notes)


def _stage_of(result: Explanation, like: View, row: int | None) -> Stage:
    ours, theirs = like.result.manifest, result.manifest
    asked = [(m.question, m.estimand, m.estimand_parameters) for m in (ours, theirs)]
    if asked[0] != asked[1] or not theirs.evaluations:
        raise InputError(
            "A convergence plot takes runs of one game and estimand at several budgets, not "
            f"{theirs.statement()!r} beside {ours.statement()!r}. Use ap.compare for those."
        )
    view = View.of(result, like.output, row)
    return theirs.evaluations, view.values[0], view.stderr[0]


def _refitted(view: View) -> list[Stage]:
    result, manifest, n = view.result, view.result.manifest, len(view.result.players)
    if result.exact:
        raise InputError("This result is exact, so it has nothing to converge to. Use plot.bar().")
    by_coalition = manifest.estimator in SAMPLERS and result.evidence.kind in ("plain", "averaged")
    if not by_coalition or manifest.estimand not in BY_NAME:
        raise InputError(
            f"This {manifest.estimator} run cannot be fitted again at smaller budgets. Explain "
            "with a few other budgets, and pass those results: plot.convergence([small, medium])."
        )
    seen = stored_evaluations(Journal(result.evidence.entries()), n, view.row or 0)
    estimand = manifest.rebuild_estimand().bind(result.players)
    least = make_sampler(manifest.estimator, n, estimand, manifest.seed).least_budget
    # Samplers draw coalitions in complementary pairs, which an odd count would split.
    counts = np.unique(2 * np.ceil(np.geomspace(least, len(seen), STAGES + 1)[1:-1] / 2))
    stages = []
    for count in counts[(counts >= least) & (counts < len(seen))].astype(int).tolist():
        first = Evaluations(n)
        first.add(seen.coalitions[:count], seen.payoffs[:count])
        fit = make_sampler(manifest.estimator, n, estimand, manifest.seed).fit(first)
        stages.append((count, fit.values[:, view.column], fit.stderr[:, view.column]))
    return stages
