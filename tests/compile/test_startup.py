"""Importing, and the cache of the compiled loops, in fresh processes."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher

import discmech as dm
from discmech._compile.backend import loops
from discmech._compile.caching import cached

from support.disks import forbidden_disk, full_disk

PACKAGE = Path(dm.__file__).parent
RUN = """
import sys
import discmech as dm
from discmech._compile.backend import loops
run = dm.integrate(dm.models.kepler(), "verlet", h=0.5, t_end=1.0)
print(run.q[-1, 0], sum(len(loop.stats.cache_misses) for loop in (loops.execute, loops.march)), dm.__file__, sep="\\n")
"""
CALLEE = """
from ._compile.ir.routine import subroutine
entry = subroutine(lambda: {})
"""
CALLER = """
import ctypes
from ._compile.ir.memory import Memory
from ._compile.ir.routine import Routine, numbers
from .callee import entry
def fill(w, table, count):
    numbers(w, table, 0)[0, 0] = entry()
memory = Memory()
routine = Routine(fill, memory.field())
w = memory.workspace()
ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(routine.address)(w.ctypes.data, routine.table.ctypes.data, 1)
print(w[0])
"""


def start(*arguments, folder=PACKAGE.parent, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"PYTHONPATH": str(folder), **variables}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment, text=True, **pipes)


def finish(process):
    output, errors = process.communicate(timeout=200)
    assert process.returncode == 0, errors
    return output.splitlines(), errors


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["-c", "import discmech"], {"numpy", "casadi", "numba", "llvmlite", "typer", "rich"}),
        (["-m", "discmech", "--help"], {"numpy", "casadi", "numba", "llvmlite"}),
        (["-c", RUN], {"typer", "rich", "scipy.optimize", "scipy.integrate"}),
    ],
    ids=["import", "help", "run"],
)
def test_only_what_is_needed_is_imported(arguments, unwanted):
    imported = set(re.findall(r"\| +(\S+)$", finish(start("-X", "importtime", *arguments))[1], re.MULTILINE))
    assert "discmech" in imported
    packages = tuple(f"{name}." for name in (*unwanted, "matplotlib", "distributed", "hypothesis"))
    assert [name for name in imported if f"{name}.".startswith(packages)] == []


def test_every_public_name_is_there_for_programs_and_for_type_checkers():
    source = (PACKAGE / "__init__.py").read_text("utf-8")
    assert set(re.findall(r" as (\w+)$", source, re.MULTILINE)) == set(dm.__all__)
    assert all(getattr(dm, name).__name__.split(".")[-1] == name for name in dm.__all__)
    assert set(dm.__all__) <= set(dir(dm))
    assert not hasattr(dm, "Sistem")


def test_processes_that_start_together_leave_a_cache_that_the_next_one_uses(tmp_path):
    together = [start("-c", RUN, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    (first, compiled, _), (second, compiled_too, _) = (finish(process)[0] for process in together)
    third, recompiled, _ = finish(start("-c", RUN, NUMBA_CACHE_DIR=str(tmp_path)))[0]
    assert first == second == third
    assert int(compiled) + int(compiled_too) >= 2
    assert int(recompiled) == 0


@pytest.fixture
def hits(tmp_path, monkeypatch):
    """Runs a loop as a new process would, and gives the number of times that it came from the cache."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def double(x):
        return 2 * x

    def run():
        loop = cached(numba.njit, double)
        assert loop(21) == 42
        return len(loop.stats.cache_hits)

    return run


@pytest.mark.parametrize("disk", [full_disk, forbidden_disk])
def test_a_disk_that_takes_no_loop_does_no_harm(disk, hits):
    with disk():
        assert hits() == 0
    assert [hits(), hits()] == [0, 1]


def test_a_damaged_loop_is_compiled_again(hits, tmp_path):
    assert [hits(), hits()] == [0, 1]
    for suffix in ("nbc", "nbi"):
        [path] = tmp_path.rglob(f"*.{suffix}")
        path.write_bytes(path.read_bytes()[:40])
        assert [hits(), hits()] == [0, 1]


def test_a_loop_with_other_bits_or_from_another_index_is_not_run(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def scale(x):
        return 1.2345 * x

    def results():
        loop = cached(numba.njit, scale)
        return loop(2.0), loop(2j), len(loop.stats.cache_hits)

    assert [results(), results()] == [(2.469, 2.469j, hits) for hits in (0, 2)]
    real, imaginary = sorted(tmp_path.rglob("*.nbc"))
    real.write_bytes(real.read_bytes().replace(np.float64(1.2345).tobytes(), np.float64(-1.2345).tobytes()))
    assert results()[:2] == (2.469, 2.469j)
    # Two kinds of processor that start together may take the same number, and one's index may outlast its code.
    real.write_bytes(imaginary.read_bytes())
    assert [results(), results()] == [(2.469, 2.469j, hits) for hits in (1, 2)]


def test_an_upgrade_of_only_a_called_function_is_not_hidden_by_the_cache(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "discmech", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / "caller.py").write_text(CALLER)
    for release in ("0.35", "2.578"):
        (copy / "callee.py").write_text(CALLEE.format(release))
        assert finish(start("-m", "discmech.caller", folder=tmp_path))[0] == [release]
    assert len(list(copy.glob("__pycache__/caller.*.nbi"))) == 1


def test_each_loop_has_one_signature():
    # Numba numbers a function's cached versions, so two processes could give one number to different ones.
    dm.ensemble([dm.models.kepler()] * 8, "verlet", h=0.5, t_end=1)
    ball = dm.joints.Spherical("ground", "bob", at=[0, 0, 0])
    space = dm.Mechanism([dm.Body("bob", 2.0, [0.1, 0.2, 0.25], [1, 0, 0])], [ball]).joint_space()
    states = np.linspace(0, 1, 12).reshape(4, 3)
    assert np.array_equal(space.mass_matrix(states), space.mass_matrix(np.asfortranarray(states)))
    assert max(len(loop.signatures) for loop in vars(loops).values() if isinstance(loop, Dispatcher)) == 1


def test_an_install_works_where_nothing_can_be_written(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "discmech", ignore=shutil.ignore_patterns("__pycache__"))
    # Permissions do not bind the superuser, but a file in the place of each folder does.
    for module in copy.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    nowhere, before = str(copy / "__pycache__" / "home"), sorted(tmp_path.rglob("*"))
    places = {"HOME": nowhere, "XDG_CACHE_HOME": nowhere, "DISCMECH_CACHE": ""}
    (position, _, origin), errors = finish(start("-c", RUN, folder=tmp_path, **places))
    assert float(position) == dm.integrate(dm.models.kepler(), "verlet", h=0.5, t_end=1.0).q[-1, 0]
    assert (Path(origin).parent, errors, sorted(tmp_path.rglob("*"))) == (copy, "", before)
