"""What is sent between processes: an object that is broadcast to workers, and a task's error."""

import os
import pickle
import traceback
from collections import OrderedDict
from contextlib import suppress
from itertools import count
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import uuid4
from weakref import WeakValueDictionary

import cloudpickle

from apportion.errors import InputError, ModelError, argument
from apportion.parallel.threads import Lock

S = TypeVar("S")

# The broadcasts that a worker keeps loaded without knowing whether they are still in use.
SPARE_BROADCASTS = 4


class BroadcastId(NamedTuple):
    sender: str
    serial: int


_program, _serials = uuid4().hex, count()
_made_here: WeakValueDictionary[BroadcastId, "Broadcast[Any]"] = WeakValueDictionary()
_loaded: OrderedDict[BroadcastId, Any] = OrderedDict()
_making, _loading = Lock(), Lock()


class Broadcast(Generic[S]):
    """An object that is pickled once, if at all, and unpickled once in each process."""

    def __init__(self, value: S) -> None:
        self._value = value
        self._packed: bytes | None = None
        with _making:
            self.name = BroadcastId(f"{_program}-{os.getpid()}", next(_serials))
            _made_here[self.name] = self

    def packed(self) -> bytes:
        if self._packed is None:
            try:
                self._packed = cloudpickle.dumps(self._value)
            except Exception as error:
                raise InputError(
                    f"The model cannot be sent to other processes: {error}. Make it picklable, or "
                    "run it in this process with "
                    f"{argument('threads', python='a ThreadPoolExecutor')}."
                ) from error
        return self._packed

    def value(self) -> S:
        return find(self.name, self._packed)

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name, "_packed": self.packed()}


class NotLoadedError(Exception):
    """A worker lacks the broadcast that a task names."""


def in_use() -> frozenset[BroadcastId]:
    """The broadcasts that this process may yet send tasks for."""
    with _making:
        return frozenset(_made_here)


def find(
    name: BroadcastId, packed: bytes | None, wanted: frozenset[BroadcastId] = frozenset()
) -> Any:
    """A broadcast's value. The sender's earlier ones that are not `wanted` are dropped."""
    if (own := _made_here.get(name)) is not None:
        return own._value
    with _loading:
        if name not in _loaded:
            if packed is None:
                raise NotLoadedError
            _evict(name, wanted)
            _loaded[name] = _unpacked(packed)
        _loaded.move_to_end(name)
        return _loaded[name]


def _evict(name: BroadcastId, wanted: frozenset[BroadcastId]) -> None:
    spare = []
    for other in [other for other in _loaded if other not in wanted]:
        # A later broadcast may have been made after `wanted` was listed.
        if wanted and other.sender == name.sender and other.serial < name.serial:
            del _loaded[other]
        else:
            spare.append(other)
    for other in spare[:-SPARE_BROADCASTS]:
        del _loaded[other]


def _unpacked(packed: bytes) -> Any:
    try:
        return pickle.loads(packed)
    except Exception as error:
        raise InputError(
            f"A worker cannot load the model ({type(error).__name__}: {error}). Give the workers "
            "the same modules as this process, in the same versions."
        ) from error


class Failure:
    """An error that always gets back from a worker, with its traceback as a note.

    Left to the executor, one that cannot be unpickled breaks a process pool and hangs Dask.
    """

    def __init__(self, error: Exception) -> None:
        self.error = error

    def __getstate__(self) -> tuple[bytes, str, str]:
        error, packed = self.error, b""
        with suppress(Exception):
            packed = cloudpickle.dumps(error)
        trace = "".join(traceback.format_exception(error)).rstrip()
        return packed, f"{type(error).__name__}: {error}", trace

    def __setstate__(self, state: tuple[bytes, str, str]) -> None:
        packed, summary, trace = state
        try:
            self.error = pickle.loads(packed)
        except Exception:
            self.error = ModelError(f"The model failed in a worker, with {summary}")
        self.error.add_note(f"In a worker:\n{trace}")
