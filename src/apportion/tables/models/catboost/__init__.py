"""CatBoost's models: how to call them, and how to get at the binary form that is read."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from apportion.tables.models.base import Model, Parsed, Unreadable, not_fitted, predicted_class
from apportion.tables.models.catboost.reader import read_model

_RAW_NAMES = {
    **dict.fromkeys(("Logloss", "CrossEntropy", "MultiClassOneVsAll"), "log-odds"),
    **dict.fromkeys(("MultiLogloss", "MultiCrossEntropy"), "log-odds"),
    **dict.fromkeys(("Poisson", "Tweedie"), "log-prediction"),
    **dict.fromkeys(("RMSEWithUncertainty", "Focal", "Cox", "SurvivalAft"), "margin"),
    "MultiClass": "logit",
}


class CatBoostModel(Model):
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
        loss = subject.get_all_params().get("loss_function", "").partition(":")[0]
        self.labelled = hasattr(subject, "predict_proba")
        self.raw_name = _RAW_NAMES.get(loss, "margin" if self.labelled else "prediction")
        if loss not in ("MultiLogloss", "MultiCrossEntropy") and self.gives("probability"):
            self.classes = tuple(np.asarray(subject.classes_).tolist()) or (0, 1)

    def category_inputs(self) -> set[int]:
        return set(self.subject.get_cat_feature_indices())

    def gives(self, method: str) -> bool:
        return method != "probability" or self.labelled or self.raw_name in ("log-odds", "logit")

    def compute(self, method: str, table: Any) -> Any:
        if method == "prediction" or self.raw_name == "prediction":  # a ranker takes no other
            output = self.subject.predict(table)
            return (
                predicted_class(output, self.classes) if self.labelled and self.classes else output
            )
        kind = "RawFormulaVal" if method == "raw" else "Probability"
        return self.subject.predict(table, prediction_type=kind)

    def parse(self) -> Parsed:
        if self.subject.get_text_feature_indices() or self.subject.get_embedding_feature_indices():
            raise Unreadable("it has text or embedding features")
        return read_model(self._export(), self.width or 0, *self.subject.get_scale_and_bias())

    def _export(self) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            self.subject.save_model(str(Path(folder, "model.cbm")))
            return Path(folder, "model.cbm").read_bytes()
