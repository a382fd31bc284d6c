"""`shap.Explainer`, which picks an explainer by the model."""

from abc import ABC
from collections.abc import Callable, Sequence
from typing import Any

from apportion.errors import choose
from apportion.models import adapt
from apportion.models.base import Unreadable, parsing
from apportion.shap.arguments import as_scale, refuse
from apportion.shap.base import BaseExplainer
from apportion.shap.functions import PermutationExplainer
from apportion.shap.networks import DeepExplainer
from apportion.shap.parsed import LinearExplainer, TreeExplainer

_ALGORITHMS = ("auto", "tree", "linear", "permutation", "exact", "additive", "deep", "partition")


class Explainer(ABC):  # noqa: B024
    """The explainer that suits a model: that of trees, of linear models or of any function.

    Parameters
    ----------
    model : estimator, booster, network or callable
        Anything that `ap.explain` takes.
    masker : table or a tabular masker, optional
        The background. All of a table is used. Trees without one play the path game.
    link : shap.links.identity, shap.links.logit or callable, optional
        Applied to each output, before the mean over the background.
    algorithm : {"auto", "tree", "linear", "permutation", "exact", "additive", "deep"}
        "exact" enumerates every coalition. "partition" is refused.
    output_names, feature_names : list of str, optional
        The names on an Explanation.
    linearize_link : bool, default True
        With a link, False is refused.
    seed : int, optional
        Equal seeds give equal results, and the default is 0.
    **kwargs
        Passed to the explainer that is chosen.

    Returns
    -------
    TreeExplainer, LinearExplainer, PermutationExplainer or DeepExplainer

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> import apportion.shap as shap
    >>> X = [[0.0, 1.0], [2.0, 1.0]]
    >>> explainer = shap.Explainer(LinearRegression().fit(X, [0, 6]), X)
    >>> type(explainer).__name__, explainer(X).values[:, 0].round(6)
    ('LinearExplainer', array([-3.,  3.]))
    """

    def __new__(
        cls,
        model: Any,
        masker: Any = None,
        link: Callable[..., Any] | None = None,
        algorithm: str = "auto",
        output_names: Sequence[str] | None = None,
        feature_names: Sequence[str] | None = None,
        linearize_link: bool = True,
        seed: int | None = None,
        **kwargs: Any,
    ) -> Any:
        choose("algorithm", algorithm, dict.fromkeys(_ALGORITHMS))
        refuse(
            algorithm == "partition",
            'algorithm="partition"',
            "Owen values over a hierarchy are not offered. Use estimand=ap.Owen(groups) in "
            "ap.explain",
        )
        algorithm = _route_of(model, masker) if algorithm == "auto" else algorithm
        explainer: BaseExplainer
        if algorithm == "deep":
            refuse(as_scale(link) != "raw", "a link on a network", "add it as the last layer")
            explainer = DeepExplainer(model, masker, **kwargs)
        else:
            if algorithm == "exact":
                kwargs.setdefault("max_evals", "all")
            kinds = {"tree": TreeExplainer, "linear": LinearExplainer}
            kind = kinds.get(algorithm, PermutationExplainer)
            explainer = kind(model, masker, link=link, linearize_link=linearize_link, **kwargs)
        explainer.feature_names, explainer.output_names = feature_names, output_names
        explainer.seed = seed
        return explainer


Explainer.register(BaseExplainer)


def _route_of(model: Any, masker: Any) -> str:
    if isinstance(model, tuple):
        return "linear"
    try:
        with parsing():
            parsed = adapt(model).parse()
    except Unreadable:
        # Without a background, the trees' explainer says why they could not be read.
        return "tree" if masker is None else "permutation"
    return parsed.terms.route if parsed else "permutation"
