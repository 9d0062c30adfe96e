"""The shapes that bodies and the ground are drawn with, and touch with. They carry no mass."""

from __future__ import annotations

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._checks import Array
from .._errors import ModelError
from . import rotations


class Shape:
    """A shape's `position` and `quaternion` are relative to the body's centre of mass, in body axes.

    On the ground they are in world axes. `kind` is the class's name in lower case, and `size` holds its lengths.
    A shape that is given `friction` or `restitution` is solid, and every other shape collides with it rigidly.
    """

    def __init__(
        self,
        size: ArrayLike,
        position: ArrayLike,
        quaternion: ArrayLike,
        friction: float | None,
        restitution: float | None,
    ) -> None:
        self.kind, self.size = type(self).__name__.lower(), _checks.array("A shape's size", size)
        self.position = _checks.array("A shape's position", position, (3,))
        self.quaternion = rotations.unit("A shape's quaternion", quaternion, 4)
        self.friction = None if friction is None else _checks.number("A shape's friction", friction)
        self.restitution = None if restitution is None else _checks.number("A shape's restitution", restitution)
        if (self.friction or 0) < 0:
            raise ModelError(f"A shape's friction must not be negative, but it is {friction}.")
        if not 0 <= (self.restitution or 0) <= 1:
            raise ModelError(f"A shape's restitution must be from 0 to 1, but it is {restitution}.")

    def _moved(self, shift: Array, turn: ArrayLike = rotations.IDENTITY) -> Self:
        """A copy that is turned by that quaternion about the origin of its frame, and then shifted."""
        shape, turn = copy.copy(self), np.asarray(turn)
        shape.position = _checks.frozen(shift + rotations.matrix(turn) @ self.position)
        shape.quaternion = _checks.frozen(rotations.product(turn, self.quaternion))
        return shape

    @property
    def _notes(self) -> dict[str, Any]:
        surface = {key: x for key in ("friction", "restitution") if (x := getattr(self, key)) is not None}
        return (
            {"kind": self.kind}
            | surface
            | {key: getattr(self, key).tolist() for key in ("size", "position", "quaternion")}
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} at {self.position.tolist()}>"


class Box(Shape):
    """A box with the three edge lengths in `size`, along the shape's own x, y and z axes.

    `position` is its centre, from the body's centre of mass, and `quaternion` (w, x, y, z) turns it. Both are in the
    body's own axes, or on the ground in the world's. A coefficient of `friction`, or a `restitution` from 0 to 1, makes
    it solid, so that other shapes collide with it.
    """

    def __init__(
        self,
        size: ArrayLike,
        *,
        position: ArrayLike = (0, 0, 0),
        quaternion: ArrayLike = rotations.IDENTITY,
        friction: float | None = None,
        restitution: float | None = None,
    ) -> None:
        edges = _checks.array("A box's size", size, (3,))
        if (edges <= 0).any():
            raise ModelError(f"A box's edges must be positive, but they are {edges.tolist()}.")
        super().__init__(edges, position, quaternion, friction, restitution)


class Sphere(Shape):
    """A ball of that `radius`, which its `size` holds.

    `position` is its centre, from the body's centre of mass and in the body's own axes, or on the ground in the
    world's. A coefficient of `friction`, or a `restitution` from 0 to 1, makes it solid, so that other shapes collide
    with it.
    """

    def __init__(
        self,
        radius: float,
        *,
        position: ArrayLike = (0, 0, 0),
        friction: float | None = None,
        restitution: float | None = None,
    ) -> None:
        super().__init__(
            [_checks.positive("A sphere's radius", radius)], position, rotations.IDENTITY, friction, restitution
        )


class _Round(Shape):
    def __init__(
        self,
        radius: float,
        length: float,
        *,
        position: ArrayLike = (0, 0, 0),
        quaternion: ArrayLike = rotations.IDENTITY,
        friction: float | None = None,
        restitution: float | None = None,
    ) -> None:
        size = [
            _checks.positive(f"A {type(self).__name__.lower()}'s {key}", x)
            for key, x in (("radius", radius), ("length", length))
        ]
        super().__init__(size, position, quaternion, friction, restitution)


class Capsule(_Round):
    """A cylinder of that `radius` and `length` along the shape's z axis, with a hemisphere added on each end.

    `position`, `quaternion`, `friction` and `restitution` are as for a `Box`.
    """


class Cylinder(_Round):
    """A cylinder of that `radius` and `length` along the shape's z axis. It stands and rolls on planes.

    It meets any other shape as the capsule within it, or as a sphere of its radius if it is too short for one.
    `position`, `quaternion`, `friction` and `restitution` are as for a `Box`.
    """


class Plane(Shape):
    """The half-space behind the plane through `position`. Its outward `normal` is the shape's z axis.

    On the ground both are in world axes. On a body they are in its own axes, from its centre of mass. A coefficient of
    `friction`, or a `restitution` from 0 to 1, makes it solid, so that other shapes collide with it.
    """

    def __init__(
        self,
        *,
        normal: ArrayLike = (0, 0, 1),
        position: ArrayLike = (0, 0, 0),
        friction: float | None = None,
        restitution: float | None = None,
    ) -> None:
        self.normal = rotations.unit("A plane's normal", normal)
        super().__init__([], position, rotations.from_matrix(rotations.axes_about(self.normal)), friction, restitution)
