"""The gradient of a tree's Lagrangian at several points at once, in linear time.

A sweep outwards carries each link's velocity, and gravity, into its own axes. The sweep back is the adjoint of that
one, so it gathers ∂L/∂x and ∂L/∂ẋ. Here ẋ is the rate of the configuration x, whose quaternions may have any length.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from ..._checks import Indices
from ..._compile.ir.memory import Memory, View
from ..._compile.ir.program import Clear, Program
from ..._compile.tracing.symbol import SX
from ..._model.layout import Layout
from ..._model.model import pull_back
from ..._solve.condensed import Sweep, SweepAssignment
from .. import rotations
from ..parts import record_of
from . import spatial
from .tree import Group, Tree


class LinkField:
    """A field with a row for each of some links at each of some points. The ground's rows start at `ground`."""

    def __init__(self, memory: Memory, tree: Tree, links: Indices, points: Sequence[int], ground: ArrayLike) -> None:
        self._links, self._points = links, np.array(points, dtype=np.int64)
        #: The link of each row.
        self.links: Indices = np.repeat(np.append(links, -1), len(points))
        self.field = memory.constant(np.tile(np.asarray(ground, dtype=float), (len(self.links), 1)))
        self._rows = np.full((len(tree.joint) + 1, max(points) + 1), len(self.links))
        self._rows[np.ix_(np.append(links, -1), self._points)] = np.arange(len(self.links)).reshape(-1, len(points))

    def __call__(self, links: Indices, points: Indices) -> View:
        """For each instance, the rows of its link or links at its point."""
        return self.field[self._rows[links.T, points].T]

    def has(self, group: Group) -> tuple[Indices, Indices]:
        """For each of the field's rows in the group: the link's place in the group, and the point."""
        members = np.flatnonzero(np.isin(group.links, self._links))
        return np.repeat(members, len(self._points)), np.tile(self._points, len(members))


class Links(NamedTuple):
    """Some links of a group, each at one point, as the instances of an assignment."""

    group: Group
    links: Indices
    parents: Indices
    freedoms: Indices
    points: Indices
    #: The rows of their x and ẋ, and those of the derivatives by them.
    motion: View
    gradient: View
    #: The joint's frame in the parent's, as an origin, a rotation matrix and a quaternion, and the joint's constant.
    mount: SX

    @property
    def x(self) -> SX:
        return self.motion.x[::2]

    @property
    def rate(self) -> SX:
        return self.motion.x[1::2]

    @property
    def twist(self) -> SX:
        return self.group.mobilizer.twist(self.x, self.rate, self.mount[16])

    @property
    def pose(self) -> tuple[SX, SX, SX]:
        """The link's origin, rotation matrix and quaternion in its parent's frame."""
        mobilizer, mount = self.group.mobilizer, self.mount
        origin, turn = mobilizer.pose(mobilizer.normalised(self.x), mount[16])
        R = mount[3:12].reshape((3, 3))
        return mount[:3] + R @ ca.sparsify(origin), R @ spatial.matrix(turn), spatial.product(mount[12:16], turn)

    def by_x_and_rate(self, by_x: SX, by_rate: SX) -> dict[View, SX]:
        return {self.gradient: ca.vec(ca.horzcat(by_x, by_rate).T)}


def carried(state: SX, origin: SX, R: SX) -> SX:
    """A velocity, and if they follow it then gravity g and the height g·r, in a frame with that pose."""
    velocity = ca.vertcat(R.T @ (state[:3] + ca.cross(state[3:6], origin)), R.T @ state[3:6])
    if state.numel() == 6:
        return velocity
    return ca.vertcat(velocity, R.T @ state[6:9], state[9] + ca.dot(state[6:9], origin))


def brought_back(covector: SX, origin: SX, R: SX) -> SX:
    """The adjoint of `carried`."""
    state = ca.SX.sym("state", covector.numel())
    return pull_back(carried(state, origin, R), state, covector)


class TreeLagrangian:
    """`motion` has the row (x, ẋ) for each entry of the configuration at each of `count` points.

    `clear`, `place` and the two `sweeps` then put the derivatives by those in `gradient`. They are of the kinetic
    energy at the points `kinetic`, and of gravity's share of L at the points `heavy`. Links have velocities at
    those and at the points `moving`. Execute `prepare` once.
    """

    def __init__(
        self,
        tree: Tree,
        layout: Layout,
        count: int,
        *,
        kinetic: Sequence[int],
        heavy: Sequence[int],
        moving: Sequence[int],
    ) -> None:
        self.tree, self.layout, self.memory, self.count = tree, layout, layout.memory, count
        memory, links, self._kinetic, self._heavy = layout.memory, np.arange(len(tree.joint)), kinetic, heavy
        self.motion, self.gradient = (memory.field(count * tree.configuration_size, 2) for _ in range(2))
        points = sorted({*kinetic, *heavy, *moving})
        #: Each link's velocity and gravity. L is linear in the height, which so needs no value.
        self.states = LinkField(memory, tree, links, points, np.append(np.zeros(6), record_of(layout.model).gravity))
        #: The derivative of all that a link supports by its state and its height. The first six are a momentum.
        self._adjoints = LinkField(memory, tree, links, points, np.zeros(10))
        self._poses = LinkField(memory, tree, links, range(count), np.zeros(12))
        matrices = rotations.matrix(tree.mounts[:, 3:7].T).T.reshape(-1, 9)
        self._mounts = memory.constant(np.hstack([tree.mounts[:, :3], matrices, tree.mounts[:, 3:]]))
        #: Each link's inertia as `spatial.rigid` takes it, then the ground's, and then none.
        self.inertias = memory.field(len(links) + 2, 10)
        #: Each freedom's, and then none.
        self.armature = memory.constant(np.append(tree.armature, 0)[:, None]) if tree.armature.any() else None
        self.clear: Program = [Clear(self.gradient), Clear(self._adjoints.field)]

    @property
    def intermediates(self) -> dict[View, Indices]:
        """The link of each of their rows, in an order that is cheap to eliminate."""
        links = np.zeros(self.tree.configuration_size, dtype=np.int64)
        for group in self.tree.groups:
            links[group.configuration] = group.links[:, None]
        of_links = {x.field: x.links for x in (self.states, self._adjoints)}
        return of_links | dict.fromkeys((self.motion, self.gradient), np.tile(links, self.count))

    def rows(self, configuration: Indices, points: Indices | int) -> Indices:
        """Those of `motion` and `gradient`, for each instance's entries of the configuration at its point."""
        return np.asarray(configuration + self.tree.configuration_size * np.reshape(points, (-1, 1)))

    def links(self, group: Group, members: Indices, points: Indices) -> Links:
        links, rows = group.links[members], self.rows(group.configuration[members], points)
        fields = self.motion[rows], self.gradient[rows], self._mounts[links].x
        return Links(group, links, self.tree.parent[links], group.freedoms[members], points, *fields)

    def each(self, field: LinkField) -> list[Links]:
        """By group, the links and points at which the field has rows."""
        found = [(group, *field.has(group)) for group in self.tree.groups]
        return [self.links(*x) for x in found if len(x[1])]

    def placed(self, at: Links) -> tuple[SX, SX, dict[View, SX]]:
        """The origin and the rotation in the parent's frame after `place`, and what that puts where."""
        (origin, R, _), cache = at.pose, self._poses(at.links, at.points)
        shifts = ca.depends_on(origin, at.x)
        kept = View(self.memory, cache.start, 12 if shifts else 9, cache.offsets)
        values = ca.vertcat(ca.vec(R), origin)[: kept.width]
        return kept.x[9:] if shifts else origin, kept.x[:9].reshape((3, 3)), {kept: values}

    @cached_property
    def prepare(self) -> Program:
        """Sum the links' inertias, which are the Hessians of the bodies' own term of L."""
        bodies, V = self.layout.lagrangian[0], ca.SX.sym("V", 6)
        seat = self.memory.constant(self.tree.seats).x
        velocity = ca.vertcat((spatial.shift(seat[:3]) @ V)[:3], spatial.product(V[3:], seat[3:]) / 2)
        inertia = ca.hessian(bodies.at(bodies.value, seat, velocity, ca.SX(0)), V)[0]
        total = self.inertias[np.where(self.tree.link < 0, len(self.tree.joint), self.tree.link)[:-1]]
        return [Clear(self.inertias), self.memory.assign(add={total: spatial.from_rigid(inertia)})]

    @cached_property
    def place(self) -> Program:
        return [self.memory.assign(self.placed(at)[2]) for at in self.each(self._poses)]

    @cached_property
    def sweeps(self) -> list[Sweep]:
        return [[sweep(at) for at in self.each(self.states)] for sweep in (self._outwards, self._inwards)]

    def _outwards(self, at: Links) -> SweepAssignment:
        origin, R, cached = self.placed(at)
        above = self.states(at.parents, at.points)
        state = carried(ca.vertcat(above.x, 0), origin, R)[:9] + ca.vertcat(at.twist, ca.SX(3, 1))
        return SweepAssignment(
            {self.states(at.links, at.points): state}, reads=[above, at.motion], cached=cached, turns=at.links
        )

    def _inwards(self, at: Links) -> SweepAssignment:
        origin, R, cached = self.placed(at)
        own, beyond, twist = self.states(at.links, at.points), self._adjoints(at.links, at.points), at.twist
        kinetic, heavy = (np.isin(at.points, points) for points in (self._kinetic, self._heavy))
        inertia = self.inertias[np.where(kinetic, at.links, -1)].x
        weight = inertia if (kinetic == heavy).all() else self.inertias[np.where(heavy, at.links, -1)].x

        height = ca.SX.sym("height")
        state, V, g = ca.vertcat(own.x, height), own.x[:6], own.x[6:]
        momentum = spatial.rigid(inertia) @ V
        adjoint = beyond.x + ca.vertcat(momentum, ca.gradient(ca.dot(g, weight[1:4]) + weight[0] * height, state)[6:])

        # A change of x moves the link's frame by a small twist, and all that its parent hands it the other way.
        small = ca.SX.sym("twist", 6)
        handed = ca.vertcat(V - twist, g, 0)
        wrench = pull_back(carried(handed, small[:3], ca.SX.eye(3) + ca.skew(small[3:])), small, adjoint)
        wrench = ca.substitute(wrench, small, ca.SX.zeros(6))
        by_x = pull_back(twist, at.rate, wrench) + pull_back(twist, at.x, adjoint[:6])
        by_rate = pull_back(twist, at.rate, adjoint[:6])
        if self.armature and not at.group.mobilizer.joint._ball:
            by_rate += self.armature[np.where(kinetic[:, None], at.freedoms, -1)].x * at.rate
        values = at.by_x_and_rate(by_x, by_rate) | {
            self._adjoints(at.parents, at.points): brought_back(adjoint, origin, R)
        }
        return SweepAssignment(values, reads=[own, beyond, at.motion], adds=True, cached=cached, turns=-at.links)
