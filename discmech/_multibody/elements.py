"""Potentials, forces and constraints: one plain function of some bodies and joints each."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from .. import _checks
from .._checks import Array
from .._errors import ModelError
from .._model.terms import Function, checked_parameters

#: Gives the assembled centre of mass of the body with that name.
Centres = Callable[[str], Array]


class Element:
    """`function` takes an argument for each of the `bodies`, then one for each of the `joints`.

    A body has `position`, `rotation`, `velocity` and `angular_velocity`, and `point(p)`, `point_velocity(p)` and
    `vector(d)` for what was at p, or along d, as assembled. A joint has `position` and `velocity`. Further arguments
    are filled by name: `t`, or a key of `parameters` or of the mechanism's parameters. Elements that share a function
    compile once.

    `bodies` and `joints` are each one name or a list. A body's vectors are in world axes, and its position and velocity
    are those of its centre of mass. `name` is what results and messages call the element.
    """

    #: A length that it adds to the mechanism's size, as a wheel's radius does.
    _length = 0.0

    def __init__(
        self,
        function: Function,
        *,
        bodies: str | Sequence[str] = (),
        joints: str | Sequence[str] = (),
        parameters: Mapping[str, ArrayLike] | None = None,
        name: str | None = None,
    ) -> None:
        kind = type(self).__name__
        self.name = None if name is None else _checks.name(f"The name of a {kind}", name)
        self.bodies = _checks.items(f"The bodies of a {kind}", bodies, str, "their names")
        self.joints = _checks.items(f"The joints of a {kind}", joints, str, "their names")
        if not callable(function):
            raise ModelError(f"A {kind} needs a function, but it was given {function!r:.60}.")
        if not self.bodies and not self.joints:
            raise ModelError(f"A {kind} must name the bodies or joints that it acts on.")
        try:
            self._function, self._parameters = function, checked_parameters(parameters)
        except ModelError as error:
            raise ModelError(f"In {self!r}: {error}") from None

    def _resolve(self, centres: Centres) -> tuple[Function, Mapping[str, Array]]:
        """The function and its parameters, once the bodies are known."""
        return self._function, self._parameters

    def _components(self, centres: Centres, turns: Centres) -> Sequence[Element]:
        """The elements that it is made of, which share its name. `turns` gives a body's rotation as assembled."""
        return [self]

    def _drawn(self, centres: Centres, turns: Centres) -> Mapping[str, Any] | None:
        """The notes of a shape by which to draw its first body, if that has none of its own."""
        return None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {', '.join(map(repr, self.bodies + self.joints))}>"


class Potential(Element):
    """A potential energy. `function` returns one number, and does not depend on velocities."""

    __doc__ = f"{__doc__}\n\n    {Element.__doc__}"


class Force(Element):
    """Loads without a potential. `function` returns (force, torque) for each body, then each joint's efforts.

    Both vectors are in world axes, and the force acts at the centre of mass.
    """

    __doc__ = f"{__doc__}\n    {Element.__doc__}"


class Constraint(Element):
    """Equations on positions. `function` returns the numbers that must stay zero."""

    __doc__ = f"{__doc__}\n\n    {Element.__doc__}"


class Velocity(Element):
    """Equations on velocities, such as rolling. `function` returns the numbers that must stay zero.

    They must be affine in the velocities, and may depend on positions and on the time.
    """

    __doc__ = f"{__doc__}\n    {Element.__doc__}"
