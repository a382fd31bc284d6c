"""The explainers of models that are read, and not only called."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from apportion.errors import InputError, choose
from apportion.game import Floats
from apportion.models.base import parsing
from apportion.shap.arguments import as_scale, is_from, read_masker, refuse
from apportion.shap.base import BaseExplainer
from apportion.shap.functions import MaskerExplainer

_SCALES = {
    "raw": "raw",
    "probability": "probability",
    "predict_proba": "probability",
    "predict": "prediction",
    "log_loss": "loss",
}
_PAIRS = "shapley-interactions"
_BOOSTERS = ("catboost", "lightgbm", "xgboost")


class TreeExplainer(BaseExplainer):
    """Shapley values of a tree ensemble: the path game without `data`, else the interventional.

    Parameters
    ----------
    model : estimator or booster
        Any tree model or pipeline that `ap.explain` takes.
    data : table or shap.maskers.Independent, optional
        The background. All of a table is used.
    model_output : {"raw", "probability", "predict_proba", "predict", "log_loss"}
        What is explained. All but "raw" need `data`, and may be sampled.
    feature_perturbation : {"auto", "interventional", "tree_path_dependent"}
        It must agree with whether `data` is given.
    feature_names : list of str, optional
        The names on an Explanation.
    approximate : False
        Saabas' approximation is refused.
    link : shap.links.identity, shap.links.logit or callable, optional
        Applied to each output. The logit of a classifier is its log-odds.
    linearize_link : bool, optional
        With a link, False is refused.

    Attributes
    ----------
    expected_value : float, array or callable
        The base value. For "log_loss" it is a function of the label.
    result : TableExplanation or None
        apportion's own result of the latest call.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> import apportion.shap as shap
    >>> model = DecisionTreeRegressor().fit([[0, 0], [1, 0]], [0, 4])
    >>> explainer = shap.TreeExplainer(model)
    >>> explainer.expected_value, explainer.shap_values([[1, 0]])
    (array([2.]), array([[2., 0.]]))
    """

    def __init__(
        self,
        model: Any,
        data: Any = None,
        model_output: str = "raw",
        feature_perturbation: str = "auto",
        feature_names: Sequence[str] | None = None,
        approximate: bool = False,
        link: Callable[..., Any] | None = None,
        linearize_link: bool | None = None,
    ) -> None:
        _check_exact(approximate)
        needs_data = {
            "auto": data is not None,
            "interventional": True,
            "tree_path_dependent": False,
        }
        refuse(
            choose("feature_perturbation", feature_perturbation, needs_data) != (data is not None),
            f"feature_perturbation={feature_perturbation!r} with{'out' * (data is None)} data",
            "the interventional game needs a background, and the path game takes none",
        )
        scale, linked = (
            choose("model_output", model_output, _SCALES),
            as_scale(link, linearize_link),
        )
        refuse(
            "raw" not in (scale, linked),
            "both a link and a model_output",
            "each of them sets the scale",
        )
        self.model_output = model_output
        self.feature_perturbation = "tree_path_dependent" if data is None else "interventional"
        masking = read_masker(data)
        if masking.is_named and is_from("shap", data, "Tabular"):
            # A masker drops the dtypes, and boosters take text only as categories.
            texts = masking.table.select_dtypes(["object", "string"])
            masking = masking._replace(table=masking.table.astype(dict.fromkeys(texts, "category")))
        super().__init__(model, masking, scale if linked == "raw" else linked, feature_names)

    def __call__(
        self,
        X: Any,
        y: Any = None,
        interactions: bool = False,
        check_additivity: bool = True,
        approximate: bool = False,
    ) -> Any:
        """Explain some rows.

        Parameters
        ----------
        X, y, check_additivity, approximate
            As in `shap_values`.
        interactions : bool, default False
            Whether the values are those of `shap_interaction_values`.

        Returns
        -------
        shap.Explanation
        """
        _check_exact(approximate)
        return self._explanation(X, self._labels(y), estimand=_PAIRS if interactions else None)

    def shap_values(
        self,
        X: Any,
        y: Any = None,
        tree_limit: int | None = None,
        approximate: bool = False,
        check_additivity: bool = True,
    ) -> Floats:
        """The values of some rows.

        Parameters
        ----------
        X : table, row, xgboost.DMatrix or catboost.Pool
            The rows.
        y : array-like, optional
            Their labels, for "log_loss".
        tree_limit : None or -1
            Any other limit is refused.
        approximate : False
            Saabas' approximation is refused.
        check_additivity : bool
            The trees are checked against the model's own output whatever this says.

        Returns
        -------
        array of shape (rows, columns)
            Several outputs add a last axis.
        """
        _check_exact(approximate, tree_limit)
        return self._shap_values(X, self._labels(y))

    def shap_interaction_values(self, X: Any, y: Any = None, tree_limit: int | None = None) -> Any:
        """The values of some rows, divided among pairs of columns.

        Parameters
        ----------
        X, y, tree_limit
            As in `shap_values`.

        Returns
        -------
        array of shape (rows, columns, columns)
            Each line adds up to a column's value. Several outputs add a last axis or, for CatBoost
            with no background, make a list.
        """
        _check_exact(False, tree_limit)
        values = self._shap_values(X, self._labels(y), estimand=_PAIRS)
        # For these alone, shap gives a list with an array for each output.
        is_listed = is_from("catboost", self.model, "CatBoost") and self._masking.table is None
        return list(np.moveaxis(values, -1, 0)) if is_listed and values.ndim == 4 else values

    @property
    def expected_value(self) -> Any:
        if self.model_output == "log_loss":
            return self._expected_loss
        value = super().expected_value
        # In shap's path game an only output has an axis, which scripts index. It goes once a
        # booster's own library has computed the values.
        is_booster = type(self._adapter.subject).__module__.startswith(_BOOSTERS)
        has_axis = self._masking.table is None and (self.result is None or not is_booster)
        return np.atleast_1d(value) if has_axis else value

    def _expected_loss(self, y: Any) -> Floats:
        return self._shaped(self._mean_payoff([y]))[0]

    def _labels(self, y: Any) -> Any:
        refuse(y is not None and self.model_output != "log_loss", "y", 'only "log_loss" uses it')
        return y

    @cached_property
    def _base_value(self) -> Floats:
        if self._masking.table is not None:
            return self._mean_payoff()
        with parsing():
            parsed = self._adapter.parse()
            if parsed is None or parsed.terms.route != "tree":
                raise InputError(f"{self._adapter.name} has no trees to read. Pass data.")
            owners = np.zeros(len(parsed.sources), np.intp)
            means = parsed.intercept + parsed.terms.bound(np.asarray, owners, 1).path_means()
        return means[None, -1:] if self._is_binary else means[None]

    @property
    def _is_binary(self) -> bool:
        return len(self._adapter.classes or ()) == 2

    def _shaped(self, array: Floats, is_base: bool = False) -> Floats:
        """Where shap explains both of two classes, the first mirrors the second."""
        scale, has_both = self._options["scale"], self._adapter.raw_name == "probability"
        if self._is_binary and (
            self.model_output == "predict_proba"
            or (has_both and scale in ("raw", "probability", "log-odds"))
        ):
            array = np.concatenate([(is_base and scale != "log-odds") - array, array], axis=-1)
        return super()._shaped(array)


def _check_exact(approximate: bool, tree_limit: int | None = None) -> None:
    refuse(approximate, "approximate=True", "Saabas' values are not Shapley values. Leave it out")
    refuse(
        tree_limit not in (None, -1),
        "tree_limit",
        "the model is explained as its own predict calls it. Pass a shorter model, as booster[:n]",
    )


class LinearExplainer(MaskerExplainer):
    """Shapley values of a linear model's raw score.

    Parameters
    ----------
    model : estimator or (coef, intercept)
        A fitted linear model, or a pipeline that ends in one.
    masker : table, (mean, cov), or a tabular masker
        The background. All of a table is used. `shap.maskers.Impute` sets the Gaussian
        conditional game, which is sampled.
    link : shap.links.identity, shap.links.logit or callable, optional
        Applied to each output.
    nsamples : int, optional
        The most orderings of the columns, where the game is sampled.
    feature_perturbation : {None, "interventional", "correlation_dependent"}
        The last does what `shap.maskers.Impute` does.
    feature_names : list of str, optional
        The names on an Explanation.
    linearize_link : bool, default True
        With a link, False is refused.
    seed : int, optional
        Equal seeds give equal results, and the default is 0.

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
    >>> explainer = shap.LinearExplainer((np.array([2.0, -1.0]), 5.0), np.zeros((1, 2)))
    >>> explainer.shap_values(np.ones((1, 2))), explainer.expected_value
    (array([[ 2., -1.]]), np.float64(5.0))
    """

    def __init__(
        self,
        model: Any,
        masker: Any,
        link: Callable[..., Any] | None = None,
        nsamples: int | None = None,
        feature_perturbation: str | None = None,
        *,
        feature_names: Sequence[str] | None = None,
        linearize_link: bool = True,
        seed: int | None = None,
    ) -> None:
        # Where the columns do not interact, a clustering changes no value.
        masking, scale = read_masker(masker), as_scale(link, linearize_link)
        masking = masking._replace(is_clustered=masking.is_clustered and scale != "raw")
        if feature_perturbation is not None:
            choices = {"interventional": False, "correlation_dependent": True}
            is_conditional = choose("feature_perturbation", feature_perturbation, choices)
            refuse(
                masking.is_conditional and not is_conditional,
                'feature_perturbation="interventional"',
                "the Impute masker sets a conditional game",
            )
            masking = masking._replace(is_conditional=is_conditional)
        super().__init__(_as_estimator(model), masking, scale, feature_names, seed)
        if nsamples is not None:
            self._call_options = {"max_evals": nsamples * masking.table.shape[1]}

    def shap_values(self, X: Any) -> Floats:
        """The values of some rows.

        Parameters
        ----------
        X : table or row
            The rows.

        Returns
        -------
        array of shape (rows, columns)
            Several outputs add a last axis.
        """
        return self._shap_values(X, **self._method())


def _as_estimator(model: Any) -> Any:
    if not isinstance(model, tuple):
        return model
    from sklearn.linear_model import LinearRegression

    estimator = LinearRegression()
    estimator.coef_, estimator.intercept_ = (np.asarray(part, np.float64) for part in model)
    estimator.n_features_in_ = estimator.coef_.shape[-1]
    return estimator
