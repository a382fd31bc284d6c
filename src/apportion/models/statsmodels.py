"""statsmodels' fitted results. Without a formula they read columns by position, unchecked."""

from typing import Any

import numpy as np
from statsmodels.base.model import Model, Results
from statsmodels.base.wrapper import ResultsWrapper
from statsmodels.discrete.discrete_model import BinaryModel, MultinomialModel
from statsmodels.genmod.families import Binomial
from statsmodels.miscmodels.ordinal_model import OrderedModel

from apportion.data.table import Table
from apportion.errors import InputError, argument
from apportion.game import Floats
from apportion.models.base import Adapter
from apportion.models.registry import register


@register(Model)
def _refuse_unfitted(model: Any) -> Adapter:
    raise InputError(f"The {type(model).__name__} is not fitted. Pass what its fit method returns.")


@register(ResultsWrapper, Results)
class StatsmodelsAdapter(Adapter):
    takes_offset = True

    def __init__(self, subject: Any) -> None:
        super().__init__(subject)
        model, data = subject.model, subject.model.data
        self._has_formula = getattr(model, "formula", None) is not None
        # The position of the column that `add_constant` adds.
        self._constant: int | None = None
        if not self._has_formula and data.xnames:
            # Parameters such as a dispersion are named after the columns.
            extra = getattr(model, "k_extra", 0) or 0
            self.width = len(data.xnames) - extra if data.exog is None else data.exog.shape[1]
            if type(data).__name__ == "PandasData":
                self._read_names(data)
        is_binomial = isinstance(getattr(model, "family", None), Binomial)
        if is_binomial or isinstance(model, BinaryModel | OrderedModel):
            self.raw_name = "probability"
            is_binary = not isinstance(model, MultinomialModel | OrderedModel)
            if is_binary and (model.endog is None or np.isin(model.endog, (0, 1)).all()):
                self.classes = (0, 1)
        if any(np.any(getattr(model, name, None)) for name in ("offset", "exposure")):
            self.warnings = ("the model's offset or exposure is left out",)

    def _read_names(self, data: Any) -> None:
        if isinstance(data.orig_exog, np.ndarray):  # only the outcome was a pandas object
            return
        # The parameters of zero inflation come first.
        names = data.xnames[getattr(self.subject.model, "k_inflate", 0) :]
        self.features = tuple(map(str, names[: self.width]))
        if data.const_idx is not None and self.features[data.const_idx] == "const":
            self._constant = int(data.const_idx)

    def gives(self, method: str) -> bool:
        return method != "probability" or self.raw_name == "probability"

    def unused_inputs(self) -> set[int]:
        return set() if self._constant is None else {self._constant}

    def native(self, table: Table) -> Any:
        return table.native() if self._has_formula else table.numbers()

    def _with_constant(self, numbers: Floats) -> Floats:
        assert self._constant is not None
        if numbers.shape[1] != self.width:
            return np.insert(numbers, self._constant, 1, axis=1)
        if (numbers[:, self._constant] != 1).any():
            raise InputError(
                f"The column 'const' must be 1 in the rows and in {argument('background')}, and "
                "cannot be missing. Leave it out, and it is added."
            )
        return numbers

    def compute(self, method: str, table: Any, **offset: Floats) -> Any:
        if self._constant is not None:
            table = self._with_constant(np.asarray(table, dtype=np.float64))
        output = np.asarray(self.subject.predict(table, **offset))
        return np.c_[1 - output, output] if self.classes else output

    def compute_with_offset(self, method: str, table: Any, offset: Floats) -> Any:
        return self.compute(method, table, offset=offset[:, 0])
