"""Masses and inertias that are functions of a mechanism's parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import casadi as ca
import numpy as np

from .._checks import Array
from .._compile.tracing.graph import evaluate, read_by
from .._compile.tracing.symbol import SX
from .._compile.tracing.trace import capital
from .._errors import ModelError
from .._model.originals import Coefficients
from .._model.terms import Function, traced
from .body import Body


class Masses:
    """The bodies' functions, traced once. `names` are the parameters that they read."""

    def __init__(self, bodies: Sequence[Body], parameters: Mapping[str, Array]) -> None:
        self.names: set[str] = set()
        self.coefficients = Coefficients()
        self._functions = [
            {
                quantity: self._trace(given, f"the {quantity} of body {body.name!r}", parameters)
                for quantity, given in (("mass", body.mass), ("inertia", body.inertia))
                if callable(given)
            }
            for body in bodies
        ]

    def _trace(self, given: Function, label: str, parameters: Mapping[str, Array]) -> tuple[Any, tuple[int, ...]]:
        function, shape = traced(given, label, (), (0,), parameters, {}, partial(self.coefficients.keep, name=label))
        arguments = function.sx_in()
        value, (t, shared) = function(*arguments), arguments[2:4]
        if read_by(value, t):
            raise ModelError(f"{capital(label)} cannot depend on t. For a mass that changes in time, use a dm.System.")
        if shape is None:
            raise ModelError(f"{capital(label)} has rows of unequal lengths.")
        owners = [name for name, x in parameters.items() for _ in range(x.size)]
        self.names.update(owners[k] for k in read_by(value, shared))
        return ca.Function("mass", [shared], [ca.densify(value)]), shape

    def formulas(self, shared: SX) -> dict[int, tuple[SX | None, SX | None]]:
        """By the number of each body that has a function: its mass and its inertia matrix, where they have one."""
        found = {}
        for body, functions in enumerate(self._functions):
            mass, inertia = (functions[key][0](shared) if key in functions else None for key in ("mass", "inertia"))
            if inertia is not None:
                matrix = inertia.reshape((3, 3)) if inertia.numel() == 9 else ca.diag(inertia * ca.SX.ones(3))
                inertia = (matrix + matrix.T) / 2
            if functions:
                found[body] = mass, inertia
        return found

    def of(self, bodies: Sequence[Body], parameters: Mapping[str, Array]) -> list[Body]:
        """The bodies, with the numbers that their functions give for those values."""
        shared = np.concatenate([np.zeros(0), *(value.ravel() for value in parameters.values())])[None]
        return [
            body._with_numbers(**{key: evaluate(f, shared).reshape(shape) for key, (f, shape) in functions.items()})
            for body, functions in zip(bodies, self._functions, strict=True)
        ]
