"""Six-vectors on symbols, with the linear part first: a motion is (v, ω), and a force is (f, n).

All are in world axes, about the origin of a link. So passing from one link to the next only shifts them,
and no rounding error comes from the distance to the world's origin.
"""

from __future__ import annotations

import casadi as ca

from ..._compile.tracing.symbol import SX, column, symbols
from .. import rotations


def product(a: SX, b: SX) -> SX:
    """Of two quaternions. A three-vector counts as one with no real part."""
    a, b = (ca.vertcat(0, x) if x.numel() == 3 else x for x in (a, b))
    return column(rotations.product(symbols(a, (4,)), symbols(b, (4,))))


def conjugate(q: SX) -> SX:
    return ca.vertcat(q[0], -q[1:])


def matrix(q: SX) -> SX:
    return column(rotations.matrix(symbols(q, (4,)))).reshape((3, 3)).T


def placed(frame: SX, origin: SX, turn: SX) -> SX:
    """The origin and quaternion in the world of a frame that has those within another."""
    return ca.vertcat(frame[:3] + matrix(frame[3:]) @ origin, product(frame[3:], turn))


def shift(r: SX) -> SX:
    """The matrix that refers a motion to the point r further on. Its transpose brings a force back."""
    return ca.blockcat(ca.SX.eye(3), -ca.sparsify(ca.skew(r)), ca.SX(3, 3), ca.SX.eye(3))


def turned(R: SX, motions: SX) -> SX:
    return ca.diagcat(R, R) @ motions


def cross(V: SX) -> SX:
    """The matrix of V × for motions. For forces it is minus the transpose."""
    v, omega = (ca.sparsify(ca.skew(x)) for x in ca.vertsplit(V, 3))
    return ca.blockcat(omega, v, ca.SX(3, 3), omega)


def triangle(symmetric: SX) -> SX:
    n = symmetric.size1()
    return ca.vertcat(*(symmetric[i, j] for j in range(n) for i in range(j, n)))


def from_triangle(entries: SX, n: int) -> SX:
    return ca.tril2symm(ca.SX(ca.Sparsity.lower(n), ca.densify(entries)))


def rigid(inertia: SX) -> SX:
    """The 6x6 matrix of ten numbers: the mass, the first moment, and the triangle of the rotational inertia."""
    moment = ca.sparsify(ca.skew(inertia[1:4]))
    return ca.blockcat(inertia[0] * ca.SX.eye(3), moment.T, moment, from_triangle(inertia[4:], 3))


def from_rigid(inertia: SX) -> SX:
    return ca.vertcat(inertia[0, 0], inertia[5, 1], inertia[3, 2], inertia[4, 0], triangle(inertia[3:, 3:]))


def wrench(body: SX, load: SX, origin: SX) -> SX:
    """The force about `origin` that has the power of a `load` on a body's position and quaternion."""
    torque = product(load[3:], conjugate(body[3:]))[1:] / 2
    return ca.vertcat(load[:3], torque + ca.cross(body[:3] - origin, load[:3]))
