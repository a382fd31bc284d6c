"""The record of which game was played, and of what was estimated how."""

import hashlib
import json
import platform
import sys
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import numpy as np
from pydantic import BaseModel, ConfigDict, WrapValidator

from apportion.errors import InputError, argument
from apportion.estimands import BY_NAME, Estimand
from apportion.game import Label

_LIBRARIES = (
    *("apportion", "numpy", "scipy", "numba", "pandas", "polars", "sklearn"),
    *("xgboost", "lightgbm", "catboost", "torch", "transformers"),
)
_TITLES = {
    "faith-shapley": "Faith-Shapley interactions",
    "shapley-taylor": "Shapley-Taylor interactions",
    "k-shapley": "k-Shapley values",
}


class FrozenDict(dict[str, Any]):
    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise TypeError("A manifest cannot be changed.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return FrozenDict, (dict(self),)


def _frozen(data: Any, check: Callable[[Any], dict[str, Any]]) -> FrozenDict:
    """`data` as it will read back from an archive."""
    if isinstance(data, FrozenDict):
        return data

    def plain(value: object) -> object:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        raise InputError(f"{value!r} cannot go in a manifest. Use numbers, text, lists and dicts.")

    return json.loads(json.dumps(check(data), default=plain), object_hook=FrozenDict)


Record = Annotated[dict[str, Any], WrapValidator(_frozen)]


class Question(BaseModel):
    """A game. An archive is resumed only by a run with an equal question."""

    model_config = ConfigDict(frozen=True, extra="forbid", protected_namespaces=())

    kind: str = "game"  # "game", "table" or "prompt"
    players: tuple[Label, ...]
    absence: str | None = None
    absence_parameters: Record = FrozenDict()
    scale: str | None = None
    scale_parameters: Record = FrozenDict()
    background: str | None = None  # in words
    background_fingerprint: str | None = None
    model: str | None = None
    model_fingerprint: str | None = None
    input_fingerprint: str | None = None
    details: Record = FrozenDict()  # whatever else sets this kind of game

    @property
    def has_rows(self) -> bool:
        """Whether a result's arrays have a first axis of rows."""
        return self.kind == "table"

    def is_same_game(self, other: "Question") -> bool:
        """Whether the questions agree but for the model's fingerprints, which differ by route."""
        by_route: Any = {"model_fingerprint": True, "details": {"encoding"}}
        fields = set(Question.model_fields)
        ours, theirs = (q.model_dump(include=fields, exclude=by_route) for q in (self, other))
        # Also as text, since NaN is unequal to itself.
        return ours == theirs or json.dumps(ours, sort_keys=True) == json.dumps(
            theirs, sort_keys=True
        )


class Manifest(Question):
    """The record of a result: its game, its estimand, and how the values were found.

    It is a frozen pydantic model, so `model_dump()` gives it as a dict.

    Attributes
    ----------
    kind : {"game", "table", "prompt"}
        What was explained.
    players, outputs, unread : tuple of str or int
        As in `Explanation`.
    absence, scale : str or None
        What stands in for an absent player, and what is explained. Each has its `_parameters`.
    model, background : str or None
        In words. Each has a `_fingerprint`, as has the input.
    details : dict
        Whatever else sets the game, such as a table's groups or a prompt's spans.
    estimand : str
        Its name; `estimand_parameters` has the rest.
    estimator : str
        The route that ran.
    evaluations : int
        The most budget that a row used; 0 for a closed form.
    background_draws : int
        Where the background was sampled, the most draws from it that a row took; otherwise 0.
    budget, tolerance, seed
        Those that applied, defaults included. The first two may be None.
    notes, warnings : tuple of str
        Sentences that are printed below the values, and words that end the first line.
    joined : str or None
        For a result of `concat`, how many calls it joins and what differs between them.
    versions : dict
        Of Python and of the libraries that were loaded.

    Examples
    --------
    >>> import apportion as ap
    >>> result = ap.solve(lambda S: S.sum(axis=1) >= 2, ["Ann", "Bo", "Cy"])
    >>> result.manifest.estimand, result.manifest.estimator, result.manifest.evaluations
    ('shapley', 'enumeration', 8)
    """

    estimand: str
    estimand_parameters: Record = FrozenDict()
    estimator: str
    evaluations: int
    background_draws: int = 0
    budget: int | None = None
    tolerance: float | None = None
    seed: int = 0
    outputs: tuple[Label, ...] = ()  # empty where a game has a single, unnamed output
    unread: tuple[Label, ...] = ()
    game_notes: tuple[str, ...] = ()
    method_notes: tuple[str, ...] = ()
    # A few words each, for what a reader must not miss. They end the statement.
    warnings: tuple[str, ...] = ()
    # For a result of `concat`: how many calls it joins, and what differs between them.
    joined: str | None = None
    versions: Record = FrozenDict()

    @property
    def notes(self) -> tuple[str, ...]:
        return self.game_notes + self.method_notes

    @property
    def question(self) -> Question:
        return Question(**{name: getattr(self, name) for name in Question.model_fields})

    def rebuild_estimand(self) -> Estimand:
        if self.estimand not in BY_NAME:
            raise InputError(
                f"{self.estimand!r} is your own estimand: pass it as {argument('estimand')}."
            )
        return BY_NAME[self.estimand](**self.estimand_parameters)

    def statement(self, *after_route: str) -> str:
        """The question, the route and any warnings, on one line."""
        parts = [f"{_titled(self.estimand)}{_bracketed(self.estimand_parameters)}"]
        if self.absence:
            parts.append(f"absence: {self.absence}{_bracketed(self.absence_parameters)}")
        if self.scale:
            parts.append(f"scale: {self.scale}{_bracketed(self.scale_parameters)}")
        if self.has_rows:
            parts.append(f"background: {self.background or 'none'}")
        if self.joined:
            parts.append(f"joined: {self.joined}")
        warnings = (f"WARNING: {warning}" for warning in self.warnings)
        return " | ".join([*parts, f"route: {self.estimator}", *after_route, *warnings])


def describe_estimand(estimand: Estimand) -> dict[str, Any]:
    return {"estimand": estimand.name, "estimand_parameters": estimand.parameters()}


def library_versions() -> dict[str, str]:
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    return {"python": platform.python_version()} | {k: str(v) for k, v in loaded.items() if v}


def fingerprint(*parts: np.ndarray | str) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, str):
            digest.update(f"{len(part)}:{part}".encode(errors="backslashreplace"))
        else:
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).data)
    return digest.hexdigest()[:32]


def _titled(estimand: str) -> str:
    if estimand in _TITLES:
        return _TITLES[estimand]
    words = estimand.replace("-shapley", " Shapley").replace("-interactions", " interactions")
    return words[:1].upper() + words[1:] + ("" if words.endswith("interactions") else " values")


def _bracketed(parameters: dict[str, Any]) -> str:
    text = ", ".join(f"{name}={value}" for name, value in parameters.items())
    return f" ({text if len(text) <= 80 else text[:77] + '...'})" if text else ""
