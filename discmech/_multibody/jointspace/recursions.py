"""The sweeps over a tree, as programs. Each compiles once for each kind of joint, whatever the tree's size.

Gravity enters as an upward acceleration of the ground. Section numbers are Featherstone's (2008).
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import casadi as ca
import numpy as np

from ..._checks import Array
from ..._compile.ir.memory import Call, Memory, View
from ..._compile.ir.program import Clear, Program
from ..._compile.ir.routine import Routine
from ..._compile.tracing.symbol import SX
from ..._solve.condensed import in_turn
from . import sparse, spatial
from .tree import Group, Tree


class Recursions:
    """The fields of a tree in a workspace. `x` is its configuration, and `u`, `a` and `tau` have a row a freedom.

    Execute `place` once x is set, and `move` once u is too. Loads may then be taken from `bias`, before
    `inverse_dynamics` or `forward_dynamics`. `regularisation` is added to the diagonal of the mass matrix wherever
    that is inverted. The joints' armature is a part of the mass matrix.
    """

    def __init__(self, tree: Tree, memory: Memory, gravity: Array, regularisation: Array) -> None:
        self.tree, self.memory, self.gravity = tree, memory, gravity
        n = len(tree.joint) + 1
        self.x = memory.field(tree.configuration_size)
        self.u, self.a, self.tau = (memory.field(tree.size) for _ in range(3))
        #: Each link's origin, quaternion and rotation matrix.
        self.frames = memory.constant(np.tile(np.concatenate([[0, 0, 0, 1, 0, 0, 0], np.eye(3).ravel()]), (n, 1)))
        self.axes = memory.field(tree.size, 6)
        self.velocities, self.bias = memory.field(n, 6), memory.field(n, 6)
        self.accelerations = memory.constant(np.tile(np.append(-gravity, [0, 0, 0]), (n, 1)))
        self.inertias = memory.field(n, 10)
        self._offsets, self._drift = memory.field(n, 3), memory.field(n, 6)
        self._mounts = memory.constant(tree.mounts)
        self._regularisation = memory.constant(regularisation[:, None]) if regularisation.any() else None
        self._patterns: dict[Group, ca.Sparsity] = {}

    @cached_property
    def armature(self) -> View | None:
        """Each freedom's, unless no joint has any."""
        return self.memory.constant(self.tree.armature[:, None]) if self.tree.armature.any() else None

    def add_armature(self, motion: View, efforts: View) -> Program:
        """Add the armature times the joints' velocities or accelerations."""
        return self.memory.assign(add={efforts: self.armature.x * motion.x}) if self.armature else []

    def each(self, build: Callable[[Group], list[Call]]) -> Program:
        return [build(group) for group in self.tree.groups]

    def sweep(self, build: Callable[[Group], list[Call]], *, inward: bool = False) -> Program:
        """Each group's call on all its links, in their order or against it."""
        groups, direction = self.tree.groups, -1 if inward else 1
        return in_turn([build(group)[0] for group in groups], [direction * group.links for group in groups])

    def _both(self, field: View, group: Group) -> tuple[View, View]:
        """The rows of a group's links, and those of their parents."""
        return field[group.links], field[self.tree.parent[group.links]]

    def _shift(self, group: Group) -> SX:
        return spatial.shift(self._offsets[group.links].x)

    def _axes(self, group: Group) -> SX:
        """The joint's matrix S, without the entries that are always zero."""
        if group not in self._patterns:
            x, u = (ca.SX.sym("x", rows.shape[1]) for rows in (group.configuration, group.freedoms))
            S = group.mobilizer.motion(x, u, ca.SX.sym("constant"))[0]
            self._patterns[group] = spatial.turned(ca.SX.sym("R", 3, 3), S).sparsity()
        return ca.project(self.axes[group.freedoms].x.reshape((6, -1)), self._patterns[group])

    def configure(self, coordinates: View) -> Program:
        """Set x from the joints' coordinates."""
        return self.each(
            lambda group: self.memory.assign(
                {self.x[group.configuration]: group.mobilizer.configuration(coordinates[group.freedoms].x)}
            )
        )

    def normalise(self) -> Program:
        """Bring the quaternions in x to unit length."""
        balls = {self.x[g.configuration]: g.mobilizer for g in self.tree.groups if g.mobilizer.joint._ball}
        return [self.memory.assign({x: mobilizer.normalised(x.x)}) for x, mobilizer in balls.items()]

    def rates(self, x: View, into: View) -> Program:
        """Put there the rate that u gives to the configuration x."""
        return self.each(
            lambda g: self.memory.assign(
                {into[g.configuration]: g.mobilizer.rate(x[g.configuration].x, self.u[g.freedoms].x)}
            )
        )

    @cached_property
    def place(self) -> Program:
        """Forward kinematics, which also turns each link's joint axes and inertia into the world's."""
        own_inertias = self.memory.constant(self.tree.inertias)

        def link(group: Group) -> list[Call]:
            frame, above = self._both(self.frames, group)
            x, mount, inertia = self.x[group.configuration].x, self._mounts[group.links].x, own_inertias[group.links].x
            origin, turn = group.mobilizer.pose(x, mount[7])
            quaternion = spatial.product(above.x[3:7], spatial.product(mount[3:7], turn))
            R = spatial.matrix(quaternion)
            offset = above.x[7:].reshape((3, 3)) @ (mount[:3] + spatial.matrix(mount[3:7]) @ ca.sparsify(origin))
            S = group.mobilizer.motion(x, self.u[group.freedoms].x, mount[7])[0]
            about_origin = R @ spatial.from_triangle(inertia[4:], 3) @ R.T
            return self.memory.assign(
                {
                    frame: ca.vertcat(above.x[:3] + offset, quaternion, ca.vec(R)),
                    self._offsets[group.links]: offset,
                    self.axes[group.freedoms]: spatial.turned(R, S),
                    self.inertias[group.links]: ca.vertcat(
                        inertia[0], R @ inertia[1:4], spatial.triangle(about_origin)
                    ),
                }
            )

        return self.sweep(link)

    @cached_property
    def move(self) -> Program:
        """Velocities, and the accelerations and forces that are due to them alone."""

        def link(group: Group) -> list[Call]:
            velocity, above = self._both(self.velocities, group)
            x, u = self.x[group.configuration].x, self.u[group.freedoms].x
            relative = self._axes(group) @ u
            V = self._shift(group) @ above.x + relative
            drift = group.mobilizer.motion(x, u, self._mounts[group.links].x[7])[1]
            R = self.frames[group.links].x[7:].reshape((3, 3))
            momentum = spatial.rigid(self.inertias[group.links].x) @ V
            return self.memory.assign(
                {
                    velocity: V,
                    self._drift[group.links]: spatial.cross(V) @ relative + spatial.turned(R, drift),
                    self.bias[group.links]: -spatial.cross(V).T @ momentum,
                }
            )

        return self.sweep(link)

    def _carried(self, group: Group) -> SX:
        """A link's acceleration while its own joint's is zero."""
        return self._shift(group) @ self._both(self.accelerations, group)[1].x + self._drift[group.links].x

    @cached_property
    def accelerate(self) -> Program:
        """The links' accelerations from `a`. The forces that they take are added to `bias`."""

        def link(group: Group) -> list[Call]:
            A = self._carried(group) + self._axes(group) @ self.a[group.freedoms].x
            force = spatial.rigid(self.inertias[group.links].x) @ A
            return self.memory.assign({self.accelerations[group.links]: A}, add={self.bias[group.links]: force})

        return self.sweep(link)

    def project(self, forces: View, efforts: View) -> Program:
        """Set the efforts that balance forces on the links. It overwrites the forces."""

        def link(group: Group) -> list[Call]:
            force, above = self._both(forces, group)
            return self.memory.assign(
                {efforts[group.freedoms]: self._axes(group).T @ force.x}, add={above: self._shift(group).T @ force.x}
            )

        return self.sweep(link, inward=True)

    @cached_property
    def inverse_dynamics(self) -> Program:
        """The recursive Newton-Euler algorithm (section 5.3), from `a` to `tau`."""
        return [self.accelerate, self.project(self.bias, self.tau), self.add_armature(self.a, self.tau)]

    def forward_dynamics(self, prescribed: View | None = None) -> Program:
        """The articulated-body algorithm (section 7.3), from `tau` to `a`.

        A link whose row of `prescribed` is set keeps the `a` that it has (section 9.2).
        """
        memory, size = self.memory, self.tree.size
        gathered = memory.field(len(self.bias), 21)
        # For each freedom: its row of D⁻¹Uᵀ, and its acceleration if the link were carried at none.
        gains, unforced = memory.field(size, 6), memory.field(size)
        #: The diagonal of D⁻¹.
        self.compliance = memory.field(size)

        def inward(group: Group) -> list[Call]:
            (own, above), (bias, bias_above) = self._both(gathered, group), self._both(self.bias, group)
            S, X = self._axes(group), self._shift(group)
            P = spatial.rigid(self.inertias[group.links].x) + spatial.from_triangle(own.x, 6)
            U = P @ S
            D = S.T @ U + sum(ca.diag(x[group.freedoms].x) for x in (self.armature, self._regularisation) if x)
            inverse = ca.ldl_solve(ca.SX.eye(S.size2()), *ca.ldl(ca.densify(D), False))
            a = inverse @ (self.tau[group.freedoms].x - S.T @ bias.x)
            if prescribed:
                given = prescribed[group.links].x
                inverse, a = ca.if_else(given, 0 * inverse, inverse), ca.if_else(given, self.a[group.freedoms].x, a)
            gain = U @ inverse
            passed = spatial.from_triangle(spatial.triangle(P - gain @ U.T), 6)
            force = bias.x + passed @ self._drift[group.links].x + U @ a
            return memory.assign(
                {
                    gains[group.freedoms]: gain,
                    unforced[group.freedoms]: a,
                    self.compliance[group.freedoms]: ca.diag(inverse),
                },
                add={above: spatial.triangle(X.T @ passed @ X), bias_above: X.T @ force},
            )

        def outward(group: Group) -> list[Call]:
            carried = self._carried(group)
            a = unforced[group.freedoms].x - gains[group.freedoms].x.reshape((6, -1)).T @ carried
            A = carried + self._axes(group) @ a
            return memory.assign({self.a[group.freedoms]: a, self.accelerations[group.links]: A})

        return [Clear(gathered), self.sweep(inward, inward=True), self.sweep(outward)]

    @cached_property
    def H(self) -> View:
        """The mass matrix or its factors, stored as `Tree.entries` says."""
        return self.memory.field(1, self.tree.entries)

    @cached_property
    def momenta(self) -> View:
        """After `mass_matrix`: the momentum that each freedom's unit velocity gives to all that it supports."""
        return self.memory.like(self.axes)

    @cached_property
    def mass_matrix(self) -> Program:
        """The composite-rigid-body algorithm (section 6.2), which fills H."""
        memory = self.memory
        gathered, momenta = memory.like(self.inertias), self.momenta

        def link(group: Group) -> list[Call]:
            (own, above), X = self._both(gathered, group), self._shift(group)
            composite = spatial.rigid(self.inertias[group.links].x + own.x)
            return memory.assign(
                {momenta[group.freedoms]: composite @ self._axes(group)},
                add={above: spatial.from_rigid(X.T @ composite @ X)},
            )

        armature = self.armature or memory.like(self.u)
        fill = Routine(sparse.fill, self.tree.freedoms, self.frames, self.axes, momenta, self.H, armature)
        return [Clear(gathered), self.sweep(link, inward=True), fill]

    @cached_property
    def factor(self) -> Program:
        """Replace the mass matrix in H by its factors (section 6.5)."""
        return Routine(sparse.factor, self.tree.freedoms, self.H, self._regularisation or self.memory.like(self.u))

    def solve(self, vector: View) -> Program:
        """Multiply a vector by the inverse of the factored mass matrix."""
        return Routine(sparse.solve, self.tree.freedoms, self.H, vector)

    @cached_property
    def _seats(self) -> View:
        return self.memory.constant(self.tree.seats)

    def locate(self, q: View, like: View | None = None) -> list[Call]:
        """Set the bodies' positions and quaternions, the latter on the side of those in `like`."""
        frame, seat = self.frames[self.tree.link[:-1]].x, self._seats.x
        quaternion = spatial.product(frame[3:7], seat[3:])
        if like:
            quaternion *= ca.copysign(1, ca.dot(quaternion, like.x[3:]))
        return self.memory.assign({q: ca.vertcat(frame[:3] + frame[7:].reshape((3, 3)) @ seat[:3], quaternion)})

    def at_bodies(self, motions: View) -> SX:
        """For each body, its link's row of `motions` at its centre of mass."""
        links = self.tree.link[:-1]
        return spatial.shift(self.frames[links].x[7:].reshape((3, 3)) @ self._seats.x[:3]) @ motions[links].x

    def body_velocities(self, q: View, v: View) -> list[Call]:
        V = self.at_bodies(self.velocities)
        return self.memory.assign({v: ca.vertcat(V[:3], spatial.product(V[3:], q.x[3:]) / 2)})
