"""Classical test problems without constraints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _checks
from .._errors import ModelError
from .._model.terms import Term
from .._problem.problem import Problem
from .._problem.system import System

_ROTATION = {"L": lambda q: [-q[1], q[0]]}


def kepler(eccentricity: float = 0.6) -> Problem:
    """An orbit of period 2π about a fixed centre, from its nearest point, for 10 periods.

    The `eccentricity` is at least 0 and less than 1. The parameter is the attraction `mu`. The momentum is `L`.

    Returns a `Problem`, whose q is (x, y), in units of the semi-major axis.
    """
    e = _checks.number("eccentricity", eccentricity)
    if not 0 <= e < 1:
        raise ModelError(f"The eccentricity must be at least 0 and less than 1, but it is {e}.")
    system = System(2, lambda q, v, mu: v @ v / 2 + mu / np.linalg.norm(q), symmetries=_ROTATION, parameters={"mu": 1})
    return Problem(system, q0=[1 - e, 0], v0=[0, np.sqrt((1 + e) / (1 - e))], t_end=20 * np.pi)


def henon_heiles(energy: float = 1 / 8) -> Problem:
    """A star in the potential (x² + y²)/2 + x²y - y³/3, from (0, 0.1) along x, for 1,000 units of time.

    Orbits are mostly regular below an `energy` of 1/12, and can escape above 1/6.

    Returns a `Problem`, whose q is (x, y).
    """

    def V(q: Any) -> Any:
        return q @ q / 2 + q[0] ** 2 * q[1] - q[1] ** 3 / 3

    q0 = np.array([0, 0.1])
    kinetic = _checks.number("energy", energy) - V(q0)
    if kinetic < 0:
        raise ModelError(f"The energy must be at least {V(q0):.4g}, the potential at the start, but it is {energy}.")
    return Problem(System(2, lambda q, v: v @ v / 2 - V(q)), q0=q0, v0=[np.sqrt(2 * kinetic), 0], t_end=1000.0)


def fermi_pasta_ulam(n: int = 3, omega: float = 50.0) -> Problem:
    """2n unit masses between walls, joined in turn by soft quartic and stiff linear springs, for 200 units of time.

    The `n` stiff springs ring at `omega`, a parameter, in radians per unit of time. The first starts with the energy 1.
    The parts of L are "kinetic", "fast" (the stiff springs) and "slow".

    Returns a `Problem`, whose q has a row for each mass, with its displacement.
    """
    n, omega = _checks.count("n", n, most=10**6), _checks.positive("omega", omega)
    masses = np.arange(2 * n)
    parts = {
        "kinetic": [Term(lambda q, v: v[0, 0] ** 2 / 2, masses[:, None], name="masses")],
        "fast": [
            Term(lambda q, v, omega: -(omega**2) / 4 * (q[1, 0] - q[0, 0]) ** 2, masses.reshape(-1, 2), name="stiff")
        ],
        "slow": [
            Term(lambda q, v: -((q[1, 0] - q[0, 0]) ** 4), masses[1:-1].reshape(-1, 2), name="soft"),
            Term(lambda q, v: -(q[0, 0] ** 4), [[0], [2 * n - 1]], name="walls"),
        ],
    }
    q0, v0 = np.zeros((2, 2 * n))
    q0[:2], v0[:2] = np.array([[1 - 1 / omega, 1 + 1 / omega], [0, 2]]) / np.sqrt(2)
    return Problem(System((2 * n, 1), parts, parameters={"omega": omega}), q0=q0, v0=v0, t_end=200.0)


def charge_in_magnetic_field() -> Problem:
    """A charge on a helix of radius 1/2 in a uniform field along z, for 100 units of time.

    The parameters are `mass`, `charge` and `B`. The momenta are `Lz` and `Pz`.

    Returns a `Problem`, whose q is (x, y, z).
    """

    def lagrangian(q: Any, v: Any, mass: Any, charge: Any, B: Any) -> Any:
        return mass * (v @ v) / 2 + charge * B / 2 * (q[0] * v[1] - q[1] * v[0])

    symmetries = {"Lz": lambda q: [-q[1], q[0], 0], "Pz": lambda q: [0, 0, 1]}
    system = System(3, lagrangian, symmetries=symmetries, parameters={"mass": 1.5, "charge": 1.0, "B": 3.0})
    return Problem(system, q0=[1, 0, 0], v0=[0, 1, 0.1], t_end=100.0)


def _gravitating(masses: Sequence[float], size: int, G: float, names: Sequence[str] | None = None) -> System:
    """Point masses in a plane or in space, with the parameter `G` and the momenta `linear` and `angular`."""
    m, each = np.array(masses), np.arange(len(masses))[:, None]
    pairs = np.column_stack(np.triu_indices(len(m), 1))

    def turning(q: Any) -> Any:
        return [np.cross(axis, q) for axis in np.eye(3)] if size == 3 else [-q[0, 1], q[0, 0]]

    return System(
        (len(m), size),
        [
            Term(lambda q, v, m: m * (v[0] @ v[0]) / 2, each, parameters={"m": m}, name="masses"),
            Term(
                lambda q, v, G, mm: G * mm / np.linalg.norm(q[1] - q[0]),
                pairs,
                parameters={"mm": m[pairs].prod(axis=1)},
                name="gravity",
            ),
        ],
        symmetries={"linear": Term(lambda q: np.eye(size)[:, None], each), "angular": Term(turning, each)},
        parameters={"G": G},
        names=names,
    )


def outer_solar_system() -> Problem:
    """Jupiter, Saturn, Uranus, Neptune, Pluto and the Sun, in AU and solar masses, for 500,000 days.

    The data are those of Hairer, Lubich and Wanner's Geometric Numerical Integration, section I.2.4.

    Returns a `Problem`, whose q has a row (x, y, z) for each body, in that order.
    """
    masses = [0.000954786104043, 0.000285583733151, 0.0000437273164546, 0.0000517759138449, 1 / 1.3e8, 1.00000597682]
    states = np.array(
        [
            [-3.5023653, -3.8169847, -1.5507963, 0.00565429, -0.00412490, -0.00190589],
            [9.0755314, -3.0458353, -1.6483708, 0.00168318, 0.00483525, 0.00192462],
            [8.3101420, -16.2901086, -7.2521278, 0.00354178, 0.00137102, 0.00055029],
            [11.4707666, -25.7294829, -10.8169456, 0.00288930, 0.00114527, 0.00039677],
            [-15.5387357, -25.2225594, -3.1902382, 0.00276725, -0.00170702, -0.00136504],
            [0, 0, 0, 0, 0, 0],
        ]
    )
    system = _gravitating(masses, 3, 2.95912208286e-4, ["Jupiter", "Saturn", "Uranus", "Neptune", "Pluto", "Sun"])
    return Problem(system, q0=states[:, :3], v0=states[:, 3:], t_end=500_000.0)


def figure_eight() -> Problem:
    """Three equal masses that chase each other round a figure of eight, for one period.

    Returns a `Problem`, whose q has a row (x, y) for each mass.
    """
    q, v = np.array([0.97000435669734, -0.24308753153583]), np.array([-0.93240737144104, -0.86473146092102])
    return Problem(_gravitating([1, 1, 1], 2, 1), q0=[q, -q, 0 * q], v0=[-v / 2, -v / 2, v], t_end=6.32591398292621)
