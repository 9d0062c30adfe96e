"""Set a run in motion: from a problem's initial data, or from where an earlier run ended."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from .._checks import Array
from .._compile.ir.failures import Failure
from .._dynamics.bound_model import BoundModel
from .._dynamics.equations import dynamics_of
from .._errors import ModelError
from .._methods.method import Method
from .._methods.scheme import Scheme
from .._multibody.contact.rigid.impacts import without_rims
from .._multibody.contact.rigid.solids import solids_of
from .._problem import initial
from .._problem.control import Controller, controlled
from .._problem.events import triggers
from .._problem.problem import Problem, guards_of, initial_state, memo_of, model_of
from .._problem.regularity import require_regular
from .._problem.system import bound
from .._problem.triggers import Trigger
from .._results.checkpoint import Checkpoint
from .._results.fingerprint import Source, alike
from .._results.grid import Grid
from .._results.trajectory import Trajectory
from .._warnings import listed, recording, warn
from .control.sampler import steps_in_period
from .events.motion import EventfulMotion
from .events.schedule import require_room_for
from .motion import Motion, Snapshot
from .outputs import Outputs


def _triggers(problem: Problem, method: Method) -> list[Trigger]:
    return [*method._triggers(model_of(problem)), *triggers(problem.events, bound(problem.system), guards_of(problem))]


@dataclass(frozen=True)
class _Setup:
    """What all the runs of one problem by one method share, whatever their steps."""

    system: BoundModel
    scheme: Scheme
    outputs: Outputs
    redundant: bool
    exempt: frozenset[str]
    settings: Array


def _source(problem: Problem, events: Sequence[Trigger]) -> Source:
    return Source(problem, [trigger.guards for trigger in events if trigger.guards])


def _set_up(problem: Problem, method: Method, *, states: bool) -> _Setup:
    system, (q, v) = bound(problem.system), initial_state(problem)
    if problem.controller:
        system = controlled(system, problem.controller)
    model, free_spin = system.model, False
    if method._staged and model.weights and model.weights[1].any():
        free_spin = dynamics_of(model).is_singular(system.shared, q, v, problem.t0, constraints=False)
    scheme = method._scheme(model, free_spin=free_spin)
    scheme.validate(system, q, v, problem.t0)
    try:
        redundant = scheme.dynamics.require_solvable(system.shared, q, v, problem.t0)
        initial.require_unloaded(system, scheme.dynamics, q, v, problem.t0)
    except Failure as failure:
        advice = model.mechanism.advice if model.mechanism else ""
        raise ModelError(f"At the initial state, {failure}. {advice}".rstrip()) from None
    options = {"multipliers": states, "redundant": states and redundant}
    outputs = scheme.cache.memo((Outputs, *options.values()), lambda: Outputs(scheme, **options))
    # A handler may see to a jump, and may carry the state across one.
    exempt = method._exempt | ({"jumps"} if any(event.handler for event in problem.events) else set())
    return _Setup(system, scheme, outputs, redundant, exempt, np.array(scheme.settings, dtype=float))


def _require_equal_steps(controller: Controller, method: Method, h: float) -> None:
    if method._adaptive:
        raise ModelError(
            f"A controller is sampled after a set number of equal steps, and those of {method.name!r} vary. "
            "Use its base, or write the law as forces, or as the handler of a dm.Event(every=...)."
        )
    steps_in_period(controller, h)


def _motion(problem: Problem, setup: _Setup, grid: Grid, events: Sequence[Trigger]) -> Motion:
    arguments = setup.scheme, setup.outputs, setup.system, grid
    motion = (
        EventfulMotion(*arguments, events, problem.controller) if events or problem.controller else Motion(*arguments)
    )
    motion.w[setup.scheme.dynamics.redundant.start], motion.exempt = setup.redundant, setup.exempt
    return motion


def begin(
    problem: Problem, method: Method, h: float, t_end: float, q1: ArrayLike | None, *, states: bool
) -> tuple[Motion, Checkpoint]:
    grid, (q, v) = Grid(problem.t0, h if t_end >= problem.t0 else -h), initial_state(problem)
    if not method._adaptive:
        grid.reach(t_end)  # refuses an impossible grid before anything compiles
    # A study runs one problem many times, so a start that passed its checks in silence is not checked again.
    known = memo_of(problem, method).get(states)
    events = known[0] if known else _triggers(problem, method)
    if events:
        require_room_for(events, h * (not method._adaptive), t_end - problem.t0, problem.q0.size)
    if problem.controller:
        if q1 is not None:
            raise ModelError("q1 cannot start a run with a controller, whose first sample needs the initial velocity.")
        _require_equal_steps(problem.controller, method, h)
    if not known:
        with recording(quiet=False) as said:
            require_regular(bound(problem.system), q, problem.t0)
            known = events, _source(problem, events), _set_up(problem, method, states=states)
        if not (said or method._user_defined):
            memo_of(problem, method)[states] = known
    _, source, setup = known
    motion = _motion(problem, setup, grid, events)
    motion.scheme.start(motion.w, motion.system, q, v)
    if q1 is not None:
        motion.scheme.start_towards(motion.w, setup.system, setup.system.blocks("q1", q1))
    try:
        motion.set_out()
    except Failure as failure:
        raise ModelError(f"At the initial state, {failure}.") from None
    return motion, Checkpoint(grid, 0, {}, setup.settings, source)


def go_on(
    problem: Problem, method: Method, h: float, t_end: float, run: Trajectory, *, states: bool
) -> tuple[Motion, Checkpoint]:
    if not isinstance(run, Trajectory):
        raise ModelError(f"resume must be a trajectory, from integrate or dm.load, but it is {run!r:.60}.")
    checkpoint = run._checkpoint
    if (run.method, run.h) != (method.name, h):
        raise ModelError(
            f"The run to resume used {run.method!r} with h = {run.h!r}, not {method.name!r} with h = {h!r}. "
            "To change either, start a new problem from its last state: q, v and any auxiliary states."
        )
    events = _triggers(problem, method)
    source, saved = _source(problem, events), checkpoint.fingerprint
    if not source.has_system(saved, checkpoint.grid.t0):
        raise ModelError("The run to resume is of another system, or of other parameter values.")
    record = model_of(problem).mechanism
    scene = record.description if record and record.rigid else None
    if scene and not all(alike(scene[key], run._notes.get(key)) for key in ("bodies", "ground")):
        raise ModelError("The run to resume had other bodies or shapes.")
    if (t_end - run._reached) * checkpoint.grid.h < 0:
        raise ModelError(f"The run to resume has reached t = {run._reached:g}, which is past t_end = {t_end:g}.")
    require_room_for(events, h * (not method._adaptive), t_end - run._reached, problem.q0.size)
    if problem.controller:
        _require_equal_steps(problem.controller, method, h)
    setup = _set_up(problem, method, states=states)
    motion = _motion(problem, setup, checkpoint.grid, events)
    # The first release recorded no expressions, and a run that went on from one of its own may still have its guards.
    solids = solids_of(model_of(problem))
    former = saved.expressions is None or not source.has_guards(saved, checkpoint.grid.t0)
    cylinders = solids.with_rims() if solids and former else []
    capsules = without_rims(model_of(problem), events) if cylinders else events
    source = _source(problem, capsules)
    notes, instead = motion.notes(), "To change that, start a new problem from its last state."
    if notes.get("controller") != run._notes.get("controller"):
        raise ModelError(f"The run to resume had another controller, period or layout of memory. {instead}")
    if notes.get("events") != run._notes.get("events") or not source.has_guards(saved, checkpoint.grid.t0):
        raise ModelError(f"The run to resume had other events. {instead}")
    if not checkpoint.is_by(motion.carried, motion.scheme.settings):
        raise ModelError(f"The run to resume was made by another method with the name {method.name!r}.")
    expressions = source.require_expressions(saved)
    if not source.has_start(saved):
        warn(
            "The run to resume began from other initial data, so this problem's q0, v0 and t0 have no effect. "
            "To start from them, leave out resume."
        )
    snapshot, saved = Snapshot(checkpoint.step, checkpoint.carried), replace(saved, expressions=expressions)
    motion.resume(snapshot)
    if cylinders and isinstance(motion, EventfulMotion) and motion.overlaps():
        warn(
            f"The run to resume took cylinders for the capsules within them: {listed(cylinders)}. A rim would now "
            "begin inside a plane, so they stay capsules. Resumed when clear of it, they will have their rims."
        )
        motion = _motion(problem, setup, checkpoint.grid, capsules)
        motion.resume(snapshot)
    elif cylinders:
        warn(
            "The run to resume took cylinders for the capsules within them. On planes they now have their rims: "
            f"{listed(cylinders)}. For one motion throughout, run it again from its start."
        )
        saved = _source(problem, events).taking_over(saved, checkpoint.grid.t0)
    return motion, replace(checkpoint, problem=saved)
