"""Newton's method with a line search, for equations with kinks, such as friction's, at which the plain one cycles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import casadi as ca

from .._compile.ir.memory import Memory
from .._compile.ir.program import Clear, Copy, If, Program, While
from .elements import Multipliers, Unknowns
from .jacobian import along
from .newton import Newton

_ITERATIONS, _SHORTEST = 200, 1e-12


def second_attempt(
    memory: Memory, newton: Newton, unknowns: Unknowns, multipliers: Sequence[Multipliers], guess: Program
) -> Program:
    """To execute after `newton.solve`. If that failed, this starts again from the `guess`, and descends.

    Each correction is halved until the weighted residual falls. Once it falls no more, the plain solve is executed
    from there, so the same tests accept the result.
    """
    assign, jacobian, x = memory.assign, newton.jacobian, unknowns.x
    fields = [x, *(group.x for group in multipliers)]
    residuals = [jacobian.residuals[field.start] for field in fields]
    origins, corrections = ([memory.like(field) for field in fields] for _ in range(2))
    merit, best, share, trying, going, count, spent = (memory.field() for _ in range(7))

    weights = [along(unknowns.inverse, x), *(1 / jacobian.scales[field.start].x for field in fields[1:])]
    measure: Program = [
        [newton.residual, Clear(merit)],
        [assign(add={merit: ca.dot(weight, r.x**2)}) for weight, r in zip(weights, residuals, strict=True)],
    ]
    falls = merit.x < best.x
    trial: Program = [
        [assign({z: z0.x - share.x * dz.x}) for z, z0, dz in zip(fields, origins, corrections, strict=True)],
        measure,
        assign(
            {trying: (1 - falls) * (share.x > _SHORTEST), share: share.x / 2, going: falls * (count.x < _ITERATIONS)}
        ),
    ]
    iteration: Program = [
        [jacobian.factor, measure, jacobian.substitute],
        [*map(Copy, origins, fields), *map(Copy, corrections, residuals)],
        assign({best: merit.x, share: 1, trying: 1, count: count.x + 1}),
        While(trying, trial),
    ]
    attempt: Program = [
        [guess, [Clear(field) for field in fields[1:]], assign({going: 1, count: 0, spent: newton.iterations.x})],
        While(going, iteration),
        [newton.solve, assign(add={newton.iterations: spent.x + count.x})],
    ]
    return replace(newton.solve, body=If(newton.failed, attempt))  # so its derivative replaces the first solve's
