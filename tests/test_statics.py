"""Equilibria and normal modes, against closed forms."""

import numpy as np
import pytest
from examples import assert_close, double_pendulum, pendulum
from scipy.linalg import eigh
from scipy.optimize import brentq
from test_joint_space import four_bar

import discmech as dm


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


def test_what_has_no_equilibrium_says_so():
    with pytest.raises(dm.ModelError, match="nothing balances the force on the position of body 'stone'"):
        dm.equilibrium(dm.Mechanism([dm.Body("stone", 1, [1, 1, 1])]).problem(t_end=1))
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
