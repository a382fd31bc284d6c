"""Kills archived runs at random moments and resumes them. Prints what happened, as JSON.

It runs as a program of its own, with one thread: a process that has used OpenMP hangs in a fork,
and a fork is what makes hundreds of runs quick.
"""

import json
import mmap
import os
import signal
import sqlite3
import sys
import time
import traceback
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from archived_runs import FOREST, X, assert_same, curved, lengths
from brute_force import rough_game

import apportion as ap

# The rows that the model was given by all processes, and the most in one call.
PAID = np.frombuffer(mmap.mmap(-1, 16), dtype=np.int64)


def metered(function):
    def model(batch):
        PAID[:] = PAID[0] + len(batch), max(PAID[1], len(batch))
        return function(batch)

    return model


GAME, TABLE, PROMPT = map(metered, (rough_game, curved, lengths))
ON_TABLE = partial(ap.explain, TABLE, X[:2], background=X[9:30])
RUNS = {
    "enumerated game": partial(ap.solve, GAME, 11),
    "surrogate": partial(ap.solve, GAME, 8, budget=30),
    "permutation": partial(ap.solve, GAME, 14, estimator="permutation", tolerance=0.05),
    "complementary": partial(ap.solve, GAME, 10, estimator="complementary", budget=300),
    "enumerated table": partial(ap.explain, TABLE, X[:2], background=X[100:]),
    "per-draw": partial(ON_TABLE, tolerance=0.01),
    "table by a sampler": partial(ON_TABLE, estimator="regression", budget=100),
    "conditional": partial(
        ap.explain,
        TABLE,
        X.iloc[:2, :3],
        background=X.iloc[:, :3],
        absence=ap.Conditional("gaussian"),
        budget=90,
    ),
    "trees": partial(ap.explain, FOREST, X[:50], background=X),
    "prompt": partial(ap.explain_prompt, PROMPT, "Ann has a cat and Bo has two.", players="words"),
}


class Watch:
    """Stands before SQLite's statements, and dies at one of them or within a millisecond of it."""

    def __init__(self):
        self.statements, self.fatal, self.delay = [], None, 0.0
        connect = sqlite3.connect

        def watched(*arguments, **options):
            connection = connect(*arguments, **options)
            connection.execute("PRAGMA cache_size = 1")  # so that half a transaction is on disk
            connection.execute("PRAGMA synchronous = OFF")  # a kill loses nothing that was written
            connection.set_trace_callback(self.note)
            return connection

        sqlite3.connect = watched

    def note(self, statement):
        if len(self.statements) == self.fatal:
            if not self.delay:
                os.kill(os.getpid(), signal.SIGKILL)
            os.write(self.pipe, b"now")
        self.statements.append(statement.split()[0])


def killed(run, path, watch, rng, statements):
    """Run in a fork, and say whether SIGKILL ended it."""
    commits = [place for place, word in enumerate(statements) if word == "COMMIT"]
    creation, last_write = range(commits[0] + 1), range(commits[-2] + 1, commits[-1] + 1)
    moments = (range(len(statements)), commits, commits, creation, last_write)[rng.integers(5)]
    watch.fatal, watch.delay = rng.choice(moments), rng.random() * rng.choice([0, 2e-4, 2e-3])
    watch.statements, (signalled, watch.pipe) = [], os.pipe()
    if not (child := os.fork()):
        try:
            run(archive=path)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    watch.fatal = None
    os.close(watch.pipe)
    if os.read(signalled, 3):
        time.sleep(watch.delay)
        os.kill(child, signal.SIGKILL)
    os.close(signalled)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL), "a resumed run failed"
    return code != 0


def state_of(path):
    if not (path.exists() and path.stat().st_size):
        return "before creation"
    journal = Path(f"{path}-journal")
    is_hot = journal.exists() and journal.read_bytes()[:8].strip(b"\0")
    return "within a transaction" if is_hot else "between transactions"


def paid_by(run, **options):
    PAID[:] = 0
    return run(**options), *PAID.tolist()


def main(folder, kills_each):
    watch, rng, states = Watch(), np.random.default_rng(0), Counter()
    for name, run in RUNS.items():
        watch.statements = []
        expected, whole, batch = paid_by(run, archive=folder / name)
        statements, refitted = watch.statements.copy(), expected.reanalyze()
        _, confirming, _ = paid_by(run, archive=folder / name)
        done, background = 0, len(run.keywords.get("background", ()))
        while done < kills_each:
            path, PAID[0], tries = folder / f"{name} {rng.random()}", 0, rng.choice([1, 1, 2, 4])
            tries = min(tries, kills_each - done)
            for _ in range(tries):
                if not killed(run, path, watch, rng, statements):
                    break
                done += 1
                states[state_of(path)] += 1
            if rng.random() < 0.3 and path.exists():  # a reader may come first
                try:
                    assert_same(ap.load(path), expected)
                except ap.ArchiveError as error:
                    assert "unfinished" in str(error) or "is empty" in str(error), error
            assert_same(run(archive=path), expected)
            assert_same(ap.load(path).reanalyze(), refitted)
            # Each try may lose the batch in flight, and scores the background and a few probes.
            assert PAID[0] <= whole + tries * (max(batch, PAID[1]) + confirming + background), name
            assert list(folder.glob(f"{path.name}*")) == [path]
    print(json.dumps(states))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
