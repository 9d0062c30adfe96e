"""A URDF's links, as bodies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..._checks import Array
from ..._errors import ModelError
from .. import rotations
from ..body import Body
from ..shapes import Box, Capsule, Cylinder, Shape, Sphere
from .document import Tag

_NAMED = 12


class Pose(NamedTuple):
    position: Array
    quaternion: Array

    def then(self, inner: Pose) -> Pose:
        quaternion = rotations.product(self.quaternion, inner.quaternion)
        position = self.position + rotations.matrix(self.quaternion) @ inner.position
        return Pose(position, quaternion / np.linalg.norm(quaternion))


HOME = Pose(np.zeros(3), np.array(rotations.IDENTITY))


def origin(owner: Tag) -> Pose:
    """Roll, pitch and yaw turn about the fixed x, y and z axes, in that order."""
    tag = owner.find("origin")
    if "quat_xyzw" in tag.attributes:
        quaternion = np.roll(tag.numbers("quat_xyzw", [0, 0, 0, 1]), 1)
        if "rpy" in tag.attributes or not quaternion.any():
            tag.refuse("an <origin> takes either rpy or a quat_xyzw that is not zero.")
        return Pose(tag.numbers("xyz", [0, 0, 0]), rotations.unit("quat_xyzw", quaternion, 4))
    halves = tag.numbers("rpy", [0, 0, 0]) / 2
    quaternion = HOME.quaternion
    for axis, half in zip(np.eye(3)[halves != 0], halves[halves != 0], strict=True):
        quaternion = rotations.product(np.append(np.cos(half), np.sin(half) * axis), quaternion)
    return Pose(tag.numbers("xyz", [0, 0, 0]), quaternion)


def primitives(owners: Iterable[Tag], centre: Array) -> Iterator[Shape]:
    for owner in owners:
        for tag in owner.find("geometry").children:
            # The dynamics need no shapes, so a faulty one is no reason to refuse a robot.
            with suppress(ModelError):
                pose = origin(owner)
                place: dict[str, Any] = {"position": pose.position - centre, "quaternion": pose.quaternion}
                if tag.name == "box":
                    yield Box(tag.numbers("size", [0, 0, 0]), **place)
                elif tag.name == "sphere":
                    yield Sphere(tag.number("radius", 0), position=place["position"])
                elif tag.name in ("cylinder", "capsule"):
                    kind = Cylinder if tag.name == "cylinder" else Capsule
                    yield kind(tag.number("radius", 0), tag.number("length", 0), **place)


def shapes(link: Tag, centre: Array) -> list[Shape]:
    """Its primitives for collision, or else the visual ones."""
    return list(primitives(link.all("collision"), centre)) or list(primitives(link.all("visual"), centre))


def centre_of_mass(link: Tag) -> Array:
    return link.find("inertial").find("origin").numbers("xyz", [0, 0, 0])


def body(link: Tag, name: str, pose: Pose, visuals: list[dict[str, Any]]) -> Body:
    """The body's axes are the link's."""
    inertial = link.find("inertial")
    frame, entries = origin(inertial), inertial.find("inertia")
    mass = inertial.find("mass").number("value", 0)
    if mass < 0:
        inertial.refuse(f"the mass of link {name!r} is negative: {mass}.")
    inertia = np.array([[entries.number("i" + "".join(sorted(a + b)), 0) for b in "xyz"] for a in "xyz"])
    R = rotations.matrix(frame.quaternion)
    made = Body(
        name, mass, position=pose.then(frame).position, quaternion=pose.quaternion, shapes=shapes(link, frame.position)
    )
    meshed = any(
        owner.find("geometry").children and not any(primitives([owner], HOME.position))
        for owner in link.all("collision")
    )
    return made._from_file(R @ inertia @ R.T, origin=-frame.position, meshed=meshed, visuals=visuals)


def faults(bodies: Iterable[Body], leaders: Mapping[str, str | None]) -> str:
    """What is unphysical in them. Links that are fixed together share a leader, which is None on the ground."""
    bodies, found = list(bodies), defaultdict(list)
    weighty = {leaders[link.name] for link in bodies if link.mass}
    for link in bodies:
        least, middle, most = np.linalg.eigvalsh(link.inertia)
        if leaders[link.name] == link.name and link.name not in weighty:
            found["no mass, on a moving joint"].append(link.name)
        elif link.mass and not link.inertia.any():
            found["mass but no inertia"].append(link.name)
        elif least < -1e-12 * abs(most):
            found["a negative principal moment"].append(link.name)
        elif least + middle < most * (1 - 1e-6):
            found["principal moments that break the triangle inequality"].append(link.name)
    return "; ".join(
        f"{fault}: {', '.join(map(repr, names[:_NAMED]))}"
        + (f" and {len(names) - _NAMED} more" * (len(names) > _NAMED))
        for fault, names in found.items()
    )
