"""The warnings that a run's saved rows call for, and among them those of energy that was lost or gained."""

from __future__ import annotations

from collections.abc import Iterator

import casadi as ca
import numpy as np

from .._checks import EPSILON, Array
from .._compile.tracing.symbol import SX
from .._dynamics.bound_model import BoundModel
from .._dynamics.equations import dynamics_of
from .._methods.method import Method
from .._model.jumps import has_switches, may_jump
from .._model.model import mass_matrix
from .._multibody.contact.compliant.contacts import HertzContact
from .._multibody.parts import parts_of
from .._multibody.stops import JointLimit
from .._multibody.wrapping import lost_turns
from .._problem.problem import Problem, model_of
from .._problem.system import bound
from .._warnings import listed
from .chatter import chatter
from .outputs import POTENTIAL
from .store import Point, Store
from .symmetries import SCALES, always_symmetric, false_symmetries

#: Fewer rows than these may all be near rest, and so hide how much energy the motion has.
_ROWS = 8


def diagnosis(problem: Problem, method: Method, h: float, store: Store, monitored: list[str]) -> list[str]:
    """The warnings of a run's monitors, and then those that its rows call for."""
    model, found = model_of(problem), list(monitored)
    struck = model.rigid or any(event.handler for event in problem.events)
    acted_on = struck or problem.controller or model.forces
    explained = monitored and any(map(may_jump, model.lagrangian))
    # Under velocity constraints the energy may drift, and its loss is worth a warning all the more.
    promised = method.preserves if model.velocity_constraints else method._preserved(model)
    if model.mechanism and model.mechanism.contacts and not struck:
        found += _gain_in_contact(problem, h, store)
    elif "energy_bounded" in promised and not (struck or problem.controller or explained):
        found += _lost_energy(problem, method, h, store)
    if model.mechanism and not struck and len(found) == len(monitored) and "chatter" not in method._exempt:
        found += _gain_at_stops(problem, h, store)
    if model.mechanism and store.states and "turns" not in method._exempt:
        found += lost_turns(parts_of(model), store["joints", "velocity"], h)
    if model.mechanism and store.states and "chatter" not in method._exempt:
        found += chatter(bound(problem.system), store, h)
    # A mechanism reports its momenta and declares nothing. Where momenta drift anyway, one test serves all runs.
    drifting = acted_on or "momentum" not in method._preserved(model)
    if not model.mechanism and not (drifting and model.memo(always_symmetric, lambda: always_symmetric(problem))):
        found += false_symmetries(problem, store)
    return found


def _lost_energy(problem: Problem, method: Method, h: float, store: Store) -> Iterator[str]:
    """Plainly lost means by more than the motion has as kinetic energy, and than a step's forces could explain."""
    model, energy = model_of(problem), store["", "energy"]
    error, kinetic = np.abs(energy - energy[0]), energy[0] - store[POTENTIAL]
    if not np.count_nonzero(error > kinetic):
        return
    kinetic = np.maximum(kinetic, 0)
    least = kinetic.sum() / len(kinetic) + 1e-10 * abs(energy[0])
    if not error.max() > least or model.reads_time:
        return
    if not _unforced(bound(problem.system), store):
        return
    # The saved rows may all be near rest, and a kinetic energy may have terms of both signs.
    usual = exchanged_energy(bound(problem.system), *store.ends(model.blocks)[0], h)
    if (lost := error > np.maximum(kinetic, max(least, usual))).any():
        expected = "should keep its error bounded. But it"
        if "energy_bounded" not in method._preserved(model):
            expected = "lets it drift under velocity constraints, which 'energy-momentum' does not. It"
        yield (
            f"The model conserves energy, and {method.name!r} {expected} went from "
            f"{energy[0]:.4g} to {energy[np.where(lost, error, 0).argmax()]:.4g}, and was lost by t = "
            f"{store['', 't'][lost.argmax()]:.6g}. Reduce h, and look there for a close approach, a stiff wall or "
            "coordinates that are singular."
        )


def _gain_in_contact(problem: Problem, h: float, store: Store) -> Iterator[str]:
    """Hertz's spheres can only take energy, so it must stay below what the start and the other forces gave."""
    parts = parts_of(model_of(problem))
    spheres = list(parts.elements_of(HertzContact))
    if not spheres:
        return
    energy, others = store["", "energy"], [name not in spheres for name in store.work]
    given = energy[0] + (store["forces", "work"][:, others].sum(axis=1) if any(others) else 0)
    gain, kinetic = energy - given, np.maximum(given - store[POTENTIAL], 0)
    least = max(kinetic.mean(), exchanged_energy(bound(problem.system), *store.ends(len(parts.bodies))[0], h))
    if (gained := gain > np.maximum(kinetic, least + 1e-10 * abs(energy[0]))).any():
        yield (
            f"By t = {store['', 't'][gained.argmax()]:.6g} the energy had risen by {gain[gained][0]:.3g}, which "
            f"nothing gave. The step is too long for a touch of {listed([repr(name) for name in spheres])}. "
            "Reduce h, or use solid shapes."
        )


def _gain_at_stops(problem: Problem, h: float, store: Store) -> Iterator[str]:
    """A stop that the step does not resolve throws its joint out with more energy than the whole motion had."""
    parts, energy = parts_of(model_of(problem)), store["", "energy"]
    stops = list(parts.elements_of(JointLimit))
    if not stops or len(energy) < _ROWS:
        return
    work = store["forces", "work"] if store.work else np.zeros((len(energy), 0))
    # What a stop's damper takes is not resolved either, so only what a moving stop gives counts.
    given = energy[0] + np.where(np.isin(list(store.work), stops), np.maximum(work, 0), work).sum(axis=1)
    gain, kinetic = energy - given, np.maximum.accumulate(given - store[POTENTIAL])
    least = max(kinetic.mean(), 0.1 * np.abs(work).max(initial=0), 1e-10 * abs(energy[0]))
    if not (gained := gain > np.maximum(kinetic, least)).any():
        return
    usual = exchanged_energy(bound(problem.system), *store.ends(len(parts.bodies))[0], h)
    if (gained := gained & (gain > usual)).any():
        yield (
            f"By t = {store['', 't'][gained.argmax()]:.6g} the energy had risen by {gain[gained][0]:.3g}, which "
            f"nothing gave. The step may be too long for a stop: {listed(list(map(repr, stops)))}. Reduce h or their "
            "stiffness, or use the joints' own limits under 'sequential-impulse'."
        )


def _unforced(system: BoundModel, store: Store) -> bool:
    """Whether the forces vanish, as they do with a coefficient of zero: at the run's ends, and at random states.

    So must the b of each velocity constraint A v + b = 0, or its reaction does work.
    """
    model = system.model
    if model.forces_read_auxiliary:
        return False

    def states() -> Iterator[Point]:
        yield from store.ends(model.blocks)[::-1]
        random = np.random.default_rng(0)
        for scale in SCALES:
            q, v = scale * random.normal(size=(2, model.blocks, model.size))
            yield q, v, 0.0

    for q, v, t in states() if model.velocity_constraints else ():
        if any(np.nan_to_num(term.evaluate(q, 0 * v, t, system.shared)).any() for term in model.velocity_constraints):
            return False
    acts = (term.evaluate(*state, system.shared).any() for state in states() for term in model.forces)
    return not model.forces or not (any(acts) or any(map(has_switches, model.forces)))


def _diagonal(L: SX, q: SX, v: SX, t: SX) -> SX:
    return ca.fabs(ca.diag(mass_matrix(L, q, v, t)))


def exchanged_energy(system: BoundModel, q: Array, v: Array, t: float, h: float) -> float:
    """The kinetic energy at a state, about what its forces would add in a step from rest, and its energy's noise."""
    state, model = system.at(q.ravel(), v.ravel(), t), system.model
    if model.hamiltonian:
        masses = dynamics_of(model).weights(system.shared, q, v, t).ravel()
    else:
        masses = (model.weights[0] if model.weights else state._vector(model.lagrangian, _diagonal)).ravel()
    pushes = np.divide((h * state.dL_dq.ravel()) ** 2, masses, out=np.zeros(q.size), where=masses > 0)
    noise = 100 * EPSILON * np.abs(q.ravel() * state.dL_dq.ravel()).sum()
    noise += masses.sum() * (100 * EPSILON * np.abs(q).max() / h) ** 2
    return float(np.abs(state.v * state.p).sum() / 2 + pushes.sum() + noise)
