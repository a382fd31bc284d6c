"""The explanation of a table's rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import BaseModel

from apportion.core.explanation import Explanation
from apportion.core.manifest import Manifest, fingerprint
from apportion.core.selection import ByLabel, positions_of
from apportion.core.to_shap import import_shap, to_shap
from apportion.data.arrays import unpacked
from apportion.data.groupings import colour_axis
from apportion.errors import InputError, argument, choose, listing
from apportion.estimands import Estimand
from apportion.estimators.journal import Entry
from apportion.estimators.schema import validated
from apportion.game import Floats, Label, as_label
from apportion.tables import summaries
from apportion.tables.cell_players import CellPlayers
from apportion.tables.reasons import Direction, reasons_frame
from apportion.tables.subject import ExplainedRows

if TYPE_CHECKING:
    import pandas as pd

ROW_ARRAYS = ("values", "stderr", "fit_stderr", "base_value", "prediction")
_ARRAYS = dict.fromkeys(("values", "stderr", "fit_stderr", "total_stderr"))
_LOSSES = {"loss": "mean loss", "loss-of-mean": "loss of the mean prediction"}


class _TableDetails(BaseModel):
    groups: dict[str, list[Label]]


class TableExplanation(Explanation):
    """What `explain` returns: an `Explanation` whose arrays have a first axis of rows.

    `len(result)` counts the rows. `result[key]` selects some by a position, a slice, a list of
    positions or a mask, and `result.loc[key]` by label, as pandas does. A selection keeps its rows
    axis, and can be plotted, saved and reanalysed.

    Attributes
    ----------
    values, stderr, fit_stderr : ndarray of shape (rows, terms) or (rows, terms, outputs)
        The values and their errors. The terms are the players, and then any larger sets.
    base_value, prediction : ndarray of shape (rows,) or (rows, outputs)
        The model's output with every column absent, and with all present.

    Examples
    --------
    >>> import pandas as pd
    >>> import apportion as ap
    >>> X = pd.DataFrame({"debt": [1.0, 5.0], "age": [30.0, 50.0]}, index=["ann", "bob"])
    >>> result = ap.explain(lambda t: t.debt - t.age / 10, X, background=X)
    >>> result.loc["bob"].values
    array([[ 2., -1.]])
    >>> result[result.prediction < 0].index.tolist()
    ['ann']
    """

    subject: ExplainedRows

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, key: Any) -> Self:
        rows = positions_of(key, len(self), self.per_row)
        inputs = fingerprint(str(self.manifest.input_fingerprint), rows)
        refits = self.refits and self.refits._replace(
            arrays=self.refits.arrays | {"changes": self.refits.arrays["changes"][rows]}
        )
        return replace(
            self,
            **{name: getattr(self, name)[rows] for name in ROW_ARRAYS},
            manifest=self.manifest.model_copy(update={"input_fingerprint": inputs}),
            evidence=self.evidence.take(rows),
            subject=self.subject.take(rows),
            refits=refits,
        )

    @property
    def loc(self) -> ByLabel[Self]:
        """Selects rows by label: `result.loc["ann"]`, or `result.loc["2024-03"]` for a month."""
        return ByLabel(self.index, self.__getitem__)

    @property
    def index(self) -> "pd.Index":
        """The rows' own pandas index, otherwise their positions."""
        return self.subject.index

    @property
    def data(self) -> "pd.DataFrame":
        """The rows that were explained, as numbers, times and categories of text."""
        return self.subject.frame()

    def to_wide(
        self, *, of: str = "values", output: Label | None = None, complete: bool = False
    ) -> "pd.DataFrame":
        """A frame with the rows' own index and a column for each player, in order.

        Parameters
        ----------
        of : {"values", "stderr", "fit_stderr", "total_stderr"}, default "values"
            What the cells hold.
        output : label, optional
            One class or output. Where there are several, the columns otherwise have a first level
            that names it.
        complete : bool, default False
            Whether to end with the columns `base_value` and `prediction`.

        Returns
        -------
        pandas.DataFrame
            A pair of players is named "a x b". `attrs["question"]` states the question.

        Examples
        --------
        >>> import pandas as pd
        >>> import apportion as ap
        >>> X = pd.DataFrame({"debt": [1.0, 5.0], "age": [30.0, 50.0]}, index=["ann", "bob"])
        >>> ap.explain(lambda t: t.debt - t.age / 10, X, background=X).to_wide()
             debt  age
        ann  -2.0  1.0
        bob   2.0 -1.0
        """
        import pandas as pd

        choose("of", of, _ARRAYS)
        outputs, cube = self.output_positions(output), self.as_cube(getattr(self, of))
        names = [term[0] if len(term) == 1 else " x ".join(map(str, term)) for term in self.terms]
        if complete:
            names += ["base_value", "prediction"]
            cube = np.hstack([cube, self.as_cube(self.base_value), self.as_cube(self.prediction)])
        columns = pd.Index(names)
        if len(outputs) > 1:
            columns = pd.MultiIndex.from_product([self.outputs, names], names=["output", "player"])
        cells = cube.transpose(0, 2, 1)[:, outputs].reshape(len(self), -1)
        frame = pd.DataFrame(cells, self.index, columns, copy=False)
        frame.attrs["question"] = self.manifest.statement()
        return frame

    def to_array(self, *, of: str = "values", output: Label | None = None) -> Any:
        """The values in the input's own shape. A player's value is split evenly among its cells.

        Parameters
        ----------
        of : {"values", "stderr", "fit_stderr", "total_stderr"}, default "values"
            What the cells hold.
        output : label, optional
            One class or output. Where there are several, they otherwise add a last axis.

        Returns
        -------
        ndarray
            For several inputs, a tuple or dict like theirs. Interactions are left out.

        Examples
        --------
        >>> import numpy as np
        >>> import apportion as ap
        >>> X = np.array([[[1.0, 2.0], [3.0, 4.0]]])
        >>> total = lambda x: x.sum(axis=(1, 2))
        >>> ap.explain(total, X, background=0 * X, groups=ap.Along(1)).to_array()
        array([[[1.5, 1.5],
                [3.5, 3.5]]])
        """
        choose("of", of, _ARRAYS)
        outputs, cells = self.output_positions(output), self.cell_players
        values = self.by_player(self.as_cube(getattr(self, of)))[..., outputs]
        shares = (values / np.bincount(cells.owner)[:, None])[:, cells.owner]
        return cells.shaped(shares if len(outputs) > 1 else shares[..., 0])

    @property
    def cell_players(self) -> CellPlayers:
        """The shapes of the inputs, and the player of each cell. A table is one input."""
        subject, groups = self.subject, self.manifest.details["groups"]
        if subject.cell_players:
            return subject.cell_players
        owner = np.zeros(len(subject.columns), np.intp)
        for position, player in enumerate(self.players):
            owner[[subject.positions[name] for name in groups.get(str(player), [player])]] = (
                position
            )
        return CellPlayers.of_table(owner)

    def to_frame(self, *, complete: bool = False) -> "pd.DataFrame":
        frame = super().to_frame(complete=complete)
        frame["row"] = self.index.to_flat_index()[frame["row"]]
        return frame

    def to_shap(self, *, relabel: bool = False, image: bool | None = None) -> Any:
        """This result for shap's plots. It needs the shap package.

        Parameters
        ----------
        relabel : bool, default False
            Whether to write the estimand into each name. Estimands other than Shapley's need it.
        image : bool, optional
            Whether it has a value for each pixel, with colours last, for `shap.plots.image`.
            Otherwise it has one for each player, as shap's other plots take it. By default it is
            true for the Shapley values of one input with three axes, of which one holds colours.

        Returns
        -------
        shap.Explanation

        Examples
        --------
        >>> import numpy as np
        >>> import apportion as ap
        >>> X = np.ones((1, 3, 8, 8))
        >>> patches = ap.Blocks((4, 4))
        >>> result = ap.explain(lambda x: x[:, 0, 0, 0], X, background=0 * X, groups=patches)
        >>> result.to_shap().shape, result.to_shap(image=False).shape
        ((1, 8, 8, 3), (1, 4))
        """
        cells = self.cell_players
        colours = colour_axis(cells.shapes[0])
        is_plain = len(cells.shapes) == 1 and self.manifest.estimand == "shapley" and not relabel
        if image and not (is_plain and (colours is not None or len(cells.shapes[0]) == 2)):
            raise InputError(
                "image=True needs the Shapley values of one input of images, with no relabelling. "
                "Use to_array() or plot.overlay()."
            )
        if image or (image is None and is_plain and colours is not None):
            return self._to_shap_image(colours)
        _, positions, counts = np.unique(cells.owner, True, return_counts=True)
        frame = self.data
        shown = frame.iloc[:, positions].to_numpy(object, copy=True)
        # shap's `data` holds numbers: categories and times as codes, and NaN for a table's groups.
        for position in self.subject.levels:
            column = frame.iloc[:, position].astype("category")
            frame.isetitem(position, column.cat.codes.where(column.notna()))
        data, several = frame.to_numpy(np.float64)[:, positions], counts > 1
        means = cells.means(self.subject.cells)[:, several] if self.subject.cell_players else np.nan
        data[:, several] = shown[:, several] = means
        return to_shap(self, relabel, data=data, display_data=shown)

    def _to_shap_image(self, colours: int | None) -> Any:
        values, pixels = (
            np.expand_dims(array, 3) if colours is None else np.moveaxis(array, 1 + colours, 3)
            for shaped in (self.to_array(), self.cell_players.shaped(self.subject.cells.copy()))
            for array in unpacked(shaped)[1]
        )
        if pixels.min() < 0 or pixels.max() > 1:  # bytes or standardised, which shap would clip
            pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
        names = list(map(str, self.outputs)) if len(self.outputs) > 1 else None
        shap = import_shap("to_shap()")
        return shap.Explanation(values, self.base_value.copy(), pixels, output_names=names)

    def reasons(
        self,
        top: int = 4,
        direction: Direction = "up",
        codes: Mapping[Label, Any] | None = None,
        *,
        output: Label | None = None,
    ) -> "pd.DataFrame":
        """Each row's strongest reasons in one direction, as for an adverse-action notice.

        Parameters
        ----------
        top : int, default 4
            The most reasons for a row. It has fewer if fewer players push that way.
        direction : {"up", "down"}, default "up"
            Whether a reason raises the explained score, or lowers it.
        codes : dict, optional
            A code or text for each player; one left out keeps its name. A row gives each code once,
            for the strongest player that has it. To rank by their joint value, use `groups=`.
        output : label, optional
            One class or output, where there are several. By default, all of them.

        Returns
        -------
        pandas.DataFrame
            `row`, `rank` from 1, `player`, any `code`, `value` and its total `stderr`. A reason is
            `settled` if its sign, and its lead over every player left out, exceed 1.96 standard
            errors. Otherwise `rival` names the player that could take its place, if there is one.

        Examples
        --------
        >>> import pandas as pd
        >>> import apportion as ap
        >>> X = pd.DataFrame({"debt": [1.0, 5.0], "age": [30.0, 50.0]}, index=["ann", "bob"])
        >>> result = ap.explain(lambda t: t.debt - t.age / 10, X, background=X)
        >>> result.reasons(codes={"debt": "R07", "age": "R12"})[["row", "code", "value", "settled"]]
           row code  value  settled
        0  ann  R12    1.0     True
        1  bob  R07    2.0     True
        """
        return reasons_frame(self, top, direction, codes, output)

    def importance(self, by: Any = None) -> "pd.DataFrame":
        """Each term's mean absolute value over the rows, largest first.

        Parameters
        ----------
        by : column name, array-like or Series, optional
            Each row's cohort, as `cohorts` reads it.

        Returns
        -------
        pandas.DataFrame
            `player`, `importance` and `stderr`; with `by`, also the `cohort` and its count of
            `rows`. `stderr` treats the rows as a sample of their population, and includes sampling
            error and the error of a fitted conditional model.

        Examples
        --------
        >>> import pandas as pd
        >>> import apportion as ap
        >>> X = pd.DataFrame({"debt": [1.0, 3.0, 2.0, 10.0]})
        >>> result = ap.explain(lambda t: t.debt, X, background=X)
        >>> result.importance(by=["new", "new", "old", "old"])
          cohort player  importance  stderr  rows
        0    new   debt         2.0     1.0     2
        1    old   debt         4.0     2.0     2
        """
        return summaries.summary(self, np.abs(self.as_cube(self.values)), "importance", by)

    def sage(self, by: Any = None) -> "pd.DataFrame":
        """How much each term lowers the loss, on average over the rows, largest first.

        On `scale="loss-of-mean"` this is Covert, Lundberg and Lee's SAGE: the loss of the mean
        prediction. On `scale="loss"` it is the mean loss over replacements, as in permutation
        importance, whose total is larger by the cost of the predictions' spread.

        Parameters
        ----------
        by : column name, array-like or Series, optional
            Each row's cohort, as `cohorts` reads it.

        Returns
        -------
        pandas.DataFrame
            As `importance`, with the reductions under `sage`. `quantity` says which of the two
            they are.

        Examples
        --------
        >>> import pandas as pd
        >>> import apportion as ap
        >>> X = pd.DataFrame({"x": [-1.0, 1.0]})
        >>> for scale in ("loss-of-mean", "loss"):
        ...     result = ap.explain(lambda t: t.x, X, background=X, scale=scale, y=X.x)
        ...     print(*result.sage().loc[0, ["sage", "quantity"]])
        1.0 loss of the mean prediction
        2.0 mean loss
        """
        if self.manifest.scale not in _LOSSES:
            raise InputError(
                f"SAGE is a mean over a loss, but this result is on {self.manifest.scale}. Explain "
                f"with {argument('scale', 'loss-of-mean')} and {argument('y', python='y')}."
            )
        frame = summaries.summary(self, -self.as_cube(self.values), "sage", by)
        return frame.assign(quantity=_LOSSES[self.manifest.scale])

    def cohorts(self, by: Any) -> "pd.Categorical":
        """Each row's cohort, as `importance` and the plots form them.

        Parameters
        ----------
        by : column name, array-like or Series
            A column, a level of the index, or a label for each row. A Series is matched by its
            index. A column of over 12 distinct numbers or times is cut at its quartiles, as are
            fractions that are passed in. Gaps form the cohort "missing".

        Returns
        -------
        pandas.Categorical
            Of up to 1,000 cohorts.

        Examples
        --------
        >>> import pandas as pd
        >>> import apportion as ap
        >>> X = pd.DataFrame({"debt": [1.0, 5.0], "plan": ["plus", None]})
        >>> ap.explain(lambda t: t.debt, X, background=X).cohorts("plan").tolist()
        ['plus', 'missing']
        """
        return summaries.cohorts(self, by)

    def per_row(self, source: Any, name: str) -> "pd.Series":
        """A column, a level of the index or a user's values, over `index`. Errors say `name`."""
        return summaries.per_row(self, source, name)

    def column_of(self, player: Label) -> "pd.Series | None":
        """A player's entry in each row; None for a group of several columns."""
        names = self.manifest.details["groups"].get(str(player), [player])
        return self.per_row(names[0], "player") if len(names) == 1 else None

    def output_positions(self, output: Label | None) -> list[int]:
        """The place of one output on the last axis of `as_cube`, or of all where it is None."""
        if output is None:
            return list(range(max(1, len(self.outputs))))
        if as_label(output) not in self.outputs:
            there = f"are {listing(self.outputs)}" if self.outputs else "is one, without a name"
            raise InputError(f"The output {output!r} does not exist. There {there}.")
        return [self.outputs.index(as_label(output))]

    @staticmethod
    def _fit_stderr_of(refits: Entry, estimand: Estimand) -> Floats:
        from apportion.tables.conditional.fit_error import fit_stderr

        return fit_stderr(refits, estimand)

    def _over_players(self, estimand: Estimand) -> Estimand:
        return self.cell_players.nested(estimand, self.players)

    def _subject_entry(self) -> Entry:
        return self.subject.entry()

    @staticmethod
    def _subject_from(entry: Entry | None, manifest: Manifest, values: Floats) -> ExplainedRows:
        validated(_TableDetails, manifest.details, "its question")
        return ExplainedRows.from_entry(entry, len(values))
