"""Models that differ in numbers share lanes, and each member keeps what is its own."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import discmech as dm

from support.examples import assert_same_run
from support.sweep import four_bar

pytestmark = pytest.mark.filterwarnings("ignore::discmech.ModelWarning")


def check(problems, method):
    with ThreadPoolExecutor(1) as executor:
        runs = dm.ensemble(problems, method, h=0.02, executor=executor)
    for problem, run in zip(problems, runs, strict=True):
        single = dm.integrate(problem, method, h=0.02)
        assert_same_run(run, single)
        assert run._notes == single._notes
    return runs


def arm(mass, length, limit=3.0, name="hinge"):
    body = dm.Body("arm", mass, [0.02, 0.1 * mass, 0.1 * mass], [length, 0, 0])
    hinge = dm.joints.Revolute("ground", "arm", at=[0, 0, 0], axis=[0, 1, 0], limits=(-limit, limit), name=name)
    return dm.Mechanism([body], [hinge]).problem(t_end=0.31)


def test_four_bars_share_lanes_and_resume(alone):
    problems = [four_bar(seed).problem(t_end=0.11, joint_velocities={"A": 1.0}) for seed in range(3)]
    runs = check(problems, "del")
    assert not alone
    later = dm.integrate(problems[2], h=0.02, t_end=0.2, resume=runs[2])
    assert np.array_equal(later.q[-1], dm.integrate(problems[2], h=0.02, t_end=0.2).q[-1])
    with pytest.raises(dm.ModelError, match="another system"):
        dm.integrate(problems[0], h=0.02, t_end=0.2, resume=runs[2])


@pytest.mark.parametrize("method", ["rattle", "joint-rk4"])
def test_each_member_is_warned_in_its_own_words(method, alone):
    runs = check([arm(1.0, 0.5), arm(2.0, 0.4, 0.1, "tight"), arm(3.0, 0.3)], method)
    assert not alone
    assert [len(run.warnings) for run in runs] == [0, 1, 0]
    assert "'tight' reached" in runs[1].warnings[0]


def test_a_member_with_other_programs_runs_alone(alone):
    check([arm(1.0, 0.5), arm(2.0, 0.4, np.inf), arm(3.0, 0.3)], "rattle")
    assert alone == [1]
