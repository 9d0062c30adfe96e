"""The order in which a flow executes its programs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .._checks import Array
from .._errors import ModelError
from .._results.grid import Grid
from .linked import Segment
from .programs import CONTROL, FIRST, GUARD, JUMPS, OBSERVE, RESIZE, START, STEP, TICK, FlowPrograms, Jump


class Occurrence(NamedTuple):
    """The handler with that `number` among the flow's acts at the time t."""

    t: float
    number: int


class Span:
    """The times of a flow: `whole` steps and then a `remainder`. Efforts change after each `period` of steps."""

    def __init__(self, grid: Grid, t_end: float, every: int, period: int | None) -> None:
        self.grid, self.t_end, self.every, self.period = grid, t_end, every, period
        self.whole, self.remainder = grid.reach(t_end)
        self.steps = self.whole + (self.remainder != 0)
        self.rows = 1 + -(-self.steps // every)
        self.periods = -(-self.steps // period) if period else 0

    @property
    def saved_steps(self) -> Array:
        return (np.arange(self.rows) * float(self.every)).clip(max=self.steps)

    @property
    def times(self) -> Array:
        return np.append(self.grid.t0 + self.saved_steps[:-1] * self.grid.h, self.t_end)


class Timetable:
    """The inputs are the state, the parameters and then each period's efforts. The outputs are the saved states."""

    def __init__(self, programs: FlowPrograms, span: Span, occurrences: Sequence[Occurrence] = ()) -> None:
        self._programs, self._span, self._size = programs, span, programs.coordinates.size
        self.outputs = span.rows * self._size
        within: dict[int, list[Occurrence]] = defaultdict(list)
        for occurrence in occurrences if span.steps else ():
            k, remainder = span.grid.reach(occurrence.t)
            within[min(k - (k > 0 and not remainder), span.steps - 1)].append(occurrence)
        #: The steps that are taken in parts, and whether the time at which the last of them ended has a derivative.
        self._parted: dict[int, list[Segment]] = {}
        self._adrift = False
        waiting = sorted({*within, *[span.whole] * (span.remainder != 0)}, reverse=True)
        while waiting:
            k = waiting.pop()
            self._parted[k] = self._in_parts(k, within[k])
            if self._adrift and k + 1 not in waiting:
                waiting.append(k + 1)
        self.counts = np.zeros(len(programs.all), dtype=np.int64)
        self.counts[[FIRST, START, STEP, OBSERVE, CONTROL]] = 1, 1, span.steps, span.rows - 1, span.periods
        self.counts[CONTROL] += programs.samples
        for segment in (x for parts in self._parted.values() for x in parts):
            np.add.at(self.counts, segment.turns[:, 0], 1)
        self._only: Segment | None = None

    def segments(self, steps: int) -> Sequence[Callable[[], Segment]]:
        total = self._span.steps
        steps, first = max(steps, math.isqrt(total), 1), 0
        if total <= steps and not self._parted:  # a short flow is called often
            only = self._only = self._only or self._whole_steps(0, total, start=True)
            return [lambda: only]
        makers: list[Callable[[], Segment]] = [partial(self._whole_steps, 0, 0, start=True)]
        for end in [*self._parted, total]:
            makers += [partial(self._whole_steps, k, min(k + steps, end)) for k in range(first, end, steps)]
            makers += [partial(Segment, *segment) for segment in self._parted.get(end, ())]
            first = end + 1
        return makers

    def _whole_steps(self, first: int, end: int, *, start: bool = False, stepping: bool = True) -> Segment:
        """From the index `first` to `end`, with what is due after each step, and the `start` if that is wanted."""
        span, programs = self._span, self._programs
        k = np.arange(first + 1 - start, end + 1)
        turns = np.zeros((len(k), 3, 3), dtype=np.int64)
        turns[..., 0] = STEP, CONTROL, OBSERVE
        turns[:, 1, 1] = programs.first_effort + k // (span.period or 1) * programs.efforts
        turns[:, 2, 2] = -(-k // span.every) * self._size
        numbers = np.full((len(k), 3, 2), span.grid.h)
        numbers[..., 0] = span.grid.t0 + (k[:, None] - [1, 0, 0]) * span.grid.h
        if span.remainder and end == span.steps:
            numbers[-1, 1:, 0] = span.t_end
        due = np.full((len(k), 3), stepping)
        last = span.whole if programs.samples else span.steps - 1
        due[:, 1] = (k % span.period == 0) & (k <= last) if span.period else False
        due[:, 2] = (k > 0) & ((k % span.every == 0) | (k == span.steps))
        if not start:
            return Segment(turns[due], numbers[due])
        due[0, 0], opening = False, _segment([(program, span.grid.t0, span.grid.h) for program in (FIRST, START)])
        return Segment(np.vstack([opening.turns, turns[due]]), np.vstack([opening.numbers, numbers[due]]))

    def _in_parts(self, k: int, occurrences: Sequence[Occurrence]) -> list[Segment]:
        """The step from the index k, as `integrate` takes it: to each handler in turn, and then to its end."""
        span, programs, grid = self._span, self._programs, self._span.grid
        t, end, segments = grid.time(k), grid.time(k + 1) if k < span.whole else span.t_end, []
        for index, (when, number) in enumerate(occurrences):
            jump = programs.jumps[number]
            if abs(when - t) > grid.round_off(when):
                segments.append(self._part(t, when, jump))
                self._adrift, t = jump.guard is not None, when
            elif jump.guard is not None or self._adrift:
                others = (
                    f"the event {programs.jumps[occurrences[index - 1].number].name!r}" if index else "a step's start"
                )
                raise ModelError(
                    f"At t = {when:.9g}, the event {jump.name!r} coincides with {others}. Any change to the run "
                    "would put one of them first, so it has no derivative."
                )
            segments.append(_segment([(JUMPS + number, t, grid.h)]))
        after = self._whole_steps(k, k + 1, stepping=False)
        if abs(end - t) > grid.round_off(end):
            segments += [self._part(t, end, None), _segment([(RESIZE, end, grid.h)])]
            self._adrift = False
        elif self._adrift and len(after.turns):
            raise ModelError(
                f"The event {jump.name!r} occurs just at t = {end:.9g}, where the state is saved or sampled. "
                "The state jumps there, so it has no derivative. Change h or save_every a little."
            )
        return [*segments, after] if len(after.turns) else segments

    def _part(self, t: float, end: float, jump: Jump | None) -> Segment:
        """From the time t to the `end`, where the function of the `jump` is zero, or else at a set time."""
        programs, h = self._programs, self._span.grid.h
        turns = []
        for length in programs.scheme.last_steps(
            h if abs(end - t - h) <= self._span.grid.round_off(end) else end - t, h
        ):
            turns += [(program, t, length) for program in (RESIZE, STEP, TICK)]
            t += length
        if jump and jump.guard is not None:
            segment = _segment([*turns, (GUARD, end, h)], (programs.stretch.start, jump.guard))
            return segment._replace(crossing=jump.name)
        return _segment(turns, (programs.stretch.start, programs.scheme.t.start) if self._adrift else None)


def _segment(turns: Sequence[tuple[int, float, float]], condition: tuple[int, int] | None = None) -> Segment:
    """Of programs whose inputs and outputs, if any, come first. Each has its time and a step's length."""
    programs, *numbers = zip(*turns, strict=True)
    return Segment(np.array([(k, 0, 0) for k in programs], dtype=np.int64), np.column_stack(numbers), condition)
