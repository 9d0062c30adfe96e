"""The motions and the Jacobians of points on a tree's bodies, for batches of states."""

from __future__ import annotations

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from ..._checks import Array, Indices
from ..._compile.ir.program import Program, flat
from ..._compile.ir.routine import Routine
from ..._compile.tracing.symbol import column, symbols
from ..motions import BodyMotion, Geometry, PointMotion, carried
from . import spatial
from .batches import Batches, Fields, Plan
from .tree import LAST, LINK, PARENT, Tree


def _points(f: Fields) -> tuple[Program, Indices]:
    """For each body, the motion of the point at `f.arm`: the fields of a `BodyMotion`, and then its accelerations."""
    r, bodies = f.recursions, len(f.recursions.tree.parts.bodies)
    poses, motions = f.memory.field(bodies, 7), f.memory.field(bodies, 19)
    V, A = r.at_bodies(r.velocities), r.at_bodies(r.accelerations)
    # The recursions' accelerations are spatial ones, and have gravity as an upward acceleration of the ground.
    linear = A[:3] + ca.cross(V[3:], V[:3]) + f.memory.constant(r.gravity[None]).x
    *state, second = (symbols(x, (-1,)) for x in (poses.x[:3], poses.x[3:], V[:3], V[3:], ca.vertcat(linear, A[3:])))
    point = carried(BodyMotion(*state)._with(second), symbols(f.arm.x, (3,)))
    return [r.locate(poses), f.memory.assign({motions: column([*vars(point).values(), point._known])})], motions.slots


def _motions(f: Fields) -> Plan:
    r, (program, slots) = f.recursions, _points(f)
    return [f.place, r.move, r.accelerate, program], [r.u, r.a], slots


def _centre_of_mass(shares: Array, f: Fields) -> Plan:
    (program, fields, slots), total = _motions(f), f.memory.field(1, 9)
    linear = f.memory.scattered(slots[:, [0, 1, 2, 7, 8, 9, 13, 14, 15]])
    add = f.memory.assign(add={total: f.memory.constant(shares[:, None]).x * linear.x})
    return [program, f.memory.assign({total: 0}), add], fields, total.slots[0]


class Kinematics:
    def __init__(self, tree: Tree, geometry: Geometry, batches: Batches) -> None:
        self._tree, self._geometry, self._batches, self._order = tree, geometry, batches, tree.listed_freedoms

    def point(self, body: str, arm: Array, state: dict[str, ArrayLike]) -> BodyMotion:
        x = self._batches.run("motions", _motions, state, arm=arm, row=self._geometry.number(body))
        return BodyMotion(x[..., :3], x[..., 3:7], x[..., 7:10], x[..., 10:13])._with(x[..., 13:])

    def centre_of_mass(self, state: dict[str, ArrayLike]) -> PointMotion:
        x = self._batches.run("centre of mass", lambda f: _centre_of_mass(self._geometry.shares, f), state)
        return PointMotion(x[..., :3], x[..., 3:6])._with(x[..., 6:])

    def jacobian(self, body: str, arm: Array, q: ArrayLike) -> Array:
        tree, number = self._tree, self._geometry.number(body)

        def build(f: Fields) -> Plan:
            r, columns, (program, slots) = f.recursions, f.memory.field(tree.size, 6), _points(f)
            point, origin = f.memory.scattered(slots[[number], :3]).x, r.frames[tree.freedoms[:, LINK]].x[:3]
            shift = f.memory.assign({columns: spatial.shift(point - origin) @ r.axes.x})
            supports, k = np.zeros(tree.size, dtype=bool), tree.links[tree.link[number], LAST]
            while k >= 0:
                supports[k], k = True, tree.freedoms[k, PARENT]
            return [f.place, program, shift], [], np.where(supports, columns.slots.T, -1)[:, self._order]

        return self._batches.run(("jacobian", number), build, {"q": q}, arm=arm)

    def centre_of_mass_jacobian(self, q: ArrayLike) -> Array:
        """Each column is the linear momentum that a unit velocity gives, for each unit of the whole mass."""

        def build(f: Fields) -> Plan:
            r = f.recursions
            composites = [x for x in flat(r.mass_matrix) if not isinstance(x, Routine)]  # H itself is not needed
            return [f.place, composites], [], r.momenta.slots[self._order, :3].T

        return self._batches.run("momenta", build, {"q": q}) / self._geometry.mass
