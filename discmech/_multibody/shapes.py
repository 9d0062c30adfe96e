"""The shapes that a body is drawn with. They carry no mass."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from .. import _checks
from .._errors import ModelError
from . import rotations


class Shape:
    """A shape's `position` and `quaternion` are relative to the body's centre of mass, in body axes."""

    def __init__(self, size: list[float], position: ArrayLike, quaternion: ArrayLike) -> None:
        self._notes: dict[str, Any] = {
            "kind": type(self).__name__.lower(),
            "size": size,
            "position": _checks.array("A shape's position", position, (3,)).tolist(),
            "quaternion": rotations.unit("A shape's quaternion", quaternion, 4).tolist(),
        }


class Box(Shape):
    """A box with the three edge lengths in `size`."""

    def __init__(
        self, size: ArrayLike, *, position: ArrayLike = (0, 0, 0), quaternion: ArrayLike = rotations.IDENTITY
    ) -> None:
        edges = _checks.array("A box's size", size, (3,))
        if (edges <= 0).any():
            raise ModelError(f"A box's edges must be positive, but they are {edges.tolist()}.")
        super().__init__(edges.tolist(), position, quaternion)


class Sphere(Shape):
    def __init__(self, radius: float, *, position: ArrayLike = (0, 0, 0)) -> None:
        super().__init__([_checks.positive("A sphere's radius", radius)], position, rotations.IDENTITY)


class Capsule(Shape):
    """A cylinder of that `length` along the shape's z axis, with a hemisphere on each end."""

    def __init__(
        self,
        radius: float,
        length: float,
        *,
        position: ArrayLike = (0, 0, 0),
        quaternion: ArrayLike = rotations.IDENTITY,
    ) -> None:
        size = [
            _checks.positive("A capsule's radius", radius),
            _checks.positive("A capsule's length", length),
        ]
        super().__init__(size, position, quaternion)
