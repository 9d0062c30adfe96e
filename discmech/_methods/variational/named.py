"""The variational methods that have names."""

from __future__ import annotations

from .euler_lagrange import SYMMETRIC_VARIATIONAL, Named, Rattle, Shake, Verlet, midpoint, trapezoid
from .galerkin import Galerkin

NAMED: dict[str, Named] = {
    method.name: method
    for method in (
        Named(midpoint, name="del", order=2, preserves=SYMMETRIC_VARIATIONAL),
        Rattle(trapezoid, name="rattle", order=2, preserves=SYMMETRIC_VARIATIONAL),
        Shake(trapezoid, name="shake", order=2, preserves=SYMMETRIC_VARIATIONAL),
        Verlet(trapezoid, name="verlet", order=2, preserves=set(SYMMETRIC_VARIATIONAL) - {"constraints"}),
        *map(Galerkin, (2, 3, 4)),
    )
}
