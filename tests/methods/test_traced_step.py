"""A traced step against the same function in plain Python, with the other features, and what it refuses."""

import pickle
import re
import time
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import discmech as dm
from discmech._compile.ir.program import instructions, kernels_of
from discmech._run.ensemble.batch import _Group
from discmech._run.starting import begin
from discmech._studies.audit.examination import examine
from discmech.methods import Composition, Stepper, fixed_point

from support.examples import assert_close, assert_same_run, double_pendulum, kepler, outcome
from support.tangents import tangent

MASS = np.array([[1.3, 0.4], [0.4, 0.7]])


def traced(step, **options):
    return Stepper(step, traced=True, **options)


@cache
def quartic():
    system = dm.System(2, lambda q, v, k: v @ MASS @ v / 2 - k * (q @ q) ** 2 / 4, parameters={"k": 1.0, "drag": 0.0})
    return dm.Problem(system, q0=[1.0, 0.2], v0=[0.3, -0.7], t_end=1)


def euler(system, t, q, p, h):
    state = system.at(q, np.zeros_like(q), t)
    p = p + h * (state.dL_dq + state.forces)
    return q + h * np.linalg.solve(state.mass_matrix, p), p


def midpoint(system, t, q, p, h):
    """The implicit midpoint rule in (q, p), for any system without constraints."""

    def update(middle):
        state = system.at(middle[0], p=middle[1], t=t + h / 2)
        return q + h / 2 * state.v, p + h / 2 * (state.dL_dq + state.forces)

    middle = fixed_point(update, [q, p])
    return 2 * middle[0] - q, 2 * middle[1] - p


MIDPOINT = traced(midpoint)


def with_everything(system, t, q, p, h):
    """No useful method: each quantity moves the result."""
    state = system.at(q, p / 2, t + h / 3)
    G, M = state.constraint_jacobian, state.mass_matrix
    other = system.at(1.1 * q, p) if system.dim == 7 else system.at(1.1 * q, p=p)  # a body's mass matrix is singular
    reactions = G.T @ (state.multipliers + other.constraints) + M @ other.p.ravel()
    force = state.dL_dq + state.forces + reactions.reshape(system.dim) * np.tanh(state.energy / 100)
    return q + h * (state.acceleration + other.v + state.v), p + h * force * np.cos(
        sum(np.sum(x) for x in system.parameters.values())
    )


def in_blocks():
    pairs = [[0, 1], [2, 1]]
    system = dm.System(
        (3, 2),
        [
            dm.Term(lambda q, v, m: m * (1 + q[0, 0] ** 2) * v[0] @ v[0], [[0], [1], [2]], parameters={"m": [1, 2, 3]}),
            dm.Term(lambda q, v, t, k: v[0] @ v[1] / 2 - np.cos(t) * k[0, 1] * q[0] @ q[1], pairs),
        ],
        constraints=dm.Term(lambda q: [np.sum((q[0] - q[1]) ** 2) - 1, q[0, 1] - q[1, 1]], pairs),
        forces=dm.Term(lambda q, v, c: -c * v[::-1], pairs),
        parameters={"k": [[1, 2], [3, 4]], "c": 0.3},
    )
    return dm.Problem(system, q0=[[0, 1], [1, 1], [2, 1]], v0=np.ones((3, 2)), t_end=1)


def hamiltonian():
    system = dm.System(
        2,
        hamiltonian=lambda q, p, t: np.sqrt(1 + (1 + q[0] ** 2) * p @ MASS @ p) + np.cos(t) * q[1] * (q[0] + p[1] / 9),
        constraints=lambda q: [q @ q - 1],
        forces=lambda q, v: -0.2 * v,
    )
    return dm.Problem(system, q0=[1, 0], v0=[0, 0.3], t_end=1)


def redundant():
    system = dm.System(2, lambda q, v: v @ v - q[0] ** 4, constraints=lambda q: [q[1] - q[0], 2 * q[0] - 2 * q[1]])
    return dm.Problem(system, q0=[1, 1], t_end=1)


@pytest.mark.parametrize("make", [quartic, in_blocks, hamiltonian, redundant, lambda: dm.models.chain(1)])
def test_every_quantity_is_that_of_the_untraced_step(make):
    problem = make()
    ours, plain = (dm.integrate(problem, Stepper(with_everything, traced=x), h=1e-3, t_end=5e-3) for x in (True, False))
    assert_close([ours.q, ours.p, ours.v], [plain.q, plain.p, plain.v], 1e-13)
    assert abs(ours.p[-1] - ours.p[0]).max() > 1e-3


def test_the_midpoint_rule_by_fixed_point_is_del_on_a_varying_mass():
    system = dm.System(2, lambda q, v, t: (2 + np.cos(q[1])) * v @ MASS @ v / 2 - np.cos(t) * (q @ q) ** 2)
    problem = dm.Problem(system, q0=[1, 0.2], t_end=1)
    runs = [dm.integrate(problem, method, h=0.05).q for method in ("del", MIDPOINT, Stepper(midpoint))]
    assert_close(runs[1:], [runs[0]] * 2, 1e-14)


@pytest.mark.parametrize("is_traced", [True, False])
@pytest.mark.parametrize(("length", "mass"), [(1e-10, 1e-26), (1e11, 6e24)])
def test_an_iteration_settles_every_entry_at_any_scale(length, mass, is_traced):
    system = dm.System(2, lambda q, v: mass * (v @ MASS @ v / 2 - (q @ q / length) ** 2 / 4))
    problem = dm.Problem(system, q0=length * quartic().q0, v0=length * quartic().v0, t_end=1)
    run = dm.integrate(problem, Stepper(midpoint, traced=is_traced), h=0.1)
    assert_close(run.v / length, dm.integrate(quartic(), "del", h=0.1).v, 1e-14)


def iterating(update, guess):
    return lambda system, t, q, p, h: (0 * q + fixed_point(update, guess), p)


@pytest.mark.parametrize("is_traced", [True, False])
def test_iterations_nest_and_accept_their_own_noise(is_traced):
    def root(update, guess):
        return dm.integrate(quartic(), Stepper(iterating(update, guess), traced=is_traced), h=1).q[-1, 0]

    # The inner root is √x, so the outer one is the golden ratio squared.
    assert_close(root(lambda x: 1 + fixed_point(lambda y: (y + x / y) / 2, x), 1.0), (3 + 5**0.5) / 2, 2e-15)
    assert_close(root(lambda x: 1 + 1e-13 * np.sin(1e17 * x), 0.5), 1, 1e-13)


@pytest.mark.parametrize("is_traced", [True, False])
@pytest.mark.parametrize(
    ("update", "message"),
    [
        (lambda x: 1 - x, "did not converge in 200 iterations"),
        (lambda x: 0.3 + 1e-12 - 1.1 * (x - 0.3), "did not converge"),
        (lambda x: 0.999 * x + 1, "did not converge"),
        (lambda x: 1e100 * x + 1, "an iterate of fixed_point is not finite"),
    ],
    ids=["cycle", "divergence from nearby", "too slow", "overflow"],
)
@np.errstate(over="ignore")
def test_an_iteration_that_does_not_converge_fails_the_step(update, message, is_traced):
    with pytest.raises(dm.StepError, match=message) as caught:
        dm.integrate(quartic(), Stepper(iterating(update, 0.3), traced=is_traced), h=0.1)
    assert caught.value.time == 0


def test_the_tangent_of_an_iteration_is_exact_where_its_guess_is_already_right():
    h, problem = 0.5, dm.Problem(dm.System(1, lambda q, v: v @ v / 2 + np.cos(q[0])), q0=[0], t_end=1)
    motion = begin(problem, MIDPOINT, h, 1.0, None, states=True)[0]
    scheme = motion.scheme
    changes = tangent(scheme.step, motion.w, {scheme.q: 1}, [scheme.q, scheme.p])[1]
    angle = 2 * np.arctan(h / 2)
    assert_close(changes, [np.cos(angle), -np.sin(angle)], 1e-15)


def test_the_audit_has_exact_tangents():
    def leaky(system, t, q, p, h):
        return euler(system, t, q, p * (1 - 1e-9), h)

    found = [examine(quartic(), x, 0.01, None, ["symplectic"])["symplectic"] for x in (MIDPOINT, traced(leaky))]
    assert [(finding.holds, finding.tolerance) for finding in found] == [(True, 1e-10), (False, 1e-10)]


def test_a_traced_step_composes_resumes_and_pickles():
    method = pickle.loads(pickle.dumps(Composition(MIDPOINT, order=6)))
    whole, first = (dm.integrate(quartic(), method, h=0.1, t_end=t) for t in (1, 0.55))
    assert_close(whole.q, dm.integrate(quartic(), Composition("del", order=6), h=0.1).q, 1e-14)
    assert np.array_equal(dm.integrate(quartic(), method, h=0.1, resume=first).v[1:], whole.v[6:])
    with pytest.warns(dm.ModelWarning, match="is not symmetric"):
        dm.integrate(quartic(), Composition(traced(euler), order=4), h=0.1)


def test_an_ensemble_runs_in_lanes_with_the_bits_and_failures_of_single_runs(monkeypatch):
    groups, run = [], _Group.run
    monkeypatch.setattr(_Group, "run", lambda self, *args: (groups.append(self), run(self, *args)))
    problems = [quartic().replace(parameters={"k": k}) for k in [*np.linspace(0, 9, 300), 1e4]]
    runs = dm.ensemble(problems, MIDPOINT, h=0.05)
    assert groups and isinstance(runs[-1], dm.StepError)
    for k in (0, 150, 299, 300):
        assert_same_run(runs[k], outcome(problems[k], MIDPOINT, h=0.05))


def test_a_parameter_that_only_the_step_reads_compiles_nothing_and_does_not_warn():
    method = traced(lambda system, t, q, p, h: (q, p * np.exp(-system.parameters["drag"] * h)))
    dm.integrate(quartic(), method, h=0.5)
    run = dm.integrate(quartic().replace(parameters={"drag": 2.0}), method, h=0.1)
    assert_close(run.p[-1], run.p[0] * np.exp(-2), 1e-15)
    assert run.stats.compile_seconds == 0


def test_a_controller_and_an_event_act_as_on_the_untraced_step():
    controller = dm.Controller(lambda state: -0.5 * state.v, period=0.1)
    bounce = dm.Event(lambda q, v: q[0], handler=lambda q, v: (q, -v), direction=-1)
    problem = quartic().replace(t_end=3, controller=controller, events=[bounce])
    ours, plain = (dm.integrate(problem, method, h=0.05) for method in (MIDPOINT, Stepper(midpoint)))
    assert ours.q[:, 0].min() >= 0 and ours.work["controller"][-1] < -0.1
    assert_close(ours.q, plain.q, 1e-12)
    assert_close(ours.work["controller"], plain.work["controller"], 1e-12)


def test_the_start_can_be_differentiated():
    system = dm.System(2, lambda q, v, m: m * v @ MASS @ v / 2, parameters={"m": 2.0})
    motion = begin(dm.Problem(system, q0=[0, 0], t_end=1), Stepper(euler), 0.1, 1.0, None, states=True)[0]
    scheme, w = motion.scheme, motion.w
    scheme.dynamics.v.of(w)[:] = 1, -2
    assert_close(tangent(scheme.initialise, w, {scheme.layout.shared: 1}, [scheme.p])[1], MASS @ [1, -2], 1e-15)


def test_the_code_does_not_grow_with_the_model():
    def step(system, t, q, p, h):
        m = 1.5 + np.arange(len(q))[:, None] % 3
        p = p + h * system.at(q, 0 * q).dL_dq
        return q + h * (p - p.mean()) / m, p

    def size(problem):
        motion = begin(problem, method, 0.01, 1.0, None, states=True)[0]
        return sum({kernel.name: kernel.size for kernel in kernels_of(instructions(motion.scheme.step))}.values())

    method, small, large = traced(step), dm.models.fermi_pasta_ulam(50), dm.models.fermi_pasta_ulam(1000)
    assert size(large) < 1.2 * size(small)
    assert_close(*(dm.integrate(large, x, h=0.01, t_end=0.1).q for x in (method, Stepper(step))), 1e-14)


def test_the_manuals_wisdom_holman_against_published_positions():
    page, names = (Path(__file__).parents[2] / "docs/own-step.md").read_text("utf-8"), {"np": np, "dm": dm}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.partition("## Wisdom-Holman")[2], re.DOTALL)), names)
    solar, method, (ours, verlet) = names["solar"], names["method"], names["runs"]
    # Jupiter after 500,000 days, from a public test driver for these data.
    jupiter = [7.766584086800482, 0.2531065754551048, -0.09410571402013185]
    runs = [ours, *(dm.integrate(solar, x, h=50, save_every=10**6) for x in (method, Composition(method, order=6)))]
    coarse, fine, composed = (np.linalg.norm(run.q[-1, 0] - jupiter) for run in runs)
    assert coarse < 4e-4 and abs(coarse / fine - 4) < 0.05 and composed < 1e-7
    assert np.ptp(ours.energy) < np.ptp(verlet.energy) / 500


@pytest.mark.parametrize(
    ("step", "culprit"),
    [(euler, "the Lagrangian"), (lambda system, t, q, p, h: (q - h, p + np.sqrt(q)), "step function's result")],
)
def test_a_step_that_is_not_finite_is_not_returned(step, culprit):
    wall = dm.Problem(dm.System(1, lambda q, v: v @ v - 1e-9 * np.sqrt(q[0])), q0=[0.55], v0=[-1], t_end=1)
    with pytest.raises(dm.StepError, match=f"{culprit} is not finite") as caught:
        dm.integrate(wall if step is euler else quartic().replace(q0=[0.55, 1]), traced(step), h=0.1, save_every=100)
    assert np.isfinite(caught.value.trajectory.p).all()


def loops(system, t, q, p, h):
    while abs(p[0]) > 1e-3:
        p = p / 2
    return q, p


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (loops, r"test_traced_step.py, line \d+\): `if`.*fixed_point, in place of `while`"),
        (lambda system, t, q, p, h: (q, p if q[0] > 0 else -p), "np.where.*Without traced=True"),
        (lambda system, t, q, p, h: (q, p * float(system.parameters["k"])), "cannot become a float"),
        (lambda system, t, q, p, h: None, r"must return \(q, p\), not None"),
        (lambda system, t, q, p, h: (q[:1], p), r"the q that it returns must have shape \(2,\)"),
        (lambda system, t, q, p, h: (q, system.at(q, 0).p), r"v must have shape \(2,\)"),
        (lambda system, t, q, p, h: (q, system.at(q, p).momentum), "no attribute 'momentum'"),
        (lambda system, t, q, p, h: (fixed_point(lambda x: x[0], q), p), "update of fixed_point must have shape"),
        (lambda system, t, q, p, h: (fixed_point(lambda x: x, [q, h]), p), "rows differ in length"),
        (lambda system, t, q, p, h: (q, sum(system.at(q, k * p).v for k in range(10**9))), "more than 1,000 times"),
        (lambda system, t, q, p, h: (q, p + 1e-5 * h * np.random.default_rng().normal()), "different results"),
        (lambda system, t, q, p, h: (q, p + 1e-5 * h * isinstance(h, float)), "At the initial data"),
        (lambda system, t, q, p, h: (q, p + h * (q[0] - 1) * isinstance(h, float)), "At a trial point"),
    ],
)
def test_what_cannot_be_traced_is_refused(step, message):
    with pytest.raises(dm.ModelError, match=message):
        dm.integrate(quartic(), traced(step), h=0.1)


def test_a_global_that_has_changed_warns():
    rate = 1.0
    method = traced(lambda system, t, q, p, h: (q + rate * h * p, p))
    first = dm.integrate(kepler(), method, h=0.1, t_end=1)
    rate = 2.0
    with pytest.warns(dm.ModelWarning, match="keeps the old value"):
        assert np.array_equal(dm.integrate(kepler(), method, h=0.1, t_end=1).q, first.q)


def test_rounding_in_a_force_that_cancels_is_no_disagreement():
    def step(system, t, q, p, h):
        state = system.at(q, 0 * q)
        return q, p + h * (state.dL_dq - state.constraint_jacobian.T @ state.multipliers)

    lengths = np.linalg.norm(np.diff([[0, 0, 0], *double_pendulum().q0.reshape(2, 3)], axis=0), axis=1)
    hanging = double_pendulum().replace(q0=np.outer(np.cumsum(lengths), [0, 0, -1]).ravel(), v0=np.zeros(6))
    assert_close(dm.integrate(hanging, traced(step), h=0.1, t_end=0.2).p, 0, 1e-14)


@pytest.mark.parametrize(
    ("n", "step", "message"),
    [
        (25_001, euler, "at most 50,000 coordinates"),
        (151, lambda system, t, q, p, h: (q, system.at(q, p).mass_matrix @ p), "91,204 entries"),
        (51, lambda system, t, q, p, h: (q, np.linalg.solve(np.eye(102) + h, p)), "couples 102 unknowns"),
    ],
)
def test_a_system_past_a_limit_is_refused_quickly(n, step, message):
    problem, started = dm.models.fermi_pasta_ulam(n), time.process_time()
    with pytest.raises(dm.ModelError, match=message):
        dm.integrate(problem, traced(step), h=0.1)
    assert time.process_time() - started < 3


@pytest.mark.parametrize("is_traced", [True, False])
def test_a_step_may_return_the_array_that_fixed_point_gives(is_traced):
    def implicit_euler(system, t, q, p, h):
        def update(x):
            state = system.at(x[0], p=x[1])
            return q + h * state.v, p + h * state.dL_dq

        return fixed_point(update, [q, p])

    run = dm.integrate(quartic(), Stepper(implicit_euler, traced=is_traced), h=0.1)
    assert_close(run.q, dm.integrate(quartic(), "implicit-euler", h=0.1).q, 1e-14)


@pytest.mark.parametrize("is_traced", [True, False])
def test_a_correction_that_stalls_in_noise_gets_advice_and_a_slow_iteration_does_not(is_traced):
    for update, stalls in (
        (lambda x: 1e-9 + 1e-16 * np.sign(1e-9 - x + 1e-20), True),
        (lambda x: 0.999 * x + 1, False),
    ):
        with pytest.raises(dm.StepError, match="did not converge") as caught:
            dm.integrate(quartic(), Stepper(iterating(update, 0.0), traced=is_traced), h=0.1)
        assert ("iterate on the corrected numbers" in str(caught.value)) == stalls


def test_a_run_is_not_resumed_by_another_step_of_the_same_name():
    half = dm.integrate(quartic(), traced(euler), h=0.1, t_end=0.5)
    rest = dm.integrate(quartic(), traced(euler), h=0.1, resume=half)
    assert (rest.q[-1] == dm.integrate(quartic(), traced(euler), h=0.1).q[-1]).all()
    with pytest.raises(dm.ModelError, match="another method with the name 'stepper'"):
        dm.integrate(quartic(), traced(midpoint), h=0.1, resume=half)


def test_a_step_that_amplifies_rounding_errors_resumes_where_they_differ():
    def by_differences(rounding):
        def step(system, t, q, p, h):
            p = p - h * (np.cosh(q + 1e-6) * rounding - np.cosh(q - 1e-6)) / 2e-6
            return q + h * p, p

        return traced(step)

    half = dm.integrate(quartic(), by_differences(1), h=0.1, t_end=0.5)
    here, elsewhere = (dm.integrate(quartic(), by_differences(x), h=0.1, resume=half) for x in (1, 1 + 2**-52))
    assert_close(elsewhere.q, here.q, 1e-9)


def test_a_composed_step_resumes_a_run_that_it_took_untraced():
    plain, compiled = (Composition(Stepper(midpoint, traced=x), weights=[0.3, 0.7], name="two") for x in (False, True))
    half = dm.integrate(quartic(), plain, h=0.1, t_end=0.5)
    rest = dm.integrate(quartic(), compiled, h=0.1, resume=half)
    assert_close(rest.q[-1], dm.integrate(quartic(), compiled, h=0.1).q[-1], 1e-14)
    with pytest.raises(dm.ModelError, match="another method"):
        dm.integrate(quartic(), Composition(Stepper(midpoint), weights=[0.4, 0.6], name="two"), h=0.1, resume=rest)
