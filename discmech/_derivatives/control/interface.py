"""`optimal_control`: the efforts that take a problem to a target at the least cost."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ... import _checks
from ..._compile.lock import compiling
from ..._errors import ModelError, StepError
from ..._methods import registry
from ..._methods.joint_space.method import InJointSpace
from ..._methods.method import Method
from ..._methods.variational.galerkin import Galerkin
from ..._methods.variational.named import NAMED
from ..._multibody.jointspace.interface import JointSpace
from ..._multibody.parts import parts_of
from ..._problem.control import Controller, controlled
from ..._problem.problem import Problem, altered, model_of
from ..._problem.system import bound
from ..._results.grid import Grid
from ..._run.control.sampler import steps_in_period
from ..._run.driver import integrate
from ..._run.progress import status_line, waiting
from ..._run.room import require_room
from ..._run.signals import noting_ctrl_c
from ..._warnings import recording
from ..switches import jumping_forces
from .coordinates import Coordinates, MechanismCoordinates
from .equations import Equations, Quadrature
from .program import INFEASIBLE, SOLVED, Solution, total_cost
from .result import OpenLoop, OptimalControl, OptimalControlError
from .task import Task, checked_actuated, checked_limits, checked_target, traced_cost, warn_of_jump
from .transcription import Guess, Steps, Transcription
from .verdict import require_replayed, require_solved, warn_of_exploited_error, warn_of_long_steps

#: The expressions of a step are not split into kernels, so their size grows as the square of this or faster.
_MOST_COORDINATES = 200
Goal = Mapping[Any, Any] | ArrayLike | Sequence[float | None] | None


def optimal_control(
    problem: Problem,
    method: str | Method = "del",
    *,
    h: float,
    target: Goal,
    target_velocity: Goal = None,
    actuated: str | int | Sequence[str | int] | None = None,
    cost: Callable[..., Any] | None = None,
    final_cost: Callable[..., Any] | None = None,
    limits: Mapping[str, Any] | None = None,
    guess: ArrayLike | OptimalControl | None = None,
    period: float | None = None,
    max_iterations: int = 500,
    progress: bool | None = None,
) -> OptimalControl:
    """The efforts that take the `problem` from its start to a `target` at its `t_end`, at a locally least cost.

    The steps of the `method`, of size `h`, are the constraints of a nonlinear program. It is "del", a Galerkin method,
    or one of those in joint space. An effort is held for one `period`, a whole multiple of h and by default h itself.
    Coordinates are a system's q, or those of a mechanism's `joint_space()`, with angles in radians. A *name* is that of
    a joint, or for a system an index of q or one of its `names`.

    `target` is a whole position, or a dict by name. What a dict leaves out ends where it started, unless a constraint
    needs it to follow. None leaves a coordinate free. The motion ends at rest, unless `target_velocity`, which has the
    same form, says otherwise. With `target=None`, the whole end is free but for a `target_velocity`.

    `actuated` names what takes an effort, by default all. `cost(q, v, u)` is integrated over time, and is u @ u by
    default, for a whole row u of efforts. `final_cost(q, v)` is added at the end. Both are traced, and take by name
    `t`, parameters, and the `state` that a controller's law would see.

    `limits` may have the keys "efforts", "positions" and "velocities". Each holds a largest magnitude, a pair
    (lower, upper), or a dict of those by name. They replace the joints' own limits, which hold otherwise.

    `guess` is an array of positions at evenly spaced times, or an earlier result. By default it is a straight line.
    `max_iterations` bounds the solver's work, and `progress` forces the display of its iterations on or off.

    Returns an `OptimalControl`, with the `efforts`, the `cost`, and the `run` that replays them through `integrate`. If
    the task is infeasible, the solve fails or the replay misses, an `OptimalControlError` holds the last iterate. So
    does the `KeyboardInterrupt` of Ctrl-C, as `.iterate`.
    """
    if not isinstance(problem, Problem):
        raise ModelError(f"optimal_control needs a dm.Problem, but it was given {problem!r:.60}.")
    method, most = registry.get(method), _checks.count("max_iterations", max_iterations, most=10**9)
    _require_suited(problem)
    rule, steps = _quadrature(problem, method), _steps(problem, h, period)
    system, idle = bound(problem.system), Controller(np.zeros_like, period=steps.hold * steps.h)
    idle._require_suited(system.model)
    size = JointSpace(system).size if system.model.mechanism else problem.q0.size
    _require_room(size, steps.total * len(rule.weights) ** 2)
    driven = controlled(system, idle).model
    idle = _controller(steps, np.zeros((0, driven.readouts["control", "efforts"].size)))
    with recording(quiet=True):  # whatever the replay would refuse shows here, before the long work
        start = integrate(altered(problem, controller=idle), method, h=steps.h, t_end=problem.t0, progress=progress)

    with waiting("deriving the equations of optimal control", progress), compiling():
        c = (MechanismCoordinates if system.model.mechanism else Coordinates)(system, start)
        at_rest: Goal = {} if target_velocity is None and target is not None else target_velocity
        task = Task(
            checked_target(c, "target", target, c.origin),
            checked_target(c, "target_velocity", at_rest, np.zeros(c.size)),
            checked_actuated(c, actuated),
            checked_limits(c, limits),
            traced_cost(c, _effort if cost is None else cost, "the cost", efforts=True),
            None if final_cost is None else traced_cost(c, final_cost, "the final cost", efforts=False),
        )
        if jumping_forces(system.model, system.parameter_vector):
            warn_of_jump("a force")
        first = _checked_guess(c, guess)
        equations = Equations(c, driven, rule, in_joints=isinstance(method, InJointSpace))
        transcription = Transcription(equations, task, steps, first)

    solution, best = _solve(transcription, most, progress)
    if guess is None and solution.status in INFEASIBLE:
        with suppress(ModelError):  # the detour may leave the model's domain
            other = Transcription(equations, task, steps, transcription.detour())
            if (second := _solve(other, most, progress))[0].status in SOLVED:
                transcription, (solution, best) = other, second
    require_solved(transcription, solution, best)
    try:
        run = integrate(altered(problem, controller=best.controller), method, h=steps.h, progress=progress)
    except StepError as error:
        message = f"The optimiser converged, but the replay of its efforts failed. {error}"
        raise OptimalControlError(message, replace(best, run=error.trajectory)) from error
    best = replace(best, run=run)
    require_replayed(transcription, solution, best, run)
    warn_of_long_steps(transcription, solution)
    if system.model.velocity_constraints:
        finer = Steps(steps.t0, steps.h / 2, 2 * steps.total, 2 * steps.hold)
        halved = Transcription(equations, task, finer, Guess(best.positions, best.efforts))
        again, _ = _solve(halved, min(most, 50 + 2 * best.iterations), progress)
        warn_of_exploited_error(transcription, solution, halved, again)
    return best


def _effort(q: Any, v: Any, u: Any) -> Any:
    return u @ u


def _controller(steps: Steps, efforts: _checks.Array) -> Controller:
    period = steps.hold * steps.h
    return Controller(OpenLoop(steps.t0, period, efforts), period=period)


def _solve(transcription: Transcription, most: int, progress: bool | None) -> tuple[Solution, OptimalControl]:
    best, iterations = None, count()
    try:
        with status_line(progress) as show, noting_ctrl_c() as pressed:

            def report(cost: float, violation: float) -> bool:
                show(f"optimal control: iteration {next(iterations)}, cost {cost:.9g}, violation {violation:.1e}")
                return pressed.is_set()

            solution = transcription.program.solve(transcription.start, most, report)
            best = _result(transcription, solution)
    except KeyboardInterrupt as stop:
        stop.iterate = best  # type: ignore[attr-defined]
        stop.add_note("The optimiser's last iterate is in this exception's `iterate`.")
        raise
    return solution, best


def _result(transcription: Transcription, solution: Solution) -> OptimalControl:
    c, steps, unknowns = transcription.coordinates, transcription.steps, solution.unknowns
    efforts = _checks.frozen(transcription.efforts(unknowns))
    return OptimalControl(
        _checks.frozen(steps.times),
        _checks.frozen(transcription.positions(unknowns)[:, : c.shown]),
        efforts,
        total_cost(transcription.elements, unknowns),
        solution.iterations,
        _controller(steps, efforts),
        None,
        {k: c.legend[k] for k in transcription.task.actuated.tolist()},
    )


def _require_suited(problem: Problem) -> None:
    model, shooting = model_of(problem), "Minimise over the efforts of a dm.flow instead, whose vjp gives the gradient."
    if problem.controller:
        raise ModelError("Optimal control takes the place of a controller. Use problem.replace(controller=None).")
    if any(event.handler or event.stop for event in problem.events):
        raise ModelError(f"Optimal control cannot take events that change or stop the motion. {shooting}")
    if model.hamiltonian:
        raise ModelError(f"Optimal control needs a Lagrangian, and this system has a Hamiltonian. {shooting}")
    if model.degenerate:
        raise ModelError(f"Optimal control cannot take a Lagrangian that is linear in the velocity. {shooting}")
    model.auxiliary.refuse("Optimal control", shooting)
    if model.rigid:
        raise ModelError(
            "Optimal control cannot take rigid contact or motors. Give the shapes no friction or restitution, and "
            "name a motor's joint in `actuated`."
        )
    if model.mechanism and model.discrete_states > parts_of(model).first_discrete_state[-1]:
        raise ModelError(
            f"Optimal control cannot take a contact that switches between sticking and slipping. {shooting}"
        )


def _quadrature(problem: Problem, method: Method) -> Quadrature:
    base = method._variational if isinstance(method, InJointSpace) else method
    if not isinstance(base, Galerkin) and base is not NAMED["del"]:
        raise ModelError(
            f"Optimal control cannot use {method.name!r}. Use 'del' or a Galerkin method such as 'galerkin4', or on "
            "a mechanism 'joint-del' or 'joint-galerkin4'."
        )
    with compiling():
        return Quadrature.of(base._trace(model_of(problem)).lagrangian)


def _steps(problem: Problem, h: float, period: float | None) -> Steps:
    h, span = _checks.positive("h", h), problem.t_end - problem.t0
    if span <= 0:
        raise ModelError(f"Optimal control needs a t_end after t0, but they are {problem.t_end:g} and {problem.t0:g}.")
    whole, rest = Grid(problem.t0, h).reach(problem.t_end)
    if rest:
        raise ModelError(
            f"The span, {span:g}, must be a whole multiple of h = {h:g}. "
            f"The nearest smaller step that fits is h = {span / (whole + 1)!r}."
        )
    hold = 1 if period is None else steps_in_period(Controller(np.zeros_like, period=period), h)
    return Steps(problem.t0, h, whole, min(hold, whole))


def _require_room(coordinates: int, blocks: int) -> None:
    if coordinates > _MOST_COORDINATES:
        raise ModelError(
            f"Optimal control takes at most {_MOST_COORDINATES} coordinates, and this problem has {coordinates:,}. "
            "Minimise over the efforts of a dm.flow instead, whose vjp gives the gradient."
        )
    require_room("The nonlinear program", 2000.0 * blocks * (coordinates + 2) ** 2, "Raise h.")


def _checked_guess(coordinates: Coordinates, guess: ArrayLike | OptimalControl | None) -> Guess | None:
    if guess is None:
        return None
    efforts = guess.efforts if isinstance(guess, OptimalControl) else None
    positions, n = (
        _checks.array("guess", guess.positions if isinstance(guess, OptimalControl) else guess),
        coordinates.shown,
    )
    if not positions.ndim or not positions.size or positions[0].size != n:
        raise ModelError(
            f"guess must have rows of {n} coordinates, at evenly spaced times, but its shape is {positions.shape}."
        )
    if efforts is not None:
        _checks.array("A row of the guess's efforts", efforts[0], (len(coordinates.effort_labels),))
    return Guess(positions.reshape(-1, n), efforts)
