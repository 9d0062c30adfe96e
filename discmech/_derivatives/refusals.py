"""What a flow cannot differentiate, each by its name."""

from __future__ import annotations

import numpy as np

from .._compile.lock import compiling
from .._dynamics.bound_model import BoundModel
from .._errors import ModelError
from .._methods.method import Method
from .._problem.problem import Problem, initial_state, model_of
from .._run.motion import Motion
from .coordinates import particles

USE = "Use 'del', 'rattle' or a Galerkin method."


def refuse_beforehand(problem: Problem, method: Method, *, held: bool) -> None:
    """What can be told before anything compiles."""
    model, controller = model_of(problem), problem.controller
    if model.rigid:
        raise ModelError(
            "A flow cannot differentiate rigid contact or motors. For contact, use dm.forces.PointContact or "
            "HertzContact, and give the shapes no friction or restitution."
        )
    if method._adaptive or method._error_controlled:
        raise ModelError(f"A flow cannot differentiate {method.name!r}, because it chooses its own steps. {USE}")
    if controller and not controller.traced:
        raise ModelError(
            "A flow cannot differentiate a controller whose law is plain Python. Give it traced=True, or leave it "
            "out and give the flow a period and efforts."
        )
    if controller and held:
        raise ModelError(
            "A flow's efforts take the place of a controller, so `period` cannot go with one. To differentiate by "
            "what a law adds, let the law read it from the parameters."
        )
    if held and model.mechanism and not any(model.mechanism.joints.values()):
        raise ModelError("Efforts act in a mechanism's joints, and this one has no joint with a coordinate.")


def refuse_scheme(problem: Problem, method: Method, motion: Motion) -> None:
    """What can be told once a run has started."""
    scheme, system = motion.scheme, motion.system
    if not motion.compiled:
        raise ModelError(
            f"A flow cannot differentiate {method.name!r}, whose step is plain Python. Give it traced=True."
        )
    if not scheme.differentiable or not scheme.initialise:
        raise ModelError(f"A flow cannot differentiate {method.name!r} on this model. {USE}")
    in_directors = scheme.native.layout.model.size != system.model.size
    if in_directors and (method._flips_velocity or not method._composable) and any(x.handler for x in problem.events):
        raise ModelError(f"On a mechanism, a flow cannot differentiate {method.name!r} through a handler. {USE}")
    _require_inertia(problem, system, motion)


def _require_inertia(problem: Problem, system: BoundModel, motion: Motion) -> None:
    dynamics, (q, v), t = motion.scheme.dynamics, initial_state(problem), problem.t0
    if system.model.hamiltonian or not dynamics.is_singular(system.shared, q, v, t, constraints=False):
        return
    push, none = np.random.default_rng(0).normal(size=q.shape), np.zeros(sum(c.size for c in dynamics.c))
    if system.model.mechanism:
        with compiling():
            push[particles(system.model), 3:] = 0
    response, resisted = dynamics.solve_saddle(system.shared, q, v, t, push, none)
    if resisted:
        return
    name = system.model.coordinate(*divmod(int(np.nan_to_num(np.abs(response), nan=np.inf).argmax()), q.shape[1]))
    remedy = "Give the body some inertia about every axis, or a joint that holds its spin."
    raise ModelError(
        f"No inertia resists a motion of {name}, so the equations leave it open and it has no derivative. "
        + (remedy if system.model.mechanism else "Give it a mass, or a constraint.")
    )
