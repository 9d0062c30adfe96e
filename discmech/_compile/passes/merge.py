"""One kernel that does the work of several, and passes their results on in registers."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.kernel import STORES, Code, Operation, Tape
from ..reuse import stored

#: A kernel, and where each of its arguments begins among those of the merged one, as (argument, entry).
Part = tuple[Code, Sequence[tuple[int, int]]]


def merged(parts: Sequence[Part], arity: int) -> Code:
    """The parts in turn, on `arity` arguments that do not overlap."""
    return stored(("merged", [(kernel.name, places) for kernel, places in parts], arity), lambda: _merged(parts, arity))


def _merged(parts: Sequence[Part], arity: int) -> Code:
    tape = Tape()
    held: dict[tuple[int, int], int] = {}
    latest: dict[tuple[int, int], int] = {}

    def read(slot: tuple[int, int]) -> int:
        if slot not in held:
            held[slot] = tape.access("load", slot)
        return held[slot]

    for kernel, places in parts:
        values: list[int] = []
        for name, earlier, detail in kernel.operations:
            operands = [values[k] for k in earlier]
            if name != "load" and name not in STORES:
                values.append(tape.compute(name, *operands, detail=detail))
                continue
            argument, start = places[detail[0]]
            slot = argument, start + detail[1]
            if name in STORES:
                held[slot] = tape.compute("fadd", read(slot), *operands) if name == "add" else operands[0]
                latest[slot] = tape.access("put", slot, held[slot])
            values.append(read(slot))
    return Code(_needed(tape.operations, set(latest.values())), arity)


def _needed(operations: Sequence[Operation], wanted: set[int]) -> list[Operation]:
    for k in reversed(range(len(operations))):
        if k in wanted:
            wanted.update(operations[k][1])
    index = {k: n for n, k in enumerate(sorted(wanted))}
    kept = (operations[k] for k in index)
    return [(name, tuple([index[k] for k in operands]), detail) for name, operands, detail in kept]
