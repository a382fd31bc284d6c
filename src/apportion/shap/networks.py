"""The explainers of neural networks. Each cell of an input is a player."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from apportion.core.to_shap import import_shap
from apportion.errors import InputError, choose
from apportion.game import Floats
from apportion.models import adapt
from apportion.shap.arguments import Masking, WrappedModel, as_table, refuse
from apportion.shap.base import BaseExplainer

_RANKINGS: dict[str, Callable[[Floats], Floats]] = {
    "max": np.negative,
    "min": np.asarray,
    "max_abs": lambda scores: -np.abs(scores),
}


class NetworkExplainer(BaseExplainer):
    _keeps_output_axis = True

    def __init__(self, model: Any, data: Any, most_rows: int | None = None) -> None:
        refuse(
            isinstance(model, tuple),
            "a tuple as the model",
            "only a whole network is explained. Pass the layers after that one as the model",
        )
        self._shape: tuple[int, ...] = _one_input(data).shape[1:]
        if len(self._shape) > 1 or most_rows:
            adapter = adapt(model)
            model = WrappedModel(partial(adapter.compute, "raw"), self._shape, most_rows)
            model.__name__ = adapter.name
        super().__init__(model, Masking(self._flattened(data)))

    def _flattened(self, inputs: Any) -> Any:
        array = _one_input(inputs)
        if array.shape[1:] != self._shape:
            raise InputError(
                f"Each input has shape {array.shape[1:]}, but those of data have {self._shape}."
            )
        return array if len(self._shape) == 1 else array.reshape(len(array), -1)

    def _cells(self, inputs: Any, **options: Any) -> tuple[Floats, Floats]:
        """The values and their standard errors, each (rows, *input, outputs)."""
        result = self._explain(self._flattened(inputs), **options)
        shape = len(result.values), *self._shape, -1
        return np.array(result.values.reshape(shape)), result.stderr.reshape(shape)

    def _ranked(self, arrays: list[Floats], count: int | None, order: str) -> Any:
        """The arrays. With a `count`, only each row's top outputs, and then their positions."""
        ranking = choose("output_rank_order", order, _RANKINGS)
        if count is None:
            return arrays[0] if len(arrays) == 1 else tuple(arrays)
        assert self.result is not None
        scores = self.result.prediction.reshape(len(arrays[0]), -1)
        ranks = ranking(scores).argsort(1, kind="stable")[:, :count]
        index = np.expand_dims(ranks, tuple(range(1, len(self._shape) + 1)))
        return (*(np.take_along_axis(array, index, -1) for array in arrays), ranks)

    def _called(self, inputs: Any, **options: Any) -> Any:
        shap, data = import_shap("Calling an explainer"), _one_input(inputs)
        values, errors = self._cells(inputs, **options)
        assert self.result is not None
        return shap.Explanation(
            values,
            self._base_value.repeat(len(values), 0),
            np.asarray(data),
            feature_names=self._names(self.result) if len(self._shape) == 1 else None,
            output_names=self.output_names,
            error_std=errors if errors.any() else None,
        )


class DeepExplainer(NetworkExplainer):
    """A network's Shapley values in the interventional game, from its outputs alone.

    Parameters
    ----------
    model : torch.nn.Module or keras.Model
        A network of one input.
    data : array, tensor or DataFrame
        The background, of any number of axes. All of it is used.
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
        X : array, tensor or DataFrame
            The inputs.
        ranked_outputs : int, optional
            Keep only this many of each input's outputs.
        output_rank_order : {"max", "min", "max_abs"}
            Which outputs come first.
        check_additivity : bool
            The values add up whatever this says.

        Returns
        -------
        array of shape (*X.shape, outputs)
            With `ranked_outputs`, a tuple of it and the outputs' positions (rows, ranked_outputs).
        """
        return self._ranked([self._cells(X)[0]], ranked_outputs, output_rank_order)


class GradientExplainer(NetworkExplainer):
    """A network's Shapley values in the interventional game, from its outputs alone.

    Parameters
    ----------
    model : torch.nn.Module or keras.Model
        A network of one input.
    data : array, tensor or DataFrame
        The background, of any number of axes. All of it is used.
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
        return self._called(X, budget=self._budget(nsamples))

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
            The orderings of the cells for each input, rounded up to the fewest that give every
            background row a standard error. By default, it samples to a relative error of 0.02.
        rseed : int, optional
            Equal seeds give equal results, and the default is 0.
        return_variances : bool, default False
            Whether the squared standard errors follow the values.

        Returns
        -------
        array of shape (*X.shape, outputs)
            Or a tuple of it, the variances and the ranked outputs, where those are asked for.
        """
        values, errors = self._cells(X, budget=self._budget(nsamples), seed=rseed)
        arrays = [values, errors**2] if return_variances else [values]
        return self._ranked(arrays, ranked_outputs, output_rank_order)

    def _budget(self, nsamples: int | None) -> int | None:
        references, cells = self._masking.table.shape
        return nsamples and max(-(-nsamples // references), 4) * cells + 2


def _one_input(inputs: Any) -> Any:
    if isinstance(inputs, list) and inputs and hasattr(inputs[0], "shape"):
        refuse(len(inputs) > 1, "several inputs", "join them in one array, and split it in a model")
        inputs = inputs[0]
    return as_table(inputs)


def _check_eager(*graph_options: None) -> None:
    is_given = any(option is not None for option in graph_options)
    refuse(is_given, "a session or learning_phase_flags", "the network is called as it is")
