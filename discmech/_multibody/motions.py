"""The motion of a body, of a frame that it carries, and of a mechanism's centre of mass, on numbers or symbols.

Components are the last axis. Any axes before it are those of saved times, or of a batch.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._checks import Array
from .._errors import ModelError, unknown
from . import rotations
from .parts import Parts

ORIGIN = (0.0, 0.0, 0.0)
SAVED_WITHOUT = "This run was saved by an earlier version of discmech, which did not record {}. Run it again."


class _Accelerated:
    """Keeps the accelerations apart from the fields, or the reason why their source has none."""

    __slots__ = ("_accelerations",)
    _accelerations: Any

    def _with(self, accelerations: Any) -> Self:
        object.__setattr__(self, "_accelerations", accelerations)
        return self

    @property
    def _known(self) -> Any:
        return getattr(self, "_accelerations", "This motion has no accelerations.")

    def _acceleration(self, first: int) -> Any:
        if isinstance(self._known, str):
            raise ModelError(self._known)
        return self._known[..., first : first + 3]

    def __reduce__(self) -> Any:
        return _restored, (type(self), vars(self), self._known)


def _restored(kind: type[_Accelerated], values: Mapping[str, Any], accelerations: Any) -> _Accelerated:
    return kind(**values)._with(accelerations)


@dataclass(frozen=True)
class PointMotion(_Accelerated):
    """A point's `position`, `velocity` and `acceleration`, in world axes, with one row for each time or state."""

    position: Array
    velocity: Array

    @property
    def acceleration(self) -> Any:
        """The rate of `velocity`."""
        return self._acceleration(0)


@dataclass(frozen=True)
class BodyMotion(_Accelerated):
    """Of a point of a body and of the body's axes, in world axes, with one row for each time or state.

    `position` and `velocity` are the point's, which is the centre of mass unless another was asked for. `quaternion` is
    (w, x, y, z), and turns the world's axes into the body's. `angular_velocity` is in radians per unit of time.
    """

    position: Array
    quaternion: Array
    velocity: Array
    angular_velocity: Array

    @property
    def rotation(self) -> Any:
        """The 3x3 matrix whose columns are the body's axes."""
        q = self.quaternion.T
        return np.swapaxes((rotations.matrix(q) / (q * q).sum(axis=0)).T, -1, -2)

    @property
    def acceleration(self) -> Any:
        """The rate of `velocity`. It is zero at rest, so an accelerometer reads this less gravity."""
        return self._acceleration(0)

    @property
    def angular_acceleration(self) -> Any:
        """The rate of `angular_velocity`."""
        return self._acceleration(3)


def _cross(a: Any, b: Any) -> Any:
    return rotations.cross(a.T, b.T).T


def body_motion(q: Any, v: Any, a: Any) -> BodyMotion:
    """From a body's seven coordinates and their two derivatives. `a` may be the reason why there is none."""

    def turning(rates: Any) -> Any:
        # The second derivative of a quaternion gives the angular acceleration as the first gives the velocity.
        return rotations.angular_velocity(q[..., 3:].T, rates[..., 3:].T).T

    second = a if isinstance(a, str) else np.concatenate([a[..., :3], turning(a)], axis=-1)
    return BodyMotion(q[..., :3], q[..., 3:], v[..., :3], turning(v))._with(second)


def carried(body: BodyMotion, arm: Any) -> BodyMotion:
    """The motion of the point that is `arm` further on, in the body's own axes."""
    r, spin, second = body.rotation @ arm, body.angular_velocity, body._known
    if not isinstance(second, str):
        linear = body.acceleration + _cross(body.angular_acceleration, r) + _cross(spin, _cross(spin, r))
        second = np.concatenate([linear, body.angular_acceleration], axis=-1)
    return BodyMotion(body.position + r, body.quaternion, body.velocity + _cross(spin, r), spin)._with(second)


def frame_notes(parts: Parts) -> dict[str, Any]:
    """The bodies as assembled, and the origins of their own frames, as JSON data."""
    return {
        "centres": parts.centres[:-1].tolist(),
        "quaternions": parts.quaternions[:-1].tolist(),
        "origins": [list(body._origin) for body in parts.bodies],
    }


class Geometry:
    """Finds points on the bodies that a mechanism's description lists. An arm is from the centre, in body axes."""

    def __init__(self, notes: Mapping[str, Any]) -> None:
        self._notes, self._numbers = notes, {name: k for k, name in enumerate(notes["bodies"]["names"])}

    def number(self, body: str) -> int:
        if not isinstance(body, str) or body not in self._numbers:
            raise unknown("body", body, self._numbers)
        return self._numbers[body]

    def arm(self, body: str, at: ArrayLike | None = None, offset: ArrayLike | None = None) -> Array:
        """To the point that was `at` as assembled, or to that at an `offset` in the link's frame, or else none."""
        k = self.number(body)
        if at is None and offset is None:
            return np.zeros(3)
        if at is not None and offset is not None:
            raise ModelError(
                "Give a point either by at, in world axes as assembled, or by offset, in its link's frame."
            )
        if "frames" not in self._notes:
            raise ModelError(SAVED_WITHOUT.format("the links' frames"))
        frames = self._notes["frames"]
        if at is None:
            return np.asarray(_checks.array("offset", offset, (3,)) + frames["origins"][k])
        turn = rotations.matrix(frames["quaternions"][k])
        return np.asarray((_checks.array("at", at, (3,)) - frames["centres"][k]) @ turn)

    @cached_property
    def mass(self) -> float:
        if not (mass := math.fsum(self._notes["bodies"]["masses"])):
            raise ModelError("The mechanism has no mass, and so no centre of mass.")
        return mass

    @cached_property
    def shares(self) -> Array:
        """Each body's share of the whole mass."""
        return np.asarray(np.divide(self._notes["bodies"]["masses"], self.mass))


class BodyMotions:
    """From the coordinates of all the bodies and their two derivatives, each with the last axes (bodies, 7)."""

    def __init__(self, geometry: Geometry, q: Any, v: Any, a: Any) -> None:
        self._geometry, self._arrays = geometry, (q, v, a)

    def point(self, body: str, at: ArrayLike | None = None, offset: ArrayLike | None = None) -> BodyMotion:
        k, arm = self._geometry.number(body), self._geometry.arm(body, at, offset)
        centre = body_motion(*(x if isinstance(x, str) else x[..., k, :] for x in self._arrays))
        return carried(centre, arm) if arm.any() else centre

    def centre_of_mass(self, masses: Any = None) -> PointMotion:
        """The `masses` are by default those of the description."""
        (q, v, a), shares = self._arrays, self._geometry.shares if masses is None else masses / masses.sum()
        second = a if isinstance(a, str) else shares @ a[..., :3]
        return PointMotion(shares @ q[..., :3], shares @ v[..., :3])._with(second)
