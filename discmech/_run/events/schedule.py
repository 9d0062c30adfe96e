"""Where on a run's grid the events with set times fall."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..._errors import ModelError
from ..._problem.triggers import Trigger
from ..._results.grid import Times
from ..room import require_room
from ..rows import earliest
from .log import entry_size

#: The index of a step, and how far into it a time lies, as a positive length.
Place = tuple[float, float]
_NEVER = (math.inf, 0.0)
#: The most times that a periodic event may occur in one step. Each takes a step of its own, from Python.
_MOST_IN_A_STEP = 100_000


def require_room_for(triggers: Sequence[Trigger], h: float, span: float, coordinates: int) -> None:
    """Refuse periodic events that crowd a step, or that would fill the memory in a run that no event may stop."""
    for trigger in triggers:
        if trigger.every and h / trigger.every > _MOST_IN_A_STEP * (1 + 1e-12):
            raise ModelError(
                f"The event {trigger.name!r} would occur {h / trigger.every:.3g} times in each step of h = {h:g}, "
                f"and the limit is {_MOST_IN_A_STEP:,}. Raise its `every`."
            )
    counts = {trigger.name: abs(span) / trigger.every for trigger in triggers if trigger.every}
    if counts and not any(trigger.stops for trigger in triggers):
        name = max(counts, key=counts.__getitem__)
        what = f"The event {name!r} would occur {counts[name]:.3g} times, and their log"
        require_room(what, sum(counts.values()) * entry_size(coordinates), "Raise its `every`.")


class Schedule:
    """`passed` counts, for each trigger, the times that are behind the run."""

    def __init__(self, triggers: Sequence[Trigger], grid: Times) -> None:
        self._triggers, self._grid = triggers, grid
        sign = math.copysign(1, grid.h)
        self._times = [[t for t in trigger.times[:: int(sign)] if sign * t >= sign * grid.t0] for trigger in triggers]
        self.passed = np.zeros(len(triggers))

    def time(self, number: int, ahead: int = 0) -> float | None:
        """A trigger's next time, or one that many further on."""
        count, every, times = int(self.passed[number]) + ahead, self._triggers[number].every, self._times[number]
        if every:
            return self._grid.t0 + (count + 1) * math.copysign(every, self._grid.h)
        return times[count] if count < len(times) else None

    def place(self, number: int, ahead: int = 0) -> Place:
        """A time on the grid belongs to the step that ends there, if there is one."""
        t, grid = self.time(number, ahead), self._grid
        if t is None or (t - grid.t0) / grid.h > 1e14:
            return _NEVER
        k, remainder = grid.reach(t)
        return (k - 1, abs(grid.h)) if k and not remainder else (k, abs(remainder))

    def next_time(self) -> float | None:
        return earliest(self._grid, *map(self.time, range(len(self._triggers))))

    def next_step(self) -> float:
        """The index of the first step in which something is due."""
        return min(map(self.place, range(len(self._triggers))), default=_NEVER)[0]
