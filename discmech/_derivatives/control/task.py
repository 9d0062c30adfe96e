"""What a user asks of an optimal motion, checked, as arrays over the coordinates."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from ... import _checks
from ..._checks import Array, Indices
from ..._compile.tracing.agreement import Tracing
from ..._compile.tracing.symbol import SymbolArray, symbols
from ..._compile.tracing.trace import call, capital, named_arguments, require_agreement
from ..._errors import ModelError, unknown
from ..._model.jumps import shown_to_jump
from ..._model.model import TracedTerm
from ..._problem.control import Controller
from ..._run.control.sample import Law
from ..._warnings import warn
from .coordinates import Coordinates, Names

Mask = NDArray[np.bool_]


class Target(NamedTuple):
    """The `values` that are `named` must be met, and the `free` ones are open. Constraints may move the others."""

    values: Array
    named: Mask
    free: Mask


def _entries(coordinates: Coordinates, names: Names, name: Any) -> Indices:
    if isinstance(name, str | Integral) and not isinstance(name, bool) and name in names:
        return names[name]  # type: ignore[index]
    if not (record := coordinates.model.mechanism):
        known = [x for x in names if isinstance(x, str)] or list(map(str, names))
        raise unknown("coordinate", name, known)
    if isinstance(name, str) and name in coordinates.names:
        raise ModelError(f"{name!r} is a floating root, which takes no effort. Give the body a dm.joints.Free.")
    if isinstance(name, str) and name in record.joints:
        raise ModelError(f"Joint {name!r} has no coordinates, or is a ball joint that closes a loop. Name others.")
    raise unknown("joint", name, map(str, names))


def checked_target(coordinates: Coordinates, argument: str, given: Any, default: Array) -> Target:
    values, (named, free) = default.copy(), np.zeros((2, coordinates.size), dtype=bool)
    if isinstance(given, Mapping):
        parts = [(f"{argument}[{k!r}]", _entries(coordinates, coordinates.names, k), x) for k, x in given.items()]
    else:
        parts = [(argument, np.arange(coordinates.shown), given)]
    for label, entries, value in parts:
        if value is None:
            free[entries] = True
            continue
        try:
            numbers = np.array(value, dtype=object)
        except ValueError:
            raise ModelError(f"{label} must hold real numbers, but it is {value!r:.80}.") from None
        none = np.array([x is None for x in numbers.flat], dtype=bool).reshape(numbers.shape)
        whole = label == argument and not coordinates.model.mechanism
        shape = coordinates.model.shape if whole else entries.shape
        values[entries] = _checks.array(label, np.where(none, 0.0, numbers).tolist(), shape).ravel()
        free[entries], named[entries] = none.ravel(), ~none.ravel()
    return Target(np.where(free, default, values), named, free)


def checked_actuated(coordinates: Coordinates, given: Any) -> Indices:
    """The entries of a row of efforts that may be used."""
    if given is None:
        return np.arange(len(coordinates.effort_labels))
    names = _checks.items("actuated", given, (str, Integral), "names")
    if not names:
        raise ModelError("actuated is empty, so there is nothing to choose. Name what is driven.")
    return np.unique(np.concatenate([_entries(coordinates, coordinates.effort_names, name) for name in names]))


def checked_limits(coordinates: Coordinates, given: Any) -> dict[str, Array]:
    """For the positions, the velocities and the efforts: a row of lower bounds and one of upper bounds."""
    bounds = coordinates.own_limits()
    if given is not None and not isinstance(given, Mapping):
        example = {"efforts": 10, "positions": {"cart": (-1, 2)}}
        raise ModelError(f"limits must be a dict such as {example}, but it is {given!r:.60}.")
    for kind, limit in (given or {}).items():
        if kind not in bounds:
            raise unknown("kind of limit", kind, bounds)
        label, names = f"limits[{kind!r}]", coordinates.effort_names if kind == "efforts" else coordinates.names
        if isinstance(limit, Mapping):
            for name, value in limit.items():
                entries = _entries(coordinates, names, name)
                bounds[kind][:, entries] = _interval(f"{label}[{name!r}]", value, len(entries))
        else:
            bounds[kind][:] = _interval(label, limit, 0)
    return bounds


def _interval(label: str, given: Any, size: int) -> Array:
    value = _checks.array(label, given, finite=False)
    ends = np.array([-value, value]) if not value.ndim else value
    shaped = ends.shape in ((2,), (2, size or 1))
    if not (shaped and ((ends[0] <= ends[1]) & (ends[0] < np.inf) & (ends[1] > -np.inf)).all()):
        raise ModelError(
            f"{label} must be a largest magnitude, or (lower, upper) with inf for no bound, but it is {given!r:.60}."
        )
    return ends.reshape(2, -1)


def traced_cost(coordinates: Coordinates, function: Callable[..., Any], name: str, *, efforts: bool) -> ca.Function:
    """A function of θ, u, a controller's readings and, if it takes them, the efforts."""
    model, size = coordinates.model, coordinates.size
    law = Law(Controller(np.zeros_like, period=1), model)
    wanted = named_arguments(function, name, ("q", "v", "u")[: 2 + efforts], ["t", "state", *model.parameters])
    shape = (coordinates.shown,) if model.mechanism else model.shape
    ends = np.cumsum([0, size, size, law.size, len(coordinates.effort_labels) * efforts]).tolist()

    def on_flat(flat: Any) -> Any:
        theta, u, readings, row = (flat[a:b] for a, b in pairwise(ends))
        state = law.sample(readings, readings[0] if isinstance(flat, SymbolArray) else float(readings[0]))
        named = {"t": state.t, "state": state, **state.parameters}
        q, v = (x[: coordinates.shown].reshape(shape) for x in (theta, u))
        return function(*(q, v, row)[: 2 + efforts], **{key: named[key] for key in wanted})

    inputs = ca.SX.sym("x", ends[-1])
    arguments = [symbols(inputs, (-1,))]
    value, found = call(on_flat, name, arguments, {})
    if value.numel() != 1:
        raise ModelError(f"{capital(name)} must return one number, but it returns shape {found}.")
    require_agreement(Tracing(on_flat, arguments, {}, inputs, value), name)
    cost = ca.Function("cost", [inputs], [ca.densify(value)])

    # As a term whose q is all that the optimiser moves. A jump in time does no harm.
    x, t, none = ca.SX.sym("x", ends[-1]), ca.SX.sym("t"), ca.SX(0, 1)
    moved, fixed = ca.SX(x), law.parts["parameters"]
    moved[ends[2]] = t
    moved[ends[2] + fixed.start : ends[2] + fixed.stop, :] = ca.DM(coordinates.system.parameter_vector)
    whole = ca.Function("term", [x, none, t, none, none], [cost(moved)])
    if shown_to_jump(TracedTerm(whole, np.zeros((1, 1), dtype=np.int64), np.zeros((1, 0)), str)):
        warn_of_jump(name)
    return cost


def warn_of_jump(name: str) -> None:
    warn(
        f"{capital(name)} jumps at some states. The optimiser follows slopes and does not see a jump, so its answer "
        "may be no minimum. Smooth it, as with np.tanh, or keep the motion on one side of it with limits."
    )


class Task(NamedTuple):
    target: Target
    target_velocity: Target
    actuated: Indices
    limits: Mapping[str, Array]
    #: As `traced_cost` gives them.
    cost: ca.Function
    final_cost: ca.Function | None
