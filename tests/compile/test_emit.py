"""Machine code does each operation as it is written, down to the sign of a zero."""

import itertools

import casadi as ca
import llvmlite.binding as llvm
import numpy as np
import pytest

from discmech._compile.backend import emit
from discmech._compile.backend.executable import Executable
from discmech._compile.ir.memory import Memory

#: Arithmetic on these is exact, so it does not matter which products join a sum.
EXACT = np.array(list(itertools.product([0.0, -0.0, 1.0, -1.0, 2.0], repeat=3)))


def negated_sums(x, y, z):
    return -(x * y + z), -(y * z - x), -(y - z * x)


def program_of_negated_sums():
    memory = Memory()
    given, result = memory.constant(EXACT), memory.field(*EXACT.shape)
    return memory, result, memory.assign({result: ca.vertcat(*negated_sums(*ca.vertsplit(given.x)))})


@pytest.mark.parametrize("width", [1, 2])
def test_a_negated_multiply_add_keeps_the_sign_of_its_zero(width):
    memory, result, program = program_of_negated_sums()
    w = memory.workspace().repeat(width)
    Executable(program, width)(w)
    assert result.of(w[::width]).tobytes() == np.column_stack(negated_sums(*EXACT.T)).tobytes()


@pytest.mark.parametrize("unoptimised", [False, True])
def test_an_absolute_value_changes_only_the_sign(unoptimised):
    numbers, memory = np.array([[-0.0, 0.0, -5e-324, -1.5, 2.0, -np.inf, -np.nan]]).T, Memory()
    result = memory.like(given := memory.constant(numbers))
    # Each is a kernel of its own, or the second would find the first one's code.
    program = memory.assign({result: ca.fabs(given.x), memory.like(given): float(unoptimised)})
    Executable(program, unoptimised=unoptimised)(w := memory.workspace())
    assert result.of(w).tobytes() == np.abs(numbers).tobytes()


@pytest.mark.parametrize("triple", ["arm64-apple-darwin", "aarch64-unknown-linux-gnu"])
def test_code_for_arm_does_not_fold_a_negation_into_a_multiply_add(triple, monkeypatch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(opt=1, jit=True)
    except RuntimeError:
        pytest.skip("this LLVM makes no code for Arm")
    monkeypatch.setattr(emit, "processor", lambda: (triple, "", ""))
    monkeypatch.setattr(emit, "features", frozenset)
    monkeypatch.setattr(emit, "templates", emit.templates.__wrapped__)
    *_, (call,) = program_of_negated_sums()
    assembly = machine.emit_assembly(llvm.parse_assembly(emit.module(emit.Writer(call.kernel), 500)))
    assert "fmadd" in assembly and "fnmadd" not in assembly
