"""The built-in forces, each a `Potential` or a `Force` like a user's own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from inspect import signature
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._checks import Array
from .._compile.tracing.symbol import Untraceable
from .._compile.tracing.trace import named_arguments
from .._errors import ModelError
from .._model.terms import Function, checked_parameters
from .elements import Centres, Element, Force, Potential
from .rotations import cross

#: A constant, or a traceable function of the time and, by name, of the mechanism's parameters.
Signal = ArrayLike | Callable[..., Any]


def sample(signal: Callable[..., Any], named: Mapping[str, Any]) -> Any:
    wanted = named_arguments(signal, "a function of the time", ["t"], named.keys() - {"t"})
    value = signal(named["t"], **{name: named[name] for name in wanted})
    return np.stack(value) if isinstance(value, list | tuple) else value


def with_signals(function: Function, **values: Any) -> dict[str, Any]:
    """An element's function and parameters, given values of which some may be functions to `sample`."""
    signals = {key: value for key, value in values.items() if callable(value)}
    constants = {key: value for key, value in values.items() if key not in signals}

    def sampled(*parts: Any, **named: Any) -> Any:
        return function(
            *parts, **{key: sample(signals[key], named) if key in signals else named[key] for key in wanted}
        )

    wanted = [name for name in signature(function).parameters if name in values or name == "at"]
    vars(sampled)["_signals"] = signals
    return {"function": sampled if signals else function, "parameters": constants}


def not_negative(name: str, value: Signal) -> Signal:
    """A function as it is, or checked numbers."""
    if callable(value):
        return value
    numbers = _checks.array(name, value)
    if (numbers < 0).any():
        raise ModelError(f"{name} must not be negative, but it is {numbers.tolist()}.")
    return numbers


def _ends(element: Element, centres: Centres) -> Array:
    given = element._parameters.get("at")
    return np.array([centres(name) for name in element.bodies]) if given is None else given


def _between(kind: str, at: ArrayLike | None, **numbers: Signal | None) -> dict[str, Any]:
    """The checked parameters of an element between two points."""
    parameters = {
        key: x if callable(x) else _checks.number(f"A {kind}'s {key}", x) for key, x in numbers.items() if x is not None
    }
    return parameters | ({} if at is None else {"at": _checks.array(f"A {kind}'s points `at`", at, (2, 3))})


def _spring(a: Any, b: Any, at: Any, stiffness: Any, length: Any) -> Any:
    return stiffness / 2 * (np.linalg.norm(b.point(at[1]) - a.point(at[0])) - length) ** 2


def _slack_spring(a: Any, b: Any, at: Any, stiffness: Any) -> Any:
    """Of no length, and so smooth where its ends meet."""
    line = b.point(at[1]) - a.point(at[0])
    return stiffness / 2 * (line @ line)


class Spring(Potential):
    """A linear spring between the bodies named `first` and `second`, either of which may be "ground".

    `at` holds a point on each, in world axes as assembled, and is by default their centres of mass. `stiffness` is a
    force per length. The rest `length` is by default the distance as assembled. Both may be functions of `t`, and of
    the mechanism's parameters by name. `name` is what results and messages call it.
    """

    def __init__(
        self,
        first: str,
        second: str,
        *,
        stiffness: Signal,
        length: Signal | None = None,
        at: ArrayLike | None = None,
        name: str | None = None,
    ) -> None:
        self._values = values = _between("spring", at, stiffness=stiffness, length=length)
        if not callable(length) and values.get("length", 0) < 0:
            raise ModelError(f"A spring's length must not be negative, but it is {length}.")
        super().__init__(**with_signals(_spring, **values), bodies=[first, second], name=name)

    def _resolve(self, centres: Centres) -> tuple[Function, Mapping[str, Array]]:
        at = _ends(self, centres)
        values = {"length": np.linalg.norm(at[1] - at[0]), **self._values, "at": at}
        made = with_signals(_spring if values["length"] else _slack_spring, **values)
        return made["function"], checked_parameters(made["parameters"])


def _damper(a: Any, b: Any, at: Any, damping: Any) -> Any:
    on_a, on_b = a.point(at[0]), b.point(at[1])
    line, rate = on_b - on_a, b.point_velocity(at[1]) - a.point_velocity(at[0])
    pull = damping * np.where(line @ line > 0, (line @ rate) / (line @ line) * line, rate)
    return (pull, cross(on_a - a.position, pull)), (-pull, cross(on_b - b.position, -pull))


class Damper(Force):
    """A linear damper between the bodies named `first` and `second`, either of which may be "ground".

    It acts along the line between the two points `at`, which are in world axes as assembled, and are by default the
    centres of mass. `damping` is a force per speed, and may be a function of `t`, and of the mechanism's parameters by
    name. `name` is what results and messages call it.
    """

    def __init__(
        self, first: str, second: str, *, damping: Signal, at: ArrayLike | None = None, name: str | None = None
    ) -> None:
        values = _between("damper", at, damping=damping)
        super().__init__(**with_signals(_damper, **values), bodies=[first, second], name=name)

    def _resolve(self, centres: Centres) -> tuple[Function, Mapping[str, Array]]:
        return self._function, {**self._parameters, "at": _ends(self, centres)}


def each_coordinate(name: str, value: Any, joint: Any) -> Any:
    """A value that is one number for all of a joint's coordinates, or one for each."""
    value = np.asarray(value, dtype=object) if isinstance(value, list | tuple) else value
    if np.shape(value) not in ((), (1,), np.shape(joint.position)):
        count = np.size(joint.position)
        raise Untraceable(f"its {name} has shape {np.shape(value)}, but the joint's coordinates number {count}")
    return value + 0 * joint.position


def _joint_spring(joint: Any, stiffness: Any, rest: Any) -> Any:
    stretch = joint.position - each_coordinate("rest", rest, joint)
    return np.sum(each_coordinate("stiffness", stiffness, joint) * stretch**2) / 2


class JointSpring(Potential):
    """The energy ½ Σ stiffness (position - rest)² in a joint's coordinates: a rotational spring, in a hinge.

    `joint` is the joint's name. `stiffness` is a torque per radian for an angle, and a force per length for a distance.
    `rest` is the position at which it is slack, by default that as assembled. Each is one number, or one for each
    coordinate, or a function of `t` and of the mechanism's parameters by name. `name` is what results and messages call
    it.
    """

    def __init__(self, joint: str, *, stiffness: Signal, rest: Signal = 0.0, name: str | None = None) -> None:
        super().__init__(**with_signals(_joint_spring, stiffness=stiffness, rest=rest), joints=[joint], name=name)


def _joint_damper(joint: Any, damping: Any) -> Any:
    return -each_coordinate("damping", damping, joint) * joint.velocity


class JointDamper(Force):
    """The effort -damping × velocity in each of a joint's coordinates.

    `joint` is the joint's name. `damping` is a torque per angular velocity for an angle, and a force per speed for a
    distance. It is one number, or one for each coordinate, or a function of `t` and of the mechanism's parameters by
    name. `name` is what results and messages call it.
    """

    def __init__(self, joint: str, *, damping: Signal, name: str | None = None) -> None:
        super().__init__(**with_signals(_joint_damper, damping=damping), joints=[joint], name=name)


def _actuator(joint: Any, effort: Any) -> Any:
    return each_coordinate("effort", effort, joint)


class Actuator(Force):
    """An `effort` in a joint's coordinates, which acts on the child and reacts on the parent.

    `joint` is the joint's name. The effort is a torque for an angle, and a force for a distance. It is one number, or
    one for each coordinate, or a function of `t` and of the mechanism's parameters by name. `name` is what results and
    messages call it.
    """

    def __init__(self, joint: str, effort: Signal, *, name: str | None = None) -> None:
        super().__init__(**with_signals(_actuator, effort=effort), joints=[joint], name=name)


def _wrench(body: Any, force: Any, torque: Any, at: Any, follows: Any) -> Any:
    if np.shape(force) != (3,) or np.shape(torque) != (3,):
        raise Untraceable("its force and its torque must have three components each")
    force, torque = (np.where(follows, body.vector(x), x) for x in (force, torque))
    return force, torque + cross(body.point(at) - body.position, force)


class Wrench(Force):
    """A `force` at the point `at`, by default the centre of mass, and a `torque`, on the `body` of that name.

    The point is in world axes as assembled, and moves with the body. The force and the torque are in world axes. If
    `follows`, they are so as assembled, and then turn with the body. Each may be a function of `t`, and of the
    mechanism's parameters by name. `name` is what results and messages call it.
    """

    def __init__(
        self,
        body: str,
        *,
        force: Signal = (0, 0, 0),
        torque: Signal = (0, 0, 0),
        at: ArrayLike | None = None,
        follows: bool = False,
        name: str | None = None,
    ) -> None:
        given = {"force": force, "torque": torque} | ({} if at is None else {"at": at})
        parameters = {
            key: _checks.array(f"A wrench's {key}", np.zeros(3) if callable(x) else x, (3,)) for key, x in given.items()
        }
        signals = {key: x for key, x in given.items() if key != "at" and callable(x)}

        def varying(body: Any, force: Any, torque: Any, at: Any, follows: Any, **named: Any) -> Any:
            loads = {"force": force, "torque": torque} | {key: sample(f, named) for key, f in signals.items()}
            return _wrench(body, at=at, follows=follows, **loads)

        vars(varying)["_signals"] = signals
        function = varying if signals else _wrench
        super().__init__(function, bodies=[body], parameters={**parameters, "follows": bool(follows)}, name=name)

    def _resolve(self, centres: Centres) -> tuple[Function, Mapping[str, Array]]:
        return self._function, {"at": centres(self.bodies[0]), **self._parameters}
