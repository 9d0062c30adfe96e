"""An event's handler, traced, as a program that changes the state in a scheme's `dynamics`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import casadi as ca
import numpy as np

from .._compile.ir.memory import View
from .._compile.ir.program import Program
from .._compile.tracing.symbol import SX, symbols
from .._compile.tracing.trace import capital, named_arguments, trace
from .._errors import ModelError, unknown
from .._methods.scheme import Scheme
from .._model.terms import named_symbols, state_arguments
from .._problem.events import Event


def handling(event: Event, name: str, scheme: Scheme, z: View) -> Program:
    """To execute once the state has been observed. The auxiliary states to go on from are left in the field z."""
    assert event.handler
    handler, label = event.handler, f"the handler of the event {name!r}"
    layout, dynamics, model = scheme.layout, scheme.dynamics, scheme.layout.model
    arguments = state_arguments(handler, label) if model.hamiltonian else ("q", "v")
    if model.hamiltonian and "p" not in arguments:
        raise ModelError(f"To be differentiated on a Hamiltonian system, {label} must take (q, p), not (q, v).")
    q, fibre, states = map(View.whole, (dynamics.q, dynamics.fibre, layout.z))
    named = {"t": symbols(scheme.t.x, ())} | named_symbols(layout.shared.x, model.parameters)
    places = model.auxiliary.places
    named |= {key: symbols(states.x[k.ravel().tolist(), :], k.shape) for key, k in places.items()}
    wanted = named_arguments(handler, label, arguments, named)

    def flattened(q: Any, fibre: Any, **named: Any) -> list[Any]:
        result = handler(q, fibre, **{key: named[key] for key in wanted})
        changes = result[2] if places and isinstance(result, tuple | list) and len(result) == 3 else None
        if not isinstance(result, tuple | list) or len(result) != 2 + isinstance(changes, Mapping):
            raise ModelError(f"{capital(label)} must return ({', '.join(arguments)}), not {result!r:.60}.")
        for key in (changes or {}).keys() - places.keys():
            raise unknown("auxiliary state", key, places)
        return [*result[:2], *((changes or {}).get(key, named[key]) + np.zeros(k.shape) for key, k in places.items())]

    try:
        result: SX = trace(flattened, label, *(symbols(x.x, model.shape) for x in (q, fibre)), **named)[0]
    except ModelError as error:
        raise ModelError(f"A flow compiles its events' handlers, to differentiate them. {error}") from error.__cause__
    if result.numel() != 2 * q.size + states.size:
        raise ModelError(f"{capital(label)} must return two arrays with the shape of q, {model.shape}.")
    values = ca.vertsplit(result, [0, q.size, 2 * q.size, result.numel()])
    return scheme.memory.assign({view: x for view, x in zip((q, fibre, z.whole()), values, strict=True) if view.size})
