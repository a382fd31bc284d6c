"""statsmodels' fitted results. Without a formula they read columns by position, unchecked."""

import ast
from typing import Any

import numpy as np
from statsmodels.base.model import Model, Results
from statsmodels.base.wrapper import ResultsWrapper
from statsmodels.discrete.discrete_model import BinaryModel, MultinomialModel
from statsmodels.genmod.families import Binomial, links
from statsmodels.miscmodels.ordinal_model import OrderedModel

from apportion.data.table import Table
from apportion.errors import InputError, argument
from apportion.exact.linear import LinearModel
from apportion.game import Floats
from apportion.models.base import Adapter, Parsed, own_sources
from apportion.models.registry import register

# The classes whose `predict` is a function of a linear predictor, with the name of that score.
_IDENTITY = ("RegressionModel", "RLM", "MixedLM")
_COUNTS = ("Poisson", "NegativeBinomial", "NegativeBinomialP", "GeneralizedPoisson")
_RAW_NAMES = {
    **dict.fromkeys(_IDENTITY, "prediction"),
    **dict.fromkeys(_COUNTS, "log-prediction"),
    "Logit": "log-odds",
    "MNLogit": "logit",
    "Probit": "linear-predictor",
}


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
        self._gives_chances = is_binomial or isinstance(model, BinaryModel | OrderedModel)
        if self._gives_chances:
            self.raw_name = "probability"
            is_binary = not isinstance(model, MultinomialModel | OrderedModel)
            if is_binary and (model.endog is None or np.isin(model.endog, (0, 1)).all()):
                self.classes = (0, 1)
        predictor = _linear_predictor(model, is_binomial)
        self._is_linear, self.raw_name = predictor is not None, predictor or self.raw_name
        # The columns that each column of a formula's design matrix is made of.
        self._design = _read_formula(model) if self._has_formula and self._is_linear else None
        if self._design is not None:
            self.features = tuple(sorted(set().union(*self._design)))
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
        return method != "probability" or self._gives_chances

    @property
    def linked_method(self) -> str:
        return "probability" if self._gives_chances else "prediction"

    def from_raw(self, method: str, raw: Floats) -> Floats:
        if method == "raw" or self.raw_name != "linear-predictor":
            return super().from_raw(method, raw)
        model = self.subject.model
        return self._with_classes(getattr(model, "family", model).link.inverse(raw))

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

    def _with_classes(self, mean: Floats) -> Floats:
        return np.c_[1 - mean, mean] if self.classes else mean

    def compute(self, method: str, table: Any, **offset: Floats) -> Any:
        if self._constant is not None:
            table = self._with_constant(np.asarray(table, dtype=np.float64))
        if method == "raw" and self.raw_name not in ("prediction", "probability"):
            return np.asarray(self.subject.predict(table, which="linear", **offset))
        return self._with_classes(np.asarray(self.subject.predict(table, **offset)))

    def compute_with_offset(self, method: str, table: Any, offset: Floats) -> Any:
        return self.compute(method, table, offset=offset[:, 0])

    def parse(self) -> Parsed | None:
        if not self._is_linear or (self._has_formula and self._design is None):
            return None
        # A dispersion, or the variances of random effects, follow the coefficients.
        width = len(self._design) if self._design else self.width or 0
        weights = np.asarray(self.subject.params, dtype=np.float64)[:width].reshape(width, -1)
        if self.raw_name == "logit":  # the first class has a logit of 0
            weights = np.pad(weights, ((0, 0), (1, 0)))
        sources = own_sources(np.arange(width))
        if self._design:
            names = self.features or ()
            sources = [frozenset(map(names.index, columns)) for columns in self._design]
        if self._constant is not None:
            sources[self._constant] = frozenset()
        intercept = np.zeros(weights.shape[1])
        return Parsed(
            LinearModel(weights), intercept, self._encode, sources, assumed=self._has_formula
        )

    def _encode(self, table: Any) -> Floats:
        if self._has_formula:
            table = self.subject._transform_predict_exog(table)[0]
        numbers = np.array(table, dtype=np.float64)
        return numbers if self._constant is None else self._with_constant(numbers)


def _linear_predictor(model: Any, is_binomial: bool) -> str | None:
    """Its name as a raw score, if the model has one."""
    kinds = (kind for kind in type(model).__mro__ if "predict" in vars(kind))
    owner = next(kinds)
    if not owner.__module__.startswith("statsmodels.") or hasattr(model, "smoother"):
        return None
    if hasattr(model, "family") and owner.__name__ == "GLM":
        link = type(model.family.link)
        if is_binomial:
            return "log-odds" if link is links.Logit else "linear-predictor"
        named = {links.Identity: "prediction", links.Log: "log-prediction"}
        return named.get(link, "linear-predictor")
    return _RAW_NAMES.get(type(model).__name__) or _RAW_NAMES.get(owner.__name__)


def _read_formula(model: Any) -> list[set[str]] | None:
    """The columns behind each column of the design matrix, whether patsy or formulaic makes it."""
    data = model.data
    design = getattr(data, "model_spec", None) or getattr(data, "design_info", None)
    if design is None or getattr(data, "frame", None) is None:
        return None
    known, sources = set(data.frame.keys()), []
    for term, span in design.term_slices.items():
        codes = [getattr(factor, "code", None) or factor.expr for factor in term.factors]
        try:
            names = set().union(*({code} if code in known else _names_in(code) for code in codes))
        except SyntaxError:  # formulaic's backticks
            return None
        sources += [names & known] * (span.stop - span.start)
    return sources if any(sources) else None


def _names_in(code: str) -> set[str]:
    """The variables of an expression, also where they are quoted, as in `Q("net pay")`."""
    names = set()
    for node in ast.walk(ast.parse(code, mode="eval")):
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "Q":
            names |= {ast.unparse(own).strip("'\"") for own in node.args}
    return names
