"""The loops that execute every program. They compile once, for all models."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from ..._checks import Array, Indices
from ..caching import cached

# An instruction is four integers. The first is one of these codes, or else the address of a kernel,
# which is followed by the address of its offsets and by its count.
CLEAR, COPY, JUMP, JUMP_UNLESS, JUMP_IF_NONE, STOP_IF = range(6)

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _compiled(function: _Function) -> _Function:
    return cast(_Function, cached(numba.njit, function, nogil=True))


def _call_by_address(typing_context: Any, address: Any, workspace: Any, offsets: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kernel = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 3)
        builder.call(builder.inttoptr(arguments[0], kernel.as_pointer()), arguments[1:])

    return numba.void(*[numba.int64] * 4), generate


_call = intrinsic(_call_by_address)


@_compiled
def execute(code: Indices, w: Array) -> int:
    """Run a program on the workspace. Returns zero, or the status of the stop that ended it."""
    base = w.ctypes.data
    k = 0
    while k < len(code):
        op, a, b = code[k, 0], code[k, 1], code[k, 2]
        k += 1
        if op > STOP_IF:
            _call(op, base, a, b)
        elif op == JUMP_UNLESS:
            if w[a] == 0:
                k = b
        elif op == JUMP_IF_NONE:
            end = a + code[k - 1, 3]
            while a < end and w[numba.uint64(a)] == 0:
                a += 1
            if a == end:
                k = b
        elif op == CLEAR:
            for i in range(b):
                w[numba.uint64(a + i)] = 0.0
        elif op == COPY:
            source = code[k - 1, 3]
            for i in range(b):
                w[numba.uint64(a + i)] = w[numba.uint64(source + i)]
        elif op == JUMP:
            k = b
        elif w[a] != 0:
            return int(b)
    return 0


@_compiled
def march(
    step: Indices,
    observe: Indices,
    w: Array,
    clock: int,
    grid: tuple[float, float],
    steps: tuple[int, int, int],
    columns: Indices,
    table: Array,
) -> tuple[int, int, int, int]:
    """Execute `step` from one index of the time grid (t0, h) to another, keeping the time in w[clock].

    `steps` is (first, last, every). At each multiple of `every`, `observe` is executed and the slots
    `columns` fill a row of `table`. Returns the index reached, the rows filled, and the two statuses.
    """
    t0, h = grid
    k, last, every = steps
    due = (k // every + 1) * every
    rows = 0
    w[clock] = t0 + k * h
    while k < last:
        status = execute(step, w)
        if status:
            return k, rows, status, 0
        k += 1
        w[clock] = t0 + k * h
        if k == due:
            due += every
            status = execute(observe, w)
            if status:
                return k, rows, 0, status
            for j in range(len(columns)):
                table[rows, j] = w[columns[j]]
            rows += 1
    return k, rows, 0, 0


@_compiled
def each(code: Indices, w: Array, given: Array, inputs: Indices, found: Array, outputs: Indices) -> None:
    """Execute a program that never stops once for each row of `given`, which fills the slots `inputs`.

    Each row of `outputs` is a slot, and the column of `found` that it goes to.
    """
    for row in range(len(given)):
        for j in range(len(inputs)):
            w[numba.uint64(inputs[j])] = given[row, j]
        execute(code, w)
        for j in range(len(outputs)):
            found[row, numba.uint64(outputs[j, 1])] = w[numba.uint64(outputs[j, 0])]


@_compiled
def once(code: Indices, w: Array, given: Array, last: float, inputs: Indices, found: Array, outputs: Indices) -> bool:
    """As `each` on a copy of w, for the one row that is `given` and then `last`. False if that is not finite."""
    w, total = w.copy(), 0.0 * last
    for j in range(len(given)):
        w[numba.uint64(inputs[j])] = given[j]
        total += 0.0 * given[j]
    w[inputs[-1]] = last
    if total:
        return False
    execute(code, w)
    row = found.reshape(-1)
    for j in range(len(outputs)):
        row[numba.uint64(outputs[j, 1])] = w[numba.uint64(outputs[j, 0])]
    return True


@_compiled
def execute_each(code: Indices, columns: Array, statuses: Indices) -> None:
    """Run a program on each column as a workspace of its own."""
    w = np.empty(len(columns))
    for member in range(len(statuses)):
        for i in range(len(w)):
            w[i] = columns[i, member]
        statuses[member] = execute(code, w)
        for i in range(len(w)):
            columns[i, member] = w[i]


@_compiled
def march_in_lanes(
    step: Indices,
    observe: Indices,
    packs: Array,
    width: int,
    clock: int,
    grid: tuple[float, float],
    steps: tuple[int, int, int],
    columns: Indices,
    table: Array,
) -> None:
    """As `march`, for each of the `packs`: a workspace of `width` members. `table` has a page for each member."""
    t0, h = grid
    first, last, every = steps
    for pack in range(len(packs)):
        w = packs[pack]
        due, row = (first // every + 1) * every, 0
        for k in range(first + 1, last + 1):
            execute(step, w)
            for lane in range(width):
                w[numba.uint64(clock * width + lane)] = t0 + k * h
            if k == due:
                execute(observe, w)
                for lane in range(width):
                    for j in range(len(columns)):
                        table[pack * width + lane, row, j] = w[columns[j] * width + lane]
                due, row = due + every, row + 1
