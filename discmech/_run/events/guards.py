"""The guards of a run's events: a compiled test for crossings, and their scales near zero."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from ..._checks import EPSILON, Array, Indices
from ..._compile.backend.executable import Executable
from ..._compile.ir.failures import Failure
from ..._compile.ir.memory import View, slots_of
from ..._compile.ir.program import Clear, Copy, Program, Stop
from ..._compile.passes.tuning import TieredExecutable
from ..._compile.tracing.graph import is_finite, round_off
from ..._compile.tracing.symbol import SX
from ..._dynamics.state import fibre_rate
from ..._methods.scheme import Scheme
from ..._model.bound import BoundTerm
from ..._model.model import Derivation, TracedTerm, jacobian, rate, velocity_jacobian
from ..._problem.triggers import Moment, Trigger

#: A guard that is past zero by this share of a step's change, where it was located, has jumped there.
_JUMP = 1e-4
#: The most by which other coordinates' size may multiply a guard's rounding error.
_SPREAD = 1e5
#: The size of the side of a guard that was put on zero at rest, and that crosses by leaving it the other way.
POISED = 2

Mask = NDArray[np.bool_]


class Guards:
    """The guards of some triggers, numbered in order. Each array has an entry for each guard."""

    def __init__(self, triggers: Sequence[Trigger]) -> None:
        self._triggers, self.terms = triggers, [trigger.guards for trigger in triggers if trigger.guards]
        counts = [len(x.guards.on) * x.guards.width if x.guards else 0 for x in triggers]
        #: The number of its trigger, and its own among that trigger's guards.
        self.owners = np.repeat(np.arange(len(triggers)), counts)
        self.places = np.arange(sum(counts)) - np.cumsum([0, *counts])[self.owners]
        self.directions: Array = np.repeat([float(x.direction) for x in triggers], counts)
        self.acts: Mask = np.repeat([bool(x.handler) for x in triggers], counts)
        self.stops: Mask = np.repeat([x.stops for x in triggers], counts)
        self.barriers: Mask = np.repeat([bool(x.barrier) for x in triggers], counts)
        self.on_velocity: Mask = np.repeat([bool(x.guards and x.guards.reads_velocity) for x in triggers], counts)

    def trigger(self, guard: int) -> Trigger:
        return self._triggers[int(self.owners[guard])]

    def between(self, guard: int) -> str:
        """What a barrier keeps apart."""
        term = self.trigger(guard).guards
        assert term
        return term.name(int(self.places[guard]) // term.width)

    def function(self, guard: int) -> str:
        if self.barriers[guard]:
            return f"the distance between {self.between(guard)}"
        return f"the function of the event {self.trigger(guard).name!r}"


class Detector:
    """Programs on a scheme's workspace. Each of the attributes `values` to `excused` has a slot for each guard.

    `look` finds the `values`. A guard has crossed once its value is `slack` or more past zero, coming from its
    `side`, unless its `direction` is that of the side. `check` ends a step: it stops at a crossing, and otherwise
    moves the sides on. `step` is the scheme's step and then `check`, and `undo` takes it back.

    `check` also stops where a guard that is not `excused` may have crossed and come back: where it is closer to
    zero than its change in this step is to its change in the last, or to what its slope at either end would give.
    A distance that is convex over the two steps cannot pass that test and touch zero, so barriers, which may be
    thousands, are spared the slopes. What is kept of the last step is not carried: `expect` sets it.
    """

    def __init__(self, scheme: Scheme, triggers: Sequence[Trigger]) -> None:
        memory, assign, dynamics = scheme.memory, scheme.memory.assign, scheme.dynamics
        terms = [(scheme.layout.bind(x.guards), bool(x.barrier)) for x in triggers if x.guards]
        observed = scheme.locate is None or any(x.guards and _reads_more(x.guards) for x in triggers)
        crossed, fields = memory.field(), []
        look: list[Program] = [scheme.observe if observed or scheme.locate is None else scheme.locate]
        test: list[Program] = [Clear(crossed)]
        accept: list[Program] = []
        earlier: dict[View, View] = {}

        def since(field: View, rows: Indices) -> SX:
            if field not in earlier:
                earlier[field] = memory.like(field)
            return field[rows].x - earlier[field][rows].x

        def tangent(term: BoundTerm) -> SX:
            """A step's change at the present slope. The chord stands in for a rate that would take a solve."""
            dq = scheme.h.x * dynamics.v[term.on].x if observed else since(dynamics.q, term.on)
            dv = (
                since(dynamics.argument(term), term.on)
                if ca.depends_on(term.value, term.v)
                else ca.SX.zeros(term.v.shape)
            )
            z, dz = (ca.SX(0, 1),) * 2 if term.z is None else (term.z.x, since(scheme.layout.z, term.z.rows))
            along = ca.SX.sym("along", 2 * term.q.numel() + 1 + z.numel())
            change = dynamics.at(term, ca.jtimes(term.value, ca.vertcat(term.q, term.v, term.t, z), along))
            return ca.substitute(change, along, ca.vertcat(dq, dv, scheme.h.x, dz))

        for term, barrier in terms:
            fields.append([memory.field(len(term.on), term.value.numel()) for _ in range(9)])
            value, side, slack, direction, excused, last_change, last_slope, last, slope = fields[-1]
            look.append(assign({value: dynamics.at(term, term.value)}))
            change, room = value.x - last.x, ca.fmin(ca.fabs(value.x), ca.fabs(last.x)) + slack.x
            rivals = [last_change] if barrier else [last_change, last_slope, slope]
            doubt = (1 - excused.x) * sum(ca.fabs(rival.x - change) > room for rival in rivals)
            crossing = has_crossed(value.x, side.x, slack.x, direction.x) + 1 - is_finite(value.x)
            test += [
                [] if barrier else assign({slope: tangent(term)}),
                assign(add={crossed: ca.sum1(crossing + doubt)}),
            ]
            clear = ca.fabs(value.x) >= slack.x
            moved = {side: ca.if_else(clear, ca.sign(value.x), side.x), slack: (1 - clear) * slack.x}
            moved |= {last: value.x, last_change: change} | ({} if barrier else {last_slope: slope.x})
            accept.append(assign(moved))
        accept += [Copy(copy, field) for field, copy in earlier.items()]
        self.values, self.sides, self.slacks, self.directions, self.excused, *self._expected = (
            slots_of(row[k] for row in fields) for k in range(7)
        )
        #: The fields of sides and slacks, which a run must carry.
        self.memories = [(side, slack) for _, side, slack, *_ in fields]
        monitored = scheme.native.layout.monitored
        #: The slots that are not carried, but that an undone step must leave as they were.
        self.tallies = slots_of([scheme.iterations, *monitored])

        kept = {field: memory.like(field) for field in (*scheme.carried.values(), scheme.iterations, *monitored)}
        tick = assign({scheme.t: scheme.t.x + scheme.h.x})
        check: Program = [tick, look, test, Stop(crossed, lambda w: Failure("an event may occur")), accept]
        self.program: Program = [[Copy(copy, field) for field, copy in kept.items()], scheme.step, check]
        self.step = TieredExecutable(self.program)
        self.undo = Executable([Copy(field, copy) for field, copy in kept.items()])
        self.look, self.check, self.accept, self.observe = map(Executable, (look, check, accept, scheme.observe))

    def expect(self, w: Array, changes: Array | float = np.inf) -> None:
        """Say how much the guards would change in a step at their present rates. Unless told, `check` doubts them."""
        for slots in self._expected:
            w[slots] = changes


def detector(scheme: Scheme, triggers: Sequence[Trigger]) -> Detector:
    """Guards with the same arithmetic and data share their programs, so a loop that makes new events stays cheap."""
    guards = ((bool(x.barrier), _identity(x.guards)) for x in triggers if x.guards)
    return scheme.cache.memo(
        (Detector, len(scheme.native.layout.monitored), *guards), lambda: Detector(scheme, triggers)
    )


def _identity(term: TracedTerm) -> tuple[object, ...]:
    data = (np.asarray(x, dtype=float).tobytes() for x in (term.on, term.own, term.taps))
    return term.memo(_identity, lambda: (term.function.serialize(), *data))


def has_crossed(value: Any, side: Any, slack: Any, direction: Any) -> Any:
    """On symbols or on numbers."""
    return (side != 0) * (side * direction <= 0) * (side * value <= -slack)


def _reads_more(term: TracedTerm) -> bool:
    """Than the position and the time."""
    return term.reads_velocity or term.auxiliary is not None


def _rates_of_z(moment: Moment) -> Array:
    rates, shared = moment.system.model.rates.values(), moment.system.shared
    return np.concatenate([term.evaluate(moment.q, moment.v, moment.t, shared).ravel() for term in rates])


def _with_scale(g: SX, q: SX, v: SX, t: SX) -> SX:
    # A step's rounding errors in one coordinate are of the size of the largest.
    of_q, of_v = (ca.sum2(ca.fabs(ca.jacobian(g, x))) * ca.norm_inf(x) for x in (q, v))
    return ca.horzcat(g, rate(g, q, v, t), round_off(g), of_q, of_v)


def _by_time(g: SX, q: SX, v: SX, t: SX) -> SX:
    return ca.jacobian(g, t)


@dataclass(frozen=True)
class Gauge:
    """For each guard at one moment: its value, its change in a step at that rate, and its rounding error."""

    values: Array
    changes: Array
    noise: Array

    @classmethod
    def at(cls, terms: Sequence[TracedTerm], moment: Moment, h: float, *, accelerating: bool = True) -> Gauge:
        """Unless `accelerating`, the changes leave out the velocity's share, which takes a solve."""
        rows = [np.zeros((0, 5))]

        def found(term: TracedTerm, derivation: Derivation) -> Array:
            second = moment.fibre if term.of_momentum else moment.v
            return term.evaluate(moment.q, second, moment.t, moment.system.shared, derivation)

        def along(term: TracedTerm, derivation: Derivation, rates: Array) -> Array:
            slopes = found(term, derivation).reshape(len(term.on), term.width, -1)
            local = rates.reshape(moment.q.shape)[term.on].reshape(len(term.on), -1)
            return np.ravel(np.einsum("igk,ik->ig", slopes, local))

        for term in terms:
            rows.append(found(term, _with_scale).reshape(-1, 5))
            if term.of_momentum:  # its second argument is not the rate of q
                rows[-1][:, 1] = found(term, _by_time).ravel() + along(term, jacobian, moment.v)
            if accelerating and term.reads_velocity:
                state = moment.system.at(moment.q.ravel(), moment.fibre.ravel(), moment.t)
                rows[-1][:, 1] += along(
                    term, velocity_jacobian, fibre_rate(state) if term.of_momentum else state.acceleration
                )
            if term.auxiliary is not None:
                slopes = term.by_auxiliary.evaluate(moment.q, moment.v, moment.t, moment.system.shared)
                slopes = slopes.reshape(len(term.on), term.width, -1)
                rows[-1][:, 1] += np.einsum("igk,ik->ig", slopes, _rates_of_z(moment)[term.auxiliary]).ravel()
        table = np.vstack(rows)
        values, (rates, own, of_q, of_v) = table[:, 0], np.where(np.isfinite(table), table, 0.0).T[1:]
        drift = np.abs(rates) * (abs(h) + abs(moment.t))
        if not moment.system.model.all_constraints:
            # With nothing to tie them, a coordinate that is vastly larger must not blur the others.
            of_q = np.where(own + drift > 0, np.minimum(of_q, _SPREAD * (own + drift)), of_q)
        return cls(values, rates * h, EPSILON * (own + (of_q + of_v) + drift))

    def error(self, located: Sequence[int]) -> Array:
        """The noise, or for the guards located here what the method's solver left of them, unless they jumped."""
        left = np.abs(self.values)
        counts = np.isin(np.arange(len(left)), located) & (left <= _JUMP * np.abs(self.changes))
        return np.maximum(self.noise, np.where(counts, left, 0.0))
