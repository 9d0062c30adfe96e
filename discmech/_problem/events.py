"""`Event`: something to record, stop at or act on, at a crossing or at a set time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._checks import Indices
from .._compile.lock import compiling
from .._compile.tracing.graph import STEPS
from .._compile.tracing.trace import capital, named_arguments
from .._dynamics.bound_model import BoundModel
from .._errors import ModelError
from .._model.model import TracedTerm
from .._model.terms import EVENT, Function, state_arguments, term_of
from .._portable import Portable
from . import initial
from .auxiliary import checked_values
from .degenerate import state_at
from .triggers import Moment, Trigger


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Event(Portable):
    """Occurs where `function(q, v)` crosses zero, or else at the `times`, or after `every` such span of time.

    The function is traced, and takes `t` and parameters by name. With `bodies` or `joints` of a mechanism it takes
    those in place of q and v, as a force's does. `direction` is 1 for rising crossings only, or -1 for falling ones.
    `every` is counted from the problem's `t0`.

    Each occurrence goes into `Trajectory.events[name]`, and by itself changes no bit of the motion. `name` is by
    default its place in the list, as in "event 0". `stop` ends the run there. `handler(q, v)` is plain Python, also
    takes `t` and parameters by name, and returns the (q, v) to go on from. They must keep the constraints, unless
    `project` moves them on.

    Both may take auxiliary states by name. A handler changes some by returning a dict of their values after q and v.

    On a system given by its Hamiltonian, a function or a handler whose second argument is named p has the momentum
    in place of v.
    """

    name: str | None
    function: Function | None
    direction: int
    times: tuple[float, ...]
    every: float | None
    handler: Function | None
    stop: bool
    project: bool
    bodies: tuple[str, ...]
    joints: tuple[str, ...]

    def __init__(
        self,
        function: Function | None = None,
        *,
        direction: int = 0,
        times: ArrayLike | None = None,
        every: float | None = None,
        handler: Function | None = None,
        stop: bool = False,
        project: bool = False,
        bodies: str | Sequence[str] = (),
        joints: str | Sequence[str] = (),
        name: str | None = None,
    ) -> None:
        if sum(x is not None for x in (function, times, every)) != 1:
            raise ModelError("An event needs exactly one of a function, `times` and `every`.")
        for role, given in (("function", function), ("handler", handler)):
            if given is not None and not callable(given):
                raise ModelError(f"An event's {role} must be callable, but it is {given!r:.60}.")
        if _checks.number("An event's direction", direction) not in (-1, 0, 1):
            raise ModelError(f"An event's direction is 1 (rising), -1 (falling) or 0 (both), not {direction!r}.")
        if function is None and (direction or bodies or joints):
            raise ModelError("`direction`, `bodies` and `joints` go with an event's function, and this one has none.")
        self.__dict__.update(
            name=None if name is None else _checks.name("An event's name", name),
            function=function,
            direction=int(direction),
            times=() if times is None else tuple(np.unique(_checks.array("An event's times", times)).tolist()),
            every=None if every is None else _checks.positive("An event's `every`", every),
            handler=handler,
            stop=bool(stop),
            project=bool(project),
            bodies=_checks.items("The bodies of an event", bodies, str, "their names"),
            joints=_checks.items("The joints of an event", joints, str, "their names"),
        )

    def __repr__(self) -> str:
        return f"<Event {self.name!r}>" if self.name else "<Event>"


def named(events: Sequence[Event]) -> list[tuple[str, Event]]:
    """Each with what results and messages call it. One with no name is called by its place."""
    return [(event.name or f"event {k}", event) for k, event in enumerate(events)]


def triggers(events: Sequence[Event], system: BoundModel, traced: Sequence[TracedTerm | None] = ()) -> list[Trigger]:
    """The events' triggers, whose functions may be `traced` already."""
    found: list[Trigger] = []
    for k, (name, event) in enumerate(named(events)):
        if any(name == other.name for other in found):
            raise ModelError(f"Two events have the name {name!r}.")
        guards = traced[k] if traced else None
        if event.function and not guards:
            guards = _guard(event, f"the function of the event {name!r}", system)
        handler = _Handler(event, f"the handler of the event {name!r}", system) if event.handler else None
        found.append(Trigger(name, guards, event.direction, event.times, event.every, handler, event.stop))
    return found


def _guard(event: Event, label: str, system: BoundModel) -> TracedTerm:
    model = system.model
    known: WeakKeyDictionary[Event, TracedTerm] = model.original.memo(Event, WeakKeyDictionary)
    if event in known:
        return known[event]
    assert event.function
    with compiling():
        if not event.bodies and not event.joints:
            on = np.arange(model.blocks)[None]
            term = term_of(
                event.function,
                label,
                replace(EVENT, canonical=model.hamiltonian),
                model.shape,
                system.parameters,
                {},
                on,
                str,
                model.auxiliary,
            )
        elif model.mechanism:
            term = model.mechanism.trace(event.function, event.bodies, event.joints, label)
        else:
            raise ModelError(f"{capital(label)} names bodies or joints, and only a Mechanism has those.")
        if term.width != 1:
            raise ModelError(f"{capital(label)} must return one number, but it returns {term.width}.")
        if term.expression()[0].op() in STEPS:
            raise ModelError(
                f"{capital(label)} returns a comparison or a sign. Return what crosses zero, such as x - 1 for x > 1."
            )
    known[event] = term
    return term


class _Handler:
    """Calls a user's handler, and checks what it returns."""

    def __init__(self, event: Event, label: str, system: BoundModel) -> None:
        assert event.handler
        self._function, self._project, self._label = event.handler, event.project, label
        self._state = state_arguments(event.handler, label) if system.model.hamiltonian else ("q", "v")
        names = {"t", *system.parameters, *system.model.rates}
        self._wanted = named_arguments(event.handler, label, self._state, names)

    def __call__(self, before: Moment, guards: Indices) -> Moment:
        system, t, of_p = before.system, before.t, "p" in self._state
        named: dict[str, Any] = {"t": t, **{name: value[()] for name, value in system.parameters.items()}}
        named |= system.model.auxiliary.named(system.z)
        state = (x.reshape(system.model.shape).copy() for x in (before.q, before.fibre if of_p else before.v))
        result = self._function(*state, **{key: named[key] for key in self._wanted})
        try:
            if system.model.rates and isinstance(result, tuple | list) and len(result) == 3:
                system, result = system.with_auxiliary(checked_values(result[2])), result[:2]
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise ModelError(f"It must return ({', '.join(self._state)}), not {result!r:.60}.")
            q, fibre = map(system.blocks, self._state, result)
            if system.model.degenerate:
                given = {} if self._project or np.array_equal(fibre, before.v) else {"v": result[1]}
                fibre = state_at(system, "q", q, t, given, "Change q alone, and return v as it came.")
            elif not of_p:
                fibre = system.fibre_of_velocity("v", q, fibre, t, "Write the handler in (q, p).")
            if self._project and system.model.all_constraints:
                q = initial.project_position(system, q, t)
                p = system.at(q.ravel(), fibre.ravel(), t).p
                fibre = initial.project_momentum(system, q, fibre, t, p, exact=False)
            v = system.at(q.ravel(), fibre.ravel(), t).v.reshape(q.shape)
            if not self._project:
                initial.require_no_worse(system, (before.q, before.v), (q, v), t, " Give the event project=True.")
        except ModelError as error:
            raise ModelError(f"At t = {t:.9g}, the result of {self._label} is unusable. {error}") from None
        return replace(before, system=system, q=q, v=v, p=fibre if system.model.hamiltonian else None)
