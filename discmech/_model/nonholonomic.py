"""Velocity constraints A(q, t) v + b(q, t) = 0: the check of their form, and the refusal of what cannot keep them."""

from __future__ import annotations

from dataclasses import replace

import casadi as ca

from .._compile.tracing.graph import STEPS, Graph, free_symbols
from .._compile.tracing.symbol import SX
from .._compile.tracing.trace import capital
from .._errors import ModelError
from .model import Model, TracedTerm


def as_velocity_constraint(term: TracedTerm) -> TracedTerm:
    """The term, marked as one of a model's `velocity_constraints`. Each of its rows must be affine in v."""
    value, (q, v, t, *_) = term.expression()
    for row, f in enumerate(ca.vertsplit(value)):
        A = ca.jacobian(f, v)
        if ca.depends_on(A, v) or _steps_with(f, v):
            raise ModelError(
                f"{capital(term.name(0, row))} is not affine in the velocity. It must have the form "
                "A(q, t) v + b(q, t), since d'Alembert's principle gives the reaction of no other."
            )
        if not A.nnz() and ca.depends_on(f, ca.vertcat(q, t)):
            raise ModelError(
                f"{capital(term.name(0, row))} does not depend on the velocity. Give it as a constraint on positions."
            )
    return replace(term, nonholonomic=True)


def _steps_with(f: SX, v: SX) -> bool:
    """Whether v reaches a comparison, a sign or a rounding, which no derivative shows."""
    inputs = free_symbols(f)
    graph = Graph(inputs, f)
    nodes = zip(graph.nodes, graph.values(inputs), strict=True)
    return any(node.op in STEPS and ca.depends_on(value.sx, v) for node, value in nodes)


def refuse_velocity_constraints(model: Model, what: str, instead: str = "") -> None:
    """Raise if the model has any. `what` names the method or function that cannot take them."""
    if model.velocity_constraints:
        first = model.velocity_constraints[0].name(0)
        raise ModelError(f"{capital(what)} cannot take velocity constraints, such as {first}. {instead}".rstrip())
