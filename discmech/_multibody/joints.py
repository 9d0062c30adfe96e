"""The kinds of joint. Each is a few equations between two frames that coincide as assembled, one on each body.

Apart from the screw's, the equations are at most quadratic in the frames' origins and axes. The
joint's axis is the frames' z axis. For joint space, each also gives the pose that its coordinates stand for.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._checks import Array
from .._errors import ModelError
from . import rotations
from .frames import Frame
from .joint import ORIGIN, Joint, Limits, Pose, X, Y, Z


def _dot(p: Frame, i: int, c: Frame, j: int) -> Any:
    return p.rotation[:, i] @ c.rotation[:, j]


def _offset(p: Frame, c: Frame) -> Any:
    """The child's origin in the parent's frame."""
    return (c.position - p.position) @ p.rotation


def _tilt(p: Frame, c: Frame) -> list[Any]:
    return [_dot(p, Z, c, X), _dot(p, Z, c, Y)]


def _twist(p: Frame, c: Frame) -> tuple[Any, Any]:
    """The cosine and sine of the child's angle about z."""
    return _dot(p, X, c, X), _dot(p, Y, c, X)


def _about(axis: int, angle: Any) -> list[Any]:
    return [np.cos(angle / 2), *(np.sin(angle / 2) if k == axis else 0.0 for k in range(3))]


class Spherical(Joint):
    """A ball joint at the point `at`, in world axes as assembled.

    Its position is the child's rotation vector, which is the axis times the angle in radians, and its velocity is the
    relative angular velocity. Both are in axes that move with the parent, and are the world's as assembled.

    `parent` and `child` name the two bodies, and either may be "ground". `name` is by default "parent-child".
    """

    _size, _ball = 3, True
    _units = ("rad",) * 3

    def __init__(self, parent: str, child: str, *, at: ArrayLike, name: str | None = None) -> None:
        super().__init__(parent, child, name)
        self._place(_checks.array(f"The point `at` {self._of}", at, (3,)))

    @staticmethod
    def _equations(p: Frame, c: Frame, constant: Any) -> list[Any]:
        return [c.position - p.position]

    @staticmethod
    def _coordinates(p: Frame, c: Frame, constant: Any, angles: list[Any]) -> list[Any]:
        return list(rotations.rotation_vector(p.rotation.T @ c.rotation))

    @staticmethod
    def _rates(p: Frame, c: Frame, coordinates: Any) -> Any:
        return (c.angular_velocity - p.angular_velocity) @ p.rotation

    @staticmethod
    def _miss(p: Frame, c: Frame, coordinates: Any, target: Any) -> Any:
        # The target may be longer than π, where the joint's own rotation vector wraps.
        wanted = p.rotation @ rotations.matrix(rotations.from_rotation_vector(target))
        return rotations.rotation_vector(wanted.T @ c.rotation)

    def _pose(self, x: Any, constant: Any) -> Pose:
        return ORIGIN, x


class Free(Joint):
    """Holds nothing, and gives the child six coordinates: the displacement of the point `at`, then a ball joint's.

    The point is in world axes as assembled, and is by default the child's centre of mass. All six are in axes that move
    with the parent.

    `parent` and `child` name the two bodies, and either may be "ground". `name` is by default "parent-child".
    """

    _size, _ball = 6, True
    _units = ("m",) * 3 + ("rad",) * 3

    def __init__(self, parent: str, child: str, *, at: ArrayLike | None = None, name: str | None = None) -> None:
        super().__init__(parent, child, name)
        self._place(at)

    @staticmethod
    def _equations(p: Frame, c: Frame, constant: Any) -> list[Any]:
        return []

    @staticmethod
    def _coordinates(p: Frame, c: Frame, constant: Any, angles: list[Any]) -> list[Any]:
        return [*_offset(p, c), *Spherical._coordinates(p, c, constant, angles)]

    @staticmethod
    def _rates(p: Frame, c: Frame, coordinates: Any) -> Any:
        return np.hstack([p._rate(coordinates[:3]), Spherical._rates(p, c, coordinates[3:])])

    @staticmethod
    def _miss(p: Frame, c: Frame, coordinates: Any, target: Any) -> Any:
        return np.hstack([coordinates[:3] - target[:3], Spherical._miss(p, c, coordinates[3:], target[3:])])

    def _pose(self, x: Any, constant: Any) -> Pose:
        return x[:3], x[3:]


class _OnAxis(Joint):
    _axial = True

    def __init__(self, parent: str, child: str, *, at: ArrayLike, axis: ArrayLike, name: str | None = None) -> None:
        super().__init__(parent, child, name)
        self._place(_checks.array(f"The point `at` {self._of}", at), _checks.array(f"The axis {self._of}", axis))

    @property
    def axis(self) -> Array:
        """Its unit axis in world axes, as assembled."""
        return _checks.frozen(self._axes[:, Z].copy())


class _Limited(_OnAxis):
    _size = 1

    def __init__(
        self,
        parent: str,
        child: str,
        *,
        at: ArrayLike,
        axis: ArrayLike,
        limits: ArrayLike | None = None,
        armature: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(parent, child, at=at, axis=axis, name=name)
        self._armature = _checks.number(f"The armature {self._of}", armature)
        if self._armature < 0:
            raise ModelError(f"The armature {self._of} must not be negative, but it is {armature}.")
        if limits is not None:
            given = _checks.array(f"The limits {self._of}", limits, finite=False)
            if given.shape not in ((2,), (4,)) or not given[0] <= given[1] or not (given[2:] > 0).all():
                raise ModelError(
                    f"The limits {self._of} must be (lower, upper) or (lower, upper, effort, velocity), "
                    f"but they are {given.tolist()!r:.80}."
                )
            self.limits = Limits(*given.tolist())

    @property
    def armature(self) -> float:
        """The inertia that its drive adds: a moment of inertia for a hinge, and a mass for a slider."""
        return self._armature


class _Turning(_OnAxis):
    _angles: tuple[int, ...] = (0,)

    @staticmethod
    def _circles(p: Frame, c: Frame) -> list[tuple[Any, Any]]:
        return [_twist(p, c)]


class Revolute(_Limited, _Turning):
    """A hinge through the point `at`. Its coordinate is the child's right-handed angle about `axis`, in radians.

    `parent` and `child` name the two bodies, and either may be "ground". `name` is by default "parent-child". `at` and
    `axis` are in world axes as assembled, where the angle is zero.

    `limits` are the angles (lower, upper), or (lower, upper, effort, velocity). Of the methods, only
    'sequential-impulse' enforces the range. `optimal_control` keeps to all four. `armature` is the moment of inertia of
    a drive's rotor times its gear ratio squared. It adds armature v²/2 to the kinetic energy.
    """

    _units = ("rad",)

    @staticmethod
    def _equations(p: Frame, c: Frame, constant: Any) -> list[Any]:
        return [c.position - p.position, _tilt(p, c)]

    def _pose(self, x: Any, constant: Any) -> Pose:
        return ORIGIN, _about(Z, x[0])


class Prismatic(_Limited):
    """A slider at the point `at`. Its coordinate is the distance that the child has moved along `axis`.

    `parent` and `child` name the two bodies, and either may be "ground". `name` is by default "parent-child". `at` and
    `axis` are in world axes as assembled, where the distance is zero.

    `limits` are the distances (lower, upper), or (lower, upper, effort, velocity). Of the methods, only
    'sequential-impulse' enforces the range. `optimal_control` keeps to all four. `armature` is the mass of a drive as
    the joint feels it. It adds armature v²/2 to the kinetic energy, and has no weight.
    """

    _units = ("m",)

    @staticmethod
    def _equations(p: Frame, c: Frame, constant: Any) -> list[Any]:
        return [_offset(p, c)[:Z], _tilt(p, c), _twist(p, c)[1]]

    @staticmethod
    def _coordinates(p: Frame, c: Frame, constant: Any, angles: list[Any]) -> list[Any]:
        return [_offset(p, c)[Z]]

    def _pose(self, x: Any, constant: Any) -> Pose:
        return (0.0, 0.0, x[0]), rotations.IDENTITY


class Cylindrical(_Turning):
    """Turns about `axis` and slides along it. Its coordinates are the angle, in radians, and the distance.

    `parent` and `child` name the two bodies, and either may be "ground". `name` is by default "parent-child". The axis
    passes through the point `at`. Both are in world axes as assembled, where the coordinates are zero.
    """

    _size = 2
    _units = ("rad", "m")

    @staticmethod
    def _equations(p: Frame, c: Frame, constant: Any) -> list[Any]:
        return [_offset(p, c)[:Z], _tilt(p, c)]

    @staticmethod
    def _coordinates(p: Frame, c: Frame, constant: Any, angles: list[Any]) -> list[Any]:
        return [*angles, _offset(p, c)[Z]]

    def _pose(self, x: Any, constant: Any) -> Pose:
        return (0.0, 0.0, x[1]), _about(Z, x[0])


class Planar(_Turning):
    """Slides in the plane whose normal is `axis`, and turns about it. Its coordinates are x, y and the angle.

    For the normals z, x and y, the directions x and y are the world's (x, y), (y, z) and (z, x).

    `parent` and `child` name the two bodies, and either may be "ground". `name` is by default "parent-child". `axis`
    and the joint's point `at` are in world axes as assembled, where the coordinates are zero. The angle is in radians.
    """

    _size, _angles = 3, (2,)
    _units = ("m", "m", "rad")

    @staticmethod
    def _equations(p: Frame, c: Frame, constant: Any) -> list[Any]:
        return [_offset(p, c)[Z], _tilt(p, c)]

    @staticmethod
    def _coordinates(p: Frame, c: Frame, constant: Any, angles: list[Any]) -> list[Any]:
        return [*_offset(p, c)[:Z], *angles]

    def _pose(self, x: Any, constant: Any) -> Pose:
        return (x[0], x[1], 0.0), _about(Z, x[2])


class Screw(_OnAxis):
    """Advances by the length `pitch` along `axis` in each right-handed turn. Its coordinate is the angle, in radians.

    `parent` and `child` name the two bodies, and either may be "ground". `name` is by default "parent-child". The axis
    passes through the point `at`. Both are in world axes as assembled, where the angle is zero.
    """

    _size = 1
    _units = ("rad",)

    def __init__(
        self,
        parent: str,
        child: str,
        *,
        at: ArrayLike,
        axis: ArrayLike,
        pitch: float,
        name: str | None = None,
    ) -> None:
        super().__init__(parent, child, at=at, axis=axis, name=name)
        self._pitch = _checks.number(f"The pitch {self._of}", pitch)
        if not self._pitch / (2 * np.pi):
            raise ModelError(f"The pitch {self._of} must not be zero. That is a Revolute joint.")

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_lead" in state:  # the first release kept the advance for each radian
            state["_pitch"] = 2 * np.pi * state.pop("_lead")
        vars(self).update(state)

    @property
    def pitch(self) -> float:
        """The length that it advances in each turn."""
        return self._pitch

    def _geometry(self, parent: Array, child: Array) -> tuple[Array, Array, float]:
        return *super()._geometry(parent, child)[:2], self._pitch / (2 * np.pi)

    @staticmethod
    def _equations(p: Frame, c: Frame, constant: Any) -> list[Any]:
        (cos, sin), angle = _twist(p, c), _offset(p, c)[Z] / constant
        return [_offset(p, c)[:Z], _tilt(p, c), constant * (sin * np.cos(angle) - cos * np.sin(angle))]

    @staticmethod
    def _coordinates(p: Frame, c: Frame, constant: Any, angles: list[Any]) -> list[Any]:
        return [_offset(p, c)[Z] / constant]

    def _pose(self, x: Any, constant: Any) -> Pose:
        return (0.0, 0.0, constant * x[0]), _about(Z, x[0])


class Universal(Joint):
    """Turns about two perpendicular `axes`: the first is on the parent, and the second on the child.

    `parent` and `child` name the two bodies, and either may be "ground". `name` is by default "parent-child". The axes
    cross at the point `at`, and all three are in world axes as assembled. Its coordinates are the angles about the two
    axes from that pose, in radians.
    """

    _size, _angles = 2, (0, 1)
    _units = ("rad", "rad")

    def __init__(self, parent: str, child: str, *, at: ArrayLike, axes: ArrayLike, name: str | None = None) -> None:
        super().__init__(parent, child, name)
        self._place(_checks.array(f"The point `at` {self._of}", at))
        pair = _checks.array(f"The axes {self._of}", axes, (2, 3))
        x, y = (rotations.unit(f"Each axis {self._of}", axis) for axis in pair)
        if abs(x @ y) > 1e-3:
            raise ModelError(f"The axes {self._of} must be perpendicular, but their cosine is {x @ y:.3g}.")
        z = rotations.unit("The normal", rotations.cross(x, y))
        self._axes = np.column_stack([x, rotations.cross(z, x), z])

    @property
    def axes(self) -> Array:
        """The unit axes on the parent and on the child, as rows, in world axes as assembled."""
        return _checks.frozen(self._axes.T[:Z].copy())

    @staticmethod
    def _equations(p: Frame, c: Frame, constant: Any) -> list[Any]:
        return [c.position - p.position, _dot(p, X, c, Y)]

    @staticmethod
    def _circles(p: Frame, c: Frame) -> list[tuple[Any, Any]]:
        return [(_dot(p, Y, c, Y), _dot(p, Z, c, Y)), (_dot(p, X, c, X), _dot(p, X, c, Z))]

    def _pose(self, x: Any, constant: Any) -> Pose:
        return ORIGIN, rotations.product(np.stack(_about(X, x[0])), np.stack(_about(Y, x[1])))


class Weld(Joint):
    """Holds the bodies together. Its reaction is about `at`, which is by default the child's centre of mass.

    `parent` and `child` name the two bodies, and either may be "ground". `name` is by default "parent-child". `at` is
    in world axes, as assembled. The joint has no coordinates.
    """

    def __init__(self, parent: str, child: str, *, at: ArrayLike | None = None, name: str | None = None) -> None:
        super().__init__(parent, child, name)
        self._place(at)

    @staticmethod
    def _equations(p: Frame, c: Frame, constant: Any) -> list[Any]:
        return [c.position - p.position, _tilt(p, c), _twist(p, c)[1]]


class Distance(Joint):
    """A massless rod between the points `at=(on_parent, on_child)`, by default the centres of mass.

    `parent` and `child` name the two bodies, and either may be "ground". `name` is by default "parent-child". The
    points are in world axes as assembled, and keep the distance that they have there. The joint has no coordinates.
    """

    def __init__(self, parent: str, child: str, *, at: ArrayLike | None = None, name: str | None = None) -> None:
        super().__init__(parent, child, name)
        self._ends = None if at is None else _checks.array(f"The points `at` {self._of}", at, (2, 3))

    @property
    def at(self) -> Array | None:
        """Its two ends as rows, in world axes as assembled. It is None if they are the centres of mass."""
        return self._ends

    def _geometry(self, parent: Array, child: Array) -> tuple[Array, Array, float]:
        first, second = (parent, child) if self._ends is None else self._ends
        if np.array_equal(first, second):
            raise ModelError(f"The ends {self._of} coincide. A rod of no length is a Spherical joint.")
        return first, second, float(np.linalg.norm(second - first))

    @staticmethod
    def _equations(p: Frame, c: Frame, constant: Any) -> list[Any]:
        rod = c.position - p.position
        return [(rod @ rod - constant**2) / (2 * constant)]
