"""The discrete Euler-Lagrange equations in a tree's joint coordinates (Wendlandt 1997, section 2.3).

With the configurations x₀ … xₛ of a step, Dₖ = ∂L_d/∂xₖ - Gₖᵀλₖ, and ẋ = N(x) u for the joints' velocities u:

    p₀ + N₀ᵀD₀ = 0,    NₖᵀDₖ = 0 for the stages,    g(xₖ) = 0 for k ≥ 1,    p₁ = NₛᵀDₛ.

The constraints g are those that the tree does not keep by itself. N is the identity, but for a quaternion. The rule
sees that as four coordinates, of which L reads only the direction, so a rotation of the whole acts linearly on x and
its momentum is exact. The unknown for a quaternion is a turn, which keeps it of unit length.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import casadi as ca
import numpy as np

from ..._checks import Indices
from ..._compile.ir.memory import View
from ..._compile.ir.program import Clear, Program
from ..._compile.tracing.symbol import SX, Operand
from ..._model.bound import BoundTerm
from ..._model.model import TracedTerm
from ..._multibody.jointspace.articulated import ArticulatedInertia
from ..._multibody.jointspace.lagrangian import TreeLagrangian
from ..._multibody.jointspace.loads import Frames, OnBodies, OnJoints, Sampled, in_joints
from ..._multibody.jointspace.rows import unheld
from ..._multibody.jointspace.tree import DEPTH, LINK, Group, Tree
from ..._solve.condensed import Recurrence, Sweep, SweepAssignment, execute
from ..._solve.elements import Multipliers, Unknowns
from ..scheme import Scheme
from ..symbols import Step
from ..variational.forces import LinearForces
from ..variational.parts import part_of
from ..variational.quadrature import Point, Quadrature, at_nodes


class TreeEquations:
    """The `unknowns` have a row for each freedom, with its increment at each node after the first.

    L is evaluated at the *points* of the `rule`'s calls, F at those of the `force_rule`, and g at the nodes.
    Execute `begin` before each step's solve. After it and `recurrence.evaluate`, `finish` leaves the changes in
    `dx` and `dp`, and `add_work` counts the work.
    """

    def __init__(
        self,
        scheme: Scheme,
        tree: Tree,
        rules: tuple[Quadrature, Quadrature | LinearForces],
        nodes: Sequence[float],
        state: tuple[View, View],
        unknowns: Unknowns,
    ) -> None:
        self._scheme, self._tree, self._nodes, self._unknowns = scheme, tree, nodes, unknowns
        (self._rule, self._force_rule), (self._x, self._p) = rules, state
        layout, memory, model = scheme.layout, scheme.memory, scheme.layout.model
        self._constraints, self._K = unheld(tree, model), self._rule.inertia
        self.dx, self.dp, self.total = memory.like(self._x), memory.like(self._p), memory.field()

        some_step = self._step(tree.groups[0])
        count, called = len(self._points(some_step)), len(self._rule.calls(some_step)[0])
        first_force = 0 if self._force_rule is self._rule else called
        self._at_nodes = range(count)[count - len(nodes) :]
        bodies = [term for term in layout.lagrangian if term.traced and term.traced.owners is None]
        loads = {term: self._rule.calls_of(term) for term in layout.lagrangian if term not in bodies}
        loads |= {term: [first_force + j for j in self._force_rule.calls_of(term)] for term in layout.forces}
        loads = {term: points for term, points in loads.items() if points}
        kinetic = self._rule.calls_of(bodies[0])
        heavy = [j for term in bodies if part_of(term) == "gravity" for j in self._rule.calls_of(term)]
        moving = [j for term in layout.forces for j in loads.get(term, ())]
        self.lagrangian = L = TreeLagrangian(
            tree, layout, count, kinetic=kinetic, heavy=heavy if part_of(bodies[0]) else kinetic, moving=moving
        )
        self._middle = kinetic[len(kinetic) // 2]
        self.inertia = ArticulatedInertia(L, self._middle)

        #: For each point: its time, its weight in the work, and how its ∂F/∂x and ∂F/∂ẋ enter the Jacobian's diagonal.
        self._times, self._weights, self._slopes = memory.field(count), memory.field(count), memory.field(count, 2)
        self.begin: Program = self._coefficients(some_step)

        uses = [(term.traced, points) for term, points in loads.items() if term.traced]
        uses += [(traced, list(self._at_nodes)) for traced in self._constraints]
        #: The terms that read the bodies.
        self.on_bodies = [traced for traced, _ in uses if not in_joints(traced, tree)]
        points = sorted({j for traced, points in uses if traced in self.on_bodies for j in points})
        touched = [traced.on.ravel() for traced in self.on_bodies]
        self._frames = Frames(L, np.concatenate(touched), points) if touched else None

        self.finish: list[Program] = [self._changes(group) for group in tree.groups]
        self.add_work: list[Program] = []
        self._on_diagonal: list[Program] = []
        self.multipliers: list[Multipliers] = []
        self._equations = [self._balances(group) for group in tree.groups]
        self._places: dict[View, Indices] = {}
        self._loads = [self._load(term, points) for term, points in loads.items()]
        self._loads += [self._reaction(traced) for traced in self._constraints]
        self.recurrence = self._recurrence()

    # The step's symbols and points.

    def _step(self, group: Group) -> Step:
        """As one of the group's joints sees it."""
        scheme, s, slots = self._scheme, len(self._nodes) - 1, self._unknowns.x[group.freedoms]
        x, p = self._x[group.configuration].x, self._p[group.freedoms].x
        increments = [group.mobilizer.increment(x, turn.T) for turn in ca.vertsplit(slots.x.reshape((s, -1)))]
        term = BoundTerm(x.numel(), group.links[:, None], str)
        return Step(term, scheme.t.x, scheme.h.x, x, p, self._nodes, increments, slots, (), ca.SX(1))

    def _points(self, step: Step) -> list[tuple[Point, Point, Operand]]:
        """For each: where it is, a point that spreads its gradient over the nodes, and the weight of that."""
        points, w = self._rule.calls(step)
        found: list[tuple[Point, Point, Operand]] = [(point, point, w[j]) for j, point in enumerate(points)]
        none = ca.SX(1, len(self._nodes))
        if self._force_rule is not self._rule:
            points, C = self._force_rule.calls(step)
            for point, shares in zip(points, ca.horzsplit(C), strict=True):
                found.append((point, replace(point, A=shares.T, B=none, alpha=ca.sum1(shares), beta=0), 1))
        for node, row in zip(self._nodes, ca.vertsplit(ca.SX.eye(none.numel())), strict=True):
            found += [(point := Point(step, row, none, 1, 0, ca.SX(node)), point, 1)] * bool(self._constraints)
        return found

    def _coefficients(self, step: Step) -> Program:
        rows, mean = [], ca.DM(np.linalg.inv(self._K)) / len(self._K)
        for point, spread, weight in self._points(step):
            shares = -step.h * weight * mean @ spread.A[:-1].T
            time, work = step.t0 + point.fraction * step.h, weight * spread.alpha
            rows.append([time, work, ca.vertcat(point.A[1:] @ shares, point.B[1:] @ shares)])
        fields, every = (self._times, self._weights, self._slopes), np.arange(len(rows))[None]
        return self._scheme.memory.assign(
            {x[every]: ca.vertcat(*column) for x, *column in zip(fields, *rows, strict=True)}
        )

    def _at_every_point(self, field: View, group: Group) -> View:
        L = self.lagrangian
        return field[np.hstack([L.rows(group.configuration, point) for point in range(L.count)])]

    def _interpolation(self, group: Group) -> SweepAssignment:
        step = self._step(group)
        motion = ca.vertcat(
            *(point(ca.vec(ca.horzcat(step.term.q, step.term.v).T)) for point, *_ in self._points(step))
        )
        return SweepAssignment({self._at_every_point(self.lagrangian.motion, group): motion}, reads=[step.slots])

    # The equations at the top of this file.

    def _derivatives(self, group: Group, step: Step) -> tuple[View, list[SX], SX]:
        """What they read, each NₖᵀDₖ, and the sum of those, formed without the momenta that cancel in it."""
        gradient, points = self._at_every_point(self.lagrangian.gradient, group), self._points(step)
        covectors = [ca.vertcat(x[::2], x[1::2]) for x in ca.vertsplit(gradient.x, 2 * step.q0.numel())]
        D, total = at_nodes(step, [(spread, w, x) for (_, spread, w), x in zip(points, covectors, strict=True)])
        u = ca.SX.sym("u", group.freedoms.shape[1])
        N, at_zero, *moved = (
            ca.jacobian(group.mobilizer.rate(x, u), u) for x in (step.q0, ca.SX.zeros(step.q0.shape), *step.increments)
        )
        changes = [ca.sparsify(x - at_zero).T @ Dk for x, Dk in zip(moved, D[1:], strict=True)]  # N is affine in x
        each = [N.T @ Dk + change for Dk, change in zip(D, [ca.SX(0), *changes], strict=True)]
        return gradient, each, sum(changes, N.T @ total)

    def _balances(self, group: Group) -> SweepAssignment:
        """They are multiplied by -h K⁻¹, so that each has about the mass matrix as its Jacobian."""
        step = self._step(group)
        gradient, (D0, *stages, _), _ = self._derivatives(group, step)
        balances = -step.h * ca.horzcat(step.p0 + D0, *stages)
        return SweepAssignment(
            {step.slots: ca.vec(ca.DM(np.linalg.inv(self._K)) @ balances.T)}, reads=[gradient, step.slots]
        )

    def _changes(self, group: Group) -> Program:
        step = self._step(group)
        impulse = self._derivatives(group, step)[2]
        changes = {self.dx[group.configuration]: step.u, self.dp[group.freedoms]: impulse}
        return self._scheme.memory.assign(changes, add={self.total: ca.sum1(impulse)})

    def _sampled(self, traced: TracedTerm, points: Sequence[int], *, moving: bool = False) -> Sampled:
        if self._frames is None or traced not in self.on_bodies:
            return OnJoints(traced, points, self._times, self.lagrangian)
        return OnBodies(traced, points, self._times, self._frames, moving=moving)

    def _load(self, original: BoundTerm, points: Sequence[int]) -> SweepAssignment:
        """A potential's or a force's share of ∂L/∂x + F."""
        assert original.traced
        scheme, is_force = self._scheme, original in self._scheme.layout.forces
        at = self._sampled(original.traced, points, moving=is_force)
        term, assign = at.term, scheme.memory.assign
        if original in scheme.work:
            power = ca.dot(term.value, term.v) if is_force else -ca.jacobian(term.value, term.t)
            self.add_work += assign(
                add={scheme.work[original][at.instances]: self._weights[at.points].x * at.at(power)}
            )
        if not is_force:  # a potential may have a gradient outside its domain, as a logarithm does
            self.finish += assign(add={self.total: at.at(term.value)}, name=term.name)
        if isinstance(at, OnJoints):
            effort = term.value if is_force else ca.gradient(term.value, term.q)
            slopes = ca.horzcat(*(ca.diag(ca.jacobian(effort, x)) for x in (term.q, term.v)))
            share = at.at(slopes) @ self._slopes[at.points].x
            if share.nnz():
                self._on_diagonal += assign(add={self.inertia.diagonal[term.on]: ca.if_else(share > 0, share, 0)})
        values = at.force(term.value) if is_force else at.gradient(term.value)
        return SweepAssignment(values, reads=at.reads, adds=True, name=term.name, rough=is_force)

    def _reaction(self, traced: TracedTerm) -> SweepAssignment:
        """Adds the equations g(xₖ) = 0, and gives -Gₖᵀλₖ. The solver's multipliers y have K y = h λ."""
        scheme, s, count = self._scheme, len(self._K), len(traced.on)
        memory, y = scheme.memory, scheme.memory.field(count * s, traced.width)
        self.multipliers.append(Multipliers(y))

        at = self._sampled(traced, self._at_nodes[1:])
        g, on_joints = at.term, isinstance(at, OnJoints)
        inverse = self._unknowns.inverse if on_joints else scheme.dynamics.metric.inverse
        scale = at.at(g.normals) ** 2 @ inverse[g.on].x
        self._equations.append(SweepAssignment({y: at.at(g.value)}, reads=at.reads, name=g.name, scale=scale))
        self._places[y] = np.array([self._last_link(links, joined=traced.joints is not None) for links in at.links])

        at = self._sampled(traced, self._at_nodes[:-1])
        g, own = at.term, y[at.instances[:, None] * s + np.arange(s)]
        multiplier = own.x.reshape((-1, s)) @ memory.constant(np.tile(self._K, (count, 1))).x / scheme.h.x
        for original, work in scheme.work.items():
            if original.traced is traced:
                self.add_work += memory.assign(add={work[at.instances]: ca.dot(at.at(g.offset), multiplier)})
        return SweepAssignment(
            at.gradient(-ca.dot(multiplier, g.value)), reads=[*at.reads, own], adds=True, name=g.name
        )

    # What the solver needs.

    def _last_link(self, links: Indices, *, joined: bool) -> int:
        """The innermost link whose joint changes a function of those links. No common motion changes a joint's."""
        ends, last = {*links.tolist(), *[-1] * (not joined or len(links) == 1)}, int(links.max())
        while len(ends) > 1:
            ends.remove(last := max(ends))
            ends.add(int(self._tree.parent[last]))
        return last

    def _recurrence(self) -> Recurrence:
        L, frames = self.lagrangian, self._frames
        interpolate: Sweep = [self._interpolation(group) for group in self._tree.groups]
        sweeps = [
            L.sweeps[0],
            *([frames.sweeps[0], self._loads, frames.sweeps[1]] if frames else [self._loads]),
            L.sweeps[1],
        ]
        evaluate: Program = [
            execute(interpolate),
            L.place,
            L.clear,
            frames.clear if frames else [],
            *map(execute, sweeps),
        ]
        links = (frames.intermediates if frames else {}) | L.intermediates
        # The tree is eliminated from its leaves. The ground's rows come first, where they fill nothing.
        places = {field: np.where(x < 0, -len(self._tree.joint), -x) for field, x in links.items()}
        places[self._unknowns.x] = -self._tree.freedoms[:, LINK]
        places |= {y: -x for y, x in self._places.items()}
        depth = 1 + int(self._tree.freedoms[:, DEPTH].max())
        return Recurrence(evaluate, [interpolate, *sweeps], self._equations, places, depth)

    def factor_inertia(self, *, with_loads: bool) -> Program:
        """Factor the mass matrix in the middle of the step, if asked with the joints' own stiffness and damping."""
        L, diagonal, shift = self.lagrangian, self.inertia.diagonal, self._unknowns.regularisation
        fixed = [x[np.arange(len(diagonal))].x for x in (L.armature, shift) if x]
        begin = L.memory.assign({diagonal: sum(fixed)}) if fixed else Clear(diagonal)
        return [begin, self._on_diagonal if with_loads else [], self.inertia.factor]

    def set_motion(self, u: View | None) -> Program:
        """Put every point at the start of the step, with those velocities or none, and place the links."""
        L, program = self.lagrangian, []
        for group in self._tree.groups:
            x = self._x[group.configuration].x
            rate = group.mobilizer.rate(x, u[group.freedoms].x) if u else ca.SX.zeros(x.shape)
            motion = ca.repmat(ca.vec(ca.horzcat(x, rate).T), L.count)
            program += L.memory.assign({self._at_every_point(L.motion, group): motion})
        return [program, L.place]

    def legendre_transform(self, u: View) -> Program:
        """Set p = Nᵀ ∂L/∂ẋ from the velocities."""
        L, program = self.lagrangian, []
        for group in self._tree.groups:
            by_rate, own = L.gradient[L.rows(group.configuration, self._middle)].x[1::2], u[group.freedoms].x
            N = ca.jacobian(group.mobilizer.rate(self._x[group.configuration].x, own), own)
            program += L.memory.assign({self._p[group.freedoms]: N.T @ by_rate})
        return [self.set_motion(u), L.clear, *map(execute, L.sweeps), program]
