"""Which slots of the workspace a program reads and writes, and programs that clear or copy any set of slots."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...._checks import Indices
from ...ir.kernel import Code
from ...ir.memory import Call, Memory, View, slots_of
from ...ir.program import Batch, Clear, Copy, If, Program, Root, Stop, While
from .kernels import Derived, Mask, graph_of, slots_at

NO_SLOTS: Indices = np.zeros(0, dtype=np.int64)
#: Runs of slots that are shorter than this on average are listed slot by slot.
_RUN = 12

_CLEAR = Derived([("constant", (), (0.0).hex()), ("put", (0,), (0, 0))])
_COPY = Derived([("load", (), (1, 0)), ("put", (0,), (0, 0))])
_COPY_TRANSPOSED = Derived(
    [("load", (), (0, 0)), ("constant", (), (0.0).hex()), ("put", (1,), (0, 0)), ("add", (0,), (1, 0))]
)


def whole(field: View) -> Indices:
    """The slots that clearing or copying the field takes."""
    return np.arange(field.start, field.start + field.size)


def _runs(*columns: Indices) -> list[tuple[int, int]] | None:
    """The first index and the length of each stretch over which all columns count up, unless they are too short."""
    breaks = np.flatnonzero((np.diff(columns) != 1).any(axis=0)) + 1
    if len(breaks) * _RUN > len(columns[0]):
        return None
    firsts = np.append(0, breaks)
    return list(zip(firsts.tolist(), np.diff(firsts, append=len(columns[0])).tolist(), strict=True))


def clear(memory: Memory, slots: Indices) -> Program:
    if not len(slots):
        return []
    if runs := _runs(slots):
        return [Clear(memory.span(int(slots[k]), size)) for k, size in runs]
    return Call(_CLEAR, slots[:, None])


def copy(memory: Memory, targets: Indices, sources: Indices) -> Program:
    if not len(targets):
        return []
    if runs := _runs(targets, sources):
        return [Copy(memory.span(int(targets[k]), size), memory.span(int(sources[k]), size)) for k, size in runs]
    return Call(_COPY, np.column_stack([targets, sources]))


def copy_transposed(targets: Indices, sources: Indices) -> Program:
    """Add the targets to the sources, and clear them."""
    return Call(_COPY_TRANSPOSED, np.column_stack([targets, sources])) if len(targets) else []


def tables(batch: Batch) -> Iterator[tuple[Code, Indices]]:
    """Each kernel of a batch, and where each offset of each of its instances is in the batch's list."""
    numbers: dict[Code, int] = {}
    kinds = np.repeat([numbers.setdefault(kernel, len(numbers)) for kernel in batch.kernels], batch.counts)
    arities = np.repeat([kernel.arity for kernel in batch.kernels], batch.counts)
    firsts = np.cumsum(arities) - arities
    for kernel, number in numbers.items():
        yield kernel, firsts[kinds == number, None] + np.arange(kernel.arity)


class Accesses:
    """The slots of a call's `loads` and `stores`, with a row for each instance. The instances run in order."""

    def __init__(self, call: Call) -> None:
        self.graph = graph = graph_of(call.kernel)
        self.loads, self.stores = slots_at(call.offsets, graph.loads), slots_at(call.offsets, graph.stores)
        self.puts = self.stores[:, ~graph.adds]
        instance = np.arange(len(call.offsets))[:, None]
        #: Whether a load, or an addition, meets the value from before the call.
        self.exposed_loads, self.exposed_adds = (
            _first_row(self.puts, slots) >= instance for slots in (self.loads, self.stores)
        )
        self.exposed_adds &= graph.adds
        #: Whether an instance loads what an earlier one has stored, as along a sweep.
        self.chained = bool((_first_row(self.stores, self.loads) < instance).any())
        #: The loads whose values are gone from the workspace once the call is over.
        self.spoilt: Mask = np.asarray((_first_row(self.stores[::-1], self.loads) <= instance[::-1]).any(axis=0))


def _first_row(table: Indices, slots: Indices) -> Indices:
    """The first row of the table that holds each of the slots, or else the number of its rows."""
    if not table.size:
        return np.full(slots.shape, len(table))
    held, first = np.unique(table, return_index=True)
    place = np.minimum(np.searchsorted(held, slots), len(held) - 1)
    return np.where(held[place] == slots, first[place] // table.shape[1], len(table))


class Footprint(NamedTuple):
    """The slots whose first values a program may read, those that it always sets, and all that it may change."""

    reads: Indices
    sets: Indices
    writes: Indices


class Dataflow:
    """Analyses programs on a workspace of that `size`. It cannot see into a routine."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._accesses: dict[Call, Accesses] = {}
        self._batches: dict[Batch, tuple[Indices, Indices]] = {}
        self._footprints: dict[tuple[int, bool], tuple[Program, Footprint]] = {}

    def mask(self, *slots: Indices) -> Mask:
        mask = np.zeros(self.size, dtype=bool)
        for part in slots:
            mask[part] = True
        return mask

    def accesses(self, call: Call) -> Accesses:
        if call not in self._accesses:
            self._accesses[call] = Accesses(call)
        return self._accesses[call]

    def footprint(self, program: Program, *, solved: bool = False) -> Footprint:
        """With `solved`, a root reads only its guess and what its equations read, and no scratch space."""
        if (id(program), solved) not in self._footprints:
            masks = self.mask(), self.mask(), self.mask()
            self._scan(program, *masks, solved)
            self._footprints[id(program), solved] = program, Footprint(*map(np.flatnonzero, masks))
        return self._footprints[id(program), solved][1]

    def _scan(self, program: Program, reads: Mask, sets: Mask, writes: Mask, solved: bool) -> None:
        def read(slots: Indices) -> None:
            reads[slots[~sets[slots]]] = True

        match program:
            case Call():
                x = self.accesses(program)
                read(np.concatenate([x.loads[x.exposed_loads], x.stores[x.exposed_adds]]))
                sets[x.puts] = writes[x.stores] = True
            case Batch():
                loads, stores = self._of_batch(program)
                read(loads)
                writes[stores] = True
            case Clear(target) | Copy(target):
                read(whole(program.source) if isinstance(program, Copy) else NO_SLOTS)
                sets[whole(target)] = writes[whole(target)] = True
            case Stop(flag):
                read(whole(flag))
            case If(flag, body) | While(flag, body):
                read(whole(flag))
                self._scan(body, reads, sets.copy(), writes, solved)
            case Root() if solved and program.unknowns:
                read(np.append(slots_of(program.unknowns), self.footprint(program.residual, solved=True).reads))
                inside = self.footprint(program.body)
                sets[inside.sets] = writes[inside.writes] = True
            case Root(body):
                self._scan(body, reads, sets, writes, solved)
            case Sequence():
                for part in program:
                    self._scan(part, reads, sets, writes, solved)

    def _of_batch(self, batch: Batch) -> tuple[Indices, Indices]:
        if batch not in self._batches:
            offsets, loads, stores = np.array(batch.offsets, dtype=np.int64), self.mask(), self.mask()
            for kernel, places in tables(batch):
                graph = graph_of(kernel)
                stored = slots_at(offsets[places], graph.stores)
                loads[slots_at(offsets[places], graph.loads)] = loads[stored[:, graph.adds]] = stores[stored] = True
            self._batches[batch] = np.flatnonzero(loads), np.flatnonzero(stores)
        return self._batches[batch]
