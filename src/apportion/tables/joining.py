"""Joining the results of several calls, such as the folds of a cross-validation."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from apportion.core.joined import JoinedEvidence, Part, listed
from apportion.core.manifest import Manifest, fingerprint
from apportion.errors import InputError
from apportion.estimands.terms import TermIndex
from apportion.estimators.journal import Entry
from apportion.estimators.variance import widening
from apportion.tables.result import ROW_ARRAYS, TableExplanation
from apportion.tables.subject import ExplainedRows

# What results must share for their values to be the same quantity.
_SHARED = {
    "players": ("players",),
    "estimand": ("estimand", "estimand_parameters"),
    "absence": ("absence", "absence_parameters"),
    "scale": ("scale", "scale_parameters"),
    "outputs": ("outputs",),
}
_FITTED = {"components", "covariance", "correlations"}


def concat(results: Iterable[TableExplanation]) -> TableExplanation:
    """Join the rows of several results.

    Their models and backgrounds may differ, as between folds, and the statement then says so.

    Parameters
    ----------
    results : iterable of TableExplanation
        With the same players, outputs, estimand, absence and scale.

    Returns
    -------
    TableExplanation
        Their rows in order, with their labels. It can be plotted, saved and reanalysed.

    Raises
    ------
    InputError
        If the results answer different questions.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> X = np.arange(8.0).reshape(4, 2)
    >>> first = ap.explain(lambda t: t.sum(axis=1), X[:2], background=X[2:])
    >>> second = ap.explain(lambda t: 2 * t.sum(axis=1), X[2:], background=X[:2])
    >>> ap.concat([first, second]).values[:, 0]
    array([-5., -3.,  6., 10.])
    """
    is_list = isinstance(results, Iterable) and not isinstance(results, TableExplanation)
    parts = list(results) if is_list else []
    if not parts:
        raise InputError("concat takes a list of results, with at least one in it.")
    check_same_question(parts, "concat")
    if len(parts) == 1:
        return parts[0]
    parts = with_same_terms(parts)
    evidence = JoinedEvidence.of(Part(part.evidence, part.manifest, len(part)) for part in parts)
    return TableExplanation(
        **{name: np.concatenate([getattr(part, name) for part in parts]) for name in ROW_ARRAYS},
        exact=all(part.exact for part in parts),
        converged=all(part.converged for part in parts),
        manifest=_joined_manifest([part.manifest for part in parts], evidence),
        evidence=evidence,
        subject=ExplainedRows.joined([part.subject for part in parts]),
        refits=_joined_refits(parts),
        kept=parts[0].kept,
    )


def with_same_terms(results: Sequence[TableExplanation]) -> list[TableExplanation]:
    """Results of different models may keep different terms. Each gets zeros for those it lacks."""
    terms = TermIndex.union([result.kept for result in results])
    if terms is None:
        return list(results)

    def widened(each: TableExplanation) -> TableExplanation:
        arrays = each.values, each.stderr, each.fit_stderr
        values, stderr, fit_stderr = (terms.spread(array, each.kept) for array in arrays)
        return replace(each, values=values, stderr=stderr, fit_stderr=fit_stderr, kept=terms)

    return list(map(widened, results))


def check_same_question(results: Sequence[TableExplanation], caller: str) -> None:
    """Refuse results whose values are not the same quantity of the same columns."""
    for result in results:
        if not isinstance(result, TableExplanation):
            raise InputError(
                f"{caller} takes results of ap.explain, not a {type(result).__name__}."
            )
    # Each fit makes choices from its own background, and under "auto" its method is one of them.
    chosen = {*_FITTED, "method"} if _are_automatic([r.manifest for r in results]) else _FITTED
    first, *others = (_question_of(result, chosen) for result in results)
    for other in others:
        for name in (name for name in first if first[name] != other[name]):
            raise InputError(
                f"{caller} needs results with the same {name}, but one has {first[name]!r:.200} "
                f"and another {other[name]!r:.200}. Explain them with the same arguments and "
                "columns, in the same order."
            )


def _are_automatic(manifests: list[Manifest]) -> bool:
    return all("comparison" in manifest.details for manifest in manifests)


def _question_of(result: TableExplanation, chosen: set[str]) -> dict[str, Any]:
    manifest = result.manifest
    if manifest.absence in ("conditional", "causal"):
        asked = {
            name: own for name, own in manifest.absence_parameters.items() if name not in chosen
        }
        manifest = manifest.model_copy(update={"absence_parameters": asked})
    shared = {
        name: [value for field in fields if (value := getattr(manifest, field))]
        for name, fields in _SHARED.items()
    }
    cells = result.subject.cell_players
    shared["shapes and masks"] = [cells.shapes, cells.fingerprint] if cells else []
    return shared | {"groups": manifest.details["groups"], "columns": result.subject.columns}


def _joined_manifest(manifests: list[Manifest], evidence: JoinedEvidence) -> Manifest:
    first, calls = manifests[0], [part.manifest for part in evidence.parts]

    def each(field: str) -> list[Any]:
        return [getattr(manifest, field) for manifest in manifests]

    def merged(field: str) -> str | None:
        own = each(field)
        return own[0] if len(set(own)) == 1 else fingerprint(*map(str, own))

    differing = []
    if len({(call.model, call.model_fingerprint) for call in calls}) > 1:
        # A model that is only called is known by its outputs, which differ between rows anyway.
        is_parsed = all("encoding" in call.details for call in calls)
        differing.append("different models" if is_parsed else "models that may differ")
    backgrounds = len({call.background_fingerprint for call in calls})
    differing += [f"{backgrounds} backgrounds"] * (backgrounds > 1)
    tolerances = list(filter(None, each("tolerance")))
    changes = {
        "joined": ", ".join([f"{len(calls)} results", *differing]),
        "model": listed(map(str, each("model"))),
        "background": " or ".join(dict.fromkeys(str(call.background) for call in calls))
        if first.background
        else None,
        "model_fingerprint": merged("model_fingerprint"),
        "background_fingerprint": merged("background_fingerprint"),
        "input_fingerprint": fingerprint(*map(str, each("input_fingerprint"))),
        "details": {"groups": first.details["groups"]}
        | ({"comparison": []} if _are_automatic(manifests) else {}),
        "absence_parameters": _joined_parameters(each("absence_parameters")),
        "estimator": listed(each("estimator")),
        "evaluations": max(each("evaluations")),
        "background_draws": max(each("background_draws")),
        "budget": max(filter(None, each("budget")), default=None),
        "tolerance": max(tolerances, default=None),
        "unread": [name for name in first.unread if all(name in own for own in each("unread"))],
    }
    for field in ("game_notes", "method_notes", "warnings"):
        changes[field] = list(dict.fromkeys(note for own in each(field) for note in own))
    return Manifest.model_validate(dict(first) | changes)


def _joined_parameters(each: list[dict[str, Any]]) -> dict[str, Any]:
    """Those that all have. Where fits chose differently, every choice is named."""
    shared = {name: [own[name] for own in each] for name in each[0] if all(name in o for o in each)}
    return {
        name: own[0] if own.count(own[0]) == len(own) else listed(map(str, own), " or ")
        for name, own in shared.items()
    }


def _joined_refits(parts: list[TableExplanation]) -> Entry | None:
    """Rows of a known population have no refits, and their payoffs change by zero."""
    known = [part.refits for part in parts if part.refits]
    if not known:
        return None
    shape = max(own.arrays["changes"].shape[1:] for own in known)

    def changes_of(part: TableExplanation) -> np.ndarray:
        if not part.refits:
            return np.zeros((len(part), *shape), np.float32)
        # Fewer refits are repeated, and keep their wider error bars.
        own = part.refits.arrays["changes"]
        wider = np.sqrt(widening(own.shape[1] - 2) / widening(shape[0] - 2))
        return np.float32(wider) * own[:, np.arange(shape[0]) % own.shape[1]]

    changes = np.concatenate(list(map(changes_of, parts)))
    return known[0]._replace(arrays=known[0].arrays | {"changes": changes})
