"""One kernel that does the work of several, and passes their results on in registers."""

from __future__ import annotations

from collections.abc import Sequence

from ..backend.vectors import ADD, LOAD, PACK, PUT, VectorCode
from ..ir.kernel import STORES, Code, Operation, Tape
from ..reuse import stored

#: A kernel, and where each of its arguments begins among those of the merged one, as (argument, entry).
Part = tuple[Code, Sequence[tuple[int, int]]]
_Slot = tuple[int, int]
_VECTORS = (LOAD, PUT, ADD)
_ACCESSES = frozenset({"load", *STORES, *_VECTORS})


def merged(parts: Sequence[Part], arity: int) -> Code:
    """The parts in turn, on `arity` arguments that do not overlap."""
    return stored(("merged", [(kernel.name, places) for kernel, places in parts], arity), lambda: _merged(parts, arity))


def _merged(parts: Sequence[Part], arity: int) -> Code:
    widths = {kernel.width for kernel, _ in parts if isinstance(kernel, VectorCode)}
    (width,) = widths or {1}
    tape = _Forwarding(width)
    for kernel, places in parts:
        values: list[int] = []
        for name, earlier, detail in kernel.operations:
            operands = [values[k] for k in earlier]
            if name not in _ACCESSES:
                values.append(tape.compute(name, *operands, detail=detail))
                continue
            argument, start = places[detail[0]]
            slot = argument, start + detail[1]
            read, write = (tape.read_vector, tape.write_vector) if name in _VECTORS else (tape.read, tape.write)
            if operands:
                write(slot, tape.compute("fadd", read(slot), *operands) if name in ("add", ADD) else operands[0])
            values.append(read(slot))
    operations = _needed(tape.operations, {*tape.latest.values(), *tape.read_back})
    return VectorCode(operations, arity, width) if widths else Code(operations, arity)


class _Forwarding(Tape):
    """Reads what it has read or written before from the operation that has it, and not from the workspace."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self._width = width
        self._numbers: dict[_Slot, int] = {}
        self._vectors: dict[_Slot, int] = {}
        #: The last store to each slot.
        self.latest: dict[_Slot, int] = {}
        #: The stores of vectors whose numbers are then loaded one by one, which is quicker than a shuffle.
        self.read_back: set[int] = set()

    def _lanes(self, slot: _Slot) -> list[_Slot]:
        return [(slot[0], slot[1] + k) for k in range(self._width)]

    def read(self, slot: _Slot) -> int:
        if slot not in self._numbers:
            if slot in self.latest:
                self.read_back.add(self.latest[slot])
            self._numbers[slot] = self.access("load", slot)
        return self._numbers[slot]

    def write(self, slot: _Slot, value: int) -> None:
        self._numbers[slot], self.latest[slot] = value, self.access("put", slot, value)

    def read_vector(self, slot: _Slot) -> int:
        stores = {self.latest.get(lane) for lane in self._lanes(slot)}
        if len(stores) > 1:
            return self.compute(PACK, *map(self.read, self._lanes(slot)))
        if slot not in self._vectors:
            self._vectors[slot] = self.access(LOAD, slot)
        return self._vectors[slot]

    def write_vector(self, slot: _Slot, value: int) -> None:
        self._vectors[slot], store = value, self.access(PUT, slot, value)
        for lane in self._lanes(slot):
            self._numbers.pop(lane, None)
            self.latest[lane] = store


def _needed(operations: Sequence[Operation], wanted: set[int]) -> list[Operation]:
    for k in reversed(range(len(operations))):
        if k in wanted:
            wanted.update(operations[k][1])
    index = {k: n for n, k in enumerate(sorted(wanted))}
    kept = (operations[k] for k in index)
    return [(name, tuple([index[k] for k in operands]), detail) for name, operands, detail in kept]
