"""Where the work runs: in this machine's threads, or on a Dask cluster."""

import warnings
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated

from apportion.cli.options import in_panel
from apportion.errors import InputError, WorkerError

CONNECT_SECONDS = 5


@dataclass(frozen=True)
class ClusterArguments:
    scheduler: Annotated[
        str | None, in_panel("Speed", "A Dask scheduler to run on, like tcp://10.0.0.5:8786.")
    ] = None
    threads: Annotated[
        int | None, in_panel("Speed", "Most threads, here or in a worker's task.", min=1)
    ] = None

    @contextmanager
    def executor(self) -> Iterator[Executor | None]:
        if self.scheduler is None:
            yield None
            return
        try:
            from distributed import Client
        except ImportError as error:
            raise InputError('--scheduler needs Dask: pip install "apportion[dask]".') from error
        try:
            if not self.scheduler.strip():  # Dask would start a cluster of its own
                raise ValueError("the address is empty")
            client = Client(self.scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"Could not reach a Dask scheduler at {self.scheduler!r}: {error}. Check that it "
                "runs, and give its address, as in tcp://10.0.0.5:8786."
            ) from error
        with client:
            if not client.nthreads():
                warnings.warn("The scheduler has no workers yet. Waiting for one.", stacklevel=1)
            try:
                yield client.get_executor(pure=False)
            except ModuleNotFoundError as error:
                raise WorkerError(
                    f"The module {error.name!r} is missing. Install it here and on every worker."
                ) from error
