"""Hold the values of stops and frictions that are functions to the rules for those that are numbers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import casadi as ca
import numpy as np

from .._checks import EPSILON, Array
from .._compile.tracing.graph import is_finite, round_off
from .._compile.tracing.symbol import SX
from .._errors import ModelError
from .._model.model import Model, Monitor, TracedTerm
from .._warnings import listed
from .forces import Signal, each_coordinate, sample
from .friction import JointFriction
from .grouping import grouped
from .parametrisations import Parametrisation
from .parts import Parts, Use
from .stops import JointLimit

#: The name of an element, what must hold of it, and the term that gives its `_margins`.
Rule = tuple[str, str, TracedTerm]
#: A value that follows an auxiliary state may pass its bound by this share of the furthest that it has been from it.
_SOLVED = 1e-12


def _ordered(parts: Parts, element: Any) -> Iterator[tuple[str, Signal, Signal]]:
    """Each rule, with the value that it wants to be the lesser and then the greater."""
    if isinstance(element, JointFriction):
        yield "effort must not be negative", 0.0, element._effort
    elif isinstance(element, JointLimit):
        yield "stiffness must not be negative", 0.0, element._stiffness
        yield "damping must not be negative", 0.0, element._damping
        own = parts.joints[parts.joint_names[element.joints[0]]].limits or (-np.inf, np.inf)
        lower, upper = (limit if end is None else end for end, limit in zip(element._ends, own, strict=False))
        yield "lower must not be above upper", lower, upper


def _excess(lesser: Signal, greater: Signal) -> Any:
    def function(joint: Any, **named: Any) -> Any:
        a, b = (each_coordinate("value", sample(x, named) if callable(x) else x, joint) for x in (lesser, greater))
        return a - b

    return function


def _margins(excess: SX, q: SX, v: SX, t: SX) -> SX:
    """For each coordinate, how far the rule is broken beyond rounding, and then by how much it holds."""
    noise, room = (ca.if_else(is_finite(x), x, 0) for x in (4 * EPSILON * round_off(excess), -excess))
    return ca.vertcat(excess - noise, room)


def _check(rules: Sequence[Rule], parameters: Array, t: float) -> None:
    for name, rule, term in rules:
        excess = term.function(0, 0, t, parameters, 0).full().reshape(2, -1)[0]
        if not (excess <= 0).all():
            found = "it is not a number" if np.isnan(excess).any() else f"it is out by {excess.max():g}"
            raise ModelError(f"In the force {name!r}: {rule}, but at t = {t:g} {found}.")


def with_ranges(model: Model, parts: Parts, parametrisation: Parametrisation, shared: Mapping[str, Array]) -> Model:
    """A problem checks each value at its start, and a run watches those that can change."""
    rules: list[Rule] = []
    for name, k in parts.element_names.items():
        for rule, *values in _ordered(parts, parts.elements[k]):
            if any(map(callable, values)):
                joint = parts.joint_names[parts.elements[k].joints[0]]
                use = Use(_excess(*values), (), (joint,), {}, f"the range of the force {name!r}", k)
                rules.append((name, rule, next(grouped(parts, parametrisation, shared, [use]))[0].derive(_margins)))
    if not rules:
        return model
    watched = [x for x in rules if x[2].auxiliary is not None or x[2].reads_time]

    def describe(peaks: Sequence[Array]) -> str | None:
        broken = []
        for (name, rule, term), peak in zip(watched, peaks, strict=True):
            excess, room = peak.reshape(2, -1)
            if (excess > _SOLVED * room * term.reads_auxiliary).any():
                broken.append(f"{name!r} ({rule})")
        return f"A function went out of its range during the run: {listed(broken)}." if broken else None

    return replace(
        model,
        checks=[*model.checks, partial(_check, [x for x in rules if x[2].auxiliary is None])],
        monitors={**model.monitors, "ranges": Monitor([term for *_, term in watched], describe)},
    )
