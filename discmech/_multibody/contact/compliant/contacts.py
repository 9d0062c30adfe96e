"""Compliant contacts between the shapes of two bodies. Each is one law, on many pairs of a point and a surface."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .... import _checks
from ...._checks import Array
from ...._errors import ModelError, unknown
from ... import rotations
from ...body import GROUND
from ...forces import Signal
from ...shapes import Shape
from .hertz import HERTZ
from .rims import ROLLING, face_points, rims
from .stick_slip import STICK_SLIP
from .surfaces import NEAREST
from .touch import Law

#: In the order of Wendlandt (1997, section 5.3).
_CORNERS = np.array([[x, y, z] for z in (-1, 1) for x, y in ((1, -1), (1, 1), (-1, 1), (-1, -1))]) / 2
#: The power at which each rule adds the two bodies' compliances.
_RULES = {"classical": 1.0, "simbody": 2 / 3}


def corners(box: Shape) -> Array:
    """In its body's axes."""
    return np.asarray((_CORNERS * box.size) @ rotations.matrix(box.quaternion).T + box.position)


@dataclass(frozen=True)
class Solid:
    """A body's shapes, and its pose as assembled."""

    shapes: Sequence[Shape]
    centre: Array
    rotation: Array


@dataclass(frozen=True)
class Pair:
    """A point in the first body's axes, or a rim there, and a shape of the second."""

    law: Law
    point: Array
    surface: Shape
    coefficients: Mapping[str, Signal]


class Contact(ABC):
    joints: tuple[str, ...] = ()
    _coefficients: dict[str, Signal]

    def __init__(self, first: str, second: str, name: str | None) -> None:
        self._kind = kind = type(self).__name__
        self.name = None if name is None else _checks.name(f"The name of a {kind}", name)
        self.bodies = (
            _checks.name(f"The first body of a {kind}", first),
            _checks.name(f"The second body of a {kind}", second),
        )
        if first == second:
            raise ModelError(f"A {kind} needs two bodies, but both are {first!r}.")

    def _checked(self, coefficients: Mapping[str, Signal]) -> dict[str, Signal]:
        """Functions pass here. Their values are checked when a problem gives them a time and parameters."""
        numbers = {}
        for name, value in coefficients.items():
            if not callable(value):
                check = _checks.positive if name.endswith(("stiffness", "threshold")) else _checks.number
                numbers[name] = check(f"A {self._kind}'s {name}", value)
                if numbers[name] < 0:
                    raise ModelError(f"A {self._kind}'s {name} must not be negative, but it is {numbers[name]}.")
        moving, static = numbers.get("friction", 0), numbers.get("static_friction", np.inf)
        if static < moving:
            raise ModelError(f"A {self._kind}'s static_friction, {static}, must be at least its friction, {moving}.")
        return {**coefficients, **numbers}

    def _shapes(self, side: int, solid: Solid, kinds: Sequence[str], otherwise: str = "") -> list[Shape]:
        found = [shape for shape in solid.shapes if shape.kind in kinds]
        if not found:
            body, wanted = self.bodies[side], " or ".join(kind.capitalize() for kind in kinds)
            where = "the mechanism's `ground`" if body == GROUND else f"the `shapes` of body {body!r}"
            raise ModelError(f"{self!r} needs a {wanted} in {where}{otherwise}.")
        return found

    @abstractmethod
    def _pairs(self, first: Solid, second: Solid) -> list[Pair]: ...

    def __repr__(self) -> str:
        return f"<{self._kind} of {self.bodies[0]!r} on {self.bodies[1]!r}>"


class PointContact(Contact):
    """Points of the body `first` that press on, slide over and stick to the shapes of `second` (Wendlandt 1997, 5.2).

    The points are the `points`, in world axes as assembled, or else the corners of its boxes. Without either, its
    cylinders stand and roll on planes, each by its rims' lowest points and four on each face.

    Each point has the normal `stiffness`, a force per length, and `damping`, a force per speed. It slides with the
    coefficient `friction` until it is slower than the speed `threshold`. Then a spring of `tangential_stiffness` and a
    damper of `tangential_damping` hold it, up to the coefficient `static_friction`. These three are by default
    `stiffness`, `damping` and `friction`. Any coefficient may be a function of `t`, and of the mechanism's parameters
    by name. `run.contact(name)` has the results.

    The points of a cylinder's rims move round as it rolls, and stick whenever the material there does not slip. Those
    of a face are fixed at 0.9 of the radius, and carry the cylinder once it is within 0.002 rad of standing on that
    end. A point still touches a box's face when it is past the edge by up to 1% of its distance from its own body's
    centre of mass.
    """

    def __init__(
        self,
        first: str,
        second: str = GROUND,
        *,
        stiffness: Signal,
        damping: Signal = 0.0,
        friction: Signal = 0.0,
        static_friction: Signal | None = None,
        tangential_stiffness: Signal | None = None,
        tangential_damping: Signal | None = None,
        threshold: Signal = 1e-3,
        points: ArrayLike | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(first, second, name)
        given = {
            "stiffness": stiffness,
            "damping": damping,
            "friction": friction,
            "static_friction": friction if static_friction is None else static_friction,
            "tangential_stiffness": stiffness if tangential_stiffness is None else tangential_stiffness,
            "tangential_damping": damping if tangential_damping is None else tangential_damping,
            "threshold": threshold,
        }
        self._coefficients = self._checked(given)
        self._points = None if points is None else np.atleast_2d(_checks.array("A PointContact's points", points))
        if self._points is not None and (self._points.shape[1:] != (3,) or not len(self._points)):
            raise ModelError(f"A PointContact's points must be rows of three numbers, not shape {self._points.shape}.")

    def _pairs(self, first: Solid, second: Solid) -> list[Pair]:
        if self._points is None:
            shapes = self._shapes(0, first, ["box", "cylinder"], ", or else `points`")
            if not (boxes := [shape for shape in shapes if shape.kind == "box"]):
                return self._of_cylinders(shapes, self._shapes(1, second, list(NEAREST)))
            points = np.vstack([corners(box) for box in boxes])
        else:
            points = (self._points - first.centre) @ first.rotation
        surfaces = self._shapes(1, second, list(NEAREST))
        return [Pair(STICK_SLIP, point, surface, self._coefficients) for surface in surfaces for point in points]

    def _of_cylinders(self, cylinders: Sequence[Shape], surfaces: Sequence[Shape]) -> list[Pair]:
        for shape in (shape for shape in surfaces if shape.kind != "plane"):
            raise ModelError(
                f"In {self!r}, a cylinder can touch only planes, and {self.bodies[1]!r} has a {type(shape).__name__}. "
                "Give `points`, or use solid shapes."
            )
        return [
            Pair(law, point, surface, self._coefficients)
            for surface in surfaces
            for cylinder in cylinders
            for law, points in ((ROLLING, rims(cylinder)), (STICK_SLIP, face_points(cylinder)))
            for point in points
        ]


class HertzContact(Contact):
    """The spheres of the body `first` on the spheres and planes of `second`, with Hunt and Crossley's damping.

    Young's `modulus` (a force per area), Poisson's ratio `poisson` and the `dissipation` (a time per length) are each
    one number for both bodies, or one for each. One modulus may be infinite. `rule` combines the moduli: "classical" as
    Hertz did, or "simbody" as that program does. `friction` is Coulomb's, and is viscous below the slip speed
    `threshold`. These last two may be functions of `t`, and of the mechanism's parameters by name. `run.contact(name)`
    has the results.
    """

    def __init__(
        self,
        first: str,
        second: str = GROUND,
        *,
        modulus: ArrayLike,
        poisson: ArrayLike = 0.3,
        dissipation: ArrayLike = 0.0,
        friction: Signal = 0.0,
        threshold: Signal = 1e-3,
        rule: str = "classical",
        name: str | None = None,
    ) -> None:
        super().__init__(first, second, name)
        if rule not in list(_RULES):
            raise unknown("rule", rule, _RULES)
        E, nu, c = _both("modulus", modulus), _both("poisson", poisson), _both("dissipation", dissipation)
        for key, allowed, wanted, value in (
            ("modulus", (E > 0).all() and E.min() < np.inf, "positive, and finite for one body", E),
            ("poisson", ((nu > -1) & (nu <= 0.5)).all(), "above -1 and at most 0.5", nu),
            ("dissipation", ((c >= 0) & (c < np.inf)).all(), "finite and not negative", c),
        ):
            if not allowed:
                raise ModelError(f"A HertzContact's {key} must be {wanted}, but it is {value.tolist()}.")
        compliances = ((1 - nu**2) / E) ** _RULES[rule]
        shares = compliances / compliances.sum()
        self._modulus = float(compliances.sum() ** (-1 / _RULES[rule]))
        self._coefficients = self._checked(
            {"share": shares[0], "dissipation": shares @ c, "friction": friction, "threshold": threshold}
        )

    def _pairs(self, first: Solid, second: Solid) -> list[Pair]:
        pairs, spheres = [], self._shapes(0, first, ["sphere"])
        for surface in self._shapes(1, second, ["sphere", "plane"]):
            for sphere in spheres:
                curvature = np.sum(1 / np.concatenate([sphere.size, surface.size]))
                own = {"stiffness": 4 / 3 * self._modulus / np.sqrt(curvature), "radius": sphere.size[0]}
                pairs.append(Pair(HERTZ, sphere.position, surface, self._coefficients | own))
        return pairs


def _both(name: str, value: ArrayLike) -> Array:
    values = _checks.array(f"A HertzContact's {name}", value, finite=False)
    if values.shape not in ((), (2,)):
        raise ModelError(f"A HertzContact's {name} must be one number or two, but its shape is {values.shape}.")
    return np.broadcast_to(values, 2)
