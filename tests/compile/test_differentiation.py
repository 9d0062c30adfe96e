"""Forward and reverse differentiation of small programs, against closed forms."""

import casadi as ca
import numpy as np
import pytest

from discmech._compile.backend.executable import Executable
from discmech._compile.ir.kernel import LIBRARY
from discmech._compile.ir.memory import Memory, slots_of
from discmech._compile.ir.program import Clear, Copy, If, Root, While
from discmech._compile.passes.differentiation.linearisation import Linearisation
from discmech._compile.passes.differentiation.nodes import NoDerivative

from support.examples import assert_close


def jacobians(program, w, inputs, outputs):
    """By the tangent and by the adjoint. The replay gets nothing of the program but its tape."""
    inputs, outputs = slots_of(inputs), slots_of(outputs)
    linearisation = Linearisation([program], w, inputs, outputs)
    x, shift = linearisation.programs[0], linearisation.shift
    record, replay, *linear = (Executable(p, unoptimised=True) for p in (x.record, x.replay, x.tangent, x.adjoint))
    first = np.pad(w, (0, linearisation.memory.size - len(w)))
    record(last := first.copy())
    first[x.after] = last[x.after]
    replay(first)

    def sweep(execute, seed, results):
        w = first.copy()
        w[shift + seed] = 1
        execute(w)
        return w[shift + results]

    forward = np.column_stack([sweep(linear[0], k, outputs) for k in inputs])
    return forward, np.array([sweep(linear[1], k, inputs) for k in outputs])


def assert_jacobian(program, w, inputs, outputs, expected, tolerance=1e-14):
    for found in jacobians(program, w, inputs, outputs):
        assert_close(found, expected, tolerance)


def test_every_operation_has_the_derivative_that_casadi_gives():
    memory = Memory()
    x = memory.field(1, 2)
    a, b = ca.vertsplit(x.x)
    binary = {"pow": ca.power, "atan2": ca.atan2, "hypot": ca.hypot, "fmod": ca.fmod}
    values = [getattr(ca, name)(a + (name == "acosh")) for name in sorted(LIBRARY - binary.keys())]
    values += [f(a, b) for f in (*binary.values(), ca.fmax, ca.fmin, ca.rdivide, ca.minus)]
    values += [ca.sqrt(a), ca.fabs(b - a), ca.floor(a) * b, ca.if_else(a > b, a * b, b), a * b - a, ca.copysign(a, -b)]
    y = memory.field(1, len(values))
    w = memory.workspace()
    x.of(w)[:] = 0.7, 0.3
    expected = ca.Function("f", [x.x], [ca.jacobian(ca.vertcat(*values), x.x)])(x.of(w)).full()
    assert_jacobian(memory.assign({y: ca.vertcat(*values)}), w, [x], [y], expected)


def test_a_sweep_whose_instances_read_each_other():
    memory = Memory()
    x, total = memory.field(4), memory.field()
    w = memory.workspace()
    w[0] = 1.5
    sweep = memory.assign({x[[1, 2, 3]]: x[[0, 1, 2]].x ** 2, total: total.x * 2 + x[[0, 1, 2]].x})
    expected = [[8 * 1.5**7], [4 + 4 * 1.5 + 4 * 1.5**3]]
    assert_jacobian([Clear(total), sweep], w, [x[[0]]], [x[[3]], total], expected, 1e-13)


@pytest.mark.parametrize("taken", [0, 1])
def test_values_that_are_overwritten_and_branches(taken):
    memory = Memory()
    x, y, z, flag = (memory.field() for _ in range(4))
    assign, w = memory.assign, memory.workspace()
    x.of(w)[:] = 0.5
    program = [
        [Copy(y, x), assign({y: ca.sin(y.x), flag: taken}), assign({y: y.x * y.x}), Clear(z)],
        [If(flag, [assign(add={z: y.x * x.x}), Clear(y)]), assign({flag: 1 - taken})],
    ]
    square, slope = np.sin(0.5) ** 2, np.sin(1)
    assert_jacobian(program, w, [x], [y, z], [[0], [square + slope / 2]] if taken else [[slope], [0]])


def test_a_branch_that_is_not_taken_may_be_undefined():
    memory = Memory()
    x, y = memory.field(), memory.field()
    w = memory.workspace()
    x.of(w)[:] = -2
    assert_jacobian(memory.assign({y: ca.if_else(x.x > 0, x.x * ca.log(x.x), x.x**2)}), w, [x], [y], [[-4]])


@pytest.mark.parametrize("inverse", [1 / 4, 0.2, 0.35])
def test_refinement_makes_a_root_exact_whatever_matrix_stands_for_its_jacobian(inverse):
    memory = Memory()
    p, x, r = (memory.field() for _ in range(3))
    assign, w = memory.assign, memory.workspace()
    p.of(w)[:] = 4
    root = Root(assign({x: 2}), [x], [r], assign({r: x.x**2 - p.x}), (), assign({r: inverse * r.x}))
    assert_jacobian(root, w, [p], [x], [[1 / 4]], 1e-15)
    with pytest.raises(NoDerivative, match="singular"):
        jacobians(Root(assign({x: 0}), [x], [r], root.residual, (), root.substitute), w, [p], [x])


def test_a_loop_has_no_derivative_but_may_compute_what_needs_none():
    memory = Memory()
    x, y, z, going = (memory.field() for _ in range(4))
    assign, w = memory.assign, memory.workspace()
    x.of(w)[:] = 3

    def halving(start):
        loop = While(going, assign({y: y.x / 2, going: y.x > 2}))
        return [assign({y: start, going: 1}), loop, assign({z: x.x * y.x})]

    assert_jacobian(halving(5), w, [x], [z], [[0.625]])
    with pytest.raises(NoDerivative):
        jacobians(halving(x.x), w, [x], [z])
