"""How CatBoost names a category: the low half of the first version of CityHash64 of its text."""

from functools import lru_cache
from struct import unpack_from
from typing import Any

import numpy as np

_MASK = (1 << 64) - 1
_K0, _K1, _K2, _K3 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F, 0xC949D7C7509E6557
_FOLD = 0x9DDFEA08EB382D69


@lru_cache(1 << 16)
def category_hash(level: Any) -> int:
    """A signed 32-bit number. CatBoost itself refuses what is neither text nor a whole number."""
    if isinstance(level, int | float | np.bool_) and level % 1 == 0:
        level = int(level)
    text = level if isinstance(level, bytes) else str(level).encode(errors="replace")
    return ((_city_hash(text) + (1 << 31)) & 0xFFFFFFFF) - (1 << 31)


def _city_hash(text: bytes) -> int:
    size = len(text)
    if size > 64:
        return _of_long(text)
    if size > 32:
        head, tail = _words(text, 0), _words(text, size - 32)
        v = _stirred(head[0] + (size + tail[2]) * _K0, *head[1:])
        w = _stirred(head[2] + tail[0], *tail[1:])
        return _mixed(_mixed((v[0] + w[1]) * _K2 + (w[0] + v[1]) * _K0) * _K0 + v[1]) * _K2
    if size > 16:
        (a, b), (d, c) = unpack_from("<2Q", text), unpack_from("<2Q", text, size - 16)
        a, c, d = a * _K1, c * _K2, d * _K0
        return _fold(_turn(a - b, 43) + _turn(c, 30) + d, a + _turn(b ^ _K3, 20) - c + size)
    if size > 8:
        first, last = _number(text[:8]), _number(text[-8:])
        return _fold(first, _turn(last + size, size)) ^ last
    if size > 3:
        return _fold(size + 8 * _number(text[:4]), _number(text[-4:]))
    if size:
        return _mixed((text[0] + 256 * text[size // 2]) * _K2 ^ (size + 4 * text[-1]) * _K3) * _K2
    return _K2


def _of_long(text: bytes) -> int:
    size = len(text)
    early, late = _words(text, size - 64), _words(text, size - 32)
    y = late[2] ^ _K1
    v, w = _absorbed(early, size, y), _absorbed(late, size * _K1, _K0)
    z = (early[1] ^ _K0) + _mixed(v[1]) * _K1
    x, y = _turn(z + _number(text[:8]), 39) * _K1, _turn(y, 33) * _K1
    for start in range(0, size - 64, 64):
        early, late = _words(text, start), _words(text, start + 32)
        x = _turn(x + y + v[0] + early[2], 37) * _K1 ^ w[1]
        y = _turn(y + v[1] + late[2], 42) * _K1 ^ v[0]
        z = _turn(z ^ w[0], 33)
        v, w = _absorbed(early, v[1] * _K1, x + w[0]), _absorbed(late, z + w[1], y)
        x, z = z, x
    return _fold(_fold(v[0], w[0]) + _mixed(y) * _K1 + z, _fold(v[1], w[1]) + x)


def _absorbed(words: tuple[int, ...], a: int, b: int) -> tuple[int, int]:
    opened = a + words[0]
    total = opened + words[1] + words[2]
    second = _turn(b + opened + words[3], 21) + _turn(total, 44) + opened
    return (total + words[3]) & _MASK, second & _MASK


def _stirred(a: int, b: int, c: int, d: int) -> tuple[int, int]:
    turned = _turn(a + d, 52) + _turn(a, 37) + _turn(a + b, 7) + _turn(a + b + c, 31)
    return a + b + c + d, turned


def _fold(u: int, v: int) -> int:
    return _mixed((v ^ _mixed((u ^ v) * _FOLD)) * _FOLD) * _FOLD


def _mixed(x: int) -> int:
    x &= _MASK
    return x ^ x >> 47


def _turn(x: int, bits: int) -> int:
    x &= _MASK
    return (x >> bits | x << 64 - bits) & _MASK


def _words(text: bytes, start: int) -> tuple[int, ...]:
    return unpack_from("<4Q", text, start)


def _number(text: bytes) -> int:
    return int.from_bytes(text, "little")
