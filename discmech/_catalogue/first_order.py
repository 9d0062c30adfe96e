"""Problems whose Lagrangian is linear in the velocity."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._errors import ModelError
from .._model.terms import Term
from .._problem.problem import Problem
from .._problem.system import System


def point_vortices(
    strengths: ArrayLike = (1, 1, -0.5, 2), positions: ArrayLike = ((1, 0), (-1, 0), (0, 2), (0, -1.5))
) -> Problem:
    """Vortices in a plane, with the circulations `strengths` and a row of `positions` each, for 100 units of time.

    L = Σ kᵢ(yᵢẋᵢ - xᵢẏᵢ)/2 + Σᵢ<ⱼ kᵢkⱼ ln(rᵢⱼ)/2π, so the flow round a positive vortex is anticlockwise. The momentum
    `angular` is -Σ kᵢ|qᵢ|²/2.

    Returns a `Problem`, whose q has a row (x, y) for each vortex, as `positions` does.
    """
    k = _checks.array("strengths", strengths)
    if k.ndim != 1 or len(k) < 2 or not k.all():
        raise ModelError(f"strengths must list two or more numbers, none of them zero, but it is {strengths!r:.60}.")
    each, pairs = np.arange(len(k))[:, None], np.column_stack(np.triu_indices(len(k), 1))

    def circulation(q: Any, v: Any, k: Any) -> Any:
        return k * (q[0, 1] * v[0, 0] - q[0, 0] * v[0, 1]) / 2

    def interaction(q: Any, v: Any, kk: Any) -> Any:
        return kk * np.log(np.sum((q[1] - q[0]) ** 2)) / (4 * np.pi)

    system = System(
        (len(k), 2),
        [
            Term(circulation, each, parameters={"k": k}, name="circulation"),
            Term(interaction, pairs, parameters={"kk": k[pairs].prod(axis=1)}, name="interaction"),
        ],
        symmetries={"angular": Term(lambda q: [-q[0, 1], q[0, 0]], each)},
    )
    return Problem(system, q0=_checks.array("positions", positions, (len(k), 2)), t_end=100.0)


def guiding_centre(parallel_velocity: float = 0.5) -> Problem:
    """The centre of a charge's gyration in a tokamak, for 2,500 units of time.

    q = (R, Z, φ, u) holds its cylindrical coordinates and its velocity along the field B = ∇×A. With b = B/|B|,
    L = (A + u b)·ẋ - u²/2 - μ|B|. The magnetic axis is at R = 2, where |B| = 5, and the safety factor is 2.

    It starts at R = 2.5. With a `parallel_velocity` of 0.5 it passes round the torus, and with 0.1 it is trapped.
    The parameter is the magnetic moment `mu`. The momentum is `toroidal`.

    Returns a `Problem`, in units in which the charge and the mass are 1, with φ in radians.
    """

    def lagrangian(q: Any, v: Any, mu: Any) -> Any:
        R, Z, _, u = q
        r2 = (R - 2) ** 2 + Z**2
        w = np.sqrt(r2 + 16)
        # Covariant components, so those along φ are multiplied by R.
        A = np.array([5 * Z / R, -5 * np.log(R / 2), -1.25 * r2])
        b = np.array([-Z, R - 2, -4 * R]) / w
        return (A + u * b) @ v[:3] - u**2 / 2 - mu * 2.5 * w / R

    system = System(4, lagrangian, symmetries={"toroidal": lambda q: [0, 0, 1, 0]}, parameters={"mu": 0.01})
    return Problem(system, q0=[2.5, 0, 0, _checks.number("parallel_velocity", parallel_velocity)], t_end=2500.0)
