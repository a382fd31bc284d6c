"""Curves: how the estimates settle as the budget grows, and how the payoff falls under deletion."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from apportion.errors import BudgetError, InputError
from apportion.estimands import BY_NAME, AsymmetricShapley
from apportion.estimators.base import Evaluations
from apportion.estimators.journal import Journal
from apportion.estimators.ledger import stored_evaluations
from apportion.estimators.samplers import SAMPLERS, make_sampler
from apportion.game import Floats, Ints, Label
from apportion.plots import canvas
from apportion.plots.colours import GREY, RAISES, SERIES
from apportion.plots.view import REACH, View, largest, left_out
from apportion.prompts.faithfulness import Faithfulness
from apportion.solving.explanation import Explanation

STAGES = 7
RANDOM_ORDERS = 8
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


def deletion(
    result: Explanation,
    curves: Faithfulness | None = None,
    *,
    row: int | None = None,
    output: Label | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The payoff as players are removed, the highest value first, against random orders.

    An exact result determines these payoffs. For a sampled explanation of a prompt, pass
    `result.faithfulness(model)`.
    """
    view, n = View.of_one_row(result, output, row), len(result.players)
    if curves is not None:
        counts, ranked = curves.deletion.counts, curves.deletion.ranked
        random = curves.deletion.random
        if counts[-1] != n or not np.isclose(ranked[0], view.prediction[0], rtol=1e-3):
            raise InputError("These curves belong to another result. Pass this one's.")
    elif result.exact:
        rng, counts = np.random.default_rng(0), np.arange(n + 1)
        ranked = _removing(view, np.argsort(-view.singles[0], kind="stable"))
        random = np.array([_removing(view, rng.permutation(n)) for _ in range(RANDOM_ORDERS)])
    else:
        prompt = result.manifest.kind == "prompt"
        remedy = "Pass result.faithfulness(model)" if prompt else 'Explain with budget="all"'
        raise BudgetError(f"A deletion curve needs payoffs that were not sampled. {remedy}.")

    ax = canvas.prepared(ax, 3.4)
    mean, reach = random.mean(0), REACH * random.std(0, ddof=1) / np.sqrt(len(random))
    ax.fill_between(counts, mean - reach, mean + reach, color=GREY, alpha=0.2, linewidth=0)
    handles = ax.plot(counts, ranked, "o-", color=RAISES, markersize=3)
    handles += ax.plot(counts, mean, "--", color=GREY)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    canvas.legend(ax, handles, ["highest value first", f"mean of {len(random)} random orders"])
    canvas.name_axes(ax, "players removed", view.unit)
    note = f"A faithful ranking falls faster than chance. Band: ±{REACH} standard errors."
    return canvas.caption(ax, [view.caption()], [note])


def _removing(view: View, order: Ints) -> Floats:
    """The payoffs (n + 1,) as players leave in `order`."""
    result = view.result
    # With a single order allowed, a player's asymmetric value is what it adds on arrival.
    arrivals = AsymmetricShapley([[result.players[player]] for player in order[::-1]])
    added = View.of(result.reanalyze(estimand=arrivals), view.output, view.row).values[0]
    return view.prediction[0] - np.r_[0, added[order].cumsum()]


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
    if manifest.estimator not in SAMPLERS or manifest.estimand not in BY_NAME:
        raise InputError(
            f"This {manifest.estimator} run cannot be fitted again at smaller budgets. Explain "
            "with a few other budgets, and pass those results: plot.convergence([small, medium])."
        )
    seen = stored_evaluations(Journal(result.evidence.entries()), n, view.row or 0)
    estimand = manifest.rebuild_estimand().bind(result.players)
    column = result.outputs.index(view.output) if view.output is not None else 0
    least = make_sampler(manifest.estimator, n, estimand, manifest.seed).least_budget
    # Samplers draw coalitions in complementary pairs, which an odd count would split.
    counts = np.unique(2 * np.ceil(np.geomspace(least, len(seen), STAGES + 1)[1:-1] / 2))
    stages = []
    for count in counts[(counts >= least) & (counts < len(seen))].astype(int).tolist():
        first = Evaluations(n)
        first.add(seen.coalitions[:count], seen.payoffs[:count])
        fit = make_sampler(manifest.estimator, n, estimand, manifest.seed).fit(first)
        stages.append((count, fit.values[:, column], fit.stderr[:, column]))
    return stages
