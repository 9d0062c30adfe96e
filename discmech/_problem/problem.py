"""`Problem`: a system with initial data and a span of time."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks, _reprs
from .._checks import Array
from .._dynamics.bound_model import BoundModel
from .._errors import ModelError, unknown
from .._model.model import Model, TracedTerm
from .._model.originals import compare_originals
from .._model.terms import checked_parameters
from .._portable import Portable
from . import initial
from .auxiliary import checked_values
from .control import Controller
from .degenerate import state_at, velocity_at
from .description import facts_of, size_of
from .events import Event, triggers
from .regularity import require_enforceable
from .system import System, as_system, bound

_MEND = " Pass project=True to move the initial data onto the constraints."
#: Finds q0, v0 and the discrete states for a model whose masses may have a say in them.
Start = Callable[[BoundModel], tuple[Array, Array, Array]]


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Problem(Portable):
    """An initial value problem of the `system`, from `t0` to `t_end`, which may be the earlier.

    `q0` is the initial position, shaped like the system's q. Give the velocity `v0` or the momentum `p0` in that shape;
    with neither, the system starts at rest. A Hamiltonian whose velocity does not determine its momentum needs `p0`.
    Both can be read afterwards. A Lagrangian that is linear in v needs neither, since q0 determines them.

    `parameters` replaces values of the system's, and `auxiliary` the initial values of its auxiliary states. Both are
    dicts by name. Initial data off the constraints are an error, unless `project` moves them on in the mass matrix's
    metric. `events` and a `controller` act on every run of the problem.
    """

    system: System
    q0: Array
    v0: Array
    t0: float
    t_end: float
    events: tuple[Event, ...]
    controller: Controller | None
    #: v0, or the initial momentum if the system was given by its Hamiltonian.
    _fibre: Array
    _arguments: Mapping[str, Any]
    #: The events' functions as they were traced. Tracing them again might find other values in their closures.
    _guards: tuple[TracedTerm | None, ...]
    #: What gave the initial state, unless the caller did.
    _start: Start | None
    _memo = None

    def __init__(
        self,
        system: System,
        *,
        q0: ArrayLike,
        v0: ArrayLike | None = None,
        p0: ArrayLike | None = None,
        t0: float = 0.0,
        t_end: float,
        parameters: Mapping[str, ArrayLike] | None = None,
        auxiliary: Mapping[str, ArrayLike] | None = None,
        project: bool = False,
        events: Sequence[Event] = (),
        controller: Controller | None = None,
    ) -> None:
        if not isinstance(system, System):
            raise ModelError(f"A problem needs a dm.System, but it was given {system!r:.60}.")
        if v0 is not None and p0 is not None:
            raise ModelError("Give v0 or p0, not both.")
        if controller is not None and not isinstance(controller, Controller):
            raise ModelError(f"controller must be a dm.Controller, but it is {controller!r:.60}.")
        events = _checks.items("events", events, Event, "dm.Event")
        t0, t_end = _checks.number("t0", t0), _checks.number("t_end", t_end)
        inside = bound(system)
        q = inside.blocks("q0", q0)
        v = np.zeros_like(q) if v0 is None else inside.blocks("v0", v0)
        p = None if p0 is None else inside.blocks("p0", p0)
        shape = inside.model.shape
        arguments: dict[str, Any] = {
            "system": system,
            "q0": q.reshape(shape),
            "v0": None if v0 is None else v.reshape(shape),
            "p0": None if p is None else p.reshape(shape),
            "t0": t0,
            "t_end": t_end,
            "parameters": checked_parameters(parameters),
            "auxiliary": checked_values(auxiliary),
            "project": project,
            "events": events,
            "controller": controller,
        }
        inside = inside.with_parameters(parameters).with_auxiliary(arguments["auxiliary"])
        for check in inside.model.checks:
            check(inside.parameter_vector, t0)
        guards = [trigger.guards for trigger in triggers(events, inside)]  # traces them, so that a fault shows here
        if controller:
            controller._require_suited(inside.model)
        if project and inside.model.constraints:
            q = initial.project_position(inside, q, t0)
        initial.require_position(inside, "q0", q, t0, _MEND)
        if p is not None and inside.model.hamiltonian and inside.model.constraints:
            require_enforceable(inside, q, p, t0)
        fibre = v
        if inside.model.degenerate:
            fibre = v = state_at(inside, "q0", q, t0, {} if project else {"v0": v0, "p0": p0}, "Give q0 alone.")
            p = None
        elif p is None:
            fibre = inside.fibre_of_velocity("a start at rest" if v0 is None else "v0", q, v, t0, "Give p0.")
        if p is None and not (project and inside.model.all_constraints):
            initial.require_velocity(inside, "v0", q, v, t0, _MEND)
        else:
            p = inside.at(q.ravel(), fibre.ravel(), t0).p.reshape(q.shape) if p is None else p
            fibre = initial.project_momentum(inside, q, fibre, t0, p, exact=not project)
            v = inside.at(q.ravel(), fibre.ravel(), t0).v.reshape(q.shape)
            if not np.isfinite(v).all():
                raise ModelError("At q0 and p0, the velocity ∂H/∂p is not finite. Start where H is smooth.")
        inside = inside.initialised(q, v, t0)
        compare_originals([*inside.terms(), *guards], q, fibre, t0, inside.shared)
        self.__dict__.update(
            system=system if inside is bound(system) else as_system(inside),
            q0=_checks.array("q0", q.reshape(shape)),
            v0=_checks.array("v0", v.reshape(shape)),
            _fibre=_checks.array("p0", fibre.reshape(shape)),
            t0=t0,
            t_end=t_end,
            events=events,
            controller=controller,
            _arguments=arguments,
            _guards=tuple(guards),
            _start=None,
        )

    @property
    def p0(self) -> Array:
        """The initial momentum."""
        return bound(self.system).at(self.q0, self._fibre, self.t0).p

    def replace(self, **changes: Any) -> Problem:
        """A copy with some arguments changed. New `parameters` and `auxiliary` values join those already given.

        If they change a mechanism's masses, it is assembled again, as `Mechanism.problem` would with those values.
        """
        arguments = dict(self._arguments)
        for name in changes:
            if name not in arguments:
                raise unknown("argument", name, arguments)
        if "v0" in changes or "p0" in changes:
            arguments["v0"] = arguments["p0"] = None
        if changes.get("parameters") is not None:
            changes["parameters"] = {**arguments["parameters"], **checked_parameters(changes["parameters"])}
        if changes.get("auxiliary") is not None:
            changes["auxiliary"] = {**arguments["auxiliary"], **checked_values(changes["auxiliary"])}
        arguments |= changes
        start = None if changes.keys() & {"system", "q0", "v0", "p0"} else self._start
        if start and "parameters" in changes:
            given = bound(arguments["system"])
            changed = given.with_parameters(arguments["parameters"])
            if changed.model is not model_of(self):
                q0, v0, discrete_states = start(changed)
                arguments.update(system=as_system(given.with_discrete_states(discrete_states)), q0=q0, v0=v0)
        return started_by(Problem(**arguments), start)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_memo": None}

    def __repr__(self) -> str:
        events = _reprs.counted(len(self.events), "event") * bool(self.events)
        span, controller = f"t from {self.t0:g} to {self.t_end:g}", "a controller" * bool(self.controller)
        return _reprs.line("Problem", size_of(bound(self.system)), span, events, controller)

    def _repr_html_(self) -> str:
        own = {"t": f"from {self.t0:g} to {self.t_end:g}", "q0": _reprs.brief(self.q0), "v0": _reprs.brief(self.v0)}
        acting = {"events": _reprs.few(map(repr, self.events)), "controller": self.controller}
        return _reprs.card("Problem", facts_of(bound(self.system)) | own | acting)


def model_of(problem: Problem) -> Model:
    return bound(problem.system).model


def initial_state(problem: Problem) -> tuple[Array, Array]:
    """The initial q and fibre, as (blocks, size). The fibre is v, or p for a system given by its Hamiltonian."""
    model = model_of(problem)
    return problem.q0.reshape(model.blocks, model.size), problem._fibre.reshape(model.blocks, model.size)


def guards_of(problem: Problem) -> tuple[TracedTerm | None, ...]:
    return problem._guards


def memo_of(problem: Problem, owner: object) -> dict[Any, Any]:
    """A place for what is derived from the problem and the owner. It lasts as long as both do, and is not pickled."""
    if problem._memo is None:
        vars(problem)["_memo"] = WeakKeyDictionary()
    known = vars(problem)["_memo"]
    return cast(dict[Any, Any], known.get(owner) or known.setdefault(owner, {}))


def started_by(problem: Problem, start: Start | None) -> Problem:
    """Note on a new problem what gave its initial state."""
    vars(problem)["_start"] = start
    return problem


def altered(problem: Problem, **changes: Any) -> Problem:
    """As `Problem.replace`, but the changes are taken on trust."""
    result = copy.copy(problem)
    vars(result).update(changes, _arguments={**problem._arguments, **changes}, _memo=None)
    return started_by(result, None) if changes.keys() & {"q0", "v0"} else result


def started_at(problem: Problem, q: Array, fibre: Array, t: float, discrete_states: Array | None = None) -> Problem:
    """The problem from another state, taken on trust."""
    system, shape = problem.system, problem.q0.shape
    if discrete_states is not None:
        system = as_system(bound(system).with_discrete_states(discrete_states))
    if first_order := model_of(problem).degenerate:
        fibre = velocity_at(bound(system), "q", bound(system).blocks("q", q.reshape(shape)), t)
    q, fibre, canonical = q.reshape(shape), fibre.reshape(shape), model_of(problem).hamiltonian
    moved = altered(problem, system=system, q0=q, v0=bound(system).at(q, fibre, t).v if canonical else fibre, t0=t)
    vars(moved)["_fibre"] = fibre
    vars(moved)["_arguments"] |= {"v0": None, "p0": fibre} if canonical else {"p0": None}
    vars(moved)["_arguments"] |= {"parameters": {}, "auxiliary": {}}  # the system has their values
    vars(moved)["_arguments"] |= {"v0": None} if first_order else {}
    return moved


def left_alone(problem: Problem) -> Problem:
    """The problem without its events and its controller."""
    return altered(problem, events=(), controller=None)
