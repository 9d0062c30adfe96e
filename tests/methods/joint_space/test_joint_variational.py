"""Variational methods in joint coordinates: their equations, their orders and what they preserve."""

from functools import cache

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from scipy.spatial.transform import Rotation

import discmech as dm
from discmech import forces, joints, testing
from discmech._compile.backend import native
from discmech.methods import InJointSpace, Variational

from support import robots
from support.arm import arm, arm_in_coordinates, coordinates
from support.examples import assert_close, slopes, spread
from support.loops import andrews_error, four_bar, parallelogram

X, Y, Z = np.eye(3)


def split(L, q0, q1, h):
    v, middle = (q1 - q0) / h, (q0 + q1) / 2
    slow = L["slow", "gravity"]
    return h * (L["kinetic", "fast"](middle, v) + (slow(q0, 0 * v) + slow(q1, 0 * v)) / 2)


def one_sided(F, q0, q1, h):
    v = (q1 - q0) / h
    return h / 4 * F(q0, v), 3 * h / 4 * F(q0 / 3 + 2 * q1 / 3, v)


def simpson(L, q0, q, q1, h):
    ends = L(q0, (4 * q - 3 * q0 - q1) / h) + L(q1, (q0 - 4 * q + 3 * q1) / h)
    return h / 6 * (ends + 4 * L(q, (q1 - q0) / h))


@pytest.mark.parametrize(
    "base",
    [
        "del",
        "rattle",
        "galerkin6",
        Variational(split, forces=one_sided, name="split"),
        Variational(simpson, nodes=[0.5], name="simpson"),
    ],
    ids=lambda base: getattr(base, "name", base),
)
def test_they_equal_a_plain_system_in_the_same_coordinates(base):
    run, plain = dm.integrate(arm(), InJointSpace(base), h=0.02), dm.integrate(arm_in_coordinates(), base, h=0.02)
    assert_close(coordinates(run), [plain.q, plain.v], 1e-13)
    assert_close(run.energy, plain.energy, 5e-13)


def test_the_work_of_each_force_converges_to_that_in_maximal_coordinates():
    exact = dm.integrate(arm(), "galerkin4", h=1e-3, save_every=1000).work
    runs = [dm.integrate(arm(), "joint-galerkin4", h=h) for h in (0.02, 0.01)]
    assert set(exact) == {"fast", "dashpot", "bearing", "drive"}
    for name, work in exact.items():
        assert_close(slopes([abs(run.work[name][-1] - work[-1]) for run in runs]), 4, 0.1)


@cache
def every_joint():
    """A floating tree with each kind of joint, of which every other one has its child nearer to the root."""

    def cam(q):
        c, s = np.cos(q[0]), np.sin(q[0])
        return [0.2 * s, q[1], 0.1 * q[0] ** 2], [[c, -s, 0], [s, c, 0], [0, 0, 1]]

    kinds = [
        lambda *ends, **at: joints.Spherical(*ends, **at),
        lambda *ends, **at: joints.Cylindrical(*ends, axis=[1, 2, 0], **at),
        lambda *ends, **at: joints.Planar(*ends, axis=[0, 1, 1], **at),
        lambda *ends, **at: joints.Screw(*ends, axis=[1, 0, 2], pitch=0.7, **at),
        lambda *ends, **at: joints.Weld(*ends, **at),
        lambda *ends, **at: joints.Universal(*ends, axes=[X, Z], **at),
        lambda *ends, **at: joints.Custom(*ends, transform=cam, size=2, **at),
        lambda *ends, **at: joints.Free(*ends, **at),
    ]
    random = np.random.default_rng(3)
    centres = random.normal(size=(len(kinds) + 1, 3)) / 2
    bodies = [dm.Body(f"b{k}", 1 + k / 3, random.uniform(0.2, 0.3, 3), x) for k, x in enumerate(centres)]
    ends = [[f"b{k // 2}", f"b{k + 1}"][:: -1 if k % 2 else 1] for k in range(len(kinds))]
    links = [make(*ends[k], at=centres[k + 1] + 0.2, name=f"j{k}") for k, make in enumerate(kinds)]
    springs = [forces.JointSpring("j0", stiffness=3.0), forces.JointSpring("j7", stiffness=2.0)]
    mechanism = dm.Mechanism(bodies, links, forces=springs, gravity=[0, 0, 0])
    moving = {link.name: random.normal(size=link._size).squeeze() for link in links if link._size}
    return mechanism.problem(t_end=1.0, joint_velocities=moving)


def test_every_joint_converges_to_the_explicit_method_and_keeps_its_momenta():
    exact = dm.integrate(every_joint(), "joint-rk4", h=5e-4, save_every=2000)
    runs = [dm.integrate(every_joint(), "joint-del", h=h) for h in (0.02, 0.01, 0.005)]
    for name in "qv":
        assert_close(slopes([abs(getattr(run, name)[-1] - getattr(exact, name)[-1]).max() for run in runs]), 2, 0.01)
    # They are about 20, and what is left is the rounding of the output, which is the same for any number of steps.
    assert max(spread(momentum) for run in runs for momentum in run.momentum.values()) < 1e-12
    assert runs[0].constraint_error.max() < 1e-14


@pytest.mark.parametrize(("method", "loops"), [("joint-del", 0), ("joint-del", 2), ("joint-galerkin4", 1)])
def test_random_mechanisms_pass_the_audit(method, loops):
    source = testing.mechanisms(max_loops=loops, joint_kinds=["revolute", "spherical", "prismatic"])

    @settings(max_examples=3, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(testing.problems(source))
    def check(problem):
        for claim in ("symplectic", "symmetric", "reversible", "momentum", "constraints"):
            getattr(testing, f"assert_{claim}")(problem, method, h=1e-2)

    check()


@cache
def tilted_loop():
    """A problem, and an accurate run of it in maximal coordinates."""
    problem = four_bar(Rotation.from_rotvec([0.3, -0.8, 0.5])).problem(t_end=1.0, joint_velocities={"A": 2.0})
    return problem, dm.integrate(problem, "galerkin4", h=2e-4, save_every=5000)


@pytest.mark.parametrize(
    ("method", "counts"), [("joint-del", [100, 200]), ("joint-galerkin4", [100, 200]), ("joint-galerkin6", [120, 180])]
)
def test_their_orders_on_a_loop_in_any_attitude(method, counts):
    problem, exact = tilted_loop()
    runs = [dm.integrate(problem, method, h=1 / n) for n in counts]
    errors = [abs(run.v[-1] - exact.v[-1]).max() for run in runs]
    assert_close(np.log(errors[0] / errors[1]) / np.log(counts[1] / counts[0]), dm.methods.get(method).order, 0.3)
    assert max(run.constraint_error.max() for run in runs) < 2e-15


def test_andrews_published_angles_to_eight_digits():
    assert andrews_error(dm.integrate(dm.models.andrews(), "joint-galerkin6", h=2e-5, save_every=10**6)) < 1e-8


@pytest.mark.parametrize("h", [0.01, 0.0073])
def test_parallelograms_cross_their_flat_positions(h):
    run = dm.integrate(dm.models.double_four_bar(), "joint-galerkin4", h=h)
    assert_close(-run.joint("pivot2").position, parallelogram(2)(run.t)[0], 2e-7)


def test_a_gear_and_a_prescribed_motion_hold_and_do_work():
    bodies = [dm.Body(name, m, [0.1, 0.2, 0.25], [k, 0.3, 0]) for k, (name, m) in enumerate({"a": 1, "b": 2}.items())]
    bodies.append(dm.Body("c", 0.5, [0.02, 0.03, 0.04], [1, 0.9, 0]))
    links = [joints.Revolute("ground", name, at=k * X, axis=X, name=name) for k, name in enumerate("ab")]
    links.append(joints.Revolute("b", "c", at=[1, 0.6, 0], axis=X, name="c"))
    ties = [dm.constraints.Gear("a", "b", ratio=-2), dm.constraints.Prescribed("a", lambda t: t**2, name="drive")]
    problem = dm.Mechanism(bodies, links, constraints=ties).problem(t_end=1.0)
    run, exact = (dm.integrate(problem, method, h=0.005) for method in ("joint-galerkin4", "galerkin4"))
    assert_close(run.joint("b").position, -2 * run.t**2, 2e-15)
    assert_close(run.joint("c").position, exact.joint("c").position, 1e-8)
    assert_close(run.energy - run.energy[0], run.work["drive"], 1e-8)


def test_a_massless_coupler_closes_its_loop():
    mechanism = four_bar()
    crank, coupler, rocker = mechanism.bodies
    light = mechanism.replace(bodies=[crank, dm.Body("coupler", 0, [0, 0, 0], coupler.position), rocker])
    problem = light.problem(t_end=1.0, joint_velocities={"A": 2.0})
    run, exact = (dm.integrate(problem, method, h=2e-3) for method in ("joint-galerkin4", "galerkin4"))
    assert_close(run.joint("A").position, exact.joint("A").position, 1e-8)


def test_a_floating_humanoid_keeps_its_momenta():
    robot = robots.load("talos_reduced.urdf", floating_base=True).replace(gravity=[0, 0, 0])
    random = np.random.default_rng(0)
    moving = {joint.name: random.uniform(-1, 1, joint._size).squeeze() for joint in robot.joints if joint._size}
    with pytest.warns(dm.ModelWarning):  # of its joints' limits
        run = dm.integrate(robot.problem(t_end=2.0, joint_velocities=moving), "joint-del", h=1e-3, save_every=50)
    for momentum in run.momentum.values():
        assert np.linalg.norm(momentum[0]) > 10
        assert spread(momentum) < 1e-11


def test_a_long_taut_chain_takes_long_steps_with_the_kernels_of_a_short_one():
    dm.integrate(dm.models.chain(30, "revolute"), "joint-del", h=0.01, t_end=0.01)
    problem, kernels = dm.models.chain(100, "revolute"), native.work.kernels
    dm.integrate(problem, "joint-del", h=0.01, t_end=0.01)
    assert native.work.kernels == kernels
    run, other = (dm.integrate(problem, method, h=0.01, t_end=3, save_every=30) for method in ("joint-del", "del"))
    assert_close(run.body("link99").position, other.body("link99").position, 0.01)
    assert spread(run.energy) < 2 * spread(other.energy)


def test_a_spring_far_too_stiff_for_the_mass_matrix_is_solved_exactly():
    """The tip of a hinged rod lies on a circle, so a spring to its start has the energy 2k sin²(q/2)."""
    rod = dm.Body("rod", 2.0, [0.1, 0.1, 0.1], X / 2)
    spring = forces.Spring("ground", "rod", stiffness=1e6, length=0, at=[X, X])
    mechanism = dm.Mechanism([rod], [joints.Revolute("ground", "rod", at=0 * X, axis=Z, name="q")], forces=[spring])
    run = dm.integrate(mechanism.problem(t_end=0.2, joint_velocities={"q": 10.0}), "joint-del", h=0.01)
    system = dm.System(1, lambda q, v: 0.3 * v[0] ** 2 - 2e6 * np.sin(q[0] / 2) ** 2)
    plain = dm.integrate(dm.Problem(system, q0=[0], v0=[10], t_end=0.2), "del", h=0.01)
    assert_close(run.joint("q").position, plain.q[:, 0], 1e-14)
    assert run.stats.newton_iterations < 7 * run.stats.steps


@cache
def swing(L, m):
    """The travel of a slider, in a mechanism with these units of length and mass."""
    bodies = [dm.Body(n, k * m, m * L**2 * np.array([0.1, 0.2, 0.25]), k * L * X) for k, n in enumerate("ab", 1)]
    links = [
        joints.Spherical("ground", "a", at=0.2 * L * Y),
        joints.Prismatic("a", "b", at=L * X, axis=[1, 1, 0], name="slide"),
    ]
    problem = dm.Mechanism(bodies, links, gravity=-9.81 * L * Z).problem(t_end=1.0)
    return dm.integrate(problem, "joint-del", h=0.01).joint("slide").position / L


@pytest.mark.parametrize(("length", "mass"), [(1e-6, 1e-15), (1e4, 1e9)])
def test_units_change_nothing(length, mass):
    assert_close(swing(length, mass), swing(1.0, 1.0), 1e-13)


def test_a_wheel_counts_its_turns_at_any_speed():
    wheel = dm.Body("wheel", 1.0, [1, 1, 2])
    mechanism = dm.Mechanism([wheel], [joints.Revolute("ground", "wheel", at=0 * X, axis=Z, name="axle")])
    run = dm.integrate(mechanism.problem(t_end=1.0, joint_velocities={"axle": 500.0}), "joint-del", h=0.1)
    assert_close(run.joint("axle").position, 500 * run.t, 1e-12)
    assert_close(run.q[:, 3], np.cos(250 * run.t), 1e-12)


def test_a_rotor_that_has_turned_far_gives_the_energy_no_drift():
    bodies = [dm.Body("a", 1, [0.1] * 3), dm.Body("b", 1, [0.1, 0.12, 0.15]), dm.Body("c", 2, [0.8, 0.8, 0.7], Z / 10)]
    ends = [("ground", "a", Z), ("a", "b", X), ("b", "c", Z)]
    links = [joints.Revolute(parent, child, at=0 * X, axis=axis, name=child) for parent, child, axis in ends]
    start = {"joint_positions": {"b": 0.8, "c": 1e3}, "joint_velocities": {"a": 0.3, "c": 6}}
    problem = dm.Mechanism(bodies, links).problem(t_end=1500, **start)
    energy = dm.integrate(problem, "joint-galerkin6", h=0.03, save_every=500).energy
    assert abs(energy[-10:].mean() / energy[:10].mean() - 1) < 2e-14


def test_a_step_that_is_too_long_fails_and_takes_no_root_that_is_turns_away():
    with pytest.raises(dm.StepError, match="did not converge, least of all for joint") as caught:
        dm.integrate(dm.models.chain(30, "revolute"), "joint-del", h=0.02, t_end=20)
    assert spread(caught.value.trajectory.energy) < 0.5 * 30 * 9.81 * 15


def test_a_spin_without_inertia_is_refused():
    rod = dm.Body("rod", 1.0, [0, 0.1, 0.1], X)
    problem = dm.Mechanism([rod], [joints.Spherical("ground", "rod", at=0 * X, name="ball")]).problem(t_end=1.0)
    with pytest.raises(dm.ModelError, match=r"A motion of joint 'ball' has no inertia.* or use 'del'"):
        dm.integrate(problem, "joint-del", h=0.01)


def test_a_massless_tool_frame_stays_as_it_is():
    bodies = [dm.Body("rod", 1.0, [0.1, 0.1, 0.1], X), dm.Body("tool", 0, [0, 0, 0], 2 * X)]
    links = [
        joints.Revolute("ground", "rod", at=0 * X, axis=Y, name="shoulder"),
        joints.Revolute("rod", "tool", at=2 * X, axis=X, name="wrist"),
    ]
    run, alone = (
        dm.integrate(dm.Mechanism(bodies[:n], links[:n]).problem(t_end=1.0), "joint-del", h=0.01) for n in (2, 1)
    )
    assert_close(run.joint("shoulder").position, alone.joint("shoulder").position, 1e-14)
    assert_close([run.joint("wrist").position, run.joint("wrist").velocity], 0, 1e-14)


def test_bases_and_models_that_do_not_suit_are_refused():
    with pytest.raises(dm.ModelError, match="takes no `baumgarte`"):
        InJointSpace("del", baumgarte=0.1)
    with pytest.raises(dm.ModelError, match="wrap InJointSpace in that"):
        InJointSpace(dm.methods.Composition("del", order=4))
    with pytest.raises(dm.ModelError, match=r"'joint-del' needs a dm.Mechanism"):
        dm.integrate(arm_in_coordinates(), "joint-del", h=0.1)


def test_a_floating_mechanism_is_solved_as_well_however_far_it_has_flown():
    """What a looser iteration leaves is biased, so the energy would drift."""
    problem = dm.models.spacecraft().replace(t_end=1.0)
    moved = problem.q0.reshape(-1, 7) + np.array([1000, 0, 0, 0, 0, 0, 0])
    near, far = (dm.integrate(x, "joint-del", h=0.01) for x in (problem, problem.replace(q0=moved.ravel())))
    assert abs(far.stats.newton_iterations - near.stats.newton_iterations) <= 5
