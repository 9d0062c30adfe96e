"""The Lagrangian of a Hamiltonian that is quadratic in p, in closed form.

With W = ∂²H/∂p² and b = ∂H/∂p at p = 0, it is L = ½ (v - b)ᵀW⁻¹(v - b) - H(q, 0).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import casadi as ca
import numpy as np

from .._compile.tracing.linear import solve
from .._compile.tracing.symbol import SX
from .._model.model import Model, TracedTerm, mass_matrix, velocity
from .legendre import is_quadratic

#: The most coordinates that W may couple, since it is inverted symbolically.
_INVERSE_LIMIT = 24


class NoLagrangian(Exception):
    """The message says why there is none, as a clause."""


def lagrangian_model(model: Model) -> Model:
    """The same mechanics, given by their Lagrangian."""
    return model.memo(lagrangian_model, lambda: _transformed(model)) if model.hamiltonian else model


def _transformed(model: Model) -> Model:
    if not is_quadratic(model):
        raise NoLagrangian("H is not quadratic in p")
    for force in model.forces:
        if force.of_momentum and force.reads_velocity:
            raise NoLagrangian(f"{force.name(0)} takes p, not v")
    kinetic = [term for term in model.lagrangian if term.reads_velocity]
    potentials = [term for term in model.lagrangian if term not in kinetic]
    sums = _disjoint_sums(model, kinetic)
    if sum(term.on.size for term in sums) < model.blocks:
        raise NoLagrangian("∂²H/∂p² is singular")
    transforms = [term.derive(_transform) for term in sums]
    return replace(
        model,
        lagrangian=[replace(term, of_momentum=False) for term in (*transforms, *potentials)],
        forces=[replace(term, of_momentum=False) if term.of_momentum else term for term in model.forces],
        hamiltonian=False,
    )


def _transform(minus_H: SX, q: SX, p: SX, t: SX) -> SX:
    """The symbol p of the argument is the v of the result."""
    W = -mass_matrix(minus_H, q, p, t)
    if ca.sprank(W) < p.numel():
        raise NoLagrangian("∂²H/∂p² is singular")
    if np.diff(W.sparsity().scc()[2]).max() > _INVERSE_LIMIT:
        raise NoLagrangian(f"∂²H/∂p² couples more than {_INVERSE_LIMIT} coordinates")
    b, at_zero = ca.substitute([velocity(minus_H, q, p, t), minus_H], [p], [ca.SX.zeros(p.shape)])
    return ca.dot(p - b, solve(W, p - b)) / 2 + at_zero


def _disjoint_sums(model: Model, terms: Sequence[TracedTerm]) -> list[TracedTerm]:
    """The same sum, in terms whose instances share no block. Only the transforms of such terms add up."""
    groups: dict[tuple[tuple[int, ...], bytes], list[TracedTerm]] = {}
    for term in terms:
        groups.setdefault((term.on.shape, term.on.tobytes()), []).append(term)
    blocks = np.concatenate([np.zeros(0), *(group[0].on.ravel() for group in groups.values())])
    if np.unique(blocks).size == blocks.size:
        return [
            _sum(model, group, group[0].on, [np.arange(group[0].on.shape[1])] * len(group)) for group in groups.values()
        ]
    if model.blocks * model.size > _INVERSE_LIMIT:
        raise NoLagrangian(f"the terms that read p share blocks, among more than {_INVERSE_LIMIT} coordinates")
    each = [term.select(np.array([k])) for term in terms for k in range(len(term.on))]
    return [_sum(model, each, np.arange(model.blocks)[None], [term.on[0] for term in each])]


def _sum(model: Model, terms: Sequence[TracedTerm], on: np.ndarray, places: Sequence[np.ndarray]) -> TracedTerm:
    """One term on the blocks `on`, of which each of the terms takes those in its place. It has the first's name."""
    own = np.hstack([term.own for term in terms])
    sizes = on.shape[1] * model.size, on.shape[1] * model.size, 1, model.shared, own.shape[1]
    q, p, t, shared, values = arguments = [ca.SX.sym("x", n) for n in sizes]
    total = ca.SX(0)
    for term, place, end in zip(terms, places, accumulate(term.own.shape[1] for term in terms), strict=True):
        index = (place[:, None] * model.size + np.arange(model.size)).ravel().tolist()
        total += term.function(q[index], p[index], t, shared, values[end - term.own.shape[1] : end, :])
    return TracedTerm(ca.Function("term", arguments, [total]), on, own, terms[0].name, part=terms[0].part)
