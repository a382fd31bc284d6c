"""Which columns the model reads, which player owns each, and where the background has them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from math import prod
from typing import Any, TypeAlias

import numpy as np

from apportion.data.arrays import ArrayContainer, Shape, Structure
from apportion.data.background import Background
from apportion.data.groupings import Grouping, described
from apportion.data.table import Table
from apportion.errors import InputError, argument, listing
from apportion.estimands.orders import as_blocks, place_blocks
from apportion.game import Flags, Ints, Label, as_label, locate
from apportion.models.base import Adapter, Parsed, Unreadable, parsing
from apportion.tables.cell_players import CellPlayers, divide_cells, is_for_arrays, members_of
from apportion.tables.own_output import inputs_read_by_type

Groups: TypeAlias = Mapping[Any, Any] | Grouping | Sequence[Any] | np.ndarray


@dataclass(frozen=True, eq=False)
class Layout:
    columns: tuple[Label, ...]
    players: tuple[Label, ...]
    owner: Ints  # (columns,) the player of each column
    inputs: Ints  # the column behind each of the model's inputs; -1 for an unused one left out
    read: Flags  # (columns,) whether the column can reach the model's output
    groups: dict[str, list[Label]]
    cells: CellPlayers | None = None  # where the columns are the cells of arrays

    @property
    def taken(self) -> Ints:
        """The columns that are passed to the model, in its order."""
        return self.inputs[self.inputs >= 0]

    @property
    def active(self) -> Flags:
        return np.bincount(self.owner[self.read], minlength=len(self.players)) > 0

    def columns_of(self, name: Label) -> Sequence[Label]:
        """The columns of a group, or else the column of that name."""
        if self.cells and name in self.players:
            return np.flatnonzero(self.owner == self.players.index(name)).tolist()
        return self.groups.get(str(name), [name])

    @property
    def unread(self) -> tuple[Label, ...]:
        return tuple(self.players[player] for player in np.flatnonzero(~self.active))


def as_feature_names(names: Any) -> tuple[Label, ...] | None:
    if names is None:
        return None
    # A vectorizer's `vocabulary_` lists its words in another order than its columns.
    if isinstance(names, str | Mapping | set) or not isinstance(names, Iterable):
        raise InputError(
            f"feature_names must be a list in the columns' order, not {names!r:.80}. A vectorizer "
            "gives one with get_feature_names_out()."
        )
    counts = Counter(map(as_label, names))
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"feature_names repeats {listing(repeated)}. Give each column its own.")
    return tuple(counts)


def lay_out(
    model: Adapter,
    rows: Table,
    background: Table | None,
    groups: Groups | None,
    names: tuple[Label, ...] | None = None,
) -> Layout:
    width, columns = len(rows.columns), rows.names
    if isinstance(arrays := rows.container, ArrayContainer) and not arrays.is_table:
        if names is not None:
            raise InputError("feature_names is for a table. Name the cells of arrays with groups=.")
        if model.offset:
            raise InputError(f"{argument('offset')} names a table's column, and these are arrays.")
        players, cells = divide_cells(arrays.structure, arrays.shapes, groups)
        inputs, read = np.arange(width), np.ones(width, dtype=bool)
        return Layout(columns, players, cells.owner, inputs, read, cells.groups(players), cells)
    if names is not None:
        _check_names(names, rows, background, model)
        columns = names
    offset = np.array(locate(model.offset, columns, "offset column"), dtype=np.intp)
    unused = _or_none(model.unused_inputs)
    if rows.container.named and _aligns_by_name(model, columns):
        inputs = _inputs_by_name(model, rows, unused)
    elif len(offset) and model.width == width - len(offset):
        inputs = np.delete(np.arange(width), offset)
    elif model.width not in (None, width) and not model.takes_any_columns:
        raise InputError(
            f"The model takes {model.width} columns, but the rows have {width}. Without names on "
            "both, columns match by position: pass exactly the model's columns."
        )
    else:
        inputs = np.arange(width)
        if not rows.container.named:
            named = background.names if background and background.container.named else None
            fitting = (own for own in (names, model.features, named) if own and len(own) == width)
            columns = next(fitting, columns)
    inputs = np.append(inputs, offset)
    read = np.zeros(width, dtype=bool)
    read[np.delete(inputs, list(unused))] = True
    members = _members(columns, groups)
    named_groups = {str(name): [columns[i] for i in group] for name, group in members.items()}
    return Layout(columns, *_players(columns, members), inputs, read, named_groups)


def _check_names(
    names: tuple[Label, ...], rows: Table, background: Table | None, model: Adapter
) -> None:
    """They label columns and move none, so they may not contradict any that are known."""
    if len(names) != len(rows.columns):
        raise InputError(
            f"feature_names has {len(names):,} names for {len(rows.columns):,} columns. Give one "
            "for each."
        )
    tables = {"rows": rows, "background": background}
    known = {role: t.names for role, t in tables.items() if t and t.container.named}
    for role, own in (known | {"model": model.features}).items():
        if own and list(map(model.spelled, own)) != list(map(model.spelled, names)):
            raise InputError(
                f"feature_names is not the columns of the {role}, {listing(own)}. Leave it out."
            )


def background_columns(population: Background, rows: Table, layout: Layout, model: Adapter) -> Ints:
    """The position in the background of each column of the rows."""
    background, width = population.table, len(layout.columns)
    if "arrays" in (rows.container.name, background.container.name):
        if population.is_distribution and len(background.columns) == width:
            return np.arange(width)
        return _background_cells(_shapes_of(background), _shapes_of(rows))
    if background.container.named and (rows.container.named or model.features is not None):
        positions = {model.spelled(name): i for i, name in enumerate(background.names)}
        if missing := [name for name in layout.columns if model.spelled(name) not in positions]:
            raise InputError(
                f"The background lacks the columns {listing(missing)}. Add them, or "
                f"{argument('ignore', 'COLUMN', python='leave them out of the rows')}."
            )
        if model.features is None and len(positions) > width:
            ours = set(layout.columns)
            extra = [name for name in background.names if name not in ours]
            raise InputError(
                f"The rows lack the background's columns {listing(extra)}. Give both the same ones."
            )
        order = [positions[model.spelled(name)] for name in layout.columns]
        if model.is_positional and order != sorted(order):
            raise InputError(
                "The model takes its columns by position, but the rows and the background order "
                "theirs differently. Put both in the order that the model was fitted on."
            )
        return np.array(order)
    if len(background.columns) != width:
        raise InputError(
            f"The rows have {width} columns and the background has {len(background.columns)}. "
            "Give both the same ones."
        )
    if (np.diff(layout.taken[: len(layout.taken) - len(model.offset)]) < 0).any():
        raise InputError(
            "The background has no column names, and the rows' columns are not in the model's "
            "order, so it is unclear which is which. Pass the background as a DataFrame."
        )
    return np.arange(width)


def _shapes_of(table: Table) -> dict[Label, Shape]:
    if isinstance(arrays := table.container, ArrayContainer):
        return dict(zip(arrays.structure.keys, arrays.shapes, strict=True))
    return {0: (len(table.columns),)}


def _background_cells(theirs: dict[Label, Shape], ours: dict[Label, Shape]) -> Ints:
    """The inputs of dicts are matched by key."""
    if theirs != ours:
        found, wanted = (
            " and ".join(f"input {k!r} of " * (list(own) != [0]) + described(own[k]) for k in own)
            for own in (theirs, ours)
        )
        raise InputError(
            f"The rows have {wanted}, but the background has {found}. Give it the same inputs and "
            "shapes, with a first axis of rows even if it has only one. A list holds several "
            "inputs, so stack rows in one array."
        )
    ends = np.cumsum([prod(shape) for shape in theirs.values()])
    cells = dict(zip(theirs, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    return np.concatenate([cells[key] for key in ours])


def with_model_categories(background: Background, layout: Layout, model: Adapter) -> Background:
    """Rules that average or measure distances must not take a category's code for a number."""
    if background.is_distribution:
        return background
    inputs = [i for i in _or_none(model.category_inputs) if i < len(layout.inputs)]
    categories = [column for column in layout.inputs[inputs] if column >= 0]
    typed = inputs_read_by_type(model, background.table.select(layout.taken))
    categories += layout.taken[typed].tolist()
    if isinstance(arrays := background.table.container, ArrayContainer):
        categories += arrays.ids.tolist()
    return Background(background.table.with_categories(categories), background.weights)


def feature_owners(parsed: Parsed, layout: Layout) -> Ints:
    """The player that each feature belongs to."""
    counts = np.fromiter(map(len, parsed.sources), np.intp)
    inputs = np.fromiter(chain.from_iterable(parsed.sources), np.intp)
    if inputs.max(initial=0) >= len(layout.inputs):
        raise Unreadable("one of its steps does not work column by column")
    feature, players = np.arange(len(counts)).repeat(counts), layout.owner[layout.inputs[inputs]]
    owners = np.zeros(len(counts), np.intp)
    owners[feature] = players
    if len(shared := feature[owners[feature] != players]):
        mixed = listing(layout.players[p] for p in np.unique(players[feature == shared[0]]))
        raise Unreadable(f"one of its features may combine the players {mixed}")
    return owners


def _or_none(inputs: Callable[[], set[int]]) -> set[int]:
    """What is read from a model's internals, or nothing where they cannot be read."""
    with suppress(Unreadable), parsing():
        return inputs()
    return set()


def _aligns_by_name(model: Adapter, columns: tuple[Label, ...]) -> bool:
    if model.features is None:
        return False
    return not model.takes_any_columns or set(map(model.spelled, columns)) == set(model.features)


def _inputs_by_name(model: Adapter, rows: Table, unused: set[int]) -> Ints:
    columns = rows.names
    exact = {str(name): position for position, name in enumerate(columns)}
    positions = {model.spelled(c.name): position for position, c in enumerate(rows.columns)} | exact
    inputs = np.array([positions.get(name, -1) for name in model.features or ()])
    missing = [
        name for i, name in enumerate(model.features or ()) if inputs[i] < 0 and i not in unused
    ]
    if missing:
        raise InputError(
            f"The rows lack the model's columns {listing(missing)}; they have {listing(columns)}. "
            "Add or rename them."
        )
    return inputs


def _members(columns: tuple[Label, ...], groups: Groups | None) -> dict[Label, list[int]]:
    if groups is None:
        return {}
    if is_for_arrays(groups):
        players, cells = divide_cells(Structure(), ((len(columns),),), groups)
        pairs = zip(players, members_of(cells.owner), strict=True)
        return {name: group for name, group in pairs if group != [name]}
    if not isinstance(groups, Mapping):
        raise InputError(f'groups must be a dict such as {{"name": ["a", "b"]}}, not {groups!r}.')
    members, _ = place_blocks(as_blocks(groups.values()), columns, "column")
    return dict(zip(map(as_label, groups), members, strict=True))


def _players(
    columns: tuple[Label, ...], members: dict[Label, list[int]]
) -> tuple[tuple[Label, ...], Ints]:
    """Each group stands where its first column stood."""
    if not members:
        return columns, np.arange(len(columns))
    owners = {column: name for name, group in members.items() for column in group}
    if clashes := [name for i, name in enumerate(columns) if name in members and i not in owners]:
        raise InputError(f"The group {clashes[0]!r} is named like a column outside it. Rename it.")
    positions: dict[Label, int] = {}
    owner = [
        positions.setdefault(owners.get(i, name), len(positions)) for i, name in enumerate(columns)
    ]
    return tuple(positions), np.array(owner)
