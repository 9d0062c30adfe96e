"""Checks on what a composition assumes: of its weights, of its base, and of the damping in its backward steps."""

from __future__ import annotations

import math
from collections.abc import Sequence

import casadi as ca
import numpy as np

from .._checks import EPSILON, Array
from .._compile.backend.executable import Executable
from .._compile.ir.failures import Failure
from .._compile.ir.program import Clear, Copy, If, Program
from .._dynamics.bound_model import BoundModel
from .._model.model import momentum
from .scheme import Scheme

#: The highest order whose conditions are tested.
_HIGHEST = 16


def order_reached(weights: Sequence[float], base: int, claimed: int, *, symmetric: bool) -> int:
    """The order, up to the `claimed` one, that the weights give a method of order `base`.

    A step is exp(h A₁ + hᵖ⁺¹ Aₚ₊₁ + …), with only odd powers if it is symmetric. Random matrices stand for the
    vector fields, and a power series in h is a block Toeplitz matrix, so the substeps multiply as matrices.
    """
    top, size = min(claimed, _HIGHEST), 6
    fields = np.random.default_rng(0).normal(size=(top + 1, size, size)) / math.sqrt(size)
    identity = np.eye((top + 1) * size)

    def step(weight: float, powers: Sequence[int]) -> Array:
        exponent = sum(weight**k * np.kron(np.eye(top + 1, k=k), fields[k]) for k in powers)
        series = identity
        for k in range(top, 0, -1):
            series = identity + exponent @ series / k
        return series

    product = identity
    for weight in weights:
        product = product @ step(weight, [1, *range(base + 1, top + 1, 1 + symmetric)])
    errors = np.abs(product - step(1.0, [1]))[:size].reshape(size, top + 1, size).max(axis=(0, 2))
    powers = np.maximum(1, np.sum(np.abs(weights)[:, None] ** np.arange(top + 1), axis=0))
    unmet = np.flatnonzero(errors > 1e-6 * powers)
    return int(unmet[0]) - 1 if unmet.size else claimed


def retraces(scheme: Scheme, w: Array, system: BoundModel, h: float) -> bool:
    """False unless steps of h and -h by turns go to and fro between two points. They spoil the state in `w`.

    The third step shows a miss in the momentum, whose part across the constraints does not count. The fourth
    leaves a `Stepper` that remembers its last force where it began. The start is not compared, since a step may wrap
    an angle.
    """
    python_step, t = scheme.python_step(w, system), scheme.t.of(w)[0]
    step = scheme.cache.memo(retraces, lambda: Executable(scheme.step, unoptimised=True))
    position = scheme.carried["q"].of(w)
    path = [position.copy()]
    for start, length in [(t, h), (t + h, -h)] * 2:
        scheme.t.of(w)[:] = start
        scheme.resize(w, length)
        try:
            python_step(start, length) if python_step else step(w)
        except Failure:
            return True  # the run will say so
        path.append(position.copy())
    miss = np.abs(np.subtract(path[3:], path[1:-2])).max()
    return bool(miss <= 1e-10 * np.abs(path[1] - path[0]).max() + 1000 * EPSILON * np.abs(path).max())


def watch_damping(scheme: Scheme, backward: float) -> Program:
    """Monitor the rate at which the forces damp the velocity, which a step of `backward` times -h must resolve.

    The rate is the Rayleigh quotient -vᵀ(∂F/∂v)v / vᵀMv, which never exceeds that of the most damped motion.
    """
    layout, memory, assign = scheme.layout, scheme.memory, scheme.memory.assign
    dampers = [term for term in layout.forces if ca.depends_on(term.value, term.v)]
    if not dampers or not (scheme.after_step or layout.model.mechanism):
        return []
    at = scheme.after_step or scheme.dynamics.at  # a scheme in joint coordinates must first find the bodies
    loss, inertia, peak, higher = (memory.field() for _ in range(4))
    losses, kept = ([memory.field(len(term.on)) for term in dampers] for _ in range(2))
    program: list[Program] = [[] if scheme.after_step else scheme.observe, Clear(loss), Clear(inertia)]
    for term, own in [*zip(dampers, losses, strict=True), *((term, None) for term in layout.lagrangian)]:
        form = ca.dot(term.v, ca.jtimes(term.derive(momentum) if own is None else -term.value, term.v, term.v))
        value = at(term, form)
        program += assign(add={inertia: value}) if own is None else assign({own: value}, add={loss: value})
    product = backward * ca.fabs(scheme.h.x) * loss.x / inertia.x
    exceeds = (inertia.x > 0) * (product > ca.fmax(peak.x, 1))

    def describe(w: Array) -> str | None:
        if not (worst := peak.of(w)[0]):
            return None
        term, own = max(zip(dampers, kept, strict=True), key=lambda pair: pair[1].of(w).max())
        return (
            f"A composition takes some steps backwards, where damping amplifies, and these are {worst:.3g} times too "
            f"long for that of {term.name(int(own.of(w).argmax()))}. Reduce h by that factor, or use 'galerkin4', "
            "which has no such steps."
        )

    layout.monitors["backward steps"] = describe
    layout.monitored += [peak, *kept]
    record: Program = [assign({peak: product}), [Copy(*pair) for pair in zip(kept, losses, strict=True)]]
    return [program, assign({higher: exceeds}), If(higher, record)]
