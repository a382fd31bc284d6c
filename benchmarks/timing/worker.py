"""A process that stays warm between calls, and is replaced after a hang or a crash."""

import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress

import psutil


class CellError(Exception):
    """A measurement that gave no time."""


class Worker:
    def __init__(self):
        self.pool = None

    def call(self, seconds, function, *arguments):
        if self.pool is None:
            self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self.process = psutil.Process(self.pool.submit(_silence).result())
        try:
            return self.pool.submit(_guarded, function, *arguments).result(seconds)
        except TimeoutError:
            self.kill()
            raise CellError(f"over {seconds} s") from None
        except BrokenProcessPool:
            self.stop()
            raise CellError("crashed") from None
        except KeyboardInterrupt:
            self.kill()
            raise

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            for process in [*self.process.children(recursive=True), self.process]:
                process.kill()
        self.stop()

    def stop(self):
        if self.pool is not None:
            self.pool.shutdown()
            self.pool = None


def _silence():
    """Keeps progress bars and warnings out of the table, and returns the process's id."""
    warnings.simplefilter("ignore")
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    return os.getpid()


def _guarded(function, *arguments):
    try:
        return function(*arguments)
    # A library's own exception may not survive pickling.
    except Exception as error:
        raise CellError(f"{type(error).__name__}: {error}") from error
