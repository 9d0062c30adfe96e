"""The sparse Newton solver, against dense linear algebra."""

import casadi as ca
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import discmech as dm
from discmech._compile.backend.executable import Executable
from discmech._compile.ir.failures import Failure
from discmech._compile.ir.memory import Memory
from discmech._solve import elimination
from discmech._solve.elements import Element, Unknowns
from discmech._solve.newton import Newton
from discmech._solve.ordering import minimum_degree

from support.examples import assert_close


def solver(memory, x, elements):
    ones = memory.constant(np.ones((len(x), x.width)))
    return Newton(memory, Unknowns(x, ones, ones), [], elements, memory.field(1, 2))


@given(st.integers(2, 25), st.sampled_from([1, 3, 14]), st.integers(0, 12), st.integers(0, 999))
def test_one_newton_step_solves_a_random_sparse_system(blocks, size, loops, seed):
    random = np.random.default_rng(seed)
    edges = [(random.integers(k), k) for k in range(1, blocks)]
    edges = np.array(edges + [random.choice(blocks, 2, replace=False) for _ in range(loops)])
    mask = np.random.default_rng(size).random((2 * size, 2 * size)) < 0.5
    couplings = random.normal(size=(len(edges), 2 * size, 2 * size)) * mask / size
    b = random.normal(size=(blocks, size))

    memory = Memory()
    x = memory.field(blocks, size)
    pair, values = x[edges], memory.constant(couplings.reshape(len(edges), -1))
    matrix = values.x.reshape((2 * size, 2 * size)).T * ca.sparsify(ca.DM(mask.astype(float)))
    newton = solver(memory, x, [Element({x: 20 * x.x - memory.constant(b).x}), Element({pair: matrix @ pair.x})])
    jacobian = newton.jacobian
    Executable([jacobian.factor, newton.residual, jacobian.substitute], unoptimised=True)(w := memory.workspace())

    dense = 20 * np.eye(b.size)
    for edge, coupling in zip(edges, couplings, strict=True):
        index = (edge[:, None] * size + np.arange(size)).ravel()
        dense[np.ix_(index, index)] += coupling
    assert_close(-jacobian.residuals[x.start].of(w), np.linalg.solve(dense, b.ravel()), 5e-16)


@pytest.mark.parametrize("seed", range(3))
def test_wide_pivots_give_the_bits_of_narrow_ones(seed, monkeypatch):
    """The nodes have unequal sizes, the tiles unequal patterns, and the matrix no symmetry."""
    random = np.random.default_rng(seed)
    sizes, order = random.integers(1, 3, 40).tolist(), random.permutation(40).tolist()
    starts = np.cumsum([0, *sizes]).tolist()
    A, b = 5 * np.eye(starts[-1]), random.normal(size=starts[-1])
    A += random.normal(size=A.shape) * (random.random(A.shape) < 0.08)
    tiles = {(i, j): A[starts[i] : starts[i + 1], starts[j] : starts[j + 1]].ravel() for i, j in np.ndindex(40, 40)}
    patterns = {pair: sum(1 << int(k) for k in np.flatnonzero(tile)) for pair, tile in tiles.items() if tile.any()}

    def solve(wide):
        monkeypatch.setattr(elimination, "_WIDE", wide)
        memory = Memory()
        x = memory.constant(b[None])
        plan = elimination.Elimination(memory, sizes, starts[:-1], patterns, order, 40)
        w = memory.workspace()
        for pair in patterns:
            w[plan.offsets[pair] :][: tiles[pair].size] = tiles[pair]
        Executable([plan.factor, plan.substitute], unoptimised=True)(w)
        return x.of(w).tolist()

    assert solve(1) == solve(150) == solve(10**9)
    assert_close(solve(150), np.linalg.solve(A, b), 5e-16)


@given(st.integers(2, 200), st.integers(0, 999))
def test_a_tree_is_eliminated_from_its_leaves(nodes, seed):
    random = np.random.default_rng(seed)
    labels = random.permutation(nodes).tolist()
    edges = [(labels[random.integers(k)], labels[k]) for k in range(1, nodes)]
    position = np.argsort(minimum_degree(nodes, edges, {}))
    later_neighbours = np.bincount([min(edge, key=position.__getitem__) for edge in edges])
    assert later_neighbours.max() == 1


def test_a_hopelessly_dense_model_is_refused():
    with pytest.raises(dm.ModelError, match="too densely coupled"):
        minimum_degree(670, [(i, j) for i in range(670) for j in range(i)], {})


def test_a_stall_is_accepted_at_round_off_but_not_short_of_it():
    def solve(residual):
        memory = Memory()
        x = memory.constant(np.array([[1e-3]]))
        newton = solver(memory, x, [Element({x: residual(x.x)}, lambda _: "the test equation")])
        Executable([newton.solve, newton.check])(w := memory.workspace())
        return x.of(w)[0]

    # The root is tiny beside the constants, so its last digits are noise.
    assert_close(solve(lambda x: (x + 3) ** 2 - 9.0000001 + 3e-16), 1e-7 / 6, 1e-15)
    with pytest.raises(Failure, match="did not converge, least of all for the test equation"):
        solve(lambda x: x**2 + 1e-12)
