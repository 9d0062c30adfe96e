"""The built-in constraints on velocities, each made of a `Velocity` and a `Constraint` like a user's own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._checks import Array
from .._errors import ModelError
from . import rotations
from .body import GROUND
from .elements import Centres, Constraint, Element, Velocity
from .forces import Signal, each_coordinate, with_signals
from .rotations import cross
from .shapes import Cylinder, Sphere

#: A wheel lies flat if the sine of the angle between its axis and the plane's normal is less than this.
FLAT = 1e-3
#: How wide a wheel is drawn, as a share of its radius.
_WIDTH = 0.08


def _slip(body: Any, base: Any, point: Any) -> Any:
    """The velocity of the body relative to the base, at the place where the point now is."""
    own, other = (x.velocity + cross(x.angular_velocity, point - x.position) for x in (body, base))
    return own - other


def _pair(kind: str, body: str, on: str) -> list[str]:
    if body == on:
        raise ModelError(f"A {kind} needs two bodies, but its body and the one that it is `on` are both {body!r}.")
    return [body, on]


def _arm(semi_axes: Any, normal: Any) -> Any:
    """From an ellipsoid's centre to its lowest point. The semi-axes are rows, and a disk has two."""
    heights = semi_axes @ normal
    return -(heights @ semi_axes) / np.linalg.norm(heights)


def _lowest(body: Any, normal: Any, at: Any, size: Any) -> Any:
    """The point of contact. The `size` is a ball's radius, or the semi-axes as assembled."""
    return body.point(at) + (_arm(np.stack(list(map(body.vector, size))), normal) if np.ndim(size) else -size * normal)


def _height(body: Any, base: Any, at: Any, size: Any, normal: Any, touch: Any) -> Any:
    normal = base.vector(normal)
    return normal @ (_lowest(body, normal, at, size) - base.point(touch))


def _rolls(body: Any, base: Any, at: Any, size: Any, axes: Any) -> Any:
    x, y, normal = map(base.vector, axes)
    return np.stack([x, y]) @ _slip(body, base, _lowest(body, normal, at, size))


def _wheel_rolls(body: Any, base: Any, at: Any, size: Any, normal: Any, axis: Any) -> Any:
    """Along the wheel's own track and across it, so that two wheels on one axle repeat a row at every heading."""
    normal = base.vector(normal)
    along = cross(body.vector(axis), normal)
    along = along / np.linalg.norm(along)
    return np.stack([along, cross(normal, along)]) @ _slip(body, base, _lowest(body, normal, at, size))


class Rolling(Velocity):
    """Keeps a ball, a wheel or an ellipsoid touching a plane, and rolling on it without slip.

    With one `radius` it is a ball, or with an `axis` too, a thin wheel about that axis. Three radii are an ellipsoid's
    semi-axes, along the body's own axes. Its centre is `at`, by default the centre of mass. The plane moves with the
    body `on`, has the `normal` that points to the rolling body, and touches that body as assembled.

    `body` and `on` are the bodies' names. `at`, `axis` and `normal` are in world axes, as assembled. `name` is what
    results and messages call it.
    """

    def __init__(
        self,
        body: str,
        *,
        radius: ArrayLike,
        axis: ArrayLike | None = None,
        at: ArrayLike | None = None,
        on: str = GROUND,
        normal: ArrayLike = (0, 0, 1),
        name: str | None = None,
    ) -> None:
        super().__init__(_rolls, bodies=_pair("Rolling", body, on), name=name)
        of = f"of the rolling body {body!r}"
        self._radius = _checks.array(f"The radius {of}", radius)
        if self._radius.shape not in ((), (3,)) or (self._radius <= 0).any():
            raise ModelError(
                f"The radius {of} must be a positive number, or three for an ellipsoid, but it is {radius!r:.60}."
            )
        self._length = float(self._radius.max())
        self._at = None if at is None else _checks.array(f"The centre `at` {of}", at, (3,))
        self._normal = rotations.unit(f"The normal of the plane under {body!r}", normal)
        self._axis = None if axis is None else rotations.unit(f"The axis {of}", axis)
        if self._axis is not None and self._radius.ndim:
            raise ModelError(f"A wheel has an axis and one radius, but {body!r} has an axis and three.")
        if self._axis is not None and np.linalg.norm(cross(self._axis, self._normal)) < FLAT:
            raise ModelError(f"The wheel {body!r} lies flat, so it has no point of contact: its axis is the normal.")

    def _components(self, centres: Centres, turns: Centres) -> Sequence[Element]:
        at, size = centres(self.bodies[0]) if self._at is None else self._at, self._radius
        function, directions = _rolls, {"axes": rotations.axes_about(self._normal).T}
        if self._axis is not None:
            size = size * rotations.axes_about(self._axis).T[:2]
            function, directions = _wheel_rolls, {"normal": self._normal, "axis": self._axis}  # type: ignore[assignment]
        elif size.ndim:
            size = (turns(self.bodies[0]) * size).T
        shape: dict[str, Array] = {"at": at, "size": size}
        touch = at + (_arm(size, self._normal) if size.ndim else -size * self._normal)
        return [
            Constraint(_height, bodies=self.bodies, parameters=shape | {"normal": self._normal, "touch": touch}),
            Velocity(function, bodies=self.bodies, parameters=shape | directions),
        ]

    def _drawn(self, centres: Centres, turns: Centres) -> dict[str, Any]:
        centre, turn, size = centres(self.bodies[0]), turns(self.bodies[0]), self._radius.tolist()
        position = np.zeros(3) if self._at is None else (self._at - centre) @ turn
        if self._axis is not None:
            quaternion = rotations.from_matrix(rotations.axes_about(self._axis @ turn))
            return Cylinder(size, _WIDTH * size, position=position, quaternion=quaternion)._notes
        ellipsoid = {"kind": "ellipsoid", "size": size} if self._radius.ndim else {}
        return Sphere(self._length, position=position)._notes | ellipsoid


def _sideways(body: Any, base: Any, at: Any, axis: Any) -> Any:
    return body.vector(axis) @ _slip(body, base, body.point(at))


class KnifeEdge(Velocity):
    """A skate's blade: the point `at`, by default the centre of mass, cannot move along the `axis` of the body.

    The axis lies across the blade, as a wheel's axle does. The blade cuts into the body `on`. It bears no weight.

    `body` and `on` are the bodies' names. `at` and `axis` are in world axes, as assembled. `name` is what results and
    messages call it.
    """

    def __init__(
        self, body: str, *, axis: ArrayLike, at: ArrayLike | None = None, on: str = GROUND, name: str | None = None
    ) -> None:
        of = f"of the knife edge on {body!r}"
        parameters = {"axis": rotations.unit(f"The axis {of}", axis)}
        parameters |= {} if at is None else {"at": _checks.array(f"The point `at` {of}", at, (3,))}
        super().__init__(_sideways, bodies=_pair("KnifeEdge", body, on), parameters=parameters, name=name)

    def _resolve(self, centres: Centres) -> tuple[Any, dict[str, Array]]:
        return self._function, {"at": centres(self.bodies[0]), **self._parameters}


def _coupled(driver: Any, follower: Any, ratio: Any) -> Any:
    return follower.velocity - each_coordinate("driver", ratio * driver.velocity, follower)


class SpeedCoupler(Velocity):
    """Couples two joints' velocities: follower = ratio × driver. Unlike a `Gear`, it leaves their positions free.

    `driver` and `follower` are the joints' names. The `ratio` may be a function of the time and of the mechanism's
    parameters, as in a variable transmission. `name` is what results and messages call it.
    """

    def __init__(self, driver: str, follower: str, *, ratio: Signal = 1.0, name: str | None = None) -> None:
        if driver == follower:
            raise ModelError(f"A speed coupler needs two joints, but both are {driver!r}.")
        ratio = ratio if callable(ratio) else _checks.number("A speed coupler's ratio", ratio)
        super().__init__(**with_signals(_coupled, ratio=ratio), joints=[driver, follower], name=name)
