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
_Pattern = tuple[tuple[Code, tuple[int, ...]], ...]
#: A row of tiles for each instance of an operation.
Table = NDArray[np.int32]


@lru_cache(maxsize=256)
def _merged(pattern: _Pattern, arity: int) -> Code:
    return merged([(kernel, [(tile, 0) for tile in tiles]) for kernel, tiles in pattern], arity)


class Sweep:
    """Operations in groups. A kind of group that recurs, as each link of a chain does, becomes one kernel."""

    def __init__(self) -> None:
        self._groups: deque[tuple[_Pattern, list[int]] | tuple[Code, Table]] = deque()
        self._patterns: dict[_Pattern, _Pattern] = {}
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
        if pattern := tuple(self._operations):
            pattern = self._patterns.setdefault(pattern, pattern)
            self._repeats[id(pattern)] += 1
            self._groups.append((pattern, list(self._tiles)))
            self._operations, self._tiles = [], {}

    def _deserves_merging(self, pattern: _Pattern) -> bool:
        repeats, size = self._repeats[id(pattern)], sum(kernel.size for kernel, _ in pattern)
        return repeats >= _REPEATS and size <= _LONGEST and repeats * size >= _SHARE * self._work

    def batch(self, offsets: list[int]) -> Batch:
        """Given each tile's place. This empties the sweep as it goes, since a large one's tables may take gigabytes."""
        self.end_group()
        merging = {id(pattern) for pattern in self._patterns if self._deserves_merging(pattern)}
        numbers, lookup = array("i"), np.array(offsets, dtype=np.intc)
        batch = Batch(offsets=numbers)
        while self._groups:
            pattern, tiles = self._groups.popleft()
            if isinstance(pattern, Code):
                batch.append(pattern, (), len(tiles))
                numbers.frombytes(lookup[tiles].tobytes())
            elif id(pattern) in merging:
                batch.append(_merged(pattern, len(tiles)), [offsets[tile] for tile in tiles])
            else:
                for kernel, used in pattern:
                    batch.append(kernel, [offsets[tiles[k]] for k in used])
        return batch
