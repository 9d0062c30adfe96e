"""Several instances of one call side by side, each in a vector lane.

The workspace keeps its layout, so rows are transposed on their way in and out, two entries at a time.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from ..._checks import Indices
from ..ir.kernel import STORES, Code
from .emit import Writer, vector


def _slots(kernel: Code, offsets: Indices, names: Sequence[str]) -> Indices:
    """The slots that the operations with those names touch, with a row for each instance."""
    touched = [detail for name, _, detail in kernel.operations if name in names]
    arguments, entries = np.array(touched, dtype=np.int64).reshape(-1, 2).T
    return offsets[:, arguments] + entries


def independent(kernel: Code, offsets: Indices) -> bool:
    """Whether no instance reads what another writes. They may add to the same slots, since they do so in turn."""
    read, written = _slots(kernel, offsets, ["load"]), _slots(kernel, offsets, STORES)
    instance = np.arange(len(offsets))[:, None]
    size = max(read.max(initial=0), written.max()) + 1
    first, last = np.full(size, len(offsets)), np.full(size, -1)
    np.minimum.at(first, written, instance)
    np.maximum.at(last, written, instance)
    # An instance's own stores are reordered too, so they must not meet.
    distinct = np.diff(np.sort(written, axis=1), axis=1).all()
    return bool(distinct and (first[read] >= instance).all() and (last[read] <= instance).all())


class SimdKernel(Code):
    """The kernel for `width` instances at once, whose rows of offsets make one row of its table.

    The `common` arguments are the same for all of them. Nothing else adds to those that are `totals`.
    """

    def __init__(self, kernel: Code, offsets: Indices, width: int) -> None:
        super().__init__(kernel.operations, width * kernel.arity)
        self.width = width
        self.common = set(np.flatnonzero((offsets == offsets[0]).all(axis=0)).tolist())
        stores = [(name, detail[0]) for name, _, detail in kernel.operations if name in STORES]
        written = _slots(kernel, offsets, STORES)
        uses = np.bincount(written.ravel())[written[0]]
        mixed = {a for (name, a), n in zip(stores, uses, strict=True) if name != "add" or n != len(offsets)}
        self.totals = self.common - mixed
        self.name += f"x{width}c{sum(1 << a for a in self.common):x}t{sum(1 << a for a in self.totals):x}"


def _runs(entries: Iterable[int]) -> dict[int, range]:
    """Each entry's run: itself and a neighbour, or itself alone."""
    runs: dict[int, range] = {}
    present = set(entries)
    for entry in sorted(present):
        if entry not in runs:
            run = range(entry, entry + 1 + (entry + 1 in present))
            runs |= dict.fromkeys(run, run)
    return runs


class SimdWriter(Writer):
    kernel: SimdKernel

    def __init__(self, kernel: SimdKernel) -> None:
        super().__init__(kernel, kernel.width)

    def body(self) -> None:
        self._loaded: dict[tuple[int, int], str] = {}
        self._results: dict[tuple[int, bool], dict[int, str]] = {}
        super().body()
        # Stores wait until the end, and then go instance by instance, so every sum keeps its order.
        pieces = []
        for (argument, adds), values in self._results.items():
            if argument in self.kernel.totals:
                for entry, value in values.items():
                    self._total(self._address(0, argument, entry), value)
            else:
                pieces += [(argument, adds, run, values) for run in dict.fromkeys(_runs(values).values())]
        rows = [self._rows([values[entry] for entry in run]) for _, _, run, values in pieces]
        for lane in range(self.width):
            for (argument, adds, run, _), row in zip(pieces, rows, strict=True):
                self.put(vector(len(run)), self._address(lane, argument, run.start), row[lane], adds=adds)

    def store(self, argument: int, entry: int, value: str, *, adds: bool) -> None:
        self._results.setdefault((argument, adds), {})[entry] = value

    def load(self, argument: int, entry: int) -> str:
        if (argument, entry) in self._loaded:
            return self._loaded[argument, entry]
        if argument in self.kernel.common:
            value = self.write(f"load double, ptr {self._address(0, argument, entry)}")
            return self.gather([value] * self.width)
        operations = self.kernel.operations
        run = _runs(slot[1] for name, _, slot in operations if name == "load" and slot[0] == argument)[entry]
        addresses = [self._address(lane, argument, run.start) for lane in range(self.width)]
        rows = [self.write(f"load {vector(len(run))}, ptr {address}, align 8") for address in addresses]
        if len(run) == 1:
            return self.gather(rows)
        even, odd = self._join(rows[::2]), self._join(rows[1::2])
        for k in (0, 1):
            self._loaded[argument, run[k]] = self._interleave(even, odd, k)
        return self._loaded[argument, entry]

    def _address(self, lane: int, argument: int, entry: int) -> str:
        return self.address(lane * self.stride // self.width + argument, entry, "double")

    def _shuffle(self, width: int, x: str, y: str, picks: Sequence[int]) -> str:
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {k}' for k in picks)}>"
        return self.write(f"shufflevector {vector(width)} {x}, {vector(width)} {y}, {mask}")

    def _interleave(self, x: str, y: str, parity: int) -> str:
        width = self.width
        return self._shuffle(width, x, y, [k + side for k in range(parity, width, 2) for side in (0, width)])

    def _join(self, pairs: Sequence[str]) -> str:
        if len(pairs) == 1:
            return pairs[0]
        half = len(pairs) // 2
        return self._shuffle(2 * half, self._join(pairs[:half]), self._join(pairs[half:]), range(4 * half))

    def _rows(self, columns: Sequence[str]) -> list[str]:
        """Each lane's share of one or two vectors."""
        lanes = range(self.width)
        if len(columns) == 1:
            return [self.write(f"extractelement {self.number} {columns[0]}, i32 {lane}") for lane in lanes]
        halves = [self._interleave(columns[0], columns[1], parity) for parity in (0, 1)]
        return [self._shuffle(self.width, halves[k % 2], "poison", [k - k % 2, k - k % 2 + 1]) for k in lanes]

    def _total(self, address: str, value: str) -> None:
        total = self.write(f"load double, ptr {address}")
        for share in self._rows([value]):
            total = self.write(f"fadd double {total}, {share}")
        self.put("double", address, total, adds=False)
