"""Rewrite a program to run faster, with the same bits in every result.

Short calls that follow each other become one kernel, so a small model's step is a handful of them. Longer calls
take several instances at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from ..backend.emit import widest
from ..backend.executable import Executable
from ..backend.simd import SimdKernel, independent
from ..ir.kernel import Code
from ..ir.memory import Call
from ..ir.program import Batch, Clear, Copy, Fallback, If, Instruction, Program, While, flat, instructions, kernels_of
from ..lock import compiling
from ..reuse import is_stored, stored
from .merge import Part, merged
from .vectorise import vectorised

#: Counts of operations: in a program that is merged throughout, in a call that is merged in a longer program, and
#: in one merged kernel.
_SMALL_PROGRAM, _SHORT_CALL, _LONGEST = 9_000, 400, 2_500
#: Tuning an operation takes about as long as executing this many.
_PRICE = 300_000
#: Tuning is about this many times as quick when its code is on disk.
_DISCOUNT = 10

CLEAR = Code([("constant", (), (0.0).hex()), ("put", (0,), (0, 0))], 1)
COPY = Code([("load", (), (1, 0)), ("put", (0,), (0, 0))], 2)


def as_batch(instruction: Call | Batch | Clear | Copy) -> Batch:
    match instruction:
        case Call(kernel, offsets):
            return Batch([kernel], [len(offsets)], offsets.ravel().tolist())
        case Clear(target):
            return Batch([CLEAR], [target.size], list(range(target.start, target.start + target.size)))
        case Copy(target, source):
            pairs = [start + k for k in range(target.size) for start in (target.start, source.start)]
            return Batch([COPY], [target.size], pairs)
    return instruction


def work(instruction: Instruction) -> int | None:
    """How many operations an instruction takes, if it is straight-line code."""
    match instruction:
        case Call(kernel, offsets):
            return kernel.size * len(offsets)
        case Batch(kernels, counts):
            return sum(kernel.size * count for kernel, count in zip(kernels, counts, strict=True))
        case Clear(target) | Copy(target):
            return 2 * target.size
    return None


def _is_rare(instruction: Instruction) -> bool:
    """Whether it is a fallback, or a branch with rare kernels and with no loop that may be hot."""
    if isinstance(instruction, Fallback):
        return True
    inside = list(instructions(instruction)) if isinstance(instruction, If) else []
    return any(kernel.rare for kernel in kernels_of(inside)) and not any(isinstance(x, While) for x in inside)


def _usual(program: Program) -> Iterator[Instruction]:
    """The instructions outside the branches that are seldom taken, and outside fallbacks."""
    for instruction in flat(program):
        if not isinstance(instruction, If | While):
            yield instruction
        elif not _is_rare(instruction):
            yield from _usual(instruction.body)


class Tuning:
    """Calling it on the program gives the faster one. With `simd`, the vector lanes are free for instances.

    `executed` is about how many operations the program takes, and `compiled` how many tuning it compiles.
    """

    def __init__(self, program: Program, *, simd: bool) -> None:
        usual = list(_usual(program))
        distinct = {id(instruction): instruction for instruction in usual}.values()
        fallbacks = [x for branch in instructions(program) if isinstance(branch, Fallback) for x in _usual(branch.body)]
        small = sum(work(x) or 0 for x in (*distinct, *fallbacks)) <= _SMALL_PROGRAM
        self._short = _SMALL_PROGRAM if small else _SHORT_CALL
        self._width = min(widest(), 4) if simd else 1
        self._done: dict[tuple[int, ...], Program] = {}
        self.executed = sum(work(x) or 0 for x in usual)
        self.compiled = sum(
            work(x) or 0 if self._merges(x) else 4 * x.kernel.size if isinstance(x, Call) else 0 for x in distinct
        )

    def _merges(self, instruction: Instruction) -> bool:
        size = work(instruction)
        return size is not None and size <= self._short

    def __call__(self, program: Program) -> Program:
        result = []
        for merges, group in groupby(flat(program), self._merges):
            for run in [list(group)] if merges else ([instruction] for instruction in group):
                # A composition executes the same instructions in every stage.
                key = tuple(map(id, run))
                if key not in self._done:
                    self._done[key] = self._merge(run) if merges else self._single(run[0])
                result.append(self._done[key])
        return result

    def _single(self, instruction: Instruction) -> Program:
        if isinstance(instruction, If | While) and not _is_rare(instruction):
            return type(instruction)(instruction.flag, self(instruction.body))
        if not isinstance(instruction, Call) or not self._suits_lanes(instruction):
            return instruction
        kernel, offsets, batch = instruction.kernel, instruction.offsets, Batch()
        for width in (self._width, 2, 1):
            count = len(offsets) // width
            if count:
                table, offsets = offsets[: count * width], offsets[count * width :]
                batch.append(SimdKernel(kernel, table, width) if width > 1 else kernel, table.ravel().tolist(), count)
        return batch

    def _suits_lanes(self, call: Call) -> bool:
        """Moving a number between rows and lanes costs about as much as an operation on it."""
        kernel = call.kernel
        moved = len(kernel.loads) + len(kernel.stores)
        worthwhile = self._width > 1 and len(call.offsets) > 1 and 2.2 * moved < kernel.size <= _LONGEST
        return worthwhile and independent(kernel, call.offsets)

    def _merge(self, run: list[Instruction]) -> Batch:
        batch, size = Batch(), 0
        parts: list[Part] = []
        for instruction in run:
            assert isinstance(instruction, Call | Batch | Clear | Copy)
            for kernel, offsets in as_batch(instruction).instances():
                if parts and size + kernel.size > _LONGEST:
                    batch.append(merged(parts, 1), [0])
                    parts, size = [], 0
                parts.append((kernel, [(0, offset) for offset in offsets]))
                size += kernel.size
        if parts:
            batch.append(merged(parts, 1), [0])
        return batch


class Debt:
    """How much must be executed before compiling that many `operations` is worth while."""

    def __init__(self, operations: int) -> None:
        self._left = _PRICE * operations

    @classmethod
    def of_compiling(cls, program: Program) -> Debt:
        """For compiling the whole program again."""
        return cls(sum(kernel.size for kernel in kernels_of(instructions(program))))

    def pay(self, executed: int, *, ahead: int = 0) -> bool:
        """Count operations, and say whether it is time to compile, given those that are known to lie `ahead`."""
        self._left -= executed
        if self._left <= ahead:
            self._left = 0
        return not self._left


class TieredExecutable(Executable):
    """An executable that starts unoptimised, and tunes itself once it has executed for about as long as tuning takes.

    So a short run never pays for tuning, and a long one pays at most twice what it would with foresight.
    """

    def __init__(self, program: Program) -> None:
        program = vectorised(program)
        kernels = kernels_of(_usual(program))
        size = sum(kernel.size for kernel in kernels)
        super().__init__(program, unoptimised=True)
        self._program, self._tuning = program, Tuning(program, simd=True)
        self.executed, operations = self._tuning.executed, max(self._tuning.compiled, size)
        # This only decides when to tune, so it does no harm if another program has the same key.
        self._key = "tuned", sorted(kernel.name for kernel in kernels), self.executed
        self._debt = Debt(operations // _DISCOUNT if is_stored(self._key) else operations)
        self._tuned: Executable | None = None

    def count(self, executions: int) -> None:
        """Note that `code` is about to be executed so many times."""
        if self._tuned is None and self._debt.pay(executions * self.executed):
            self.tune()

    def tune(self) -> None:
        with compiling():
            if self._tuned is None:
                # The stops keep their order, and so their statuses. Threads on the old code can finish there.
                self._tuned = Executable(self._tuning(self._program))
                self.code = self._tuned.code
                stored(self._key, lambda: None)
