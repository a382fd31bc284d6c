"""The result: values, the question that they answer, and the evidence behind them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from apportion.core.evidence import Evidence, StoredEvaluations
from apportion.core.manifest import Manifest, Question, describe_estimand, library_versions
from apportion.core.method import Location, as_estimand, check_estimator, check_result_size
from apportion.core.printing import as_text, precision
from apportion.core.to_shap import to_shap
from apportion.estimands import BY_NAME, EfficientIndex, Estimand
from apportion.estimands.terms import TermIndex
from apportion.estimators.base import Solution
from apportion.estimators.estimator import Estimator
from apportion.estimators.journal import Entry
from apportion.estimators.schema import DamageError
from apportion.game import Floats, Label

if TYPE_CHECKING:
    import pandas as pd

    from apportion.plots.accessor import Plots


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Values, with the question that they answer and the evidence behind them. It is immutable.

    `solve`, `explain`, `explain_prompt` and `load` make one. A table's result has a first axis of
    rows, and a model of several outputs adds a last axis. Below, these are in brackets.

    Attributes
    ----------
    values : ndarray of shape ([rows,] terms[, outputs])
        The value of each term.
    stderr : ndarray of that shape
        The standard error that comes from sampling; 0 where the values are exact.
    fit_stderr : ndarray of that shape
        The error that comes from fitting a conditional model; 0 where none was fitted.
    total_stderr : ndarray of that shape
        Both errors combined.
    base_value, prediction : float, or ndarray of shape ([rows][, outputs])
        The payoff with no player present, and with all.
    players : tuple of str or int
        Their names.
    terms : tuple of tuples of players
        Each player alone, and then the pairs, triples and so on, up to the estimand's order. Where
        those are very many, a closed form leaves out the ones that the model makes zero.
    outputs : tuple of str or int
        The names of the outputs; empty for a single one without a name.
    unread : tuple of players
        Those that the model does not take.
    exact : bool
        Whether the values have no sampling error.
    converged : bool
        False where the budget ended before the tolerance was reached or, by a prompt's default,
        before the leading players were settled.
    manifest : Manifest
        The game, the estimand and how the values were found.
    plot : Plots
        The figures, such as `plot.bar()`.

    Examples
    --------
    >>> import apportion as ap
    >>> result = ap.solve(lambda S: S.sum(axis=1) >= 2, ["Ann", "Bo", "Cy"])
    >>> result.values.round(3).tolist(), float(result.prediction), result.terms[0]
    ([0.333, 0.333, 0.333], 1.0, ('Ann',))
    """

    values: Floats
    stderr: Floats
    base_value: Floats
    prediction: Floats
    exact: bool
    converged: bool
    manifest: Manifest
    evidence: Evidence = field(kw_only=True)
    fit_stderr: Floats = field(kw_only=True)
    # How the payoffs change under refits of a conditional model: the source of `fit_stderr`.
    refits: Entry | None = field(default=None, kw_only=True)
    # What was explained, for labels and plots. It is saved with the values.
    subject: Any = field(default=None, kw_only=True)
    # Where it has values for only some of the estimand's terms, those.
    kept: TermIndex | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for array in (self.values, self.stderr, self.fit_stderr, self.base_value, self.prediction):
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    @classmethod
    def of(
        cls,
        solution: Solution,
        question: Question,
        estimand: Estimand,
        evidence: Evidence,
        subject: Any = None,
        refits: Entry | None = None,
        **manifest_fields: Any,
    ) -> Self:
        """Label a solution. `estimand` is as the user gave it, not bound."""
        manifest = Manifest.model_validate(
            dict(question)
            | {"versions": library_versions()}
            | manifest_fields
            | _method_fields(solution, estimand)
        )
        fit_stderr = refits and cls._fit_stderr_of(refits, estimand.bind(manifest.players))
        numbers = _numbers(solution, manifest, fit_stderr)
        return cls(**numbers, manifest=manifest, evidence=evidence, subject=subject, refits=refits)

    @staticmethod
    def _fit_stderr_of(refits: Entry, estimand: Estimand) -> Floats:
        """(rows, terms, outputs) for a bound estimand. Only tables have refits."""
        raise NotImplementedError

    @cached_property
    def total_stderr(self) -> Floats:
        """`stderr` and `fit_stderr` combined, in the shape of `values`. Error bars show this."""
        if self.refits is None:
            return self.stderr
        total = np.hypot(self.stderr, self.fit_stderr)
        total.flags.writeable = False
        return total

    @property
    def has_error_bars(self) -> bool:
        """Whether the values were sampled, or rest on a fitted conditional model."""
        return not self.exact or self.refits is not None

    @property
    def players(self) -> tuple[Label, ...]:
        """The players' names."""
        return self.manifest.players

    @property
    def outputs(self) -> tuple[Label, ...]:
        """The outputs' names; empty for a single one without a name."""
        return self.manifest.outputs

    @property
    def unread(self) -> tuple[Label, ...]:
        """The players that the model does not take."""
        return self.manifest.unread

    @cached_property
    def terms(self) -> tuple[tuple[Label, ...], ...]:
        """The players of each value: each alone, and then any larger sets."""
        return self.term_index.labels(self.players)

    @property
    def term_index(self) -> TermIndex:
        return self.kept or TermIndex.of_length(
            len(self.players), self.as_cube(self.values).shape[1]
        )

    @property
    def terms_add_up(self) -> bool:
        """Whether interactions hold part of the payoff, which the single players then lack."""
        return issubclass(BY_NAME.get(self.manifest.estimand, Estimand), EfficientIndex)

    def by_player(self, cube: Floats) -> Floats:
        """(rows, players, ...) from (rows, terms, ...): each player's whole share of the payoff.

        Terms that add up are divided evenly among their players, which gives Shapley values. Of
        standard errors, that gives an upper bound.
        """
        if self.terms_add_up:
            return self.term_index.by_player(cube)
        return cube[:, : len(self.players)]

    def as_cube(self, array: Floats) -> Floats:
        """`values` or `stderr` as (rows, terms, outputs), whichever axes this result has."""
        rows = len(array) if self.manifest.has_rows else 1
        return array.reshape(rows, -1, max(1, len(self.outputs)))

    def as_pairs(self, array: Floats) -> Floats:
        """The pairs in (..., terms) as symmetric matrices (..., players, players) of zero trace."""
        n, terms = len(self.players), self.term_index.up_to(2)
        matrix = np.zeros((*array.shape[:-1], n, n))
        for pairs in islice(terms.members(), 1, None):
            matrix[..., *pairs.T] = array[..., terms.span(2)]
        return matrix + matrix.swapaxes(-1, -2)

    def statement(self) -> str:
        """The question, the route, the precision and any warnings, on one line.

        Returns
        -------
        str

        Examples
        --------
        >>> import apportion as ap
        >>> result = ap.solve(lambda S: S.sum(axis=1) >= 2, ["Ann", "Bo", "Cy"])
        >>> result.statement()
        'Shapley values | route: enumeration | exact'
        """
        return self.manifest.statement(precision(self))

    @property
    def plot(self) -> "Plots":
        """The figures: `plot.bar()`, `plot.waterfall()`, `plot.beeswarm()` and others."""
        from apportion.plots.accessor import Plots

        return Plots(self)

    def reanalyze(
        self, *, estimand: str | Estimand | None = None, estimator: str | Estimator | None = None
    ) -> Self:
        """Another estimand or estimator from the same evidence, with no call to the model.

        Parameters
        ----------
        estimand : str or Estimand, optional
            As in `solve`; by default this result's. Your own must be passed again.
        estimator : str or Estimator, optional
            By default this result's, and your own must be passed again. A sample of a game, of a
            prompt, or of a table by a classic sampler can be fitted by another sampler.

        Returns
        -------
        Explanation
            A new result of this class.

        Raises
        ------
        BudgetError
            If the evidence does not determine it. A full enumeration determines every estimand.

        Examples
        --------
        >>> import apportion as ap
        >>> result = ap.solve(lambda S: S.sum(axis=1) >= 2, ["Ann", "Bo", "Cy"])
        >>> result.reanalyze(estimand="banzhaf").values
        array([0.5, 0.5, 0.5])
        """
        manifest = self.manifest
        wanted = manifest.rebuild_estimand() if estimand is None else as_estimand(estimand)
        wanted = self._over_players(wanted)
        if estimator is not None:
            check_estimator(estimator)
        may_keep = not isinstance(self.evidence, StoredEvaluations)
        check_result_size(wanted, len(self.players), np.size(self.prediction), may_keep)
        bound = wanted.bind(self.players)
        solution = self.evidence.solve(bound, estimator, manifest)
        if solution.prediction.size != np.size(self.prediction):
            raise DamageError("its evidence is about other rows or outputs than its result")
        fit_stderr = self.refits and self._fit_stderr_of(self.refits, bound)
        changes = _method_fields(solution, wanted) | {"tolerance": None}
        manifest = Manifest.model_validate(dict(manifest) | changes)
        return replace(self, **_numbers(solution, manifest, fit_stderr), manifest=manifest)

    def _over_players(self, estimand: Estimand) -> Estimand:
        """With groups of players in place of any that it names in the input's own terms."""
        return estimand

    def _subject_entry(self) -> Entry | None:
        return self.subject

    @staticmethod
    def _subject_from(entry: Entry | None, manifest: Manifest, values: Floats) -> Any:
        """The inverse of `_subject_entry`, for an entry from a file."""
        return entry

    def _check_stored(self) -> None:
        """Refuse an archive whose details, subject or records this kind of result cannot have."""

    def save(self, path: Location) -> None:
        """Write an archive that `load` opens: the manifest, the evidence and the values.

        Parameters
        ----------
        path : str or path
            A new file, or an archive of the same game that holds no evaluation which this result
            lacks. Any other file is refused with an `ArchiveError`, and left unchanged.

        Examples
        --------
        >>> import apportion as ap
        >>> result = ap.solve(lambda S: S.sum(axis=1) >= 2, ["Ann", "Bo", "Cy"])
        >>> import os, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     result.save(os.path.join(folder, "run.sqlite"))
        """
        from apportion.core.archive import save

        save(self, path)

    def to_frame(self, *, complete: bool = False) -> "pd.DataFrame":
        """A long table, with one line per row, term and output.

        Parameters
        ----------
        complete : bool, default False
            Whether each line also has its `base_value` and `prediction`.

        Returns
        -------
        pandas.DataFrame
            `player`, `value` and `stderr`; also `row`, `partner`, `partner_2` and so on, `output`
            and `fit_stderr` where the result has those. `attrs["question"]` states the question.

        Examples
        --------
        >>> import apportion as ap
        >>> result = ap.solve(lambda S: S.sum(axis=1) >= 2, ["Ann", "Bo", "Cy"])
        >>> list(result.to_frame())
        ['player', 'value', 'stderr']
        """
        numbers = {"value": self.values, "stderr": self.stderr}
        if self.refits is not None:
            numbers["fit_stderr"] = self.fit_stderr
        if self.manifest.has_rows:
            numbers = {name: self.as_cube(array) for name, array in numbers.items()}
        rows, _, outputs = shape = self.as_cube(self.values).shape
        for name in ("base_value", "prediction") if complete else ():
            numbers[name] = np.broadcast_to(getattr(self, name).reshape(rows, 1, outputs), shape)
        return self.labelled(numbers)

    def to_html(self, *, page: bool = False, rows: int | None = None) -> str:
        """What a notebook shows: the question and the largest values. It fetches nothing.

        A prompt also shows its tinted text. Of a table of several rows, the reader can look up a
        row, so the HTML holds those rows' labels and entries.

        Parameters
        ----------
        page : bool, default False
            A whole document, to save as a file, rather than a part to put in one.
        rows : int, optional
            How many of the first rows to hold, within 20 MB; 0 holds none. By default 2,000
            within 1 MB, or for a `page` 50,000.

        Returns
        -------
        str

        Examples
        --------
        >>> import apportion as ap
        >>> ap.solve(lambda coalitions: coalitions.sum(1), 3).to_html(page=True)[:15]
        '<!DOCTYPE html>'
        """
        from apportion.plots.html import result_html

        return result_html(self, page=page, rows=rows)

    _repr_html_ = to_html

    def to_shap(self, *, relabel: bool = False) -> Any:
        """This result for shap's plots. It needs the shap package.

        Parameters
        ----------
        relabel : bool, default False
            Whether to write the estimand into each name. Estimands other than Shapley's need it.

        Returns
        -------
        shap.Explanation

        Examples
        --------
        >>> import apportion as ap
        >>> result = ap.solve(lambda S: S.sum(axis=1) >= 2, ["Ann", "Bo", "Cy"])
        >>> result.to_shap().feature_names
        ['Ann', 'Bo', 'Cy']
        """
        return to_shap(self, relabel)

    def labelled(self, numbers: dict[str, Floats]) -> "pd.DataFrame":
        """Arrays over terms and outputs, or (rows, terms, outputs), as the columns of a frame."""
        import pandas as pd

        first = next(iter(numbers.values()))
        shape = first.reshape(-1, len(self.terms), max(1, len(self.outputs))).shape
        row, term, output = np.indices(shape).reshape(3, -1)
        columns: dict[str, Any] = {"row": row} if first.ndim == 3 else {}
        columns["player"] = np.array([names[0] for names in self.terms], dtype=object)[term]
        for place in range(1, self.term_index.order):
            partners = [names[place] if len(names) > place else None for names in self.terms]
            name = "partner" if place == 1 else f"partner_{place}"
            columns[name] = np.array(partners, dtype=object)[term]
        if self.outputs:
            columns["output"] = np.array(self.outputs, dtype=object)[output]
        frame = pd.DataFrame(columns | {name: array.ravel() for name, array in numbers.items()})
        frame.attrs["question"] = self.manifest.statement()
        return frame

    def __repr__(self) -> str:
        return as_text(self)


def _method_fields(solution: Solution, estimand: Estimand) -> dict[str, Any]:
    return describe_estimand(estimand) | {
        "estimator": solution.estimator,
        "evaluations": solution.evaluations,
        "background_draws": solution.draws,
        "method_notes": solution.notes,
    }


def _numbers(solution: Solution, manifest: Manifest, fit_stderr: Floats | None) -> dict[str, Any]:
    """The solution without the axes that this kind of result lacks."""
    axes = (
        slice(None) if manifest.has_rows else 0,
        ...,
        slice(None) if len(manifest.outputs) > 1 else 0,
    )
    zeros = np.broadcast_to(0.0, solution.values.shape)
    return {
        "values": solution.values[axes],
        "stderr": (zeros if solution.stderr is None else solution.stderr)[axes],
        "fit_stderr": (zeros if fit_stderr is None else fit_stderr)[axes],
        "base_value": solution.base_value[axes][()],
        "prediction": solution.prediction[axes][()],
        "exact": solution.stderr is None,
        "converged": solution.converged,
        "kept": solution.kept,
    }
