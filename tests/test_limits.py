"""Each limit in the docs, and sizes that no machine could hold, are refused before a long compile or a large array."""

import time
import tracemalloc

import numpy as np
import pytest
from hypothesis import given

import discmech as dm
from discmech import models, testing
from discmech._methods.method import Method


def wells(n, *terms):
    own = dm.Term(lambda q, v: v[0] @ v[0] - q[0, 0] ** 4, np.arange(n)[:, None])
    return dm.Problem(dm.System((n, 1), [own, *terms]), q0=np.arange(n), t_end=1)


def all_pairs(n):
    return wells(n, dm.Term(lambda q, v: -((q[0, 0] - q[1, 0]) ** 4), np.column_stack(np.triu_indices(n, 1))))


def varying_mass(n):
    return dm.Problem(dm.System(n, lambda q, v: v @ v + (q @ v) ** 2), q0=np.ones(n), t_end=1)


def balls(n):
    solid = [dm.shapes.Sphere(1, restitution=1)]
    return dm.Mechanism([dm.Body(f"b{k}", 1, [1, 1, 1], [3 * k, 0, 0], shapes=solid) for k in range(n)])


def bent(L, q0, q1, h):
    return h * L(q0 + (q1 - q0) ** 2, (q1 - q0) / h)


def assert_refused(attempt, message):
    started = time.process_time()
    with pytest.raises(dm.ModelError, match=message):
        attempt()
    assert time.process_time() - started < 4


STATED = {
    "highest degree is 12": lambda: dm.methods.Galerkin(13),
    "order of 4, 6, 8 or 10": lambda: dm.methods.Composition("del", order=12),
    "at most 30 nodes": lambda: dm.methods.Variational(bent, nodes=np.arange(1, 32) / 32),
    "sweeps must be at most": lambda: dm.methods.SequentialImpulse(sweeps=10**9),
    "2 to 500": lambda: dm.spline(np.arange(501), np.arange(501)),
    "7x7": lambda: dm.System(8, lambda q, v: v @ v * np.linalg.det(np.outer(q, q))),
    "at most 100,000,": lambda: dm.System(10**5 + 1, lambda q, v: v[0] ** 2),
    "at most 25,000,000": lambda: dm.System((25 * 10**6 + 1, 4), [dm.Term(lambda q, v: v[0] @ v[0], [[0]])]),
    "100,000,000 block updates": lambda: dm.integrate(all_pairs(670), h=0.1),
    "up to 3,000 coordinates": lambda: dm.equilibrium(wells(3001)),
    "modes take up to 3,000": lambda: dm.normal_modes(wells(3001)),
    "576 entries": lambda: dm.integrate(varying_mass(25), "energy-momentum", h=0.1),
    "300 coordinates": lambda: dm.integrate(wells(301), dm.methods.Variational(bent), h=0.1),
    "5,000 pairs": lambda: dm.integrate(balls(101).problem(t_end=1), h=0.1),
    "2,000 equations": lambda: dm.integrate(models.double_four_bar(401), "joint-rk4", h=0.1),
    "limit is 1,000,000,000": lambda: balls(100).joint_space().mass_matrix(np.zeros((3000, 600))),
    "at most 60 seconds": lambda: dm.integrate(balls(1).problem(t_end=1), h=1).animate(seconds=61),
}


@pytest.mark.parametrize("message", STATED)
def test_stated_limits(message):
    assert_refused(STATED[message], message)


@pytest.mark.parametrize(("filling", "message"), [(" " * 2**24, "16 MiB"), ("<a>" * 101, "100")], ids=["size", "depth"])
def test_the_limits_of_a_urdf_file(filling, message, tmp_path):
    path = tmp_path / "robot.urdf"
    path.write_text(f'<robot name="r"><link name="a"/>{filling}</robot>')
    assert_refused(lambda: dm.load_urdf(path), rf"robot\.urdf.*{message}")


@pytest.mark.parametrize(
    ("model", "most"),
    [
        (models.chain, 100_000),
        (models.tree, 100_000),
        (models.cube_stack, 100_000),
        (models.double_four_bar, 50_000),
        (models.falling_chains, 20_000),
        (models.ragdolls, 12_500),
        (models.fermi_pasta_ulam, 1_000_000),
    ],
)
def test_the_catalogue_refuses_a_size_before_it_builds(model, most):
    tracemalloc.start()
    try:
        assert_refused(lambda: model(most + 1), f"n must be at most {most:,}")
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


def test_the_catalogue_checks_its_other_arguments():
    assert_refused(lambda: models.bricard(width=-1), "width must not be negative")
    assert models.falling_chains(1.0).q0.size == 5 * 7


@pytest.mark.parametrize("strategy", [testing.systems(max_particles=101), testing.mechanisms(max_bodies=101)])
def test_the_strategies(strategy):
    assert_refused(given(strategy)(lambda model: None), "at most 100,")


@pytest.mark.parametrize(
    ("call", "h", "message"),
    [
        (dm.integrate, 1e-12, "GB.*save_every"),
        (lambda problem, method, h: dm.ensemble([problem] * 100, method, h=h), 1e-9, "GB.*save_every"),
        *(
            (call, 1e-320, "too small to resolve times as large as 62.8")
            for call in (dm.integrate, dm.compare, dm.convergence, dm.work_precision, dm.audit)
        ),
    ],
)
def test_a_tiny_step_is_refused_before_a_method_compiles(call, h, message, monkeypatch):
    monkeypatch.setattr(Method, "_scheme", lambda *_, **__: pytest.fail("a method was compiled"))
    assert_refused(lambda: call(models.kepler(), "del", h=h), message)
