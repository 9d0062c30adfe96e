"""Routines: Numba functions that a program calls, for loops whose length or order depends on the numbers.

A routine is `f(w, table, count)`, like a kernel, and finds its arguments with `numbers` and `integers`.
It compiles once, for all models. It cannot be differentiated.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.ccallback import CFunc
from numba.extending import intrinsic, register_jitable
from numpy.typing import NDArray

from ..._checks import Array, Indices
from ..caching import cached
from .memory import View

_Function = TypeVar("_Function", bound=Callable[..., Any])
Table = NDArray[np.int32]


class Routine:
    """A call of `function` on whole fields and on tables of integers, each of which it sees as a matrix."""

    def __init__(self, function: Callable[[int, int, int], None], *arguments: View | Indices) -> None:
        self.function = function
        header, tables, end = [], [], 3 * len(arguments)
        for argument in arguments:
            if isinstance(argument, View):
                header += [argument.start, len(argument), argument.width]
            else:
                header += [end, len(argument), argument.shape[1] if argument.ndim > 1 else 1]
                tables.append(argument.ravel())
                end += argument.size
        self.table = np.concatenate([header, *tables]).astype(np.int32)

    @property
    def address(self) -> int:
        return int(_compiled(self.function).address)


@cache
def _compiled(function: Callable[[int, int, int], None]) -> Any:
    def cfunc(**options: Any) -> Any:
        """As `numba.cfunc`, which would compile at once."""
        return partial(CFunc, sig=((numba.int64,) * 3, numba.void), locals={}, options=options)

    compiled = cached(cfunc, function, error_model="numpy")
    compiled.compile()
    return compiled


def subroutine(function: _Function) -> _Function:
    """Lets routines call a function, which must allocate nothing: counting references would cost more than it."""
    return cast(_Function, register_jitable(error_model="numpy", _nrt=False, fastmath={"contract"})(function))


def _jitable(function: _Function) -> _Function:
    return cast(_Function, register_jitable(function))


def _as_pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(numba.types.voidptr))

    return numba.types.voidptr(numba.int64), generate


_pointer = intrinsic(_as_pointer)


@_jitable
def numbers(w: int, table: int, k: int) -> Array:
    """The argument k, which is a field."""
    place = numba.carray(_pointer(table + 12 * k), 3, np.int32)
    field: Array = numba.carray(_pointer(w + 8 * place[0]), (np.int64(place[1]), np.int64(place[2])), np.float64)
    return field


@_jitable
def integers(table: int, k: int) -> Table:
    """The argument k, which is a table."""
    place = numba.carray(_pointer(table + 12 * k), 3, np.int32)
    rows: Table = numba.carray(_pointer(table + 4 * place[0]), (np.int64(place[1]), np.int64(place[2])), np.int32)
    return rows
