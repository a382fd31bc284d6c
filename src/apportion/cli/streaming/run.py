"""One streamed run: explain the blocks that are not yet stored, then write them all in order."""

from collections.abc import Collection, Generator, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from apportion.cli.inputs import CommandInputs
from apportion.cli.lines import LineMaker, RowValues, label_type, write_lines
from apportion.cli.options import as_option
from apportion.cli.streaming.keys import block_key, run_key
from apportion.cli.streaming.store import BlockStore, ExplainedBlock
from apportion.core.explanation import Explanation
from apportion.core.manifest import Manifest, fingerprint
from apportion.core.method import CLOSED_FORMS
from apportion.errors import ApportionError
from apportion.files import atomically
from apportion.parallel.progress import progress
from apportion.parallel.threads import run_capped
from apportion.parallel.workers import Workers
from apportion.tables.explainer import Explainer

# A block holds at most this many numbers, and takes about this many of the model's rows.
BLOCK_NUMBERS, BLOCK_PAYOFFS = 1 << 21, 1 << 23
# No more rows than this are worth a trial, which finds the size of a block.
FEW_ROWS, LEAST_BLOCK = 32, 8
# Games other than the interventional one use about this many draws, whatever their background.
_USUAL_DRAWS = 128


class _BlockTask(NamedTuple):
    key: str
    start: int
    rows: pd.DataFrame
    y: pd.Series | None


class StreamedRun:
    """The blocks depend only on the files and the question, so every run cuts the same ones."""

    def __init__(
        self, inputs: CommandInputs, explainer: Explainer, words: Iterable[str | None]
    ) -> None:
        """`words` are the arguments that may name code, or else set the question."""
        self._inputs, self._explainer = inputs, explainer
        rows, y = next(inputs.blocks(1))
        self._first = first = explainer(rows, y=y)
        self._key = run_key(first, rows, [inputs.model_name, *words])
        self._parsed = first.manifest.estimator in CLOSED_FORMS
        draws = len(inputs.backgrounds[0].table) if inputs.backgrounds else 1
        if first.manifest.absence != "interventional":
            draws = min(draws, _USUAL_DRAWS)
        cost = max(1, first.manifest.evaluations * draws)
        most = BLOCK_NUMBERS // max(first.values.size, rows.size)
        self.block_rows = max(1, min(most, max(LEAST_BLOCK, BLOCK_PAYOFFS // cost)))

    def write(
        self,
        files: dict[Path, LineMaker],
        store: BlockStore,
        executor: Executor | None,
        threads: int | None,
    ) -> Explanation:
        """Returns a result of two equal rows, which hold the means that a summary shows."""
        keys = self._explain(store, executor, threads)
        summary, labels = self._summary((store[key] for key in keys), files)

        def parts() -> Generator[RowValues, None, None]:
            with self._bar("rows written") as bar:
                for key in keys:
                    yield (numbers := store[key].numbers)
                    bar.update(len(numbers.values))

        for position, (path, make_lines) in enumerate(files.items()):
            # The store is beside the first file. The others may be on other disks.
            with (
                atomically(path, None if position else store.folder) as draft,
                closing(parts()) as own,
            ):
                write_lines(summary, own, labels[path], make_lines, draft)
        return summary

    def _bar(self, unit: str) -> Any:
        return progress(self._inputs.file.rows, unit)

    def _explain(
        self, store: BlockStore, executor: Executor | None, threads: int | None
    ) -> list[str]:
        inputs, keys = self._inputs, []
        unpinned = None if self._parsed and Path(inputs.model_name).is_file() else inputs.adapter
        with self._bar("rows") as bar:

            def tasks() -> Iterator[_BlockTask]:
                for rows, y in inputs.blocks(self.block_rows):
                    keys.append(key := run_capped(threads, block_key, self._key, rows, y, unpinned))
                    if key in store:
                        bar.update(len(rows))
                    else:
                        yield _BlockTask(key, (len(keys) - 1) * self.block_rows, rows, y)

            for key, block in Workers(executor, self._explainer).map(_explained, tasks()):
                store[key] = block
                bar.update(len(block.numbers.values))
        return keys

    def _summary(
        self, blocks: Iterable[ExplainedBlock], paths: Collection[Path]
    ) -> tuple[Explanation, dict[Path, np.dtype]]:
        """Also, for each file, the dtype that holds every row's label."""
        names = ("values", "stderr", "fit_stderr", "base_value", "prediction")
        totals: dict[str, Any] = dict.fromkeys(names, 0.0)
        labels: dict[Path, set[np.dtype]] = {path: set() for path in paths}
        manifest, exact, converged = None, True, True
        for numbers, own, met in blocks:
            sizes = numbers._replace(values=np.abs(numbers.values))._asdict()
            for name in names:
                totals[name] += 0.0 if sizes[name] is None else sizes[name].sum(0).ravel()
            manifest = own if manifest is None else _merged(manifest, own)
            for path, dtypes in labels.items():
                dtypes.add(label_type(numbers.labels, path))
            exact, converged = exact and numbers.stderr is None, converged and met
        assert manifest is not None
        means = {}
        for name, total in totals.items():
            shape = getattr(self._first, name).shape[1:]
            mean = np.resize(total / self._inputs.file.rows, shape)
            means[name] = np.stack([mean, mean])
        flags = {"exact": exact, "converged": converged}
        summary = replace(self._first, manifest=manifest, **flags | means)  # type: ignore[arg-type]
        return summary, {path: np.result_type(*dtypes) for path, dtypes in labels.items()}


def _explained(explainer: Explainer, task: _BlockTask) -> tuple[str, ExplainedBlock]:
    try:
        return task.key, ExplainedBlock.of(explainer(task.rows, y=task.y))
    except ApportionError as error:
        rows = f"In rows {task.start + 1:,} to {task.start + len(task.rows):,}"
        cause = error.spelled(as_option)
        raise type(error)(f"{rows}: {cause} Finished rows are kept for the next run.") from error


def _merged(ours: Manifest, theirs: Manifest) -> Manifest:
    """A block on which the parsed model fails its check takes another route, which then shows."""
    costlier = theirs if theirs.evaluations > ours.evaluations else ours
    changes: dict[str, Any] = {
        name: tuple(dict.fromkeys(getattr(ours, name) + getattr(theirs, name)))
        for name in ("game_notes", "method_notes", "warnings")
    }
    changes["input_fingerprint"] = fingerprint(*(str(m.input_fingerprint) for m in (ours, theirs)))
    return costlier.model_copy(update=changes)
