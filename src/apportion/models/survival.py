"""A survival model's method that predicts curves. Each time on them is an output."""

from numbers import Real
from typing import Any

import numpy as np

from apportion.game import Label
from apportion.models.outputs import each_target
from apportion.models.plain import FunctionAdapter

# As scikit-survival, lifelines and pycox name them.
CURVE_METHODS = (
    *("predict_survival_function", "predict_cumulative_hazard_function"),
    *("predict_cumulative_hazard", "predict_surv_df"),
)


class CurveAdapter(FunctionAdapter):
    def compute(self, method: str, table: Any) -> Any:
        curves = self.apply(table)
        if hasattr(curves, "columns"):  # a line for each time, and a column for each row
            self.labels = tuple(map(_as_time, curves.index))
            return curves.to_numpy().T
        if not callable(curves[0]):
            return curves
        # A step function is read at any time, and by default at each of its steps.
        times = list(each_target(self.target).values())
        times = times if all(isinstance(time, Real) for time in times) else curves[0].x
        self.labels = tuple(map(_as_time, times))
        return np.array([curve(times) for curve in curves])


def _as_time(time: Any) -> Label:
    return int(time) if float(time).is_integer() else str(float(time))
