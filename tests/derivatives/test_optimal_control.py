"""Optimal control against closed forms, Pontryagin's equations, and the first-order conditions of a flow."""

import pickle
import signal
from functools import cache

import numpy as np
import pytest
from scipy.integrate import quad, solve_bvp

import discmech as dm
from discmech._derivatives.control import interface
from discmech._derivatives.control.program import NonlinearProgram

from support import robots
from support.arm import arm
from support.tasks import cart_pole, double_pendulum, gantry, parallelogram, particle

UP = {"target": [1, np.pi], "actuated": "cart"}


@cache
def swing_up(steps=100):
    return dm.optimal_control(cart_pole(), h=2 / steps, **UP)


def stationary_end(problem, method, h, best, columns):
    """The gradient of Σ u² is a combination of those of the final state, which is returned."""
    flow = dm.flow(problem, method, h=h, period=best.controller.period, save_every=10**6)
    X, J = flow.jacobian(efforts=best.efforts, wrt="efforts")
    normals, u = J["efforts"][-1][..., columns].reshape(X.shape[1], -1).T, best.efforts[:, columns].ravel()
    assert np.linalg.norm(u - normals @ np.linalg.lstsq(normals, u, rcond=1e-9)[0]) < 1e-8 * np.linalg.norm(u)
    return X[-1]


# Known values.


@pytest.mark.parametrize(
    "mass, distance, span, start", [(1, 1, 1, 0), (1e-9, 1e-7, 1e-4, 0), (1e9, 1e6, 1e5, 0), (1, 1, 1, 1e6)]
)
def test_the_double_integrator_at_any_scale(mass, distance, span, start):
    problem = dm.Problem(dm.System(1, lambda q, v: mass * v @ v / 2), q0=[start], t_end=span)
    best = dm.optimal_control(
        problem, h=span / 10, target=[start + distance], limits={"efforts": 7 * mass * distance / span**2}
    )
    assert best.cost == pytest.approx(12 * 100 / 99 * (mass * distance) ** 2 / span**3, rel=1e-12)


def test_the_cart_pole_converges_to_pontryagins_cost():
    costs = np.array([swing_up(steps).cost for steps in (50, 100, 200)])
    assert costs == pytest.approx([59.5370549465, 58.9898744402, 58.8532099744], abs=1e-10)
    errors = costs - 58.8076675
    assert errors[:-1] / errors[1:] == pytest.approx(4, abs=0.005)
    assert swing_up().run.q[-1] == pytest.approx([1, np.pi], abs=1e-11)
    assert swing_up().run.v[-1] == pytest.approx([0, 0], abs=1e-11)


def test_a_guess_chooses_among_the_minima():
    s = np.linspace(0, 1, 21)
    other = dm.optimal_control(cart_pole(), h=0.02, guess=np.column_stack([s - np.sin(np.pi * s), np.pi * s**3]), **UP)
    assert other.cost == pytest.approx(58.1537929492, abs=1e-10)
    finer = dm.optimal_control(cart_pole(), h=0.01, guess=other, **UP)
    assert np.abs(finer.positions[::2] - other.positions).max() < 0.01


@pytest.mark.parametrize("steps, cost", [(20, 64.1592548261), (40, 64.1112033827), (80, 64.0993630876)])
def test_a_redundant_loop(steps, cost):
    best = dm.optimal_control(parallelogram().problem(t_end=1), h=1 / steps, target={"A": 1}, actuated="A")
    assert best.cost == pytest.approx(cost, abs=1e-10)


def test_a_loop_passes_its_flat_position_driven_at_the_joint_that_closes_it():
    def pontryagin(t, y):  # of L = 5/6 θ'² + 2 g cos θ, with y = θ, θ', u, u'
        return np.stack([y[1], 0.6 * (y[2] - 19.62 * np.sin(y[0])), y[3], -0.6 * 19.62 * np.cos(y[0]) * y[2]])

    t = np.linspace(0, 1, 50)
    exact = solve_bvp(pontryagin, lambda a, b: [a[0], a[1], b[0] - 2.5, b[1]], t, np.outer([2.5, 0, 0, 0], t), tol=1e-7)
    problem, (closer,) = parallelogram().problem(t_end=1), {*"ABCD"} - {*parallelogram().joint_space().joint_names}
    coarse, fine = (dm.optimal_control(problem, h=h, target={closer: 2.5}, actuated=closer) for h in (1 / 40, 1 / 80))
    assert (4 * fine.cost - coarse.cost) / 3 == pytest.approx(quad(lambda t: exact.sol(t)[2] ** 2, 0, 1)[0], rel=1e-5)
    assert [abs(fine.run.joint(name).position[-1]) for name in "ABCD"] == pytest.approx([2.5] * 4, abs=1e-10)


@pytest.mark.parametrize("steps, cost", [(40, 10.0646247580), (80, 10.0802744875), (160, 10.0841685643)])
def test_the_crane_leaves_its_load_hanging(steps, cost):
    best = dm.optimal_control(gantry().problem(t_end=2), h=2 / steps, target={"x": 1, "y": 0.5}, actuated=["x", "y"])
    assert best.cost == pytest.approx(cost, abs=1e-10)
    assert not best.efforts[:, 2:].any()


def test_the_arm_swings_up():
    best = dm.optimal_control(double_pendulum().problem(t_end=2), h=2 / 80, target=[np.pi, 0])
    assert best.cost == pytest.approx(69.6999052334, abs=1e-10)


def test_the_acrobot_swings_up_and_says_that_its_steps_are_too_long():
    problem = double_pendulum().problem(t_end=3)
    with pytest.warns(dm.ModelWarning, match="A step of joint 'elbow' makes a turn of 0.5 rad.*Shorten h"):
        best = dm.optimal_control(problem, h=3 / 80, target={"shoulder": np.pi}, actuated="elbow")
    assert np.abs(np.diff(best.positions, axis=0)).max() == pytest.approx(0.5)
    assert best.run.joint("shoulder").position[-1] == pytest.approx(np.pi, abs=1e-9)


# Other models and methods.


def test_an_arm_with_forces_is_stationary_for_its_flow():
    problem, method = arm().replace(t0=0.3, t_end=0.8), "joint-galerkin4"
    best = dm.optimal_control(problem, method, h=0.025, period=0.05, target=[1, 0.2, 0], target_velocity={"waist": 2})
    assert best.efforts.shape == (10, 3)
    assert stationary_end(problem, method, 0.025, best, [0, 1, 2]) == pytest.approx([1, 0.2, 0, 2, 0, 0], abs=1e-11)


@pytest.mark.parametrize("method", ["del", "joint-del"])
def test_a_ball_joint_turns_by_more_than_half_a_turn(method):
    body, ball = dm.Body("top", 2, [0.1, 0.2, 0.25], [0, 0, -0.5]), dm.joints.Spherical("ground", "top", at=[0, 0, 0])
    problem, target = dm.Mechanism([body], [ball]).problem(t_end=1), np.array([1, 2, 2.5])
    best = dm.optimal_control(problem, method, h=0.05, target=target, target_velocity=[0, 1, 0])
    wrapped = target * (1 - 2 * np.pi / np.linalg.norm(target))
    joint = best.run.joint("ground-top")
    assert [*joint.position[-1], *joint.velocity[-1]] == pytest.approx([*wrapped, 0, 1, 0], abs=1e-11)


def test_a_point_mass_on_a_cable_is_the_cart_pole():
    bodies = [dm.Body("cart", 1), dm.Body("bob", 0.3, position=[0, 0, -0.5])]
    rail = dm.joints.Prismatic("ground", "cart", at=[0, 0, 0], axis=[1, 0, 0], name="cart")
    problem = dm.Mechanism(bodies, [rail, dm.joints.Distance("cart", "bob")]).problem(t_end=2)

    def extrapolated(problem, target):  # the two are different discretisations
        coarse, fine = (dm.optimal_control(problem, h=h, target=target, actuated="cart").cost for h in (0.02, 0.01))
        return (4 * fine - coarse) / 3

    on_a_cable = extrapolated(problem, {"cart": 1, "ground-bob": [1, 0, 0, 0, 0, 0]})
    assert on_a_cable == pytest.approx(extrapolated(cart_pole(), {"cart": 1}), rel=1e-6)


def test_a_floating_body_turns_itself_with_its_arms():
    """Its momentum is conserved, so most of the conditions at the end repeat the others."""
    arms = [dm.Body(name, 1, [0.1] * 3, [1.5 * side, 0, 0]) for name, side in (("a", 1), ("b", -1))]
    hinges = [dm.joints.Revolute("hub", x.name, at=x.position / 3, axis=[0, 0, 1]) for x in arms]
    satellite = dm.Mechanism([dm.Body("hub", 5, [1, 2, 2.5]), *arms], hinges, gravity=[0, 0, 0])
    s, guess = np.linspace(0, 2 * np.pi, 30), np.zeros((30, 8))
    guess[:, 6:] = np.column_stack([np.sin(s), 1 - np.cos(s)])
    run = dm.optimal_control(satellite.problem(t_end=2), h=0.1, target={"ground-hub": [0] * 5 + [0.1]}, guess=guess).run
    assert run.body("hub").quaternion[-1] == pytest.approx([np.cos(0.05), 0, 0, np.sin(0.05)], abs=1e-11)
    assert np.abs(run.momentum["angular"]).max() < 1e-12
    with pytest.raises(dm.ModelError, match="'ground-hub' is a floating root"):
        dm.optimal_control(satellite.problem(t_end=2), h=0.1, target={}, actuated="ground-hub")


def test_a_gear_counts_its_turns_and_masses_follow_their_parameters():
    bodies = [dm.Body("pinion", 1, [0.1] * 3), dm.Body("wheel", 1, lambda J: J * np.ones(3), [1, 0, 0])]
    hinges = [dm.joints.Revolute("ground", x.name, at=x.position, axis=[0, 0, 1], name=x.name) for x in bodies]
    gear = dm.constraints.Gear("pinion", "wheel", ratio=-0.25)
    problem = dm.Mechanism(bodies, hinges, constraints=[gear], parameters={"J": 1}).problem(
        t_end=1, parameters={"J": 3}
    )
    best = dm.optimal_control(problem, "joint-del", h=1 / 50, target={"wheel": -3}, actuated="pinion")
    assert best.cost == pytest.approx(12 * 2500 / 2499 * ((0.1 + 3 / 16) * 12) ** 2, rel=1e-11)


def test_a_constraint_that_moves():
    def rod(q, t):
        return [(q[0] - 0.1 * t**2) ** 2 + q[1] ** 2 - 1]

    problem = dm.Problem(dm.System(2, lambda q, v: v @ v / 2 - 9.81 * q[1], constraints=rod), q0=[0, -1], t_end=1)
    best = dm.optimal_control(problem, "galerkin4", h=0.05, target={0: 0.7}, actuated=0)
    assert stationary_end(problem, "galerkin4", 0.05, best, [0]) == pytest.approx([0.7, -0.8, 0, -0.15], abs=1e-11)
    with pytest.raises(dm.ModelError, match="No position was found that has the target and keeps constraint 0"):
        dm.optimal_control(problem, h=0.05, target=[0.7, -0.9])
    with pytest.raises(dm.ModelError, match="No velocity at the end has the target_velocity and keeps constraint 0"):
        dm.optimal_control(problem, h=0.05, target={0: 0.7}, target_velocity=[0, 0])


def test_a_pendulum_in_cartesian_coordinates_cannot_jump_to_the_top():
    system = dm.System(2, lambda q, v: v @ v / 2 - 9.81 * q[1], constraints=lambda q: [q @ q - 1])
    best = dm.optimal_control(dm.Problem(system, q0=[0, -1], t_end=1), h=0.02, target=[0, 1])
    assert best.run.energy[-1] - best.run.energy[0] == pytest.approx(2 * 9.81)


def test_a_skate_parks_sideways_though_a_straight_line_cannot_steer():
    blade = lambda q, v: [v[0] * np.sin(q[2]) - v[1] * np.cos(q[2])]
    problem = dm.Problem(dm.System(3, lambda q, v: v @ v / 2, velocity_constraints=blade), q0=[0, 0, 0], t_end=1)
    best = dm.optimal_control(problem, h=0.04, target=[0, 1, 0])
    assert stationary_end(problem, "del", 0.04, best, [0, 1, 2]) == pytest.approx([0, 1, 0, 0, 0, 0], abs=1e-11)


def test_a_target_that_only_the_error_of_the_steps_can_reach():
    """The blade keeps q[1] = q[0]³, and the midpoint rule does so only to second order."""
    system = dm.System(2, lambda q, v: v @ v / 2, velocity_constraints=lambda q, v: [v[1] - 3 * q[0] ** 2 * v[0]])
    problem = dm.Problem(system, q0=[0, 0], t_end=1)
    assert dm.optimal_control(problem, h=0.1, target=[1, None]).run.q[-1, 1] == pytest.approx(1, abs=0.01)
    with pytest.warns(dm.ModelWarning, match="depends on the method's error.*the target None"):
        dm.optimal_control(problem, h=0.1, target=[1, 0.98])


def test_a_target_that_the_error_of_the_steps_makes_costly():
    """A wheel's path and angle differ by about h² ∫ ω³ dt, which vanishes only if it rolls back and forth."""
    wheel = dm.Body("wheel", 1, [0.25, 0.5, 0.25], [0, 0, 1])
    plane = dm.joints.Planar("ground", "wheel", at=[0, 0, 1], axis=[0, 1, 0], name="plane")
    rolling = dm.constraints.Velocity(lambda joint: [joint.velocity[1] - joint.velocity[2]], joints=["plane"])
    problem = dm.Mechanism([wheel], [plane], constraints=[rolling]).problem(t_end=1)
    with pytest.warns(dm.ModelWarning, match="several times more sensitive to the target"):
        dm.optimal_control(problem, h=0.05, target=[0, 1, 1])
    with pytest.raises(dm.OptimalControlError, match="give one of them the target None"):
        dm.optimal_control(problem, h=0.05, target=[0, 1, 0], max_iterations=30)
    best = dm.optimal_control(problem, h=0.05, target=[0, 1, None])
    assert best.cost == pytest.approx(9.81**2 + 12 * 1.5**2 / 2, rel=1e-3)


def test_a_system_of_blocks():
    terms = [dm.Term(lambda q, v, m: m * v[0] @ v[0] / 2, [[0], [1]], parameters={"m": [1, 3]})]
    problem = dm.Problem(dm.System((2, 2), terms, names=["light", "heavy"]), q0=np.zeros((2, 2)), t_end=1)
    for target in ({"heavy": [1, 2]}, [[0, 0], [1, 2]]):
        best = dm.optimal_control(problem, h=0.1, target=target, actuated="heavy")
        assert best.cost == pytest.approx(12 * 100 / 99 * 9 * 5, rel=1e-12)


def test_the_ur5_keeps_to_the_limits_in_its_file():
    robot, goal = robots.load("ur5_robot.urdf"), [2, -1.5, 0.5, -1, 1, 0.5]
    problem = robot.problem(t_end=0.75, joint_positions=[0, -1, 1, 0, 0, 0])
    best = dm.optimal_control(problem, "joint-del", h=0.05, target=goal)
    assert robot.joint_space().state(best.run)[0][-1] == pytest.approx(goal, abs=1e-10)
    fastest = np.abs(np.diff(best.positions[:, 0])).max() / 0.05
    assert fastest == pytest.approx(robot.joint("shoulder_pan_joint").limits.velocity, rel=1e-8)


# Costs, limits and free ends.


def test_a_bound_on_the_efforts():
    """It is linear within w of the middle. The distance is then 5 (1/4 - w²/3), and the cost 25 (1 - 4w/3)."""
    best = dm.optimal_control(particle(), h=1 / 400, target=[1], limits={"efforts": 5})
    assert best.cost == pytest.approx(25 * (1 - 4 / 3 * np.sqrt(0.15)), rel=2e-5)
    assert 5 - 1e-8 < np.abs(best.efforts).max() <= 5


def test_a_bound_on_the_position():
    """It comes in and goes out at unit speed, and may go as far as l ≤ 1/6. That costs 8/(9 l)."""
    problem, limits = particle().replace(v0=[1]), {"positions": {0: (-np.inf, 1 / 9)}}
    best = dm.optimal_control(problem, h=1 / 300, target=[0], target_velocity=[-1], limits=limits)
    assert best.cost == pytest.approx(8, rel=5e-5)
    assert best.run.q.max() == pytest.approx(1 / 9, abs=1e-9)


def test_each_joint_has_its_own_limits_unless_they_are_replaced():
    limits = {"x": (-5, 5, 5.5, np.inf), "y": (-1, 0.5, np.inf, 0.6)}
    crane = gantry().replace(joints={name: gantry().joint(name).replace(limits=x) for name, x in limits.items()})
    task = {"problem": crane.problem(t_end=1), "h": 0.1, "actuated": ["x", "y"]}
    task["target_velocity"] = {"hook": None}
    best = dm.optimal_control(target={"x": 0.8, "y": 0.5, "hook": None}, **task)
    assert np.abs(best.efforts[:, 0]).max() == pytest.approx(5.5)
    assert np.diff(best.positions[:, 1]).max() == pytest.approx(0.06)
    with pytest.raises(dm.ModelError, match=r"joint 'y' is to end at 0.52, outside its limits \(-1, 0.5\)"):
        dm.optimal_control(target={"y": 0.52, "hook": None}, **task)
    with pytest.warns(dm.ModelWarning, match="passed their limits"):
        dm.optimal_control(target={"y": 0.52, "hook": None}, limits={"positions": np.inf}, **task)


def test_a_start_and_a_target_on_their_bounds():
    best = dm.optimal_control(particle(), h=0.1, target=[1], limits={"positions": (0, 1)})
    assert best.cost == pytest.approx(12 * 100 / 99, rel=1e-10)


def test_a_follower_that_ends_on_its_bound():
    geared = dm.System(3, lambda q, v: v @ v / 2, constraints=lambda q: [q[2] - 2 * q[1]])
    problem, limits = dm.Problem(geared, q0=[0, 0, 0], t_end=1), {"positions": {2: (0, 2)}}
    best = dm.optimal_control(problem, h=0.1, target={0: None, 1: 1}, actuated=1, limits=limits)
    assert best.cost == pytest.approx(12 * 100 / 99 * 25, rel=1e-10)
    with pytest.raises(dm.ModelError, match=r"q\[2\] is to end at 4, outside its limits"):
        dm.optimal_control(problem, h=0.1, target={1: 2}, limits=limits)


def test_a_free_final_velocity():
    best = dm.optimal_control(particle(), h=0.1, target=[1], target_velocity=[None])
    assert best.cost == pytest.approx(3 / (1 - 0.1**2 / 4), rel=1e-12)


def test_a_free_end_with_riccatis_final_cost():
    P = np.array([[3**0.5, 1], [1, 3**0.5]])
    system = dm.System(1, lambda q, v: v @ v / 2, parameters={"r": 7})
    best = dm.optimal_control(
        dm.Problem(system, q0=[1], t_end=1, parameters={"r": 1}),
        "galerkin4",
        h=0.01,
        target=None,
        cost=lambda q, v, u, r: q @ q + v @ v + r * u @ u,
        final_cost=lambda q, v: np.hstack([q, v]) @ P @ np.hstack([q, v]),
    )
    assert best.cost == pytest.approx(P[0, 0], rel=1e-5)


def test_a_stationary_guess_that_is_no_minimum_is_left():
    best = dm.optimal_control(particle(), h=0.1, target=None, final_cost=lambda q, v: 20 * np.cos(q[0]))
    end, stiffness = best.run.q[-1, 0], 3 / (1 - 0.1**2 / 4)
    assert abs(end) > 2 and 2 * stiffness * end == pytest.approx(20 * np.sin(end))


def test_a_jump_in_the_cost_or_in_a_force_gets_a_warning():
    with pytest.warns(dm.ModelWarning, match="The cost jumps at some states"):
        dm.optimal_control(particle(), h=0.1, target=[1], cost=lambda q, v, u: u @ u + np.where(v[0] > 1.2, 100, 0))
    system = dm.System(1, lambda q, v: v @ v / 2, forces=lambda q, v: -np.sign(v))
    with pytest.warns(dm.ModelWarning, match="A force jumps at some states"):
        dm.optimal_control(dm.Problem(system, q0=[0], t_end=1), h=0.1, target=[1])


def test_a_cost_may_jump_in_time_and_have_a_kink():
    def cost(q, v, u, t):
        return np.where(t < 0.5, 1, 4) * (u @ u) + np.maximum(v[0] - 1.2, 0) ** 2

    efforts = dm.optimal_control(particle(), h=0.1, target=[1], cost=cost).efforts
    assert efforts[0] > -1.5 * efforts[-1] > 0


def test_a_cost_sees_the_time_and_the_bodies():
    def cost(q, v, u, t, state):
        return u @ u + 30 * t * state.body("load").velocity[0] ** 2 + state.joint("hook").position[1] ** 2

    best = dm.optimal_control(gantry().problem(t_end=2), h=0.02, target={"x": 1}, actuated="x", cost=cost)
    run = best.run
    rest = 30 * run.t * run.body("load").velocity[:, 0] ** 2 + run.joint("hook").position[:, 1] ** 2
    assert best.cost == pytest.approx(0.02 * (best.efforts**2).sum() + 0.02 * rest.sum(), rel=1e-3)


# Results and failures.


def test_a_result_pickles_and_its_controller_serves_a_finer_run_beyond_the_end():
    best = pickle.loads(pickle.dumps(swing_up()))
    assert repr(best).startswith("<OptimalControl: cost 58.9898744, 1 effort in 100 periods, ")
    run = dm.integrate(cart_pole().replace(controller=best.controller), h=0.01, t_end=2.1)
    assert np.array_equal(run.control.efforts[:200:2], best.efforts)
    assert not run.control.efforts[200:].any()


def test_the_plot_has_the_efforts_that_are_used():
    import matplotlib.pyplot as plt

    (line,) = swing_up().plot().lines
    plt.close("all")
    assert np.array_equal(line.get_xydata()[:-1], np.column_stack([swing_up().t[:-1], swing_up().efforts[:, 0]]))


@pytest.mark.parametrize("method", ["del", "galerkin4"])
def test_a_velocity_keeps_its_limit_at_every_saved_time(method):
    """The mean rate alone may keep it while the velocity swings about it."""
    best = dm.optimal_control(particle(), method, h=0.2, target=[1], limits={"velocities": 1.27})
    assert np.allclose(best.run.v[:, 0], [0, 1.23, 1.27, 1.27, 1.23, 0], rtol=0, atol=1e-8)


def test_one_coordinate_whose_mass_varies_keeps_a_limit_on_its_velocity():
    problem = dm.Problem(dm.System(1, lambda q, v: (1 + q @ q) * (v @ v) / 2), q0=[0], t_end=1)
    best = dm.optimal_control(problem, h=0.1, target=[1], limits={"velocities": 1.2})
    assert np.isclose(best.run.v.max(), 1.2, rtol=0, atol=1e-7)


def test_a_geared_slider_keeps_its_own_limit_and_is_plotted_with_its_unit():
    import matplotlib.pyplot as plt

    bodies = [dm.Body("wheel", 1, [0.1] * 3, [0.3, 0, 0]), dm.Body("rack", 2, [0.1] * 3)]
    joints = [
        dm.joints.Revolute("ground", "wheel", at=[0, 0, 0], axis=[0, 1, 0], name="axle"),
        dm.joints.Prismatic("ground", "rack", at=[0, 0, 0], axis=[1, 0, 0], limits=(-1, 1, 99, 0.6), name="rail"),
    ]
    drive = dm.Mechanism(bodies, joints, constraints=[dm.constraints.Gear("axle", "rail", ratio=0.5)])
    best = dm.optimal_control(drive.problem(t_end=1), "joint-del", h=0.1, target={"axle": 1})
    assert best.run.joint("rail").velocity.max() == pytest.approx(0.6, abs=1e-8)
    assert [line.get_label() for line in best.plot().lines] == ["axle (N m)", "rail (N)"]
    plt.close("all")


def test_events_that_only_watch_are_in_the_replay():
    problem = particle().replace(events=[dm.Event(lambda q, v: q[0] - 0.5, name="half")])
    assert dm.optimal_control(problem, h=1 / 11, target=[1]).run.events["half"].t == pytest.approx([0.5])


def test_an_infeasible_task_holds_its_iterate():
    with pytest.raises(
        dm.OptimalControlError, match=r"seems infeasible.*Limits are met by the effort of q\[0\]"
    ) as caught:
        dm.optimal_control(particle(), h=0.1, target=[1], limits={"efforts": 3.9})
    iterate = pickle.loads(pickle.dumps(caught.value)).iterate
    assert iterate.run is None and np.abs(iterate.efforts).max() == pytest.approx(3.9)


def test_a_solve_that_stalls_at_a_feasible_point_is_not_called_infeasible(monkeypatch):
    solve = NonlinearProgram.solve
    monkeypatch.setattr(NonlinearProgram, "solve", lambda *given: solve(*given)._replace(status="Restoration_Failed"))
    with pytest.raises(dm.OptimalControlError, match=r"not converge.*no step that lowers the cost.*of motion hold"):
        dm.optimal_control(particle(), h=0.1, target=[1])


def test_an_unfinished_solve_can_go_on():
    with pytest.raises(
        dm.OptimalControlError, match="not converge in 8 iterations: it reached max_iterations"
    ) as caught:
        dm.optimal_control(cart_pole(), h=0.02, max_iterations=8, **UP)
    best = dm.optimal_control(cart_pole(), h=0.02, guess=caught.value.iterate, **UP)
    assert best.cost == pytest.approx(swing_up().cost)


def test_a_cost_with_no_minimum():
    with pytest.raises(dm.OptimalControlError, match="the cost may have no minimum"):
        dm.optimal_control(particle(), h=0.1, target=[1], cost=lambda q, v, u: -u @ u)


def test_a_replay_that_an_instability_spoils():
    problem = dm.Problem(dm.System(1, lambda q, v: v @ v / 2 + 50 * q @ q), q0=[1], t_end=5)
    with pytest.raises(dm.OptimalControlError, match=r"replay of its efforts misses.*part gradually") as caught:
        dm.optimal_control(problem, h=0.02, target=[0])
    assert caught.value.iterate.positions[-1] == 0 and abs(caught.value.iterate.run.q[-1, 0]) > 1


def test_a_replay_exposes_a_false_root():
    """Half a turn in one step flips the quaternions at no cost, which the bound on the steps is there to forbid."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(dm.OptimalControlError, match="part within one step"):
        patch.setattr("discmech._derivatives.control.transcription.LARGEST_TURN", 100)
        guess = [[0, 0]] * 20 + [[np.pi, 0]]
        dm.optimal_control(double_pendulum().problem(t_end=1), h=0.05, target=[np.pi, 0], guess=guess)


def test_a_replay_that_fails_holds_the_iterate(monkeypatch):
    def integrate(*arguments, **options):
        if "t_end" not in options:
            raise dm.StepError("No root.")
        return dm.integrate(*arguments, **options)

    monkeypatch.setattr(interface, "integrate", integrate)
    with pytest.raises(dm.OptimalControlError, match=r"replay of its efforts failed\. No root") as caught:
        dm.optimal_control(particle(), h=0.1, target=[1])
    assert caught.value.iterate.cost == pytest.approx(12 * 100 / 99)


def test_ctrl_c_stops_the_solver_and_keeps_the_iterate(monkeypatch):
    solve = NonlinearProgram.solve

    def interrupted(self, guess, most, report):
        return solve(self, guess, most, lambda *figures: signal.raise_signal(signal.SIGINT) or report(*figures))

    monkeypatch.setattr(NonlinearProgram, "solve", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt) as caught:
        dm.optimal_control(cart_pole(), h=0.02, **UP)
    signal.signal(signal.SIGINT, previous)
    assert caught.value.iterate.iterations == 0


def test_progress_and_silence(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ipopt.opt").write_text("max_iter 0\nprint_level 5\n")
    dm.optimal_control(particle(), h=0.1, target=[1])
    assert capfd.readouterr() == ("", "")
    dm.optimal_control(particle(), h=0.1, target=[1], progress=True)
    assert "optimal control: iteration 1, cost 12.1212121, violation" in capfd.readouterr().err


@pytest.mark.parametrize(
    "options, message",
    [
        ({"h": 0.3}, "whole multiple of h = 0.3. The nearest smaller step that fits is h = 0.2857"),
        ({"h": 1e-11}, "GB, more than the memory that is free"),
        ({"period": 0.15}, "must be a whole multiple of h"),
        ({"method": "rk4"}, "cannot use 'rk4'"),
        ({"method": "joint-del"}, "needs a dm.Mechanism"),
        ({"target": [1]}, r"target must have shape \(2,\)"),
        ({"target": [1, np.nan]}, "target must be finite"),
        ({"target": "up"}, "target must hold real numbers"),
        ({"target": {"pol": 1}}, "Did you mean 'pole'"),
        ({"actuated": []}, "actuated is empty"),
        ({"actuated": [2]}, "Unknown coordinate 2"),
        ({"actuated": [True, False]}, "Unknown coordinate True"),
        ({"limits": 3}, "limits must be a dict"),
        ({"limits": {"effort": 3}}, "Did you mean 'efforts'"),
        ({"limits": {"efforts": -3}}, "must be a largest magnitude"),
        ({"limits": {"efforts": {"cart": (2, np.nan)}}}, "must be a largest magnitude"),
        ({"limits": {"positions": {"cart": 0.5}}}, r"'cart' is to end at 1, outside its limits \(-0.5, 0.5\)"),
        ({"limits": {"positions": (1, 4)}}, "'cart' starts at 0, outside"),
        ({"guess": [1, 2, 3]}, "guess must have rows of 2 coordinates"),
        ({"cost": lambda q, v: 0}, r"The cost must take \(q, v, u\) first"),
        ({"cost": lambda q, v, u: u**2}, "The cost must return one number"),
        ({"cost": lambda q, v, u: 1 if u[0] > 0 else 0}, "The cost cannot be traced"),
        ({"cost": lambda q, v, u: np.sqrt(q[0] - 5)}, "The cost has no finite gradient on the guess"),
        ({"max_iterations": 0}, "max_iterations must be a positive whole number"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(dm.ModelError, match=message):
        dm.optimal_control(cart_pole(), **{"h": 0.1, **UP, **options})


def on_a_line(dim=1, **arguments):
    return dm.Problem(dm.System(dim, **arguments), q0=np.ones(dim), t_end=1)


def point_on_a_ball_joint():
    bob, ball = dm.Body("bob", 1, [0, 0, 0], [0, 0, -1]), dm.joints.Spherical("ground", "bob", at=[0, 0, 0])
    return dm.Mechanism([bob], [ball]).problem(t_end=1)


@pytest.mark.parametrize(
    "problem, message",
    [
        (lambda: particle().system, "needs a dm.Problem"),
        (lambda: particle().replace(t_end=-1), "a t_end after t0"),
        (lambda: particle().replace(controller=swing_up().controller), "takes the place of a controller"),
        (lambda: particle().replace(events=[dm.Event(times=[0.5], stop=True)]), "events that change or stop"),
        (lambda: on_a_line(hamiltonian=lambda q, p: p @ p), "needs a Lagrangian"),
        (lambda: on_a_line(2, lagrangian=lambda q, v: q[0] * v[1] - q @ q), "linear in the velocity"),
        (lambda: on_a_line(lagrangian=lambda q, v: v @ v, auxiliary={"z": dm.Auxiliary(lambda q, v: 1)}), "auxiliary"),
        (lambda: on_a_line(201, lagrangian=lambda q, v: v @ v), "at most 200 coordinates"),
        (lambda: on_a_line(lagrangian=lambda q, v: v @ v, constraints=lambda q: [q[0] - 1]), "leave no freedom"),
        (dm.models.tumbling_box, "sticking and slipping"),
        (point_on_a_ball_joint, r"No inertia resists a motion of joint 'ground-bob'\[2\]"),
    ],
)
def test_what_is_refused(problem, message):
    with pytest.raises(dm.ModelError, match=message):
        dm.optimal_control(problem(), h=0.1, target={})


def test_a_guess_outside_the_domain_of_the_model():
    problem = on_a_line(lagrangian=lambda q, v: v @ v + np.sqrt(q[0]))
    with pytest.raises(dm.ModelError, match=r"the equation of q\[0\] is not finite on the guess"):
        dm.optimal_control(problem, h=0.1, target=[2], guess=[1, -1, 2])
