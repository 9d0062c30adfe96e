"""Collect operations on numbered tiles, and make a batch of calls of them."""

from __future__ import annotations

from array import array
from collections import Counter, deque
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from .._compile.ir.kernel import Code
from .._compile.ir.program import Batch
from .._compile.passes.merge import merged

#: A group of operations is merged if it occurs this often, is no longer than this, and has this share of the work.
_REPEATS, _LONGEST, _SHARE = 5, 3000, 0.01

#: Operations, each with the tiles that it takes, numbered in the order of their first use.
_Recipe = tuple[tuple[Code, tuple[int, ...]], ...]
#: A row of tiles for each instance of an operation.
Table = NDArray[np.int32]


@lru_cache(maxsize=256)
def _merged(recipe: _Recipe, arity: int) -> Code:
    return merged([(kernel, [(tile, 0) for tile in tiles]) for kernel, tiles in recipe], arity)


class Sweep:
    """Operations in groups. A kind of group that recurs, as each link of a chain does, becomes one kernel."""

    def __init__(self) -> None:
        self._groups: deque[tuple[_Recipe, list[int]] | tuple[Code, Table]] = deque()
        self._recipes: dict[_Recipe, _Recipe] = {}
        self._repeats: Counter[int] = Counter()
        self._operations: list[tuple[Code, tuple[int, ...]]] = []
        self._tiles: dict[int, int] = {}
        self._work = 0

    def append(self, kernel: Code, tiles: Sequence[int]) -> None:
        used = self._tiles
        self._operations.append((kernel, tuple([used.setdefault(tile, len(used)) for tile in tiles])))
        self._work += kernel.size

    def extend(self, kernel: Code, table: Table) -> None:
        """Many instances of one operation, as a group of their own."""
        self.end_group()
        self._groups.append((kernel, table))
        self._work += kernel.size * len(table)

    def end_group(self) -> None:
        if recipe := tuple(self._operations):
            recipe = self._recipes.setdefault(recipe, recipe)
            self._repeats[id(recipe)] += 1
            self._groups.append((recipe, list(self._tiles)))
            self._operations, self._tiles = [], {}

    def _deserves_merging(self, recipe: _Recipe) -> bool:
        repeats, size = self._repeats[id(recipe)], sum(kernel.size for kernel, _ in recipe)
        return repeats >= _REPEATS and size <= _LONGEST and repeats * size >= _SHARE * self._work

    def batch(self, offsets: list[int]) -> Batch:
        """Given each tile's place. This empties the sweep as it goes, since a large one's tables may take gigabytes."""
        self.end_group()
        merging = {id(recipe) for recipe in self._recipes if self._deserves_merging(recipe)}
        numbers, lookup = array("i"), np.array(offsets, dtype=np.intc)
        batch = Batch(offsets=numbers)
        while self._groups:
            recipe, tiles = self._groups.popleft()
            if isinstance(recipe, Code):
                batch.append(recipe, (), len(tiles))
                numbers.frombytes(lookup[tiles].tobytes())
            elif id(recipe) in merging:
                batch.append(_merged(recipe, len(tiles)), [offsets[tile] for tile in tiles])
            else:
                for kernel, used in recipe:
                    batch.append(kernel, [offsets[tiles[k]] for k in used])
        return batch
