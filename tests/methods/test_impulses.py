"""Stepping by sequential impulses."""

from contextlib import nullcontext
from functools import cache
from itertools import combinations_with_replacement

import numpy as np
import pytest
from joint_space import five_link_energy

import discmech as dm
from discmech import joints, shapes
from discmech.methods import SequentialImpulse

from support import robots
from support.examples import assert_close, slopes, spread
from support.linkage import four_bar
from support.solids import SOLIDS, ball, block, encounter

METHOD = "sequential-impulse"
FREE = SequentialImpulse(reduced=False)


def test_the_sweeps_are_projected_gauss_seidel_iterate_for_iterate():
    # Two links of one tree touch the floor and each other's free ball, and the elbow is on its limit.
    bodies = [ball("a", 2.0, [0.6, 0, 0.1]), ball("b", 0.7, [1.1, 0.3, 0.1]), ball("c", 1.3, [1.22, 0.46, 0.1])]
    links = [
        joints.Spherical("ground", "a", at=[0, 0.1, 0.5], name="shoulder"),
        joints.Revolute("a", "b", at=[0.8, 0.1, 0.4], axis=[0.2, 1, 0.1], limits=(-1, 0), name="elbow"),
    ]
    mechanism = dm.Mechanism(bodies, links, ground=[shapes.Plane(friction=0.3)], collisions={("b", "c"): True})
    mechanism = mechanism.replace(
        bodies=[*bodies[:2], ball("c", 1.3, [1.22, 0.46, 0.1], friction=0.3, velocity=[-1, -0.5, 0])]
    )
    problem = mechanism.problem(t_end=0.01, joint_velocities={"shoulder": [0.3, 0.6, 1.0], "elbow": -0.2})
    tree, h = mechanism.joint_space(), 0.01
    q, v = tree.state(problem)
    predicted = v + h * tree.forward_dynamics(q, v, 0)

    elbow = np.eye(tree.size)[tree.slices["elbow"]][0]
    rows, targets, leaders = [elbow, -elbow], [-1 / h, 0], [None, None]
    for first, second, at, normal in [
        (None, "a", [0.6, 0, 0], [0, 0, 1]),
        (None, "b", [1.1, 0.3, 0], [0, 0, 1]),
        (None, "c", [1.22, 0.46, 0], [0, 0, 1]),
        ("b", "c", [1.16, 0.38, 0.1], [0.6, 0.8, 0]),
    ]:
        J = tree.jacobian(q, second, at=at)[:3] - (tree.jacobian(q, first, at=at)[:3] if first else 0)
        slip = J @ predicted - normal @ J @ predicted * np.array(normal)
        along = slip / np.linalg.norm(slip)
        leaders += [None, len(rows), len(rows)]
        rows += [direction @ J for direction in (normal, along, np.cross(normal, along))]
        targets += [0, 0, 0]
    J = np.array(rows)
    responses = tree.forward_dynamics(q, 0, J) - tree.forward_dynamics(q, 0, 0)  # by test impulses
    A, b, impulses, found = J @ responses.T, targets - J @ predicted, np.zeros(len(J)), []
    for sweeps in range(1, 5):
        for i, leader in enumerate(leaders):
            bounds = (0, np.inf) if leader is None else (-0.3 * impulses[leader], 0.3 * impulses[leader])
            impulses[i] = np.clip(impulses[i] + (b[i] - A[i] @ impulses) / A[i, i], *bounds)
        run = dm.integrate(problem, SequentialImpulse(sweeps=sweeps, repair_trees=False), h=h)
        found.append(tree.state(run)[1][-1])
        assert_close(found[-1], predicted + impulses @ responses, 1e-12)
    assert abs(found[-1] - found[-2]).max() > 1e-5 and (impulses[[1, 8, 11]] > 0).all()


def test_the_spinning_cube_speeds_up_without_the_repair():
    def speeds(method):
        return np.linalg.norm(dm.integrate(dm.models.spinning_cube(), method, h=1 / 60).body("cube").velocity, axis=1)

    with pytest.warns(dm.ModelWarning, match="gained .* of energy.*'cube'"):
        plain = speeds(SequentialImpulse(repair_bodies=False))
    np.testing.assert_allclose(plain[[0, 1, 60, 120, 180]], [20.4546, 21.4309, 336.963, 5556.28, 91619.3], rtol=3e-6)
    assert spread(speeds(METHOD)) < 1e-13


def test_the_pendulum_blows_up_without_the_second_repair_and_is_damped_with_it():
    plain, repaired = (five_link_energy(SequentialImpulse(repair_trees=repair))[1] for repair in (False, True))
    assert_close(plain[:1500], five_link_energy("joint-semi-implicit-euler")[1][:1500], 1e-6)
    assert plain.max() > 1000 and repaired.max() < 1.01 and repaired[-1] < 0.7


def test_a_thin_body_tumbles_without_gaining_energy():
    rod = dm.Body("rod", 1, [0.002, 0.08, 0.1], angular_velocity=[40, 9, 3])
    assert (
        spread(dm.integrate(dm.Mechanism([rod], gravity=[0, 0, 0]).problem(t_end=60), METHOD, h=1 / 60).energy) < 1e-9
    )


@cache
def driven_loop():
    """A problem, and an accurate run of it."""
    mechanism = four_bar().replace(
        forces=[dm.forces.JointDamper("D", damping=0.3)],
        constraints=[dm.constraints.Prescribed("A", lambda t: 3 * t * t)],
    )
    problem = mechanism.problem(t_end=0.8)
    return problem, dm.integrate(problem, "joint-rk4", h=1e-3)


@pytest.mark.parametrize("reduced", [True, False, ["B"]], ids=str)
def test_every_form_converges_on_a_driven_loop_and_counts_the_work(reduced):
    (problem, exact), method = driven_loop(), SequentialImpulse(reduced=reduced, sweeps=300)
    runs = [dm.integrate(problem, method, h=h) for h in (1e-3, 5e-4)]
    for quantity in (lambda run: run.v[-1], lambda run: np.array([work[-1] for work in run.work.values()])):
        assert_close(slopes([abs(quantity(run) - quantity(exact)).max() for run in runs]), 1, 0.1)


@pytest.mark.parametrize("heading", [0, 0.6])
def test_the_friction_angle_and_the_sliding_distance(heading):
    direction = np.array([np.cos(heading), np.sin(heading), 0])
    for slope in (0.395, 0.405):
        run = dm.integrate(block().problem(t_end=2, parameters={"pull": slope * 2 * 9.81 * direction}), METHOD, h=0.005)
        assert_close(run.body("block").velocity[-1], 2 * 9.81 * max(slope - 0.4, 0) * direction, 1e-6)
        assert_close(run.rigid_contact("block")[-1, :3], 2 * 9.81 * ([0, 0, 1] - min(slope, 0.4) * direction), 1e-6)
    run = dm.integrate(block().problem(t_end=1).replace(v0=[*3 * direction, 0, 0, 0, 0]), METHOD, h=1e-3)
    assert_close(run.body("block").position[-1, :2], (9 / (2 * 0.4 * 9.81) - 3e-3 / 2) * direction[:2], 1e-5)


def test_a_sliding_ball_ends_rolling_at_five_sevenths():
    mechanism = dm.Mechanism([ball("ball", 3, [0, 0, 0.1], velocity=[7, 0, 0])], ground=[shapes.Plane(friction=0.5)])
    motion = dm.integrate(mechanism.problem(t_end=1), METHOD, h=0.01).body("ball")
    assert_close([motion.velocity[-1], motion.angular_velocity[-1]], [[5, 0, 0], [0, 50, 0]], 1e-9)


def test_rebound_heights_and_coming_to_rest():
    mechanism = dm.Mechanism([ball("ball", 3, [0, 0, 1.1], restitution=0.7)], ground=[shapes.Plane()])
    height = dm.integrate(mechanism.problem(t_end=4), METHOD, h=1e-4).body("ball").position[:, 2] - 0.1
    peaks = height[1:-1][(height[1:-1] > height[:-2]) & (height[1:-1] >= height[2:])]
    assert_close(peaks[:4], 0.49 ** np.arange(1, 5), 5e-4)
    assert_close(height[-1000:], 0, 1e-12)


PAIRS = list(combinations_with_replacement(SOLIDS, 2))


@pytest.mark.parametrize("pair", PAIRS, ids="-".join)
def test_an_elastic_blow_keeps_momentum_and_energy_and_converges_to_the_exact_one(pair):
    run, exact = dm.integrate(encounter(*pair), METHOD, h=1e-4), dm.integrate(encounter(*pair), "del", h=1e-3)
    assert len(exact.events["rigid impact"]) >= 1
    assert max(map(spread, [run.energy, *run.momentum.values()])) < 1e-11
    assert max(map(spread, exact.momentum.values())) < 1e-13
    assert_close(run.v[-1], exact.v[-1], 1e-2)


def test_a_stack_of_ten_stands():
    run = dm.integrate(dm.models.cube_stack(10), METHOD, h=1 / 60)
    assert_close(run.q.reshape(-1, 10, 7)[..., :3] - np.outer(np.arange(10) + 0.5, [0, 0, 1]), 0, 0.035)
    assert_close(run.rigid_contact("cube0")[300:, 2].mean(), 9.81, 0.01)


@pytest.mark.parametrize(
    ("problem", "method", "h"),
    [
        (lambda: dm.models.cube_stack(30, lowest=3, spacing=1.1), METHOD, 1 / 60),
        (lambda: dm.models.ragdolls(3), METHOD, 1 / 60),
        (lambda: dm.models.ragdolls(3), FREE, 1 / 60),
        (lambda: dm.models.falling_chains(4), METHOD, 1 / 60),
    ],
)
def test_scenes_lose_their_energy_and_nothing_falls_through(problem, method, h):
    run = dm.integrate(problem(), method, h=h, t_end=20, save_every=10)
    assert run.energy.max() == run.energy[0] and np.ptp(run.energy[-10:]) < 1e-3 * run.energy[0]
    assert run.q[-1].reshape(-1, 7)[:, 2].min() > 0.04


def test_the_heavy_chain_parts_under_free_impulses_and_holds_as_an_island():
    problem = dm.models.heavy_chain()
    held = dm.integrate(problem, SequentialImpulse(warm_start=False), h=1 / 120)
    with pytest.warns(dm.ModelWarning):
        parted = dm.integrate(problem, SequentialImpulse(reduced=False, warm_start=False), h=1 / 120)
    assert "joint 'link4'" in parted.warnings[0] and "came apart" in parted.warnings[0]
    assert parted.constraint_error.max() > 0.1 and held.constraint_error.max() < 1e-13
    assert held.body("crate").position[-1, 0] > 3 and held.energy.max() == held.energy[0]


def test_the_grid_finds_every_pair():
    random = np.random.default_rng(0)
    radii, centres = np.append(random.uniform(0.1, 0.5, 150), 4), random.uniform(-4, 4, (151, 3))
    balls = [
        ball(f"{k}", 1, centres[k], radius=radii[k], velocity=centres[-1] - centres[k], friction=0.0)
        for k in range(150)
    ]
    balls.append(ball("150", 1e6, centres[-1], radius=4))
    with pytest.warns(dm.ModelWarning, match="overlap deeply at the start"):
        run = dm.integrate(dm.Mechanism(balls, gravity=[0, 0, 0]).problem(t_end=1e-9), METHOD, h=1e-9)
    overlapping = np.linalg.norm(centres[:, None] - centres, axis=2) + 99 * np.eye(151) < radii[:, None] + radii
    touched = np.array([run.rigid_contact(f"{k}")[-1].any() for k in range(151)])
    # Where a third ball takes part, it may part the two without a push between them.
    degrees = overlapping.sum(axis=1)
    couples = (degrees == 1) & ((overlapping @ degrees == 1) | overlapping[:, -1])
    assert couples.sum() > 40 and touched[couples].all() and not touched[degrees == 0].any()


def test_which_bodies_collide():
    bodies = [ball("a", friction=0.5), ball("b", position=[0.15, 0, 0])]
    slide = joints.Prismatic("a", "b", at=[0, 0, 0], axis=[1, 0, 0], name="slide")
    for links, collisions, parted in [([slide], {}, 0), ([slide], {("b", "a"): True}, 1), ([], {("a", "b"): False}, 0)]:
        mechanism = dm.Mechanism(bodies, links, collisions=collisions, gravity=[0, 0, 0])
        with pytest.warns(dm.ModelWarning, match="start: .body 'a' and body 'b'") if parted else nullcontext():
            run = dm.integrate(mechanism.problem(t_end=1), METHOD, h=0.01)
        assert_close(run.q[-1, 7] - run.q[-1, 0], 0.15 + 0.049 * parted, 1e-8)
        assert not run.v.any()  # an overlap is undone without a kick


def arm(*constraints, limits=None):
    body = dm.Body("arm", 2.0, [0.02, 0.1, 0.1], [0.5, 0, 0])
    hinge = joints.Revolute("ground", "arm", at=[0, 0, 0], axis=[0, 1, 0], limits=limits, name="hinge")
    return dm.Mechanism([body], [hinge], constraints=constraints)


@pytest.mark.parametrize("method", [METHOD, FREE], ids=["reduced", "free"])
def test_a_limit_stops_a_joint_and_the_reaction_knows(method):
    hinge = dm.integrate(arm(limits=(-np.inf, 0.6)).problem(t_end=2), method, h=0.005).joint("hinge")
    assert hinge.position.max() < 0.6 + 1e-4
    assert_close([hinge.position[-1], hinge.velocity[-1]], [0.6, 0], 1e-4)
    assert_close(hinge.reaction[-1], [0, 0, 2 * 9.81, 0, 0, 0], 1e-6)


def test_a_motor_follows_its_velocity_as_far_as_its_effort_allows():
    run = dm.integrate(arm(dm.constraints.Motor("hinge", np.cos)).problem(t_end=1), METHOD, h=0.01)
    assert_close(run.joint("hinge").velocity[1:], np.cos(run.t[:-1]), 1e-13)
    weak = arm(dm.constraints.Motor("hinge", 5.0, effort=1.5)).replace(gravity=[0, 0, 0])
    run = dm.integrate(weak.problem(t_end=3), SequentialImpulse(repair_trees=False), h=0.01)
    assert_close(run.joint("hinge").velocity, np.minimum(1.5 / 0.6 * run.t, 5), 1e-12)
    with pytest.raises(dm.ModelError, match=r"the motor 'Motor hinge', which 'del' cannot do.*'sequential-impulse'"):
        dm.integrate(weak.problem(t_end=1), h=0.01)


def test_it_saves_resumes_and_ends_between_steps(tmp_path):
    problem = dm.models.ragdolls(3)
    whole = dm.integrate(problem, METHOD, h=0.01, t_end=2)
    dm.integrate(problem, METHOD, h=0.01, t_end=1.2 + 1e-9, save_every=7).save(tmp_path / "half.npz")
    half = dm.load(tmp_path / "half.npz")
    assert_close(half.q[-1], whole.q[120], 1e-7)
    rest = dm.integrate(problem, METHOD, h=0.01, t_end=2, resume=half)
    assert np.array_equal(rest.q[1:], whole.q[121:])
    assert np.array_equal(rest.rigid_contact("chest0")[1:], whole.rigid_contact("chest0")[121:])


@pytest.mark.parametrize(
    ("message", "make"),
    [
        ("friction must not be negative", lambda: shapes.Sphere(1, friction=-1)),
        ("restitution must be from 0 to 1", lambda: shapes.Plane(restitution=1.1)),
        ("sweeps must be a positive", lambda: SequentialImpulse(sweeps=0)),
        ("share from 0 to 1", lambda: SequentialImpulse(correction=2)),
        ("Unknown joint 'knee'", lambda: dm.integrate(arm().problem(t_end=1), SequentialImpulse(reduced="knee"), h=1)),
        ("needs a dm.Mechanism", lambda: dm.integrate(dm.models.kepler(), METHOD, h=1)),
        ("cannot run backwards", lambda: dm.integrate(block().problem(t_end=-1), METHOD, h=1)),
        ("collisions must be a dict", lambda: arm().replace(collisions=[("a", "b")])),
        ("In collisions: Unknown body 'a'", lambda: arm().replace(collisions={("a", "arm"): True})),
        ("cubes overlap", lambda: dm.models.cube_stack(2, spacing=0.9)),
        ("cannot honour solid shapes", lambda: dm.audit(block().problem(t_end=1), METHOD, h=0.01)),
    ],
)
def test_bad_input(message, make):
    with pytest.raises(dm.ModelError, match=message):
        make()


@pytest.mark.parametrize("restitution", [1.0, 0.9])
def test_a_tumbling_plank_gains_nothing_from_its_bounces(restitution):
    size = np.array([1, 0.3, 0.05])
    plank = dm.Body(
        "plank", 1, (size @ size - size**2) / 12, [0, 0, 2], quaternion=[8, 3, 5, 1], shapes=[shapes.Box(size)]
    )
    problem = dm.Mechanism([plank], ground=[shapes.Plane(restitution=restitution)]).problem(t_end=300)
    for h in (1 / 60, 0.005):
        energy = dm.integrate(problem, METHOD, h=h, save_states=False).energy
        assert energy.max() < (1 + 3 * h) * energy[0]


@pytest.mark.parametrize(("offset", "deflected"), [(0.22, False), (0.19, True)])
def test_a_fast_ball_is_deflected_only_if_it_would_hit(offset, deflected):
    passing = ball("ball", 1, [-1.04, offset, 0], velocity=[10, 0, 0], restitution=1)
    mechanism = dm.Mechanism([passing], ground=[shapes.Sphere(0.1)], gravity=[0, 0, 0])
    assert dm.integrate(mechanism.problem(t_end=0.3), METHOD, h=1 / 60).v[-1, 1:].any() == deflected


def test_a_cloud_that_falls_together_has_no_contacts():
    cloud = [ball(f"{place}", 1, 0.03 * np.array(place), radius=0.01, friction=0.5) for place in np.ndindex(6, 6, 6)]
    assert_close(dm.integrate(dm.Mechanism(cloud).problem(t_end=1), METHOD, h=1 / 60).v[-1, 2::7], -9.81, 1e-12)


def test_only_the_same_scene_and_form_resume():
    problem = dm.models.falling_chains(1)
    run = dm.integrate(problem, SequentialImpulse(reduced=["link0.1", "link0.4"]), h=0.01, t_end=0.1)
    with pytest.raises(dm.ModelError, match="another method"):
        dm.integrate(problem, SequentialImpulse(reduced=["link0.2", "link0.3"]), h=0.01, resume=run)
    run = dm.integrate(block().problem(t_end=0.1), METHOD, h=0.01)
    with pytest.raises(dm.ModelError, match="other bodies or shapes"):
        dm.integrate(block().replace(ground=shapes.Plane(friction=0.1)).problem(t_end=1), METHOD, h=0.01, resume=run)


def test_a_limit_outranks_a_motor():
    run = dm.integrate(arm(dm.constraints.Motor("hinge", 2.0), limits=(-1, 1)).problem(t_end=1), METHOD, h=0.01)
    assert_close([run.joint("hinge").position[-1], run.joint("hinge").velocity[-1]], [1, 0], 1e-9)


def test_nothing_passes_over_rigid_contact_in_silence():
    problem = block().problem(t_end=0.1)
    assert list(dm.compare(problem, [METHOD, "del"], h=0.01).failures) == ["del"]
    for message, call in [
        ("cannot honour solid shapes", lambda: dm.equilibrium(problem)),
        ("pass a finer run as reference", lambda: dm.convergence(problem, METHOD, h=[0.02, 0.01])),
        ("cannot run backwards", lambda: dm.integrate(dm.models.bouncing_pendulum(), h=0.01, t_end=-1)),
    ]:
        with pytest.raises(dm.ModelError, match=message):
            call()
    point = block().replace(bodies=dm.Body("block", 1, shapes=block().bodies[0].shapes))
    with pytest.raises(dm.ModelError, match="could turn body 'block' in a way that has no inertia"):
        dm.integrate(point.problem(t_end=1), METHOD, h=0.01)
    with pytest.warns(UserWarning, match="Meshes do not collide.*'base_link'"):
        robots.load("solo12.urdf", floating_base=True).replace(ground=shapes.Plane(friction=1))
