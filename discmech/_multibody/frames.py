"""What the function of a force, potential or constraint sees of a body and of a joint."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from .._compile.tracing.agreement import HasSymbols
from .rotations import cross

#: Gives the time derivative of an array of symbols.
Rate = Callable[[Any], Any]


class Frame(HasSymbols):
    """A moving frame, in world axes. The columns of `rotation` are its own axes."""

    def __init__(self, position: Any, rotation: Any, spin: Callable[[], Any], rate: Rate) -> None:
        self.position, self.rotation, self._spin, self._rate = position, rotation, spin, rate

    @property
    def velocity(self) -> Any:
        return self._rate(self.position)

    @property
    def angular_velocity(self) -> Any:
        return self._spin()

    def _fixed(self, offset: Any, axes: Any) -> Frame:
        """The frame that this one carries, at that offset and with those axes in its own."""
        return Frame(self.position + self.rotation @ offset, self.rotation @ axes, self._spin, self._rate)


class BodyFrame(Frame):
    """A body's frame, at its centre of mass. Points and vectors are given in world axes, as assembled."""

    def __init__(self, frame: Frame, home: Any, home_rotation: Any) -> None:
        super().__init__(frame.position, frame.rotation, frame._spin, frame._rate)
        self._home, self._home_rotation = home, home_rotation

    def vector(self, assembled: Any) -> Any:
        """A direction that turns with the body."""
        return self.rotation @ (assembled @ self._home_rotation)

    def point(self, assembled: Any) -> Any:
        """The position of a point that moves with the body."""
        return self.position + self.vector(assembled - self._home)

    def point_velocity(self, assembled: Any) -> Any:
        """The velocity of the body's own point there, also if the choice of the point moves with the bodies."""
        return self._rate(self.point(assembled)) - self.vector(self._rate(assembled))


class Kinematics(Protocol):
    """What a kind of joint says of the parent's frame p and the child's frame c."""

    _size: int
    _ball: bool

    def _equations(self, p: Frame, c: Frame, constant: Any) -> list[Any]: ...

    def _circles(self, p: Frame, c: Frame) -> list[tuple[Any, Any]]: ...

    def _coordinates(self, p: Frame, c: Frame, constant: Any, angles: list[Any]) -> list[Any]: ...

    def _rates(self, p: Frame, c: Frame, coordinates: Any) -> Any: ...

    def _miss(self, p: Frame, c: Frame, coordinates: Any, target: Any) -> Any: ...


class JointFrames(HasSymbols):
    """A joint's coordinates and their rates: numbers if it has one coordinate, and otherwise arrays."""

    def __init__(self, kind: Kinematics, parent: Frame, child: Frame, constant: Any, discrete_states: Any) -> None:
        self._kind, self._parent, self._child, self._constant = kind, parent, child, constant
        self._discrete_states = discrete_states

    @cached_property
    def _position(self) -> Any:
        # An angle is measured from where it last was, so that it neither wraps nor meets a branch cut.
        angles = [
            last + np.arctan2(sin * last_cos - cos * last_sin, cos * last_cos + sin * last_sin)
            for (cos, sin), (last, last_cos, last_sin) in zip(
                self._circles(), self._discrete_states.reshape(-1, 3), strict=True
            )
        ]
        return np.stack(self._kind._coordinates(self._parent, self._child, self._constant, angles))

    @cached_property
    def _velocity(self) -> Any:
        return self._kind._rates(self._parent, self._child, self._position)

    @property
    def position(self) -> Any:
        return self._position[0] if self._kind._size == 1 else self._position

    @property
    def velocity(self) -> Any:
        return self._velocity[0] if self._kind._size == 1 else self._velocity

    def _circles(self) -> list[tuple[Any, Any]]:
        return self._kind._circles(self._parent, self._child)

    def _equations(self) -> Any:
        return self._kind._equations(self._parent, self._child, self._constant)

    def _with_child(self, child: Frame) -> JointFrames:
        return type(self)(self._kind, self._parent, child, self._constant, self._discrete_states)

    def _displaced(self, step: Any) -> JointFrames:
        """To first order, the joint after it has had the velocity `step` for a unit of time."""
        if not self._kind._ball:
            return self._holding(_position=self._position + step)
        axes, child = self._parent.rotation, self._child
        position = child.position + (axes @ step[:3] if len(step) > 3 else 0)
        rotation = child.rotation + cross(axes @ step[-3:], child.rotation)
        return self._with_child(Frame(position, rotation, child._spin, child._rate))

    def _quickened(self, step: Any) -> JointFrames:
        return self._holding(_velocity=self._velocity + step)

    def _holding(self, **values: Any) -> JointFrames:
        joint = self._with_child(self._child)
        vars(joint).update(values)
        return joint

    def _miss(self, target: Any) -> Any:
        return self._kind._miss(self._parent, self._child, self.position, target)

    def _next_discrete_states(self) -> list[Any]:
        """Each angle with its cosine and sine, found afresh so that no rounding error builds up."""
        turns = []
        for (cos, sin), last in zip(self._circles(), self._discrete_states[::3], strict=True):
            angle = np.arctan2(sin, cos)
            turns.append([angle + 2 * np.pi * np.floor((last - angle) / (2 * np.pi) + 0.5), cos, sin])
        return turns
