"""Models to control, with g = 9.81. A rod has 1 kg and 1 m."""

from functools import cache

import numpy as np

import discmech as dm

Y = [0, 1, 0]


def rod(name, centre, axis):
    return dm.Body(name, 1, (1 - np.abs(axis)) / 12, centre)


@cache
def particle():
    return dm.Problem(dm.System(1, lambda q, v: v @ v / 2), q0=[0], t_end=1)


@cache
def cart_pole():
    def L(q, v):
        return 0.65 * v[0] ** 2 + 0.15 * v[0] * v[1] * np.cos(q[1]) + 0.0375 * v[1] ** 2 + 0.15 * 9.81 * np.cos(q[1])

    return dm.Problem(dm.System(2, L, names=["cart", "pole"]), q0=[0, 0], t_end=2)


@cache
def double_pendulum():
    bodies = [rod("upper", [0, 0, -0.5], [0, 0, 1]), rod("lower", [0, 0, -1.5], [0, 0, 1])]
    joints = [
        dm.joints.Revolute("ground", "upper", at=[0, 0, 0], axis=Y, name="shoulder"),
        dm.joints.Revolute("upper", "lower", at=[0, 0, -1], axis=Y, name="elbow"),
    ]
    return dm.Mechanism(bodies, joints)


@cache
def parallelogram():
    """Its four hinges have three redundant equations."""
    bodies = [
        rod("left", [0, 0, -0.5], [0, 0, 1]),
        rod("right", [1, 0, -0.5], [0, 0, 1]),
        rod("coupler", [0.5, 0, -1], [1, 0, 0]),
    ]
    hinges = [
        ("ground", "left", 0, 0),
        ("left", "coupler", 0, -1),
        ("coupler", "right", 1, -1),
        ("ground", "right", 1, 0),
    ]
    joints = [
        dm.joints.Revolute(a, b, at=[x, 0, z], axis=Y, name=name)
        for name, (a, b, x, z) in zip("ABCD", hinges, strict=True)
    ]
    return dm.Mechanism(bodies, joints)


@cache
def gantry():
    bodies = [
        dm.Body("bridge", 1, [0.1] * 3, [0, 0, 0]),
        dm.Body("trolley", 0.5, [0.1] * 3, [0, 0, 0]),
        dm.Body("load", 0.5, [0.02] * 3, [0, 0, -1]),
    ]
    joints = [
        dm.joints.Prismatic("ground", "bridge", at=[0, 0, 0], axis=[1, 0, 0], name="x"),
        dm.joints.Prismatic("bridge", "trolley", at=[0, 0, 0], axis=Y, name="y"),
        dm.joints.Universal("trolley", "load", at=[0, 0, 0], axes=[[1, 0, 0], Y], name="hook"),
    ]
    return dm.Mechanism(bodies, joints)
