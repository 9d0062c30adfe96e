"""SciPy's error-controlled DOP853 on the compiled accelerations."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from ... import _checks
from ..._checks import EPSILON, Array
from ..._compile.backend.executable import Executable
from ..._compile.ir.failures import Failure, NotFinite
from ..._compile.ir.memory import slots_of
from ..._dynamics.bound_model import BoundModel
from ..._errors import ModelError
from ..._model.model import Model
from ..auxiliary import carried_by
from ..method import Method
from ..roles import EVEN
from ..scheme import PythonStep, Scheme
from .explicit import VelocityScheme

_TIGHTEST = 100 * EPSILON
#: The run fails if this many of the solver's steps average less than this share of h.
_WATCH, _SHORTEST = 3000, 1e-7
#: An absolute tolerance is at least this many rounding errors, and this number, whose square is a number too.
_ROUNDINGS, _LEAST = 16, 1e-150
#: How many of the solver's latest steps are kept, and how many numbers their states may have in all.
_KEPT_STEPS, _KEPT_NUMBERS = 500, 20_000


class Dop853(Method):
    """Dormand and Prince's method of order 8, with SciPy's step control. `h` spaces the output, and bounds a step.

    `rtol` and `atol` are the relative and absolute tolerances on the error of a step. By default each coordinate's
    `atol` is `rtol` times its change in the present step, plus its rounding error. `name` is what runs and studies call
    the method.
    """

    _error_controlled = _interpolates = _nonholonomic = _degenerate = True

    def __init__(self, *, rtol: float = 1e-12, atol: float | None = None, name: str = "dop853") -> None:
        super().__init__(name, 8, ())
        self._tolerances = (
            _checks.positive("rtol", rtol),
            0.0 if atol is None else _checks.positive("atol", atol),
        )
        if rtol <= 1e-7:  # its own steps then turn a hinge by less than π, whatever h is
            self._exempt = frozenset({"turns"})
        if rtol < _TIGHTEST:
            raise ModelError(f"rtol must be at least {_TIGHTEST:.3g}, but it is {rtol}.")

    def _with_tolerance(self, tolerance: float) -> Method:
        rtol, atol = self._tolerances
        return Dop853(rtol=tolerance, atol=atol * tolerance / rtol or None, name=self.name)

    def _takes_hamiltonian(self, model: Model) -> bool:
        return True

    def _build(self, model: Model) -> Scheme:
        return Dop853Scheme(model, self._tolerances)


class Dop853Scheme(VelocityScheme):
    """Carries the start of the solver's latest step, so that its steps need not land on the output times.

    Where the model's forces switch between steps, the solver stops at the end of each.
    """

    interpolates = True

    def __init__(self, model: Model, tolerances: tuple[float, float]) -> None:
        super().__init__(model, drift_order=8)
        self.settings = tolerances
        measure, powers, work = self.powers()
        states, dz, self.noise_of_z = carried_by(self), self.memory.like(self.layout.z), self.memory.like(self.layout.z)
        self.state = np.concatenate([slots_of([self.q, self.v, *([states.z] if states else [])]), work])
        #: Where the equations read the state, but for the work, and where they leave the rates of all of it.
        self.point = slots_of([self.dynamics.q, self.dynamics.fibre, self.layout.z])
        self.rates = np.concatenate([slots_of([self.dynamics.v, self.dynamics.x, dz]), powers])
        #: The time, the size of step to try (zero at first), then q, v, any auxiliary states, and the work.
        self.solver = self.carry("solver", self.memory.field(1, 2 + len(self.state)), EVEN)
        self.execute = Executable(
            [self.accelerate, self.require_defined(), measure, states.find_rates(dz) if states else []]
        )
        self.update = Executable(self.layout.update(self.dynamics.q))
        #: The rounding error of each acceleration, in units of the machine epsilon.
        self.noise = self.layout.coordinates()
        noises = [] if tolerances[1] else [self.dynamics.round_off(self.noise)]
        self.find_noise = Executable([noises, states.find_noise(self.noise_of_z) if states else []], unoptimised=True)

    def start(self, w: Array, system: BoundModel, q: Array, v: Array) -> None:
        super().start(w, system, q, v)
        self.solver.of(w)[:] = np.concatenate([self.t.of(w), [0.0], w[self.state]])

    def python_step(self, w: Array, system: BoundModel) -> PythonStep:
        return _Steps(self, w)


class _Steps:
    """SciPy's solver on one workspace. A new one for each of its steps has no memory but that step's `start`."""

    def __init__(self, scheme: Dop853Scheme, w: Array) -> None:
        self._scheme, self._w, self._n = scheme, w, scheme.q.size
        self._longest, self._switched = abs(scheme.h.of(w)[0]), scheme.layout.model.switched
        self._z = slice(2 * self._n, 2 * self._n + scheme.layout.z.size)
        self._cause: Failure | None = None
        # The search for an event goes over the same steps many times.
        room = min(_KEPT_STEPS, 1 + _KEPT_NUMBERS // len(scheme.state))
        self._recalled = lru_cache(room)(lambda start, bound: self._solve(np.frombuffer(start), bound))

    def __call__(self, t: float, h: float) -> None:
        scheme, w = self._scheme, self._w
        start, bound = scheme.solver.of(w).copy(), t + h if self._switched else h * np.inf
        if self._switched:
            if bound == t:
                return
            start[0], start[1], start[2:] = t, abs(h), w[scheme.state]
            self._update(start)
        with np.errstate(all="ignore"):
            solver, interpolant = self._take(start, bound)
            count, mark = 0, solver.t
            while (t + h - solver.t) * h > 0:
                count += 1
                if count % _WATCH == 0:
                    if abs(solver.t - mark) < _WATCH * _SHORTEST * abs(h):
                        raise Failure(f"the solver is stuck at t = {solver.t:.9g}, as where a force jumps to and fro")
                    mark = solver.t
                start = np.concatenate([[solver.t, solver.h_abs], solver.y])
                solver, interpolant = self._take(start, bound)
            y = interpolant(t + h)
        if not np.isfinite(y).all():
            raise self._cause or NotFinite("the state")
        scheme.solver.of(w)[:], w[scheme.state] = start, y

    def _rates(self, t: float, y: Array) -> Array:
        scheme, w = self._scheme, self._w
        w[scheme.point], w[scheme.dynamics.t.start] = y[: self._z.stop], t
        try:
            if np.isfinite(y).all():
                scheme.execute(w)
                return w.take(scheme.rates)
        except Failure as failure:
            self._cause = failure
        return np.full(len(y), np.nan)  # which makes the solver try a shorter step

    def _update(self, start: Array) -> None:
        self._scheme.dynamics.q.of(self._w)[:] = start[2 : 2 + self._n]
        self._scheme.update(self._w)

    def _take(self, start: Array, bound: float) -> tuple[Any, Callable[[float], Array]]:
        if self._switched:
            return self._solve(start, bound)
        self._update(start)
        return self._recalled(start.tobytes(), bound)

    def _solve(self, start: Array, bound: float) -> tuple[Any, Callable[[float], Array]]:
        solver = self._attempt(start, bound, np.zeros(len(start) - 2))
        if solver.status == "failed" and not self._cause and not self._scheme.settings[1]:
            # A force may jump just here, and no step can place that better than the time is rounded.
            moment = solver.direction * _ROUNDINGS**2 * np.spacing(abs(start[0]))
            change = self._rates(start[0] + moment, start[2:] + moment * solver.f) - solver.f
            solver = self._attempt(start, bound, abs(start[0]) * np.abs(np.nan_to_num(change)))
        if solver.status == "failed":
            raise self._cause or Failure(f"the solver's step shrank to nothing at t = {solver.t:.9g}")
        return solver, solver.dense_output()

    def _attempt(self, start: Array, bound: float, jumps: Array) -> Any:
        from scipy.integrate import DOP853

        self._cause, (rtol, atol) = None, self._scheme.settings
        solver = DOP853(
            self._rates,
            start[0],
            start[2:].copy(),
            bound,
            first_step=min(start[1], abs(bound - start[0])) or None,
            max_step=self._longest,
            rtol=rtol,
            atol=atol or rtol,
        )
        if not np.isfinite(solver.h_abs):
            solver.h_abs = self._longest
        if not atol:
            if not start[1]:  # choosing a first step has moved the point
                self._rates(solver.t, solver.y)
            solver.atol = self._tolerances(min(start[1], self._longest), solver.f, jumps)
        solver.step()
        return solver

    def _tolerances(self, h: float, rates: Array, jumps: Array) -> Array:
        """Those of a step of h from the point last evaluated. The work follows the motion, and has none."""
        scheme, n = self._scheme, self._n
        scheme.find_noise(self._w)
        v, a = np.abs(rates[:n]), np.abs(rates[n : 2 * n])
        # For a Hamiltonian the second half of the state is p, which a mass turns into a speed.
        mass = scheme.dynamics.metric.weight.of(self._w) if scheme.layout.model.hamiltonian else np.ones(1)
        speed = max(v.max(), np.abs(scheme.dynamics.fibre.of(self._w) / mass).max())
        # Constraints carry rounding errors from one coordinate to another.
        noise = h * np.nan_to_num(scheme.noise.of(self._w)).max() + speed + jumps[n : 2 * n].max() / mass.min()
        floor, rtol = _ROUNDINGS * EPSILON * noise, scheme.settings[0]
        noise_of_z = h * np.nan_to_num(scheme.noise_of_z.of(self._w)) + jumps[self._z]
        of_z = rtol * h * np.abs(rates[self._z]) + _ROUNDINGS * EPSILON * noise_of_z
        of_work = np.full(len(rates) - self._z.stop, np.inf)
        return np.hstack([h * (rtol * v + floor), rtol * h * a + mass * floor, of_z, of_work]).clip(_LEAST)
