"""Auxiliary states under each family of methods, against a matrix exponential and a dense solution."""

from contextlib import nullcontext
from functools import cache

import numpy as np
import pytest

import discmech as dm

from support.auxiliary import arm, arm_exactly, arm_state, motor, motor_exactly, state

M = dm.methods
ORDERS = {
    **dict.fromkeys(["euler", "semi-implicit-euler", "symplectic-euler", "implicit-euler"], 1),
    **dict.fromkeys(["del", "rattle", "verlet", "energy-momentum", "implicit-midpoint"], 2),
    **dict.fromkeys(["galerkin4", "rk4", "gauss4", "lobatto4"], 4),
    "radau5": 5,
    "galerkin6": 6,
    "gauss6": 6,
    "lobatto6": 6,
    "galerkin8": 8,
}


def order(error, h):
    return np.log2(error(h) / error(h / 2))


def motor_error(method, **options):
    return lambda h: abs(state(dm.integrate(motor(**options), method, h=h)) - motor_exactly(2.0, **options)).max()


@pytest.mark.parametrize(("method", "expected"), [*ORDERS.items(), (M.Composition("del", order=4), 4)])
def test_a_motor_matches_the_matrix_exponential_at_each_methods_order(method, expected):
    assert order(motor_error(method), 0.2 if expected > 2 else 0.01) == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize("method", ["del", "rattle", "energy-momentum", "galerkin4", "lobatto4", "radau5", "galerkin6"])
def test_a_stiff_current_that_starts_off_its_slow_value_keeps_the_order(method):
    assert order(motor_error(method, inductance=1e-9), 0.1) == pytest.approx(ORDERS[method], abs=0.15)


@pytest.mark.parametrize(("method", "stages"), [("del", 1), ("galerkin4", 2), ("galerkin6", 3)])
def test_a_moderately_stiff_current_converges_at_least_at_the_order_of_the_stages(method, stages):
    """hλ is 50 and then 25."""
    with pytest.warns(dm.ModelWarning, match="order falls from 6 towards 3") if stages == 3 else nullcontext():
        assert order(motor_error(method, inductance=1e-3, current=0.55), 0.025) > max(stages, 1.9)


def test_a_moderately_stiff_state_whose_stiffness_varies_converges_too():
    """The equation of Prothero and Robinson, whose solution is sin t."""
    rate = lambda q, v, z, t: np.cos(t) - 1000 * (1 + q[0]) * (z - np.sin(t))
    system = dm.System(1, lambda q, v: v @ v / 2, auxiliary={"z": dm.Auxiliary(rate)})
    problem = dm.Problem(system, q0=[0], v0=[1], t_end=1.0)
    with pytest.warns(dm.ModelWarning, match="order falls from 6 towards 3"):
        assert order(lambda h: abs(dm.integrate(problem, "galerkin6", h=h).auxiliary["z"][-1] - np.sin(1)), 0.05) > 2.8


@cache
def circuit():
    """Two states with ż = A z + B v, of which the second pushes an oscillator."""
    return dm.System(
        1,
        lambda q, v: (v @ v - 3 * q @ q) / 2,
        forces=lambda q, v, z: [z[1]],
        auxiliary={"z": dm.Auxiliary(lambda q, v, z, A, B: A @ z + B * v[0], [0, 0])},
        parameters={"A": np.ones((2, 2)), "B": np.ones(2)},
    )


def driven_circuit(A, B):
    return dm.Problem(circuit(), q0=[1], v0=[0.5], t_end=2, parameters={"A": A, "B": B})


@pytest.mark.parametrize("method", ["del", "galerkin4"])
@pytest.mark.parametrize(
    ("A", "B", "complaint"),
    [
        ([[-1e6, 0], [1e6, -1e6]], [-1e6, 0], r"'z'\[1\] is stiff and follows another"),
        ([[-1e6 - 1, 1e6], [2e6, -2e6]], [-3, 0], r"'z'\[0\] is stiff and follows another"),
        ([[0, 1e6], [-1e6, -1e6]], [1e6, 0], r"'z'\[0\] oscillates with another"),
    ],
)
def test_states_that_are_stiff_together_warn_but_under_radau(method, A, B, complaint):
    with pytest.warns(dm.ModelWarning, match=complaint):
        dm.integrate(driven_circuit(A, B), method, h=0.1)
    coarse, fine = (state(dm.integrate(driven_circuit(A, B), "radau5", h=h)) for h in (0.1, 0.01))
    assert coarse == pytest.approx(fine, abs=1e-6)


@pytest.mark.parametrize("method", ["del", "galerkin4"])
@pytest.mark.parametrize(
    ("A", "B"), [([[-1, 3], [-3, -1]], [1, 0]), ([[-1, 0], [1e6, -1e6]], [-3, 0]), ([[0, 2], [-1e6, -1e6]], [0, -1e6])]
)
def test_coupled_states_of_which_one_at_most_is_stiff_keep_the_order_in_silence(method, A, B):
    exact = state(dm.integrate(driven_circuit(A, B), "radau5", h=0.005))

    def error(h):
        return abs(state(dm.integrate(driven_circuit(A, B), method, h=h)) - exact).max()

    assert order(error, 0.1) == pytest.approx(ORDERS[method], abs=0.2)


@pytest.mark.parametrize("inductance", [1e-2, 1e-3, 1e-5])
def test_a_stiff_current_does_not_ring(inductance):
    """Gauss's method alone would keep the first error of 0.55, and flip its sign at each step."""
    run = dm.integrate(motor(inductance), "del", h=0.05)
    assert abs(run.auxiliary["current"][3:] - (1.5 - 0.8 * run.v[3:, 0]) / 2).max() < 1e-2


@pytest.mark.parametrize(
    ("method", "expected"),
    [("del", 2), ("rattle", 2), ("energy-momentum", 2), ("galerkin4", 4), ("rk4", 4), ("joint-rk4", 4), ("radau5", 5)],
)
def test_a_muscle_on_a_mechanism_has_each_methods_order(method, expected):
    def error(h):
        return abs(arm_state(dm.integrate(arm(), method, h=h)) - arm_exactly()(1.0)).max()

    assert order(error, 0.025) == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize(("method", "expected"), [("del", 2), ("galerkin4", 4), ("radau5", 5)])
def test_a_stiff_nonlinear_muscle_keeps_the_order_of_the_motion(method, expected):
    def error(h):
        return abs(arm_state(dm.integrate(arm(1e-7), method, h=h)) - arm_exactly(1e-7)(1.0))[0]

    assert order(error, 0.1) == pytest.approx(expected, abs=0.3)


def test_a_mass_that_varies_takes_them_too():
    def rate(q, v, z):
        return np.sin(q[0]) * v[1] - 2 * z

    system = dm.System(
        2,
        lambda q, v: (v[0] ** 2 + (2 + np.cos(q[0])) * v[1] ** 2 - q @ q) / 2,
        forces=lambda q, v, z: [z, -z * q[0]],
        auxiliary={"z": dm.Auxiliary(rate, 0.5)},
    )
    problem = dm.Problem(system, q0=[0.3, 0.1], v0=[0.2, 1.0], t_end=2.0)
    exact = state(dm.integrate(problem, "dop853", h=0.5))
    heun = M.RungeKutta([[0, 0], [1, 0]], [0.5, 0.5])
    for method, expected in [("energy-momentum", 2), (heun, 2), ("lobatto4", 4)]:

        def error(h, method=method):
            return abs(state(dm.integrate(problem, method, h=h)) - exact).max()

        assert order(error, 0.05) == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize(("method", "tolerance"), [("dop853", 1e-11), ("projected-rk45", 1e-8)])
@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e9])
def test_error_control_follows_a_fast_state_of_any_size_that_leaves_zero_with_a_kink(method, tolerance, scale):
    rate = lambda q, v, t: scale * np.where(t > 0.3, np.sin(40 * (t - 0.3)), 0.0)
    system = dm.System(1, lambda q, v: v @ v / 2, auxiliary={"z": dm.Auxiliary(rate)})
    run = dm.integrate(dm.Problem(system, q0=[0], v0=[1], t_end=1.0), method, h=0.5)
    assert run.auxiliary["z"][-1] / scale == pytest.approx((1 - np.cos(28)) / 40, abs=tolerance)


@pytest.mark.parametrize("method", ["del", "galerkin4"])
@pytest.mark.parametrize("scale", [1e-15, 1e12])
def test_newtons_method_solves_a_state_of_any_size(method, scale):
    def run(scale):
        rate = lambda q, v, z: scale * (v[0] - 3 * np.sinh(z / scale))
        system = dm.System(
            1,
            lambda q, v: (v @ v - q @ q) / 2,
            forces=lambda q, v, z: [-z / scale],
            auxiliary={"z": dm.Auxiliary(rate)},
        )
        return state(dm.integrate(dm.Problem(system, q0=[2.0], t_end=3.0), method, h=0.2)) / [1, 1, scale]

    assert run(scale) == pytest.approx(run(1.0), abs=1e-13)


def test_energy_momentum_gives_a_lossless_elements_energy_back_exactly():
    system = dm.System(
        1,
        lambda q, v: 1.7 * v @ v / 2 - q[0] ** 4,
        forces=lambda q, v, stress: [-stress],
        auxiliary={"stress": dm.Auxiliary(lambda q, v: 5 * v[0])},
    )
    observe = {"stored": lambda q, v, stress: stress**2 / 10}
    run = dm.integrate(dm.Problem(system, q0=[1.0], t_end=100.0), "energy-momentum", h=0.1, observe=observe)
    assert np.ptp(run.energy + run.observed["stored"]) < 1e-13 < 0.1 < np.ptp(run.energy)


def maxwell_chain(n, *, whole):
    masses, pairs = 1 + np.arange(n + 1) % 3, np.column_stack([np.arange(n), 1 + np.arange(n)])
    initial = np.cos(np.arange(n))
    if whole:
        forces = lambda q, v, s: (np.append(s, 0) - np.append(0, s))[:, None]
        rate = lambda q, v, s: 3 * np.diff(v[:, 0]) - s**3
    else:
        forces = dm.Term(lambda q, v, s: [[s], [-s]], pairs)
        rate = dm.Term(lambda q, v, s: 3 * (v[1, 0] - v[0, 0]) - s**3, pairs)
    kinetic = dm.Term(lambda q, v, m: m * v[0, 0] ** 2 / 2, np.arange(n + 1)[:, None], parameters={"m": masses})
    system = dm.System((n + 1, 1), kinetic, forces=forces, auxiliary={"s": dm.Auxiliary(rate, initial)})
    return dm.Problem(system, q0=np.arange(n + 1.0)[:, None], t_end=2.0)


@pytest.mark.parametrize("method", ["galerkin4", "rk4"])
def test_a_state_for_each_instance_of_a_term_equals_one_array(method):
    runs = [dm.integrate(maxwell_chain(4, whole=whole), method, h=0.1) for whole in (False, True)]
    assert runs[0].auxiliary["s"].shape == (21, 4)
    assert np.allclose(runs[0].auxiliary["s"], runs[1].auxiliary["s"], rtol=0, atol=1e-13)
    assert np.allclose(runs[0].q, runs[1].q, rtol=0, atol=1e-13)


def test_a_long_chain_of_them_keeps_its_momentum():
    run = dm.integrate(maxwell_chain(2000, whole=False), "del", h=0.1)
    assert abs(run.p.sum(axis=(1, 2))).max() < 1e-11 < 0.1 < abs(run.p).max()


def test_a_rolling_body_takes_them_too():
    ball = dm.Body("ball", mass=2.0, inertia=[0.008] * 3, position=[0, 0, 0.1])
    mechanism = dm.Mechanism(
        [ball],
        forces=[dm.forces.Wrench("ball", force=lambda t, push: [push, 0 * push, 0 * push])],
        constraints=[dm.constraints.Rolling("ball", radius=0.1)],
        auxiliary={"push": dm.Auxiliary(lambda push: -2 * push, 1.0)},
    )
    for method in ("del", "energy-momentum"):
        run = dm.integrate(mechanism.problem(t_end=1.0), method, h=0.005)
        assert run.body("ball").velocity[-1, 0] == pytest.approx(5 / 7 * (1 - np.exp(-2)) / 4, rel=1e-4)


def test_adaptive_steps_carry_them():
    method = M.Adaptive("galerkin4", scale=lambda q: 1 + 0.3 * np.sin(q[0]))
    assert order(motor_error(method), 0.05) == pytest.approx(4, abs=0.3)


def test_the_default_scale_needs_a_longest_step_for_them():
    with pytest.raises(dm.ModelError, match=r"how fast the auxiliary state 'current' varies.*`longest`"):
        dm.integrate(motor(), M.Adaptive("galerkin4"), h=0.1)
    run = dm.integrate(motor(), M.Adaptive("galerkin4", longest=0.02), h=0.1)
    assert state(run) == pytest.approx(motor_exactly(2.0), abs=2e-7)  # as in fixed steps of 0.02


def test_a_stiff_state_in_the_backward_steps_of_a_composition_warns():
    with pytest.warns(dm.ModelWarning, match="'current' grows"):
        dm.integrate(motor(1e-3), M.Composition("del", order=4), h=0.1, t_end=0.2)


def test_an_explicit_method_that_blows_up_on_a_stiff_state_says_what_to_use():
    with pytest.raises(dm.StepError, match="auxiliary state is stiff"):
        dm.integrate(motor(1e-9), "rk4", h=0.2)


def force_gradient(L, q0, q1, h):
    middle, v = (q0 + q1) / 2, (q1 - q0) / h
    return h * L(middle, v) + h**3 / 24 * L.dq(middle, v) @ L.dq(middle, v)


@pytest.mark.parametrize(
    "method",
    ["yoshida4", "generalized-alpha", M.Stepper(lambda system, t, q, p, h: (q, p)), M.Variational(force_gradient)],
)
def test_other_methods_refuse_them_by_name(method):
    with pytest.raises(dm.ModelError, match="cannot take auxiliary states, such as 'current'"):
        dm.integrate(motor(), method, h=0.1)


def test_a_users_rule_takes_them():
    def midpoint(L, q0, q1, h):
        return h * L((q0 + q1) / 2, (q1 - q0) / h)

    def two_halves(L, q0, middle, q1, h):
        return midpoint(L, q0, middle, h / 2) + midpoint(L, middle, q1, h / 2)

    def thirds(L, q0, stage, q1, h):
        return midpoint(L, q0, stage, h / 3) + midpoint(L, stage, q1, 2 * h / 3)

    for method in (M.Variational(two_halves, nodes=[1 / 2]), M.Variational(thirds, nodes=[1 / 3])):
        assert order(motor_error(method), 0.02) == pytest.approx(2, abs=0.1)
