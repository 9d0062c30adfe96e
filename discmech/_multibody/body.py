"""`Body`: a rigid body or a point mass, as assembled."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import wraps
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._checks import Array
from .._errors import ModelError, unknown
from .._model.terms import Function
from .._portable import Portable
from .._reprs import brief, counted, line
from . import rotations
from .shapes import Cylinder, Shape

GROUND = "ground"


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Body(Portable):
    """A rigid body. Without `inertia` it is a point mass, and with `mass=0` too, a massless link.

    Joints, forces and results refer to it by its `name`, which cannot be "ground". `inertia` is three principal moments
    or a 3x3 matrix, about the centre of mass and in the body's own axes.

    The `position` and `velocity` of the centre of mass are in world axes, as assembled. So is the `angular_velocity`,
    in radians per unit of time. `quaternion` turns the world's axes into the body's. It is (w, x, y, z), and is
    normalised.

    `shapes` are for drawing and for contact. `mass` and `inertia` may each be a function of the mechanism's parameters,
    by name, as in `mass=lambda m: m`.
    """

    name: str
    #: A float and a 3x3 array, unless they were given as functions.
    mass: Any
    inertia: Any
    position: Array
    quaternion: Array
    velocity: Array
    angular_velocity: Array
    shapes: tuple[Shape, ...]
    #: Whether its file gave it meshes, or shapes that could not be read, to collide with.
    _meshed = False
    #: How its file says to draw it, as JSON data, or None if it is from no file.
    _visuals = cast("list[dict[str, Any]] | None", None)
    #: The origin of its own frame, from its centre of mass and in its own axes. Only a file's link has it elsewhere.
    _origin = (0.0, 0.0, 0.0)

    def __init__(
        self,
        name: str,
        mass: float | Function,
        inertia: ArrayLike | Function = (0, 0, 0),
        position: ArrayLike = (0, 0, 0),
        *,
        quaternion: ArrayLike = rotations.IDENTITY,
        velocity: ArrayLike = (0, 0, 0),
        angular_velocity: ArrayLike = (0, 0, 0),
        shapes: Sequence[Shape] = (),
    ) -> None:
        if _checks.name("A body's name", name) == GROUND:
            raise ModelError(f"The name {GROUND!r} is taken: it stands for the fixed world.")
        of = f"of body {name!r}"
        self.__dict__.update(
            name=name,
            mass=mass if callable(mass) else _mass(f"The mass {of}", mass),
            inertia=inertia if callable(inertia) else _inertia(f"The inertia {of}", inertia),
            position=_checks.array(f"The position {of}", position, (3,)),
            quaternion=rotations.unit(f"The quaternion {of}", quaternion, 4),
            velocity=_checks.array(f"The velocity {of}", velocity, (3,)),
            angular_velocity=_checks.array(f"The angular velocity {of}", angular_velocity, (3,)),
            shapes=_checks.items(f"The shapes {of}", shapes, Shape, "dm.shapes"),
        )

    @classmethod
    def rod(cls, name: str, mass: float | Function, start: ArrayLike, end: ArrayLike, *, radius: float = 0.0) -> Body:
        """A uniform rod of that `name` and `mass`, between the points `start` and `end`, in world axes as assembled.

        Its own z axis points from the start to the end. With a `radius` it is a solid cylinder, and has that shape.
        Without one it is thin, and has no inertia about its length.
        """
        of = f"of body {name!r}"
        start, end = _checks.array(f"The start {of}", start, (3,)), _checks.array(f"The end {of}", end, (3,))
        length, radius = float(np.linalg.norm(end - start)), _mass(f"The radius {of}", radius)
        if not length:
            raise ModelError(f"The start and the end {of} coincide. A rod needs some length.")
        across = (3 * radius**2 + length**2) / 12
        moments = np.array([across, across, radius**2 / 2])
        if callable(mass):
            inertia: Any = wraps(mass)(lambda *values, **named: mass(*values, **named) * moments)
        else:
            inertia = _mass(f"The mass {of}", mass) * moments
        quaternion = rotations.from_matrix(rotations.axes_about((end - start) / length))
        shapes = [Cylinder(radius, length)] if radius else []
        return cls(name, mass, inertia, (start + end) / 2, quaternion=quaternion, shapes=shapes)

    def replace(self, **changes: Any) -> Body:
        """A new body with some of its arguments changed. The others stay, so a new `mass` keeps the `inertia`.

        Shapes move with `position`. For a link of a URDF, though, `position` moves the centre of mass alone, and the
        link's frame, shapes and visuals stay where they are.
        """
        arguments = {field.name: getattr(self, field.name) for field in fields(self)}
        for name in changes.keys() - arguments.keys():
            raise unknown("argument", name, arguments)
        arguments["inertia"] = 0  # a file's need not pass the checks
        checked, body = Body(**arguments | changes), copy.copy(self)
        body.__dict__.update({name: getattr(checked, name) for name in changes})
        if self._visuals is not None and "position" in changes:
            shift = (self.position - body.position) @ rotations.matrix(self.quaternion)
            body.__dict__.update(
                shapes=body.shapes if "shapes" in changes else tuple(shape._moved(shift) for shape in self.shapes),
                _origin=tuple((shift + self._origin).tolist()),
                _visuals=[_shifted(visual, shift) for visual in self._visuals],
            )
        if "shapes" in changes:
            body.__dict__["_meshed"] = False  # they stand for the file's meshes now
        return body

    def _with_numbers(self, **values: Array) -> Body:
        """A copy with another mass or inertia, or both."""
        body, checks = copy.copy(self), {"mass": _mass, "inertia": _inertia}
        body.__dict__.update({key: checks[key](f"The {key} of body {self.name!r}", x) for key, x in values.items()})
        return body

    def _from_file(self, inertia: Array, *, origin: Array, meshed: bool, visuals: list[dict[str, Any]]) -> Body:
        """A copy with an inertia that need not be physical, as in the files of many real robots."""
        body = copy.copy(self)
        body.__dict__["inertia"] = _checks.array(f"The inertia of body {self.name!r}", inertia / 2 + inertia.T / 2)
        body.__dict__.update(_origin=tuple(origin.tolist()), _meshed=meshed, _visuals=visuals)
        return body

    def __repr__(self) -> str:
        mass = "from parameters" if callable(self.mass) else brief(self.mass)
        moments = "from parameters" if callable(self.inertia) else brief(self.inertia.diagonal())
        place, shapes = f"at {brief(self.position)}", counted(len(self.shapes), "shape") * bool(self.shapes)
        return line(f"Body {self.name!r}", f"mass {mass}", f"moments of inertia {moments}", place, shapes)


def _shifted(visual: dict[str, Any], shift: Array) -> dict[str, Any]:
    stays = "position" not in visual or visual.get("ground")
    return visual if stays else visual | {"position": (shift + visual["position"]).tolist()}


def _mass(name: str, given: ArrayLike) -> float:
    mass = _checks.number(name, given)
    if mass < 0:
        raise ModelError(f"{name} must not be negative, but it is {mass}.")
    return mass


def _inertia(name: str, given: ArrayLike) -> Array:
    inertia = _checks.array(name, given)
    if inertia.shape == (3,) or (inertia.shape == () and inertia == 0):
        inertia, least = inertia * np.eye(3), inertia.min()
    elif inertia.shape == (3, 3):
        if np.abs(inertia - inertia.T).max() > 1e-9 * np.abs(inertia).max():
            raise ModelError(f"{name} must be symmetric, but it is {inertia.tolist()}.")
        inertia = (inertia + inertia.T) / 2
        least = np.linalg.eigvalsh(inertia)[0]
    else:
        raise ModelError(f"{name} must be three principal moments or a 3x3 matrix, but its shape is {inertia.shape}.")
    if least < -1e-13 * np.abs(inertia).max():
        raise ModelError(f"{name} must have no negative principal moment, but one is {least:.3g}.")
    return _checks.frozen(inertia)
