"""NumPy's functions with jumps, on CasADi's scalars, right at the jumps too."""

from __future__ import annotations

import math

import casadi as ca
from casadi import SX


def _truncated_division(x: SX, y: SX) -> tuple[SX, SX]:
    """The exact remainder of a division towards zero, and whether a division downwards goes one further."""
    rest = ca.fmod(x, y)
    return rest, rest * ca.sign(y) < 0


def remainder(x: SX, y: SX) -> SX:
    rest, further = _truncated_division(x, y)
    return rest + ca.if_else(further, y, 0)


def floor_divide(x: SX, y: SX) -> SX:
    # floor(x / y) is one too high where the quotient rounds up to a whole number, as 1 / 0.1 does.
    rest, further = _truncated_division(x, y)
    return ca.floor((x - rest) / y + (0.5 - further))


def rint(x: SX) -> SX:
    """Halves go to the even side. The floor is the only switch, as the search for jumps in a potential needs."""
    above = ca.floor(x + 0.5)
    tie = ca.logic_and(ca.eq(above - x, 0.5), ca.ne(ca.fmod(above, 2), 0))
    return above - ca.logic_or(tie, ca.eq(above - x, 1))  # past 2**52, adding a half may add one


def trunc(x: SX) -> SX:
    return ca.sign(x) * ca.floor(ca.fabs(x))


def heaviside(x: SX, at_zero: SX) -> SX:
    return ca.if_else(x < 0, 0, ca.if_else(x > 0, 1, ca.if_else(ca.eq(x, 0), at_zero, math.nan)))
