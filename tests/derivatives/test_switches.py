"""A derivative that leaves out the movement of a jump says so."""

import numpy as np
import pytest

import discmech as dm

from support.examples import assert_close
from support.flows import check_derivatives


def pushed(forces, **parameters):
    system = dm.System(1, lambda q, v: v @ v / 2, forces=forces, parameters=parameters)
    return dm.flow(dm.Problem(system, q0=[0.3], v0=[0.5], t_end=1), "rk4", h=0.01)


def dropped(contact):
    ball = dm.Body("ball", 1, [0.1] * 3, [0, 0, 0.3], shapes=[dm.shapes.Sphere(0.1)])
    return dm.Mechanism([ball], forces=[contact], ground=[dm.shapes.Plane()]).problem(t_end=0.3)


def slopes_of_the_rebound(f):
    """Of the last vertical velocity by the first height: the flow's, and that over a change of many steps."""
    change = 0.01 * np.eye(12)[2]
    return f.jacobian()[1]["x0"][-1, 8, 2], (f(f.x0 + change) - f(f.x0 - change))[-1, 8] / 0.02


@pytest.mark.parametrize("forces", [lambda q, v: -2 * np.sign(q), lambda q, v: np.where(v > 0, -1.0, 0.2)])
def test_a_force_that_jumps(forces):
    f = pushed(forces)
    f()
    for derivative in (f.jacobian, f.vjp, f.jvp):
        with pytest.warns(dm.ModelWarning, match="The force function jumps at some states"):
            derivative()


def test_kinks_and_jumps_at_set_times_are_sound():
    def forces(q, v, t, table, w):
        kinks = np.where(q > 0.4, 0.4 - q, 0) - np.sign(v) * v**2 + np.interp(q[0], table, [0, 1, 0])
        return kinks + np.where(t < 0.5, w, 0)

    assert pushed(forces, table=[0, 0.5, 2], w=1.0).jacobian()[1]["parameters"]["w"][-1, 0] > 0.1


def test_a_force_on_a_ball_joint_is_sound():
    body = dm.Body("a", 1, [1, 2, 2], [1, 0, 0], quaternion=[0.1, 1, 0, 0])
    spring = dm.forces.Force(lambda ball: -ball.position - ball.velocity, joints="ground-a")
    mechanism = dm.Mechanism([body], [dm.joints.Spherical("ground", "a", at=[0, 0, 0])], forces=[spring])
    check_derivatives(mechanism.problem(t_end=0.1), h=0.02)


def test_on_a_hinge_a_stop_is_sound_and_dry_friction_is_not():
    def swung(force):
        hinge = dm.joints.Revolute("ground", "a", at=[0, 0, 0], axis=[0, 1, 0], name="hinge")
        mechanism = dm.Mechanism(
            [dm.Body("a", 1, [1, 2, 2], [1, 0, 0])], [hinge], forces=[force], parameters={"end": 0.1}
        )
        return dm.flow(mechanism.problem(t_end=0.3, joint_velocities={"hinge": 1}), "joint-rk4", h=0.02)

    stop = dm.forces.JointLimit("hinge", upper=lambda t, end: end, stiffness=100, damping=1)
    assert swung(stop).jacobian()[1]["parameters"]["end"][-1, 0] > 0.1
    with pytest.warns(dm.ModelWarning, match="'dry' jumps at some states"):
        swung(dm.forces.Force(lambda hinge: -np.sign(hinge.velocity), joints="hinge", name="dry")).jacobian()


def test_a_parameter_that_only_switches():
    f = pushed(lambda q, v, t, off, push: [np.where(t < off, push, 0)], off=0.5, push=1.0)
    f.jacobian(wrt=["x0", "push"])
    for derivative in (f.jacobian, lambda: f.jvp()[1]({"parameters": {"off": 1}})):
        with pytest.warns(dm.ModelWarning, match="reads the parameter 'off' only to switch"):
            derivative()


def test_an_event_that_switches_an_auxiliary_state_has_the_whole_derivative():
    on = dm.Auxiliary(lambda q, v: 0.0, initial=1.0)
    system = dm.System(
        1, lambda q, v: v @ v / 2, forces=lambda q, v, on: [on], auxiliary={"on": on}, parameters={"off": 0.43}
    )
    event = dm.Event(lambda q, v, t, off: t - off, handler=lambda q, v: (q, v, {"on": 0.0}))
    J = dm.flow(dm.Problem(system, q0=[0], t_end=1, events=[event]), h=0.1).jacobian()[1]
    assert_close(J["parameters"]["off"][-1], [1 - 0.43, 1, 0], 1e-13)


def test_a_damped_point_that_lands():
    problem = dropped(dm.forces.PointContact("ball", points=[[0, 0, 0.2]], stiffness=1e4, damping=50, name="foot"))
    dm.flow(problem.replace(t_end=0.1), h=1e-4).jacobian()
    with pytest.warns(dm.ModelWarning, match="A point landed in the contact 'foot'"):
        own, wide = slopes_of_the_rebound(dm.flow(problem, h=1e-4))
    assert own < 0 < wide


@pytest.mark.parametrize(
    "contact",
    [
        dm.forces.PointContact("ball", points=[[0, 0, 0.2]], stiffness=1e4),
        dm.forces.HertzContact("ball", modulus=1e6, dissipation=0.3),
    ],
)
def test_a_contact_whose_force_starts_from_zero(contact):
    own, wide = slopes_of_the_rebound(dm.flow(dropped(contact), h=1e-5, save_every=30_000))
    assert abs(own / wide - 1) < 0.02
