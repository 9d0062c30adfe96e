"""One flat workspace: its layout, symbolic views of it, and kernel calls written as assignments."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from ..._checks import Array, Indices
from ..._errors import ModelError
from ..lock import compiling
from ..tracing.graph import evaluate, free_symbols
from ..tracing.symbol import SX, dense, elements, stacked
from .kernel import Kernel, Slot, Store

#: Says what the instance with a given index is, for error messages.
Namer = Callable[[int], str]
#: The slots in a cache line. A vector is slow to load or store if it straddles two.
_LINE = 8


def aligned_zeros(size: int) -> Array:
    room = np.zeros(size + _LINE)
    address = ctypes.addressof(ctypes.c_double.from_buffer(room.data))  # room.ctypes is slower
    first = -address // room.itemsize % _LINE
    return room[first : first + size]


class View:
    """Rows of a field, `width` numbers each: one or more rows for each instance of a call.

    `offsets` has shape (instances, rows per instance). `x` stands for one instance's numbers.
    """

    def __init__(self, memory: Memory, start: int, width: int, offsets: Indices) -> None:
        self.memory, self.start, self.width, self.offsets = memory, start, width, offsets
        self.size = offsets.size * width

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, rows: ArrayLike) -> View:
        """Of a whole field, the rows listed for each instance."""
        index = np.asarray(rows)
        return View(self.memory, self.start, self.width, self.offsets[index.reshape(len(index), -1), 0])

    def columns(self, first: int, count: int) -> View:
        """Of a whole field, a part of each row. It serves only in assignments."""
        return View(self.memory, self.start + first, count, self.offsets + first)

    def whole(self) -> View:
        """Of a whole field, one instance that has all its numbers."""
        return self.memory.span(self.start, self.size)

    def entries(self) -> View:
        """An instance for each number."""
        return View(self.memory, self.start, 1, self.slots.reshape(-1, 1))

    @property
    def rows(self) -> Indices:
        return (self.offsets - self.start) // self.width

    @cached_property
    def slots(self) -> Indices:
        """Where each number is in the workspace, as (instances, numbers per instance)."""
        return (self.offsets[:, :, None] + np.arange(self.width)).reshape(len(self), self.offsets.shape[1] * self.width)

    @cached_property
    def x(self) -> SX:
        x = ca.SX.sym("x", self.offsets.shape[1] * self.width)
        self.memory.symbols.update({entry.element_hash(): (self, i) for i, entry in enumerate(elements(x))})
        return x

    def of(self, w: Array) -> Array:
        """A whole field's numbers in the workspace `w`, flat and writable."""
        return w[self.start : self.start + self.size]

    def fill(self, w: Array, values: Array) -> None:
        """Set a whole field. If `w` has a column for each member of an ensemble, `values` has that last axis too."""
        self.of(w)[:] = values.reshape(self.size, *w.shape[1:])


def slots_of(views: Iterable[View]) -> Indices:
    return np.concatenate([np.zeros(0, dtype=np.int64), *(view.slots.ravel() for view in views)])


class Packing:
    """Copies some named fields out of a workspace in one operation."""

    def __init__(self, fields: Mapping[str, View]) -> None:
        ends = np.cumsum([field.size for field in fields.values()]).tolist()
        self._slots = slots_of(field for field in fields.values() if field.size)
        self._parts = {name: slice(end - fields[name].size, end) for name, end in zip(fields, ends, strict=True)}

    def copy(self, w: Array) -> Mapping[str, Array]:
        return _Packed(self._parts, w[self._slots])


class _Packed(Mapping[str, Array]):
    def __init__(self, parts: Mapping[str, slice], numbers: Array) -> None:
        self._parts, self._numbers = parts, numbers

    def __getitem__(self, name: str) -> Array:
        return self._numbers[self._parts[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)


@dataclass(frozen=True, eq=False)
class Call:
    """A kernel, and the offsets of its arguments for each instance."""

    kernel: Kernel
    offsets: Indices
    name: Namer | None = None

    def inspect(self, w: Array) -> tuple[Array, Array]:
        """What each instance would read and write on the workspace `w`."""
        arguments, entries = np.array(self.kernel.loads, dtype=np.int64).reshape(-1, 2).T
        inputs = w[self.offsets[:, arguments] + entries]
        return inputs, evaluate(self.kernel.function, inputs)


def _stored_entries(given: Any, size: int, *, adds: bool) -> tuple[list[int], SX]:
    """Which entries of a view an assignment changes, and their values as a dense column. Adding zero changes none."""
    value = given if isinstance(given, ca.SX) else ca.SX(given)
    if not value.is_column():
        value = ca.vec(value)
    if value.numel() == 1 != size:
        value = ca.repmat(value, size, 1)
    assert value.numel() == size
    if not adds:
        value = dense(value)
    elif value.has_zeros():
        value = ca.sparsify(value)
    return value.row(), value if value.is_dense() else ca.sparsity_cast(value, ca.Sparsity.dense(value.nnz()))


class Memory:
    """The layout of a workspace. It holds no state: each run makes a workspace of its own."""

    def __init__(self) -> None:
        self.size = 0
        self.symbols: dict[int, tuple[View, int]] = {}
        self._constants: list[tuple[View, Array]] = []
        #: The number of constants when a workspace was last made, and their slots and values.
        self._packed: tuple[int, Indices, Array] = 0, slots_of([]), np.zeros(0)

    def reserve(self, size: int) -> int:
        start = self.size
        self.size += size
        if self.size >= 2**31:
            raise ModelError("The model needs more than 16 GiB of working memory, which is the limit.")
        return start

    def align(self) -> None:
        """Begin the next field where a cache line of the workspace does."""
        self.reserve(-self.size % _LINE)

    def field(self, rows: int = 1, width: int = 1) -> View:
        """A new array, which starts at zero."""
        start = self.reserve(rows * width)
        return View(self, start, width, start + width * np.arange(rows).reshape(-1, 1))

    def like(self, field: View) -> View:
        return self.field(len(field), field.width)

    def span(self, start: int, size: int) -> View:
        """Adjacent slots that are reserved already, as one row."""
        return View(self, start, size, np.array([[start]]))

    def scattered(self, slots: Indices) -> View:
        """Any slots, with an instance for each row of them."""
        return View(self, 0, 1, slots)

    def constant(self, values: Array) -> View:
        """A new array, which starts at the two-dimensional `values`."""
        field = self.field(*values.shape)
        self._constants.append((field, values))
        return field

    def interleave(self, start: int, count: int) -> int:
        """Reserve room for each slot from `start` on, `count` times in a row and with its constant. Gives the first."""
        size = count * (self.size - start)
        self.align()
        base = self.reserve(size)
        for field, values in list(takewhile(lambda constant: constant[0].start >= start, reversed(self._constants))):
            first = base + count * (field.start - start)
            self._constants.append((self.span(first, count * field.size), values.repeat(count)))
        return base

    def holding(self, values: Array) -> list[View]:
        """The constants that were made from that very array, or from a part of it."""
        return [field for field, first in self._constants if np.may_share_memory(first, values)]

    def workspace(self, members: tuple[int, ...] = ()) -> Array:
        """A new workspace, or with `members` = (n,), an array whose n columns are."""
        count, slots, numbers = self._packed  # before the size, since another thread may be adding fields
        if added := self._constants[count:]:
            slots = np.concatenate([slots, *(field.start + np.arange(field.size) for field, _ in added)])
            numbers = np.concatenate([numbers, *(values.ravel() for _, values in added)])
            self._packed = count + len(added), slots, numbers
        w = np.zeros((self.size, *members)) if members else aligned_zeros(self.size)
        w[slots] = numbers[:, None] if members else numbers
        return w

    def evaluator(self, expression: SX) -> Callable[[Array], Array]:
        """Interprets the expression on a workspace, with one row for each instance of the views in it.

        Given the workspaces of many members, the rows of each follow those of the last.
        """
        with compiling():
            inputs = free_symbols(expression)
            function = ca.Function("f", [inputs], [ca.densify(ca.vec(expression))])
            slots = [view.slots[:, i] for view, i in (self.symbols[x.element_hash()] for x in elements(inputs))]
        index = np.stack(np.broadcast_arrays(*slots), axis=1) if slots else np.zeros((1, 0), dtype=np.int64)
        return lambda w: evaluate(function, np.concatenate(w.reshape(len(w), -1).T[:, index]))

    def assign(
        self,
        put: Mapping[View, Any] | None = None,
        *,
        add: Mapping[View, Any] | None = None,
        name: Namer | None = None,
        derive: Callable[[SX], SX] | None = None,
    ) -> list[Call]:
        """The call, if there is anything to do, that for each instance sets some views and adds to others.

        The values are expressions in the symbols `x` of any views, all read before anything is written.
        A view with one instance serves every instance. `derive` is as for `Kernel`, and must take zero to zero.
        """
        arguments: dict[tuple[View, int], int] = {}

        def slot(view: View, index: int) -> Slot:
            row, entry = divmod(index, view.width)
            return Slot(arguments.setdefault((view, row), len(arguments)), entry)

        stores, values = [], []
        for adds, assignments in ((False, put), (True, add)):
            for view, given in (assignments or {}).items():
                indices, value = _stored_entries(given, view.offsets.shape[1] * view.width, adds=adds)
                stores += [Store(slot(view, index), adds) for index in indices]
                values.append(value)
        if not stores:
            return []
        outputs = stacked(values)
        read = ca.symvar(outputs)
        inputs, loads = stacked(read), [slot(*self.symbols[entry.element_hash()]) for entry in read]
        starts = [view.start for view, _ in arguments]
        kernel = Kernel(inputs, loads, outputs, stores, [starts.index(start) for start in starts], derive)
        offsets = np.empty((max(len(view) for view, _ in arguments), len(arguments)), dtype=np.int64)
        for (view, row), argument in arguments.items():
            offsets[:, argument] = view.offsets[:, row]
        return [Call(kernel, offsets, name)]
