"""Ways to damage an archive, written from the format's description."""

import copy
import hashlib
import io
import json
import re
import sqlite3
import zipfile
from contextlib import closing

import numpy as np
from properties.seeds import pick

FIELDS = "topic, row, json, arrays, sha256"


def read_lines(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(f"SELECT {FIELDS} FROM entries ORDER BY id").fetchall()


def write_lines(path, lines):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        database.execute("DELETE FROM entries")
        database.executemany(f"INSERT INTO entries ({FIELDS}) VALUES (?, ?, ?, ?, ?)", lines)


def signed(topic, row, text, blob):
    return (
        topic,
        row,
        text,
        blob,
        hashlib.sha256(f"{topic}\n{row}\n{text}\n".encode() + blob).hexdigest(),
    )


def write_as_sealed(path, lines):
    """As a faulty writer would leave them: every checksum agrees with what is there."""
    seal, last = "", 0
    for number, (topic, *_, checksum) in enumerate(lines, 1):
        if not topic.startswith("result"):
            seal, last = hashlib.sha256((seal + checksum).encode()).hexdigest(), number
    topic, row, text, blob, _ = lines[-1]
    text = re.sub('"seal": "[0-9a-f]{64}"', f'"seal": "{seal}"', text)
    write_lines(path, [*lines[:-1], signed(topic, row, text, blob)])
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        database.execute("UPDATE seal SET last_id = ?, sha256 = ?", (last, seal))


def damaged_bytes(rng, intact):
    data, place = bytearray(intact), int(rng.integers(len(intact)))
    page = place // 4096 * 4096
    match rng.integers(6):
        case 0:
            del data[max(1, pick(rng, place, page)) :]
        case 1:
            data[page : page + 4096] = pick(rng, bytes(4096), rng.bytes(4096), intact[-4096:])
        case 2:
            data[rng.integers(120)] ^= 1 << rng.integers(8)
        case 3:  # a page's head says which rows it holds
            data[page + rng.integers(24)] ^= 1 << rng.integers(8)
        case _:
            data[place] ^= 1 << rng.integers(8)
    return bytes(data)


def rearranged(rng, lines):
    lines = list(lines)
    line = lines.pop(rng.integers(len(lines)))
    for _ in range(rng.integers(3)):
        lines.insert(rng.integers(len(lines) + 1), line)
    return lines


def npz(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as bundle:
        for name, array in members.items():
            with bundle.open(f"{name}.npy", "w") as file:
                if isinstance(array, dict):
                    np.lib.format.write_array_header_1_0(file, array)
                else:
                    np.lib.format.write_array(file, np.asarray(array))
    return buffer.getvalue()


def wrong_arrays(blob):
    """Each array missing, in other shapes and types, and as a header that declares terabytes."""
    arrays = dict(np.load(io.BytesIO(blob)))
    yield from (b"", blob[:-30], b"PK" + bytes(50))
    for name, array in arrays.items():
        yield npz({other: arrays[other] for other in arrays if other != name})
        others = [array[None], array.astype(object), np.empty((10**12, 0))]
        others += [{"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}]
        others += [{"descr": "|V0", "fortran_order": False, "shape": (10**15,)}]
        if name != "index":  # labels may be of any type
            others += [array.astype(str), array.astype(complex)]
        for axis in range(array.ndim):
            others += [np.delete(array, -1, axis), np.concatenate([array, array], axis)]
            others += [np.take(array, [], axis)]
        yield from (npz(arrays | {name: other}) for other in others)


def wrong_json(text):
    """The text broken, and each value in it missing or of another type."""
    yield from ("", text[:-1], "[" * 100_000, "7", "[]", "[[]]", "{}")
    records = json.loads(text)
    for *route, last in _routes(records):
        for other in (..., None, "text", -1, 10**30, [], [[]], {"key": None}):
            changed = holder = copy.deepcopy(records)
            for key in route:
                holder = holder[key]
            holder[last] = other
            if other is ...:
                del holder[last]
            yield json.dumps(changed)


def _routes(data):
    keys = data if isinstance(data, dict) else range(len(data[:1]) if isinstance(data, list) else 0)
    for key in keys:
        yield (key,)
        yield from ((key, *rest) for rest in _routes(data[key]))
