"""What a single run and a batch of runs have in common: their arguments, their saved times and their clock."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import ArrayLike

from .. import _checks
from .._checks import Array
from .._compile.lock import work
from .._errors import ModelError
from .._methods import registry
from .._methods.method import Method
from .._model.terms import Function
from .._portable import Portable
from .._problem.problem import Problem, initial_state
from .._problem.system import bound
from .._results.grid import Grid, Times, VariableGrid
from .observers import Observer
from .outputs import Outputs
from .rows import NEVER
from .save_at import SaveAt, checked_times
from .store import Store, least_width

#: A progress bar for variable steps divides the span of time into this many.
_TICKS = 10**9


@dataclass(frozen=True)
class Settings(Portable):
    """The arguments of `integrate` that the members of an ensemble share."""

    method: Method
    h: float
    t_end: float | None
    save_every: int
    save_states: bool
    observe: Mapping[str, Function]
    save_at: Array | None

    @classmethod
    def checked(
        cls,
        method: str | Method,
        h: float,
        t_end: float | None,
        save_every: int,
        save_states: bool,
        observe: Mapping[str, Function] | None,
        save_at: ArrayLike | None = None,
    ) -> Self:
        if observe and not (isinstance(observe, Mapping) and all(isinstance(name, str) for name in observe)):
            raise ModelError("observe must be a dict of names and functions, such as {'x': lambda q, v: q[0]}.")
        method, h = registry.get(method), _checks.number("h", h)
        if h <= 0:
            raise ModelError(f"h must be positive, but it is {h}. To run backwards, put t_end before t0.")
        every = min(_checks.count("save_every", save_every), NEVER)
        t_end = None if t_end is None else _checks.number("t_end", t_end)
        if save_at is not None and every != 1:
            raise ModelError("Give save_at or save_every, but not both.")
        times = None if save_at is None else checked_times(save_at)
        return cls(method, h, t_end, every, bool(save_states), observe or {}, times)

    @property
    def every(self) -> int:
        """The steps between the rows that are saved on the grid."""
        return self.save_every if self.save_at is None else NEVER

    def end(self, problem: Problem) -> float:
        return problem.t_end if self.t_end is None else self.t_end

    def least_table(self, problem: Problem) -> tuple[int, int]:
        """The rows and columns that a whole run is known to save, before anything compiles."""
        steps = 0 if self.method._adaptive else abs(Grid(problem.t0, self.h).reach(self.end(problem))[0])
        rows = 1 + steps // self.save_every if self.save_at is None else len(self.save_at)
        return rows, least_width(problem.q0.size, states=self.save_states)

    def store(self, problem: Problem, outputs: Outputs, rows: int, traces: dict[str, Any] | None = None) -> Store:
        """The members of an ensemble share the `traces` of their observers."""
        observers = {
            name: Observer(name, function, bound(problem.system), *initial_state(problem), problem.t0, self.h, traces)
            for name, function in self.observe.items()
        }
        return Store(outputs, observers, rows, states=self.save_states)


class Span:
    """A run from the time `start`, in the step `first` of a grid, to the time `end`."""

    def __init__(self, grid: Times, first: int, start: float, end: float, settings: Settings) -> None:
        self._grid, self._start, self.first, self.end, self._every = grid, start, first, end, settings.every
        self.variable = isinstance(grid, VariableGrid)
        self.save_at = None if settings.save_at is None else SaveAt(settings.save_at, grid, start, end)
        self.update()
        #: The rows that a store must have room for at first, and the length of a progress bar.
        self.rows = 3 if self.variable else 1 + self.last // self._every - first // self._every + self.ends_apart
        self.rows += len(self.save_at.inner) + 1 if self.save_at else 0
        self.total = _TICKS if self.variable else self.last - first

    def update(self) -> None:
        """Variable steps come to know where they end only when they are there."""
        #: The index after the last whole step, and the length of a short one after that.
        self.last, self.remainder = last, remainder = self._grid.reach(self.end)
        #: Whether the end needs a row of its own, beside those at the multiples of `save_every`.
        self.ends_apart = self.end != self._start and (remainder != 0 or last % self._every != 0 or last == self.first)

    def done(self, k: int) -> int:
        """How much of the `total` lies before the index k."""
        if not self.variable or k == self.last:
            return _TICKS if self.variable else k - self.first
        return int(_TICKS * (self._grid.time(k) - self._start) / (self.end - self._start))

    def steps(self, k: int, end: float | None) -> int:
        """How many steps reach the index k, and then the time `end` if there is one."""
        if end is None or end == self._start:
            return k - self.first
        remainder = self.remainder if end == self.end and not self.variable else self._grid.reach(end)[1]
        return k - self.first + (remainder != 0)


class Stopwatch:
    def __init__(self) -> None:
        self._started, self._compiled = time.perf_counter(), work.seconds

    def read(self) -> tuple[float, float]:
        """The seconds that this thread has since spent on compiling, and on all else."""
        compiling = work.seconds - self._compiled
        return compiling, time.perf_counter() - self._started - compiling
