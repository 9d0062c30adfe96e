"""The map that takes a state, and small changes of it, from one time to another."""

from __future__ import annotations

import math

import numpy as np

from .._checks import Array
from .._compile.tracing.trace import named_arguments
from .._errors import ModelError
from .._methods.method import Method
from .._model.terms import state_arguments
from .._multibody.contact.compliant.contacts import PointContact
from .._multibody.parts import parts_of
from .._problem.events import Event, named
from .._problem.problem import Problem, altered, guards_of, model_of
from .._problem.system import bound
from .._results.grid import Grid
from .._run.control.sampler import steps_in_period
from .._run.room import fits, require_room
from .engine import Engine
from .refusals import refuse_beforehand
from .timetable import Span


class Propagator:
    """Steps of the signed size h from the problem's t0. A state is a flow's, and must determine the motion.

    A run may start at any multiple of `stride` steps, which is the period of the controller if there is one.
    """

    def __init__(self, problem: Problem, method: Method, h: float) -> None:
        refuse_beforehand(problem, method, held=False)
        self._problem, self.grid = problem, Grid(problem.t0, h)
        self._period = steps_in_period(problem.controller, abs(h)) if problem.controller else None
        self.stride = self._period or 1
        self._engine = Engine(problem, method, Span(self.grid, self.grid.time(1), 1, self._period), None)
        self._parameters = bound(problem.system).parameter_vector
        self.x0, self.eventful = self._engine.x0, any(event.handler for event in problem.events)

    def __call__(
        self, x: Array, directions: Array, first: int, steps: int, every: int | None = None
    ) -> tuple[Array, Array]:
        """The states of a run from x at the step `first`, and what the columns of `directions` have become at each.

        Those are the first, which is on the constraints, the last, and any after `every` so many steps.
        """
        seeds = self._seeds(directions)
        states, (tangents,) = self._over(first, steps, every or steps).evaluate(
            self._inputs(x)[None],
            lambda evaluation, _: evaluation.sweep(seeds, backwards=False) if seeds.size else evaluation.evaluate(),
            differentiated=bool(seeds.size),
        )
        states = states.reshape(-1, len(x))
        if tangents is None:
            return states, np.zeros((*states.shape, 0))
        if not np.isfinite(tangents).all():
            raise ModelError(
                f"By t = {self.grid.time(first + steps):.9g}, the derivative of the motion is not finite. It may pass "
                "where the model has an infinite slope, graze an event, or be so sensitive that it overflows."
            )
        return states, np.moveaxis(tangents.reshape(-1, *states.shape), 0, -1)

    def basis(self, x: Array, most: int | None = None, scale: Array | float = 1.0) -> Array:
        """Columns that span the changes of x that the constraints allow, or else `most` random ones among those.

        They are orthonormal once their rows are divided by the `scale`.
        """
        n, scale = len(x), np.reshape(scale, (-1, 1))
        count = min(most or n, n)
        require_room(f"{count:,} directions in a state of {n:,} numbers", 64 * n * count, "")
        directions = np.linalg.qr(np.random.default_rng(0).normal(size=(n, count)))[0]
        allowed = self._engine.first_tangents(self._inputs(x)[None], self._seeds(scale * directions))[0].T / scale
        if not np.isfinite(allowed).all():
            raise ModelError("The constraints have no finite derivative at the initial state.")
        vectors, values, _ = np.linalg.svd(allowed, full_matrices=False)
        rank = np.count_nonzero(values > 1e-8)
        # Without constraints, the axes spare small entries the rounding errors of large ones.
        return np.asarray(scale * (np.eye(n) if rank == n else vectors[:, :rank]))

    def problem_at(self, x: Array) -> Problem:
        """The problem that starts from x, moved onto the constraints."""
        return self._engine.problem_at(self._inputs(x))

    def _inputs(self, x: Array) -> Array:
        return np.concatenate([x, self._parameters])

    def _seeds(self, directions: Array) -> Array:
        return np.hstack([directions.T, np.zeros((directions.shape[1], len(self._parameters)))])[None]

    def _over(self, first: int, steps: int, every: int) -> Engine:
        grid, problem = Grid(self.grid.time(first), self.grid.h), self._problem
        end = grid.time(steps)
        if problem.events:
            events = tuple(x if x.function else self._within(x, grid.t0, end) for x in problem.events)
            problem = altered(problem, t0=grid.t0, t_end=end, events=events)
        return self._engine.over(problem, Span(grid, end, every, self._period))

    def _within(self, event: Event, start: float, end: float) -> Event:
        """The event at its set times after the start, up to the end. The part that starts at t0 has that time too."""
        t0, sign = self.grid.t0, math.copysign(1, self.grid.h)
        times = np.array(event.times)
        if event.every:
            first, last = (int(abs(t - t0) / event.every) for t in (start, end))
            if not fits(100 * (last - first)):
                raise ModelError(f"An event would occur {last - first:.3g} times in a few steps. Raise its `every`.")
            times = t0 + sign * event.every * np.arange(max(first, 1), last + 2)
        before, after = (sign * (times - t) - 2 * self.grid.round_off(t) for t in (start, end))
        times = times[(sign * times >= sign * t0 if start == t0 else before > 0) & (after <= 0)]
        times = times.clip(min(start, end), max(start, end))
        return Event(times=times, handler=event.handler, stop=event.stop, project=event.project, name=event.name)


def require_whole_state(problem: Problem, user: str) -> None:
    """Refuse a problem whose motion depends on more than a flow's state. The `user` is the function that was called."""
    if not isinstance(problem, Problem):
        raise ModelError(f"{user} needs a dm.Problem, but it was given {problem!r:.60}.")
    if problem.t_end == problem.t0:
        raise ModelError(f"{user} needs a span of time, but t_end is t0.")
    if problem.controller and problem.controller.memory:
        raise ModelError(
            f"{user} cannot honour a controller's memory, which is no part of the state. Write "
            f"{next(iter(problem.controller.memory))!r} as a dm.Auxiliary, which the law may read."
        )
    if not model_of(problem).mechanism:
        return
    for name, contact in parts_of(model_of(problem)).elements_of(PointContact).items():
        if contact._coefficients["static_friction"]:
            raise ModelError(
                f"{user} cannot honour the friction of the contact {name!r}: where it sticks is no part of the state. "
                "Use dm.forces.HertzContact, whose friction has no memory."
            )


def drive(problem: Problem) -> str | None:
    """What makes the equations depend on the time, if anything does."""
    model = model_of(problem)
    guards = [x for x, event in zip(guards_of(problem), problem.events, strict=False) if x and event.handler]
    for term in (*model.equations, *guards):
        if term.reads_time:
            return term.name(0)
    for name, event in named(problem.events):
        if event.handler:
            label = f"the event {name!r}"
            state = state_arguments(event.handler, label) if model.hamiltonian else ("q", "v")
            names = {"t", *model.parameters, *model.rates}
            if not event.function or "t" in named_arguments(event.handler, label, state, names):
                return label
    return "the controller's sampling" if problem.controller else None


def is_conservative(problem: Problem) -> bool:
    """Whether the form of the equations shows that they keep the energy."""
    model = model_of(problem)
    acted_on = model.forces or model.velocity_constraints or any(event.handler for event in problem.events)
    return not acted_on and not drive(problem)
