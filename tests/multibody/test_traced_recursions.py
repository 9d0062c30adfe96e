"""Joint space inside traced functions."""

import numpy as np
import pytest

import discmech as dm

from support import robots
from support.sweep import four_bar

Q, V, A = np.random.default_rng(0).uniform(-1, 1, (3, 6))


@pytest.fixture(scope="module")
def ur5():
    return robots.load("ur5_robot.urdf")


def test_symbols_give_what_numbers_do(ur5):
    tree = ur5.joint_space()

    def everything(q, v):
        tip, centre = tree.link(q, "tool0", v=v, a=A, offset=[0, 0, 0.1]), tree.centre_of_mass(q, v=v)
        found = [tip.position, tip.rotation, tip.acceleration, centre.acceleration, tree.centre_of_mass_jacobian(q)]
        found += [tree.jacobian(q, "wrist_1_link"), tree.mass_matrix(q), tree.forward_kinematics(list(q))]
        found += [tree.inverse_dynamics(q, v[0], A), tree.forward_dynamics(q, v, A)]
        return np.concatenate([x.ravel() for x in found])

    problem = dm.Problem(dm.System(6, lambda q, v: v @ v), q0=Q, v0=V, t_end=0.1)
    run = dm.integrate(problem, "verlet", h=0.1, observe={"all": everything})
    assert run.observed["all"][0] == pytest.approx(everything(Q, V), rel=1e-13, abs=1e-14)


def test_computed_torque_gives_each_joint_its_own_linear_motion(ur5):
    tree = ur5.joint_space()

    def law(state):
        q, v = state.joint_positions, state.joint_velocities
        return tree.inverse_dynamics(q, v, 25 * (Q - q) - 10 * v)

    def end(h):
        problem = ur5.problem(t_end=0.4, controller=dm.Controller(law, period=h, traced=True))
        return tree.state(dm.integrate(problem, "joint-rk4", h=h, save_every=1000))[0][-1]

    # Holding the efforts costs an error of first order, which extrapolation removes.
    exact, coarse, fine = Q * (1 - 3 * np.exp(-2)), end(2e-4), end(1e-4)
    assert np.abs(2 * fine - coarse - exact).max() < 1e-6 < np.abs(fine - exact).max()


def test_what_takes_only_numbers_says_so(ur5):
    tree, loop = ur5.joint_space(), four_bar(1).joint_space()
    for function, message in [
        (lambda q, v: tree.mass_factors(q)[1], "takes only numbers"),
        (lambda q, v: loop.forward_dynamics(q[:3], 0, 0), "takes only numbers"),
        (lambda q, v: tree.inverse_dynamics(np.stack([q, v]), 0, 0), "one state at a time"),
        (lambda q, v: tree.inverse_dynamics(q[:5], 0, 0), "an entry for each of the 6"),
    ]:
        with pytest.raises(dm.ModelError, match=message):
            dm.System(6, lambda q, v: v @ v, forces=function)
