"""Fields that stand for several, and programs that run once on each.

The replicas of a number lie side by side in the workspace, so they can share a vector register as they are.
"""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import cast

import numpy as np
from numpy.typing import NDArray

from ..._checks import Array, Indices
from ..tracing.symbol import SX
from .kernel import STORES, Code, Kernel, Slot
from .memory import Call, Memory, Namer, View
from .program import Batch, Clear, Program


class Replicated(Kernel):
    """A kernel whose instances come in groups of `count`.

    Within a group, each of the `own` arguments begins one slot further on from one instance to the next. The others are
    common to the group, and are only read.
    """

    def __init__(self, kernel: Code, count: int, own: tuple[bool, ...]) -> None:
        def place(slot: tuple[int, int]) -> Slot:
            return Slot(slot[0], slot[1] * count if own[slot[0]] else slot[1])

        assert all(own[at[0]] for name, _, at in kernel.operations if name in STORES)
        vars(self).update(vars(kernel))
        accesses = ("load", *STORES)
        operations = [(name, x, tuple(place(at)) if name in accesses else at) for name, x, at in kernel.operations]
        Code.__init__(self, operations, kernel.arity)
        self.count, self.own, self.rare = count, own, kernel.rare
        if isinstance(kernel, Kernel):
            self.loads = [place(slot) for slot in kernel.loads]
            self.stores = [store._replace(slot=place(store.slot)) for store in kernel.stores]


def _name_of_group(name: Namer, count: int, instance: int) -> str:
    return name(instance // count)


class Replicas:
    """Calling it on a program gives one that does the same for each of `count` replicas of its fields.

    Any other field is common to them. Outside such a program, a replicated field is an ordinary one of its own.
    """

    def __init__(self, memory: Memory, count: int) -> None:
        self.memory, self.count = memory, count
        #: The first slot of each replicated stretch, its end, and the first slot of its replicas.
        self._starts, self._ends, self._bases = [-1], [-1], [-1]
        self._kernels: dict[tuple[Code, tuple[bool, ...]], Replicated] = {}

    @contextmanager
    def fields(self) -> Iterator[None]:
        """Replicate all the fields that are made meanwhile."""
        start = self.memory.size
        yield
        self._add(start, self.memory.size, self.memory.interleave(start, self.count))

    def _add(self, start: int, end: int, base: int) -> None:
        self._starts.append(start)
        self._ends.append(end)
        self._bases.append(base)

    def field(self, rows: int = 1, width: int = 1) -> View:
        with self.fields():
            return self.memory.field(rows, width)

    def within(self, field: View) -> View:
        """A replicated field whose replicas make up an ordinary one: the inverse of `across`."""
        part = self.memory.field(len(field), field.width // self.count)
        self._add(part.start, part.start + part.size, field.start)
        return part

    def constant(self, values: Array) -> SX:
        """The symbols of a column that is the kth row of the values in the kth replica."""
        self.memory.align()
        return self.within(self.memory.constant(values.reshape(self.count, -1).T.reshape(1, -1))).x

    def across(self, view: View) -> View:
        """All the replicas of a view, as an ordinary one in which each entry is followed by its other replicas."""
        k = bisect_right(self._starts, view.start) - 1
        assert view.start < self._ends[k]
        shift = self._bases[k] - self.count * self._starts[k]
        return View(
            self.memory, shift + self.count * view.start, self.count * view.width, shift + self.count * view.offsets
        )

    def columns(self, view: View) -> SX:
        """The symbols of a view's replicas, with a column for each."""
        return self.across(view).x.reshape((self.count, -1)).T

    def __call__(self, program: Program) -> Program:
        match program:
            case Call(kernel, offsets, name):
                return Call(*self._call(kernel, offsets), name and partial(_name_of_group, name, self.count))
            case Batch():
                return self._batch(program)
            case Clear(target):
                return Clear(self.across(target))
        assert isinstance(program, Sequence)
        return [self(part) for part in program]

    def _relocated(self, offsets: Indices) -> tuple[Indices, NDArray[np.bool_]]:
        """The offsets in the first replica, and whether each is in a replicated field."""
        k = np.searchsorted(self._starts, offsets, side="right") - 1
        start, end, base = (np.array(x)[k] for x in (self._starts, self._ends, self._bases))
        return np.where(offsets < end, base + self.count * (offsets - start), offsets), offsets < end

    def _kernel(self, kernel: Code, own: tuple[bool, ...]) -> Replicated:
        if (kernel, own) not in self._kernels:
            self._kernels[kernel, own] = Replicated(kernel, self.count, own)
        return self._kernels[kernel, own]

    def _call(self, kernel: Code, offsets: Indices) -> tuple[Replicated, Indices]:
        first, own = self._relocated(offsets)
        table = first[:, None] + own[:, None] * np.arange(self.count)[:, None]
        return self._kernel(kernel, tuple(own[0].tolist())), table.reshape(-1, kernel.arity)

    def _batch(self, batch: Batch) -> Batch:
        """All its arguments must be replicated."""
        first, own = self._relocated(np.asarray(batch.offsets, dtype=np.int64))
        assert own.all()
        arities = np.repeat([kernel.arity for kernel in batch.kernels], batch.counts)
        arity, row = np.repeat(arities, arities), np.repeat(np.cumsum(arities) - arities, arities)
        table = np.empty(self.count * len(first), dtype=np.intc)
        for k in range(self.count):
            table[np.arange(len(first)) + (self.count - 1) * row + k * arity] = first + k
        kernels: list[Code] = [self._kernel(kernel, (True,) * kernel.arity) for kernel in batch.kernels]
        return Batch(kernels, [self.count * n for n in batch.counts], cast("list[int]", array("i", table.tobytes())))
