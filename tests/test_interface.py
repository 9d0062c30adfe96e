"""What is public stays so. `fixtures/interface.txt` lists it, and `fixtures/format-1*.npz` are saved runs.

A release may add a line to that list, or a keyword argument to a line, and may change nothing else. Run this file to
print the list as it is now. `fixtures/interface-first-release.txt` is that release's own list, and never changes.
"""

import ast
import inspect
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import discmech as dm
from discmech import testing
from discmech._cli.commands import app
from discmech._compile import disk
from discmech._methods.registry import METHODS

from support.examples import assert_close, kepler

FIXTURES = Path(__file__).parent / "fixtures"
#: The classes that users are given, and do not make.
GIVEN = {"Trajectory", "ModelError", "ModelWarning", "OptimalControlError", "StepError", "methods.Method"}
GIVEN |= {f"results.{name}" for name in dm.results.__all__}
OPERATORS = ("__add__", "__bool__", "__call__", "__getitem__", "__iter__", "__len__")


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
    "animation",
)


@cache
def arguments():
    """What a user's rules, steps and forces are called with, by the name that the manual gives each."""
    seen, orbit = {}, kepler().replace(t_end=0.1)

    def rule(L, q0, q1, h):
        seen.setdefault("rule(L)", L)
        return h * L((q0 + q1) / 2, (q1 - q0) / h)

    def forces(F, q0, q1, h):
        seen.setdefault("forces(F)", F)
        return [h / 2 * F((q0 + q1) / 2, (q1 - q0) / h)] * 2

    def step(system, t, q, p, h):
        if not isinstance(system, dm.System):
            seen.update({"step(system)": system, "step(system).at()": system.at(q, p=p)})
        return q + h * p, p

    def potential(body, joint):
        seen.setdefault("function(body)", body)
        seen.setdefault("function(joint)", joint)
        return joint.position**2

    damped = dm.System(1, lambda q, v: v @ v - q @ q, forces=lambda q, v: -v)
    dm.integrate(dm.Problem(damped, q0=[1], t_end=0.1), dm.methods.Variational(rule, forces=forces), h=0.1)
    dm.integrate(orbit, dm.methods.Stepper(step, traced=True), h=0.01, t_end=0.01)
    hopper()[0].replace(forces=[dm.forces.Potential(potential, bodies="foot", joints="hip")]).problem(t_end=1)
    return dict(sorted(seen.items()))


def parts():
    """One of each joint, force, constraint, shape and method."""
    J, F, C, M, S = dm.joints, dm.forces, dm.constraints, dm.methods, dm.shapes
    at, axis = [0, 0, 0], [0, 0, 1]
    return [
        *(kind("a", "b") for kind in (J.Distance, J.Free, J.Weld)),
        *(kind("a", "b", at=at, axis=axis) for kind in (J.Cylindrical, J.Planar, J.Prismatic, J.Revolute)),
        J.Custom("a", "b", at=at, transform=lambda x: ([x, 0, 0], [1, 0, 0, 0])),
        J.Screw("a", "b", at=at, axis=axis, pitch=1),
        J.Spherical("a", "b", at=at),
        J.Universal("a", "b", at=at, axes=[[1, 0, 0], axis]),
        *(kind(lambda a: 0, bodies="a") for kind in (F.Force, F.Potential, C.Constraint, C.Velocity)),
        *(kind("j", 1) for kind in (F.Actuator, C.Motor)),
        *(kind("j", stiffness=1) for kind in (F.JointLimit, F.JointSpring, F.PointContact)),
        *(kind("j", "k") for kind in (C.Gear, C.SpeedCoupler)),
        F.Damper("a", "b", damping=1),
        F.HertzContact("a", modulus=1),
        F.JointDamper("j", damping=1),
        F.JointFriction("j", effort=1),
        F.Spring("a", "b", stiffness=1),
        F.Wrench("a"),
        C.KnifeEdge("a", axis=axis),
        C.Prescribed("j", lambda t: t),
        C.Rolling("a", radius=1),
        *(S.Box([1, 1, 1]), S.Capsule(1, 1), S.Cylinder(1, 1), S.Plane(), S.Sphere(1)),
        *(kind() for kind in (M.Dop853, M.GeneralizedAlpha, M.Projected, M.SequentialImpulse)),
        *(kind("del") for kind in (M.Adaptive, M.InJointSpace)),
        M.Composition("del", order=4),
        M.Galerkin(2),
        M.RungeKutta([[0]], [1]),
        M.Splitting([1], [1]),
        M.Stepper(lambda system, t, q, p, h: (q, p)),
        M.Variational(lambda L, q0, q1, h: h * L(q0, (q1 - q0) / h)),
    ]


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
        "auxiliary": dm.Auxiliary(lambda q, v, z: -z),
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
        "animation": dm.results.Animation(None, None),
        **arguments(),
    }


def attributes(value):
    """The public names of an object, and the operators that it has, less what its base among the built-ins gives."""
    inherited = {name for base in (tuple, Exception) if isinstance(value, base) for name in dir(base)}
    return [name for name in dir(value) if (name[0] != "_" or name in OPERATORS) and name not in inherited]


def methods_of(value):
    found = {name: getattr(type(value), name, None) for name in attributes(value)}
    return {name: getattr(value, name) for name, x in found.items() if inspect.isfunction(x) or inspect.ismethod(x)}


def interface():
    from typer.main import get_command

    lines = [f"dm.{name}{'' if name in GIVEN else signature(value)}" for name, value in EXPORTED.items()]
    for label, value in objects().items():
        methods = methods_of(value)
        lines += [f"{label}.{x}{signature(methods[x]) if x in methods else ''}" for x in attributes(value)]
    made = {type(part): part for part in parts()}
    lines += [" ".join([name, "has", *attributes(made[kind])]) for name, kind in EXPORTED.items() if kind in made]
    lines += [f"method {name!r}" for name in METHODS]
    for name, command in get_command(app).commands.items():
        lines.append(" ".join(["discmech", name, *(flag for option in command.params for flag in option.opts)]))
    return [*lines, f"environment {disk.VARIABLE}"]


def parameters(text):
    """Of a signature's text: the names that go by position, and each parameter's default, or None."""
    found = ast.parse(f"def f{text}: ...").body[0].args
    positional = [x.arg for x in found.args]
    defaults = [*[None] * (len(positional) - len(found.defaults)), *found.defaults, *found.kw_defaults]
    names = [*positional, *(x.arg for x in found.kwonlyargs)]
    rest = {"**": "{}"} if found.kwarg else {}
    return positional, {name: x and ast.unparse(x) for name, x in zip(names, defaults, strict=True)} | rest


def satisfies(line, promise):
    """Whether every use that the `promise` allows, a line of an earlier list, means the same under this line."""
    if promise.startswith("discmech "):
        return line.split()[:2] == promise.split()[:2] and set(promise.split()) <= set(line.split())
    name, call = re.fullmatch(r"((?:[^(]|\(\)\.)*)(.*)", promise).groups()
    if not call or not line.startswith(f"{name}(") or line.startswith(f"{name}()."):
        return line == promise
    (old_order, old), (new_order, new) = parameters(call), parameters(line.removeprefix(name))
    kept = all(x in new and default in (None, new[x]) for x, default in old.items())
    return kept and new_order[: len(old_order)] == old_order and all(new[x] for x in new.keys() - old.keys())


def test_the_public_names_and_signatures_are_pinned():
    assert interface() == (FIXTURES / "interface.txt").read_text("utf-8").splitlines()


def test_all_that_the_first_release_listed_still_holds():
    lines, promises = interface(), (FIXTURES / "interface-first-release.txt").read_text("utf-8").splitlines()
    assert not [promise for promise in promises if not any(satisfies(line, promise) for line in lines)]


@pytest.mark.parametrize(
    ("line", "holds"),
    [
        ("f(a=0, b=1, *, c=2, d=3, **more)", True),
        ("f(a, b=1, *, c=2, d)", False),
        ("f(a, d=0, b=1, *, c=2)", False),
        ("f(a, *, b=1, c=2)", False),
        ("f(a, b=2, *, c=2)", False),
        ("f(a, b=1, *, c)", False),
        ("f(a, b=1)", False),
        ("f", False),
    ],
)
def test_a_signature_may_only_gain_what_is_optional(line, holds):
    assert satisfies(line, "f(a, b=1, *, c=2)") == holds


def test_the_attributes_of_every_class_are_pinned():
    classes = {value for value in EXPORTED.values() if inspect.isclass(value)}
    pinned = {type(value) for value in [*objects().values(), *parts()]}
    assert classes - pinned == {dm.ModelError, dm.ModelWarning, dm.WorkspaceController, dm.methods.Method}
    assert attributes(dm.ModelError("")) == attributes(dm.ModelWarning("")) == []
    assert attributes(dm.models.biped().controller) == attributes(objects()["controller"])


def test_a_module_shows_only_what_it_exports():
    modules = [dm, testing, *(value for name in dm.__all__ if inspect.ismodule(value := getattr(dm, name)))]
    assert not [(x.__name__, name) for x in modules for name in dir(x) if name[0] != "_" and name not in x.__all__]


def test_every_kind_of_result_is_exported():
    given = {type(value) for label, value in objects().items() if label.startswith(RESULTS)}
    assert given - {dm.OptimalControlError} == {getattr(dm.results, name) for name in dm.results.__all__}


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


def test_every_docstring_names_its_arguments():
    callables = {name: value for name, value in EXPORTED.items() if name not in GIVEN}
    for label, value in objects().items():
        if label not in arguments():
            callables |= {f"{label}.{name}": x for name, x in methods_of(value).items() if name[0] != "_"}
    missing = {}
    for label, value in callables.items():
        named = set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", inspect.getdoc(value) or "", re.DOTALL))))
        named.add("changes")  # those of a `replace`, which are its class's own arguments
        missing[label] = [name for name in inspect.signature(value).parameters if name not in named]
    assert not {label: names for label, names in missing.items() if names}


if __name__ == "__main__":
    print(*interface(), sep="\n")
