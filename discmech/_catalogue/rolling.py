"""Mechanisms that roll or skate."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _checks, joints
from .._checks import Array
from .._multibody import rotations, shapes
from .._multibody.body import Body
from .._multibody.couplings import Prescribed
from .._multibody.mechanism import Mechanism
from .._multibody.nonholonomic import KnifeEdge, Rolling
from .._problem.problem import Problem
from . import MOST_BODIES

_X, _Y, _Z = np.eye(3)


def _rolling(name: str, inertia: Any, arm: Array, spin: Any, **more: Any) -> Body:
    """Of unit mass, above the origin, and turning about its point of contact, from which `arm` leads to its centre."""
    return Body(name, 1.0, inertia, arm[2] * _Z, velocity=np.cross(spin, arm), angular_velocity=spin, **more)


def chaplygin_sleigh() -> Problem:
    """A `sleigh` on the joint `ice`, with a `blade` 0.5 m behind its centre of mass, for 10 s.

    It starts backwards, swings round, and runs off in a straight line at √1.5 m/s.

    Returns a mechanism's `Problem`.
    """
    sleigh = Body("sleigh", 1.0, [0.05, 0.2, 0.25], shapes=[shapes.Box([1.4, 0.6, 0.1])])
    mechanism = Mechanism(
        [sleigh],
        [joints.Planar("ground", "sleigh", at=[0, 0, 0], axis=_Z, name="ice")],
        constraints=[KnifeEdge("sleigh", at=-0.5 * _X, axis=_Y, name="blade")],
        ground=[shapes.Plane(position=-0.05 * _Z)],
    )
    return mechanism.problem(t_end=10.0, joint_velocities={"ice": [-1, 0.5, 1]})


def rolling_disk() -> Problem:
    """A thin `disk` of 1 kg and radius 1 m that leans by 0.3 rad and rolls on the `floor`, for 10 s.

    Returns a mechanism's `Problem`.
    """
    quaternion = rotations.from_rotation_vector(0.3 * _X)
    _, axis, up = rotations.matrix(quaternion).T
    disk = _rolling("disk", [0.25, 0.5, 0.25], up, 3 * axis + 0.5 * up, quaternion=quaternion)
    floor = Rolling("disk", radius=1.0, axis=axis, name="floor")
    return Mechanism([disk], constraints=[floor], ground=[shapes.Plane()]).problem(t_end=10.0)


def rattleback(spin: float = -1.0) -> Problem:
    """An ellipsoidal `stone` on the `floor`, whose principal axes are turned 0.2 rad from its own, for 60 s.

    It starts with that `spin` about the vertical, in rad/s, and a slight rocking, which grows and reverses it.

    Returns a mechanism's `Problem`.
    """
    turn = rotations.matrix(rotations.from_rotation_vector(0.2 * _Z))
    inertia = turn @ np.diag([0.25, 0.85, 1.0]) @ turn.T
    stone = _rolling("stone", inertia, 0.5 * _Z, [0.05, 0.05, _checks.number("spin", spin)])
    floor = Rolling("stone", radius=[2.0, 1.0, 0.5], name="floor")
    return Mechanism([stone], constraints=[floor], ground=[shapes.Plane()]).problem(t_end=60.0)


def ball_on_turntable() -> Problem:
    """A solid `ball` that rolls on a `table`, which is driven at the parameter `rate` of 1 rad/s, for 22 s.

    The ball's centre goes round a circle at 2/7 of that rate. The constraints are the `drive` and the `contact`.

    Returns a mechanism's `Problem`.
    """
    table = Body("table", 20.0, [50, 50, 100], -0.05 * _Z, shapes=[shapes.Cylinder(3.2, 0.1)])
    ball = Body("ball", 1.0, [0.1, 0.1, 0.1], [1, 0, 0.5], velocity=[0, 0.5, 0], angular_velocity=[1, 0, 0.5])
    return Mechanism(
        [table, ball],
        [joints.Revolute("ground", "table", at=[0, 0, 0], axis=_Z, name="spindle")],
        constraints=[
            Prescribed("spindle", lambda t, rate: rate * t, name="drive"),
            Rolling("ball", radius=0.5, on="table", name="contact"),
        ],
        parameters={"rate": 1.0},
    ).problem(t_end=22.0)


def trailers(n: int = 10) -> Problem:
    """A train of `n` trailers of 1 kg and 1 m that coasts out of a bend at 1 m/s, for 10 s.

    `trailer0` slides on the joint `road`, and each other hangs on its hinge: `trailer1` on `hitch1`, and so on. A knife
    edge under each, `axle0` and so on, stands for its wheels. They would carry its weight, so there is no gravity.

    Returns a mechanism's `Problem`.
    """
    names = [f"trailer{k}" for k in range(_checks.count("n", n, most=MOST_BODIES))]
    box = [shapes.Box([0.8, 0.4, 0.2])]
    mechanism = Mechanism(
        [Body(name, 1.0, [0.02, 0.06, 0.07], -k * _X, shapes=box) for k, name in enumerate(names)],
        [
            joints.Revolute(names[k - 1], name, at=(0.5 - k) * _X, axis=_Z, name=f"hitch{k}")
            if k
            else joints.Planar("ground", name, at=[0, 0, 0], axis=_Z, name="road")
            for k, name in enumerate(names)
        ],
        constraints=[KnifeEdge(name, at=(-0.25 - k) * _X, axis=_Y, name=f"axle{k}") for k, name in enumerate(names)],
        gravity=[0, 0, 0],
        ground=[shapes.Plane(position=-0.1 * _Z)],
    )
    return mechanism.problem(t_end=10.0, joint_velocities={"road": [1.0, 0.25, 1.0]})
