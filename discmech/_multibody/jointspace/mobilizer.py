"""What the recursions need of a joint, all derived from its pose X(x) (Sherman 2013, chapter 5)."""

from __future__ import annotations

import casadi as ca

from ..._compile.tracing.symbol import SX, column, symbols
from .. import rotations
from ..joint import Joint
from ..joints import Cylindrical, Prismatic, Revolute, Screw
from . import spatial


class Mobilizer:
    """A joint with the configuration x and the velocities u. If `backwards`, its child is nearer to the root.

    `body_axes` is for a free joint, whose u is then in the axes of the child.
    """

    def __init__(self, joint: Joint, *, backwards: bool = False, body_axes: bool = False) -> None:
        self.joint, self.backwards, self.body_axes = joint, backwards, body_axes

    def configuration(self, coordinates: SX) -> SX:
        return column(self.joint._configuration(symbols(coordinates, (-1,))))

    def pose(self, x: SX, constant: SX) -> tuple[SX, SX]:
        """The outer frame's origin and quaternion in the inner one."""
        origin, turn = map(column, self.joint._pose(symbols(x, (-1,)), symbols(constant, ())))
        if self.backwards:
            return -spatial.matrix(turn).T @ origin, spatial.conjugate(turn)
        return origin, turn

    def _in_parent_axes(self, x: SX, u: SX) -> SX:
        return spatial.turned(spatial.matrix(x[3:]), u) if self.body_axes else u

    def rate(self, x: SX, u: SX) -> SX:
        """dx/dt = N(x) u."""
        u = self._in_parent_axes(x, u)
        return ca.vertcat(u[:-3, :], spatial.product(u[-3:], x[-4:]) / 2) if self.joint._ball else u

    def normalised(self, x: SX) -> SX:
        return ca.vertcat(x[:-4, :], x[-4:] * (1 / ca.norm_2(x[-4:]))) if self.joint._ball else x

    def moved(self, x: SX, step: SX) -> SX:
        """Where the constant velocities `step` take x in unit time."""
        step = self._in_parent_axes(x, step)
        if not self.joint._ball:
            return x + step
        turn = column(rotations.from_rotation_vector(symbols(step[-3:], (3,))))
        return self.normalised(ca.vertcat(x[:-4, :] + step[:-3, :], spatial.product(turn, x[-4:])))

    def coordinates(self, x: SX) -> SX:
        """The inverse of `configuration`, for a quaternion of any length."""
        if not self.joint._ball:
            return x
        turn = symbols(self.normalised(x)[-4:], (4,))
        return ca.vertcat(x[:-4, :], column(rotations.rotation_vector(rotations.matrix(turn))))

    def velocities(self, x: SX, rate: SX) -> SX:
        """The inverse of `rate`, for a quaternion of any length, whose own rate counts for nothing."""
        if not self.joint._ball:
            return rate
        return ca.vertcat(rate[:-4, :], column(rotations.angular_velocity(*(symbols(y[-4:], (4,)) for y in (x, rate)))))

    def increment(self, x: SX, step: SX) -> SX:
        """What to add to x to move it by about `step`. A quaternion turns by the Cayley transform of that."""
        if not self.joint._ball:
            return step
        square = ca.sumsqr(step[-3:])
        turn_less_one = ca.vertcat(-square / 8, step[-3:] / 2) * (1 / (1 + square / 16))
        return ca.vertcat(step[:-3, :], spatial.product(turn_less_one, x[-4:]))

    def twist(self, x: SX, rate: SX, constant: SX) -> SX:
        """The relative velocity in the outer frame's axes, from x and dx/dt. A quaternion may have any length."""
        y, u = ca.SX.sym("x", x.numel()), ca.SX.sym("u", self.joint._size)
        # Algebra does not show that these joints' S is constant.
        place = ca.SX.zeros(y.shape) if isinstance(self.joint, Revolute | Prismatic | Cylindrical | Screw) else x
        S = ca.sparsify(ca.substitute(self.motion(y, u, constant)[0], y, self.normalised(place)))
        return S @ self.velocities(x, rate)

    def motion(self, x: SX, u: SX, constant: SX) -> tuple[SX, SX]:
        """In the outer frame's axes: the matrix S of the relative velocity S u, and (dS/dt) u."""
        y, w = ca.SX.sym("x", x.numel()), ca.SX.sym("u", u.numel())
        origin, turn = self.pose(y, constant)

        def rate(f: SX) -> SX:
            return ca.jtimes(f, y, self.rate(y, w))

        spin = 2 * spatial.product(spatial.conjugate(turn), rate(turn))[1:]
        velocity = ca.vertcat(spatial.matrix(turn).T @ rate(origin), spin)
        S, drift = ca.substitute([ca.jacobian(velocity, w), rate(velocity)], [y, w], [x, u])
        return ca.sparsify(S), ca.sparsify(drift)
