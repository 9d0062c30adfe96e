"""`integrate`: the one driver of every method."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial

from numpy.typing import ArrayLike

from .._compile.ir.failures import Failure
from .._compile.tracing.trace import capital
from .._errors import ModelError
from .._methods.method import Method
from .._model.model import Model
from .._model.terms import Function
from .._problem.problem import Problem, model_of
from .._results.trajectory import Trajectory
from .._warnings import recording, warn
from .autosave import Autosave
from .progress import progress_bar, waiting
from .recorder import Recorder
from .save_at import require_within
from .settings import Settings, Stopwatch
from .signals import terminating_gently
from .starting import begin, go_on
from .store import require_table_room
from .unread import warn_of_unread

#: The time to compile one function grows faster than its number of coordinates, and is long past this many.
_WIDE = 500


def integrate(
    problem: Problem,
    method: str | Method = "del",
    *,
    h: float,
    t_end: float | None = None,
    save_every: int = 1,
    save_at: ArrayLike | None = None,
    save_states: bool = True,
    observe: Mapping[str, Function] | None = None,
    q1: ArrayLike | None = None,
    resume: Trajectory | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Trajectory:
    """Integrate a `problem` in steps of size `h`, of which only the last may be shorter, and return a `Trajectory`.

    `method` is a name, or an object from `dm.methods`. The default, "del", solves the discrete Euler-Lagrange
    equations. `t_end` replaces the problem's. `h` is a positive time, even in a run that goes backwards. For an
    `Adaptive` method, it is the ratio of each step to the method's time scale.

    The first and last states are saved, and every `save_every`-th. `save_at` saves exactly the times that it lists
    instead, in the run's order, by side steps that are then discarded. With `save_states=False` the result
    keeps only times and diagnostics. `observe` maps names to functions of (q, v), which may also take p, h, t
    and parameters by name, and fill `Trajectory.observed`. None of these changes a bit of the motion.

    `q1` is the position after one step, and starts a two-step scheme in place of the velocity. `resume`
    is an earlier run of the same system, method and `h`, to go on from. `progress` forces the progress
    bar on or off. `checkpoint` is the path of a file that gets the run so far, with any that it resumes, about
    once a minute and when it ends, for whatever reason.

    Raises `StepError` if a step cannot be solved. That error, the `KeyboardInterrupt` of Ctrl-C,
    and whatever an event's handler or a controller's law raises, hold the run so far as `.trajectory`.
    """
    stopwatch = Stopwatch()
    if not isinstance(problem, Problem):
        raise ModelError(f"integrate needs a dm.Problem, but it was given {problem!r:.60}.")
    settings = Settings.checked(method, h, t_end, save_every, save_states, observe, save_at)
    if resume is None:
        require_table_room(*settings.least_table(problem))
    elif q1 is not None:
        raise ModelError("q1 starts a run, so it cannot go with resume.")
    if settings.save_at is not None:
        t0 = resume._checkpoint.grid.t0 if isinstance(resume, Trajectory) else problem.t0
        require_within(settings.save_at, t0, settings.end(problem))
    autosave = None if checkpoint is None else Autosave(checkpoint, resume)

    model, arguments = model_of(problem), (problem, settings.method, settings.h, settings.end(problem))
    model.memo(_warn_of_long_functions, lambda: _warn_of_long_functions(model))
    with waiting(f"compiling {settings.method.name}", progress), recording(quiet=False) as said:
        warn_of_unread([problem], settings.method, settings.observe)
        if resume is None:
            motion, origin = begin(*arguments, q1, states=settings.save_states)
        else:
            motion, origin = go_on(*arguments, resume, states=settings.save_states)
    t = problem.t0 if resume is None else resume._reached
    recorder = Recorder(problem, settings, motion, origin, t, said, stopwatch)
    if autosave and (start := recorder.so_far()):
        autosave.require_suited(start)

    with terminating_gently() if autosave else nullcontext():
        return _finish(recorder, settings.method.name, progress, autosave, said)


def _finish(
    recorder: Recorder, name: str, progress: bool | None, autosave: Autosave | None, said: Sequence[str]
) -> Trajectory:
    """Complete a run, and issue the warnings that have not been `said`. Whatever is raised holds the run so far."""
    run, steps = None, recorder.span.total

    def between_chunks(report: Callable[[int], None], done: int) -> None:
        report(done)
        if autosave and autosave.due and done < steps and (present := recorder.so_far()):
            autosave(present)

    try:
        with progress_bar(name, steps, progress) as report:
            run = recorder.complete(partial(between_chunks, report))
        if autosave:
            autosave(run)
        for message in run.warnings[len(said) :]:
            warn(message)
        return run
    except (Exception, KeyboardInterrupt) as stop:
        run = run or recorder.cut_short()
        if autosave:
            autosave(run)
        if isinstance(stop, Failure):
            raise recorder.error(stop, run) from stop.__cause__
        stop.trajectory = run  # type: ignore[union-attr]
        stop.add_note(f"The run up to t = {run._reached:g} is in this exception's `trajectory`.")
        raise


def _warn_of_long_functions(model: Model) -> None:
    for term in model.equations:
        if (width := term.on.shape[1] * model.size) > _WIDE:
            return warn(
                f"{capital(term.name(0))} is one function of {width:,} coordinates, and may take minutes to compile. "
                "Written as a sum of dm.Term, each on a few coordinates, it compiles in about a second."
            )
