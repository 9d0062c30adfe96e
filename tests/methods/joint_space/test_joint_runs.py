"""Variational methods in joint coordinates, with the other features."""

import pickle
from functools import cache

import numpy as np
import pytest

import discmech as dm
from discmech import forces, joints
from discmech.methods import Adaptive, Composition, InJointSpace, Variational

from support import robots
from support.arm import arm
from support.examples import assert_close, assert_same_run, outcome, slopes
from support.loops import four_bar

X, Y, Z = np.eye(3)


@cache
def pendulum():
    """It has no function of its bodies, so its steps never locate them."""
    bodies = [dm.Body("a", lambda m: m, [0.1, 0.2, 0.25], X), dm.Body("b", 0.7, [0.05, 0.03, 0.06], 1.52 * X)]
    links = [
        joints.Spherical("ground", "a", at=0 * X, name="ball"),
        joints.Revolute("a", "b", at=1.5 * X, axis=[0, 1, 0.3], limits=(-50, 50), name="hinge"),
    ]
    damper = forces.JointDamper("hinge", damping=lambda t, c: c)
    return dm.Mechanism(bodies, links, forces=[damper], parameters={"m": 2.0, "c": 0.01})


def swinging(speed=20.0, **options):
    return pendulum().problem(t_end=1.0, joint_velocities={"hinge": speed}, **options)


def looped():
    return four_bar().problem(t_end=1.0, joint_velocities={"A": 8.0})


@pytest.mark.parametrize("problem", [swinging, arm, looped])
def test_saving_less_and_resuming_change_no_bit(problem, tmp_path):
    whole = dm.integrate(problem(), "joint-del", h=0.005)
    dm.integrate(problem(), "joint-del", h=0.005, t_end=0.4, save_every=7).save(tmp_path / "run.npz")
    rest = dm.integrate(problem(), "joint-del", h=0.005, resume=dm.load(tmp_path / "run.npz"), save_every=11)
    for key, rows in whole._arrays.items():
        assert rest._arrays[key][-1].tobytes() == rows[-1].tobytes(), key


def test_an_ensemble_runs_in_lanes_with_the_bits_of_single_runs():
    starts = [(20.0, 2.0, 0.01), (0.0, 2.0, 0.01), (-5.0, 0.3, 1e4), (60.0, 1.0, 0.0), (3000.0, 1.0, 0.0)]
    problems = [swinging(speed, parameters={"m": m, "c": c}) for speed, m, c in starts]
    with pytest.warns(dm.ModelWarning):
        runs, alone = dm.ensemble(problems, "joint-del", h=0.01), [outcome(x, "joint-del", h=0.01) for x in problems]
    for found, expected in zip(runs, alone, strict=True):
        assert_same_run(found, expected)


def test_a_pickled_method_and_problem_run_alike():
    method = InJointSpace(Variational(lambda L, q0, q1, h: h * L(q0, (q1 - q0) / h)))
    copies = pickle.loads(pickle.dumps((swinging(), method)))
    assert_same_run(dm.integrate(*copies, h=0.001, t_end=0.1), dm.integrate(swinging(), method, h=0.001, t_end=0.1))


def test_they_compose_and_adapt():
    exact = dm.integrate(swinging(5.0), "joint-galerkin6", h=0.005).q[-1]
    for method, h in [(Composition("joint-del", order=4), 0.01), (Adaptive("joint-galerkin4"), 0.1)]:
        errors = [abs(dm.integrate(swinging(5.0), method, h=h / k).q[-1] - exact).max() for k in (1, 2)]
        assert_close(slopes(errors), 4, 0.2)


def test_an_event_finds_its_time_and_restarts_the_motion():
    stop = dm.Event(
        lambda hinge: hinge.position - 7, joints=["hinge"], direction=1, handler=lambda q, v: (q, -v / 2), name="stop"
    )
    run, exact = (dm.integrate(swinging(events=[stop]), m, h=2e-3) for m in ("joint-galerkin6", "galerkin6"))
    assert len(run.events["stop"].t) == 1
    assert_close(run.events["stop"].t, exact.events["stop"].t, 1e-10)
    assert_close(run.q, exact.q, 1e-9)


def test_limits_are_watched_between_saved_states():
    with pytest.warns(dm.ModelWarning, match=r"'hinge' reached [5-8]\d.* \(limit 50\)"):
        dm.integrate(swinging(80.0), "joint-del", h=1e-3, save_every=1000)


def test_a_crate_slides_and_sticks_on_compliant_contact():
    crate = dm.Body("crate", 5, [0.1, 0.1, 0.1], 0.11 * Z, velocity=2 * X, shapes=[dm.shapes.Box([0.4, 0.4, 0.2])])
    floor = forces.PointContact("crate", stiffness=2e4, damping=200, friction=0.5, name="floor")
    problem = dm.Mechanism([crate], forces=[floor], ground=[dm.shapes.Plane()]).problem(t_end=1.5)
    run, other = (dm.integrate(problem, method, h=1e-3) for method in ("joint-del", "del"))
    assert run.contact("floor").stuck[-1, :4].all()
    assert_close(run.q, other.q, 1e-6)


@pytest.mark.filterwarnings("ignore::discmech.ModelWarning")  # of the joints' limits and friction
@pytest.mark.parametrize("name", ["ur5_robot.urdf", "panda.urdf", "go1.urdf"])
def test_real_robots_take_long_steps(name):
    problem = robots.load(name).problem(t_end=1.0)
    run, fine = (dm.integrate(problem, "joint-del", h=h, save_every=round(0.1 / h)) for h in (1e-2, 1e-3))
    assert_close(run.q[:6], fine.q[:6], 0.03)  # the Panda falls from upright, which soon magnifies any difference


@pytest.mark.filterwarnings("ignore::discmech.ModelWarning")  # of its own floating joint, and of friction
def test_go1_stands_under_a_traced_law():
    go1, legs = robots.load("go1.urdf", floating_base=True), ("FR", "FL", "RR", "RL")
    stance = {f"{leg}_{joint}_joint": x for leg in legs for joint, x in (("hip", 0), ("thigh", 0.8), ("calf", -1.6))}
    feet = {body.name: body.position for body in go1.bodies if body.name.endswith("foot")}
    ground = {"stiffness": 2e4, "damping": 200, "friction": 0.8}
    contacts = [forces.PointContact(foot, points=at, name=foot, **ground) for foot, at in feet.items()]
    go1 = go1.replace(forces=[*go1.forces, *contacts], ground=[dm.shapes.Plane(position=-0.426 * np.cos(0.8) * Z)])

    def pd(state):
        return {k: 80 * (x - state.joint(k).position) - 2 * state.joint(k).velocity for k, x in stance.items()}

    problem = go1.problem(t_end=4, joint_positions=stance, controller=dm.Controller(pd, period=0.002, traced=True))
    run = dm.integrate(problem, "joint-del", h=1e-3, save_every=100)
    trunk, weight = run.body("trunk"), 9.81 * sum(body.mass for body in go1.bodies)
    assert -0.02 < trunk.position[-1, 2] - trunk.position[0, 2] < 0
    assert np.abs(trunk.velocity[-1]).max() < 1e-3
    assert_close(sum(run.contact(foot).force[-1, 0] for foot in feet), weight * Z, 0.05)
