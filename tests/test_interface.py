"""What is public stays so. `fixtures/interface.txt` lists it, and `fixtures/format-1*.npz` are saved runs.

A release may add a line to that list, or a keyword argument to a line, and may change nothing else. Run this file to
print the list as it is now.
"""

import inspect
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import discmech as dm
from discmech import testing
from discmech._cli.commands import app
from discmech._methods.registry import METHODS

from support.examples import assert_close, kepler

FIXTURES = Path(__file__).parent / "fixtures"


def signature(function):
    found = inspect.signature(function)
    plain = [x.replace(annotation=x.empty) for x in found.parameters.values() if x.name != "self"]
    return str(found.replace(parameters=plain, return_annotation=found.empty))


def exported(module, prefix=""):
    for name in sorted(module.__all__):
        value = getattr(module, name)
        yield from exported(value, f"{prefix}{name}.") if inspect.ismodule(value) else [(prefix + name, value)]


EXPORTED = dict([*exported(dm), *exported(testing, "testing.")])


def hopper(law=None):
    """A small mechanism with something of everything that a saved run can hold."""
    foot = dm.Body("foot", 0.5, [0.002] * 3, [0.4, 0, 0.06], shapes=[dm.shapes.Sphere(0.05)])
    mechanism = dm.Mechanism(
        [foot],
        [dm.joints.Revolute("ground", "foot", at=[0, 0, 0.1], axis=[0, 1, 0], limits=(-1, 1), name="hip")],
        forces=[dm.forces.HertzContact("foot", modulus=1e6, dissipation=0.5, name="sole")],
        ground=[dm.shapes.Plane()],
    )

    def count(state):
        state.memory["calls"] += 1
        if law:
            law(state)
        return {"hip": -0.1 * state.joint("hip").velocity}

    touch = dm.Event(lambda foot: foot.position[2] - 0.05, bodies="foot", name="touch")
    return mechanism, mechanism.problem(
        t_end=0.2, events=[touch], controller=dm.Controller(count, period=0.01, memory={"calls": 0.0})
    )


def run_hopper(problem, **options):
    return dm.integrate(problem, h=1e-3, save_every=20, observe={"height": lambda q, v: q[2]}, **options)


RESULTS = (
    "system.at",
    "state",
    "tree",
    "run",
    "modes",
    "audit",
    "comparison",
    "convergence",
    "work_precision",
    "linear_stability",
    "modified_energy",
    "flow",
    "lyapunov",
    "periodic_orbit",
    "optimal_control",
)


@cache
def objects():
    """One of each kind of object that users are given."""
    samples, orbit = [], kepler().replace(t_end=0.4)
    mechanism, problem = hopper(samples.append)
    run, audit = run_hopper(problem), dm.audit(orbit, "verlet", h=0.01)
    rest = dm.Problem(dm.System(1, lambda q, v: v @ v - q @ q), q0=[0], t_end=1)
    return {
        "system": orbit.system,
        "system.at()": orbit.system.at(orbit.q0, orbit.v0),
        "term": dm.Term(np.sum, [[0]]),
        "problem": problem,
        "event": problem.events[0],
        "controller": problem.controller,
        "state": samples[0],
        "state.joint()": samples[0].joint("hip"),
        "mechanism": mechanism,
        "body": mechanism.bodies[0],
        "shape": mechanism.bodies[0].shapes[0],
        "plane": mechanism.ground[0],
        "joint": mechanism.joints[0],
        "joint.limits": mechanism.joints[0].limits,
        "force": dm.forces.Actuator("hip", 1),
        "motor": dm.constraints.Motor("hip", 1),
        "contact": mechanism.forces[0],
        "tree": mechanism.joint_space(),
        "method": dm.methods.get("del"),
        "step_error": dm.StepError(""),
        "run": run,
        "run.stats": run.stats,
        "run.body()": run.body("foot"),
        "run.centre_of_mass": run.centre_of_mass,
        "run.joint()": run.joint("hip"),
        "run.contact()": run.contact("sole"),
        "run.control": run.control,
        "run.events[]": run.events["touch"],
        "modes": dm.normal_modes(rest),
        "audit": audit,
        "audit.symplectic": audit.symplectic,
        "comparison": dm.compare(orbit, "verlet", h=0.1),
        "convergence": dm.convergence(orbit, "verlet", h=[0.1, 0.05]),
        "linear_stability": dm.linear_stability("verlet"),
        "modified_energy": dm.modified_energy(orbit, "verlet", h=0.01),
        "flow": dm.flow(orbit, h=0.1),
        "lyapunov": dm.lyapunov(orbit, h=0.01),
        "periodic_orbit": dm.periodic_orbit(rest.replace(q0=[1], t_end=6), "del"),
        "optimal_control": dm.optimal_control(rest, h=0.1, target=[1]),
        "optimal_control_error": dm.OptimalControlError(""),
        "work_precision": dm.work_precision(orbit, "verlet", h=[0.1, 0.05]),
    }


def interface():
    from typer.main import get_command

    # These are given to users, who do not make them.
    made = {"Trajectory", "OptimalControlError", "ModelError", "ModelWarning", "StepError", "methods.Method"}
    made |= {f"results.{name}" for name in dm.results.__all__}
    lines = [f"dm.{name}{'' if name in made else signature(value)}" for name, value in EXPORTED.items()]
    for label, value in objects().items():
        inherited = {name for base in (tuple, Exception) if isinstance(value, base) for name in dir(base)}
        for name in (name for name in dir(value) if name[0] != "_" and name not in inherited):
            method = inspect.isfunction(getattr(type(value), name, None))
            lines.append(f"{label}.{name}{signature(getattr(value, name)) if method else ''}")
    lines += [f"method {name!r}" for name in METHODS]
    for name, command in get_command(app).commands.items():
        lines.append(" ".join(["discmech", name, *(flag for option in command.params for flag in option.opts)]))
    return lines


def test_the_public_names_and_signatures_are_pinned():
    assert interface() == (FIXTURES / "interface.txt").read_text("utf-8").splitlines()


def test_every_kind_of_result_is_exported():
    given = {type(value) for label, value in objects().items() if label.startswith(RESULTS)}
    assert given | {dm.results.Animation} == {getattr(dm.results, name) for name in dm.results.__all__}


def test_the_reference_has_every_name():
    page = (FIXTURES.parents[1] / "docs/reference.md").read_text("utf-8")
    words = set(re.findall(r"\w+", page))
    assert not [name for name in EXPORTED if name.split(".")[-1] not in words]


def test_a_run_in_format_1_opens_whole():
    saved, problem = dm.load(FIXTURES / "format-1.npz"), hopper()[1]
    fresh = run_hopper(problem)
    for read in (
        lambda run: np.column_stack([run.t, run.q, run.v, run.p, run.multipliers, run.energy, run.constraint_error]),
        lambda run: np.column_stack([*run.momentum.values(), run.observed["height"], *run.work.values()]),
        lambda run: np.column_stack([*vars(run.joint("hip")).values(), *vars(run.body("foot")).values()]),
        lambda run: np.column_stack(
            [run.contact("sole").force[:, 0], run.control.efforts, run.control.memory["calls"]]
        ),
    ):
        assert_close(read(saved), read(fresh)[:6], 1e-9)
    assert (saved.method, saved.h, saved.stats.steps) == ("del", 1e-3, 100)
    assert_close(saved.events["touch"].t, fresh.events["touch"].t[: len(saved.events["touch"])], 1e-12)
    assert len(saved.events["touch"]) == 2


def test_a_run_by_impulses_in_format_1_opens_whole():
    saved = dm.load(FIXTURES / "format-1-impulses.npz")  # of cube_stack(1, lowest=0.6), to t = 1
    assert_close(saved.rigid_contact("cube0")[-1], [0, 0, 9.81, 0, 0, 0], 1e-9)
    assert_close(saved.body("cube0").position[[0, -1], 2], [0.6, 0.5], 1e-9)


@pytest.mark.parametrize("name", EXPORTED)
def test_every_public_name_says_what_it_is(name):
    assert inspect.getdoc(EXPORTED[name])


if __name__ == "__main__":
    print(*interface(), sep="\n")
