"""A user's `observe` functions, evaluated on saved states."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from .. import _checks
from .._checks import Array
from .._compile.lock import compiling
from .._compile.tracing.graph import evaluate
from .._compile.tracing.trace import named_arguments, require_agreement
from .._dynamics.bound_model import BoundModel
from .._errors import ModelError
from .._model.terms import Function, leading_names, state_arguments, traced

#: Past this many coordinates NumPy is as fast as a traced function, and tracing is slow.
_TRACE_LIMIT = 200


def _label(name: str) -> str:
    return f"the observed quantity {name!r}"


def arguments_of(name: str, function: Function, system: BoundModel) -> tuple[tuple[str, ...], list[str]]:
    """What an observed function takes first, and what it then takes by name."""
    first = state_arguments(function, _label(name)) if system.model.hamiltonian else ("q", "v")
    # On a Lagrangian's system the first two arguments are q and v, whatever they are called.
    more = {"v", "p", "h"} - {*first, *leading_names(function)}
    return first, named_arguments(function, _label(name), first, {"t", *more, *system.parameters, *system.model.rates})


class Observer:
    """One function of a state, in a run with the step `h`. It is traced if it can be, and else called for each state.

    q, `fibre` and t are the first state. The members of an ensemble share their `traces`.
    """

    def __init__(
        self,
        name: str,
        function: Function,
        system: BoundModel,
        q: Array,
        fibre: Array,
        t: float,
        h: float,
        traces: dict[str, Any] | None = None,
    ) -> None:
        self._label, self._function, self._system, self._h = _label(name), function, system, h
        self._first, self._wanted = arguments_of(name, function, system)
        #: What it takes by name of the state and the run. A parameter of that name comes first.
        self._more = [key for key in self._wanted if key != "t" and key not in system.parameters]
        z = system.model.auxiliary.named(system.z)
        state, used = system.at(q.ravel(), fibre.ravel(), t), {*self._first, *self._more}
        v, p = (getattr(state, key) if key in used else fibre for key in "vp")
        first = self._call(q, v, t, p, z)
        self.shape = first.shape
        self._traced = None
        if q.size <= _TRACE_LIMIT:
            traces = {} if traces is None else traces
            if name not in traces:
                traces[name] = None, None
                with suppress(ModelError), compiling():
                    compare, shape = partial(require_agreement, name=self._label), system.model.shape
                    shapes = {"v": shape, "p": shape, "h": ()} | {key: np.shape(x) for key, x in z.items()}
                    own = {key: np.zeros((1, *shapes[key])) for key in self._more}
                    traces[name] = traced(function, name, self._first, shape, system.parameters, own, compare)
            result, shape = traces[name]
            if result is None:
                return
            # A function with a memory, or one that catches the errors of tracing, must be called each time.
            self._traced = result if shape == self.shape else None
            again = self(q[None], v[None], np.array([t]), p[None], {key: np.array([x]) for key, x in z.items()})[0]
            if not all(np.allclose(x, first, rtol=1e-12, atol=0) for x in (again, self._call(q, v, t, p, z))):
                self._traced = None

    def __call__(self, q: Array, v: Array, t: Array, p: Array, z: Mapping[str, Array]) -> Array:
        """Its values at some states."""
        if self._traced is not None:
            parameters = self._system.parameter_vector
            known = {"v": v, "p": p, "h": np.full(len(t), self._h), **z}
            own = np.hstack([np.zeros((len(t), 0)), *(known[key].reshape(len(t), -1) for key in self._more)])
            values = evaluate(self._traced, q, known[self._first[1]], t, np.tile(parameters, len(t)), own)
            return values.reshape(len(t), *self.shape)
        states = enumerate(zip(q, v, t.tolist(), p, strict=True))
        rows = [self._call(*state, {key: x[k] for key, x in z.items()}) for k, state in states]
        for row in rows:
            if row.shape != self.shape:
                raise ModelError(f"The shape of {self._label} changed from {self.shape} to {row.shape}.")
        return np.array(rows)

    def _call(self, q: Array, v: Array, t: float, p: Array, z: Mapping[str, Array]) -> Array:
        state = {key: x.reshape(self._system.model.shape).copy() for key, x in zip("qvp", (q, v, p), strict=True)}
        named = {**state, "t": t, "h": self._h, **{name: value[()] for name, value in self._system.parameters.items()}}
        named |= {name: value.copy() for name, value in z.items()}
        try:
            value = self._function(*(state[key] for key in self._first), **{key: named[key] for key in self._wanted})
        except Exception as error:
            raise ModelError(f"At t = {t:g}, {self._label} raised {type(error).__name__}: {error}") from error
        return _checks.array(f"The value of {self._label}", value, finite=False)
