"""The two examples of Wendlandt (1997, section 2.4)."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._multibody.rotations import conjugate, product
from .._problem.problem import Problem
from .._problem.system import System


def rigid_body() -> Problem:
    """A free rigid body in a unit quaternion, for 30 s (eqs. 2.46 and 2.52).

    The parameter `inertia` holds the principal moments. The momenta are `Lx`, `Ly` and `Lz`.

    Returns a `Problem`, whose q is the quaternion (w, x, y, z).
    """

    def lagrangian(q: Any, v: Any, inertia: Any) -> Any:
        omega = 2 * product(conjugate(q), v)[1:]
        return 0.5 * inertia @ omega**2

    system = System(
        dim=4,
        lagrangian=lagrangian,
        constraints=lambda q: [q @ q - 1],
        symmetries={
            f"L{name}": lambda q, axis=axis: product(axis / 2, q)
            for name, axis in zip("xyz", np.eye(4)[1:], strict=True)
        },
        parameters={"inertia": [1.0, 2.0, 3.0]},
    )
    q0, omega = np.array([1.0, 0, 0, 0]), np.array([0.0, 0, 3, 4])
    return Problem(system, q0=q0, v0=product(q0, omega / 2), t_end=30.0)


def double_spherical_pendulum() -> Problem:
    """Two point masses on rods, in their six Cartesian coordinates, for 30 s (section 2.4.2).

    The parameters are `m1`, `m2`, `l1`, `l2` and `g`. The momentum is `Lz`.

    Returns a `Problem`, whose q is the upper mass's position and then the lower one's, in m, with z up.
    """

    def lagrangian(q: Any, v: Any, m1: Any, m2: Any, g: Any) -> Any:
        return 0.5 * (m1 * (v[:3] @ v[:3]) + m2 * (v[3:] @ v[3:])) - g * (m1 * q[2] + m2 * q[5])

    def constraints(q: Any, l1: Any, l2: Any) -> Any:
        upper, lower = q[:3], q[3:] - q[:3]
        return [upper @ upper - l1**2, lower @ lower - l2**2]

    l1, l2 = 4.0, 3.0
    system = System(
        dim=6,
        lagrangian=lagrangian,
        constraints=constraints,
        symmetries={"Lz": lambda q: np.cross([0, 0, 1], q.reshape(2, 3)).ravel()},
        parameters={"m1": 2.0, "m2": 3.5, "l1": l1, "l2": l2, "g": 9.81},
    )

    # The thesis gives x and y. Both masses hang below their pivots, and the rods fix z and its rate.
    rods = np.diff([[0, 0], [2.820, 0.025], [5.085, 0.105]], axis=0)
    rates = np.diff([[0, 0], [3.381, 2.506], [2.497, 10.495]], axis=0)
    z = -np.sqrt(np.square([l1, l2]) - (rods**2).sum(axis=1))
    z_rates = -(rods * rates).sum(axis=1) / z
    q0, v0 = (np.column_stack(parts).cumsum(axis=0).ravel() for parts in ((rods, z), (rates, z_rates)))
    return Problem(system, q0=q0, v0=v0, t_end=30.0)
