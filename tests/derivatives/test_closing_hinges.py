"""A state of a flow goes on as its run did, though a spring winds up in a hinge that is no part of it."""

import pytest

import discmech as dm

from support.examples import assert_close

A, B, C, D = [0, 0, 0], [0, 0, 0.3], [1, 0, 0.8], [1, 0, 0]
RODS = [dm.Body.rod(name, 1, *ends, radius=0.02) for name, ends in {"a": (A, B), "b": (B, C), "c": (C, D)}.items()]


def hinge(parent, child, at, sign=1):
    return dm.joints.Revolute(parent, child, at=at, axis=[0, sign, 0])


def cranked(joints, sprung):
    mechanism = dm.Mechanism(RODS, joints, forces=[dm.forces.JointSpring(sprung, stiffness=0.01)])
    crank = f"{joints[0].parent}-{joints[0].child}"
    return dm.flow(mechanism.problem(t_end=0.4, joint_velocities={crank: 15}), h=0.005)


def test_a_planar_loop_counts_the_turns():
    joints = [hinge("a", "ground", A), hinge("ground", "c", D, -1), hinge("c", "b", C), hinge("a", "b", B, -1)]
    f = cranked(joints, "a-b")
    X = f()
    assert X[50, 0] > 4
    assert_close(f(X[50])[:31], X[50:], 1e-10)


def test_a_loop_in_space_says_that_it_cannot():
    joints = [hinge("ground", "a", A), hinge("ground", "c", D), dm.joints.Spherical("c", "b", at=C), hinge("a", "b", B)]
    f = cranked(joints, "a-b")
    X = f()
    assert_close(f(X[5])[:-5], X[5:], 1e-10)
    with pytest.warns(dm.ModelWarning, match="joint 'a-b', which closes a loop"):
        f(X[50])
