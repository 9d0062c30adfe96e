"""Execute one program on several workspaces at once, each in a vector lane.

A branch is taken if any lane wants it, and a mask keeps its stores from the others. So a lane that has converged
stays as it is while its neighbours iterate, and gets the very bits that it would get alone.
"""

from __future__ import annotations

from array import array
from functools import lru_cache

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from ..._checks import Array
from ..backend.emit import widest
from ..backend.executable import Executable
from ..ir.kernel import STORES, Code, Tape
from ..ir.memory import Call, Memory, View
from ..ir.program import Batch, Clear, Copy, If, Program, Stop, While, flat, instructions, kernels_of
from ..ir.routine import Routine
from ..tracing.symbol import SX
from .tuning import Tuning, as_batch

#: A vector is slow to load if it straddles two cache lines of this many bytes.
_LINE = 64
#: The bytes of Python's stack on Windows, which has the smallest.
_STACK = 2 * 10**6


def suits_lanes(program: Program) -> bool:
    return not any(isinstance(instruction, Routine) for instruction in instructions(program))


def fits_stack(program: Program) -> bool:
    """Whether it does so in lanes. Unoptimised code may give each operation's result its own place there."""
    return all(8 * widest() * kernel.size <= _STACK for kernel in kernels_of(instructions(program)))


@lru_cache(maxsize=256)
def _guarded(kernel: Code) -> Code:
    """The kernel with one more argument, a mask, without which it changes nothing."""
    tape = Tape()
    wanted = tape.nonzero(tape.access("load", (kernel.arity, 0)))
    values: list[int] = []
    for name, earlier, detail in kernel.operations:
        operands = [values[k] for k in earlier]
        if name == "load":
            values.append(tape.access(name, detail))
        elif name in STORES:
            old = tape.access("load", detail)
            new = tape.compute("fadd", old, *operands) if name == "add" else operands[0]
            values.append(tape.access("put", detail, tape.compute("select", wanted, new, old)))
        else:
            values.append(tape.compute(name, *operands, detail=detail))
    guarded = Code(tape.operations, kernel.arity + 1)
    guarded.rare = kernel.rare
    return guarded


class Lanes:
    """Compiles programs for packs of workspaces. A lane that meets a stop is no longer `alive`, and holds rubbish."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self.width = memory, widest()
        self.alive = memory.field()
        #: For each depth of branches, the lanes that are in them.
        self._masks = [self.alive]
        self._done: dict[tuple[int, int], tuple[Program, Program]] = {}

    def executable(self, program: Program) -> Executable:
        # Merging first leaves fewer stores to mask, and merging again takes in the work on the masks.
        masked = self._masked(Tuning(program, simd=False)(program), 0)
        self._done.clear()
        return Executable(Tuning(masked, simd=False)(masked), self.width)

    def packed(self, columns: Array, alive: NDArray[np.bool_]) -> Array:
        """A workspace for each `width` of the columns. Lanes that are left over repeat the last, and are dead."""
        count, size = -(-columns.shape[1] // self.width), max(len(columns), self._memory.size)
        length = count * size * self.width
        room = np.zeros(length + _LINE // 8)
        packs = room[-room.ctypes.data % _LINE // 8 :][:length].reshape(count, size, self.width)
        members = np.arange(count * self.width).reshape(count, self.width)
        packs[:, : len(columns)] = columns[:, np.minimum(members, columns.shape[1] - 1)].swapaxes(0, 1)
        packs[:, self.alive.start] = np.pad(alive, (0, members.size - len(alive))).reshape(members.shape)
        return packs.reshape(count, -1)

    def unpacked(self, packs: Array) -> Array:
        """A column for each lane."""
        return packs.reshape(len(packs), -1, self.width).swapaxes(0, 1).reshape(-1, len(packs) * self.width)

    def living(self, packs: Array) -> Array:
        return packs.reshape(len(packs), -1, self.width)[:, self.alive.start].ravel()

    def _masked(self, program: Program, depth: int) -> Program:
        result = []
        for instruction in flat(program):
            key = id(instruction), depth
            if key not in self._done:
                self._done[key] = instruction, self._masked_one(instruction, depth)
            result.append(self._done[key][1])
        return result

    def _value(self, flag: View) -> SX:
        """The flag may be from another layout of the same workspace."""
        return View(self._memory, flag.start, 1, flag.offsets).x

    def _masked_one(self, instruction: Program, depth: int) -> Program:
        assign, mask = self._memory.assign, self._masks[depth]
        if isinstance(instruction, Stop):
            spared = ca.logic_not(ca.logic_and(mask.x, self._value(instruction.flag)))
            return assign({outer: outer.x * spared for outer in self._masks[: depth + 1]})
        if isinstance(instruction, If | While):
            if len(self._masks) == depth + 1:
                self._masks.append(self._memory.field())
            inner, body = self._masks[depth + 1], self._masked(instruction.body, depth + 1)

            def narrow(lanes: View) -> Program:
                return assign({inner: ca.logic_and(lanes.x, self._value(instruction.flag))})

            return [
                narrow(mask),
                While(inner, [body, narrow(inner)])
                if isinstance(instruction, While)
                else type(instruction)(inner, body),
            ]
        if not depth:
            return instruction  # only the dead are left out here, and they do not mind
        assert isinstance(instruction, Call | Batch | Clear | Copy)
        batch = as_batch(instruction)
        ends = np.repeat(np.array([kernel.arity for kernel in batch.kernels], dtype=np.int64), batch.counts).cumsum()
        offsets = np.insert(np.asarray(batch.offsets, dtype=np.intc), ends, mask.start)
        guarded = {kernel: _guarded(kernel) for kernel in set(batch.kernels)}
        return Batch([guarded[kernel] for kernel in batch.kernels], batch.counts, array("i", offsets.tobytes()))
