"""A variational step in a tree's joint coordinates, whose cost is linear in the size of the tree.

Without loops, the step is first tried with the mass matrix in place of the Jacobian, which is right to O(h). Where
that converges slowly, as under stiff contact or along a taut chain, Newton's method takes over with the exact one.
"""

from __future__ import annotations

from dataclasses import replace

import casadi as ca
import numpy as np

from ..._checks import Array
from ..._compile.ir.program import Clear, Copy, If, Program
from ..._dynamics.bound_model import BoundModel
from ..._errors import ModelError
from ..._model.jumps import may_jump
from ..._model.model import Model
from ..._multibody.custom import Custom
from ..._multibody.jointspace.armature import spanning_tree
from ..._multibody.jointspace.coordinates import JointCoordinates
from ..._multibody.jointspace.loads import JointTerm, in_joints
from ..._multibody.jointspace.recursions import Recursions
from ..._multibody.jointspace.rows import Bodies
from ..._multibody.jointspace.scales import scales_of
from ..._multibody.jointspace.tree import LINK
from ..._multibody.jointspace.turns import count_turns, watch_turns
from ..._multibody.parts import record_of
from ..._solve.condensed import CondensedNewton
from ..._solve.descent import second_attempt
from ..._solve.elements import Unknowns
from ..._solve.newton import squared_norms
from ..predictor import Predictor, continuation
from ..roles import EVEN, ODD
from ..scheme import Scheme
from ..variational.analysis import Analysis, Rules
from ..variational.forces import LinearForces
from ..variational.quadrature import Quadrature
from ..variational.traced import Traced
from .equations import TreeEquations

#: A coordinate counts as at most this many of its units in Newton's tolerance, so that it cannot loosen the others'.
_FAR = 1e3


class _Termwise(Analysis):
    """The sweeps evaluate L and F at given points, so they serve a rule that is a weighted sum of such calls."""

    def _quadrature(self, traced: Traced) -> Quadrature:
        if traced.gradients or not (quadrature := super()._quadrature(traced)):
            raise ModelError("In joint space a discrete Lagrangian must be a weighted sum of calls of L.")
        return quadrature

    def _discrete_forces(self, own: Traced) -> LinearForces:
        if not (linear := LinearForces.match(own, self._layout)):
            raise ModelError("In joint space each discrete force must be a weighted sum of calls of F.")
        return linear


class JointVariational(Scheme):
    """Carries the configuration x and the momenta p of the tree's freedoms, and reports the bodies' coordinates."""

    starts_many = True

    def __init__(self, model: Model, rules: Rules) -> None:
        super().__init__(rules.with_parts_apart(model))
        memory, dynamics, self.settings = self.memory, self.dynamics, rules.samples()
        tree, shift = spanning_tree(model)
        self._tree = tree
        self._scales = scales = model.memo(scales_of, lambda: scales_of(tree, model))
        self._lacking, self._nodes = (shift > 0) & ~scales.idle, rules.lagrangian.nodes

        r = Recursions(tree, memory, record_of(model).gravity, shift)
        self._bodies = Bodies(r, self.layout, dynamics.q, dynamics.v, dynamics.t)
        self.x, self.p = self.carry_sum("x", EVEN, like=r.x), self.carry_sum("p", ODD, like=r.u)
        weight, inverse = (memory.constant(x[:, None]) for x in (scales.weights, 1 / scales.weights))
        increments = memory.field(tree.size, len(self._nodes) - 1)
        self._unknowns = Unknowns(increments, weight, inverse, memory.constant(shift[:, None]) if shift.any() else None)
        self._predictor = Predictor(self, increments, lambda x: ca.DM(continuation(self._nodes)) @ x)

        self._analysis = analysis = _Termwise(rules, self.layout)
        assert isinstance(analysis.rule, Quadrature) and isinstance(analysis.force_rule, Quadrature | LinearForces)
        both = analysis.rule, analysis.force_rule
        self._equations = equations = TreeEquations(self, tree, both, self._nodes, (self.x, self.p), self._unknowns)
        self.prepare.append(equations.lagrangian.prepare)
        if equations.multipliers:
            self.consistent, self.finest = True, 1000  # a step divides the constraints' rounding error by its length

        self._coordinates = JointCoordinates(self._bodies)
        #: Keeps each body's quaternion on the side where it started. A custom joint's own may change sign, so with
        #: one of those this is the last step's q. Otherwise it is a sign for each body.
        self._follows = any(isinstance(joint, Custom) for joint in tree.kinds)
        self._sides = self.carry(
            "sides", self.layout.coordinates() if self._follows else memory.field(model.blocks), EVEN
        )
        self.locate: Program = [Copy(r.x, self.x), Copy(dynamics.t, self.t), self._locate()]
        self.observe = [self.locate, self._find_velocities()]
        self.step = [self._update(), equations.begin, self._solve(), self._commit()]
        self.initialise = self._initialiser()

    # The step.

    def _solve(self) -> Program:
        memory, unknowns, equations = self.memory, self._unknowns, self._equations
        reference, units = memory.field(1, 2), memory.constant(self._scales.units[:, None])
        measure: list[Program] = [Clear(reference)]
        for group in self._tree.groups:
            x, unit, ball = self.x[group.configuration].x, units[group.freedoms].x, group.mobilizer.joint._ball
            size = unit + ca.fmin(ca.fabs(ca.vertcat(x[:-4, :], ca.SX(3, 1)) if ball else x), _FAR * unit)
            measure += memory.assign(add={reference: squared_norms(unknowns.weight[group.freedoms].x, size)})

        self._newton = newton = CondensedNewton(
            memory, unknowns, equations.multipliers, equations.recurrence, reference, self._freedom
        )
        guess, exactly = memory.assign({unknowns.x: self._predictor.guess()}), newton.solve.body
        last, turns = self._predictor.history[0].x, memory.constant(self._scales.turns[:, None]).x
        # Angles repeat, so a step that is too long has roots that are whole turns away from the motion.
        astray = ca.norm_inf(turns * (unknowns.x.x - last)) > np.pi
        refuse = memory.assign({newton.failed: ca.logic_or(newton.failed.x, astray)})
        again = second_attempt(memory, newton, unknowns, equations.multipliers, memory.assign({unknowns.x: last}))
        exactly = [exactly, refuse, again, refuse]
        if not equations.multipliers:
            solve = equations.inertia.solve(newton.jacobian.residuals[unknowns.x.start])
            quickly = newton.solve_with(equations.factor_inertia(with_loads=True), solve)
            count = memory.assign(add={self.iterations: newton.iterations.x})
            exactly = [quickly, If(newton.failed, [count, guess, exactly])]
        return [measure, guess, replace(newton.solve, body=exactly), newton.check]

    def _commit(self) -> Program:
        assign, equations, predictor = self.memory.assign, self._equations, self._predictor
        history, sizes = predictor.record(lambda x: self._unknowns.weight.x * x[-1] ** 2)
        evaluate = equations.recurrence.evaluate, equations.finish
        return [
            [evaluate, self.require_finite(equations.total, evaluate, "the momentum"), equations.add_work],
            assign(self.accumulate(self.x, equations.dx.x)),
            assign(self.accumulate(self.p, equations.dp.x) | history, add=sizes),
            assign(predictor.judge(ca.SX(1)), add={self.iterations: self._newton.iterations.x}),
            count_turns(self._tree, self.layout, self.x),
        ]

    def _update(self) -> Program:
        """Bring the discrete states up to date and show the monitors the position, if possible without the bodies."""
        tree, layout, r, assign = self._tree, self.layout, self._bodies.recursions, self.memory.assign
        terms = [*layout.model.updates, *(term.traced for term, _ in layout.peaks if term.traced)]
        if (
            self._follows
            or any(term.taps is not None and term.taps.size for term in self._equations.on_bodies)
            or any(may_jump(term) for term in layout.model.lagrangian)
            or not all(in_joints(term, tree) for term in terms)
        ):
            q, last = self.dynamics.q, self._predictor.history[0].x[-1]
            watch = watch_turns(self._bodies, self.h)
            move = [assign({r.u: last / self.h.x}), r.move, r.body_velocities(q, self.dynamics.v), watch]
            return [self.locate, Copy(self._sides, q) if self._follows else [], layout.update(q), move if watch else []]
        program = []
        for original, peak in layout.peaks:
            assert original.traced
            joints = JointTerm(original.traced, tree, layout)
            x = self.x[joints.configuration].x
            value = joints.term.at(joints.term.value, joints.state(x, 0 * x)[0], None, self.t.x)
            program += assign({peak: ca.fmax(peak.x, value)})
        return program

    def _freedom(self, k: int) -> str:
        tree, link = self._tree, int(self._tree.freedoms[k, LINK])
        if tree.joint[link] < 0:
            return f"body {tree.parts.bodies[tree.body[link]].name!r}"
        return tree.parts.joint_labels()[int(tree.joint[link])]

    # From and to the bodies.

    def _locate(self) -> Program:
        r, q, assign = self._bodies.recursions, self.dynamics.q, self.memory.assign
        balls = [g for g in self._tree.groups if g.mobilizer.joint._ball]
        normalise = [assign({(x := r.x[g.configuration]): g.mobilizer.normalised(x.x)}) for g in balls]
        self._place: Program = [normalise, r.place]
        if self._follows:
            return [self._place, r.locate(q, self._sides)]
        return [self._place, r.locate(q), assign({q: ca.vertcat(q.x[:3], self._sides.x * q.x[3:])})]

    def _find_velocities(self) -> Program:
        dynamics, equations, r, assign = self.dynamics, self._equations, self._bodies.recursions, self.memory.assign
        if not equations.multipliers:
            solve = [
                equations.set_motion(None),
                equations.factor_inertia(with_loads=False),
                equations.inertia.solve(r.u),
            ]
            return [Copy(r.u, self.p), solve, self._stop_idlers(), r.move, r.body_velocities(dynamics.q, dynamics.v)]
        # The carried p is only first-order accurate off the hidden constraint, so output projects a copy.
        p, settle = self.layout.coordinates(), []
        for term in set(self.work) & set(self.layout.constraints):
            self.reported_work[term] = self.memory.like(self.work[term])
            settle += assign({self.reported_work[term]: self.work[term].x + dynamics.power(term)})
        return [Clear(dynamics.v), self._coordinates.on_bodies(self.p, p), dynamics.project(p).checked, settle]

    def _stop_idlers(self) -> Program:
        """A freedom that moves no inertia has no velocity to speak of, unless a constraint gives it one."""
        idle, u = np.flatnonzero(self._scales.idle & bool(self._unknowns.regularisation)), self._bodies.recursions.u
        return self.memory.assign({u[idle]: 0}) if idle.size and not self._equations.multipliers else []

    def _initialiser(self) -> Program:
        r, q, assign, read = self._bodies.recursions, self.dynamics.q, self.memory.assign, self._coordinates.read
        sides: Program = Copy(self._sides, q)
        if not self._follows:
            found = self.layout.coordinates()
            sides = [self._place, r.locate(found), assign({self._sides: ca.sign(ca.dot(found.x[3:], q.x[3:]))})]
        return [
            [Copy(self.dynamics.t, self.t), read("position", r.a), r.configure(r.a), Copy(self.x, r.x), sides],
            [read("velocity", r.u), self._stop_idlers(), self._equations.legendre_transform(r.u)],
            self._predictor.start(ca.DM(self._nodes[1:]) * self.h.x * r.u.x),
        ]

    def validate(self, system: BoundModel, q: Array, v: Array, t: float) -> None:
        self._analysis.validate(system, q, t)
        if self._lacking.any() and np.any(self.dynamics.is_singular(system.shared, q, v, t, constraints=False)):
            raise ModelError(
                f"A motion of {self._freedom(int(self._lacking.argmax()))} has no inertia, as a thin rod's spin on a "
                "ball joint has none. A variational step in joint coordinates would couple it to the other motions. "
                "Give the body some inertia, take that freedom out of the joint, or use 'del' or 'galerkin4'."
            )
