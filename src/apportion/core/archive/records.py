"""The JSON records of each topic. Keys that a later release adds are ignored."""

from functools import cache
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    BaseModel,
    Field,
    NonNegativeInt,
    StrictBool,
    StrictInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from apportion.core.archive.faults import Damage
from apportion.core.manifest import Manifest, Question
from apportion.estimands import BY_NAME
from apportion.estimators.journal import Entry
from apportion.game import Label

T = TypeVar("T")
Count = Annotated[StrictInt, Field(ge=0, lt=2**63)]
Positive = Annotated[Count, Field(ge=1)]


class ResultRecord(BaseModel):
    manifest: Manifest
    exact: StrictBool
    converged: StrictBool
    evidence: str
    seal: str | None = None

    @model_validator(mode="after")
    def _names_a_method(self) -> Self:
        if not 0 <= self.manifest.seed < 2**63:
            raise ValueError("the seed is out of range")
        try:
            if self.manifest.estimand in BY_NAME:
                self.manifest.rebuild_estimand()
        except TypeError as error:
            raise ValueError("the estimand has other parameters") from error
        return self

    def term_counts(self, n: int) -> list[int]:
        """How many terms the result may have. A user's own estimand may be of either order."""
        known = BY_NAME.get(self.manifest.estimand)
        return [
            n if order == 1 else n * (n + 1) // 2 for order in ([known.order] if known else [1, 2])
        ]


class TableDetails(BaseModel):
    groups: dict[str, list[Label]]


class PromptDetails(BaseModel):
    prompt: str | list[dict[str, Any]]
    unit: str
    spans: list[Annotated[list[Any], Field(min_length=3)]]
    max_new_tokens: NonNegativeInt


class Columns(BaseModel):
    columns: list[Label]
    levels: list[list[str] | None]


class Media(BaseModel):
    media: list[dict[str, Any]]
    is_bare: StrictBool


class Answer(BaseModel, extra="forbid"):
    text: str
    tokens: list[StrictInt]
    offsets: list[tuple[StrictInt, StrictInt]]
    outputs: list[Label]
    cut: StrictBool


class Shard(BaseModel):
    run: Count


class DrawRun(Shard):
    rows: Positive
    active: Count
    budget: Count
    estimand: str
    parameters: dict[str, Any]


class Outcome(BaseModel, extra="forbid"):
    unit: Positive
    spent: Count
    converged: StrictBool


class DrawnRun(BaseModel):
    shape: tuple[
        StrictBool,
        Annotated[Positive, Field(le=1 << 10)],
        Annotated[Positive, Field(le=1 << 20)],
        Annotated[Count, Field(le=1 << 20)],
    ]
    estimand: str
    outcome: Outcome


HEADERS: dict[str, Any] = {
    "answer": Answer,
    "usage": dict[str, StrictInt | Annotated[float, Field(strict=True)]],
    "unscored": dict[str, dict[str, Any]],
    "draw-shard": Shard,
    "draw-run": DrawRun,
    "drawn-payoffs": str,
    "drawn-run": DrawnRun,
}


def header_as(kind: type[T], entry: Entry) -> T:
    """The one record of `entry`."""
    return checked(tuple[kind], entry.records, f"its {entry.topic!r} entry")[0]  # type: ignore[valid-type]


def check_details(question: Question) -> None:
    if not question.players:
        raise Damage("its question has no players")
    if question.kind == "table":
        checked(TableDetails, question.details, "its question")
    elif question.kind == "prompt":
        spans = checked(PromptDetails, question.details, "its question").spans
        if len(spans) != len(question.players):
            raise Damage("its question lacks a span for each player")


def checked(kind: Any, data: Any, where: str) -> Any:
    try:
        return _adapter(kind).validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(part for part in first["loc"] if isinstance(part, str)) or "records"
        raise Damage(f"{where} has a wrong {place!r:.60} ({first['msg']:.100})") from error


_adapter = cache(TypeAdapter)
