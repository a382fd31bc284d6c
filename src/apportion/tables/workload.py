"""Refusing a table's game that cannot finish, before the model is called or anything is fitted."""

import numpy as np

from apportion.core.planner import GameSize, plan_game
from apportion.data.table import Table
from apportion.errors import BudgetError, argument
from apportion.models.networks import NetworkAdapter
from apportion.tables.absence import References
from apportion.tables.layout import Layout
from apportion.tables.setting import Setting

# Most players x columns where the columns are modelled. A row's least sample grows with both.
MOST_MODELLED = 1_000_000
# Most cells of arrays that are modelled. The fit holds a number for each pair of them.
MOST_MODELLED_CELLS = 8192


def check_modelled(layout: Layout) -> None:
    players, columns = len(layout.players), len(layout.columns)
    if layout.cells and columns > MOST_MODELLED_CELLS:
        raise BudgetError(
            f"Modelling the {columns:,} cells of each row is past the limit of "
            f"{MOST_MODELLED_CELLS:,}. Pass {argument('absence', 'interventional')}."
        )
    if players * columns > MOST_MODELLED:
        raise BudgetError(
            f"Modelling {columns:,} columns for {players:,} players is past the limit of "
            f"{MOST_MODELLED:,} for their product. Merge columns with {argument('groups')}, or "
            f"pass {argument('absence', 'interventional')}."
        )


def check_workload(
    setting: Setting, layout: Layout, rows: Table, references: References | None, is_parsed: bool
) -> None:
    """Plan the cheapest game that this setting can turn out to be."""
    active = live = len(layout.players)
    draws, shares_draws = 1, False
    if setting.is_drawn:
        check_modelled(layout)
    elif references is not None:
        active, draws = int(layout.active.sum()), references.per_row
        shares_draws = references.is_shared and not setting.scale.follows_mean
        # Two references, since the row itself is often one.
        ends = references.match(rows.matrix[:1]).reference[[0, -1]]
        ours, theirs = rows.matrix[0], references.matrix[ends]
        differs = layout.read & (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
        # A parsed model may not tell two values apart.
        live = 0 if is_parsed else max(len(np.unique(layout.owner[d])) for d in differs)
    size = GameSize("listed", len(rows), draws, 1, active, live, max(512, 8 * len(layout.players)))
    may_guide = isinstance(setting.model, NetworkAdapter) or setting.method.estimator == "guided"
    size = size._replace(shares_draws=shares_draws, guide_cost=float(may_guide))
    plan_game(size, layout.players, setting.method, is_guess=True)
