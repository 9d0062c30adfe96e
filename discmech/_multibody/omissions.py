"""Tell when a run depends on something that a robot's file states, and that its mechanism lacks or approximates."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from .._checks import Array
from .._warnings import listed
from . import rotations
from .elements import Force
from .friction import JointFriction
from .joints import Weld
from .monitors import Peaks, Watched
from .parts import Parts, Use
from .shapes import Cylinder, Plane, Shape

#: Peaks are never negative, so coordinates are watched from this far below zero.
_BELOW = 1e6
#: A joint has moved once its range of motion is more than this.
_STILL = 1e-6
#: Shares of a cylinder's radius: the gap at which it touches, and the error that matters there.
_TOUCHING, _MISSHAPEN = 0.01, 0.05


def _extremes(joint: Any) -> Any:
    return [_BELOW + joint._position, _BELOW - joint._position]


def moving_joints(parts: Parts) -> Watched:
    """A joint's friction is not missed if a friction, motor or user's force is on it, or its damper was taken out."""
    names, own = (
        list(parts.joint_names),
        [use for use in parts.uses if type(parts.elements[use.number]) in (Force, JointFriction)],
    )
    supplied = {joint for use in (*parts.motors, *own) for joint in use.joints}
    rubbing = {
        k
        for k, joint in enumerate(parts.joints)
        if joint._friction and k not in supplied and (not joint._damper or joint._damper in parts.element_names)
    }
    unbounded = {k for k, joint in enumerate(parts.joints) if joint._odd_range}

    def describe(peaks: Peaks) -> str | None:
        moved = [k for k, x in peaks.items() if x.reshape(2, -1).sum(axis=0).max() > 2 * _BELOW + _STILL]
        sentences, ranges = [], defaultdict(list)
        if frictions := [f"{names[k]!r} ({parts.joints[k]._friction:g})" for k in moved if k in rubbing]:
            sentences.append(
                f"Joints moved without the friction that their URDF gives them: {listed(frictions)}. To apply it, "
                "pass friction=True to load_urdf."
            )
        for k in (k for k in moved if k in unbounded):
            ranges[parts.joints[k]._odd_range].append(repr(names[k]))
        sentences += [f"Joints moved whose URDF gives {odd}: {listed(which)}." for odd, which in ranges.items()]
        sentences += ["Give both ends of the range in the file, or make the joint continuous or fixed."] * bool(ranges)
        return " ".join(sentences) or None

    return [Use(_extremes, (), (k,), {}, f"joint {names[k]!r}", k) for k in rubbing | unbounded], describe


def _solid(shape: Shape) -> bool:
    return shape.friction is not None or shape.restitution is not None


def _shape_error(body: Any, centre: Any, axis: Any, size: Any, normal: Any, point: Any) -> Any:
    """How far apart a cylinder and the capsule that stands for it would hold a plane, if either touches it."""
    radius, half = size[0], size[1] / 2
    height, tilt = normal @ (body.position + body.rotation @ centre - point), np.abs(normal @ body.rotation @ axis)
    cylinder = tilt * half + radius * np.sqrt(np.maximum(1 - tilt**2, 0))
    capsule = tilt * np.maximum(half - radius, 0) + radius
    touching = height - np.maximum(cylinder, capsule) < _TOUCHING * radius
    return np.where(touching, np.abs(cylinder - capsule) / radius, 0.0)


def colliding_shapes(parts: Parts) -> Watched:
    """Only a cylinder on a fixed plane is followed. Any other inexact shape counts as soon as it could collide."""
    floors = [shape for shape in parts.ground if isinstance(shape, Plane) and _solid(shape)]
    obstacles = sum(_solid(shape) for shapes in parts.shapes for shape in shapes) > len(floors)
    names, moving = [*map(repr, parts.body_names), "the ground"], _clusters(parts) >= 0
    cylinders = [(k, x) for k, shapes in enumerate(parts.shapes) for x in shapes if isinstance(x, Cylinder)]
    meshed = [names[k] for k, body in enumerate(parts.bodies) if body._meshed and body.shapes]
    pairs = [(k, shape, floor) for k, shape in cylinders for floor in floors if moving[k]]

    def describe(peaks: Peaks) -> str | None:
        touched = [k for n, (k, _, _) in enumerate(pairs) if peaks[n][0] > _MISSHAPEN]
        rounded = [names[k] for k in dict.fromkeys([k for k, _ in cylinders] if obstacles else touched)]
        faults = [f"Cylinders collide as capsules, without their rims: {listed(rounded)}."] if rounded else []
        if meshed:
            faults.append(f"Meshes and faulty shapes do not collide, so other shapes stood for them: {listed(meshed)}.")
        return (
            " ".join([*faults, "Where that matters, give those links boxes, spheres or capsules."]) if faults else None
        )

    uses = []
    for n, (k, shape, floor) in enumerate(pairs):
        own = {"centre": shape.position, "axis": rotations.matrix(shape.quaternion)[:, 2], "size": shape.size}
        uses.append(Use(_shape_error, (k,), (), own | {"normal": floor.normal, "point": floor.position}, names[k], n))
    if parts.collides and (meshed or (cylinders and obstacles)):
        uses.append(Use(lambda body: 0.0, (0,), (), {}, "the shapes", len(pairs)))  # so that the run asks
    return uses, describe


def _clusters(parts: Parts) -> Any:
    """For each body, the innermost one that it is welded to. That is -1 for the ground, which has the last entry."""
    topology, leaders = parts.topology, np.append(np.arange(len(parts.bodies)), -1)
    for body in topology.order:
        if (joint := topology.inboard[body]) is not None and isinstance(parts.joints[joint], Weld):
            leaders[body] = leaders[topology.above[body]]
    return leaders


def inertia_advice(parts: Parts, moments: Array) -> str | None:
    """Why steps may fail at any h: a negative moment that nothing makes up for. `moments` has zero for rounding."""
    given = np.linalg.eigvalsh(parts.inertias)
    negative = np.flatnonzero(given[:, 0] < -1e-12 * np.abs(given[:, 2]))
    if not negative.size:
        return None
    leaders = _clusters(parts)
    least, beyond = np.zeros(len(leaders)), np.append(moments[:, 2], 0)
    np.add.at(least, leaders[:-1], moments[:, 0])
    for body in reversed(parts.topology.order):
        if (above := parts.topology.above[body]) is not None:
            beyond[above] += beyond[body]
    names = [
        repr(parts.bodies[k].name)
        for k, leader in zip(negative.tolist(), leaders[negative], strict=True)
        if leader >= 0 and (least[leader] < 0 or not beyond[leader])
    ]
    if not names:
        return None
    return (
        f"The robot's file gives {listed(names)} a negative principal moment of inertia, so the mass matrix can "
        "become singular, whatever the step. Correct that in the file."
    )
