"""Block-sparse LU factorisation and substitution, as calls of small generated kernels.

The matrix is made of tiles, each stored densely by rows. A tile's pattern is an integer with one bit
for each entry that can be nonzero. Each operation below is traced once for each set of patterns it
meets, so all nodes that look alike share a kernel. Pivots are taken in order down the diagonal.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._compile.ir.kernel import Code, Tape
from .._compile.ir.memory import Memory, View
from .._compile.ir.program import Batch
from .._compile.passes.merge import merged
from .._compile.reuse import stored

#: The tiles of an operation, as arrays of `_Entry` with None for a structural zero.
Tile = Any
#: A group of operations is merged if it occurs this often, and is no longer than this.
_REPEATS, _LONGEST = 5, 3000


class _Entry:
    """An operation on other entries. There is nothing to differentiate here, and CasADi would take far longer."""

    def __init__(self, name: str, *operands: _Entry, detail: Any = None) -> None:
        self.name, self.operands, self.detail = name, operands, detail


def _subtract(tile: Tile, index: tuple[int, int], x: Any, y: Any) -> None:
    if x is not None and y is not None:
        factors = _Entry("fneg", x), y
        tile[index] = _Entry("fmul", *factors) if tile[index] is None else _Entry("fma", *factors, tile[index])


def _scale(entries: Tile, factor: Any) -> None:
    entries[:] = [None if entry is None else _Entry("fmul", entry, factor) for entry in entries]


def _factor(A: Tile) -> None:
    """A = LU in place. L has a unit diagonal, and U's diagonal is stored as reciprocals."""
    for k in range(len(A)):
        A[k, k] = _Entry("fdiv", _Entry("constant", detail=(1.0).hex()), A[k, k])
        _scale(A[k + 1 :, k], A[k, k])
        _update(A[k + 1 :, k + 1 :], A[k + 1 :, k : k + 1], A[k : k + 1, k + 1 :])


def _update(C: Tile, A: Tile, B: Tile) -> None:
    """C -= AB."""
    for i, j, k in np.ndindex(*C.shape, len(B)):
        _subtract(C, (i, j), A[i, k], B[k, j])


def _update_backwards(C: Tile, A: Tile, B: Tile) -> None:
    """C -= AB, from the last row of B. Back substitution finds that first, so less waits on the rest."""
    _update(C, A[:, ::-1], B[::-1])


def _solve_lower(B: Tile, LU: Tile) -> None:
    """B = L⁻¹B."""
    for k in range(len(LU)):
        _update(B[k + 1 :], LU[k + 1 :, k : k + 1], B[k : k + 1])


def _solve_upper(B: Tile, LU: Tile) -> None:
    """B = U⁻¹B."""
    for k in reversed(range(len(LU))):
        _scale(B[k], LU[k, k])
        _update(B[:k], LU[:k, k : k + 1], B[k : k + 1])


def _divide_upper(B: Tile, LU: Tile) -> None:
    """B = BU⁻¹."""
    for k in range(len(LU)):
        _scale(B[:, k], LU[k, k])
        _update(B[:, k + 1 :], B[:, k : k + 1], LU[k : k + 1, k + 1 :])


class _Form(NamedTuple):
    rows: int
    columns: int
    pattern: int


@lru_cache(maxsize=2048)
def _trace(operation: Callable[..., None], *forms: _Form) -> tuple[Code | None, int]:
    """The kernel of an operation that changes its first tile, and that tile's new pattern."""
    return stored(("elimination", operation.__name__, forms), lambda: _traced(operation, forms))


def _traced(operation: Callable[..., None], forms: Sequence[_Form]) -> tuple[Code | None, int]:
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


#: Operations, each with the tiles that it takes, numbered in the order of their first use.
_Recipe = tuple[tuple[Code, tuple[int, ...]], ...]


@lru_cache(maxsize=256)
def _merged(recipe: _Recipe, arity: int) -> Code:
    return merged([(kernel, [(tile, 0) for tile in tiles]) for kernel, tiles in recipe], arity)


class _Sweep:
    """Operations in groups. A kind of group that recurs, as each link of a chain does, becomes one kernel."""

    def __init__(self) -> None:
        self._groups: list[tuple[_Recipe, list[int]]] = []
        self._recipes: dict[_Recipe, _Recipe] = {}
        self._operations: list[tuple[Code, tuple[int, ...]]] = []
        self._tiles: dict[int, int] = {}

    def append(self, kernel: Code, offsets: Sequence[int]) -> None:
        tiles = self._tiles
        self._operations.append((kernel, tuple([tiles.setdefault(offset, len(tiles)) for offset in offsets])))

    def end_group(self) -> None:
        recipe = tuple(self._operations)
        self._groups.append((self._recipes.setdefault(recipe, recipe), list(self._tiles)))
        self._operations, self._tiles = [], {}

    def batch(self) -> Batch:
        self.end_group()
        batch, repeats = Batch(), Counter(id(recipe) for recipe, _ in self._groups)
        for recipe, offsets in self._groups:
            if repeats[id(recipe)] >= _REPEATS and 0 < sum(kernel.size for kernel, _ in recipe) <= _LONGEST:
                batch.append(_merged(recipe, len(offsets)), offsets)
            else:
                for kernel, tiles in recipe:
                    batch.append(kernel, [offsets[tile] for tile in tiles])
        return batch


class Elimination:
    """The plan for solving with one sparse matrix.

    Node k has `sizes[k]` unknowns, and its right-hand side starts at `vectors[k]` in the workspace.
    Clear `storage`, add the matrix at `offsets`, and execute `factor`. Then `substitute` turns the
    right-hand side into the solution. The first `leaders` nodes each begin a group of operations.
    """

    def __init__(
        self,
        memory: Memory,
        sizes: Sequence[int],
        vectors: Sequence[int],
        patterns: Mapping[tuple[int, int], int],
        order: Sequence[int],
        leaders: int,
    ) -> None:
        self.offsets: dict[tuple[int, int], int] = {}
        factor, substitute = _Sweep(), _Sweep()
        self._memory, self._sizes, self._vectors = memory, sizes, vectors
        self._patterns = dict(patterns)
        below: list[set[int]] = [set() for _ in sizes]
        right: list[set[int]] = [set() for _ in sizes]
        for i, j in patterns:
            below[j].add(i)
            right[i].add(j)
        for k, size in enumerate(sizes):
            diagonal = sum(1 << i * (size + 1) for i in range(size))
            self._patterns[k, k] = patterns.get((k, k), 0) | diagonal

        start = memory.size
        position = {k: n for n, k in enumerate(order)}
        later: dict[int, list[int]] = {}
        for k in order:
            if k < leaders:
                factor.end_group()
                substitute.end_group()
            rows = sorted(i for i in below[k] if position[i] > position[k])
            later[k] = sorted(j for j in right[k] if position[j] > position[k])
            self._apply(factor, _factor, (k, k))
            self._apply(substitute, _solve_lower, (k, None), (k, k))
            for j in later[k]:
                self._apply(factor, _solve_lower, (k, j), (k, k))
            for i in rows:
                self._apply(factor, _divide_upper, (i, k), (k, k))
                self._apply(substitute, _update, (i, None), (i, k), (k, None))
                for j in later[k]:
                    if self._apply(factor, _update, (i, j), (i, k), (k, j)):
                        below[j].add(i)
                        right[i].add(j)
        substitute.end_group()
        for k in reversed(order):
            for j in sorted(later[k], key=position.__getitem__, reverse=True):
                self._apply(substitute, _update_backwards, (k, None), (k, j), (j, None))
            self._apply(substitute, _solve_upper, (k, None), (k, k))
            if k < leaders:
                substitute.end_group()
        self.factor, self.substitute = factor.batch(), substitute.batch()
        self.storage = View(memory, start, memory.size - start, np.array([[start]]))

    def _apply(self, sweep: _Sweep, operation: Callable[..., None], *tiles: tuple[int, int | None]) -> bool:
        """Plan one operation, and say if it does anything. The column None is the right-hand side."""
        sizes = self._sizes
        forms = [
            _Form(sizes[i], 1, (1 << sizes[i]) - 1)
            if j is None
            else _Form(sizes[i], sizes[j], self._patterns.get((i, j), 0))
            for i, j in tiles
        ]
        kernel, pattern = _trace(operation, *forms)
        if kernel is None and not pattern:
            return False
        offsets = [self._vectors[i] if j is None else self._place(i, j) for i, j in tiles]
        i, j = tiles[0]
        if j is not None:
            self._patterns[i, j] = pattern
        if kernel is not None:
            sweep.append(kernel, offsets)
        return True

    def _place(self, i: int, j: int) -> int:
        # Tiles are laid out in the order of their first use, so the sweeps run through memory in order.
        if (i, j) not in self.offsets:
            self.offsets[i, j] = self._memory.reserve(self._sizes[i] * self._sizes[j])
        return self.offsets[i, j]
