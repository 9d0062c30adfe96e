"""Find when guards cross zero within a step, by taking shorter steps of the method from the same state."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._checks import Array
from .guards import has_crossed

#: A hop that lasts less than this share of a step is lower than the rounding error of that step's fall.
_SHORTEST = sys.float_info.epsilon**0.5


class Unresolved(Exception):
    """The guard with this number was left on zero by a handler, and passes through without first getting clear."""


@dataclass(frozen=True)
class Leg:
    """A stretch of one step over which the motion is smooth. Times are offsets from the step's start.

    `values(offset)` gives the guards, and `noise(offset)` their rounding errors. The arrays are as in `Watch`,
    at `start`. `acts` marks the guards that have handlers. Offsets closer than `resolution` are one time.
    """

    start: float
    resolution: float
    values: Callable[[float], Array]
    noise: Callable[[float], Array]
    sides: Array
    slacks: Array
    directions: Array
    acts: NDArray[np.bool_]

    def crossings(self, end: float) -> tuple[dict[int, float], float]:
        """The offset of each guard that crosses, and the leg's end, which the first handler brings forward."""
        found: dict[int, float] = {}
        while True:
            # Past a handler the motion is not the true one, so there it may hide crossings. Hence look again.
            crossed = np.flatnonzero(has_crossed(self.values(end), self.sides, self.slacks, self.directions))
            for guard in (int(k) for k in crossed if k not in found):
                if (clear := self._clear_of_zero(guard, end)) is not None:
                    found[guard] = self._root(guard, clear, end)
                elif self.acts[guard]:
                    raise Unresolved(guard)
            first = min((offset for guard, offset in found.items() if self.acts[guard]), default=end)
            if first >= end:
                return {guard: offset for guard, offset in found.items() if offset <= end}, end
            end = first

    def _clear_of_zero(self, guard: int, end: float) -> float | None:
        """An offset at which the guard is on its side. One that starts on zero must be seen to have left."""
        if not self.slacks[guard]:
            return self.start
        length = (end - self.start) / 2
        while length > max(self.resolution, _SHORTEST * end):
            if self.sides[guard] * self.values(self.start + length)[guard] > self.slacks[guard]:
                return self.start + length
            length /= 2
        return None

    def _root(self, guard: int, low: float, end: float) -> float:
        """The earliest offset tried at which the guard has crossed, so that it does not cross again after it.

        Rounding errors grow with the speed, so what is within those at the end may be clear of zero earlier on.
        """
        root = self._within(self.noise(end)[guard], guard, low, end)
        while (height := self.sides[guard] * self.values(root)[guard]) > 0 and height > self.noise(root)[guard]:
            root = self._within(self.noise(root)[guard], guard, low, end)
        return root

    def _within(self, noise: float, guard: int, low: float, end: float) -> float:
        """The earliest offset tried at which the guard is past zero, or no more than that short of it."""
        from scipy.optimize import brentq

        past = [end]

        def height(offset: float) -> float:
            value = float(self.sides[guard] * self.values(offset)[guard])
            if value <= noise:
                past.append(offset)
            return value if abs(value) > noise else 0.0

        if height(low) > 0:
            brentq(height, low, end, xtol=sys.float_info.epsilon * end, rtol=4 * sys.float_info.epsilon, disp=False)
        return end if end - min(past) <= self.resolution else min(past)
