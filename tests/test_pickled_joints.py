"""Joints that the first release pickled."""

import math
import pickle
from pathlib import Path

import pytest

import discmech as dm


def test_they_load_and_make_the_same_mechanism():
    hinge, screw = pickle.loads((Path(__file__).parent / "fixtures" / "format-1-joints.pickle").read_bytes())
    assert hinge.limits[:2] == (-1, 1)
    bodies = [dm.Body("a", 1, [1, 1, 1], [0.5, 0, 0]), dm.Body("b", 2, [1, 1, 1], [1.5, 0, 0])]
    space = dm.Mechanism(bodies, [hinge, screw]).joint_space()
    assert space.forward_kinematics([0, math.pi])[1, :3] == pytest.approx([1.75, 0, 0], abs=1e-14)
