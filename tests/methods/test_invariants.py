"""Conservation laws, and agreement with dense versions, on random systems."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import null_space

import discmech as dm
from discmech.testing import assert_symplectic, problems, systems

from support import dense
from support.examples import assert_close, spread

seeds = st.integers(0, 9999)
molecules = problems(systems(varying_mass=True), t_end=2.0)


def shape(q, C):
    return q @ q + 0.3 * np.sin(C[0] @ q)


@cache
def surface_system(n, *, constrained):
    def lagrangian(q, v, masses, A, B, C):
        return masses @ v**2 / 2 + (np.cos(A @ q) @ v) ** 2 / 4 + np.sin(B @ q) @ v - np.sum(np.cosh(C @ q))

    parameters = {"masses": np.ones(n), "level": 1.0} | dict.fromkeys("ABC", np.eye(n))
    constraint = (lambda q, C, level: shape(q, C) - level) if constrained else None
    return dm.System(n, lagrangian, constraints=constraint, parameters=parameters)


@st.composite
def surfaces(draw):
    """A varying, full mass matrix and a magnetic term, on a random curved surface. There is no symmetry."""
    n, random = draw(st.integers(2, 4)), np.random.default_rng(draw(seeds))
    A, B, C = random.normal(size=(3, n, n)) / n
    masses, q0 = random.uniform(0.5, 3, n), random.normal(size=n)
    system = surface_system(n, constrained=(constrained := draw(st.booleans())))
    values = {"masses": masses, "A": A, "B": B, "C": C} | ({"level": shape(q0, C)} if constrained else {})
    return dm.Problem(system, q0=q0, v0=random.normal(size=n) / 2, t_end=2.0, parameters=values, project=True)


@given(molecules, st.sampled_from(["del", "rattle", "shake"]))
def test_variational_methods_keep_momenta_and_constraints(problem, method):
    run = dm.integrate(problem, method, h=0.02)
    assert run.constraint_error.max() < 5e-15
    assert max(spread(J) for J in run.momentum.values()) < 3e-14


@given(molecules | surfaces())
def test_energy_momentum_keeps_both(problem):
    run = dm.integrate(problem, "energy-momentum", h=0.02)
    assert run.constraint_error.max() < 5e-15
    assert max(spread(x) for x in (run.energy, *run.momentum.values())) < 1e-13


def symplectic_defect(problem, method, h):
    """The change in dq ∧ dp over two steps, on tangent vectors found by differences of order 4."""
    random, size = np.random.default_rng(0), problem.q0.size
    surface = null_space(problem.system.at(problem.q0, problem.v0).constraint_jacobian.reshape(-1, size))

    def tangent():
        dq, dv = (surface @ random.normal(size=(surface.shape[1], 2))).T.reshape(2, *problem.q0.shape)
        total = 0
        for step, weight in [(5e-4, 8), (-5e-4, -8), (1e-3, -1), (-1e-3, 1)]:
            moved = problem.replace(q0=problem.q0 + step * dq, v0=problem.v0 + step * dv, t_end=2 * h)
            run = dm.integrate(moved, method, h=h)
            total += weight / 6e-3 * np.array([run.q, run.p]).reshape(2, 3, size)
        return total

    a, b = tangent(), tangent()
    return spread(np.sum(a[0] * b[1] - a[1] * b[0], axis=1))


@given(molecules | surfaces(), st.sampled_from(["del", "rattle"]))
def test_variational_methods_are_symplectic(problem, method):
    assert symplectic_defect(problem, method, 0.1) < 1e-9
    assert_symplectic(problem, method, h=0.01)


@pytest.mark.parametrize("method", ["rk4", "energy-momentum"])
def test_the_same_probe_finds_against_other_methods(method):
    assert symplectic_defect(dm.models.double_spherical_pendulum().replace(project=True), method, 0.1) > 1e-5


def shapes(q, axes):
    return np.array([axes @ q**2, q[0] + np.sin(q[1]) + q[2] * q[3] / 4])


def drag(q, v):
    return np.roll(q, 1) - 0.3 * v * (v @ v)


@cache
def natural_system(forces):
    return dm.System(
        5,
        lambda q, v, M, A: v @ M @ v / 2 - np.sum((A @ q) ** 4) / 4,
        constraints=lambda q, axes, levels: shapes(q, axes) - levels,
        forces=forces,
        parameters={"M": np.eye(5), "A": np.eye(5), "axes": np.ones(5), "levels": np.ones(2)},
    )


def natural(seed, forces=None):
    """A full constant mass matrix, a quartic potential and two curved constraints, for both codes."""
    random = np.random.default_rng(seed)
    root, A = random.normal(size=(2, 5, 5)) / 2
    M, axes, q0 = (
        root @ root.T + np.diag(random.uniform(0.5, 3, 5)),
        random.uniform(0.5, 2, 5),
        random.normal(size=5),
    )
    levels = shapes(q0, axes)
    G = lambda q: np.array([2 * axes * q, [1, np.cos(q[1]), q[3] / 4, q[2] / 4, 0]])
    terms = M, lambda q: A.T @ (A @ q) ** 3, lambda q: shapes(q, axes) - levels, G
    start = {"q0": q0, "v0": random.normal(size=5), "t_end": 0.5, "project": True}
    values = {"M": M, "A": A, "axes": axes, "levels": levels}
    return dm.Problem(natural_system(forces), parameters=values, **start), terms


@given(seeds)
def test_del_with_forces_equals_the_dense_two_step_form(seed):
    problem, terms = natural(seed, drag)
    run = dm.integrate(problem, h=0.025)
    assert_close(run.q, dense.midpoint_del(*terms, drag, *run.q[:2], 0.025, 20), 1e-13)


@given(seeds)
def test_rattle_equals_the_dense_classical_form(seed):
    problem, terms = natural(seed)
    run = dm.integrate(problem, "rattle", h=0.025)
    q, p = dense.rattle(*terms, problem.q0, terms[0] @ problem.v0, 0.025, 20)
    assert_close(run.q, q, 5e-14)
    assert_close(run.p, p, 3e-13)


def test_multipliers_and_generalized_coordinates_give_the_same_motion():
    """Theorem 2.1 of Wendlandt (1997), on a double spherical pendulum in four angles."""

    def chart(angles):
        polar, azimuth = angles[::2], angles[1::2]
        rods = np.stack([np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), -np.cos(polar)]).T
        return np.hstack([4 * rods[0], 4 * rods[0] + 3 * rods[1]])

    def cartesian(q, v):
        return v[:3] @ v[:3] + 1.75 * v[3:] @ v[3:] - 9.81 * (2 * q[2] + 3.5 * q[5])

    def restricted(L, a0, a1, h):
        return h * cartesian((chart(a0) + chart(a1)) / 2, (chart(a1) - chart(a0)) / h)

    def in_angles(a, rate):
        sine, cosine, turn = np.sin(a[::2]), np.cos(a[::2]), np.stack([np.cos(a[1::2]), np.sin(a[1::2])])
        level = cosine * rate[::2] * turn + sine * rate[1::2] * np.stack([-turn[1], turn[0]])
        rods = np.vstack([level, sine * rate[::2]]).T
        return cartesian(chart(a), np.hstack([4 * rods[0], 4 * rods[0] + 3 * rods[1]]))

    a0, rate, h = np.array([0.8, 0.0, 0.9, 0.1]), np.array([0.3, 1.2, -0.2, 1.6]), 0.05
    problem = dm.Problem(dm.System(4, in_angles), q0=a0, v0=rate, t_end=3)
    angles = dm.integrate(problem, dm.methods.Variational(restricted), h=h)
    embedded = dm.models.double_spherical_pendulum().replace(q0=chart(a0), v0=None, t_end=3)
    run = dm.integrate(embedded, "del", h=h, q1=chart(angles.q[1]))
    assert_close(run.q, [chart(a) for a in angles.q], 2e-12)


@pytest.mark.parametrize("method", ["del", "energy-momentum"])
def test_a_million_steps_keep_momentum_to_round_off(method):
    run = dm.integrate(dm.models.double_spherical_pendulum(), method, h=1e-3, t_end=1e3, save_every=1000)
    assert spread(run.momentum["Lz"]) < 1e-15 * run.momentum["Lz"][0]
    assert method == "del" or spread(run.energy) < 3e-12


def test_a_million_steps_of_a_quaternion_keep_momentum_to_round_off():
    run = dm.integrate(dm.models.rigid_body(), h=1e-3, t_end=1e3, save_every=1000)
    assert max(spread(J) for J in run.momentum.values()) < 5e-14
