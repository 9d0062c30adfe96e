"""Traced functions give what NumPy gives, or are refused: random expressions, idioms, and linear systems."""

from functools import cache

import casadi as ca
import numpy as np
import pytest

import discmech as dm
from discmech._compile.backend.executable import Executable
from discmech._compile.ir.memory import Memory
from discmech._compile.tracing.graph import evaluate
from discmech._compile.tracing.symbol import column, symbols

from support.examples import assert_close


def traced(function, points):
    """The function at each point: interpreted, and as machine code."""
    points = np.array(points, dtype=float)
    memory = Memory()
    q = memory.constant(points)
    value = column(function(symbols(q.x, points.shape[1:])))
    result = memory.field(len(points), value.numel())
    Executable(memory.assign({result: value}))(w := memory.workspace())
    return evaluate(ca.Function("f", [q.x], [value]), points), result.of(w).reshape(len(points), -1)


@cache
def parsed(text):
    return compile(text.strip(), "<expression>", "eval")


def run(text, q):
    with np.errstate(all="ignore"):
        return eval(parsed(text), {"np": np, "nan": np.nan, "inf": np.inf, "q": q})


# Each form takes and gives three reals (R) or three booleans (B). C is a constant. EXACT ones round as NumPy does.
CONSTANTS = [
    "0",
    "1",
    "-2",
    "0.1",
    "-0.5",
    "2.5",
    "True",
    "np.int8(3)",
    "np.float32(0.25)",
    "np.arange(3)",
    "[1, -1, 2]",
]
EXACT = {
    "R": """
        -R; +R; abs(R); np.fabs(R); np.sign(R); np.floor(R); np.ceil(R); np.rint(R); np.trunc(R); np.round(R); R.round()
        np.maximum(R, R); np.minimum(R, R); np.maximum(C, R); np.minimum(R, C); np.fmax(R, R); np.fmin(R, R)
        np.fmax(R, N); np.fmin(N, R); np.maximum(R, N); np.minimum(N, R); np.clip(R, C, C); R.clip(R, R); R.clip(max=C)
        np.where(B, R, R); np.where(B, N, R); np.where(R, C, R); np.select([B, B], [R, R], C); np.heaviside(R, C)
        R % 0.1; R % -2; R // 0.1; R // -0.5; np.fmod(R, 0.3); np.copysign(R, -0.0); B.astype(float)
        R[::-1]; np.roll(R, 1); R[[0, 0, 2]]; np.maximum.accumulate(R); np.hstack([R.max(), np.min(R), np.sum(B)])
        np.hstack([np.max(R, initial=1), np.linalg.norm(R, inf), np.linalg.norm(R, -inf)]); 1.0 * np.cumsum(B)
        np.stack([np.linalg.norm(R, 0), 1.0 * (B @ B), 1.0 * B.dot(B)]); np.clip(R, -9, 9).round().astype(bool) - 0.5
    """,
    "B": """
        R < R; R <= C; R > C; R >= R; R == C; R != C; C < R; R < N; R != N; R >= N; ~B; B & B; B | B; B + B; B * B
        B + True; B == B; np.logical_not(R); np.logical_and(R, B); np.logical_or(R, R); np.maximum(B, B); abs(B)
        np.where(B, B, B); R.astype(bool); np.roll(B, 1); np.outer(B, B) @ B; np.hstack([np.diff(B), B @ B])
        np.stack([B.any(), np.all(R), np.einsum('i,i', B, B)])
    """,
}
ROUNDED = {
    "R": """
        R + R; R - R; R * R; R / (1 + R**2); C + R; C - R; R * C; R * B; B - R; R**2; R**3; abs(R) ** 1.5
        np.square(R); np.sqrt(0.1 + abs(R)); np.cbrt(np.sin(R) - 2); np.reciprocal(1 + abs(R))
        np.hypot(R, R); np.arctan2(R, 2 + abs(R))
        np.sin(R); np.cos(R); np.tan(np.sin(R)); np.arctan(R); np.arcsin(np.sin(R) / 2); np.arccos(np.cos(R) / 2)
        np.tanh(R); np.sinh(np.sin(R)); np.cosh(np.sin(R)); np.arcsinh(R); np.arccosh(2 + R**2)
        np.arctanh(np.sin(R) / 2); 2.0 ** np.sin(R)
        np.exp(-abs(R)); np.expm1(-abs(R)); np.exp2(-abs(R)); np.log(1 + R**2); np.log1p(R**2); np.log2(1 + R**2)
        np.log10(1 + R**2); np.sinc(R); np.deg2rad(R); np.degrees(R) / 50; np.cross(R, R); np.cumsum(R); R.cumprod()
        np.outer(R, R) @ R; np.einsum('i,j->i', R, R); np.diff(R, prepend=0.5); np.polyval([1, -2, 0.5], R)
        np.hstack([R.sum(), np.mean(R), R.prod()]); np.hstack([np.var(R), R @ R, np.sum(R, initial=2)])
        np.stack([np.linalg.norm(R), np.linalg.norm(R, 1), np.linalg.norm(R, 3)]); np.convolve(R, R)[1:4]
        np.maximum(R, R); np.clip(R, -1, R); np.interp(R, [-1, 0, 2], R); np.interp(R, np.cumsum(1 + R**2) - 3, R)
        np.linalg.solve(np.outer(np.sin(R), np.cos(R)) + 4 * np.eye(3)[[1, 2, 0]], R)
        np.linalg.inv(np.diag(2 + R**2) + 0.5)[0]; np.linalg.det(np.stack([R, R, R])) + R
    """,
    "B": "q > C; q <= q[::-1]; q != C",
}


def expression(random, forms, kind, depth):
    if kind == "C":
        return random.choice(CONSTANTS)
    if kind == "N":
        return random.choice(["nan", "inf", "-inf"])
    if not depth:
        return random.choice(["q", "q[::-1]", "np.roll(q, 1)"] if kind == "R" else ["(q > 0)", "(q <= 1)"])
    form = random.choice(forms[kind].strip().replace("\n", ";").split(";")).strip()
    return "({})".format(
        "".join(expression(random, forms, c, random.integers(depth)) if c in "RBCN" else c for c in form)
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("forms", "tolerance"), [(EXACT, 0), (ROUNDED, 1e-11)], ids=["exact", "rounded"])
def test_random_expressions(forms, tolerance, seed):
    random = np.random.default_rng(seed)
    edges = [0.0, 0.0, 1.0, -1.0, 0.5, -0.5, 2.5, 0.1, 0.3, -2.0]
    if forms is EXACT:
        edges += [0.49999999999999994, 1e-300, 2.0**52 + 1]
    points = np.vstack([np.zeros(3), random.choice(edges, (20, 3)), random.normal(size=(4, 3))])
    texts = [expression(random, forms, random.choice(list("RRRB")), 4) for _ in range(150)]
    by_numpy = [np.array([run(text, point) for point in points], dtype=float) for text in texts]
    for results in traced(lambda q: [run(text, q) for text in texts], points):
        for text, result, expected in zip(texts, np.split(results, len(texts), axis=1), by_numpy, strict=True):
            np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance, err_msg=text)


IDIOMS = """
    np.linalg.norm(q, -inf); np.linalg.norm(q, 0); np.linalg.norm(q, -1); np.linalg.norm(q > 0)
    np.linalg.norm(np.outer(q, q), 2, axis=np.int64(0)); np.linalg.vector_norm(q, ord=-inf)
    (q > 0) @ (q > 0); np.tensordot(q > 0, q > 0, 1); (q > 0).astype(int) + (q > 0); sum(q > 0); np.mean(q > 0)
    np.hstack([q > 0, 1.0]) + np.hstack([q > 0, 1.0]); np.sum([(q[0] > 0) * (q[0] < 2), (q[2] > 0) * (q[2] < 2)])
    np.greater(q, 0, out=q) + q; q[:1].any(); np.sum(q > 0, dtype=bool); np.sum(q * 3, dtype=int); (q * 3).astype(int)
    np.sqrt(q) != np.sqrt(q); np.sqrt(q) >= np.sqrt(q); np.roll(q > 0, 1) + (q > 0)
    np.maximum(q, nan); np.minimum(q, np.sqrt(q)); np.fmax(np.sqrt(q), q); np.heaviside(np.sqrt(q), 0.5)
    q // 0.1; q % 0.1; 1 // q; 1 % q; q % inf; np.round(q * 7.77, 1); np.around(q * 77, -1); np.add.reduceat(q, [0, 2])
    np.interp(q, [0, 0.5], [3, 1], left=-1, right=7); np.interp([0, 0.5, 3], np.cumsum(abs(q)), q)
    np.interp(q, [0.3, 0.3, 1], [0, 1, 2]); np.interp(q, [0, 1, 1], [0, 1, 2]); np.interp(q, [1], [2], 0, 5)
    np.interp(3 * q, [0.5, 0, 3.2], [1, 2, 4], period=2); np.interp(3 * q, q, q**2, period=q[0] + 0.17)
    np.interp(np.outer(q, q), [0, 1], [0, 1], left=q[0]); np.interp(np.sqrt(q), [0, 1], [0, 1], 3, 4)
"""


@pytest.mark.parametrize("text", [text.strip() for text in IDIOMS.strip().replace("\n", ";").split(";")])
def test_idioms(text):
    point = [1, -0.7, 0.3]
    for result in traced(lambda q: run(text, q), [point]):
        np.testing.assert_allclose(result[0], np.ravel(run(text, np.array(point))).astype(float), rtol=1e-14)


@pytest.mark.parametrize(
    ("function", "curvature"),
    [(lambda x: abs(x) ** 2, 2), (lambda x: np.square(abs(x)), 2), (lambda x: np.sinc(x + 4e-5), -3.28986811)],
)
def test_curvature_at_zero(function, curvature):
    x = ca.SX.sym("x")
    found = ca.Function("f", [x], [ca.hessian(column(function(symbols(x, ()))), x)[0]])(0)
    assert float(found) == pytest.approx(curvature, abs=1e-8)


def hard_matrix(random, kind, n):
    U, V = (np.linalg.qr(random.normal(size=(n, n)))[0] for _ in range(2))
    mild = U * np.logspace(0, -2, n) @ V
    return {
        "definite": U * np.logspace(0, -7, n) @ U.T,
        "general": U * np.logspace(0, -7, n) @ V,
        "no diagonal": mild * (1 - np.eye(n)),
        "tiny pivot": mild * np.where(np.eye(n), 1e-18, 1),
        "scaled rows": mild * np.logspace(-9, 9, n)[:, None],
        "permuted blocks": random.permutation(np.triu(mild) + np.diag(np.arange(n - 1) % 3 > 0, -1)),
    }[kind]


@pytest.mark.parametrize("n", [2, 3, 6])
@pytest.mark.parametrize("kind", ["definite", "general", "no diagonal", "tiny pivot", "scaled rows", "permuted blocks"])
def test_solve_and_inv_are_as_accurate_as_numpys(kind, n):
    random = np.random.default_rng(n)
    A = hard_matrix(random, kind, n)
    b, inverse = A @ random.normal(size=n), np.linalg.inv(A)
    x, tolerance = np.linalg.solve(A, b), 5e-9 if kind in ("definite", "general") else 1e-12

    def both(entries):
        matrix = entries.reshape(n, n) * (A != 0)
        return np.linalg.solve(matrix, b), np.linalg.inv(matrix)

    for (result,) in traced(both, [A.ravel()]):
        assert_close(result[:n], x, tolerance * abs(x).max())
        assert_close((result[n:].reshape(n, n) - inverse) / abs(inverse).max(axis=0), 0, tolerance)
    # Along A + sE, the solution's rate is -A⁻¹E x.
    s, E = ca.SX.sym("s"), A * random.normal(size=(n, n))
    rate = ca.Function("f", [s], [ca.jacobian(column(np.linalg.solve(A + symbols(s, ()) * E, b)), s)])(0)
    expected = -np.linalg.solve(A, E @ x)
    assert_close(rate.full().ravel(), expected, 10 * tolerance * abs(expected).max())


def test_a_table_of_forces_is_a_parameter():
    times, u = np.array([0, 0.5, 1.25, 2]), np.array([0, 3, -1, 2.0])
    system = dm.System(
        1,
        lambda q, v: v @ v,
        forces=lambda q, v, t, times, u: [np.interp(t, times, u)],
        parameters={"times": [0, 1, 2, 3], "u": np.zeros(4)},
    )
    run = dm.integrate(dm.Problem(system, q0=[0], t_end=2, parameters={"times": times, "u": u}), "rk4", h=0.25)
    assert_close(run.v[-1], np.trapezoid(u, times) / 2, 1e-14)
    with pytest.raises(dm.ModelError, match="finite"):
        dm.integrate(dm.Problem(system, q0=[0], t_end=2, parameters={"times": times[::-1]}), "rk4", h=0.25)


def test_energy_momentum_keeps_the_energy_of_a_solve_and_of_tables():
    def lagrangian(q, v, x, y):
        mobility = np.outer(np.sin(q), np.sin(q)) + np.diag([1, 2, 3])
        return v @ np.linalg.solve(mobility, v) / 2 - dm.spline(x, y)(q[0]) - np.interp(q[1], x, y) - q @ q

    system = dm.System(3, lagrangian, parameters={"x": [-1, 0, 0.5, 2], "y": [1, 0, 0.2, 3]})
    run = dm.integrate(dm.Problem(system, q0=[1, 0.8, -0.5], t_end=3), "energy-momentum", h=0.02)
    assert run.q[:, 1].min() < 0 and np.ptp(run.energy) < 1e-12


def test_a_potential_whose_table_is_out_of_order_fails():
    system = dm.System(1, lambda q, v, x: v @ v - np.interp(q[0], x, [0, 1]), parameters={"x": [1, 0]})
    with pytest.raises(dm.ModelError, match="finite"):
        dm.integrate(dm.Problem(system, q0=[0.5], t_end=1), "rk4", h=0.1)


@pytest.mark.parametrize("shape", [(2,), (6,), (5, 2)])
def test_a_spline_through_parameters_is_the_spline_through_their_values(shape):
    random = np.random.default_rng(1)
    x, y = np.cumsum(random.uniform(0.2, 1, shape[0])), random.normal(size=shape)
    places = np.hstack([np.linspace(-1, 6, 9), x])

    def curves(data):
        knots, values = data[: len(x)], data[len(x) :].reshape(shape)
        return [dm.spline(*given)(places) for given in ((x, values), (knots, y), (list(knots), list(values)))]

    for result in traced(curves, [np.hstack([x, y.ravel()])]):
        assert_close(result.reshape(3, -1) - dm.spline(x, y)(places).ravel(), 0, 1e-12)
