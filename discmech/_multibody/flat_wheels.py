"""Tell when a wheel comes so near to lying flat that the steps lose its point of contact.

A small tilt alone is no fault, as Euler's disk shows. But the contact swings round the rim the faster, the smaller the
tilt is, and it jumps to the other side of a wheel that falls straight over.
"""

from __future__ import annotations

from typing import Any

import casadi as ca
import numpy as np

from .._checks import Array
from .._compile.tracing.symbol import SX
from .._model.model import Model
from .._warnings import listed
from . import rotations
from .monitors import Peaks, Watched
from .nonholonomic import Rolling
from .parts import Parts, Use, parts_of

#: A wheel is low while the sine of its tilt from the plane is less than this.
_LOW = 0.5
#: The angle by which the contact of a low wheel may swing about the normal in one step.
_SWING = np.pi / 4
_ADVICE = (
    "A flat wheel has no point of contact. Stop the run before that with an event, or use a solid Cylinder. If the "
    "wheel only comes near to flat, reduce h."
)


def _tilt(body: Any, base: Any, axis: Any, plane: Any) -> Any:
    """The wheel's axis along two directions of the plane, and a place for the largest swing."""
    return [*(body.vector(axis) @ base.vector(direction) for direction in plane), 0.0]


def largest_swing(kept: SX, tilt: SX) -> SX:
    """What to keep of the tilts: the last one, and the largest angle between two in a row."""
    a, b = kept[:2], tilt[:2]
    swing = ca.atan2(ca.fabs(a[0] * b[1] - a[1] * b[0]), ca.dot(a, b))
    low = (ca.sumsqr(a) > 0) * (ca.fmax(ca.sumsqr(a), ca.sumsqr(b)) < _LOW**2)
    return ca.vertcat(b, ca.fmax(kept[2], ca.if_else(low, swing, 0)))


def _names(parts: Parts, numbers: list[int]) -> str:
    return listed([repr(parts.elements[k].bodies[0]) for k in numbers])


def flat_wheels(parts: Parts) -> Watched:
    uses = []
    for use in parts.velocity_constraints:
        if isinstance(parts.elements[use.number], Rolling) and "axis" in use.parameters:
            directions = {"axis": use.parameters["axis"], "plane": rotations.axes_about(use.parameters["normal"]).T[:2]}
            uses.append(Use(_tilt, use.bodies, (), directions, use.label, use.number))

    def describe(kept: Peaks) -> str | None:
        if not (lost := [k for k, x in kept.items() if x[2] > _SWING]):
            return None
        return (
            f"Wheels fell flat or nearly so, and their contact swung by up to {max(kept[k][2] for k in lost):.2g} rad "
            f"in one step, so the motion after that may be wrong: {_names(parts, lost)}. {_ADVICE}"
        )

    return uses, describe


def flat_wheel_advice(model: Model, q: Array, v: Array, h: float) -> str | None:
    """Why a step from that state failed, if a low wheel could lie flat within two steps."""
    parts, flat = parts_of(model), []
    turns, rates = (np.reshape(x, (-1, 7))[:, 3:].T for x in (q, v))
    since = np.moveaxis(rotations.matrix(turns), -1, 0) @ parts.rotations[:-1].transpose(0, 2, 1)
    since, spins = np.vstack([since, [np.eye(3)]]), np.vstack([rotations.angular_velocity(turns, rates).T, np.zeros(3)])
    for use in flat_wheels(parts)[0]:
        body, base = use.bodies
        axis, plane = since[body] @ use.parameters["axis"], use.parameters["plane"] @ since[base].T
        tilt, rate = (np.linalg.norm(plane @ x) for x in (axis, np.cross(spins[body] - spins[base], axis)))
        if tilt < min(_LOW, 2 * abs(h) * rate):
            flat.append(use.number)
    return f"Wheels are about to lie flat: {_names(parts, flat)}. {_ADVICE}" if flat else None
