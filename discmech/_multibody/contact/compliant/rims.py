"""A cylinder on a plane, as points that stick and slip: the lowest of each rim, and some that are fixed on each face.

The lowest point moves round the rim as the cylinder rolls, and its anchor must hold only against slip. So the law is
shown a point that is at the same height, and moves along the plane only as the material there does.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...._checks import Array
from ... import rotations
from ...shapes import Shape
from .stick_slip import STICK_SLIP, Memory
from .touch import Law, Touch, capped, tangential

#: A rim that lies flat has no lowest point. So below this tilt, in rad, the point moves in towards the face's centre,
#: and gives up its load. With any left, its friction would set a cylinder that spins on its end wobbling.
_FLAT = 0.002
#: The fixed points are at this share of the radius, so that they do not bump as the cylinder rolls.
_INSET = 0.9


def rims(cylinder: Shape) -> Array:
    """For the -z end and then the +z end: its centre and two perpendicular radii, in the body's axes."""
    (radius, length), (x, y, z) = cylinder.size, rotations.matrix(cylinder.quaternion).T
    return np.array([[cylinder.position + side * length / 2 * z, radius * x, radius * y] for side in (-1, 1)])


def face_points(cylinder: Shape) -> Array:
    return np.vstack([centre + _INSET * np.array([x, y, -x, -y]) for centre, x, y in rims(cylinder)])


def _on_rim(role: Callable[[Touch], Any], *, remembers: bool = False) -> Callable[[Touch], Any]:
    """The touch's `point` is a rim. Its further discrete states are that rim, and where on it the point was."""

    def function(touch: Touch) -> Any:
        first, second, normal = touch.first, touch.second, touch.axes[:, 2]
        rim = touch.point @ first.rotation.T
        rim = np.stack([first.position - second.position + rim[0], *rim[1:]]) @ second.rotation
        slope = rim[1:] @ normal / np.linalg.norm(touch.point[1])
        place = np.hstack([1.0, -capped(slope, _FLAT) / _FLAT])

        own, before = np.split(touch.discrete_states, [STICK_SLIP.discrete_states])
        softened = {key: getattr(touch.law, key) * (place[1:] @ place[1:]) for key in ("stiffness", "damping")}
        law = SimpleNamespace(**vars(touch.law) | softened)
        shown = replace(touch, point=place @ touch.point, law=law, discrete_states=own)
        slip = np.hstack([1.0, (place[1:] + before[9:]) / 2]) @ (rim - before[:9].reshape(3, 3))
        x = tangential(Memory.of(shown).x + slip, normal) + (place @ rim @ normal) * normal
        path = x, place @ first._rate(rim.ravel()).reshape(3, 3)
        result = role(replace(shown, path=path))
        return [result, rim, place[1:]] if remembers else result

    return function


assert STICK_SLIP.primer and STICK_SLIP.update
ROLLING = Law(
    _on_rim(STICK_SLIP.force),
    _on_rim(STICK_SLIP.report),
    _on_rim(STICK_SLIP.watch),
    discrete_states=STICK_SLIP.discrete_states + 11,
    primer=_on_rim(STICK_SLIP.primer, remembers=True),
    update=_on_rim(STICK_SLIP.update, remembers=True),
)
