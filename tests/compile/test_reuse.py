"""What the cache on disk holds changes no bit, and is found under no key but its own."""

import os
import subprocess
import sys
import weakref
from pathlib import Path

import casadi as ca
import numpy as np
import pytest

import discmech as dm
from discmech._compile import reuse
from discmech._compile.backend import native
from discmech._compile.backend.executable import Executable
from discmech._compile.ir import kernel, schedule
from discmech._compile.ir.kernel import Kernel, Slot, Store
from discmech._compile.ir.memory import Memory
from discmech._compile.passes import merge, tuning
from discmech._compile.tracing import graph
from discmech._run.control import traced
from discmech._solve import sweep, tiles

#: Prints the bits of a run that is tuned on its way, and how many entries it had to build.
SCRIPT = """
import hashlib
import discmech as dm
from discmech._compile import disk
from discmech._compile.passes import tuning
tuning._PRICE, built, write = 0, [], disk.Folder.write
disk.Folder.write = lambda *given: built.append(write(*given))
run = dm.integrate(dm.models.double_spherical_pendulum(), h=0.01)
print(hashlib.sha256(run.q.tobytes() + run.v.tobytes() + run.energy.tobytes()).hexdigest(), len(built))
"""


@pytest.fixture
def restart(tmp_path, monkeypatch):
    """Gives a function that forgets what is in memory, as a new process would, and lists what is built from then on."""
    monkeypatch.setenv("DISCMECH_CACHE", str(tmp_path))
    built = []
    builders = {native: "_object_file", kernel: "_Selection", graph: "_propagated", merge: "_merged", schedule: "_cut"}
    for module, name in builders.items():
        build = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *x, build=build, name=name: built.append(name) or build(*x))

    def forget():
        monkeypatch.setattr(native, "_compiled", weakref.WeakValueDictionary())
        monkeypatch.setattr(kernel, "_kernels", reuse.Recent(10**6))
        monkeypatch.setattr(graph, "_bounds", reuse.Recent(10**6))
        tiles.trace.cache_clear()
        sweep._merged.cache_clear()
        built.clear()
        return built

    forget()
    return forget


def swing(stiffness=2.0, **options):
    system = dm.System(2, lambda q, v: v @ v / 2 + v[1] ** 2 + stiffness * np.cos(q[0] * q[1]) - q[0] ** 4)
    return dm.integrate(dm.Problem(system, q0=[1.0, 0.4], t_end=1.0), h=0.1, **options)


def test_processes_that_start_together_leave_all_that_the_next_needs(tmp_path):
    def start(setting):
        variables = os.environ | {"DISCMECH_CACHE": str(setting), "PYTHONPATH": str(Path(dm.__file__).parents[1])}
        return subprocess.Popen([sys.executable, "-c", SCRIPT], env=variables, cwd=tmp_path, stdout=subprocess.PIPE)

    def finish(process):
        bits, built = process.communicate(timeout=200)[0].split()
        return bits, int(built)

    together = [start(setting) for setting in ("off", "cache", "cache")]
    off, first, second = map(finish, together)
    assert off[0] == first[0] == second[0]
    assert first[1] + second[1] >= len(list((tmp_path / "cache").iterdir())) > 50
    assert finish(start("cache")) == off == (off[0], 0)
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]


def test_an_edit_by_one_bit_is_seen_and_compiles_only_what_it_changed(restart, monkeypatch):
    built = restart()
    before, everything = swing(), built.count("_object_file")
    restart()
    edited = swing(np.nextafter(2.0, 3.0))
    assert 0 < built.count("_object_file") < everything / 2
    assert not np.array_equal(edited.energy, before.energy)
    monkeypatch.setenv("DISCMECH_CACHE", "off")
    restart()
    plain = swing(np.nextafter(2.0, 3.0))
    assert built.count("_object_file") == everything
    assert np.array_equal([edited.q, edited.v], [plain.q, plain.v])


def test_damaged_entries_are_built_again_and_replaced(restart, tmp_path):
    expected = swing()
    for path in tmp_path.iterdir():
        data = path.read_bytes()
        path.write_bytes(data[: len(data) // 2] + bytes(len(data) // 2))
    for builds in (True, False):
        built = restart()
        assert np.array_equal(swing().q, expected.q)
        assert bool(built) == builds


def test_kernels_from_disk_can_be_differentiated_and_can_name_a_fault(restart):
    def outcome():
        system = dm.System(1, lambda q, v: v @ v / 2 - np.sqrt(q[0]))
        with pytest.raises(dm.StepError, match="the Lagrangian is not finite") as failure:
            dm.integrate(dm.Problem(system, q0=[1.0], v0=[-1.0], t_end=9.0), h=0.1)
        return str(failure.value), str(dm.audit(dm.Problem(system, q0=[1.0], v0=[1.0], t_end=0.5), "del", h=0.1))

    first, built = outcome(), restart()
    assert outcome() == first
    assert "_Selection" not in built


def test_traced_laws_and_steps_are_found_again_only_if_they_are_the_same(restart, monkeypatch):
    def step(system, t, q, p, h):
        p = p + h * system.at(q, p).dL_dq
        return q + h * p, p

    def run(gain, dim):
        system = dm.System(dim, lambda q, v: v @ v / 2 + np.cos(q[0]))
        controller = dm.Controller(lambda state: -gain * state.v**3, period=0.1, traced=True)
        problem = dm.Problem(system, q0=np.ones(dim), t_end=1.0)
        runs = [(problem.replace(controller=controller), "verlet"), (problem, dm.methods.Stepper(step, traced=True))]
        monkeypatch.setattr(traced, "_recent", reuse.Recent(10**6))
        return [dm.integrate(*given, h=0.1).q.tolist() for given in runs]

    cases = [(0.5, 1), (0.7, 1), (0.5, 2)]
    first, built = [run(*case) for case in cases], restart()
    assert ([run(*case) for case in cases], built) == (first, [])
    monkeypatch.setenv("DISCMECH_CACHE", "off")
    assert [run(*case) for case in cases] == first


def test_a_program_that_was_tuned_before_is_tuned_sooner(restart):
    def executions_until_tuned():
        memory = Memory()
        x = memory.field(1, 3)
        executable, count = tuning.TieredExecutable(memory.assign({x: ca.sin(x.x) * 3})), 0
        untuned = executable.code
        while executable.code is untuned:
            executable.count(1000)
            count += 1
        return count

    first, built = executions_until_tuned(), restart()
    assert executions_until_tuned() <= first / tuning._DISCOUNT
    assert built == []


def test_one_expression_on_other_slots_is_another_kernel(restart):
    x = ca.SX.sym("x", 2)
    outputs = ca.vertcat(x[0] + 1, x[1] * 3)
    loads, stores = [Slot(0, 0), Slot(0, 1)], [Store(Slot(1, 1), adds=False), Store(Slot(1, 0), adds=False)]
    variants = [
        (loads, stores, [0, 1]),
        (loads[::-1], stores, [0, 1]),
        (loads, stores[::-1], [0, 1]),
        (loads, [store._replace(adds=True) for store in stores], [0, 1]),
        (loads, stores, [0, 0]),
        (loads, stores, [0, 1, 2]),
    ]
    assert len({Kernel(x, read, outputs, written, regions).name for read, written, regions in variants}) == 6


def test_one_kernel_at_other_widths_is_other_machine_code(restart):
    memory = Memory()
    x = memory.field()
    program = memory.assign({x: 2 * x.x + 1})
    for width in (1, 2, 4, 1):
        restart()
        w = np.arange(4.0)
        Executable(program, width)(w)
        assert w.tolist() == [*[1, 3, 5, 7][:width], *range(width, 4)]


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (reuse, "_PACKAGE", "another"),
        (reuse, "processor", lambda: ("another", "processor", "")),
        (reuse.llvmlite, "__version__", "99"),
        (reuse.llvm, "llvm_version_info", (99, 0, 0)),
        (np, "__version__", "99"),
        (ca.CasadiMeta, "version", lambda: "99"),
        (ca.GlobalOptions, "getSimplificationOnTheFly", lambda: False),
        (sys, "version", "99"),
    ],
)
def test_another_package_library_or_processor_finds_nothing(restart, monkeypatch, owner, name, value):
    monkeypatch.setattr(reuse, "_toolchain", reuse._toolchain.__wrapped__)
    assert [reuse.stored(("key",), lambda k=k: k) for k in (1, 2)] == [1, 1]
    monkeypatch.setattr(owner, name, value)
    assert reuse.stored(("key",), lambda: 3) == 3


@pytest.mark.parametrize("part", [np.zeros(2000), len, {1, 2}])
def test_a_key_that_text_would_not_identify_is_refused(restart, part):
    with pytest.raises(TypeError):
        reuse.stored((part,), lambda: 1)
