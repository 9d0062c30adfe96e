"""The velocities at the end of a step, before any impulse, with Stępień's (2013, section 8.3) two repairs.

An Euler step of velocities that are given in moving axes gains energy. Both repairs carry each link's own velocity
across the move instead. For a free body that is all. For a tree those velocities no longer suit the joints, and he
does not say how they become joint velocities, so the rest is an interpretation: the nearest in kinetic energy are
taken. That projection does the work of the Coriolis terms, to first order, and can only lose energy.
"""

from __future__ import annotations

import casadi as ca
import numpy as np

from ...._compile.ir.memory import View
from ...._compile.ir.program import Clear, Copy, Program
from ...._compile.tracing.symbol import SX
from ...jointspace import spatial
from ...jointspace.rows import Bodies
from ...jointspace.tree import END_OF_ISLAND, FIRST_OF_ISLAND, LINK
from .damping import Damping


def _precessed(inertia: SX, omega: SX, h: SX) -> SX:
    """A step of Euler's equations that keeps the energy. An explicit one would spin a thin body up without bound."""
    size = ca.trace(inertia)
    inertia = inertia / ca.if_else(size > 0, size, 1)
    change = ca.SX.zeros(3)
    for _ in range(3):  # each pass keeps the energy, and comes nearer the midpoint rule, which keeps |L| too
        turning = h * ca.skew(inertia @ (omega + change / 2))
        change = ca.inv_minor(inertia + 1e-14 * ca.SX.eye(3) - turning / 2) @ (turning @ omega)
    return omega + change


class Prediction:
    """`predict` changes u, once the tree has been moved and H factored.

    `kept` holds the velocity of each link's centre of mass, and its angular velocity in its own axes. `rotors` holds
    the momenta of the armatures, if there are any. `bodies` and `trees` say which islands are repaired.
    """

    def __init__(self, located: Bodies, h: View, damping: Damping, *, bodies: bool, trees: bool) -> None:
        self._recursions = r = located.recursions
        self._h, self._loads = h, (loads := damping.loads)
        tree, memory, assign = r.tree, r.memory, r.memory.assign
        links = np.arange(len(tree.joint))
        self.kept = memory.field(len(links), 6)
        alone = (tree.links[links, END_OF_ISLAND] - tree.links[links, FIRST_OF_ISLAND] == 6) & (
            np.diff(tree.first) == 6
        )
        #: The links of the islands that are repaired.
        self.repaired = np.flatnonzero(np.where(alone, bodies, trees))
        repaired = np.isin(tree.freedoms[:, LINK], self.repaired)

        inertia, R = r.inertias[links].x, r.frames[links].x[7:].reshape((3, 3))
        to_centre = spatial.shift(inertia[1:4] / ca.if_else(inertia[0] > 0, inertia[0], 1))
        V = to_centre @ r.velocities[links].x
        self._keep = assign({self.kept: ca.vertcat(V[:3], R.T @ V[3:])}) if repaired.any() else []
        self.rotors = r.armature and memory.like(r.u)
        if r.armature and self.rotors:
            self._keep += assign({self.rotors: r.armature.x * r.u.x})
        self.predict: list[Program] = []
        if not repaired.all():
            plain = np.flatnonzero(~repaired)
            self.predict += [loads, Clear(r.a), r.inverse_dynamics, r.solve(r.tau)]
            self.predict += assign(add={r.u[plain]: -h.x * r.tau[plain].x})
        if repaired.any():
            from_centre = 2 * ca.SX.eye(6) - to_centre
            central = (from_centre.T @ spatial.rigid(inertia) @ from_centre)[3:, 3:]
            linear = inertia[0] * (self.kept.x[:3] + h.x * memory.constant(r.gravity[None]).x)
            momentum = to_centre.T @ ca.vertcat(linear, central @ _precessed(central, R @ self.kept.x[3:], h.x))
            bias, chosen = r.bias[links], np.flatnonzero(repaired)
            self.predict += [Clear(r.bias), loads, assign({bias: momentum - h.x * bias.x})]
            self.predict += [
                r.project(r.bias, r.tau),
                [assign(add={r.tau: x.x}) for x in (damping.offset, self.rotors) if x],
            ]
            self.predict += [r.solve(r.tau), assign({r.u[chosen]: r.tau[chosen].x})]

    def unforced(self, velocities: View) -> Program:
        """After `predict`: the links' velocities without what gravity and the loads have added.

        A rebound must reverse just those, or it would add energy.
        """
        r, assign = self._recursions, self._recursions.memory.assign
        links, predicted = np.arange(len(self.kept)), r.memory.like(r.u)
        weight = spatial.rigid(r.inertias[links].x)[:, :3] @ r.memory.constant(r.gravity[None]).x
        return [
            [
                Clear(r.bias),
                self._loads,
                assign(add={r.bias[links]: -weight}),
                r.project(r.bias, r.tau),
                r.solve(r.tau),
            ],
            [Copy(predicted, r.u), assign(add={r.u: self._h.x * r.tau.x}), r.move, Copy(velocities, r.velocities)],
            Copy(r.u, predicted),
        ]

    def keep(self, x: View) -> Program:
        """Find and keep the links' velocities for the tree's u, at the configuration x where it was placed."""
        r = self._recursions
        moved = r.memory.like(r.x)
        return [Copy(moved, r.x), Copy(r.x, x), r.move, self._keep, Copy(r.x, moved)]
