"""Equilibria and normal modes, against closed forms."""

import numpy as np
import pytest
from scipy.linalg import eigh
from scipy.optimize import brentq

import discmech as dm
from discmech._statics import equilibria

from support.examples import assert_close, double_pendulum, pendulum
from support.linkage import four_bar


def test_the_double_pendulum_hangs_and_swings_in_two_planes():
    hanging = dm.equilibrium(double_pendulum())
    assert_close([hanging.q0, hanging.v0], [[0, 0, -4, 0, 0, -7], [0] * 6], 1e-12)
    modes = dm.normal_modes(hanging)
    squares = eigh(9.81 * np.diag([5.5 * 4, 3.5 * 3]), [[5.5 * 16, 3.5 * 12], [3.5 * 12, 3.5 * 9]])[0]
    assert_close(modes.frequencies, np.repeat(np.sqrt(squares), 2), 1e-13)
    assert_close(modes.shapes @ np.diag([2] * 3 + [3.5] * 3) @ modes.shapes.T, np.eye(4), 1e-14)


def test_an_unstable_equilibrium_is_found_on_request_and_left_otherwise():
    upright = dm.equilibrium(pendulum(q0=[0.6, 0, 0.8]), stable=False)
    assert_close(upright.q0, [0, 0, 1], 1e-13)
    assert_close(dm.normal_modes(upright).frequencies, -np.sqrt(9.81), 1e-13)
    assert_close(dm.equilibrium(upright).q0, [0, 0, -1], 1e-13)


def arm(*forces):
    body = dm.Body("arm", 2.0, [0.02, 0.1, 0.1], [0.5, 0, 0])
    hinge = dm.joints.Revolute("ground", "arm", at=[0, 0, 0], axis=[0, 1, 0], name="hinge")
    return dm.Mechanism([body], [hinge], forces=forces).problem(t_end=1)


def test_a_spring_wound_by_several_turns_with_its_damping():
    forces = dm.forces.JointSpring("hinge", stiffness=12), dm.forces.Actuator("hinge", 150)
    rest = dm.equilibrium(arm(*forces, dm.forces.JointDamper("hinge", damping=0.8)))
    angle = brentq(lambda a: 150 + 9.81 * np.cos(a) - 12 * a, 0, 20, xtol=1e-14)
    assert_close(dm.integrate(rest, h=0.1).joint("hinge").position, angle, 1e-11)
    modes, stiffness = dm.normal_modes(rest), 12 + 9.81 * np.sin(angle)
    assert_close(modes.frequencies, np.sqrt(stiffness / 0.6), 1e-11)
    assert_close(modes.eigenvalues, np.sort_complex(np.roots([0.6, 0.8, stiffness])), 1e-11)


def test_a_redundant_loop_oscillates_at_its_one_frequency():
    rest = dm.equilibrium(four_bar().problem(t_end=1))
    modes = dm.normal_modes(rest)
    [period] = 2 * np.pi / modes.frequencies
    run = dm.integrate(rest.replace(v0=1e-5 * modes.shapes[0]), "joint-rk4", h=period / 400, t_end=period / 4)
    assert_close((run.q[-1] - rest.q0) * modes.frequencies * 1e5, modes.shapes[0], 1e-4)


def test_free_motions_gyroscopic_forces_and_missing_inertia():
    pair = [dm.Body("a", 1.0), dm.Body("b", 3.0, position=[1, 0, 0])]
    free = dm.Mechanism(pair, forces=[dm.forces.Spring("a", "b", stiffness=6, length=2)], gravity=[0, 0, 0])
    rest = dm.equilibrium(free.problem(t_end=1))
    assert_close(rest.q0[[0, 7]], [-0.75, 1.25], 1e-9)
    assert_close(dm.normal_modes(rest).frequencies, [0] * 5 + [np.sqrt(8)], 1e-6)
    trap = dm.System(2, lambda q, v: v @ v / 2 + 1.5 * (q[0] * v[1] - q[1] * v[0]) - 2 * q @ q)
    assert_close(dm.normal_modes(dm.Problem(trap, q0=[0, 0], t_end=1)).eigenvalues, [-1j, 1j, -4j, 4j], 1e-14)


def test_what_has_no_equilibrium_says_so(monkeypatch):
    with pytest.raises(dm.ModelError, match="nothing balances the force on the position of body 'stone'"):
        dm.equilibrium(dm.Mechanism([dm.Body("stone", 1, [1, 1, 1])]).problem(t_end=1))
    monkeypatch.setattr(equilibria, "_ITERATIONS", 100)  # the arm goes round and round until the search gives up
    with pytest.raises(dm.ModelError, match="No equilibrium was found"):
        dm.equilibrium(arm(dm.forces.Actuator("hinge", 20)))
    with pytest.raises(dm.ModelError, match="do not balance"):
        dm.normal_modes(arm())


def test_a_long_chain_hangs_straight():
    rest = dm.equilibrium(dm.models.chain(35)).q0.reshape(-1, 7)
    assert_close(rest[:, :3], np.outer(np.arange(35) + 0.5, [0, 0, -1]), 1e-9)


def test_each_coordinate_is_judged_on_its_own_scale():
    def at(lagrangian, *q0):
        return dm.Problem(dm.System(len(q0), lagrangian), q0=q0, t_end=1)

    assert_close(dm.equilibrium(at(lambda q, v: v @ v - q[0] ** 4, 1)).q0, 0, 1e-13)
    stiff = at(lambda q, v: v @ v / 2 - 5e11 * (q[0] - 1) ** 2 + np.cos(q[1]), 1, 1)
    with pytest.raises(dm.ModelError, match="do not balance"):
        dm.normal_modes(stiff)
    np.testing.assert_allclose(dm.normal_modes(dm.equilibrium(stiff.replace(q0=[2, 1]))).frequencies, [1, 1e6])
    light = at(lambda q, v: (v[0] ** 2 - q[0] ** 2) / 2 + 1e-13 * (v[1] ** 2 - 9 * q[1] ** 2), 1, 1)
    assert_close(dm.normal_modes(dm.equilibrium(light)).frequencies, [1, 3], 1e-14)
    level = at(lambda q, v: v @ v + np.cos(q[0]), np.pi / 2)
    assert_close(abs(dm.equilibrium(level, stable=False).q0 - np.pi / 2), np.pi / 2, 1e-13)


def at_rest(lagrangian, *q0, **options):
    return dm.Problem(dm.System(len(q0), lagrangian, **options), q0=q0, t_end=1)


@pytest.mark.parametrize("fast", [1e7, 1e12])
def test_a_slow_mode_is_not_lost_beside_a_fast_one(fast):
    apart = dm.normal_modes(at_rest(lambda q, v: v @ v - q[0] ** 2 - (fast * q[1]) ** 2, 0, 0))
    np.testing.assert_allclose(apart.frequencies, [1, fast], rtol=1e-14)
    np.testing.assert_allclose(apart.eigenvalues, [-1j, 1j, -fast * 1j, fast * 1j], rtol=1e-14)

    def chain(q, v):  # two stiff pairs, of masses 3 and 7, with a soft spring between them
        stretch = np.diff(q)
        return [1, 2, 3, 4] @ v**2 - fast**2 * (stretch[0] ** 2 + stretch[2] ** 2) - 2.1 * stretch[1] ** 2

    expected = [0, 1, fast * np.sqrt(7 / 12), fast * np.sqrt(3 / 2)]
    np.testing.assert_allclose(dm.normal_modes(at_rest(chain, 0, 0, 0, 0)).frequencies, expected, rtol=1e-6)


def test_a_slow_instability_is_not_lost_beside_a_stiff_spring():
    upright = at_rest(lambda q, v: v @ v / 2 - np.cos(q[0]) - 5e17 * q[1] ** 2, 0, 0)
    np.testing.assert_allclose(dm.normal_modes(upright).frequencies, [-1, 1e9], rtol=1e-14)
    for start in (upright, upright.replace(q0=[0.5, 0.1])):
        assert_close(abs(dm.equilibrium(start).q0), [np.pi, 0], 1e-13)


@pytest.mark.parametrize("error", [0, 1e-9])
def test_free_motions_are_exactly_zero_at_any_stiffness(error):
    def triangle(q, v):
        sides = np.linalg.norm(q - np.roll(q, 1, axis=0), axis=1)
        return ([1e-3, 2, 5e3] @ np.sum(v**2, axis=1) - [1e6, 1, 30] @ (sides - [1, 1.2, 0.7]) ** 2) / 2

    start = np.random.default_rng(1).normal(size=(3, 3))
    rest = dm.equilibrium(dm.Problem(dm.System((3, 3), triangle), q0=start, t_end=1))
    frequencies = dm.normal_modes(rest.replace(q0=rest.q0 + error * start)).frequencies
    assert not frequencies[:6].any() and frequencies[6] > 0.01
    balanced = dm.Body("wheel", 2.0, [0.02, 0.1, 0.1], [0.3, 0.4, 0.5])
    axle = dm.joints.Revolute("ground", "wheel", at=[0.6, 1, 1.1], axis=[1, 2, 2])
    assert dm.normal_modes(dm.Mechanism([balanced], [axle]).problem(t_end=1)).frequencies == [0]


def test_a_light_coordinate_in_a_coupled_mass_matrix_keeps_its_mode():
    def lagrangian(q, v):
        return v[0] ** 2 + v[0] * v[1] + v[1] ** 2 - 3 * q[:2] @ q[:2] + 1e-15 * (v[2] ** 2 - 16 * q[2] ** 2)

    assert_close(dm.normal_modes(at_rest(lagrangian, 0, 0, 0)).frequencies, np.sqrt([2, 6, 16]), 1e-13)


def test_soft_springs_in_series_meet_at_a_node_without_mass():
    def lagrangian(q, v):
        return v[0] ** 2 + v[3] ** 2 - 3 * (q[0] - q[1]) ** 2 - 6 * q[2] ** 2 - 1e14 * q[3] ** 2

    def problem(**options):
        return at_rest(lagrangian, 0, 0, 0, 0, constraints=lambda q: q[1] - q[2], **options)

    np.testing.assert_allclose(dm.normal_modes(problem()).frequencies, [np.sqrt(2), 1e7])
    with pytest.warns(dm.ModelWarning, match="damping of a motion that has no inertia"):
        dm.normal_modes(problem(forces=lambda q, v: -v))


def test_eigenvalues_of_heavy_damping_and_of_a_force_without_a_potential():
    creeping = at_rest(lambda q, v: (v @ v - q @ q) / 2, 0, 0, forces=lambda q, v: -1e9 * np.sum(v) * np.ones(2) / 2)
    np.testing.assert_allclose(dm.normal_modes(creeping).eigenvalues[[0, 3]], [-1e-9, -1e9], rtol=1e-6)
    swirled = at_rest(lambda q, v: (v @ v - 3 * q @ q) / 2, 0, 0, forces=lambda q, v: [4 * q[1], -4 * q[0]])
    assert_close(np.sort_complex(dm.normal_modes(swirled).eigenvalues.round(12)), [-1 - 2j, -1 + 2j, 1 - 2j, 1 + 2j], 0)


def test_modes_that_cannot_be_trusted_say_so():
    far = at_rest(lambda q, v: v @ v / 2 + np.cos(q[1]), 1e8, 1)
    raised = at_rest(lambda q, v: v @ v / 2 - q[1] - 1e8 * (np.linalg.norm(q) - 1) ** 2, 0.6, -0.8)
    for problem in (far, raised):
        with pytest.warns(dm.ModelWarning, match=r"q0 is no equilibrium for q\["):
            dm.normal_modes(problem)
    with pytest.raises(dm.ModelError, match="sign of L"):
        dm.normal_modes(at_rest(lambda q, v: q @ q - v @ v, 0))
    rod = at_rest(lambda q, v: v @ v / 2 - q[1] - 1e14 * (np.linalg.norm(q) - 1) ** 2 / 2, 0, -1 - 1e-14)
    with pytest.warns(dm.ModelWarning, match="Replace the stiffest springs by constraints"):
        dm.normal_modes(rod)


@pytest.mark.parametrize("k", [1e6, 1e10])
def test_a_pendulum_on_a_stiff_spring_finds_its_way_down(k):
    rest = dm.equilibrium(at_rest(lambda q, v: v @ v / 2 - q[1] - k * (np.linalg.norm(q) - 1) ** 2 / 2, 1, 0))
    assert_close(rest.q0, [0, -1 - 1 / k], 1e-12)
    np.testing.assert_allclose(dm.normal_modes(rest).frequencies, np.sqrt([k / (k + 1), k]), rtol=1e-15 * k)
