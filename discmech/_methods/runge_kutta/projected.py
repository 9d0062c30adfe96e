"""An error-controlled Runge-Kutta method with coordinate projection (Sherman 2013, chapters 9 and 10).

After each trial step the position, the velocity and the error estimate of each are projected onto the
constraints, in the norms that measure the error. What projection removes does not count against the step.
"""

from __future__ import annotations

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from ... import _checks
from ..._checks import EPSILON, Array
from ..._compile.backend.executable import Executable
from ..._compile.ir.failures import Failure, NotFinite
from ..._compile.ir.memory import View
from ..._compile.ir.program import Clear, Copy, If, Program, Stop, While, not_finite
from ..._compile.tracing.graph import is_finite
from ..._compile.tracing.symbol import SX
from ..._dynamics.formulation import add_scalar
from ..._dynamics.projection import gauss_newton
from ..._errors import ModelError
from ..._model.bound import BoundTerm
from ..._model.model import Model
from ..._solve.elements import Element, Unknowns
from ..._solve.jacobian import Jacobian
from ..auxiliary import Carried, carried_by
from ..method import Method
from ..roles import EVEN
from ..scheme import Scheme
from .explicit import VelocityScheme
from .stages import Stages
from .tableau import Tableau

_TIGHTEST = 1e-14
#: The most trial steps within one h, and the most Gauss-Newton steps in one projection.
_TRIALS, _PROJECTIONS = 200_000, 8
#: Units are too large for a model if they let its relative error be this many times the accuracy.
_LAX = 1000


class Projected(Method):
    """Dormand and Prince's pair of orders 5 and 4. Its steps land on every multiple of `h`, and are at most `h`.

    Each step keeps the root mean square of its error below `accuracy`. A position's error counts in `units`, which are
    one number or shaped like q, and a velocity's in the same units or relative to itself, if that is larger. `name` is
    what runs and studies call the method.
    """

    _error_controlled = _nonholonomic = _degenerate = True

    def __init__(self, *, accuracy: float = 1e-9, units: ArrayLike = 1.0, name: str = "projected-rk45") -> None:
        super().__init__(name, 5, ["constraints"])
        self._accuracy, self._units = _checks.number("accuracy", accuracy), _checks.array("units", units)
        if self._accuracy <= 1e-4:  # its own steps then turn a hinge by less than π, whatever h is
            self._exempt = frozenset({"turns"})
        if self._accuracy < _TIGHTEST:
            raise ModelError(f"accuracy must be at least {_TIGHTEST:g}, but it is {accuracy}.")
        if (self._units <= 0).any():
            raise ModelError(f"units must be positive, but one is {self._units.min():g}.")

    def _with_tolerance(self, tolerance: float) -> Method:
        return Projected(accuracy=tolerance, units=self._units, name=self.name)

    def _build(self, model: Model) -> Scheme:
        units = _checks.array("units", self._units, model.shape) if self._units.ndim else self._units
        return ProjectedScheme(model, self._accuracy, np.broadcast_to(units, model.shape).reshape(model.blocks, -1))


def _dormand_prince() -> tuple[Tableau, Array]:
    """The tableau, with a last stage at the step's end, and the weights of its error estimate."""
    from scipy.integrate import RK45

    a = np.vstack([np.pad(RK45.A, ((0, 0), (0, 2))), [*RK45.B, 0]])
    return Tableau.of(a, a[-1], c=[*RK45.C, 1]), RK45.E


class ProjectedScheme(VelocityScheme):
    """Carries the size of the next trial step. The trial's q, v and t are those of `dynamics`."""

    differentiable = False

    def __init__(self, model: Model, accuracy: float, units: Array) -> None:
        super().__init__(model, drift_order=None)
        self.settings = [accuracy, *np.unique(units)]
        memory, assign, dynamics, layout = self.memory, self.memory.assign, self.dynamics, self.layout
        self._units, self._flawed = memory.constant(units), memory.field()
        self._errors = errors = layout.coordinates(), layout.coordinates()
        self._squares = squares = memory.field(), memory.field()
        q, v, stride = layout.coordinates(), layout.coordinates(), self.carry("stride", memory.field(), EVEN)
        k, done, going, accepted, trials, stuck = (memory.field() for _ in range(6))
        self.trials = trials
        gained = {term: memory.like(work) for term, work in self.work.items()}

        solve = dynamics.accelerate()
        accelerate: Program = [
            dynamics.update,
            dynamics.on_constraints([solve.program, self._flag(solve.check.flag.x)]),
        ]
        tableau, error_weights = _dormand_prince()
        states, z, of_z = carried_by(self), memory.like(layout.z), memory.field()
        f = self.vector_field(accelerate)
        stages = Stages(tableau, f, self.t.x, (q, v), k.x, self.work, elapsed=done.x, states=states, z=z)
        estimate: Program = assign(dict(zip(errors, stages.increment(error_weights, error_weights), strict=True)))
        values = add_scalar(self._flawed, {term: 1 - is_finite(x) for term, x in dynamics.formulation.value().items()})

        # What remains of h is split evenly, so that no sliver is left at its end.
        left = self.h.x - done.x
        size = left / ca.fmax(1, ca.ceil(ca.if_else(stride.x > 0, ca.fabs(left) / stride.x, 0)))
        count, tolerance = (memory.constant(np.array([[x]])).x for x in (float(units.size), accuracy))
        error = ca.sqrt(ca.fmax(squares[0].x, squares[1].x) / count) / tolerance
        if states:
            estimate = [
                estimate,
                self._error_of_z(states, z, stages.increment_of_z(error_weights), k.x, tolerance, of_z),
            ]
            error = ca.fmax(error, ca.sqrt(of_z.x))
        sound = (self._flawed.x == 0) * is_finite(error)
        good = sound * (error <= 1)
        growth = ca.if_else(sound, ca.fmin(5, ca.fmax(0.2, 0.9 * (error + 1e-30) ** -0.2)), 0.2)
        finished = good * (k.x == left)
        tiny = ca.fabs(k.x) < 16 * EPSILON * (ca.fabs(self.t.x) + ca.fabs(self.h.x))
        judge = assign(
            {
                accepted: good,
                stride: growth * ca.fabs(k.x),
                done: done.x + good * k.x,
                going: 1 - finished,
                trials: trials.x + 1,
                stuck: (1 - finished) * ca.logic_or(tiny * (1 - good), trials.x >= _TRIALS),
            }
        )

        def explain(w: Array) -> Failure:
            if trials.of(w)[0] >= _TRIALS:
                advice = "Reduce h, loosen the accuracy, or give units of the model's size."
                return Failure(f"the accuracy needs more than {_TRIALS:,} steps within this one h", advice=advice)
            if name := not_finite([values, solve.program, stages.rates], w):
                return NotFinite(name)
            return Failure(f"the steps shrank to nothing at t = {dynamics.t.of(w)[0]:.9g}")

        keep: Program = [
            Copy(q, dynamics.q),
            [Copy(v, dynamics.v), Copy(z, states.point) if states else []],
            stages.add_work(gained),
            self._monitor_units(accuracy),
        ]
        trial: Program = [
            [] if model.switched else If(accepted, layout.update(q)),
            [Clear(field) for field in (self._flawed, *squares)],
            [assign({k: size}), stages.program, values, estimate],
            [self._project(), judge, Stop(stuck, explain), If(accepted, keep)],
        ]
        switch: Program = layout.update(self.q) if model.switched else []
        self.step = [
            switch,
            [Copy(q, self.q), Copy(v, self.v), [Clear(field) for field in gained.values()]],
            Copy(z, states.z) if states else [],
            [assign({done: 0, going: 1, accepted: 1, trials: 0}), While(going, trial)],
            [Copy(self.q, q), Copy(self.v, v), [assign(add={self.work[term]: gained[term].x}) for term in gained]],
            Copy(states.z, z) if states else [],
        ]

    def _error_of_z(self, states: Carried, z: View, error: SX, k: SX, accuracy: SX, into: View) -> Program:
        """The mean square of the auxiliary states' errors in a trial of k, each over the accuracy times its size.

        No step is accurate in that sense where a state leaves zero with a kink, so a very short one need not be.
        """
        noise, h, t = self.memory.like(z), ca.fabs(self.h.x), ca.fabs(self.t.x)
        allowed = accuracy * ca.fmax(ca.fabs(z.x), ca.fabs(states.point.x)) + 16 * EPSILON * ca.fabs(k) * noise.x
        judged = (ca.fabs(k) > ca.fmax(accuracy * h, 256 * EPSILON * (t + h))) * (allowed > 0)
        shares = {into: ca.if_else(judged, (error / allowed) ** 2 / len(z), 0), self._flawed: 1 - is_finite(error)}
        return [states.find_noise(noise), Clear(into), self.memory.assign(add=shares)]

    def _monitor_units(self, accuracy: float) -> Program:
        """Keeps the largest position, and error in one, of the steps that are accepted. Both count in the units."""
        size, error = self.layout.coordinates(), self.layout.coordinates()

        terms = self.layout.coordinates()

        def reach(w: Array) -> float:
            """How far in a step the terms of the forces would move it, did they not cancel."""
            self.cache.memo(Executable, lambda: Executable(self.dynamics.round_off(terms), unoptimised=True))(w)
            return float((terms.of(w) / self._units.of(w)).max() * self.h.of(w)[0] ** 2)

        def describe(w: Array) -> str | None:
            largest, worst = size.of(w).max(), error.of(w).max()
            if worst <= _LAX * accuracy * largest or not 0 < largest < 1 / _LAX:
                return None
            if largest < 10 * accuracy and reach(w) > 1 / _LAX:
                return None  # a model of unit size, at rest at the origin
            return (
                f"The positions are at most {largest:.1e} in this method's units, so it accepted errors of "
                f"{worst / largest:.1e} of them in a step, where its accuracy is {accuracy:g}. Give "
                "dm.methods.Projected units of the model's size."
            )

        self.layout.monitors["units"] = describe
        self.layout.monitored += [size, error]
        peaks = ((size, self.dynamics.q), (error, self._errors[0]))
        return self.memory.assign({peak: ca.fmax(peak.x, ca.fabs(x.x) / self._units.x) for peak, x in peaks})

    def _flag(self, condition: SX) -> Program:
        return self.memory.assign(add={self._flawed: condition})

    def _project(self) -> Program:
        """Project the trial state and its errors, and sum the weighted squares of those."""
        memory, assign, dynamics, layout = self.memory, self.memory.assign, self.dynamics, self.layout
        x, weight, inverse = (layout.coordinates() for _ in range(3))
        weigh = [
            assign({inverse: scale**2, weight: 1 / scale**2})
            for scale in (self._units.x, ca.fmax(self._units.x, ca.fabs(dynamics.v.x)))
        ]
        measure = [
            assign(add={total: ca.dot(weight.x, error.x**2)})
            for total, error in zip(self._squares, self._errors, strict=True)
        ]
        if not layout.all_constraints:
            return [weigh[0], measure[0], weigh[1], measure[1]]

        groups = {term: layout.multipliers(term, augmented=False) for term in layout.all_constraints}
        G = {term: dynamics.normals(term) for term in groups}
        elements = [Element({x: weight.x * x.x})]
        for term, group in groups.items():
            local = x[term.on]
            elements.append(Element({local: G[term].T @ group.x.x, group.x: G[term] @ local.x}, term.name))
        matrix = Jacobian(memory, Unknowns(x, weight, inverse), list(groups.values()), elements)
        change = matrix.residuals[x.start].x

        def least_change(violations: dict[BoundTerm, SX]) -> Program:
            """Find the least `change` that would make the violations."""
            sides = [assign({matrix.residuals[groups[term].x.start]: c}) for term, c in violations.items()]
            return [Clear(matrix.all_residuals), sides, matrix.substitute]

        def remove(target: View, violations: dict[BoundTerm, SX]) -> Program:
            return [least_change(violations), assign({target: target.x - change})]

        def tangent(error: View) -> Program:
            return remove(error, {term: G[term] @ error[term.on].x for term in groups})

        gaps = {term: dynamics.at(term, term.value) for term in layout.constraints}
        correction: Program = [matrix.factor, least_change(gaps)]
        size = ca.dot(weight.x, (dynamics.q.x - change) ** 2) + EPSILON
        settle, last = gauss_newton(
            dynamics.q, correction, change, weight.x, size, tolerance=(64 * EPSILON) ** 2, iterations=_PROJECTIONS
        )
        # Near a singular position the corrections stall above round-off, so the last need only be small.
        unsettled = self._flag(1 - (last.x <= 1e-20))
        slip = remove(dynamics.v, {term: dynamics.at(term, term.slip) for term in groups})
        return [
            [weigh[0], dynamics.holonomically([settle, unsettled, tangent(self._errors[0])]), measure[0]],
            [weigh[1], matrix.factor, slip, slip, tangent(self._errors[1]), measure[1]],
        ]
