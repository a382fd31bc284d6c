"""The explainers of any function of rows."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from apportion.errors import InputError
from apportion.game import Floats
from apportion.shap.arguments import (
    Masking,
    as_budget,
    as_function,
    as_scale,
    is_function,
    read_masker,
    refuse,
)
from apportion.shap.base import BaseExplainer
from apportion.tables.scales import ScaleOption
from apportion.tables.texts import pointing_to_prompts


class MaskerExplainer(BaseExplainer):
    """An explainer that needs a background, and has the call of `shap.Explainer`."""

    def __init__(
        self,
        model: Any,
        masking: Masking,
        scale: ScaleOption,
        feature_names: Sequence[str] | None,
        seed: int | None,
    ) -> None:
        if masking.table is None:
            with pointing_to_prompts(model):
                raise InputError(
                    "This model needs a background. Pass a sample of the population after the "
                    "model, such as the training rows. Only trees go without one."
                )
        super().__init__(model, masking, scale, feature_names, seed)
        self._call_options: dict[str, Any] = {}

    def __call__(self, X: Any, **options: Any) -> Any:
        """Explain some rows.

        Parameters
        ----------
        X : table or row
            The rows.
        max_evals : int or "auto", default "auto"
            The most coalitions for each row. By default, cheap games are enumerated, and others
            are sampled to a relative error of 0.02.
        batch_size : int or "auto", default "auto"
            The most coalitions in one call of a function, each with a row per background row.
        error_bounds : bool
            Sampled values have their `error_std` whatever this says.
        silent : bool, default False
            Whether to hide the progress bar.
        check_additivity : bool
            The values add up whatever this says.
        main_effects, outputs
            Refused, unless they are False and None.

        Returns
        -------
        shap.Explanation
        """
        return self._explanation(X, **self._method(**options))

    def _method(self, **options: Any) -> dict[str, Any]:
        return self._translated(**self._call_options | options)

    def _translated(
        self,
        max_evals: int | str = "auto",
        main_effects: bool = False,
        error_bounds: bool = False,
        batch_size: int | str = "auto",
        outputs: Any = None,
        silent: bool = False,
        check_additivity: bool = True,
    ) -> dict[str, Any]:
        refuse(main_effects, "main_effects=True", "for pairs, use ap.ShapleyInteractions")
        refuse(outputs is not None, "outputs", "index the Explanation's last axis")
        refuse(
            batch_size != "auto" and not is_function(self.model),
            "batch_size",
            "it sizes the calls of a function, and this model is none",
        )
        most_rows = None if batch_size == "auto" else batch_size * self._masking.table.shape[0]
        return {
            "budget": as_budget(max_evals),
            "most_rows": most_rows,
            "progress": False if silent else None,
        }


class PermutationExplainer(MaskerExplainer):
    """Shapley values of a function in the interventional game, exact or with standard errors.

    Parameters
    ----------
    model : callable or estimator
        A function gets DataFrames if the background is one, and otherwise arrays.
    masker : table or shap.maskers.Independent
        The background. All of a table is used.
    link : shap.links.identity, shap.links.logit or callable, optional
        Applied to each output, before the mean over the background.
    feature_names : list of str, optional
        The names on an Explanation.
    linearize_link : bool, default True
        With a link, False is refused.
    seed : int, optional
        Equal seeds give equal results, and the default is 0.
    **call_args
        Defaults for the options of a call, such as `max_evals`.

    Attributes
    ----------
    expected_value : float or array
        The base value.
    result : TableExplanation or None
        apportion's own result of the latest call.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion.shap as shap
    >>> explainer = shap.PermutationExplainer(lambda t: t.prod(axis=1), np.zeros((1, 2)))
    >>> explainer(np.array([[2.0, 3.0]])).values
    array([[3., 3.]])
    """

    def __init__(
        self,
        model: Any,
        masker: Any,
        link: Callable[..., Any] | None = None,
        feature_names: Sequence[str] | None = None,
        linearize_link: bool = True,
        seed: int | None = None,
        **call_args: Any,
    ) -> None:
        masking, scale = read_masker(masker), as_scale(link, linearize_link)
        super().__init__(as_function(model, masking.is_named), masking, scale, feature_names, seed)
        self._translated(**call_args)
        self._call_options = call_args

    def shap_values(
        self,
        X: Any,
        npermutations: int | None = None,
        main_effects: bool = False,
        error_bounds: bool = False,
        batch_evals: bool = True,
        silent: bool = False,
    ) -> Floats:
        """The values of some rows.

        Parameters
        ----------
        X, main_effects, error_bounds, silent
            As in a call of the explainer.
        npermutations : int, optional
            The most orderings of the columns for each row, each played both ways.
        batch_evals : bool, default True
            With False, a function gets one coalition in each call.

        Returns
        -------
        array of shape (rows, columns)
            Several outputs add a last axis.
        """
        options: dict[str, Any] = {"main_effects": main_effects, "silent": silent}
        if npermutations is not None:
            options["max_evals"] = npermutations * (2 * self._masking.table.shape[1] + 1)
        if not batch_evals:
            options["batch_size"] = 1
        return self._shap_values(X, **self._method(**options))


class KernelExplainer(MaskerExplainer):
    """Shapley values of a function in the interventional game, exact or with standard errors.

    Parameters
    ----------
    model : callable or estimator
        A function gets arrays. The method of an estimator that has column names gets DataFrames.
    data : table, or the result of shap.kmeans
        The background, with its weights. All of it is used.
    feature_names : list of str, optional
        The names on an Explanation.
    link : {"identity", "logit"}
        Applied to each output, before the mean over the background.
    keep_index : bool, default False
        Whether a function gets DataFrames. Mixed rows have no index of their own.

    Attributes
    ----------
    expected_value : float or array
        The base value.
    result : TableExplanation or None
        apportion's own result of the latest call.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion.shap as shap
    >>> explainer = shap.KernelExplainer(lambda t: t.max(axis=1), np.zeros((1, 2)))
    >>> explainer.shap_values(np.array([[2.0, 4.0]])), explainer.result.exact
    (array([[1., 3.]]), True)
    """

    def __init__(
        self,
        model: Any,
        data: Any,
        feature_names: Sequence[str] | None = None,
        link: Any = "identity",
        *,
        keep_index: bool = False,
    ) -> None:
        function = as_function(model, keep_index)
        super().__init__(function, read_masker(data), as_scale(link), feature_names, None)

    def __call__(self, X: Any, l1_reg: Any = False, silent: bool = False) -> Any:  # type: ignore[override]
        """Explain some rows.

        Parameters
        ----------
        X, l1_reg, silent
            As in `shap_values`.

        Returns
        -------
        shap.Explanation
        """
        _check_dense(l1_reg)
        return self._explanation(X, **self._method(silent=silent))

    def shap_values(
        self,
        X: Any,
        *,
        nsamples: int | str = "auto",
        l1_reg: Any = False,
        silent: bool = False,
        check_additivity: bool = True,
    ) -> Floats:
        """The values of some rows.

        Parameters
        ----------
        X : table or row
            The rows.
        nsamples : int or "auto", default "auto"
            The most coalitions for each row. By default, cheap games are enumerated, and others
            are sampled to a relative error of 0.02.
        l1_reg : False or 0
            A selection of columns is refused.
        silent : bool, default False
            Whether to hide the progress bar.
        check_additivity : bool
            The values add up whatever this says.

        Returns
        -------
        array of shape (rows, columns)
            A function that returns two axes adds a last axis.
        """
        _check_dense(l1_reg)
        return self._shap_values(X, **self._method(max_evals=nsamples, silent=silent))

    @cached_property
    def _keeps_output_axis(self) -> bool:  # type: ignore[override]
        if not is_function(self.model):
            return callable(self.model)  # a network
        return np.ndim(self._adapter.guarded(self.model, self._masking.table[:1])) == 2


def _check_dense(l1_reg: Any) -> None:
    refuse(l1_reg, f"l1_reg={l1_reg!r}", "no column's value is set to zero. Leave it out")
