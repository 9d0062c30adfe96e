"""Models with known Lyapunov exponents and periodic orbits."""

from functools import cache

import numpy as np

import discmech as dm

G = 9.81
FALL = dm.System(1, lambda q, v: v @ v / 2 - 2 * q[0])
#: From the height 1, the ball lands at t = 1 with the speed 2, and leaves with the same. Other speeds tend to that.
BAT = dm.Event(lambda q, v: q[0], direction=-1, handler=lambda q, v: (q, 1 - v / 2), name="bat")
ROTOR = dm.System(1, lambda q, v: v @ v / 2, parameters={"K": 10.0})
#: It makes the rotor's motion the standard map.
KICK = dm.Event(every=1, handler=lambda q, v, K: (q, v + K * np.sin(q)), name="kick")
#: A pendulum in any units, with the mass m, the frequency w and the length l.
SCALED = dm.System(
    1,
    hamiltonian=lambda q, p, m, w, l: p @ p / (2 * m) - m * (w * l) ** 2 * np.cos(q[0] / l),  # noqa: E741
    parameters={"m": 1.0, "w": 1.0, "l": 1.0},
)
UNITS = [{"m": 1e-26, "w": 1e13, "l": 1e-10}, {"m": 1e30, "w": 1e-8, "l": 1e11}]
PD = dm.Controller(lambda state: -3 * state.q - state.v, period=0.1, traced=True)
#: What one of its periods does to the rotor's state.
PD_MATRIX = np.array([[1, 0.1], [0, 1]]) - np.outer([0.005, 0.1], [3, 1])


@cache
def rods():
    """A double pendulum of two rods, each of 1 kg and 1 m."""
    bodies = [dm.Body(name, 1, [1 / 12, 1 / 12, 0], [0, 0, -0.5 - k]) for k, name in enumerate("ab")]
    hinges = [
        dm.joints.Revolute(parent, child, at=[0, 0, -k], axis=[0, 1, 0], name=child)
        for k, (parent, child) in enumerate([("ground", "a"), ("a", "b")])
    ]
    return dm.Mechanism(bodies, hinges)


@cache
def bead():
    """A pendulum of unit length, in Cartesian coordinates, with the damping c."""
    return dm.System(
        2,
        lambda q, v: v @ v / 2 - G * q[1],
        constraints=lambda q: [q @ q - 1],
        forces=lambda q, v, c: -c * v,
        parameters={"c": 0.0},
    )
