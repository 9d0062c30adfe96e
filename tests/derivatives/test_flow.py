"""A flow is the run that `integrate` takes, and its derivatives are that run's."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import discmech as dm
from discmech import testing
from discmech._derivatives import sweeps
from discmech.methods import Composition, InJointSpace, Stepper, Variational, fixed_point

from support.examples import assert_close
from support.flows import arm, check_derivatives, damped_pendulum, leaves

FEW = settings(max_examples=4, deadline=None, derandomize=True)
SWING = dm.Problem(
    dm.System(
        2,
        lambda q, v, k, m: (m * v[0] ** 2 + v[1] ** 2) / 2 + k * np.cos(q[0]) - (q[0] * q[1]) ** 2,
        parameters={"k": 9.81, "m": 0.3},
    ),
    q0=[1, 0.3],
    v0=[0, 0.2],
    t_end=0.51,
)
HEATED = dm.System(
    1,
    lambda q, v: v @ v / 2 + np.cos(q[0]),
    forces=lambda q, v, z: -z * v,
    auxiliary={"z": dm.Auxiliary(lambda q, v, z, k: v[0] ** 2 - k * z, initial=0.3)},
    parameters={"k": 2.0},
)
#: Its rule is no weighted sum of calls of L, so it steps a model in the joints' own coordinates.
IN_JOINTS = InJointSpace(Variational(lambda L, q0, q1, h: np.sinh(h * L((q0 + q1) / 2, (q1 - q0) / h)), name="sinh"))


def iterated_midpoint(system, t, q, p, h):
    mass = np.stack([system.parameters["m"], 1.0])
    middle = fixed_point(lambda x: q + h / 2 * (p + h / 2 * system.at(x, 0 * x).dL_dq) / mass, q)
    return 2 * middle - q, p + h * system.at(middle, 0 * middle).dL_dq


def states(run):
    return np.hstack([x.reshape(len(run.t), -1) for x in (run.q, run.v)])


def test_the_derivatives_by_parameters_are_those_of_a_taylor_method():
    # The values are heyoka's.
    X, J = dm.flow(damped_pendulum(), "galerkin6", h=0.02, save_every=1000).jacobian()
    assert_close(X[-1], [-0.3779811272, -0.7683205792], 3e-10)
    assert_close(J["parameters"]["k"][-1], [-0.2078014492, 0.8990184870], 3e-10)
    assert_close(J["parameters"]["c"][-1], [0.7848717896, 2.823559701], 1e-9)


def test_the_growth_of_a_chaotic_orbit_is_that_of_a_taylor_method():
    problem = dm.models.henon_heiles().replace(q0=[0, -0.25], v0=[np.sqrt(17 / 96), 0], t_end=100)
    J = dm.flow(problem, "galerkin8", h=0.1, save_every=1000).jacobian(wrt="x0")[1]
    assert_close(np.log(np.linalg.norm(J["x0"][-1], 2)), 7.5342116014, 1e-9)


def test_the_growth_of_a_double_pendulum_is_that_in_its_angles():
    rods = [dm.Body(name, 1, [1 / 12, 1 / 12, 0], [0, 0, -0.5 - k]) for k, name in enumerate("ab")]
    hinges = [
        dm.joints.Revolute(parent, child, at=[0, 0, -k], axis=[0, 1, 0], name=child)
        for k, (parent, child) in enumerate([("ground", "a"), ("a", "b")])
    ]
    problem = dm.Mechanism(rods, hinges).problem(t_end=5, joint_positions={"a": 2})
    J = dm.flow(problem, "joint-galerkin6", h=0.002, save_every=2500).jacobian()[1]
    assert_close(np.log(np.linalg.norm(J["x0"][-1], 2)), 9.51274198, 1e-7)


METHODS = ["del", "verlet", "rk4", "radau5", "energy-momentum", "generalized-alpha", "yoshida4", "symplectic-euler"]
METHODS += [Composition("del", order=4), Stepper(iterated_midpoint, traced=True)]
METHODS += [Variational(lambda L, q0, q1, h: h * L(0.3 * q0 + 0.7 * q1, (q1 - q0) / h))]


@pytest.mark.parametrize("method", METHODS, ids=lambda method: dm.methods.get(method).name)
def test_each_kind_of_method(method):
    f = check_derivatives(SWING, method, h=0.02, save_every=4)
    run = dm.integrate(SWING, method, h=0.02, save_every=4)
    assert_close(f.t, run.t, 0)
    assert_close(f(), states(run), 1e-14)


@pytest.mark.parametrize("method", ["del", "verlet", "generalized-alpha"])
def test_efforts_are_held_as_a_controller_holds_them(method):
    f = check_derivatives(SWING, method, h=0.02, period=0.06)
    efforts = np.random.default_rng(0).normal(size=(9, 2))
    controller = dm.Controller(lambda state: efforts[round(state.t / 0.06)], period=0.06)
    assert_close(f(efforts=efforts), states(dm.integrate(SWING.replace(controller=controller), method, h=0.02)), 1e-14)


def test_a_run_backwards_undoes_the_jacobian_of_one_forwards():
    X, there = dm.flow(SWING.replace(t_end=0.5), h=0.02).jacobian()
    back = dm.flow(SWING.replace(t0=0.5, t_end=0), h=0.02).jacobian(X[-1])[1]
    assert_close(back["x0"][-1] @ there["x0"][-1], np.eye(4), 1e-14)


@pytest.mark.parametrize("at_rest", [False, True])
@FEW
@given(problem=testing.problems(testing.systems(max_particles=3, varying_mass=True), t_end=0.2))
def test_random_systems(problem, at_rest):
    check_derivatives(problem.replace(v0=0 * problem.v0) if at_rest else problem, h=0.02)


@settings(FEW, max_examples=3)
@given(problem=testing.problems(testing.mechanisms(max_bodies=3), t_end=0.1), at_rest=st.booleans())
def test_random_mechanisms(problem, at_rest):
    check_derivatives(problem.replace(v0=0 * problem.v0) if at_rest else problem, h=0.02)


def test_an_equilibrium_has_the_matrix_of_the_midpoint_rule():
    h, k, c = 0.1, 9.81, 0.3
    J = dm.flow(damped_pendulum().replace(q0=[0], t_end=h), h=h).jacobian()[1]
    A = h / 2 * np.array([[0, 1], [-k, -c]])
    assert_close(J["x0"][1], np.linalg.solve(np.eye(2) - A, np.eye(2) + A), 1e-15)


def test_a_quadratic_drag_at_rest_has_no_slope():
    free = dm.System(2, lambda q, v: v @ v / 2 - q @ q)
    dragged = dm.System(2, lambda q, v: v @ v / 2 - q @ q, forces=lambda q, v: -np.linalg.norm(v) * v)
    free, dragged = (dm.flow(dm.Problem(x, q0=[0, 0], t_end=0.3), h=0.1) for x in (free, dragged))
    assert_close(dragged.jacobian()[1]["x0"], free.jacobian()[1]["x0"], 1e-15)
    assert_close(dragged.vjp()[1](np.ones((4, 4)))["x0"], free.vjp()[1](np.ones((4, 4)))["x0"], 1e-14)


def test_the_exponent_of_a_drag_from_rest():
    drag = lambda q, v, n: -np.sign(v) * abs(v) ** n
    system = dm.System(1, lambda q, v: v @ v / 2 - q @ q, forces=drag, parameters={"n": 2.0})
    check_derivatives(dm.Problem(system, q0=[1], t_end=1), "rk4", h=0.1, tolerance=1e-6)


@pytest.mark.parametrize("method", ["del", "rattle", "joint-galerkin4"])
def test_a_variational_jacobian_is_symplectic(method):
    mechanism = arm()
    f = dm.flow(mechanism.problem(t_end=1, joint_velocities={"elbow": 2}), method, h=0.05, save_every=20)
    X, J = f.jacobian(wrt="x0")
    space = mechanism.joint_space()

    def form(x):
        """dq ∧ dp in (q, v), with p = M(q) v. The differences of M are of order 6."""
        q, v = np.split(x, 2)
        weights, step = {1: 3 / 4, 2: -3 / 20, 3: 1 / 60}, 3e-3

        def slope(e):
            return sum(w * (space.mass_matrix(q + k * e) - space.mass_matrix(q - k * e)) for k, w in weights.items())

        to_p = np.column_stack([*(slope(step * e) @ v / step for e in np.eye(2)), space.mass_matrix(q)])
        half = np.eye(2, 4).T @ to_p
        return half - half.T

    A = J["x0"][-1]
    assert_close(A.T @ form(X[-1]) @ A, form(X[0]), 2e-11)


def test_a_hamiltonian_jacobian_is_symplectic_in_q_and_p():
    system = dm.System(2, hamiltonian=lambda q, p: p @ p * (1 + q[0] ** 2) / 2 + np.cos(q[0] * q[1]) + p[0] * q[1])
    problem = dm.Problem(system, q0=[0.3, 1], p0=[0.5, -0.2], t_end=1)
    X, J = dm.flow(problem, h=0.1).jacobian()
    assert_close(X[:, 2:], dm.integrate(problem, h=0.1).p, 1e-15)
    form = np.kron([[0, 1], [-1, 0]], np.eye(2))
    assert_close(J["x0"][-1].T @ form @ J["x0"][-1], form, 1e-14)


@pytest.mark.parametrize("method", ["del", "rattle", "shake", "rk4", "joint-del", "joint-rk4", IN_JOINTS], ids=str)
def test_masses_and_inertias(method):
    problem, other = arm().problem(t_end=0.2, joint_velocities={"shoulder": 1, "elbow": -2}), {"m": 2.0, "c": 0.03}
    f = check_derivatives(problem, method, h=0.02)
    run = dm.integrate(problem.replace(parameters=other), method, h=0.02)
    assert_close(f(parameters=other), np.hstack(arm().joint_space().state(run)), 1e-13)


def test_a_mass_may_change_by_any_factor():
    problem = arm().problem(t_end=0.2)
    run = dm.integrate(problem.replace(parameters={"m": 1e7}), h=0.02)
    assert_close(dm.flow(problem, h=0.02)(parameters={"m": 1e7}), np.hstack(arm().joint_space().state(run)), 1e-12)


@pytest.mark.parametrize("method", ["del", "joint-del", "joint-rk4"])
def test_a_floating_mechanism_has_the_states_of_its_joint_space(method):
    bodies = [dm.Body("a", 1, [1, 2, 2.5], quaternion=[1, 2, 0, 1], angular_velocity=[1, 0, 2])]
    bodies += [dm.Body("b", 2, [2, 1, 2], [1, 0, 0], velocity=[0, 1, 0])]
    mechanism = dm.Mechanism(bodies, [dm.joints.Spherical("b", "a", at=[0.5, 0, 0.1])])
    problem = mechanism.problem(t_end=0.3, project=True)
    X = check_derivatives(problem, method, h=0.02)()
    assert_close(X, np.hstack(mechanism.joint_space().state(dm.integrate(problem, method, h=0.02))), 1e-13)


@pytest.mark.parametrize(("name", "freedoms"), [("double_four_bar", 2), ("bricard", 2), ("rolling_disk", 8)])
def test_redundant_loops_and_velocity_constraints(name, freedoms):
    f = check_derivatives(getattr(dm.models, name)().replace(t_end=0.3), h=0.02)
    basis = f.basis()
    assert basis.shape == (len(f.x0), freedoms)
    assert_close(f.jacobian()[1]["x0"][0] @ basis, basis, 1e-12)


def test_directions_along_the_constraints_leave_the_projection_nothing_to_do():
    f = dm.flow(dm.models.double_spherical_pendulum().replace(t_end=0.1), h=0.01)
    forward, weights = f.jvp()[1], np.random.default_rng(0).normal(size=(11, 12))
    J = f.jacobian()[1]["x0"]
    assert_close(np.tensordot(weights, J, 2), f.vjp()[1](weights)["x0"], 1e-12)
    for direction in f.basis().T:
        assert_close(forward({"x0": direction})[0], direction, 1e-13)


def test_a_point_mass_on_a_rod():
    bob = dm.Body("bob", lambda m: m, position=[1, 0, 0], velocity=[0, 1, 0], quaternion=[1, 0.2, 0, 0])
    mechanism = dm.Mechanism([bob], [dm.joints.Distance("ground", "bob")], parameters={"m": 2.0})
    problem = mechanism.problem(t_end=0.4)
    f = check_derivatives(problem, h=0.02)
    assert_close(f(), np.hstack(mechanism.joint_space().state(dm.integrate(problem, h=0.02))), 1e-14)


def test_a_start_off_the_constraints_is_projected_as_a_problem_is():
    problem = dm.models.double_spherical_pendulum().replace(t_end=0.1)
    f = dm.flow(problem, h=0.01)
    x0 = f.x0 + 1e-6 * np.random.default_rng(0).normal(size=12)
    assert_close(f(x0), states(dm.integrate(problem.replace(q0=x0[:6], v0=x0[6:], project=True), h=0.01)), 1e-10)


def test_compliant_contact_through_an_impact():
    problem = dm.models.tumbling_box().replace(t_end=0.6)
    with pytest.warns(dm.ModelWarning, match="A point landed"):
        assert np.ptp(check_derivatives(problem, h=1e-3, save_every=50, tolerance=1e-6)()[:, 6]) > 0.01


def test_a_contact_that_starts_stuck_moves_its_anchor_with_the_start():
    block = dm.Body("block", 1, [0.1, 0.1, 0.1], [0, 0, -1e-3])
    contact = dm.forces.PointContact("block", points=[[0, 0, -1e-3]], stiffness=1e4, damping=50, friction=0.5)
    problem = dm.Mechanism([block], forces=[contact], ground=[dm.shapes.Plane()]).problem(t_end=0.1)
    assert_close(dm.flow(problem, h=1e-3).jacobian()[1]["x0"][:, 0, 0], 1, 1e-12)


@pytest.mark.parametrize(("method", "decay"), [("del", 2), ("del", 1e4), ("rk4", 2)])
def test_auxiliary_states_end_the_state(method, decay):
    problem = dm.Problem(HEATED, q0=[1], t_end=1, parameters={"k": decay})
    f, run = (
        check_derivatives(problem, method, h=0.02),
        dm.integrate(problem.replace(auxiliary={"z": 2}), method, h=0.02),
    )
    assert_close(f.x0, [1, 0, 0.3], 0)
    assert_close(f([1, 0, 2]), np.column_stack([states(run), run.auxiliary["z"]]), 1e-14)


def test_a_degenerate_lagrangian_has_positions_alone():
    problem = dm.models.point_vortices().replace(t_end=0.3)
    run = dm.integrate(problem, h=0.02)
    assert_close(check_derivatives(problem, h=0.02)(), run.q.reshape(len(run.t), -1), 1e-14)


def test_a_traced_controller_with_memory():
    def law(state):
        state.memory["sum"] = state.memory["sum"] + state.q[0]
        return -state.parameters["c"] * (state.v + state.memory["sum"])

    controller = dm.Controller(law, period=0.06, memory={"sum": 0.5}, traced=True)
    problem = damped_pendulum().replace(t_end=1, controller=controller)
    assert_close(check_derivatives(problem, h=0.02)(), states(dm.integrate(problem, h=0.02)), 1e-14)


def test_a_laws_centre_of_mass_follows_the_masses():
    bodies = [dm.Body("a", 1.0, [0.1] * 3, [0.5, 0, 0]), dm.Body("b", lambda m: m, [0.1] * 3, [1.2, 0, 0])]
    joints = [dm.joints.Revolute("ground", "a", at=[0, 0, 0], axis=[0, 1, 0]), dm.joints.Weld("a", "b")]
    controller = dm.Controller(lambda state: 20 * state.centre_of_mass.position[2:], period=0.04, traced=True)
    light, heavy = (dm.Mechanism(bodies, joints, parameters={"m": m}) for m in (1.0, 3.0))
    untraced = dm.Controller(controller.law, period=0.04)
    run = dm.integrate(heavy.problem(t_end=0.4, controller=untraced), h=0.02)
    assert_close(run.control.efforts[-1], 20 * run.centre_of_mass.position[-1, 2], 1e-13)
    f = dm.flow(light.problem(t_end=0.4, controller=controller), h=0.02)
    assert_close(f(parameters={"m": 3.0}), np.hstack(heavy.joint_space().state(run)), 1e-13)


def test_both_modes_give_the_same_jacobian():
    f = dm.flow(SWING, h=0.02, save_every=10, period=0.04)
    X, back = f.vjp()
    rows = [leaves(back(seed.reshape(X.shape))) for seed in np.eye(X.size)]
    # Few columns are found forwards, and all of them backwards.
    few, whole = f.jacobian(wrt=["x0", "k"])[1], f.jacobian()[1]
    assert few.keys() == {"x0", "parameters"} and few["parameters"].keys() == {"k"}
    assert_close(few["x0"], whole["x0"], 1e-14)
    for block, expected in zip(leaves(whole), zip(*rows, strict=True), strict=True):
        assert_close(block, np.reshape(expected, block.shape), 1e-14)
    assert whole["efforts"].shape == (*X.shape, 13, 2)


@pytest.mark.parametrize("method", ["del", "verlet"])
def test_checkpoints_change_no_bit(method, monkeypatch):
    def gradient():
        X, back = dm.flow(SWING.replace(t_end=3), method, h=0.02, save_every=7).vjp()
        back(np.ones_like(X))
        return np.hstack(leaves(back(np.cos(X))))

    whole = gradient()
    monkeypatch.setattr(sweeps, "_KEPT", 500)
    monkeypatch.setattr(sweeps, "_SEGMENT", 1)
    assert np.array_equal(gradient(), whole)


def test_a_batch_in_lanes_has_the_bits_of_its_members():
    f, random = (
        dm.flow(damped_pendulum().replace(t_end=0.2), h=0.02, save_every=5, period=0.1),
        np.random.default_rng(0),
    )
    x0, efforts, weights = random.normal(size=(11, 2)), random.normal(size=(11, 2, 1)), random.normal(size=(11, 3, 2))
    alone = [f.jacobian(x, None, u) for x, u in zip(x0, efforts, strict=True)]
    gradients = [f.vjp(x, None, efforts[0])[1](w) for x, w in zip(x0, weights, strict=True)]
    f._engines[0].linked.eager = True
    X, J = f.jacobian(x0, None, efforts)
    assert np.array_equal(X, [x for x, _ in alone])
    for block, expected in zip(leaves(J), zip(*(leaves(J) for _, J in alone), strict=True), strict=True):
        assert np.array_equal(block, expected)
    # One member has the lanes for its directions.
    assert np.array_equal(f.jacobian(x0[0], None, efforts[0])[1]["x0"], alone[0][1]["x0"])
    gradient = f.vjp(x0, None, efforts[0])[1](weights)
    assert np.array_equal(gradient["x0"], [g["x0"] for g in gradients])
    assert_close(gradient["efforts"], sum(g["efforts"] for g in gradients), 1e-14)
    assert_close(gradient["parameters"]["k"], sum(g["parameters"]["k"] for g in gradients), 1e-14)
    assert_close(f.jvp(x0, None, efforts)[1]({"x0": [1, 0]}), J["x0"][..., 0], 1e-14)
    with pytest.raises(dm.StepError, match="member 5 of the batch"):
        f(np.where(np.arange(11)[:, None] == 5, 1e300, x0))


def test_a_span_of_no_time():
    f = dm.flow(damped_pendulum().replace(t_end=0), h=0.1, period=0.1)
    assert_close(f.jacobian()[1]["x0"], [np.eye(2)], 0)
    assert f.vjp()[1]([[1, 2]])["efforts"].shape == (0, 1)


def test_a_flow_can_be_pickled():
    f = dm.flow(damped_pendulum(), h=0.1)
    assert np.array_equal(pickle.loads(pickle.dumps(f))([0.5, 0]), f([0.5, 0]))
