"""CatBoost's models: how to call them, and how to get at the binary form that is read."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from catboost import CatBoost
from scipy.special import expit

from apportion.game import Floats
from apportion.models.base import Adapter, KnownCategories, Parsed, Unreadable, not_fitted
from apportion.models.catboost.reader import read_model
from apportion.models.plain import as_indicators
from apportion.models.registry import register
from apportion.parallel.threads import is_forked, thread_cap

_RAW_NAMES = {
    **dict.fromkeys(("Logloss", "CrossEntropy", "MultiClassOneVsAll"), "log-odds"),
    **dict.fromkeys(("MultiLogloss", "MultiCrossEntropy"), "log-odds"),
    **dict.fromkeys(("Poisson", "Tweedie"), "log-prediction"),
    **dict.fromkeys(("RMSEWithUncertainty", "Focal", "Cox", "SurvivalAft"), "margin"),
    "MultiClass": "logit",
}


@register(CatBoost)
class CatBoostAdapter(Adapter):
    takes_offset, takes_text = True, False

    def __init__(self, subject: Any) -> None:
        super().__init__(subject)
        if not subject.is_fitted():
            raise not_fitted(subject)
        names = tuple(subject.feature_names_)
        self.width = len(names)
        if names != tuple(map(str, range(len(names)))):
            self.features = names
        self.takes_arrays = not (
            subject.get_cat_feature_indices() or subject.get_text_feature_indices()
        )
        loss = _loss_of(subject)
        self.labelled = hasattr(subject, "predict_proba")
        self.raw_width = np.size(subject.get_scale_and_bias()[1])
        self.raw_name = _RAW_NAMES.get(loss, "margin" if self.labelled else "prediction")
        if loss not in ("MultiLogloss", "MultiCrossEntropy") and self.gives("probability"):
            self.classes = tuple(np.asarray(subject.classes_).tolist()) or (0, 1)

    def category_inputs(self) -> set[int]:
        return set(self.subject.get_cat_feature_indices())

    def categories(self) -> dict[int, KnownCategories]:
        """It hashes the text itself, and lists none."""
        positions = [*self.category_inputs(), *self.subject.get_text_feature_indices()]
        return dict.fromkeys(positions, KnownCategories(None, False))

    def gives(self, method: str) -> bool:
        return method != "probability" or self.labelled or self.raw_name in ("log-odds", "logit")

    def compute(self, method: str, table: Any) -> Any:
        # A child that was forked while CatBoost's threads were awake can hang on them.
        threads = 1 if is_forked() else thread_cap() or -1
        predict = partial(CatBoost.predict, self.subject, table, thread_count=threads)
        if method != "prediction":
            return predict(prediction_type="RawFormulaVal" if method == "raw" else "Probability")
        # The base class, which files are loaded into, would give raw scores unless it is told.
        if self.classes:
            return as_indicators(predict(prediction_type="Class"), self)
        if self.raw_name == "log-prediction":
            return predict(prediction_type="Exponent")
        return self.subject.predict(table, thread_count=threads)

    def from_raw(self, method: str, raw: Floats) -> Floats:
        if method != "prediction" or len(self.classes or ()) != 2 or raw.shape[1] > 1:
            return super().from_raw(method, raw)
        # The base class, which files are loaded into, has no `get_probability_threshold`.
        threshold = self.subject.get_metadata().get("binclass_probability_threshold", 0.5)
        is_second = expit(raw[:, 0]) > float(threshold)
        return np.eye(2)[is_second.astype(np.intp)]

    def parse(self) -> Parsed:
        if self.subject.get_text_feature_indices() or self.subject.get_embedding_feature_indices():
            raise Unreadable("it has text or embedding features")
        content = self.subject._serialize_model()  # a .cbm file's bytes, without a trip to disk
        return read_model(content, self.width or 0, *self.subject.get_scale_and_bias())


def load(path: Path) -> CatBoost:
    return CatBoost().load_model(str(path), format="cbm")


def load_json(path: Path) -> CatBoost:
    json.loads(path.read_bytes())  # CatBoost takes what it can of a broken file
    return CatBoost().load_model(str(path), format="json")


def _loss_of(subject: Any) -> str:
    """A sum of models has a loss but no parameters, and a converted model may have neither."""
    stored = subject.get_metadata()
    own = json.loads(stored.get("params") or "{}").get("loss_function")
    return (own or json.loads(stored.get("loss_function") or "{}")).get("type", "")
