"""Runs that a release saved open whole, and resume to the state that the release reached.

Each folder of `RELEASES` was written by its release, by running this file. Each case has the saved run, and in
`expected.npz` all that could be read from it and from its continuation. Never write these again: a new format, or a
new kind of saved state, gets a new folder.
"""

import sys
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import discmech as dm

FIXTURES = Path(__file__).parent / "fixtures"


def pendulum():
    return dm.models.double_spherical_pendulum()


def arm(**options):
    bodies = [
        dm.Body("upper", 2.0, [0.01, 0.2, 0.21], [0.5, 0, 0]),
        dm.Body("lower", 0.7, [0.02, 0.1, 0.09], [1.5, 0, 0]),
    ]
    joints = [
        dm.joints.Revolute("ground", "upper", at=[0, 0, 0], axis=[0, 1, 0], name="shoulder"),
        dm.joints.Spherical("upper", "lower", at=[1, 0, 0], name="elbow"),
    ]
    mechanism = dm.Mechanism(bodies, joints, forces=[dm.forces.JointDamper("shoulder", damping=0.3, name="friction")])
    return mechanism.problem(t_end=1, joint_velocities={"elbow": [0.4, -1, 2]}, **options)


def servo():
    def law(state):
        state.memory["integral"] += 0.02 * (0.5 - state.joint("shoulder").position)
        return {"shoulder": 30 * (0.5 - state.joint("shoulder").position) + 60 * state.memory["integral"]}

    return arm(controller=dm.Controller(law, period=0.02, memory={"integral": 0.0}))


def ball():
    system = dm.System(1, lambda q, v, e: v @ v / 2 - 9.81 * q[0] - q[0] ** 4, parameters={"e": 0.8})
    events = [
        dm.Event(lambda q, v: q[0], direction=-1, handler=lambda q, v, e: (q, -e * v), name="bounce"),
        dm.Event(lambda q, v: v[0], direction=-1, name="apex"),
        dm.Event(every=0.17, name="tick"),
    ]
    return dm.Problem(system, q0=[0.2], t_end=1, events=events)


def crate(forces=(), **plane):
    box = dm.Body(
        "crate", 5, [0.1, 0.12, 0.15], [0, 0, 0.12], velocity=[1, 0, 0], shapes=[dm.shapes.Box([0.4, 0.3, 0.2])]
    )
    return dm.Mechanism([box], forces=forces, ground=[dm.shapes.Plane(**plane)]).problem(t_end=1)


def sphere():
    body = dm.Body("ball", 1, [1e-3] * 3, [0, 0, 0.06], velocity=[0.3, 0, 0], shapes=[dm.shapes.Sphere(0.05)])
    contact = dm.forces.HertzContact("ball", modulus=1e6, dissipation=0.5, friction=0.3, name="floor")
    return dm.Mechanism([body], forces=[contact], ground=[dm.shapes.Plane()]).problem(t_end=1)


def hinge():
    body = dm.Body("arm", 1.0, [0.02, 0.1, 0.1], [0.5, 0, 0])
    joint = dm.joints.Revolute("ground", "arm", at=[0, 0, 0], axis=[0, 1, 0], limits=(-1, 0.3), name="hinge")
    return dm.Mechanism([body], [joint], forces=[dm.forces.JointSpring("hinge", stiffness=0.5)]).problem(t_end=1)


def kick_and_drift(system, t, q, p, h):
    p = p + h * system.at(q, 0 * q, t).dL_dq
    return q + h * p, p


def simpson(L, q0, middle, q1, h):
    v0, v, v1 = (4 * middle - 3 * q0 - q1) / h, (q1 - q0) / h, (3 * q1 + q0 - 4 * middle) / h
    return h / 6 * (L(q0, v0) + 4 * L(middle, v) + L(q1, v1))


def well():
    """By a Hamiltonian that does not separate, with a wall."""
    system = dm.System(2, hamiltonian=lambda q, p: (1 + q[0] ** 2) * p[0] ** 2 / 2 + p[1] ** 2 / 3 + (q @ q) ** 2)
    wall = dm.Event(lambda q, p: q[1], direction=-1, handler=lambda q, p: (q, p * [1, -1]), name="wall")
    return dm.Problem(system, q0=[0.5, 0.03], p0=[0.3, -1], t_end=1, events=[wall])


def bead():
    system = dm.System(2, hamiltonian=lambda q, p: p @ p / 3 + 9.81 * q[1], constraints=lambda q: [q @ q - 1])
    return dm.Problem(system, q0=[0.6, -0.8], p0=[0.8, 0.6], t_end=1)


def rotor():
    system = dm.System(
        1,
        lambda q, v: v @ v / 3 + np.cos(q[0]),
        forces=lambda q, v, current: [0.5 * current],
        auxiliary={"current": dm.Auxiliary(lambda q, v, current: 12 - 20 * current - 0.5 * v[0], 0.1)},
    )
    return dm.Problem(system, q0=[0.2], t_end=1)


def traced_servo():
    return arm(controller=dm.Controller(servo().controller.law, period=0.02, memory={"integral": 0.0}, traced=True))


def driven(drive):
    body = dm.Body("arm", 1.0, [0.02, 0.1, 0.1], [0.5, 0, 0])
    joint = dm.joints.Revolute("ground", "arm", at=[0, 0, 0], axis=[0, 1, 0], armature=0.05, name="hinge")
    friction = dm.forces.JointFriction("hinge", effort=0.4, threshold=0.5, name="friction")
    return dm.Mechanism([body], [joint], forces=[friction], constraints=[drive]).problem(t_end=1)


def can():
    shapes = [dm.shapes.Cylinder(0.1, 0.4)]
    body = dm.Body("can", 2, [0.03, 0.03, 0.01], [0, 0, 0.24], quaternion=[4, 1, 0, 0], shapes=shapes)
    return dm.Mechanism([body], ground=[dm.shapes.Plane(friction=0.5)]).problem(t_end=1)


def cliff():
    """Its runs warn that they cross a jump."""
    system = dm.System(1, lambda q, v: v @ v / 2 - q[0] ** 4 - np.where(q[0] > 0.05, 1, 0))
    return dm.Problem(system, q0=[0], v0=[1], t_end=1)


#: A problem, a method, the step, the time at which the run was saved, and the time to which it goes on.
FIRST = {
    **{name: (pendulum, name, 0.01, 0.105, 0.2) for name in ("del", "rattle", "shake", "energy-momentum", "galerkin4")},
    **{name: (pendulum, name, 0.01, 0.1, 0.2) for name in ("rk4", "semi-implicit-euler", "dop853", "projected-rk45")},
    "verlet": (dm.models.kepler, "verlet", 0.01, 0.1, 0.2),
    "backwards": (pendulum, "del", 0.01, -0.1, -0.2),
    "magnetic": (dm.models.charge_in_magnetic_field, "energy-momentum", 0.01, 0.1, 0.2),
    "composition": (pendulum, dm.methods.Composition("rattle", order=4), 0.01, 0.1, 0.2),
    "own-rule": (pendulum, dm.methods.Variational(simpson, nodes=[0.5], name="simpson"), 0.01, 0.1, 0.2),
    "stepper": (dm.models.kepler, dm.methods.Stepper(kick_and_drift), 0.01, 0.1, 0.2),
    "mechanism": (arm, "del", 0.01, 0.1, 0.2),
    "directors": (arm, "rattle", 0.01, 0.1, 0.2),
    "joint-rk4": (arm, "joint-rk4", 0.01, 0.1, 0.2),
    "joint-loop": (dm.models.bricard, dm.methods.InJointSpace("rk4", baumgarte=0.1), 0.005, 0.05, 0.1),
    "events": (ball, "del", 0.01, 0.405, 0.9),
    "events-dop853": (ball, "dop853", 0.01, 0.4, 0.9),
    "controller": (servo, "del", 0.01, 0.11, 0.2),
    "points": (lambda: crate([dm.forces.PointContact("crate", stiffness=2e4, damping=200, friction=0.5, name="floor")]),
               "del", 0.002, 0.2, 0.4),
    "hertz": (sphere, "del", 0.001, 0.05, 0.1),
    "impulses": (lambda: crate(friction=0.5, restitution=0.2), "sequential-impulse", 0.005, 0.15, 0.4),
    "limits": (hinge, "sequential-impulse", 0.005, 0.15, 0.4),
    "impacts": (dm.models.bouncing_pendulum, "del", 0.02, 1.0, 2.0),
}  # fmt: skip
SECOND = {
    **{name: (dm.models.kepler, name, 0.01, 0.105, 0.2) for name in ("symplectic-euler", "gauss4", "yoshida4")},
    **{name: (pendulum, name, 0.01, 0.105, 0.2) for name in ("lobatto4", "radau5")},
    "generalized-alpha": (arm, "generalized-alpha", 0.01, 0.105, 0.2),
    "stages": (pendulum, "galerkin4", 0.01, 0.1, 0.2),
    "traced-stepper": (dm.models.kepler, dm.methods.Stepper(kick_and_drift, traced=True), 0.01, 0.1, 0.2),
    "adaptive": (dm.models.kepler, dm.methods.Adaptive("del"), 0.05, 0.1, 0.2),
    "set-times": (dm.models.kepler, dm.methods.Adaptive("verlet", lambda q: (q @ q) ** 0.75), 0.05, 0.1, 0.2),
    "hamiltonian": (well, "del", 0.01, 0.1, 0.2),
    "hamiltonian-rattle": (bead, "rattle", 0.01, 0.1, 0.2),
    "degenerate": (dm.models.point_vortices, "del", 0.1, 1.0, 2.0),
    "auxiliary": (rotor, "del", 0.01, 0.1, 0.2),
    "auxiliary-rk4": (rotor, "rk4", 0.01, 0.1, 0.2),
    "rolling": (dm.models.rolling_disk, "del", 0.01, 0.1, 0.2),
    "joint-del": (traced_servo, "joint-del", 0.01, 0.11, 0.2),
    "joint-drive": (lambda: driven(dm.constraints.Prescribed("hinge", lambda t: t**3, name="drive")),
                    "joint-galerkin4", 0.01, 0.1, 0.2),
    "armature": (lambda: driven(dm.constraints.Motor("hinge", -1, effort=3, name="drive")),
                 "sequential-impulse", 0.005, 0.1, 0.2),
    "cylinder": (can, "sequential-impulse", 0.005, 0.1, 0.2),
    "unfinished": (dm.models.kepler, dm.methods.Stepper(kick_and_drift), 0.01, 0.1, 0.6),
    "warned": (cliff, "verlet", 0.01, 0.1, 0.2),
}  # fmt: skip
RELEASES = {"format-1": FIRST, "format-1-second-release": SECOND}
CASES = FIRST | SECOND


def contents(name, run):
    """All that a user of the case's release could read of a run, by name."""
    return first_contents(run) | (second_contents(run) if name in SECOND else {})


def first_contents(run):
    found = {name: getattr(run, name) for name in ("t", "q", "v", "p", "multipliers", "energy", "constraint_error")}
    found |= {"h": run.h, "steps": run.stats.steps}
    for group in ("momentum", "observed", "work"):
        found |= {f"{group} {name}": values for name, values in getattr(run, group).items()}
    parts = {f"event {name}": occurrences for name, occurrences in run.events.items()}
    for kind, names in (("body", ["lower", "crate"]), ("joint", ["elbow", "hinge"]), ("contact", ["floor"])):
        for name in names:
            try:
                parts[f"{kind} {name}"] = getattr(run, kind)(name)
            except dm.ModelError:
                continue
    for part, motion in parts.items():
        # Only a Hamiltonian's events have momenta.
        absent = ("p", "p_after") if part.startswith("event") else ()
        found |= {f"{part} {name}": x for name, x in vars(motion).items() if x is not None or name not in absent}
    if run.control:
        found |= {"efforts": run.control.efforts, **run.control.memory}
    if run.method == "sequential-impulse" and "body crate" in parts:
        found["rigid contact"] = run.rigid_contact("crate")
    return found


def second_contents(run):
    found = {f"auxiliary {name}": values for name, values in run.auxiliary.items()}
    found["warnings"] = len(run.warnings)
    readings = {
        "centre of mass": lambda: run.centre_of_mass.acceleration,
        "link": lambda: run.link("lower", offset=[0.1, 0, 0]).position,
        "spin": lambda: run.body("lower").angular_acceleration,
        "reaction": lambda: run.reaction("floor"),
        "effort": lambda: run.effort("drive"),
        "rigid contact": lambda: run.rigid_contact("can"),
    }
    for name, read in readings.items():
        with suppress(dm.ModelError):
            found[name] = read()
    return found


def run_case(name, t_end, instead=None, **options):
    problem, method, h, pause, _ = CASES[name]
    observe = {"height": lambda q, v: q[-1]}
    rows = {"save_at": [t_end - 0.7 * pause, t_end - 0.2 * pause]} if name == "set-times" else {"save_every": 25}
    return dm.integrate(problem(), instead or method, h=h, t_end=t_end, observe=observe, **rows, **options)


def cut_short(name):
    """The run so far, of one that was to go on to the case's end."""

    def failing(system, t, q, p, h):
        assert t < CASES[name][3] - h / 2
        return kick_and_drift(system, t, q, p, h)

    with pytest.raises(dm.StepError) as caught:
        run_case(name, CASES[name][4], dm.methods.Stepper(failing))
    return caught.value.trajectory


def path_of(name):
    return next(FIXTURES / folder / f"{name}.npz" for folder, cases in RELEASES.items() if name in cases)


def expected(name, stage):
    with np.load(path_of(name).with_name("expected.npz")) as archive:
        prefix = f"{name}:{stage}:"
        return {key.removeprefix(prefix): archive[key] for key in archive if key.startswith(prefix)}


@pytest.mark.parametrize("name", CASES)
def test_a_saved_run_opens_whole(name):
    found, wanted = contents(name, dm.load(path_of(name))), expected(name, "saved")
    assert found.keys() == wanted.keys()
    for key, values in wanted.items():
        # What is not stored is computed from what is, with this processor's rounding.
        size = np.abs(values).max(initial=1) if name in SECOND else 1
        np.testing.assert_allclose(found[key], values, rtol=1e-14, atol=1e-15 * size, err_msg=key)


@pytest.mark.parametrize("name", CASES)
def test_a_saved_run_resumes(name):
    found = contents(name, run_case(name, CASES[name][-1], resume=dm.load(path_of(name))))
    wanted = expected(name, "resumed")
    assert found.keys() == wanted.keys()
    for key, values in wanted.items():
        np.testing.assert_allclose(found[key], values, atol=1e-10 * np.abs(values).max(initial=1), rtol=0, err_msg=key)


def test_a_scene_that_differs_by_another_processors_rounding_resumes():
    _, method, h, _, end = CASES["impulses"]
    saved, problem = dm.load(path_of("impulses")), crate(friction=np.nextafter(0.5, 1), restitution=0.2)
    rest = dm.integrate(problem, method, h=h, t_end=end, resume=saved)
    assert rest.q[-1] == pytest.approx(expected("impulses", "resumed")["q"][-1], abs=1e-10)


def test_a_saved_run_keeps_the_text_of_its_warning():
    (message,) = dm.load(path_of("warned")).warnings
    assert "jump" in message


def test_an_unfinished_run_goes_on_in_its_own_file_as_if_it_had_not_stopped(tmp_path):
    run_case("unfinished", 0.6, resume=dm.load(path_of("unfinished")), checkpoint=tmp_path / "run.npz")
    assert dm.load(tmp_path / "run.npz").t == pytest.approx([0, 0.25, 0.5, 0.6])


def test_a_saved_run_that_lacks_newer_arrays_goes_on_in_its_own_file(tmp_path):
    path = tmp_path / "run.npz"
    path.write_bytes(path_of("mechanism").read_bytes())
    rest = run_case("mechanism", 0.2, resume=dm.load(path), checkpoint=path)
    whole = dm.load(path)
    assert whole.t[0] == 0
    assert np.array_equal(whole.link("lower").position[-1], rest.body("lower").position[-1])
    with pytest.raises(dm.ModelError, match="did not record accelerations"):
        _ = whole.body("lower").acceleration


if __name__ == "__main__":
    folder, arrays = Path(sys.argv[1]), {}
    folder.mkdir()
    warnings.simplefilter("ignore", dm.ModelWarning)
    for name, (*_, pause, end) in RELEASES[folder.name].items():
        saved = cut_short(name) if name == "unfinished" else run_case(name, pause)
        saved.save(folder / f"{name}.npz")
        for stage, run in (("saved", saved), ("resumed", run_case(name, end, resume=saved))):
            arrays |= {f"{name}:{stage}:{key}": values for key, values in contents(name, run).items()}
    np.savez_compressed(folder / "expected.npz", **arrays)
