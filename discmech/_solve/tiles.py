"""The operations of a block LU factorisation on small dense tiles, which are stored by rows.

Each is traced once for each set of patterns that it meets, so all nodes that look alike share a kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._compile.ir.kernel import Code, Tape
from .._compile.reuse import stored

#: The tiles of an operation, as arrays of `_Entry` with None for a structural zero.
Tile = Any


class _Entry:
    """An operation on other entries. There is nothing to differentiate here, and CasADi would take far longer."""

    def __init__(self, name: str, *operands: _Entry, detail: Any = None) -> None:
        self.name, self.operands, self.detail = name, operands, detail


def _subtract(tile: Tile, index: tuple[int, int], x: Any, y: Any) -> None:
    if x is not None and y is not None:
        factors = _Entry("fneg", x), y
        tile[index] = _Entry("fmul", *factors) if tile[index] is None else _Entry("fma", *factors, tile[index])


def _scale(entries: Tile, by: Any) -> None:
    entries[:] = [None if entry is None else _Entry("fmul", entry, by) for entry in entries]


def factor(A: Tile) -> None:
    """A = LU in place. L has a unit diagonal, and U's diagonal is stored as reciprocals."""
    for k in range(len(A)):
        A[k, k] = _Entry("fdiv", _Entry("constant", detail=(1.0).hex()), A[k, k])
        _scale(A[k + 1 :, k], A[k, k])
        update(A[k + 1 :, k + 1 :], A[k + 1 :, k : k + 1], A[k : k + 1, k + 1 :])


def update(C: Tile, A: Tile, B: Tile) -> None:
    """C -= AB."""
    for i, j, k in np.ndindex(*C.shape, len(B)):
        _subtract(C, (i, j), A[i, k], B[k, j])


def update_backwards(C: Tile, A: Tile, B: Tile) -> None:
    """C -= AB, from the last row of B. Back substitution finds that first, so less waits on the rest."""
    update(C, A[:, ::-1], B[::-1])


def solve_lower(B: Tile, LU: Tile) -> None:
    """B = L⁻¹B."""
    for k in range(len(LU)):
        update(B[k + 1 :], LU[k + 1 :, k : k + 1], B[k : k + 1])


def solve_upper(B: Tile, LU: Tile) -> None:
    """B = U⁻¹B."""
    for k in reversed(range(len(LU))):
        _scale(B[k], LU[k, k])
        update(B[:k], LU[:k, k : k + 1], B[k : k + 1])


def divide_upper(B: Tile, LU: Tile) -> None:
    """B = BU⁻¹."""
    for k in range(len(LU)):
        _scale(B[:, k], LU[k, k])
        update(B[:, k + 1 :], B[:, k : k + 1], LU[k : k + 1, k + 1 :])


class Form(NamedTuple):
    """`pattern` has one bit for each entry that can be nonzero."""

    rows: int
    columns: int
    pattern: int


@lru_cache(maxsize=2048)
def trace(operation: Callable[..., None], *forms: Form) -> tuple[Code | None, int]:
    """The kernel of an operation that changes its first tile, and that tile's new pattern."""
    return stored(("elimination", operation.__name__, forms), lambda: _traced(operation, forms))


def _traced(operation: Callable[..., None], forms: Sequence[Form]) -> tuple[Code | None, int]:
    tiles = []
    for argument, form in enumerate(forms):
        tile = np.full(form.rows * form.columns, None)
        for entry in range(tile.size):
            if form.pattern >> entry & 1:
                tile[entry] = _Entry("load", detail=(argument, entry))
        tiles.append(tile.reshape(form.rows, form.columns))
    before = list(tiles[0].flat)
    operation(*tiles)
    changed = {x: entry for entry, x in enumerate(tiles[0].flat) if x is not before[entry]}
    if not changed:
        return None, forms[0].pattern
    tape = Tape()
    written: dict[_Entry, int] = {}

    def write(x: _Entry) -> int:
        if x not in written:
            written[x] = tape.compute(x.name, *map(write, x.operands), detail=x.detail)
            if x in changed:
                tape.access("put", (0, changed[x]), written[x])
        return written[x]

    for x in changed:
        write(x)
    return Code(tape.operations, len(forms)), forms[0].pattern | sum(1 << entry for entry in changed.values())
