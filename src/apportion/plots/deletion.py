"""Whether a ranking holds up: how the payoff falls as players are removed in its order."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from apportion.core.explanation import Explanation
from apportion.errors import BudgetError, InputError
from apportion.estimands import AsymmetricShapley
from apportion.exact.evidence import ParsedEvidence
from apportion.game import Floats, Ints, Label
from apportion.plots import canvas
from apportion.plots.colours import GREY, RAISES
from apportion.plots.view import REACH, Row, View
from apportion.prompts.faithfulness import Faithfulness

RANDOM_ORDERS = 8
MOST_STEPS = 50


def deletion(
    result: Explanation,
    curves: Faithfulness | None = None,
    *,
    row: Row | None = None,
    output: Label | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The payoff as players are removed, the highest value first, against random orders.

    Parameters
    ----------
    curves : Faithfulness, optional
        `result.faithfulness(model)`, which a sampled explanation of a prompt needs. An exact result
        determines the curves itself.
    row : int or label, optional
        One row: an integer is a position, and anything else a label of the index. For an integer
        label, plot `result.loc[label]`. Needed where there are several.
    output : label, optional
        One of `result.outputs`. Needed where there are several.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The plot, with the result's question as its caption.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> X = np.random.default_rng(0).normal(size=(40, 3))
    >>> result = ap.explain(lambda x: x[:, 0] * x[:, 1] + x[:, 2], X, background=X[:5])
    >>> ax = result.plot.deletion(row=0)
    """
    view, n = View.of_one_row(result, output, row), len(result.players)
    if curves is not None:
        counts, ranked = curves.deletion.counts, curves.deletion.ranked
        random = curves.deletion.random
        if counts[-1] != n or not np.isclose(ranked[0], view.prediction[0], rtol=1e-3):
            raise InputError("These curves belong to another result. Pass this one's.")
    elif result.exact:
        rng, counts = (
            np.random.default_rng(0),
            np.linspace(0, n, min(n, MOST_STEPS) + 1).round().astype(np.intp),
        )
        ranked = _removing(view, np.argsort(-view.singles[0], kind="stable"), counts)
        random = np.array(
            [_removing(view, rng.permutation(n), counts) for _ in range(RANDOM_ORDERS)]
        )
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


def _removing(view: View, order: Ints, counts: Ints) -> Floats:
    """The payoff once each of `counts` players have left, in `order`."""
    result = view.result
    if isinstance(result.evidence, ParsedEvidence):
        return _removing_in_trees(view, result.evidence, order, counts)
    # With a single order allowed, a player's asymmetric value is what it adds on arrival.
    arrivals = AsymmetricShapley([[result.players[player]] for player in order[::-1]])
    added = View.of(result.reanalyze(estimand=arrivals), view.output, view.row).values[0]
    return view.prediction[0] - np.r_[0, added[order].cumsum()][counts]


def _removing_in_trees(view: View, trees: ParsedEvidence, order: Ints, counts: Ints) -> Floats:
    query = trees.query
    if query.references is None:
        raise InputError("The path game has no rows to fill in from. Explain with a background.")
    references, weights, matches = query.references
    if matches is not None:
        own = matches[0] == view.row
        references, weights = references[matches[1][own]], matches[2][own]
    row, leaves_at = query.rows[view.row or 0], order.argsort()[query.owners]
    mixtures = (np.where(leaves_at < count, references, row) for count in counts)
    sums = np.array([weights @ trees.model.predict(mixed)[:, view.column] for mixed in mixtures])
    # The trees' sum lacks the model's intercept, which the prediction supplies.
    return sums - sums[0] + view.prediction[0]
