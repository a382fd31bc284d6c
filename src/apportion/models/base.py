"""What the rest of the package knows of a model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, softmax

from apportion.data.cells import Cells
from apportion.data.columns import FLOAT, Numbered, with_levels
from apportion.data.table import Table
from apportion.errors import ApportionError, InputError, ModelError, argument
from apportion.exact.base import ParsedModel
from apportion.exact.checks import MalformedError
from apportion.exact.logistic import both_classes, logistic
from apportion.game import Floats, Ints, as_payoffs
from apportion.models.outputs import OutputShapes

SINGLE, DOUBLE = float(np.finfo(np.float32).eps), 1e-13
# By a raw score's name: the method that is a function of it, and that function.
_LINKS: dict[str, tuple[str, Callable[[Floats], Floats]]] = {
    "log-odds": ("probability", expit),
    "logit": ("probability", lambda raw: softmax(raw, axis=1)),
    "log-prediction": ("prediction", np.exp),
    # Rounding may leave 0 to 1, and a temperature then takes the whole batch for logits.
    "probability": ("probability", lambda raw: raw.clip(0, 1)),
    "prediction": ("prediction", np.asarray),
}


class Unreadable(ApportionError):
    """Why a model of a known kind takes no exact route, as a clause that follows "because"."""


@contextmanager
def parsing() -> Iterator[None]:
    """Parsers lean on libraries' internals, which a release may change. No failure is fatal."""
    try:
        yield
    except MalformedError as error:
        raise Unreadable(f"its internals are damaged: {error}") from error
    except (ApportionError, MemoryError):
        raise
    except Exception as error:
        raise Unreadable(f"its internals could not be read ({error!r})") from error


@dataclass(frozen=True, eq=False)
class Parsed:
    """A model's raw score, as an intercept plus terms over encoded features.

    Parameters
    ----------
    terms : LinearModel or TreeModel
        The terms.
    intercept : array of shape (outputs,)
        What is added to them.
    encode : callable
        Turns a table, as the model takes it, into an array of shape (rows, features).
    sources : sequence of frozenset of int
        For each feature, the positions of the model's inputs that it depends on.
    precision : float, default 1e-13
        The relative error of one of the model's additions.
    assumed : bool, default False
        Whether `sources` are a guess, which is then tested on every row.

    Examples
    --------
    >>> import numpy as np
    >>> from apportion.models import LinearModel, Parsed
    >>> parsed = Parsed(LinearModel([[2.0]]), np.ones(1), np.log, [frozenset({0})])
    >>> parsed.terms.predict(parsed.encode([[np.e]])) + parsed.intercept
    array([[3.]])
    """

    terms: ParsedModel
    intercept: Floats
    encode: Callable[[Any], Cells]
    sources: Sequence[frozenset[int]]
    precision: float = DOUBLE
    assumed: bool = False


class Link(NamedTuple):
    """How the result of one of a model's methods follows from raw scores."""

    scores: "Adapter"  # whose they are: the model's own, or those of the models that it wraps
    function: Callable[[Floats], Floats]
    has_steps: bool = False  # whether it is constant between jumps, as a label is
    # A quicker way to the second of two classes' probabilities, where each of the `members` has one
    # score. It overwrites the scores (members, padded), and returns their first line.
    chance: Callable[[Floats], Floats] | None = None
    members: int = 1
    calls_user: bool = False  # whether it runs the user's code

    def apply(self, raw: Floats) -> Floats:
        if self.chance and raw.shape[1] == self.members:
            return both_classes(raw, self.chance)
        return self.function(raw)


class KnownCategories(NamedTuple):
    """What a model says of one of its categorical inputs."""

    levels: list[Any] | None  # None where the model does not list them
    declared: bool  # whether the model needs pandas' category dtype, with these levels in order
    garbled: bool = False  # whether it has stored names that cannot be read back


class Adapter:
    """How to call one library's models, and how to read them. Subclass it, and `register` it.

    A subclass needs `compute`. With `parse`, its models take an exact route, for as long as the
    parsed form gives what `compute` does.

    Parameters
    ----------
    subject : object
        The user's model.

    Attributes
    ----------
    features : tuple of str or None
        The names of the model's columns. Rows are then aligned by name.
    width : int or None
        The number of its columns.
    classes : tuple or None
        The labels of a classifier that gives each row one.
    raw_name : str
        What the raw score is: "prediction", "probability", "log-odds", "logit",
        "log-prediction", or a name of your own.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> from apportion.models import Adapter, register
    >>> class Scorecard:
    ...     def points(self, table):
    ...         return 10 * table.sum(axis=1)
    >>> @register(Scorecard)
    ... class ScorecardAdapter(Adapter):
    ...     def compute(self, method, table):
    ...         return self.subject.points(table)
    >>> ap.explain(Scorecard(), np.array([[1, 2]]), background=np.zeros((1, 2))).values
    array([[10., 20.]])
    """

    features: tuple[str, ...] | None = None
    width: int | None = None
    classes: tuple[Any, ...] | None = None
    raw_name = "prediction"
    # The names of outputs that are no classifier's classes, such as clusters.
    labels: tuple[Any, ...] | None = None
    # Whether a table of plain numbers may be passed as an array, which some libraries take faster.
    takes_arrays = False
    # Whether the user calls it as scikit-learn's estimators are called.
    is_estimator = False
    # Whether it may read columns beside its `features`.
    takes_any_columns = False
    # Whether an input that is not among its `categories` may hold text.
    takes_text = True
    takes_offset = False
    raw_width = 1  # the number of raw scores, where it takes an offset
    # The names of the columns that hold its offset. They are its last inputs.
    offset: tuple[Any, ...] = ()
    # What the first line of a result must say about it.
    warnings: tuple[str, ...] = ()
    # What predicts its labels, where the user's own code does.
    labeller: "Adapter | None" = None
    # Whether it is given tensors as they came. Other models get them as NumPy's arrays.
    takes_tensors = False
    # The form of its latest output, if that was more than one array (rows,) or (rows, outputs).
    output_shapes: OutputShapes | None = None
    # Whether it has the method "log-odds", which is finer than the logarithm of a probability.
    gives_log_odds = False
    # What is applied to its outputs to make probabilities of them: "sigmoid" or "softmax".
    added_link = ""

    def __init__(self, subject: Any) -> None:
        self.subject, self.name = subject, qualified_name(subject)
        # What the user passed, where that is a search or another wrapper around `subject`.
        self.outermost = subject

    def gives(self, method: str) -> bool:
        """Whether the model has a kind of output. By default it has all three.

        Parameters
        ----------
        method : {"raw", "prediction", "probability"}
            The raw score, the prediction, or the probability of each class.

        Returns
        -------
        bool
        """
        return True

    def compute(self, method: str, table: Any) -> ArrayLike:
        """Call the model.

        Parameters
        ----------
        method : {"raw", "prediction", "probability"}
            One that it `gives`.
        table : table
            Rows in the user's container, such as an array or a DataFrame.

        Returns
        -------
        array-like of shape (rows,) or (rows, outputs)
        """
        raise NotImplementedError

    def suited_to(self, sample: Table, scale: object, target: object) -> "Adapter":
        """The adapter for one game, whose rows and background are like `sample`."""
        return self

    def parse(self) -> Parsed | None:
        """The raw score's terms, or None for a model that has no exact route."""
        return None

    def unused_inputs(self) -> set[int]:
        """Inputs that the model accepts and then drops."""
        return set()

    def category_inputs(self) -> set[int]:
        """Inputs that the model reads as categories, even where they are written as numbers."""
        return set()

    def categories(self) -> dict[int, KnownCategories]:
        """By the input's position: the categories that a table without dtypes is read by."""
        return {}

    def spelled(self, column: object) -> str:
        """A column's name as the model stores it.

        Parameters
        ----------
        column : object
            Its name in the user's table.

        Returns
        -------
        str
        """
        return str(column)

    def compute_with_offset(self, method: str, table: Any, offset: Floats) -> ArrayLike:
        """Call the model with an offset on its raw score.

        Parameters
        ----------
        method, table
            As in `compute`.
        offset : ndarray of shape (rows, outputs)
            What is added to the raw score.

        Returns
        -------
        array-like of shape (rows,) or (rows, outputs)
        """
        raw = np.reshape(self.compute("raw", table), offset.shape) + offset
        return self.from_raw(method, raw)

    def parse_with_offset(self) -> Parsed | None:
        """What an offset is added to."""
        return self.parse()

    @property
    def without_offset(self) -> "Adapter":
        return self

    @property
    def is_positional(self) -> bool:
        """Whether it is known to take its columns by position."""
        return self.features is None and self.width is not None

    @property
    def linked_method(self) -> str:
        """The method that is a known function of the raw score; failing that, "raw"."""
        method = _LINKS.get(self.raw_name, ("raw",))[0]
        return method if self.gives(method) else "raw"

    def from_raw(self, method: str, raw: Floats) -> Floats:
        """The result of `linked_method`, or a classifier's prediction, from raw scores."""
        if method == "raw":
            return raw
        result = _LINKS[self.raw_name][1](raw)
        if self.classes and result.shape[1] == 1 and self.linked_method == "probability":
            result = np.hstack([1 - result, result])
        return result if method == self.linked_method else np.eye(result.shape[1])[result.argmax(1)]

    def link(self, method: str) -> Link | None:
        is_smooth = method in ("raw", self.linked_method)
        gives_labels = self.classes and self.linked_method == "probability" and not self.labeller
        if is_smooth or (method == "prediction" and gives_labels):
            is_logistic = (method, self.raw_name) == ("probability", "log-odds")
            chance = logistic if is_logistic and self.classes else None
            return Link(self, partial(self.from_raw, method), not is_smooth, chance)
        return None

    def with_log_odds(self) -> "Adapter":
        """An adapter whose raw score is the log-odds, if those are affine in what it wraps."""
        return self

    def takes_matrix(self, table: Table) -> bool:
        """Whether the table's own matrix may stand in for the user's container."""
        if not self.takes_arrays or table.container.name in ("sparse", "arrays"):
            return False
        if isinstance(table.columns, Numbered):
            return table.columns.storage == FLOAT
        return table.container.named and not with_levels(table.columns)

    def native(self, table: Table) -> Any:
        """A coded table as `compute` takes it."""
        return table.matrix if self.takes_matrix(table) else table.native()

    def preprocessed(self, table: Table) -> Any:
        """A few rows after any steps that `compute` and `Parsed.encode` share. Both take them."""
        return self.native(table)

    def call(self, method: str, table: Table) -> Floats:
        """A checked result (rows, outputs). Probabilities have a column for each class."""
        if method == "prediction" and self.labeller:
            return self.labeller.call(method, table)
        return self.call_native(method, self.native(table), len(table))

    def call_native(self, method: str, native: Any, rows: int) -> Floats:
        """As `call`, on a table that is already as `compute` takes it."""
        return self.checked(method, self.guarded(self.compute, method, native), rows)

    def checked(self, method: str, output: Any, rows: int) -> Floats:
        """What `compute` returned, as `call` gives it."""
        result = as_payoffs(output, rows, "model").reshape(rows, -1)
        if method != "probability":
            return result
        if result.min() < 0 or result.max() > 1 + 1e-6:
            raise ModelError(
                f"{self.name} returned values from {result.min():.3g} to {result.max():.3g}, which "
                f"are not probabilities, so it lacks this scale. Use {argument('scale', 'raw')}."
            )
        return np.hstack([1 - result, result]) if self.classes and result.shape[1] == 1 else result

    def guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run the user's code, and name the model in its errors."""
        try:
            return function(*arguments)
        except ApportionError:
            raise
        except Exception as error:
            raise ModelError(
                f"{self.name} failed on a batch of rows, with {type(error).__name__}: {error}\n"
                "It must accept the rows, their replacements, and any mixture of their columns."
            ) from error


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
