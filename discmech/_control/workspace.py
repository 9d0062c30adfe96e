"""`WorkspaceController`: a law that balances a body on its legs, traced once into one function of the state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._checks import Array
from .._compile.lock import compiling
from .._compile.reuse import fingerprint, stored
from .._compile.tracing.graph import evaluate, read_by
from .._compile.tracing.symbol import SX, Symbol, column, symbols
from .._compile.tracing.trace import trace
from .._errors import ModelError
from .._model.model import Model
from .._model.terms import parameter_symbols
from .._multibody import rotations
from .._multibody.forces import Signal, sample
from .._multibody.mechanism import Mechanism
from .._multibody.parts import parts_of, record_of
from .._problem.control import Controller
from .legs import USER, Limbs, Link, desired_acceleration, joint_efforts, regularity, workspace_dynamics

#: A leg whose regularity is below this counts as singular.
_SINGULAR = 1e-7


class WorkspaceController(Controller):
    """Steers a floating `body` to a pose, through legs of six hinges or sliders that end in the `feet`.

    `body` and `feet` are names of bodies in the `mechanism`, and `period` is the time between samples.

    `position` (of the centre of mass, in world axes) and `quaternion` (w, x, y, z) are the set point. Either may be a
    traceable function of `t` and the mechanism's parameters, which is then tracked. `stiffness` and `damping` are the
    gains of the error dynamics, per time squared and per time: for position and then for orientation, along each world
    axis, or two 3x3 matrices. The defaults are those of Wendlandt (1997, section 4.3), for times in seconds.

    The feet are taken to be fixed, and other limbs to be limp. The memory holds the desired `force` and `torque`
    on the body, in its own axes.
    """

    _names: tuple[Any, ...]
    #: The shape of each parameter that its set point reads.
    _read: Mapping[str, tuple[int, ...]]
    #: The masses and inertias that it steers by, if parameters gave any of them.
    _masses: tuple[Any, ...] | None

    def __init__(
        self,
        mechanism: Mechanism,
        body: str,
        *,
        feet: Sequence[str],
        position: Signal,
        quaternion: Signal = rotations.IDENTITY,
        stiffness: ArrayLike = (50.0, 50.0, 200.0, 50.0, 50.0, 50.0),
        damping: ArrayLike = (7.07, 7.07, 14.142, 7.07, 7.07, 7.07),
        period: float = 0.002,
    ) -> None:
        if not isinstance(mechanism, Mechanism):
            raise ModelError(f"A WorkspaceController needs a dm.Mechanism, but it was given {mechanism!r:.60}.")
        system = mechanism._system
        feet = _checks.items("feet", feet, str, "their names")
        limbs = Limbs(mechanism._parts, body, feet)
        gains = _gains("stiffness", stiffness), _gains("damping", damping)
        with compiling():
            n = 7 * system.model.blocks
            q, v, t = ca.SX.sym("q", n), ca.SX.sym("v", n), ca.SX.sym("t")
            named = parameter_symbols(system.parameters)[1]
            named["t"] = symbols(t, ())
            links = {k: Link(limbs, k, q, v) for k in limbs.order}
            target = _set_point("position", position, 3, named), _set_point("quaternion", quaternion, 4, named)
            inertia, bias = workspace_dynamics(limbs, links, record_of(system.model).gravity)
            central = links[limbs.root]
            wrench = inertia @ desired_acceleration(central, *target, t, *gains) + bias
            result = ca.vertcat(
                *(regularity(leg, links) for leg in limbs.legs),
                joint_efforts(limbs, links, wrench),
                ca.vec(central.rotation.T @ wrench.reshape((3, 2))),
            )
            read = {name: x.shape for name, x in system.parameters.items() if read_by(result, column(named[name]))}
            inputs, outputs = [q, v, t, column([named[name] for name in read])], ca.densify(result)
            key = "workspace law", fingerprint(ca.Function("law", inputs, [outputs]))
            function = stored(key, lambda: ca.Function("law", inputs, [ca.cse(outputs)]))
        memory = {"force": np.zeros(3), "torque": np.zeros(3)}
        super().__init__(_Law(function, feet, list(read)), period=period, memory=memory, traced=True)
        self.__dict__.update(_names=_names(system.model), _read=read, _masses=_variable_masses(system.model))

    def _require_suited(self, model: Model) -> None:
        if not model.mechanism or _names(model) != self._names or self._read.items() - model.parameters.items():
            raise ModelError(
                "This WorkspaceController was made for a mechanism with other bodies, joints or parameters."
            )
        if self._masses and _variable_masses(model) not in (None, self._masses):
            raise ModelError(
                "These parameters give other masses than this WorkspaceController steers by. Make it from "
                "mechanism.replace(parameters=...). If it should not know the true masses, make it from a mechanism "
                "whose masses are numbers."
            )
        super()._require_suited(model)


def _variable_masses(model: Model) -> tuple[Any, ...] | None:
    return (parts_of(model).masses.tolist(), parts_of(model).inertias.tolist()) if model.dependence else None


def _names(model: Model) -> tuple[Any, ...]:
    """What the law's arrays are laid out by. Masses and lengths may differ, as they would on a real robot."""
    return record_of(model).bodies, list(record_of(model).joints.items())


class _Law:
    def __init__(self, function: ca.Function, feet: Sequence[str], parameters: Sequence[str]) -> None:
        self._function, self._feet, self._parameters = function, feet, parameters

    def __call__(self, state: Any) -> Any:
        result = self._on_symbols(state) if isinstance(state.t, Symbol) else self._on_numbers(state)
        state.memory["force"], state.memory["torque"] = result[-6:-3], result[-3:]
        return result[len(self._feet) : -6]

    def _on_symbols(self, state: Any) -> Any:
        """A singular leg spoils the result, and the run then asks for the cause on numbers."""
        shared = [state.parameters[name] for name in self._parameters]
        result = self._function(*map(column, (state.q, state.v, state.t, shared)))
        regular = ca.logic_all(result[: len(self._feet)] > _SINGULAR)
        result[-1] = ca.if_else(regular, result[-1], np.inf)
        return symbols(result, (-1,))

    def _on_numbers(self, state: Any) -> Array:
        shared = np.concatenate([np.zeros(0), *(state.parameters[name].ravel() for name in self._parameters)])
        result: Array = evaluate(self._function, state.q[None], state.v, np.array([state.t]), shared)[0]
        for foot, regular in zip(self._feet, result, strict=False):
            if not regular > _SINGULAR:
                raise ModelError(
                    f"At t = {state.t:.9g}, the leg to {foot!r} is singular, so {USER} cannot steer with it. "
                    "Its knee may be straight, or two of its axes in line."
                )
        if not np.isfinite(result).all():
            raise ModelError(f"At t = {state.t:.9g}, {USER} has no finite efforts. Check its set point at that time.")
        return result


def _gains(name: str, value: ArrayLike) -> Any:
    gains = _checks.array(f"The controller's {name}", value)
    if gains.shape == (2, 3, 3):
        return ca.diagcat(*map(ca.DM, gains))
    if gains.shape not in ((), (6,)):
        raise ModelError(f"The controller's {name} must be one number, six, or two 3x3 matrices, not {gains.shape}.")
    return ca.diag(ca.DM(np.broadcast_to(gains, 6).tolist()))


def _set_point(name: str, given: Signal, size: int, named: Mapping[str, Any]) -> SX:
    label = f"the set point's {name}"
    if not callable(given):
        return column(rotations.unit(label, given, 4) if size == 4 else _checks.array(label, given, (size,)))
    value, _ = trace(sample, label, given, named)
    if value.numel() != size:
        raise ModelError(f"The function for {label} must return {size} numbers, not {value.numel()}.")
    return value / ca.norm_2(value) if size == 4 else value
