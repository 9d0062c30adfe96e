"""What a controller's law is given, and what it must return, on numbers or on symbols."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from ... import _checks
from ..._checks import Array
from ..._compile.tracing.graph import evaluate
from ..._compile.tracing.symbol import SymbolArray, column, symbolic, symbols
from ..._errors import ModelError, unknown
from ..._model.model import Model
from ..._multibody.motions import ORIGIN, BodyMotion, BodyMotions, Geometry, PointMotion
from ..._problem.control import Controller

_NO_ACCELERATIONS = (
    "A controller's law sees no accelerations, since they depend on what it returns. Keep the last velocity in "
    "state.memory, and take the difference."
)


@dataclass(frozen=True)
class JointState:
    """A joint's `position` and `velocity` at one sample: numbers if it has one coordinate, and otherwise arrays."""

    position: Any
    velocity: Any


@dataclass(frozen=True)
class _Names:
    """A mechanism's bodies, and the columns of each joint that has coordinates."""

    bodies: Geometry | None
    joints: Mapping[str, slice]
    #: Gives the bodies' masses, if they depend on the parameters. A flow changes those without tracing again.
    masses: ca.Function | None


@dataclass(frozen=True, repr=False)
class Sample:
    """What a controller's law sees at the time `t`.

    `q` and `v` are as in a row of the run. `joint_positions` and `joint_velocities` are a mechanism's joint coordinates
    and velocities, as flat arrays in the order of `joint_names`. `parameters`, `auxiliary` and `memory` are dicts by
    name, and the law may change the last. `p` is None unless the system was given by its Hamiltonian.
    """

    t: float
    q: Array
    v: Array
    joint_positions: Array
    joint_velocities: Array
    parameters: Mapping[str, Array]
    memory: dict[str, Any]
    _names: _Names
    #: The momentum, if the system was given by its Hamiltonian.
    p: Array | None = None
    auxiliary: Mapping[str, Array] = field(default_factory=dict)

    @property
    def joint_names(self) -> tuple[str, ...]:
        """The names of the joints that have coordinates, in the mechanism's order."""
        return tuple(self._names.joints)

    def joint(self, name: str) -> JointState:
        """The `position` and `velocity` of the joint of that `name`, each one number if it has one coordinate."""
        if name not in self._names.joints:
            raise unknown("joint", name, self._names.joints)
        columns = self._names.joints[name]
        index = columns.start if columns.stop == columns.start + 1 else columns
        return JointState(self.joint_positions[index], self.joint_velocities[index])

    def body(self, name: str, *, at: ArrayLike | None = None) -> BodyMotion:
        """As a run's `body`, which takes the same `name` and `at`, but without the accelerations."""
        return self._bodies.point(name, at=at)

    def link(self, name: str, *, offset: ArrayLike = ORIGIN) -> BodyMotion:
        """As a run's `link`, which takes the same `name` and `offset`, but without the accelerations."""
        return self._bodies.point(name, offset=offset)

    @property
    def centre_of_mass(self) -> PointMotion:
        """Its `position` and `velocity`, in world axes."""
        if (function := self._names.masses) is None:
            return self._bodies.centre_of_mass()
        shared = np.concatenate([np.ravel(x) for x in self.parameters.values()])
        if isinstance(shared, SymbolArray):
            return self._bodies.centre_of_mass(symbols(function(column(shared)), (-1,)))
        return self._bodies.centre_of_mass(evaluate(function, shared[None])[0])

    @property
    def _bodies(self) -> BodyMotions:
        if not self._names.bodies:
            raise ModelError("Only a Mechanism has bodies. This controller acts on a System.")
        return BodyMotions(self._names.bodies, self.q.reshape(-1, 7), self.v.reshape(-1, 7), _NO_ACCELERATIONS)

    def __repr__(self) -> str:
        return f"<Sample at t = {self.t:g}>" if isinstance(self.t, float) else "<Sample of symbols>"


def _slices(sizes: Mapping[str, int]) -> dict[str, slice]:
    return {name: slice(end - n, end) for (name, n), end in zip(sizes.items(), accumulate(sizes.values()), strict=True)}


def _named(flat: Any, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
    parts = _slices({name: math.prod(shape) for name, shape in shapes.items()})
    return {name: flat[part].reshape(shapes[name])[()] for name, part in parts.items()}


def _masses(model: Model) -> ca.Function | None:
    if not (model.mechanism and model.dependence):
        return None
    shared, masses = ca.SX.sym("shared", model.shared), ca.SX(model.mechanism.description["bodies"]["masses"])
    for body, (mass, _) in model.dependence.formulas(shared).items():
        masses[body] = masses[body] if mass is None else mass
    return ca.Function("masses", [shared], [ca.densify(masses)])


class Law:
    """A controller's law on a model, from one flat array of `size` readings to the efforts and then the memory.

    `parts` says where each reading is. Both arrays hold numbers, or both hold symbols.
    """

    def __init__(self, controller: Controller, model: Model) -> None:
        self.function, self._model = controller.law, model
        self._shapes = {name: x.shape for name, x in controller.memory.items()}
        record = model.mechanism
        bodies, joints = (Geometry(record.description), record.joints) if record else (None, {})
        columns = {name: part for name, part in _slices(joints).items() if joints[name]}
        self._names = _Names(bodies, columns, model.memo(_masses, lambda: _masses(model)))
        n, coordinates = math.prod(model.shape), sum(joints.values())
        self._efforts = (coordinates,) if model.mechanism else model.shape
        sizes = {"t": 1, "q": n, "v": n, "p": n * model.hamiltonian, "position": coordinates, "velocity": coordinates}
        sizes |= {"z": len(model.auxiliary), "parameters": model.shared}
        sizes |= {"memory": sum(x.size for x in controller.memory.values())}
        self.parts, self.size = _slices(sizes), sum(sizes.values())

    def __call__(self, readings: Any) -> Any:
        traced = isinstance(readings, SymbolArray)
        sample = self.sample(readings, readings[0] if traced else float(readings[0]))
        result, memory, checked = self.function(sample), sample.memory, _symbols if traced else _checks.array
        try:
            efforts = self._flat_efforts(result, checked)
            if memory.keys() != self._shapes.keys():
                raise ModelError(f"The memory holds {list(memory)}, but the controller declares {list(self._shapes)}.")
            kept = [checked(f"The memory {name!r}", memory[name], shape) for name, shape in self._shapes.items()]
        except ModelError as error:
            when = "The" if traced else f"At t = {sample.t:.9g}, the"
            raise ModelError(f"{when} result of the controller's law is unusable. {error}") from None
        return np.concatenate([x.ravel() for x in (*efforts, *kept)])

    def sample(self, readings: Any, t: Any) -> Sample:
        model, (_, q, v, p, positions, velocities, z, shared, memory) = (
            self._model,
            (readings[part] for part in self.parts.values()),
        )
        return Sample(
            t,
            q.reshape(model.shape),
            v.reshape(model.shape),
            positions,
            velocities,
            _named(shared, model.parameters),
            _named(memory, self._shapes),
            self._names,
            p.reshape(model.shape) if model.hamiltonian else None,
            model.auxiliary.named(z),
        )

    def _flat_efforts(self, result: Any, checked: Any) -> list[Any]:
        joints = self._names.joints
        if not isinstance(result, Mapping) or not joints:
            return [checked("The efforts", result, self._efforts)]
        efforts = {name: np.zeros(part.stop - part.start) for name, part in joints.items()}
        for name, value in result.items():
            if name not in joints:
                raise unknown("joint", name, joints)
            efforts[name] = checked(f"The effort of joint {name!r}", value, efforts[name].shape)
        return list(efforts.values())


def _symbols(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    """As `_checks.array`, for symbols."""
    try:
        entries = symbolic(value)
    except (TypeError, ValueError):
        raise ModelError(f"{name} must hold real numbers, but it is {value!r:.80}.") from None
    _checks.array(name, np.zeros(entries.shape), shape)
    return entries
