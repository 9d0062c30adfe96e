"""Periodic orbits and their multipliers, against closed forms and other programs' values."""

import pickle
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import brentq
from scipy.special import ellipk, mathieu_a, mathieu_b

import discmech as dm

from support.examples import assert_close
from support.stability import BAT, FALL, KICK, PD, PD_MATRIX, ROTOR, SCALED, UNITS, G, bead, rods

PENDULUM = dm.System(1, lambda q, v: v @ v / 2 + G * np.cos(q[0]))
VAN_DER_POL = dm.System(1, lambda q, v: (v @ v - q @ q) / 2, forces=lambda q, v: (1 - q**2) * v)
KAPITZA = dm.System(
    1, lambda q, v, t, A: v @ v / 2 - (G - A * 60**2 * np.cos(60 * t)) * np.cos(q[0]) / 0.25, parameters={"A": 0.06}
)
FORCED = dm.System(1, lambda q, v: (v @ v - q @ q) / 2, forces=lambda q, v, t: np.cos(2 * t) - 0.1 * v)


def swing_period(amplitude, w=G**0.5):
    return 4 * ellipk(np.sin(amplitude / 2) ** 2) / w


@cache
def figure_eight():
    return dm.models.figure_eight()


@pytest.mark.parametrize("decimals", [15, 2])
def test_the_figure_eight(decimals):
    # The values are heyoka's. They are the same at any energy, so also from a guess with two decimals.
    exact = figure_eight()
    guess = exact.replace(q0=exact.q0.round(decimals), v0=exact.v0.round(decimals), t_end=round(exact.t_end, decimals))
    orbit = dm.periodic_orbit(guess, "galerkin6", steps=400, fix="energy")
    turns = np.array([0.298092529, -0.298092529, 0.008422725, -0.008422725, *[0] * 8])
    assert_close(orbit.floquet_multipliers, np.exp(2j * np.pi * turns), 4e-9)
    energies = [exact.system.at(x.q0, x.v0).energy for x in (exact, guess, orbit.problem)]
    assert_close(energies[2], energies[1], 1e-14)
    assert_close(orbit.period, exact.t_end * (energies[0] / energies[1]) ** 1.5, 1e-10)
    again = dm.integrate(orbit.problem, "galerkin6", h=orbit.period / 400)
    assert np.array_equal(again.q, orbit.run.q) and len(again.t) == 401
    assert_close(again.q[-1], again.q[0], 1e-12)


def test_a_method_of_order_two_has_its_own_orbit_with_the_trivial_multipliers():
    multipliers = dm.periodic_orbit(figure_eight(), "del", steps=1000).floquet_multipliers
    assert_close(multipliers[4:], 1, 1e-12)
    assert_close(np.angle(multipliers[[0, 2]]) / (2 * np.pi), [0.298092529, 0.008422725], 6e-4)


@pytest.mark.parametrize("span", [1.6, 3.4, -2.5])
def test_a_conservative_problem_keeps_its_energy(span):
    orbit = dm.periodic_orbit(dm.Problem(PENDULUM, q0=[2], t0=1, t_end=1 + span))
    assert_close([orbit.period, orbit.problem.t_end - 1], swing_period(2) * np.array([1, np.sign(span)]), 1e-12)


def test_the_period_may_be_fixed_instead():
    orbit = dm.periodic_orbit(dm.Problem(PENDULUM, q0=[1.5], t_end=swing_period(2)), fix="period")
    assert orbit.period == swing_period(2)
    assert_close(orbit.run.energy, -G * np.cos(2), 1e-10)


def test_an_angle_that_goes_round():
    orbit = dm.periodic_orbit(dm.Problem(PENDULUM, q0=[0], v0=[8], t_end=1), shift=[2 * np.pi])
    assert_close(orbit.period, ellipk(G / 16) / 2, 1e-12)


@pytest.mark.parametrize("units", UNITS)
def test_units_do_not_matter(units):
    orbit = dm.periodic_orbit(dm.Problem(SCALED, q0=[2 * units["l"]], t_end=8 / units["w"], parameters=units))
    assert_close(orbit.period / swing_period(2, units["w"]), 1, 1e-12)


@pytest.mark.parametrize("units", UNITS)
@pytest.mark.parametrize("angle", [0, np.pi])
def test_nor_do_they_at_an_equilibrium(units, angle):
    tick = dm.Event(every=2 / units["w"], handler=lambda q, p: (q, p))
    problem = dm.Problem(SCALED, q0=[angle * units["l"]], t_end=tick.every, parameters=units, events=[tick])
    assert_close(
        dm.periodic_orbit(problem).floquet_multipliers, np.exp(np.array([2, -2]) * (1 if angle else 1j)), 1e-11
    )


def test_a_constraint_leaves_two_multipliers():
    orbit = dm.periodic_orbit(dm.Problem(bead(), q0=[np.sin(2), -np.cos(2)], t_end=2.5), fix="energy")
    assert_close(orbit.period, swing_period(2), 1e-11)
    assert_close(orbit.floquet_multipliers, [1, 1], 1e-12)
    assert orbit.monodromy.shape == (4, 4) and np.linalg.matrix_rank(orbit.monodromy, 1e-9) == 2


def test_a_limit_cycle():
    orbit = dm.periodic_orbit(dm.Problem(VAN_DER_POL, q0=[1], t_end=6))

    def rates(t, y):
        """With the divergence, whose integral is the logarithm of the monodromy's determinant."""
        return [y[1], (1 - y[0] ** 2) * y[1] - y[0], 1 - y[0] ** 2]

    start = [*orbit.problem.q0, *orbit.problem.v0, 0]
    end = solve_ivp(rates, (0, orbit.period), start, "DOP853", rtol=1e-13, atol=1e-13).y[:, -1]
    assert_close(end[:2], start[:2], 1e-10)
    assert_close(orbit.floquet_multipliers, [1, np.exp(end[2])], 1e-12)
    unstable = dm.periodic_orbit(dm.Problem(VAN_DER_POL, q0=[2], t_end=-6.6))
    assert_close(unstable.floquet_multipliers, [np.exp(-end[2]), 1], 1e-6)


def test_a_forced_response_from_rest():
    orbit = dm.periodic_orbit(dm.Problem(FORCED, q0=[0], t0=1, t_end=1 + np.pi))
    assert_close(orbit.run.q[:, 0], (np.exp(2j * orbit.run.t) / (0.2j - 3)).real, 1e-13)
    assert_close(np.sort(orbit.floquet_multipliers), np.sort(np.exp(np.pi * np.roots([1, 0.1, 1]))), 1e-12)


def test_an_orbit_is_found_until_it_is_too_unstable():
    def response(rate):
        forces = lambda q, v, t: [np.cos(2 * np.pi * t + 1)]
        system = dm.System(1, lambda q, v, k: (v @ v + k**2 * q @ q) / 2, forces=forces, parameters={"k": rate})
        return dm.periodic_orbit(dm.Problem(system, q0=[0], t_end=1))

    orbit = response(12)
    assert_close(orbit.problem.q0 * (12**2 + 4 * np.pi**2), -np.cos(1), 1e-13)
    assert_close(orbit.floquet_multipliers[0] / np.exp(12), 1, 1e-12)
    with pytest.raises(dm.ModelError, match=r"A period multiplies rounding errors by 2\.6e\+10"):
        response(24)


@pytest.mark.parametrize(("characteristic", "order", "trace"), [(mathieu_a, 0, 2), (mathieu_b, 1, -2)])
def test_kapitzas_pendulum_is_stable_between_two_of_mathieus_curves(characteristic, order, trace):
    edge = brentq(lambda A: characteristic(order, 8 * A) + 16 * G / 60**2, 0.01, 0.2, xtol=1e-16)
    assert_close(edge, [0.037087490671, 0.118069468390][order], 1e-12)

    def upright(A, angle):
        return dm.periodic_orbit(dm.Problem(KAPITZA, q0=[angle], t_end=np.pi / 30, parameters={"A": A}))

    assert_close(np.trace(upright(edge, 0).monodromy), trace, 1e-11)
    inside, outside = upright(edge + 1e-6 * trace, 0), upright(edge - 1e-6 * trace, 0)
    assert_close(np.abs(inside.floquet_multipliers), 1, 1e-13)
    assert abs(outside.floquet_multipliers[0]) > 1.005
    assert_close(upright(edge + 0.01 * trace, 0.1).run.q, 0, 1e-15)


def test_small_swings_of_a_mechanism_are_its_normal_modes():
    slow, fast = dm.normal_modes(rods().problem(t_end=1)).frequencies
    orbit = dm.periodic_orbit(rods().problem(t_end=2.3, joint_positions={"a": 1e-4, "b": 4e-5}), "joint-galerkin6")
    assert_close(orbit.period, 2 * np.pi / slow, 1e-7)
    assert_close(orbit.floquet_multipliers.real, [*[np.cos(2 * np.pi * fast / slow)] * 2, 1, 1], 1e-6)


def test_a_linkage_whose_cranks_go_round_through_its_flat_positions():
    orbit = dm.periodic_orbit(dm.models.double_four_bar().replace(t_end=2), "del", steps=801)
    # With its cranks at θ from upright, it has the energy 3 θ̇²/2 + 7 g cos(θ)/2.
    speed = np.sqrt(1 + 14 * G / 3)
    assert_close(orbit.period, 4 * ellipk(1 - speed**-2) / speed, 1e-4)
    assert len(orbit.floquet_multipliers) == 2


def test_a_driven_crank_decays_at_the_rate_of_its_damper():
    crank = dm.constraints.Prescribed("a", lambda t: 8 * t)
    driven = rods().replace(constraints=[crank], forces=[dm.forces.JointDamper("b", damping=1)])
    orbit = dm.periodic_orbit(driven.problem(t_end=np.pi / 4, joint_velocities={"a": 8}), "del", steps=200)
    # The free rod has the inertia 1/3 about its hinge, so areas shrink at the rate 3.
    assert_close(np.log(np.abs(orbit.floquet_multipliers)) / orbit.period, [-1.5, -1.5], 2e-3)
    assert_close(np.ptp(orbit.run.joint("a").position), 2 * np.pi, 1e-12)


def test_a_degenerate_lagrangian():
    system = dm.System(2, lambda q, v: (q[0] * v[1] - q[1] * v[0]) / 2 - (q @ q) ** 2 / 4)
    orbit = dm.periodic_orbit(dm.Problem(system, q0=[1.2, 0.3], t_end=4))
    assert_close([orbit.period, *orbit.floquet_multipliers], [2 * np.pi / 1.53, 1, 1], 1e-12)


def test_an_orbit_of_lorenzs_equations_with_an_auxiliary_state():
    z = dm.Auxiliary(lambda q, v, z: q[0] * (q[0] + v[0] / 10) - 8 * z / 3, initial=27.0)
    system = dm.System(1, lambda q, v: v @ v / 2, forces=lambda q, v, z: 10 * (27 - z) * q - 11 * v, auxiliary={"z": z})
    orbit = dm.periodic_orbit(dm.Problem(system, q0=[-13.8], v0=[-58], t_end=1.55))
    x, v, z = orbit.run.q[0, 0], orbit.run.v[0, 0], orbit.run.auxiliary["z"][0]
    rates = lambda t, u: [10 * (u[1] - u[0]), u[0] * (28 - u[2]) - u[1], u[0] * u[1] - 8 * u[2] / 3]
    end = solve_ivp(rates, (0, orbit.period), [x, x + v / 10, z], "DOP853", rtol=1e-13, atol=1e-13).y[:, -1]
    assert_close(end, [x, x + v / 10, z], 1e-8)
    assert_close(np.log(orbit.floquet_multipliers).sum() / orbit.period, -41 / 3, 1e-3)


def test_a_spin_about_the_middle_axis_is_unstable():
    body = dm.Body("a", 1, [1, 2, 2.5], angular_velocity=[0, 1, 0])
    problem = dm.Mechanism([body], [dm.joints.Spherical("ground", "a", at=[0, 0, 0])]).problem(t_end=6.2)
    rate = np.sqrt((2 - 1) * (2.5 - 2) / 2.5)
    multipliers = dm.periodic_orbit(problem, "del").floquet_multipliers
    assert_close(np.log(multipliers), 2 * np.pi * rate * np.array([1, 0, 0, 0, 0, -1]), 2e-4)


def test_an_impact_in_the_middle_of_the_period():
    orbit = dm.periodic_orbit(dm.Problem(FALL, q0=[0.8], t_end=1.9, events=[BAT]), "del", steps=40)
    assert_close([orbit.period, *orbit.floquet_multipliers], [2, 1, 0.5], 1e-12)
    assert dm.periodic_orbit(dm.Problem(FALL, q0=[1], t_end=2, events=[BAT]), "del", steps=40).residual < 1e-14


def test_a_kick_and_a_controller_set_the_period():
    kicked = dm.periodic_orbit(dm.Problem(ROTOR, q0=[0.1], t_end=1, events=[KICK]), "del", steps=4)
    assert_close(kicked.floquet_multipliers, 6 + np.sqrt(35) * np.array([1, -1]), 1e-12)
    held = dm.periodic_orbit(dm.Problem(ROTOR, q0=[1], t_end=0.2, controller=PD), "del", steps=4)
    assert_close(held.monodromy, PD_MATRIX @ PD_MATRIX, 1e-14)


@pytest.mark.parametrize(
    ("system", "start", "options", "message"),
    [
        (PENDULUM, {"q0": [0], "t_end": 2}, {}, "the guess starts at an equilibrium"),
        (PENDULUM, {"q0": [0.5], "t_end": 1.9}, {"fix": "period"}, "the guess led to an equilibrium"),
        (PENDULUM, {"q0": [1], "t_end": 0.2}, {}, "Start nearer to an orbit"),
        (PENDULUM, {"q0": [0], "v0": [8], "t_end": 1}, {}, "give its shift"),
        (PENDULUM, {"q0": [0], "v0": [8], "t_end": 1}, {"shift": [6]}, "the shift must leave the model as it was"),
        (PENDULUM, {"q0": [2], "t_end": 2.7}, {"method": "rk4", "steps": 50}, "or use a symplectic method"),
        (FALL, {"q0": [1], "t_end": 1}, {}, "Start nearer to an orbit"),
        (VAN_DER_POL, {"q0": [1], "t_end": 6.6}, {"fix": "energy"}, "A limit cycle has its own energy"),
        (FORCED, {"q0": [0], "t_end": 3.1416}, {}, "whole number of the periods of the force"),
        (KAPITZA, {"q0": [0], "t_end": 0.1}, {}, "whole number of the periods of the Lagrangian"),
    ],
)
def test_an_orbit_that_is_not_found_is_an_error(system, start, options, message):
    with pytest.raises(dm.ModelError, match=f"No periodic orbit was found.*{message}"):
        dm.periodic_orbit(dm.Problem(system, **start), **options)


def test_an_orbit_that_the_steps_do_not_resolve_is_told():
    with pytest.warns(dm.ModelWarning, match="60 steps do not resolve this orbit"):
        dm.periodic_orbit(figure_eight(), "del", steps=60)


def test_a_kink_that_moves_the_trivial_multipliers_is_told():
    floor = dm.System(1, lambda q, v: v @ v / 2 - G * q[0] - 500 * np.minimum(q[0], 0) ** 2)
    with pytest.warns(dm.ModelWarning, match="should give a multiplier of 1"):
        dm.periodic_orbit(dm.Problem(floor, q0=[0.2], t_end=0.5), "del", steps=2000, tolerance=1e-5)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"fix": "energy"}, "The period is set by the force"),
        ({}, {"fix": "Period"}, "Did you mean 'period'"),
        ({}, {"steps": 0}, "steps must be a positive whole number"),
        ({}, {"tolerance": 1}, "tolerance must be at most"),
        ({}, {"shift": [1, 2]}, r"shift must have shape \(1,\)"),
        ({"controller": PD}, {}, "31.4159265358979 of the controller's periods"),
    ],
)
def test_what_is_refused(changes, options, message):
    with pytest.raises(dm.ModelError, match=message):
        dm.periodic_orbit(dm.Problem(FORCED, q0=[0], t_end=np.pi).replace(**changes), **options)


def test_the_result_can_be_shown_and_pickled(tmp_path):
    orbit = pickle.loads(pickle.dumps(dm.periodic_orbit(dm.Problem(FORCED, q0=[0], t_end=np.pi))))
    ax = orbit.plot(path=tmp_path / "multipliers.png")
    assert np.array_equal(ax.lines[-1].get_xydata() @ [1, 1j], orbit.floquet_multipliers)
    plt.close(ax.figure)
    assert repr(orbit).startswith("<PeriodicOrbit: period 3.141592654, 2 multipliers of size up to 0.854636")
