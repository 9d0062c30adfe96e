"""Programs that run once for each replica of their fields, alone and in vector lanes."""

import casadi as ca
import numpy as np
import pytest

from discmech._compile.backend.executable import Executable
from discmech._compile.backend.vectors import VectorCode
from discmech._compile.ir.memory import Memory
from discmech._compile.ir.program import Clear, instructions, kernels_of
from discmech._compile.ir.replicas import Replicas
from discmech._compile.passes.tuning import Tuning
from discmech._compile.passes.vectorise import vectorised

from support.examples import assert_close


@pytest.mark.parametrize("count", [2, 3, 4, 7])
def test_each_replica_gets_its_own_result_with_the_same_bits_in_lanes(count):
    random, memory = np.random.default_rng(count), Memory()
    replicas, start, mixing = Replicas(memory, count), random.normal(size=(3, 2)), random.normal(size=(count, count))
    shifts, common, pairs = random.normal(size=count), memory.constant(np.array([[0.7]])), [[0, 1], [1, 2], [2, 0]]
    with replicas.fields():
        x, sums, mixed = memory.constant(start), memory.field(3, 2), memory.field(3, 2)
    total, ends = memory.field(), x[pairs].x
    program = [
        replicas(
            [
                memory.assign({x: ca.sin(x.x * replicas.constant(shifts)) + common.x}),
                Clear(sums),
                memory.assign(add={sums[pairs]: ca.if_else(ends > 0.7, ends**2, -ends)}),
            ]
        ),
        memory.assign(add={replicas.across(sums): 1}),
        replicas(memory.assign({mixed: replicas.columns(sums) @ replicas.constant(mixing)})),
        memory.assign(add={total: ca.sumsqr(replicas.columns(mixed))}),
    ]
    Executable(program)(plain := memory.workspace())
    y = np.sin(start[:, :, None] * shifts) + 0.7
    expected = (2 * np.where(y > 0.7, y**2, -y) + 1) @ mixing.T
    assert_close(replicas.across(mixed).of(plain), expected.ravel(), 1e-13)
    assert_close(total.of(plain), (expected**2).sum(), 1e-11)

    in_lanes = vectorised(program)
    for faster in (in_lanes, Tuning(in_lanes, simd=True)(in_lanes)):
        assert any(isinstance(kernel, VectorCode) for kernel in kernels_of(instructions(faster)))
        Executable(faster)(found := memory.workspace())
        assert found.tobytes() == plain.tobytes()
