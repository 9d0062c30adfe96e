"""Rigid contact, after Stępień (2013, chapter 8). He gives no masses, sizes or friction, so these are ours."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _checks, joints, shapes
from .._errors import ModelError
from .._multibody import rotations
from .._multibody.body import Body
from .._multibody.mechanism import Mechanism
from .._problem.problem import Problem
from . import MOST_BODIES

_FLOOR = shapes.Plane(friction=0.5)


def _cube(name: str, height: float, **motion: Any) -> Body:
    return Body(name, 1.0, [1 / 6] * 3, [0, 0, height], shapes=[shapes.Box([1, 1, 1], friction=0.5)], **motion)


def _capsule(name: str, mass: float, radius: float, start: Any, end: Any) -> Body:
    """Between two points, which its rounded ends reach. Its inertia is a cylinder's."""
    line = np.subtract(end, start)
    length = float(np.linalg.norm(line))
    across = mass * (3 * radius**2 + length**2) / 12
    return Body(
        name,
        mass,
        [across, across, mass * radius**2 / 2],
        start + line / 2,
        quaternion=rotations.from_matrix(rotations.axes_about(line / length)),
        shapes=[shapes.Capsule(radius, length - 2 * radius, friction=0.5)],
    )


def spinning_cube() -> Problem:
    """A unit `cube` that spins and flies without gravity or contact, for 3 s. Its speed should be constant.

    Returns a mechanism's `Problem`.
    """
    cube = _cube("cube", 5.0, velocity=[15.4355, -12.0092, 5.99297], angular_velocity=[-12.9186, -11.8749, 6.68083])
    return Mechanism([cube], gravity=[0, 0, 0]).problem(t_end=3.0)


def cube_stack(n: int = 10, *, lowest: float = 0.5, spacing: float = 1.0) -> Problem:
    """`n` unit cubes of 1 kg, `cube0` and so on, that rest on the floor and on one another, for 10 s.

    Their centres are `spacing` apart, from the height `lowest`, both in m. Stępień drops 100 with 1.1 and 3.

    Returns a mechanism's `Problem`.
    """
    lowest, spacing = _checks.number("lowest", lowest), _checks.number("spacing", spacing)
    if lowest < 0.5 or spacing < 1:
        raise ModelError(
            f"The cubes overlap unless lowest ≥ 0.5 and spacing ≥ 1, but those are {lowest} and {spacing}."
        )
    cubes = [_cube(f"cube{k}", lowest + k * spacing) for k in range(_checks.count("n", n, most=MOST_BODIES))]
    return Mechanism(cubes, ground=[_FLOOR]).problem(t_end=10.0)


def ragdolls(n: int = 1) -> Problem:
    """`n` dolls of eight hinged links that fall on the floor, in columns of up to 30, for 10 s.

    The first has the bodies `pelvis0`, `chest0`, `left arm0`, `left thigh0`, `left shin0` and so on, each on the
    joint of the same name.

    Returns a mechanism's `Problem`.
    """
    bodies: list[Body] = []
    hinges: list[joints.Revolute] = []
    for k in range(_checks.count("n", n, most=MOST_BODIES // 8)):
        column, level = divmod(k, 30)
        # Each lies nearly level, turned a little from the one below.
        R = rotations.matrix(rotations.from_rotation_vector([0.2, 1.35, 0]))
        R = rotations.matrix(rotations.from_rotation_vector([0, 0, 0.7 * k])) @ R
        origin = np.array([0.15 * (level % 4), 2.5 * column, 1.5 + 0.75 * level])
        parts: list[tuple[str, str, float, float, Any, Any, Any, Any]] = [
            ("pelvis", "", 12.0, 0.1, [0, -0.2, 0], [0, 0.2, 0], None, None),
            ("chest", "pelvis", 25.0, 0.14, [0, 0, 0.1], [0, 0, 0.75], [0, 1, 0], (-0.4, 1.0)),
        ]
        for side, y in (("left", 1), ("right", -1)):
            parts += [
                (f"{side} arm", "chest", 4.0, 0.05, [0, 0.15 * y, 0.55], [0, 0.75 * y, 0.55], [1, 0, 0], (-1.2, 1.2)),
                (
                    f"{side} thigh",
                    "pelvis",
                    8.0,
                    0.07,
                    [0, 0.11 * y, -0.1],
                    [0, 0.13 * y, -0.55],
                    [0, 1, 0],
                    (-1.8, 0.3),
                ),
                (
                    f"{side} shin",
                    f"{side} thigh",
                    5.0,
                    0.055,
                    [0, 0.13 * y, -0.55],
                    [0, 0.13 * y, -1],
                    [0, 1, 0],
                    (0, 2.2),
                ),
            ]
        for name, parent, mass, radius, start, end, axis, limits in parts:
            at = origin + R @ start
            bodies.append(_capsule(f"{name}{k}", mass, radius, at, origin + R @ end))
            if parent:
                ends = f"{parent}{k}", f"{name}{k}"
                hinges.append(joints.Revolute(*ends, at=at, axis=R @ axis, limits=limits, name=ends[1]))
    return Mechanism(bodies, hinges, ground=[_FLOOR]).problem(t_end=10.0)


def falling_chains(n: int = 20) -> Problem:
    """`n` chains of five hinged capsules that fall on the floor side by side, for 5 s.

    The first has the bodies `link0.0` to `link0.4`, and each but the first is on the joint of the same name.

    Returns a mechanism's `Problem`.
    """
    bodies, hinges, row = [], [], int(np.ceil(np.sqrt(_checks.count("n", n, most=MOST_BODIES // 5))))
    for k in range(int(n)):
        points = np.array([3.0 * (k % row), 1.0 * (k // row), 2.0]) + np.outer(np.arange(6), [0.48, 0, 0.14])
        names = [f"link{k}.{j}" for j in range(5)]
        bodies += [_capsule(names[j], 1.0, 0.08, points[j], points[j + 1]) for j in range(5)]
        hinges += [
            joints.Revolute(*names[j - 1 : j + 1], at=points[j], axis=[0, 1, 0], name=names[j]) for j in range(1, 5)
        ]
    return Mechanism(bodies, hinges, ground=[_FLOOR]).problem(t_end=5.0)


def heavy_chain() -> Problem:
    """A `ball` of 100 kg on 20 hinged links of 4 kg, `link0` and so on, that swings into a `crate`, for 5 s.

    Returns a mechanism's `Problem`.
    """
    points = np.array([0, 0, 8.9]) + np.outer(0.4 * np.arange(21), [-np.sin(1.0), 0, -np.cos(1.0)])
    names = ["ground", *(f"link{k}" for k in range(20)), "ball"]
    bodies = [_capsule(names[k + 1], 4.0, 0.06, points[k], points[k + 1]) for k in range(20)]
    centre = points[-1] + 0.75 * (points[1] - points[0])
    bodies.append(Body("ball", 100.0, [3.6] * 3, centre, shapes=[shapes.Sphere(0.3, friction=0.5)]))
    bodies.append(Body("crate", 100.0, [100 / 6] * 3, [1.2, 0, 0.5], shapes=[shapes.Box([1, 1, 1], friction=0.5)]))
    hinges = [joints.Revolute(*names[k : k + 2], at=points[k], axis=[0, 1, 0], name=names[k + 1]) for k in range(21)]
    return Mechanism(bodies, hinges, ground=[_FLOOR]).problem(t_end=5.0)


def bouncing_pendulum() -> Problem:
    """A `bob` of 1 kg on a `hinge`, 1 m away, that falls from level against an elastic wall, for 20 s.

    Returns a mechanism's `Problem`.
    """
    bob = Body("bob", 1.0, [0.004] * 3, [1, 0, 0], shapes=[shapes.Sphere(0.1, restitution=1.0)])
    hinge = joints.Revolute("ground", "bob", at=[0, 0, 0], axis=[0, 1, 0], name="hinge")
    return Mechanism([bob], [hinge], ground=[shapes.Plane(normal=[1, 0, 0], position=[-0.4, 0, 0])]).problem(t_end=20.0)
