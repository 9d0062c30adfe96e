"""Hold the values of stops and frictions that are functions to the rules for those that are numbers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._checks import Array
from .._errors import ModelError
from .._model.model import Model, Monitor, TracedTerm
from .._warnings import listed
from .forces import Signal, each_coordinate, sample
from .friction import JointFriction
from .grouping import grouped
from .parametrisations import Parametrisation
from .parts import Parts, Use
from .stops import JointLimit

#: The name of an element, what must hold of it, and the term that is positive where that fails.
Rule = tuple[str, str, TracedTerm]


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


def _check(rules: Sequence[Rule], parameters: Array, t: float) -> None:
    for name, rule, term in rules:
        excess = term.function(0, 0, t, parameters, 0).full()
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
                rules.append((name, rule, next(grouped(parts, parametrisation, shared, [use]))[0]))
    if not rules:
        return model
    watched = [x for x in rules if x[2].auxiliary is not None or x[2].function.sparsity_jac(2, 0).nnz()]

    def describe(peaks: Sequence[Array]) -> str | None:
        broken = [f"{name!r} ({rule})" for (name, rule, _), peak in zip(watched, peaks, strict=True) if peak.any()]
        return f"A function went out of its range during the run: {listed(broken)}." if broken else None

    return replace(
        model,
        checks=[*model.checks, partial(_check, [x for x in rules if x[2].auxiliary is None])],
        monitors={**model.monitors, "ranges": Monitor([term for *_, term in watched], describe)},
    )
