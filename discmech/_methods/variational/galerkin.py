"""Galerkin variational integrators: the action of a polynomial path, by Gauss quadrature."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.polynomial import legendre

from ... import _checks
from ..._errors import ModelError
from .euler_lagrange import SYMMETRIC_VARIATIONAL, Named

_HIGHEST_DEGREE = 12


class Galerkin(Named):
    """The path is a polynomial of that `degree` s through s + 1 Lobatto points, which all satisfy the constraints.

    L_d = h Σ wⱼ L(q(cⱼ), q̇(cⱼ)) over the s Gauss points cⱼ. The order is 2s. `name` is by default "galerkin" and that
    order, as in "galerkin4".
    """

    def __init__(self, degree: int, *, name: str | None = None) -> None:
        s = _checks.count("degree", degree)
        if s > _HIGHEST_DEGREE:
            raise ModelError(f"The highest degree is {_HIGHEST_DEGREE}, which is beyond what float64 can show.")
        # On [-1, 1], the inner Lobatto points are the zeros of the derivative of a Legendre polynomial.
        inner = np.sort(legendre.Legendre.basis(s).deriv().roots().real)
        inner = (inner - inner[::-1]) / 2
        gauss, weights = legendre.leggauss(s)
        basis = np.linalg.inv(legendre.legvander(np.hstack([-1, inner, 1]), s))
        values, slopes = (legendre.legval(gauss, c).T for c in (basis, 2 * legendre.legder(basis)))

        def rule(L: Any, *arguments: Any) -> Any:
            *positions, h = arguments
            q = np.stack(positions)
            return h * sum(w / 2 * L(a @ q, b @ q / h) for w, a, b in zip(weights, values, slopes, strict=True))

        super().__init__(
            rule, name=name or f"galerkin{2 * s}", nodes=(inner + 1) / 2, order=2 * s, preserves=SYMMETRIC_VARIATIONAL
        )
