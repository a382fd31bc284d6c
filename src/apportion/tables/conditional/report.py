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
    """How well each method's v(S) predicts the model on held-out background rows.

    `methods` defaults to those that suit the columns, as for `absence="conditional"`. Each gets a
    line: its mean squared `error`, its `excess` over the best with that gap's `stderr`, and
    whether it is `chosen`, as the first that ties with the best.
    """
    import pandas as pd

    if methods is not None:
        if isinstance(methods, str) or not methods or "auto" in methods:
            raise InputError(
                f'methods must list methods, such as ["copula", "forest"], not {methods!r}.'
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
