"""Benchmark mechanisms with closed loops. All are built from hinges in space, so all are redundant."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _checks, forces, joints
from .._checks import Array
from .._errors import ModelError
from .._multibody.body import Body
from .._multibody.mechanism import Mechanism
from .._problem.problem import Problem
from . import MOST_BODIES

_Z = (0, 0, 1)


def _rod(name: str, start: Any, end: Any, width: float = 0.0, **motion: Any) -> Body:
    """A uniform rod of 1 kg and 1 m, with a square section, that lies along an axis of the world."""
    along = np.abs(np.subtract(end, start))
    inertia = np.where(along, width**2 / 6, (1 + width**2) / 12)
    return Body(name, 1.0, inertia, np.add(start, end) / 2, **motion)


def double_four_bar(n: int = 2) -> Problem:
    """`n` parallelograms of thin rods in a row, which swing through their flat positions, for 10 s.

    This is problem A02 of the multibody benchmarks in MBSbenchmarksInOpenSim. The upright rods are `crank0`
    and so on, on the hinges `pivot0` and so on, and `coupler0` joins the first two.

    Returns a mechanism's `Problem`.
    """
    n = _checks.count("n", n, most=MOST_BODIES // 2)
    turning: dict[str, Any] = {"velocity": [0.5, 0, 0], "angular_velocity": [0, 0, -1]}
    bodies = [_rod(f"crank{k}", [k, 0, 0], [k, 1, 0], **turning) for k in range(n + 1)]
    bodies += [_rod(f"coupler{k}", [k, 1, 0], [k + 1, 1, 0], velocity=[1, 0, 0]) for k in range(n)]
    hinges = [joints.Revolute("ground", f"crank{k}", at=[k, 0, 0], axis=_Z, name=f"pivot{k}") for k in range(n + 1)]
    for k in range(n):
        hinges.append(joints.Revolute(f"crank{k}", f"coupler{k}", at=[k, 1, 0], axis=_Z, name=f"left{k}"))
        hinges.append(joints.Revolute(f"coupler{k}", f"crank{k + 1}", at=[k + 1, 1, 0], axis=_Z, name=f"right{k}"))
    return Mechanism(bodies, hinges, gravity=[0, -9.81, 0]).problem(t_end=10.0)


def bricard(width: float = 0.1) -> Problem:
    """Five rods on six hinges along the edges of a cube, which move though counting says they cannot, for 10 s.

    This is problem A04 of the same benchmarks. The rods `rod0` to `rod4` have a square section of that
    `width`, in m, and `rod1` runs from `joint1` to `joint2`.

    Returns a mechanism's `Problem`.
    """
    if (width := _checks.number("width", width)) < 0:
        raise ModelError(f"width must not be negative, but it is {width}.")
    points = [[0, 0, 0], [1, 0, 0], [1, -1, 0], [1, -1, 1], [0, -1, 1], [0, 0, 1]]
    names = ["ground", *(f"rod{k}" for k in range(5)), "ground"]
    return Mechanism(
        [_rod(names[k + 1], points[k], points[k + 1], width) for k in range(5)],
        [
            joints.Revolute(names[k], names[k + 1], at=points[k], axis=np.eye(3)[(k + 1) % 3], name=f"joint{k}")
            for k in range(6)
        ],
        gravity=[0, -9.81, 0],
    ).problem(t_end=10.0)


def andrews() -> Problem:
    """Andrews' squeezing mechanism: seven planar bodies, driven by a `motor` against a `spring`, for 0.03 s.

    The data are those of the Test Set for IVP Solvers. Its seven angles, less their initial values, are the
    joints `beta`, `Theta`, `gamma`, `Phi`, `delta`, `Omega` and `epsilon`.

    Returns a mechanism's `Problem`.
    """

    def turned(angle: float, along: float, across: float = 0.0) -> Array:
        cos, sin = np.cos(angle), np.sin(angle)
        return np.array([along * cos - across * sin, along * sin + across * cos, 0.0])

    beta, gamma, Phi = -0.06171389001427645, 0.45527981916307037, 0.22266839016588588
    delta, epsilon = 0.48736497954384256, 1.2305474445498212
    origin, A, B, C = np.array([[0, 0, 0], [-0.06934, -0.00227, 0], [-0.03635, 0.03273, 0], [0.014, 0.072, 0]])
    F, G, H = turned(beta, 0.007), A + turned(delta, 0.04), A + turned(epsilon, 0, -0.04)
    D, E = B + turned(gamma, 0.02, -0.018), F - turned(beta, 0.028)
    # Each body's joint, its parent, where they meet, its mass and moment, and its centre from there.
    table = [
        ("beta", "ground", origin, 0.04325, 2.194e-6, turned(beta, 0.00092)),
        ("Theta", "body1", F, 0.00365, 4.41e-7, turned(beta, -0.0115)),
        ("gamma", "ground", B, 0.02373, 5.255e-6, turned(gamma, 0.01043, -0.01874)),
        ("Phi", "body5", G, 0.00706, 5.667e-7, turned(Phi + delta, 0, 0.01421 - 0.02)),
        ("delta", "ground", A, 0.0705, 1.169e-5, turned(delta, 0.02308, 0.00916)),
        ("Omega", "body7", H, 0.00706, 5.667e-7, turned(epsilon - Phi, 0.02 - 0.01421)),
        ("epsilon", "ground", A, 0.05498, 1.912e-5, turned(epsilon, -0.00449, -0.01228)),
    ]
    bodies, hinges = [], []
    for k, (name, parent, at, mass, moment, centre) in enumerate(table, start=1):
        bodies.append(Body(f"body{k}", mass, [moment / 2, moment / 2, moment], at + centre))
        hinges.append(joints.Revolute(parent, f"body{k}", at=at, axis=_Z, name=name))
    hinges += [joints.Revolute("body2", f"body{k}", at=E, axis=_Z, name=f"pin{k}") for k in (3, 4, 6)]
    loads: list[Any] = [
        forces.Spring("ground", "body3", stiffness=4530.0, length=0.07785, at=(C, D), name="spring"),
        forces.Actuator("beta", 0.033, name="motor"),
    ]
    return Mechanism(bodies, hinges, forces=loads, gravity=[0, 0, 0]).problem(t_end=0.03)
