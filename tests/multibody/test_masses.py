"""Masses and inertias that are functions of the parameters, against the same ones given as numbers."""

import pickle

import numpy as np
import pytest

import discmech as dm

from support.examples import assert_same_run

START = {"t_end": 0.05, "joint_velocities": {"hinge": 2.0}}


def arm(mass=lambda m: m, inertia=lambda m, r: m * r * np.array([0.25, 1, 1]), **parameters):
    body = dm.Body("arm", mass, inertia, [0.5, 0, 0])
    hinge = dm.joints.Revolute("ground", "arm", at=[0, 0, 0], axis=[0, 1, 0], name="hinge")
    spring = dm.forces.JointSpring("hinge", stiffness=lambda t, k: k)
    return dm.Mechanism([body], [hinge], forces=[spring], parameters={"m": 1.0, "r": 0.125, "k": 40.0} | parameters)


def plain(m, r=0.125, **parameters):
    return arm(m, m * r * np.array([0.25, 1, 1]), m=m, r=r, **parameters)


@pytest.fixture(scope="module")
def light_and_heavy():
    return arm().problem(**START), plain(3.0, 0.25).problem(**START)


@pytest.mark.parametrize("method", ["del", "rattle", "joint-rk4", "sequential-impulse"])
def test_a_new_value_gives_the_run_of_a_body_with_that_mass(light_and_heavy, method):
    first, heavy = light_and_heavy
    dm.integrate(first, method, h=0.01)  # so that there is something to go stale
    found = dm.integrate(first.replace(parameters={"m": 3.0, "r": 0.25}), method, h=0.01)
    expected = dm.integrate(heavy, method, h=0.01)
    for key in ("q", "p", "energy"):
        np.testing.assert_allclose(getattr(found, key), getattr(expected, key), rtol=0, atol=1e-13)
    assert found._notes == expected._notes


def test_it_survives_pickling_resuming_and_further_changes():
    heavy = pickle.loads(pickle.dumps(arm().problem(**START, parameters={"m": 2.0}))).replace(parameters={"r": 0.5})
    expected = dm.integrate(plain(2.0, 0.5).problem(**START), h=0.01)
    assert_same_run(dm.integrate(heavy, h=0.01), expected)
    half = dm.integrate(heavy, h=0.01, t_end=0.02)
    assert np.array_equal(dm.integrate(heavy, h=0.01, resume=half).q[-1], expected.q[-1])
    with pytest.raises(dm.ModelError, match="other parameter values"):
        dm.integrate(heavy.replace(parameters={"m": 1.0}), h=0.01, resume=half)
    assert pickle.loads(pickle.dumps(arm().bodies[0])).mass(4) == 4


def test_problems_with_equal_masses_share_a_model():
    light = arm().problem(**START)
    heavy = light.replace(parameters={"m": 2.0})
    assert heavy.replace(parameters={"k": 1.0}, t_end=1).system._bound.model is heavy.system._bound.model
    assert light.replace(parameters={"m": 1.0, "k": 1.0}).system._bound.model is light.system._bound.model


def struck_pair(**start):
    """Two bodies on a rod, of which one is given a velocity along it. They share that momentum."""
    bodies = [dm.Body("a", lambda m: m, [1, 1, 1], velocity=[1, 0, 0]), dm.Body("b", 1.0, [1, 1, 1], [1, 0, 0])]
    hinge = dm.joints.Revolute("a", "b", at=[0.5, 0, 0], axis=[1, 0, 0], name="hinge")
    pair = dm.Mechanism(bodies, [hinge], parameters={"m": 1.0, "spare": 0.0})
    return pair.problem(t_end=1, project=True, **start)


def test_new_masses_project_the_given_velocities_again():
    even = struck_pair()
    for problem in (even, pickle.loads(pickle.dumps(even)), even.replace(t_end=2).replace(parameters={"m": 9.0})):
        assert problem.replace(parameters={"m": 3.0}).v0[[0, 7]] == pytest.approx([0.75, 0.75], abs=1e-14)
    assert np.array_equal(even.replace(parameters={"m": 3.0}).replace(parameters=None).v0, even.v0)
    assert even.replace(v0=2 * even.v0).replace(parameters={"m": 3.0}).v0[0] == pytest.approx(1, abs=1e-14)


def test_new_masses_keep_the_turns_of_a_joint():
    wound = struck_pair(joint_positions={"hinge": 20.0}).replace(parameters={"m": 3.0})
    assert dm.integrate(wound, h=0.01, t_end=0.01).joint("hinge").position[0] == pytest.approx(20, abs=1e-13)


def test_new_masses_share_out_the_motion_of_a_loop_again():
    """A five-bar has two freedoms. With one joint named, the least motion decides the other."""
    points = np.array([[0, 0, 0], [0, 1, 0], [1, 1.7, 0], [2, 1.1, 0], [2.2, 0, 0]])
    names, masses = ["ground", *"abcd", "ground"], [1.0, lambda m: m, 2.0, 0.5]
    links = [dm.Body(names[k + 1], masses[k], [0.1] * 3, points[k : k + 2].mean(axis=0)) for k in range(4)]
    hinges = [dm.joints.Revolute(*names[k : k + 2], at=points[k], axis=[0, 0, 1], name=str(k)) for k in range(5)]
    five_bar = dm.Mechanism(links, hinges, parameters={"m": 1.0})
    start = {"t_end": 1, "joint_positions": {"0": 0.2}, "joint_velocities": {"0": 1.0}}
    light, heavy = (five_bar.problem(**start, parameters={"m": m}) for m in (1.0, 30.0))
    assert np.abs(light.q0 - heavy.q0).max() > 1e-3 < np.abs(light.v0 - heavy.v0).max()
    again = light.replace(parameters={"m": 30.0})
    assert np.array_equal(again.q0, heavy.q0) and np.array_equal(again.v0, heavy.v0)


def test_a_state_that_was_found_otherwise_is_not_assembled_again():
    rest = dm.equilibrium(arm().problem(t_end=1))
    assert np.array_equal(rest.replace(parameters={"m": 2.0}).q0, rest.q0)


def test_joint_space_and_statics_have_the_mass():
    assert arm(m=2.0).joint_space().mass_matrix([0.3])[0, 0] == pytest.approx(2 * (0.125 + 0.25), rel=1e-14)
    rest = dm.equilibrium(arm().problem(t_end=1).replace(parameters={"m": 2.0}))
    angle = arm().joint_space().state(rest)[0][0]
    assert 40 * angle == pytest.approx(2 * 9.81 * 0.5 * np.cos(angle), rel=1e-10)


def test_only_a_parameter_that_nothing_reads_is_warned_of():
    problem = arm(spare=0.0).problem(**START).replace(parameters={"m": 2.0, "spare": 1.0})
    with pytest.warns(dm.ModelWarning, match="A new value of 'spare' changes nothing"):
        dm.integrate(problem, h=0.01)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: arm().problem(t_end=1, parameters={"m": -1.0}), "mass of body 'arm' must not be negative"),
        (lambda: arm().problem(t_end=1, parameters={"r": -1.0}), "inertia of body 'arm' must have no negative"),
        (lambda: arm(mass=lambda t: 1 + t), "cannot depend on t"),
        (lambda: arm(mass=lambda weight: weight), "weight"),
        (lambda: arm(mass=lambda m: [m, m]), "mass of body 'arm'"),
        (lambda: arm(inertia=lambda m: [m, m]), "three principal moments"),
    ],
)
def test_a_wrong_function_is_refused(make, message):
    with pytest.raises(dm.ModelError, match=message):
        make()
