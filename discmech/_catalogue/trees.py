"""Mechanisms without loops of joints."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _checks, forces, joints, shapes
from .._errors import unknown
from .._multibody import rotations
from .._multibody.body import Body
from .._multibody.joint import Joint
from .._multibody.mechanism import Mechanism
from .._problem.problem import Problem
from . import MOST_BODIES

_JOINTS: dict[str, Any] = {
    "spherical": joints.Spherical,
    "revolute": lambda *ends, **place: joints.Revolute(*ends, axis=[0, 1, 0], **place),
    "universal": lambda *ends, **place: joints.Universal(*ends, axes=([0, 1, 0], [0, 0, 1]), **place),
}


def _joint(kind: str, parent: str, k: int, at: Any) -> Joint:
    if not isinstance(kind, str) or kind not in _JOINTS:
        raise unknown("joint", kind, _JOINTS)
    joint: Joint = _JOINTS[kind](parent, f"link{k}", at=at, name=f"joint{k}")
    return joint


def chain(n: int = 10, joint: str = "spherical") -> Problem:
    """`n` links of 1 kg and 1 m that fall from level along x, for 10 s.

    `joint` is "spherical", "revolute" or "universal". The parts are `link0`, `joint0` and so on.

    Returns a mechanism's `Problem`.
    """
    links = range(_checks.count("n", n, most=MOST_BODIES))
    return Mechanism(
        [Body(f"link{k}", 1.0, [0.02, 0.1, 0.1], [k + 0.5, 0, 0]) for k in links],
        [_joint(joint, f"link{k - 1}" if k else "ground", k, [k, 0, 0]) for k in links],
    ).problem(t_end=10.0)


def tree(n: int = 15, joint: str = "spherical") -> Problem:
    """A binary tree of `n` links that hangs from its trunk and falls, for 10 s.

    Each link carries two that are 0.8 times as long, at 0.7 rad to it. `joint` and the names of the parts are as in
    `chain`.

    Returns a mechanism's `Problem`.
    """
    bodies: list[Body] = []
    hinges: list[Joint] = []
    tips: list[Any] = []
    for k in range(_checks.count("n", n, most=MOST_BODIES)):
        parent, depth = (k - 1) // 2, (k + 1).bit_length() - 1
        if k:
            bend = rotations.from_rotation_vector(0.7 * (-1) ** k * np.eye(3)[1 + depth % 2])
            at, quaternion = tips[parent], rotations.product(bodies[parent].quaternion, bend)
        else:
            at, quaternion = np.zeros(3), rotations.from_rotation_vector([0.3, 0.8, 0])
        length = 0.8**depth
        along = length * rotations.matrix(quaternion)[:, 0]
        inertia = length**4 * np.array([0.005, 0.085, 0.085])
        bodies.append(Body(f"link{k}", length**2, inertia, at + along / 2, quaternion=quaternion))
        hinges.append(_joint(joint, f"link{parent}" if k else "ground", k, at))
        tips.append(at + along)
    return Mechanism(bodies, hinges).problem(t_end=10.0)


def spacecraft() -> Problem:
    """A tumbling `bus` in free fall, with an arm whose three sprung joints start bent, for 20 s.

    Its energy and both momenta are constant. The joints are `shoulder`, `elbow` and `wrist`.

    Returns a mechanism's `Problem`.
    """
    spin = np.array([0.1, 0.05, 0.2])

    def box(name: str, mass: float, size: list[float], x: float) -> Body:
        squares, position = np.square(size), np.array([x, 0, 0])
        inertia = mass / 12 * (squares.sum() - squares)
        velocity = np.cross(spin, position)
        return Body(name, mass, inertia, position, velocity=velocity, angular_velocity=spin, shapes=[shapes.Box(size)])

    mechanism = Mechanism(
        bodies=[
            box("bus", 120.0, [1.2, 1.0, 0.8], 0.0),
            box("upper arm", 9.0, [1.2, 0.14, 0.14], 1.2),
            box("forearm", 6.0, [1.0, 0.11, 0.11], 2.3),
            box("payload", 15.0, [0.4, 0.5, 0.3], 3.0),
        ],
        joints=[
            joints.Universal("bus", "upper arm", at=[0.6, 0, 0], axes=([0, 0, 1], [0, 1, 0]), name="shoulder"),
            joints.Revolute("upper arm", "forearm", at=[1.8, 0, 0], axis=[0, 1, 0], name="elbow"),
            joints.Spherical("forearm", "payload", at=[2.8, 0, 0], name="wrist"),
        ],
        forces=[
            forces.JointSpring("shoulder", stiffness=[40.0, 60.0]),
            forces.JointSpring("elbow", stiffness=25.0),
            forces.JointSpring("wrist", stiffness=6.0),
        ],
        gravity=[0, 0, 0],
    )
    bent: dict[str, Any] = {"shoulder": [0.6, -0.4], "elbow": 1.1, "wrist": [0.3, -0.2, 0.4]}
    return mechanism.problem(t_end=20.0, joint_positions=bent)


def heavy_top() -> Problem:
    """A `top` of 15 kg that spins at 150 rad/s on a ball joint, the `pivot`, for 2 s.

    The data are those of the heavy top among Exudyn's test models.

    Returns a mechanism's `Problem`.
    """
    omega, centre = np.array([0, 150, -4.61538]), np.array([0.0, 1, 0])
    top = Body(
        "top",
        15.0,
        [0.234375, 0.46875, 0.234375],
        centre,
        velocity=np.cross(omega, centre),
        angular_velocity=omega,
    )
    return Mechanism([top], [joints.Spherical("ground", "top", at=[0, 0, 0], name="pivot")]).problem(t_end=2.0)


def four_particles() -> Problem:
    """Four point masses on a square of two rods and two quartic springs, one of them moving, for 10 s.

    The data are those of the four-particle example in pydykit. The bodies are `particle0` to `particle3`.

    Returns a mechanism's `Problem`.
    """

    def spring(a: Any, b: Any, stiffness: Any) -> Any:
        line = b.position - a.position
        return stiffness / 2 * (line @ line - 1) ** 2

    names = [f"particle{k}" for k in range(4)]
    bodies = [
        Body(names[k], mass, position=[k % 2, k // 2, 0], velocity=[0, 0, 2 / mass if k == 3 else 0])
        for k, mass in enumerate([1.0, 3.0, 2.3, 1.7])
    ]
    return Mechanism(
        bodies,
        [joints.Distance(*names[2 * k : 2 * k + 2], name=f"rod{k}") for k in range(2)],
        forces=[forces.Potential(spring, bodies=names[k::2], parameters={"stiffness": 50 * 10**k}) for k in range(2)],
        gravity=[0, 0, 0],
    ).problem(t_end=10.0)
