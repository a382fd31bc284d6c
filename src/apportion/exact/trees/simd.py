"""SIMD vectors for kernels. A mask is an integer with one bit for each element.

Numba vectorises only simple loops over memory. These few operations give LLVM the vectors directly,
and it lowers them to whatever the processor has. Nothing here checks bounds.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from apportion.parallel.compiled import inner


def aligned(size: int, dtype: Any = np.float64) -> np.ndarray:
    """Zeros that start on a cache line. A vector that straddles two lines costs twice as much."""
    spare = np.zeros(size + 64, dtype)
    skip = (64 - spare.__array_interface__["data"][0] % 64) // spare.itemsize
    return spare[skip : skip + size]


class SimdVector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"SimdVector({dtype}, {count})")


@register_model(SimdVector)
class _SimdModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: SimdVector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, kind: SimdVector) -> Any:
    """`value`, repeated in every element if it is a scalar."""
    if isinstance(given, SimdVector):
        return value
    index = ir.IntType(32)
    scalar = context.cast(builder, value, given, kind.dtype)
    first = builder.insert_element(context.get_value_type(kind)(ir.Undefined), scalar, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, kind.count)(None))


def _element(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The address of a contiguous array's element, from the array and a flat offset."""
    model = context.data_model_manager[signature.args[0]]
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(model.get(builder, arguments[0], "data"), [offset])


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, kind: SimdVector) -> Any:
    element = _element(context, builder, signature, arguments)
    return builder.bitcast(element, context.get_value_type(kind).as_pointer())


def _as_bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), ir.IntType(64))


@intrinsic(prefer_literal=True)
def load(typer: Any, array: Any, offset: Any, count: Any) -> Any:
    """`count` elements of a contiguous array, from a flat offset."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind = SimdVector(array.dtype, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments, kind), align=1)

    return kind(array, offset, count), emit


@intrinsic
def store(typer: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _pointer(context, builder, signature, arguments, vector)
        builder.store(arguments[2], pointer, align=1)

    return types.void(array, offset, vector), emit


@intrinsic(prefer_literal=True)
def filled(typer: Any, value: Any, count: Any) -> Any:
    """A float in each of `count` elements."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind = SimdVector(types.float64, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_vector(context, builder, arguments[0], signature.args[0], kind)

    return kind(value, count), emit


@intrinsic
def where(typer: Any, bits: Any, chosen: Any, other: Any) -> Any:
    """`chosen` in the elements whose bit is set, and `other` in the rest. One may be a scalar."""
    kind = chosen if isinstance(chosen, SimdVector) else other

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = context.cast(builder, arguments[0], signature.args[0], types.uint64)
        narrow = builder.trunc(wide, ir.IntType(kind.count))
        flags = builder.bitcast(narrow, ir.VectorType(ir.IntType(1), kind.count))
        sides = (
            _as_vector(context, builder, arguments[i], signature.args[i], kind) for i in (1, 2)
        )
        return builder.select(flags, *sides)

    return kind(bits, chosen, other), emit


@intrinsic
def transposed(typer: Any, vectors: Any) -> Any:
    """The transpose of a tuple of n vectors of n elements. n is a power of two."""
    n = vectors.count

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lines, kind = [builder.extract_value(arguments[0], i) for i in range(n)], ir.IntType(32)
        for step in (1 << bit for bit in range(n.bit_length() - 1)):
            low = [j - step + n if j & step else j for j in range(n)]
            picks = [ir.VectorType(kind, n)([j + s for j in low]) for s in (0, step)]
            lines = [
                builder.shuffle_vector(lines[i & ~step], lines[i | step], picks[bool(i & step)])
                for i in range(n)
            ]
        return context.make_tuple(builder, vectors, lines)

    return vectors(vectors), emit


def _comparison(build: Any) -> Any:
    """An intrinsic that compares a vector with a scalar, and gives a mask."""

    @intrinsic
    def comparison(typer: Any, vector: Any, other: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            second = _as_vector(context, builder, arguments[1], signature.args[1], vector)
            return _as_bits(builder, build(builder, arguments[0], second))

        return types.int64(vector, other), emit

    return comparison


# The elements that are at most a number: without those that are NaN, and with them.
at_most = _comparison(lambda builder, a, b: builder.fcmp_ordered("<=", a, b))
not_above = _comparison(lambda builder, a, b: builder.fcmp_unordered("<=", a, b))
# The elements that share no bit with an integer.
disjoint = _comparison(
    lambda builder, a, b: builder.icmp_unsigned("==", builder.and_(a, b), a.type(None))
)


def _define(symbol: Any, build: Any) -> None:
    """An operator of a vector. `overload` would compile a function for each pair of types."""

    @type_callable(symbol)
    def typed(context: Any) -> Any:
        return lambda a, b: a if isinstance(a, SimdVector) else None

    @lower_builtin(symbol, SimdVector, types.Any)
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        second = _as_vector(context, builder, arguments[1], *signature.args[::-1])
        return build(builder, arguments[0], second)


_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define(operator.or_, lambda builder, a, b: builder.or_(a, b))
_define(operator.and_, lambda builder, a, b: builder.and_(a, b))


@intrinsic
def count_bits(typer: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(context.cast(builder, arguments[0], signature.args[0], types.uint64))

    return types.int64(bits), emit


@intrinsic
def lowest_bit(typer: Any, bits: Any) -> Any:
    """The position of the lowest set bit."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = context.cast(builder, arguments[0], signature.args[0], types.uint64)
        return builder.cttz(wide, ir.IntType(1)(0))

    return types.int64(bits), emit


@intrinsic
def at(typer: Any, array: Any, offset: Any) -> Any:
    """One element, by a flat offset that is known not to be negative."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element = _element(context, builder, signature, arguments)
        return context.unpack_value(builder, array.dtype, element)

    return array.dtype(array, offset), emit


@intrinsic
def put(typer: Any, array: Any, offset: Any, value: Any) -> Any:
    """Set the element that `at` reads."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        element = _element(context, builder, signature, arguments)
        cast = context.cast(builder, arguments[2], value, array.dtype)
        context.pack_value(builder, array.dtype, cast, element)

    return types.void(array, offset, value), emit


@inner
def add(array: np.ndarray, offset: int, amount: float) -> None:
    put(array, offset, at(array, offset) + amount)
