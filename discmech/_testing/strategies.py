"""Hypothesis strategies. Numbers are tenths away from plain values, so an example shrinks to few, round parts."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np
from hypothesis import assume, currently_in_test_context, note, reject
from hypothesis import strategies as st

from .. import _checks, forces, joints
from .._checks import Array
from .._errors import ModelError
from .._model.terms import Term
from .._multibody import rotations
from .._multibody.body import Body
from .._multibody.joint import Joint
from .._multibody.mechanism import Mechanism
from .._problem.problem import Problem
from .._problem.system import System, as_system, bound

_MOST_PARTS = 100
_POTENTIALS: dict[str, Any] = {
    "spring": lambda r: (r - 1) ** 2 / 2,
    "quartic": lambda r: (r * r - 1) ** 2 / 8,
    "soft gravity": lambda r: -1 / np.sqrt(r * r + 0.5),
    "Morse": lambda r: (1 - np.exp(1 - r)) ** 2 / 2,
}
_JOINTS: dict[str, Any] = {
    "revolute": lambda ends, at, axes: joints.Revolute(*ends, at=at, axis=axes[2]),
    "spherical": lambda ends, at, axes: joints.Spherical(*ends, at=at),
    "prismatic": lambda ends, at, axes: joints.Prismatic(*ends, at=at, axis=axes[2]),
    "universal": lambda ends, at, axes: joints.Universal(*ends, at=at, axes=axes[1:]),
    "cylindrical": lambda ends, at, axes: joints.Cylindrical(*ends, at=at, axis=axes[2]),
    "planar": lambda ends, at, axes: joints.Planar(*ends, at=at, axis=axes[2]),
    "screw": lambda ends, at, axes: joints.Screw(*ends, at=at, axis=axes[2], pitch=1.5),
    "weld": lambda ends, at, axes: joints.Weld(*ends),
    "distance": lambda ends, at, axes: joints.Distance(*ends, at=(at, at + axes[1])),
}
Pair = tuple[int, int]


def _tenths(count: int, low: int, high: int) -> st.SearchStrategy[Array]:
    return st.lists(st.integers(low, high), min_size=count, max_size=count).map(lambda x: np.array(x) / 10)


def _home(size: int) -> Array:
    """A position in general position, with neighbours in space about a unit apart."""
    k, axis = np.divmod(np.arange(size), 3)
    return np.choose(axis, [0.6 * np.cos(2.2 * k + 0.3), 0.6 * np.sin(2.2 * k + 0.3), 0.4 * k + 0.2])


def _tell(text: str) -> None:
    if currently_in_test_context():
        note(text)


@lru_cache(maxsize=32)
def _particles(n: int, potential: str, rods: tuple[Pair, ...], varying_mass: bool, nonholonomic: bool) -> System:
    home, pairs = _home(3 * n).reshape(n, 3), np.array(list(combinations(range(n), 2)))
    each, V = np.arange(n)[:, None], _POTENTIALS[potential]

    def kinetic(q: Any, v: Any, masses: Any) -> Any:
        return masses @ np.sum(v * v, axis=1) / 2 * (1 + varying_mass * np.sum((q[-1] - q[0]) ** 2) / 5)

    def coupling(q: Any, v: Any) -> Any:
        """With the squared sides a, b and c of a triangle, a' = c b'. No function of the positions has that rate."""
        (a, b), (da, db) = q[1:] - q[0], v[1:] - v[0]
        return a @ da - (a - b) @ (a - b) * (b @ db)

    return System(
        (n, 3),
        [
            Term(kinetic, each.T),
            Term(
                lambda q, v, k, share: -k * share * V(np.linalg.norm(q[1] - q[0])),
                pairs,
                parameters={"share": 1 + pairs.sum(axis=1) / 3},
            ),
        ],
        constraints=Term(
            lambda q, square: np.sum((q[1] - q[0]) ** 2) - square,
            rods,
            parameters={"square": [np.sum((home[i] - home[j]) ** 2) for i, j in rods]},
        ),
        velocity_constraints=Term(coupling, [[0, 1, 2]]) if nonholonomic else None,
        symmetries={
            "linear": Term(lambda q: np.eye(3)[:, None], each),
            "angular": Term(lambda q: [np.cross(axis, q) for axis in np.eye(3)], each),
        },
        parameters={"masses": np.ones(n), "k": 1.0},
    )


@st.composite
def systems(
    draw: st.DrawFn,
    *,
    max_particles: int = 4,
    max_constraints: int = 2,
    varying_mass: bool = False,
    nonholonomic: bool = False,
) -> System:
    """Three or more unequal point masses in space, with nonlinear pair potentials and some rods.

    There are at most `max_particles` masses and `max_constraints` rods. Each system is conservative and reversible, and
    has the momenta "linear" and "angular". With `varying_mass`, the mass matrix of some depends on the position. With
    `nonholonomic`, a velocity constraint ties the rates of two sides of the first three particles' triangle, which then
    has no rod.
    """
    if _checks.count("max_particles", max_particles, most=_MOST_PARTS) < 3:
        raise ModelError("max_particles must be at least 3.")
    n, potential = draw(st.integers(3, max_particles)), draw(st.sampled_from(list(_POTENTIALS)))
    pairs = [pair for pair in combinations(range(n), 2) if not nonholonomic or pair[1] > 2]
    rods = sorted(draw(st.sets(st.sampled_from(pairs), max_size=max_constraints))) if pairs else []
    varying = varying_mass and draw(st.booleans())
    masses, k = 1 + np.arange(n) / 2 + draw(_tenths(n, -5, 20)), 1 + draw(_tenths(1, -5, 30))[0]
    _tell(f"masses {masses.tolist()}, {potential} potentials with k = {k:g}, rods {rods}, varying mass: {varying}")
    system = _particles(n, potential, tuple(rods), varying, nonholonomic)
    return as_system(bound(system).with_parameters({"masses": masses, "k": k}))


@st.composite
def mechanisms(
    draw: st.DrawFn,
    *,
    max_bodies: int = 4,
    max_loops: int = 1,
    floating: bool | None = None,
    joint_kinds: Sequence[str] = tuple(_JOINTS),
) -> Mechanism:
    """A tree of two or more bodies, with a spring from its first to its last, and rods that close loops.

    It has at most `max_bodies` bodies and `max_loops` loops. A `floating` one has no gravity, and so keeps both
    momenta. Otherwise it hangs from a ball joint. By default both kinds are drawn. `joint_kinds` are the names of
    classes in `dm.joints`, in lower case.
    """
    if (
        _checks.count("max_bodies", max_bodies, most=_MOST_PARTS) < 2
        or not joint_kinds
        or not set(joint_kinds) <= set(_JOINTS)
    ):
        raise ModelError(f"max_bodies must be at least 2, and joint_kinds some of {', '.join(_JOINTS)}.")
    n, free = draw(st.integers(2, max_bodies)), draw(st.booleans()) if floating is None else floating
    centres = _home(3 * n).reshape(n, 3)
    bodies: list[Body] = []
    links: list[Joint] = [] if free else [joints.Spherical("ground", "b0", at=(0, 0, 0))]
    for k in range(n):
        mass, spread = 1 + draw(_tenths(1, -5, 20))[0], (np.array([1, 1.5, 2]) + draw(_tenths(3, -5, 20))) / 20
        attitude = rotations.from_rotation_vector(draw(_tenths(3, -20, 20)))
        bodies.append(Body(f"b{k}", mass, mass * (spread.sum() - spread), centres[k], quaternion=attitude))
        _tell(f"body b{k}: mass {mass:g}, moments {np.diag(bodies[-1].inertia)}, quaternion {attitude}")
        if k:
            parent, kind = k - 1 - draw(st.integers(0, k - 1)), draw(st.sampled_from(joint_kinds))
            at = (centres[k] + centres[parent]) / 2 + draw(_tenths(3, -3, 3))
            axes = rotations.matrix(rotations.from_rotation_vector(draw(_tenths(3, -20, 20)))).T
            links.append(_JOINTS[kind]([f"b{parent}", f"b{k}"][:: -1 if draw(st.booleans()) else 1], at, axes))
            _tell(f"{links[-1]} at {at}, axis {axes[2]}")
    for k, (i, j) in enumerate(draw(st.lists(st.sampled_from(list(combinations(range(n), 2))), max_size=max_loops))):
        ends = centres[[i, j]] + 0.3 * np.sin(k + np.array([[1, 2.3, 4.1], [5.2, 0.4, 3.3]]))
        links.append(joints.Distance(f"b{i}", f"b{j}", at=ends))
        _tell(f"{links[-1]} closes a loop")
    spring = forces.Spring("b0", f"b{n - 1}", stiffness=2.0, at=centres[[0, -1]] + [[0.2, 0, 0.1], [0, 0.3, 0]])
    return Mechanism(bodies, links, forces=[spring], gravity=(0, 0, 0 if free else -9.81))


Source = System | Mechanism | Problem


@st.composite
def problems(
    draw: st.DrawFn, source: Source | st.SearchStrategy[Source] | None = None, *, t_end: float = 1.0
) -> Problem:
    """A moving state that satisfies the constraints, as a problem that runs from 0 to `t_end`.

    `source` is a system, a mechanism, a problem to start near, or a strategy for these: by default `systems()`.
    """
    source = systems() if source is None else source
    model = draw(source) if isinstance(source, st.SearchStrategy) else source
    if not isinstance(model, System | Mechanism | Problem):
        raise ModelError(f"problems needs a system, a mechanism or a problem, not {model!r:.60}.")
    near = model.problem(t_end=t_end, project=True) if isinstance(model, Mechanism) else model
    system = near if isinstance(near, System) else near.system
    n = int(np.prod(system.dim))
    q = _home(n) if isinstance(near, System) else near.q0.ravel()
    length = 1.0 if isinstance(near, System) else np.abs(q).max() or 1.0
    given = "p0" if bound(system).model.hamiltonian else "v0"
    speed = 1.0 if isinstance(near, System) else np.abs(getattr(near, given)).max() or 1.0
    q = q + (0 if isinstance(model, Mechanism) else length * draw(_tenths(n, -5, 5)) / 4)
    v = speed * (np.sin(1.7 * np.arange(n) ** 2 + 1) + draw(_tenths(n, -10, 10))) / 2
    try:
        problem = Problem(
            system, q0=q, v0=v if given == "v0" else None, p0=v if given == "p0" else None, t_end=t_end, project=True
        )
    except ModelError:
        reject()
    assume(np.abs(getattr(problem, given)).max() > 1e-3 * speed)
    _tell(f"q0 = {problem.q0.tolist()}, {given} = {getattr(problem, given).tolist()}")
    return problem
