"""An archive may hold either fingerprint of a large sparse table, and both resume."""

from contextlib import suppress
from typing import Any

from apportion.data.cells import every_cell_recorded, is_sparse
from apportion.data.table import Table
from apportion.errors import ArchiveError
from apportion.tables.prepared import Prepared
from apportion.tables.result import TableExplanation


def explain_or_resume(prepared: Prepared, table: Table, original: Any, y: Any) -> TableExplanation:
    """The fingerprint of the entries is tried first. That of every cell takes far longer."""
    try:
        return prepared.explain(table, original, y)
    except ArchiveError:
        encodes_sparsely = (
            prepared.closed_form and prepared.route and prepared.route.name == "linear"
        )
        if encodes_sparsely or is_sparse(table.cells) or is_sparse(prepared.coding.cells):
            with every_cell_recorded(), suppress(ArchiveError):
                return Prepared(prepared.setting, table).explain(table, original, y)
        raise
