"""What makes a single run fast must not change its result."""

import copy
import gc

import casadi as ca
import numpy as np
import pytest

import discmech as dm
from discmech._compile.backend import native
from discmech._compile.backend.executable import Executable
from discmech._compile.backend.simd import SimdKernel
from discmech._compile.ir.memory import Memory
from discmech._compile.ir.program import Batch, Call, instructions
from discmech._compile.passes import tuning
from discmech._solve import sweep

from support.examples import assert_close, assert_same_run, double_pendulum, kepler, outcome, pendulum


def fresh(name):
    """A method like the named one, with nothing compiled."""
    return copy.copy(dm.methods.get(name))


@pytest.mark.parametrize(
    ("problem", "method", "h"),
    [
        (double_pendulum, "del", 0.01),
        (double_pendulum, "energy-momentum", 0.01),
        (double_pendulum, "galerkin6", 0.02),
        (lambda: pendulum(v0=[0, 30, 0]), "del", 0.1),  # which fails
        (lambda: pendulum(events=[dm.Event(lambda q, v: q[2] + 0.2, handler=lambda q, v: (q, -v))]), "del", 0.01),
        (lambda: pendulum(events=[dm.Event(every=0.007)]), "del", 0.01),  # whose steps are all taken from Python
        (lambda: dm.models.tree(12), "del", 0.002),
        (lambda: dm.models.chain(3), "joint-rk4", 0.01),
        (lambda: dm.models.fermi_pasta_ulam(400), "verlet", 0.01),
    ],
)
def test_a_run_that_is_tuned_on_its_way_keeps_every_bit(problem, method, h, monkeypatch):
    problem, options = problem(), {"h": h, "t_end": 50 * h}
    plain = outcome(problem, fresh(method), **options)
    tuned, tune = [], tuning.TieredExecutable.tune
    monkeypatch.setattr(tuning, "_PRICE", 0.5)
    monkeypatch.setattr(tuning.TieredExecutable, "tune", lambda self: tuned.append(tune(self)))
    assert_same_run(outcome(problem, fresh(method), **options), plain)
    assert tuned


def test_a_short_run_is_not_tuned_and_a_long_one_is_only_once():
    method = fresh("del")
    dm.integrate(kepler(), method, h=0.1)
    assert dm.integrate(kepler(), method, h=1e-3).stats.compile_seconds == 0
    assert dm.integrate(kepler(), method, h=1e-2, t_end=2e4, save_every=10**9).stats.compile_seconds > 0
    assert dm.integrate(kepler(), method, h=1e-2, t_end=2e4, save_every=10**9).stats.compile_seconds == 0


def test_the_steps_that_a_method_takes_within_h_count_towards_tuning(monkeypatch):
    counts = []
    monkeypatch.setattr(tuning.TieredExecutable, "count", lambda self, executions: counts.append(executions))
    dm.integrate(kepler(), "projected-rk45", h=100, t_end=100)
    assert max(counts) > 1000


@pytest.mark.parametrize("recursive", [False, True])
def test_instances_go_abreast_only_if_none_reads_what_another_writes(recursive, monkeypatch):
    monkeypatch.setattr(tuning, "_SMALL_PROGRAM", 0)
    random, memory = np.random.default_rng(0), Memory()
    x, y, total = memory.constant(random.normal(size=(24, 3))), memory.field(5, 3), memory.field()
    result, source = x if recursive else memory.like(x), x[np.arange(23)].x
    value = source
    for _ in range(6):
        value = ca.sin(value) * ca.sumsqr(value) / 3 + source
    # Sums into the same slots show any change in their order.
    sums = {y[np.argsort(random.random((23, 5)))[:, :2]]: ca.vertcat(value, source * value), total: ca.sum1(value)}
    program = memory.assign({result[np.arange(1, 24)]: value}, add=sums)
    tuned = tuning.Tuning(program, simd=True)(program)
    kernels = [kernel for batch in instructions(tuned) if isinstance(batch, Batch) for kernel in batch.kernels]
    assert any(isinstance(kernel, SimdKernel) for kernel in kernels) != recursive
    Executable(program)(expected := memory.workspace())
    Executable(tuned)(found := memory.workspace())
    assert found.tobytes() == expected.tobytes()


def test_merging_the_elimination_of_each_link_keeps_every_bit(monkeypatch):
    merged = dm.integrate(dm.models.chain(9), h=0.01, t_end=0.2)
    monkeypatch.setattr(sweep, "_REPEATS", 100)
    assert_same_run(dm.integrate(dm.models.chain(9), h=0.01, t_end=0.2), merged)


@pytest.mark.parametrize(("method", "h", "most"), [("del", 0.01, 2.4), ("energy-momentum", 0.01, 3.05)])
def test_good_guesses_leave_few_iterations(method, h, most):
    stats = dm.integrate(double_pendulum(), method, h=h, save_every=10**6).stats
    assert stats.newton_iterations < most * stats.steps


def test_a_constant_counts_for_each_instance_of_a_term_whose_stiffness_is_zero():
    each = [[0], [1], [2]]
    springs = dm.Term(lambda q, v, k: -(k * q[0, 0] ** 2 + 1.5), each, parameters={"k": 0})
    system = dm.System((3, 1), [dm.Term(lambda q, v: v[0, 0] ** 2, each), springs])
    assert dm.integrate(dm.Problem(system, q0=[1, 2, 3], t_end=1), h=1).energy[0] == 4.5


def cluster(n=8):
    """Unequal Lennard-Jones atoms, shaken by a force that depends on time."""
    random = np.random.default_rng(1)
    each, masses = np.arange(n)[:, None], random.uniform(1, 3, n)

    def attraction(q, v):
        inverse = np.sum((q[1] - q[0]) ** 2) ** -3
        return 4 * (inverse - inverse**2)

    atoms = dm.Term(lambda q, v, m: m * v[0] @ v[0] / 2, each, parameters={"m": masses})
    shaking = dm.Term(lambda q, v, t, a: a * np.sin(3 * t) * q[:, ::-1], each)
    pairs = dm.Term(attraction, np.column_stack(np.triu_indices(n, 1)))
    system = dm.System((n, 3), [atoms, pairs], forces=shaking, parameters={"a": 0.2})
    corners = 1.15 * np.array(list(np.ndindex(2, 2, 2)))
    return dm.Problem(
        system, q0=corners + 0.02 * random.normal(size=(n, 3)), v0=0.2 * random.normal(size=(n, 3)), t_end=1.0
    )


def test_verlet_is_explicit_and_equals_the_solved_trapezoidal_rule():
    problem = cluster()
    solved = dm.methods.Variational(lambda L, a, b, h: h / 2 * (L(a, (b - a) / h) + L(b, (b - a) / h)))
    for options in ({}, {"q1": problem.q0 + 0.003}):
        run, expected = (dm.integrate(problem, method, h=0.011, **options) for method in ("verlet", solved))
        assert run.stats.newton_iterations == 0 < expected.stats.newton_iterations
        assert_close(run.q, expected.q, 1e-14)
        assert_close(run.v, expected.v, 1e-13)


def test_verlet_evaluates_the_pair_force_once_a_step_and_no_hessian():
    scheme = dm.methods.get("verlet")._scheme(cluster().system._bound.model)
    on_pairs = {x for x in instructions(scheme.step) if isinstance(x, Call) and len(x.offsets) == 28}
    assert [len(call.kernel.stores) for call in on_pairs] == [7]  # two forces and the potential
    assert sum(x in on_pairs for x in scheme.step[2:] for x in instructions(x) if isinstance(x, Call)) == 1


def test_verlet_does_not_reuse_a_force_after_the_state_has_jumped():
    jump = dm.Event(times=[0.5], handler=lambda q, v: (1.2 * q, v))
    run = dm.integrate(kepler().replace(events=[jump], t_end=1.0), "verlet", h=0.125)
    after = dm.integrate(kepler().replace(q0=run.q[4], v0=run.v[4], t0=0.5, t_end=1.0), "verlet", h=0.125)
    assert_close(run.q[4:], after.q, 1e-15)


def test_code_for_models_that_are_gone_is_freed(monkeypatch):
    monkeypatch.setattr(native, "_KEPT", 0)  # which of them were used last is a matter of chance

    def libraries_after(models):
        for k in models:
            dm.integrate(dm.Problem(dm.System(1, lambda q, v, k=k: v @ v - np.cos(k * q[0])), q0=[1], t_end=1), h=1)
        gc.collect()
        return len(set(native._compiled.values()))

    assert libraries_after([2.1, 2.2]) >= libraries_after([2.3, 2.4, 2.5, 2.6, 2.7])


def test_cutting_kernels_into_basic_blocks_keeps_every_bit(monkeypatch):
    whole = dm.integrate(dm.models.double_spherical_pendulum(), h=0.01, t_end=0.5)
    monkeypatch.setenv("DISCMECH_CACHE", "off")
    for name, value in {"_BLOCK": 7, "_UNCUT_SIZE": 0, "_compiled": {}}.items():
        monkeypatch.setattr(native, name, value)
    assert_same_run(dm.integrate(dm.models.double_spherical_pendulum(), h=0.01, t_end=0.5), whole)
    assert native._compiled
