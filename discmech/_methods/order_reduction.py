"""Tell when a stiff auxiliary state, and not the method's order, sets the accuracy of a run.

Let a state with the decay rate λ follow a slow value that varies at the frequency ω. Relative to its amplitude, Gauss's
method with s stages errs by s!²/(2s)!(2s + 1)! (ωh)^(2s+1) in each step, and these errors add up. The stiffness adds
α s!/(2s)! (ωh)^(s+1)/hλ once, where α is the share of damping in the tableau. Differences of the steps give ωh.
"""

from __future__ import annotations

from math import factorial

import casadi as ca
import numpy as np

from .._checks import Array
from .._compile.ir.program import Program
from .._compile.tracing.symbol import SX
from .._compile.tracing.trace import capital
from .scheme import Scheme

#: A run warns if the stiffness multiplies a state's error by this.
_DOMINANT = 10
#: A step is not judged if the stiffness adds less than this share of the state's size.
_NEGLIGIBLE = 1e-11
#: Fewer judged steps than these may be a transient.
_FEWEST = 16


def watch_order(scheme: Scheme, s: int, increment: SX, stiffness: SX, damping: SX, size: SX) -> Program:
    """To execute after each step of s stages, which gave z that `increment`. `stiffness` is hλ, and `damping` is α."""
    layout, memory, h = scheme.layout, scheme.memory, scheme.h.x
    past, count, logarithms = memory.field(len(layout.z), s), memory.like(layout.z), memory.field(len(layout.z), 4)
    slopes = ca.vertcat(increment / h, past.x)
    # About h^(s+1) times that derivative of z.
    difference = ca.fabs(h * ca.dot(ca.DM(np.diff(np.eye(s + 1), s).ravel()), slopes))
    added = factorial(s) / factorial(2 * s) * damping * difference / stiffness
    judged = (damping > 0) * (increment != 0) * (slopes[s] != 0) * (added > _NEGLIGIBLE * size)
    measures = ca.log(ca.if_else(judged, ca.vertcat(added, difference, ca.fabs(increment), stiffness), 1))
    states, constant = layout.model.auxiliary, factorial(s) ** 2 / factorial(2 * s) / factorial(2 * s + 1)

    def describe(w: Array) -> str | None:
        steps = count.of(w)
        # Geometric means, which a transient or a kink hardly moves. That of a sine wave is half its amplitude.
        means = np.exp(logarithms.of(w).reshape(-1, 4).T / np.maximum(steps, 1))
        error, difference, increment, stiffness = means
        own = constant * steps * difference**2 / increment
        if not (found := (steps >= _FEWEST) & (error > _DOMINANT * own)).any():
            return None
        k = int(found.argmax())
        return (
            f"{capital(states.name(k))} is stiff, with h times its rate of decay about {stiffness[k]:.3g}, so its "
            f"order falls from {2 * s} towards {s}. That leaves an error of roughly {2 * error[k]:.0e} in it. If that "
            f"matters, try 'radau5', or an h that brings the product below {s * (s + 1)}."
        )

    layout.monitors["stiff auxiliary states"] = describe
    layout.monitored += [past, count, logarithms]
    return memory.assign({past: slopes[:s]}, add={count: judged, logarithms: measures})
