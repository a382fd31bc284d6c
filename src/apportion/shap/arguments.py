"""shap's maskers, links and containers as the arguments of `ap.Explainer`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from apportion.data.background import Background, Gaussian
from apportion.errors import InputError, choose
from apportion.models import adapt
from apportion.models.base import qualified_name
from apportion.models.plain import FunctionAdapter, LabelsAdapter
from apportion.tables.conditional.rules import Conditional
from apportion.tables.scales import ScaleOption


def refuse(is_given: object, option: str, reason: str) -> None:
    if is_given:
        raise InputError(f"apportion.shap cannot honour {option}: {reason}.")


def is_from(library: str, subject: Any, name: str) -> bool:
    """Whether it is an instance of a library's class, without importing the library."""
    return any(
        kind.__name__ == name and kind.__module__.partition(".")[0] == library
        for kind in type(subject).__mro__
    )


class Masking(NamedTuple):
    """What a masker says about absent columns. Without a table it is the path game."""

    table: Any = None
    weights: Any = None
    cov: Any = None  # if given, the table's one row is a mean
    is_conditional: bool = False
    is_clustered: bool = False

    @property
    def is_named(self) -> bool:
        return isinstance(self.table, pd.DataFrame)

    def options(self) -> dict[str, Any]:
        if self.table is None:
            return {"absence": "path"}
        background = Background(self.table, self.weights)
        if not self.is_conditional:
            return {"background": background}
        if self.cov is None:
            return {"background": background, "absence": Conditional("gaussian")}
        mean = self.table.iloc[0] if self.is_named else self.table[0]
        return {"background": Gaussian(mean, self.cov), "absence": "conditional"}


def read_masker(masker: Any) -> Masking:
    """A table, a mean and covariance, the result of `shap.kmeans`, or a tabular masker."""
    if masker is None:
        return Masking()
    if isinstance(masker, tuple) and len(masker) == 2:
        return Masking(as_table(masker[0]), cov=masker[1])
    if isinstance(masker, dict) and "mean" in masker:
        return Masking(as_table(masker["mean"]), cov=masker.get("cov"))
    if is_from("shap", masker, "DenseData"):
        is_grouped = masker.transposed or any(len(group) > 1 for group in masker.groups)
        refuse(is_grouped, "a DenseData's groups", "pass groups= to ap.explain")
        return Masking(_named(masker.data, masker.group_names), masker.weights)
    is_conditional = is_from("shap", masker, "Impute")
    if is_conditional or is_from("shap", masker, "Tabular"):
        table = _named(masker.data, getattr(masker, "feature_names", None))
        is_clustered = getattr(masker, "clustering", None) is not None
        return Masking(table, None, getattr(masker, "cov", None), is_conditional, is_clustered)
    refuse(
        callable(masker),
        f"the masker {qualified_name(masker)}",
        "it takes only tables and tabular maskers. For text and images, use ap.explain_prompt; "
        "for a rule of your own, pass an ap.Absence to ap.explain",
    )
    return Masking(as_table(masker))


def as_scale(link: Any, linearize_link: bool | None = True) -> ScaleOption:
    """A link applies to each mixed row's output, before the mean over the background."""
    if link is None:
        return "raw"
    if isinstance(link, str):
        scale = choose("link", link, {"identity": "raw", "logit": "log-odds"})
    elif link.__module__.partition(".")[0] == "shap":
        return as_scale(getattr(link, "__name__", str(link)), linearize_link)
    else:
        scale = link
    refuse(
        scale != "raw" and linearize_link is False,
        "linearize_link=False",
        "the link applies to each output before the mean over the background, never after it",
    )
    return scale


def as_budget(count: int | str | None) -> int | str | None:
    return None if count == "auto" else count


def is_one_row(rows: Any) -> bool:
    return isinstance(rows, pd.Series) or getattr(rows, "ndim", None) == 1


def as_table(rows: Any) -> Any:
    """Rows as a table with two axes that `ap.explain` takes."""
    if is_from("xgboost", rows, "DMatrix"):
        return _from_dmatrix(rows)
    if is_from("catboost", rows, "Pool"):
        return _from_pool(rows)
    if isinstance(rows, pd.Series):
        return rows.to_frame().T.infer_objects()
    if is_from("torch", rows, "Tensor"):
        rows = rows.detach().cpu().numpy()
    return np.atleast_2d(np.asarray(rows)) if isinstance(rows, list | np.ndarray) else rows


def _from_dmatrix(matrix: Any) -> Any:
    refuse(matrix.get_base_margin().size, "a DMatrix's base_margin", "pass offset= to ap.explain")
    refuse(
        "c" in (matrix.feature_types or ()),
        "a DMatrix with categories",
        "it gives back only their codes. Pass the DataFrame that it was made from",
    )
    stored = matrix.get_data().tocoo()
    cells = np.full(stored.shape, np.nan, stored.dtype)
    cells[stored.row, stored.col] = stored.data
    return _named(cells, matrix.feature_names)


def _from_pool(pool: Any) -> Any:
    refuse(pool.get_baseline().size, "a Pool's baseline", "pass offset= to ap.explain")
    refuse(
        pool.is_quantized()
        or pool.get_cat_feature_indices()
        or pool.get_text_feature_indices()
        or pool.get_embedding_feature_indices(),
        "this Pool",
        "CatBoost gives back only plain numbers. Pass the DataFrame that it was made from",
    )
    return _named(pool.get_features(), pool.get_feature_names())


def _named(cells: Any, names: Any) -> Any:
    """These libraries name the columns of an array by their positions, or with empty text."""
    if names is None or all(name in ("", str(i)) for i, name in enumerate(names)):
        return cells
    return pd.DataFrame(cells, columns=names).infer_objects()


class WrappedModel:
    """A function of rows, called as shap calls it: its output counts as it is.

    Parameters
    ----------
    function : callable
        It takes a batch of rows.
    shape : tuple of int, optional
        The shape of one row, if it takes arrays and not frames.
    most_rows : int, optional
        The most rows in one call.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        shape: tuple[int, ...] | None = None,
        most_rows: int | None = None,
    ) -> None:
        self.function, self.shape, self.most_rows = function, shape, most_rows
        self.__name__ = qualified_name(function)

    def __call__(self, table: Any) -> Any:
        if self.shape is not None and not hasattr(table, "tocsr"):
            table = np.asarray(table).reshape(table.shape[0], *self.shape)
        if self.most_rows is None:
            return self.function(table)
        starts = range(0, table.shape[0], self.most_rows)
        return np.concatenate([self.function(table[i : i + self.most_rows]) for i in starts])


def is_function(model: Any) -> bool:
    """Whether it is called as it is, unlike an estimator or a network."""
    return isinstance(adapt(model), FunctionAdapter | LabelsAdapter)


def as_function(model: Any, takes_frames: bool) -> Any:
    """A function gets arrays unless it `takes_frames`, and predicted labels are numbers."""
    if not is_function(model):
        return model
    # A fitted estimator's method wants the names that it was fitted with.
    if takes_frames or hasattr(getattr(model, "__self__", None), "feature_names_in_"):
        return WrappedModel(model) if isinstance(adapt(model), LabelsAdapter) else model
    return WrappedModel(model, (-1,))
