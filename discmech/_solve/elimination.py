"""Block-sparse LU factorisation and substitution, as calls of small generated kernels.

The matrix is made of tiles, and pivots are taken in order down the diagonal. The plan follows which entries of each
tile can be nonzero, and calls the kernel that does no arithmetic on the others.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from .._compile.clock import report
from .._compile.ir.kernel import Code
from .._compile.ir.memory import Memory, View
from .sweep import Sweep, Table
from .tiles import Form, divide_upper, factor, solve_lower, solve_upper, trace, update, update_backwards

_Operation = Callable[..., None]
#: A pivot that updates this many tiles is planned with arrays, and not one operation at a time.
_WIDE = 100
#: The form of a tile of any shape that is still zero.
_EMPTY = 0


class _Matrix:
    """The tiles and their forms, both by number. `rows[i][j]` is the tile in row i and column j."""

    def __init__(self, nodes: int) -> None:
        self.rows: list[dict[int, int]] = [{} for _ in range(nodes)]
        self._columns: list[list[int]] = [[] for _ in range(nodes)]
        self._form_of = array("q")
        self._forms = [Form(0, 0, 0)]
        self._numbers = {self._forms[_EMPTY]: _EMPTY}
        self._outcomes: dict[tuple[_Operation, tuple[int, ...]], tuple[Code | None, int]] = {}
        #: The last pivot if that was a wide one: its rows, its columns, and the tiles where they cross.
        self._front: tuple[list[int], list[int], Table] | None = None

    def __len__(self) -> int:
        return len(self._form_of)

    def _number(self, form: Form) -> int:
        if form not in self._numbers:
            self._numbers[form] = len(self._forms)
            self._forms.append(form)
        return self._numbers[form]

    def new(self, form: Form | None = None) -> int:
        self._form_of.append(self._number(form) if form else _EMPTY)
        return len(self._form_of) - 1

    def tile(self, i: int, j: int, form: Form | None = None) -> int:
        """It is made, with that form, if it is new."""
        row = self.rows[i]
        if j not in row:
            row[j] = self.new(form)
            self._columns[j].append(i)
        return row[j]

    def _block(self, rows: Sequence[int], columns: Sequence[int]) -> Table:
        wanted = set(columns)
        for i in rows:
            for j in wanted.difference(self.rows[i]):
                self.tile(i, j)
        return np.array([list(map(self.rows[i].__getitem__, columns)) for i in rows], dtype=np.int32)

    def _below(self, k: int) -> list[int]:
        return sorted([i for i in self._columns[k] if i > k and self._form_of[self.rows[i][k]]])

    def right(self, i: int, k: int) -> list[int]:
        """The columns after the kth in which row i is not zero."""
        return sorted([j for j, tile in self.rows[i].items() if j > k and self._form_of[tile]])

    def _outcome(self, operation: _Operation, numbers: Iterable[int]) -> tuple[Code | None, int]:
        """The kernel for tiles of those forms, and the form that it leaves the first with."""
        target, *sources = (self._forms[number] for number in numbers)
        if not target.pattern:
            target = Form(sources[0].rows, sources[1].columns, 0)
        kernel, pattern = trace(operation, target, *sources)
        return kernel, self._number(target._replace(pattern=pattern)) if pattern else _EMPTY

    def apply(self, sweep: Sweep, operation: _Operation, *tiles: int) -> None:
        """Plan one operation, which changes its first tile."""
        form_of = self._form_of
        key = operation, tuple([form_of[tile] for tile in tiles])
        if key not in self._outcomes:
            self._outcomes[key] = self._outcome(*key)
        kernel, form_of[tiles[0]] = self._outcomes[key]
        if kernel:
            sweep.append(kernel, tiles)

    def _apply_to_each(self, sweep: Sweep, operation: _Operation, *tiles: ArrayLike) -> None:
        """The same for arrays of tiles that broadcast to the first. No instance may touch another's first tile."""
        form_of, count = np.asarray(self._form_of), len(self._forms)
        table = np.empty((*np.shape(tiles[0]), len(tiles)), dtype=np.int32)
        for k, column in enumerate(tiles):
            table[..., k] = column
        table, forms = table.reshape(-1, len(tiles)), [form_of[np.asarray(column)] for column in tiles]
        groups = [table]
        if any(x.min() < x.max() for x in forms):
            kinds = np.ravel_multi_index(forms, [count] * len(tiles)).ravel()
            order = np.argsort(kinds, kind="stable")
            groups = np.split(table[order], np.flatnonzero(np.diff(kinds[order])) + 1)
        for group in groups:
            kernel, form = self._outcome(operation, form_of[group[0]])
            if form != form_of[group[0, 0]]:
                form_of[group[:, 0]] = form
            if kernel:
                sweep.extend(kernel, group)

    def eliminate(self, k: int, factoring: Sweep, substituting: Sweep) -> None:
        """Factor the pivot, divide its row and column by it, and subtract their product from the rest."""
        rows, columns, pivot = self._below(k), self.right(k, k), self.rows[k][k]
        lower, upper = [self.rows[i][k] for i in rows], [self.rows[k][j] for j in columns]
        self.apply(factoring, factor, pivot)
        self.apply(substituting, solve_lower, k, pivot)
        if len(rows) * len(columns) >= _WIDE:
            rest = self._crossings(rows, columns)
            self._apply_to_each(factoring, solve_lower, upper, pivot)
            self._apply_to_each(factoring, divide_upper, lower, pivot)
            self._apply_to_each(factoring, update, rest, np.array(lower)[:, None], upper)
            self._apply_to_each(substituting, update, rows, lower, k)
            return
        self._front = None
        for u in upper:
            self.apply(factoring, solve_lower, u, pivot)
        for i, left in zip(rows, lower, strict=True):
            self.apply(factoring, divide_upper, left, pivot)
            self.apply(substituting, update, i, left, k)
            for j, u in zip(columns, upper, strict=True):
                self.apply(factoring, update, self.tile(i, j), left, u)

    def _crossings(self, rows: list[int], columns: list[int]) -> Table:
        """Within a supernode, they are the last pivot's without their first row and column."""
        if self._front and (self._front[0][1:], self._front[1][1:]) == (rows, columns):
            tiles = self._front[2][1:, 1:]
        else:
            tiles = self._block(rows, columns)
        self._front = rows, columns, tiles
        return tiles


class Elimination:
    """The plan for solving with one sparse matrix.

    Node k has `sizes[k]` unknowns, and its right-hand side starts at `vectors[k]` in the workspace. Each of the
    `patterns` has a bit for each entry of a tile that can be nonzero. Clear `storage`, add the matrix at `offsets`,
    and execute `factor`. Then `substitute` turns the right-hand side into the solution. The first `leaders` nodes
    each begin a group of operations.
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
        # The matrix has its nodes in their order, and the tile k is the right-hand side of the kth.
        matrix, factoring, substituting = _Matrix(len(order)), Sweep(), Sweep()
        for node in order:
            matrix.new(Form(sizes[node], 1, (1 << sizes[node]) - 1))
        position = {node: k for k, node in enumerate(order)}
        for node, size in enumerate(sizes):
            diagonal = sum(1 << i * (size + 1) for i in range(size))
            matrix.tile(position[node], position[node], Form(size, size, patterns.get((node, node), 0) | diagonal))
        for (i, j), pattern in patterns.items():
            matrix.tile(position[i], position[j], Form(sizes[i], sizes[j], pattern))

        for k, node in enumerate(order):
            report("planning the sparse solve", k / len(order))
            if node < leaders:
                factoring.end_group()
                substituting.end_group()
            matrix.eliminate(k, factoring, substituting)
        substituting.end_group()
        for k in reversed(range(len(order))):
            for j in reversed(matrix.right(k, k)):
                matrix.apply(substituting, update_backwards, k, matrix.rows[k][j], j)
            matrix.apply(substituting, solve_upper, k, matrix.rows[k][k])
            if order[k] < leaders:
                substituting.end_group()

        # Tiles are laid out row by row, so the sweeps run through memory in order.
        start, end = memory.size, memory.size
        places = [vectors[node] for node in order] + [0] * (len(matrix) - len(order))
        self.offsets: dict[tuple[int, int], int] = {}
        for i, node in enumerate(order):
            for j in matrix.right(i, -1):
                self.offsets[node, order[j]] = places[matrix.rows[i][j]] = end
                end += sizes[node] * sizes[order[j]]
        self.storage = View(memory, memory.reserve(end - start), end - start, np.array([[start]]))
        self.factor, self.substitute = factoring.batch(places), substituting.batch(places)
