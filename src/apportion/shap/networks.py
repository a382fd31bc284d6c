"""The explainers of neural networks. Each cell of an input is a player."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from apportion.core.to_shap import import_shap
from apportion.data.arrays import as_numpy, library_of, split_cells, unpacked
from apportion.errors import InputError, choose
from apportion.game import Floats
from apportion.models import Adapter, adapt, register
from apportion.models.networks import NetworkAdapter
from apportion.shap.arguments import Masking, WrappedModel, as_table, refuse
from apportion.shap.base import BaseExplainer
from apportion.tables.explainer import Explainer
from apportion.tables.result import TableExplanation

_RANKINGS: dict[str, Callable[[Floats], Floats]] = {
    "max": np.negative,
    "min": np.asarray,
    "max_abs": lambda scores: -np.abs(scores),
}
# The tolerance is this over the root of `nsamples`. shap's own error is about twice that.
_ERROR_OF_ONE_SAMPLE = 2.0


@dataclass(frozen=True)
class _InBatches:
    network: Any
    most_rows: int


@register(_InBatches)
def _adapt_in_batches(model: _InBatches) -> Adapter:
    adapter = adapt(model.network)
    if not isinstance(adapter, NetworkAdapter):
        return adapt(WrappedModel(model.network, most_rows=model.most_rows))
    adapter.most_rows = model.most_rows
    return adapter


class NetworkExplainer(BaseExplainer):
    _keeps_output_axis = True

    def __init__(self, model: Any, data: Any, most_rows: int | None = None) -> None:
        refuse(
            isinstance(model, tuple),
            "a tuple as the model",
            "only a whole network is explained. Pass the layers after that one as the model",
        )
        data = _as_inputs(data)
        self._shapes = [tuple(array.shape[1:]) for array in unpacked(data)[1]]
        super().__init__(_InBatches(model, most_rows) if most_rows else model, Masking(data))

    @staticmethod
    def _as_table(rows: Any) -> Any:
        return _as_inputs(rows)

    def _mean_payoff(self, y: Any = None) -> Floats:
        structure, arrays = unpacked(self._masking.table)
        return self._ends(structure.pack([array[:1] for array in arrays])).base_value.reshape(1, -1)

    def _ends(self, inputs: Any) -> TableExplanation:
        """With each input as one player, a game has little more than its ends to evaluate."""
        masks = [np.zeros(shape, dtype=int) for shape in self._shapes]
        groups = unpacked(inputs)[0].pack(masks)
        return Explainer(self.model, groups=groups, **self._options)(inputs)

    def _cells(
        self, inputs: Any, count: int | None = None, order: str = "max", **options: Any
    ) -> tuple[Any, Any, Any]:
        """Values and standard errors, each (rows, *input, outputs) or a list of those, and ranks.

        With a `count`, they are those of each row's top outputs, and no other output is explained.
        """
        ranking, inputs = choose("output_rank_order", order, _RANKINGS), _as_inputs(inputs)
        shapes = [tuple(array.shape[1:]) for array in unpacked(inputs)[1]]
        if shapes != self._shapes:
            raise InputError(f"The inputs have the shapes {shapes}, but data has {self._shapes}.")
        ranks = None
        if count is not None:
            ends = self._ends(inputs)
            scores, labels = ends.prediction.reshape(len(ends), -1), ends.manifest.outputs
            ranks = ranking(scores).argsort(1, kind="stable")[:, :count]
            wanted, places = np.unique(ranks, return_inverse=True)
            if labels == tuple(range(scores.shape[1])):
                options["target"] = tuple(wanted.tolist())
            else:
                places = ranks
        result = self._explain(inputs, **options)
        cubes = [np.array(result.as_cube(array)) for array in (result.values, result.stderr)]
        if ranks is not None:
            self._base_value = ends.base_value[:1].reshape(1, -1)
            cubes = [np.take_along_axis(c, places.reshape(len(c), 1, -1), 2) for c in cubes]
        values, errors = (split_cells(cube, shapes) for cube in cubes)
        return (values, errors, ranks) if len(shapes) > 1 else (values[0], errors[0], ranks)

    def _explainer(self, most_rows: int | None = None, **options: Any) -> Explainer:
        if target := options.pop("target", None):  # which changes with the rows, so is not kept
            given = {name: value for name, value in options.items() if value is not None}
            return Explainer(self.model, target=list(target), **self._options, **given)
        return super()._explainer(most_rows, **options)

    def _called(self, inputs: Any, **options: Any) -> Any:
        refuse(len(self._shapes) > 1, "several inputs in an Explanation", "use shap_values")
        shap, data = import_shap("Calling an explainer"), _as_inputs(inputs)
        values, errors, _ = self._cells(data, **options)
        assert self.result is not None
        return shap.Explanation(
            values,
            self._base_value.repeat(len(values), 0),
            as_numpy(data),
            feature_names=self._names(self.result) if len(self._shapes[0]) == 1 else None,
            output_names=self.output_names,
            error_std=errors if errors.any() else None,
        )


class DeepExplainer(NetworkExplainer):
    """A network's Shapley values in the interventional game, by a sample that gradients guide.

    Parameters
    ----------
    model : torch.nn.Module or keras.Model
        A network with any kinds of layers.
    data : array, tensor, DataFrame, or a list with one for each input
        The background, of any number of axes.
    session, learning_phase_flags : None
        TensorFlow 1's graphs are refused.

    Attributes
    ----------
    expected_value : array of shape (outputs,)
        The base value.
    result : TableExplanation or None
        apportion's own result of the latest call, with the cells in C order.

    Examples
    --------
    >>> import torch
    >>> import apportion.shap as shap
    >>> explainer = shap.DeepExplainer(torch.nn.Linear(3, 2), torch.zeros(1, 3))
    >>> explainer.shap_values(torch.ones(5, 3)).shape
    (5, 3, 2)
    """

    def __init__(
        self, model: Any, data: Any, session: None = None, learning_phase_flags: None = None
    ) -> None:
        _check_eager(session, learning_phase_flags)
        super().__init__(model, data)

    def __call__(self, X: Any) -> Any:
        """Explain some inputs.

        Parameters
        ----------
        X : array, tensor or DataFrame
            The inputs.

        Returns
        -------
        shap.Explanation
        """
        return self._called(X)

    def shap_values(
        self,
        X: Any,
        ranked_outputs: int | None = None,
        output_rank_order: str = "max",
        check_additivity: bool = True,
    ) -> Any:
        """The values of some inputs.

        Parameters
        ----------
        X : array, tensor, DataFrame, or a list with one for each input
            The rows.
        ranked_outputs : int, optional
            Explain only this many of each row's outputs. Each one costs a backward pass.
        output_rank_order : {"max", "min", "max_abs"}
            Which outputs come first.
        check_additivity : bool
            The values add up whatever this says.

        Returns
        -------
        array of shape (*X.shape, outputs)
            Or a list with one for each input.
            With `ranked_outputs`, a tuple of it and the outputs' positions (rows, ranked_outputs).
        """
        values, _, ranks = self._cells(X, ranked_outputs, output_rank_order)
        return values if ranks is None else (values, ranks)


class GradientExplainer(NetworkExplainer):
    """A network's Shapley values in the interventional game, by a sample that gradients guide.

    Parameters
    ----------
    model : torch.nn.Module or keras.Model
        A network with any kinds of layers.
    data : array, tensor, DataFrame, or a list with one for each input
        The background, of any number of axes.
    session : None
        TensorFlow 1's graphs are refused.
    batch_size : int, optional
        The most inputs in one call of the network.
    local_smoothing : 0
        Noise on the inputs is refused.

    Attributes
    ----------
    expected_value : array of shape (outputs,)
        The base value.
    result : TableExplanation or None
        apportion's own result of the latest call, with the cells in C order.

    Examples
    --------
    >>> import torch
    >>> import apportion.shap as shap
    >>> network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, 1))
    >>> explainer = shap.GradientExplainer(network, torch.zeros(1, 2, 2))
    >>> explainer.shap_values(torch.ones(5, 2, 2)).shape
    (5, 2, 2, 1)
    """

    def __init__(
        self,
        model: Any,
        data: Any,
        session: None = None,
        batch_size: int | None = None,
        local_smoothing: float = 0,
    ) -> None:
        _check_eager(session)
        refuse(local_smoothing, "local_smoothing", "noisy inputs would be other inputs")
        super().__init__(model, data, batch_size)

    def __call__(self, X: Any, nsamples: int | None = None) -> Any:
        """Explain some inputs.

        Parameters
        ----------
        X, nsamples
            As in `shap_values`.

        Returns
        -------
        shap.Explanation
        """
        return self._called(X, tolerance=_tolerance(nsamples))

    def shap_values(
        self,
        X: Any,
        nsamples: int | None = None,
        ranked_outputs: int | None = None,
        output_rank_order: str = "max",
        rseed: int | None = None,
        return_variances: bool = False,
    ) -> Any:
        """The values of some inputs.

        Parameters
        ----------
        X, ranked_outputs, output_rank_order
            As in `DeepExplainer.shap_values`.
        nsamples : int, optional
            Sets the precision: a relative error of 2 / sqrt(nsamples), which is 0.14 for shap's
            usual 200. By default, it samples to 0.02.
        rseed : int, optional
            Equal seeds give equal results, and the default is 0.
        return_variances : bool, default False
            Whether the squared standard errors follow the values.

        Returns
        -------
        array of shape (*X.shape, outputs)
            Or a tuple of it, the variances and the ranked outputs, where those are asked for.
        """
        options = {"tolerance": _tolerance(nsamples), "seed": rseed}
        values, errors, ranks = self._cells(X, ranked_outputs, output_rank_order, **options)
        variances = [own**2 for own in errors] if isinstance(errors, list) else errors**2
        more = [variances] * return_variances + [ranks] * (ranks is not None)
        return (values, *more) if more else values


def _tolerance(nsamples: int | None) -> float | None:
    if nsamples is not None and not nsamples >= 1:
        raise InputError(f"nsamples must be at least 1, not {nsamples!r}.")
    return nsamples and _ERROR_OF_ONE_SAMPLE / nsamples**0.5


def _as_inputs(inputs: Any) -> Any:
    """shap takes a model's inputs as a list."""
    is_list = isinstance(inputs, list | tuple) and inputs and hasattr(inputs[0], "shape")
    if is_list and len(inputs) > 1:
        return tuple(inputs)
    one = inputs[0] if is_list else inputs
    return as_table(one) if library_of(one) == "numpy" or one.ndim == 1 else one


def _check_eager(*graph_options: None) -> None:
    is_given = any(option is not None for option in graph_options)
    refuse(is_given, "a session or learning_phase_flags", "the network is called as it is")
