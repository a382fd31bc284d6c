"""The explanations of a set of prompts, and what holds over the set."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np

from apportion.core.archive.sets import save_set
from apportion.core.joined import listed
from apportion.core.manifest import Manifest
from apportion.core.method import Location
from apportion.core.printing import MOST_LINES, aligned, printable, term_name
from apportion.core.selection import ByLabel, positions_of
from apportion.core.to_shap import import_shap
from apportion.errors import InputError, argument
from apportion.estimands import Estimand
from apportion.estimators.estimator import Estimator
from apportion.estimators.settling import FOR_FINER_VALUES, SETTLED, UNSETTLED
from apportion.formatting import format_number
from apportion.game import Floats
from apportion.prompts.result import PromptExplanation
from apportion.prompts.sets.importance import common_names, prompt_values, summary
from apportion.prompts.sets.inputs import one_each
from apportion.prompts.values import ValueChoice, as_value

if TYPE_CHECKING:
    import pandas as pd

    from apportion.plots.sets import PromptSetPlots

MOST_NOTES = 5


class PromptSetExplanation:
    """The result of `explain_prompts`: a `PromptExplanation` for each prompt.

    It has a `len` and can be iterated. `results[3]` is one prompt's result, by its position. A
    slice, a list of positions or a mask gives a smaller set. `results.loc[label]` selects by
    label.

    Attributes
    ----------
    index : pandas.Index
        The prompts' labels: the index of a Series, or else their positions.
    values, stderr : list of numpy.ndarray
        Those of each prompt, whose numbers of players may differ.
    base_value, prediction : numpy.ndarray
        (prompts,), or (prompts, outputs).
    responses : list of str
        The text or class label that is explained, for each prompt.
    exact, converged : bool
        Whether that holds for every prompt.
    manifest : Manifest
        What the prompts' manifests have in common, with all of their notes.
    plot : PromptSetPlots
        The figures `plot.bar()` and `plot.beeswarm()`.

    Examples
    --------
    >>> import apportion as ap
    >>> results = ap.explain_prompts(lambda prompts: [len(p) for p in prompts], ["Hi.", "A. Bye."])
    >>> len(results), results[0].values, results.prediction
    (2, array([3.]), array([3., 7.]))
    >>> len(results[results.prediction > 5])
    1
    """

    def __init__(self, results: Sequence[PromptExplanation], index: Any) -> None:
        import pandas as pd

        self._results, self.index = tuple(results), pd.Index(index)
        self.exact = all(result.exact for result in results)
        self.converged = all(result.converged for result in results)

    def __len__(self) -> int:
        return len(self._results)

    def __iter__(self) -> Iterator[PromptExplanation]:
        return iter(self._results)

    @overload
    def __getitem__(self, key: int) -> PromptExplanation: ...
    @overload
    def __getitem__(self, key: slice | Sequence[int] | np.ndarray) -> Self: ...
    def __getitem__(self, key: Any) -> PromptExplanation | Self:
        positions = positions_of(key, len(self), self._per_prompt)
        if np.ndim(key) == 0 and not isinstance(key, slice):
            return self._results[positions[0]]
        return type(self)([self._results[i] for i in positions], self.index[positions])

    @property
    def loc(self) -> ByLabel[Any]:
        """Selects by label: `results.loc["r1"]` is one prompt's result, and a list gives a set."""
        return ByLabel(self.index, self.__getitem__)

    @property
    def values(self) -> list[Floats]:
        return [result.values for result in self]

    @property
    def stderr(self) -> list[Floats]:
        return [result.stderr for result in self]

    @property
    def base_value(self) -> Floats:
        return np.array([result.base_value for result in self])

    @property
    def prediction(self) -> Floats:
        return np.array([result.prediction for result in self])

    @property
    def responses(self) -> list[str]:
        return [result.response for result in self]

    @cached_property
    def manifest(self) -> Manifest:
        manifests = [result.manifest for result in self]
        every = [note for each in manifests for note in each.notes]
        # Each of these names one prompt's players, so they are only counted.
        notes = [
            f"{start} in {count:,} of the prompts. {FOR_FINER_VALUES}"
            for start in (SETTLED, UNSETTLED)
            if (count := sum(note.startswith(start) for note in every))
        ]
        notes += dict.fromkeys(note for note in every if not note.startswith((SETTLED, UNSETTLED)))
        if len(notes) > MOST_NOTES:
            notes[MOST_NOTES:] = [
                f"The prompts' own results have {len(notes[MOST_NOTES:]):,} more."
            ]
        if cut := sum(bool(each.unread) for each in manifests):
            notes.append(f"In {cut:,} of the prompts, the model does not read some players.")
        if all(len(each.players) == 1 for each in manifests):
            notes.append('Each prompt has only one player. Try "words" as the players.')
        is_class = (answer := self[0]._answer).outputs and not (answer.place or self[0].outputs)
        if is_class and len(set(self.responses)) > 1:
            notes.append(
                "The prompts are explained for different classes, so a signed mean mixes their "
                "directions. Name one class as the response, or take the importance by response."
            )
        common: dict[str, Any] = {
            "kind": "prompts",
            "players": (),
            "unread": (),
            "details": {},
            "input_fingerprint": None,
            "absence": listed(str(each.absence) for each in manifests),
            "estimator": listed(each.estimator for each in manifests),
            "evaluations": max(each.evaluations for each in manifests),
            "budget": max(each.budget or 0 for each in manifests) or None,
            "tolerance": max(each.tolerance or 0 for each in manifests) or None,
            "game_notes": tuple(notes),
            "method_notes": (),
            "warnings": tuple(dict.fromkeys(w for each in manifests for w in each.warnings)),
        }
        return manifests[0].model_copy(update=common)

    @property
    def plot(self) -> "PromptSetPlots":
        from apportion.plots.sets import PromptSetPlots

        return PromptSetPlots(self)

    def statement(self) -> str:
        """The question, the routes, the precision, the prompts and their responses, on one line.

        Returns
        -------
        str
        """
        precision = f"sampled, up to {self.manifest.evaluations:,} evaluations each"
        if missed := sum(not result.converged for result in self):
            goal = "tolerance NOT reached"
            goal = goal if self.manifest.tolerance else "leading players NOT settled"
            precision += f", {goal} in {missed:,}"
        count = f"{len(self):,} prompt{'s' * (len(self) > 1)}"
        first, *others = dict.fromkeys(self.responses)
        if first or others:
            shown = repr(first if len(first) <= 40 else first[:37] + "...")
            count += f", {1 + len(others):,} responses" if others else f", response {shown}"
        return self.manifest.statement("exact" if self.exact else precision, count)

    def importance(self, *, by: Any = None, min_prompts: int = 1) -> "pd.DataFrame":
        """What each player is worth over the prompts that hold it, the most important first.

        Players of the same name or text are one player. Words and tokens are compared without
        case or the punctuation around them. Where a prompt repeats a player, its values are added.

        Parameters
        ----------
        by : "response", or a label for each prompt, optional
            Cohorts, each of which gets lines of its own.
        min_prompts : int, default 1
            Leave out the players that fewer prompts hold.

        Returns
        -------
        pandas.DataFrame
            For each `player`, and any `cohort` and `output`: `importance`, its mean absolute value;
            the signed `mean`; their errors `stderr` and `mean_stderr`; and the number of `prompts`.
            The errors take the prompts as a sample, and are NaN for a single one.

        Examples
        --------
        >>> import apportion as ap
        >>> def mood(prompts):
        ...     return [-p.lower().count("awful") for p in prompts]
        >>> results = ap.explain_prompts(mood, ["Awful, truly", "So awful."], players="words")
        >>> results.importance(min_prompts=2)[["player", "mean", "prompts"]].values.tolist()
        [['awful', -1.0, 2]]
        """
        if not isinstance(min_prompts, Integral) or min_prompts < 1:
            raise InputError(
                f"{argument('min_prompts', python='min_prompts')} must be a positive integer, not "
                f"{min_prompts!r}."
            )
        values = self._prompt_values
        if by is not None:
            if np.ndim(by) == 0 and by != "response":
                raise InputError(f'by must be "response" or a label for each prompt, not {by!r}.')
            labels = self._per_prompt(by if np.ndim(by) else self.responses, "by")
            values = values.assign(cohort=labels.array[values["prompt"].to_numpy()])
        frame = summary(values, int(min_prompts))
        frame.attrs["question"] = self.manifest.statement()
        return frame

    def to_frame(self, *, complete: bool = False) -> "pd.DataFrame":
        """Every prompt's `to_frame()`, one after another.

        Parameters
        ----------
        complete : bool, default False
            Also give each line's base value and prediction.

        Returns
        -------
        pandas.DataFrame
            It begins with the label of the `prompt`, and its `response`.
        """
        import pandas as pd

        frames = [result.to_frame(complete=complete) for result in self]
        frame, sizes = pd.concat(frames, ignore_index=True), list(map(len, frames))
        frame.insert(0, "prompt", self.index.to_flat_index().repeat(sizes))
        frame.insert(1, "response", np.array(self.responses, dtype=object).repeat(sizes))
        frame.attrs["question"] = self.manifest.statement()
        return frame

    def to_shap(self, *, relabel: bool = False) -> Any:
        """The set as shap's text explainer gives it, for `shap.plots.text` and `shap.plots.bar`.

        Parameters
        ----------
        relabel : bool, default False
            As in `PromptExplanation.to_shap`.

        Returns
        -------
        shap.Explanation
        """
        import pandas as pd

        parts = [result.to_shap(relabel=relabel) for result in self]
        names = [p.feature_names for p in parts] if relabel else list(map(common_names, self))
        return import_shap("to_shap()").Explanation(
            pd.Series([part.values for part in parts]).to_numpy(),
            base_values=np.array([part.base_values for part in parts]),
            data=tuple(part.data for part in parts),
            feature_names=names,
            output_names=parts[0].output_names,
        )

    def to_html(self, *, page: bool = False) -> str:
        """What a notebook shows: the most important players, and the first prompts, tinted.

        Parameters
        ----------
        page : bool, default False
            A whole document with up to 1,000 prompts, rather than a part with 5.

        Returns
        -------
        str
        """
        from apportion.plots.sets import set_html

        return set_html(self, page)

    _repr_html_ = to_html

    def reanalyze(
        self,
        *,
        estimand: str | Estimand | None = None,
        estimator: str | Estimator | None = None,
        value: ValueChoice | None = None,
    ) -> Self:
        """Another estimand, estimator or value function, with no call to the model.

        Parameters
        ----------
        estimand, estimator, value
            As in `PromptExplanation.reanalyze`.

        Returns
        -------
        PromptSetExplanation
        """
        value = None if value is None else as_value(value)
        again = {
            result: result.reanalyze(estimand=estimand, estimator=estimator, value=value)
            for result in dict.fromkeys(self)
        }
        return type(self)([again[result] for result in self], self.index)

    def save(self, path: Location) -> None:
        """Write one archive of all the prompts, which `load` opens and a run can resume from.

        Parameters
        ----------
        path : str or path
            A new file, or a set's archive that holds no evaluation which this result lacks.
        """
        save_set(self._results, self._header(), path)

    def __repr__(self) -> str:
        lines = [self.statement()]
        if all(result.outputs == self[0].outputs for result in self):
            frame = self.importance()
            shown, columns = frame.head(MOST_LINES), ["importance", "stderr", "mean"]
            scale, names = (
                shown["importance"].max(),
                [n for n in ("player", "output") if n in frame],
            )
            cells = [
                [
                    term_name((", ".join(str(line[name]) for name in names),)),
                    *(_number(line[column], scale) for column in columns),
                    f"{line['prompts']:,}",
                ]
                for line in shown.to_dict("records")
            ]
            lines += aligned([["", "mean |value|", "stderr", "mean value", "prompts"], *cells])
            lines += [f"... and {len(frame) - len(shown):,} smaller"] * (len(frame) > len(shown))
        return "\n".join(map(printable, [*lines, *self.manifest.notes]))

    @cached_property
    def _prompt_values(self) -> "pd.DataFrame":
        return prompt_values(self._results)

    def _per_prompt(self, given: Any, name: str) -> "pd.Series":
        import pandas as pd

        return pd.Series(one_each(name, given, self.index.to_series(), len(self)))

    def _header(self) -> dict[str, Any]:
        """What an archive keeps beside the prompts' results. Labels are numbers or text."""
        labels = (label if isinstance(label, int | float) else str(label) for label in self.index)
        return {"labels": list(labels)}


def _number(number: float, scale: float) -> str:
    return "" if np.isnan(number) else format_number(number, scale=scale, fixed=True)
