"""A fitted model, rows and a background, and their explanation or audit."""

import inspect
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd
import pyarrow

import apportion as ap
from benchmarks.jobs import data, models
from benchmarks.jobs.base import COMPARED_ROWS, Job, kept, scratch

TRAINING_ROWS = 10_000
TRAINING, ROWS, BACKGROUND = range(3)  # seeds
OUTCOME = "outcome"


class Spelled(NamedTuple):
    """An argument that is an object in Python and other words on the command line."""

    make: Callable
    words: list


def digest(*recipes):
    """Changes with a recipe's code or its arguments."""
    parts = [(inspect.getsource(r.func), r.keywords) for r in map(partial, recipes)]
    return joblib.hash(repr(parts))[:12]


class Explain(Job):
    """`options` are those of `ap.explain`. A long run with `reference` added gives the truth."""

    def __init__(
        self,
        count,
        fit=models.xgboost,
        table=data.numbers,
        background=100,
        suffix=".parquet",
        reference=None,
        **options,
    ):
        self.count, self.fit, self.table, self.suffix = count, fit, table, suffix
        self.references = 0 if options.get("absence") in ("path", "missing") else background
        self.reference, self.options = reference, options
        self.needs_outcome = options.get("scale") == "loss"

    def model_file(self):
        def write(path):
            models.save(self.fit(*self.table(TRAINING_ROWS, TRAINING)), path)

        suffix = models.SUFFIXES.get(partial(self.fit).func, ".joblib")
        return kept(f"model-{digest(self.fit, self.table)}{suffix}", write)

    def table_file(self, count, seed, with_outcome=False):
        def write(path):
            table, y = self.table(count, seed)
            if with_outcome:
                table[OUTCOME] = y
            if self.suffix == ".joblib":
                joblib.dump(table, path)
            else:
                (table.to_csv if self.suffix == ".csv" else table.to_parquet)(path, index=False)

        name = f"table-{digest(self.table)}-{count}-{seed}{'-y' * with_outcome}{self.suffix}"
        return kept(name, write)

    def files(self):
        rows = self.table_file(self.count, ROWS, self.needs_outcome)
        background = self.table_file(self.references, BACKGROUND) if self.references else None
        return self.model_file(), rows, background

    def write(self):
        self.files()

    def read(self):
        model, rows, background = self.files()
        read = {".csv": pd.read_csv, ".parquet": pd.read_parquet, ".joblib": joblib.load}
        self.model, self.rows = models.load(model), read[self.suffix](rows)
        self.background = background and read[self.suffix](background)
        # Arrow keeps the buffers that it read through, which would count in either side's peak.
        pyarrow.default_memory_pool().release_unused()
        self.y = self.rows.pop(OUTCOME).to_numpy() if self.needs_outcome else None

    def arguments(self):
        made = {name: o.make() if isinstance(o, Spelled) else o for name, o in self.options.items()}
        return {"background": self.background} | made

    def explain(self, **method):
        return ap.explain(self.model, self.rows, y=self.y, **self.arguments() | method)

    def run(self, **method):
        return self.explain(**method).values

    def truth(self):
        if self.reference is None:
            return None

        def write(path):
            self.read()
            y = None if self.y is None else self.y[:COMPARED_ROWS]
            method = self.arguments() | {"tolerance": None, "seed": 1} | self.reference
            np.save(path, ap.explain(self.model, self.rows[:COMPARED_ROWS], y=y, **method).values)

        question = self.model_file().name, self.references, self.words(self.options), self.reference
        return np.load(kept(f"truth-{self.count}-{joblib.hash(repr(question))}.npy", write))

    def words(self, options):
        spelled = (
            option.words if isinstance(option, Spelled) else ["--" + name.replace("_", "-"), option]
            for name, option in options.items()
        )
        return [word for words in spelled for word in words]

    def inputs(self, **method):
        model, rows, background = self.files()
        words = [model, rows, *self.words(self.options | method)]
        words += ["--background", background] if background else []
        words += ["--y", OUTCOME] if self.needs_outcome else []
        return words + ["--allow-pickle"] * (model.suffix == ".joblib")

    def command(self, **method):
        if self.suffix == ".joblib":  # sparse rows, which no command reads
            return None
        return ["explain", *self.inputs(**method), "--out", scratch(self.suffix)]


class Prepared(Explain):
    """One more call of an explainer that has already answered, as in a service."""

    is_prepared = True

    @cached_property
    def explainer(self):
        explainer = ap.Explainer(self.model, **self.arguments())
        explainer(self.table(1, TRAINING)[0])
        return explainer

    def run(self):
        return self.explainer(self.rows).values

    def command(self):
        return None


class Audit(Explain):
    def run(self):
        ap.audit(self.model, self.rows, **self.arguments()).save(scratch(".html"))

    def command(self):
        return ["audit", *self.inputs(), "--out", scratch(".html")]
