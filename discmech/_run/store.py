"""The arrays of a run in progress."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from .._checks import Array
from .._compile.ir.failures import Failure
from .._errors import ModelError
from .._results.records import Key
from .observers import Observer
from .outputs import POTENTIAL, Outputs
from .room import fits, no_room

#: A position and a velocity, or a Hamiltonian's momentum, as (blocks, size), and their time.
Point = tuple[Array, Array, float]
_STATES = [("", "q"), ("", "v"), ("", "p")]
SAVE_LESS = "Raise save_every, or pass save_states=False to keep only the diagnostics."


def _no_room(rows: int, size: int) -> ModelError:
    return no_room(f"Saving {rows:,} times", size, SAVE_LESS)


def least_width(coordinates: int, *, states: bool) -> int:
    """The numbers in a row that are known before anything compiles: the time, two diagnostics, and q, v and p."""
    return 3 + 3 * coordinates * states


def require_table_room(rows: int, width: int) -> None:
    """Refuse a table of that many numbers, if it would not fit in the free memory."""
    if not fits(size := 8 * rows * width):
        raise _no_room(rows, size)


class _Columns:
    """Which columns of the outputs' table a store keeps. All the runs of a scheme share this."""

    def __init__(self, outputs: Outputs, *, states: bool) -> None:
        self.auxiliary = [key for key in outputs.places if key[0] == "auxiliary"]
        left_out = [] if states else [*_STATES, *self.auxiliary]
        kept = {key: place for key, place in outputs.places.items() if key not in left_out}
        #: The shape of one row of each array.
        self.shapes = {key: shape for key, (_, shape) in kept.items()} | {("", "t"): ()}
        self.width = sum(map(math.prod, self.shapes.values()))
        #: Each array's index into the table, and the shape to give that part of it, if it has another.
        self.parts = [
            (key, (slice(None), columns if shape else columns.start), shape if len(shape) > 1 else None)
            for key, (columns, shape) in kept.items()
        ]


class Store:
    """Room for `rows` saved times, of which the first `filled` are in use."""

    def __init__(self, outputs: Outputs, observers: Mapping[str, Observer], rows: int, *, states: bool) -> None:
        self._places, self._observers, self.states = outputs.places, observers, states
        self._columns = outputs.cache.memo((_Columns, states), lambda: _Columns(outputs, states=states))
        shapes, self._width = self._columns.shapes.copy(), self._columns.width
        for name, observer in observers.items():
            shapes["observed", name] = observer.shape
            self._width += math.prod(observer.shape)
        require_table_room(rows, self._width)
        try:
            self._arrays = {key: np.empty((rows, *shape)) for key, shape in shapes.items()}
        except MemoryError:
            raise _no_room(rows, 8 * rows * self._width) from None
        self.work, self._fibre = outputs.work, outputs.fibre
        self.filled = 0
        self._ends: list[tuple[float, Array]] = []

    def reserve(self, more: int) -> None:
        """Make room for that many more rows, in a run whose number of them is not known beforehand."""
        if self.filled + more <= len(self._arrays["", "t"]):
            return
        rows = self.filled + max(more, self.filled // 2)
        with suppress(MemoryError):
            if fits(2 * 8 * rows * self._width):  # handing them over takes a copy
                for key, array in self._arrays.items():
                    self._arrays[key] = np.empty((rows, *array.shape[1:]))
                    self._arrays[key][: self.filled] = array[: self.filled]
                return
        raise Failure(f"its {self.filled:,} saved times are about to fill the free memory", advice=SAVE_LESS)

    def append(self, t: Array, table: Array) -> None:
        """Keep rows of the outputs' table, which belong to the times `t`."""
        if not len(t):
            return
        arrays, new = self._arrays, slice(self.filled, self.filled + len(t))
        if self._observers:
            places = (self._places[key] for key in (*_STATES, *self._columns.auxiliary))
            q, v, p, *z = (table[:, part].reshape(len(t), *shape) for part, shape in places)
            named = {name: values for (_, name), values in zip(self._columns.auxiliary, z, strict=True)}
            for name, observer in self._observers.items():
                arrays["observed", name][new] = observer(q, v, t, p, named)
        for key, part, shape in self._columns.parts:
            arrays[key][new] = table[part].reshape(len(t), *shape) if shape else table[part]
        arrays["", "t"][new], self.filled = t, new.stop
        latest = t[-1], table[-1].copy()
        self._ends = [self._ends[0] if self._ends else (t[0], table[0].copy()), latest]

    def conclude(self, t: float, row: Array) -> None:
        """Keep the state at which an event stopped the run, in place of one already kept for that time."""
        self.filled -= bool(self._arrays["", "t"][self.filled - 1] == t)
        self.append(np.array([t]), row)

    def ends(self, blocks: int) -> list[Point]:
        """The first and the latest state, which are known even if no states are kept."""
        q, v = (self._places["", name][0] for name in ("q", self._fibre))
        return [(row[q].reshape(blocks, -1), row[v].reshape(blocks, -1), float(t)) for t, row in self._ends]

    def __getitem__(self, key: Key) -> Array:
        """The rows so far of one array."""
        return self._arrays[key][: self.filled]

    def arrays(self) -> dict[Key, Array]:
        """The rows so far, as a trajectory keeps them."""
        public = self._arrays.copy()
        del public[POTENTIAL]
        full = self.filled == len(public["", "t"])
        return public if full else {key: array[: self.filled].copy() for key, array in public.items()}
