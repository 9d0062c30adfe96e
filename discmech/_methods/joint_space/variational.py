"""A variational step in a tree's joint coordinates, whose cost is linear in the size of the tree.

Without loops, the step is first tried with the mass matrix in place of the Jacobian, which is right to O(h). Where
that converges slowly, as under stiff contact or along a taut chain, Newton's method takes over with the exact one.
"""

from __future__ import annotations

from dataclasses import replace

import casadi as ca
import numpy as np

from ..._checks import Array
from ..._compile.ir.program import Clear, Copy, Fallback, Program
from ..._dynamics.bound_model import BoundModel
from ..._model.model import Model
from ..._multibody.jointspace.turns import count_turns
from ..._solve.condensed import CondensedNewton
from ..._solve.descent import second_attempt
from ..._solve.elements import Unknowns
from ..._solve.newton import squared_norms
from ..predictor import Predictor, continuation
from ..roles import EVEN, ODD
from ..scheme import TreeState
from ..variational.analysis import Analysis, Rules
from ..variational.forces import LinearForces
from ..variational.quadrature import Quadrature
from ..variational.traced import Traced
from .base import InJoints, whole_turns_away
from .equations import TreeEquations
from .monitors import watch_fast_bases, watch_singular_positions

#: How many past steps the guess follows. The mass matrix gains only a few digits an iteration, so it pays to go far.
_DEPTH = 9
#: A coordinate counts as at most this many of its units in Newton's tolerance, so that it cannot loosen the others'.
_FAR = 1e3


class NotTermwiseError(Exception):
    """The rule needs L or F as one function."""


class _Termwise(Analysis):
    """The sweeps evaluate L and F at given points, so they serve a rule that is a weighted sum of such calls."""

    def _quadrature(self, traced: Traced) -> Quadrature:
        if traced.gradients or not (quadrature := super()._quadrature(traced)):
            raise NotTermwiseError
        return quadrature

    def _discrete_forces(self, own: Traced) -> LinearForces:
        if not (linear := LinearForces.match(own, self._layout)):
            raise NotTermwiseError
        return linear


class JointVariational(InJoints):
    """Carries the configuration x and the momenta p of the tree's freedoms, and reports the bodies' coordinates."""

    starts_many = True

    def __init__(self, model: Model, rules: Rules) -> None:
        super().__init__(rules.with_parts_apart(model))
        self._analysis = analysis = _Termwise(rules, self.layout)
        memory, self.settings = self.memory, rules.samples()
        tree, scales, shift, r = self._tree, self._scales, self._shift, self._bodies.recursions
        self._nodes = rules.lagrangian.nodes
        self.x, self.p = self.carry_sum("q", EVEN, like=r.x), self.carry_sum("p", ODD, like=r.u)
        weight, inverse = (memory.constant(x[:, None]) for x in (scales.weights, 1 / scales.weights))
        increments = memory.field(tree.size, len(self._nodes) - 1)
        self._unknowns = Unknowns(increments, weight, inverse, memory.constant(shift[:, None]) if shift.any() else None)
        self._predictor = Predictor(self, increments, lambda x: ca.DM(continuation(self._nodes)) @ x, _DEPTH)

        assert isinstance(analysis.rule, Quadrature) and isinstance(analysis.force_rule, Quadrature | LinearForces)
        both = analysis.rule, analysis.force_rule
        self._equations = equations = TreeEquations(self, tree, both, self._nodes, (self.x, self.p), self._unknowns)
        self.prepare.append(equations.lagrangian.prepare)
        if equations.multipliers:
            self.consistent, self.finest = True, 1000  # a step divides the constraints' rounding error by its length

        last = memory.assign({r.u: self._predictor.history[0].x[-1] / self.h.x})
        self.observe = [self._follow(self.x), self._find_velocities()]
        self.step = [self._update(equations.on_bodies, last), equations.begin, self._solve(), self._commit()]
        self.initialise = self._initialiser(self._read())
        if not equations.multipliers:
            r = self._bodies.recursions
            self.tree_state = TreeState(r.x, r.u, self._initialiser(self._enter()))

    # The step.

    def _solve(self) -> Program:
        memory, unknowns, equations = self.memory, self._unknowns, self._equations
        reference, units = memory.field(1, 2), memory.constant(self._scales.units[:, None])
        # The cheap iteration leaves a share of its tolerance, always on one side. So a wound angle must not widen that.
        far = _FAR if equations.multipliers else np.pi
        measure: list[Program] = [Clear(reference)]
        for group in self._tree.groups:
            x, unit, ball = self.x[group.configuration].x, units[group.freedoms].x, group.mobilizer.joint._ball
            if ball and not equations.on_bodies:  # the distance flown rounds nothing, so it must not loosen the test
                x = 0 * x
            size = unit + ca.fmin(ca.fabs(ca.vertcat(x[:-4, :], ca.SX(3, 1)) if ball else x), far * unit)
            measure += memory.assign(add={reference: squared_norms(unknowns.weight[group.freedoms].x, size)})

        self._newton = newton = CondensedNewton(
            memory, unknowns, equations.multipliers, equations.recurrence, reference, self._tree.label
        )
        guess, exactly = memory.assign({unknowns.x: self._predictor.guess()}), newton.solve.body
        last, turns = self._predictor.history[0].x, memory.constant(self._scales.turns[:, None]).x
        astray = whole_turns_away(turns, unknowns.x.x, last)
        refuse = memory.assign({newton.failed: ca.logic_or(newton.failed.x, astray)})
        again = second_attempt(memory, newton, unknowns, equations.multipliers, memory.assign({unknowns.x: last}))
        exactly = [exactly, refuse, again, refuse]
        if not equations.multipliers:
            solve = equations.inertia.solve(newton.jacobian.residuals[unknowns.x.start])
            quickly = newton.quasi_newton(equations.factor_inertia(with_loads=True), solve)
            count = memory.assign(add={self.iterations: newton.iterations.x})
            exactly = [quickly, Fallback(newton.failed, [count, guess, exactly])]
        return [measure, guess, replace(newton.solve, body=exactly), newton.check]

    def _commit(self) -> Program:
        assign, equations, predictor = self.memory.assign, self._equations, self._predictor
        history, sizes = predictor.record(lambda x: self._unknowns.weight.x * x[-1] ** 2)
        evaluate = equations.recurrence.evaluate, equations.finish
        return [
            [evaluate, self.require_finite(equations.total, evaluate, "the momentum"), equations.add_work],
            self._watch(),
            assign(self.accumulate(self.x, equations.dx.x)),
            assign(self.accumulate(self.p, equations.dp.x) | history, add=sizes),
            assign(predictor.judge(ca.SX(1)), add={self.iterations: self._newton.iterations.x}),
            count_turns(self._tree, self.layout, self.x),
        ]

    def _watch(self) -> Program:
        """It spoils what the equations have evaluated."""
        layout, tree, equations, x = self.layout, self._tree, self._equations, self._unknowns.x
        program = watch_fast_bases(layout, tree, self._scales, x.x[-1], x.width)
        if equations.multipliers:  # a loop may give inertia where the tree has none
            return program
        expected = ca.DM(continuation(self._nodes)[-1:]) @ self._predictor.history[0].x
        kink = self.memory.constant(self._scales.turns[:, None]).x * ca.fabs(x.x[-1] - expected)
        return [program, watch_singular_positions(layout, equations, kink, x.width)]

    # From and to the bodies.

    def _find_velocities(self) -> Program:
        dynamics, equations, r = self.dynamics, self._equations, self._bodies.recursions
        if not equations.multipliers:
            solve = [
                equations.set_motion(None),
                equations.factor_inertia(with_loads=False),
                equations.inertia.solve(r.u),
            ]
            return [Copy(r.u, self.p), solve, self._stop_idlers(), r.move, r.body_velocities(dynamics.q, dynamics.v)]
        # The carried p is only first-order accurate off the hidden constraint, so output projects a copy.
        p, settle = self.layout.coordinates(), self.work_of_projection()
        return [Clear(dynamics.v), self._coordinates.on_bodies(self.p, p), dynamics.project(p).checked, settle]

    def _stop_idlers(self) -> Program:
        """A freedom that moves no inertia has no velocity to speak of, unless a constraint gives it one."""
        idle, u = np.flatnonzero(self._scales.idle & bool(self._unknowns.regularisation)), self._bodies.recursions.u
        return self.memory.assign({u[idle]: 0}) if idle.size and not self._equations.multipliers else []

    def _initialiser(self, entry: Program) -> Program:
        """`entry` sets the configuration, and the tree's velocities are then in its u."""
        r = self._bodies.recursions
        return [
            [entry, self._stop_idlers(), self._equations.legendre_transform(r.u)],
            self._predictor.start(ca.DM(self._nodes[1:]) * self.h.x * r.u.x),
        ]

    def validate(self, system: BoundModel, q: Array, v: Array, t: float) -> None:
        self._analysis.validate(system, q, t)
        super().validate(system, q, v, t)
