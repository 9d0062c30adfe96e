"""What every kind of joint has, and what it must provide. The kinds are in `joints` and `custom`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from inspect import signature
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._checks import Array
from .._errors import ModelError, unknown
from .._reprs import brief, line
from .._warnings import warn
from . import rotations
from .frames import Frame, JointFrames

X, Y, Z = range(3)
ORIGIN = (0.0, 0.0, 0.0)
Pose = tuple[Any, Any]


class Limits(NamedTuple):
    """The range of a joint's coordinate, and the most effort and velocity that its drive has."""

    lower: float
    upper: float
    effort: float = np.inf
    velocity: float = np.inf


class Joint(ABC):
    """Joins the body `child` to the body `parent`. Either may be "ground".

    Points and axes are in world axes, as assembled, where the joint's coordinates are zero. `name` is by default
    "parent-child".
    """

    #: How many coordinates it has, and which of them are angles whose turns are counted.
    _size = 0
    _angles: tuple[int, ...] = ()
    #: Whether its last three coordinates are a rotation vector. Its configuration has the quaternion in their place.
    _ball = False
    #: The unit of each coordinate, if it is known, and whether the joint is given by an axis.
    _units: tuple[str, ...] = ()
    _axial = False
    #: The inertia that its drive adds to its one coordinate.
    _armature = 0.0
    #: From a file: the friction that is left out, the name of the damper beside it, and what was odd in the range.
    _friction, _damper, _odd_range = 0.0, "", ""
    #: Whether a mechanism has been made with it.
    _in_use = False

    def __init__(self, parent: str, child: str, name: str | None) -> None:
        self.parent, self.child = (
            _checks.name("A joint's parent", parent),
            _checks.name("A joint's child", child),
        )
        self.name = None if name is None else _checks.name("A joint's name", name)
        self._of = f"of joint {name!r}" if name else f"of the joint from {parent!r} to {child!r}"
        if parent == child:
            raise ModelError(f"The parent and the child {self._of} are both {parent!r}.")
        self._axes = np.eye(3)
        self._at: Array | None = None
        self.limits: Limits | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if self._in_use and not name.startswith("_") and not hasattr(type(self), name):
            warn(
                f"Setting the {name} {self._of} does not change a mechanism that has been made with it. "
                "Use mechanism.replace(joints={name: joint.replace(...)})."
            )
        super().__setattr__(name, value)

    @property
    def at(self) -> Array | None:
        """Its point in world axes, as assembled. It is None if it was left to a centre of mass."""
        return self._at

    def replace(self, **changes: Any) -> Self:
        """A new joint of the same kind, with some of its arguments changed."""
        names = signature(type(self)).parameters
        for name in changes.keys() - names.keys():
            raise unknown("argument", name, names)
        joint = type(self)(**{name: getattr(self, name) for name in names} | changes)
        if not changes.keys() & {"axis", "axes"}:
            joint._axes = self._axes  # a file may have chosen those across the axis too
        joint._friction, joint._damper = self._friction, self._damper
        joint._odd_range = "" if "limits" in changes else self._odd_range
        return joint

    def _place(self, at: ArrayLike | None, axis: ArrayLike | None = None) -> None:
        if at is not None:
            self._at = _checks.array(f"The point `at` {self._of}", at, (3,))
        if axis is not None:
            self._axes = rotations.axes_about(rotations.unit(f"The axis {self._of}", axis))

    def _geometry(self, parent: Array, child: Array) -> tuple[Array, Array, float]:
        """The origins of its two frames and its constant, given the bodies' centres."""
        at = child if self._at is None else self._at
        return at, at, 0.0

    @property
    def _kind(self) -> Hashable:
        """The same for all joints that have the same equations."""
        return type(self)

    def _frames(self, p: Frame, c: Frame, constant: Any, discrete_states: Any) -> JointFrames:
        return JointFrames(self, p, c, constant, discrete_states)

    def _discrete_states(self, coordinates: Any) -> list[Any]:
        """What a run remembers of it at these coordinates."""
        return [x for k in self._angles for x in (coordinates[k], np.cos(coordinates[k]), np.sin(coordinates[k]))]

    def _strayed(self, coordinates: Any, discrete_states: Any) -> Any:
        """Whether the coordinates may be too far from the discrete states to be found from them."""
        return np.abs(coordinates[list(self._angles)] - discrete_states[::3]).max() > 3

    @staticmethod
    @abstractmethod
    def _equations(p: Frame, c: Frame, constant: Any) -> list[Any]: ...

    @staticmethod
    def _circles(p: Frame, c: Frame) -> list[tuple[Any, Any]]:
        """The cosine and sine of each angle whose turns are counted."""
        return []

    @staticmethod
    def _coordinates(p: Frame, c: Frame, constant: Any, angles: list[Any]) -> list[Any]:
        return angles

    @staticmethod
    def _rates(p: Frame, c: Frame, coordinates: Any) -> Any:
        return p._rate(coordinates)

    @staticmethod
    def _miss(p: Frame, c: Frame, coordinates: Any, target: Any) -> Any:
        """What is zero where the coordinates are the target."""
        return coordinates - target

    def _configuration(self, coordinates: Any) -> Any:
        if not self._ball:
            return coordinates
        return np.hstack([coordinates[:-3], rotations.from_rotation_vector(coordinates[-3:])])

    def _pose(self, x: Any, constant: Any) -> Pose:
        """In the configuration x: the child frame's origin and quaternion in the parent frame."""
        return ORIGIN, rotations.IDENTITY

    def __repr__(self) -> str:
        return line(
            f"{type(self).__name__} joint" + f" {self.name!r}" * bool(self.name),
            f"from {self.parent!r} to {self.child!r}",
            "" if self._at is None else f"at {brief(self._at)}",
            f"axis {brief(self._axes[:, Z])}" * self._axial,
            f"range {brief(self.limits[:2])}" if self.limits else "",
            f"armature {brief(self._armature)}" if self._armature else "",
        )
