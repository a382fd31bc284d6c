"""Single measurements. Each runs in a worker, and finds its case by name."""

import gc
import resource
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np
from numba.core.event import install_recorder

from benchmarks.cases import CASES
from benchmarks.jobs.base import COMPARED_ROWS

ROOT = Path(__file__).parents[2]
ENOUGH = 0.3  # seconds of work that a time may rest on
MOST_RUNS = 5
CONVERGED_OR_NOT = 0, 3  # exit codes of a command that did its work


def cpu_time():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(clock, work, *arguments):
    start = clock()
    answer = work(*arguments)
    return clock() - start, answer


def fastest(run):
    """The best of the cells that `run` gives in a short while, after any warm-up."""
    cells, modules = [], len(sys.modules)
    gc.freeze()  # or a full collection of earlier cases' objects lands in some one cell
    with install_recorder("numba:compiler_lock") as compiling:
        first = run()
    if not compiling.buffer and len(sys.modules) == modules:
        cells.append(first)
    while len(cells) < MOST_RUNS and sum(cell["seconds"] for cell in cells) < ENOUGH:
        cells.append(run())
    return min(cells, key=lambda cell: cell["seconds"]) | peak(resource.RUSAGE_SELF)


def peak(who):
    return {"bytes": resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024)}


def first_rows(values):
    return None if values is None else np.array(values[:COMPARED_ROWS], dtype=float)


def prepare(name, amount):
    """Writes the job's files, and returns its true values, where it knows them."""
    job = CASES[name].job(amount)
    job.write()
    return job.truth()


def ours(name, amount, method, clock):
    job = CASES[name].job(amount).load()

    def run():
        seconds, values = timed(clock, lambda: job.run(**method))
        return {"seconds": seconds, "values": first_rows(values)}

    return fastest(run)


def theirs(name, amount, position, clock):
    job, peer = CASES[name].job(amount).load(), CASES[name].peers[position]
    import_module(peer.module)

    def run():
        setup, explain = timed(clock, peer.prepare, job)
        least = count = min(job.count, peer.least or job.count)
        seconds, values = timed(clock, explain, least)
        if least < job.count:
            # The first call may finish the setup, so the slope comes from later ones.
            taken = fixed = timed(clock, explain, least)[0]
            while count < job.count and (count == least or taken < fixed + ENOUGH):
                count = min(job.count, (2 if taken > ENOUGH / 2 else 6) * count)
                taken, values = timed(clock, explain, count)
            seconds += max(0, taken - fixed) * (job.count - least) / (count - least)
        seconds += 0 if job.is_prepared else setup
        return {"seconds": seconds, "values": first_rows(values), "share": count / job.count}

    return fastest(run)


def command(name, amount, method, clock):
    words = CASES[name].job(amount).command(**method)
    return words and process([Path(sys.executable).with_name("apportion"), *words], clock)


def script(name, amount, position, is_whole, clock):
    words = ["-m", "benchmarks.timing.script", name, amount, position, int(is_whole)]
    return process([sys.executable, *words], clock)


def importing(module, clock):
    return process([sys.executable, "-c", f"import {module}"], clock)


def process(words, clock):
    settings = {"cwd": ROOT, "capture_output": True, "text": True}
    seconds, ended = timed(clock, lambda: subprocess.run(list(map(str, words)), **settings))
    if ended.returncode not in CONVERGED_OR_NOT:
        last_line = ended.stderr.strip().rpartition("\n")[2]
        raise RuntimeError(f"exit code {ended.returncode}: {last_line}")
    return {"seconds": seconds} | peak(resource.RUSAGE_CHILDREN)
