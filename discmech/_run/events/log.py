"""The log of a run's events."""

from __future__ import annotations

import math
from dataclasses import fields

import numpy as np

from ..._checks import Array
from ..._compile.ir.failures import Failure
from ..._problem.triggers import Moment
from ..._results.records import EVENTS, Key, Occurrences
from ..room import fits

#: The free memory is looked up each time that the log has grown by about this many bytes.
_STRIDE = 2**24


def entry_size(coordinates: int) -> int:
    """About how many bytes an occurrence takes: in the log, in a run's arrays, and in `run.events`."""
    return 500 + 80 * coordinates


class Log:
    """Only the first `count[0]` entries stand, so that setting that back undoes the rest."""

    def __init__(self, shape: tuple[int, ...], *, momenta: bool) -> None:
        self._shape, self.count = shape, np.zeros(1)
        self._vectors = 6 if momenta else 4
        self._entries: list[tuple[int, float, Array, Array, Array, Array, Array, Array]] = []

    def add(self, number: int, before: Moment, after: Moment) -> None:
        count, size = int(self.count[0]), entry_size(math.prod(self._shape))
        # There must still be room to hand over what has been logged.
        if count % (1 + _STRIDE // size) == 0 and not fits(count * size):
            raise Failure(
                f"the log of {count:,} occurrences is about to fill the free memory",
                advice="Record fewer events, or resume this run, which begins a new log.",
            )
        self._entries[count:] = [(number, before.t, before.q, before.v, after.q, after.v, before.fibre, after.fibre)]
        self.count += 1

    def arrays(self) -> dict[Key, Array]:
        entries = self._entries[: int(self.count[0])]
        names, shapes = (
            ["number", *(field.name for field in fields(Occurrences))],
            [(), (), *[self._shape] * self._vectors],
        )
        return {
            (EVENTS, name): np.array([entry[k] for entry in entries], dtype=float).reshape(-1, *shape)
            for k, (name, shape) in enumerate(zip(names, shapes, strict=False))
        }
