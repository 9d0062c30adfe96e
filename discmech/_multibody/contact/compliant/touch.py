"""What the laws of compliant contact share: their arguments, their modes, and Coulomb's friction."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...frames import Frame
from ...rotations import cross

#: The states of Wendlandt (1997, figure 5.1).
APART, SLIDING, STICKING, STUCK, BREAKING_AWAY, UNLOADED = range(1, 7)
#: How many numbers a contact reports: its mode, its gap, its point and its force.
REPORTED = 8
#: How many a law watches: the depth; that depth, and the step's approach, if a touch has just begun; the step's
#: retreat if one has just ended; and whether the point has gone nearly halfway through the surface's shape.
WATCHED = 5


@dataclass(frozen=True)
class Touch:
    """A `point` of the body `first`, and a surface of the body `second`, on symbols.

    The point, and the surface's `origin` and `axes`, are in their bodies' axes. The attributes of `law` are the
    coefficients.
    """

    first: Frame
    second: Frame
    point: Any
    kind: str
    size: Any
    origin: Any
    axes: Any
    law: Any
    discrete_states: Any
    t: Any
    #: For a point that moves over its body: the position and velocity that count, in the second body's axes.
    path: tuple[Any, Any] | None = None

    @property
    def position(self) -> Any:
        """Where the point is in the world."""
        return self.first.position + self.first.rotation @ self.point

    def loads(self, force: Any, at: Any) -> Any:
        """A force on the first body and its reaction on the second, at one point, so that they keep momentum."""
        return (force, cross(at - self.first.position, force)), (-force, cross(self.second.position - at, force))


@dataclass(frozen=True)
class Law:
    """Functions of a `Touch`, for each of the roles that a model has for them."""

    force: Callable[[Touch], Any]
    report: Callable[[Touch], Any]
    watch: Callable[[Touch], Any]
    potential: Callable[[Touch], Any] | None = None
    discrete_states: int = 0
    primer: Callable[[Touch], Any] | None = None
    update: Callable[[Touch], Any] | None = None


def tangential(vector: Any, normal: Any) -> Any:
    return vector - (vector @ normal) * normal


def capped(vector: Any, limit: Any) -> Any:
    """The vector, shortened to that length if it is longer. Its derivative is finite where both are zero."""
    return vector * (limit / np.sqrt(np.maximum(vector @ vector, limit**2 + 1e-100)))


def sliding_friction(law: Any, push: Any, slip: Any) -> Any:
    """Coulomb's force, which falls to zero in proportion to the slip below the `threshold` speed."""
    return capped(slip, law.threshold) * (-law.friction * push / law.threshold)
