"""Explicit tableaux: on the accelerations, where they are free to drift off any constraints, and on q and p."""

from __future__ import annotations

from collections.abc import Sequence

import casadi as ca
import numpy as np

from ..._checks import Array
from ..._compile.ir.memory import View
from ..._compile.ir.program import Clear, Copy, Program
from ..._compile.tracing.symbol import Operand
from ..._compile.tracing.unfused import unfused
from ..._dynamics.bound_model import BoundModel
from ..._dynamics.drift import DriftMonitor
from ..._dynamics.formulation import add_scalar, add_vector
from ..._model.model import Model
from ..auxiliary import carried_by
from ..degenerate.two_form import TwoFormMonitor
from ..method import Method
from ..roles import EVEN, ODD, Role
from ..scheme import Scheme
from .stages import Stages, VectorField
from .tableau import Tableau

_EULER = Tableau.of([[0]], [1])
#: Each one's tableau, and whether the position moves with the velocity at the end of the step.
CLASSICAL = {
    "euler": (_EULER, False),
    "semi-implicit-euler": (_EULER, True),
    "rk4": (Tableau.of(np.diag([1 / 2, 1 / 2, 1], k=-1), [1 / 6, 1 / 3, 1 / 3, 1 / 6]), False),
}


class Classical(Method):
    """An explicit method on the accelerations, even without constraints."""

    _nonholonomic = True

    def __init__(self, name: str) -> None:
        super().__init__(name, CLASSICAL[name][0].order, ())
        self._degenerate = not CLASSICAL[name][1]

    def _takes_hamiltonian(self, model: Model) -> bool:
        return not CLASSICAL[self.name][1]

    def _build(self, model: Model) -> Scheme:
        tableau, new_velocity = CLASSICAL[self.name]
        scheme = ExplicitOnAccelerations(model, tableau, new_velocity=new_velocity)
        scheme.settings = ()  # saved runs know these methods by their names alone
        return scheme


class VelocityScheme(Scheme):
    """A scheme that carries q and v, and reports them as they are. Its drift off any constraints has that order.

    For a Hamiltonian's model, p takes the place of v.
    """

    def __init__(self, model: Model, *, drift_order: int | None) -> None:
        super().__init__(model)
        self.q, self.v = self.carry_sum("q", EVEN), self.carry_sum("v", ODD)
        dynamics = self.dynamics
        self.initialise = [Copy(self.q, dynamics.q), Copy(self.v, dynamics.fibre)]
        self.observe = [
            Copy(dynamics.q, self.q),
            Copy(dynamics.fibre, self.v),
            Copy(dynamics.t, self.t),
            dynamics.update,
        ]
        #: Puts the acceleration at the point of `dynamics` into its x.
        self.accelerate: Program = [dynamics.update, dynamics.on_constraints(dynamics.accelerate().checked)]
        if model.all_constraints and drift_order:
            self.layout.attach("drift", DriftMonitor(dynamics, drift_order, self.h))

    def vector_field(self, accelerate: Program) -> VectorField:
        """(q, v)' = (v, a) at the point of `dynamics`, given the program that puts a into its x."""
        dynamics = self.dynamics

        def evaluate(_stage: int, k: Sequence[View]) -> Program:
            return [accelerate, Copy(k[0], dynamics.v), Copy(k[1], dynamics.x)]

        return VectorField(dynamics.t, (dynamics.q, dynamics.fibre), evaluate, dynamics.power)

    def require_defined(self, also: Operand = 0) -> Program:
        """Stop unless L is finite at the point of `dynamics`: it can fail where its gradient does not."""
        assign, total = self.memory.assign, self.memory.field()
        values = add_scalar(total, self.dynamics.formulation.value())
        check = self.require_finite(total, values)
        return [values, assign(add={total: also}), check]

    def start(self, w: Array, system: BoundModel, q: Array, v: Array) -> None:
        self.q.fill(w, q)
        self.v.fill(w, v)


class ExplicitOnAccelerations(VelocityScheme):
    starts_many = True

    def __init__(self, model: Model, tableau: Tableau, *, new_velocity: bool = False) -> None:
        super().__init__(model, drift_order=tableau.order)
        self.settings = tableau.coefficients
        q, v, h = self.q, self.v, self.h.x
        two_form = TwoFormMonitor(self.dynamics, self.t)
        f = self.vector_field([self.accelerate, two_form.compare])
        stages = Stages(tableau, f, self.t.x, (q, v), h, self.work, states=carried_by(self))
        dq, dv = stages.increment(tableau.b, tableau.b_p)
        if new_velocity:
            dq = h * (v.x + dv)
        self.step = [
            [self.layout.update(q), two_form.begin(q.x)],
            stages.program,
            [self.require_defined(ca.sum1(q.x + dq + v.x + dv)), stages.advance_z()],
            two_form.end(q.x + dq, self.t.x + h),
            self.memory.assign(self.accumulate(q, dq) | self.accumulate(v, dv)),
            stages.add_work(self.work),
        ]


class ExplicitRungeKutta(Scheme):
    """On Hamilton's equations, without constraints. Each stage solves ∂L/∂v = p for its velocity."""

    consistent = starts_many = True

    def __init__(self, model: Model, tableau: Tableau) -> None:
        super().__init__(model)
        self.settings = tableau.coefficients
        layout, dynamics, assign, total = self.layout, self.dynamics, self.memory.assign, self.memory.field()
        self.q, self.p = q, p = self.carry_sum("q", EVEN), self.carry_sum("p", ODD)
        guess, P = self.carry("v", layout.coordinates(), Role(odd=True, guess=True)), layout.coordinates()
        forces = {L: dynamics.at(L, ca.gradient(L.value, L.q)) for L in layout.lagrangian}
        forces |= {F: dynamics.at(F, F.value) for F in layout.forces}
        velocity: Program = [dynamics.update, dynamics.project(P).checked]

        def evaluate(_stage: int, k: Sequence[View]) -> Program:
            loads = [add_vector(k[1], forces), add_scalar(total, dynamics.formulation.value())]
            finite = [assign(add={total: ca.sum1(k[1].x)}), self.require_finite(total, loads)]
            return [velocity, Copy(k[0], dynamics.v), Clear(k[1]), loads, finite]

        self.locate = [Copy(dynamics.q, q), Copy(dynamics.t, self.t)]
        self.observe = [self.locate, Copy(dynamics.v, guess), Copy(P, p), velocity]
        f = VectorField(dynamics.t, (dynamics.q, P), evaluate, dynamics.power)
        stages = Stages(tableau, f, self.t.x, (q, p), self.h.x, self.work, states=carried_by(self))
        dq, dp = stages.increment(tableau.b, tableau.b_p)
        self.step = [
            [layout.update(q), Copy(dynamics.v, guess), stages.program],
            [assign(add={total: ca.sum1(q.x + dq + p.x + dp)}), self.require_finite(total, []), stages.advance_z()],
            assign(self.accumulate(q, dq) | self.accumulate(p, dp) | {guess: dynamics.v.x}),
            stages.add_work(self.work),
        ]
        momenta = {term: unfused(share) for term, share in dynamics.formulation.momentum().items()}
        self.initialise = [
            [Copy(q, dynamics.q), Copy(guess, dynamics.v), Copy(dynamics.t, self.t)],
            [Clear(p), add_vector(p, momenta)],
        ]
