"""Compliant contact, against closed forms and the thesis's box."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.spatial.transform import Rotation

import discmech as dm
from discmech.forces import HertzContact, PointContact
from discmech.shapes import Box, Capsule, Plane, Sphere

G, NONE = 9.81, (0, 0, 0)
STEEL = {"modulus": 200e9, "poisson": 0.3}


@pytest.fixture(scope="module")
def box():
    return dm.models.tumbling_box()


@pytest.mark.parametrize("method", ["del", "energy-momentum", "galerkin4"])
def test_the_box_has_the_thesiss_outcome(box, method):
    run = dm.integrate(box, method, h=1e-3)
    floor = run.contact("floor")
    step, vertex = np.argwhere(floor.touching)[0]
    assert (step, vertex) == (102, 0)
    assert floor.touching.any(axis=0).tolist() == [True, True, False, False, True, True, True, True]
    assert floor.mode[-1].tolist() == [1, 1, 1, 1, 4, 4, 4, 4]
    assert run.t[~floor.stuck[:, 4:].all(axis=1)][-1] == pytest.approx(1.28, abs=0.01)
    assert run.body("box").position[-1] == pytest.approx([3.27, 0.03, 0.098], abs=0.005)
    assert floor.force[-1].sum(axis=0) == pytest.approx([0, 0, 70 * G], abs=0.1)
    assert (np.linalg.norm(floor.force[..., :2], axis=2) <= 0.4 * floor.force[..., 2] * (1 + 1e-14)).all()
    assert np.ptp(run.energy - run.work["floor"]) < (1e-11 if method == "energy-momentum" else 1e-3)


@pytest.mark.parametrize("method", ["del", "galerkin4"])
def test_every_step_is_solved_whatever_the_friction(box, method):
    for friction in np.linspace(0.1, 1, 40):
        run = dm.integrate(box.replace(parameters={"friction": friction}), method, h=1e-3, save_every=50)
        assert run.energy[-1] < run.energy[0]


@pytest.mark.parametrize("method", ["del", dm.methods.Composition("rattle", weights=[0.5, 0.5])], ids=["del", "halves"])
def test_modes_and_anchors_survive_a_file_and_an_event(box, method, tmp_path):
    whole = dm.integrate(box, method, h=1e-3)
    watched = box.replace(events=dm.Event(lambda box: box.velocity[2], bodies="box"))
    dm.integrate(watched, method, h=1e-3, t_end=1.2905).save(tmp_path / "run.npz")
    first = dm.load(tmp_path / "run.npz")
    rest = dm.integrate(watched, method, h=1e-3, resume=first)
    assert first.contact("floor").stuck[-1].any()
    assert np.array_equal(rest.contact("floor").force[1:], whole.contact("floor").force[1291:])
    assert np.array_equal(rest.q[1:], whole.q[1291:])
    rest.to_csv(tmp_path / "run.csv")
    assert "contact.floor.force[7][2]" in (tmp_path / "run.csv").read_text()


@pytest.mark.parametrize("method", ["dop853", "projected-rk45", "joint-rk4"])
def test_other_methods_meet_the_floor_in_the_same_step(box, method):
    runs = [dm.integrate(box, name, h=1e-3, t_end=0.12) for name in (method, "galerkin4")]
    assert runs[0].contact("floor").touching.any()
    assert np.abs(runs[0].q - runs[1].q).max() < 1e-6


def on_slope(tangent, **friction):
    angle = np.arctan(tangent)
    normal, down = np.array([np.sin(angle), 0, np.cos(angle)]), np.array([np.cos(angle), 0, -np.sin(angle)])
    sag = 3 * G * np.cos(angle) / 4e5
    pose = {"position": (0.01 - sag) * normal, "quaternion": [np.cos(angle / 2), 0, np.sin(angle / 2), 0]}
    block = dm.Body("block", 3, [0.01, 0.02, 0.03], shapes=Box([0.3, 0.2, 0.02]), **pose)
    contact = PointContact("block", stiffness=1e5, damping=1500, name="slope", **friction)
    run = dm.integrate(dm.Mechanism([block], forces=[contact], ground=Plane(normal=normal)).problem(t_end=1), h=1e-4)
    return run, run.body("block").velocity @ down, angle


@pytest.mark.parametrize(
    ("tangent", "friction"), [(0.39, {}), (0.3, {"tangential_damping": 60}), (0.5, {"static_friction": 0.6})]
)
def test_a_block_sticks_below_the_friction_angle(tangent, friction):
    run, speed, _ = on_slope(tangent, friction=0.4, **friction)
    assert np.abs(speed[-1000:]).max() < 1e-12
    assert np.ptp(run.body("block").position[:, 0]) < 1e-4


@pytest.mark.parametrize(("tangent", "friction"), [(0.41, {}), (0.65, {"static_friction": 0.6})])
def test_a_block_slides_at_the_analytic_rate_above_it(tangent, friction):
    run, speed, angle = on_slope(tangent, friction=0.4, **friction)
    assert (speed[-1] - speed[5000]) / 0.5 == pytest.approx(G * (np.sin(angle) - 0.4 * np.cos(angle)), rel=1e-9)
    assert (run.contact("slope").mode[-1, :4] == 2).all()


def test_a_point_rebounds_as_a_spring_and_damper_that_cannot_pull():
    zeta = 0.7
    contact = PointContact("bead", points=[0, 0, 1e-9], stiffness=2e4, damping=2 * zeta * np.sqrt(2e4 * 2))
    bead = dm.Body("bead", 2, position=[0, 0, 1e-9], velocity=[0, 0, -1])
    run = dm.integrate(dm.Mechanism([bead], forces=contact, ground=Plane(), gravity=NONE).problem(t_end=0.05), h=1e-6)
    assert run.v[-1, 2] == pytest.approx(np.exp(-2 * zeta * np.arccos(zeta) / np.sqrt(1 - zeta**2)), abs=1e-4)


def test_a_blow_between_free_bodies_keeps_their_momenta():
    bodies = [
        dm.Body(
            "die", 1, [0.002] * 3, [0.5, 0.1, 0], quaternion=[3, 1, 1, 0], velocity=[-3, 0, 0.2], shapes=Box([0.1] * 3)
        ),
        dm.Body("slab", 5, [0.3, 0.2, 0.15], angular_velocity=[0.3, 0, 0.5], shapes=Box([0.2, 0.6, 0.8])),
    ]
    blow = PointContact("die", "slab", stiffness=1e5, damping=30, friction=0.5, name="blow")
    run = dm.integrate(dm.Mechanism(bodies, forces=blow, gravity=NONE).problem(t_end=0.3), h=1e-4)
    assert run.body("slab").velocity[-1, 0] < -0.4
    assert max(np.ptp(J, axis=0).max() for J in run.momentum.values()) < 1e-14
    impulse = np.trapezoid(run.contact("blow").force.sum(axis=1), run.t, axis=0)
    assert impulse == pytest.approx(run.v[-1, :3] - run.v[0, :3], abs=0.02)


def test_each_surface_pushes_along_its_normal():
    turn = Rotation.from_rotvec([0.3, -0.5, 0.8])
    pose = {"position": [1, 2, 3], "quaternion": turn.as_quat(scalar_first=True)}
    ground = [Box([2, 4, 1.3], **pose), Capsule(0.6, 0.4, **pose), Sphere(0.5, position=[1, 2, 3])]
    x = np.array([0.3, 0.0, 0.6])
    bead = dm.Body("bead", 1, [1, 1, 1], turn.apply(x) + pose["position"])
    contact = PointContact("bead", points=bead.position, stiffness=100, name="all")
    found = dm.integrate(dm.Mechanism([bead], forces=contact, ground=ground).problem(t_end=0), h=1).contact("all")
    assert found.gap[0] == pytest.approx([-0.05, -0.1, np.linalg.norm(x) - 0.5], abs=1e-15)
    assert found.force[0] == pytest.approx(turn.apply([[0, 0, 5], [6, 0, 8], [0, 0, 0]]), abs=1e-12)


def test_a_point_leaves_a_box_by_the_face_that_it_entered():
    bead = dm.Body("bead", 1, position=[0.499, 0, 0.6], velocity=[0, 0, -1])
    contact = PointContact("bead", points=bead.position, stiffness=1e4)
    problem = dm.Mechanism([bead], forces=contact, ground=Box([1, 1, 1]), gravity=NONE).problem(t_end=0.2)
    assert dm.integrate(problem, h=1e-4).v[-1, :3] == pytest.approx([0, 0, 1], abs=1e-4)


@pytest.mark.parametrize(
    ("position", "twist"), [([0, 0, 0.2], 0), ([0, 0, 0.1999], 0), ([0.05, 1e-5, 0.2], 0), ([0, 0, 0.22], 1e-3)]
)
def test_a_box_rests_on_its_like(position, twist):
    shape = Box([0.4, 0.3, 0.2])
    top = dm.Body("top", 5, [0.1] * 3, position, quaternion=[1, 0, 0, twist], shapes=shape)
    law = {"stiffness": 2e4, "damping": 200, "friction": 0.5}
    contacts = [PointContact("top", **law), PointContact("ground", "top", **law)]
    run = dm.integrate(dm.Mechanism([top], forces=contacts, ground=shape).problem(t_end=0.5), h=1e-3)
    corners = 4 if position[0] else 8
    assert run.q[-1, 2] == pytest.approx(0.2 - 5 * G / (corners * 2e4), abs=2e-5)


def test_a_box_passes_flush_along_its_like():
    shape = Box([0.4, 0.3, 0.2])
    body = dm.Body("passing", 5, [0.1] * 3, [0.5, 0.3 + 1e-9, 0], velocity=[-1, 0, 0], shapes=shape)
    mechanism = dm.Mechanism([body], forces=PointContact("passing", stiffness=2e4), ground=shape, gravity=NONE)
    assert dm.integrate(mechanism.problem(t_end=1), h=1e-3).v[-1, :3] == pytest.approx([-1, 0, 0], abs=1e-12)


def dropped(**options):
    ball = dm.Body("ball", 1, [1e-3] * 3, [0, 0, 0.05 + 1e-5], velocity=[0, 0, -1], shapes=Sphere(0.05))
    contact = HertzContact("ball", name="floor", **STEEL, **options)
    events = [
        dm.Event(lambda ball: ball.position[2] - 0.05, bodies="ball", name="touch"),
        dm.Event(lambda ball: ball.velocity[2], bodies="ball", name="turn"),
    ]
    return dm.Mechanism([ball], forces=contact, ground=Plane(), gravity=NONE).problem(t_end=3e-4, events=events)


def test_hunt_and_crossleys_ball_has_the_known_depth_duration_and_rebound():
    run = dm.integrate(dropped(rule="simbody"), h=5e-8)
    floor = run.contact("floor")
    assert floor.force[2000, 0, 2] / (-floor.gap[2000, 0]) ** 1.5 == pytest.approx(2.31669e10, abs=5e4)
    assert 0.05 - run.events["turn"].q[0, 2] == pytest.approx(7.81299e-5, abs=5e-11)
    assert np.ptp(run.events["touch"].t) == pytest.approx(2.2996e-4, abs=5e-9)
    damped = dm.integrate(dropped(rule="simbody", dissipation=0.08), h=5e-8)
    assert damped.v[-1, 2] == pytest.approx(0.925885, abs=5e-7)


def test_an_elastic_ball_keeps_its_energy_exactly_and_has_hertzs_depth():
    run = dm.integrate(dropped(), "energy-momentum", h=1e-6)
    k = 4 / 3 * np.sqrt(0.05) * 200e9 / (2 * (1 - 0.3**2))
    assert 0.05 - run.events["turn"].q[0, 2] == pytest.approx((5 / (4 * k)) ** 0.4, rel=1e-11)
    assert np.ptp(run.energy) < 1e-12


def test_unlike_spheres_rebound_by_their_shared_dissipation():
    E, nu, c, masses, radii = np.array([[3e9, 14e9], [0.4, 0.42], [0.1, 0.4], [1, 3], [0.05, 0.08]])
    bodies = [
        dm.Body(name, m, [1e-3] * 3, [x, 0, 0], velocity=[v, 0, 0], shapes=Sphere(r))
        for name, m, r, x, v in zip("ab", masses, radii, (0, 0.13001), (1.5, -0.5), strict=True)
    ]
    contact = HertzContact("a", "b", modulus=E, poisson=nu, dissipation=c, name="hit")
    run = dm.integrate(dm.Mechanism(bodies, forces=contact, gravity=NONE).problem(t_end=2e-3), h=2e-7)
    compliance = (1 - nu**2) / E
    a = 1.5 * (compliance @ c) / compliance.sum() * 2
    e = brentq(lambda e: a * (1 + e) - np.log((1 + a) / (1 - a * e)), 0.1, 1)
    assert run.v[-1, 7] - run.v[-1, 0] == pytest.approx(2 * e, rel=1e-7)
    hit, k = run.contact("hit"), 4 / 3 * np.sqrt(radii.prod() / radii.sum()) / compliance.sum()
    rate = run.v[1000, 0] - run.v[1000, 7]
    assert hit.force[1000, 0, 0] == pytest.approx(-k * (-hit.gap[1000, 0]) ** 1.5 * (1 + a / 2 * rate), rel=1e-12)
    assert np.ptp(run.momentum["linear"], axis=0).max() < 1e-14


def test_a_sliding_ball_ends_rolling_at_five_sevenths_of_its_speed():
    ball = dm.Body("ball", 2, [0.4 * 2 * 0.1**2] * 3, [0, 0, 0.1], velocity=[2, 0, 0], shapes=Sphere(0.1))
    contact = HertzContact("ball", modulus=[np.inf, 1e8], dissipation=20, friction=0.3, name="floor")
    run = dm.integrate(dm.Mechanism([ball], forces=contact, ground=Plane()).problem(t_end=0.4), h=1e-4)
    assert run.v[-1, 0] == pytest.approx(10 / 7, rel=1e-6)
    assert run.t[run.contact("floor").stuck[:, 0].argmax()] == pytest.approx(4 / (7 * 0.3 * G), abs=3e-4)


def test_a_run_cannot_be_resumed_on_another_floor():
    run = dm.integrate(dropped(), h=1e-6, t_end=1e-6)
    with pytest.raises(dm.ModelError, match="another system"):
        dm.integrate(dropped(dissipation=0.1), h=1e-6, resume=run)


@pytest.mark.parametrize(
    ("contact", "message"),
    [
        (
            lambda: PointContact("ball", stiffness=1),
            "needs a Box or Cylinder in the `shapes` of body 'ball', or else `points`",
        ),
        (lambda: PointContact("ball", stiffness=1, points=[0, 0, 0]), "in the mechanism's `ground`"),
        (lambda: PointContact("ball", "wall", stiffness=1), "Unknown body 'wall'"),
        (lambda: PointContact("ball", "ball", stiffness=1), "two bodies"),
        (lambda: PointContact("ball", stiffness=0), "stiffness must be positive"),
        (lambda: PointContact("ball", stiffness=1, damping=-1), "must not be negative"),
        (lambda: PointContact("ball", stiffness=1, friction=0.5, static_friction=0.4), "at least its friction"),
        (lambda: PointContact("ball", stiffness=1, points=[[1, 2]]), "rows of three"),
        (lambda: HertzContact("ball", modulus=1), "needs a Sphere or Plane"),
        (lambda: HertzContact("ball", modulus=np.inf), "finite for one body"),
        (lambda: HertzContact("ball", modulus=1, poisson=0.6), "at most 0.5"),
        (lambda: HertzContact("ball", modulus=[1, 2, 3]), "one number or two"),
        (lambda: HertzContact("ball", modulus=1, rule="hertz"), "Choose from: classical, simbody"),
    ],
)
def test_bad_contacts_are_refused(contact, message):
    with pytest.raises(dm.ModelError, match=message):
        dm.Mechanism([dm.Body("ball", 1, shapes=Sphere(1))], forces=contact())


@pytest.mark.parametrize(
    ("law", "message"),
    [
        ({"friction": lambda t, mu: mu - 0.4}, "'floor' is unusable.*friction must not be negative"),
        ({"threshold": lambda t: t}, "At t = 0.*threshold must be positive"),
        ({"friction": 0.4, "static_friction": lambda t, mu: mu}, "static_friction, 0.3, must be at least"),
        ({"damping": lambda t: [t, t]}, "damping of the contact 'floor' must be one number"),
        ({"friction": lambda t, nu: nu}, "Unknown argument 'nu'[^_]*$"),
    ],
)
def test_coefficients_that_are_functions_are_checked_too(law, message):
    contact = PointContact("bead", points=[0, 0, 0], stiffness=1, name="floor", **law)
    with pytest.raises(dm.ModelError, match=message):
        mechanism = dm.Mechanism([dm.Body("bead", 1)], forces=contact, ground=Plane(), parameters={"mu": 0.5})
        mechanism.problem(t_end=1).replace(parameters={"mu": 0.3})


def test_an_equilibrium_is_found_from_above_and_on_a_slope():
    body = dm.Body("block", 3, [0.1] * 3, [0, 0, 0.0999], shapes=Box([0.3, 0.3, 0.2]))
    level = dm.Mechanism([body], forces=PointContact("block", stiffness=1e4, friction=0.5), ground=Plane())
    found = dm.equilibrium(level.problem(t_end=0.1).replace(q0=[0, 0, 0.2, 1, 0, 0, 0]))
    assert found.q0[2] == pytest.approx(0.1 - 3 * G / 4e4, abs=1e-13)
    leaning = dm.equilibrium(level.replace(gravity=[1, 0, -G]).problem(t_end=0.1))
    assert leaning.q0[0] > 3 / 4e4
    assert np.abs(dm.integrate(leaning.replace(t_end=0.2), h=1e-3).v).max() < 1e-10
