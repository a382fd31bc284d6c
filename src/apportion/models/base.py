"""What the rest of the package knows of a model, and the models that are known no further."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from apportion.data.columns import FLOAT, Column, Numbered, with_levels
from apportion.data.table import Table
from apportion.errors import ApportionError, InputError, ModelError
from apportion.exact.combinations.symmetric import SymmetricModel
from apportion.exact.trees.forest import Forest
from apportion.game import Floats, Ints, as_payoffs
from apportion.parallel.threads import Lock

SINGLE, DOUBLE = float(np.finfo(np.float32).eps), 1e-13
_switching_modes = Lock()


class Unreadable(ApportionError):
    """Why a model of a known kind takes no exact route, as a clause that follows "because"."""


@dataclass(frozen=True, eq=False)
class Parsed:
    """A raw score as an offset plus trees, or plus linear terms, over encoded features."""

    # A forest per output, trees that combine features, or coefficients (features, outputs).
    terms: list[Forest] | SymmetricModel | Floats
    offsets: Floats  # (outputs,)
    encode: Callable[[Any], Floats]  # a table as the model takes it -> (rows, features)
    sources: Sequence[frozenset[int]]  # the model's inputs that each feature depends on
    precision: float  # the relative error of one of the model's additions
    assumed: bool = False  # whether `sources` rest on a guess about a step of unknown kind


class Model:
    """A function of a batch of rows, with up to three methods: raw, prediction and probability."""

    features: tuple[str, ...] | None = None
    width: int | None = None
    classes: tuple[Any, ...] | None = None
    raw_name = "prediction"
    # Whether a table of plain numbers may be passed as an array, which some libraries take faster.
    takes_arrays = False

    def __init__(self, subject: Any) -> None:
        self.subject, self.name = subject, qualified_name(subject)

    def gives(self, method: str) -> bool:
        return True

    def compute(self, method: str, table: Any) -> Any:
        """The model's own result on a table in the user's container."""
        raise NotImplementedError

    def parse(self) -> Parsed | None:
        """None for a kind of model that has no exact route."""
        return None

    def unused_inputs(self) -> set[int]:
        """Inputs that the model accepts and then drops."""
        return set()

    def category_inputs(self) -> set[int]:
        """Inputs that the model reads as categories, even where they are written as numbers."""
        return set()

    @property
    def is_positional(self) -> bool:
        """Whether it is known to take its columns by position."""
        return self.features is None and self.width is not None

    def spelled(self, column: object) -> str:
        """A column's name as the model stores it."""
        return str(column)

    def takes_matrix(self, table: Table) -> bool:
        """Whether the table's own matrix may stand in for the user's container."""
        if not self.takes_arrays or table.container.name == "sparse":
            return False
        if isinstance(table.columns, Numbered):
            return table.columns.storage == FLOAT
        return table.container.named and not with_levels(table.columns)

    def native(self, table: Table) -> Any:
        return table.matrix if self.takes_matrix(table) else table.native()

    def call(self, method: str, table: Table) -> Floats:
        """A checked result (rows, outputs). Probabilities have a column for each class."""
        result = self._result(method, table)
        if method != "probability":
            return result
        if result.min() < 0 or result.max() > 1 + 1e-6:
            raise ModelError(
                f"{self.name} returned values from {result.min():.3g} to {result.max():.3g}, which "
                'are not probabilities, so it lacks this scale. Use scale="raw".'
            )
        return np.hstack([1 - result, result]) if self.classes and result.shape[1] == 1 else result

    def _result(self, method: str, table: Table) -> Floats:
        output = self.guarded(self.compute, method, self.native(table))
        return as_payoffs(output, len(table), "model").reshape(len(table), -1)

    def guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except ApportionError:
            raise
        except Exception as error:
            raise ModelError(
                f"{self.name} failed on a batch of rows, with {type(error).__name__}: {error}\n"
                "It must accept the rows, their replacements, and any mixture of their columns."
            ) from error


class FunctionModel(Model):
    def compute(self, method: str, table: Any) -> Any:
        return self.subject(table)


class TorchModel(Model):
    is_positional = True

    def native(self, table: Table) -> Any:
        """Whole numbers stay whole for a module that looks them up."""
        looks_up = any(
            type(module).__name__.startswith("Embedding") for module in self.subject.modules()
        )
        whole = all(column.storage.kind in "iu" for column in table.columns)
        numbers = table.numbers()
        return Column(0, np.dtype(np.int64)).stored(numbers) if looks_up and whole else numbers

    def compute(self, method: str, table: Any) -> Any:
        # Dropout and batch statistics would make the payoffs random. The modes are put back, and
        # meanwhile no other thread may take the module to be in evaluation mode for good.
        with _switching_modes:
            if training := [module for module in self.subject.modules() if module.training]:
                try:
                    for module in training:
                        module.training = False
                    return self._forward(table)
                finally:
                    for module in training:
                        module.training = True
        return self._forward(table)

    def _forward(self, table: Any) -> Any:
        import torch

        like = next(self.subject.parameters(), torch.empty(0))
        dtype = like.dtype if table.dtype.kind == "f" else None
        with torch.no_grad():
            batch = torch.tensor(table, dtype=dtype, device=like.device)
            return self.subject(batch).cpu().double().numpy()


def qualified_name(subject: Any) -> str:
    """The name of a function, of a bound method, or of an object's class."""
    if hasattr(subject, "__self__") and hasattr(subject, "__name__"):
        return f"{type(subject.__self__).__name__}.{subject.__name__}"
    return getattr(subject, "__name__", type(subject).__name__)


def not_fitted(subject: Any) -> InputError:
    return InputError(f"The {qualified_name(subject)} is not fitted. Call its fit method first.")


def own_sources(inputs: Ints) -> list[frozenset[int]]:
    """The sources of features that are each one of the model's inputs."""
    return list(map(frozenset, zip(inputs.tolist())))


def predicted_class(labels: Any, classes: tuple[Any, ...]) -> Floats:
    """A classifier's predictions as a column of ones and zeros for each class."""
    return (np.asarray(labels).reshape(-1, 1) == np.array(classes)).astype(np.float64)
