"""A program linked to machine code."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, repeat
from typing import Any

import numpy as np

from ..._checks import Array, Indices
from ..ir.failures import Failure
from ..ir.kernel import Code
from ..ir.memory import Call
from ..ir.program import Batch, Clear, Copy, If, Program, Root, Stop, While, instructions, kernels_of
from ..ir.routine import Routine
from ..lock import compiling
from . import loops, native


class Executable:
    """A program linked to machine code. Any number of threads may run it, each on its own workspace.

    With a `width`, each slot is that many numbers long, and a branch is taken if any of them asks for it.
    `unoptimised` is for a program that is executed too seldom to repay optimising.
    """

    def __init__(self, program: Program, width: int = 1, *, unoptimised: bool = False) -> None:
        self._width = width
        with compiling():
            # The code holds raw addresses of the libraries and tables, so these keep them alive.
            self._libraries = native.load(kernels_of(instructions(program)), width, unoptimised=unoptimised)
            self._tables: dict[int, tuple[Any, ...]] = {}
            self._stops: list[Stop] = []
            self._rows: list[Sequence[int]] = []
            self._lower(program)
            self.code: Indices = np.array(self._rows, dtype=np.int64).reshape(-1, 4)
            self._rows.clear()
            loops.execute(self.code[:0], np.zeros(1))  # the first call loads the loop

    def __call__(self, w: Array) -> None:
        """Execute the program on a workspace, or on each column of `w` as one."""
        if w.ndim == 1:
            if status := loops.execute(self.code, w):
                raise self.failure(status, w)
        elif (statuses := self.attempt(w)).any():
            raise self.failure(statuses.max(), w[:, statuses.argmax()].copy())

    def attempt(self, columns: Array) -> Indices:
        """Execute the program on each column, and give their statuses."""
        statuses = np.zeros(columns.shape[1], dtype=np.int64)
        loops.execute_each(self.code, columns, statuses)
        return statuses

    def failure(self, status: int, w: Array) -> Failure:
        return self._stops[status - 1].explain(w)

    def _emit(self, operation: int, first: int, second: int, third: int = 0) -> list[int]:
        self._rows.append(row := [operation, first, second, third])
        return row

    def _calls(self, kernels: Sequence[Code], counts: Sequence[int], offsets: Indices | Sequence[int]) -> None:
        if id(offsets) not in self._tables:
            table = np.ascontiguousarray(offsets, dtype=np.int32)
            lengths = (table.itemsize * kernel.arity * count for kernel, count in zip(kernels, counts, strict=True))
            addresses = (self._libraries[kernel.name].addresses[kernel.name] for kernel in kernels)
            starts = accumulate(lengths, initial=table.ctypes.data)
            self._tables[id(offsets)] = table, list(zip(addresses, starts, counts, repeat(0)))
        self._rows += self._tables[id(offsets)][1]

    def _lower(self, program: Program) -> None:
        width = self._width
        match program:
            case Call(kernel, offsets):
                self._calls([kernel], [len(offsets)], offsets)
            case Batch(kernels, counts, table):
                self._calls(kernels, counts, table)
            case Routine():
                self._tables[id(program)] = (program.table,)
                self._emit(program.address, program.table.ctypes.data, 1)
            case Clear(target):
                self._emit(loops.CLEAR, width * target.start, width * target.size)
            case Copy(target, source):
                self._emit(loops.COPY, width * target.start, width * target.size, width * source.start)
            case Stop(flag):
                self._stops.append(program)
                self._emit(loops.STOP_IF, flag.start, len(self._stops))
            case If(flag, body) | While(flag, body):
                top = len(self._rows)
                branch = self._emit(
                    loops.JUMP_UNLESS if width == 1 else loops.JUMP_IF_NONE, width * flag.start, 0, width
                )
                self._lower(body)
                if isinstance(program, While):
                    self._emit(loops.JUMP, 0, top)
                branch[2] = len(self._rows)
            case Root(body):
                self._lower(body)
            case _:
                for part in program:
                    self._lower(part)
