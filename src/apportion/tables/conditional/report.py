"""The comparison of conditional methods, on request."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from apportion.data.background import as_background
from apportion.errors import InputError
from apportion.models import adapt
from apportion.tables.conditional.comparison import compare
from apportion.tables.conditional.methods import MethodFitter
from apportion.tables.conditional.rules import MethodOption, check_method
from apportion.tables.conditional.scored import ScoredBackground
from apportion.tables.layout import Groups, lay_out, with_model_categories
from apportion.tables.scales import ScaleOption, as_scale
from apportion.tables.setting import scorer_for
from apportion.tables.workload import check_modelled

if TYPE_CHECKING:
    import pandas as pd


def compare_conditionals(
    model: Any,
    background: Any,
    *,
    methods: Sequence[MethodOption] | None = None,
    scale: ScaleOption = "raw",
    target: object = None,
    groups: Groups | None = None,
) -> "pd.DataFrame":
    """Compare conditional methods by how well they predict the model on held-out rows.

    This is the comparison behind `absence="conditional"`. Each method is fitted to part of the
    background, and predicts the model's output on the other rows from random subsets of their
    columns. The true conditional distribution has the least error.

    Parameters
    ----------
    model : estimator, booster, module or callable
        The model to be explained, as for `explain`.
    background : array, DataFrame or Background
        At least 20 rows.
    methods : list of str or ConditionalSampler, optional
        Any of "gaussian", "copula", "mixture", "forest", "empirical", "surrogate" and your own
        samplers, with the one that should win a tie first. By default, all that suit the columns.
    scale : str or scale object, default "raw"
        The output that is predicted, as for `explain`.
    target : class label or output position, optional
        Which of several outputs to predict, as for `explain`.
    groups : dict of str to list of columns, optional
        Columns that are present or absent together.

    Returns
    -------
    DataFrame
        A line for each method: its mean squared `error`, its `excess` over the best method, the
        `stderr` of that excess, and whether it is `chosen`, as the first that ties with the best.
        The figures are missing for a method on whose draws the model failed.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=600)
    >>> X = np.c_[x, x**2 + rng.normal(0, 0.1, 600)]
    >>> frame = ap.compare_conditionals(lambda X: X[:, 1], X, methods=["gaussian", "mixture"])
    >>> frame.chosen.to_dict()
    {'gaussian': False, 'mixture': True}
    """
    import pandas as pd

    if methods is not None:
        if isinstance(methods, str) or not methods or "auto" in methods:
            raise InputError(
                f'methods must be a list, such as ["copula", "forest"], not {methods!r}.'
            )
        for method in methods:
            check_method(method)
    adapted, population = adapt(model), as_background(background)
    table = population.table
    layout = lay_out(adapted, table, table, groups)
    check_modelled(layout)
    population = with_model_categories(population, layout, adapted)
    table = population.table
    scorer, _ = scorer_for(adapted, as_scale(scale, adapted), target, layout, population, table)
    scored = ScoredBackground(population, layout, scorer)
    fitter = MethodFitter(scored.training, layout.owner)
    scores = compare(
        methods or fitter.simplest_first(fitter.suited_methods()), fitter, scored.outcomes
    )
    return pd.DataFrame(scores).set_index("method")
