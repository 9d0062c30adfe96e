"""Every kind of tableau follows its formula, also on stiff systems, and works with the rest of a run."""

import pickle
from functools import cache

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import det

import discmech as dm
from discmech import testing
from discmech._methods.method import Method
from discmech._methods.registry import METHODS
from discmech._methods.runge_kutta.lobatto import ConstrainedLobatto
from discmech._problem.problem import model_of
from discmech._studies.modified_energy import modified_energy
from discmech.methods import Composition, InJointSpace, RungeKutta

from support import tableaux
from support.driven import driven
from support.examples import assert_close, assert_same_run, kepler, pendulum, rigid_body, slopes
from support.tableaux import TABLEAUX


@cache
def method(name):
    return METHODS[name] if name in METHODS and name != "rk4" else RungeKutta(*TABLEAUX[name], name=name)


def masses(q, t):
    return np.array([2 + q[1] ** 2 + t, 0.7 + 0.2 * q[0]])


def magnetic(q):
    return np.array([-0.4 * q[1], q[0] ** 2])


def force(v, t):
    return np.cos(t) - 0.2 * v


def circle(q):
    return np.array([q @ q - 1])


@cache
def varying(*, constrained=False):
    """A driven system with a magnetic term, whose mass depends on q and t."""
    system = dm.System(
        2,
        lambda q, v, t: masses(q, t) @ v**2 / 2 + magnetic(q) @ v - 3 * q[1] - q[0] ** 4,
        forces=lambda q, v, t: force(v, t),
        constraints=circle if constrained else None,
    )
    return dm.Problem(system, q0=[0.6, -0.8], v0=[0.8, 0.6], t_end=0.5)


def hamiltons_equations(t, q, p):
    v = (p - magnetic(q)) / masses(q, t)
    dL_dq = [0.1 * v[1] ** 2 + 2 * q[0] * v[1] - 4 * q[0] ** 3, q[1] * v[0] ** 2 - 0.4 * v[0] - 3]
    return v, dL_dq + force(v, t)


def follow(step, problem, name, *arguments, momentum=True):
    """Compare five steps with those of a dense version."""
    run = dm.integrate(problem, method(name), h=0.1)
    q, p = run.q[0], (run.p if momentum else run.v)[0]
    for t in 0.1 * np.arange(5):
        q, p = step(name, *arguments, t, q, p, 0.1)
    assert_close([run.q[-1], (run.p if momentum else run.v)[-1]], [q, p], 2e-14)


@pytest.mark.parametrize("name", TABLEAUX)
def test_a_tableau_acts_on_hamiltons_equations(name):
    follow(tableaux.step, varying(), name, hamiltons_equations)


@pytest.mark.parametrize("name", ["lobatto2", "lobatto4"])
def test_a_lobatto_pair_is_jays_method_on_a_varying_mass(name):
    follow(tableaux.jay, varying(constrained=True), name, hamiltons_equations, circle, lambda q: 2 * q[None])


@cache
def bead():
    system = dm.System(
        2, lambda q, v: [2, 0.7] @ v**2 / 2 - 3 * q[1], forces=lambda q, v, t: force(v, t), constraints=circle
    )
    return dm.Problem(system, q0=[0.6, -0.8], v0=[0.4, 0.3], t_end=0.5)


def test_a_lobatto_pair_is_jays_method_on_a_constant_mass():
    def rates(t, q, p):
        return p / [2, 0.7], force(p / [2, 0.7], t) - [0, 3]

    follow(tableaux.jay, bead(), "lobatto4", rates, circle, lambda q: 2 * q[None])


@pytest.mark.parametrize("name", ["explicit pair", "symplectic-euler", "trapezoid", "gauss4", "radau5"])
def test_with_constraints_any_other_acts_on_the_accelerations(name):
    def rates(t, q, v):
        free, normal = (force(v, t) - [0, 3]) / [2, 0.7], q / [2, 0.7]
        return v, free - normal * (q @ free + v @ v) / (q @ normal)

    follow(tableaux.step, bead(), name, rates, momentum=False)


@pytest.mark.parametrize("name", ["symplectic-euler", "ruth"])
def test_a_pair_of_kicks_and_drifts_is_explicit_on_a_separable_system(name):
    problem = kepler().replace(t_end=0.5)
    follow(tableaux.step, problem, name, lambda t, q, p: (p / 2.5, -2.5 * q / (q @ q) ** 1.5))
    assert dm.integrate(problem, method(name), h=0.1).stats.newton_iterations == 0


def test_a_symplectic_tableau_is_symplectic_with_a_varying_mass():
    system = dm.System(2, lambda q, v: masses(q, 0) @ v**2 / 2 + magnetic(q) @ v - q @ q)
    for name in ("symplectic-euler", "gauss4", "lobatto4"):
        testing.assert_symplectic(dm.Problem(system, q0=[0.6, -0.8], v0=[0.8, 0.6], t_end=1), name, h=0.01)


def test_a_momentum_that_is_not_linear_in_v():
    system = dm.System(1, lambda q, v: -np.sqrt(1 - v @ v) - q[0] ** 4)
    for name in ("kutta", "gauss4"):
        problem = dm.Problem(system, q0=[1], v0=[0.5], t_end=0.5)
        follow(tableaux.step, problem, name, lambda t, q, p: (p / np.sqrt(1 + p @ p), -4 * q**3))


@pytest.mark.parametrize("name", ["gauss4", "lobatto4"])
def test_a_singular_mass_keeps_the_order(name):
    testing.assert_order(rigid_body().replace(t_end=1), name, h=[0.04, 0.02, 0.01])


@pytest.mark.parametrize("name", ["gauss4", "lobatto4", "radau5"])
def test_forces_and_moving_constraints_keep_the_order(name):
    problem, (q, v) = driven()
    runs = [dm.integrate(problem, name, h=1 / n) for n in (20, 40)]
    assert_close(
        slopes([abs(np.hstack([run.q[-1] - q, run.v[-1] - v])).max() for run in runs]), method(name).order, 0.1
    )


def test_short_steps_on_the_accelerations_reach_round_off():
    runs = [dm.integrate(pendulum(), name, h=1e-4, save_every=10**4) for name in ("gauss4", "lobatto4")]
    assert_close(runs[0].q, runs[1].q, 2e-14)


# Stiff systems.


@cache
def oscillator():
    return dm.System(
        1,
        lambda q, v, k: v @ v / 2 - k * (q[0] - 1) ** 2 / 2,
        forces=lambda q, v, c: -c * v,
        parameters={"k": 1, "c": 0},
    )


@pytest.mark.parametrize("name", ["implicit-euler", "radau5", "sdirk", "radau IA"])
def test_an_oscillator_of_any_stiffness_follows_the_stability_function(name):
    a, b = tableaux.coefficients(name)[:2]
    for omega in 10.0 ** np.arange(9):
        problem = dm.Problem(oscillator(), q0=[1.5], t_end=2, parameters={"k": omega**2})
        run = dm.integrate(problem, method(name), h=1)
        identity, z = np.eye(len(b)), -1j * omega
        # On Arm, NumPy's determinant of a complex matrix warns falsely of a division by zero.
        amplitude = 0.5 * (det(identity - z * (a - b)) / det(identity - z * a)) ** 2
        assert_close([run.q[-1, 0], run.v[-1, 0]], [1 + amplitude.real, omega * amplitude.imag], 1e-14)


@pytest.mark.parametrize(("name", "tolerance"), [("implicit-euler", 1e-2), ("radau5", 1e-9)])
def test_van_der_pols_slow_motion_at_ten_thousand_times_the_explicit_limit(name, tolerance):
    system = dm.System(1, lambda q, v: (v @ v - q @ q) / 2, forces=lambda q, v: 1000 * (1 - q**2) * v)
    run = dm.integrate(dm.Problem(system, q0=[2], t_end=700), name, h=10)
    exact = solve_ivp(
        lambda t, y: [y[1], 1000 * (1 - y[0] ** 2) * y[1] - y[0]], (0, 700), [2, 0], "LSODA", rtol=1e-12, atol=1e-14
    )
    assert_close([run.q[-1, 0], run.v[-1, 0]], exact.y[:, -1], tolerance)


@pytest.mark.parametrize("constrained", [False, True])
def test_a_stiff_spring_swings_as_a_rod_does(constrained):
    system = dm.System(
        3,
        lambda q, v, k: v @ v / 2 - 9.81 * q[2] - k * (np.linalg.norm(q) - 1) ** 2 / 2,
        constraints=(lambda q: q[1]) if constrained else None,
        parameters={"k": 1},
    )
    rod = dm.integrate(pendulum(v0=[0, 0, 0], t_end=2), "lobatto4", h=0.002)
    for k in 10 ** np.arange(7, 12.1, 0.5):
        run = dm.integrate(dm.Problem(system, q0=[1, 0, 0], t_end=2, parameters={"k": k}), "radau5", h=0.05)
        assert_close(run.q[-1], rod.q[-1], 1e-4)


def test_a_thin_rod_and_a_point_mass_keep_the_order():
    axis = np.array([1, 2, -2]) / 3
    bodies = [
        dm.Body("rod", 1, (np.eye(3) - np.outer(axis, axis)) / 12, axis / 2),
        dm.Body("bob", 0.3, position=[1, 1, 0]),
    ]
    joints = [
        dm.joints.Spherical("ground", "rod", at=[0, 0, 0], name="ball"),
        dm.joints.Spherical("rod", "bob", at=axis),
    ]
    problem = dm.Mechanism(bodies, joints).problem(t_end=1, joint_velocities={"ball": [0, 1, 1]})
    ends = [dm.integrate(problem, "radau5", h=h).body("bob").position[-1] for h in (0.02, 0.01, 0.005)]
    exact = dm.integrate(problem, dm.methods.Composition("del", order=8), h=0.005).body("bob").position[-1]
    assert_close(slopes([abs(end - exact).max() for end in ends]), 5, 0.3)


def test_a_composition_on_the_accelerations_warns_of_its_backward_steps():
    system = dm.System(2, lambda q, v: v @ v / 2 - q[0], constraints=lambda q: q[0] - q[1], forces=lambda q, v: -20 * v)
    with pytest.warns(dm.ModelWarning, match="takes some steps backwards"):
        dm.integrate(dm.Problem(system, q0=[0, 0], t_end=1), Composition("implicit-midpoint", order=4), h=0.1)


def test_redundancy_that_lasts_off_the_constraints_runs_and_any_other_is_sent_to_lobatto():
    def run(name, second):
        system = dm.System(3, lambda q, v: v @ v / 2 - 3 * q[0], constraints=lambda q: [q @ q - 1, q[2], second(q)])
        return dm.integrate(dm.Problem(system, q0=[0, 1, 0], t_end=1), name, h=0.01).q[-1]

    def flat(q):
        return q[2] * (2 + q[0])

    def curved(q):
        return q[2] + (q @ q - 1) * (2 + q[0])

    assert_close(run("gauss4", flat), run("lobatto4", curved), 1e-8)
    with pytest.raises(dm.ModelError, match=r"redundant.*'lobatto4'"):
        run("gauss4", curved)


# Mechanisms.


@cache
def driven_arm():
    hinge = dm.joints.Revolute("ground", "arm", at=[0, 0, 0], axis=[0, 1, 0], name="hinge")
    return dm.Mechanism(
        [dm.Body("arm", 1.3, [0.02, 0.1, 0.1], [0.5, 0, 0])],
        [hinge],
        forces=[dm.forces.JointDamper("hinge", damping=0.4, name="damper")],
        constraints=[dm.constraints.Prescribed("hinge", lambda t: t**2, name="drive")],
    ).problem(t_end=1)


class InQuaternions(Method):
    """A mechanism would take the pair in directors, where its mass is constant."""

    def _build(self, model):
        return ConstrainedLobatto(model, 2)


def test_an_explicit_tableau_runs_in_joint_space():
    own, named = (dm.integrate(driven_arm(), InJointSpace(base), h=0.01) for base in (method("rk4"), "rk4"))
    assert np.array_equal(own.q, named.q)
    with pytest.raises(dm.ModelError, match="an explicit RungeKutta, or a variational"):
        InJointSpace(method("sdirk"))


def test_the_factors_grow_linearly_in_a_chain():
    def size(name, n):
        return method(name)._scheme(model_of(dm.models.chain(n))).memory.size

    assert size("implicit-midpoint", 40) < 2.1 * size("implicit-midpoint", 20)


@pytest.mark.parametrize("name", ["implicit-midpoint", "lobatto2", "jay"])
def test_the_work_of_a_damper_and_a_drive_is_the_change_of_energy(name):
    chosen = method(name) if name != "jay" else InQuaternions(name, 2, ())
    misses = []
    for h in (0.01, 0.005):
        run = dm.integrate(driven_arm(), chosen, h=h)
        misses.append(np.ptp(run.energy - run.work["drive"] - run.work["damper"]))
    assert_close(slopes(misses), 2, 0.1)


# One case of each scheme.
EACH = pytest.mark.parametrize(
    ("name", "constrained"), [("kutta", False), ("radau5", False), ("gauss4", True), ("lobatto4", True)]
)


@EACH
def test_a_saved_run_resumes_with_the_same_bits(name, constrained, tmp_path):
    problem = varying(constrained=constrained)
    dm.integrate(problem, method(name), h=0.02, t_end=0.2).save(tmp_path / "run.npz")
    rest = dm.integrate(problem, method(name), h=0.02, resume=dm.load(tmp_path / "run.npz"))
    assert np.array_equal(rest.p, dm.integrate(problem, method(name), h=0.02).p[10:])


@EACH
def test_lanes_have_the_bits_of_single_runs(name, constrained):
    problems = [varying(constrained=constrained).replace(v0=[0.8 * x, 0.6 * x]) for x in (0, 0.5, 1, 1.5, -1)]
    for problem, run in zip(problems, dm.ensemble(problems, method(name), h=0.02), strict=True):
        assert_same_run(run, dm.integrate(problem, method(name), h=0.02))


@EACH
def test_events_and_output_times(name, constrained):
    problem = varying(constrained=constrained)
    bounce = dm.Event(lambda q, v: q[0] - 0.7, handler=lambda q, v: (q, -v), project=True, direction=1, name="wall")
    found, exact = (
        dm.integrate(problem.replace(events=[bounce]), chosen, h=h, save_at=[0.333, 0.5])
        for chosen, h in ((method(name), 0.005), ("del", 1e-4))
    )
    assert len(found.events["wall"].t) == 1
    assert_close(found.q, exact.q, 1e-7)


def test_another_tableau_of_the_same_name_cannot_resume():
    for problem in (kepler(), varying()):
        first = dm.integrate(problem, RungeKutta(*TABLEAUX["heun"]), h=0.01, t_end=0.1)
        with pytest.raises(dm.ModelError, match="another method"):
            dm.integrate(problem, RungeKutta(*TABLEAUX["kutta"]), h=0.01, resume=first)


def test_a_tableau_is_pickled_and_composed():
    composed = pickle.loads(pickle.dumps(Composition(method("trapezoid"), order=4)))
    testing.assert_order(varying(), composed, h=[0.1, 0.05, 0.025])


@pytest.mark.parametrize(("name", "constrained"), [("symplectic-euler", False), ("gauss4", False), ("lobatto4", True)])
def test_the_modified_energy_is_flat_on_a_varying_mass(name, constrained):
    system = dm.System(
        2, lambda q, v: masses(q, 0) @ v**2 / 2 - q @ q - 3 * q[1], constraints=circle if constrained else None
    )
    found = modified_energy(dm.Problem(system, q0=[0.6, -0.8], v0=[0.8, 0.6], t_end=3), name, h=0.02)
    assert np.ptp(found.values) < 1e-13
