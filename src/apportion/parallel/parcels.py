"""What travels between processes: an object that many tasks share, and a task's error."""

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

from apportion.errors import InputError, ModelError
from apportion.parallel.threads import Lock

S = TypeVar("S")

# The parcels that a worker keeps open without knowing whether they are still wanted.
SPARE_PARCELS = 4


class Name(NamedTuple):
    sender: str
    serial: int


_program, _serials = uuid4().hex, count()
_made_here: WeakValueDictionary[Name, "Parcel[Any]"] = WeakValueDictionary()
_opened: OrderedDict[Name, Any] = OrderedDict()
_making, _opening = Lock(), Lock()


class Parcel(Generic[S]):
    """An object that is pickled once, if at all, and unpickled once in each process."""

    def __init__(self, content: S) -> None:
        self._content = content
        self._packed: bytes | None = None
        with _making:
            self.name = Name(f"{_program}-{os.getpid()}", next(_serials))
            _made_here[self.name] = self

    def packed(self) -> bytes:
        if self._packed is None:
            try:
                self._packed = cloudpickle.dumps(self._content)
            except Exception as error:
                raise InputError(
                    f"The model cannot be sent to other processes: {error}. Make it picklable, or "
                    "pass a ThreadPoolExecutor."
                ) from error
        return self._packed

    def open(self) -> S:
        return find(self.name, self._packed)

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name, "_packed": self.packed()}


class NotHereError(Exception):
    """A worker lacks the parcel that a task names."""


def in_use() -> frozenset[Name]:
    """The parcels that this process may yet send tasks for."""
    with _making:
        return frozenset(_made_here)


def find(name: Name, packed: bytes | None, wanted: frozenset[Name] = frozenset()) -> Any:
    """A parcel's content. `wanted` is its sender's `in_use`, and its other parcels are dropped."""
    if (own := _made_here.get(name)) is not None:
        return own._content
    with _opening:
        if name not in _opened:
            if packed is None:
                raise NotHereError
            _make_room(name, wanted)
            _opened[name] = _unpacked(packed)
        _opened.move_to_end(name)
        return _opened[name]


def _make_room(name: Name, wanted: frozenset[Name]) -> None:
    spare = []
    for other in [other for other in _opened if other not in wanted]:
        # A later parcel may have been made after `wanted` was listed.
        if wanted and other.sender == name.sender and other.serial < name.serial:
            del _opened[other]
        else:
            spare.append(other)
    for other in spare[:-SPARE_PARCELS]:
        del _opened[other]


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
