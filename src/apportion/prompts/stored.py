"""Checking what a prompt's run or result reads from an archive."""

from typing import Annotated, Any

from pydantic import BaseModel, Field, NonNegativeInt, StrictBool, StrictInt

from apportion.core.manifest import Manifest
from apportion.estimators.entries import PAYOFFS
from apportion.estimators.journal import Entry, Journal
from apportion.estimators.schema import DamageError, check_agreement, header_as, validated
from apportion.prompts.backend import Answer
from apportion.prompts.conversation import Element, JoinedParts, Patch, Span
from apportion.prompts.game import ANSWER, UNSCORED, USAGE
from apportion.prompts.messages import Form

_RECORDS: dict[str, Any] = {
    ANSWER: Answer,
    USAGE: dict[str, StrictInt | Annotated[float, Field(strict=True)]],
    UNSCORED: dict[str, dict[str, Any]],
}


class _StoredRequest(BaseModel):
    messages: list[dict[str, Any]]


class _PromptDetails(BaseModel):
    prompt: str | list[dict[str, Any]] | dict[str, Any] | _StoredRequest
    unit: str
    spans: list[Span | JoinedParts | Element | Patch]
    max_new_tokens: NonNegativeInt


class _MediaRecord(BaseModel):
    media: list[dict[str, Any]]
    is_bare: StrictBool
    forms: list[Form] = []


def check_stored_run(journal: Journal) -> None:
    for entry in journal.entries(*_RECORDS):
        header_as(_RECORDS[entry.topic], entry)
        check_agreement(entry, isinstance(entry.header, dict) and entry.row == 0)
    for entry in journal.entries(PAYOFFS):
        check_agreement(entry, entry.records)


def check_stored_prompt(manifest: Manifest, subject: Entry | None, journal: Journal) -> None:
    check_stored_run(journal)
    spans = validated(_PromptDetails, manifest.details, "its question").spans
    if len(spans) != len(manifest.players) or not journal.at(ANSWER):
        raise DamageError("the response, or the span of a player, is missing")
    if subject is not None:
        count = len(header_as(_MediaRecord, subject).media)
        check_agreement(subject, all(f"medium {n}" in subject.arrays for n in range(count)))
