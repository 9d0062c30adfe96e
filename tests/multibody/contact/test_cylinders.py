"""Cylinders that stand, roll, tip and bounce on a plane, beside closed forms."""

from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import discmech as dm
from discmech.shapes import Box, Cylinder, Plane

from support.examples import assert_close, spread

MASS, G = 2.0, 9.81
RIGID, COMPLIANT = ("sequential-impulse", 1e-3), ("del", 5e-4)
BOTH = pytest.mark.parametrize(("method", "h"), [RIGID, COMPLIANT])


def drum(tilt, radius=0.1, length=0.3, height=0.0, **motion):
    """Its axis is tilted from z about x, and its lowest point is at that height."""
    across = MASS * (3 * radius**2 + length**2) / 12
    centre = [0, 0, height + length / 2 * np.cos(tilt) + radius * np.sin(tilt)]
    turn = [np.cos(tilt / 2), np.sin(tilt / 2), 0, 0]
    moments = [across, across, MASS * radius**2 / 2]
    return dm.Body("drum", MASS, moments, centre, quaternion=turn, shapes=[Cylinder(radius, length)], **motion)


def run_on_floor(body, method, h, t_end, *, friction=0.8, gravity=(0, 0, -G)):
    if method == RIGID[0]:
        floor = {"ground": [Plane(friction=friction)]}
    else:
        contact = dm.forces.PointContact("drum", stiffness=2e5, damping=300, friction=friction, name="floor")
        floor = {"ground": [Plane()], "forces": [contact]}
    return dm.integrate(dm.Mechanism([body], gravity=gravity, **floor).problem(t_end=t_end), method, h=h)


def tilt_of(run):
    axis = Rotation.from_quat(np.roll(run.body("drum").quaternion, -1, axis=1)).apply([0, 0, 1])
    return np.arctan2(np.hypot(axis[:, 0], axis[:, 1]), axis[:, 2])


def slope(angle, heading=0.0):
    return G * np.array([np.sin(angle) * np.cos(heading), np.sin(angle) * np.sin(heading), -np.cos(angle)])


@BOTH
@pytest.mark.parametrize("length", [0.3, 0.02])
def test_it_falls_onto_its_end_and_stays_there(method, h, length):
    run = run_on_floor(drum(0.1, length=length, height=0.01), method, h, 2.0)
    sag = MASS * G / (4 * 2e5) * (method == "del")
    assert_close(run.q[-1, 2], length / 2 - sag, 1e-6)
    assert tilt_of(run)[-1] < 2e-5
    assert np.abs(run.v[-1]).max() < 1e-9


@BOTH
def test_it_rolls_down_a_slope_at_two_thirds_of_the_sliding_rate(method, h):
    run = run_on_floor(drum(np.pi / 2), method, h, 1.0, gravity=slope(0.3))
    body = run.body("drum")
    assert_close(body.velocity[-1], [2 / 3 * G * np.sin(0.3), 0, 0], 1e-9 if method == RIGID[0] else 1e-4)
    assert_close(body.angular_velocity[-1, 1] * 0.1, body.velocity[-1, 0], 1e-9 if method == RIGID[0] else 1e-4)
    assert spread(body.position[len(run.t) // 2 :, 2]) < 1e-10  # it does not bump


@BOTH
def test_one_that_is_thrown_slides_and_then_rolls_at_two_thirds_of_its_speed(method, h):
    run = run_on_floor(drum(np.pi / 2, velocity=[1.5, 0, 0]), method, h, 1.0, friction=0.2)
    speed = run.body("drum").velocity[:, 0]
    assert_close(speed, np.maximum(1.5 - 0.2 * G * run.t, 1.0), 3e-3)
    assert_close(speed[-1], 1.0, 1e-9 if method == RIGID[0] else 1e-4)


@BOTH
@pytest.mark.parametrize("heading", [0.0, 0.7])
def test_it_tips_where_its_weight_passes_the_rim(method, h, heading):
    critical = np.arctan(0.1 / 0.15)
    below, above = (
        run_on_floor(drum(0), method, h, 1.0, friction=1.5, gravity=slope(critical + x, heading)) for x in (-0.04, 0.01)
    )
    assert tilt_of(below).max() < 0.02
    assert tilt_of(above).max() > 0.5


@pytest.mark.parametrize(("method", "h", "arm"), [(*RIGID, 0.1), (*COMPLIANT, 0.09)])
def test_one_that_spins_on_its_end_slows_evenly_and_stays_upright(method, h, arm):
    run = run_on_floor(drum(1e-6, angular_velocity=[0, 0, 20]), method, h, 0.5, friction=0.3)
    expected = np.maximum(20 - 0.3 * G * arm / (0.1**2 / 2) * run.t, 0)
    assert_close(run.body("drum").angular_velocity[::100, 2], expected[::100], 0.02)
    assert tilt_of(run).max() < 1e-5


@BOTH
def test_a_leaning_coin_rolls_round_its_circle(method, h):
    """In the steady motion of a thin disc, its lean and its circle fix its rate of precession."""
    lean, r, circle = 0.3, 0.1, 0.4
    rate = np.sqrt(4 * G * np.tan(lean) / (6 * circle + r * np.sin(lean)))
    axis = np.array([0, -np.cos(lean), np.sin(lean)])
    spin = rate * (np.array([0, 0, 1]) - (circle + r * np.sin(lean)) / r * axis)
    coin = drum(np.pi / 2 - lean, r, 1e-6, velocity=[rate * circle, 0, 0], angular_velocity=spin)
    run = run_on_floor(coin, method, h / 5, 1.0)
    assert_close(tilt_of(run), np.pi / 2 - lean, 5e-3)
    assert_close(np.linalg.norm(run.q[:, :2] - [0, circle], axis=1), circle, 5e-3)


@pytest.mark.parametrize("tilt", [0.0, 0.6, np.pi / 2])
def test_an_exact_impact_is_at_the_rim(tilt):
    body = drum(tilt, height=0.1, velocity=[0, 0, -1])
    mechanism = dm.Mechanism([body], ground=[Plane(restitution=1.0)], gravity=[0, 0, 0])
    run = dm.integrate(mechanism.problem(t_end=0.105), "del", h=0.007)
    arm = (0.15 * np.sin(tilt) - 0.1 * np.cos(tilt)) * (tilt == 0.6)
    assert_close(run.body("drum").velocity[-1, 2], -1 + 2 / (1 + MASS * arm**2 / body.inertia[0, 0]), 1e-9)
    assert_close(run.events["rigid impact"].t, 0.1, 1e-12)


@cache
def cart():
    chassis = dm.Body("chassis", 10.0, [0.3, 0.9, 1.0], [0, 0, 0.15], shapes=[Box([0.8, 0.3, 0.1], friction=0.5)])
    places = [np.array([x, y, 0.1]) for x in (-0.3, 0.3) for y in (-0.25, 0.25)]
    half = np.array([0, 0.02, 0])
    wheels = [dm.Body.rod(f"wheel {k}", 1.0, at - half, at + half, radius=0.1) for k, at in enumerate(places)]
    wheels = [wheel.replace(shapes=[Cylinder(0.1, 0.04, friction=0.9)]) for wheel in wheels]
    axles = [dm.joints.Revolute("chassis", x.name, at=x.position, axis=[0, 1, 0]) for x in wheels]
    return dm.Mechanism([chassis, *wheels], axles, ground=[Plane()], gravity=slope(0.2))


def test_a_cart_on_solid_wheels_rolls_without_a_warning():
    run = dm.integrate(cart().problem(t_end=1.0), "sequential-impulse", h=2e-3)
    assert_close(run.body("chassis").velocity[-1], [G * np.sin(0.2) * 14 / 16, 0, 0], 1e-3)


def test_a_cylinder_that_comes_near_a_box_is_named():
    problem = dm.Mechanism([drum(0, height=0.3)], ground=[Box([1, 1, 0.1], friction=0.5)]).problem(t_end=0.3)
    assert not dm.integrate(problem, "sequential-impulse", h=0.005, t_end=0.1).warnings
    with pytest.warns(dm.ModelWarning, match="Cylinders collide as capsules with all but planes.*'drum'"):
        dm.integrate(problem, "sequential-impulse", h=0.005)


def test_a_compliant_contact_takes_boxes_first_and_cylinders_only_on_planes():
    contact = dm.forces.PointContact("drum", stiffness=1e4, name="floor")
    both = drum(0).replace(shapes=[Cylinder(0.1, 0.3), Box([0.1] * 3)])
    run = dm.integrate(dm.Mechanism([both], forces=[contact], ground=[Plane()]).problem(t_end=0.01), "rk4", h=0.01)
    assert run.contact("floor").gap.shape == (2, 8)
    with pytest.raises(dm.ModelError, match="a cylinder can touch only planes, and 'ground' has a Box"):
        dm.Mechanism([drum(0)], forces=[contact], ground=[Plane(), Box([1, 1, 1])])


@pytest.mark.parametrize(
    ("shapes", "ground", "points"),
    [
        ([Box([0.1] * 3), Cylinder(0.1, 0.3)], [Plane()], None),
        ([Box([0.1] * 3), Cylinder(0.3, 0.02, position=[0, 0, -0.14])], [Box([1, 1, 1], position=[0, 0, -0.5])], None),
        ([], [Plane(position=[0, 0, -9]), Cylinder(1, 0.2, position=[0.5, 0, -0.1])], [0, 0, 0.05]),
    ],
)
def test_a_cylinder_that_takes_no_part_is_named_once_it_sinks_in(shapes, ground, points):
    """The body falls 5 cm to touch, which takes 0.101 s."""
    contact = dm.forces.PointContact("drum", stiffness=1e4, points=points, name="floor")
    body = drum(0, height=0.05).replace(shapes=shapes)
    problem = dm.Mechanism([body], forces=[contact], ground=ground).problem(t_end=0.11)
    assert not dm.integrate(problem, "rk4", h=0.01, t_end=0.1).warnings
    with pytest.warns(dm.ModelWarning, match="'floor', a shape that takes no part overlapped"):
        dm.integrate(problem, "rk4", h=0.01)
