"""An entry as the bytes that are stored, and back."""

import hashlib
import io
import json
from math import prod
from typing import NamedTuple, Self
from zipfile import ZIP_STORED, ZipFile

import numpy as np
from numpy.lib import format as npy

from apportion.core.archive import format1
from apportion.estimators.journal import Entry
from apportion.estimators.schema import DamageError

RESULT = "result"


def is_of_result(topic: str) -> bool:
    """Whether an entry cost no model call. Those belong to the latest result, and go with it."""
    return topic.partition("/")[0] == RESULT or topic in format1.RESULT_TOPICS


class Line(NamedTuple):
    topic: str
    row: int
    json: str
    arrays: bytes
    sha256: str

    @classmethod
    def of(cls, entry: Entry) -> Self:
        buffer = io.BytesIO()
        # As `np.savez` does, which cannot be told to refuse pickles before NumPy 2.2.
        with ZipFile(buffer, "w") as members:
            for name, array in entry.arrays.items():
                with members.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, np.asanyarray(array), allow_pickle=False)
        line = cls(entry.topic, int(entry.row), json.dumps(entry.records), buffer.getvalue(), "")
        return line._replace(sha256=line.checksum())

    def checksum(self) -> str:
        digest = hashlib.sha256(f"{self.topic}\n{self.row}\n{self.json}\n".encode())
        digest.update(self.arrays)
        return digest.hexdigest()

    def entry(self) -> Entry:
        if self.checksum() != self.sha256:
            raise DamageError("an entry does not match its checksum")
        try:
            return Entry(self.topic, self.row, _arrays(self.arrays), json.loads(self.json))
        # The readers of zip, npy and JSON raise a dozen kinds of error between them.
        except Exception as error:
            if isinstance(error, MemoryError):
                raise
            raise DamageError(
                f"its {self.topic!r} entry cannot be read ({error!r:.100})"
            ) from error


def extended(seal: str, topic: str, checksum: str) -> str:
    """A seal is a checksum of the evaluations so far. It tells if one was lost, added or moved."""
    if is_of_result(topic):
        return seal
    return hashlib.sha256(f"{seal}{checksum}".encode()).hexdigest()


def _arrays(blob: bytes) -> dict[str, np.ndarray]:
    """Like `np.load`, which would allocate whatever size a header declares."""
    arrays, unread = {}, len(blob)
    with ZipFile(io.BytesIO(blob)) as bundle:
        for member in bundle.infolist():
            if member.compress_type != ZIP_STORED:
                raise ValueError("an array is compressed")
            with bundle.open(member) as file:
                short = npy.read_magic(file) == (1, 0)
                header = npy.read_array_header_1_0 if short else npy.read_array_header_2_0
                shape, _, dtype = header(file)
                unread -= prod(shape) * max(1, dtype.itemsize)
                if unread < 0 or min(shape, default=0) < 0:
                    raise ValueError(f"an array lacks the bytes for its shape {shape}")
                file.seek(0)
                array = npy.read_array(file, allow_pickle=False)
            # Kernels take only this machine's byte order.
            name = member.filename.removesuffix(".npy")
            arrays[name] = array.astype(dtype.newbyteorder("="), copy=False)
    return arrays
