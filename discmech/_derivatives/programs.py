"""A run as a few programs on one scheme's workspace, from a flow's state to its states, and their derivatives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import casadi as ca
import numpy as np

from .._checks import Array, Indices
from .._compile.ir.memory import View, slots_of
from .._compile.ir.program import Copy, Program
from .._compile.passes.differentiation.dataflow import NO_SLOTS, Dataflow, copy
from .._compile.passes.differentiation.linearisation import Linearisation
from .._methods.scheme import DISCRETE_STATES, Scheme
from .._model.model import Model, TracedTerm
from .._problem.events import Event
from .coordinates import Coordinates, MechanismCoordinates
from .jumps import handling
from .linked import Linked
from .masses import weighing

#: The numbers of the programs. Those of the events' handlers come last.
FIRST, START, STEP, OBSERVE, CONTROL, RESIZE, TICK, GUARD, JUMPS = range(9)


class Jump(NamedTuple):
    """An event with a handler, and the slot of its function's value unless it has set times."""

    name: str
    guard: int | None


class FlowPrograms:
    """`FIRST` and `START` take a state and the parameters. `FIRST` gives the first saved state, and `OBSERVE` the rest.

    `CONTROL` executes the `sample` of a controller, or else takes the `efforts` of a period if they are `held`. A part
    of a step is `RESIZE`, `STEP` and `TICK`, and then `GUARD` finds the functions of the `events`. Those come by name,
    each with its traced function if it has one. The `model` is the scheme's, without the efforts.
    """

    def __init__(
        self,
        model: Model,
        scheme: Scheme,
        events: Mapping[str, tuple[Event, TracedTerm | None]],
        sample: Program,
        *,
        held: bool,
    ) -> None:
        self.scheme, memory, layout = scheme, scheme.memory, scheme.layout
        self.coordinates = coordinates = scheme.cache.memo(Coordinates, lambda: _coordinates(scheme))
        self._length, self.stretch = memory.field(), memory.field()
        self._parameters = layout.shared.slots[0, : model.shared]
        self.first_effort, self.samples = coordinates.size + model.shared, bool(sample)
        self._efforts, control = NO_SLOTS, sample
        if held:
            slots = scheme.carried[DISCRETE_STATES].start + layout.model.readouts["control", "efforts"].ravel()
            self._efforts = memory.field(len(slots)).slots.ravel()
            control = copy(memory, slots, self._efforts)
        self.efforts = len(self._efforts)

        weigh = scheme.cache.memo(weighing, lambda: weighing(model, scheme))
        # The problem's own contacts may be anchored where they are. A start that is near that one would not be.
        taps = [term.taps for term in model.initialisers if term.taps is not None]
        unprimed = [memory.assign({layout.discrete_states[rows]: 0}) for rows in taps]
        enter: Program = [weigh, scheme.prepare, coordinates.enter]
        guards = {name: layout.bind(term) for name, (_, term) in events.items() if term}
        values = {name: memory.field() for name in guards}
        self.jumps = [Jump(name, values[name].start if name in values else None) for name in events]
        self.all: list[Program] = [
            [enter, coordinates.leave] if coordinates.projects else [],
            [enter, unprimed, self._priming(), coordinates.initialise],
            scheme.step,
            coordinates.observe,
            control,
            [memory.assign({scheme.next_h: self._length.x + self.stretch.x, self.stretch: 0}), scheme.resizing],
            memory.assign({scheme.t: scheme.t.x + scheme.h.x}),
            [scheme.observe, [memory.assign({values[x]: scheme.dynamics.at(g, g.value)}) for x, g in guards.items()]]
            * bool(guards),
        ]
        self.uncounted = coordinates.uncounted([*model.equations, *(term for _, term in events.values() if term)])
        self._conditions = slots_of([*values.values(), scheme.t] if guards else [])
        self._spoilt = self._changed_by_steps() if events else NO_SLOTS
        self._fresh = memory.field(len(self._spoilt)).slots.ravel()
        self.all += [self._jump(name, event) for name, (event, _) in events.items()]
        self._size = memory.size
        self._linked: list[Linked] = []

    def _priming(self, before: View | None = None) -> Program:
        """Sets the discrete states that suit a start: of everything, or of what has moved since `before`."""
        layout, dynamics, program = self.scheme.layout, self.scheme.dynamics, []
        for traced in layout.model.initialisers:
            assert traced.taps is not None
            term, states = layout.bind(traced), layout.discrete_states[traced.taps]
            value = dynamics.at(term, term.value)
            if before:
                new, old = dynamics.q[term.on].x, before[term.on].x
                value = ca.if_else(ca.sum1(ca.fabs(new - old) > 1e-14 + 1e-12 * ca.fabs(old)), value, states.x)
            program += layout.memory.assign({states: value})
        return program

    def _changed_by_steps(self) -> Indices:
        """The slots that a start expects to find as they are in a new workspace."""
        scheme, dataflow = self.scheme, Dataflow(self.scheme.memory.size)
        footprints = [
            dataflow.footprint(x, solved=True) for x in (scheme.initialise, *self.all[STEP:CONTROL], scheme.resizing)
        ]
        dynamics, layout = scheme.dynamics, scheme.native.layout
        kept = [dynamics.q, dynamics.fibre, dynamics.v, dynamics.t, scheme.t, layout.discrete_states, *layout.monitored]
        changed = dataflow.mask(*(x.reads for x in footprints)) & dataflow.mask(*(x.writes for x in footprints))
        return np.flatnonzero(changed & ~dataflow.mask(slots_of(kept)))

    def _jump(self, name: str, event: Event) -> Program:
        scheme, layout, coordinates = self.scheme, self.scheme.layout, self.coordinates
        before, z = layout.coordinates(), scheme.memory.like(layout.z)
        return [
            [scheme.observe, Copy(before, scheme.dynamics.q), handling(event, name, scheme, z)],
            [
                copy(scheme.memory, self._spoilt, self._fresh),
                Copy(scheme.h, self._length),
                coordinates.set_auxiliary(z),
            ],
            coordinates.projection if event.project or layout.model.degenerate else [],
            [self._priming(before), scheme.initialise],
        ]

    def workspace(self, started: Array, q: Array) -> Array:
        """The one that every call begins with, from one on which the scheme has `started` at the position q."""
        w = self.scheme.memory.workspace()[: self._size]
        w[: len(started)] = started[: self._size]
        w[self._fresh] = w[self._spoilt]
        if isinstance(self.coordinates, MechanismCoordinates):
            self.coordinates.like.fill(w, q)
        return w

    def linked(self, w: Array) -> Linked:
        """The programs with their derivatives, for calls that begin with that workspace."""
        for linked in self._linked:
            if linked.linearisation.suits(w):
                return linked
        scheme, coordinates = self.scheme, self.coordinates
        takes = dict.fromkeys((FIRST, START), np.append(coordinates.given, self._parameters)) | {CONTROL: self._efforts}
        gives = {FIRST: coordinates.found if coordinates.projects else coordinates.given, OBSERVE: coordinates.found}
        inputs = np.concatenate([*takes.values(), slots_of([self.stretch] if len(self._conditions) else [])])
        clocks = [scheme.t.start, self._length.start]
        linearisation = Linearisation(
            self.all,
            w,
            inputs,
            np.append(coordinates.found, self._conditions),
            given=np.array(clocks),
            passive=coordinates.passive,
        )
        kept = slots_of([*scheme.carried.values(), *scheme.native.layout.monitored, scheme.h, scheme.t])
        kept = np.concatenate([kept, self._parameters, self._conditions])
        self._linked.append(Linked(linearisation, takes, gives, clocks, kept))
        return self._linked[-1]


def _coordinates(scheme: Scheme) -> Coordinates:
    return MechanismCoordinates(scheme) if scheme.layout.model.mechanism else Coordinates(scheme)
