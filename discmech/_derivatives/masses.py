"""Masses and inertias that are functions of parameters, as numbers that a program computes.

A model holds them as constants, and other values give another model. A flow must change them without compiling
again, and differentiate by them. So it has a copy of the model, whose constants a program overwrites.
"""

from __future__ import annotations

from dataclasses import replace

import casadi as ca
import numpy as np

from .._checks import Array
from .._compile.ir.memory import Memory, View
from .._compile.ir.program import Copy, Program
from .._compile.tracing.symbol import SX
from .._methods.scheme import Scheme
from .._model.model import DirectorModel, Model
from .._multibody.jointspace import spatial
from .._multibody.jointspace.tree import tree_of
from .._multibody.parts import parts_of, record_of

#: A model's weights serve for masses that are within this factor of them.
_SPREAD = 1e3


def own_copy(model: Model) -> Model:
    """The same model with schemes of its own, to which a flow may add fields. No mass in it is a structural zero."""

    def build() -> Model:
        if not model.dependence:
            return replace(model)
        record = record_of(model)

        def directors() -> DirectorModel:
            assert record.directors
            given = record.directors()
            return replace(given, model=_unpruned(given.model))

        return replace(_unpruned(model), mechanism=replace(record, directors=directors))

    return model.memo(own_copy, build)


def _unpruned(model: Model) -> Model:
    bodies, *others = model.lagrangian
    incidental = np.zeros(bodies.own.shape, dtype=bool)
    incidental[:, :10] = True
    return replace(model, lagrangian=[replace(bodies, incidental=incidental), *others])


def serves(model: Model, other: Model) -> bool:
    """Whether a scheme of the model can solve its steps with the other's masses."""
    if model is other or not (model.weights and other.weights):
        return True
    ratios, lacking = other.weights[0] / model.weights[0], [x.weights[1] > 0 for x in (model, other) if x.weights]
    return bool(np.abs(np.log(ratios)).max() < np.log(_SPREAD) and not (lacking[1] & ~lacking[0]).any())


def weighing(model: Model, scheme: Scheme) -> Program:
    """Brings what the scheme holds of the masses up to the parameters in its workspace. The model is an `own_copy`."""
    if not model.dependence:
        return []
    memory, parts, native = scheme.memory, parts_of(model), scheme.native.layout.model
    # For each body that has a function: its mass, and its inertia by rows.
    formulas = model.dependence.formulas(scheme.layout.shared.x)
    bodies = np.array(list(formulas))
    first = np.column_stack([parts.masses, parts.inertias.reshape(-1, 9)])[bodies]
    numbers, nominal = memory.constant(first), memory.constant(first)
    program: list[Program] = []
    for row, (mass, inertia) in enumerate(formulas.values()):
        values = {(0, 1): mass, (1, 9): None if inertia is None else ca.vec(inertia)}
        program += memory.assign({numbers.columns(*place)[[row]]: x for place, x in values.items() if x is not None})

    for own in {id(x.lagrangian[0].own): x.lagrangian[0].own for x in (model, native)}.values():
        program += [memory.assign({field.columns(0, 10)[bodies]: numbers.x}) for field in memory.holding(own)]
    if native.size != model.size:
        directors = scheme.layout.model.memo(DirectorModel, record_of(scheme.layout.model).directors)  # type: ignore[arg-type]
        program += [_back(memory, field[bodies], numbers, first) for field in memory.holding(directors.back.own)]
    tree = tree_of(scheme.layout.model)
    change = _about_link(numbers.x - nominal.x, memory.constant(tree.seats[bodies]).x)
    for field in memory.holding(tree.inertias):
        program += [
            Copy(field, memory.constant(tree.inertias.copy())),
            memory.assign(add={field[tree.link[bodies]]: change}),
        ]
    return program


def _back(memory: Memory, target: View, numbers: View, first: Array) -> Program:
    """Sets the inertia and its pseudoinverse, with which directors give an angular velocity."""
    inertias = first[:, 1:].reshape(-1, 3, 3)
    null = np.eye(3) - inertias @ np.linalg.pinv(inertias, 1e-6, hermitian=True)
    inertia, projector = numbers.x[1:].reshape((3, 3)), memory.constant(null.reshape(-1, 9)).x.reshape((3, 3))
    size = ca.if_else(ca.trace(inertia) > 0, ca.trace(inertia), 1)
    mobility = ca.inv_minor(inertia + size * projector) - projector / size
    return memory.assign({target: ca.vertcat(ca.vec(inertia), ca.vec(mobility))})


def _about_link(numbers: SX, seat: SX) -> SX:
    """A body's share in its link's inertia."""
    R, shift = spatial.matrix(seat[3:]), spatial.shift(seat[:3])
    central = ca.diagcat(numbers[0] * ca.SX.eye(3), R @ numbers[1:].reshape((3, 3)) @ R.T)
    return spatial.from_rigid(shift.T @ central @ shift)
