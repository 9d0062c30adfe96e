"""An arm of two skew hinges and a slider: as a mechanism, and as a plain system in the same three coordinates."""

from functools import cache

import numpy as np

import discmech as dm
from discmech import forces, joints

NAMES = ["waist", "shoulder", "slide"]
MASSES, MOMENTS = [2.0, 0.7, 1.3], np.array([[0.1, 0.2, 0.25], [0.05, 0.03, 0.06], [0.02, 0.04, 0.03]])
CENTRES = np.array([[0.2, 0.1, 0.4], [0.7, -0.1, 0.9], [1.1, 0.2, 1.0]])
SHOULDER, TIP, ANCHOR = np.array([[0.3, 0.0, 0.8], [1.3, 0.3, 1.1], [0.5, 1.0, 2.0]])
AXES = np.array([[0, 0, 1], [0.6, 0.8, 0], [0.8, 0, 0.6]])
ARMATURE, Q0, V0 = 0.3, [0.3, -0.5, 0.1], [1.0, -2.0, 0.5]


def drive(t):
    return 2 * np.sin(3 * t)


@cache
def arm():
    """The spring "slow" pulls at the tip, and the spring "fast" is in the slider."""
    bodies = [dm.Body(*body) for body in zip("abc", MASSES, MOMENTS, CENTRES, strict=True)]
    links = [
        joints.Revolute("ground", "a", at=[0, 0, 0], axis=AXES[0], name="waist"),
        joints.Revolute("a", "b", at=SHOULDER, axis=AXES[1], armature=ARMATURE, name="shoulder"),
        joints.Prismatic("b", "c", at=CENTRES[2], axis=AXES[2], name="slide"),
    ]
    loads = [
        forces.Spring("ground", "c", stiffness=8.0, length=0.9, at=[ANCHOR, TIP], name="slow"),
        forces.JointSpring("slide", stiffness=90.0, rest=lambda t: 0.1 * t, name="fast"),
        forces.Damper("ground", "c", damping=1.5, at=[ANCHOR, TIP], name="dashpot"),
        forces.JointDamper("shoulder", damping=0.4, name="bearing"),
        forces.Actuator("waist", drive, name="drive"),
    ]
    start = {
        "joint_positions": dict(zip(NAMES, Q0, strict=True)),
        "joint_velocities": dict(zip(NAMES, V0, strict=True)),
    }
    return dm.Mechanism(bodies, links, forces=loads).problem(t_end=1.0, **start)


def _rotation(axis, angle):
    K = np.cross(np.eye(3), axis)
    return np.eye(3) + np.sin(angle) * K + (1 - np.cos(angle)) * (K @ K)


def _motion(q, link, point):
    """Of a point on a link: its place, the link's rotation, and the rows of its linear and angular Jacobians."""
    first = _rotation(AXES[0], q[0])
    second, pivot, axis = first @ _rotation(AXES[1], q[1]), first @ SHOULDER, first @ AXES[1]
    if link == 0:
        return (
            first @ point,
            first,
            [np.cross(AXES[0], first @ point), 0 * axis, 0 * axis],
            [AXES[0], 0 * axis, 0 * axis],
        )
    slide = (link == 2) * (second @ AXES[2])
    r = pivot + second @ (point - SHOULDER) + q[2] * slide
    return r, second, [np.cross(AXES[0], r), np.cross(axis, r - pivot), slide], [AXES[0], axis, 0 * axis]


def _kinetic(q, v):
    total = ARMATURE * v[1] ** 2
    for k in range(3):
        _, R, linear, angular = _motion(q, k, CENTRES[k])
        total += MASSES[k] * np.sum((v @ np.stack(linear)) ** 2) + MOMENTS[k] @ (v @ np.stack(angular) @ R) ** 2
    return total / 2


def _forces(q, v, t):
    tip, _, linear, _ = _motion(q, 2, TIP)
    lengthening = np.stack(linear) @ (tip - ANCHOR) / np.linalg.norm(tip - ANCHOR)
    return np.stack([drive(t), -0.4 * v[1], 0 * t]) - 1.5 * lengthening * (lengthening @ v)


@cache
def arm_in_coordinates():
    parts = {
        "kinetic": _kinetic,
        "gravity": lambda q, v: -9.81 * sum(MASSES[k] * _motion(q, k, CENTRES[k])[0][2] for k in range(3)),
        "slow": lambda q, v: -4 * (np.linalg.norm(_motion(q, 2, TIP)[0] - ANCHOR) - 0.9) ** 2,
        "fast": lambda q, v, t: -45 * (q[2] - 0.1 * t) ** 2,
    }
    return dm.Problem(dm.System(3, parts, forces=_forces), q0=Q0, v0=V0, t_end=1.0)


def coordinates(run):
    """The arm's q and v."""
    return [np.column_stack([getattr(run.joint(name), x) for name in NAMES]) for x in ("position", "velocity")]
