"""NumPy functions, traced and compiled, against NumPy itself."""

import math

import casadi as ca
import numpy as np
import pytest
import scipy.special

import discmech as dm
from discmech._compile.backend import native
from discmech._compile.backend.executable import Executable
from discmech._compile.ir.memory import Memory
from discmech._compile.tracing.discrete_gradient import discrete_jacobian
from discmech._compile.tracing.graph import evaluate, round_off
from discmech._compile.tracing.symbol import column, symbols

from support.examples import assert_close

POINT = np.array([0.3, -0.7, 1.9])
MATRIX = np.array([[2.0, 0.3, -1], [0.1, 3, 0.4], [0.7, -0.2, 1.5]])


def filled(q):
    result = np.zeros_like(q)
    result[1:] += q[:-1] ** 2
    np.add.at(result, [0, 0], q[1:])
    return result


SMOOTH = [
    lambda q: np.sin(q) * np.cos(q[::-1]) - np.tan(q / 4),
    lambda q: [
        np.exp(q),
        np.expm1(q),
        np.log(q * q),
        np.log1p(q**2),
        np.log10(q[2]),
        np.log2(q[2]),
        np.exp2(q),
    ],
    lambda q: [np.arcsin(q[0]), np.arccos(q[1]), np.arctan(q), np.arctan2(q[0], q[1]), np.hypot(q[0], q[2])],
    lambda q: [np.sinh(q), np.cosh(q), np.tanh(q), np.arcsinh(q), np.arccosh(q[2]), np.arctanh(q[0])],
    lambda q: [q**3, q**-2, q[2] ** 1.7, q[2] ** q[0], 2**q, np.sqrt(q[2]), np.cbrt(q), 1 / q, q[0] / q[1]],
    lambda q: [
        np.linalg.norm(q),
        np.linalg.norm(q * MATRIX, axis=1),
        np.cross([0, 0, 1], q),
        np.cross(q, q**2),
    ],
    lambda q: [q @ MATRIX @ q, np.einsum("i,ij,j", q, MATRIX, q), np.outer(q, q).sum(), np.trace(np.diag(q))],
    lambda q: [np.sum(q), np.mean(q), np.prod(q), np.cumsum(q), np.diff(q), np.roll(q, 1), np.dot(q, q)],
    lambda q: [np.linalg.solve(MATRIX + np.diag(q), q), np.linalg.inv(MATRIX * q), np.linalg.det(MATRIX + q)],
    lambda q: [
        q[0] * MATRIX[0],
        MATRIX[0] * q[0],
        np.array([q[0], 1.0]) @ q[:2],
        np.sin(np.array([q[0], q[1]])),
    ],
    lambda q: [
        np.hstack([q, 1.0]),
        np.stack([q, q**2]).T,
        np.polyval([1, 2, 3], q),
        np.sinc(q),
        np.deg2rad(q),
    ],
    lambda q: scipy.special.erf(q),
    lambda q: [np.linalg.solve(np.diag(q + 5, 1) + np.diag(q - 5, -1) + 1 - np.eye(4), [1, 2, 3, 4]), np.sinc(q / 50)],
    filled,
]
KINKED = [
    lambda q: [np.interp(q, [-1, 0, 1.5], [3, 1, 2]), np.interp(0.4, [0, 1, 3], q), np.maximum(q, q[::-1] / 2)],
    lambda q: [np.linalg.norm(q, 1), np.linalg.norm(q, np.inf), np.linalg.norm(q, 3), (q @ q).squeeze()],
    lambda q: [np.sum(q > 0), (q > 0).astype(float) + (q > 1), q[0].sum()],
    lambda q: [abs(q), np.maximum(q, 0), np.minimum(0.1, q), np.clip(q, -0.5, 1), np.max(q), q.min()],
    lambda q: [np.clip(q[0], -0.5, 1), np.clip(q[1], None, q[2]), q[2].clip(min=0)],
    lambda q: [np.where(q > 0, q**2, -q), np.where((q[0] > 0) & ~(q[1] >= 0) | (q[2] < 0), q[0], 7)],
    lambda q: [np.maximum(q, 0) ** 1.5, np.select([q < 0, q > 1], [q, 2 * q], 5.0), np.heaviside(q, 0.5)],
    lambda q: [
        np.sign(q),
        np.floor(q),
        np.ceil(q),
        q % 0.4,
        q // 0.4,
        np.fmod(q, 0.4),
        np.copysign(2, q),
        np.rint(q),
    ],
]


def flat(value):
    return np.concatenate([np.ravel(part) for part in value])


@pytest.mark.parametrize("function", SMOOTH + KINKED)
def test_machine_code_equals_numpy(function):
    memory = Memory()
    q = memory.constant(POINT[None])
    value = column(function(symbols(q.x, (3,))))
    result = memory.field(1, value.numel())
    program = Executable(memory.assign({result: value}))
    w = memory.workspace()
    program(w)
    np.testing.assert_allclose(result.of(w), flat(function(POINT)), rtol=5e-15)


@pytest.mark.parametrize("function", SMOOTH + KINKED)
def test_discrete_jacobian_gives_the_exact_change_and_meets_the_derivative(function):
    x, x0, x1 = (ca.SX.sym(name, 3) for name in "xab")
    f = column(function(symbols(x, (3,))))
    slopes = ca.Function("D", [x0, x1], [discrete_jacobian(f, x, x0, x1)])
    exact = ca.Function("J", [x], [ca.jacobian(f, x)])(POINT).full()
    for size in (0.0, 1e-13, 1e-8):
        step = size * np.array([1.0, -2.0, 0.5])
        assert_close(slopes(POINT - step, POINT + step).full(), exact, 2e-14 * max(1, abs(exact).max()))
    for end in (POINT + np.array([1e-3, 2e-3, -1e-3]), POINT + 0.05, np.array([-0.2, -0.4, 1.3])):
        before, after = flat(function(POINT)), flat(function(end))
        D = slopes(POINT, end).full()
        assert_close(D @ (end - POINT), after - before, 2e-15 * max(1, abs(before).max(), abs(after).max()))
        assert_close(slopes(end, POINT).full(), D, 1e-12 * max(1, abs(D).max()))


def test_round_off_bounds_the_error_of_a_sum_that_cancels():
    x = ca.SX.sym("x")
    f = (x + 1e3) ** 2 - 1e6 - 2e3 * x
    points = np.linspace(0.1, 1, 200)
    value, bound = evaluate(ca.Function("f", [x], [ca.vertcat(f, round_off(f))]), points).T
    ratio = abs(value - points**2) / (np.finfo(float).eps * bound)
    assert 0.05 < ratio.max() < 1


def test_a_kernel_reads_everything_before_it_writes():
    memory = Memory()
    field = memory.constant(np.array([[1.0, 2.0, 3.0]]))
    program = Executable(memory.assign({field: field.x[[2, 0, 1]]}))
    program(w := memory.workspace())
    assert field.of(w).tolist() == [3, 1, 2]


def test_unused_machine_code_is_freed():
    for constant in range(native._KEPT + 20):
        memory = Memory()
        Executable(memory.assign({memory.field(): constant + 0.123}))
    assert len(native._recent) == native._KEPT
    before = native.work.kernels
    Executable(memory.assign({memory.field(): 0.123}))
    assert native.work.kernels == before + 1


def into_floats(q, v):
    result = np.zeros(2)
    result[0] = v[0]
    return result @ result


def onto_floats(q, v):
    result = np.zeros(2)
    result += v
    return result @ result


@pytest.mark.parametrize(
    ("lagrangian", "advice"),
    [
        (lambda q, v: v @ v - math.cos(q[0]), "np.sin for math.sin"),
        (lambda q, v: v @ v - float(q[0]), "drop float"),
        (lambda q, v: v @ v - (q[0] if q[0] > 0 else 0), "np.where"),
        (lambda q, v: v @ v - max(q[0], 0), "np.maximum"),
        (lambda q, v: v @ v - q[q > 0].sum(), "mask"),
        (lambda q, v: v @ v - [1, 2][q[0]], "index"),
        (lambda q, v: v @ v - scipy.special.gamma(q[0]), "gamma cannot be traced"),
        (lambda q, v: v @ v - np.sin(np.array([1.0, q[0]])).sum(), "np.stack"),
        (lambda q, v: v @ v - q[5], "IndexError"),
        (lambda q, v: v @ v * 1j, "not a real number"),
        (into_floats, "zeros_like"),
        (onto_floats, "zeros_like"),
        (lambda q, v: v @ v - ((q[0] > 0) + (q[0] > 1)), "adds two comparisons"),
        (lambda q, v: v @ v - np.sum(np.outer(q, q) * np.eye(2).view(np.matrix)), "np.matrix"),
        (lambda q, v: v @ v - np.sum(q * np.ma.array([1, 2], mask=[0, 1])), "masked"),
        (lambda q, v: v @ np.linalg.solve(np.ones((2, 2)), v), "singular"),
        (lambda q, v: v @ np.linalg.solve(np.outer(q, [1, 0]), v), "singular"),
        (lambda q, v: v @ v - np.interp(q[0], [1, 0], [1, 2]), "rising"),
        (lambda q, v: v @ v - np.interp(q[0], [0, 1], [1, 2, 3]), "one length"),
        (lambda q, v: v @ v - q.astype(complex).sum(), "real numbers"),
        (lambda q, v: v @ v - np.sum(q, where=q > 0), "where="),
        (lambda q, v: v @ v - np.sort(q)[0], "NumPy's sort"),
    ],
)
def test_untraceable_code_is_refused_with_its_line_and_a_remedy(lagrangian, advice):
    with pytest.raises(dm.ModelError, match=rf"Lagrangian cannot be traced \(test_tracing.py, line \d+\).*{advice}"):
        dm.System(2, lagrangian)
