"""Each library's models behind one interface: how to call them, and how to read them."""

import sys
from typing import Any

from apportion.errors import InputError
from apportion.models.base import FunctionModel, Model, TorchModel


def adapt(model: Any) -> Model:
    """The adapter for `model`. A library is imported only by a user who has a model from it."""

    def is_a(library: str, *names: str) -> bool:
        module = sys.modules.get(library)
        return isinstance(model, tuple(getattr(module, name) for name in names if module))

    if isinstance(model, type):
        raise InputError(f"{model.__name__} is a class. Pass a fitted model, or a function.")
    if is_a("xgboost", "Booster", "XGBModel"):
        from apportion.models.xgboost import XGBoostModel

        return XGBoostModel(model)
    if is_a("lightgbm", "Booster", "LGBMModel"):
        from apportion.models.lightgbm import LightGBMModel

        return LightGBMModel(model)
    if is_a("catboost", "CatBoost"):
        from apportion.models.catboost import CatBoostModel

        return CatBoostModel(model)
    if is_a("torch.nn", "Module"):
        return TorchModel(model)
    if any(hasattr(model, name) for name in ("predict", "predict_proba", "decision_function")):
        from apportion.models.sklearn import adapt_estimator

        return adapt_estimator(model, adapt)
    if callable(model):
        return FunctionModel(model)
    raise InputError(
        f"{type(model).__name__} is not a model: it has no predict method and cannot be called. "
        "Pass a fitted estimator, a booster, a torch module, or a function of a batch of rows."
    )
