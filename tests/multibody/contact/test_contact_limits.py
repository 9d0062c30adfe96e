"""A run that meets a limit of sequential impulses, or of compliant contact, says so."""

import warnings

import numpy as np
import pytest

import discmech as dm
from discmech import forces, joints, shapes
from discmech.methods import SequentialImpulse

from support import robots

METHOD, NONE = "sequential-impulse", (0, 0, 0)


def said(problem, method=METHOD, **options):
    with pytest.warns(dm.ModelWarning):
        return " ".join(dm.integrate(problem, method, **options).warnings)


def cube(name, mass, height, **surface):
    return dm.Body(name, mass, [mass / 6] * 3, [0, 0, height], shapes=[shapes.Box([1, 1, 1], **surface)])


def wheel(*loads, **options):
    hinge = joints.Revolute("ground", "wheel", at=NONE, axis=[0, 1, 0], name="hinge", **options)
    return dm.Mechanism([dm.Body("wheel", 1, [0.1] * 3)], [hinge], forces=loads, parameters={"k": 1.0})


def test_a_start_outside_the_limits():
    message = said(robots.load("kinova.urdf").problem(t_end=0.05), h=1e-3)
    assert "starts beyond the limit of joint" in message and "joint_2'" in message
    assert "did not hold" not in message
    dm.integrate(wheel(limits=(0, 1)).problem(t_end=0.1), METHOD, h=0.01)


def test_a_constraint_that_drives_a_joint_through_its_limit():
    driven = wheel(limits=(-1, 0.2)).replace(constraints=[dm.constraints.Prescribed("hinge", lambda t: t * t)])
    assert "'Prescribed hinge'" in said(driven.problem(t_end=2), h=0.01)


def test_a_box_and_a_plane_of_which_neither_is_solid():
    mechanism = dm.Mechanism([cube("crate", 1, 0.6)], ground=[shapes.Plane()])
    assert "body 'crate', since neither shape is solid" in said(mechanism.problem(t_end=1), h=0.01)
    dm.integrate(mechanism.problem(t_end=0.1), METHOD, h=0.01)
    dm.integrate(mechanism.replace(collisions={("crate", "ground"): False}).problem(t_end=1), METHOD, h=0.01)


def test_a_heavy_box_that_sinks_through_a_light_one():
    def stack(mass):
        return dm.Mechanism([cube("a", 1, 0.5, friction=0.5), cube("b", mass, 1.5)], ground=[shapes.Plane()])

    assert "sank into each other: " in said(stack(1e4).problem(t_end=2), h=1 / 60)
    dm.integrate(stack(100).problem(t_end=2), METHOD, h=1 / 60)


def test_a_crash_that_the_next_steps_undo_is_no_failure():
    assert not dm.integrate(dm.models.ragdolls(30), METHOD, h=1 / 60, t_end=4, save_states=False).warnings


def test_a_chain_whose_tension_is_too_great_for_the_step():
    assert "shook to and fro" in said(dm.models.heavy_chain(), h=1 / 60, save_states=False)


@pytest.mark.parametrize("kind", [forces.Potential, forces.Force])
def test_a_spring_that_is_too_stiff_for_the_step(kind):
    law = (lambda j, k: k * j.position**2 / 2) if kind is forces.Potential else (lambda j, k: -k * j.position)
    problem = wheel(kind(law, joints="hinge")).problem(t_end=0.3, joint_positions={"hinge": 1e-3})
    dm.integrate(problem.replace(parameters={"k": 0.1 * 50**2}), METHOD, h=0.01)
    for frequency in (210, 500):
        assert "'wheel'" in said(problem.replace(parameters={"k": 0.1 * frequency**2}), h=0.01)


def test_dry_friction_that_chatters():
    brake = forces.Force(lambda j: -200 * np.tanh(j.velocity / 0.01), joints="hinge")
    assert "shook" in said(wheel(brake).problem(t_end=0.1, joint_velocities={"hinge": 5}), h=1e-3)


def test_a_gyroscopic_force_that_spirals_out():
    field = forces.Force(lambda b: (np.cross(b.velocity, [0, 0, 5]), np.zeros(3)), bodies="ion")
    mechanism = dm.Mechanism([dm.Body("ion", 1, [0.1] * 3, velocity=[1, 0, 0])], forces=[field], gravity=NONE)
    assert "gained" in said(mechanism.problem(t_end=10), h=0.01)
    dm.integrate(mechanism.problem(t_end=1), METHOD, h=1e-3)


def test_the_energy_that_an_event_gives_is_no_gain():
    kick = dm.Event(lambda q, v: q[2] + 0.3, direction=-1, handler=lambda q, v: (q, -3 * v))
    problem = dm.Mechanism([dm.Body("ball", 1, [0.1] * 3)]).problem(t_end=3, events=[kick])
    run = dm.integrate(problem, METHOD, h=0.01)
    assert run.energy[-1] > 20 and not run.warnings


def test_damping_that_the_sweeps_do_not_deliver():
    problem = robots.load("allegro_right_hand.urdf").problem(t_end=0.3, joint_positions={"joint_12.0": 0.5})
    assert "less than half the damping of the force 'joint_" in said(
        problem, SequentialImpulse(reduced=False, sweeps=3), h=1e-3
    )


def test_a_rod_that_turns_through_a_post_is_reported_just_when_it_does():
    rod = dm.Body("rod", 1, [1e-3, 0.08, 0.08], [0.5, 0, 0], shapes=[shapes.Box([1, 0.02, 0.02], friction=0)])
    hinge = joints.Revolute("ground", "rod", at=NONE, axis=[0, 0, 1], name="hinge")
    mechanism = dm.Mechanism([rod], [hinge], ground=[shapes.Capsule(0.01, 1, position=[-0.9, 0, 0])], gravity=NONE)
    outcomes, method = set(), SequentialImpulse(repair_trees=False)
    for angle in np.linspace(0, 1, 20):
        problem = mechanism.problem(t_end=0.09, joint_positions={"hinge": angle}, joint_velocities={"hinge": 80})
        with warnings.catch_warnings(action="ignore"):
            run = dm.integrate(problem, method, h=0.01)
        outcomes.add((bool(run.q[:, 1].min() < -0.1), "passed through another" in " ".join(run.warnings)))
    assert outcomes == {(False, False), (True, True)}


def drop(ground, *, speed=1, height=0.1004, t_end=0.05, damping=0):
    box = dm.Body("box", 1, [0.01] * 3, [0, 0, height], velocity=[0, 0, -speed], shapes=[shapes.Box([0.2] * 3)])
    contact = forces.PointContact("box", stiffness=1e5, damping=damping, name="floor")
    return dm.Mechanism([box], forces=[contact], ground=[ground], gravity=NONE).problem(t_end=t_end)


@pytest.mark.parametrize("method", ["del", "rattle", METHOD])
def test_a_compliant_touch_that_is_too_short_for_the_step(method):
    problem = drop(shapes.Plane())
    assert abs(dm.integrate(problem, method, h=2e-4).v[-1, 2] - 1) < 0.02
    assert "'floor' lasted only a few steps" in said(problem, method, h=5e-3)


@pytest.mark.parametrize(
    ("message", "ground", "options"),
    [
        ("halfway through", shapes.Box([1, 1, 0.004]), {"speed": 100, "height": 0.107, "t_end": 0.002}),
        ("no corner touched", shapes.Box([0.05, 1, 0.1]), {"height": 0.16}),
        ("no corner touched", shapes.Sphere(0.05), {"height": 0.16}),
        ("became negative", shapes.Plane(), {"damping": lambda t: 10 - 1000 * t}),
    ],
)
def test_what_a_compliant_contact_cannot_do(message, ground, options):
    text = said(drop(ground, **options), "del", h=1e-4)
    assert message in text and "'floor'" in text


def test_a_rotor_that_the_repair_slows_down():
    hinge = joints.Revolute("ground", "rotor", at=NONE, axis=[0, 0, 1], name="hinge")
    mechanism = dm.Mechanism([dm.Body("rotor", 1, [1e-3] * 3, [0.3, 0, 0])], [hinge])
    problem = mechanism.problem(t_end=1, joint_velocities={"hinge": 50})
    assert "lost" in said(problem, h=1e-3)
    dm.integrate(problem, METHOD, h=2e-5, save_states=False)


@pytest.fixture(scope="module")
def overdamped():
    loads = forces.JointSpring("hinge", stiffness=2e3), forces.JointDamper("hinge", damping=500)
    return wheel(*loads, forces.Actuator("hinge", lambda t: 900 * np.cos(3 * t))).replace(gravity=NONE)


@pytest.mark.parametrize("steps", [1, 3, 12, 500])
def test_an_overdamped_spring_under_a_load_is_sound(overdamped, steps):
    for angle in (0, -0.4, 0.45):
        problem = overdamped.problem(t_end=0.01 * steps, joint_positions={"hinge": angle})
        assert not dm.integrate(problem, METHOD, h=0.01).warnings


def test_a_deep_overlap_at_the_start_is_told_though_the_shapes_rebound():
    ball = dm.Body("ball", 1, [0.004] * 3, [0, 0, 0.05], velocity=[0, 0, -2], shapes=[shapes.Sphere(0.1)])
    message = said(dm.Mechanism([ball], ground=[shapes.Plane(restitution=0.8)]).problem(t_end=0.2), h=0.01)
    assert "overlap deeply at the start: (the ground and body 'ball')" in message and "sank" not in message


def test_a_small_loss_beside_the_work_of_a_drive_is_no_failure():
    hinge = joints.Revolute("ground", "arm", at=NONE, axis=[0, 1, 0], name="hinge")
    loads = [forces.Actuator("hinge", 20.0), forces.JointDamper("hinge", damping=2)]
    fan = dm.Mechanism([dm.Body("arm", 1, [0.02, 0.1, 0.1], [0, 0, -0.5])], [hinge], forces=loads, gravity=NONE)
    assert abs(dm.integrate(fan.problem(t_end=20), METHOD, h=1e-3).joint("hinge").velocity[-1] - 10) < 0.1
    assert "lost" in said(fan.problem(t_end=20), h=0.04)


def test_reversals_that_a_controller_commands_are_not_shaking():
    def law(s):
        return [-20 * np.sign(5 * (s.joint("hinge").position - 0.5) + s.joint("hinge").velocity)]

    mechanism = wheel(forces.Potential(lambda j, k: k * j.position**2 / 2, joints="hinge"))
    problem = mechanism.problem(t_end=2, controller=dm.Controller(law, period=0.005))
    assert abs(dm.integrate(problem, METHOD, h=0.005).joint("hinge").position[-1] - 0.5) < 0.11
    assert "shook" in said(problem.replace(parameters={"k": 0.1 * 420**2}), h=0.005, t_end=0.2)


def test_reversals_that_a_handler_makes_are_not_shaking():
    flip = dm.Event(every=0.01, handler=lambda q, v: (q, -v))
    dm.integrate(wheel().problem(t_end=0.5, joint_velocities={"hinge": 5}, events=[flip]), METHOD, h=0.01)


def test_a_box_that_a_handler_puts_back_starts_afresh():
    box = dm.Body("box", 1, [0.01] * 3, [0, 0, 0.2], velocity=[4, 0, 0], shapes=[shapes.Box([0.1] * 3)])
    touch = forces.PointContact("box", stiffness=1e4, damping=50)
    mechanism = dm.Mechanism([box], forces=[touch], ground=[shapes.Box([1, 1, 0.2])])
    back = dm.Event(every=0.6, handler=lambda q, v: (problem.q0, problem.v0))
    problem = mechanism.problem(t_end=1, events=[back])
    run = dm.integrate(problem, h=2e-4)
    np.testing.assert_allclose(run.q[-1], run.q[2000], atol=1e-9)


def test_a_rod_that_a_handler_puts_back_passes_through_nothing():
    rod = dm.Body("rod", 1, [1e-3, 0.08, 0.08], [0.5, 0, 0], shapes=[shapes.Box([1, 0.02, 0.02], friction=0)])
    hinge = joints.Revolute("ground", "rod", at=NONE, axis=[0, 0, 1], name="hinge")
    mechanism = dm.Mechanism([rod], [hinge], ground=[shapes.Capsule(0.01, 1, position=[-0.9, 0, 0])], gravity=NONE)
    beyond = mechanism.problem(t_end=1, joint_positions={"hinge": 3.4})
    jump = dm.Event(times=[0.03], handler=lambda q, v: (beyond.q0, beyond.v0))
    problem = mechanism.problem(
        t_end=0.06, joint_positions={"hinge": 1.4}, joint_velocities={"hinge": 50}, events=[jump]
    )
    dm.integrate(problem, SequentialImpulse(repair_trees=False), h=0.01)


def test_a_shape_that_a_handler_puts_under_the_ground_has_not_passed_through():
    sink = dm.Event(times=[0.05], handler=lambda q, v: (q - 2 * np.eye(7)[2], v))
    mechanism = dm.Mechanism([cube("crate", 1, 1)], ground=[shapes.Plane()])
    dm.integrate(mechanism.problem(t_end=0.1, events=[sink]), METHOD, h=0.01)
