"""What is said of a run that stopped early: where, why, and what to do."""

from __future__ import annotations

import numpy as np

from .._checks import Array
from .._compile.ir.failures import Failure, NotConverged, NotFinite
from .._compile.tracing.trace import capital
from .._methods.method import Method
from .._multibody.flat_wheels import flat_wheel_advice
from .._problem.events import named
from .._problem.problem import Problem, initial_state, model_of
from .events.event_step import Chatter

#: A motion has blown up once its state is larger than this, and than this many times its start.
_HUGE = 1e12


def stopped_at_once(problem: Problem, name: str | None, steps: float) -> list[str]:
    """The warning, if the event of that name stopped the run after so few `steps` that it must have begun on zero."""
    crossings = [label for label, event in named(problem.events) if event.function]
    if name not in crossings or abs(steps) > 1e-5:
        return []
    return [
        f"The event {name!r} stopped the run at its start, where its function is zero and moves in its direction. "
        "To reach the next crossing, as for a return map, resume this run, or start a little past zero."
    ]


def complaint(problem: Problem, method: Method, h: float, t: float, state: Array, failure: Failure) -> str:
    """`state` holds the last position and velocity that the run reached, or one zero if they are not known."""
    model, numerical = model_of(problem), isinstance(failure, NotFinite | NotConverged)
    remedies, cause = [] if method._interpolates else ["reduce h"], str(failure)
    size = np.abs(state).max()
    if numerical and size > _HUGE * max(1, np.abs(initial_state(problem)).max()):
        cause = f"the motion has blown up, to numbers as large as {size:.0e}"
        cause += f", and {failure}" * isinstance(failure, NotFinite)
        remedies.append("check that the model is stable")
        if model.rates:
            remedies.append("if an auxiliary state is stiff, use 'del', a Galerkin method or 'radau5'")
    elif isinstance(failure, NotFinite):
        remedies.append("check that the model is defined where the motion goes")
    elif model.all_constraints:
        remedies.append("check that the constraints can be met there")

    advice = failure.advice or (model.mechanism.advice if numerical and model.mechanism else None)
    if not advice and numerical and model.mechanism and model.velocity_constraints and state.ndim > 1 and size < _HUGE:
        advice = flat_wheel_advice(model, state[0], state[1], h)
    if not advice and remedies and not failure.__cause__ and not isinstance(failure, Chatter):
        advice = f"{capital(', or '.join(remedies))}."
    return f"{method.name!r} with h = {h:g} could not go on from t = {t:.9g}: {cause}. {advice or ''}".rstrip()
