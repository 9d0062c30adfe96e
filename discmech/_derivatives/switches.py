"""Tell when a force jumps, since a derivative leaves out that the jump moves.

A derivative is that of the runs that switch at the same steps. Where the force is continuous across the switch, that
tends to the derivative of the motion as h falls. Where it jumps, the two differ by an amount that no h reduces.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import casadi as ca
import numpy as np

from .._checks import Array
from .._compile.tracing.graph import read_by
from .._compile.tracing.trace import capital
from .._model.jumps import has_switches, shown_to_jump
from .._model.model import Model, TracedTerm
from .._multibody.parts import parts_of


def _own_terms(terms: list[TracedTerm]) -> Iterator[TracedTerm]:
    """Those with a switch that a user wrote."""
    return (term for term in terms if not term.continuous and has_switches(term))


def jumping_forces(model: Model, parameters: Array) -> list[str]:
    """A warning for each force or rate that jumps as the state changes, at those parameters."""
    return [
        f"{capital(term.name(0))} jumps at some states. Where the run crosses one, its derivatives leave out that the "
        "jump comes sooner or later, and may be far off at any h. Smooth it, as with np.tanh, or let a dm.Event switch "
        "an auxiliary state that it reads."
        for term in _own_terms([*model.forces, *model.rates.values()])
        if shown_to_jump(_of_whole_state(model, term, parameters))
    ]


def _of_whole_state(model: Model, term: TracedTerm, parameters: Array) -> TracedTerm:
    """A random sum of the term's results. Its q stands for the term's q, v and auxiliary states together."""
    q, v, t, shared, own = term.function.sx_in()
    states = 0 if term.auxiliary is None else term.auxiliary.shape[1]
    z = ca.SX.sym("z", states)
    position = q
    if model.mechanism:
        # Angles and rotation vectors wrap at half a turn, so the bodies keep near their attitudes as assembled.
        near = ca.DM(np.pad(parts_of(model).quaternions[term.on[0]], ((0, 0), (3, 0))).ravel()) + 0.2 * ca.tanh(q)
        position = ca.vertcat(*(q[k] if k % model.size < 3 else near[k] for k in range(q.numel())))
    values = term.function(position, v, t, ca.DM(parameters), ca.vertcat(own[: own.numel() - states, :], z))
    total = ca.dot(ca.DM(np.random.default_rng(0).uniform(1, 2, values.numel())), ca.vec(values))
    return replace(term, function=ca.Function("term", [ca.vertcat(q, v, z), t, shared, ca.SX(0, 1), own], [total]))


def thresholds(model: Model) -> dict[str, str]:
    """By name, a warning for each parameter that some term reads only to compare or to round."""
    names = [name for name, shape in model.parameters.items() for _ in range(np.prod(shape, dtype=int))]
    found = {}
    for term in filter(has_switches, model.equations) if names else ():
        if model.mechanism and term.owners is not None and term.owners[0] in model.mechanism.contacts:
            continue
        value, (*_, shared, _) = term.expression()
        for k in read_by(value, shared):
            if ca.jacobian(value, shared[k]).is_zero():
                found[names[k]] = (
                    f"{capital(term.name(0))} reads the parameter {names[k]!r} only to switch, so it adds nothing to "
                    f"the derivative by {names[k]!r}. Smooth the switch, as with np.tanh, or let a dm.Event switch an "
                    "auxiliary state. If that derivative is not wanted, choose the others with wrt."
                )
    return found
