"""The generalized-α method, in the form that meets the equations of motion and the constraints at each step's end:

    q₁ = q₀ + h v₀ + h² ((½ - β) a₀ + β a₁),        v₁ = v₀ + h ((1 - γ) a₀ + γ a₁),
    (1 - αm) a₁ + αm a₀ = (1 - αf) v̇₁ + αf v̇₀,      M(q₁) v̇₁ = f(q₁, v₁, t₁) - G₁ᵀλ,      g(q₁) = 0.

v̇ is the acceleration, and a is an auxiliary one that lags it by a fraction of a step. The equations and the
coefficients are those in the theory manual of Kynema, without its Lie group.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import casadi as ca

from .. import _checks
from .._compile.ir.memory import View
from .._compile.ir.program import Clear, Copy, If, Program
from .._compile.tracing.symbol import SX
from .._dynamics.formulation import add_vector
from .._errors import ModelError
from .._model.bound import BoundTerm
from .._model.model import Model, momentum, pull_back, rate
from .implicit import Implicit
from .method import Method
from .roles import EVEN, ODD, Role
from .scheme import Scheme
from .symbols import Step


class GeneralizedAlpha(Method):
    """The generalized-α method of order 2, with the constraints on the positions (index 3).

    A vibration that is far too fast for the step shrinks by the factor `spectral_radius` in each step, in the long run.
    At 0 it is gone after three steps. At 1 nothing is damped, and the method is the trapezoidal rule, which cannot take
    constraints. `name` is what runs and studies call the method.
    """

    _composable = False
    _staged = True  # its accelerations would couple a thin rod's spin to its swing, as stages do

    def __init__(self, *, spectral_radius: float = 0.8, name: str = "generalized-alpha") -> None:
        super().__init__(name, 2, ["constraints"])
        self._radius = _checks.number("spectral_radius", spectral_radius)
        if not 0 <= self._radius <= 1:
            raise ModelError(f"spectral_radius must be from 0 to 1, but it is {spectral_radius}.")

    def _build(self, model: Model) -> Scheme:
        if self._radius == 1 and model.constraints:
            raise ModelError(
                f"With constraints, joints or rigid bodies, {self.name!r} is unstable unless it damps. Give it a "
                "spectral_radius below 1, or use 'del', which needs no damping."
            )
        return GeneralizedAlphaScheme(model, self._radius)


class _Memory(NamedTuple):
    """A quantity that one step leaves to the next."""

    carried: View
    #: The value that the present step starts from.
    start: View
    #: What the continuous equations make of it, once they are solved. It differs from that by a multiple of hᵒʳᵈᵉʳ.
    consistent: SX
    order: int


class GeneralizedAlphaScheme(Implicit):
    """Carries v, a and v̇. The carried p is only ∂L/∂v, from which the output is projected."""

    def __init__(self, model: Model, radius: float) -> None:
        super().__init__(model)
        self.settings = [radius]
        self.alpha_m, self.alpha_f = (2 * radius - 1) / (radius + 1), radius / (radius + 1)
        self.gamma = 1 / 2 + self.alpha_f - self.alpha_m
        self.beta = (self.gamma + 1 / 2) ** 2 / 4
        # The equations of motion are multiplied by h² times this, so that their derivative by u is near M.
        self.reaction_share = self.beta * (1 - self.alpha_f) / (1 - self.alpha_m)

        dynamics, coordinates = self.dynamics, self.layout.coordinates
        self._memories: list[_Memory] = []
        self._motion = [
            self._remember("v", coordinates(), ODD, dynamics.v.x, order=2),
            self._remember("a", coordinates(), EVEN, dynamics.x.x, order=1),
            self._remember("acceleration", coordinates(), EVEN, dynamics.x.x, order=2),
        ]
        #: The size of the step that left them, or zero before the first.
        self._last_h = self.carry("last_h", self.memory.field(), EVEN)
        #: Ends a step. By then q has moved on, so that the symbol q₀ stands for q₁.
        self._keep: list[Program] = [Copy(self._last_h, self.h)]

        for L in self.layout.lagrangian:
            p, acceleration = L.derive(momentum), ca.SX.sym("a", L.v.numel())
            dp_dt = rate(p, L.q, L.v, L.t) + ca.jtimes(p, L.v, acceleration)
            self._add_force(self.symbols(L), ca.gradient(L.value, L.q) - dp_dt, acceleration)
        for F in self.layout.forces:
            self._add_force(self.symbols(F), F.value, ca.SX.sym("a", F.v.numel()), rough=True)
        for g in self.layout.constraints:
            self._add_constraint(self.symbols(g))
        self.finish(self._new_motion)

        v = self._motion[0].carried
        momenta = {L: L.at(L.derive(momentum), self.q[L.on].x, v[L.on].x, self.t.x + self.h.x) for L in self._massive}
        set_out = self._set_out()
        self.step = [set_out, self.step, self._keep, Clear(self.p), add_vector(self.p, momenta)]
        self.initialise = [self.initialise, Copy(v, dynamics.v), Clear(self._last_h)]
        self.observe = self.observer(v.x)

    @property
    def _massive(self) -> list[BoundTerm]:
        return [L for L in self.layout.lagrangian if ca.depends_on(L.value, L.v)]

    def _remember(self, name: str, field: View, role: Role, consistent: SX, *, order: int) -> _Memory:
        self._memories.append(_Memory(self.carry(name, field, role), self.memory.like(field), consistent, order))
        return self._memories[-1]

    def _newmark(self, u: SX, v0: SX, a0: SX, dv0: SX) -> tuple[SX, SX, SX]:
        """v₁, a₁ and v̇₁, given u = q₁ - q₀."""
        h, beta, gamma, alpha_m, alpha_f = self.h.x, self.beta, self.gamma, self.alpha_m, self.alpha_f
        a1 = ((u - h * v0) / h**2 - (1 / 2 - beta) * a0) / beta
        v1 = v0 + h * ((1 - gamma) * a0 + gamma * a1)
        dv1 = ((1 - alpha_m) * a1 + alpha_m * a0 - alpha_f * dv0) / (1 - alpha_f)
        return v1, a1, dv1

    def _new_motion(self, u: SX) -> dict[View, SX]:
        new = self._newmark(u, *(x.start.x for x in self._motion))
        return {x.carried: value for x, value in zip(self._motion, new, strict=True)}

    def _add_force(self, step: Step, force: SX, acceleration: SX, *, rough: bool = False) -> None:
        """Add a term's share of f - M v̇ at the end of the step."""
        term = step.term
        v1, _, dv1 = self._newmark(step.u, *(x.start[term.on].x for x in self._motion))
        at_end = ca.substitute(term.at(force, step.q1, v1, step.t1), acceleration, dv1)
        self.add_to_balances(step, [self.reaction_share * step.h * at_end], rough=rough)
        # L can fail where its gradient does not.
        self.add_impulse(step, ca.SX(*force.shape), ca.sum1(term.at(term.value, step.q1, v1, step.t1)))
        if term not in self.layout.forces:
            self.add_midpoint_work(step)
        elif term in self.work:
            self._add_force_work(step, at_end)

    def _add_force_work(self, step: Step, at_end: SX) -> None:
        """The mean of the forces that the step took at its ends, along its increment."""
        term, name = step.term, f"force_{len(self._memories)}"
        field, consistent = self.memory.field(len(term.on), at_end.numel()), self.dynamics.at(term, term.value)
        force = self._remember(name, field, EVEN, consistent, order=2)
        kept = term.at(term.value, step.q0, self._motion[0].carried[term.on].x, step.t1)
        self._keep += self.memory.assign({force.carried: kept})
        self.add_work(step, ca.dot(force.start.x + at_end, step.u) / 2)

    def _add_constraint(self, step: Step) -> None:
        g, q = step.term.value, step.term.q
        self.add_constraint(step, lambda _, multiplier: step.at_end(pull_back(g, q, multiplier)), [step.at_end(g)])

    def constraint_work(self, step: Step, multipliers: Sequence[SX], reactions: Sequence[SX]) -> SX:
        """The trapezoidal rule on its power."""
        term, name = step.term, f"power_{len(self._memories)}"
        power = self._remember(name, self.memory.like(self.work[term]), ODD, self.dynamics.power(term), order=2)
        dg_dt, multiplier = self.layout.powers[term], multipliers[0] / (self.reaction_share * step.h**2)
        kept = ca.dot(term.at(dg_dt, step.q0, None, step.t1), multiplier)
        self._keep += self.memory.assign({power.carried: kept})
        return step.h / 2 * (power.start.x + ca.dot(step.at_end(dg_dt), multiplier))

    def _set_out(self) -> Program:
        """Suit what the last step left to this one's size.

        A step divides the slip across the constraints by its size. So before a shorter one, each quantity's departure
        from the continuous equations is scaled down, which keeps the step continuous in h. Any other change starts
        afresh from those equations, as the first step does.
        """
        assign, dynamics, h, last = self.memory.assign, self.dynamics, self.h.x, self._last_h.x
        solves = dynamics.project(self.p), dynamics.accelerate(after_projection=True)
        state = {dynamics.q: self.q, dynamics.v: self._motion[0].carried, dynamics.t: self.t}
        at_start: Program = [[Copy(*pair) for pair in state.items()], dynamics.update]
        ratio = ca.if_else((h * last > 0) * (h**2 < last**2), h / last, 0)
        rescale = [
            assign({x.start: x.consistent + ratio**x.order * (x.start.x - x.consistent)}) for x in self._memories
        ]
        resized = self.memory.field()
        return [
            [Copy(x.start, x.carried) for x in self._memories],
            self._follow_jumps([at_start, [solve.program for solve in solves]]) if self.layout.model.switched else [],
            assign({resized: h != last}),
            If(resized, [at_start, [solve.checked for solve in solves], rescale]),
        ]

    def _follow_jumps(self, solve: Program) -> Program:
        """A controller's new efforts make the accelerations jump. Carrying on with the old ones would lose an order.

        A contact's new mode comes later, within the step, and is not followed. Its damper's first force would be taken
        explicitly, and could throw a light body off.
        """
        assign, states = self.memory.assign, self.layout.discrete_states
        if not states.size:
            return []
        seen = self.carry("last_discrete_states", self.memory.like(states), EVEN)
        present, jumped = self.memory.like(states), self.memory.field()
        self._keep += assign({seen: states.x})

        def add(sign: int, values: View) -> Program:
            return [
                Copy(states, values),
                solve,
                [assign(add={x.start: sign * x.consistent}) for x in self._memories[1:]],
            ]

        return [
            [Clear(jumped), assign(add={jumped: states.x != seen.x})],
            If(self._last_h, If(jumped, [Copy(present, states), add(-1, seen), add(1, present)], shortcut=True)),
        ]
