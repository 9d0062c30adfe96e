"""Tell from a run's saved rows that a declared symmetry is false."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import casadi as ca
import numpy as np

from .._checks import Array
from .._compile.tracing.graph import round_off
from .._compile.tracing.symbol import SX
from .._dynamics.bound_model import BoundModel
from .._dynamics.formulation import formulation_of
from .._errors import ModelError
from .._model.jumps import has_switches
from .._model.model import Derivation, TracedTerm
from .._problem import initial
from .._problem.problem import Problem, model_of
from .._problem.system import bound
from .store import Store

#: A symmetry is looked into once its momentum has changed by this share, and is false if its terms miss by this one.
_CHANGED, _BROKEN = 1e-7, 1e-8
#: The sizes of the random states at which a model is tried.
SCALES = (0.01, 0.3, 3, 100)


def always_symmetric(problem: Problem) -> bool:
    """Whether every symmetry holds at random states and parameter values, and no switch can hide a term there."""
    model, random = model_of(problem), np.random.default_rng(0)
    if not model.symmetries:
        return True
    if any(map(has_switches, (*model.lagrangian, *model.constraints))):
        return False
    values = {name: random.uniform(0.5, 1.5, value.shape) for name, value in problem.system.parameters.items()}
    system = BoundModel(model, values, bound(problem.system).discrete_states)
    states = (scale * random.normal(size=(2, model.blocks, model.size)) for scale in SCALES)
    return not any(_breaker(system, name, q, v, 0.37) for q, v in states for name in model.symmetries)


def _largest(x: Array) -> float:
    """The largest magnitude. On the few rows of a short run, `max` takes several times as long as `argmax`."""
    sizes = np.abs(x)
    return float(sizes.item(sizes.argmax()))


def false_symmetries(problem: Problem, store: Store) -> Iterator[str]:
    system = bound(problem.system)
    for name in system.model.symmetries:
        J = store["momentum", name]
        if not (change := _largest(J - J[0])) > _CHANGED * _largest(J):
            continue
        points = store.ends(system.model.blocks)
        if store.states:
            row, shape = np.abs(np.diff(J, axis=0)).argmax() // J[0].size, points[0][0].shape
            q, v, t = (store["", key][row : row + 2] for key in ("qpt" if system.model.hamiltonian else "qvt"))
            points += zip(q.reshape(2, *shape), v.reshape(2, *shape), t.tolist(), strict=True)
        for point in points:
            if _breaker(system, name, *point) and (culprit := _breaker_on_constraints(system, name, *point)):
                yield (
                    f"The declared symmetry {name!r} is false: at t = {point[2]:.6g} its generator changes {culprit}. "
                    f"So its momentum is not conserved, and changed by {change:.3g}. Correct the generator, or record "
                    "that quantity with observe=."
                )
                break


def _breaker_on_constraints(system: BoundModel, name: str, q: Array, v: Array, t: float) -> str | None:
    """A symmetry need hold only on the constraints, from which a method may have drifted."""
    with suppress(ModelError):
        if system.model.all_constraints:
            q = initial.project_position(system, q, t)
            v = initial.project_momentum(system, q, v, t, system.at(q.ravel(), v.ravel(), t).p, exact=False)
        return _breaker(system, name, q, v, t)
    return None


def _slopes(f: SX, q: SX, v: SX, t: SX) -> SX:
    """The gradient by q and by v, and the sizes of the terms that cancel in each."""
    gradient = ca.jacobian(f, ca.vertcat(q, v))
    return ca.horzcat(gradient, round_off(gradient).reshape(gradient.shape))


@np.errstate(all="ignore")
def _breaker(system: BoundModel, name: str, q: Array, v: Array, t: float) -> str | None:
    """What the symmetry's flow changes at this state, if anything."""
    model = system.model

    def values(term: TracedTerm, derivation: Derivation | None) -> Array:
        return term.evaluate(q, v, t, system.shared, derivation)

    # The flow of q, and that of the fibre.
    flow = np.zeros((2, q.size, model.generators(name)))
    for term in model.symmetries[name]:
        for part, derivation in zip(flow, (None, formulation_of(model).lift_of), strict=True):
            generators = values(term, derivation).reshape(len(term.on), flow.shape[2], -1)
            np.add.at(part, term.coordinates(model.size), generators.swapaxes(1, 2))

    def changes(term: TracedTerm) -> Array:
        """For each row and generator: the rate of change, and the size of the terms in it."""
        local = np.hstack(list(flow[:, term.coordinates(model.size)]))
        slopes, sizes = np.split(values(term, _slopes).reshape(len(term.on), term.width, -1), 2, axis=2)
        return np.stack([slopes @ local, sizes @ np.abs(local)]).reshape(2, -1, flow.shape[2])

    change, size = sum(changes(term).sum(axis=1) for term in model.lagrangian)  # type: ignore[misc]
    if (np.abs(change) > _BROKEN * size).any():
        return "the Hamiltonian" if model.hamiltonian else "the Lagrangian"
    for term in model.constraints:
        change, size = changes(term)
        if (broken := (np.abs(change) > _BROKEN * size).any(axis=1)).any():
            return term.name(*divmod(int(broken.argmax()), term.width))
    return None
