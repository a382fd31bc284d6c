"""Reading the entries of format 1. No other module knows them.

A file is never converted. Its old entries are translated whenever it is read, and a later run
appends entries of the present format to them.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from apportion.core.manifest import Manifest
from apportion.errors import BudgetError
from apportion.estimators.entries import (
    LISTED_DRAWS,
    MEAN,
    PAYOFFS,
    RANDOM_DRAWS,
    TABLES,
    rows_with_means,
)
from apportion.estimators.journal import Entry, Journal
from apportion.estimators.schema import DamageError, check_arrays, header_as
from apportion.game import Batch, Game, Outcome

# Format 1 did not mark the entries that belong to a result.
RESULT_TOPICS = (
    *("subject", "tree-game", "forest", "linear-game", "combination-game", "symmetric-trees"),
)
# It named a pair by its place, and not by its draw. Under this key no run takes one for the other.
_BY_PLACE = {"key": np.zeros(3, dtype=np.uint64)}
# It kept the payoffs of random draws without their coalitions, under a hash of those.
_HASHED = "drawn-payoffs"


def upgraded(entries: list[Entry], sizes: dict[str, int]) -> list[Entry]:
    try:
        runs = {entry.header["run"]: entry.header for entry in entries if entry.topic == "draw-run"}
        return [new for at, old in enumerate(entries) for new in _upgraded(old, at, runs, sizes)]
    except (LookupError, TypeError, ValueError) as error:
        raise DamageError(f"an entry of format 1 cannot be read ({error!r:.100})") from error


def _upgraded(
    entry: Entry, position: int, runs: dict[int, dict], sizes: dict[str, int]
) -> Iterator[Entry]:
    topic, row, arrays, records = entry
    match topic:
        case "coalitions":
            lines = {"row": [row], "draw": [MEAN], "count": [len(arrays["payoffs"])]}
            yield Entry(PAYOFFS, row, arrays | {k: np.array(v) for k, v in lines.items()}, records)
        case "tables" if "row" not in arrays:
            yield Entry(TABLES, row, arrays | {"row": row + np.arange(len(arrays["payoffs"]))})
        case "draw-payoffs":
            kept = {name: arrays[name] for name in ("row", "count", "coalitions", "payoffs")}
            yield Entry(PAYOFFS, int(kept["row"][0]), kept | {"draw": arrays["place"]} | _BY_PLACE)
        case "draw-shard" if entry.header["run"] in runs:
            run = runs[entry.header["run"]] | {"seed": None}
            yield Entry(LISTED_DRAWS, row, arrays | {"draw": arrays["place"]} | _BY_PLACE, [run])
        case "drawn-payoffs":
            hashed = entry._replace(arrays={"row": arrays.get("rows", arrays.get("row"))})  # type: ignore[dict-item]
            hashed.arrays["payoffs"] = arrays["payoffs"]
            check_arrays(hashed, {"row": "rows k", "payoffs": "finite k lines? outputs"}, sizes)
            header_as(str, hashed)
            yield hashed
        case "drawn-run":
            run = entry.header | entry.header["outcome"] | {"seed": None, "run": position}
            yield Entry(RANDOM_DRAWS, 0, arrays | {"row": np.arange(len(arrays["full"]))}, [run])
        case _ if topic not in ("draw-shard", "draw-run", "table-batch"):
            yield entry


def evidence_kind(kind: str, manifest: Manifest, journal: Journal) -> str:
    """Format 1 had one kind for all that listed draws leave."""
    if kind != "averaged":
        return kind
    if manifest.estimator == "per-draw":
        return "per-draw"
    # A sampler that saw every coalition of each row is labelled as enumeration too.
    tabled = sum(len(entry.arrays["row"]) for entry in journal.entries(TABLES))
    is_tabled = manifest.estimator == "enumeration" and tabled >= len(rows_with_means(journal))
    return "tables" if is_tabled else "plain"


class ReplayedGame(Game):
    """Stands in for the model on reanalysis. It has only the payoffs that format 1 hashed."""

    def __init__(self, n: int, journal: Journal) -> None:
        self.n = n
        self._payoffs: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
        for _, _, arrays, (name,) in journal.entries(_HASHED):  # type: ignore[misc]
            self._payoffs[name].update(zip(arrays["row"].tolist(), arrays["payoffs"], strict=True))

    def evaluate(self, batch: Batch) -> Iterator[Outcome]:
        count = np.count_nonzero(batch.row == batch.row[0])
        coalitions = np.packbits(batch.take(slice(count)).coalitions).tobytes()
        name = hashlib.sha256(repr(tuple(batch.key or ())).encode() + coalitions).hexdigest()[:32]
        found = [self._payoffs[name].get(row, np.empty(0)) for row in batch.row[::count].tolist()]
        if any(len(payoffs) != count for payoffs in found):
            raise BudgetError(
                "The coalitions that were sampled do not determine this estimand. Explain again "
                "with it; an archive is reused."
            )
        yield Outcome(slice(None), np.concatenate(found))
