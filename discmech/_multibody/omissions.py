"""Tell when a run depends on something that a robot's file states, and that its mechanism lacks or approximates."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from .._checks import Array
from .._warnings import listed
from .contact.rigid.geometry import CYLINDER, SEGMENT
from .contact.rigid.solids import BODY, KIND, OVERLAPS, Solids
from .elements import Force
from .friction import JointFriction
from .joints import Weld
from .monitors import Peaks, Watched
from .parts import Parts, Use
from .shapes import Cylinder

#: Peaks are never negative, so coordinates are watched from this far below zero.
_BELOW = 1e6
#: A joint has moved once its range of motion is more than this.
_STILL = 1e-6
#: The share of a radius within which shapes count as touching, and how many pairs with a cylinder are followed.
_TOUCHING, _MOST_PAIRS = 0.02, 200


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


def _cylinder_pairs(parts: Parts) -> tuple[list[Use], list[list[int]]]:
    """What watches each cylinder beside each shape but a plane, and for each such pair the bodies of its cylinders.

    If there are too many, nothing is watched, and the one entry has the bodies of all cylinders.
    """
    owners = [k for k, shapes in enumerate(parts.shapes) if any(isinstance(x, Cylinder) for x in shapes)]
    if not owners or not parts.collides:
        return [], []
    solids = Solids(parts)
    pairs = solids.pairs(_MOST_PAIRS, first=CYLINDER)
    if pairs is None:
        return [], [owners]
    uses, cylinders = [], solids.table[:, KIND] == CYLINDER
    # A cylinder can touch only where the capsule around it does.
    around = np.where(cylinders, SEGMENT, solids.table[:, KIND])
    data = solids.data * np.append(np.ones(15), 1 + _TOUCHING)
    for n, pair in enumerate(pairs):
        bodies, overlap = tuple(solids.table[pair, BODY].tolist()), OVERLAPS[SEGMENT, around[pair[1]]]
        uses.append(Use(overlap, bodies, (), {"_shapes": data[pair]}, solids.between(*pair), n))
    return uses, [solids.table[pair[cylinders[pair]], BODY].tolist() for pair in pairs]


def colliding_shapes(parts: Parts) -> Watched:
    """A cylinder counts once it is near another shape that is no plane, and a mesh as soon as it could collide."""
    names, (uses, owners) = [*map(repr, parts.body_names), "the ground"], _cylinder_pairs(parts)
    meshed = [names[k] for k, body in enumerate(parts.bodies) if body._meshed and body.shapes]
    followed = bool(uses)

    def describe(peaks: Peaks) -> str | None:
        near = [k for n, bodies in enumerate(owners) if not followed or peaks[n][0] > 0 for k in bodies]
        faults = []
        if rounded := [names[k] for k in dict.fromkeys(near)]:
            faults.append(f"Cylinders collide as capsules with all but planes, without their rims: {listed(rounded)}.")
        if meshed:
            faults.append(f"Meshes and faulty shapes do not collide, so other shapes stood for them: {listed(meshed)}.")
        return (
            " ".join([*faults, "Where that matters, give those links boxes, spheres or capsules."]) if faults else None
        )

    if parts.collides and (meshed or owners) and not uses:
        uses = [Use(lambda body: 0.0, (0,), (), {}, "the shapes", 0)]  # so that the run asks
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
