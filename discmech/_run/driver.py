"""`integrate`: the one driver of every method."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._checks import Array
from .._compile import native
from .._compile.program import Failure
from .._errors import ModelError, StepError
from .._methods import registry
from .._methods.method import Method
from .._methods.scheme import Scheme
from .._model.problem import Problem
from .._model.terms import Function
from .checkpoint import Checkpoint, probe_near, signature
from .grid import Grid
from .motion import Motion, Snapshot
from .observers import Observer
from .outputs import Outputs
from .progress import progress_bar
from .store import Store
from .trajectory import Stats, Trajectory

#: Compiled code ignores Ctrl-C, so it returns to Python about this often.
_CHUNK_SECONDS = 0.05


def integrate(
    problem: Problem,
    method: str | Method = "del",
    *,
    h: float,
    t_end: float | None = None,
    save_every: int = 1,
    save_states: bool = True,
    observe: Mapping[str, Function] | None = None,
    q1: ArrayLike | None = None,
    resume: Trajectory | None = None,
    progress: bool | None = None,
) -> Trajectory:
    """Integrate a problem in steps of size `h`, of which only the last may be shorter.

    The first and last states are saved, and every `save_every`-th. With `save_states=False` the result
    keeps only times and diagnostics. `observe` maps names to functions of (q, v), which fill
    `Trajectory.observed`. None of these changes a bit of the motion.

    `q1` is the position after one step, and starts a two-step scheme in place of the velocity. `resume`
    is an earlier run of the same system, method and `h`, to go on from. `progress` forces the progress
    bar on or off.

    Raises `StepError` if a step cannot be solved. That error, and the `KeyboardInterrupt` of Ctrl-C,
    hold the run so far as `.trajectory`.
    """
    started, compiled = time.perf_counter(), native.work.seconds
    if not isinstance(problem, Problem):
        raise ModelError(f"integrate needs a dm.Problem, but it was given {problem!r:.60}.")
    if not isinstance(observe or {}, Mapping) or not all(isinstance(name, str) for name in observe or {}):
        raise ModelError("observe must be a dict of names and functions, such as {'x': lambda q, v: q[0]}.")
    chosen, system = registry.get(method), problem.system
    h, every = _step_size(h), min(_checks.count("save_every", save_every), 2**60)
    t_end = problem.t_end if t_end is None else _checks.number("t_end", t_end)
    q, v = system._blocks("q0", problem.q0), system._blocks("v0", problem.v0)

    if resume is None:
        grid, t_start = Grid(problem.t0, h if t_end >= problem.t0 else -h), problem.t0
        probe = probe_near(q, v)
        origin = Checkpoint(grid, 0, {}, probe, signature(system, probe, grid.t0))
    else:
        origin, t_start = _resumable(resume, problem, chosen, h, t_end, q1), float(resume.t[-1])
        grid = origin.grid
    last, remainder = grid.reach(t_end)

    scheme = chosen._scheme(system._model)
    scheme.validate(system, q, v, problem.t0)
    motion = Motion(scheme, _outputs(scheme, problem, q, v, states=save_states), system, grid)
    if resume is not None:
        _require_layout(origin, scheme, chosen)
        motion.restore(Snapshot(origin.step, origin.carried))
    else:
        scheme.start(motion.w, system, q, v)
        if q1 is not None:
            scheme.start_towards(motion.w, system, system._blocks("q1", q1))

    observers = {name: Observer(name, f, system, q, v, problem.t0) for name, f in (observe or {}).items()}
    ends_apart = t_end != t_start and (remainder != 0 or last % every != 0 or last == motion.k)
    store = Store(
        motion.outputs, observers, 1 + last // every - motion.k // every + ends_apart, states=save_states
    )
    try:
        ahead = grid.reach(t_start)[1]
        store.append(np.array([t_start]), motion.row_ahead(ahead) if ahead else motion.row())
    except Failure as failure:
        raise ModelError(f"At the initial state, {failure}.") from None
    scheme.iterations.of(motion.w)[:] = 0

    def result(end: float | None = None) -> Trajectory:
        arrays = store.arrays()
        if end is not None:
            arrays["", "t"][-1] = end
        seconds = native.work.seconds - compiled
        stats = Stats(
            steps=motion.k - origin.step + (end is not None and end != t_start and remainder != 0),
            newton_iterations=int(scheme.iterations.of(motion.w)[0]),
            compile_seconds=seconds,
            run_seconds=time.perf_counter() - started - seconds,
        )
        checkpoint = Checkpoint(grid, motion.k, motion.snapshot().carried, origin.probe, origin.signature)
        return Trajectory(chosen.name, arrays, stats, checkpoint, system._model.notes)

    try:
        with progress_bar(chosen.name, last - motion.k, progress) as report:
            _advance(motion, store, last, every, lambda: report(motion.k - origin.step))
        if ends_apart:
            store.append(np.array([t_end]), motion.row_ahead(remainder) if remainder else motion.row())
        return result(t_end)
    except (Failure, KeyboardInterrupt, ModelError) as stop:
        _keep_present(motion, store, origin.step, every)
        reached = grid.time(motion.k)
        if isinstance(stop, Failure):
            raise StepError(_complaint(chosen, reached, h, stop), reached, result()) from stop.__cause__
        stop.trajectory = result()  # type: ignore[union-attr]
        stop.add_note(f"The run up to t = {reached:g} is in this exception's `trajectory`.")
        raise


def _step_size(h: float) -> float:
    h = _checks.number("h", h)
    if h <= 0:
        raise ModelError(f"h must be positive, but it is {h}. To run backwards, put t_end before t0.")
    return h


def _outputs(scheme: Scheme, problem: Problem, q: Array, v: Array, *, states: bool) -> Outputs:
    point = problem.system._shared, q, v, problem.t0
    try:
        redundant = scheme.dynamics.require_solvable(*point)
    except Failure as failure:
        raise ModelError(f"At the initial state, {failure}.") from None
    options = {"multipliers": bool(states), "redundant": bool(states and redundant)}
    return scheme.cache.memo((Outputs, *options.values()), lambda: Outputs(scheme, **options))


def _advance(motion: Motion, store: Store, last: int, every: int, report: Callable[[], None]) -> None:
    """Step to the index `last` in chunks. An interrupted chunk is undone, so state and store always agree."""
    chunk = 1
    while motion.k < last:
        before, filled, started = motion.snapshot(), store.filled, time.perf_counter()
        try:
            times, table, failure = motion.advance(min(last, motion.k + chunk), every)
            store.append(times, table)
        except BaseException:
            motion.restore(before)
            store.filled = filled
            raise
        if failure:
            raise failure
        done = motion.k - before.k
        chunk = max(1, min(16 * done, int(done * _CHUNK_SECONDS / max(time.perf_counter() - started, 1e-9))))
        report()


def _keep_present(motion: Motion, store: Store, first: int, every: int) -> None:
    """Save the state at which a run ended early. If its outputs fail, the run ends a step sooner."""
    for _ in range(2):
        if motion.k % every == 0 or motion.k == first:
            return
        with suppress(Failure, ModelError):
            return store.append(np.array([motion.grid.time(motion.k)]), motion.row())
        motion.retreat()


def _complaint(method: Method, t: float, h: float, failure: Failure) -> str:
    if failure.__cause__:
        advice = ""
    elif "not finite" in str(failure):
        advice = " Check that the model is defined where the motion goes, or reduce h."
    else:
        advice = " Reduce h, or check that the constraints can be met there."
    return f"{method.name!r} with h = {h:g} could not go on from t = {t:.9g}: {failure}.{advice}"


def _resumable(
    run: Trajectory, problem: Problem, method: Method, h: float, t_end: float, q1: object
) -> Checkpoint:
    if not isinstance(run, Trajectory):
        raise ModelError(f"resume must be a trajectory, from integrate or dm.load, but it is {run!r:.60}.")
    checkpoint = run._checkpoint
    if q1 is not None:
        raise ModelError("q1 starts a run, so it cannot go with resume.")
    if (run.method, run.h) != (method.name, h):
        raise ModelError(
            f"The run to resume used {run.method!r} with h = {run.h!r}, not {method.name!r} with h = {h!r}. "
            "To change either, start a new problem from its last q and v."
        )
    if not checkpoint.is_of(problem.system):
        raise ModelError("The run to resume is of another system, or of other parameter values.")
    if (t_end - run.t[-1]) * checkpoint.grid.h < 0:
        raise ModelError(f"The run to resume has reached t = {run.t[-1]:g}, which is past t_end = {t_end:g}.")
    return checkpoint


def _require_layout(checkpoint: Checkpoint, scheme: Scheme, method: Method) -> None:
    saved = {name: values.shape for name, values in checkpoint.carried.items()}
    if saved != {name: (field.size,) for name, field in scheme.carried.items()}:
        raise ModelError(f"The run to resume was made by another method with the name {method.name!r}.")
