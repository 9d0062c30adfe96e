"""One step in which events occur: locate them, act on them, and finish the step."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import count, groupby
from typing import NamedTuple

import numpy as np

from ..._checks import Array
from ..._compile.ir.failures import Failure, NotFinite
from ..._errors import ModelError
from ..._problem.triggers import Moment, Trigger
from ..motion import Motion, Snapshot
from .crossings import Leg, Unresolved
from .guards import Detector, Gauge, Guards, has_crossed
from .log import Log
from .schedule import Schedule
from .sides import SLACK, Sides
from .survey import slope, survey

#: The most times that handlers may act in one step.
_CHATTER = 1000


class Halt(Exception):
    """The event of that `name` ends the run at the time `t`."""

    def __init__(self, name: str, t: float) -> None:
        self.name, self.t = name, t


class Chatter(Failure):
    """Events that follow each other without end."""


class Outset(NamedTuple):
    """Where a leg of a step begins: at the step's start, or after a handler. `h` is the size of the whole step."""

    t: float
    h: float
    carried: Mapping[str, Array]


class EventStep:
    """An offset is a positive length of time from the start of the step, whichever way the run goes."""

    def __init__(self, motion: Motion, detector: Detector, triggers: Sequence[Trigger], log: Log) -> None:
        self._motion, self._detector, self._triggers, self._log = motion, detector, triggers, log
        self._guards = guards = Guards(triggers)
        self._sides = Sides(guards, detector, motion.w, motion.grid)
        motion.w[detector.directions] = guards.directions
        # Where the method's own steps make the contacts, velocities jump once in each, and have no course within it.
        motion.w[detector.excused] = guards.on_velocity & (motion.system.model.rigid and not guards.barriers.any())
        #: The guards that cross in the present leg, and those whose crossings end it.
        self._crossed: list[int] = []
        self._ending: list[int] = []
        #: The guards' rates at the end of the present leg.
        self._rates = np.zeros(len(guards.owners))
        #: The time from which each guard that was given up has been tested only at the ends of steps.
        self._lost: dict[int, float] = {}
        self.legs: list[Outset] = []
        self.schedule = Schedule(triggers, motion.grid)
        self.carried = {"passed": self.schedule.passed}
        for k, (side, slack) in enumerate(detector.memories):
            self.carried |= {f"side_{k}": side.of(motion.w), f"slack_{k}": slack.of(motion.w)}

    def set_out(self) -> None:
        if self._guards.barriers.any() and self._motion.grid.h < 0:
            raise ModelError("Rigid contact cannot run backwards in time. Reverse the velocities instead.")
        if self._guards.terms:
            self._sides.at_start(self._moment())

    def overlaps(self) -> bool:
        w, detector = self._motion.w, self._detector
        detector.look(w)
        return bool((self._guards.barriers & (w[detector.values] < -w[detector.slacks])).any())

    def warnings(self) -> list[str]:
        return [
            f"At t = {t:.9g}, {self._guards.function(guard)} varied too fast to be followed within a step. From then "
            "on only its signs at the ends of steps were tested, so crossings may be missing. Reduce h."
            for guard, t in self._lost.items()
        ]

    def run(self, length: float, seen: int) -> tuple[float, int, Halt | None]:
        """Go `length` into the step, and neither log nor stop at the first `seen` occurrences.

        Returns the offset reached, the number of occurrences on the way, and what ended the run if anything did.
        """
        start, met, self.legs = 0.0, 0, []
        for _ in range(_CHATTER):
            self._set_off(start)
            due, end = self._due(start, length)
            halt, changed = None, False
            for offset, together in groupby(due, key=lambda occurrence: occurrence[0]):
                self._go(offset)
                moment = first = self._moment()
                for _, number, guards in together:
                    trigger, before, met = self._triggers[number], moment, met + 1
                    self.schedule.passed[number] += trigger.guards is None
                    if trigger.handler:
                        moment, changed, name = trigger.handler(before, np.array(guards, dtype=int)), True, trigger.name
                    if met > seen:
                        self._log.add(number, before, moment)
                        halt = halt or (Halt(trigger.name, moment.t) if trigger.stops else None)
                if changed:
                    self._restart(first, moment)
                    length = min(length, abs(self._motion.grid.h))  # a variable step may now end sooner
                if halt and offset < length:
                    return offset, met, halt
            if not changed:
                self._go(length)
                self._detector.look(self._motion.w)
                self._detector.accept(self._motion.w)
                self._detector.expect(self._motion.w, self._rates * abs(self._motion.grid.h))
                if start and length == abs(self._motion.grid.h):
                    self._motion.rejoin()
            if not changed or end == length:
                return length, met, halt
            start = end
        if trigger.barrier:
            raise Chatter(f"there were {_CHATTER} impacts in one step, up to t = {moment.t:.12g}. {trigger.barrier}")
        raise Chatter(
            f"the event {name!r} chatters: handlers acted {_CHATTER} times in one step, up to t = {moment.t:.12g}. "
            "Make its handler take the state clear of the crossing, or reduce h"
        )

    def _set_off(self, start: float) -> None:
        """Begin a leg from the present state."""
        motion = self._motion
        self._start, self._present = start, start
        self._base = Snapshot(motion.k, {name: motion.carried[name].copy() for name in motion.scheme.carried})
        self._tallies = motion.w[self._detector.tallies]
        self.legs.append(Outset(self._outset, motion.grid.h, self._base.carried))

    def _go(self, offset: float) -> None:
        """Take one step from the start of the leg to that offset. Statistics and monitors see only the last one."""
        motion, (t, h) = self._motion, (self._motion.scheme.t, self._motion.grid.h)
        if offset != self._present:
            self._present = math.nan
            motion.restore(self._base)
            motion.w[self._detector.tallies] = self._tallies
            t.of(motion.w)[:] += math.copysign(self._start, h)
            if offset > self._start:
                motion.go(math.copysign(offset - self._start, h))
            self._present = offset
        on_grid = offset == abs(h)
        t.of(motion.w)[:] = motion.grid.time(motion.k + on_grid) + (0 if on_grid else math.copysign(offset, h))

    def _values(self, offset: float) -> Array:
        self._go(offset)
        self._detector.look(self._motion.w)
        values: Array = self._motion.w[self._detector.values]
        return values

    def _moment(self) -> Moment:
        motion, dynamics = self._motion, self._motion.scheme.dynamics
        self._detector.observe(motion.w)
        q, v, p = (x.of(motion.w).reshape(len(x), -1).copy() for x in (dynamics.q, dynamics.v, dynamics.fibre))
        return Moment(
            motion.present(),
            float(motion.scheme.t.of(motion.w)[0]),
            q,
            v,
            p=p if motion.system.model.hamiltonian else None,
        )

    def _gauge(self, moment: Moment, *, accelerating: bool = True) -> Gauge:
        return Gauge.at(self._guards.terms, moment, self._motion.grid.h, accelerating=accelerating)

    def _due(self, start: float, length: float) -> tuple[list[tuple[float, int, list[int]]], float]:
        """The leg's occurrences in order, as (offset, trigger, its guards), and where the leg ends."""
        grid, triggers, guards = self._motion.grid, self._triggers, self._guards
        resolution = 8 * sys.float_info.epsilon * (abs(grid.time(self._motion.k)) + abs(grid.h))
        # Set times are counted from t0, and so have its rounding error too.
        tolerance = max(resolution, 8 * sys.float_info.epsilon * abs(grid.t0))
        timed = self._timed(length, tolerance)
        end = min((offset for offset, number in timed if triggers[number].handler), default=length)
        leg = self._leg(start, end, resolution)
        try:
            found, end = leg.crossings()
        except Unresolved as error:
            raise self._chatter(error.args[0]) from None
        timed = [(end if abs(offset - end) <= tolerance else offset, number) for offset, number in timed]
        timed = [(offset, number) for offset, number in timed if offset <= end]
        occurring = [*timed, *((offset, guards.owners[guard]) for guard, offset in found)]
        # What is about to occur where a handler acts or the run stops does so too, or rounding would decide.
        if guards.terms and any(triggers[number].handler for _, number in occurring):
            joining = self._about_to_cross(leg, end, end)
            found = [(k, offset) for k, offset in found if k not in joining] + [(k, end) for k in joining]
        if (stop := min((offset for offset, number in occurring if triggers[number].stops), default=end)) < end:
            timed = [(stop if 0 < offset - stop <= tolerance else offset, number) for offset, number in timed]
            if any(offset > stop for _, offset in found):
                joining = [k for k in self._about_to_cross(leg, stop, end) if not guards.acts[k]]
                found = [(k, min(stop, offset) if k in joining else offset) for k, offset in found]
        self._crossed = [guard for guard, _ in found]
        self._ending = [guard for guard, offset in found if offset == end]
        due: dict[tuple[float, int], list[int]] = {occurrence: [] for occurrence in timed}
        for guard, offset in sorted(found):
            due.setdefault((offset, int(guards.owners[guard])), []).append(int(guards.places[guard]))
        return [(offset, number, places) for (offset, number), places in sorted(due.items())], end

    def _leg(self, start: float, end: float, resolution: float) -> Leg:
        w, detector, guards, values = self._motion.w, self._detector, self._guards, cache(self._values)

        def finite_values(offset: float) -> Array:
            if not (finite := np.isfinite(values(offset))).all():
                raise NotFinite(guards.function(int(finite.argmin())))
            return values(offset)

        @cache
        def noise(offset: float) -> Array:
            self._go(offset)
            return self._gauge(self._moment(), accelerating=False).noise

        sides, slacks, watched = (
            w[detector.sides],
            w[detector.slacks],
            (w[detector.excused] == 0) & (end - start > resolution),
        )

        def acted(offset: float, floor: Array) -> bool:
            return bool(has_crossed(values(offset), sides, slacks + floor, guards.directions)[guards.acts].any())

        with np.errstate(invalid="ignore"):  # a function may be undefined where the run starts
            surveyed = survey(values, noise, (start, end), watched, slacks, acted)
            # What was in doubt is looked at in the next step too, whose ends may be as misleading.
            self._rates = np.where(surveyed.doubted, np.inf, slope(values, end, start) if watched.any() else np.inf)
        self._lost |= dict.fromkeys(np.flatnonzero(surveyed.lost).tolist(), self._outset)
        w[detector.excused[surveyed.lost]] = 1
        return Leg(guards, start, resolution, finite_values, noise, surveyed, sides, slacks)

    @property
    def _outset(self) -> float:
        """The time at which the present leg starts."""
        return self._motion.grid.time(self._motion.k) + math.copysign(self._start, self._motion.grid.h)

    def _chatter(self, guard: int) -> Chatter:
        trigger, t = self._guards.trigger(guard), self._outset
        if trigger.barrier:
            return Chatter(f"at t = {t:.12g}, {self._guards.between(guard)} stay in contact. {trigger.barrier}")
        return Chatter(
            f"the event {trigger.name!r} chatters: at t = {t:.12g} its crossings can no longer be told apart, as when "
            "a bouncing body comes to rest. Stop the run before that, or let a contact force carry the body"
        )

    def _about_to_cross(self, leg: Leg, offset: float, end: float) -> list[int]:
        """The guards that are on zero at that offset, in the act of their only crossing up to the `end`."""
        self._go(offset)
        there = self._gauge(self._moment())
        near = (np.abs(there.values) <= SLACK * there.noise) & (leg.sides * there.changes < -SLACK * there.noise)
        near &= (leg.sides * self._guards.directions <= 0) & (leg.slacks == 0)
        return [guard for guard in np.flatnonzero(near).tolist() if len(leg.visits(guard, end)) <= 2]

    def _timed(self, length: float, resolution: float) -> list[tuple[float, int]]:
        """The offset and the trigger of each set time that is still to come within that length."""
        timed = []
        for number, trigger in enumerate(self._triggers):
            for ahead in range(1) if trigger.handler else count():  # a handler ends the leg
                step, offset = self.schedule.place(number, ahead)
                if (step, offset) > (self._motion.k, length + resolution):
                    break
                timed.append((min(offset, length) if step == self._motion.k else 0.0, number))
        return timed

    def _restart(self, before: Moment, after: Moment) -> None:
        if after.work is not None:
            for term, field in self._motion.scheme.reported_work.items():
                assert term.traced
                field.of(self._motion.w)[:] += after.work[term.traced.accounts]
        self._motion.restart(after)
        if self._guards.terms:
            self._sides.after_handlers(before, after, self._crossed, self._ending)
