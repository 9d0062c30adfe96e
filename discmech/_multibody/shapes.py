"""The shapes that bodies and the ground are drawn with, and touch with. They carry no mass."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from .. import _checks
from .._errors import ModelError
from . import rotations


class Shape:
    """A shape's `position` and `quaternion` are relative to the body's centre of mass, in body axes.

    On the ground they are in world axes. `kind` is the class's name in lower case, and `size` holds its lengths.
    """

    def __init__(self, kind: str, size: ArrayLike, position: ArrayLike, quaternion: ArrayLike) -> None:
        self.kind, self.size = kind, _checks.array("A shape's size", size)
        self.position = _checks.array("A shape's position", position, (3,))
        self.quaternion = rotations.unit("A shape's quaternion", quaternion, 4)

    @property
    def _notes(self) -> dict[str, Any]:
        return {"kind": self.kind} | {key: getattr(self, key).tolist() for key in ("size", "position", "quaternion")}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} at {self.position.tolist()}>"


class Box(Shape):
    """A box with the three edge lengths in `size`."""

    def __init__(
        self, size: ArrayLike, *, position: ArrayLike = (0, 0, 0), quaternion: ArrayLike = rotations.IDENTITY
    ) -> None:
        edges = _checks.array("A box's size", size, (3,))
        if (edges <= 0).any():
            raise ModelError(f"A box's edges must be positive, but they are {edges.tolist()}.")
        super().__init__("box", edges, position, quaternion)


class Sphere(Shape):
    """A ball. Its `size` holds the radius."""

    def __init__(self, radius: float, *, position: ArrayLike = (0, 0, 0)) -> None:
        super().__init__("sphere", [_checks.positive("A sphere's radius", radius)], position, rotations.IDENTITY)


class _Round(Shape):
    _kind: str

    def __init__(
        self,
        radius: float,
        length: float,
        *,
        position: ArrayLike = (0, 0, 0),
        quaternion: ArrayLike = rotations.IDENTITY,
    ) -> None:
        size = [_checks.positive(f"A {self._kind}'s {key}", x) for key, x in (("radius", radius), ("length", length))]
        super().__init__(self._kind, size, position, quaternion)


class Capsule(_Round):
    """A cylinder of that `length` along the shape's z axis, with a hemisphere on each end."""

    _kind = "capsule"


class Cylinder(_Round):
    """A cylinder along the shape's z axis. It is only drawn."""

    _kind = "cylinder"


class Plane(Shape):
    """The half-space behind the plane through `position`. Its outward `normal` is the shape's z axis."""

    def __init__(self, *, normal: ArrayLike = (0, 0, 1), position: ArrayLike = (0, 0, 0)) -> None:
        self.normal = rotations.unit("A plane's normal", normal)
        super().__init__("plane", [], position, rotations.from_matrix(rotations.axes_about(self.normal)))
